//! The micro-kernel of paired products: some rows by two vectors of columns.

#![allow(unsafe_op_in_unsafe_fn, reason = "all of it is one kernel under the contract of `PanelCall::run`")]

use super::layout::{PANEL, STEPS, TileLayout};
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::vector::{LINE, Vector, prefetch_to_write};

/// A paired sum of scaled operands has an error of about 10⁻⁵ after the most steps, and less after fewer. One that is
/// smaller than this is computed again, plainly.
const LEAST_SUM: f32 = 1.0 / 512.0;
/// A row's sums are also computed again if all of a panel's are smaller than this. That is no chance: the row has zeros
/// where the columns are large.
const LEAST_OF_A_ROW: f32 = 1.0 / 16.0;
/// This is added to the sums of a column of zeros. It lies between the two, so that such a column sets off neither test.
pub const SUM_OF_ZEROS: f32 = 1.0 / 128.0;

/// The sums of a tile, as two vectors for each row. There is room for the rows of any layout.
pub type PairedSums<V> = [[V; 2]; TileLayout::Avx512.rows()];

/// What the micro-kernel needs of an instruction set, beyond its [`Vector`], whose contract holds here too.
pub trait PairingVector: Vector {
    const LAYOUT: TileLayout;

    /// Runs `body`, and whatever is inlined into it, with these instructions.
    unsafe fn compiled<R>(body: impl FnOnce() -> R) -> R;
    /// The smaller of each lane, which may not be negative, and the size of the `other`.
    unsafe fn least_magnitude(self, other: Self) -> Self;
    /// Keeps NaN.
    unsafe fn at_least(self, floor: Self) -> Self;
    unsafe fn has_smaller(self, size: f32) -> bool;
    unsafe fn replace_smaller(self, size: f32, other: Self) -> Self;
    /// For each vector of a `row`, whether all sums of its panel are smaller than this `size`.
    unsafe fn are_panels_smaller(row: [Self; 2], size: f32) -> [bool; 2];
    /// Adds the products of a staged tile `a` and two vectors of `b`, with their pairs. Returns how many of the `steps` that covers.
    unsafe fn add_pairs(
        sums: &mut PairedSums<Self>,
        a: *const f32,
        b: [*const f32; 2],
        steps: usize,
        ahead: &mut PrefetchStream,
    ) -> usize;
}

/// What a staged row needs to give the true sums.
#[derive(Clone, Copy, Default)]
pub struct RowTerms {
    /// Its number in the band.
    pub row: usize,
    /// The factor that undoes its scaling.
    pub unit: f32,
    /// For each vector of a tile, the products of its own pairs, summed and negated.
    pub corrections: [f32; 2],
}

/// A step whose values have been taken out of a panel, which has zeros in their place. They are not scaled.
#[derive(Clone)]
pub struct OutlierStep {
    pub step: usize,
    pub values: [f32; PANEL],
}

/// The columns of one tile, with the place of their results.
#[derive(Clone, Copy)]
pub struct PanelCall<'a> {
    /// Where each vector begins in its panel, which has `steps` rows, then a row of units and a row of corrections.
    pub vectors: [*const f32; 2],
    pub steps: usize,
    /// Those of each vector's panel.
    pub outliers: [&'a [OutlierStep]; 2],
    /// The band's first row in the result, and the floats from there to the next.
    pub c: *mut f32,
    pub stride: usize,
    /// What the products are added to, and the floats from one row of that to the next.
    pub start: *const f32,
    pub start_stride: usize,
    pub relu: bool,
}

/// Memory that a tile prefetches as it goes: one address for every few steps, each `stride` bytes after the last.
pub struct PrefetchStream {
    pub next: *const f32,
    pub stride: usize,
}

/// Runs a block for each of the first rows of a tile. It is written out for each, so that the sums stay in registers.
macro_rules! for_each_row {
    ($row:ident < $count:expr, $body:block) => {
        for_each_row!($row in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9] < $count, $body)
    };
    ($row:ident in [$($index:literal),*] < $count:expr, $body:block) => {$(
        if $index < V::LAYOUT.rows() && $index < $count {
            let $row = $index;
            $body
        }
    )*};
}

impl PanelCall<'_> {
    /// Adds the products of all these staged `rows`, and works through the `queue` meanwhile.
    ///
    /// # Safety
    /// The CPU must have the instructions of `V`. All places of the call must be valid, and nothing else may touch its results meanwhile.
    #[inline(never)]
    pub unsafe fn run<V: PairingVector, const IS_PAIRED: bool>(
        self,
        (rows, terms): (&[f32], &[RowTerms]),
        ahead: &mut PrefetchStream,
        queue: &mut PrefetchQueue,
    ) {
        V::compiled(
            #[inline(always)]
            move || {
                let staged = rows.chunks_exact(V::LAYOUT.staged_len(self.steps));
                for (terms, a) in terms.chunks(V::LAYOUT.rows()).zip(staged) {
                    queue.fetch_some();
                    if terms.len() == V::LAYOUT.rows() {
                        // With a constant length, the tile tests none of its rows.
                        self.tile::<V, IS_PAIRED>(&terms[..V::LAYOUT.rows()], a.as_ptr(), ahead);
                    } else {
                        self.tile::<V, IS_PAIRED>(terms, a.as_ptr(), ahead);
                    }
                }
            },
        )
    }

    /// Loads both vectors from a row of their panels.
    #[inline(always)]
    unsafe fn right<V: Vector>(&self, row: usize) -> [V; 2] {
        [V::load(self.vectors[0].add(row * PANEL)), V::load(self.vectors[1].add(row * PANEL))]
    }

    #[inline(always)]
    unsafe fn tile<V: PairingVector, const IS_PAIRED: bool>(
        &self,
        terms: &[RowTerms],
        a: *const f32,
        ahead: &mut PrefetchStream,
    ) {
        let mut sums: PairedSums<V> = [[V::splat(0.0); 2]; _];
        for_each_row!(row < terms.len(), {
            let own = terms[row];
            for column in (0..2 * V::LANES).step_by(LINE) {
                prefetch_to_write(self.c.add(own.row * self.stride + column));
            }
            if IS_PAIRED {
                let of_columns = self.right::<V>(self.steps + 1);
                sums[row][0] = V::splat(own.corrections[0]).add(of_columns[0]);
                sums[row][1] = V::splat(own.corrections[1]).add(of_columns[1]);
            }
        });
        let done = if IS_PAIRED { V::add_pairs(&mut sums, a, self.vectors, self.steps, ahead) } else { 0 };
        self.add_plainly(&mut sums, a, done);
        if IS_PAIRED {
            let (mut smallest, mut has_a_small_row) = (V::splat(1.0), false);
            for_each_row!(row < terms.len(), {
                smallest = smallest.least_magnitude(sums[row][0]).least_magnitude(sums[row][1]);
                let [left, right] = V::are_panels_smaller(sums[row], LEAST_OF_A_ROW);
                has_a_small_row |= left | right;
            });
            if has_a_small_row || smallest.has_smaller(LEAST_SUM) {
                sums = self.with_small_sums_redone(sums, a, terms.len());
            }
        }
        let mut units = self.right::<V>(self.steps);
        if self.outliers.iter().any(|steps| !steps.is_empty()) {
            self.add_outliers::<V, 0>(&mut sums, units[0], a);
            self.add_outliers::<V, 1>(&mut sums, units[1], a);
            units = [V::splat(1.0); 2];
        }
        let floor = V::splat(if self.relu { 0.0 } else { f32::NEG_INFINITY });
        for_each_row!(row < terms.len(), {
            let own = terms[row];
            let (start, c) = (self.start.add(own.row * self.start_stride), self.c.add(own.row * self.stride));
            for half in 0..2 {
                let unit = units[half].multiply(V::splat(own.unit));
                let value = V::load(start.add(half * V::LANES)).add_product(sums[row][half], unit);
                value.at_least(floor).store(c.add(half * V::LANES));
            }
        });
    }

    /// Replaces each sum of the first `rows` that is too small to trust by the plain one.
    #[cold]
    #[inline(never)]
    unsafe fn with_small_sums_redone<V: PairingVector>(
        &self,
        mut sums: PairedSums<V>,
        a: *const f32,
        rows: usize,
    ) -> PairedSums<V> {
        V::compiled(
            #[inline(always)]
            || {
                for (row, sums) in sums[..rows].iter_mut().enumerate() {
                    let are_small = V::are_panels_smaller(*sums, LEAST_OF_A_ROW);
                    for (half, sum) in sums.iter_mut().enumerate() {
                        let least = if are_small[half] { f32::INFINITY } else { LEAST_SUM };
                        if sum.has_smaller(least) {
                            *sum = sum.replace_smaller(least, self.plain_sum(a.add(row * STEPS), half));
                        }
                    }
                }
            },
        );
        sums
    }

    /// Multiplies one staged `row` by one of the two vectors.
    #[inline(always)]
    unsafe fn plain_sum<V: PairingVector>(&self, row: *const f32, half: usize) -> V {
        let mut parts = [V::splat(0.0); STEPS];
        for first in (0..self.steps).step_by(STEPS) {
            for (step, part) in parts.iter_mut().enumerate() {
                let left = V::splat(*row.add(V::LAYOUT.place_of(first) + step));
                *part = part.add_product(left, V::load(self.vectors[half].add((first + step) * PANEL)));
            }
        }
        parts[0].add(parts[1]).add(parts[2].add(parts[3]))
    }

    /// Adds the steps that follow those that are `done`.
    #[inline(always)]
    unsafe fn add_plainly<V: PairingVector>(&self, sums: &mut PairedSums<V>, a: *const f32, done: usize) {
        for first in (done..self.steps).step_by(STEPS) {
            for step in 0..STEPS {
                let (left, right) = (a.add(V::LAYOUT.place_of(first) + step), self.right::<V>(first + step));
                for_each_row!(row < V::LAYOUT.rows(), {
                    let left = V::splat(*left.add(row * STEPS));
                    sums[row] = [sums[row][0].add_product(left, right[0]), sums[row][1].add_product(left, right[1])];
                });
            }
        }
    }

    /// Undoes the scaling of one vector's columns by their `unit`, and adds the steps that were set aside.
    #[inline(always)]
    unsafe fn add_outliers<V: PairingVector, const HALF: usize>(
        &self,
        sums: &mut PairedSums<V>,
        unit: V,
        a: *const f32,
    ) {
        for_each_row!(row < V::LAYOUT.rows(), { sums[row][HALF] = sums[row][HALF].multiply(unit) });
        for OutlierStep { step, values } in self.outliers[HALF] {
            let (left, right) =
                (a.add(V::LAYOUT.place_of(*step)), V::load(values.as_ptr().add(HALF * V::LANES % PANEL)));
            for_each_row!(row < V::LAYOUT.rows(), {
                sums[row][HALF] = sums[row][HALF].add_product(V::splat(*left.add(row * STEPS)), right);
            });
        }
    }
}
