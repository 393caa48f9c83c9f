//! Operations on each element or each row, and their derivatives.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use burn::tensor::{Tensor, activation};

use super::flat_tensor::Flat;
use crate::spec::Activation;

pub fn activate(kind: Activation, x: Flat) -> Flat {
    match kind {
        Activation::Relu => activation::relu(x),
        Activation::LeakyRelu(slope) => activation::leaky_relu(x, slope.into()),
        Activation::Gelu => x.clone() * normal_cdf(x),
        Activation::Silu => activation::silu(x),
        Activation::Tanh => x.tanh(),
        Activation::Sigmoid => activation::sigmoid(x),
    }
}

fn normal_cdf(x: Flat) -> Flat {
    ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5
}

/// The derivative, from the output or the input as [`Activation::gradient_reads_output`] says.
pub fn slope(kind: Activation, kept: Flat) -> Flat {
    match kind {
        Activation::Relu => kept.greater_elem(0.0).float(),
        Activation::LeakyRelu(slope) => kept.ones_like().mask_fill(kept.lower_equal_elem(0.0), slope),
        Activation::Gelu => normal_cdf(kept.clone()) + kept.clone() * (kept.square() * -0.5).exp() / TAU.sqrt(),
        Activation::Silu => {
            let gate = activation::sigmoid(kept.clone());
            gate.clone() * (kept * (-gate + 1.0) + 1.0)
        }
        Activation::Tanh => -kept.square() + 1.0,
        Activation::Sigmoid => kept.clone() * (-kept + 1.0),
    }
}

/// The input gradient of a softmax along the last axis.
pub fn softmax_gradient<const D: usize>(y: Tensor<D>, dy: Tensor<D>) -> Tensor<D> {
    y.clone() * (dy.clone() - (y * dy).sum_dim(D - 1))
}

pub fn sum_neighbours(x: Tensor<2>, before: usize, after: usize) -> Flat {
    let [rows, width] = x.dims();
    let (before, after) = (before.min(width), after.min(width));
    let padded =
        Tensor::zeros([rows, before + width + after], &x.device()).slice_assign([0..rows, before..before + width], x);
    let shifted = |by: usize| super::flat(padded.clone().narrow(1, by, width));
    (1..=before + after).fold(shifted(0), |sum, by| sum + shifted(by))
}
