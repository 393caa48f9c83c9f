//! Scaled dot-product attention, one sample to a task.
//!
//! `qkv` is `[N, T, 3D]`, the output `[N, T, D]`, and the probabilities and the dropout mask `[N, heads, T, T]`.

use super::cpu::Cpu;
use super::math;
use super::matmul::matmul_here;
use super::pack::Matrix;
use super::scratch::Scratch;
use crate::spec::Attention;

/// One head's queries, keys and values in one sample's projection.
fn head_of<'a>(attention: &Attention, qkv: &'a [f32], head: usize) -> [Matrix<'a>; 3] {
    let (width, head_width) = (attention.width, attention.head_width());
    [0, 1, 2]
        .map(|part| Matrix::strided(&qkv[part * width + head * head_width..], attention.tokens, head_width, 3 * width))
}

/// The probabilities as the values see them: after dropout, if there is any.
#[inline(always)]
fn dropped<'a>(probabilities: &'a [f32], mask: Option<&[f32]>, buffer: &'a mut [f32]) -> &'a [f32] {
    let Some(mask) = mask else { return probabilities };
    for ((kept, probability), mask) in buffer.iter_mut().zip(probabilities).zip(mask) {
        *kept = probability * mask;
    }
    buffer
}

pub fn forward(cpu: &Cpu, attention: &Attention, qkv: &[f32], mask: Option<&[f32]>, outputs: [&mut [f32]; 2]) {
    let &Attention { tokens, width, heads, causal } = attention;
    let (size, square) = (tokens * width, tokens * tokens);
    cpu.split(
        qkv.len() / (3 * size),
        square * width,
        outputs,
        #[inline(always)]
        |samples, [y, probabilities]| {
            let mut buffer = Scratch::new(square);
            let outputs = y.chunks_exact_mut(size).zip(probabilities.chunks_exact_mut(heads * square));
            for (sample, (y, probabilities)) in samples.zip(outputs) {
                for (head, probabilities) in probabilities.chunks_exact_mut(square).enumerate() {
                    let [queries, keys, values] = head_of(attention, &qkv[sample * 3 * size..], head);
                    matmul_here(cpu.unit, queries, keys.transpose(), probabilities, tokens);
                    for (token, row) in probabilities.chunks_exact_mut(tokens).enumerate() {
                        let (seen, future) = row.split_at_mut(if causal { token + 1 } else { tokens });
                        math::softmax(seen, attention.scale());
                        future.fill(0.0);
                    }
                    let mask = mask.map(|mask| &mask[(sample * heads + head) * square..]);
                    let weights = Matrix::new(dropped(probabilities, mask, &mut buffer), tokens);
                    matmul_here(cpu.unit, weights, values, &mut y[head * attention.head_width()..], width);
                }
            }
        },
    );
}

pub fn gradient(cpu: &Cpu, attention: &Attention, inputs: [&[f32]; 3], mask: Option<&[f32]>, d_qkv: &mut [f32]) {
    let [qkv, probabilities, dy] = inputs;
    let &Attention { tokens, width, heads, .. } = attention;
    let (size, square, head_width) = (tokens * width, tokens * tokens, attention.head_width());
    cpu.split(
        dy.len() / size,
        square * width,
        [d_qkv],
        #[inline(always)]
        |samples, [d_qkv]| {
            let mut buffer = Scratch::new(square);
            for (sample, d_qkv) in samples.zip(d_qkv.chunks_exact_mut(3 * size)) {
                for head in 0..heads {
                    let [queries, keys, values] = head_of(attention, &qkv[sample * 3 * size..], head);
                    let [d_queries, d_keys, d_values] = [0, 1, 2].map(|part| part * width + head * head_width);
                    let dy = Matrix::strided(&dy[sample * size + head * head_width..], tokens, head_width, width);
                    let probabilities = &probabilities[(sample * heads + head) * square..][..square];
                    let mask = mask.map(|mask| &mask[(sample * heads + head) * square..]);

                    let weights = Matrix::new(dropped(probabilities, mask, &mut buffer), tokens);
                    matmul_here(cpu.unit, weights.transpose(), dy, &mut d_qkv[d_values..], 3 * width);
                    matmul_here(cpu.unit, dy, values.transpose(), &mut buffer, tokens);
                    for (gradient, mask) in buffer.iter_mut().zip(mask.unwrap_or_default()) {
                        *gradient *= mask;
                    }
                    for (gradient, row) in buffer.chunks_exact_mut(tokens).zip(probabilities.chunks_exact(tokens)) {
                        math::softmax_gradient(row, gradient, attention.scale());
                    }
                    let d_scores = Matrix::new(&buffer, tokens);
                    matmul_here(cpu.unit, d_scores, keys, &mut d_qkv[d_queries..], 3 * width);
                    matmul_here(cpu.unit, d_scores.transpose(), queries, &mut d_qkv[d_keys..], 3 * width);
                }
            }
        },
    );
}
