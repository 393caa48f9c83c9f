//! One value of a Parquet file: the number that a model gets, and the text that messages and categories show.

use std::borrow::Cow;
use std::fmt::{Result, Write};

use chrono::NaiveDate;

use crate::data::formats::tables::date;
use crate::data::formats::tables::duration::{self, DAY, HOUR, MINUTE, SECOND};

/// This is one typed value of a Parquet file. Units and durations are in nanoseconds.
pub enum ParquetValue<'a> {
    Null,
    Truth(bool),
    Whole(i128),
    Single(f32),
    Double(f64),
    /// A decimal is a big-endian whole number of any width in two's complement, and its digits behind the point.
    Decimal(Cow<'a, [u8]>, usize),
    /// An instant counts units since 1970.
    Instant {
        count: i128,
        unit: i128,
    },
    /// A period has its first day and its name.
    Period(NaiveDate, String),
    TimeOfDay {
        count: i128,
        unit: i128,
    },
    Duration(i128),
    /// A class has its number and its name.
    Class(usize, &'a str),
    Text(Cow<'a, str>),
    /// This stands for a list, a record or bytes.
    Nested,
}

/// The kind is what the values of a column have in common.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueKind {
    Number,
    Date,
    Duration,
    Truth,
    Class,
    Text,
}

impl ParquetValue<'_> {
    pub fn sort(&self) -> Option<ValueKind> {
        Some(match self {
            Self::Null => return None,
            Self::Truth(_) => ValueKind::Truth,
            Self::Whole(_) | Self::Single(_) | Self::Double(_) | Self::Decimal(..) => ValueKind::Number,
            Self::Instant { .. } | Self::Period(..) => ValueKind::Date,
            Self::TimeOfDay { .. } | Self::Duration(_) => ValueKind::Duration,
            Self::Class(..) => ValueKind::Class,
            Self::Text(_) | Self::Nested => ValueKind::Text,
        })
    }

    /// Returns the number that a model gets, or NaN. `shown` is what [`Self::show`] wrote.
    pub fn number(&self, shown: &str) -> f64 {
        match *self {
            Self::Null | Self::Text(_) | Self::Nested => f64::NAN,
            Self::Truth(truth) => truth.into(),
            Self::Whole(number) => number as f64,
            Self::Double(number) => number,
            // Each is the `f64` that is nearest to its digits, so that an `f32` of 0.1 is the 0.1 of a CSV file.
            Self::Single(_) | Self::Decimal(..) => shown.parse().unwrap_or(f64::NAN),
            Self::Instant { count, unit } => date::of_instant(count * unit),
            Self::Period(day, _) => date::of_instant(i128::from(day.to_epoch_days()) * DAY),
            Self::TimeOfDay { count, unit } => duration::in_days(count * unit),
            Self::Duration(nanoseconds) => duration::in_days(nanoseconds),
            Self::Class(id, _) => id as f64,
        }
    }

    /// Writes the value as text. Stored models know their categories by these spellings.
    pub fn show(&self, to: &mut String) -> Result {
        match self {
            Self::Null => Ok(()),
            Self::Single(number) if number.is_nan() => Ok(()),
            Self::Double(number) if number.is_nan() => Ok(()),
            Self::Truth(truth) => write!(to, "{truth}"),
            Self::Whole(number) => write!(to, "{number}"),
            Self::Single(number) => write!(to, "{number}"),
            Self::Double(number) => write!(to, "{number}"),
            Self::Decimal(bytes, scale) => to.write_str(&decimal(bytes, *scale)),
            &Self::Instant { count, unit } => {
                let (days, time) = ((count * unit).div_euclid(DAY), (count * unit).rem_euclid(DAY));
                match i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days) {
                    Some(day) if unit == DAY => write!(to, "{day}"),
                    Some(day) => write!(to, "{day} {} +00:00", clock(time, unit)),
                    None => write!(to, "{days} days after 1970"),
                }
            }
            &Self::TimeOfDay { count, unit } => to.write_str(&clock(count * unit, unit)),
            &Self::Duration(length) => {
                let (sign, time) = (if length < 0 { "+" } else { "" }, clock(length.rem_euclid(DAY), 1));
                write!(to, "{} days {sign}{}", length.div_euclid(DAY), time.trim_end_matches(".000000"))
            }
            Self::Period(_, name) => to.write_str(name),
            Self::Class(_, name) => to.write_str(name),
            Self::Text(text) => to.write_str(text),
            Self::Nested => to.write_str("…"),
        }
    }
}

fn clock(time: i128, unit: i128) -> String {
    let (digits, fraction) = if unit < 1_000_000 { (6, time % SECOND / 1000) } else { (3, time % SECOND / 1_000_000) };
    format!("{:02}:{:02}:{:02}.{fraction:0digits$}", time / HOUR, time % HOUR / MINUTE, time % MINUTE / SECOND)
}

fn decimal(bytes: &[u8], scale: usize) -> String {
    let is_negative = bytes.first().is_some_and(|&first| first >= 0x80);
    // The lowest digit comes first. A negative number is one more than the complement of its bytes.
    let mut digits: Vec<u8> = Vec::new();
    let mut append = |base: u32, mut carry: u32| {
        for digit in &mut digits {
            carry += u32::from(*digit) * base;
            (*digit, carry) = ((carry % 10) as u8, carry / 10);
        }
        while carry > 0 {
            digits.push((carry % 10) as u8);
            carry /= 10;
        }
    };
    bytes.iter().for_each(|&byte| append(256, u32::from(if is_negative { !byte } else { byte })));
    append(1, is_negative.into());
    digits.resize(digits.len().max(scale + 1), 0);
    let mut text = String::from(if is_negative { "-" } else { "" });
    for (place, digit) in digits.into_iter().enumerate().rev() {
        text.push(char::from(b'0' + digit));
        text.extend((place == scale && scale > 0).then_some('.'));
    }
    text
}
