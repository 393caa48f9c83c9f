//! Lints for columns that would train, but not as their owner can have meant.

use super::{Column, ColumnKind, FEW_ROWS, Table, number};
use crate::data::errors::quoted;
use crate::data::formats::spelling::twins;
use crate::diagnostic::{Code, Diagnostic, Result};

/// Refuses a column of categories that are numbers in several units. `drop` is the setting that leaves it out.
pub fn refuse_mixed_units(table: &Table, column: &Column, drop: &str) -> Result<()> {
    let words = || column.distinct().filter_map(|cell| table.word(cell));
    let is_measured = |cell: &str| {
        number::is_number(cell)
            || number::measure(cell).is_some_and(|unit| unit.chars().all(|letter| !letter.is_ascii_digit()))
    };
    if words().count() <= FEW_ROWS || !words().all(is_measured) {
        return Ok(());
    }
    let message = format!("the column {} has numbers in several units, or codes that look so", quoted(&column.name));
    let listed = Vec::from_iter(table.options.categories.iter().chain([&column.name]));
    Err(Diagnostic::error(Code::DataAmbiguous, message).at(&table.file.span).help(format!(
        "write them all in one unit; or give the source `categories = {listed:?}` if they are codes, or the dataset `{drop}`"
    )))
}

/// Warns if two of a column's `categories` may be one.
pub fn twin_categories(table: &Table, column: &Column, categories: &[String]) -> Option<Diagnostic> {
    let pair = twins(categories.iter().map(String::as_str)).filter(|_| table.len() >= FEW_ROWS)?;
    let [first, second] = pair.map(quoted);
    let name = quoted(&column.name);
    let message = format!("{first} and {second} are two categories of the column {name}, but may be meant as one");
    let place = |word| {
        let row = column.cells.iter().position(|cell| cell == word)?;
        Some(format!("{} is first at {}", quoted(word), table.places()(row)))
    };
    let warning = Diagnostic::warning(Code::DataAmbiguous, message).at(&table.file.span);
    Some(pair.into_iter().filter_map(place).fold(warning, Diagnostic::note))
}

/// Warns if a file was said to have no header, but its first label is like no other.
pub fn mistaken_header(table: &Table, label: &Column) -> Option<Diagnostic> {
    let (first, _) = label.value_counts().next().filter(|&(_, rows)| rows == 1)?;
    let has_classes = table.kind(label) == ColumnKind::Category && 2 * label.distinct().len() <= table.len();
    (table.len() >= FEW_ROWS && has_classes).then(|| {
        let (place, first) = (table.places()(0), quoted(first));
        let message = format!("{place} has the label {first}, as no other row does, so it may be a header");
        Diagnostic::warning(Code::DataAmbiguous, message)
            .at(&table.file.span)
            .help("`header` is for a file that has none")
    })
}
