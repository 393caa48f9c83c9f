//! The norms, without their bias. They differ only in what they average over.

use burn::tensor::Tensor;

use super::flat_tensor::{Flat, add_row, flat};

/// Which elements share a mean.
#[derive(Clone, Copy)]
pub enum Over {
    Batch,
    Row { centered: bool },
    Groups { samples: usize, groups: usize },
}

impl Over {
    /// Reshapes to `[sets, positions, groups, channels of a group]`. A mean is over axes 1 and 3.
    fn arrange(self, x: &Flat, channels: usize) -> Tensor<4> {
        let rows = x.dims()[0] / channels;
        x.clone().reshape(match self {
            Over::Batch => [1, rows, channels, 1],
            Over::Row { .. } => [rows, 1, 1, channels],
            Over::Groups { samples, groups } => [samples, rows / samples, groups, channels / groups],
        })
    }

    fn center(self, x: &Tensor<4>) -> Tensor<4> {
        if let Over::Row { centered: false } = self { mean(x.zeros_like()) } else { exact_mean(x) }
    }

    /// The shape of the saved means, and of the deviations. Group-norm repeats them for each channel.
    fn kept(self, x: &Tensor<4>) -> [usize; 4] {
        let [sets, _, groups, channels] = x.dims();
        [sets, 1, groups, if let Over::Groups { .. } = self { channels } else { 1 }]
    }
}

fn mean(x: Tensor<4>) -> Tensor<4> {
    x.mean_dim(1).mean_dim(3)
}

/// A long sum in f32 loses digits of a large mean, which the mean of what is left around it brings back.
fn exact_mean(x: &Tensor<4>) -> Tensor<4> {
    let rough = mean(x.clone());
    mean(x.clone() - rough.clone()) + rough
}

fn per_channel(values: &Flat, like: &Tensor<4>) -> Tensor<4> {
    values.clone().reshape([1, 1, like.dims()[2], like.dims()[3]])
}

fn reciprocal_deviation(variance: Tensor<4>, eps: f64) -> Tensor<4> {
    (variance + eps).sqrt().recip()
}

/// The result, the statistics, and the mean and the variance that went into them.
pub fn forward(over: Over, x: &Flat, weight: &Flat, eps: f64) -> (Flat, Flat, [Flat; 2]) {
    let x = over.arrange(x, weight.dims()[0]);
    let center = over.center(&x);
    let variance = mean((x.clone() - center.clone()).square());
    let scale = reciprocal_deviation(variance.clone(), eps);
    let stats = [&center, &scale].map(|part| flat(part.clone().expand(over.kept(&x))));
    let y = (x.clone() - center.clone()) * scale * per_channel(weight, &x);
    (flat(y), Tensor::cat(stats.into(), 0), [flat(center), flat(variance)])
}

/// The running mean and variance after a batch of `rows`.
pub fn running(before: [&Flat; 2], [mean, variance]: [Flat; 2], rows: usize, momentum: f64) -> [Flat; 2] {
    let unbiased = variance * (rows as f64 / (rows - 1).max(1) as f64);
    [(before[0], mean), (before[1], unbiased)]
        .map(|(running, batch)| running.clone() * (1.0 - momentum) + batch * momentum)
}

/// The mean and the variance of each column.
pub fn moments(x: &Flat, channels: usize) -> Vec<Flat> {
    let x = Over::Batch.arrange(x, channels);
    let center = exact_mean(&x);
    vec![flat(center.clone()), flat(mean((x - center).square()))]
}

/// Normalises each column to a mean of 0 and a variance of 1.
pub fn unit(x: &Flat, mean: &Flat, variance: &Flat, eps: f64) -> Flat {
    fixed(&add_row(x, &-mean.clone()), &mean.ones_like(), variance, eps)
}

/// Applies batch-norm with a given variance to values whose mean has already been subtracted.
pub fn fixed(x: &Flat, weight: &Flat, variance: &Flat, eps: f64) -> Flat {
    let x = Over::Batch.arrange(x, weight.dims()[0]);
    flat(x.clone() * reciprocal_deviation(per_channel(variance, &x), eps) * per_channel(weight, &x))
}

pub fn gradient(over: Over, [x, dy, weight, stats]: [&Flat; 4]) -> Vec<Flat> {
    let ([x, dy], count) = ([x, dy].map(|values| over.arrange(values, weight.dims()[0])), stats.dims()[0] / 2);
    let [center, scale] = [0, count].map(|first| stats.clone().narrow(0, first, count).reshape(over.kept(&x)));
    let (d_unit, unit) = (dy.clone() * per_channel(weight, &x), (x - center) * scale.clone());
    let dx = (d_unit.clone() - over.center(&d_unit) - unit.clone() * mean(d_unit * unit.clone())) * scale;
    let total = |terms: Tensor<4>| {
        flat(if let Over::Groups { .. } = over { terms.sum_dim(1) } else { terms.sum_dim(1).sum_dim(0) })
    };
    vec![flat(dx), total(dy.clone() * unit), total(dy)]
}
