//! Finds the index columns in which pandas and R number or name rows. They are features only if asked for by name.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::{Column, ColumnKind, FEW_ROWS, Table};
use crate::data::errors::quoted;
use crate::diagnostic::{Code, Diagnostic, Severity};

const YEARS: std::ops::RangeInclusive<u64> = 1800..=2100;

/// A column's name says this much about whether it is an index.
#[derive(Clone, Copy, PartialEq)]
enum IndexName {
    /// It has none, or one that was made up for a column without a name.
    None,
    /// pandas has marked it as an index in Parquet.
    Index,
    /// R gives it to a column without a name, or `reset_index` to an index. People use it too.
    Usual,
    Own,
}

impl IndexName {
    fn of(name: &str) -> Self {
        // Each round trip may add a number, or replace what R allows in no name. A merge adds `_x` and `_y`.
        static MADE_UP: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(Unnamed(: |\.\.)\d+(_level_\d+)?|X?\.\.\.\d+)(\.+\d+|_[xy])*$")
                .expect("the pattern is sound")
        });
        static USUAL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^(X(\.\d+)*|index|level_\d+|row\.?names?)$").expect("the pattern is sound"));
        match name {
            _ if name.starts_with("__index_level_") => Self::Index,
            _ if name.is_empty() || MADE_UP.is_match(name) => Self::None,
            _ if USUAL.is_match(name) => Self::Usual,
            _ => Self::Own,
        }
    }
}

fn whole_numbers(column: &Column) -> Option<Vec<u64>> {
    // `float_format` reaches an index that has once been floats.
    let whole = |cell: &str| match cell.split_once(['.', ',']) {
        Some((whole, fraction)) => whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0')),
        None => cell.parse().ok(),
    };
    // R writes row 100000 as `1e+05`.
    let short =
        |cell: &str| cell.contains("e+").then(|| cell.parse::<f64>().ok()).flatten().map(|number| number as u64);
    column.cells.iter().map(|cell| whole(cell).or_else(|| short(cell))).collect()
}

fn distinct<T: Eq + std::hash::Hash>(values: impl IntoIterator<Item = T>) -> usize {
    HashSet::<T>::from_iter(values).len()
}

/// Hours come round again. Frames that were joined end to end count anew too, but hardly each to 24.
fn are_hours_or_years(numbers: &[u64]) -> bool {
    let are_hours = numbers.len() > 24 && matches!(numbers.iter().max(), Some(23 | 24)) && distinct(numbers) <= 24;
    are_hours || numbers.iter().all(|number| YEARS.contains(number))
}

/// Tells whether a column is an index. It `leads` if only indices come before it.
fn is_an_index(table: &Table, position: usize, leads: bool) -> bool {
    let (column, rows) = (&table.columns[position], table.len());
    let name = IndexName::of(&column.name);
    if name == IndexName::Own {
        return false;
    }
    match (name, whole_numbers(column)) {
        (_, Some(numbers)) if are_hours_or_years(&numbers) => false,
        (IndexName::Index, _) => true,
        (IndexName::None, Some(_)) => leads || column.name.starts_with("Unnamed: 0") || column.name == "...1",
        // The outer levels of a MultiIndex repeat.
        (IndexName::None, None) => {
            let levels =
                || table.columns[position..].iter().take_while(|next| IndexName::of(&next.name) == IndexName::None);
            leads && (position > 0 || levels().count() > 1 || 2 * distinct(column.cells.iter()) > rows)
        }
        (_, Some(numbers)) => {
            let steps = numbers.windows(2).filter(|pair| pair[1].checked_sub(pair[0]) == Some(1)).count();
            let counts = numbers[0] <= 1 && 10 * steps >= 9 * (rows - 1);
            let is_a_coordinate = column.name == "X" && table.columns.iter().any(|other| other.name == "Y");
            leads && (counts || (rows >= FEW_ROWS && distinct(&numbers) == rows && !is_a_coordinate))
        }
        (_, None) => {
            let is_unique = || distinct(column.cells.iter()) == rows;
            leads && rows >= FEW_ROWS && table.kind(column) == ColumnKind::Category && is_unique()
        }
    }
}

/// Names the columns that have no name, drops those that have no value either, and sets the index aside. An index
/// that is more than a count of the rows gets a note.
pub fn set_aside(table: &mut Table, labels: &[&String]) -> Vec<Diagnostic> {
    let is_label =
        |column: &Column| labels.iter().any(|label| table.column(label).is_ok_and(|own| std::ptr::eq(own, column)));
    let is_blank = |column: &Column| column.name.is_empty() && column.cells.joined().is_empty();
    let (mut marks, mut leads) = (Vec::new(), true);
    for (position, column) in table.columns.iter().enumerate() {
        let is_index = table.len() > 0 && !is_blank(column) && is_an_index(table, position, leads) && !is_label(column);
        leads &= is_index;
        marks.push(is_index);
    }
    // A model needs something to learn from, as in a table of `X` and `y`.
    let is_feature = |(column, &is_index): (&Column, &bool)| !is_index && !is_blank(column) && !is_label(column);
    if !table.columns.iter().zip(&marks).any(is_feature)
        && let Some(last) = marks.iter().rposition(|&is_index| is_index)
    {
        marks[last] = IndexName::of(&table.columns[last].name) != IndexName::Usual;
    }

    let mut notes = Vec::new();
    for (position, (mut column, is_index)) in std::mem::take(&mut table.columns).into_iter().zip(marks).enumerate() {
        if is_blank(&column) {
            continue;
        }
        let level =
            column.name.strip_prefix("__index_level_").and_then(|rest| rest.trim_end_matches('_').parse::<u16>().ok());
        if column.name.is_empty() || level.is_some() {
            column.name = format!("column {}", level.map_or(position, usize::from) + 1);
        }
        if is_index && whole_numbers(&column).is_none() && table.kind(&column) != ColumnKind::Category {
            let name = quoted(&column.name);
            let message = format!("{name} of {} is the index of its rows, and is passed over", table.file.display());
            let note = Diagnostic::new(Severity::Note, Code::PassedOver, message).at(&table.file.span);
            notes
                .push(note.help(format!("to learn from it, list it with the other columns: `features = [{name}, …]`")));
        }
        let columns = if is_index { &mut table.index } else { &mut table.columns };
        columns.push(column);
    }
    notes
}
