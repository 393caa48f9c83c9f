//! Reads the periods of pandas, which it stores as their count since 1970.

use chrono::{Datelike, NaiveDate};

use super::value::ParquetValue;
use crate::data::formats::tables::duration::{DAY, HOUR, MINUTE, SECOND};

const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

/// This is the frequency of a column of periods.
#[derive(Clone, Copy)]
pub enum PandasPeriod {
    Year,
    Quarter,
    Month,
    /// A week ends so many days after a Sunday.
    Week(i128),
    BusinessDay,
    Nanoseconds(i128),
}

impl PandasPeriod {
    /// Parses pandas' name of a frequency, such as `M`, `15min` or `W-SUN`.
    pub fn named(frequency: &str) -> Option<Self> {
        let frequency = frequency.trim_start_matches(|char: char| char.is_ascii_digit());
        let (unit, end) = frequency.split_once('-').unwrap_or((frequency, "SUN"));
        Some(match unit {
            "Y" | "A" | "YE" => Self::Year,
            "Q" | "QE" => Self::Quarter,
            "M" | "ME" => Self::Month,
            "W" => Self::Week(WEEKDAYS.iter().position(|&day| day == end)? as i128),
            "B" => Self::BusinessDay,
            "D" => Self::Nanoseconds(DAY),
            "h" | "H" => Self::Nanoseconds(HOUR),
            "min" | "T" => Self::Nanoseconds(MINUTE),
            "s" | "S" => Self::Nanoseconds(SECOND),
            "ms" | "L" => Self::Nanoseconds(1_000_000),
            "us" | "U" => Self::Nanoseconds(1000),
            "ns" | "N" => Self::Nanoseconds(1),
            _ => return None,
        })
    }

    /// Returns a period's start. As in CSV, a year is a number, and a fiscal quarter is the calendar's of that name.
    pub fn value(self, count: i128) -> Option<ParquetValue<'static>> {
        let month = |months: i128| {
            let year = i32::try_from(1970 + months.div_euclid(12)).ok()?;
            NaiveDate::from_ymd_opt(year, months.rem_euclid(12) as u32 + 1, 1)
        };
        Some(match self {
            Self::Year => ParquetValue::Whole(1970 + count),
            Self::Quarter => {
                month(3 * count).map(|day| ParquetValue::Period(day, format!("{}Q{}", day.year(), day.quarter())))?
            }
            Self::Month => {
                month(count).map(|day| ParquetValue::Period(day, format!("{}-{:02}", day.year(), day.month())))?
            }
            Self::Week(end) => {
                let day = |after: i128| NaiveDate::from_epoch_days(i32::try_from(7 * count + end - 10 + after).ok()?);
                ParquetValue::Period(day(0)?, format!("{}/{}", day(0)?, day(6)?))
            }
            // 1970 began on a Thursday.
            Self::BusinessDay => ParquetValue::Instant {
                count: (count + 3).div_euclid(5) * 7 + (count + 3).rem_euclid(5) - 3,
                unit: DAY,
            },
            Self::Nanoseconds(unit) => ParquetValue::Instant { count, unit },
        })
    }
}
