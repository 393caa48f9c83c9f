//! The input's gradient. Each window of the pooling adds one patch to it: the sum of all filters, each moved to its winner.

use super::winners::{MOST_VECTORS, WinnerDecoder};
use crate::backend::cpu::kernels::conv::padded::PaddedSample;
use crate::backend::cpu::kernels::pack::Packing;
use crate::backend::cpu::kernels::vector::{Vector, with_vector};
use crate::backend::cpu::kernels::{Cpu, EpilogueArgs, Scratch, bf16};
use crate::spec::{Convolution, Window};

/// The convolution must [merge with](Convolution::merged_with) the pooling.
pub fn input_gradient(
    cpu: &Cpu,
    (conv, pool): (&Convolution, &Window),
    [dy, winners, weight]: [&[f32]; 3],
    epilogue: EpilogueArgs,
    dx: &mut [f32],
) {
    let (lanes, filters) = (Packing::new(cpu.simd, 0, 0).lanes, conv.filters);
    let layout = PaddedSample::new(&conv.merged_with(pool).expect("the two merge"), lanes);
    let places = Vec::from_iter(layout.places_in_patch(lanes).map(|(in_sample, _)| in_sample));
    // The last block of vectors is read whole.
    let pitch = places.len().next_multiple_of(MOST_VECTORS) * lanes;
    let mut moved = moved_filters(cpu, (conv, pool), weight, [layout.run, pitch]);
    bf16::round_all(cpu.simd, &mut moved);

    // From the first pixel of a window, this leads to the filters that are moved to each of its pixels.
    let (width, [rows, columns]) = (pool.input[1], pool.kernel);
    let mut moved_by = vec![0; rows * width];
    for tap in 0..rows * columns {
        moved_by[tap / columns * width + tap % columns] = tap * filters * pitch;
    }
    let (moved, decoder, pooled) = (&*moved, WinnerDecoder::new(filters), pool.output_pixels() * filters);
    cpu.split(dx.len() / layout.unpadded_len(), pooled * places.len(), [dx], |samples, [dx]| {
        let (mut padded, mut factors, mut starts) = (Scratch::new(layout.len()), vec![0.0; pooled], vec![0; pooled]);
        for (sample, dx) in samples.zip(dx.chunks_exact_mut(layout.unpadded_len())) {
            let mut windows = starts.chunks_exact_mut(filters).zip(winners[sample * pooled..].chunks_exact(filters));
            for row in 0..pool.output[0] {
                for (column, (starts, winners)) in (0..pool.output[1]).zip(&mut windows) {
                    let (corner, pad) =
                        (row * pool.stride[0] * width + column * pool.stride[1], pool.pad[0] * width + pool.pad[1]);
                    for (filter, (start, &winner)) in starts.iter_mut().zip(winners).enumerate() {
                        *start = moved_by[decoder.pixel(winner) + pad - corner] + filter * pitch;
                    }
                }
            }
            factors.copy_from_slice(&dy[sample * pooled..][..pooled]);
            bf16::round_all(cpu.simd, &mut factors);
            padded.fill(0.0);
            for (block, places) in places.chunks(MOST_VECTORS).enumerate() {
                let (moved, terms) = (&moved[block * MOST_VECTORS * lanes..], (&starts[..], &factors[..]));
                // SAFETY: the `Simd` token proves the instructions. Each start is that of a whole filter, and the corners and
                // the places are the layout's.
                unsafe { with_vector!(cpu.simd, add_windows(moved, terms, [&layout.corners, places], &mut padded)) }
            }
            layout.crop(&padded, dx);
            // SAFETY: each task has samples of its own.
            unsafe { epilogue.on(cpu.simd, sample * dx.len(), dx) };
        }
    });
}

/// Returns, for each pixel of a window and each filter, a merged patch of `pitch` floats with that filter at that pixel.
fn moved_filters(
    cpu: &Cpu,
    (conv, pool): (&Convolution, &Window),
    weight: &[f32],
    [run, pitch]: [usize; 2],
) -> Scratch {
    let (Window { kernel, stride, .. }, filters) = (conv.window, conv.filters);
    let (row_len, mut moved) = (kernel[1] * conv.channels, Scratch::new(pool.taps() * filters * pitch));
    cpu.split(pool.taps() * filters, pitch, [&mut moved], |patches, [moved]| {
        moved.fill(0.0);
        for (index, patch) in patches.zip(moved.chunks_exact_mut(pitch)) {
            let (tap, filter) = (index / filters, index % filters);
            let corner = tap / pool.kernel[1] * stride[0] * run + tap % pool.kernel[1] * stride[1] * conv.channels;
            for (row, weights) in weight.chunks_exact(row_len * filters).enumerate() {
                let to = &mut patch[corner + row * run..][..row_len];
                to.iter_mut().zip(weights.chunks_exact(filters)).for_each(|(to, all)| *to = all[filter]);
            }
        }
    });
    moved
}

/// For each window, adds the `moved` filters from its `starts` on, times its `factors`, to these `places` of its patch.
///
/// # Safety
/// The CPU must have the instructions of `V`. `moved` must have a block of vectors at each start, and `padded` a vector at
/// each corner plus each place.
#[inline(always)]
unsafe fn add_windows<V: Vector>(
    moved: &[f32],
    (starts, factors): (&[usize], &[f32]),
    [corners, places]: [&[usize]; 2],
    padded: &mut [f32],
) {
    let filters = starts.len() / corners.len();
    for ((starts, factors), &corner) in starts.chunks_exact(filters).zip(factors.chunks_exact(filters)).zip(corners) {
        // SAFETY: the contract is the same.
        unsafe {
            let mut sums = [V::splat(0.0); MOST_VECTORS];
            for (&start, &factor) in starts.iter().zip(factors) {
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = sum.add_product(V::splat(factor), V::load(moved.as_ptr().add(start + index * V::LANES)));
                }
            }
            for (index, sum) in sums.into_iter().enumerate() {
                if let Some(place) = places.get(index) {
                    let to = padded.as_mut_ptr().add(corner + place);
                    V::load(to).add(sum).store(to);
                }
            }
        }
    }
}
