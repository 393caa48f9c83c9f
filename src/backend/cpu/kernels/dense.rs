//! The matmuls of built-in layers, which are [paired](super::paired) where that pays.
//!
//! Tensor code calls [`matmul`] itself, because it may count on sums of small integers being exact.

use super::optimizer::OptimizerStep;
use super::{Cpu, GemmEpilogue, Matrix, Simd, matmul};
#[cfg(target_arch = "x86_64")]
use super::{paired, sparse};

/// Whether a product of this many rows, steps and columns is paired. It must be large enough to pay for scaling its operands.
pub fn is_paired(simd: Simd, [rows, depth, columns]: [usize; 3]) -> bool {
    simd.pairs_products() && depth >= 96 && rows * columns >= 104 * (rows + columns)
}

/// With fewer samples, an update mostly waits for memory, and the plain kernel hides that better.
#[cfg(target_arch = "x86_64")]
fn pairs_gradient(simd: Simd, x: Matrix, dy: Matrix) -> bool {
    x.rows >= 192 && is_paired(simd, [x.columns, x.rows, dy.columns])
}

/// Computes `c = a · b`, and applies `finish` to it.
pub fn multiply(cpu: &Cpu, a: Matrix, b: Matrix, finish: GemmEpilogue, c: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if is_paired(cpu.simd, [a.rows, a.columns, b.columns]) {
        return paired::multiply(cpu, [a, b], false, finish, c);
    }
    matmul::matmul(cpu, a, b, finish, c)
}

/// Like [`multiply`], but may skip the zeros of `a`. All rows together decide that, so one may change another's last bits.
pub fn multiply_in_training(cpu: &Cpu, a: Matrix, b: Matrix, finish: GemmEpilogue, c: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if sparse::gain(cpu.simd, [a.rows, a.columns, b.columns], a.data) > 1.0 {
        assert!(b.rows == a.columns && c.len() == a.rows * b.columns);
        return sparse::multiply(cpu, &a, b, finish, c);
    }
    multiply(cpu, a, b, finish, c)
}

/// Computes `c += a · b`.
pub fn add_product(cpu: &Cpu, a: Matrix, b: Matrix, c: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if is_paired(cpu.simd, [a.rows, a.columns, b.columns]) {
        return paired::multiply(cpu, [a, b], true, GemmEpilogue::default(), c);
    }
    matmul::add_product(cpu, a, b, c)
}

/// Computes `dw = xᵀ · dy`.
pub fn weight_gradient(cpu: &Cpu, x: Matrix, dy: Matrix, dw: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if sparse::gain(cpu.simd, [x.columns, x.rows, dy.columns], x.data) > 1.0 {
        return sparse::weight_gradient(cpu, x, dy, dw);
    } else if pairs_gradient(cpu.simd, x, dy) {
        return paired::weight_gradient(cpu, x, dy, dw);
    }
    matmul::weight_gradient(cpu, x, dy, dw)
}

/// Updates a weight by [`weight_gradient`], of which each part is used up while it is in the cache.
pub fn update_weight(cpu: &Cpu, x: Matrix, dy: Matrix, optimizer: OptimizerStep) {
    #[cfg(target_arch = "x86_64")]
    if sparse::gain(cpu.simd, [x.columns, x.rows, dy.columns], x.data) > 1.0 {
        return sparse::update_weight(cpu, x, dy, optimizer);
    } else if pairs_gradient(cpu.simd, x, dy) {
        return paired::update_weight(cpu, x, dy, optimizer);
    }
    matmul::update_weight(cpu, x, dy, optimizer)
}
