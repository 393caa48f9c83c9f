//! What is subtracted from each channel, and what the difference is divided by.

use super::split::Split;
use crate::diagnostic::{Code, Diagnostic, Result, plural};
use crate::spec::{Located, Normalize, Shape};

pub struct Normalizer {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    /// The mean and the reciprocal deviation for each element of a sample, so that the loop over it vectorises.
    pub per_element: [Vec<f32>; 2],
}

impl Normalizer {
    pub fn check(normalize: &Located<Normalize>, shape: Shape) -> Result<()> {
        let Normalize::Fixed { mean, std } = &normalize.value else { return Ok(()) };
        match [mean.len(), std.len()].into_iter().find(|&count| count != 1 && count != shape.channels()) {
            Some(count) => {
                let (given, needed) = (plural(count, "value"), plural(shape.channels(), "channel"));
                Err(Diagnostic::error(Code::DataMismatch, format!("this gives {given} for {needed}"))
                    .at(&normalize.span))
            }
            None => Ok(()),
        }
    }

    pub fn fit(normalize: &Normalize, train: &Split) -> Self {
        let shape = train.shape();
        let for_each_channel =
            |values: &[f64]| values.iter().cycle().take(shape.channels()).map(|&value| value as f32).collect();
        let (mean, std): (Vec<f32>, Vec<f32>) = match normalize {
            Normalize::None => (for_each_channel(&[0.0]), for_each_channel(&[1.0])),
            Normalize::Fixed { mean, std } => (for_each_channel(mean), for_each_channel(std)),
            Normalize::Standardize => moments(train),
        };
        let scale: Vec<_> = std.iter().map(|std| 1.0 / std).collect();
        Self { per_element: [&mean, &scale].map(|values| values.repeat(shape.positions())), mean, std }
    }

    #[inline(always)]
    pub fn apply(&self, sample: &mut [f32]) {
        let [mean, scale] = &self.per_element;
        for ((value, mean), scale) in sample.iter_mut().zip(mean).zip(scale) {
            *value = (*value - mean) * scale;
        }
    }
}

/// Each channel's mean and standard deviation. A constant channel is divided by 1.
fn moments(split: &Split) -> (Vec<f32>, Vec<f32>) {
    let (shape, channels) = (split.shape(), split.shape().channels());
    let mut sample = vec![0.0; shape.elements()];
    // Sums around a value of the channel itself do not cancel, and are exactly zero for a constant channel.
    split.write_raw(0, &mut sample);
    let pivot = sample[..channels].repeat(shape.positions());
    let (mut sums, mut squares) = (vec![0.0; sample.len()], vec![0.0; sample.len()]);
    for position in 0..split.len() {
        split.write_raw(position, &mut sample);
        for (((sum, square), &value), &pivot) in sums.iter_mut().zip(&mut squares).zip(&sample).zip(&pivot) {
            let offset = f64::from(value) - f64::from(pivot);
            *sum += offset;
            *square += offset * offset;
        }
    }
    let count = (split.len() * shape.positions()) as f64;
    let of_channel = |channel: usize| {
        let [offset, square] =
            [&sums, &squares].map(|sums| sums[channel..].iter().step_by(channels).sum::<f64>() / count);
        let std = (square - offset * offset).sqrt() as f32;
        ((f64::from(pivot[channel]) + offset) as f32, if std.is_normal() { std } else { 1.0 })
    };
    (0..channels).map(of_channel).unzip()
}
