//! The burn backend: every instruction in burn's own operators, for any device that burn has.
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
use super::step::{CLIP_EPS, Step};
use crate::ir::program::Op;
use flat_tensor::{Flat, add_row, flat, rows};
use norm::Over;

pub fn run(op: &Op, step: &Step, reads: Vec<Operand>, writes: Vec<Operand>) -> Vec<Operand> {
    let lens: Vec<_> = writes.iter().map(|operand| operand.len).collect();
    let flat = |operands: Vec<Operand>| {
        operands.into_iter().map(|operand| Flat::from_dispatch(operand.tensor)).collect::<Vec<_>>()
    };
    let results = compute(op, step, &flat(reads), flat(writes), &lens);
    assert!(results.iter().map(|result| result.dims()[0]).eq(lens.iter().copied()), "{op:?} gave the wrong sizes");
    results.into_iter().zip(lens).map(|(result, len)| Operand { tensor: result.into_dispatch(), len }).collect()
}

fn finish(y: Flat, bias: Option<&Flat>, with_relu: bool) -> Flat {
    let y = bias.map_or(y.clone(), |bias| add_row(&y, bias));
    if with_relu { relu(y) } else { y }
}

/// `state` is what the written tensors hold now, and `lens` are the lengths of the results.
fn compute(op: &Op, step: &Step, reads: &[Flat], state: Vec<Flat>, lens: &[usize]) -> Vec<Flat> {
    let (samples, len) = (step.samples, lens[0]);
    let result = match (op, reads) {
        (Op::Loops(all), reads) => return loops::run(all, step, reads, &state, lens),
        (Op::MatMul(product), [a, b]) => loops::matmul(product, step, [a, b], len),
        (Op::Draw(draws), _) => {
            let (keys, mut values) = (step.draw_keys(draws), vec![0.0; len]);
            keys.iter()
                .zip(values.chunks_exact_mut(len / keys.len()))
                .for_each(|(&key, own)| draws.draw.fill(key, own));
            Tensor::from_data(TensorData::new(values, [len]), &state[0].device())
        }

        (&Op::Dense { dense, relu }, [x, weight, bias @ ..]) => {
            finish(flat(rows(x, dense.inputs).matmul(rows(weight, dense.outputs))), bias.first(), relu)
        }
        (Op::DenseInputGradient(dense), [dy, weight]) => {
            flat(rows(dy, dense.outputs).matmul(rows(weight, dense.outputs).transpose()))
        }
        (Op::DenseWeightGradient(dense), [x, dy]) => {
            flat(rows(x, dense.inputs).transpose().matmul(rows(dy, dense.outputs)))
        }
        (Op::Conv { conv, relu }, [x, weight, bias @ ..]) => finish(images::conv(conv, x, weight), bias.first(), *relu),
        (Op::ConvInputGradient(conv), [dy, weight]) => images::conv_input_gradient(conv, dy, weight),
        (Op::ConvWeightGradient(conv), [x, dy]) => images::conv_weight_gradient(conv, x, dy),

        (Op::MaxPool { window, channels }, [x]) => return images::max_pool(window, *channels, x),
        (Op::MaxPoolGradient { window, channels }, [dy, winners]) => {
            images::max_pool_gradient(window, *channels, dy, winners)
        }
        (Op::AveragePool { window, channels }, [x]) => images::average_pool(window, *channels, x),
        (Op::AveragePoolGradient { window, channels }, [dy]) => images::average_pool_gradient(window, *channels, dy),

        (Op::Embed, [ids, table]) => flat(rows(table, len / ids.dims()[0]).select(0, ids.clone().int())),
        (Op::EmbedGradient, [ids, dy]) => {
            let width = dy.dims()[0] / ids.dims()[0];
            let zeros = Tensor::<2>::zeros([len / width, width], &dy.device());
            flat(zeros.select_assign(0, ids.clone().int(), rows(dy, width), IndexingUpdateOp::Add))
        }
        (Op::Recur(shape), [gates, weight, bias]) => return recurrence::forward(shape, gates, weight, bias),
        (Op::RecurGradient(shape), [y, kept, dy, weight]) => return recurrence::gradient(shape, [y, kept, dy, weight]),

        (&Op::BatchNorm { eps, momentum, relu }, [x, weight, bias]) => {
            let (y, stats, batch) = norm::forward(Over::Batch, x, weight, eps);
            let running = norm::running([&state[2], &state[3]], batch, len / weight.dims()[0], momentum);
            return [finish(y, Some(bias), relu), stats].into_iter().chain(running).collect();
        }
        (&Op::FixedBatchNorm { eps, relu }, [x, weight, bias, mean, variance]) => {
            finish(norm::fixed(&add_row(x, &-mean.clone()), weight, variance, eps), Some(bias), relu)
        }
        (&Op::FixedBatchNormGradient { eps }, [dy, weight, variance]) => norm::fixed(dy, weight, variance, eps),
        (Op::Moments, [x]) => return norm::moments(x, len),
        (&Op::AffineGradient { eps }, [x, dy, mean, variance]) => {
            let terms = [dy.clone() * norm::unit(x, mean, variance, eps), dy.clone()];
            return terms.map(|terms| flat(rows(&terms, len).sum_dim(0))).into();
        }
        (&Op::NormInputGradient { eps }, [x, dy, mean, variance, weight, d_weight, d_bias]) => {
            let (unit, width) = (norm::unit(x, mean, variance, eps), weight.dims()[0]);
            let common = add_row(&flat(rows(&unit, width) * d_weight.clone().unsqueeze()), d_bias);
            norm::fixed(&(dy.clone() - common / (len / width) as f32), weight, variance, eps)
        }
        (&Op::LayerNorm { eps, centered }, [x, weight, bias @ ..]) => {
            let (y, stats, _) = norm::forward(Over::Row { centered }, x, weight, eps);
            return vec![finish(y, bias.first(), false), stats];
        }
        (&Op::GroupNorm { groups, eps }, [x, weight, bias]) => {
            let (y, stats, _) = norm::forward(Over::Groups { samples, groups }, x, weight, eps);
            return vec![add_row(&y, bias), stats];
        }
        (Op::BatchNormGradient, [x, dy, weight, stats]) => return norm::gradient(Over::Batch, [x, dy, weight, stats]),
        (&Op::LayerNormGradient { centered }, [x, dy, weight, stats]) => {
            return norm::gradient(Over::Row { centered }, [x, dy, weight, stats]);
        }
        (&Op::GroupNormGradient { groups }, [x, dy, weight, stats]) => {
            return norm::gradient(Over::Groups { samples, groups }, [x, dy, weight, stats]);
        }

        (Op::Attend(call), [qkv, rest @ ..]) => return attention::forward(&call.attention, qkv, call.optional(rest)),
        (Op::AttendGradient(call), [qkv, probabilities, dy, rest @ ..]) => {
            attention::gradient(&call.attention, qkv, probabilities, dy, call.optional(rest)[2])
        }

        (&Op::Activate(activation), [x]) => pointwise::activate(activation, x.clone()),
        (&Op::ActivationGradient(activation), [kept, dy]) => pointwise::slope(activation, kept.clone()) * dy.clone(),
        (Op::Power(power), [x]) => {
            ((x.clone() * power.scale + power.offset).log() * power.exponent).exp() * power.factor
        }
        (&Op::SumNeighbours { width, before, after }, [x]) => pointwise::sum_neighbours(rows(x, width), before, after),
        (&Op::Softmax { width }, [x]) => flat(softmax(rows(x, width), 1)),
        (&Op::SoftmaxGradient { width }, [y, dy]) => flat(pointwise::softmax_gradient(rows(y, width), rows(dy, width))),
        (Op::Mask(dropout), [x]) => {
            let mut masks = vec![0.0; len];
            for (key, mask) in step.mask_keys(dropout).into_iter().zip(masks.chunks_exact_mut(len / samples)) {
                key.dropout_mask(dropout.p, mask);
            }
            Tensor::from_data(TensorData::new(masks, [len]), &x.device())
        }
        (Op::Add, [a, b]) => a.clone() + b.clone(),
        (Op::Multiply, [a, b]) => a.clone() * b.clone(),
        (&Op::Scale(factor), [x]) => x.clone() * factor,
        (Op::AddRow, [x, row]) => add_row(x, row),
        (Op::SumRows, [x]) => flat(rows(x, len).sum_dim(0)),
        (&Op::SumPositions { positions, width, factor }, [x]) => {
            flat(x.clone().reshape([len / width, positions, width]).sum_dim(1)) * factor
        }
        (&Op::Spread { positions, width, factor }, [x]) => {
            flat((x.clone() * factor).reshape([x.dims()[0] / width, 1, width]).repeat_dim(1, positions))
        }
        (Op::Tile, [row]) => row.clone().repeat_dim(0, samples),
        (Op::PadWithZeros, [x]) => {
            let width = x.dims()[0] / samples;
            let zeros = Tensor::<2>::zeros([samples, len / samples], &x.device());
            flat(zeros.slice_assign([0..samples, 0..width], rows(x, width)))
        }
        (&Op::Transpose { rows, columns }, [x]) => flat(x.clone().reshape([samples, rows, columns]).swap_dims(1, 2)),
        (Op::Concat { positions }, parts) => {
            flat(Tensor::cat(parts.iter().map(|part| rows(part, part.dims()[0] / (samples * positions))).collect(), 1))
        }
        (&Op::Columns { positions, first }, [x]) => {
            let count = samples * positions;
            flat(rows(x, x.dims()[0] / count).narrow(1, first, len / count))
        }

        (&Op::CrossEntropy { smoothing }, [logits, labels]) => {
            return training::cross_entropy(smoothing, logits, labels);
        }
        (&Op::Compare(criterion), [outputs, targets]) => return training::compare(criterion, outputs, targets),
        (&Op::Update(tuning), [gradient]) => {
            return training::update(&tuning.optimizer, step.update_of(tuning), gradient.clone(), state);
        }
        (Op::Accumulate, [gradient]) => training::blend(step.accumulation(), gradient, &state[0]),
        (&Op::Average(decay), [parameter]) => training::blend(step.averaging(decay), parameter, &state[0]),
        (&Op::ClipFactor(most), gradients) => {
            let norm =
                Tensor::cat(gradients.iter().map(|gradient| gradient.clone().square().sum()).collect(), 0).sum().sqrt();
            ((norm + CLIP_EPS).recip() * most).clamp_max(1.0)
        }
        (Op::Norm, [x]) => x.clone().square().sum().sqrt(),
        (Op::ScaleBy, [x, factor]) => x.clone() * factor.clone(),
        (op, reads) => unreachable!("{op:?} with {} reads", reads.len()),
    };
    vec![result]
}
