//! GEMM packing: lays the right operand out in panels, in the order in which the micro-kernel reads it.

use std::ops::Range;

use super::Simd;
use super::vector::{LINE, Vector, prefetch, with_vector};

/// Rows are prefetched this far ahead, because the CPU does not foresee the jump from one short row to the next.
const ROWS_AHEAD: usize = 6;

/// A view of a matrix in which either the rows or the columns are contiguous.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub data: &'a [f32],
    pub rows: usize,
    pub columns: usize,
    /// The floats from one row to the next or, if `transposed`, from one column to the next.
    pub stride: usize,
    pub transposed: bool,
}

impl<'a> Matrix<'a> {
    /// Views all of `data` as a row-major matrix.
    pub fn new(data: &'a [f32], columns: usize) -> Self {
        Self::strided(data, data.len() / columns, columns, columns)
    }

    pub fn strided(data: &'a [f32], rows: usize, columns: usize, stride: usize) -> Self {
        assert!(rows > 0 && columns > 0 && columns <= stride && (rows - 1) * stride + columns <= data.len());
        Self { data, rows, columns, stride, transposed: false }
    }

    pub fn transpose(self) -> Self {
        Self { rows: self.columns, columns: self.rows, transposed: !self.transposed, ..self }
    }

    /// Copies a matrix that is not transposed into rows that are `pitch` apart.
    pub fn copy_rows(self, to: &mut [f32], pitch: usize) {
        for (to, from) in to.chunks_exact_mut(pitch).zip(self.data.chunks(self.stride)).take(self.rows) {
            to[..self.columns].copy_from_slice(&from[..self.columns]);
        }
    }

    #[cfg(any(test, target_arch = "x86_64"))]
    pub fn at(self, row: usize, column: usize) -> f32 {
        self.data[if self.transposed { column * self.stride + row } else { row * self.stride + column }]
    }

    pub fn rows_in(self, rows: Range<usize>) -> Self {
        self.block(rows, 0..self.columns)
    }

    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        if self.transposed {
            return self.transpose().block(columns, rows).transpose();
        }
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        Self::strided(&self.data[rows.start * self.stride + columns.start..], rows.len(), columns.len(), self.stride)
    }
}

/// The shape of a packed matrix: panels of `width` columns, row after row. The last is zero-padded to whole vectors.
#[derive(Clone, Copy)]
pub struct Packing {
    pub depth: usize,
    pub columns: usize,
    pub width: usize,
    pub lanes: usize,
}

impl Packing {
    pub fn new(simd: Simd, depth: usize, columns: usize) -> Self {
        #[inline(always)]
        unsafe fn sizes<V: Vector>() -> (usize, usize) {
            (V::LANES, V::LANES * V::PANEL)
        }
        // SAFETY: the `Simd` token proves the instructions.
        let (lanes, width) = unsafe { with_vector!(simd, sizes()) };
        Self { depth, columns, width, lanes }
    }

    #[inline(always)]
    pub fn offset(self, row: usize, column: usize) -> usize {
        // Both sizes are powers of two.
        let (panel, padded) = (column & !(self.width - 1), (self.columns + self.lanes - 1) & !(self.lanes - 1));
        panel * self.depth + row * self.width.min(padded - panel) + column - panel
    }

    pub fn len(self) -> usize {
        self.depth * self.columns.next_multiple_of(self.lanes)
    }
}

/// Writes `from` into the packed matrix `to`, starting at row `first`.
pub fn pack(simd: Simd, from: Matrix, to: &mut [f32], packing: Packing, first: usize) {
    assert!(from.columns == packing.columns && first + from.rows <= packing.depth && packing.len() <= to.len());
    // SAFETY: the `Simd` token proves the instructions; a `Matrix` lies within its data, and `to` was checked above.
    unsafe {
        if from.transposed {
            with_vector!(simd, pack_columns(from, to.as_mut_ptr(), packing.depth, first));
        } else {
            with_vector!(simd, pack_rows(from, to.as_mut_ptr(), packing.depth, first));
        }
    }
}

#[inline(always)]
unsafe fn pack_rows<V: Vector>(from: Matrix, to: *mut f32, depth: usize, first: usize) {
    let width = V::LANES * V::PANEL;
    let (whole, rest) = (from.columns / width, from.columns % width);
    let rest_width = rest.next_multiple_of(V::LANES);
    // SAFETY: only the columns of `from` are read, and `pack` checked the size of `to`.
    unsafe {
        for row in 0..from.rows {
            let source = from.data.as_ptr().add(row * from.stride);
            if from.stride > from.columns {
                let ahead = source.wrapping_add(ROWS_AHEAD * from.stride);
                (0..from.columns + LINE - 1).step_by(LINE).for_each(|column| prefetch(ahead.wrapping_add(column)));
            }
            for panel in 0..whole {
                let target = to.add((panel * depth + first + row) * width);
                for lane in (0..width).step_by(V::LANES) {
                    V::load(source.add(panel * width + lane)).store(target.add(lane));
                }
            }
            for lane in (0..rest).step_by(V::LANES) {
                let vector = V::load_first(source.add(whole * width + lane), V::LANES.min(rest - lane));
                vector.store(to.add(whole * depth * width + (first + row) * rest_width + lane));
            }
        }
    }
}

#[inline(always)]
unsafe fn pack_columns<V: Vector>(from: Matrix, to: *mut f32, depth: usize, first: usize) {
    for start in (0..from.columns).step_by(V::LANES * V::PANEL) {
        let columns = (V::LANES * V::PANEL).min(from.columns - start);
        let width = columns.next_multiple_of(V::LANES);
        // SAFETY: the block is `columns` contiguous runs of `from.rows`, and `pack` checked the size of `to`.
        unsafe {
            let target = to.add(start * depth + first * width);
            if columns < width {
                target.write_bytes(0, from.rows * width);
            }
            let source = from.data.as_ptr().add(start * from.stride);
            transpose_block::<V>(source, [columns, from.rows], from.stride, target, width);
        }
    }
}

/// Writes the block at `from`, whose `size` is in rows and columns, to `to`, transposed.
///
/// # Safety
/// Both blocks must be valid.
pub unsafe fn transpose(
    simd: Simd,
    from: *const f32,
    size: [usize; 2],
    from_stride: usize,
    to: *mut f32,
    to_stride: usize,
) {
    // SAFETY: the `Simd` token proves the instructions.
    unsafe { with_vector!(simd, transpose_block(from, size, from_stride, to, to_stride)) }
}

/// # Safety
/// Both blocks must be valid, and the CPU must have the instructions of `V`.
#[inline(always)]
unsafe fn transpose_block<V: Vector>(
    from: *const f32,
    [rows, columns]: [usize; 2],
    from_stride: usize,
    to: *mut f32,
    to_stride: usize,
) {
    let (whole_rows, whole_columns) = (rows / 8 * 8, columns / 8 * 8);
    // SAFETY: every index is below `rows` and `columns`.
    unsafe {
        for row in (0..whole_rows).step_by(8) {
            for column in (0..whole_columns).step_by(8) {
                V::transpose_8x8(
                    from.add(row * from_stride + column),
                    from_stride,
                    to.add(column * to_stride + row),
                    to_stride,
                );
            }
        }
        for row in 0..rows {
            for column in if row < whole_rows { whole_columns } else { 0 }..columns {
                *to.add(column * to_stride + row) = *from.add(row * from_stride + column);
            }
        }
    }
}
