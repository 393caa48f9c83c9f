//! Stores a table encoder in the legend of the weights, and restores it from there.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::categories::Categories;
use super::ids::Ids;
use super::{FeatureEncoding, TableEncoder};
use crate::data::formats::tables::ColumnKind;
use crate::data::formats::tables::column_format::COLUMN_FORMATS;
use crate::data::formats::text::{TextEncoder, WordSplitting};
use crate::data::formats::{Imputer, ReadContext};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::legend::{CLOSING, INPUTS, SPLITTING};
use crate::spec::{Legend, NamedInput, Shape, TableOptions};

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredColumn {
    name: String,
    kind: String,
    offset: f64,
    fill: f32,
    constant: bool,
    marked: bool,
    values: Vec<String>,
    words: Option<IndexSet<String>>,
    padding: u32,
    /// This names the input that it is part of, if the model takes several.
    input: Option<String>,
}

impl TableEncoder {
    /// Restores the encoder of a model that takes this `input`. `options` are those of its training table.
    pub fn from_legend(reader: &ReadContext, legend: &Legend, input: Shape, options: &TableOptions) -> Result<Self> {
        let damaged = || Diagnostic::error(Code::Damaged, "the stored weights do not say what their columns are");

        let columns = legend.get("columns").and_then(|all| Vec::<StoredColumn>::deserialize(all).ok());
        let splitting =
            legend.get(SPLITTING).map_or(Ok(WordSplitting::Runs), WordSplitting::deserialize).map_err(|_| damaged())?;
        let named = legend.get(INPUTS).map_or(Ok(Vec::new()), Vec::<NamedInput>::deserialize).map_err(|_| damaged())?;
        let closing = legend.get(CLOSING).map_or(Ok(0), usize::deserialize).map_err(|_| damaged())?;
        let range_of = |own: &NamedInput| {
            let is_own = |column: &StoredColumn| column.input.as_ref() == Some(&own.name);
            Some((
                own.name.clone(),
                columns.as_ref()?.iter().position(is_own)?..columns.as_ref()?.iter().rposition(is_own)? + 1,
            ))
        };
        let inputs = named.iter().map(range_of).collect::<Option<_>>().ok_or_else(damaged)?;
        let feature =
            |StoredColumn { name, kind, offset, fill, constant, marked, values, words, padding, input: part_of }| {
                let input = named.iter().find(|own| Some(&own.name) == part_of.as_ref()).map_or(input, |own| own.shape);
                let imputer = Imputer { mean: fill, is_constant: constant };
                let encoding = match &*kind {
                    "number" => {
                        FeatureEncoding::Number { kind: ColumnKind::Number, offset, imputer, is_marked: marked }
                    }
                    "date" => FeatureEncoding::Number { kind: ColumnKind::Date, offset, imputer, is_marked: marked },
                    "category" => FeatureEncoding::Category(Categories { values, is_constant: constant }),
                    "id" => FeatureEncoding::Id(Ids { values }),
                    "picture" => FeatureEncoding::Picture(input),
                    _ => FeatureEncoding::Text(
                        TextEncoder::restore(reader, options, (words, splitting), (padding, closing), input)?.into(),
                    ),
                };
                Ok((name, encoding))
            };
        let features = columns.ok_or_else(damaged)?.into_iter().map(feature).collect::<Result<_>>()?;
        let column_formats = legend.get(COLUMN_FORMATS).and_then(|all| BTreeMap::deserialize(all).ok());
        let column_formats = column_formats.unwrap_or_default();
        Ok(Self {
            features,
            inputs,
            skips: reader.options.skip,
            column_formats,
            is_restored: true,
            remarks: Vec::new(),
        })
    }

    /// Records what a user of the weights needs in order to make a sample of a row.
    pub fn legend(&self) -> Legend {
        let describe = |(name, encoding): &(String, FeatureEncoding)| match encoding {
            FeatureEncoding::Number { kind, offset, imputer: Imputer { mean, is_constant }, is_marked } => {
                let kind = if *kind == ColumnKind::Date { "date" } else { "number" };
                let mut column =
                    json!({ "name": name, "kind": kind, "offset": offset, "fill": mean, "constant": is_constant });
                if *is_marked {
                    column["marked"] = Value::Bool(true);
                }
                column
            }
            FeatureEncoding::Category(Categories { values, is_constant }) => {
                json!({ "name": name, "kind": "category", "values": values, "constant": is_constant })
            }
            FeatureEncoding::Id(Ids { values }) => json!({ "name": name, "kind": "id", "values": values }),
            FeatureEncoding::Picture(_) => json!({ "name": name, "kind": "picture" }),
            FeatureEncoding::Text(text_encoder) => {
                let words = text_encoder.words().map(|(words, _)| words);
                json!({ "name": name, "kind": "text", "words": words, "padding": text_encoder.padding })
            }
        };
        let mut columns = Vec::from_iter(self.features.iter().map(describe));
        for (name, range) in &self.inputs {
            columns[range.clone()].iter_mut().for_each(|column| column["input"] = json!(name));
        }
        let mut legend = Legend::from_iter([("columns".into(), columns.into())]);
        legend.extend((!self.column_formats.is_empty()).then(|| (COLUMN_FORMATS.into(), json!(self.column_formats))));
        let texts = || {
            self.features
                .iter()
                .filter_map(|(_, own)| if let FeatureEncoding::Text(text) = own { Some(text) } else { None })
        };
        legend.extend(texts().find(|text| text.closing > 0).map(|text| (CLOSING.into(), json!(text.closing))));
        let words = texts().find_map(|text| text.words());
        legend.extend(words.map(|(_, splitting)| (SPLITTING.into(), json!(splitting))));
        legend
    }
}
