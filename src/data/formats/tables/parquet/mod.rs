//! Reads Parquet. A column's numbers follow from its type and the file's metadata, and equal those of the same table in
//! CSV. Only a column of text is judged by how its cells look.

mod arrow;
pub mod images;
mod leaf;
mod lists;
mod logs;
mod parts;
mod period;
mod splits;
mod value;

use std::collections::HashSet;

use parquet::file::reader::{FileReader, SerializedFileReader};

pub use parts::PartFiles;

use super::column::TypedValues;
use super::{Column, ColumnKind, Table, clean, fold};
use crate::data::errors::{malformed, quoted, quoted_list, unreadable};
use crate::data::files::NamedFile;
use crate::data::formats::Strings;
use crate::data::formats::guard::guarded;
use crate::diagnostic::Result;
use crate::record::Observer;
use crate::spec::{DataFile, Located, TableOptions};
use arrow::ArrowMetadata;
use leaf::LeafType;
use value::{ParquetValue, ValueKind};

/// More whole numbers than this, in text of several lengths, are amounts and not codes.
const MANY_CODES: usize = 100;

#[derive(Default)]
struct ColumnBuilder {
    name: String,
    cells: Strings,
    values: Vec<f64>,
    counts: Vec<f64>,
    /// This is `None` while all values are null.
    sort: Option<ValueKind>,
    classes: Vec<String>,
    is_categorical: bool,
    is_nested: bool,
    is_list: bool,
    has_images: bool,
    /// Says whether folders or parts of several types gave it, so that its text says nothing of its type.
    is_untyped: bool,
    shown: String,
}

impl ColumnBuilder {
    fn named(name: &str) -> Self {
        Self { name: clean(name).into(), ..Self::default() }
    }

    fn add_kind(&mut self, sort: Option<ValueKind>) {
        self.is_untyped |= self.sort.zip(sort).is_some_and(|(own, other)| own != other);
        self.sort = self.sort.or(sort);
    }

    fn push(&mut self, value: &ParquetValue, count: Option<i64>) {
        self.shown.clear();
        _ = value.show(&mut self.shown);
        self.cells.push(&self.shown);
        self.values.push(value.number(&self.shown));
        if let Some(count) = count {
            self.counts.resize(self.values.len() - 1, f64::NAN);
            self.counts.push(count as f64);
        }
        self.is_nested |= matches!(value, ParquetValue::Nested);
        self.add_kind(value.sort());
    }

    fn append(&mut self, other: Self) {
        if !other.counts.is_empty() {
            self.counts.resize(self.values.len(), f64::NAN);
            self.counts.extend(other.counts);
        }
        other.cells.iter().for_each(|cell| self.cells.push(cell));
        self.values.extend(other.values);
        self.add_kind(other.sort);
        self.is_untyped |= other.is_untyped || self.classes != other.classes;
        self.is_categorical |= other.is_categorical;
        self.is_nested |= other.is_nested;
        self.is_list &= other.is_list;
    }

    /// Tells whether it has whole numbers that were typed as text, as postcodes are. A mark such as `?` among them
    /// shows that they only failed to become numbers.
    fn has_codes(&self) -> bool {
        let is_digits = |cell: &str| cell.bytes().all(|byte| byte.is_ascii_digit());
        let filled = || self.cells.iter().filter(|cell| !cell.is_empty());
        let has_one_length = || filled().zip(filled().skip(1)).all(|(one, next)| one.len() == next.len());
        let are_few = || filled().collect::<HashSet<_>>().len() <= MANY_CODES;
        has_leading_zeros(&self.cells) || (filled().all(is_digits) && (has_one_length() || are_few()))
    }

    fn finish(mut self) -> Column {
        let sort = self.sort.filter(|_| !self.is_untyped);
        let is_coded = self.is_categorical || (sort == Some(ValueKind::Text) && self.has_codes());
        let kind = match sort {
            Some(ValueKind::Number | ValueKind::Duration) => Some(ColumnKind::Number),
            Some(ValueKind::Date) => Some(ColumnKind::Date),
            Some(ValueKind::Truth | ValueKind::Class) => Some(ColumnKind::Category),
            Some(ValueKind::Text) | None => None,
        };
        if !self.counts.is_empty() {
            self.counts.resize(self.values.len(), f64::NAN);
        }
        let Self { name, cells, values, counts, classes, is_nested, is_list, has_images, .. } = self;
        let is_duration = sort == Some(ValueKind::Duration);
        let typed = kind.map(|kind| TypedValues { kind, values, counts, classes, is_duration });
        Column { is_nested, is_list, has_images, is_coded, typed, ..Column::new(&name, cells) }
    }
}

pub fn has_leading_zeros(cells: &Strings) -> bool {
    cells.iter().any(|cell| cell.len() > 1 && cell.starts_with('0') && cell.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Finds the files of a table, and refuses those that must not be read as one.
pub fn find_parts(file: &Located<DataFile>, observer: Observer) -> Result<PartFiles> {
    let parts = PartFiles::find(file, observer)?;
    logs::check(&parts)?;
    splits::check(&parts)?;
    Ok(parts)
}

/// Of the columns that have lists, only the `labels` and the text of the `options` are read.
pub fn read(parts: &PartFiles, labels: &[&String], options: &TableOptions) -> Result<Table> {
    let mut all: Vec<ColumnBuilder> = Vec::new();
    for (part, keys) in parts.iter() {
        let opened = std::fs::File::open(&part.value).map_err(|error| unreadable(&part, &error))?;
        let own = guarded(|| columns(opened, labels, options));
        let mut own = own.map_err(|cause| malformed(&part, format!("cannot be read as Parquet: {cause}")))?;
        let rows = own.first().map_or(0, |column| column.cells.len());
        // Some writers keep a partition's column in its files too.
        let keys = Vec::from_iter(keys.into_iter().filter(|(key, _)| own.iter().all(|column| column.name != *key)));
        for (key, value) in keys {
            let mut column = ColumnBuilder { is_untyped: true, ..ColumnBuilder::named(&key) };
            (0..rows).for_each(|_| column.push(&ParquetValue::Text(clean(&value)), None));
            own.push(column);
        }
        if all.is_empty() {
            all = own;
        } else {
            append(&mut all, own, &part)?;
        }
    }
    let rows = all.first().map_or(0, |column| column.cells.len());
    if rows == 0 {
        return Err(malformed(&parts.whole, "has no rows"));
    }
    let columns = all.into_iter().map(ColumnBuilder::finish).collect();
    let options = TableOptions { decimal: Some('.'), ..options.clone() };
    Ok(Table::new(&parts.whole, columns, (1..=rows).collect(), None, &options))
}

/// Appends the columns of a part, which may be in any order.
fn append(all: &mut Vec<ColumnBuilder>, mut own: Vec<ColumnBuilder>, part: &NamedFile) -> Result<()> {
    let names = |columns: &[ColumnBuilder]| Vec::from_iter(columns.iter().map(|column| column.name.clone()));
    // pandas stores an index only in those parts whose rows it does not simply count.
    if all.len() != own.len() {
        for columns in [&mut *all, &mut own] {
            columns.retain(|column| !column.name.starts_with("__index_level_"));
        }
    }
    let mut all = Vec::from_iter(all);
    all.sort_by(|one, other| one.name.cmp(&other.name));
    own.sort_by(|one, other| one.name.cmp(&other.name));
    if !all.iter().map(|column| &column.name).eq(&names(&own)) {
        let theirs = quoted_list(all.iter().map(|column| &column.name));
        let notes = format!("it has {}, and they have {theirs}", quoted_list(names(&own)));
        return Err(malformed(part, "has other columns than the parts before it")
            .note(notes)
            .help("name the parts of one table with a pattern, such as `parquet(\"folder/part-*.parquet\", …)`"));
    }
    all.into_iter().zip(own).for_each(|(all, own)| all.append(own));
    Ok(())
}

fn columns(file: std::fs::File, labels: &[&String], options: &TableOptions) -> Result<Vec<ColumnBuilder>, String> {
    let reader = SerializedFileReader::new(file).map_err(|error| error.to_string())?;
    let about = reader.metadata().file_metadata();
    let (schema, metadata) = (about.schema_descr(), ArrowMetadata::of(about)?);
    let mut columns =
        Vec::from_iter(about.schema().get_fields().iter().map(|field| ColumnBuilder::named(field.name())));
    let mut rows = None;
    for (index, leaf) in schema.columns().iter().enumerate() {
        let root = schema.get_column_root_idx(index);
        let column = &mut columns[root];
        column.has_images |= images::holds_files(leaf);
        let is_named = |name: &String| fold(name) == fold(&column.name);
        let is_the_text = options.text.as_ref().is_some_and(is_named);
        let is_alone =
            || (0..schema.num_columns()).filter(|&other| schema.get_column_root_idx(other) == root).count() == 1;
        let is_list = leaf.max_rep_level() == 1 && (is_the_text || labels.iter().copied().any(is_named)) && is_alone();
        if !is_list && (leaf.path().parts().len() > 1 || leaf.max_rep_level() > 0) {
            continue;
        }
        let notes = metadata.columns.get(&leaf.path().parts()[0]).cloned().unwrap_or_default();
        let name = quoted(&column.name);
        let leaf_type = LeafType::of(leaf, &notes).map_err(|reason| format!("the column {name} {reason}"))?;
        for group in 0..reader.num_row_groups() {
            let values = reader.get_row_group(group).and_then(|group| group.get_column_reader(index));
            let values = values.map_err(|error| error.to_string())?;
            let read = match is_list {
                true => lists::read(values, leaf, &leaf_type, &mut |items| {
                    column.push(&ParquetValue::Text(Column::cell_of_list(&items, is_the_text).into()), None)
                }),
                false => leaf_type.read(values, &mut |value, count| column.push(&value, count)),
            };
            read.map_err(|reason| format!("at row {}, the column {name} {reason}", column.cells.len() + 1))?;
        }
        if *rows.get_or_insert(column.cells.len()) != column.cells.len() {
            return Err(format!("the column {name} has another number of rows than those before it"));
        }
        column.is_categorical = notes.is_categorical;
        if is_list {
            (column.is_list, column.is_nested) = (!is_the_text, !is_the_text);
        } else if let LeafType::Classes(names) = leaf_type {
            column.classes = names;
            column.add_kind(Some(ValueKind::Class));
        }
    }
    let rows = rows.ok_or("it has only lists and records, and no column of plain values")?;
    let promised = reader.metadata().row_groups().iter().map(|group| i128::from(group.num_rows())).sum::<i128>();
    if promised != rows as i128 {
        return Err(format!("it has {rows} rows, but claims {promised}"));
    }
    for column in &mut columns {
        (column.cells.len()..rows).for_each(|_| column.push(&ParquetValue::Nested, None));
    }
    // A file that was cut from a larger table may still have that table's range.
    let at = |range: &arrow::RangeIndex, row: usize| i128::from(range.start) + row as i128 * i128::from(range.step);
    let fits =
        |range: &arrow::RangeIndex| (at(range, rows) - i128::from(range.stop)).abs() < i128::from(range.step).abs();
    if let Some(range) = metadata.range.filter(|range| fits(range) && columns.iter().all(|own| own.name != range.name))
    {
        let mut index = ColumnBuilder::named(&range.name);
        (0..rows).for_each(|row| index.push(&ParquetValue::Whole(at(&range, row)), None));
        columns.insert(0, index);
    }
    Ok(columns)
}
