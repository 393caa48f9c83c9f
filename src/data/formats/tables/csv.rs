//! Reads CSV and other separated text: by RFC 4180, unless that leaves flaws and another dialect leaves none.

use super::header::{self, width};
use super::{Column, Dialect, Records, Table, markup};
use crate::data::errors::{malformed, quoted_list};
use crate::data::files::NamedFile;
use crate::data::formats::Strings;
use crate::diagnostic::{Result, plural};
use crate::spec::TableOptions;

const QUOTES: &str = "if quotes are letters in this file, give `csv` the argument `quotes = false`; if they do open cells, `quotes = true`";

/// Reads a table from its `text`. Also returns what is wrong with each row that was left out.
pub fn read(file: &NamedFile, text: &str, label: &str, options: &TableOptions) -> Result<(Table, Vec<String>)> {
    markup::refusal(file, text, false).map_or(Ok(()), Err)?;
    // NumPy's `savetxt` writes the header as a comment.
    let text = text.strip_prefix("# ").unwrap_or(text);
    let attempt = |dialect: Dialect| {
        let (names, mut records) = header::find(file, text, label, options, dialect)?;
        let (table, errors) = read_rows(file, &names, &mut records, options)?;
        // Any text is one column under a separator that it lacks.
        let is_flawless = errors.is_empty() && !records.has_escapes && (names.len() > 1 || dialect.separator.is_none());
        Ok((table, errors, is_flawless))
    };
    let is_flawless = |outcome: &Result<_>| matches!(outcome, Ok((_, _, true)));
    let mut outcome = attempt(Dialect::default());
    if !is_flawless(&outcome) {
        outcome = Dialect::others(text).into_iter().map(attempt).find(is_flawless).unwrap_or(outcome);
    }
    outcome
        .map(|(table, errors, _)| (table, errors))
        .map_err(|error| markup::refusal(file, text, true).unwrap_or(error))
}

/// Reads the `records` below a header with these `names`, and says what is wrong with each row that is left out.
pub fn read_rows(
    file: &NamedFile,
    names: &Strings,
    records: &mut Records,
    options: &TableOptions,
) -> Result<(Table, Vec<String>)> {
    let (mut columns, named) = (vec![Strings::default(); names.len()], width(names));
    let (mut cells, mut lines, mut errors) = (Strings::default(), Vec::new(), Vec::new());
    while let Some(line) = records.next_into(&mut cells).map_err(|reason| malformed(file, reason).help(QUOTES))? {
        if cells.len() < named || width(&cells) > names.len() {
            let (has, start) = (plural(cells.len(), "cell"), quoted_list(cells.iter().take(1)));
            let place = format!("line {line} of {}", file.display());
            errors.push(format!("{place} has {has}, but the header has {named}; it starts with {start}"));
        } else if !cells.iter().take(named).eq(names.iter().take(named)) {
            // Files that were joined end to end repeat their header.
            for (column, cell) in columns.iter_mut().zip(cells.iter().chain(std::iter::repeat(""))) {
                column.push(cell);
            }
            lines.push(line);
        }
    }
    if lines.is_empty() && errors.is_empty() {
        return Err(malformed(file, "has no rows below its header"));
    }
    let columns = names.iter().zip(columns).map(|(name, cells)| Column::new(name, cells));
    Ok((Table::new(file, columns.collect(), lines, Some(records.separator), options), errors))
}
