//! The steps of an LSTM or a GRU from a state of zeros, by the formulas in PyTorch's documentation.
//!
//! Every tensor is `[N, T, …]`, and the weight `[width, gates]`.

use std::ops::Range;

use super::math::{sigmoid, tanh};
use super::packed_weight::PackedWeight;
use super::{Cpu, Disjoint, LINE, Matrix, Scratch};
use crate::spec::{Recurrence, RnnCell};

/// Views one token of every sample as a matrix.
fn at_token<'a>(values: &'a [f32], recurrence: &Recurrence, width: usize, token: usize) -> Matrix<'a> {
    let stride = recurrence.tokens * width;
    Matrix::strided(&values[token * width..], values.len() / stride, width, stride)
}

/// Returns `N` consecutive runs of `width`, from `first` on.
#[inline(always)]
fn parts<const N: usize>(values: &[f32], first: usize, width: usize) -> [&[f32]; N] {
    std::array::from_fn(|part| &values[first + part * width..][..width])
}

#[inline(always)]
fn parts_mut<const N: usize>(values: &mut [f32], first: usize, width: usize) -> [&mut [f32]; N] {
    let mut parts = values[first..].chunks_exact_mut(width);
    std::array::from_fn(|_| parts.next().expect("there are N parts"))
}

/// Sets each element of `to` to the `value` of that element of the `inputs`. It goes in whole vectors, of which a plain
/// loop would leave the last few to scalar code.
#[inline(always)]
fn set<const N: usize>(to: &mut [f32], inputs: [&[f32]; N], value: impl Fn([f32; N]) -> f32) {
    let (lines, rest) = to.as_chunks_mut::<LINE>();
    for (line, to) in lines.iter_mut().enumerate() {
        let mut from = [[0.0; LINE]; N];
        for (from, input) in from.iter_mut().zip(inputs) {
            *from = input.as_chunks().0[line];
        }
        for lane in 0..LINE {
            to[lane] = value(std::array::from_fn(|input| from[input][lane]));
        }
    }
    for (unit, to) in (lines.len() * LINE..).zip(rest) {
        *to = value(std::array::from_fn(|input| inputs[input][unit]));
    }
}

/// Gives `steps` groups of samples with their parts of the `outputs`. If each thread can have a group, none waits for
/// another at each token, but each reads the whole weight. Otherwise there is one group, whose steps use all threads.
fn for_each_group<const N: usize>(
    cpu: &Cpu,
    (recurrence, samples): (&Recurrence, usize),
    outputs: [&mut [f32]; N],
    steps: impl Fn(Range<usize>, [&mut [f32]; N]) + Sync,
) {
    // A weight from further away must serve more samples for each reading.
    let least = match recurrence.width * recurrence.gate_width() {
        ..65_536 => 1,
        65_536..524_288 => 12,
        _ => 48,
    };
    let groups = cpu.threads().min(samples);
    if samples < least * groups {
        return steps(0..samples, outputs);
    }
    let outputs = outputs.map(|output| (output.len() / samples, Disjoint::new(output)));
    cpu.tasks(groups, |group| {
        let own = samples * group / groups..samples * (group + 1) / groups;
        // SAFETY: each task has samples of its own.
        steps(own.clone(), outputs.map(|(each, output)| unsafe { output.slice(own.start * each..own.end * each) }));
    });
}

/// The part of a tensor that some of its `samples` have.
fn of_samples<'a>(tensor: &'a [f32], own: &Range<usize>, samples: usize) -> &'a [f32] {
    &tensor[own.start * (tensor.len() / samples)..own.end * (tensor.len() / samples)]
}

pub fn forward(
    cpu: &Cpu,
    recurrence: &Recurrence,
    [gates, weight, bias]: [&[f32]; 3],
    y: &mut [f32],
    kept: &mut [f32],
) {
    let weight = PackedWeight::new(cpu, Matrix::new(weight, recurrence.gate_width()));
    let samples = y.len() / (recurrence.tokens * recurrence.width);
    for_each_group(cpu, (recurrence, samples), [y, kept], |own, outputs| {
        forward_steps(cpu, recurrence, &weight, [of_samples(gates, &own, samples), bias], outputs)
    });
}

fn forward_steps(
    cpu: &Cpu,
    recurrence: &Recurrence,
    weight: &PackedWeight,
    [gates, bias]: [&[f32]; 2],
    [y, kept]: [&mut [f32]; 2],
) {
    let &Recurrence { cell, tokens, width } = recurrence;
    let (samples, gate_width, kept_width) =
        (y.len() / (tokens * width), recurrence.gate_width(), recurrence.kept_width());
    let mut hidden = Scratch::new(samples * gate_width);
    // This holds the previous token's LSTM cell or GRU output.
    let mut carried = Scratch::new(samples * width);
    carried.fill(0.0);
    for token in 0..tokens {
        if token == 0 {
            hidden.chunks_exact_mut(gate_width).for_each(|hidden| hidden.copy_from_slice(bias));
        } else {
            weight.multiply(cpu, at_token(y, recurrence, width, token - 1), Some(bias), &mut hidden);
        }
        let hidden = &*hidden;
        cpu.split(
            samples,
            4 * gate_width,
            [y, kept, &mut carried],
            #[inline(always)]
            |range, [y, kept, carried]| {
                cpu.simd.vectorize_with(
                    #[inline(always)]
                    |fused| {
                        for (here, sample) in range.enumerate() {
                            let (from_input, from_hidden) =
                                ((sample * tokens + token) * gate_width, sample * gate_width);
                            let (y, carried) = (
                                &mut y[(here * tokens + token) * width..][..width],
                                &mut carried[here * width..][..width],
                            );
                            let at = (here * tokens + token) * kept_width;
                            match cell {
                                RnnCell::Lstm => {
                                    let (x, h) =
                                        (parts::<4>(gates, from_input, width), parts::<4>(hidden, from_hidden, width));
                                    let [input, forget, candidate, output, cell] = parts_mut(kept, at, width);
                                    set(input, [x[0], h[0]], |[x, h]| sigmoid(fused, x + h));
                                    set(forget, [x[1], h[1]], |[x, h]| sigmoid(fused, x + h));
                                    set(candidate, [x[2], h[2]], |[x, h]| tanh(fused, x + h));
                                    set(output, [x[3], h[3]], |[x, h]| sigmoid(fused, x + h));
                                    set(cell, [forget, carried, input, candidate], |[f, earlier, i, g]| {
                                        f * earlier + i * g
                                    });
                                    set(y, [output, cell], |[o, c]| o * tanh(fused, c));
                                    carried.copy_from_slice(cell);
                                }
                                RnnCell::Gru => {
                                    let (x, h) =
                                        (parts::<3>(gates, from_input, width), parts::<3>(hidden, from_hidden, width));
                                    let [reset, update, candidate, recalled] = parts_mut(kept, at, width);
                                    set(reset, [x[0], h[0]], |[x, h]| sigmoid(fused, x + h));
                                    set(update, [x[1], h[1]], |[x, h]| sigmoid(fused, x + h));
                                    set(candidate, [x[2], reset, h[2]], |[x, r, h]| tanh(fused, x + r * h));
                                    set(y, [candidate, update, carried], |[n, z, earlier]| n + z * (earlier - n));
                                    recalled.copy_from_slice(h[2]);
                                    carried.copy_from_slice(y);
                                }
                            }
                        }
                    },
                )
            },
        );
    }
}

/// Gives the gradients of the input's and the state's shares of the gates, and the state before each token. An LSTM's two
/// are equal, so its second may be empty.
pub fn gradient(cpu: &Cpu, recurrence: &Recurrence, [y, kept, dy, weight]: [&[f32]; 4], outputs: [&mut [f32]; 3]) {
    let weight = PackedWeight::new(cpu, Matrix::new(weight, recurrence.gate_width()).transpose());
    let samples = y.len() / (recurrence.tokens * recurrence.width);
    for_each_group(cpu, (recurrence, samples), outputs, |own, outputs| {
        gradient_steps(cpu, recurrence, &weight, [y, kept, dy].map(|all| of_samples(all, &own, samples)), outputs)
    });
}

fn gradient_steps(
    cpu: &Cpu,
    recurrence: &Recurrence,
    weight: &PackedWeight,
    [y, kept, dy]: [&[f32]; 3],
    [d_gates, before, d_hidden]: [&mut [f32]; 3],
) {
    let &Recurrence { cell, tokens, width } = recurrence;
    let (samples, gate_width, kept_width) =
        (y.len() / (tokens * width), recurrence.gate_width(), recurrence.kept_width());
    cpu.split(samples, tokens * width, [before], |samples, [before]| {
        for (sample, before) in samples.zip(before.chunks_exact_mut(tokens * width)) {
            before[..width].fill(0.0);
            before[width..].copy_from_slice(&y[sample * tokens * width..][..(tokens - 1) * width]);
        }
    });
    let (before, zeros) = (&*before, vec![0.0; width]);
    // Later tokens send gradients back in two ways: through the weight, and past it.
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
                cpu.simd.vectorize_with(
                    #[inline(always)]
                    |fused| {
                        for (here, sample) in range.enumerate() {
                            let (row, at) = (sample * tokens + token, (here * tokens + token) * gate_width);
                            let (dy, sent) = (&dy[row * width..][..width], &sent[sample * width..][..width]);
                            let carried = &mut carried[here * width..][..width];
                            match cell {
                                RnnCell::Lstm => {
                                    let [input, forget, candidate, output, cell] = parts(kept, row * kept_width, width);
                                    let earlier = if token == 0 {
                                        &zeros[..width]
                                    } else {
                                        &kept[row * kept_width - width..][..width]
                                    };
                                    let d = parts_mut::<4>(d_gates, at, width);
                                    for j in 0..width {
                                        let (dh, squashed) = (dy[j] + sent[j], tanh(fused, cell[j]));
                                        let dc = carried[j] + dh * output[j] * (1.0 - squashed * squashed);
                                        d[0][j] = dc * candidate[j] * input[j] * (1.0 - input[j]);
                                        d[1][j] = dc * earlier[j] * forget[j] * (1.0 - forget[j]);
                                        d[2][j] = dc * input[j] * (1.0 - candidate[j] * candidate[j]);
                                        d[3][j] = dh * squashed * output[j] * (1.0 - output[j]);
                                        carried[j] = dc * forget[j];
                                    }
                                    if !d_hidden.is_empty() {
                                        d_hidden[at..][..gate_width].copy_from_slice(&d_gates[at..][..gate_width]);
                                    }
                                }
                                RnnCell::Gru => {
                                    let [reset, update, candidate, recalled] = parts(kept, row * kept_width, width);
                                    let (earlier, d) =
                                        (&before[row * width..][..width], parts_mut::<3>(d_gates, at, width));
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
                )
            },
        );
        if token > 0 {
            let of_state = if d_hidden.is_empty() { &*d_gates } else { &*d_hidden };
            weight.multiply(cpu, at_token(of_state, recurrence, gate_width, token), None, &mut through);
        }
    }
}
