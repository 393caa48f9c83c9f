//! The weight's gradient. Each filter adds up the patches under its own winners.

use std::ops::Range;

use super::winners::{MOST_VECTORS, WinnerDecoder};
use crate::backend::cpu::kernels::conv::padded::PaddedSample;
use crate::backend::cpu::kernels::grid::chunk_count;
use crate::backend::cpu::kernels::micro_kernel::even_part;
use crate::backend::cpu::kernels::pack::Packing;
use crate::backend::cpu::kernels::reduce::add_parts;
use crate::backend::cpu::kernels::vector::{LINE, Vector, with_vector};
use crate::backend::cpu::kernels::{Cpu, Disjoint, Elements, Scratch, bf16};
use crate::spec::{Convolution, Window};

/// The floats for the partial sums of all chunks of the batch.
const PARTIAL_SUMS: usize = 32 * 1024;
/// All filters take about this many pooled pixels before any goes on, so that their patches stay in the first-level cache.
const RUN: usize = 28;

pub fn weight_gradient(
    cpu: &Cpu,
    (conv, pool): (&Convolution, &Window),
    [x, dy, winners]: [&[f32]; 3],
    dw: &mut [f32],
) {
    let (layout, filters) = (PaddedSample::new(conv, LINE), conv.filters);
    let (samples, len) = (x.len() / layout.unpadded_len(), filters * layout.patch_len());
    assert!(
        conv.groups == 1 && pool.input == conv.window.output && dy.len() == samples * pool.output_pixels() * filters
    );
    let mut parts = Scratch::new(chunk_count((PARTIAL_SUMS / len).max(4).min(samples)) * len);
    let (x, dy) = (bf16::rounded(cpu, Elements::F32(x)), bf16::rounded(cpu, Elements::F32(dy)));
    sum_chunks(cpu, (&layout, pool), [x.floats(), dy.floats(), winners], &mut parts);
    let mut sums = Scratch::new(len);
    add_parts(cpu, &parts, &mut sums);
    let row_len = conv.depth() / conv.window.kernel[0];
    for (step, dw) in dw.chunks_exact_mut(filters).enumerate() {
        let of_filters = sums[step / row_len * layout.run + step % row_len..].iter().step_by(layout.patch_len());
        dw.iter_mut().zip(of_filters).for_each(|(dw, sum)| *dw = *sum);
    }
}

/// Each of the `parts` gets a patch for each filter, which is the sum over an equal share of the samples.
fn sum_chunks(cpu: &Cpu, (layout, pool): (&PaddedSample, &Window), [x, dy, winners]: [&[f32]; 3], parts: &mut [f32]) {
    let (samples, patch) = (x.len() / layout.unpadded_len(), layout.patch_len());
    let (filters, band_rows) = (dy.len() / (samples * pool.output_pixels()), (RUN / pool.output[1]).max(1));
    let (chunks, row_len) = (parts.len() / (filters * patch), pool.output[1] * filters);
    let places = Vec::from_iter(layout.places_in_patch(Packing::new(cpu.simd, 0, 0).lanes));
    let blocks = Vec::from_iter(places.chunks(even_part(places.len(), MOST_VECTORS, 1)));
    let (shares, parts) = (cpu.threads().div_ceil(chunks).min(filters), Disjoint::new(parts));
    cpu.tasks(chunks * shares, |task| {
        let (chunk, share) = (task / shares, task % shares);
        let own = filters * share / shares..filters * (share + 1) / shares;
        // SAFETY: each task has its own filters of its own chunk.
        let sums = unsafe { parts.slice((chunk * filters + own.start) * patch..(chunk * filters + own.end) * patch) };
        let mut padded = Scratch::new(layout.len());
        sums.fill(0.0);
        padded.fill(0.0);
        for sample in samples * chunk / chunks..samples * (chunk + 1) / chunks {
            layout.pad(&x[sample * layout.unpadded_len()..], &mut padded);
            for top in (0..pool.output[0]).step_by(band_rows) {
                let rows = top..pool.output[0].min(top + band_rows);
                let [dy, winners] = [dy, winners]
                    .map(|all| &all[(sample * pool.output[0] + top) * row_len..][own.start..rows.len() * row_len]);
                let band =
                    PooledBand { layout, padded: &padded, pixels: pixels_under(pool, rows), dy, winners, filters };
                for places in &blocks {
                    // SAFETY: the `Simd` token proves the instructions, and the sample and the places are the layout's.
                    unsafe {
                        match places.len() {
                            ..=5 => with_vector!(cpu.simd, add_patches::<5>(&band, places, sums)),
                            6..=8 => with_vector!(cpu.simd, add_patches::<8>(&band, places, sums)),
                            _ => with_vector!(cpu.simd, add_patches::<MOST_VECTORS>(&band, places, sums)),
                        }
                    }
                }
            }
        }
    });
}

/// The convolution's pixels in all rows that lie under these `rows` of windows.
fn pixels_under(pool: &Window, rows: Range<usize>) -> Range<usize> {
    let [first, end] = [rows.start * pool.stride[0], (rows.end - 1) * pool.stride[0] + pool.kernel[0]]
        .map(|row| row.saturating_sub(pool.pad[0]).min(pool.input[0]));
    first * pool.input[1]..end * pool.input[1]
}

/// Some rows of pooled pixels from some filter on, with the `pixels` of the convolution that their winners are among.
struct PooledBand<'a> {
    layout: &'a PaddedSample,
    padded: &'a [f32],
    pixels: Range<usize>,
    dy: &'a [f32],
    winners: &'a [f32],
    filters: usize,
}

/// Adds to these `places` of the patches in `sums`.
///
/// # Safety
/// The CPU must have the instructions of `V`, and the sample a vector at each corner plus each place.
#[inline(always)]
unsafe fn add_patches<V: Vector, const VECTORS: usize>(band: &PooledBand, places: &[(usize, usize)], sums: &mut [f32]) {
    let PooledBand { layout, padded, ref pixels, dy, winners, filters } = *band;
    // With fewer places, the last is repeated, and so the same values are written twice.
    let places: [_; VECTORS] = std::array::from_fn(|index| places[index.min(places.len() - 1)]);
    // Many filters read each patch, and they read an aligned copy twice as fast.
    let (mut copies, len) = (Scratch::new(pixels.len() * VECTORS * V::LANES), VECTORS * V::LANES);
    for (copy, corner) in copies.chunks_exact_mut(len).zip(&layout.corners[pixels.clone()]) {
        for (index, (place, _)) in places.into_iter().enumerate() {
            // SAFETY: the caller vouches for the sample.
            unsafe { V::load(padded.as_ptr().add(corner + place)).store(copy.as_mut_ptr().add(index * V::LANES)) };
        }
    }
    let (decoder, copies) = (WinnerDecoder::new(filters), &*copies);
    let run = even_part(dy.len().div_ceil(filters), RUN, 1) * filters;
    for (dy, winners) in dy.chunks(run).zip(winners.chunks(run)) {
        assert_eq!(dy.len(), winners.len());
        for (filter, sums) in sums.chunks_exact_mut(layout.patch_len()).enumerate() {
            assert!(places[VECTORS - 1].1 + V::LANES <= sums.len());
            // SAFETY: the places ascend, and the last one and each pixel are checked.
            unsafe {
                let mut vectors = [V::splat(0.0); VECTORS];
                for (vector, (_, place)) in vectors.iter_mut().zip(places) {
                    *vector = V::load(sums.as_ptr().add(place));
                }
                let mut at = filter;
                while at < dy.len() {
                    let pixel = decoder.pixel(winners[at]);
                    assert!(pixel.wrapping_sub(pixels.start) < pixels.len());
                    let patch = copies.as_ptr().add((pixel - pixels.start) * len);
                    for (index, vector) in vectors.iter_mut().enumerate() {
                        *vector = vector.add_product(V::splat(dy[at]), V::load(patch.add(index * V::LANES)));
                    }
                    at += filters;
                }
                for (vector, (_, place)) in vectors.into_iter().zip(places) {
                    vector.store(sums.as_mut_ptr().add(place));
                }
            }
        }
    }
}
