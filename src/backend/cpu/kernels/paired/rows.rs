//! The left operand of paired products: a band of rows, scaled, and sorted into those that may be paired and those that must
//! be multiplied plainly.

use std::arch::x86_64::*;

use super::layout::{STEPS, TileLayout, first_paired, negates_odd_steps};
use super::scaling::{Magnitudes, Scaling, lanes, load};
use super::tile::RowTerms;
use crate::backend::cpu::kernels::pack::transpose;
use crate::backend::cpu::kernels::vector::odd_lines;
use crate::backend::cpu::kernels::{Matrix, Scratch, Simd, bf16};

/// This many rows are transposed or rounded at a time, which is one cache line of a transposed operand.
const FEW: usize = 16;

/// Rows that are staged in tiles. The last tile reads on into rows that have no terms, and drops their sums.
pub struct StagedRows {
    pub floats: Scratch,
    pub terms: Vec<RowTerms>,
    layout: TileLayout,
    steps: usize,
}

impl StagedRows {
    fn new(layout: TileLayout, rows: usize, depth: usize) -> Self {
        let floats = Scratch::new(rows.div_ceil(layout.rows()) * layout.staged_len(depth));
        Self { floats, terms: Vec::with_capacity(rows), layout, steps: depth.next_multiple_of(STEPS) }
    }

    /// Adds the `values` of a `row` of the band.
    #[inline]
    #[target_feature(enable = "avx2,fma,popcnt")]
    fn push(&mut self, row: usize, values: &[f32], scaling: Scaling) {
        let corrections = match self.layout {
            TileLayout::Avx2 => {
                let sums = self.stage::<{ TileLayout::Avx2.rows() }>(values, scaling, values.len());
                [sums[0] + sums[2], sums[1] + sums[3]]
            }
            TileLayout::Avx512 => {
                let sums = self.stage::<{ TileLayout::Avx512.rows() }>(values, scaling, first_paired(self.steps));
                [sums.iter().sum(); 2]
            }
        };
        self.terms.push(RowTerms { row, unit: lanes(scaling.unit)[0], corrections });
    }

    /// Writes the next row. For each of the four pairs in eight steps, it returns the negated products among the first `paired` steps.
    #[inline]
    #[target_feature(enable = "avx2,fma,popcnt")]
    fn stage<const ROWS: usize>(&mut self, values: &[f32], scaling: Scaling, paired: usize) -> [f32; 4] {
        let (tile, place, len) = (self.terms.len() / ROWS, self.terms.len() % ROWS, self.layout.staged_len(self.steps));
        let to = self.floats[tile * len..][..len].as_chunks_mut::<STEPS>().0.as_chunks_mut::<ROWS>().0;
        let mut sums = scaling.offset;
        let factors =
            [scaling.factor, _mm256_mul_ps(scaling.factor, load(&[1.0, -1.0, 1.0, -1.0, 1.0, -1.0, 1.0, -1.0]))];
        for (index, (values, to)) in values.as_chunks().0.iter().zip(to.as_chunks_mut::<2>().0).enumerate() {
            let scaled = _mm256_mul_ps(load(values), factors[usize::from(negates_odd_steps(index * 2 * STEPS))]);
            [to[0][place], to[1][place]] = bytemuck::cast(scaled);
            if index < paired / (2 * STEPS) {
                // Each even lane is multiplied by its neighbour. The odd lanes are not used.
                sums = _mm256_fnmadd_ps(scaled, _mm256_movehdup_ps(scaled), sums);
            }
        }
        let sums = lanes(sums);
        [sums[0], sums[2], sums[4], sums[6]]
    }
}

/// A band of the left operand. Fields are dropped in order, and so give their scratch memory back as to a stack.
pub struct ScaledRows {
    pub plain: StagedRows,
    pub paired: StagedRows,
}

impl ScaledRows {
    #[target_feature(enable = "avx2,fma,popcnt")]
    pub fn new(simd: Simd, band: Matrix) -> Self {
        let [mut paired, mut plain] = [(); 2].map(|()| StagedRows::new(TileLayout::of(simd), band.rows, band.columns));
        let len = band.columns.next_multiple_of(2 * STEPS);
        let mut copies = Scratch::new(FEW * odd_lines(len));
        for first in (0..band.rows).step_by(FEW) {
            let mut few = band.rows_in(first..band.rows.min(first + FEW));
            if few.transposed || simd.bf16 || few.columns < len {
                few = padded_copy(simd, few, len, &mut copies);
            }
            for index in 0..few.rows {
                let (row, values) = (first + index, &few.data[index * few.stride..][..len]);
                let sizes = magnitudes(values);
                if sizes.is_flat(len) {
                    paired.push(row, values, sizes.scaling());
                } else {
                    plain.push(row, values, sizes.plain_scaling());
                }
            }
        }
        Self { plain, paired }
    }
}

/// Copies a few rows, rounded to the precision and with zeros up to `len`.
fn padded_copy<'a>(simd: Simd, few: Matrix, len: usize, to: &'a mut [f32]) -> Matrix<'a> {
    let pitch = odd_lines(len);
    assert!(few.columns <= len && few.rows * pitch <= to.len());
    if few.transposed {
        // SAFETY: a `Matrix` lies within its data, and `to` was checked above.
        unsafe { transpose(simd, few.data.as_ptr(), [few.columns, few.rows], few.stride, to.as_mut_ptr(), pitch) };
    } else {
        few.copy_rows(to, pitch);
    }
    for row in to.chunks_exact_mut(pitch).take(few.rows) {
        bf16::round_all(simd, &mut row[..few.columns]);
        row[few.columns..len].fill(0.0);
    }
    Matrix::strided(to, few.rows, len, pitch)
}

/// Each lane has those of the whole row.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn magnitudes(values: &[f32]) -> Magnitudes {
    let (fours, rest) = values.as_chunks::<8>().0.as_chunks::<4>();
    let mut sizes = Magnitudes::new();
    for four in fours {
        sizes.include([load(&four[0]), load(&four[1]), load(&four[2]), load(&four[3])]);
    }
    for one in rest {
        sizes.include([load(one)]);
    }
    sizes.across_lanes()
}
