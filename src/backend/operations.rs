//! What every backend must be able to do: the primitives of tensor code, and the tuned operations.
//!
//! [`Op`] says what each operation computes. No method has a default, so a backend that lacks one does not compile.

use crate::ir::model::Dropout;
use crate::ir::program::loops::{Loops, MatMul};
use crate::ir::program::{AttentionCall, Dense, Draws, Op};
use crate::spec::{Convolution, Power, Recurrence, Tuning, Window};

/// A backend while it carries out one instruction. It has taken the epilogue from that, and applies it itself.
#[rustfmt::skip]
pub trait Operations {
    /// A flat tensor that is read.
    type In: Copy;
    /// A flat tensor that is written. That of a state tensor comes with what it holds.
    type Out;

    fn loops(&mut self, loops: &Loops, reads: &[Self::In], writes: Vec<Self::Out>);
    fn matmul(&mut self, matmul: &MatMul, factors: [Self::In; 2], c: Self::Out);
    fn gather(&mut self, reads: [Self::In; 2], y: Self::Out);
    fn scatter_add(&mut self, reads: [Self::In; 2], d_table: Self::Out);
    fn draw(&mut self, draws: &Draws, y: Self::Out);
    fn dropout_mask(&mut self, dropout: &Dropout, mask: Self::Out);

    fn dense(&mut self, dense: Dense, relu: bool, reads: [Self::In; 2], bias: Option<Self::In>, y: Self::Out);
    fn dense_input_gradient(&mut self, dense: Dense, reads: [Self::In; 2], dx: Self::Out);
    fn dense_weight_gradient(&mut self, dense: Dense, reads: [Self::In; 2], dw: Self::Out);
    fn conv(&mut self, conv: &Convolution, relu: bool, reads: [Self::In; 2], bias: Option<Self::In>, y: Self::Out);
    fn conv_input_gradient(&mut self, conv: &Convolution, reads: [Self::In; 2], dx: Self::Out);
    fn conv_weight_gradient(&mut self, conv: &Convolution, reads: [Self::In; 2], dw: Self::Out);
    fn bias_gradient(&mut self, dy: Self::In, d_bias: Self::Out);
    fn recur(&mut self, shape: &Recurrence, reads: [Self::In; 3], writes: [Self::Out; 2]);
    fn recur_gradient(&mut self, shape: &Recurrence, reads: [Self::In; 4], writes: [Self::Out; 3]);

    fn max_pool(&mut self, window: &Window, channels: usize, x: Self::In, writes: [Self::Out; 2]);
    fn max_pool_gradient(&mut self, window: &Window, channels: usize, reads: [Self::In; 2], dx: Self::Out);
    fn average_pool(&mut self, window: &Window, channels: usize, x: Self::In, y: Self::Out);
    fn average_pool_gradient(&mut self, window: &Window, channels: usize, dy: Self::In, dx: Self::Out);
    fn global_pool(&mut self, positions: usize, width: usize, factor: f32, x: Self::In, y: Self::Out);

    fn batch_norm(&mut self, eps: f64, momentum: f64, relu: bool, reads: [Self::In; 3], writes: [Self::Out; 4]);
    fn batch_norm_gradient(&mut self, reads: [Self::In; 4], writes: [Self::Out; 3]);
    fn fixed_batch_norm(&mut self, eps: f64, relu: bool, reads: [Self::In; 5], y: Self::Out);
    fn fixed_batch_norm_gradient(&mut self, eps: f64, reads: [Self::In; 3], dx: Self::Out);
    fn moments(&mut self, x: Self::In, writes: [Self::Out; 2]);
    fn affine_gradient(&mut self, eps: f64, reads: [Self::In; 4], writes: [Self::Out; 2]);
    fn norm_input_gradient(&mut self, eps: f64, reads: [Self::In; 7], dx: Self::Out);
    /// Only a centered norm has a bias.
    fn layer_norm(&mut self, eps: f64, reads: [Self::In; 2], bias: Option<Self::In>, writes: [Self::Out; 2]);
    fn layer_norm_gradient(&mut self, centered: bool, reads: [Self::In; 4], writes: [Self::Out; 3]);
    fn group_norm(&mut self, groups: usize, eps: f64, reads: [Self::In; 3], writes: [Self::Out; 2]);
    fn group_norm_gradient(&mut self, groups: usize, reads: [Self::In; 4], writes: [Self::Out; 3]);
    fn sum_neighbours(&mut self, width: usize, reach: [usize; 2], x: Self::In, y: Self::Out);
    fn power(&mut self, power: Power, x: Self::In, y: Self::Out);

    /// The `masks` are the lengths and the mask of the keys.
    fn attend(&mut self, call: &AttentionCall, qkv: Self::In, masks: [Option<Self::In>; 2], writes: [Self::Out; 2]);
    fn attend_gradient(&mut self, call: &AttentionCall, reads: [Self::In; 4], masks: [Option<Self::In>; 2], d_qkv: Self::Out);
    fn softmax(&mut self, width: usize, x: Self::In, y: Self::Out);
    fn softmax_gradient(&mut self, width: usize, reads: [Self::In; 2], dx: Self::Out);
    fn cross_entropy(&mut self, smoothing: f32, reads: [Self::In; 2], writes: [Self::Out; 2]);
    fn soft_cross_entropy(&mut self, width: usize, reads: [Self::In; 2], writes: [Self::Out; 2]);

    fn update(&mut self, tuning: Tuning, gradient: Self::In, state: Vec<Self::Out>);
    fn accumulate(&mut self, gradient: Self::In, sum: Self::Out);
    fn average(&mut self, decay: f64, parameter: Self::In, average: Self::Out);
    fn norm(&mut self, x: Self::In, norm: Self::Out);
    fn clip_factor(&mut self, most: f64, gradients: &[Self::In], factor: Self::Out);
}

const LISTED: &str = "an instruction has the operands that its operation lists";

pub fn first<T: Copy, const N: usize>(reads: &[T]) -> [T; N] {
    *reads.first_chunk().expect(LISTED)
}

pub fn all<T, const N: usize>(writes: Vec<T>) -> [T; N] {
    writes.try_into().ok().expect(LISTED)
}

pub fn one<T>(writes: Vec<T>) -> T {
    let [only] = all(writes);
    only
}

/// Hands an operation to its method.
pub fn dispatch<B: Operations>(backend: &mut B, op: &Op, reads: &[B::In], writes: Vec<B::Out>) {
    let bias = reads.get(2).copied();
    match *op {
        Op::Loops(ref loops) => backend.loops(loops, reads, writes),
        Op::MatMul(ref matmul) => backend.matmul(matmul, first(reads), one(writes)),
        Op::Gather => backend.gather(first(reads), one(writes)),
        Op::ScatterAdd => backend.scatter_add(first(reads), one(writes)),
        Op::Draw(ref draws) => backend.draw(draws, one(writes)),
        Op::Mask(ref dropout) => backend.dropout_mask(dropout, one(writes)),

        Op::Dense { dense, relu } => backend.dense(dense, relu, first(reads), bias, one(writes)),
        Op::DenseInputGradient(dense) => backend.dense_input_gradient(dense, first(reads), one(writes)),
        Op::DenseWeightGradient(dense) => backend.dense_weight_gradient(dense, first(reads), one(writes)),
        Op::Conv { ref conv, relu } => backend.conv(conv, relu, first(reads), bias, one(writes)),
        Op::ConvInputGradient(ref conv) => backend.conv_input_gradient(conv, first(reads), one(writes)),
        Op::ConvWeightGradient(ref conv) => backend.conv_weight_gradient(conv, first(reads), one(writes)),
        Op::BiasGradient => backend.bias_gradient(reads[0], one(writes)),
        Op::Recur(ref shape) => backend.recur(shape, first(reads), all(writes)),
        Op::RecurGradient(ref shape) => backend.recur_gradient(shape, first(reads), all(writes)),

        Op::MaxPool { ref window, channels } => backend.max_pool(window, channels, reads[0], all(writes)),
        Op::MaxPoolGradient { ref window, channels } => {
            backend.max_pool_gradient(window, channels, first(reads), one(writes))
        }
        Op::AveragePool { ref window, channels } => backend.average_pool(window, channels, reads[0], one(writes)),
        Op::AveragePoolGradient { ref window, channels } => {
            backend.average_pool_gradient(window, channels, reads[0], one(writes))
        }
        Op::GlobalPool { positions, width, factor } => {
            backend.global_pool(positions, width, factor, reads[0], one(writes))
        }

        Op::BatchNorm { eps, momentum, relu } => backend.batch_norm(eps, momentum, relu, first(reads), all(writes)),
        Op::BatchNormGradient => backend.batch_norm_gradient(first(reads), all(writes)),
        Op::FixedBatchNorm { eps, relu } => backend.fixed_batch_norm(eps, relu, first(reads), one(writes)),
        Op::FixedBatchNormGradient { eps } => backend.fixed_batch_norm_gradient(eps, first(reads), one(writes)),
        Op::Moments => backend.moments(reads[0], all(writes)),
        Op::AffineGradient { eps } => backend.affine_gradient(eps, first(reads), all(writes)),
        Op::NormInputGradient { eps } => backend.norm_input_gradient(eps, first(reads), one(writes)),
        Op::LayerNorm { eps } => backend.layer_norm(eps, first(reads), bias, all(writes)),
        Op::LayerNormGradient { centered } => backend.layer_norm_gradient(centered, first(reads), all(writes)),
        Op::GroupNorm { groups, eps } => backend.group_norm(groups, eps, first(reads), all(writes)),
        Op::GroupNormGradient { groups } => backend.group_norm_gradient(groups, first(reads), all(writes)),
        Op::SumNeighbours { width, before, after } => {
            backend.sum_neighbours(width, [before, after], reads[0], one(writes))
        }
        Op::Power(power) => backend.power(power, reads[0], one(writes)),

        Op::Attend(ref call) => backend.attend(call, reads[0], call.optional(&reads[1..]), all(writes)),
        Op::AttendGradient(ref call) => {
            backend.attend_gradient(call, first(reads), call.optional(&reads[4..]), one(writes))
        }
        Op::Softmax { width } => backend.softmax(width, reads[0], one(writes)),
        Op::SoftmaxGradient { width } => backend.softmax_gradient(width, first(reads), one(writes)),
        Op::CrossEntropy { smoothing } => backend.cross_entropy(smoothing, first(reads), all(writes)),
        Op::SoftCrossEntropy { width } => backend.soft_cross_entropy(width, first(reads), all(writes)),

        Op::Update(tuning) => backend.update(tuning, reads[0], writes),
        Op::Accumulate => backend.accumulate(reads[0], one(writes)),
        Op::Average(decay) => backend.average(decay, reads[0], one(writes)),
        Op::Norm => backend.norm(reads[0], one(writes)),
        Op::ClipFactor(most) => backend.clip_factor(most, reads, one(writes)),

        Op::WithEpilogue(..) | Op::HeadLoss(_) | Op::Round | Op::OnCpu(_) => unreachable!("{op:?} needs fusion"),
        Op::Exchange(_) => unreachable!("the worker carries it out"),
    }
}
