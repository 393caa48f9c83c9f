//! One-hot encoding of a categorical column: which categories have a place in a sample, and which a cell takes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use crate::data::formats::spelling::truth;
use crate::data::formats::tables::{Column, Table};

/// Beyond this many categories, one that occurs once gets no place.
const MANY: usize = 100;
/// The most common categories get a place: the first number of them, or the second if most rows would have none.
const MOST: [usize; 2] = [1000, 20_000];

/// These are the categories of a one-hot encoding. A cell that is missing, or is none of `values`, has zeros in all
/// places. So a column that is either ticked or left empty keeps its meaning.
pub struct Categories {
    /// The values are sorted.
    pub values: Vec<String>,
    pub is_constant: bool,
}

impl Categories {
    /// Fits on the `rows` of the training split. Also returns how many of them lose their category.
    pub fn fit(table: &Table, column: &Column, rows: &[u32]) -> (Self, usize) {
        let cells =
            Vec::from_iter(column.distinct().zip(column.counts(rows.iter().copied())).filter(|&(_, count)| count > 0));
        // Beside an empty cell, `NA` may well be North America.
        let has_several_blanks = cells.iter().filter(|(cell, _)| table.word(cell).is_none()).count() > 1;
        let keeps_blanks = has_several_blanks && table.options.missing.is_none();
        let mut usual = HashMap::new();
        for &(cell, count) in cells.iter().filter(|(cell, _)| truth(cell).is_some()) {
            let best = usual.entry(truth(cell)).or_insert((count, cell));
            *best = (*best).max((count, cell));
        }

        let mut counts = BTreeMap::<_, usize>::new();
        for &(cell, count) in &cells {
            let cell = usual.get(&truth(cell)).map_or(cell, |&(_, usual)| usual);
            if let Some(word) = table.word(cell).or(Some(cell).filter(|cell| keeps_blanks && !cell.is_empty())) {
                *counts.entry(word).or_default() += count;
            }
        }
        let (all, known) = (counts.len(), counts.values().sum::<usize>());
        let is_constant = counts.values().next() == Some(&rows.len());
        let mut kept = Vec::from_iter(counts.into_iter().filter(|&(_, count)| all <= MANY || count > 1));
        kept.sort_by_key(|&(_, count)| Reverse(count));
        let lost = |most: usize| known - kept.iter().take(most).map(|(_, count)| count).sum::<usize>();
        let most = if 2 * lost(MOST[0]) > rows.len() { MOST[1] } else { MOST[0] };
        let mut values = Vec::from_iter(kept.iter().take(most).map(|&(word, _)| word.to_string()));
        values.sort_unstable();
        (Self { values, is_constant }, lost(most))
    }

    /// Returns the one-hot place for each of the column's [codes](Column::codes).
    pub fn places(&self, table: &Table, column: &Column) -> Vec<Option<u32>> {
        let find = |word: &str| self.values.binary_search_by(|known| known.as_str().cmp(word)).ok();
        let by_truth = |cell: &str| {
            let own = truth(cell)?;
            self.values.iter().position(|known| truth(known) == Some(own))
        };
        let place = |cell| find(table.word(cell).unwrap_or(cell)).or_else(|| by_truth(cell));
        column.distinct().map(|cell| place(cell).map(|place| place as u32)).collect()
    }
}
