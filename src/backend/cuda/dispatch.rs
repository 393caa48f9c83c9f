//! Dispatches each instruction to the CUDA kernels that carry it out, by recording their launches.

use super::driver::Arg::{self, Absent, Float, In, Int, Out};
use super::driver::KernelFile::{Images, Layout, Norm, Pointwise, Softmax, Training};
use super::driver::{DeviceMatrix, DeviceSlice, Gemm, GpuTarget, LaunchQueue};
use super::variable::Variable;
use crate::backend::step::CLIP_EPS;
use crate::ir::model::Draw;
use crate::ir::program::loops::BatchSizes;
use crate::ir::program::{Criterion, Epilogue, EpilogueEnd, Op};
use crate::spec::{Activation, Rule, Tuning, Window};

/// Collects the launches of instructions.
pub struct Recorder {
    pub queue: LaunchQueue,
    /// The values that change between replays, in the order in which the queue asked for them.
    pub variables: Vec<Variable>,
    pub sizes: BatchSizes,
}

/// Writes a window as the template arguments `Y, X`.
pub fn axes(window: &Window) -> String {
    let Window { input, output, kernel, stride, dilation, pad } = window;
    let lengths = |axis: usize| [input, output, kernel, stride, dilation, pad].map(|pair| pair[axis].to_string());
    format!("Axis<{}>, Axis<{}>", lengths(0).join(", "), lengths(1).join(", "))
}

/// An `Activation` of `prelude.cu`, and the slope of a leaky one.
pub fn activation_kind(activation: Activation) -> (&'static str, Option<f32>) {
    match activation {
        Activation::Relu => ("RELU", None),
        Activation::LeakyRelu(leak) => ("LEAKY_RELU", Some(leak)),
        Activation::Gelu => ("GELU", None),
        Activation::Silu => ("SILU", None),
        Activation::Tanh => ("TANH", None),
        Activation::Sigmoid => ("SIGMOID", None),
    }
}

/// An `Epilogue` of `prelude.cu`.
fn epilogue(
    Epilogue { adds, last }: Epilogue,
    [addend, kept]: [Option<DeviceSlice>; 2],
    beside: Option<DeviceSlice>,
) -> Arg {
    let (last, activation) = match last {
        None => ("NOTHING", Activation::Relu),
        Some(EpilogueEnd::Activate { activation, keeps_input: false }) => ("ACTIVATE", activation),
        Some(EpilogueEnd::Activate { activation, keeps_input: true }) => ("ACTIVATE_BESIDE", activation),
        Some(EpilogueEnd::Gradient(activation)) => ("GRADIENT", activation),
    };
    let (kind, leak) = activation_kind(activation);
    let tensors = [addend.map_or(Absent, In), kept.map_or(Absent, In), beside.map_or(Absent, Out)];
    Arg::Struct(format!("Epilogue<{adds}, {last}, {kind}>"), tensors.into_iter().chain(leak.map(Float)).collect())
}

impl Recorder {
    pub fn new(target: GpuTarget, sizes: BatchSizes) -> Self {
        Self { queue: LaunchQueue::new(target), variables: Vec::new(), sizes }
    }

    pub fn variable(&mut self, variable: Variable) -> Arg {
        let span = self.queue.variable(variable.pairs(self.sizes.own));
        self.variables.push(variable);
        In(span)
    }

    pub fn add(&mut self, op: &Op, mut reads: &[DeviceSlice], mut writes: &[DeviceSlice]) {
        let (op, then) = op.without_epilogue();
        let beside = then.writes_beside().then(|| writes.split_off_last()).flatten();
        let epilogue = epilogue(then, then.take_reads(&mut reads), beside.copied());
        // Most kernels take what the instruction reads, what it writes, and then `more`.
        let all = |more: &[Arg]| {
            let operands = reads.iter().copied().map(In).chain(writes.iter().copied().map(Out));
            operands.chain(more.iter().cloned()).collect::<Vec<_>>()
        };
        let (queue, samples, len) = (&mut self.queue, self.sizes.own, writes[0].len);
        let mut each = |file, function: &str, more: &[Arg]| queue.each(file, function, all(more), len);
        match (op, reads, writes) {
            (Op::Loops(loops), ..) => self.loops(loops, &[reads, writes].concat()),
            (Op::MatMul(product), &[a, b], &[c]) => self.matmul(product, [a, b, c]),
            (Op::Draw(draws), _, &[y]) => {
                let width = if draws.seed.is_some() { len } else { len / samples };
                let args = vec![self.variable(Variable::DrawKeys(draws.clone())), Out(y)];
                self.queue.each(Pointwise, &format!("draw<{width}, {}>", draws.draw == Draw::Normal), args, len);
            }

            (&Op::Dense { dense, relu }, &[x, weight, ref bias @ ..], &[y]) => {
                let [weight, y] = [weight, y].map(|span| DeviceMatrix::new(span, dense.outputs));
                let gemm = Gemm::of(DeviceMatrix::new(x, dense.inputs), weight, y);
                queue.gemm(Gemm { bias: bias.first().copied(), relu, epilogue, ..gemm });
            }
            (Op::DenseInputGradient(dense), &[dy, weight], &[dx]) => {
                let [dy, weight] = [dy, weight].map(|span| DeviceMatrix::new(span, dense.outputs));
                queue.gemm(Gemm { epilogue, ..Gemm::of(dy, weight.transpose(), DeviceMatrix::new(dx, dense.inputs)) });
            }
            (Op::DenseWeightGradient(dense), &[x, dy], &[dw]) => {
                let [dy, dw] = [dy, dw].map(|span| DeviceMatrix::new(span, dense.outputs));
                queue.gemm(Gemm::of(DeviceMatrix::new(x, dense.inputs).transpose(), dy, dw));
            }
            (&Op::Conv { ref conv, relu }, &[x, weight, ref bias @ ..], &[y]) => {
                self.conv(conv, [x, weight, y], bias.first().copied(), relu, epilogue)
            }
            (Op::ConvInputGradient(conv), &[dy, weight], &[dx]) => {
                self.conv_input_gradient(conv, [dy, weight, dx], epilogue)
            }
            (Op::ConvWeightGradient(conv), &[x, dy], &[dw]) => self.conv_weight_gradient(conv, [x, dy, dw]),
            (Op::Attend(call), &[qkv, ref rest @ ..], &[y, probabilities]) => {
                self.attend(&call.attention, [qkv, y, probabilities], call.optional(rest))
            }
            (Op::AttendGradient(call), &[qkv, probabilities, dy, ref rest @ ..], &[d_qkv]) => {
                self.attend_gradient(&call.attention, [qkv, probabilities, dy, d_qkv], call.optional(rest)[2])
            }
            (Op::Recur(shape), &[gates, weight, bias], &[y, kept]) => self.recur(shape, [gates, weight, bias, y, kept]),
            (Op::RecurGradient(shape), &[y, kept, dy, weight], &[d_gates, before, d_hidden]) => {
                self.recur_gradient(shape, [y, kept, dy, weight], [d_gates, before, d_hidden])
            }

            (Op::Embed, &[ids, _], _) => each(Layout, &format!("embed<{}>", len / ids.len), &[]),
            (Op::EmbedGradient, &[ids, dy], _) => {
                let width = dy.len / ids.len;
                let per_lane = width.div_ceil(32).min(8);
                let (template, strips) = (format!("{width}, {per_lane}"), len / width * width.div_ceil(32 * per_lane));
                queue.rows(Layout, "embed_gradient", &template, all(&[Int(ids.len)]), [strips, 32]);
            }

            (Op::MaxPool { window, channels }, ..) => {
                queue.each_of(1, Images, &format!("max_pool<{}, {channels}>", axes(window)), all(&[]), len)
            }
            (Op::AveragePool { window, channels }, ..) => {
                queue.each_of(1, Images, &format!("average_pool<{}, {channels}>", axes(window)), all(&[]), len)
            }
            (Op::MaxPoolGradient { window, channels }, ..) => {
                each(Images, &format!("max_pool_gradient<{}, {channels}>", axes(window)), &[epilogue])
            }
            (Op::AveragePoolGradient { window, channels }, ..) => {
                each(Images, &format!("average_pool_gradient<{}, {channels}>", axes(window)), &[epilogue])
            }

            (&Op::BatchNorm { eps, momentum, relu }, &[x, weight, bias], &[y, stats, mean, variance]) => {
                let (width, numbers) = (weight.len, [eps, momentum].map(|number| Float(number as f32)));
                let args = [&[In(x), Out(stats), Out(mean), Out(variance)][..], &numbers].concat();
                queue.columns(Norm, "batch_statistics", &width.to_string(), args, [1, len / width, width], 2);
                let args = vec![In(x), In(weight), In(bias), In(stats), Out(y), epilogue];
                queue.each(Norm, &format!("batch_norm<{width}, {relu}>"), args, len);
            }
            (&Op::FixedBatchNorm { eps, relu }, &[_, weight, ..], _) => {
                each(Norm, &format!("fixed_batch_norm<{}, {relu}>", weight.len), &[Float(eps as f32), epilogue])
            }
            (&Op::FixedBatchNormGradient { eps }, &[dy, weight, variance], &[dx]) => {
                let args = vec![In(dy), In(weight), Absent, Absent, In(variance), Out(dx), Float(eps as f32), epilogue];
                queue.each(Norm, &format!("fixed_batch_norm<{}, false>", weight.len), args, len);
            }
            (Op::BatchNormGradient, &[x, dy, weight, stats], &[dx, d_weight, d_bias]) => {
                self.affine_gradient("COLUMN", [x, dy, stats, d_weight, d_bias], weight.len);
                self.norm_input_gradient([x, dy, weight, stats, d_weight, d_bias], dx);
            }
            (Op::Moments, &[x], _) => {
                queue.columns(Norm, "batch_moments", &len.to_string(), all(&[]), [1, x.len / len, len], 2)
            }
            (&Op::AffineGradient { eps }, &[x, dy, mean, variance], &[d_weight, d_bias]) => {
                let stats = self.stats([mean, variance], eps);
                self.affine_gradient("COLUMN", [x, dy, stats, d_weight, d_bias], len);
            }
            (&Op::NormInputGradient { eps }, &[x, dy, mean, variance, weight, d_weight, d_bias], &[dx]) => {
                let stats = self.stats([mean, variance], eps);
                self.norm_input_gradient([x, dy, weight, stats, d_weight, d_bias], dx);
            }
            (Op::LayerNorm { eps, .. } | Op::GroupNorm { eps, .. }, &[x, weight, ref bias @ ..], &[y, stats]) => {
                let args = vec![In(x), In(weight), Arg::optional(bias.first()), Out(y), Out(stats), Float(*eps as f32)];
                self.over_groups(op, "group_norm", args, [len, weight.len]);
            }
            (
                Op::LayerNormGradient { .. } | Op::GroupNormGradient { .. },
                &[x, dy, weight, stats],
                &[dx, d_weight, d_bias],
            ) => {
                let args = vec![In(x), In(dy), In(weight), In(stats), Out(dx), epilogue];
                self.over_groups(op, "group_norm_gradient", args, [len, weight.len]);
                let over = match op {
                    Op::GroupNormGradient { groups } => format!("GROUP, {}", weight.len / groups),
                    _ => "ROW".into(),
                };
                self.affine_gradient(&over, [x, dy, stats, d_weight, d_bias], weight.len);
            }

            (&Op::Activate(activation), &[x], &[y]) => {
                self.epilogue_alone(EpilogueEnd::Activate { activation, keeps_input: false }, None, [x, y])
            }
            (&Op::ActivationGradient(activation), &[kept, dy], &[dx]) => {
                self.epilogue_alone(EpilogueEnd::Gradient(activation), Some(kept), [dy, dx])
            }
            (Op::Power(power), ..) => {
                each(Pointwise, "power", &[power.factor, power.offset, power.scale, power.exponent].map(Float))
            }
            (Op::SumNeighbours { width, before, after }, ..) => {
                let [before, after] = [before, after].map(|reach| reach.min(width));
                each(Layout, &format!("sum_neighbours<{width}, {before}, {after}>"), &[]);
            }
            (&Op::Softmax { width }, ..) | (&Op::SoftmaxGradient { width }, ..) => {
                let name = if let Op::Softmax { .. } = op { "softmax" } else { "softmax_gradient" };
                queue.rows(Softmax, name, &width.to_string(), all(&[]), [len / width, width]);
            }
            (Op::Mask(dropout), _, &[mask]) => {
                let args = vec![self.variable(Variable::Keys(dropout.clone())), Out(mask), Float(dropout.p)];
                self.queue.each(Pointwise, &format!("dropout_masks<{}>", len / samples), args, len);
            }
            (Op::Add, ..) => each(Pointwise, "add", &[]),
            (Op::Multiply, ..) => each(Pointwise, "multiply", &[]),
            (&Op::Scale(factor), ..) => each(Pointwise, "scale", &[Float(factor)]),
            (Op::ScaleBy, ..) => each(Pointwise, "scale_by", &[]),
            (Op::AddRow, &[_, row], _) => each(Layout, &format!("add_row<{}>", row.len), &[]),
            (Op::SumRows, &[x], _) => {
                queue.columns(Layout, "sum_rows", "", all(&[Int(len), Float(1.0)]), [1, x.len / len, len], 1)
            }
            (&Op::SumPositions { positions, width, factor }, ..) => {
                let shape = [len / width, positions, width];
                queue.columns(Layout, "sum_rows", "", all(&[Int(width), Float(factor)]), shape, 1);
            }
            (&Op::Spread { positions, width, factor }, ..) => {
                each(Layout, &format!("spread<{width}>"), &[Int(positions), Float(factor)])
            }
            (Op::Tile, &[row], _) => each(Layout, &format!("spread<{}>", row.len), &[Int(samples), Float(1.0)]),
            (Op::Transpose { rows, columns }, ..) => each(Layout, &format!("transpose<{rows}, {columns}>"), &[]),
            (Op::PadWithZeros, &[x], &[y]) => self.copy_columns(samples, [x, y], [0, 0], len / samples),
            (&Op::Columns { positions, first }, &[x], &[y]) => {
                self.copy_columns(samples * positions, [x, y], [first, 0], len / (samples * positions))
            }
            (&Op::Concat { positions }, parts, &[y]) => {
                let (rows, mut first) = (samples * positions, 0);
                for &part in parts {
                    self.copy_columns(rows, [part, y], [0, first], part.len / rows);
                    first += part.len / rows;
                }
            }

            (&Op::CrossEntropy { smoothing }, &[logits, labels], _) => {
                let (width, args) = (logits.len / labels.len, all(&[Float(smoothing)]));
                queue.rows(Softmax, "cross_entropy", &width.to_string(), args, [labels.len, width]);
            }
            (&Op::Compare(Criterion::CrossEntropy { width }), ..) => {
                queue.rows(Softmax, "soft_cross_entropy", &width.to_string(), all(&[]), [len / width, width])
            }
            (Op::Compare(Criterion::Bce), ..) => each(Training, "compare<BCE>", &[Float(0.0)]),
            (Op::Compare(Criterion::Mse), ..) => each(Training, "compare<MSE>", &[Float(0.0)]),
            (Op::Compare(Criterion::Mae), ..) => each(Training, "compare<MAE>", &[Float(0.0)]),
            (&Op::Compare(Criterion::Huber(delta)), ..) => each(Training, "compare<HUBER>", &[Float(delta)]),
            (&Op::Update(tuning), &[gradient], state) => self.update(tuning, gradient, state),
            (Op::Accumulate | Op::Average(_), &[term], &[sum]) => {
                let weights =
                    if let Op::Average(decay) = *op { Variable::Averaging(decay) } else { Variable::Accumulation };
                let args = vec![self.variable(weights), In(term), Out(sum)];
                self.queue.each(Training, "blend", args, len);
            }
            (&Op::ClipFactor(most), gradients, &[factor]) => {
                self.sum_squares(gradients, factor);
                let args = vec![Out(factor), Float(most as f32), Float(CLIP_EPS as f32)];
                self.queue.each(Training, "clip_factor", args, 1);
            }
            (Op::Norm, x, &[norm]) => {
                self.sum_squares(x, norm);
                self.queue.each(Training, "root", vec![Out(norm)], 1);
            }
            (op, reads, writes) => unreachable!("{op:?} with {} reads and {} writes", reads.len(), writes.len()),
        }
    }

    fn epilogue_alone(&mut self, last: EpilogueEnd, kept: Option<DeviceSlice>, [x, y]: [DeviceSlice; 2]) {
        let epilogue = epilogue(Epilogue { adds: false, last: Some(last) }, [None, kept], None);
        self.queue.each(Pointwise, "epilogue_alone", vec![In(x), Out(y), epilogue], y.len);
    }

    /// `x` and `y` both have `rows`.
    fn copy_columns(&mut self, rows: usize, [x, y]: [DeviceSlice; 2], [from, to]: [usize; 2], width: usize) {
        let function = format!("copy_columns<{width}, {}, {}>", x.len / rows, y.len / rows);
        self.queue.each(Layout, &function, vec![In(x.skip(from)), Out(y.skip(to))], rows * width);
    }

    /// Launches a kernel for a layer-norm or a group-norm of `len` elements in rows of `width`.
    fn over_groups(&mut self, op: &Op, name: &str, args: Vec<Arg>, [len, width]: [usize; 2]) {
        let (positions, channels, centered) = match *op {
            Op::LayerNorm { centered, .. } | Op::LayerNormGradient { centered } => (1, width, centered),
            Op::GroupNorm { groups, .. } | Op::GroupNormGradient { groups } => {
                (len / self.sizes.own / width, width / groups, true)
            }
            _ => unreachable!("{op:?} has no groups"),
        };
        let (template, size) = (format!("Group<{width}, {positions}, {channels}>, {centered}"), positions * channels);
        self.queue.rows(Norm, name, &template, args, [len / size, size]);
    }

    /// Lays out the statistics as the kernels of batch-norm read them.
    fn stats(&mut self, [mean, variance]: [DeviceSlice; 2], eps: f64) -> DeviceSlice {
        let stats = self.queue.scratch(2 * mean.len);
        self.queue.each(Norm, "pair_up", vec![In(mean), In(variance), Out(stats), Float(eps as f32)], mean.len);
        stats
    }

    fn norm_input_gradient(&mut self, reads @ [_, _, weight, ..]: [DeviceSlice; 6], dx: DeviceSlice) {
        let args = reads.map(In).into_iter().chain([Out(dx)]).collect();
        self.queue.each(Norm, &format!("batch_norm_gradient<{}>", weight.len), args, dx.len);
    }

    fn sum_squares(&mut self, tensors: &[DeviceSlice], sum: DeviceSlice) {
        for (index, &tensor) in tensors.iter().enumerate() {
            let args = vec![In(tensor), Out(sum), Int((index == 0).into())];
            self.queue.columns(Training, "add_squares", "", args, [1, tensor.len, 1], 1);
        }
    }

    fn affine_gradient(&mut self, over: &str, [x, dy, stats, d_weight, d_bias]: [DeviceSlice; 5], width: usize) {
        let args = vec![In(x), In(dy), In(stats), Out(d_weight), Out(d_bias)];
        let shape = [d_weight.len / width, x.len / d_weight.len, width];
        self.queue.columns(Norm, "affine_gradient", &format!("{width}, {over}"), args, shape, 2);
    }

    fn update(&mut self, tuning: Tuning, gradient: DeviceSlice, state: &[DeviceSlice]) {
        let (function, tensors, numbers) = match tuning.optimizer.rule {
            Rule::Sgd { momentum, nesterov } => (format!("sgd<{nesterov}>"), 2, vec![momentum]),
            Rule::RmsProp { alpha, eps, momentum } => ("rms_prop".into(), 3, vec![alpha, 1.0 - alpha, eps, momentum]),
            Rule::Code(_) => unreachable!("tensor code runs as loops"),
            Rule::Adagrad { eps, .. } => ("rms_prop".into(), 3, vec![1.0, 1.0, eps, 0.0]),
            Rule::Adam { betas: [first, second], eps, decoupled } => {
                (format!("adam<{decoupled}>"), 3, vec![1.0 - first, 1.0 - second, eps])
            }
        };
        let args = [self.variable(Variable::Update(tuning)), In(gradient)]
            .into_iter()
            .chain((0..tensors).map(|index| state.get(index).map_or(Absent, |&span| Out(span))))
            .chain([tuning.optimizer.weight_decay].into_iter().chain(numbers).map(|number| Float(number as f32)));
        self.queue.each(Training, &function, args.collect(), gradient.len);
    }
}
