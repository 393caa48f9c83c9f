//! Encodes a column of ids as integers, for an embedding.

use std::collections::BTreeSet;

use crate::data::errors::quoted;
use crate::data::formats::tables::{Column, Table};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::Dataset;

/// The sorted values of the training split. Each has its place plus one as its id, and any other cell has 0.
pub struct Ids {
    pub values: Vec<String>,
}

impl Ids {
    pub fn fit(table: &Table, column: &Column, rows: &[u32]) -> Result<Self> {
        let cells = column.distinct().zip(column.counts(rows.iter().copied())).filter(|&(_, count)| count > 0);
        let values = BTreeSet::from_iter(cells.filter_map(|(cell, _)| table.word(cell)));
        if values.len() >= Dataset::MAX_CLASSES - 1 {
            let message = format!("the column {} has more than {} ids", quoted(&column.name), Dataset::MAX_CLASSES - 2);
            return Err(Diagnostic::error(Code::Limit, message).at(&table.file.span));
        }
        Ok(Self { values: values.into_iter().map(String::from).collect() })
    }

    /// Returns the id for each of the column's [codes](Column::codes).
    pub fn of_codes(&self, table: &Table, column: &Column) -> Vec<u32> {
        let place = |cell| self.values.binary_search_by(|known| Some(known.as_str()).cmp(&table.word(cell))).ok();
        column.distinct().map(|cell| place(cell).map_or(0, |place| place as u32 + 1)).collect()
    }
}
