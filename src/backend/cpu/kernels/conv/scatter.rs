//! The input's gradient by col2im, for inputs with too few channels to fill a vector. One wide matmul gives each output
//! pixel's share for its whole patch, which is then added to the pixels under it.

use crate::backend::cpu::kernels::micro_kernel::{MicroKernel, Offsets, Prefetch, SumStart};
use crate::backend::cpu::kernels::pack::{Packing, pack};
use crate::backend::cpu::kernels::{Cpu, Disjoint, EpilogueArgs, Matrix, Scratch};
use crate::spec::{Convolution, Window};

/// This many floats of patches stay in the first-level cache.
const PATCHES: usize = 4096;
/// Each row of a patch is filled up with zeros to a multiple of this, and added this many at a time.
const GROUP: usize = 8;

pub fn applies(conv: &Convolution) -> bool {
    conv.groups == 1 && conv.channels < GROUP && conv.window.dilation[1] == 1 && conv.window.kernel[1] > 1
}

pub fn input_gradient(
    cpu: &Cpu,
    conv: &Convolution,
    [dy, weight]: [&[f32]; 2],
    epilogue: EpilogueArgs,
    dx: &mut [f32],
) {
    let Convolution { window: Window { input, output, kernel, stride, dilation, pad }, channels, filters, .. } = *conv;
    let run = (kernel[1] * channels).next_multiple_of(GROUP);
    let (patch, mut filled) = (kernel[0] * run, vec![0.0; kernel[0] * run * filters]);
    for (to, row) in filled.chunks_exact_mut(run * filters).zip(weight.chunks_exact(weight.len() / kernel[0])) {
        to[..row.len()].copy_from_slice(row);
    }
    let packing = Packing::new(cpu.simd, filters, patch);
    let mut packed = Scratch::new(packing.len());
    pack(cpu.simd, Matrix::new(&filled, filters).transpose(), &mut packed, packing, 0);

    let (pixels, band, packed) = (output[0] * output[1], (PATCHES / patch / 6).max(1) * 6, &*packed);
    let [a_rows, c_rows, a_depth] =
        [(band, filters), (band, patch), (filters, 1)].map(|(count, step)| Offsets::strided(count, step));
    // These are the sizes of one sample with its padding.
    let height = ((output[0] - 1) * stride[0] + (kernel[0] - 1) * dilation[0] + 1).max(pad[0] + input[0]);
    let line = ((output[1] - 1) * stride[1] * channels + run).max((pad[1] + input[1]) * channels);
    let corners =
        (0..pixels).map(|pixel| pixel / output[1] * stride[0] * line + pixel % output[1] * stride[1] * channels);
    let corners: Vec<_> = corners.collect();

    cpu.split(
        dy.len() / (pixels * filters),
        pixels * patch,
        [dx],
        #[inline(always)]
        |samples, [dx]| {
            let (mut patches, mut padded) = (Scratch::new(band * patch), Scratch::new(height * line));
            let (patches, padded) = (&mut *patches, &mut *padded);
            for (sample, dx) in samples.zip(dx.chunks_exact_mut(input[0] * input[1] * channels)) {
                padded.fill(0.0);
                for (first, corners) in (sample * pixels..).step_by(band).zip(corners.chunks(band)) {
                    let gemm = MicroKernel {
                        a: &dy[first * filters..],
                        a_rows: a_rows.part(0..corners.len()),
                        a_depth: a_depth.all(),
                        b: packed,
                        packing,
                        c: Disjoint::new(patches),
                        c_rows: c_rows.part(0..corners.len()),
                        start: SumStart::Zero,
                        relu: false,
                        upcoming: Prefetch::default(),
                    };
                    // SAFETY: the patches are this task's own.
                    unsafe { gemm.run(cpu.simd) };
                    let mut groups = patches.as_chunks::<GROUP>().0.iter();
                    for corner in corners {
                        for tap in 0..kernel[0] {
                            let sums = padded[corner + tap * dilation[0] * line..][..run].as_chunks_mut::<GROUP>().0;
                            for (sums, terms) in sums.iter_mut().zip(&mut groups) {
                                *sums = std::array::from_fn(|lane| sums[lane] + terms[lane]);
                            }
                        }
                    }
                }
                for (dx, row) in dx.chunks_exact_mut(input[1] * channels).zip(padded.chunks_exact(line).skip(pad[0])) {
                    dx.copy_from_slice(&row[pad[1] * channels..][..dx.len()]);
                }
                // SAFETY: each task has samples of its own.
                unsafe { epilogue.on(cpu.simd, sample * dx.len(), dx) };
            }
        },
    );
}
