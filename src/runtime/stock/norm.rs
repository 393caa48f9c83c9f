//! Batch-norm and layer-norm, without their bias. They differ only in the axis that they average over.

use burn::tensor::Tensor;

use super::{Flat, flat, rows};

pub const ACROSS_ROWS: usize = 0;
pub const ALONG_A_ROW: usize = 1;

fn moments(x: &Tensor<2>, axis: usize) -> (Tensor<2>, Tensor<2>) {
    let mean = x.clone().mean_dim(axis);
    (mean.clone(), (x.clone() - mean).square().mean_dim(axis))
}

/// The result, and the means followed by the reciprocal standard deviations.
fn normalize(x: Tensor<2>, weight: &Flat, eps: f64, mean: Tensor<2>, variance: Tensor<2>) -> (Flat, Flat) {
    let scale = (variance + eps).sqrt().recip();
    let y = (x - mean.clone()) * scale.clone() * weight.clone().unsqueeze();
    (flat(y), Tensor::cat(vec![flat(mean), flat(scale)], 0))
}

/// The result, the statistics, and the new running mean and variance.
pub fn batch(x: &Flat, weight: &Flat, eps: f64, momentum: f64, running: [&Flat; 2]) -> (Flat, Flat, [Flat; 2]) {
    let x = rows(x, weight.dims()[0]);
    let count = x.dims()[0];
    let (mean, variance) = moments(&x, ACROSS_ROWS);
    let blend = |running: &Flat, batch: Tensor<2>| running.clone() * (1.0 - momentum) + flat(batch) * momentum;
    let unbiased = variance.clone() * (count as f64 / (count - 1).max(1) as f64);
    let running = [blend(running[0], mean.clone()), blend(running[1], unbiased)];
    let (y, stats) = normalize(x, weight, eps, mean, variance);
    (y, stats, running)
}

pub fn fixed(x: &Flat, weight: &Flat, eps: f64, mean: &Flat, variance: &Flat) -> Flat {
    normalize(rows(x, weight.dims()[0]), weight, eps, mean.clone().unsqueeze(), variance.clone().unsqueeze()).0
}

pub fn layer(x: &Flat, weight: &Flat, eps: f64) -> (Flat, Flat) {
    let x = rows(x, weight.dims()[0]);
    let (mean, variance) = moments(&x, ALONG_A_ROW);
    normalize(x, weight, eps, mean, variance)
}

pub fn gradient(axis: usize, x: &Flat, dy: &Flat, weight: &Flat, stats: &Flat) -> Vec<Flat> {
    let (width, count) = (weight.dims()[0], stats.dims()[0] / 2);
    let [mean, scale] = [0, count].map(|first| stats.clone().narrow(0, first, count).unsqueeze_dim::<2>(axis));
    let (unit, dy) = ((rows(x, width) - mean) * scale.clone(), rows(dy, width));
    let d_unit = dy.clone() * weight.clone().unsqueeze();
    let dx = (d_unit.clone() - d_unit.clone().mean_dim(axis) - unit.clone() * (d_unit * unit.clone()).mean_dim(axis))
        * scale;
    vec![flat(dx), flat((dy.clone() * unit).sum_dim(0)), flat(dy.sum_dim(0))]
}
