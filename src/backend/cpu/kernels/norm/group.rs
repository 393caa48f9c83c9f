//! Group-norm, which normalises each group of one sample's channels over all of its positions.

use super::{NormGradients, ScaleShift};
use crate::backend::cpu::kernels::Cpu;
use crate::backend::cpu::kernels::reduce::accumulate;

/// For each channel, the mean over its group of `sums`, which are sums over `positions` rows.
fn group_means(sums: impl Iterator<Item = f32>, channels: usize, groups: usize, positions: usize) -> Vec<f32> {
    let (sums, size) = (sums.map(f64::from).collect::<Vec<_>>(), channels / groups);
    let mean = |group: &[f64]| (group.iter().sum::<f64>() / (size * positions) as f64) as f32;
    sums.chunks_exact(size).flat_map(|group| std::iter::repeat_n(mean(group), size)).collect()
}

/// `stats` gets, for each sample, each channel's mean and then each channel's reciprocal standard deviation.
pub fn forward(cpu: &Cpu, affine: ScaleShift, groups: usize, x: &[f32], y: &mut [f32], stats: &mut [f32]) {
    let channels = affine.weight.len();
    let samples = stats.len() / (2 * channels);
    let (size, positions) = (x.len() / samples, x.len() / samples / channels);
    cpu.split(
        samples,
        3 * size,
        [y, stats],
        #[inline(always)]
        |range, [y, stats]| {
            for ((sample, y), stats) in range.zip(y.chunks_exact_mut(size)).zip(stats.chunks_exact_mut(2 * channels)) {
                let (rows, mut sums) = (x[sample * size..][..size].chunks_exact(channels), vec![0.0; channels]);
                rows.clone().for_each(|row| accumulate(&mut sums, row));
                let means = group_means(sums.iter().copied(), channels, groups, positions);
                sums.fill(0.0);
                for row in rows.clone() {
                    for ((sum, x), mean) in sums.iter_mut().zip(row).zip(&means) {
                        *sum += (x - mean) * (x - mean);
                    }
                }
                let mut scales = group_means(sums.into_iter(), channels, groups, positions);
                scales.iter_mut().for_each(|variance| *variance = 1.0 / (*variance + affine.eps as f32).sqrt());

                let (mean, scale, bias) = (&means[..channels], &scales[..channels], &affine.bias[..channels]);
                for (y, x) in y.chunks_exact_mut(channels).zip(rows) {
                    for c in 0..channels {
                        y[c] = (x[c] - mean[c]) * scale[c] * affine.weight[c] + bias[c];
                    }
                }
                stats.copy_from_slice(&[means, scales].concat());
            }
        },
    );
}

/// The gradients of the scale and the shift are given for each sample, to be summed afterwards.
pub fn gradient(cpu: &Cpu, groups: usize, [x, dy, weight, stats]: [&[f32]; 4], gradients: NormGradients) {
    let channels = weight.len();
    let samples = stats.len() / (2 * channels);
    let (size, positions) = (x.len() / samples, x.len() / samples / channels);
    cpu.split(
        samples,
        4 * size,
        gradients,
        #[inline(always)]
        |range, [dx, d_weight, d_bias]| {
            for (here, sample) in range.enumerate() {
                let (mean, scale) =
                    (&stats[2 * sample * channels..][..channels], &stats[(2 * sample + 1) * channels..][..channels]);
                let rows =
                    x[sample * size..][..size].chunks_exact(channels).zip(dy[sample * size..].chunks_exact(channels));
                let (products, sums) =
                    (&mut d_weight[here * channels..][..channels], &mut d_bias[here * channels..][..channels]);
                products.fill(0.0);
                sums.fill(0.0);
                for (x, dy) in rows.clone() {
                    for c in 0..channels {
                        products[c] += dy[c] * (x[c] - mean[c]) * scale[c];
                        sums[c] += dy[c];
                    }
                }
                let weighted = |sums: &[f32]| {
                    group_means(sums.iter().zip(weight).map(|(sum, weight)| sum * weight), channels, groups, positions)
                };
                let (slope, shift) = (&weighted(products)[..channels], &weighted(sums)[..channels]);
                for (dx, (x, dy)) in dx[here * size..].chunks_exact_mut(channels).zip(rows) {
                    for c in 0..channels {
                        dx[c] = scale[c] * (dy[c] * weight[c] - shift[c] - (x[c] - mean[c]) * scale[c] * slope[c]);
                    }
                }
            }
        },
    );
}
