//! Kernels that move data: transposition, concatenation, slicing, padding and broadcasting.

use super::Cpu;
use super::pack::transpose_block;
use super::vector::with_vector;

/// Transposes each of the consecutive matrices of `rows` by `columns` in `x`.
pub fn transpose(cpu: &Cpu, rows: usize, columns: usize, x: &[f32], y: &mut [f32]) {
    let size = rows * columns;
    assert_eq!(x.len(), y.len());
    cpu.split(x.len() / size, size, [y], |matrices, [y]| {
        for (y, x) in y.chunks_exact_mut(size).zip(x[matrices.start * size..].chunks_exact(size)) {
            // SAFETY: the `Simd` token proves the instructions, and both chunks have the size of one matrix.
            unsafe {
                with_vector!(cpu.simd, transpose_block(x.as_ptr(), [rows, columns], columns, y.as_mut_ptr(), rows))
            };
        }
    });
}

/// Joins matrices of `rows` rows side by side.
pub fn concat(cpu: &Cpu, rows: usize, parts: &[&[f32]], y: &mut [f32]) {
    let total = y.len() / rows;
    cpu.split(rows, total, [y], |range, [y]| {
        for (row, mut rest) in range.zip(y.chunks_exact_mut(total)) {
            for part in parts {
                let width = part.len() / rows;
                let (here, after) = rest.split_at_mut(width);
                here.copy_from_slice(&part[row * width..][..width]);
                rest = after;
            }
        }
    });
}

/// Takes from each of `rows` rows as many columns as `y` has, starting at `first`.
pub fn columns(cpu: &Cpu, rows: usize, first: usize, x: &[f32], y: &mut [f32]) {
    let (total, width) = (x.len() / rows, y.len() / rows);
    cpu.split(rows, width, [y], |range, [y]| {
        for (row, y) in range.zip(y.chunks_exact_mut(width)) {
            y.copy_from_slice(&x[row * total + first..][..width]);
        }
    });
}

/// Copies each of `rows` rows into a longer one, with zeros after it.
pub fn pad_with_zeros(cpu: &Cpu, rows: usize, x: &[f32], y: &mut [f32]) {
    let (width, total) = (x.len() / rows, y.len() / rows);
    cpu.split(rows, total, [y], |range, [y]| {
        for (row, y) in range.zip(y.chunks_exact_mut(total)) {
            y[..width].copy_from_slice(&x[row * width..][..width]);
            y[width..].fill(0.0);
        }
    });
}

/// Writes each row of `x`, times `factor`, to `positions` consecutive rows.
pub fn spread(cpu: &Cpu, positions: usize, width: usize, factor: f32, x: &[f32], y: &mut [f32]) {
    cpu.split(
        x.len() / width,
        positions * width,
        [y],
        #[inline(always)]
        |samples, [y]| {
            for (y, x) in y.chunks_exact_mut(positions * width).zip(x[samples.start * width..].chunks_exact(width)) {
                for y in y.chunks_exact_mut(width) {
                    for (y, x) in y.iter_mut().zip(x) {
                        *y = factor * x;
                    }
                }
            }
        },
    );
}

pub fn copy(cpu: &Cpu, x: &[f32], y: &mut [f32]) {
    cpu.split(x.len(), 1, [y], |range, [y]| y.copy_from_slice(&x[range]));
}
