//! The input's gradient where the input has too few channels to fill a vector. Each output pixel's share for its whole
//! patch is one wide product, and is then added to the pixels under it.

use crate::kernels::cpu::Cpu;
use crate::kernels::disjoint::Disjoint;
use crate::kernels::pack::{Matrix, Packing, pack};
use crate::kernels::scratch::Scratch;
use crate::kernels::tail::Tail;
use crate::kernels::tile::{Offsets, Product, Soon, Start};
use crate::spec::{Convolution, Window};

/// Floats of patches that stay in the first-level cache.
const PATCHES: usize = 4096;
/// Each row of a patch is filled up with zeros to a multiple of this, and added this many at a time.
const GROUP: usize = 8;

pub fn applies(conv: &Convolution) -> bool {
    conv.groups == 1 && conv.channels < GROUP && conv.window.dilation[1] == 1 && conv.window.kernel[1] > 1
}

pub fn input_gradient(cpu: &Cpu, conv: &Convolution, [dy, weight]: [&[f32]; 2], tail: Tail, dx: &mut [f32]) {
    let Convolution { window: Window { input, output, kernel, stride, dilation, pad }, channels, filters, .. } = *conv;
    let run = (kernel[1] * channels).next_multiple_of(GROUP);
    let (patch, mut filled) = (kernel[0] * run, vec![0.0; kernel[0] * run * filters]);
    for (to, row) in filled.chunks_exact_mut(run * filters).zip(weight.chunks_exact(weight.len() / kernel[0])) {
        to[..row.len()].copy_from_slice(row);
    }
    let packing = Packing::new(cpu.unit, filters, patch);
    let mut packed = Scratch::new(packing.len());
    pack(cpu.unit, Matrix::new(&filled, filters).transpose(), &mut packed, packing, 0);

    let (pixels, band, packed) = (output[0] * output[1], (PATCHES / patch / 6).max(1) * 6, &*packed);
    let [a_rows, c_rows, a_depth] =
        [(band, filters), (band, patch), (filters, 1)].map(|(count, step)| Offsets::strided(count, step));
    // Of one sample with its padding.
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
                    let product = Product {
                        a: &dy[first * filters..],
                        a_rows: a_rows.part(0..corners.len()),
                        a_depth: a_depth.all(),
                        b: packed,
                        packing,
                        c: Disjoint::new(patches),
                        c_rows: c_rows.part(0..corners.len()),
                        start: Start::Zero,
                        relu: false,
                        soon: Soon::default(),
                    };
                    // SAFETY: the patches are this task's own.
                    unsafe { product.run(cpu.unit) };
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
                unsafe { tail.on(cpu.unit, sample * dx.len(), dx) };
            }
        },
    );
}
