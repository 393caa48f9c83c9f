//! Resamples a sound by a windowed sinc, with the defaults of torchaudio's `resample`.

use std::f64::consts::PI;

/// The filter has so many zeros on each side, and ends at this share of the lower rate's highest frequency.
const ZEROS: f64 = 6.0;
const ROLL_OFF: f64 = 0.99;
/// The filter reaches no further than this, at the lowest rate that a sound may have.
pub const REACH_IN_SECONDS: f64 = 0.07;

/// Returns the `sound` at another rate, but no more than `most` samples of it.
pub fn resample(sound: &[f32], from: usize, to: usize, most: usize) -> Vec<f32> {
    let len = ((sound.len() as u64 * to as u64).div_ceil(from as u64) as usize).min(most);
    if from == to {
        return sound[..len].to_vec();
    }
    let cutoff = ROLL_OFF * from.min(to) as f64 / from as f64;
    let reach = (ZEROS / cutoff).ceil() as usize;
    // The places of new samples between old ones repeat after this many.
    let period = to / common_divisor(from, to);
    let filter = |sample: usize| {
        let fraction = (sample as u64 * from as u64 % to as u64) as f64 / to as f64;
        let weight = |tap: usize| match (tap as f64 - reach as f64 - fraction) * cutoff {
            0.0 => cutoff,
            time if time.abs() < ZEROS => {
                cutoff * libm::sin(PI * time) / (PI * time) * libm::cos(PI * time / ZEROS / 2.0).powi(2)
            }
            _ => 0.0,
        };
        Vec::from_iter((0..2 * reach + 2).map(|tap| weight(tap) as f32))
    };
    let filters = Vec::from_iter((0..period.min(len)).map(filter));
    let value = |sample: usize| {
        let centre = (sample as u64 * from as u64 / to as u64) as usize;
        let taps = &filters[sample % period][reach.saturating_sub(centre)..];
        taps.iter().zip(&sound[centre.saturating_sub(reach)..]).map(|(weight, value)| weight * value).sum()
    };
    (0..len).map(value).collect()
}

fn common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { common_divisor(b, a % b) }
}
