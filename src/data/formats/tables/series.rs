//! Puts the rows of a table in the order of its series, and finds the gaps that no window may span.

use chrono::NaiveDate;

use super::{Column, ColumnKind, Table};
use crate::data::errors::{file_error, malformed, quoted};
use crate::data::formats::SeriesColumns;
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};

/// A step is a gap if it is so many times the usual one. Months and days of 23 hours stay below that.
const GAP_ABOVE: f64 = 1.5;
/// Clocks that are put back repeat few times. If more than one row in so many does, the table holds several series.
const REPEATS_ONE_IN: usize = 50;

/// Reads a column as times: the days of dates, or plain numbers.
pub fn times(table: &Table, name: &str) -> Result<Vec<f64>> {
    let column = table.column(name)?;
    let kind = if table.kind(column) == ColumnKind::Date { ColumnKind::Date } else { ColumnKind::Number };
    let times = table.numbers(column, kind)?.values.clone();
    let Some(row) = times.iter().position(|time| time.is_nan()) else {
        return Ok(of_compact_dates(&times).unwrap_or(times));
    };
    Err(table.refuse(Code::DataMismatch, column, row, "is no time").help("`time` needs a date or a number in each row"))
}

/// Reads numbers such as 20240131 or 202401 as days, if all are such. Otherwise each month's end would be a gap.
fn of_compact_dates(numbers: &[f64]) -> Option<Vec<f64>> {
    let days = |number: f64| {
        let whole = Some(number as u32).filter(|_| number.fract() == 0.0 && (1.8e7..2.2e7).contains(&number))?;
        Some(f64::from(
            NaiveDate::from_ymd_opt((whole / 10_000) as i32, whole / 100 % 100, whole % 100)?.to_epoch_days(),
        ))
    };
    let all = |day_of: fn(f64) -> f64| numbers.iter().map(|&number| days(day_of(number))).collect::<Option<Vec<_>>>();
    all(|day| day).or_else(|| all(|month| 100.0 * month + 1.0))
}

/// Returns the name of each row's series.
pub fn names<'t>(table: &'t Table, series: &SeriesColumns) -> Result<impl Fn(usize) -> &'t str> {
    let group = series.group.as_ref().map(|name| table.column(name)).transpose()?;
    Ok(move |row| group.and_then(|column| table.word(column.cells.get(row))).unwrap_or_default())
}

/// Sorts the rows by series and time, and drops those that repeat a time. Returns for each row that is left the first
/// row of its unbroken stretch, and the usual step, which must be about the `expected` one.
pub fn arrange(
    table: &mut Table,
    series: &SeriesColumns,
    expected: Option<f64>,
    remarks: &mut Vec<Diagnostic>,
) -> Result<(Vec<u32>, Option<f64>)> {
    let (times, name_of) = (times(table, &series.time)?, names(table, series)?);
    let mut order = Vec::from_iter(0..table.len());
    order.sort_by(|&a, &b| name_of(a).cmp(name_of(b)).then(times[a].total_cmp(&times[b])));
    let time_column = table.column(&series.time)?;
    let agree = |a: usize, b: usize| {
        let is_alike =
            |column: &Column| std::ptr::eq(column, time_column) || column.cells.get(a) == column.cells.get(b);
        table.columns.iter().all(is_alike)
    };
    let (mut kept, mut copies, mut clashes) = (Vec::new(), Vec::new(), Vec::<usize>::new());
    for rows in order.chunk_by(|&a, &b| name_of(a) == name_of(b) && times[a] == times[b]) {
        if rows.iter().all(|&row| agree(rows[0], row)) {
            kept.push(rows[0]);
            copies.extend(&rows[1..]);
        } else {
            clashes.extend(rows);
        }
    }

    let (place, span) = (table.places(), &table.file.span);
    if let [first, second, ..] = clashes[..] {
        let time = quoted(time_column.cells.get(first));
        let both = format!("{} and {} have the time {time}, and other values", place(first), place(second));
        if clashes.len() > (table.len() / REPEATS_ONE_IN).max(2) || kept.is_empty() {
            let message =
                format!("{} share their time with another, so they are not one series", plural(clashes.len(), "row"));
            let help = "name the column that tells the series apart, as in `group = \"station\"`, or merge the rows of each time";
            return Err(Diagnostic::error(Code::DataAmbiguous, message).at(span).note(both).help(help));
        }
        let message =
            format!("{} share a time, as when clocks are put back, and are left out", plural(clashes.len(), "row"));
        remarks.push(Diagnostic::new(Severity::Note, Code::PassedOver, message).at(span).note(both));
    }
    remarks.extend(copies.first().map(|&first| {
        let message = format!("a row that repeats another is left out: {}", plural(copies.len(), "row"));
        Diagnostic::new(Severity::Note, Code::PassedOver, message)
            .at(span)
            .note(format!("the first is {}", place(first)))
    }));

    let step = |pair: &[usize]| (name_of(pair[0]) == name_of(pair[1])).then(|| times[pair[1]] - times[pair[0]]);
    let steps = Vec::from_iter(kept.windows(2).map(step));
    let mut sorted = Vec::from_iter(steps.iter().flatten().copied());
    sorted.sort_unstable_by(f64::total_cmp);
    let median = sorted.get(sorted.len().saturating_sub(1) / 2).copied();
    if let Some((own, theirs)) = median.zip(expected).filter(|_| series.window.max_gap.is_none())
        && own.max(theirs) > GAP_ABOVE * own.min(theirs)
    {
        let (times, how) = if own > theirs { (own / theirs, "far apart") } else { (theirs / own, "close") };
        let reason = format!("has rows that are {times:.1} times as {how} in time as those of training");
        return Err(file_error(Code::DataMismatch, &table.file, reason).help("resample it to the same step"));
    }
    let usual = median.unwrap_or(0.0);
    // Times of day are fractions, whose differences are not exact.
    let longest = series.window.max_gap.map_or(GAP_ABOVE * usual, |most| most + 1e-4 * usual.min(most));
    let mut stretches = vec![0];
    for (row, step) in (1..).zip(steps) {
        stretches.push(if step.is_some_and(|step| step <= longest) { stretches[row as usize - 1] } else { row });
    }
    drop(name_of);
    table.select_rows(&kept);
    Ok((stretches, median))
}

/// Refuses a table whose gaps leave few windows, and notes those that they cost.
pub fn check_windows(
    table: &Table,
    series: &SeriesColumns,
    stretches: &[u32],
    remarks: &mut Vec<Diagnostic>,
) -> Result<()> {
    let (len, name_of) = (series.window.past + series.window.steps, names(table, series)?);
    let rows = Vec::from_iter(0..table.len());
    let windows = |belong: &dyn Fn(usize, usize) -> bool| {
        rows.chunk_by(|&a, &b| belong(a, b)).map(|own| (own.len() + 1).saturating_sub(len)).sum::<usize>()
    };
    let (whole, possible) = (windows(&|a, b| stretches[a] == stretches[b]), windows(&|a, b| name_of(a) == name_of(b)));
    if possible == 0 {
        return Err(malformed(
            &table.file,
            format!("has no series with the {len} rows that a window and its target take"),
        ));
    }
    let gaps = Vec::from_iter(
        (1..table.len()).filter(|&row| stretches[row] as usize == row && name_of(row) == name_of(row - 1)),
    );
    let Some(&first) = gaps.first() else { return Ok(()) };
    let (times, column) = (times(table, &series.time)?, table.column(&series.time)?);
    let message =
        format!("no window spans a gap in time, and {} leave {whole} of {possible}", plural(gaps.len(), "gap"));
    let message = if gaps.len() == 1 { message.replace(" leave ", " leaves ") } else { message };
    let [before, after] = [first - 1, first].map(|row| quoted(column.cells.get(row)));
    let is_an_error = whole == 0 || (2 * whole < possible && series.window.max_gap.is_none());
    let (severity, code) =
        if is_an_error { (Severity::Error, Code::DataAmbiguous) } else { (Severity::Note, Code::PassedOver) };
    let remark = Diagnostic::new(severity, code, message).at(&table.file.span);
    let remark = remark.note(format!("the first is from {before} to {after}, at {}", table.places()(first)));
    if is_an_error {
        let longest = gaps.iter().map(|&row| times[row] - times[row - 1]).fold(0.0, f64::max);
        let longest = (longest * 1e4).ceil() / 1e4;
        return Err(remark.help(format!(
            "if the rows follow each other all the same, as trading days do, give the dataset `max_gap = {longest}`; or take a shorter `window`"
        )));
    }
    remarks.push(remark);
    Ok(())
}
