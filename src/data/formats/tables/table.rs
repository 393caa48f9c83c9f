//! A table as its file has it: columns of cells, and the line of each row.

use std::cell::OnceCell;
use std::rc::Rc;

use unicode_normalization::UnicodeNormalization;

use super::Column;
use super::column::TypedValues;
use crate::data::errors::{file_error, malformed, quoted, quoted_list};
use crate::data::files::NamedFile;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::TableOptions;

/// In fewer rows, anything may happen by chance.
pub const FEW_ROWS: usize = 10;
/// These words are missing values in any letter case. So are the `SHEET_ERRORS`.
const MISSING: [&str; 7] = ["na", "n/a", "nan", "null", "<na>", "?", "\\n"];
/// These are missing values only among numbers. Among words, they may well be meant.
const MISSING_NUMBERS: [&str; 8] = ["none", "nat", "n.a.", "-", "--", "–", "—", "."];
const SHEET_ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"];

/// A table holds the columns of one source, with the options that they are read by.
pub struct Table {
    pub file: NamedFile,
    pub columns: Vec<Column>,
    /// The index columns number or name the rows. They are found only by their names.
    pub(super) index: Vec<Column>,
    /// Each row has its line in a text file, or else its number.
    pub lines: Rc<[usize]>,
    /// A file that is no text has no separator.
    pub separator: Option<char>,
    /// Messages call each of the `lines` this.
    pub(super) unit: &'static str,
    pub options: TableOptions,
    /// This decimal mark applies where the numbers do not tell.
    pub usual_decimal: Option<char>,
    /// These count the cells that need a decimal point, and those that need a comma.
    pub(super) marks: OnceCell<[usize; 2]>,
    /// These words in the table stand for no value.
    pub(super) blanks: OnceCell<Vec<String>>,
}

/// Drops the letter case of a column's name, and what joins its words.
pub fn fold(name: &str) -> String {
    let joins_words = |char: char| char.is_whitespace() || char == '_' || char == '-';
    name.nfkc().filter(|&char| !joins_words(char)).flat_map(char::to_lowercase).collect()
}

pub fn no_column<'n>(file: &NamedFile, name: &str, names: impl Iterator<Item = &'n str> + Clone) -> Diagnostic {
    file_error(Code::DataMismatch, file, format!("has no column {}", quoted(name)))
        .note(format!("it has {}", quoted_list(names.clone())))
        .suggest(name, names)
}

impl Table {
    pub fn new(
        file: &NamedFile,
        columns: Vec<Column>,
        lines: Vec<usize>,
        separator: Option<char>,
        options: &TableOptions,
    ) -> Self {
        Self {
            file: file.clone(),
            columns,
            index: Vec::new(),
            lines: lines.into(),
            separator,
            unit: if separator.is_some() { "line" } else { "row" },
            options: options.clone(),
            usual_decimal: None,
            marks: OnceCell::new(),
            blanks: OnceCell::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// Returns a function that says where a row is, as in "line 3 of a.csv".
    pub fn places(&self) -> impl Fn(usize) -> String + use<> {
        let (lines, file) = (Rc::clone(&self.lines), self.file.display().to_string());
        let unit = self.unit;
        move |row| format!("{unit} {} of {file}", lines[row])
    }

    /// Finds the column of this name, or else the one whose name differs only as [`fold`] allows.
    pub fn column(&self, name: &str) -> Result<&Column> {
        let all = || self.columns.iter().chain(&self.index);
        let mut found: Vec<_> = all().filter(|column| column.name == name).collect();
        // R's `X` does not make `x` ambiguous.
        for columns in [&self.columns, &self.index] {
            if found.is_empty() {
                let folded = fold(name);
                found.extend(columns.iter().filter(|column| fold(&column.name) == folded));
            }
        }
        match found[..] {
            [] => Err(no_column(&self.file, name, self.columns.iter().map(|column| &*column.name))),
            [column] => Ok(column),
            _ => {
                let reason = format!("has {} columns called {}", found.len(), quoted(name));
                Err(file_error(Code::DataAmbiguous, &self.file, reason).help("rename one"))
            }
        }
    }

    pub fn refuse_nested(&self, column: &Column) -> Diagnostic {
        malformed(&self.file, format!("has lists, records or bytes in the column {}", quoted(&column.name)))
    }

    /// Drops the rows that `keeps` does not mark.
    pub fn keep_rows(&mut self, keeps: &[bool]) {
        self.select_rows(&Vec::from_iter((0..self.len()).filter(|&row| keeps[row])));
    }

    /// Keeps these `rows`, in this order. All that was worked out from the cells is forgotten.
    pub fn select_rows(&mut self, rows: &[usize]) {
        let selected = |all: &[f64]| rows.iter().filter_map(|&row| all.get(row).copied()).collect();
        for column in self.columns.iter_mut().chain(&mut self.index) {
            let typed = column.typed.take();
            let typed =
                typed.map(|own| TypedValues { values: selected(&own.values), counts: selected(&own.counts), ..own });
            let cells = rows.iter().map(|&row| column.cells.get(row)).collect();
            let Column { is_nested, is_list, has_images, is_coded, .. } = *column;
            *column = Column { is_nested, is_list, has_images, is_coded, typed, ..Column::new(&column.name, cells) };
        }
        self.lines = rows.iter().map(|&row| self.lines[row]).collect();
    }

    /// Returns what separates the tags in a column, if the spec reads it with `tags`.
    pub fn tag_separator(&self, column: &Column) -> Option<&str> {
        let (_, separator) = self.options.tags.iter().find(|(name, _)| fold(name) == fold(&column.name))?;
        Some(if column.is_list { Column::BETWEEN_ITEMS } else { separator })
    }

    pub fn is_missing(&self, cell: &str, among_numbers: bool) -> bool {
        let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(cell));
        match &self.options.missing {
            _ if cell.is_empty() => true,
            Some(words) => words.iter().any(|word| word == cell),
            None if cell.as_bytes()[0].is_ascii_digit() => false,
            // A file with types has nulls, so its text is meant as it is.
            None if self.separator.is_none() && !among_numbers => false,
            None => is_among(&MISSING) || is_among(&SHEET_ERRORS) || (among_numbers && is_among(&MISSING_NUMBERS)),
        }
    }

    /// Reads a cell as a category. Each program spells true and false in its own way, and pandas writes 1 as `1.0`.
    pub fn word<'c>(&self, cell: &'c str) -> Option<&'c str> {
        let truth = ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(cell));
        let whole = cell.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok());
        (!self.is_missing(cell, false)).then_some(truth.or(whole).unwrap_or(cell))
    }
}
