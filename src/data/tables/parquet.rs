//! A table in Parquet. Its values are written out as a clean CSV file would have them, so that both read alike.

use std::fmt::Write;

use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;

use super::records::clean;
use super::table::{Column, Table};
use crate::data::faults::{guarded, malformed, unreadable};
use crate::data::files::File;
use crate::data::strings::Strings;
use crate::diagnostic::Result;
use crate::spec::TableOptions;

pub fn read(file: &File, options: &TableOptions) -> Result<Table> {
    let opened = std::fs::File::open(&file.value).map_err(|error| unreadable(file, &error))?;
    let columns = guarded(|| columns(opened).map_err(|error| error.to_string()));
    let columns = columns.map_err(|cause| malformed(file, format!("cannot be read as Parquet: {cause}")))?;
    match columns.first().map_or(0, |column| column.cells.len()) {
        0 => Err(malformed(file, "has no rows")),
        rows => Ok(Table::new(
            file,
            columns,
            (1..=rows).collect(),
            None,
            &TableOptions { decimal: Some('.'), ..options.clone() },
        )),
    }
}

fn columns(file: std::fs::File) -> parquet::errors::Result<Vec<Column>> {
    let reader = SerializedFileReader::new(file)?;
    let types = reader.metadata().file_metadata().schema().get_fields();
    let mut columns: Vec<_> = types.iter().map(|field| Column::new(&clean(field.name()), Strings::default())).collect();
    let (in_nanoseconds, mut text) =
        (types.iter().map(|field| counts_nanoseconds(field)).collect::<Vec<_>>(), String::new());
    for row in reader.get_row_iter(None)? {
        for ((column, (_, field)), &in_nanoseconds) in
            columns.iter_mut().zip(row?.get_column_iter()).zip(&in_nanoseconds)
        {
            text.clear();
            _ = match field {
                Field::Null => Ok(()),
                Field::Str(own) => text.write_str(&clean(own)),
                Field::Bytes(bytes) if let Ok(own) = bytes.as_utf8() => text.write_str(&clean(own)),
                &Field::Long(time) if in_nanoseconds => write!(text, "{}", Field::TimestampMicros(time / 1000)),
                Field::Float(number) => write!(text, "{number}"),
                Field::Double(number) => write!(text, "{number}"),
                Field::Bytes(_) | Field::Group(_) | Field::ListInternal(_) | Field::MapInternal(_) => {
                    column.is_nested = true;
                    text.write_str("…")
                }
                plain => write!(text, "{plain}"),
            };
            column.cells.push(&text);
        }
    }
    Ok(columns)
}

/// The library hands such times on as plain numbers.
fn counts_nanoseconds(field: &Type) -> bool {
    matches!(field.get_basic_info().logical_type_ref(), Some(LogicalType::Timestamp(time)) if time.unit == TimeUnit::NANOS)
}
