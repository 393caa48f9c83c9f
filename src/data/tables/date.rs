//! Dates, as the days since 30 December 1899, which is how spreadsheets count them.

use chrono::{Datelike, FixedOffset, NaiveDate, NaiveTime, Timelike};

const UNAMBIGUOUS: [&str; 9] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d, %Y", "%B %d %Y"];
const DAY_FIRST: [&str; 4] = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%y", "%d/%m/%y"];
/// Dots between the numbers always mean that the day comes first.
const MONTH_FIRST: [&str; 4] = ["%m/%d/%Y", "%m-%d-%Y", "%d.%m.%y", "%m/%d/%y"];
const TIMES: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
/// Of a year with two digits, as in spreadsheets.
const FIRST_YEAR_READ_AS_PAST: i32 = 2030;
const SECONDS_A_DAY: f64 = 86_400.0;

pub fn parse(cell: &str, day_first: bool) -> Option<f64> {
    let start = NaiveDate::from_ymd_opt(1899, 12, 30)?;
    UNAMBIGUOUS.iter().chain(if day_first { &DAY_FIRST } else { &MONTH_FIRST }).find_map(|format| {
        let (date, rest) = NaiveDate::parse_and_remainder(cell, format).ok().filter(|(date, _)| date.year() >= 1000)?;
        // `1.2.10` is a version.
        if *format == "%d.%m.%y" && cell.len() - rest.len() != "01.02.10".len() {
            return None;
        }
        let date = if format.ends_with("%y") && date.year() >= FIRST_YEAR_READ_AS_PAST {
            date.with_year(date.year() - 100)?
        } else {
            date
        };
        let seconds = if rest.is_empty() { 0 } else { time(rest.strip_prefix([' ', 'T'])?)? };
        Some((date - start).num_days() as f64 + f64::from(seconds) / SECONDS_A_DAY)
    })
}

/// In seconds, and in UTC if it has a zone.
fn time(text: &str) -> Option<i32> {
    TIMES.iter().find_map(|format| {
        let (time, zone) = NaiveTime::parse_and_remainder(text, format).ok()?;
        let offset = match zone.trim_start() {
            "" | "Z" | "UTC" => 0,
            zone => zone.parse::<FixedOffset>().ok()?.local_minus_utc(),
        };
        Some(time.num_seconds_from_midnight().cast_signed() - offset)
    })
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_date_is_its_serial_number_in_a_spreadsheet() {
        // The Office Open XML standard gives 38749 for 1 February 2006.
        for cell in [
            "2006-02-01",
            "01/02/2006",
            "1.2.2006",
            "1/2/06",
            "01.02.06",
            "1 Feb 2006",
            "February 1, 2006",
            "2006-02-01T01:00:00+01:00",
        ] {
            assert_eq!(parse(cell, true), Some(38749.0), "{cell}");
        }
        assert_eq!(parse("2/1/2006 6:00 PM", false), Some(38749.75));
        assert_eq!(parse("1/31/65", false), parse("1965-01-31", false));
        assert!(["13/13/2006", "1.2.10", "2006-02-01 soon", "2006"].iter().all(|cell| parse(cell, true).is_none()));
    }
}
