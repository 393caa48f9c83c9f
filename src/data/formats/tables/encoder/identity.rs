//! Tells id columns and row counters from the columns that measure something.

use crate::data::formats::spelling::words_of;
use crate::data::formats::tables::{Column, ColumnKind, ColumnRole, FEW_ROWS, Table};
use crate::data::formats::text::count_words;

/// A cell with as many words is a sentence, and no name.
const SENTENCE_WORDS: usize = 4;

/// A name with one of these words, at its start or its end, is that of an id.
const IDS: [&str; 6] = ["id", "ids", "uuid", "guid", "uid", "identifier"];
/// A name is that of an id if it is one of these, alone or before one of the `NUMBERS`.
const OWNERS: [&str; 17] = [
    "patient",
    "subject",
    "participant",
    "person",
    "individual",
    "user",
    "customer",
    "client",
    "speaker",
    "writer",
    "author",
    "student",
    "household",
    "donor",
    "mrn",
    "ssn",
    "pid",
];
/// A name is that of an id if it is one of these before one of the `NUMBERS`.
const NUMBERED: [&str; 14] = [
    "sample",
    "record",
    "case",
    "serial",
    "account",
    "row",
    "order",
    "invoice",
    "encounter",
    "session",
    "specimen",
    "employee",
    "passenger",
    "slide",
];
const NUMBERS: [&str; 11] = ["id", "no", "nr", "nbr", "num", "number", "key", "code", "name", "index", "idx"];
/// Columns of these names count up as a row counter does, but say when a row is.
const TIMES: [&str; 21] = [
    "year",
    "yr",
    "month",
    "week",
    "day",
    "hour",
    "hr",
    "minute",
    "min",
    "second",
    "sec",
    "time",
    "timestamp",
    "date",
    "t",
    "age",
    "epoch",
    "step",
    "period",
    "quarter",
    "season",
];

fn is_called_an_id(words: &[String]) -> bool {
    let (joined, ends) = (words.concat(), [words.first(), words.last()]);
    let is_numbered = |owner: &&str| joined.strip_prefix(*owner).is_some_and(|rest| NUMBERS.contains(&rest));
    ends.into_iter().flatten().any(|word| IDS.contains(&&**word))
        || OWNERS.contains(&&*joined)
        || OWNERS.iter().chain(&NUMBERED).any(is_numbered)
}

impl ColumnRole {
    pub fn of(table: &Table, column: &Column) -> Self {
        *column.identity.get_or_init(|| Self::judge(table, column))
    }

    pub fn is_unique(self) -> bool {
        matches!(self, Self::RowCounter | Self::UniqueId)
    }

    fn judge(table: &Table, column: &Column) -> Self {
        let (kind, words) = (table.kind(column), words_of(&column.name));
        let numbers = table.numbers_if(column, ColumnKind::Number);
        let values = numbers.as_ref().map_or(&[][..], |numbers| &numbers.values);
        if table.len() < FEW_ROWS
            || column.is_nested
            || kind == ColumnKind::Date
            || values.iter().any(|value| value.fract().abs() > 0.0)
        {
            return Self::Measure;
        }
        let is_named = is_called_an_id(&words);
        let is_a_time = words.iter().any(|word| TIMES.contains(&word.strip_suffix('s').unwrap_or(word)));
        let are_years = values.iter().all(|value| (1800.0..2100.0).contains(value));
        let has_a_unit = || {
            let first = column.cells.iter().find_map(|cell| table.word(cell));
            first.is_some_and(|cell| cell.ends_with(|letter: char| letter.is_alphabetic() || letter == '%'))
        };
        if !values.is_empty()
            && (is_named || !(is_a_time || are_years || has_a_unit()))
            && counts_rows(values, is_named)
        {
            return Self::RowCounter;
        }
        let may_be_unique = kind == ColumnKind::Category
            || words.last().is_some_and(|word| words.len() == 1 && NUMBERS.contains(&&**word));
        if !is_named && !may_be_unique {
            return Self::Measure;
        }
        let counts = Vec::from_iter(
            column.value_counts().filter(|(cell, _)| table.word(cell).is_some()).map(|(_, count)| count),
        );
        let is_unique = counts.iter().all(|&count| count == 1) && 2 * counts.len() > table.len();
        let is_text = || is_the_text(table, column) || has_words(table, column, SENTENCE_WORDS);
        match is_unique {
            true if is_named || !is_text() => Self::UniqueId,
            // Two values are a flag, such as `has_id`.
            false if is_named && counts.len() > 2 => Self::RepeatedId,
            _ => Self::Measure,
        }
    }
}

fn is_the_text(table: &Table, column: &Column) -> bool {
    table.options.text.as_ref().is_some_and(|text| table.column(text).is_ok_and(|text| std::ptr::eq(text, column)))
}

/// Tells whether whole numbers go up or down by one from row to row, with some rows left out, or are such numbers
/// shuffled. Where the column `is_named` as an id, any repeat makes it something else.
fn counts_rows(values: &[f64], is_named: bool) -> bool {
    let steps = || values.windows(2).map(|pair| pair[1] - pair[0]);
    let (least, most) =
        values.iter().fold((f64::MAX, f64::MIN), |(least, most), &value| (least.min(value), most.max(value)));
    let is_in_order =
        [1.0, -1.0].into_iter().any(|way| 2 * steps().filter(|&step| step == way).count() >= values.len());
    let is_dense = (most - least + 1.0) <= 1.1 * values.len() as f64;
    if most - least + 1.0 < 0.9 * values.len() as f64 || !(is_in_order || is_dense) {
        return false;
    }
    let mut distinct = Vec::from_iter(values.iter().copied().filter(|value| !value.is_nan()));
    distinct.sort_unstable_by(f64::total_cmp);
    distinct.dedup();
    distinct.len() == values.len() || (is_in_order && !is_named && 10 * distinct.len() >= 9 * values.len())
}

/// Tells whether most rows have at least so many words.
fn has_words(table: &Table, column: &Column, least: usize) -> bool {
    let rows = column.value_counts().filter(|(cell, _)| count_words(cell) >= least).map(|(_, rows)| rows);
    2 * rows.sum::<usize>() > table.len()
}

/// Tells whether the cells are texts: most have several words, and few are the same.
pub fn is_prose(table: &Table, column: &Column) -> bool {
    *column.is_prose.get_or_init(|| {
        let distinct = || column.distinct().len();
        let is_varied = || 2 * distinct() > table.len() || (distinct() > 2 * FEW_ROWS && has_words(table, column, 3));
        table.kind(column) == ColumnKind::Category && has_words(table, column, 2) && is_varied()
    })
}
