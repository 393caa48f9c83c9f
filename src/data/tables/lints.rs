//! Warnings for columns that would train, but not as their owner can have meant.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::table::{Column, Table};
use super::values::Kind;
use crate::data::faults::quoted;
use crate::data::labels::twins;
use crate::diagnostic::{Code, Diagnostic};

/// In fewer rows, anything may happen by chance.
const FEW_ROWS: usize = 10;

/// `width` is the number of values that the column gives a sample.
pub fn all(table: &Table, column: &Column, kind: Kind, labels: &[&Column], width: usize) -> Option<Diagnostic> {
    let name = quoted(&column.name);
    let leave_out = format!("leave it out with `drop = [{name}]`");
    let warn =
        |message: String, help: &str| Some(Diagnostic::warning(Code::Column, message).at(&table.file.span).help(help));
    if table.len() < FEW_ROWS {
        None
    } else if let Some(label) = labels.iter().find(|label| gives_away(table, column, label)) {
        warn(
            format!("the column {name} equals the label {}, so the model only has to copy it", quoted(&label.name)),
            &leave_out,
        )
    } else if kind == Kind::Category && has_mixed_measures(table, column) {
        warn(
            format!("the column {name} has numbers in several units, and is read as categories"),
            "write them all in one unit",
        )
    } else if kind == Kind::Category && is_prose(table, column) {
        warn(
            format!("the column {name} looks like an id or free text, but is read as categories"),
            &format!("{leave_out}, or learn from it alone: give the source `text = {name}`"),
        )
    } else if is_an_id(table, column, kind) {
        warn(
            format!("the column {name} looks like an id, from which a model can only learn the rows by heart"),
            &leave_out,
        )
    } else if width == 0 && words(table, column).next().is_some() {
        warn(
            format!("no category of the column {name} occurs twice in the training split, so it is left out"),
            &leave_out,
        )
    } else {
        let words: BTreeSet<_> = words(table, column).take_while(|_| kind == Kind::Category).collect();
        let pair = twins(words.into_iter())?;
        let message = format!(
            "{} and {} are two categories of the column {name}, but may be meant as one",
            quoted(pair[0]),
            quoted(pair[1])
        );
        let first = |word| {
            Some(format!(
                "{} is first at {}",
                quoted(word),
                table.places()(column.cells.iter().position(|cell| cell == word)?)
            ))
        };
        Some(
            pair.into_iter()
                .filter_map(first)
                .fold(Diagnostic::warning(Code::DataAmbiguous, message).at(&table.file.span), Diagnostic::note),
        )
    }
}

/// For a file that was said to have no header, if its first label is like no other.
pub fn own_header(table: &Table, label: &Column) -> Option<Diagnostic> {
    let first =
        label.cells.iter().next().filter(|&first| label.cells.iter().filter(|&cell| cell == first).count() == 1)?;
    (table.len() >= FEW_ROWS && table.kind(label) == Kind::Category && !is_mostly_distinct(table, label)).then(|| {
        let message = format!(
            "{} has the label {}, as no other row does, so it may be a header",
            table.places()(0),
            quoted(first)
        );
        Diagnostic::warning(Code::DataAmbiguous, message)
            .at(&table.file.span)
            .help("`header` is for a file that has none")
    })
}

fn words<'c>(table: &Table, column: &'c Column) -> impl Iterator<Item = &'c str> {
    column.cells.iter().filter_map(|cell| table.word(cell))
}

fn is_mostly_distinct(table: &Table, column: &Column) -> bool {
    2 * words(table, column).collect::<HashSet<_>>().len() > table.len()
}

fn has_mixed_measures(table: &Table, column: &Column) -> bool {
    let distinct: HashSet<_> = words(table, column).collect();
    let is_measured = |cell: &&&str| super::number::is_one(cell) || super::number::measure(cell).is_some();
    table.kind(column) == Kind::Category
        && distinct.len() > FEW_ROWS
        && distinct.iter().filter(is_measured).count() == distinct.len()
}

/// Whether its cells are sentences: most have several words, and few are the same.
pub fn is_prose(table: &Table, column: &Column) -> bool {
    let has_words = |least: usize| {
        2 * words(table, column).filter(|cell| cell.split_whitespace().nth(least - 1).is_some()).count() > table.len()
    };
    let is_varied = || {
        is_mostly_distinct(table, column)
            || (has_words(3) && words(table, column).collect::<HashSet<_>>().len() > 2 * FEW_ROWS)
    };
    table.kind(column) == Kind::Category && has_words(2) && is_varied()
}

fn is_an_id(table: &Table, column: &Column, kind: Kind) -> bool {
    let name = column.name.to_lowercase();
    let is_called_so = ["id", "index", "idx", "uuid", "key", "no", "nr"]
        .contains(&name.rsplit([' ', '_', '-', '.']).next().unwrap_or_default())
        || column.name.ends_with("Id")
        || column.name.ends_with("ID");
    match (kind, (kind == Kind::Number).then(|| table.numbers(column, kind).ok()).flatten()) {
        (Kind::Category, _) => is_mostly_distinct(table, column),
        (_, Some(numbers)) if numbers.values.iter().all(|value| value.fract() == 0.0) => {
            let counts_rows =
                10 * numbers.values.windows(2).filter(|pair| pair[1] - pair[0] == 1.0).count() >= 9 * (table.len() - 1);
            let spread = numbers.values.iter().copied().fold(f64::MIN, f64::max)
                - numbers.values.iter().copied().fold(f64::MAX, f64::min);
            let is_a_numbering = || {
                spread + 1.0 == table.len() as f64 && words(table, column).collect::<HashSet<_>>().len() == table.len()
            };
            counts_rows || is_a_numbering() || (is_called_so && is_mostly_distinct(table, column))
        }
        _ => false,
    }
}

/// Whether it has the label's values, or other names for its classes.
fn gives_away(table: &Table, column: &Column, label: &Column) -> bool {
    let numbers =
        |column| (table.kind(column) == Kind::Number).then(|| table.numbers(column, Kind::Number).ok()).flatten();
    let (mut forth, mut back) = (HashMap::new(), HashMap::new());
    let mut pairs = column.cells.iter().zip(label.cells.iter());
    let is_renaming = pairs.all(|(own, theirs)| {
        *forth.entry(own).or_insert(theirs) == theirs && *back.entry(theirs).or_insert(own) == own
    });
    (is_renaming && (2..=table.len() / 2).contains(&forth.len()))
        || numbers(column).zip(numbers(label)).is_some_and(|(own, theirs)| own.values == theirs.values)
}
