//! Reads the types that Parquet lacks, and that Arrow, pandas and Hugging Face therefore note in a file's metadata.

use std::collections::HashMap;

use base64::Engine;
use parquet::file::metadata::FileMetaData;
use serde_json::Value;

use crate::data::formats::tables::duration::SECOND;

/// This is what a file's metadata adds to the type of one column.
#[derive(Clone, Default)]
pub struct ColumnMetadata {
    /// In a column of durations, the number 1 stands for so many nanoseconds.
    pub duration: Option<i128>,
    /// A column of periods has one of pandas' frequencies, such as `Q-DEC`.
    pub period: Option<String>,
    pub is_categorical: bool,
    /// A `ClassLabel` of Hugging Face has these names.
    pub classes: Option<Vec<String>>,
}

/// This is a named `RangeIndex` of pandas, whose values are not stored.
pub struct RangeIndex {
    pub name: String,
    pub start: i64,
    pub step: i64,
    pub stop: i64,
}

impl RangeIndex {
    fn of(index: &Value) -> Option<Self> {
        let (name, number) = (index["name"].as_str()?.into(), |key| index[key].as_i64());
        Some(Self { name, start: number("start")?, step: number("step")?, stop: number("stop")? })
    }
}

/// This is the metadata of one file, from all three of its sources.
#[derive(Default)]
pub struct ArrowMetadata {
    pub columns: HashMap<String, ColumnMetadata>,
    pub range: Option<RangeIndex>,
}

impl ArrowMetadata {
    pub fn of(file: &FileMetaData) -> Result<Self, String> {
        let pairs = file.key_value_metadata().into_iter().flatten();
        let mut texts: HashMap<_, _> = pairs.filter_map(|pair| Some((&*pair.key, pair.value.as_deref()?))).collect();
        let damaged = |key: &str| format!("its metadata `{key}` is damaged");
        let schema = texts.get("ARROW:schema").map(|text| base64::engine::general_purpose::STANDARD.decode(text));
        let (schema, mut metadata) = (schema.transpose().map_err(|_| damaged("ARROW:schema"))?, Self::default());
        if let Some(schema) = &schema {
            texts.extend(metadata.add_arrow(schema).ok_or_else(|| damaged("ARROW:schema"))?);
        }
        let json =
            |key| texts.get(key).map_or(Ok(Value::Null), |text| serde_json::from_str(text).map_err(|_| damaged(key)));
        // Python writes NaN into JSON, as among a frame's `attrs`. Arrow's schema has said what matters most.
        metadata.add_pandas(&json("pandas").unwrap_or_default());
        metadata.add_hugging_face(&json("huggingface")?);
        Ok(metadata)
    }

    /// Returns the schema's own metadata. The numbers are those of the fields in Arrow's `Message.fbs` and `Schema.fbs`.
    fn add_arrow<'a>(&mut self, message: &'a [u8]) -> Option<HashMap<&'a str, &'a str>> {
        const DURATION: u8 = 18;
        let bytes = message.strip_prefix(&[0xff; 4]).unwrap_or(message).get(4..)?;
        let schema = FlatBuffer { bytes, at: 0 }.follow()?.field(2)?.follow()?;
        for field in schema.list(1) {
            let mut notes = ColumnMetadata { is_categorical: field.field(4).is_some(), ..ColumnMetadata::default() };
            if field.field(2).and_then(FlatBuffer::read) == Some([DURATION]) {
                let unit = field.field(3)?.follow()?.field(0).and_then(FlatBuffer::read).map_or(1, u16::from_le_bytes);
                notes.duration = Some(*[SECOND, 1_000_000, 1000, 1].get(usize::from(unit))?);
            }
            let own = field.pairs(6);
            if own.get("ARROW:extension:name") == Some(&"pandas.period") {
                let extension: Value = serde_json::from_str(own.get("ARROW:extension:metadata")?).ok()?;
                notes.period = Some(extension["freq"].as_str()?.into());
            }
            self.columns.insert(field.text(0).unwrap_or_default().into(), notes);
        }
        Some(schema.pairs(2))
    }

    /// Adds the metadata of pandas, which is needed because fastparquet writes no Arrow schema.
    fn add_pandas(&mut self, pandas: &Value) {
        for column in pandas["columns"].as_array().into_iter().flatten() {
            let Some(name) = column["field_name"].as_str().or(column["name"].as_str()) else { continue };
            let notes = self.columns.entry(name.into()).or_default();
            notes.is_categorical |= column["pandas_type"] == "categorical";
            let period = column["numpy_type"].as_str().and_then(|kind| kind.strip_prefix("period[")?.strip_suffix(']'));
            notes.period = notes.period.take().or(period.map(String::from));
        }
        self.range = RangeIndex::of(&pandas["index_columns"][0]);
    }

    fn add_hugging_face(&mut self, dataset: &Value) {
        for (name, feature) in dataset["info"]["features"].as_object().into_iter().flatten() {
            // A list has the feature of its items.
            let feature = feature.get("feature").or(feature.get(0)).unwrap_or(feature);
            if let Some(names) = feature["names"].as_array().filter(|_| feature["_type"] == "ClassLabel") {
                let text = |name: &Value| name.as_str().map_or_else(|| name.to_string(), String::from);
                self.columns.entry(name.clone()).or_default().classes = Some(names.iter().map(text).collect());
            }
        }
    }
}

/// This is a cursor in a FlatBuffer.
#[derive(Clone, Copy)]
struct FlatBuffer<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> FlatBuffer<'a> {
    fn read<const N: usize>(self) -> Option<[u8; N]> {
        self.bytes.get(self.at..)?.first_chunk().copied()
    }

    fn ahead(self, bytes: usize) -> Self {
        Self { at: self.at.saturating_add(bytes), ..self }
    }

    fn count(self) -> Option<usize> {
        self.read().map(|bytes| u32::from_le_bytes(bytes) as usize)
    }

    fn follow(self) -> Option<Self> {
        Some(self.ahead(self.count()?))
    }

    /// Finds a field of a table. One that has its default is not there.
    fn field(self, index: usize) -> Option<Self> {
        let offsets = Self { at: self.at.checked_sub_signed(i32::from_le_bytes(self.read()?) as isize)?, ..self };
        let short = |at| offsets.ahead(at).read().map(u16::from_le_bytes).map(usize::from);
        let (at, len) = (4 + 2 * index, short(0)?);
        short(at).filter(|&offset| at < len && offset > 0).map(|offset| self.ahead(offset))
    }

    fn text(self, index: usize) -> Option<&'a str> {
        let text = self.field(index)?.follow()?;
        str::from_utf8(self.bytes.get(text.ahead(4).at..)?.get(..text.count()?)?).ok()
    }

    /// Yields the tables in a field.
    fn list(self, index: usize) -> impl Iterator<Item = Self> {
        let items = |list: Self| (1..=list.count().unwrap_or(0)).map_while(move |item| list.ahead(4 * item).follow());
        self.field(index).and_then(Self::follow).into_iter().flat_map(items)
    }

    fn pairs(self, index: usize) -> HashMap<&'a str, &'a str> {
        self.list(index).filter_map(|pair| pair.text(0).zip(pair.text(1))).collect()
    }
}
