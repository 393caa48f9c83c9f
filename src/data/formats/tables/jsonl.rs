//! Reads JSON Lines as a table. A key is a column, a key within an object is `outer.inner`, and null is a missing value.

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::{Column, Table, clean, fold};
use crate::data::errors::malformed;
use crate::data::files::NamedFile;
use crate::data::formats::json;
use crate::diagnostic::Result;
use crate::spec::TableOptions;

/// Records that have their own keys would make a table of far more cells than the file has bytes.
const MOST_CELLS_A_BYTE: usize = 16;

pub fn read(file: &NamedFile, text: &str, options: &TableOptions) -> Result<(Table, Vec<String>)> {
    let (mut columns, mut lines, mut has_only_parts) = (IndexMap::<String, Column>::new(), Vec::new(), false);
    let errors = json::for_each_record(file, text, |line, record| {
        let record = record.as_object().expect("a record is an object");
        has_only_parts = record.values().all(|value| value.is_object() || value.is_array());
        let mut cells = IndexMap::new();
        flatten("", record, &mut cells);
        for (name, value) in cells {
            let is_the_text = options.text.as_ref().is_some_and(|text| fold(text) == fold(&name));
            let column = columns.entry(name).or_insert_with_key(|name| Column::new(name, Default::default()));
            (column.cells.len()..lines.len()).for_each(|_| column.cells.push(""));
            push(column, value, is_the_text);
        }
        lines.push(line);
        if columns.len().saturating_mul(lines.len()) > MOST_CELLS_A_BYTE * text.len().max(1 << 16) {
            return Err(malformed(
                file,
                format!("is no table: by line {line}, its records have {} keys", columns.len()),
            ));
        }
        Ok(())
    })?;
    if lines.len() == 1 && has_only_parts && options.text.is_none() {
        let help = "pandas writes one for each row with `to_json(file, orient=\"records\", lines=True)`";
        return Err(malformed(file, "is one object, and not one for each row").help(help));
    }
    if columns.is_empty() {
        return Err(malformed(file, "has only empty objects"));
    }
    let mut columns = Vec::from_iter(columns.into_values());
    columns.iter_mut().for_each(|column| (column.cells.len()..lines.len()).for_each(|_| column.cells.push("")));
    // An object that is null in some records leaves a column of its own name, with nothing in it.
    let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
    let is_outer =
        |name: &str| names.iter().any(|inner| inner.strip_prefix(name).is_some_and(|rest| rest.starts_with('.')));
    columns.retain(|column| !column.cells.joined().is_empty() || !is_outer(&column.name));
    Ok((Table::new(file, columns, lines, Some(','), options), errors))
}

fn flatten<'v>(prefix: &str, object: &'v Map<String, Value>, cells: &mut IndexMap<String, &'v Value>) {
    for (key, value) in object {
        let name = format!("{prefix}{}", clean(key));
        match value {
            Value::Object(inner) => flatten(&format!("{name}."), inner, cells),
            _ => _ = cells.insert(name, value),
        }
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => clean(text).into(),
        other => other.to_string(),
    }
}

fn push(column: &mut Column, value: &Value, is_the_text: bool) {
    let Value::Array(items) = value else { return column.cells.push(&cell(value)) };
    let is_plain = items.iter().all(|item| !item.is_array() && !item.is_object());
    let is_a_text = is_the_text && is_plain;
    if !is_a_text {
        column.is_list = is_plain && (column.is_list || !column.is_nested);
        column.is_nested = true;
    }
    column.cells.push(&Column::cell_of_list(&Vec::from_iter(items.iter().map(cell)), is_a_text));
}
