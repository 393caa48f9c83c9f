//! The steps of an LSTM or a GRU, on tensors of `[N, …]` for one token.

use burn::tensor::Tensor;
use burn::tensor::activation::sigmoid;

use super::flat_tensor::{Flat, flat, rows};
use crate::spec::{Recurrence, RnnCell};

type TokenTensor = Tensor<2>;

fn at_token(values: &Flat, recurrence: &Recurrence, width: usize, token: usize) -> TokenTensor {
    rows(values, recurrence.tokens * width).narrow(1, token * width, width)
}

fn parts<const N: usize>(values: TokenTensor) -> [TokenTensor; N] {
    let width = values.dims()[1] / N;
    std::array::from_fn(|part| values.clone().narrow(1, part * width, width))
}

fn one_minus(x: &TokenTensor) -> TokenTensor {
    -x.clone() + 1.0
}

pub fn forward(recurrence: &Recurrence, gates: &Flat, weight: &Flat, bias: &Flat) -> Vec<Flat> {
    let gate_width = recurrence.gate_width();
    let mut state =
        TokenTensor::zeros([gates.dims()[0] / (recurrence.tokens * gate_width), recurrence.width], &gates.device());
    let (mut cell, mut outputs, mut kept) = (state.clone(), Vec::new(), Vec::new());
    for token in 0..recurrence.tokens {
        let x = at_token(gates, recurrence, gate_width, token);
        let hidden = state.clone().matmul(rows(weight, gate_width)) + bias.clone().unsqueeze();
        match recurrence.cell {
            RnnCell::Lstm => {
                let [input, forget, candidate, output] = parts(x + hidden);
                let [input, forget, candidate, output] =
                    [sigmoid(input), sigmoid(forget), candidate.tanh(), sigmoid(output)];
                cell = forget.clone() * cell + input.clone() * candidate.clone();
                state = output.clone() * cell.clone().tanh();
                kept.extend([input, forget, candidate, output, cell.clone()]);
            }
            RnnCell::Gru => {
                let ([reset, update, candidate], [h_reset, h_update, recalled]) = (parts(x), parts(hidden));
                let (reset, update) = (sigmoid(reset + h_reset), sigmoid(update + h_update));
                let candidate = (candidate + reset.clone() * recalled.clone()).tanh();
                state = one_minus(&update) * candidate.clone() + update.clone() * state;
                kept.extend([reset, update, candidate, recalled]);
            }
        }
        outputs.push(state.clone());
    }
    vec![flat(Tensor::cat(outputs, 1)), flat(Tensor::cat(kept, 1))]
}

pub fn gradient(recurrence: &Recurrence, [y, kept, dy, weight]: [&Flat; 4]) -> Vec<Flat> {
    let (width, kept_width) = (recurrence.width, recurrence.kept_width());
    let zeros = at_token(y, recurrence, width, 0).zeros_like();
    let (mut d_state, mut d_cell) = (zeros.clone(), zeros.clone());
    let mut results: [Vec<TokenTensor>; 3] = Default::default();
    for token in (0..recurrence.tokens).rev() {
        let dh = at_token(dy, recurrence, width, token) + d_state;
        let earlier = |values, width| token.checked_sub(1).map(|token| at_token(values, recurrence, width, token));
        let (before, now) = (earlier(y, width).unwrap_or(zeros.clone()), at_token(kept, recurrence, kept_width, token));
        let through_sigmoid = |gradient: TokenTensor, gate: &TokenTensor| gradient * gate.clone() * one_minus(gate);
        let through_tanh = |gradient: TokenTensor, value: &TokenTensor| gradient * one_minus(&value.clone().square());
        let (d_gates, d_hidden, direct) = match recurrence.cell {
            RnnCell::Lstm => {
                let [input, forget, candidate, output, cell] = parts(now);
                let earlier_cell =
                    earlier(kept, kept_width).map_or(zeros.clone(), |kept| kept.narrow(1, 4 * width, width));
                let squashed = cell.tanh();
                let dc = d_cell + through_tanh(dh.clone() * output.clone(), &squashed);
                d_cell = dc.clone() * forget.clone();
                let d_gates = vec![
                    through_sigmoid(dc.clone() * candidate.clone(), &input),
                    through_sigmoid(dc.clone() * earlier_cell, &forget),
                    through_tanh(dc * input, &candidate),
                    through_sigmoid(dh * squashed, &output),
                ];
                (d_gates.clone(), d_gates, zeros.clone())
            }
            RnnCell::Gru => {
                let [reset, update, candidate, recalled] = parts(now);
                let d_candidate = through_tanh(dh.clone() * one_minus(&update), &candidate);
                let d_update = through_sigmoid(dh.clone() * (before.clone() - candidate), &update);
                let d_reset = through_sigmoid(d_candidate.clone() * recalled, &reset);
                let d_hidden = vec![d_reset.clone(), d_update.clone(), d_candidate.clone() * reset];
                (vec![d_reset, d_update, d_candidate], d_hidden, dh * update)
            }
        };
        let d_hidden = Tensor::cat(d_hidden, 1);
        d_state = direct + d_hidden.clone().matmul(rows(weight, recurrence.gate_width()).transpose());
        results.iter_mut().zip([Tensor::cat(d_gates, 1), before, d_hidden]).for_each(|(all, step)| all.push(step));
    }
    results.into_iter().map(|steps| flat(Tensor::cat(steps.into_iter().rev().collect(), 1))).collect()
}
