//! Parses dates to the days since 30 December 1899, which is how spreadsheets count them.

use chrono::{Datelike, NaiveDate};

use super::duration::{DAY, SECOND, time_of_day};

const UNAMBIGUOUS: [&str; 9] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d, %Y", "%B %d %Y"];
const DAY_FIRST: [&str; 4] = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%y", "%d/%m/%y"];
/// Dots between the numbers always mean that the day comes first.
const MONTH_FIRST: [&str; 4] = ["%m/%d/%Y", "%m-%d-%Y", "%d.%m.%y", "%m/%d/%y"];
/// As in spreadsheets, a year of two digits that would be this one or later is a century earlier.
const FIRST_YEAR_READ_AS_PAST: i32 = 2030;
const MONTHS: [&str; 9] = ["%Y-%m", "%Y/%m", "%YM%m", "%m/%Y", "%m-%Y", "%B %Y", "%B-%Y", "%Y %B", "%Y-%B"];
/// Beyond these years, `1234-05` is more likely a code than a month.
const YEARS_OF_PERIODS: std::ops::RangeInclusive<i32> = 1600..=2200;
/// This is the number of 1 January 1970.
const EPOCH: i128 = 25_569;

/// Parses a date. A month, a quarter or a week is its first day.
pub fn parse(cell: &str, day_first: bool) -> Option<f64> {
    day(cell, day_first).or_else(|| Some(serial(period(cell)?.to_epoch_days().into(), 0)))
}

/// Converts the nanoseconds since 1970.
pub fn of_instant(nanoseconds: i128) -> f64 {
    serial(nanoseconds.div_euclid(DAY), nanoseconds.rem_euclid(DAY))
}

fn serial(days_since_1970: i128, nanoseconds: i128) -> f64 {
    let seconds = (nanoseconds / SECOND) as f64 + (nanoseconds % SECOND) as f64 / SECOND as f64;
    (days_since_1970 + EPOCH) as f64 + seconds / (DAY / SECOND) as f64
}

/// Tells whether it names a year and the next, as `2010-11` does.
pub fn is_a_season(cell: &str) -> bool {
    let years =
        cell.split_once(['-', '/']).and_then(|(first, next)| first.parse::<u16>().ok().zip(next.parse::<u16>().ok()));
    years.is_some_and(|(first, next)| (first % 100 + 1) % 100 == next)
}

fn period(cell: &str) -> Option<NaiveDate> {
    const LONGEST: usize = "2001-01-01/2001-01-07".len();
    if cell.len() > LONGEST {
        return None;
    }
    let with_day = format!("{cell} 1");
    // chrono would take `2001-3` too.
    let is_padded = cell.len() >= "2001-03".len();
    let month = || MONTHS.iter().find_map(|format| NaiveDate::parse_from_str(&with_day, &format!("{format} %d")).ok());
    let week =
        || ["%G-W%V %u", "%G W%V %u"].iter().find_map(|format| NaiveDate::parse_from_str(&with_day, format).ok());
    let span = || cell.split_once('/').filter(|(_, last)| last.parse::<NaiveDate>().is_ok())?.0.parse().ok();
    let first = quarter(cell).or_else(|| month().filter(|_| is_padded)).or_else(week).or_else(span);
    first.filter(|first| YEARS_OF_PERIODS.contains(&first.year()))
}

/// Parses `2001Q3`, `2001 Q3` or `Q3-2001`.
fn quarter(cell: &str) -> Option<NaiveDate> {
    let (before, after) = cell.split_once(['Q', 'q'])?;
    let (quarter, after) = after.split_at_checked(1).filter(|(_, after)| before.is_empty() || after.is_empty())?;
    let year = [before, after].concat().trim_matches([' ', '-', '/']).parse().ok()?;
    NaiveDate::from_ymd_opt(year, (3 * quarter.parse::<u32>().ok()?).checked_sub(2)?, 1)
}

fn day(cell: &str, day_first: bool) -> Option<f64> {
    UNAMBIGUOUS.iter().chain(if day_first { &DAY_FIRST } else { &MONTH_FIRST }).find_map(|format| {
        let (mut date, rest) =
            NaiveDate::parse_and_remainder(cell, format).ok().filter(|(date, _)| date.year() >= 1000)?;
        // `1.2.10` is a version.
        if *format == "%d.%m.%y" && cell.len() - rest.len() != "01.02.10".len() {
            return None;
        }
        if format.ends_with("%y") && date.year() >= FIRST_YEAR_READ_AS_PAST {
            date = date.with_year(date.year() - 100)?;
        }
        let nanoseconds = if rest.is_empty() { 0 } else { time_of_day(rest.strip_prefix([' ', 'T'])?)? };
        Some(serial(date.to_epoch_days().into(), nanoseconds))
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
            "2006-02",
            "02/2006",
            "Feb 2006",
            "2006 Feb",
            "February 2006",
            "2006M02",
            "2006-02-01/2006-02-07",
        ] {
            assert_eq!(parse(cell, true), Some(38749.0), "{cell}");
        }
        assert_eq!(parse("2/1/2006 6:00 PM", false), Some(38749.75));
        for cell in ["2006Q3", "2006 Q3", "Q3-2006"] {
            assert_eq!(parse(cell, true), parse("2006-07-01", true), "{cell}");
        }
        assert_eq!(parse("2006-W05", true), Some(38747.0));
        assert_eq!(parse("1/31/65", false), parse("1965-01-31", false));
        for cell in ["13/13/2006", "1.2.10", "2006-02-01 soon", "2006", "2006-13", "1234-05", "2006Q5"] {
            assert_eq!(parse(cell, true), None, "{cell}");
        }
    }
}
