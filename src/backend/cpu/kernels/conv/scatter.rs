//! The input's gradient by col2im, for inputs with too few channels to fill a vector. One wide matmul gives each output
//! pixel's share for its whole patch, which is then added to the pixels under it.

use super::padded::PaddedSample;
use crate::backend::cpu::kernels::micro_kernel::{MicroKernel, Offsets, Prefetch, SumStart};
use crate::backend::cpu::kernels::pack::{Packing, pack};
use crate::backend::cpu::kernels::{Cpu, Disjoint, EpilogueArgs, Matrix, Scratch};
use crate::spec::Convolution;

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
    let (layout, kernel, filters) = (PaddedSample::new(conv, GROUP), conv.window.kernel, conv.filters);
    let (run, patch, mut filled) = (layout.run, layout.patch_len(), vec![0.0; layout.patch_len() * filters]);
    for (to, row) in filled.chunks_exact_mut(run * filters).zip(weight.chunks_exact(weight.len() / kernel[0])) {
        to[..row.len()].copy_from_slice(row);
    }
    let packing = Packing::new(cpu.simd, filters, patch);
    let mut packed = Scratch::new(packing.len());
    pack(cpu.simd, Matrix::new(&filled, filters).transpose(), &mut packed, packing, 0);

    let (pixels, band, packed) = (layout.corners.len(), (PATCHES / patch / 6).max(1) * 6, &*packed);
    let [a_rows, c_rows, a_depth] =
        [(band, filters), (band, patch), (filters, 1)].map(|(count, step)| Offsets::strided(count, step));

    cpu.split(
        dy.len() / (pixels * filters),
        pixels * patch,
        [dx],
        #[inline(always)]
        |samples, [dx]| {
            let (mut patches, mut padded) = (Scratch::new(band * patch), Scratch::new(layout.len()));
            let (patches, padded) = (&mut *patches, &mut *padded);
            for (sample, dx) in samples.zip(dx.chunks_exact_mut(layout.unpadded_len())) {
                padded.fill(0.0);
                for (first, corners) in (sample * pixels..).step_by(band).zip(layout.corners.chunks(band)) {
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
                            let sums = padded[corner + layout.row_of_patch(tap)..][..run].as_chunks_mut::<GROUP>().0;
                            for (sums, terms) in sums.iter_mut().zip(&mut groups) {
                                *sums = std::array::from_fn(|lane| sums[lane] + terms[lane]);
                            }
                        }
                    }
                }
                layout.crop(padded, dx);
                // SAFETY: each task has samples of its own.
                unsafe { epilogue.on(cpu.simd, sample * dx.len(), dx) };
            }
        },
    );
}
