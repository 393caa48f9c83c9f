//! Draws the value of an axis from a distribution, for a hyperparameter search.

use super::value::{Distribution, Value};
use crate::spec::Choices;

impl Distribution {
    /// Returns the name that keys this distribution's random numbers, and what there is to choose from.
    pub fn stream_and_choices(self) -> (String, Choices) {
        match self {
            Self::Uniform(low, high) => (format!("uniform {low} {high}"), Choices::Range),
            Self::LogUniform(low, high) => (format!("log_uniform {low} {high}"), Choices::Range),
            Self::Integers(low, high) => {
                (format!("int_uniform {low} {high}"), Choices::Steps(high.abs_diff(low).saturating_add(1)))
            }
        }
    }

    /// Returns the quantile at `share`, from 0 to 1. It is rounded, so that a table can show all of its digits.
    pub fn at(self, share: f64) -> Value {
        let (value, low, high, scale) = match self {
            Self::Uniform(low, high) => (low * (1.0 - share) + high * share, low, high, high / 10.0 - low / 10.0),
            Self::LogUniform(low, high) => {
                let value = libm::pow(low, 1.0 - share) * libm::pow(high, share);
                (value, low, high, value.min(high - low))
            }
            Self::Integers(low, _) => {
                return Value::Int(low.saturating_add_unsigned(self.stream_and_choices().1.index(share).unwrap_or(0)));
            }
        };
        let decimals = (3.0 - libm::log10(scale).floor()).clamp(0.0, 400.0) as usize;
        let rounded = format!("{value:.decimals$}").parse().ok().filter(|_| share > 0.0 && share < 1.0);
        Value::Float(rounded.unwrap_or(value).max(low).min(high))
    }
}
