//! The log-mel spectrogram: torchaudio's `MelSpectrogram` with its defaults, and the logarithm of that plus `FLOOR`.

use std::sync::Arc;

use rustfft::num_complex::Complex;
use rustfft::{Fft, FftPlannerScalar};

use crate::data::transform::reflect;
use crate::spec::LogMel;

const FLOOR: f32 = 1e-6;

/// A Hann window, a Fourier transform, and a triangle over its frequencies for each band.
pub struct MelFilters {
    window: Vec<f32>,
    hop: usize,
    fourier: Arc<dyn Fft<f32>>,
    /// Each band has its first frequency, and the weights from there on.
    bands: Vec<(usize, Vec<f32>)>,
}

impl MelFilters {
    pub fn new(log_mel: LogMel, rate: usize) -> Self {
        let [len, hop, size] = log_mel.lengths(rate);
        let hann = |at: usize| (0.5 - 0.5 * libm::cos(std::f64::consts::TAU * at as f64 / len as f64)) as f32;
        let window =
            (0..size).map(|at| at.checked_sub((size - len) / 2).filter(|&at| at < len).map_or(0.0, hann)).collect();
        let spacing = rate as f64 / size as f64;
        let band = |corners: &[f64]| {
            let (first, last) = ((corners[0] / spacing) as usize, ((corners[2] / spacing) as usize).min(size / 2));
            let weight = |hertz: f64| {
                let (rising, falling) = (
                    (hertz - corners[0]) / (corners[1] - corners[0]),
                    (corners[2] - hertz) / (corners[2] - corners[1]),
                );
                rising.min(falling).max(0.0) as f32
            };
            (first, (first..=last).map(|bin| weight(bin as f64 * spacing)).collect())
        };
        // Vector instructions would round differently from machine to machine, and so change a trial's id.
        let fourier = FftPlannerScalar::new().plan_fft_forward(size);
        Self { window, hop, fourier, bands: log_mel.corners(rate).windows(3).map(band).collect() }
    }

    /// Returns the bands of one frame after another. Frames are centred on their times, with the sound's ends mirrored.
    pub fn apply(&self, sound: &[f32]) -> Vec<f32> {
        let (mut all, mut frame) = (Vec::new(), vec![Complex::default(); self.window.len()]);
        for centre in (0..=sound.len()).step_by(self.hop) {
            let times = centre.cast_signed() - (frame.len() / 2).cast_signed()..;
            for ((to, weight), time) in frame.iter_mut().zip(&self.window).zip(times) {
                *to = Complex::from(weight * sound[reflect(time, sound.len())]);
            }
            self.fourier.process(&mut frame);
            let power = |(first, weights): &(usize, Vec<f32>)| {
                weights.iter().zip(&frame[*first..]).map(|(weight, own)| weight * own.norm_sqr()).sum::<f32>()
            };
            all.extend(self.bands.iter().map(|band| libm::logf(power(band) + FLOOR)));
        }
        all
    }
}
