//! The definition of each forward instruction, one scalar at a time. Convolutions have theirs in `matmul.rs`.

use super::tape::{Scalar, number, sum};
use crate::backend::step::Step;
use crate::ir::model::Dropout;
use crate::ir::program::loops::{self, Access, Loops, ScalarFunction};
use crate::ir::program::{AttentionCall, Op};
use crate::ir::scalar::{Binary, Unary};
use crate::spec::{Activation, Attention, Recurrence, RnnCell, Window};

fn activate(activation: Activation, x: Scalar) -> Scalar {
    match activation {
        Activation::Relu | Activation::LeakyRelu(_) if x.value > 0.0 => x,
        Activation::Relu => number(0),
        Activation::LeakyRelu(slope) => x * f64::from(slope),
        Activation::Gelu => x * ((x / 2f64.sqrt()).erf() + 1.0) * 0.5,
        Activation::Silu => x * x.sigmoid(),
        Activation::Tanh => x.tanh(),
        Activation::Sigmoid => x.sigmoid(),
    }
}

pub fn softmax(row: &[Scalar]) -> Vec<Scalar> {
    let total = sum(row.iter().map(|x| x.exp()));
    row.iter().map(|x| x.exp() / total).collect()
}

/// Those elements share their statistics for which `set` gives the same number.
fn normalize(x: &[Scalar], set: impl Fn(usize) -> usize, centered: bool, eps: f64) -> Vec<Scalar> {
    let means = |term: &dyn Fn(usize) -> Scalar| {
        let mut sets = vec![Vec::new(); set(x.len() - 1) + 1];
        (0..x.len()).for_each(|at| sets[set(at)].push(term(at)));
        sets.into_iter().map(|terms| sum(terms.iter().copied()) / terms.len() as f64).collect::<Vec<_>>()
    };
    let mean = means(&|at| x[at] * f64::from(centered));
    let variance = means(&|at| (x[at] - mean[set(at)]).power(2.0));
    (0..x.len()).map(|at| (x[at] - mean[set(at)]) / (variance[set(at)] + eps).power(0.5)).collect()
}

fn affine(x: Vec<Scalar>, weight: &[Scalar], bias: Option<&Vec<Scalar>>) -> Vec<Scalar> {
    let width = weight.len();
    (0..x.len()).map(|at| x[at] * weight[at % width] + bias.map_or(number(0), |bias| bias[at % width])).collect()
}

/// What lies under an output's window and inside the image, and the window's area with its padding.
fn under(window: &Window, channels: usize, x: &[Scalar], at: usize) -> (Vec<Scalar>, usize) {
    let (sample, pixel) = (at / channels / window.output_pixels(), at / channels % window.output_pixels());
    let [rows, columns] = [(0, pixel / window.output[1]), (1, pixel % window.output[1])].map(|(axis, index)| {
        let padded = (0..window.kernel[axis]).map(|tap| index * window.stride[axis] + tap);
        let padded = padded.filter(|&place| place < window.input[axis] + 2 * window.pad[axis]);
        padded
            .map(|place| place.checked_sub(window.pad[axis]).filter(|&place| place < window.input[axis]))
            .collect::<Vec<_>>()
    });
    let value =
        |row, column| x[((sample * window.input[0] + row) * window.input[1] + column) * channels + at % channels];
    let values = rows.iter().flatten().flat_map(|&row| columns.iter().flatten().map(move |&column| value(row, column)));
    (values.collect(), rows.len() * columns.len())
}

fn dropout_factor(dropout: &Dropout, step: &Step, sample: usize, at: usize) -> f64 {
    let drawn = step.keys[sample].with_text(&dropout.path).uniform(at as u64);
    if drawn < dropout.p { 0.0 } else { 1.0 / f64::from(1.0 - dropout.p) }
}

fn attend(AttentionCall { attention, dropout, .. }: &AttentionCall, step: &Step, qkv: &[Scalar]) -> Vec<Scalar> {
    let (&Attention { tokens, width, heads, causal }, size) = (attention, attention.head_width());
    let of_a_head = |(row, head): (usize, usize)| {
        let (sample, query) = (row / tokens, row % tokens);
        let part = move |part: usize, token: usize, at: usize| {
            qkv[((sample * tokens + token) * 3 + part) * width + head * size + at]
        };
        let score = |key| sum((0..size).map(|at| part(0, query, at) * part(1, key, at))) / (size as f64).sqrt();
        let weights = softmax(&(0..if causal { query + 1 } else { tokens }).map(score).collect::<Vec<_>>());
        let kept = move |key: usize| {
            dropout
                .as_ref()
                .map_or(1.0, |dropout| dropout_factor(dropout, step, sample, (head * tokens + query) * tokens + key))
        };
        (0..size)
            .map(move |at| sum(weights.iter().enumerate().map(|(key, &weight)| weight * kept(key) * part(2, key, at))))
    };
    (0..qkv.len() / (3 * width) * heads).map(|index| (index / heads, index % heads)).flat_map(of_a_head).collect()
}

fn recur(recurrence: &Recurrence, gates: &[Scalar], weight: &[Scalar], bias: &[Scalar]) -> Vec<Scalar> {
    let (width, gate_width, mut y) = (recurrence.width, recurrence.gate_width(), Vec::new());
    for sample in gates.chunks(recurrence.tokens * gate_width) {
        let (mut state, mut cell) = (vec![number(0); width], vec![number(0); width]);
        for x in sample.chunks(gate_width) {
            let recalled =
                |at: usize| bias[at] + sum((0..width).map(|unit| state[unit] * weight[unit * gate_width + at]));
            let recalled: Vec<_> = (0..gate_width).map(recalled).collect();
            for unit in 0..width {
                let gate = |which: usize| x[which * width + unit] + recalled[which * width + unit];
                state[unit] = if recurrence.cell == RnnCell::Lstm {
                    cell[unit] = gate(1).sigmoid() * cell[unit] + gate(0).sigmoid() * gate(2).tanh();
                    gate(3).sigmoid() * cell[unit].tanh()
                } else {
                    let candidate = (x[2 * width + unit] + gate(0).sigmoid() * recalled[2 * width + unit]).tanh();
                    candidate + gate(1).sigmoid() * (state[unit] - candidate)
                };
            }
            y.extend(&state);
        }
    }
    y
}

/// Runs the loops of a built-in layer, one point at a time.
fn loops(all: &Loops, step: &Step, reads: &[Vec<Scalar>], len: usize) -> Vec<Scalar> {
    let mut y = vec![number(f64::NAN); len];
    for (one, point) in all.loops.iter().flat_map(|one| (0..one.points(step.sizes())).map(move |point| (one, point))) {
        let place = |access: &Access| {
            let (mut at, mut rest) = (access.offset, point);
            for (extent, stride) in one.extents.iter().zip(&access.strides).rev() {
                at += rest % extent.at(step.sizes()) * stride.unsigned_abs();
                rest /= extent.at(step.sizes());
            }
            at
        };
        let mut values: Vec<Scalar> = Vec::new();
        for scalar in &one.scalars {
            values.push(match scalar {
                loops::Scalar::Load(access) => reads[all.position(access)][place(access)],
                loops::Scalar::Uniform(uniform) => number(step.uniform(uniform)),
                loops::Scalar::Apply(function, operands) => match (*function, &operands[..]) {
                    (ScalarFunction::Unary(Unary::Activate(activation)), &[x]) => activate(activation, values[x]),
                    (ScalarFunction::Binary(Binary::Add), &[a, b]) => values[a] + values[b],
                    (ScalarFunction::Binary(Binary::Multiply), &[a, b]) => values[a] * values[b],
                    _ => unreachable!("{function:?} is in none of the cases"),
                },
            });
        }
        y[place(&one.stores[0].to)] = values[one.stores[0].scalar];
    }
    y
}

/// The instruction's first result, which has `len` elements.
pub fn result(op: &Op, step: &Step, reads: &[Vec<Scalar>], len: usize) -> Vec<Scalar> {
    let (x, samples) = (&reads[0], step.samples);
    let each = |element: &dyn Fn(usize) -> Scalar| (0..len).map(element).collect();
    match *op {
        Op::Dense { dense, relu: false } => each(&|at| {
            let (row, column) = (&x[at / dense.outputs * dense.inputs..][..dense.inputs], at % dense.outputs);
            reads[2][column]
                + sum(row.iter().enumerate().map(|(input, &x)| x * reads[1][input * dense.outputs + column]))
        }),
        Op::Gather => {
            each(&|at| reads[1][x[at / (len / x.len())].value as usize * (len / x.len()) + at % (len / x.len())])
        }
        Op::Recur(ref recurrence) => recur(recurrence, x, &reads[1], &reads[2]),
        Op::Attend(ref call) => attend(call, step, x),
        Op::MaxPool { ref window, channels } => each(&|at| {
            under(window, channels, x, at)
                .0
                .into_iter()
                .reduce(|best, next| if next.value > best.value { next } else { best })
                .unwrap()
        }),
        Op::AveragePool { ref window, channels } => each(&|at| {
            let (values, area) = under(window, channels, x, at);
            sum(values) / area as f64
        }),
        Op::BatchNorm { eps, relu: false, .. } => {
            affine(normalize(x, |at| at % reads[1].len(), true, eps), &reads[1], reads.get(2))
        }
        Op::FixedBatchNorm { eps, relu: false } => {
            let fixed =
                |at: usize| (x[at] - reads[3][at % reads[1].len()]) / (reads[4][at % reads[1].len()] + eps).power(0.5);
            affine(each(&fixed), &reads[1], reads.get(2))
        }
        Op::LayerNorm { eps } => {
            affine(normalize(x, |at| at / reads[1].len(), reads.len() > 2, eps), &reads[1], reads.get(2))
        }
        Op::GroupNorm { groups, eps } => {
            let set = |at: usize| at / (len / samples) * groups + at % reads[1].len() / (reads[1].len() / groups);
            affine(normalize(x, set, true, eps), &reads[1], reads.get(2))
        }
        Op::Loops(ref all) => loops(all, step, reads, len),
        Op::Power(power) => each(&|at| {
            (x[at] * f64::from(power.scale) + f64::from(power.offset)).power(power.exponent.into())
                * f64::from(power.factor)
        }),
        Op::SumNeighbours { width, before, after } => {
            each(&|at| sum(x[at - before.min(at % width)..=at + after.min(width - 1 - at % width)].iter().copied()))
        }
        Op::Softmax { width } => x.chunks(width).flat_map(softmax).collect(),
        Op::Mask(ref dropout) => {
            each(&|at| number(dropout_factor(dropout, step, at / (len / samples), at % (len / samples))))
        }
        Op::GlobalPool { positions, width, factor } => each(&|at| {
            sum((0..positions).map(|position| x[(at / width * positions + position) * width + at % width]))
                * f64::from(factor)
        }),
        _ => unreachable!("{op:?} is in none of the cases"),
    }
}
