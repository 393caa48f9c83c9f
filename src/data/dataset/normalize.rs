//! Normalisation: the mean and the standard deviation of each channel, fitted on the training split.

use rayon::ThreadPool;
use rayon::prelude::*;

use crate::data::files::cache;
use crate::data::split::Split;
use crate::data::split::samples::Samples;
use crate::diagnostic::{Code, Diagnostic, Result, plural};
use crate::record::TargetScaling;
use crate::spec::{Located, NamedInput, Normalize, Shape};

/// Where samples must be decoded or transformed, the statistics come from this many pixels, or `LEAST_IMAGES` images.
const PIXELS: usize = 1 << 26;
const LEAST_IMAGES: usize = 1000;
/// The statistics of targets that are images come from this many.
const TARGET_IMAGES: usize = 100;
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
            Normalize::Standardize if !train.source().inputs.is_empty() => {
                of_inputs(&train.source().inputs, moments(train, pool)?)
            }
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

    /// Returns each channel's mean and standard deviation.
    fn moments(all: &[Self], channels: usize) -> (Vec<f32>, Vec<f32>) {
        let count = (all.iter().map(|one| one.values).sum::<usize>() / channels) as f64;
        let of_channel = |channel: usize| {
            let mean = |of: fn(&Self) -> &[f64]| {
                all.iter().flat_map(|one| of(one)[channel..].iter().step_by(channels)).sum::<f64>() / count
            };
            let (offset, square) = (mean(|one| &one.sums), mean(|one| &one.squares));
            ((f64::from(all[0].pivot[channel]) + offset) as f32, (square - offset * offset).max(0.0).sqrt() as f32)
        };
        (0..channels).map(of_channel).unzip()
    }
}

/// Turns the moments of each value of a sample into those of the channels of its `inputs`. Ids stay as they are.
fn of_inputs(inputs: &[NamedInput], (mut mean, mut std): (Vec<f32>, Vec<f32>)) -> (Vec<f32>, Vec<f32>) {
    for (range, input) in NamedInput::placed(inputs) {
        for channel in 0..input.shape.channels() {
            let own = || range.clone().skip(channel).step_by(input.shape.channels());
            let average = |of: &dyn Fn(usize) -> f64| own().map(of).sum::<f64>() / own().len() as f64;
            let centre = average(&|at| mean[at].into());
            let spread =
                average(&|at| f64::from(std[at]).powi(2) + (f64::from(mean[at]) - centre).powi(2)).sqrt() as f32;
            let moments =
                if input.shape.vocabulary().is_some() { (0.0, 1.0) } else { (centre as f32, divisor(spread)) };
            own().for_each(|at| (mean[at], std[at]) = moments);
        }
    }
    (mean, std)
}

/// A constant channel is divided by 1.
fn divisor(std: f32) -> f32 {
    if std.is_normal() { std } else { 1.0 }
}

/// Returns the mean and the deviation of each channel of targets that are images, from some of a `split`.
pub fn of_target_images(split: &Split, head: Option<&str>) -> Result<Option<TargetScaling>, String> {
    let (count, mut all) = (split.len().min(TARGET_IMAGES), None);
    for index in 0..count {
        let Some((picture, _)) = split.target_image(head, index * split.len() / count).transpose()? else {
            return Ok(None);
        };
        let image = picture.into_floats();
        let start = || (Sums::around(image.values[..image.channels].repeat(RUN)), image.channels);
        all.get_or_insert_with(start).0.add(&image.values);
    }
    Ok(all.map(|(sums, channels)| {
        let (mean, std) = Sums::moments(&[sums], channels);
        let (mean, std) =
            (mean.into_iter().map(f64::from).collect(), std.into_iter().map(divisor).map(f64::from).collect());
        TargetScaling { head: head.map(String::from), mean, std }
    }))
}

/// Returns each channel's mean and deviation. That of a constant channel is 1, unless it is part of a named input.
pub fn moments(split: &Split, pool: &ThreadPool) -> Result<(Vec<f32>, Vec<f32>), String> {
    let rows = split.rows_of_windows();
    let (split, source) = (rows.as_ref().unwrap_or(split), rows.as_ref().unwrap_or(split).source());
    let take = || if source.is_plain() { Ok(of_plain_samples(split)) } else { of_some_pictures(split, pool) };
    let (mean, std) = if source.is_plain() && !source.is_mapped() {
        take()
    } else {
        cache::memoized("statistics", split.digest(), take)
    }?;
    Ok((mean, std.into_iter().map(|std| if source.inputs.is_empty() { divisor(std) } else { std }).collect()))
}

fn of_plain_samples(split: &Split) -> (Vec<f32>, Vec<f32>) {
    let (shape, channels) = (split.source().shape, split.source().shape.channels());
    let mut sample = vec![0.0; shape.elements()];
    split.source().write(split.member(0) as usize, &mut sample);
    let mut sums = Sums::around(sample[..channels].repeat(shape.positions()));
    for position in 0..split.len() {
        split.source().write(split.member(position) as usize, &mut sample);
        sums.add(&sample);
    }
    Sums::moments(&[sums], channels)
}

fn of_some_pictures(split: &Split, pool: &ThreadPool) -> Result<(Vec<f32>, Vec<f32>), String> {
    let Samples { shape, inputs, .. } = split.source();
    let channels = shape.channels();
    let pixels: usize = (0..split.len()).map(|position| split.size(position).iter().product::<usize>()).sum();
    let each = if inputs.is_empty() { pixels / split.len() } else { shape.elements() };
    let count = (PIXELS / each).max(LEAST_IMAGES).min(split.len());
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
    Ok(Sums::moments(&sums, channels))
}
