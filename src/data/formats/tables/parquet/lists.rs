//! Reads a Parquet column in which each row is a list of words or of whole numbers.

use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::schema::types::ColumnDescriptor;

use super::leaf::{BATCH, LeafType};
use super::value::ParquetValue;

/// Hands on the items of each row as text. A null item is empty. An error follows the column's name.
pub fn read(
    reader: ColumnReader,
    leaf: &ColumnDescriptor,
    leaf_type: &LeafType,
    take: &mut dyn FnMut(Vec<String>),
) -> Result<(), String> {
    match reader {
        ColumnReader::Int32ColumnReader(reader) => {
            rows(reader, leaf, take, &|&own| shown(leaf_type.of_whole(own.into(), own.cast_unsigned().into())?))
        }
        ColumnReader::Int64ColumnReader(reader) => {
            rows(reader, leaf, take, &|&own| shown(leaf_type.of_whole(own, own.cast_unsigned())?))
        }
        ColumnReader::ByteArrayColumnReader(reader) => {
            rows(reader, leaf, take, &|own| shown(leaf_type.of_bytes(own.data())?))
        }
        _ => Err("has lists of something else than words or whole numbers".into()),
    }
}

fn shown(value: ParquetValue) -> Result<String, String> {
    let mut text = String::new();
    _ = value.show(&mut text);
    if let ParquetValue::Nested = value { Err("has bytes that are no text".into()) } else { Ok(text) }
}

fn rows<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    leaf: &ColumnDescriptor,
    take: &mut dyn FnMut(Vec<String>),
    show: &dyn Fn(&T::T) -> Result<String, String>,
) -> Result<(), String> {
    // A lower definition level stands for a list that is empty or null.
    let least = leaf.max_def_level() - i16::from(leaf.self_type().is_optional());
    loop {
        let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let read = reader.read_records(BATCH, Some(&mut definitions), Some(&mut repetitions), &mut values);
        if let (0, ..) = read.map_err(|error| format!("is damaged: {error}"))? {
            return Ok(());
        }
        let (levels, mut values) = (Vec::from_iter(definitions.into_iter().zip(repetitions)), values.iter());
        for row in levels.chunk_by(|_, &(_, repetition)| repetition > 0) {
            let item = |&(level, _): &(i16, i16)| {
                (level == leaf.max_def_level()).then(|| values.next()).flatten().map_or(Ok(String::new()), show)
            };
            take(row.iter().filter(|&&(level, _)| level >= least).map(item).collect::<Result<_, _>>()?);
        }
    }
}
