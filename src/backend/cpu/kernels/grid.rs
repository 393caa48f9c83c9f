//! How work is cut for the threads. Blocks of a result may follow the number of threads; chunks of a sum may not.

use std::ops::Range;

/// The rows or the columns of a result, as far as cutting them goes.
#[derive(Clone, Copy)]
pub struct BlockAxis {
    pub len: usize,
    /// A block's length is a multiple of this.
    pub unit: usize,
    /// The longest block that suits the caches.
    pub most: usize,
    /// What a block spends on packing or staging the other axis, as the length that it could compute meanwhile.
    pub overhead: usize,
}

impl BlockAxis {
    fn units(self) -> usize {
        self.len.div_ceil(self.unit)
    }

    fn least_parts(self) -> usize {
        self.units().div_ceil((self.most / self.unit).max(1))
    }

    /// What the longest of so many `parts` costs.
    fn cost(self, parts: usize) -> usize {
        self.units().div_ceil(parts) * self.unit + self.overhead
    }

    fn part(self, index: usize, parts: usize) -> Range<usize> {
        let edge = |index: usize| self.len.min(self.units() * index / parts * self.unit);
        edge(index)..edge(index + 1)
    }
}

/// A result that is cut into blocks of about equal size.
#[derive(Clone, Copy)]
pub struct BlockGrid {
    axes: [BlockAxis; 2],
    parts: [usize; 2],
}

impl BlockGrid {
    /// Chooses the cut with which the `threads` finish this many `copies` of the result first.
    pub fn new(threads: usize, copies: usize, axes @ [rows, columns]: [BlockAxis; 2]) -> Self {
        let (mut best, mut across) = ((usize::MAX, [1; 2]), columns.least_parts());
        while across <= columns.units().min(columns.least_parts() * threads) {
            let fewest_waves = (copies * across * rows.least_parts()).div_ceil(threads);
            for waves in fewest_waves..fewest_waves + if threads > 1 { 4 } else { 1 } {
                let down = (waves * threads / (copies * across)).min(rows.units());
                let time = (copies * across * down).div_ceil(threads) * rows.cost(down) * columns.cost(across);
                best = best.min((time, [down, across]));
            }
            across += 1 + across / 8;
        }
        Self { axes, parts: best.1 }
    }

    pub fn len(self) -> usize {
        self.parts[0] * self.parts[1]
    }

    /// The share of their time that the `threads` spend computing one copy of the result.
    #[cfg(target_arch = "x86_64")]
    pub fn efficiency(self, threads: usize) -> f64 {
        let ([rows, columns], [down, across]) = (self.axes, self.parts);
        let time = self.len().next_multiple_of(threads) * rows.cost(down) * columns.cost(across);
        (rows.len * columns.len) as f64 / time as f64
    }

    /// The rows and the columns of a block. Consecutive blocks lie below each other.
    pub fn block(self, index: usize) -> [Range<usize>; 2] {
        let [down, across] = self.parts;
        // Dividing takes as long as a small block does.
        if self.len() == 1 {
            return self.axes.map(|axis| 0..axis.len);
        }
        [self.axes[0].part(index % down, down), self.axes[1].part(index / down, across)]
    }
}

/// The number of chunks for a sum that can afford this many at `most`. It is shared out evenly among the usual numbers of
/// threads: a power of two, and from 24 on three times one.
pub fn chunk_count(most: usize) -> usize {
    const MOST_CHUNKS: usize = 768;
    match most.clamp(1, MOST_CHUNKS) {
        most @ ..24 => 1 << most.ilog2(),
        most => 3 << (most / 3).ilog2(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Key;

    #[test]
    fn blocks_cover_the_result_once_and_suit_the_caches() {
        for case in 0..300 {
            let key = Key::new(case, "grid");
            let axes = [0, 1].map(|axis| {
                let [len, unit, most] =
                    [(0, 200), (1, 16), (2, 100)].map(|(at, most)| 1 + key.with(axis).below(at, most));
                BlockAxis { len, unit, most: most.max(unit), overhead: 8 }
            });
            let grid = BlockGrid::new(1 + key.below(0, 200), 1 + key.below(1, 5), axes);
            let mut covered = vec![0; axes[0].len * axes[1].len];
            for block in (0..grid.len()).map(|index| grid.block(index)) {
                for (own, axis) in block.iter().zip(axes) {
                    assert!((1..=axis.most).contains(&own.len()) && own.start.is_multiple_of(axis.unit));
                }
                for row in block[0].clone() {
                    covered[row * axes[1].len..][block[1].clone()].iter_mut().for_each(|count| *count += 1);
                }
            }
            assert!(covered.iter().all(|&count| count == 1));
        }
    }

    #[test]
    fn a_large_result_gives_every_thread_as_many_blocks() {
        let axis = BlockAxis { len: 3072, unit: 16, most: 512, overhead: 16 };
        for threads in [2, 24, 64, 192] {
            assert_eq!(BlockGrid::new(threads, 1, [axis; 2]).len() % threads, 0);
        }
    }
}
