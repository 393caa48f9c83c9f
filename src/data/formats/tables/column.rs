//! One column of a table: its cells as they are written, and what is worked out from them once.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use super::duration::Lead;
use crate::data::formats::Strings;
use crate::data::formats::text::TokenCache;
use crate::diagnostic::Result;

/// A column holds its cells as text, and caches what follows from them for all datasets and folds that read it.
#[derive(Default)]
pub struct Column {
    pub name: String,
    pub cells: Strings,
    /// Says whether it holds lists, records or bytes, which cannot be read.
    pub is_nested: bool,
    /// Says whether its cells are lists of plain values, with [`Column::BETWEEN_ITEMS`] between those.
    pub is_list: bool,
    /// Says whether it holds image files, as a Hugging Face dataset in Parquet does.
    pub has_images: bool,
    /// Says whether its file says that it holds categories, even if they look like numbers.
    pub(super) is_coded: bool,
    /// A file with types has these values. Its cells are then only what people see and what categories are called.
    pub(super) typed: Option<TypedValues>,
    pub(super) kind: OnceCell<InferredType>,
    pub(super) numbers: [OnceCell<Result<Arc<Numbers>>>; 2],
    /// This order of day and month applies where the column's own dates do not tell.
    pub(super) usual_day_first: Cell<Option<bool>>,
    /// This reading of `45:30` applies where the column's own durations do not tell.
    pub(super) usual_lead: Cell<Lead>,
    /// Says whether a model was trained on its [`TypedValues::counts`].
    pub(super) is_counted: Cell<bool>,
    pub(super) codes: OnceCell<Codes>,
    pub(super) identity: OnceCell<ColumnRole>,
    pub(super) is_prose: OnceCell<bool>,
    pub(super) token_cache: TokenCache,
    pub(super) short_hashes: OnceCell<Arc<[u16]>>,
    /// These two span several columns, and the table's first column keeps them.
    pub(super) matrices: ByNames<f32>,
    pub(super) keys_of_rows: ByNames<u64>,
}

/// These are the values of a column whose file has types, as Parquet has.
pub(super) struct TypedValues {
    pub kind: ColumnKind,
    /// A missing value is NaN.
    pub values: Vec<f64>,
    pub is_duration: bool,
    /// Durations and periods are stored as these whole numbers. Other types have none.
    pub counts: Vec<f64>,
    /// If the file names its classes, the values are indices into these names.
    pub classes: Vec<String>,
}

/// The kind of a column decides how it is encoded.
#[derive(Clone, Copy, PartialEq)]
pub enum ColumnKind {
    Number,
    Date,
    Category,
}

/// This is what the cells of a column were found to be.
pub(super) struct InferredType {
    pub kind: ColumnKind,
    /// This word, which may be empty, follows each number.
    pub measure: String,
    /// Says whether its numbers are durations or times of day, which are not written as numbers.
    pub is_duration: bool,
}

/// These are the parsed values of a column of numbers or dates.
pub struct Numbers {
    /// A missing or invalid cell is NaN.
    pub values: Vec<f64>,
    /// The cells of these rows are neither values nor missing.
    pub invalid: Vec<usize>,
}

/// A column either measures something, or only says which row or whose row this is.
#[derive(Clone, Copy, PartialEq)]
pub enum ColumnRole {
    Measure,
    RowCounter,
    UniqueId,
    /// An id may repeat, as that of a patient with several visits does.
    RepeatedId,
}

/// This caches values that follow from some columns, by the names of those.
#[derive(Default)]
pub struct ByNames<T>(RefCell<HashMap<Vec<String>, Arc<[T]>>>);
impl<T> ByNames<T> {
    pub fn get_or_make(&self, names: &[String], make: impl FnOnce() -> Arc<[T]>) -> Arc<[T]> {
        Arc::clone(self.0.borrow_mut().entry(names.to_vec()).or_insert_with(make))
    }
}

/// Codes number a column's distinct cells in the order of their first rows, as pandas' `factorize` does.
pub struct Codes {
    pub of_rows: Arc<[u32]>,
    first_rows: Vec<u32>,
}

impl Column {
    pub const BETWEEN_ITEMS: &str = "\u{1f}";

    /// Writes a list as one cell. The words of a text get spaces between them, so none may hold a space.
    pub fn cell_of_list(items: &[String], is_the_text: bool) -> String {
        let word = |item: &String| if item.is_empty() { "_".into() } else { item.replace(char::is_whitespace, "_") };
        if is_the_text { Vec::from_iter(items.iter().map(word)).join(" ") } else { items.join(Self::BETWEEN_ITEMS) }
    }

    pub fn new(name: &str, cells: Strings) -> Self {
        Self { name: name.into(), cells, ..Self::default() }
    }

    /// Returns the names of the classes in the order of their numbers, if the file has them.
    pub fn classes(&self) -> Option<&[String]> {
        self.typed.as_ref().map(|typed| &typed.classes[..]).filter(|names| !names.is_empty())
    }

    pub fn codes(&self) -> &Codes {
        self.codes.get_or_init(|| {
            let (mut known, mut first_rows) = (HashMap::new(), Vec::new());
            let mut of_rows = Vec::with_capacity(self.cells.len());
            for (cell, row) in self.cells.iter().zip(0..) {
                let code = *known.entry(cell).or_insert(first_rows.len());
                if code == first_rows.len() {
                    first_rows.push(row);
                }
                of_rows.push(code as u32);
            }
            Codes { of_rows: of_rows.into(), first_rows }
        })
    }

    /// Yields the cell of each code.
    pub fn distinct(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.codes().first_rows.iter().map(|&row| self.cells.get(row as usize))
    }

    /// Counts for each code how many of these `rows` have it.
    pub fn counts(&self, rows: impl Iterator<Item = u32>) -> Vec<usize> {
        let (codes, mut counts) = (&self.codes().of_rows, vec![0; self.distinct().len()]);
        rows.for_each(|row| counts[codes[row as usize] as usize] += 1);
        counts
    }

    /// Yields each distinct cell, with its number of rows.
    pub fn value_counts(&self) -> impl Iterator<Item = (&str, usize)> {
        self.distinct().zip(self.counts(0..self.cells.len() as u32))
    }

    pub fn short_hashes(&self, make: impl FnOnce() -> Arc<[u16]>) -> Arc<[u16]> {
        Arc::clone(self.short_hashes.get_or_init(make))
    }

    pub fn keys_of_rows(&self, names: &[String], make: impl FnOnce() -> Arc<[u64]>) -> Arc<[u64]> {
        self.keys_of_rows.get_or_make(names, make)
    }
}
