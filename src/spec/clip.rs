//! How a sound file becomes a sample: its rate, its length, and its spectrogram.

use super::Shape;

/// Each sound is resampled to `rate`, mixed down to one channel, and cut or padded to `samples`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clip {
    pub rate: usize,
    pub samples: usize,
    pub log_mel: Option<LogMel>,
}

/// A log-mel spectrogram. The `window` and the `hop` are in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogMel {
    pub bands: usize,
    pub window: f64,
    pub hop: f64,
}

impl LogMel {
    /// Returns the window, the hop and the length of the Fourier transform, in samples.
    pub fn lengths(self, rate: usize) -> [usize; 3] {
        let [window, hop] = [self.window, self.hop].map(|seconds| ((seconds * rate as f64).round() as usize).max(1));
        [window, hop, window.next_power_of_two().max(2)]
    }

    /// Returns the frequencies at which each band starts, peaks and ends, on the mel scale of HTK.
    pub fn corners(self, rate: usize) -> Vec<f64> {
        let highest = 2595.0 * libm::log10(1.0 + rate as f64 / 2.0 / 700.0);
        let hertz = |mel: f64| 700.0 * (libm::pow(10.0, mel / 2595.0) - 1.0);
        (0..self.bands + 2).map(|corner| hertz(highest * corner as f64 / (self.bands + 1) as f64)).collect()
    }
}

impl Clip {
    pub fn shape(self) -> Shape {
        match self.log_mel {
            Some(log_mel) => {
                Shape::Sequence { tokens: 1 + self.samples / log_mel.lengths(self.rate)[1], width: log_mel.bands }
            }
            None => Shape::Sequence { tokens: self.samples, width: 1 },
        }
    }
}
