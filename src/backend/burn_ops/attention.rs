//! Scaled dot-product attention, on tensors of `[N, heads, T, …]`.

use burn::tensor::activation::softmax;
use burn::tensor::{Bool, Int, Tensor};

use super::flat_tensor::{Flat, flat};
use super::pointwise::softmax_gradient;
use crate::spec::Attention;

/// Reshapes `[N, T, parts · D]` to `[N, parts · heads, T, D / heads]`.
fn split_heads(attention: &Attention, x: &Flat, parts: usize) -> Tensor<4> {
    let samples = x.dims()[0] / (attention.tokens * parts * attention.width);
    x.clone().reshape([samples, attention.tokens, parts * attention.heads, attention.head_width()]).swap_dims(1, 2)
}

fn join_heads(x: Tensor<4>) -> Flat {
    flat(x.swap_dims(1, 2))
}

fn queries_keys_values(attention: &Attention, qkv: &Flat) -> [Tensor<4>; 3] {
    let all = split_heads(attention, qkv, 3);
    [0, 1, 2].map(|part| all.clone().narrow(1, part * attention.heads, attention.heads))
}

fn masked(scores: Tensor<4>, mask: Option<&Flat>) -> Tensor<4> {
    let dims = scores.dims();
    mask.map_or(scores.clone(), |mask| scores * mask.clone().reshape(dims))
}

fn probabilities(attention: &Attention, qkv: &Flat, [lengths, seen]: [Option<&Flat>; 2]) -> Tensor<4> {
    let [queries, keys, _] = queries_keys_values(attention, qkv);
    let mut scores = queries.matmul(keys.transpose()) * attention.scale();
    if attention.causal {
        let future = Tensor::<2, Bool>::tril_mask([attention.tokens; 2], 0, &qkv.device()).expand(scores.dims());
        scores = scores.mask_fill(future, f32::NEG_INFINITY);
    }
    if let Some(lengths) = lengths {
        let (dims, tokens) = (scores.dims(), attention.tokens);
        let keys = Tensor::<1, Int>::arange(0..tokens as i64, &qkv.device()).float().reshape([1, 1, 1, tokens]);
        let is_padding = keys.expand(dims).greater_equal(lengths.clone().reshape([dims[0], 1, 1, 1]).expand(dims));
        scores = scores.mask_fill(is_padding, f32::NEG_INFINITY);
    }
    match seen {
        Some(seen) => {
            let (dims, tokens) = (scores.dims(), attention.tokens);
            let seen = seen.clone().reshape([seen.dims()[0] / (tokens * tokens), 1, tokens, tokens]);
            let scores = scores.mask_fill(seen.expand(dims).equal_elem(0.0), f32::NEG_INFINITY);
            // As in PyTorch, a query that sees no key gives zeros.
            let is_blind = scores.clone().detach().max_dim(3).equal_elem(f32::NEG_INFINITY).expand(dims);
            softmax(scores.mask_fill(is_blind.clone(), 0.0), 3).mask_fill(is_blind, 0.0)
        }
        None => softmax(scores, 3),
    }
}

/// `mask` is that of dropout.
pub fn forward(attention: &Attention, qkv: &Flat, keys_seen: [Option<&Flat>; 2], mask: Option<&Flat>) -> Flat {
    let [.., values] = queries_keys_values(attention, qkv);
    join_heads(masked(probabilities(attention, qkv, keys_seen), mask).matmul(values))
}

pub fn gradient(
    attention: &Attention,
    [qkv, dy]: [&Flat; 2],
    keys_seen: [Option<&Flat>; 2],
    mask: Option<&Flat>,
) -> Flat {
    let [queries, keys, values] = queries_keys_values(attention, qkv);
    let (dy, probabilities) = (split_heads(attention, dy, 1), probabilities(attention, qkv, keys_seen));
    let d_values = masked(probabilities.clone(), mask).transpose().matmul(dy.clone());
    let d_scores = softmax_gradient(probabilities, masked(dy.matmul(values.transpose()), mask)) * attention.scale();
    join_heads(Tensor::cat(vec![d_scores.clone().matmul(keys), d_scores.transpose().matmul(queries), d_values], 1))
}
