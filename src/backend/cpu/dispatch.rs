//! Hands each operation to the CPU kernel that carries it out.

use super::kernels::attention::AttendedSample;
use super::kernels::head_loss::{self, HeadOperands};
use super::kernels::norm::{self, ScaleShift};
use super::kernels::optimizer::{self, OptimizerStep};
use super::kernels::{
    Cpu, Disjoint, Elements, ElementsMut, EpilogueArgs, FixedNorm, GemmEpilogue, Matrix, attention, batched_matmul,
    bf16, conv, dense_layer, elementwise, embedding, loops, loss, packed_rows, pooling, recurrence, reduce,
};
use crate::backend::operations::{Operations, all, dispatch, first, one};
use crate::backend::step::{CLIP_EPS, Step};
use crate::ir::model::Dropout;
use crate::ir::program::loops::{Loops, MatMul};
use crate::ir::program::{AttentionCall, CpuOp, Dense, Draws, EpilogueEnd, EpilogueNorm, HeadLoss, Op};
use crate::spec::{Convolution, Power, Recurrence, Tuning, Window};

/// What the kernels need for one instruction, besides its operands.
struct CpuCall<'a> {
    cpu: &'a Cpu,
    step: &'a Step,
    epilogue: EpilogueArgs<'a>,
}

pub fn run(cpu: &Cpu, op: &Op, step: &Step, mut reads: &[Elements], mut writes: Vec<ElementsMut>) {
    let (op, fused) = op.without_epilogue();
    let every_read = reads;
    let [addend, kept] = fused.take_reads(&mut reads);
    let norm = fused.norm.map(|EpilogueNorm { eps, relu }| {
        let [weight, bias, mean, variance] = floats(first(&every_read[reads.len()..]));
        FixedNorm::new([mean, &norm::batch::scales(variance, eps), weight, bias], relu)
    });
    let moments = fused.sums.map(|_| floats_mut(all(writes.split_off(writes.len() - 2))));
    let mut adding = EpilogueArgs::adding(addend).after(norm.as_ref());
    if let Some(ElementsMut::Bf16(narrow_copy)) = writes.pop_if(|_| fused.copies) {
        adding = adding.copying_to(Disjoint::new(narrow_copy));
    }
    let beside = writes.pop_if(|_| fused.writes_beside());
    let epilogue = match (fused.last, kept) {
        (Some(EpilogueEnd::Activate { activation, .. }), _) => adding.activate(activation, beside),
        (Some(EpilogueEnd::Gradient(activation)), Some(kept)) => adding.gradient(activation, kept),
        _ => adding,
    };
    if let Some(moments @ [_, _]) = moments {
        let found = norm::batch::moments_of_product(cpu, one(writes).floats(), moments[0].len(), |groups, y| {
            dispatch(
                &mut CpuCall { cpu, step, epilogue: epilogue.taking(groups) },
                op,
                reads,
                vec![ElementsMut::F32(y)],
            )
        });
        return write_moments(found, moments);
    }
    let mut call = CpuCall { cpu, step, epilogue };
    match op {
        Op::HeadLoss(head) => call.head_loss(head, &all_floats(reads), all_floats_mut(writes)),
        Op::OnCpu(op) => call.own_operation(op, reads, writes),
        _ => dispatch(&mut call, op, reads, writes),
    }
}

// The operands of kernels that take only f32.
fn floats<const N: usize>(reads: [Elements<'_>; N]) -> [&[f32]; N] {
    reads.map(Elements::floats)
}

fn floats_mut<const N: usize>(writes: [ElementsMut<'_>; N]) -> [&mut [f32]; N] {
    writes.map(ElementsMut::floats)
}

fn all_floats<'a>(reads: &[Elements<'a>]) -> Vec<&'a [f32]> {
    reads.iter().copied().map(Elements::floats).collect()
}

fn all_floats_mut(writes: Vec<ElementsMut<'_>>) -> Vec<&mut [f32]> {
    writes.into_iter().map(ElementsMut::floats).collect()
}

fn write_moments(moments: Vec<[f64; 2]>, [means, variances]: [&mut [f32]; 2]) {
    for (column, moments) in moments.into_iter().enumerate() {
        [means[column], variances[column]] = moments.map(|moment| moment as f32);
    }
}

impl<'a> Operations for CpuCall<'a> {
    type In = Elements<'a>;
    type Out = ElementsMut<'a>;

    fn loops(&mut self, all: &Loops, reads: &[Self::In], writes: Vec<Self::Out>) {
        let uniform = |uniform: &_| self.step.uniform(uniform) as f32;
        loops::run(self.cpu, all, (self.step.sizes(), &uniform), &all_floats(reads), &mut all_floats_mut(writes))
    }

    fn matmul(&mut self, matmul: &MatMul, factors: [Self::In; 2], c: Self::Out) {
        batched_matmul::run(self.cpu, matmul, self.step.sizes(), floats(factors), c.floats())
    }

    fn gather(&mut self, [ids, table]: [Self::In; 2], y: Self::Out) {
        embedding::forward(self.cpu, ids.floats(), table.floats(), y.floats())
    }

    fn scatter_add(&mut self, [ids, dy]: [Self::In; 2], d_table: Self::Out) {
        embedding::gradient(self.cpu, ids.floats(), dy.floats(), d_table.floats())
    }

    fn draw(&mut self, draws: &Draws, y: Self::Out) {
        elementwise::draw(self.cpu, draws.draw, &self.step.draw_keys(draws), y.floats())
    }

    fn dropout_mask(&mut self, dropout: &Dropout, mask: Self::Out) {
        let (keys, mask) = (&self.step.mask_keys(dropout), mask.floats());
        match &self.step.packed[..] {
            [] => elementwise::dropout_masks(self.cpu, dropout.p, keys, mask),
            lengths => packed_rows::dropout_masks(self.cpu, dropout.p, keys, lengths, mask),
        }
    }

    fn dense(&mut self, dense: Dense, relu: bool, [x, weight]: [Self::In; 2], bias: Option<Self::In>, y: Self::Out) {
        let weight = Matrix::new(weight.floats(), dense.outputs);
        dense_layer::multiply(self.cpu, self.step.is_training, x, weight, self.finish(bias, relu), y)
    }

    fn dense_input_gradient(&mut self, dense: Dense, [dy, weight]: [Self::In; 2], dx: Self::Out) {
        let weight = Matrix::new(weight.floats(), dense.outputs).transpose();
        dense_layer::multiply(self.cpu, self.step.is_training, dy, weight, self.epilogue.into(), dx)
    }

    fn dense_weight_gradient(&mut self, dense: Dense, reads: [Self::In; 2], dw: Self::Out) {
        dense_layer::weight_gradient(self.cpu, dense.inputs, reads, dw.floats())
    }

    fn conv(
        &mut self,
        conv: &Convolution,
        relu: bool,
        [x, weight]: [Self::In; 2],
        bias: Option<Self::In>,
        y: Self::Out,
    ) {
        conv::forward(self.cpu, (conv, self.step.is_training), (x, weight.floats()), self.finish(bias, relu), y)
    }

    fn conv_input_gradient(&mut self, conv: &Convolution, [dy, weight]: [Self::In; 2], dx: Self::Out) {
        conv::input_gradient(self.cpu, conv, (dy, weight.floats()), self.epilogue, dx)
    }

    fn conv_weight_gradient(&mut self, conv: &Convolution, reads: [Self::In; 2], dw: Self::Out) {
        conv::weight_gradient(self.cpu, conv, reads, dw.floats())
    }

    fn bias_gradient(&mut self, dy: Self::In, d_bias: Self::Out) {
        reduce::sum_rows(self.cpu, dy, d_bias.floats())
    }

    fn recur(&mut self, shape: &Recurrence, reads: [Self::In; 3], [y, kept]: [Self::Out; 2]) {
        recurrence::forward(self.cpu, shape, floats(reads), y.floats(), kept.floats())
    }

    fn recur_gradient(&mut self, shape: &Recurrence, reads: [Self::In; 4], writes: [Self::Out; 3]) {
        recurrence::gradient(self.cpu, shape, floats(reads), floats_mut(writes))
    }

    fn max_pool(&mut self, window: &Window, channels: usize, x: Self::In, [y, winners]: [Self::Out; 2]) {
        pooling::max(self.cpu, window, channels, x, y, winners.floats())
    }

    fn max_pool_gradient(&mut self, window: &Window, channels: usize, [dy, winners]: [Self::In; 2], dx: Self::Out) {
        pooling::max_gradient(self.cpu, window, channels, (dy, winners.floats()), self.epilogue, dx)
    }

    fn average_pool(&mut self, window: &Window, channels: usize, x: Self::In, y: Self::Out) {
        pooling::average(self.cpu, window, channels, x, y)
    }

    fn average_pool_gradient(&mut self, window: &Window, channels: usize, dy: Self::In, dx: Self::Out) {
        pooling::average_gradient(self.cpu, window, channels, dy, self.epilogue, dx)
    }

    fn global_pool(&mut self, positions: usize, width: usize, factor: f32, x: Self::In, y: Self::Out) {
        reduce::sum_positions(self.cpu, positions, width, factor, x.floats(), y.floats())
    }

    fn batch_norm(&mut self, eps: f64, momentum: f64, relu: bool, reads: [Self::In; 3], writes: [Self::Out; 4]) {
        let ([x, weight, bias], [y, statistics @ ..]) = (reads, writes);
        let affine = ScaleShift { weight: weight.floats(), bias: bias.floats(), eps };
        norm::batch::train(self.cpu, affine, momentum, (relu, self.epilogue), x, (y, floats_mut(statistics)))
    }

    fn batch_norm_gradient(&mut self, [x, dy, others @ ..]: [Self::In; 4], [dx, sums @ ..]: [Self::Out; 3]) {
        norm::batch::gradient(self.cpu, [x, dy], floats(others), dx, floats_mut(sums))
    }

    fn fixed_batch_norm(&mut self, eps: f64, relu: bool, [x, parameters @ ..]: [Self::In; 5], y: Self::Out) {
        let [weight, bias, mean, variance] = floats(parameters);
        let scales = &norm::batch::scales(variance, eps);
        norm::batch::normalize(self.cpu, [mean, scales, weight, bias], (relu, self.epilogue), x, y)
    }

    fn fixed_batch_norm_gradient(&mut self, eps: f64, [dy, weight, variance]: [Self::In; 3], dx: Self::Out) {
        let (zeros, scales) = (&vec![0.0; weight.len()], &norm::batch::scales(variance.floats(), eps));
        norm::batch::normalize(self.cpu, [zeros, scales, weight.floats(), zeros], (false, self.epilogue), dy, dx)
    }

    fn moments(&mut self, x: Self::In, writes: [Self::Out; 2]) {
        write_moments(norm::batch::moments(self.cpu, x, writes[0].len()), floats_mut(writes))
    }

    fn affine_gradient(&mut self, eps: f64, [x, dy, means, variances]: [Self::In; 4], writes: [Self::Out; 2]) {
        let scales = &norm::batch::scales(variances.floats(), eps);
        let sums = norm::batch::affine_gradient(self.cpu, [x, dy], [means.floats(), scales]);
        sums.iter().zip(floats_mut(writes)).for_each(|(sums, gradient)| reduce::narrow(sums, gradient));
    }

    fn norm_input_gradient(&mut self, eps: f64, [x, dy, others @ ..]: [Self::In; 7], dx: Self::Out) {
        let [means, variances, weight, d_weight, d_bias] = floats(others);
        let [products, sums] = [d_weight, d_bias].map(|sums| Vec::from_iter(sums.iter().copied().map(f64::from)));
        let scales = &norm::batch::scales(variances, eps);
        norm::batch::input_gradient(self.cpu, [x, dy], [means, scales, weight], [&products, &sums], dx)
    }

    fn layer_norm(&mut self, eps: f64, [x, weight]: [Self::In; 2], bias: Option<Self::In>, [y, stats]: [Self::Out; 2]) {
        let zeros = vec![0.0; if bias.is_some() { 0 } else { weight.len() }];
        let affine = ScaleShift { weight: weight.floats(), bias: bias.map_or(&zeros, Elements::floats), eps };
        norm::layer::forward(self.cpu, affine, bias.is_some(), x.floats(), y, stats.floats())
    }

    fn layer_norm_gradient(&mut self, centered: bool, reads: [Self::In; 4], writes: [Self::Out; 3]) {
        norm::layer::gradient(self.cpu, centered, floats(reads), self.epilogue, floats_mut(writes))
    }

    fn group_norm(&mut self, groups: usize, eps: f64, reads: [Self::In; 3], writes: [Self::Out; 2]) {
        let ([x, weight, bias], [y, stats]) = (floats(reads), floats_mut(writes));
        norm::group::forward(self.cpu, ScaleShift { weight, bias, eps }, groups, x, y, stats)
    }

    fn group_norm_gradient(&mut self, groups: usize, reads: [Self::In; 4], writes: [Self::Out; 3]) {
        norm::group::gradient(self.cpu, groups, floats(reads), floats_mut(writes))
    }

    fn sum_neighbours(&mut self, width: usize, reach: [usize; 2], x: Self::In, y: Self::Out) {
        elementwise::sum_neighbours(self.cpu, width, reach, x.floats(), y.floats())
    }

    fn power(&mut self, power: Power, x: Self::In, y: Self::Out) {
        elementwise::power(self.cpu, power, x.floats(), y.floats())
    }

    fn attend(
        &mut self,
        call: &AttentionCall,
        qkv: Self::In,
        masks: [Option<Self::In>; 2],
        [y, stats]: [Self::Out; 2],
    ) {
        attention::forward(self.cpu, &call.attention, &self.attended(call, masks), qkv, (y, stats.floats()))
    }

    fn attend_gradient(
        &mut self,
        call: &AttentionCall,
        reads: [Self::In; 4],
        masks: [Option<Self::In>; 2],
        d_qkv: Self::Out,
    ) {
        attention::gradient(self.cpu, &call.attention, &self.attended(call, masks), reads, d_qkv)
    }

    fn softmax(&mut self, width: usize, x: Self::In, y: Self::Out) {
        elementwise::softmax(self.cpu, width, x.floats(), y.floats())
    }

    fn softmax_gradient(&mut self, width: usize, [y, dy]: [Self::In; 2], dx: Self::Out) {
        elementwise::softmax_gradient(self.cpu, width, y.floats(), dy.floats(), dx.floats())
    }

    fn cross_entropy(&mut self, smoothing: f32, reads: [Self::In; 2], writes: [Self::Out; 2]) {
        let ([logits, labels], [scores, gradient]) = (floats(reads), floats_mut(writes));
        loss::cross_entropy(self.cpu, smoothing, logits, labels, scores, gradient)
    }

    fn soft_cross_entropy(&mut self, width: usize, reads: [Self::In; 2], writes: [Self::Out; 2]) {
        loss::soft_cross_entropy(self.cpu, width, floats(reads), floats_mut(writes))
    }

    fn update(&mut self, tuning: Tuning, gradient: Self::In, state: Vec<Self::Out>) {
        let state = &mut all_floats_mut(state);
        OptimizerStep::new(tuning.optimizer, self.step.update_of(tuning), state).update(self.cpu, gradient.floats())
    }

    fn accumulate(&mut self, gradient: Self::In, sum: Self::Out) {
        optimizer::blend(self.cpu, self.step.accumulation(), gradient.floats(), sum.floats())
    }

    fn average(&mut self, decay: f64, parameter: Self::In, average: Self::Out) {
        optimizer::blend(self.cpu, self.step.averaging(decay), parameter.floats(), average.floats())
    }

    fn norm(&mut self, x: Self::In, norm: Self::Out) {
        norm.floats()[0] = optimizer::norm(self.cpu, &[x.floats()]) as f32;
    }

    fn clip_factor(&mut self, most: f64, gradients: &[Self::In], factor: Self::Out) {
        let norm = optimizer::norm(self.cpu, &all_floats(gradients));
        factor.floats()[0] = (most / (norm + CLIP_EPS)).clamp(0.0, 1.0) as f32;
    }
}

impl<'a> CpuCall<'a> {
    fn finish(&self, bias: Option<Elements<'a>>, relu: bool) -> GemmEpilogue<'a> {
        GemmEpilogue { bias: bias.map(Elements::floats), relu, epilogue: self.epilogue }
    }

    fn own_operation(&self, op: &CpuOp, reads: &[Elements<'a>], writes: Vec<ElementsMut<'a>>) {
        let Self { cpu, step, .. } = *self;
        match *op {
            CpuOp::DenseUpdate(dense, tuning) => {
                let state = &mut all_floats_mut(writes);
                let stepper = OptimizerStep::new(tuning.optimizer, step.update_of(tuning), state);
                dense_layer::update_weight(cpu, [dense.inputs, dense.outputs], first(reads), stepper);
            }
            CpuOp::PooledWeightGradient(ref conv, ref pool) => {
                conv::pooled::weight_gradient(cpu, (conv, pool), floats(first(reads)), one(writes).floats())
            }
            CpuOp::PooledInputGradient(ref conv, ref pool) => conv::pooled::input_gradient(
                cpu,
                (conv, pool),
                floats(first(reads)),
                self.epilogue,
                one(writes).floats(),
            ),
            CpuOp::LstmGradient(ref shape) => {
                let [d_gates, before] = floats_mut(all(writes));
                recurrence::gradient(cpu, shape, floats(first(reads)), [d_gates, before, &mut []])
            }
            CpuOp::AttendToCache(ref shape) => {
                let ([qkv, positions], [y, cache]) = (floats(first(reads)), floats_mut(all(writes)));
                attention::continued(cpu, shape, positions[0] as usize, qkv, cache, y);
            }
            CpuOp::PackRows { tokens } => {
                packed_rows::pack(cpu, tokens, reads[1].floats(), reads[0].floats(), one(writes).floats())
            }
            CpuOp::UnpackRows { tokens } => {
                packed_rows::unpack(cpu, tokens, reads[1].floats(), reads[0].floats(), one(writes).floats())
            }
            CpuOp::Convert => bf16::copy(cpu, reads[0], one(writes)),
        }
    }

    fn head_loss(&self, head: &HeadLoss, reads: &[&'a [f32]], mut writes: Vec<&'a mut [f32]>) {
        let ([x, labels, weight], (bias, row_weights)) = (first(reads), reads[3..].split_at(head.has_bias.into()));
        let (bias, row_weights) = (bias.first().copied(), row_weights.first().copied());
        let (operands, mut gradients) = (HeadOperands { x, labels, weight, bias, row_weights }, writes.split_off(2));
        head_loss::run(self.cpu, (head, self.step.samples), operands, all(writes), &mut gradients);
    }

    /// Finds each sample's rows, mask and dropout.
    fn attended(&self, call: &AttentionCall, masks: [Option<Elements<'a>>; 2]) -> Vec<AttendedSample<'a>> {
        let [lengths, masks] = masks.map(|mask| mask.map(Elements::floats));
        let (step, tokens, mut samples) = (self.step, call.attention.tokens, Vec::<AttendedSample>::new());
        let dropout = call.dropout.as_ref().map(|own| (own.p, step.mask_keys(own)));
        for sample in 0..step.samples {
            let length = lengths.map_or(tokens, |lengths| lengths[sample] as usize);
            let first = samples.last().map_or(0, |before| before.end);
            samples.push(AttendedSample {
                rows: first..first + length,
                end: first + if step.packed.is_empty() { tokens } else { length },
                mask: masks.map(|all| &all[sample * tokens * tokens % all.len()..]),
                dropout: dropout.as_ref().map(|(p, keys)| (*p, keys[sample])),
            });
        }
        samples
    }
}
