//! The scale of a plot's axis: its range, whether it is logarithmic, and where its ticks are.

use super::drawing::{number, wrapped};

/// Values that differ by this factor get a logarithmic axis, where one is allowed.
const WIDE: f64 = 25.0;
const NAME_LETTERS: usize = 38;

/// One axis of a chart, which is linear, logarithmic or categorical.
pub struct AxisScale {
    pub label: String,
    /// The two ends of the axis, as logarithms if it `is_log`.
    range: [f64; 2],
    is_log: bool,
    /// The position of each tick, with the lines of its label.
    pub ticks: Vec<(f64, Vec<String>)>,
    pub is_named: bool,
}

/// Returns the least and the greatest of the finite `values`.
fn ends(values: &[f64]) -> [f64; 2] {
    [f64::min, f64::max]
        .map(|pick| values.iter().copied().filter(|value| value.is_finite()).reduce(pick).unwrap_or(0.0))
}

pub fn is_wide(values: &[f64]) -> bool {
    let [least, most] = ends(values);
    least > 0.0 && most / least >= WIDE
}

impl AxisScale {
    fn new(label: &str, [low, high]: [f64; 2], is_log: bool, ticks: impl IntoIterator<Item = f64>) -> Self {
        let mut scale = Self { label: label.into(), range: [low, high], is_log, ticks: Vec::new(), is_named: false };
        let within = ticks.into_iter().filter(|&tick| (-1e-9..=1.0 + 1e-9).contains(&scale.share(tick)));
        scale.ticks = within.map(|tick| (tick, vec![number(tick, 7)])).collect();
        scale
    }

    /// Makes a linear axis with ticks at least `least_step` apart. It has a margin, unless it starts at 0.
    fn stepped(label: &str, values: &[f64], least_step: f64) -> Self {
        let [least, most] = ends(values);
        let is_flat = most - least <= 1e-6 * most.abs();
        let margin = if is_flat { (0.05 * most.abs()).max(least_step).max(1e-3) } else { 0.05 * (most - least) };
        let [low, high] = [if least == 0.0 { 0.0 } else { least - margin }, most + margin];
        let power = 10_f64.powf(((high - low) / 7.0).log10().floor());
        let step = [1.0, 2.0, 5.0, 10.0].map(|times| times * power).into_iter().find(|step| (high - low) / step <= 7.0);
        let step = step.unwrap_or(10.0 * power).max(least_step);
        Self::new(label, [low, high], false, (0..9).map(|tick| ((low / step).ceil() + f64::from(tick)) * step + 0.0))
    }

    pub fn linear(label: &str, values: &[f64]) -> Self {
        Self::stepped(label, values, 0.0)
    }

    pub fn whole(label: &str, values: &[f64]) -> Self {
        Self::stepped(label, values, 1.0)
    }

    /// Makes an axis that is logarithmic if the values are far apart, and otherwise linear.
    pub fn fitting(label: &str, values: &[f64]) -> Self {
        if !is_wide(values) {
            return Self::linear(label, values);
        }
        let [least, most] = ends(values).map(f64::log10);
        let (decades, margin) = (most - least, 0.05 * (most - least));
        let powers = (least.floor() as i32..=most.ceil() as i32).step_by((decades / 6.0).ceil() as usize);
        let within: &[f64] = match decades {
            ..2.0 => &[1.0, 2.0, 5.0],
            2.0..3.2 => &[1.0, 3.0],
            _ => &[1.0],
        };
        let ticks = powers.flat_map(|power| within.iter().map(move |times| times * 10_f64.powi(power)));
        Self::new(label, [least - margin, most + margin], true, ticks)
    }

    /// Makes the axis of a metric. A score, for which higher is better, is never logarithmic.
    pub fn for_metric(label: &str, values: &[f64], is_a_score: bool) -> Self {
        if is_a_score { Self::linear(label, values) } else { Self::fitting(label, values) }
    }

    /// Makes a categorical axis, with the first name at 0, the next at 1, and so on.
    pub fn named(label: &str, names: impl IntoIterator<Item = String>) -> Self {
        let ticks =
            Vec::from_iter(names.into_iter().zip(0..).map(|(name, at)| (f64::from(at), wrapped(&name, NAME_LETTERS))));
        Self { label: label.into(), range: [-0.5, ticks.len() as f64 - 0.5], is_log: false, ticks, is_named: true }
    }

    /// Maps a value to its position, from 0 at the axis's start to 1 at its end. What lies far outside is clamped.
    pub fn share(&self, value: f64) -> f64 {
        let value = if self.is_log { value.max(f64::MIN_POSITIVE).log10() } else { value };
        ((value - self.range[0]) / (self.range[1] - self.range[0])).clamp(-20.0, 20.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_each_value_is_within_the_range() {
        let ticks = |scale: &AxisScale| Vec::from_iter(scale.ticks.iter().map(|(_, lines)| lines[0].clone())).join(" ");
        assert_eq!(ticks(&AxisScale::linear("", &[0.861, 0.903])), "0.86 0.87 0.88 0.89 0.9");
        assert_eq!(ticks(&AxisScale::whole("", &[1.0, 3.0])), "1 2 3");
        assert_eq!(ticks(&AxisScale::fitting("", &[1e-5, 0.1])), "1e-5 0.0001 0.001 0.01 0.1");
        for values in [[0.0, 0.0], [0.5, 0.5], [-3.0, 1e30], [1e-300, 1e300], [0.1, 0.1 + 1e-12], [-2.0, -1.0]] {
            let scale = AxisScale::fitting("", &values);
            assert!(values.iter().all(|&value| (0.0..=1.0).contains(&scale.share(value))), "{values:?}");
            assert!((1..=9).contains(&scale.ticks.len()), "{values:?}");
        }
    }
}
