//! The matmuls of tensor code: one large one on all threads, or many of which each task takes its own.

use super::block::{BAND, Block};
use super::matmul::{matmul, weight_gradient};
use super::{Cpu, Disjoint, GemmEpilogue, Matrix};
use crate::ir::program::loops::{BatchSizes, MatMul};

/// A task has at least this many multiply-adds, if there are several.
const SMALLEST_TASK: usize = 64 * 1024;
/// A task takes this many rows of a matrix at most.
const ROWS: usize = 4 * BAND;

pub fn run(cpu: &Cpu, product: &MatMul, sizes: BatchSizes, operands: [&[f32]; 2], c: &mut [f32]) {
    let (shapes @ [[_, depth], _, [rows, columns]], [outer, inner]) =
        (product.shapes(sizes), product.batch.map(|extent| extent.at(sizes)));
    let start = |which: usize, number: usize| {
        let [outer_stride, inner_stride] = product.matrices[which].batch_strides;
        product.matrices[which].offset + number / inner * outer_stride + number % inner * inner_stride
    };
    let matrix = |which: usize, number: usize| {
        let (own, data, [rows, columns]) =
            (product.matrices[which], &operands[which][start(which, number)..], shapes[which]);
        match own.is_transposed {
            true => Matrix::strided(data, columns, rows, own.stride).transpose(),
            false => Matrix::strided(data, rows, columns, own.stride),
        }
    };
    let stride = product.matrices[2].stride;
    if outer * inner == 1 && stride == columns {
        let ([a, b], c) = ([0, 1].map(|which| matrix(which, 0)), &mut c[..rows * columns]);
        return match a.transposed && !b.transposed {
            true => weight_gradient(cpu, a.transpose(), b, c),
            false => matmul(cpu, a, b, GemmEpilogue::default(), c),
        };
    }
    assert!(start(2, outer * inner - 1) + (rows - 1) * stride + columns <= c.len());
    let (bands, c) = (rows.div_ceil(ROWS), Disjoint::new(c));
    let each = SMALLEST_TASK.div_ceil(rows.min(ROWS) * columns * depth);
    cpu.tasks((outer * inner * bands).div_ceil(each), |task| {
        for block in task * each..(outer * inner * bands).min((task + 1) * each) {
            let (number, top) = (block / bands, block % bands * ROWS);
            let operands = [matrix(0, number).rows_in(top..rows.min(top + ROWS)), matrix(1, number)];
            // SAFETY: each block of the result is one task's own.
            unsafe { Block::new(operands, c.skip(start(2, number) + top * stride), stride).run(cpu.simd) };
        }
    });
}
