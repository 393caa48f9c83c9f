//! Normalisation: the mean and the standard deviation of each channel, fitted on the training split.

use rayon::ThreadPool;
use rayon::prelude::*;

use crate::data::files::cache;
use crate::data::split::Split;
use crate::diagnostic::{Code, Diagnostic, Result, plural};
use crate::spec::{Located, Normalize, Shape};

/// Where samples must be decoded or transformed, the statistics come from this many pixels, or `LEAST_IMAGES` images.
const PIXELS: usize = 1 << 26;
const LEAST_IMAGES: usize = 1000;
/// One loop normalises about this many values.
const RUN: usize = 512;

/// A normalizer subtracts each channel's mean from a sample, and divides by the channel's standard deviation.
#[derive(Clone)]
pub struct Normalizer {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    /// These repeat the means and the reciprocal deviations, so that the loop vectorises.
    runs: [Vec<f32>; 2],
}

impl Normalizer {
    pub fn check(normalize: &Located<Normalize>, shape: Shape) -> Result<()> {
        let Normalize::Fixed { mean, std } = &normalize.value else { return Ok(()) };
        let message = match [mean.len(), std.len()].into_iter().find(|&count| count != 1 && count != shape.channels()) {
            _ if shape.vocabulary().is_some() => "token ids cannot be normalised".into(),
            Some(count) => format!("this gives {} for {}", plural(count, "value"), plural(shape.channels(), "channel")),
            None => return Ok(()),
        };
        Err(Diagnostic::error(Code::DataMismatch, message).at(&normalize.span))
    }

    pub fn fit(normalize: &Normalize, train: &Split, pool: &ThreadPool) -> Result<Self, String> {
        let shape = train.source().shape;
        let for_each_channel =
            |values: &[f64]| values.iter().cycle().take(shape.channels()).map(|&value| value as f32).collect();
        let (mean, std): (Vec<f32>, Vec<f32>) = match normalize {
            Normalize::Fixed { mean, std } => (for_each_channel(mean), for_each_channel(std)),
            Normalize::Standardize if shape.vocabulary().is_none() => moments(train, pool)?,
            _ => (for_each_channel(&[0.0]), for_each_channel(&[1.0])),
        };
        Ok(Self::new(mean, std))
    }

    pub fn new(mean: Vec<f32>, std: Vec<f32>) -> Self {
        let scale: Vec<_> = std.iter().map(|std| 1.0 / std).collect();
        Self { runs: [&mean, &scale].map(|values| values.repeat(RUN.div_ceil(mean.len()))), mean, std }
    }

    /// Returns the mean and the reciprocal deviation for each of a sample's `elements`.
    #[cfg(feature = "cuda")]
    pub fn per_element(&self, elements: usize) -> [Vec<f32>; 2] {
        self.runs.each_ref().map(|run| run.iter().copied().cycle().take(elements).collect())
    }

    #[inline(always)]
    pub fn apply(&self, sample: &mut [f32]) {
        let [mean, scale] = &self.runs;
        for run in sample.chunks_mut(mean.len()) {
            for ((value, mean), scale) in run.iter_mut().zip(mean).zip(scale) {
                *value = (*value - mean) * scale;
            }
        }
    }
}

/// Sums offsets from a value of each channel itself, so the sums do not cancel, and are exactly zero for a constant
/// channel. There is one sum for each element of `pivot`, which has whole pixels.
struct Sums {
    pivot: Vec<f32>,
    sums: Vec<f64>,
    squares: Vec<f64>,
    values: usize,
}

impl Sums {
    fn around(pivot: Vec<f32>) -> Self {
        Self { sums: vec![0.0; pivot.len()], squares: vec![0.0; pivot.len()], pivot, values: 0 }
    }

    fn add(&mut self, sample: &[f32]) {
        self.values += sample.len();
        for run in sample.chunks(self.pivot.len()) {
            for (((sum, square), &value), &pivot) in
                self.sums.iter_mut().zip(&mut self.squares).zip(run).zip(&self.pivot)
            {
                let offset = f64::from(value) - f64::from(pivot);
                *sum += offset;
                *square += offset * offset;
            }
        }
    }

    /// Returns each channel's mean and standard deviation. A constant channel is divided by 1.
    fn moments(all: &[Self], channels: usize) -> (Vec<f32>, Vec<f32>) {
        let count = (all.iter().map(|one| one.values).sum::<usize>() / channels) as f64;
        let of_channel = |channel: usize| {
            let mean = |of: fn(&Self) -> &[f64]| {
                all.iter().flat_map(|one| of(one)[channel..].iter().step_by(channels)).sum::<f64>() / count
            };
            let (offset, square) = (mean(|one| &one.sums), mean(|one| &one.squares));
            let std = (square - offset * offset).sqrt() as f32;
            ((f64::from(all[0].pivot[channel]) + offset) as f32, if std.is_normal() { std } else { 1.0 })
        };
        (0..channels).map(of_channel).unzip()
    }
}

pub fn moments(split: &Split, pool: &ThreadPool) -> Result<(Vec<f32>, Vec<f32>), String> {
    let (shape, channels) = (split.source().shape, split.source().shape.channels());
    if split.source().is_plain() {
        let mut sample = vec![0.0; shape.elements()];
        split.source().write(split.member(0) as usize, &mut sample);
        let mut sums = Sums::around(sample[..channels].repeat(shape.positions()));
        for position in 0..split.len() {
            split.source().write(split.member(position) as usize, &mut sample);
            sums.add(&sample);
        }
        return Ok(Sums::moments(&[sums], channels));
    }
    let recalled = cache::recall("statistics", split.digest());
    if let Some(known) = recalled.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
        return Ok(known);
    }

    let pixels: usize = (0..split.len()).map(|position| split.size(position).iter().product::<usize>()).sum();
    let count = (PIXELS / (pixels / split.len())).max(LEAST_IMAGES).min(split.len());
    let pivot = split.picture(0)?.into_floats().values[..channels].repeat(RUN.div_ceil(channels));
    // The parts follow from the count alone, so the threads have no say in the order of the sums.
    const PARTS: usize = 64;
    let part = |part: usize| {
        let mut sums = Sums::around(pivot.clone());
        for index in part * count / PARTS..(part + 1) * count / PARTS {
            sums.add(&split.picture(index * split.len() / count)?.into_floats().values);
        }
        Ok(sums)
    };
    let sums = pool.install(|| (0..PARTS).into_par_iter().map(part).collect::<Result<Vec<_>, String>>())?;
    let moments = Sums::moments(&sums, channels);
    cache::remember("statistics", split.digest(), serde_json::json!(moments).to_string().as_bytes());
    Ok(moments)
}
