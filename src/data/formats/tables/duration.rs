//! Parses durations and times of day to days: `1 days 02:03:04`, `26:10:00`, `PT1H30M`, `90 mins`, `1:08 PM`.

use chrono::{FixedOffset, NaiveTime, Timelike};
use serde::{Deserialize, Serialize};

pub const SECOND: i128 = 1_000_000_000;
pub const MINUTE: i128 = 60 * SECOND;
pub const HOUR: i128 = 60 * MINUTE;
pub const DAY: i128 = 24 * HOUR;
/// This is the mean month of the Gregorian calendar.
pub const MONTH: i128 = DAY * 146_097 / 4800;
const TIMES: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
const WORDS: [(&str, i128); 7] = [
    ("week", 7 * DAY),
    ("day", DAY),
    ("hour", HOUR),
    ("minute", MINUTE),
    ("min", MINUTE),
    ("second", SECOND),
    ("sec", SECOND),
];

/// The lead is the unit of the first of two numbers around a colon, as in `45:30`.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
pub enum Lead {
    #[default]
    Hours,
    Minutes,
}

pub fn in_days(nanoseconds: i128) -> f64 {
    nanoseconds as f64 / DAY as f64
}

pub fn parse(cell: &str, lead: Lead) -> Option<f64> {
    let (sign, rest) = cell.strip_prefix('-').map_or((1, cell), |rest| (-1, rest));
    let signed = clock(rest, lead).or_else(|| iso(rest)).map(|length| sign * length);
    // chrono would take `16:9` for a time.
    let of_day = || time_of_day(cell).filter(|_| cell.len() > "16:09".len());
    signed.or_else(|| worded(cell)).or_else(of_day).map(in_days)
}

/// Infers the lead: among `1:02:03`, a stopwatch writes `45:30` and a clock `13:08`. `usual` is for cells that all have
/// one form. An error is the first row that could be either.
pub fn lead<'c>(cells: impl Iterator<Item = &'c str> + Clone, usual: Lead) -> Result<Lead, usize> {
    let with_colons =
        |count| move |cell: &str| cell.matches(':').count() == count && clock(cell, Lead::Hours).is_some();
    let short = || cells.clone().enumerate().filter(|(_, cell)| with_colons(1)(cell) && !cell.contains(['.', ',']));
    let firsts = || short().filter_map(|(_, cell)| cell.split(':').next()?.parse::<u64>().ok());
    match short().next() {
        None => Ok(usual),
        _ if !cells.clone().any(with_colons(2)) => Ok(usual),
        _ if firsts().max().is_some_and(|most| (25..60).contains(&most)) => Ok(Lead::Minutes),
        _ if short().all(|(_, cell)| cell.len() == "13:08".len()) && firsts().all(|first| first <= 24) => {
            Ok(Lead::Hours)
        }
        Some((row, _)) => Err(row),
    }
}

/// Returns `number` times `unit`, in nanoseconds.
fn amount(number: &str, unit: i128) -> Option<i128> {
    let (whole, fraction) = number.split_once(['.', ',']).unwrap_or((number, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let fraction = if fraction.is_empty() { 0.0 } else { format!("0.{fraction}").parse().ok()? };
    Some(i128::from(whole.parse::<u64>().ok()?) * unit + (fraction * unit as f64).round() as i128)
}

fn clock(text: &str, lead: Lead) -> Option<i128> {
    let is_whole = |part: &str| !part.contains(['.', ',']);
    let is_sixtieths = |part: &str| matches!(part.as_bytes(), [b'0'..=b'5', _] | [b'0'..=b'5', _, b'.' | b',', _, ..]);
    let (first, rest) =
        text.split_once(':').filter(|(first, rest)| is_whole(first) && rest.split(':').all(is_sixtieths))?;
    match rest.split_once(':') {
        Some((minutes, seconds)) => Some(amount(first, HOUR)? + amount(minutes, MINUTE)? + amount(seconds, SECOND)?),
        None if lead == Lead::Hours && is_whole(rest) => Some(amount(first, HOUR)? + amount(rest, MINUTE)?),
        None => Some(amount(first, MINUTE)? + amount(rest, SECOND)?),
    }
}

/// Parses a duration of ISO 8601.
fn iso(text: &str) -> Option<i128> {
    let sum = |mut rest: &str, units: &[(char, i128)]| {
        let mut sum = 0;
        for &(letter, unit) in units {
            if let Some((number, after)) = rest.split_once(letter) {
                (sum, rest) = (sum + signed(number, unit)?, after);
            }
        }
        rest.is_empty().then_some(sum)
    };
    let rest = text.strip_prefix('P').filter(|rest| rest.len() > 1)?;
    let (days, time) = rest.split_once('T').unwrap_or((rest, ""));
    let days = sum(days, &[('Y', 12 * MONTH), ('M', MONTH), ('W', 7 * DAY), ('D', DAY)])?;
    Some(days + sum(time, &[('H', HOUR), ('M', MINUTE), ('S', SECOND)])?)
}

fn signed(number: &str, unit: i128) -> Option<i128> {
    number.strip_prefix('-').map_or_else(|| amount(number, unit), |number| amount(number, unit).map(|length| -length))
}

/// Parses numbers with words, and perhaps a clock, which counts forward: `-1 days +23:00:00` is an hour ago.
fn worded(text: &str) -> Option<i128> {
    let (mut words, mut sum) = (text.split(' '), None::<i128>);
    while let Some(number) = words.next() {
        let length = match words.next() {
            None => sum.and(clock(number.trim_start_matches('+'), Lead::Hours))?,
            // `1,234 days` may be a thousand.
            Some(_) if number.contains(',') => return None,
            Some(word) => {
                let word = word.trim_end_matches(',').trim_end_matches('s');
                signed(number, WORDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(word))?.1)?
            }
        };
        sum = Some(sum.unwrap_or(0).checked_add(length)?);
    }
    sum
}

/// Parses a time to nanoseconds, in UTC if it has a zone.
pub fn time_of_day(text: &str) -> Option<i128> {
    TIMES.iter().find_map(|format| {
        let (time, zone) = NaiveTime::parse_and_remainder(text, format).ok()?;
        let offset = match zone.trim_start() {
            "" | "Z" | "UTC" => 0,
            zone => zone.parse::<FixedOffset>().ok()?.local_minus_utc(),
        };
        let seconds = time.num_seconds_from_midnight().cast_signed() - offset;
        Some(i128::from(seconds) * SECOND + i128::from(time.nanosecond()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_what_pandas_makes_of_it() {
        // The seconds are `pandas.to_timedelta(cell).total_seconds()`, or those of the same time in 24 hours.
        for (cell, seconds) in [
            ("1 days 02:03:04", 93_784.0),
            ("1 day, 2:03:04.500000", 93_784.5),
            ("-1 days +23:00:00", -3600.0),
            ("26:10:00", 94_200.0),
            ("-00:05:00", -300.0),
            ("P1DT2H3M4S", 93_784.0),
            ("PT0.25S", 0.25),
            ("2 hours 30 min", 9000.0),
            ("1.5 days", 129_600.0),
            ("13:08", 47_280.0),
            ("1:08:05 PM", 47_285.0),
            ("1:23.5", 83.5),
        ] {
            assert_eq!(parse(cell, Lead::Hours), Some(seconds / 86_400.0), "{cell}");
        }
        for cell in ["", "P", "PT", "P1", "16:9", "1:75", "1:02:03:04", "3", "3 cats", "day", "2 days ago", "a:10"] {
            assert_eq!(parse(cell, Lead::Hours), None, "{cell}");
        }
    }
}
