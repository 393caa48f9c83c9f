//! Finds the header of a CSV file: the first full row that names the label, under whichever separator has one.

use std::collections::HashSet;

use super::table::no_column;
use super::{Dialect, Records, fold, number};
use crate::data::errors::malformed;
use crate::data::files::NamedFile;
use crate::data::formats::Strings;
use crate::diagnostic::{Diagnostic, Result, plural};
use crate::spec::TableOptions;

/// The header is looked for in this many rows.
pub const FIRST_ROWS: usize = 100;

/// A row has its cells, and the records that follow it.
type HeaderRow<'a> = (Strings, Records<'a>);

pub fn width(cells: &Strings) -> usize {
    cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}

pub fn usual_width(rows: &[HeaderRow]) -> usize {
    let mut widths: Vec<_> = rows.iter().map(|(cells, _)| width(cells)).collect();
    widths.sort_unstable();
    widths.get(widths.len() / 2).copied().unwrap_or(0)
}

pub fn find<'a>(
    file: &NamedFile,
    text: &'a str,
    label: &str,
    options: &TableOptions,
    dialect: Dialect,
) -> Result<HeaderRow<'a>> {
    let mut candidates = Records::candidates(text, options.quotes, dialect);
    if let Some(names) = &options.header {
        let records = candidates.find(|records| usual_width(&records.clone().first(FIRST_ROWS)) == names.len());
        let cells = plural(names.len(), "cell");
        let reason = || malformed(file, format!("does not have rows of {cells}, which is how many `header` names"));
        return records.map(|records| (names.iter().collect(), records)).ok_or_else(reason);
    }
    let mut candidates: Vec<_> = candidates.map(|records| (records.separator, records.first(FIRST_ROWS))).collect();
    let is_separated = candidates.iter().any(|(separator, rows)| *separator != ' ' && usual_width(rows) > 1);
    let (label_folded, mut found) = (fold(label), Vec::new());
    for (separator, rows) in &candidates {
        // Spaces separate words too. Where something else separates cells, only a table that they make whole counts.
        let is_doubtful = *separator == ' ' && is_separated;
        for row in 0..if is_doubtful { rows.len().min(1) } else { rows.len() } {
            let Some((names, below)) = names_at(rows, row, &label_folded) else { continue };
            let (rest, is_quoted) = (&rows[below..], text.starts_with('"'));
            let is_short = lacks_row_names(&names, rest, *separator != ',' || is_quoted);
            let names = if is_short { [""].into_iter().chain(names.iter()).collect() } else { names };
            if !is_doubtful || rest.iter().all(|(cells, _)| width(cells) == width(&names)) {
                found.push((width(&names) >= usual_width(rest).max(2), (names, rows[below - 1].1.clone())));
            }
        }
    }
    candidates.retain(|(separator, _)| *separator != ' ' || !is_separated);
    let best = found.iter().find(|(is_full, _)| *is_full).or(found.first());
    best.map(|(_, row)| row.clone()).ok_or_else(|| no_header(file, &candidates, label))
}

/// R's `write.table` has no cell in its header above the names of the rows. Unless the writer `is_careful`, a decimal
/// comma may have made two cells of a number instead.
fn lacks_row_names(names: &Strings, rows: &[HeaderRow], is_careful: bool) -> bool {
    let longer = Vec::from_iter(rows.iter().map(|(cells, _)| cells).filter(|cells| cells.len() == names.len() + 1));
    let firsts = || longer.iter().map(|cells| cells.get(0));
    let is_whole = |cell: &str| cell.parse::<u64>().is_ok();
    let is_a_name = |cell: &str| !cell.is_empty() && (is_whole(cell) || !number::is_number(cell));
    let is_split = || {
        longer.iter().all(|cells| is_whole(cells.get(0)) && is_whole(cells.get(1)))
            && !firsts().map(|cell| cell.parse::<u64>().ok()).is_sorted()
    };
    longer.len() > 1
        && 10 * longer.len() >= 9 * rows.len()
        && longer.iter().any(|cells| width(cells) == cells.len())
        && firsts().all(is_a_name)
        && firsts().collect::<HashSet<_>>().len() == longer.len()
        && (is_careful || !is_split())
}

fn has_twins(cells: &Strings) -> bool {
    let mut seen = HashSet::new();
    !cells.iter().filter(|cell| !cell.is_empty()).all(|cell| seen.insert(cell))
}

/// Tells whether `row` and the next are two levels of names, as pandas writes columns with a MultiIndex.
fn has_a_level_below(rows: &[HeaderRow], row: usize) -> bool {
    let [(upper, _), (lower, _), rest @ ..] = &rows[row..] else { return false };
    let Some((last, _)) = rest.last() else { return false };
    let has_numbers = |cells: &Strings| cells.iter().any(number::is_number);
    let is_indexed = upper.get(0).is_empty() && lower.get(0).is_empty() && !last.get(0).is_empty();
    let is_grouped = has_twins(upper) && !has_numbers(lower) && has_numbers(last);
    let are_names = has_twins(upper) || !has_numbers(lower);
    upper.len() == lower.len() && width(upper) == upper.len() && ((is_indexed && are_names) || is_grouped)
}

/// Returns the names of the columns and the first row below them, if `row` starts a header that has the label.
fn names_at(rows: &[HeaderRow], row: usize, label: &str) -> Option<(Strings, usize)> {
    let last = (row..rows.len()).find(|&level| !has_a_level_below(rows, level))?;
    let (levels, lowest) = (&rows[row..=last], &rows[last].0);
    let has_label = |cells: &Strings| cells.iter().any(|cell| fold(cell) == label);
    let mut names = Vec::from_iter(lowest.iter().map(String::from));
    if last > row && (has_twins(lowest) || !has_label(lowest)) {
        let parts = |at| levels.iter().map(move |(cells, _)| cells.get(at)).filter(|part| !part.is_empty());
        names = (0..lowest.len()).map(|at| Vec::from_iter(parts(at)).join(" ")).collect();
        // One level is enough to name the label, if no other column shares it.
        let sharing =
            Vec::from_iter((0..lowest.len()).filter_map(|at| Some((at, parts(at).find(|part| fold(part) == label)?))));
        if let [(at, part)] = sharing[..] {
            names[at] = part.into();
        }
    }
    // Below several levels, the index has its names in a row of their own.
    let names_the_index = |cells: &&Strings| {
        last > row && cells.len() == names.len() && names.iter().take(width(cells)).all(String::is_empty)
    };
    let of_index = rows.get(last + 1).map(|(cells, _)| cells).filter(names_the_index);
    for (name, own) in names.iter_mut().zip(of_index.into_iter().flat_map(Strings::iter)) {
        name.push_str(own);
    }
    let names = Strings::from_iter(names);
    // A model may know a column without a name by its place.
    let place = label.strip_prefix("column").and_then(|place| place.parse::<usize>().ok()?.checked_sub(1));
    let has_the_place = row == 0 && place.and_then(|place| names.iter().nth(place)) == Some("");
    (has_label(&names) || has_the_place).then_some((names, last + 1 + usize::from(of_index.is_some())))
}

fn no_header(file: &NamedFile, candidates: &[(char, Vec<HeaderRow>)], label: &str) -> Diagnostic {
    let likeliest = candidates.iter().map(|(_, rows)| rows).rev().max_by_key(|rows| usual_width(rows));
    let is_full = |rows: &[HeaderRow], row: usize| {
        width(&rows[row].0) >= usual_width(rows) || (row == 0 && lacks_row_names(&rows[0].0, &rows[1..], true))
    };
    let Some((names, _)) = likeliest.and_then(|rows| Some(&rows[(0..rows.len()).find(|&row| is_full(rows, row))?]))
    else {
        return malformed(file, "is empty");
    };
    let error = no_column(file, label, names.iter());
    match names.iter().any(|name| name.parse::<f64>().is_ok()) && error.help.is_none() {
        true => error.help("if the file has no header, name its columns: `csv(…, header = [\"a\", \"b\", …])`"),
        false => error,
    }
}
