//! The burn backend: every operation in burn's own operators, for any device that burn has.
//!
//! The forward instructions use only operators that burn can differentiate, so its autodiff can check our rules.

mod attention;
mod flat_tensor;
mod images;
mod loops;
mod norm;
mod pointwise;
mod recurrence;
mod training;

use burn::tensor::activation::{relu, softmax};
use burn::tensor::{IndexingUpdateOp, Tensor, TensorData};

use super::operand::Operand;
use super::operations::{Operations, dispatch};
use super::step::{CLIP_EPS, Step};
use crate::ir::model::Dropout;
use crate::ir::program::loops::{Loops, MatMul};
use crate::ir::program::{AttentionCall, Dense, Draws, Op};
use crate::random::Key;
use crate::spec::{Convolution, Power, Recurrence, Tuning, Window};
use flat_tensor::{Flat, add_row, flat, rows};
use norm::Over;

pub fn run(op: &Op, step: &Step, reads: Vec<Operand>, writes: Vec<Operand>) -> Vec<Operand> {
    let reads = Vec::from_iter(reads.into_iter().map(|operand| Flat::from_dispatch(operand.tensor)));
    let writes = writes.into_iter().map(|operand| operand.map(Flat::from_dispatch));
    let mut writes = Vec::from_iter(writes);
    dispatch(&mut BurnCall { step }, op, &Vec::from_iter(&reads), writes.iter_mut().collect());
    assert!(writes.iter().all(|written| written.tensor.dims() == [written.len]), "{op:?} gave the wrong sizes");
    writes.into_iter().map(|operand| operand.map(Flat::into_dispatch)).collect()
}

/// Carries out an instruction by putting a new tensor in the place of each that is written.
struct BurnCall<'a> {
    step: &'a Step,
}

fn replace<'a>(writes: impl IntoIterator<Item = &'a mut Operand<Flat>>, results: impl IntoIterator<Item = Flat>) {
    writes.into_iter().zip(results).for_each(|(written, result)| written.tensor = result);
}

fn finish(y: Flat, bias: Option<&Flat>, with_relu: bool) -> Flat {
    let y = bias.map_or(y.clone(), |bias| add_row(&y, bias));
    if with_relu { relu(y) } else { y }
}

/// Fills an equal part of `y` from each key.
fn draw_on_host(keys: Vec<Key>, y: &mut Operand<Flat>, fill: impl Fn(Key, &mut [f32])) {
    let mut values = vec![0.0; y.len];
    values.chunks_exact_mut(y.len / keys.len()).zip(keys).for_each(|(own, key)| fill(key, own));
    y.tensor = Tensor::from_data(TensorData::new(values, [y.len]), &y.tensor.device());
}

impl BurnCall<'_> {
    /// The mask of the probabilities, if there is dropout.
    fn attention_dropout(&self, call: &AttentionCall, qkv: &Flat) -> Option<Flat> {
        let mut mask = Operand::of_floats(qkv.clone(), self.step.samples * call.attention.scores());
        let dropout = call.dropout.as_ref()?;
        draw_on_host(self.step.mask_keys(dropout), &mut mask, |key, own| key.dropout_mask(dropout.p, own));
        Some(mask.tensor)
    }
}

impl<'a> Operations for BurnCall<'a> {
    type In = &'a Flat;
    type Out = &'a mut Operand<Flat>;

    fn loops(&mut self, all: &Loops, reads: &[Self::In], writes: Vec<Self::Out>) {
        let (state, lens): (Vec<_>, Vec<_>) = writes.iter().map(|own| (own.tensor.clone(), own.len)).unzip();
        replace(writes, loops::run(all, self.step, &Vec::from_iter(reads.iter().copied().cloned()), &state, &lens));
    }

    fn matmul(&mut self, matmul: &MatMul, factors: [Self::In; 2], c: Self::Out) {
        c.tensor = loops::matmul(matmul, self.step, factors, c.len);
    }

    fn gather(&mut self, [ids, table]: [Self::In; 2], y: Self::Out) {
        y.tensor = flat(rows(table, y.len / ids.dims()[0]).select(0, ids.clone().int()));
    }

    fn scatter_add(&mut self, [ids, dy]: [Self::In; 2], d_table: Self::Out) {
        let width = dy.dims()[0] / ids.dims()[0];
        let zeros = Tensor::<2>::zeros([d_table.len / width, width], &dy.device());
        d_table.tensor = flat(zeros.select_assign(0, ids.clone().int(), rows(dy, width), IndexingUpdateOp::Add));
    }

    fn draw(&mut self, draws: &Draws, y: Self::Out) {
        draw_on_host(self.step.draw_keys(draws), y, |key, own| draws.draw.fill(key, own));
    }

    fn dropout_mask(&mut self, dropout: &Dropout, mask: Self::Out) {
        draw_on_host(self.step.mask_keys(dropout), mask, |key, own| key.dropout_mask(dropout.p, own));
    }

    fn dense(&mut self, dense: Dense, relu: bool, [x, weight]: [Self::In; 2], bias: Option<Self::In>, y: Self::Out) {
        y.tensor = finish(flat(rows(x, dense.inputs).matmul(rows(weight, dense.outputs))), bias, relu);
    }

    fn dense_input_gradient(&mut self, dense: Dense, [dy, weight]: [Self::In; 2], dx: Self::Out) {
        dx.tensor = flat(rows(dy, dense.outputs).matmul(rows(weight, dense.outputs).transpose()));
    }

    fn dense_weight_gradient(&mut self, dense: Dense, [x, dy]: [Self::In; 2], dw: Self::Out) {
        dw.tensor = flat(rows(x, dense.inputs).transpose().matmul(rows(dy, dense.outputs)));
    }

    fn conv(
        &mut self,
        conv: &Convolution,
        relu: bool,
        [x, weight]: [Self::In; 2],
        bias: Option<Self::In>,
        y: Self::Out,
    ) {
        y.tensor = finish(images::conv(conv, x, weight), bias, relu);
    }

    fn conv_input_gradient(&mut self, conv: &Convolution, [dy, weight]: [Self::In; 2], dx: Self::Out) {
        dx.tensor = images::conv_input_gradient(conv, dy, weight);
    }

    fn conv_weight_gradient(&mut self, conv: &Convolution, [x, dy]: [Self::In; 2], dw: Self::Out) {
        dw.tensor = images::conv_weight_gradient(conv, x, dy);
    }

    fn bias_gradient(&mut self, dy: Self::In, d_bias: Self::Out) {
        d_bias.tensor = flat(rows(dy, d_bias.len).sum_dim(0));
    }

    fn recur(&mut self, shape: &Recurrence, [gates, weight, bias]: [Self::In; 3], writes: [Self::Out; 2]) {
        replace(writes, recurrence::forward(shape, gates, weight, bias));
    }

    fn recur_gradient(&mut self, shape: &Recurrence, reads: [Self::In; 4], writes: [Self::Out; 3]) {
        replace(writes, recurrence::gradient(shape, reads));
    }

    fn max_pool(&mut self, window: &Window, channels: usize, x: Self::In, writes: [Self::Out; 2]) {
        replace(writes, images::max_pool(window, channels, x));
    }

    fn max_pool_gradient(&mut self, window: &Window, channels: usize, [dy, winners]: [Self::In; 2], dx: Self::Out) {
        dx.tensor = images::max_pool_gradient(window, channels, dy, winners);
    }

    fn average_pool(&mut self, window: &Window, channels: usize, x: Self::In, y: Self::Out) {
        y.tensor = images::average_pool(window, channels, x);
    }

    fn average_pool_gradient(&mut self, window: &Window, channels: usize, dy: Self::In, dx: Self::Out) {
        dx.tensor = images::average_pool_gradient(window, channels, dy);
    }

    fn global_pool(&mut self, positions: usize, width: usize, factor: f32, x: Self::In, y: Self::Out) {
        y.tensor = flat(x.clone().reshape([y.len / width, positions, width]).sum_dim(1)) * factor;
    }

    fn batch_norm(&mut self, eps: f64, momentum: f64, relu: bool, reads: [Self::In; 3], writes: [Self::Out; 4]) {
        let [x, weight, bias] = reads;
        let (y, stats, batch) = norm::forward(Over::Batch, x, weight, eps);
        let (before, rows) = ([&writes[2].tensor, &writes[3].tensor], writes[0].len / weight.dims()[0]);
        let [mean, variance] = norm::running(before, batch, rows, momentum);
        replace(writes, [finish(y, Some(bias), relu), stats, mean, variance]);
    }

    fn batch_norm_gradient(&mut self, reads: [Self::In; 4], writes: [Self::Out; 3]) {
        replace(writes, norm::gradient(Over::Batch, reads));
    }

    fn fixed_batch_norm(
        &mut self,
        eps: f64,
        relu: bool,
        [x, weight, bias, mean, variance]: [Self::In; 5],
        y: Self::Out,
    ) {
        y.tensor = finish(norm::fixed(&add_row(x, &-mean.clone()), weight, variance, eps), Some(bias), relu);
    }

    fn fixed_batch_norm_gradient(&mut self, eps: f64, [dy, weight, variance]: [Self::In; 3], dx: Self::Out) {
        dx.tensor = norm::fixed(dy, weight, variance, eps);
    }

    fn moments(&mut self, x: Self::In, writes: [Self::Out; 2]) {
        let moments = norm::moments(x, writes[0].len);
        replace(writes, moments);
    }

    fn affine_gradient(&mut self, eps: f64, [x, dy, mean, variance]: [Self::In; 4], writes: [Self::Out; 2]) {
        let terms = [dy.clone() * norm::unit(x, mean, variance, eps), dy.clone()];
        replace(writes, terms.map(|terms| flat(rows(&terms, mean.dims()[0]).sum_dim(0))));
    }

    fn norm_input_gradient(&mut self, eps: f64, reads: [Self::In; 7], dx: Self::Out) {
        let [x, dy, mean, variance, weight, d_weight, d_bias] = reads;
        let (unit, width) = (norm::unit(x, mean, variance, eps), weight.dims()[0]);
        let common = add_row(&flat(rows(&unit, width) * d_weight.clone().unsqueeze()), d_bias);
        dx.tensor = norm::fixed(&(dy.clone() - common / (dx.len / width) as f32), weight, variance, eps);
    }

    fn layer_norm(&mut self, eps: f64, [x, weight]: [Self::In; 2], bias: Option<Self::In>, writes: [Self::Out; 2]) {
        let (y, stats, _) = norm::forward(Over::Row { centered: bias.is_some() }, x, weight, eps);
        replace(writes, [finish(y, bias, false), stats]);
    }

    fn layer_norm_gradient(&mut self, centered: bool, reads: [Self::In; 4], writes: [Self::Out; 3]) {
        replace(writes, norm::gradient(Over::Row { centered }, reads));
    }

    fn group_norm(&mut self, groups: usize, eps: f64, [x, weight, bias]: [Self::In; 3], writes: [Self::Out; 2]) {
        let (y, stats, _) = norm::forward(Over::Groups { samples: self.step.samples, groups }, x, weight, eps);
        replace(writes, [add_row(&y, bias), stats]);
    }

    fn group_norm_gradient(&mut self, groups: usize, reads: [Self::In; 4], writes: [Self::Out; 3]) {
        replace(writes, norm::gradient(Over::Groups { samples: self.step.samples, groups }, reads));
    }

    fn sum_neighbours(&mut self, width: usize, [before, after]: [usize; 2], x: Self::In, y: Self::Out) {
        y.tensor = pointwise::sum_neighbours(rows(x, width), before, after);
    }

    fn power(&mut self, power: Power, x: Self::In, y: Self::Out) {
        y.tensor = ((x.clone() * power.scale + power.offset).log() * power.exponent).exp() * power.factor;
    }

    fn attend(
        &mut self,
        call: &AttentionCall,
        qkv: Self::In,
        masks: [Option<Self::In>; 2],
        [y, stats]: [Self::Out; 2],
    ) {
        y.tensor = attention::forward(&call.attention, qkv, masks, self.attention_dropout(call, qkv).as_ref());
        stats.tensor = Flat::zeros([stats.len], &qkv.device());
    }

    fn attend_gradient(
        &mut self,
        call: &AttentionCall,
        [qkv, .., dy]: [Self::In; 4],
        masks: [Option<Self::In>; 2],
        d_qkv: Self::Out,
    ) {
        d_qkv.tensor =
            attention::gradient(&call.attention, [qkv, dy], masks, self.attention_dropout(call, qkv).as_ref());
    }

    fn softmax(&mut self, width: usize, x: Self::In, y: Self::Out) {
        y.tensor = flat(softmax(rows(x, width), 1));
    }

    fn softmax_gradient(&mut self, width: usize, [y, dy]: [Self::In; 2], dx: Self::Out) {
        dx.tensor = flat(pointwise::softmax_gradient(rows(y, width), rows(dy, width)));
    }

    fn cross_entropy(&mut self, smoothing: f32, [logits, labels]: [Self::In; 2], writes: [Self::Out; 2]) {
        replace(writes, training::cross_entropy(smoothing, logits, labels));
    }

    fn soft_cross_entropy(&mut self, width: usize, reads: [Self::In; 2], writes: [Self::Out; 2]) {
        replace(writes, training::soft_cross_entropy(reads.map(|values| rows(values, width))));
    }

    fn update(&mut self, tuning: Tuning, gradient: Self::In, state: Vec<Self::Out>) {
        let before = state.iter().map(|own| own.tensor.clone()).collect();
        replace(state, training::update(&tuning.optimizer, self.step.update_of(tuning), gradient.clone(), before));
    }

    fn accumulate(&mut self, gradient: Self::In, sum: Self::Out) {
        sum.tensor = training::blend(self.step.accumulation(), gradient, &sum.tensor);
    }

    fn average(&mut self, decay: f64, parameter: Self::In, average: Self::Out) {
        average.tensor = training::blend(self.step.averaging(decay), parameter, &average.tensor);
    }

    fn norm(&mut self, x: Self::In, norm: Self::Out) {
        norm.tensor = x.clone().square().sum().sqrt();
    }

    fn clip_factor(&mut self, most: f64, gradients: &[Self::In], factor: Self::Out) {
        let squares = Tensor::cat(gradients.iter().map(|&gradient| gradient.clone().square().sum()).collect(), 0);
        factor.tensor = ((squares.sum().sqrt() + CLIP_EPS).recip() * most).clamp_max(1.0);
    }
}
