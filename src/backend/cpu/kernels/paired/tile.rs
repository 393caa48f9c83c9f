//! The micro-kernel of paired products: five rows by one panel.

use std::arch::asm;
use std::arch::x86_64::*;

use super::scaling::{load, magnitude};
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::vector::prefetch_to_write;

pub const TILE_ROWS: usize = 5;
pub const PANEL: usize = 16;
/// The kernel takes this many steps at a time. The left half of a panel pairs the first two, and the right half the last two.
pub const STEPS: usize = 4;
/// The most steps of one sum. The start and the end of a tile cost as much as 15 steps, and the second-level cache delivers
/// both operands fast enough, so a panel need not fit the first-level one.
pub const MOST_STEPS: usize = 1040;

/// The floats of a staged tile with this many `steps`. For every [`STEPS`] of them, it has those of each row in turn.
pub fn tile_len(steps: usize) -> usize {
    TILE_ROWS * steps.next_multiple_of(2 * STEPS)
}

/// A paired sum of scaled operands has an error of about 4 × 10⁻⁶ after the most steps, and less after fewer. One that is
/// smaller than this is computed again, plainly.
const LEAST_SUM: f32 = 1.0 / 512.0;
/// A row's sums are also computed again if all of a panel's are smaller than this. That is no chance: the row has zeros
/// where the columns are large.
const LEAST_OF_A_ROW: f32 = 1.0 / 16.0;
/// This is added to the sums of a column of zeros. It lies between the two, so that such a column sets off neither test.
pub const SUM_OF_ZEROS: f32 = 1.0 / 128.0;

/// What a staged row needs to give the true sums.
#[derive(Clone, Copy, Default)]
pub struct RowTerms {
    /// Its number in the band.
    pub row: usize,
    /// The factor that undoes its scaling.
    pub unit: f32,
    /// For each half of a panel, the products of its own pairs, summed and negated.
    pub corrections: [f32; 2],
}

/// A step whose values have been taken out of a panel, which has zeros in their place. They are not scaled.
#[derive(Clone)]
pub struct OutlierStep {
    pub step: usize,
    pub values: [[f32; 8]; 2],
}

/// The sums of a tile, as two vectors for each row.
type PairedSums = [[__m256; 2]; TILE_ROWS];

/// One panel with the place of its results.
#[derive(Clone, Copy)]
pub struct PanelCall<'a> {
    /// It has `steps` rows, then a row of units and a row of corrections.
    pub panel: *const f32,
    pub steps: usize,
    pub outliers: &'a [OutlierStep],
    /// The band's first row in the result, and the floats from there to the next.
    pub c: *mut f32,
    pub stride: usize,
    /// What the products are added to, and the floats from one row of that to the next.
    pub start: *const f32,
    pub start_stride: usize,
    pub relu: bool,
}

/// Memory that a tile prefetches as it goes: one address for every [`STEPS`] steps, each `stride` bytes after the last.
pub struct PrefetchStream {
    pub next: *const f32,
    pub stride: usize,
}

/// Runs a block for each row of a tile that has terms. It is written out five times, so that the sums stay in registers.
macro_rules! for_each_row {
    ($row:ident, $terms:expr, $own:ident, $body:block) => {
        for_each_row!($row in [0, 1, 2, 3, 4], $terms, $own, $body)
    };
    ($row:ident in [$($index:literal),*], $terms:expr, $own:ident, $body:block) => {$(
        if let Some($own) = $terms.get($index) {
            let $row = $index;
            $body
        }
    )*};
}

#[inline]
#[target_feature(enable = "avx2")]
fn is_too_small(sums: __m256) -> __m256 {
    _mm256_cmp_ps::<_CMP_LT_OQ>(magnitude(sums), _mm256_set1_ps(LEAST_SUM))
}

#[inline]
#[target_feature(enable = "avx2")]
fn is_row_too_small(sums: [__m256; 2]) -> bool {
    let largest = _mm256_max_ps(magnitude(sums[0]), magnitude(sums[1]));
    _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GE_OQ>(largest, _mm256_set1_ps(LEAST_OF_A_ROW))) == 0
}

/// Adds the products of one step, which the first row of a tile has at `left`.
///
/// # Safety
/// That must be within a staged tile.
#[inline]
#[target_feature(enable = "avx2,fma")]
unsafe fn add_step(sums: &mut PairedSums, left: *const f32, right: [__m256; 2]) {
    for (row, sums) in sums.iter_mut().enumerate() {
        // SAFETY: the contract is the same.
        let left = _mm256_set1_ps(unsafe { *left.add(row * STEPS) });
        *sums = [_mm256_fmadd_ps(left, right[0], sums[0]), _mm256_fmadd_ps(left, right[1], sums[1])];
    }
}

impl PanelCall<'_> {
    /// Adds the products of all these staged `rows`, and works through the `queue` meanwhile.
    ///
    /// # Safety
    /// All places of the call must be valid, and nothing else may touch its results meanwhile.
    #[inline(never)]
    #[target_feature(enable = "avx2,fma")]
    pub unsafe fn run<const IS_PAIRED: bool>(
        self,
        (rows, terms): (&[f32], &[RowTerms]),
        ahead: &mut PrefetchStream,
        queue: &mut PrefetchQueue,
    ) {
        for (terms, a) in terms.chunks(TILE_ROWS).zip(rows.chunks_exact(tile_len(self.steps))) {
            queue.fetch_some();
            // SAFETY: the contract is the same.
            unsafe {
                match terms.len() {
                    TILE_ROWS => self.tile::<IS_PAIRED, true>(terms, a, ahead),
                    _ => self.tile::<IS_PAIRED, false>(terms, a, ahead),
                }
            }
        }
    }

    /// A tile that `IS_FULL` tests none of its rows.
    #[inline]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn tile<const IS_PAIRED: bool, const IS_FULL: bool>(
        &self,
        terms: &[RowTerms],
        a: &[f32],
        ahead: &mut PrefetchStream,
    ) {
        let terms = if IS_FULL { &terms[..TILE_ROWS] } else { terms };
        let floor = _mm256_set1_ps(if self.relu { 0.0 } else { f32::NEG_INFINITY });
        // SAFETY: the contract is that of `run`.
        unsafe {
            let footer = self.panel.add(self.steps * PANEL).cast::<[__m256; 2]>();
            let mut sums = [[_mm256_setzero_ps(); 2]; TILE_ROWS];
            for_each_row!(row, terms, own, {
                prefetch_to_write(self.c.add(own.row * self.stride));
                if IS_PAIRED {
                    let of_columns = footer.add(1).read_unaligned();
                    sums[row][0] = _mm256_add_ps(_mm256_set1_ps(own.corrections[0]), of_columns[0]);
                    sums[row][1] = _mm256_add_ps(_mm256_set1_ps(own.corrections[1]), of_columns[1]);
                }
            });
            if IS_PAIRED {
                self.add_pairs(&mut sums, a.as_ptr(), ahead);
                let (mut smallest, mut has_a_small_row) = (_mm256_set1_ps(1.0), false);
                for_each_row!(row, terms, _own, {
                    let own = _mm256_min_ps(magnitude(sums[row][0]), magnitude(sums[row][1]));
                    smallest = _mm256_min_ps(smallest, own);
                    has_a_small_row |= is_row_too_small(sums[row]);
                });
                if has_a_small_row || _mm256_movemask_ps(is_too_small(smallest)) != 0 {
                    sums = self.with_small_sums_redone(sums, a.as_ptr(), terms.len());
                }
            } else {
                self.add_plainly(&mut sums, a.as_ptr());
            }
            let mut units = footer.read_unaligned();
            if !self.outliers.is_empty() {
                self.add_outliers(&mut sums, units, a.as_ptr());
                units = [_mm256_set1_ps(1.0); 2];
            }
            for_each_row!(row, terms, own, {
                let (start, c) = (self.start.add(own.row * self.start_stride), self.c.add(own.row * self.stride));
                for half in 0..2 {
                    let unit = _mm256_mul_ps(units[half], _mm256_set1_ps(own.unit));
                    let value = _mm256_fmadd_ps(sums[row][half], unit, _mm256_loadu_ps(start.add(8 * half)));
                    // Of a pair with a NaN, this instruction gives the second.
                    _mm256_storeu_ps(c.add(8 * half), _mm256_max_ps(floor, value));
                }
            });
        }
    }

    /// Replaces each sum of the first `rows` that is too small to trust by the plain one.
    #[cold]
    #[inline(never)]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn with_small_sums_redone(&self, mut sums: PairedSums, a: *const f32, rows: usize) -> PairedSums {
        let are_small = sums.map(|row| is_row_too_small(row));
        for (index, sum) in sums[..rows].as_flattened_mut().iter_mut().enumerate() {
            let (row, half) = (index / 2, index % 2);
            let is_redone = is_too_small(if are_small[row] { _mm256_setzero_ps() } else { *sum });
            if _mm256_movemask_ps(is_redone) == 0 {
                continue;
            }
            let mut parts = [_mm256_setzero_ps(); STEPS];
            for first in (0..self.steps).step_by(STEPS) {
                for (step, part) in parts.iter_mut().enumerate() {
                    // SAFETY: the rows and the panel have this step.
                    unsafe {
                        let left = _mm256_set1_ps(*a.add(first * TILE_ROWS + row * STEPS + step));
                        *part = _mm256_fmadd_ps(
                            left,
                            _mm256_loadu_ps(self.panel.add((first + step) * PANEL + 8 * half)),
                            *part,
                        );
                    }
                }
            }
            let plain = _mm256_add_ps(_mm256_add_ps(parts[0], parts[1]), _mm256_add_ps(parts[2], parts[3]));
            *sum = _mm256_blendv_ps(*sum, plain, is_redone);
        }
        sums
    }

    #[inline]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn add_plainly(&self, sums: &mut PairedSums, a: *const f32) {
        for first in (0..self.steps).step_by(STEPS) {
            for step in 0..STEPS {
                // SAFETY: the rows and the panel have this step.
                unsafe {
                    let right = self.panel.add((first + step) * PANEL).cast::<[__m256; 2]>().read_unaligned();
                    add_step(sums, a.add(first * TILE_ROWS + step), right);
                }
            }
        }
    }

    /// Undoes the scaling of the columns by their `units`, and adds the steps that were set aside.
    #[inline]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn add_outliers(&self, sums: &mut PairedSums, units: [__m256; 2], a: *const f32) {
        for sums in sums.iter_mut() {
            *sums = [_mm256_mul_ps(sums[0], units[0]), _mm256_mul_ps(sums[1], units[1])];
        }
        for OutlierStep { step, values } in self.outliers {
            let place = step / STEPS * STEPS * TILE_ROWS + step % STEPS;
            // SAFETY: the rows have each step of the panel.
            unsafe { add_step(sums, a.add(place), [load(&values[0]), load(&values[1])]) };
        }
    }

    /// This is assembly because the order of the instructions decides a seventh of the speed, and the compiler changes it.
    /// The CPU picks an instruction's unit by its place, so a search on Zen 3 chose each row's order, and where to wait.
    #[inline]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn add_pairs(&self, sums: &mut PairedSums, a: *const f32, ahead: &mut PrefetchStream) {
        // One instruction for the first or the second of two steps of a row.
        macro_rules! instruction {
            (load $which:literal, $row:literal, $step:literal, $plain:literal) => {
                concat!(
                    "vbroadcastss {a",
                    $which,
                    "}, dword ptr [{a} + ",
                    $row,
                    " * 16 + 4 * (",
                    $step,
                    " + ",
                    $which,
                    ")]\n"
                )
            };
            (multiply $which:literal, $row:literal, $step:literal, $plain:literal) => {
                concat!("vfmadd231ps {sum", $row, $plain, "}, {a", $which, "}, {plain", $which, "}\n")
            };
            (add $which:literal, $row:literal, $step:literal, $plain:literal) => {
                concat!("vaddps {a", $which, "}, {a", $which, "}, {partner", $which, "}\n")
            };
        }
        // Two steps of one row. One half of the panel is multiplied plainly, and then the other takes the pair.
        macro_rules! row {
            ($row:literal, $step:literal, $plain:literal, $paired:literal: $($kind:ident $which:literal),*) => {
                concat!(
                    $(instruction!($kind $which, $row, $step, $plain),)*
                    concat!("vfmadd231ps {sum", $row, $paired, "}, {a0}, {a1}\n"),
                )
            };
        }
        macro_rules! pair {
            ($step:literal, $plain:literal, $paired:literal, $after_two_rows:literal, $after_three_rows:literal) => {
                concat!(
                    concat!("vmovups {plain1}, [{b} + 64 * ", $step, " + 32 * ", $plain, " + 64]\n"),
                    concat!("vmovups {partner1}, [{b} + 64 * ", $step, " + 32 * ", $paired, "]\n"),
                    concat!("vmovups {plain0}, [{b} + 64 * ", $step, " + 32 * ", $plain, "]\n"),
                    concat!("vmovups {partner0}, [{b} + 64 * ", $step, " + 32 * ", $paired, " + 64]\n"),
                    row!(0, $step, $plain, $paired: load 0, multiply 0, load 1, multiply 1, add 0, add 1),
                    row!(1, $step, $plain, $paired: load 0, multiply 0, add 0, load 1, multiply 1, add 1),
                    $after_two_rows,
                    row!(2, $step, $plain, $paired: load 0, multiply 0, load 1, multiply 1, add 0, add 1),
                    $after_three_rows,
                    row!(3, $step, $plain, $paired: load 0, multiply 0, add 0, load 1, multiply 1, add 1),
                    row!(4, $step, $plain, $paired: load 0, load 1, multiply 0, add 0, multiply 1, add 1),
                )
            };
        }
        // SAFETY: it reads `steps`, a positive multiple of `STEPS`, of the rows and of the panel. A prefetch never faults.
        unsafe {
            asm!(
                ".p2align 6",
                "2:",
                pair!(0, 1, 0, "prefetcht1 [{ahead}]\n add {ahead}, {stride}\n", "nop\n nop\n"),
                pair!(2, 0, 1, "", ""),
                "add {a}, 80",
                "add {b}, 256",
                "cmp {b}, {end}",
                "jne 2b",
                a = inout(reg) a => _,
                b = inout(reg) self.panel => _,
                end = in(reg) self.panel.add(self.steps * PANEL),
                ahead = inout(reg) ahead.next,
                stride = in(reg) ahead.stride,
                sum00 = inout(ymm_reg) sums[0][0],
                sum01 = inout(ymm_reg) sums[0][1],
                sum10 = inout(ymm_reg) sums[1][0],
                sum11 = inout(ymm_reg) sums[1][1],
                sum20 = inout(ymm_reg) sums[2][0],
                sum21 = inout(ymm_reg) sums[2][1],
                sum30 = inout(ymm_reg) sums[3][0],
                sum31 = inout(ymm_reg) sums[3][1],
                sum40 = inout(ymm_reg) sums[4][0],
                sum41 = inout(ymm_reg) sums[4][1],
                plain0 = out(ymm_reg) _,
                plain1 = out(ymm_reg) _,
                partner0 = out(ymm_reg) _,
                partner1 = out(ymm_reg) _,
                a0 = out(ymm_reg) _,
                a1 = out(ymm_reg) _,
                options(nostack, readonly),
            );
        }
    }
}
