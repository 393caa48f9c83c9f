//! Reductions: sums down the columns of a matrix, in an order that its shape alone decides.

use std::ops::Range;

use super::elements::{StoredElement, for_format};
use super::grid::chunk_count;
use super::{Cpu, Disjoint, Elements, Scratch};

/// A narrow matrix is walked several rows at a time, so that the inner loop has at least this many elements.
const STRIP: usize = 256;
const SMALLEST_CHUNK: usize = 16 * 1024;
/// Beyond this many chunks, each is at least twice as long.
const MANY_CHUNKS: usize = 48;

/// A matrix seen as strips of whole rows. The last strip may be shorter.
#[derive(Clone, Copy)]
pub struct Strips {
    len: usize,
    width: usize,
    /// The number of elements in a strip.
    pub strip: usize,
}

impl Strips {
    pub fn new(len: usize, width: usize) -> Self {
        assert!(len.is_multiple_of(width));
        let rows = if width >= STRIP {
            1
        } else {
            STRIP.div_ceil(width).next_multiple_of(16 >> width.trailing_zeros().min(4))
        };
        Self { len, width, strip: rows * width }
    }

    /// Repeats a value for each column to the length of a strip.
    pub fn repeat(self, value: impl Fn(usize) -> f32) -> Vec<f32> {
        (0..self.width).map(value).collect::<Vec<_>>().repeat(self.strip / self.width)
    }

    /// Calls `body` with each strip's range and its part of `output`.
    #[inline(always)]
    pub fn map<T: StoredElement>(self, cpu: &Cpu, output: &mut [T], body: impl Fn(Range<usize>, &mut [T]) + Sync) {
        assert_eq!(output.len(), self.len);
        let output = Disjoint::new(output);
        cpu.split(
            self.len / self.width,
            self.width,
            [],
            #[inline(always)]
            |rows, []| {
                // SAFETY: each task has rows of its own.
                let output = unsafe { output.slice(rows.start * self.width..rows.end * self.width) };
                for (index, output) in output.chunks_mut(self.strip).enumerate() {
                    let start = rows.start * self.width + index * self.strip;
                    body(start..start + output.len(), output);
                }
            },
        );
    }

    /// Computes `N` sums for each column. `add` gets a strip's range, and running sums of that length to add to.
    #[inline(always)]
    pub fn sums<const N: usize>(self, cpu: &Cpu, add: impl Fn(Range<usize>, [&mut [f32]; N]) + Sync) -> [Vec<f64>; N] {
        let strips = self.len.div_ceil(self.strip);
        let most = (self.len / SMALLEST_CHUNK).min(strips / 16);
        let chunks = chunk_count(most.min(MANY_CHUNKS).max(most / 2));
        let mut parts = Scratch::new(chunks * N * self.strip);
        cpu.split(
            chunks,
            self.len / chunks,
            [&mut parts],
            #[inline(always)]
            |range, [parts]| {
                for (chunk, parts) in range.zip(parts.chunks_exact_mut(N * self.strip)) {
                    parts.fill(0.0);
                    for strip in strips * chunk / chunks..strips * (chunk + 1) / chunks {
                        let range = strip * self.strip..self.len.min((strip + 1) * self.strip);
                        let mut sums = parts.chunks_exact_mut(self.strip);
                        let sums = std::array::from_fn(|_| &mut sums.next().expect("there are N")[..range.len()]);
                        add(range, sums);
                    }
                }
            },
        );
        let (parts, mut totals) = (&*parts, vec![0.0f64; N * self.strip]);
        let words = bytemuck::cast_slice_mut(&mut totals);
        cpu.split(
            N * self.strip,
            chunks,
            [words],
            #[inline(always)]
            |own, [words]| {
                let totals: &mut [f64] = bytemuck::cast_slice_mut(words);
                for part in parts.chunks_exact(N * self.strip) {
                    totals.iter_mut().zip(&part[own.clone()]).for_each(|(total, &part)| *total += f64::from(part));
                }
            },
        );
        std::array::from_fn(|sum| {
            let mut rows = totals[sum * self.strip..][..self.strip].chunks_exact(self.width);
            let mut sums = rows.next().unwrap_or_default().to_vec();
            rows.for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, term)| *sum += term));
            sums
        })
    }
}

pub fn narrow(from: &[f64], to: &mut [f32]) {
    for (to, &from) in to.iter_mut().zip(from) {
        *to = from as f32;
    }
}

#[inline(always)]
pub fn accumulate(sums: &mut [f32], terms: &[impl StoredElement]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term.widened();
    }
}

pub fn column_sums(cpu: &Cpu, x: &[impl StoredElement], width: usize) -> Vec<f64> {
    let [sums] = Strips::new(x.len(), width).sums(
        cpu,
        #[inline(always)]
        |range, [sums]| accumulate(sums, &x[range]),
    );
    sums
}

pub fn sum_rows(cpu: &Cpu, x: Elements, y: &mut [f32]) {
    narrow(&for_format!(Elements(x) => column_sums(cpu, x, y.len())), y);
}

/// Adds up the few long rows of `parts`, in their order.
pub fn add_parts(cpu: &Cpu, parts: &[f32], y: &mut [f32]) {
    let width = y.len();
    cpu.split(
        width,
        parts.len() / width,
        [y],
        #[inline(always)]
        |range, [y]| {
            y.fill(0.0);
            for part in parts.chunks_exact(width) {
                accumulate(y, &part[range.clone()]);
            }
        },
    );
}

/// Adds up every `positions` consecutive rows of `x`, and multiplies by `factor`.
pub fn sum_positions(cpu: &Cpu, positions: usize, width: usize, factor: f32, x: &[f32], y: &mut [f32]) {
    let size = positions * width;
    cpu.split(
        y.len() / width,
        size,
        [y],
        #[inline(always)]
        |samples, [y]| {
            for (y, x) in y.chunks_exact_mut(width).zip(x[samples.start * size..].chunks_exact(size)) {
                y.fill(0.0);
                for row in x.chunks_exact(width) {
                    accumulate(y, row);
                }
                for y in y {
                    *y *= factor;
                }
            }
        },
    );
}
