//! The steps of an LSTM or a GRU from a state of zeros, by the formulas in PyTorch's documentation.
//!
//! Every tensor is `[N, T, …]`, and the weight `[width, gates]`.

use super::cpu::Cpu;
use super::math::{sigmoid, tanh};
use super::matmul::{Finish, matmul};
use super::pack::Matrix;
use super::scratch::Scratch;
use crate::spec::{Cell, Recurrence};

/// Token `token` of every sample, as a matrix.
fn at_token<'a>(values: &'a [f32], recurrence: &Recurrence, width: usize, token: usize) -> Matrix<'a> {
    Matrix::strided(
        &values[token * width..],
        values.len() / (recurrence.tokens * width),
        width,
        recurrence.tokens * width,
    )
}

/// `N` consecutive runs of `width`, from `first` on.
#[inline(always)]
fn parts<const N: usize>(values: &[f32], first: usize, width: usize) -> [&[f32]; N] {
    std::array::from_fn(|part| &values[first + part * width..][..width])
}

#[inline(always)]
fn parts_mut<const N: usize>(values: &mut [f32], first: usize, width: usize) -> [&mut [f32]; N] {
    let mut parts = values[first..].chunks_exact_mut(width);
    std::array::from_fn(|_| parts.next().expect("there are N parts"))
}

pub fn forward(
    cpu: &Cpu,
    recurrence: &Recurrence,
    [gates, weight, bias]: [&[f32]; 3],
    y: &mut [f32],
    kept: &mut [f32],
) {
    let &Recurrence { cell, tokens, width } = recurrence;
    let (samples, gate_width, kept_width) =
        (y.len() / (tokens * width), recurrence.gate_width(), recurrence.kept_width());
    let mut hidden = Scratch::new(samples * gate_width);
    // An LSTM's cell, or a GRU's output, of the token before.
    let mut carried = Scratch::new(samples * width);
    carried.fill(0.0);
    for token in 0..tokens {
        if token == 0 {
            hidden.chunks_exact_mut(gate_width).for_each(|hidden| hidden.copy_from_slice(bias));
        } else {
            let finish = Finish { bias: Some(bias), ..Finish::default() };
            matmul(
                cpu,
                at_token(y, recurrence, width, token - 1),
                Matrix::new(weight, gate_width),
                finish,
                &mut hidden,
            );
        }
        let hidden = &*hidden;
        cpu.split(
            samples,
            4 * gate_width,
            [y, kept, &mut carried],
            #[inline(always)]
            |range, [y, kept, carried]| {
                for (here, sample) in range.enumerate() {
                    let (from_input, from_hidden) = ((sample * tokens + token) * gate_width, sample * gate_width);
                    let (y, carried) =
                        (&mut y[(here * tokens + token) * width..][..width], &mut carried[here * width..][..width]);
                    let at = (here * tokens + token) * kept_width;
                    match cell {
                        Cell::Lstm => {
                            let (x, h) = (parts::<4>(gates, from_input, width), parts::<4>(hidden, from_hidden, width));
                            let [input, forget, candidate, output, cell] = parts_mut(kept, at, width);
                            for j in 0..width {
                                (input[j], forget[j]) = (sigmoid(x[0][j] + h[0][j]), sigmoid(x[1][j] + h[1][j]));
                                (candidate[j], output[j]) = (tanh(x[2][j] + h[2][j]), sigmoid(x[3][j] + h[3][j]));
                                cell[j] = forget[j] * carried[j] + input[j] * candidate[j];
                                (carried[j], y[j]) = (cell[j], output[j] * tanh(cell[j]));
                            }
                        }
                        Cell::Gru => {
                            let (x, h) = (parts::<3>(gates, from_input, width), parts::<3>(hidden, from_hidden, width));
                            let [reset, update, candidate, recalled] = parts_mut(kept, at, width);
                            for j in 0..width {
                                (reset[j], update[j]) = (sigmoid(x[0][j] + h[0][j]), sigmoid(x[1][j] + h[1][j]));
                                (recalled[j], candidate[j]) = (h[2][j], tanh(x[2][j] + reset[j] * h[2][j]));
                                y[j] = candidate[j] + update[j] * (carried[j] - candidate[j]);
                                carried[j] = y[j];
                            }
                        }
                    }
                }
            },
        );
    }
}

/// Gives the gradient of the input's share of the gates, the state that each token started from, and the gradient of
/// that state's share of the gates.
pub fn gradient(cpu: &Cpu, recurrence: &Recurrence, [y, kept, dy, weight]: [&[f32]; 4], outputs: [&mut [f32]; 3]) {
    let [d_gates, before, d_hidden] = outputs;
    let &Recurrence { cell, tokens, width } = recurrence;
    let (samples, gate_width, kept_width) =
        (y.len() / (tokens * width), recurrence.gate_width(), recurrence.kept_width());
    for (before, y) in before.chunks_exact_mut(tokens * width).zip(y.chunks_exact(tokens * width)) {
        before[..width].fill(0.0);
        before[width..].copy_from_slice(&y[..(tokens - 1) * width]);
    }
    let (before, zeros) = (&*before, vec![0.0; width]);
    // What later tokens send back: through the weight, and past it.
    let (mut through, mut carried) = (Scratch::new(samples * width), Scratch::new(samples * width));
    through.fill(0.0);
    carried.fill(0.0);
    for token in (0..tokens).rev() {
        let sent = &*through;
        cpu.split(
            samples,
            4 * gate_width,
            [d_gates, d_hidden, &mut carried],
            #[inline(always)]
            |range, [d_gates, d_hidden, carried]| {
                for (here, sample) in range.enumerate() {
                    let (row, at) = (sample * tokens + token, (here * tokens + token) * gate_width);
                    let (dy, sent) = (&dy[row * width..][..width], &sent[sample * width..][..width]);
                    let carried = &mut carried[here * width..][..width];
                    match cell {
                        Cell::Lstm => {
                            let [input, forget, candidate, output, cell] = parts(kept, row * kept_width, width);
                            let earlier =
                                if token == 0 { &zeros[..width] } else { &kept[row * kept_width - width..][..width] };
                            let d = parts_mut::<4>(d_gates, at, width);
                            for j in 0..width {
                                let (dh, squashed) = (dy[j] + sent[j], tanh(cell[j]));
                                let dc = carried[j] + dh * output[j] * (1.0 - squashed * squashed);
                                d[0][j] = dc * candidate[j] * input[j] * (1.0 - input[j]);
                                d[1][j] = dc * earlier[j] * forget[j] * (1.0 - forget[j]);
                                d[2][j] = dc * input[j] * (1.0 - candidate[j] * candidate[j]);
                                d[3][j] = dh * squashed * output[j] * (1.0 - output[j]);
                                carried[j] = dc * forget[j];
                            }
                            d_hidden[at..][..gate_width].copy_from_slice(&d_gates[at..][..gate_width]);
                        }
                        Cell::Gru => {
                            let [reset, update, candidate, recalled] = parts(kept, row * kept_width, width);
                            let (earlier, d) = (&before[row * width..][..width], parts_mut::<3>(d_gates, at, width));
                            let h = parts_mut::<3>(d_hidden, at, width);
                            for j in 0..width {
                                let dh = dy[j] + sent[j] + carried[j];
                                d[2][j] = dh * (1.0 - update[j]) * (1.0 - candidate[j] * candidate[j]);
                                d[1][j] = dh * (earlier[j] - candidate[j]) * update[j] * (1.0 - update[j]);
                                d[0][j] = d[2][j] * recalled[j] * reset[j] * (1.0 - reset[j]);
                                (h[0][j], h[1][j], h[2][j]) = (d[0][j], d[1][j], d[2][j] * reset[j]);
                                carried[j] = dh * update[j];
                            }
                        }
                    }
                }
            },
        );
        if token > 0 {
            let weight = Matrix::new(weight, gate_width).transpose();
            matmul(cpu, at_token(d_hidden, recurrence, gate_width, token), weight, Finish::default(), &mut through);
        }
    }
}
