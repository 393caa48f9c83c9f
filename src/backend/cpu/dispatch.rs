//! Dispatches each instruction to the CPU kernel that carries it out.

use super::kernels::attention::{AttendedSample, DropoutFactors};
use super::kernels::head_loss::{self, HeadOperands};
use super::kernels::matmul::{self, matmul};
use super::kernels::norm::{self, ScaleShift};
use super::kernels::optimizer::{self, OptimizerStep};
use super::kernels::{
    Cpu, EpilogueArgs, GemmEpilogue, Matrix, attention, batched_matmul, conv, elementwise, embedding, layout, loops,
    loss, packed_rows, pooling, recurrence, reduce,
};
use crate::backend::step::{CLIP_EPS, Step};
use crate::ir::model::Dropout;
use crate::ir::program::{AttentionCall, Criterion, EpilogueEnd, Op};

pub fn run(cpu: &Cpu, op: &Op, step: &Step, mut reads: &[&[f32]], mut writes: &mut [&mut [f32]]) {
    let (op, then) = op.without_epilogue();
    let [addend, kept] = then.take_reads(&mut reads);
    let beside = then.writes_beside().then(|| writes.split_off_last_mut()).flatten().map(|beside| &mut **beside);
    let adding = EpilogueArgs::adding(addend);
    let epilogue = match (then.last, kept) {
        (Some(EpilogueEnd::Activate { activation, .. }), _) => adding.activate(activation, beside),
        (Some(EpilogueEnd::Gradient(activation)), Some(kept)) => adding.gradient(activation, kept),
        _ => adding,
    };
    match (op, reads, writes) {
        (Op::Loops(all), reads, writes) => {
            loops::run(cpu, all, (step.sizes(), &|uniform| step.uniform(uniform) as f32), reads, writes)
        }
        (Op::MatMul(product), &[a, b], [c]) => batched_matmul::run(cpu, product, step.sizes(), [a, b], c),
        (Op::Draw(draws), _, [y]) => elementwise::draw(cpu, draws.draw, &step.draw_keys(draws), y),

        (&Op::Dense { dense, relu }, &[x, weight, ref bias @ ..], [y]) => {
            let finish = GemmEpilogue { bias: bias.first().copied(), relu, epilogue };
            matmul(cpu, Matrix::new(x, dense.inputs), Matrix::new(weight, dense.outputs), finish, y);
        }
        (Op::DenseInputGradient(dense), &[dy, weight], [dx]) => {
            let weight = Matrix::new(weight, dense.outputs).transpose();
            matmul(cpu, Matrix::new(dy, dense.outputs), weight, epilogue.into(), dx);
        }
        (Op::DenseWeightGradient(dense), &[x, dy], [dw]) => {
            matmul::weight_gradient(cpu, Matrix::new(x, dense.inputs), Matrix::new(dy, dense.outputs), dw)
        }
        (&Op::DenseUpdate(dense, tuning), &[x, dy], state) => {
            let stepper = OptimizerStep::new(tuning.optimizer, step.update_of(tuning), state);
            matmul::update_weight(cpu, Matrix::new(x, dense.inputs), Matrix::new(dy, dense.outputs), stepper);
        }
        (&Op::Conv { ref conv, relu }, &[x, weight, ref bias @ ..], [y]) => {
            conv::forward(cpu, conv, x, weight, GemmEpilogue { bias: bias.first().copied(), relu, epilogue }, y);
        }
        (Op::ConvInputGradient(conv), &[dy, weight], [dx]) => conv::input_gradient(cpu, conv, dy, weight, epilogue, dx),
        (Op::ConvWeightGradient(conv), &[x, dy], [dw]) => conv::weight_gradient(cpu, conv, x, dy, dw),

        (Op::Embed, &[ids, table], [y]) => embedding::forward(cpu, ids, table, y),
        (Op::EmbedGradient, &[ids, dy], [d_table]) => embedding::gradient(cpu, ids, dy, d_table),
        (Op::Recur(shape), &[gates, weight, bias], [y, kept]) => {
            recurrence::forward(cpu, shape, [gates, weight, bias], y, kept)
        }
        (Op::RecurGradient(shape), &[y, kept, dy, weight], [d_gates, before, d_hidden]) => {
            recurrence::gradient(cpu, shape, [y, kept, dy, weight], [d_gates, before, d_hidden]);
        }

        (Op::MaxPool { window, channels }, &[x], [y, winners]) => pooling::max(cpu, window, *channels, x, y, winners),
        (Op::MaxPoolGradient { .. }, &[dy, winners], [dx]) => {
            pooling::max_gradient(cpu, step.samples, dy, winners, epilogue, dx)
        }
        (Op::AveragePool { window, channels }, &[x], [y]) => pooling::average(cpu, window, *channels, x, y),
        (Op::AveragePoolGradient { window, channels }, &[dy], [dx]) => {
            pooling::average_gradient(cpu, window, *channels, dy, epilogue, dx)
        }

        (&Op::BatchNorm { eps, momentum, relu }, &[x, weight, bias], [y, stats, mean, variance]) => {
            let affine = ScaleShift { weight, bias, eps };
            norm::batch::train(cpu, affine, momentum, (relu, epilogue), x, [y, stats, mean, variance]);
        }
        (&Op::FixedBatchNorm { eps, relu }, &[x, weight, bias, mean, variance], [y]) => {
            let scales = &norm::batch::scales(variance, eps);
            norm::batch::normalize(cpu, [mean, scales, weight, bias], (relu, epilogue), x, y);
        }
        (Op::BatchNormGradient, &[x, dy, weight, stats], [dx, d_weight, d_bias]) => {
            norm::batch::gradient(cpu, [x, dy, weight, stats], [dx, d_weight, d_bias]);
        }
        (&Op::FixedBatchNormGradient { eps }, &[dy, weight, variance], [dx]) => {
            let (zeros, scales) = (&vec![0.0; weight.len()], &norm::batch::scales(variance, eps));
            norm::batch::normalize(cpu, [zeros, scales, weight, zeros], (false, epilogue), dy, dx);
        }
        (Op::Moments, &[x], [means, variances]) => {
            for (column, moments) in norm::batch::moments(cpu, x, means.len()).into_iter().enumerate() {
                [means[column], variances[column]] = moments.map(|moment| moment as f32);
            }
        }
        (&Op::AffineGradient { eps }, &[x, dy, means, variances], gradients @ [_, _]) => {
            let sums = norm::batch::affine_gradient(cpu, [x, dy, means, &norm::batch::scales(variances, eps)]);
            sums.iter().zip(gradients).for_each(|(sums, gradient)| reduce::narrow(sums, gradient));
        }
        (&Op::NormInputGradient { eps }, &[x, dy, means, variances, weight, d_weight, d_bias], [dx]) => {
            let [products, sums] = [d_weight, d_bias].map(|sums| Vec::from_iter(sums.iter().copied().map(f64::from)));
            let scales = &norm::batch::scales(variances, eps);
            norm::batch::input_gradient(cpu, [x, dy, means, scales, weight], [&products, &sums], dx);
        }
        (&Op::LayerNorm { eps, centered }, &[x, weight, ref bias @ ..], [y, stats]) => {
            let zeros = vec![0.0; if centered { 0 } else { weight.len() }];
            let bias = bias.first().copied().unwrap_or(&zeros);
            norm::layer::forward(cpu, ScaleShift { weight, bias, eps }, centered, x, y, stats);
        }
        (&Op::LayerNormGradient { centered }, &[x, dy, weight, stats], [dx, d_weight, d_bias]) => {
            norm::layer::gradient(cpu, centered, [x, dy, weight, stats], epilogue, [dx, d_weight, d_bias]);
        }
        (&Op::GroupNorm { groups, eps }, &[x, weight, bias], [y, stats]) => {
            norm::group::forward(cpu, ScaleShift { weight, bias, eps }, groups, x, y, stats);
        }
        (&Op::GroupNormGradient { groups }, &[x, dy, weight, stats], [dx, d_weight, d_bias]) => {
            norm::group::gradient(cpu, groups, [x, dy, weight, stats], [dx, d_weight, d_bias]);
        }

        // The gradient computes the probabilities again, so they are not written.
        (Op::Attend(call), &[qkv, ref rest @ ..], [y, _]) => {
            attention::forward(cpu, &call.attention, &attended(*call, step, rest, None), qkv, y)
        }
        (Op::AttendGradient(call), &[qkv, _, dy, ref rest @ ..], [d_qkv]) => {
            attention::gradient(cpu, &call.attention, &attended(*call, step, rest, None), [qkv, dy], d_qkv)
        }
        (Op::AttendInBlocks(call, dropout), &[qkv, ref rest @ ..], [y]) => {
            attention::forward(cpu, &call.attention, &attended(*call, step, rest, dropout.as_ref()), qkv, y)
        }
        (Op::AttendInBlocksGradient(call, dropout), &[qkv, dy, ref rest @ ..], [d_qkv]) => {
            attention::gradient(cpu, &call.attention, &attended(*call, step, rest, dropout.as_ref()), [qkv, dy], d_qkv)
        }
        (Op::AttendToCache(shape), &[qkv, &[first, ..]], [y, cache]) => {
            attention::continued(cpu, shape, first as usize, qkv, cache, y)
        }
        (&Op::PackRows { tokens }, &[x, lengths], [y]) => packed_rows::pack(cpu, tokens, lengths, x, y),
        (&Op::UnpackRows { tokens }, &[x, lengths], [y]) => packed_rows::unpack(cpu, tokens, lengths, x, y),

        (&Op::Activate(activation), &[x], [y]) => elementwise::epilogue(cpu, epilogue.activate(activation, None), x, y),
        (&Op::ActivationGradient(activation), &[kept, dy], [dx]) => {
            elementwise::epilogue(cpu, epilogue.gradient(activation, kept), dy, dx)
        }
        (&Op::Power(power), &[x], [y]) => elementwise::power(cpu, power, x, y),
        (&Op::SumNeighbours { width, before, after }, &[x], [y]) => {
            elementwise::sum_neighbours(cpu, width, [before, after], x, y)
        }
        (&Op::Softmax { width }, &[x], [y]) => elementwise::softmax(cpu, width, x, y),
        (&Op::SoftmaxGradient { width }, &[y, dy], [dx]) => elementwise::softmax_gradient(cpu, width, y, dy, dx),
        (Op::Mask(dropout), _, [mask]) if !step.packed.is_empty() => {
            packed_rows::dropout_masks(cpu, dropout.p, &step.mask_keys(dropout), &step.packed, mask)
        }
        (Op::Mask(dropout), _, [mask]) => elementwise::dropout_masks(cpu, dropout.p, &step.mask_keys(dropout), mask),
        (Op::Add, &[a, b], [y]) => elementwise::add(cpu, a, b, y),
        (Op::Multiply, &[a, b], [y]) => elementwise::multiply(cpu, a, b, y),
        (&Op::Scale(factor), &[x], [y]) => elementwise::scale(cpu, factor, x, y),
        (Op::AddRow, &[x, row], [y]) => elementwise::add_row(cpu, x, row, y),
        (Op::SumRows, &[x], [row]) => reduce::sum_rows(cpu, x, row),
        (&Op::SumPositions { positions, width, factor }, &[x], [y]) => {
            reduce::sum_positions(cpu, positions, width, factor, x, y)
        }
        (&Op::Spread { positions, width, factor }, &[x], [y]) => layout::spread(cpu, positions, width, factor, x, y),
        (Op::Tile, &[row], [y]) => layout::spread(cpu, step.samples, row.len(), 1.0, row, y),
        (Op::PadWithZeros, &[x], [y]) => layout::pad_with_zeros(cpu, step.samples, x, y),
        (&Op::Transpose { rows, columns }, &[x], [y]) => layout::transpose(cpu, rows, columns, x, y),
        (&Op::Concat { positions }, parts, [y]) => layout::concat(cpu, step.rows(positions), parts, y),
        (&Op::Columns { positions, first }, &[x], [y]) => layout::columns(cpu, step.rows(positions), first, x, y),

        (&Op::CrossEntropy { smoothing }, &[logits, labels], [scores, gradient]) => {
            loss::cross_entropy(cpu, smoothing, logits, labels, scores, gradient);
        }
        (Op::HeadLoss(head), &[x, labels, weight, ref rest @ ..], [scores, chunk, gradients @ ..]) => {
            let (bias, row_weights) = rest.split_at(head.has_bias.into());
            let (bias, row_weights) = (bias.first().copied(), row_weights.first().copied());
            head_loss::run(
                cpu,
                (head, step.samples),
                HeadOperands { x, labels, weight, bias, row_weights },
                [scores, chunk],
                gradients,
            );
        }
        (&Op::Compare(criterion), &[outputs, targets], [losses, gradient]) => {
            let (pair, results) = ([outputs, targets], [&mut **losses, &mut **gradient]);
            match criterion {
                Criterion::CrossEntropy { width } => loss::soft_cross_entropy(cpu, width, pair, results),
                Criterion::Bce => loss::elementwise(cpu, pair, results, loss::bce),
                Criterion::Mse => loss::elementwise(cpu, pair, results, loss::mse),
                Criterion::Mae => loss::elementwise(cpu, pair, results, loss::mae),
                Criterion::Huber(delta) => {
                    loss::elementwise(cpu, pair, results, |output, target| loss::huber(delta, output, target))
                }
            }
        }
        (&Op::Update(tuning), &[gradient], state) => {
            OptimizerStep::new(tuning.optimizer, step.update_of(tuning), state).update(cpu, gradient)
        }
        (Op::Accumulate, &[gradient], [sum]) => optimizer::blend(cpu, step.accumulation(), gradient, sum),
        (&Op::Average(decay), &[parameter], [average]) => {
            optimizer::blend(cpu, step.averaging(decay), parameter, average)
        }
        (Op::ClipFactor(most), gradients, [[factor]]) => {
            *factor = (most / (optimizer::norm(cpu, gradients) + CLIP_EPS)).clamp(0.0, 1.0) as f32
        }
        (Op::Norm, x, [[norm]]) => *norm = optimizer::norm(cpu, x) as f32,
        (Op::ScaleBy, &[x, &[factor]], [y]) => elementwise::scale(cpu, factor, x, y),
        (op, reads, writes) => unreachable!("{op:?} with {} reads and {} writes", reads.len(), writes.len()),
    }
}

/// Finds each sample's rows, mask and dropout, given the `optional` operands and the dropout that is to be `drawn`.
fn attended<'a>(
    call: AttentionCall,
    step: &Step,
    optional: &[&'a [f32]],
    drawn: Option<&Dropout>,
) -> Vec<AttendedSample<'a>> {
    let ([lengths, masks, factors], tokens) =
        (call.optional(optional).map(Option::<&&[f32]>::copied), call.attention.tokens);
    let (drawn, mut samples) = (drawn.map(|own| (own.p, step.mask_keys(own))), Vec::<AttendedSample>::new());
    for sample in 0..step.samples {
        let length = lengths.map_or(tokens, |lengths| lengths[sample] as usize);
        let first = samples.last().map_or(0, |before| before.end);
        let dropout = match (&drawn, factors) {
            (Some((p, keys)), _) => Some(DropoutFactors::Drawn(*p, keys[sample])),
            (None, factors) => factors.map(|all| DropoutFactors::Mask(&all[sample * call.attention.scores()..])),
        };
        samples.push(AttendedSample {
            rows: first..first + length,
            end: first + if step.packed.is_empty() { tokens } else { length },
            mask: masks.map(|all| &all[sample * tokens * tokens % all.len()..]),
            dropout,
        });
    }
    samples
}
