//! What a search draws an axis from.

use super::value::Value;
use crate::spec::Choices;

/// Each with its two ends.
#[derive(Clone, Copy, Debug)]
pub enum Distribution {
    Uniform(f64, f64),
    LogUniform(f64, f64),
    Integers(i64, i64),
}

impl Distribution {
    /// What tells its draws from those of another, and what there is to choose from.
    pub fn question(self) -> (String, Choices) {
        match self {
            Self::Uniform(low, high) => (format!("uniform {low} {high}"), Choices::Range),
            Self::LogUniform(low, high) => (format!("log_uniform {low} {high}"), Choices::Range),
            Self::Integers(low, high) => {
                (format!("int_uniform {low} {high}"), Choices::Steps(high.abs_diff(low).saturating_add(1)))
            }
        }
    }

    /// The value that lies a `share` of the way. It is rounded, so that a table can show all of it.
    pub fn at(self, share: f64) -> Value {
        let (value, low, high, scale) = match self {
            Self::Uniform(low, high) => (low * (1.0 - share) + high * share, low, high, high / 10.0 - low / 10.0),
            Self::LogUniform(low, high) => {
                let value = libm::pow(low, 1.0 - share) * libm::pow(high, share);
                (value, low, high, value.min(high - low))
            }
            Self::Integers(low, _) => {
                return Value::Int(low.saturating_add_unsigned(self.question().1.index(share).unwrap_or(0)));
            }
        };
        let decimals = (3.0 - libm::log10(scale).floor()).clamp(0.0, 400.0) as usize;
        let rounded = format!("{value:.decimals$}").parse().ok().filter(|_| share > 0.0 && share < 1.0);
        Value::Float(rounded.unwrap_or(value).max(low).min(high))
    }
}
