//! Reads the values of a Parquet column that is not nested, by its type and what the metadata adds to that.

use std::collections::HashSet;

use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{DataType, Int96};
use parquet::schema::types::ColumnDescriptor;

use super::arrow::ColumnMetadata;
use super::period::PandasPeriod;
use super::value::ParquetValue;
use crate::data::errors::quoted;
use crate::data::formats::tables::clean;
use crate::data::formats::tables::duration::{DAY, MONTH};

pub const BATCH: usize = 4096;
/// Arrow's widest decimal has 76 digits in 32 bytes.
const MAX_DECIMAL_BYTES: usize = 64;
/// This is the Julian day of 1 January 1970.
const JULIAN_EPOCH: i128 = 2_440_588;

/// A leaf type says what a stored number or run of bytes stands for. A unit is in nanoseconds.
pub enum LeafType {
    Plain,
    Unsigned,
    Decimal { scale: usize },
    Instant { unit: i128 },
    TimeOfDay { unit: i128 },
    Duration { unit: i128 },
    Period(PandasPeriod),
    Classes(Vec<String>),
    Half,
    Text,
    Uuid,
    Interval,
}

fn nanoseconds(unit: &TimeUnit) -> i128 {
    match unit {
        TimeUnit::MILLIS => 1_000_000,
        TimeUnit::MICROS => 1000,
        TimeUnit::NANOS => 1,
    }
}

/// Makes the names of classes unique. ImageNet has two classes called "crane".
fn unique_names(names: &[String]) -> Vec<String> {
    let mut seen = HashSet::new();
    let name = |(id, name): (usize, &String)| match clean(name).into_owned() {
        name if !name.is_empty() && seen.insert(name.clone()) => name,
        name => format!("{name} ({id})").trim_start().into(),
    };
    names.iter().enumerate().map(name).collect()
}

impl LeafType {
    pub fn of(column: &ColumnDescriptor, notes: &ColumnMetadata) -> Result<Self, String> {
        use ConvertedType as Old;
        Ok(match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(time)), _) => Self::Instant { unit: nanoseconds(&time.unit) },
            (Some(LogicalType::Time(time)), _) => Self::TimeOfDay { unit: nanoseconds(&time.unit) },
            (Some(LogicalType::Float16), _) => Self::Half,
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (_, Old::TIMESTAMP_MILLIS) => Self::Instant { unit: 1_000_000 },
            (_, Old::TIMESTAMP_MICROS) => Self::Instant { unit: 1000 },
            (_, Old::DATE) => Self::Instant { unit: DAY },
            (_, Old::TIME_MILLIS) => Self::TimeOfDay { unit: 1_000_000 },
            (_, Old::TIME_MICROS) => Self::TimeOfDay { unit: 1000 },
            (_, Old::INTERVAL) => Self::Interval,
            (_, Old::UTF8 | Old::ENUM | Old::JSON) => Self::Text,
            (_, Old::DECIMAL) => {
                let scale = u8::try_from(column.type_scale()).map_err(|_| "has decimals of an impossible scale")?;
                Self::Decimal { scale: scale.into() }
            }
            _ if let Some(names) = &notes.classes => Self::Classes(unique_names(names)),
            _ if let Some(unit) = notes.duration => Self::Duration { unit },
            _ if let Some(name) = &notes.period => {
                let unknown =
                    || format!("has periods of the frequency {}; save them with `.dt.to_timestamp()`", quoted(name));
                Self::Period(PandasPeriod::named(name).ok_or_else(unknown)?)
            }
            (_, Old::UINT_8 | Old::UINT_16 | Old::UINT_32 | Old::UINT_64) => Self::Unsigned,
            _ => Self::Plain,
        })
    }

    /// The stored bits are `signed` in one reading, and `unsigned` in the other.
    pub fn of_whole(&self, signed: i64, unsigned: u64) -> Result<ParquetValue<'_>, String> {
        let count = i128::from(signed);
        Ok(match self {
            Self::Unsigned => ParquetValue::Whole(unsigned.into()),
            Self::Decimal { scale } => ParquetValue::Decimal(signed.to_be_bytes().to_vec().into(), *scale),
            // The least `i64` is NumPy's NaT.
            Self::Instant { .. } | Self::TimeOfDay { .. } | Self::Duration { .. } | Self::Period(_)
                if signed == i64::MIN =>
            {
                ParquetValue::Null
            }
            &Self::Instant { unit } => ParquetValue::Instant { count, unit },
            &Self::TimeOfDay { unit } => ParquetValue::TimeOfDay { count, unit },
            Self::Duration { unit } => ParquetValue::Duration(count * unit),
            Self::Period(period) => period.value(count).ok_or("has a period beyond the calendar")?,
            Self::Classes(_) if signed == -1 => ParquetValue::Null,
            Self::Classes(names) => match usize::try_from(signed).ok().filter(|&id| id < names.len()) {
                Some(id) => ParquetValue::Class(id, &names[id]),
                None => return Err(format!("has the class {signed}, but the metadata names {}", names.len())),
            },
            _ => ParquetValue::Whole(count),
        })
    }

    pub fn of_bytes<'a>(&self, bytes: &'a [u8]) -> Result<ParquetValue<'a>, String> {
        Ok(match (self, bytes.as_chunks().0) {
            (Self::Decimal { .. }, _) if bytes.len() > MAX_DECIMAL_BYTES => return Err("has too long a decimal".into()),
            (Self::Decimal { scale }, _) => ParquetValue::Decimal(bytes.into(), *scale),
            (Self::Half, _) if let &[low, high] = bytes => {
                ParquetValue::Single(half::f16::from_le_bytes([low, high]).into())
            }
            (Self::Interval, &[months, days, milliseconds]) => {
                let [months, days, milliseconds] = [months, days, milliseconds].map(u32::from_le_bytes).map(i128::from);
                ParquetValue::Duration(months * MONTH + days * DAY + milliseconds * 1_000_000)
            }
            (Self::Uuid, _) => {
                let digits = |(at, byte)| format!("{}{byte:02x}", if matches!(at, 4 | 6 | 8 | 10) { "-" } else { "" });
                ParquetValue::Text(bytes.iter().enumerate().map(digits).collect())
            }
            _ if let Ok(text) = str::from_utf8(bytes) => ParquetValue::Text(clean(text)),
            (Self::Text, _) => return Err("has a text that is not UTF-8".into()),
            _ => ParquetValue::Nested,
        })
    }

    /// Hands on each value, with its stored number if that counts some unit. An error follows the column's name.
    pub fn read(&self, reader: ColumnReader, take: &mut dyn FnMut(ParquetValue, Option<i64>)) -> Result<(), String> {
        let is_counted = matches!(self, Self::Duration { .. } | Self::Period(_) | Self::TimeOfDay { unit: 1 });
        let mut put = |value: Option<Result<ParquetValue, String>>, count: Option<i64>| {
            take(value.unwrap_or(Ok(ParquetValue::Null))?, count.filter(|_| is_counted));
            Ok(())
        };
        match reader {
            ColumnReader::BoolColumnReader(reader) => {
                each(reader, |own| put(own.map(|&own| Ok(ParquetValue::Truth(own))), None))
            }
            ColumnReader::Int32ColumnReader(reader) => {
                each(reader, |own| put(own.map(|&own| self.of_whole(own.into(), own.cast_unsigned().into())), None))
            }
            ColumnReader::Int64ColumnReader(reader) => {
                each(reader, |own| put(own.map(|&own| self.of_whole(own, own.cast_unsigned())), own.copied()))
            }
            ColumnReader::Int96ColumnReader(reader) => each(reader, |own| put(own.map(|own| Ok(of_int96(own))), None)),
            ColumnReader::FloatColumnReader(reader) => {
                each(reader, |own| put(own.map(|&own| Ok(ParquetValue::Single(own))), None))
            }
            ColumnReader::DoubleColumnReader(reader) => {
                each(reader, |own| put(own.map(|&own| Ok(ParquetValue::Double(own))), None))
            }
            ColumnReader::ByteArrayColumnReader(reader) => {
                each(reader, |own| put(own.map(|own| self.of_bytes(own.data())), None))
            }
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                each(reader, |own| put(own.map(|own| self.of_bytes(own.data())), None))
            }
        }
    }
}

/// Reads the timestamp of Spark and Impala: the nanoseconds of a day, and its Julian number.
fn of_int96(time: &Int96) -> ParquetValue<'static> {
    let word = |at: usize| i128::from(time.data()[at]);
    let (days, nanoseconds) = (word(2) - JULIAN_EPOCH, ((word(1) << 32) | word(0)) as i64);
    ParquetValue::Instant { count: days * DAY + i128::from(nanoseconds), unit: 1 }
}

fn each<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    mut take: impl FnMut(Option<&T::T>) -> Result<(), String>,
) -> Result<(), String> {
    let (mut levels, mut values) = (Vec::new(), Vec::new());
    loop {
        levels.clear();
        values.clear();
        let read = reader.read_records(BATCH, Some(&mut levels), None, &mut values);
        let (rows, ..) = read.map_err(|error| format!("is damaged: {error}"))?;
        if rows == 0 {
            return Ok(());
        }
        // A column that allows no nulls has no levels.
        let mut present = values.iter();
        (0..rows).try_for_each(|row| take(if levels.get(row) == Some(&0) { None } else { present.next() }))?;
    }
}
