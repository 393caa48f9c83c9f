//! Fingerprints the rows of a table by their values, so they are the same in any format and order of columns.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexSet;

use super::chance::RepeatCounts;
use crate::data::fingerprints::{Fingerprints, KeySet, Repeats, Sketch, SketchedColumn, key_of, pair};
use crate::data::formats::tables::{Column, ColumnKind, ColumnRole, Numbers, Table, fold, is_prose};
use crate::spec::Dataset;

/// A lone feature with no more values than this names a kind of sample, and no single one.
const FEW_VALUES: usize = 10;
/// A lone number names no single sample if it takes one in so many of the values that its range and precision allow.
const COARSE_ONE_IN: f64 = 100.0;
/// Texts are written anew each time, unless there is only one distinct text in so many.
const STOCK_PHRASES_ONE_IN: usize = 10;

/// These are the columns that a dataset's rows are known by. Counters and unique ids are never among them.
pub struct RowKeys {
    /// Rows are known by the model's features, unless they agree in those by chance.
    features: Option<Vec<String>>,
    whole: Vec<String>,
}

/// A cell's key hashes its value together with the name of the column.
struct CellKeys<'t> {
    name: u64,
    values: CellValues<'t>,
}

enum CellValues<'t> {
    Numbers(Arc<Numbers>, ColumnKind),
    /// Each row has a code, and each code a key.
    Words(&'t [u32], Vec<u64>),
}

/// Letter case and spaces do not count, as they do not for the words that a model gets.
fn key_of_text(text: &str) -> u64 {
    let mut text = text.to_lowercase();
    text.retain(|letter| !letter.is_whitespace());
    key_of(text.as_bytes())
}

fn key_of_name(name: &str) -> u64 {
    key_of(fold(name).as_bytes())
}

impl<'t> CellKeys<'t> {
    fn new(table: &Table, column: &'t Column) -> Self {
        let (name, kind) = (key_of_name(&column.name), table.kind(column));
        let of_cell = |cell| pair(name, table.word(cell).map_or(f64::NAN.to_bits(), key_of_text));
        let values = match table.numbers_if(column, kind) {
            Some(numbers) => CellValues::Numbers(numbers, kind),
            None => CellValues::Words(&column.codes().of_rows, column.distinct().map(of_cell).collect()),
        };
        Self { name, values }
    }

    fn of(&self, row: usize) -> u64 {
        match &self.values {
            CellValues::Words(codes, keys) => keys[codes[row] as usize],
            CellValues::Numbers(numbers, kind) => {
                // A fraction may have been `f32` in one file only. Large numbers may be times, which that blurs.
                let value = numbers.values[row];
                let is_rounded = value.abs() < 1e4 && *kind == ColumnKind::Number;
                pair(self.name, if is_rounded { f64::from(value as f32) + 0.0 } else { value }.to_bits())
            }
        }
    }
}

fn columns<'t>(table: &'t Table, names: &'t [String]) -> impl Iterator<Item = &'t Column> {
    names.iter().filter_map(|name| table.column(name).ok())
}

/// A row's key is the sum of those of its cells.
fn with_cells(mut keys: Vec<u64>, table: &Table, names: &[String]) -> Arc<[u64]> {
    for cells in columns(table, names).map(|column| CellKeys::new(table, column)) {
        keys.iter_mut().enumerate().for_each(|(row, key)| *key = key.wrapping_add(cells.of(row)));
    }
    keys.into()
}

fn keys_of_rows(table: &Table, names: &[String]) -> Arc<[u64]> {
    table.columns[0].keys_of_rows(names, || with_cells(vec![0; table.len()], table, names))
}

/// Returns the keys of rows by `names` that include the `features`, whose cells are not hashed again.
fn keys_of_whole_rows(table: &Table, names: &[String], features: &[String]) -> Arc<[u64]> {
    let (of_features, features) = (keys_of_rows(table, features), HashSet::<_>::from_iter(features));
    let others = Vec::from_iter(names.iter().filter(|name| !features.contains(name)).cloned());
    table.columns[0].keys_of_rows(names, || with_cells(of_features.to_vec(), table, &others))
}

/// Counts the equal rows, and tells whether they are equal by chance.
fn repeat_counts(table: &Table, names: &[String], keys: &[u64]) -> (RepeatCounts, bool) {
    let of_column = |column| {
        let cells = CellKeys::new(table, column);
        move |row| cells.of(row)
    };
    let repeat_counts = RepeatCounts::of(keys);
    let is_chance = repeat_counts.is_chance(columns(table, names).map(of_column));
    (repeat_counts, is_chance)
}

fn is_coarse(table: &Table, column: &Column, distinct: usize) -> bool {
    let Some(numbers) = table.numbers_if(column, table.kind(column)) else {
        return distinct <= FEW_VALUES;
    };
    let mut values = Vec::from_iter(numbers.values.iter().copied().filter(|value| !value.is_nan()));
    values.sort_unstable_by(f64::total_cmp);
    let step = values.windows(2).map(|pair| pair[1] - pair[0]).filter(|&step| step > 0.0).fold(f64::MAX, f64::min);
    distinct <= FEW_VALUES || (values[values.len() - 1] - values[0]) / step <= COARSE_ONE_IN * distinct as f64
}

impl RowKeys {
    /// Chooses the columns by the training `table`, whose fingerprints it returns too.
    pub fn choose(table: &Table, features: &[String], dataset: &Dataset) -> (Self, Fingerprints, Repeats) {
        let is_time = |column: &Column| dataset.time.as_ref().is_some_and(|time| fold(time) == fold(&column.name));
        let is_telling =
            |column: &&Column| is_time(column) || !(column.is_nested || ColumnRole::of(table, column).is_unique());
        let name = |column: &Column| column.name.clone();
        let whole = Vec::from_iter(table.columns.iter().filter(is_telling).map(name));
        let chosen = Vec::from_iter(IndexSet::<_>::from_iter(columns(table, features).filter(is_telling).map(name)));
        // Where the model gets nothing but ids, they are all that tells one row from another.
        let (features, whole) =
            if chosen.is_empty() { (features.to_vec(), [features, &whole].concat()) } else { (chosen, whole) };

        let lone = Some(&features).filter(|all| all.len() == 1).and_then(|all| columns(table, all).next());
        let is_text = lone.is_some_and(|column| table.options.text.is_some() || is_prose(table, column));
        let (of_features, is_chance) = repeat_counts(table, &features, &keys_of_rows(table, &features));
        let are_written_anew = is_text && STOCK_PHRASES_ONE_IN * of_features.distinct >= table.len();
        // At another time, the same values are another observation.
        let by_features = dataset.time.is_none() && (!is_chance || are_written_anew);
        let of_whole_rows = || repeat_counts(table, &whole, &keys_of_whole_rows(table, &whole, &features));
        let repeats = match (!by_features).then(of_whole_rows) {
            None | Some((_, false)) => Repeats::Copies,
            // The group and the time say which rows are one observation.
            _ if dataset.group.is_some() || dataset.time.is_some() => Repeats::Separate,
            _ if lone.is_some_and(|column| is_coarse(table, column, of_features.distinct)) => Repeats::Separate,
            Some((of_rows, _)) if of_rows.mostly_repeats() => Repeats::ByChance { distinct: of_rows.distinct },
            _ => Repeats::Copies,
        };
        let keys = Self { features: by_features.then_some(features), whole };
        let fingerprints = keys.fingerprints(table);
        (keys, fingerprints, repeats)
    }

    pub fn sketch(&self, table: &Table) -> Sketch {
        let schema =
            KeySet::from_iter(self.features.as_ref().unwrap_or(&self.whole).iter().map(|name| key_of_name(name)));
        let sketched = |column: &Column| {
            let cells = column.short_hashes(|| {
                let cells = CellKeys::new(table, column);
                (0..table.len()).map(|row| cells.of(row) as u16).collect()
            });
            let name = key_of_name(&column.name);
            SketchedColumn { name, is_of_the_schema: schema.contains(&name), cells }
        };
        Sketch {
            schema: schema.iter().fold(0, |sum, &name| sum.wrapping_add(name)),
            columns: columns(table, &self.whole).map(sketched).collect(),
        }
    }

    /// A row that is known by its features is also known as a whole, to a training on other features.
    pub fn fingerprints(&self, table: &Table) -> Fingerprints {
        match &self.features {
            Some(features) => Fingerprints {
                keys: keys_of_rows(table, features),
                second_keys: keys_of_whole_rows(table, &self.whole, features),
                ..Fingerprints::default()
            },
            None => Fingerprints::of_keys(keys_of_rows(table, &self.whole)),
        }
    }
}
