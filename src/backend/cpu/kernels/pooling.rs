//! Max and average pooling, with PyTorch's rules for ties, padding and windows that hang over the edge.

use std::ops::Range;

use super::{Cpu, EpilogueArgs};
use crate::spec::Window;

/// This many channels, one AVX2 vector, are pooled together.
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

/// Returns each channel's maximum in a window of `size`, and where the group that has it starts.
#[inline(always)]
fn highest(x: &[f32], first: usize, size: [usize; 2], steps: [usize; 2]) -> ([f32; GROUP], [u32; GROUP]) {
    let (mut highest, mut from) = ([f32::NEG_INFINITY; GROUP], [first as u32; GROUP]);
    for row in 0..size[0] {
        for column in 0..size[1] {
            let at = first + row * steps[0] + column * steps[1];
            let values = load(x, at);
            for lane in 0..GROUP {
                let wins = (values[lane] > highest[lane]) | values[lane].is_nan();
                highest[lane] = if wins { values[lane] } else { highest[lane] };
                from[lane] = if wins { at as u32 } else { from[lane] };
            }
        }
    }
    (highest, from)
}

/// `winners` gets, as the bits of a float, the index within its sample of the element that each output came from.
pub fn max(cpu: &Cpu, window: &Window, channels: usize, x: &[f32], y: &mut [f32], winners: &mut [f32]) {
    let (rows, columns) = (extents(window, 0), extents(window, 1));
    let (size, width) = (window.input_pixels() * channels, window.input[1]);
    cpu.split(
        x.len() / size,
        size,
        [y, winners],
        #[inline(always)]
        |samples, [y, winners]| {
            let mut output = 0;
            for sample in samples {
                let x = &x[sample * size..];
                for (rows, _) in &rows {
                    for (columns, _) in &columns {
                        for channel in (0..channels).step_by(GROUP) {
                            let first = (rows.start * width + columns.start) * channels + channel;
                            let steps = [width * channels, channels];
                            // The usual windows are unrolled.
                            let (highest, from) = match [rows.len(), columns.len()] {
                                [2, 2] => highest(x, first, [2, 2], steps),
                                [3, 3] => highest(x, first, [3, 3], steps),
                                size => highest(x, first, size, steps),
                            };
                            store(y, output + channel, highest);
                            store(
                                winners,
                                output + channel,
                                std::array::from_fn(|lane| f32::from_bits(from[lane] + lane as u32)),
                            );
                        }
                        output += channels;
                    }
                }
            }
        },
    );
}

pub fn max_gradient(cpu: &Cpu, samples: usize, dy: &[f32], winners: &[f32], epilogue: EpilogueArgs, dx: &mut [f32]) {
    let (size, outputs) = (dx.len() / samples, dy.len() / samples);
    cpu.split(samples, size, [dx], |samples, [dx]| {
        for (sample, dx) in samples.zip(dx.chunks_exact_mut(size)) {
            dx.fill(0.0);
            for (dy, winner) in dy[sample * outputs..][..outputs].iter().zip(&winners[sample * outputs..]) {
                dx[winner.to_bits() as usize] += dy;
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
