//! Hands each operation to the CUDA kernels that carry it out, by recording their launches.

use super::conv;
use super::driver::Arg::{self, Absent, Float, In, Int, Out};
use super::driver::KernelFile::{Layout, Pointwise, Softmax, Training};
use super::driver::{DeviceEpilogue, DeviceSlice, Gemm, LaunchQueue, NormSums, Statistics, pack_len};
use super::norm::{NormGroup, Normalization};
use super::pooling::Pooling;
use super::recorder::Recorder;
use super::variable::Variable;
use crate::backend::operations::{Operations, dispatch, first};
use crate::backend::step::CLIP_EPS;
use crate::ir::model::{Draw, Dropout};
use crate::ir::program::loops::{Loops, MatMul};
use crate::ir::program::{AttentionCall, ColumnSums, Dense, Draws, Op};
use crate::spec::{Convolution, Power, Recurrence, Rule, Tuning, Window};

impl Recorder {
    pub fn add(&mut self, op: &Op, mut reads: &[DeviceSlice], mut writes: &[DeviceSlice]) {
        let (op, fused) = op.without_epilogue();
        let mut take = |is_there: bool| is_there.then(|| writes.split_off_last().copied()).flatten();
        let [copy, second, first_sum, beside] =
            [fused.copies, fused.sums.is_some(), fused.sums.is_some(), fused.writes_beside()].map(&mut take);
        let sums = fused.sums.zip(first_sum.zip(second)).map(|(sums, results)| match sums {
            ColumnSums::Moments => NormSums::Moments(results.into()),
            ColumnSums::AffineGradient { eps } => {
                let [x, mean, variance] = first(&reads[reads.len() - sums.reads()..]);
                NormSums::AffineGradient { x, moments: [mean, variance], eps, gradients: results.into() }
            }
        });
        let of_addend = fused.addend_norm.map(|eps| Normalization::fixed(first(&reads[reads.len() - 4..]), eps));
        let [addend, kept] = fused.take_reads(&mut reads);
        let epilogue = DeviceEpilogue { addend, last: fused.last, kept, beside, copy };
        match op {
            Op::HeadLoss(head) => self.head_loss(head, reads, writes),
            Op::Round => self.queue.round_all(reads, writes),
            _ => {
                let mut call = CudaCall { recorder: self, epilogue, of_addend, sums };
                dispatch(&mut call, op, reads, writes.into());
                if let Some(left_over) = call.sums {
                    self.norm_sums(left_over, writes[0]);
                }
            }
        }
    }
}

/// Records the launches of one instruction.
struct CudaCall<'a> {
    recorder: &'a mut Recorder,
    epilogue: DeviceEpilogue,
    of_addend: Option<Normalization>,
    /// The sums of the result that no kernel has taken yet.
    sums: Option<NormSums>,
}

/// The arguments of most kernels: what the instruction reads, what it writes, and then `more`.
fn args(reads: &[DeviceSlice], writes: &[DeviceSlice], more: &[Arg]) -> Vec<Arg> {
    let operands = reads.iter().copied().map(In).chain(writes.iter().copied().map(Out));
    operands.chain(more.iter().cloned()).collect()
}

impl CudaCall<'_> {
    fn queue(&mut self) -> &mut LaunchQueue {
        &mut self.recorder.queue
    }

    /// Launches a GEMM with the instruction's epilogue. Its batches differ in their columns if there are several `groups`.
    fn product(&mut self, gemm: Gemm, groups: usize) {
        let (epilogue, sums) = (self.epilogue, self.sums.take_if(|_| groups == 1));
        self.sums = self.queue().gemm(Gemm { epilogue, sums, ..gemm }).or(self.sums);
    }

    fn over_rows(&mut self, kernel: &str, width: usize, args: Vec<Arg>, len: usize) {
        self.queue().rows(Softmax, kernel, &width.to_string(), args, [len / width, width]);
    }

    fn blend(&mut self, weights: Variable, term: DeviceSlice, sum: DeviceSlice) {
        let args = vec![self.recorder.variable(weights), In(term), Out(sum)];
        self.queue().each(Training, "blend", args, sum.len);
    }

    fn sum_squares(&mut self, tensors: &[DeviceSlice], sum: DeviceSlice) {
        for (index, &tensor) in tensors.iter().enumerate() {
            let args = vec![In(tensor), Out(sum), Int((index == 0).into())];
            self.queue().columns(Training, "add_squares", "", args, [1, tensor.len, 1], 1);
        }
    }
}

impl Operations for CudaCall<'_> {
    type In = DeviceSlice;
    type Out = DeviceSlice;

    fn loops(&mut self, loops: &Loops, reads: &[Self::In], writes: Vec<Self::Out>) {
        self.recorder.loops(loops, &[reads, &writes].concat());
    }

    fn matmul(&mut self, matmul: &MatMul, [a, b]: [Self::In; 2], c: Self::Out) {
        self.recorder.matmul(matmul, [a, b, c]);
    }

    fn gather(&mut self, reads @ [ids, _]: [Self::In; 2], y: Self::Out) {
        let (width, pack) = (y.len / ids.len, pack_len(y.len / ids.len, [reads[1], y]));
        self.queue().each_of(2, Layout, &format!("embed<{pack}, {width}>"), args(&reads, &[y], &[]), y.len / pack);
    }

    fn scatter_add(&mut self, reads @ [ids, dy]: [Self::In; 2], d_table: Self::Out) {
        let width = dy.len / ids.len;
        let per_lane = width.div_ceil(32).min(32);
        let (template, strips) = (format!("{width}, {per_lane}"), d_table.len / width * width.div_ceil(32 * per_lane));
        self.queue().launch(
            Layout,
            format!("embed_gradient<{template}>"),
            args(&reads, &[d_table], &[Int(ids.len)]),
            strips,
        );
    }

    fn draw(&mut self, draws: &Draws, y: Self::Out) {
        let width = if draws.seed.is_some() { y.len } else { y.len / self.recorder.sizes.own };
        let args = vec![self.recorder.variable(Variable::DrawKeys(draws.clone())), Out(y)];
        self.queue().each(Pointwise, &format!("draw<{width}, {}>", draws.draw == Draw::Normal), args, y.len);
    }

    fn dropout_mask(&mut self, dropout: &Dropout, mask: Self::Out) {
        let function = format!("dropout_masks<{}>", mask.len / self.recorder.sizes.own);
        let args = vec![self.recorder.variable(Variable::Keys(dropout.clone())), Out(mask), Float(dropout.p)];
        self.queue().each(Pointwise, &function, args, mask.len);
    }

    fn dense(&mut self, dense: Dense, relu: bool, [x, weight]: [Self::In; 2], bias: Option<Self::In>, y: Self::Out) {
        self.product(Gemm { bias, relu, ..Gemm::dense([dense.inputs, dense.outputs], [x, weight, y]) }, 1);
    }

    fn dense_input_gradient(&mut self, dense: Dense, [dy, weight]: [Self::In; 2], dx: Self::Out) {
        self.product(Gemm::dense_input_gradient([dense.inputs, dense.outputs], [dy, weight, dx]), 1);
    }

    fn dense_weight_gradient(&mut self, dense: Dense, [x, dy]: [Self::In; 2], dw: Self::Out) {
        self.product(Gemm::dense_weight_gradient([dense.inputs, dense.outputs], [x, dy, dw]), 1);
    }

    fn conv(
        &mut self,
        conv: &Convolution,
        relu: bool,
        [x, weight]: [Self::In; 2],
        bias: Option<Self::In>,
        y: Self::Out,
    ) {
        match conv::is_depthwise(conv) {
            true => self.recorder.depthwise(conv, [x, weight, y], bias, relu, self.epilogue),
            false => self.product(Gemm { bias, relu, ..conv::forward(conv, [x, weight, y]) }, conv.groups),
        }
    }

    fn conv_input_gradient(&mut self, conv: &Convolution, [dy, weight]: [Self::In; 2], dx: Self::Out) {
        match conv::is_depthwise(conv) {
            true => self.recorder.depthwise_input_gradient(conv, [dy, weight, dx], self.epilogue),
            false => self.product(conv::input_gradient(conv, [dy, weight, dx]), conv.groups),
        }
    }

    fn conv_weight_gradient(&mut self, conv: &Convolution, [x, dy]: [Self::In; 2], dw: Self::Out) {
        match conv::is_depthwise(conv) {
            true => self.recorder.depthwise_weight_gradient(conv, [x, dy, dw]),
            false => self.product(conv::weight_gradient(conv, [x, dy, dw]), conv.groups),
        }
    }

    fn bias_gradient(&mut self, dy: Self::In, d_bias: Self::Out) {
        self.global_pool(dy.len / d_bias.len, d_bias.len, 1.0, dy, d_bias);
    }

    fn recur(&mut self, shape: &Recurrence, [gates, weight, bias]: [Self::In; 3], [y, kept]: [Self::Out; 2]) {
        self.recorder.recur(shape, [gates, weight, bias, y, kept]);
    }

    fn recur_gradient(&mut self, shape: &Recurrence, reads: [Self::In; 4], writes: [Self::Out; 3]) {
        self.recorder.recur_gradient(shape, reads, writes);
    }

    fn max_pool(&mut self, window: &Window, channels: usize, x: Self::In, writes: [Self::Out; 2]) {
        self.recorder.pool(Pooling { kernel: "max_pool", window, channels }, &[x], &writes, None);
    }

    fn max_pool_gradient(&mut self, window: &Window, channels: usize, reads: [Self::In; 2], dx: Self::Out) {
        self.recorder.pool(
            Pooling { kernel: "max_pool_gradient", window, channels },
            &reads,
            &[dx],
            Some(self.epilogue),
        );
    }

    fn average_pool(&mut self, window: &Window, channels: usize, x: Self::In, y: Self::Out) {
        self.recorder.pool(Pooling { kernel: "average_pool", window, channels }, &[x], &[y], None);
    }

    fn average_pool_gradient(&mut self, window: &Window, channels: usize, dy: Self::In, dx: Self::Out) {
        let pooling = Pooling { kernel: "average_pool_gradient", window, channels };
        self.recorder.pool(pooling, &[dy], &[dx], Some(self.epilogue));
    }

    fn global_pool(&mut self, _: usize, width: usize, factor: f32, x: Self::In, y: Self::Out) {
        self.queue().sum_rows(x, width, (y, width), None, factor);
    }

    fn batch_norm(&mut self, eps: f64, momentum: f64, relu: bool, reads: [Self::In; 3], writes: [Self::Out; 4]) {
        let ([x, weight, bias], [y, stats, ..]) = (reads, writes);
        let others = args(&[], &writes[1..], &[eps, momentum].map(|number| Float(number as f32)));
        self.recorder.down_columns("batch_statistics", x, weight.len, others);
        let own = Normalization { weight, bias: Some(bias), stats: Statistics::Kept(stats) };
        self.recorder.normalize([x, y], (own, None), relu, self.epilogue);
    }

    fn batch_norm_gradient(&mut self, [x, dy, weight, stats]: [Self::In; 4], [dx, d_weight, d_bias]: [Self::Out; 3]) {
        self.recorder.affine_gradient([x, dy], Statistics::Kept(stats), [d_weight, d_bias]);
        self.recorder.norm_input_gradient([x, dy, weight, d_weight, d_bias], Statistics::Kept(stats), dx);
    }

    fn fixed_batch_norm(&mut self, eps: f64, relu: bool, [x, others @ ..]: [Self::In; 5], y: Self::Out) {
        self.recorder.normalize([x, y], (Normalization::fixed(others, eps), self.of_addend), relu, self.epilogue);
    }

    fn fixed_batch_norm_gradient(&mut self, eps: f64, [dy, weight, variance]: [Self::In; 3], dx: Self::Out) {
        let own = Normalization { weight, bias: None, stats: Statistics::Moments { mean: None, variance, eps } };
        self.recorder.normalize([dy, dx], (own, None), false, self.epilogue);
    }

    fn moments(&mut self, x: Self::In, writes: [Self::Out; 2]) {
        self.recorder.norm_sums(NormSums::Moments(writes), x);
    }

    fn affine_gradient(&mut self, eps: f64, [x, dy, mean, variance]: [Self::In; 4], gradients: [Self::Out; 2]) {
        self.recorder.norm_sums(NormSums::AffineGradient { x, moments: [mean, variance], eps, gradients }, dy);
    }

    fn norm_input_gradient(&mut self, eps: f64, reads: [Self::In; 7], dx: Self::Out) {
        let [x, dy, mean, variance, weight, d_weight, d_bias] = reads;
        let stats = Statistics::Moments { mean: Some(mean), variance, eps };
        self.recorder.norm_input_gradient([x, dy, weight, d_weight, d_bias], stats, dx);
    }

    fn layer_norm(&mut self, eps: f64, [x, weight]: [Self::In; 2], bias: Option<Self::In>, writes: [Self::Out; 2]) {
        self.recorder.group_norm(NormGroup::row(weight.len, bias.is_some()), eps, [x, weight], bias, writes);
    }

    fn layer_norm_gradient(
        &mut self,
        centered: bool,
        reads @ [_, _, weight, _]: [Self::In; 4],
        writes: [Self::Out; 3],
    ) {
        self.recorder.group_norm_gradient(NormGroup::row(weight.len, centered), true, reads, writes, self.epilogue);
    }

    fn group_norm(&mut self, groups: usize, eps: f64, [x, weight, bias]: [Self::In; 3], writes: [Self::Out; 2]) {
        let group = NormGroup::of_sample(x.len / self.recorder.sizes.own, weight.len, groups);
        self.recorder.group_norm(group, eps, [x, weight], Some(bias), writes);
    }

    fn group_norm_gradient(&mut self, groups: usize, reads @ [x, _, weight, _]: [Self::In; 4], writes: [Self::Out; 3]) {
        let group = NormGroup::of_sample(x.len / self.recorder.sizes.own, weight.len, groups);
        self.recorder.group_norm_gradient(group, false, reads, writes, self.epilogue);
    }

    fn sum_neighbours(&mut self, width: usize, reach: [usize; 2], x: Self::In, y: Self::Out) {
        let [before, after] = reach.map(|reach| reach.min(width));
        self.queue().each(Layout, &format!("sum_neighbours<{width}, {before}, {after}>"), vec![In(x), Out(y)], y.len);
    }

    fn power(&mut self, Power { factor, offset, scale, exponent }: Power, x: Self::In, y: Self::Out) {
        self.queue().each(Pointwise, "power", args(&[x], &[y], &[factor, offset, scale, exponent].map(Float)), y.len);
    }

    fn attend(&mut self, call: &AttentionCall, qkv: Self::In, masks: [Option<Self::In>; 2], writes: [Self::Out; 2]) {
        self.recorder.attend(call, qkv, masks, writes);
    }

    fn attend_gradient(
        &mut self,
        call: &AttentionCall,
        reads: [Self::In; 4],
        masks: [Option<Self::In>; 2],
        d_qkv: Self::Out,
    ) {
        self.recorder.attend_gradient(call, reads, masks, d_qkv);
    }

    fn softmax(&mut self, width: usize, x: Self::In, y: Self::Out) {
        self.over_rows("softmax", width, vec![In(x), Out(y)], y.len);
    }

    fn softmax_gradient(&mut self, width: usize, reads: [Self::In; 2], dx: Self::Out) {
        self.over_rows("softmax_gradient", width, args(&reads, &[dx], &[]), dx.len);
    }

    fn cross_entropy(&mut self, smoothing: f32, reads @ [logits, labels]: [Self::In; 2], writes: [Self::Out; 2]) {
        let width = logits.len / labels.len;
        let (template, args) =
            (format!("{}, {width}", pack_len(width, [logits])), args(&reads, &writes, &[Float(smoothing)]));
        self.queue().rows(Softmax, "cross_entropy", &template, args, [labels.len, width]);
    }

    fn soft_cross_entropy(&mut self, width: usize, reads: [Self::In; 2], writes: [Self::Out; 2]) {
        self.over_rows("soft_cross_entropy", width, args(&reads, &writes, &[]), reads[0].len);
    }

    fn update(&mut self, tuning: Tuning, gradient: Self::In, state: Vec<Self::Out>) {
        let (function, tensors, numbers) = match tuning.optimizer.rule {
            Rule::Sgd { momentum, nesterov } => (format!("sgd<{nesterov}>"), 2, vec![momentum]),
            Rule::RmsProp { alpha, eps, momentum } => ("rms_prop".into(), 3, vec![alpha, 1.0 - alpha, eps, momentum]),
            Rule::Code(_) => unreachable!("tensor code runs as loops"),
            Rule::Adagrad { eps, .. } => ("rms_prop".into(), 3, vec![1.0, 1.0, eps, 0.0]),
            Rule::Adam { betas: [first, second], eps, decoupled } => {
                (format!("adam<{decoupled}>"), 3, vec![1.0 - first, 1.0 - second, eps])
            }
        };
        let args = [self.recorder.variable(Variable::Update(tuning)), In(gradient)]
            .into_iter()
            .chain((0..tensors).map(|index| state.get(index).map_or(Absent, |&span| Out(span))))
            .chain([tuning.optimizer.weight_decay].into_iter().chain(numbers).map(|number| Float(number as f32)));
        self.queue().each(Training, &function, args.collect(), gradient.len);
    }

    fn accumulate(&mut self, gradient: Self::In, sum: Self::Out) {
        self.blend(Variable::Accumulation, gradient, sum);
    }

    fn average(&mut self, decay: f64, parameter: Self::In, average: Self::Out) {
        self.blend(Variable::Averaging(decay), parameter, average);
    }

    fn norm(&mut self, x: Self::In, norm: Self::Out) {
        self.sum_squares(&[x], norm);
        self.queue().each(Training, "root", vec![Out(norm)], 1);
    }

    fn clip_factor(&mut self, most: f64, gradients: &[Self::In], factor: Self::Out) {
        self.sum_squares(gradients, factor);
        self.queue().each(Training, "clip_factor", vec![Out(factor), Float(most as f32), Float(CLIP_EPS as f32)], 1);
    }
}
