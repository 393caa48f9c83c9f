//! The three passes of a dense layer whose activations may be stored in bf16. Tiles read and write those where they lie.

use super::optimizer::OptimizerStep;
use super::tiled::{Factor, gemm};
use super::{Cpu, Elements, ElementsMut, GemmEpilogue, Matrix, bf16, dense};

/// Computes `c = a · weight`, and applies `finish` to it. Only [in training](dense::multiply_in_training) may it skip zeros.
pub fn multiply(cpu: &Cpu, is_training: bool, a: Elements, weight: Matrix, finish: GemmEpilogue, c: ElementsMut) {
    if cpu.simd.has_tiles() {
        return gemm::product(cpu, Factor::rows(a, weight.rows).into(), Factor::right(weight).into(), finish, c);
    }
    let (a, multiply) =
        (bf16::widened(cpu, a), if is_training { dense::multiply_in_training } else { dense::multiply });
    finish.through_f32(c, |finish, c| multiply(cpu, Matrix::new(a.floats(), weight.rows), weight, finish, c))
}

/// The two factors of a weight's gradient on tiles, whose depth is the samples.
fn gradient_factors<'a>([inputs, outputs]: [usize; 2], [x, dy]: [Elements<'a>; 2]) -> [Factor<'a>; 2] {
    [Factor::rows(x, inputs).transpose(), Factor::rows(dy, outputs).transpose()]
}

/// Computes `dw = xᵀ · dy`, where `x` has this many `inputs` in a row.
pub fn weight_gradient(cpu: &Cpu, inputs: usize, [x, dy]: [Elements; 2], dw: &mut [f32]) {
    let outputs = dw.len() / inputs;
    if cpu.simd.has_tiles() {
        let [x, dy] = gradient_factors([inputs, outputs], [x, dy]);
        return gemm::dense_weight_gradient(cpu, x, dy, dw);
    }
    let (x, dy) = (bf16::widened(cpu, x), bf16::widened(cpu, dy));
    dense::weight_gradient(cpu, Matrix::new(x.floats(), inputs), Matrix::new(dy.floats(), outputs), dw)
}

/// Updates a weight by [`weight_gradient`], of which each part is used up while it is in the cache.
pub fn update_weight(cpu: &Cpu, [inputs, outputs]: [usize; 2], [x, dy]: [Elements; 2], optimizer: OptimizerStep) {
    if cpu.simd.has_tiles() {
        let [x, dy] = gradient_factors([inputs, outputs], [x, dy]);
        return gemm::update_weight(cpu, x, dy, optimizer);
    }
    let (x, dy) = (bf16::widened(cpu, x), bf16::widened(cpu, dy));
    dense::update_weight(cpu, Matrix::new(x.floats(), inputs), Matrix::new(dy.floats(), outputs), optimizer)
}
