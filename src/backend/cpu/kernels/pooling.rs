//! Max and average pooling, with PyTorch's rules for ties, padding and windows that hang over the edge.

use std::ops::Range;

use super::micro_kernel::store_row;
use super::vector::{Vector, with_vector};
use super::{Cpu, EpilogueArgs};
use crate::spec::Window;

/// This many channels, one AVX2 vector, are averaged together.
const GROUP: usize = 8;

/// The input pixels under each window along one axis, and the window's length with its padding.
fn extents(window: &Window, axis: usize) -> Vec<(Range<usize>, usize)> {
    let (input, pad) = (window.input[axis], window.pad[axis]);
    let extent = |index: usize| {
        let start = index * window.stride[axis];
        let end = (start + window.kernel[axis]).min(input + 2 * pad);
        (start.saturating_sub(pad)..(end - pad).min(input), end - start)
    };
    (0..window.output[axis]).map(extent).collect()
}

/// Loads the group of channels at `start`. It may reach into the next pixel, whose lanes the caller throws away.
#[inline(always)]
fn load(values: &[f32], start: usize) -> [f32; GROUP] {
    match values[start..].first_chunk() {
        Some(group) => *group,
        None => std::array::from_fn(|lane| values.get(start + lane).copied().unwrap_or(0.0)),
    }
}

/// Stores a whole group where it fits. Lanes that reach into the next pixel are overwritten when its turn comes.
#[inline(always)]
fn store(values: &mut [f32], start: usize, group: [f32; GROUP]) {
    match values[start..].first_chunk_mut() {
        Some(place) => *place = group,
        None => values[start..].iter_mut().zip(group).for_each(|(place, value)| *place = value),
    }
}

/// Returns the maximum of the channels from `channel` on in a window of `size`, and where each one's pixel starts in `x`.
/// Like [`load`], it may reach into the next pixel.
///
/// # Safety
/// The CPU must have the instructions of `V`.
#[inline(always)]
unsafe fn highest<V: Vector>(x: &[f32], [first, channel]: [usize; 2], size: [usize; 2], steps: [usize; 2]) -> [V; 2] {
    // SAFETY: each load stays within the slice that it is given.
    unsafe {
        let (mut highest, mut from) = (V::splat(f32::NEG_INFINITY), V::splat(f32::from_bits(first as u32)));
        for row in 0..size[0] {
            for column in 0..size[1] {
                let pixel = first + row * steps[0] + column * steps[1];
                let rest = &x[pixel + channel..];
                let values = if rest.len() >= V::LANES {
                    V::load(rest.as_ptr())
                } else {
                    V::load_first(rest.as_ptr(), rest.len())
                };
                from = values.if_higher(highest, V::splat(f32::from_bits(pixel as u32)), from);
                highest = values.if_higher(highest, values, highest);
            }
        }
        [highest, from]
    }
}

/// `winners` gets, as the bits of a float, the index within its sample at which each output's pixel starts.
pub fn max(cpu: &Cpu, window: &Window, channels: usize, x: &[f32], y: &mut [f32], winners: &mut [f32]) {
    #[inline(always)]
    unsafe fn run<V: Vector>(
        [rows, columns]: [&[(Range<usize>, usize)]; 2],
        steps @ [_, channels]: [usize; 2],
        x: &[f32],
        [y, winners]: [&mut [f32]; 2],
    ) {
        let mut output = 0;
        for (rows, _) in rows {
            for (columns, _) in columns {
                for channel in (0..channels).step_by(V::LANES) {
                    let first = [rows.start * steps[0] + columns.start * channels, channel];
                    let (y, winners) = (&mut y[output + channel..], &mut winners[output + channel..]);
                    // SAFETY: each store stays within its slice. Lanes in the next pixel are overwritten in its turn.
                    unsafe {
                        // The usual windows are unrolled.
                        let [highest, from] = match [rows.len(), columns.len()] {
                            [2, 2] => highest::<V>(x, first, [2, 2], steps),
                            [3, 3] => highest::<V>(x, first, [3, 3], steps),
                            size => highest::<V>(x, first, size, steps),
                        };
                        store_row(&[highest], y.as_mut_ptr(), y.len().min(V::LANES));
                        store_row(&[from], winners.as_mut_ptr(), winners.len().min(V::LANES));
                    }
                }
                output += channels;
            }
        }
    }
    let (rows, columns) = (extents(window, 0), extents(window, 1));
    let (size, outputs) = (window.input_pixels() * channels, window.output_pixels() * channels);
    let steps = [window.input[1] * channels, channels];
    cpu.split(x.len() / size, size, [y, winners], |samples, [y, winners]| {
        for ((sample, y), winners) in samples.zip(y.chunks_exact_mut(outputs)).zip(winners.chunks_exact_mut(outputs)) {
            // SAFETY: the `Simd` token proves the instructions.
            unsafe { with_vector!(cpu.simd, run([&rows, &columns], steps, &x[sample * size..], [y, winners])) }
        }
    });
}

pub fn max_gradient(
    cpu: &Cpu,
    window: &Window,
    channels: usize,
    [dy, winners]: [&[f32]; 2],
    epilogue: EpilogueArgs,
    dx: &mut [f32],
) {
    let (size, outputs) = (window.input_pixels() * channels, window.output_pixels() * channels);
    // The inner loop takes several pixels, so that it is long even with few channels.
    let channel_of = Vec::from_iter(0..channels as u32).repeat(256_usize.div_ceil(channels));
    cpu.split(dx.len() / size, size, [dx], |samples, [dx]| {
        for (sample, dx) in samples.zip(dx.chunks_exact_mut(size)) {
            dx.fill(0.0);
            let [dy, winners] = [dy, winners].map(|all| all[sample * outputs..][..outputs].chunks(channel_of.len()));
            for (dy, winners) in dy.zip(winners) {
                for ((dy, winner), channel) in dy.iter().zip(winners).zip(&channel_of) {
                    dx[(winner.to_bits() + channel) as usize] += dy;
                }
            }
            // SAFETY: each task has samples of its own.
            unsafe { epilogue.on(cpu.simd, sample * size, dx) };
        }
    });
}

/// Padding counts as zeros.
pub fn average(cpu: &Cpu, window: &Window, channels: usize, x: &[f32], y: &mut [f32]) {
    let (rows, columns) = (extents(window, 0), extents(window, 1));
    let (size, width) = (window.input_pixels() * channels, window.input[1]);
    cpu.split(
        x.len() / size,
        size,
        [y],
        #[inline(always)]
        |samples, [y]| {
            let mut output = 0;
            for sample in samples {
                let x = &x[sample * size..];
                for (rows, height) in &rows {
                    for (columns, length) in &columns {
                        let share = 1.0 / (height * length) as f32;
                        for channel in (0..channels).step_by(GROUP) {
                            let mut sums = [0.0; GROUP];
                            for row in rows.clone() {
                                for column in columns.clone() {
                                    let values = load(x, (row * width + column) * channels + channel);
                                    for lane in 0..GROUP {
                                        sums[lane] += values[lane];
                                    }
                                }
                            }
                            store(y, output + channel, sums.map(|sum| sum * share));
                        }
                        output += channels;
                    }
                }
            }
        },
    );
}

pub fn average_gradient(
    cpu: &Cpu,
    window: &Window,
    channels: usize,
    dy: &[f32],
    epilogue: EpilogueArgs,
    dx: &mut [f32],
) {
    let (rows, columns) = (extents(window, 0), extents(window, 1));
    let (size, width) = (window.input_pixels() * channels, window.input[1]);
    cpu.split(
        dx.len() / size,
        size,
        [dx],
        #[inline(always)]
        |samples, [dx]| {
            let mut output = samples.start * window.output_pixels() * channels;
            for (sample, dx) in samples.zip(dx.chunks_exact_mut(size)) {
                dx.fill(0.0);
                for (rows, height) in &rows {
                    for (columns, length) in &columns {
                        let (dy, share) = (&dy[output..][..channels], 1.0 / (height * length) as f32);
                        for row in rows.clone() {
                            for column in columns.clone() {
                                for (dx, dy) in dx[(row * width + column) * channels..][..channels].iter_mut().zip(dy) {
                                    *dx += dy * share;
                                }
                            }
                        }
                        output += channels;
                    }
                }
                // SAFETY: each task has samples of its own.
                unsafe { epilogue.on(cpu.simd, sample * size, dx) };
            }
        },
    );
}
