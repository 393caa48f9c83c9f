//! Max and average pooling, with PyTorch's rules for ties, padding and windows that hang over the edge.
//!
//! A task takes bands of rows of the result. Activations may be in either format, and a band in bf16 goes through f32 in the cache.

use std::ops::Range;

use super::micro_kernel::store_row;
use super::vector::{Vector, with_vector};
use super::{Cpu, Disjoint, Elements, ElementsMut, EpilogueArgs, bf16};
use crate::spec::Window;

/// This many channels, one AVX2 vector, are averaged together.
const GROUP: usize = 8;
/// A band has about this many elements of the input at most, and so stays in the second-level cache.
const BAND_ELEMENTS: usize = 64 * 1024;

/// The input pixels under a window along one axis, and the window's length with its padding.
type WindowExtent = (Range<usize>, usize);

fn extents(window: &Window, axis: usize) -> Vec<WindowExtent> {
    let (input, pad) = (window.input[axis], window.pad[axis]);
    let extent = |index: usize| {
        let start = index * window.stride[axis];
        let end = (start + window.kernel[axis]).min(input + 2 * pad);
        (start.saturating_sub(pad)..(end - pad).min(input), end - start)
    };
    (0..window.output[axis]).map(extent).collect()
}

/// The shape of a pooling. A row has the elements of all its pixels.
struct PoolShape {
    rows: Vec<WindowExtent>,
    columns: Vec<WindowExtent>,
    channels: usize,
    input_rows: usize,
    input_row_len: usize,
    output_row_len: usize,
}

impl PoolShape {
    fn new(window: &Window, channels: usize) -> Self {
        Self {
            rows: extents(window, 0),
            columns: extents(window, 1),
            channels,
            input_rows: window.input[0],
            input_row_len: window.input[1] * channels,
            output_row_len: window.output[1] * channels,
        }
    }

    /// The elements of some `rows` of a `sample` in the input.
    fn of_input(&self, sample: usize, rows: &Range<usize>) -> Range<usize> {
        let first = sample * self.input_rows;
        (first + rows.start) * self.input_row_len..(first + rows.end) * self.input_row_len
    }

    /// The same in the output.
    fn of_output(&self, sample: usize, rows: &Range<usize>) -> Range<usize> {
        let first = sample * self.rows.len();
        (first + rows.start) * self.output_row_len..(first + rows.end) * self.output_row_len
    }

    /// The rows of the input that lie under some `rows` of the output.
    fn under(&self, rows: &Range<usize>) -> Range<usize> {
        self.rows[rows.start].0.start..self.rows[rows.end - 1].0.end
    }

    /// The rows of the output whose windows reach into some `rows` of the input.
    fn above(&self, rows: &Range<usize>) -> Range<usize> {
        let first = self.rows.partition_point(|(own, _)| own.end <= rows.start);
        first..self.rows.partition_point(|(own, _)| own.start < rows.end)
    }

    /// Calls `band` with each sample and some of its rows, for a result of this `len` that has so many `rows` in a sample.
    fn for_each_band(&self, cpu: &Cpu, [len, rows, row_len]: [usize; 3], band: impl Fn(usize, Range<usize>) + Sync) {
        let cost = (self.input_rows * self.input_row_len).div_ceil(rows);
        let most_rows = BAND_ELEMENTS.div_ceil(cost);
        cpu.split(len / row_len, cost, [], |own, []| {
            let mut next = own.start;
            while next < own.end {
                let (sample, first) = (next / rows, next % rows);
                let count = most_rows.min(rows - first).min(own.end - next);
                band(sample, first..first + count);
                next += count;
            }
        });
    }

    /// Has `kernel` fill each band of `y`. It gets the band's sample and rows, and the rows of `x` under them.
    fn forward(&self, cpu: &Cpu, x: Elements, y: ElementsMut, kernel: impl Fn(PoolBand, &mut [f32]) + Sync) {
        let (sizes, y) = ([y.len(), self.rows.len(), self.output_row_len], y.disjoint());
        self.for_each_band(cpu, sizes, |sample, rows| {
            let (x, own) = (x.part(self.of_input(sample, &self.under(&rows))), self.of_output(sample, &rows));
            let x = bf16::widened(cpu, x);
            // SAFETY: each task has bands of its own.
            let y = unsafe { y.part(own) };
            bf16::write_through_f32(cpu, y, |y| kernel(PoolBand { sample, rows, read: x.floats() }, y));
        });
    }

    /// Has `kernel` add to each band of `dx`, which starts as zeros. It gets the band's sample and rows, and the rows of `dy` above them.
    fn backward(
        &self,
        cpu: &Cpu,
        dy: Elements,
        (epilogue, dx): (EpilogueArgs, ElementsMut),
        kernel: impl Fn(PoolBand, &mut [f32]) + Sync,
    ) {
        let (sizes, dx) = ([dx.len(), self.input_rows, self.input_row_len], dx.disjoint());
        self.for_each_band(cpu, sizes, |sample, rows| {
            let (dy, own) = (dy.part(self.of_output(sample, &self.above(&rows))), self.of_input(sample, &rows));
            let dy = bf16::widened(cpu, dy);
            // SAFETY: each task has bands of its own.
            unsafe {
                bf16::write_through_f32(cpu, dx.part(own.clone()), |dx| {
                    dx.fill(0.0);
                    kernel(PoolBand { sample, rows, read: dy.floats() }, dx);
                    epilogue.on(cpu.simd, own.start, dx);
                })
            };
        });
    }
}

/// Some `rows` of one sample's result, with the rows that are `read` for them.
struct PoolBand<'a> {
    sample: usize,
    rows: Range<usize>,
    read: &'a [f32],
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

/// Returns the maximum of the channels from `channel` on in a window of `size`, and where each one's pixel starts in its
/// sample, whose first `skipped` elements `x` lacks. Like [`load`], it may reach into the next pixel.
///
/// # Safety
/// The CPU must have the instructions of `V`.
#[inline(always)]
unsafe fn highest<V: Vector>(
    (x, skipped): (&[f32], usize),
    [first, channel]: [usize; 2],
    size: [usize; 2],
    steps: [usize; 2],
) -> [V; 2] {
    // SAFETY: each load stays within the slice that it is given.
    unsafe {
        let (mut highest, mut from) = (V::splat(f32::NEG_INFINITY), V::splat(f32::from_bits(first as u32)));
        for row in 0..size[0] {
            for column in 0..size[1] {
                let pixel = first + row * steps[0] + column * steps[1];
                let rest = &x[pixel + channel - skipped..];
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
pub fn max(cpu: &Cpu, window: &Window, channels: usize, x: Elements, y: ElementsMut, winners: &mut [f32]) {
    #[inline(always)]
    unsafe fn run<V: Vector>(shape: &PoolShape, band: PoolBand, [y, winners]: [&mut [f32]; 2]) {
        let steps @ [row_len, channels] = [shape.input_row_len, shape.channels];
        let (x, mut output) = ((band.read, shape.under(&band.rows).start * row_len), 0);
        for (rows, _) in &shape.rows[band.rows] {
            for (columns, _) in &shape.columns {
                for channel in (0..channels).step_by(V::LANES) {
                    let first = [rows.start * row_len + columns.start * channels, channel];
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
    let (shape, winners) = (PoolShape::new(window, channels), Disjoint::new(winners));
    shape.forward(cpu, x, y, |band, y| {
        // SAFETY: each task has bands of its own, and the `Simd` token proves the instructions.
        unsafe {
            let winners = winners.slice(shape.of_output(band.sample, &band.rows));
            with_vector!(cpu.simd, run(&shape, band, [y, winners]))
        }
    });
}

pub fn max_gradient(
    cpu: &Cpu,
    window: &Window,
    channels: usize,
    (dy, winners): (Elements, &[f32]),
    epilogue: EpilogueArgs,
    dx: ElementsMut,
) {
    let shape = PoolShape::new(window, channels);
    // The inner loop takes several pixels, so that it is long even with few channels.
    let channel_of = Vec::from_iter(0..channels).repeat(256_usize.div_ceil(channels));
    shape.backward(cpu, dy, (epilogue, dx), |PoolBand { sample, rows, read: dy }, dx| {
        let (winners, skipped) =
            (&winners[shape.of_output(sample, &shape.above(&rows))], rows.start * shape.input_row_len);
        for (dy, winners) in dy.chunks(channel_of.len()).zip(winners.chunks(channel_of.len())) {
            for ((dy, winner), channel) in dy.iter().zip(winners).zip(&channel_of) {
                // The winner of a window at the band's edge may lie in another band.
                if let Some(dx) = dx.get_mut((winner.to_bits() as usize + channel).wrapping_sub(skipped)) {
                    *dx += dy;
                }
            }
        }
    });
}

/// Padding counts as zeros.
pub fn average(cpu: &Cpu, window: &Window, channels: usize, x: Elements, y: ElementsMut) {
    let shape = PoolShape::new(window, channels);
    shape.forward(cpu, x, y, |band, y| {
        cpu.simd.vectorize(
            #[inline(always)]
            || {
                let (first_row, mut output) = (shape.under(&band.rows).start, 0);
                for (rows, height) in &shape.rows[band.rows] {
                    for (columns, length) in &shape.columns {
                        let share = 1.0 / (height * length) as f32;
                        for channel in (0..channels).step_by(GROUP) {
                            let mut sums = [0.0; GROUP];
                            for row in rows.start - first_row..rows.end - first_row {
                                for column in columns.clone() {
                                    let values =
                                        load(band.read, row * shape.input_row_len + column * channels + channel);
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
            },
        )
    });
}

pub fn average_gradient(
    cpu: &Cpu,
    window: &Window,
    channels: usize,
    dy: Elements,
    epilogue: EpilogueArgs,
    dx: ElementsMut,
) {
    let shape = PoolShape::new(window, channels);
    shape.backward(cpu, dy, (epilogue, dx), |PoolBand { rows: own, read: dy, .. }, dx| {
        cpu.simd.vectorize(
            #[inline(always)]
            || {
                for ((rows, height), dy) in
                    shape.rows[shape.above(&own)].iter().zip(dy.chunks_exact(shape.output_row_len))
                {
                    for ((columns, length), dy) in shape.columns.iter().zip(dy.chunks_exact(channels)) {
                        let share = 1.0 / (height * length) as f32;
                        for row in rows.start.max(own.start)..rows.end.min(own.end) {
                            for column in columns.clone() {
                                let pixel = (row - own.start) * shape.input_row_len + column * channels;
                                for (dx, dy) in dx[pixel..][..channels].iter_mut().zip(dy) {
                                    *dx += dy * share;
                                }
                            }
                        }
                    }
                }
            },
        )
    });
}
