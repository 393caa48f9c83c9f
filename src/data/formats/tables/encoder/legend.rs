//! Stores a table encoder in the legend of the weights, and restores it from there.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::categories::Categories;
use super::{FeatureEncoding, TableEncoder};
use crate::data::formats::ReadContext;
use crate::data::formats::tables::column_format::COLUMN_FORMATS;
use crate::data::formats::tables::{ColumnKind, Imputer};
use crate::data::formats::text::{TextEncoder, WordSplitting};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::legend::SPLITTING;
use crate::spec::{Legend, Shape, TableOptions};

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
}

impl TableEncoder {
    /// Restores the encoder of a model that takes this `input`. `options` are those of its training table.
    pub fn from_legend(reader: &ReadContext, legend: &Legend, input: Shape, options: &TableOptions) -> Result<Self> {
        let damaged = || Diagnostic::error(Code::Damaged, "the stored weights do not say what their columns are");

        let columns = legend.get("columns").and_then(|all| Vec::<StoredColumn>::deserialize(all).ok());
        let splitting =
            legend.get(SPLITTING).map_or(Ok(WordSplitting::Runs), WordSplitting::deserialize).map_err(|_| damaged())?;
        let feature = |StoredColumn { name, kind, offset, fill, constant, marked, values, words, padding }| {
            let imputer = Imputer { mean: fill, is_constant: constant };
            let encoding = match &*kind {
                "number" => FeatureEncoding::Number { kind: ColumnKind::Number, offset, imputer, is_marked: marked },
                "date" => FeatureEncoding::Number { kind: ColumnKind::Date, offset, imputer, is_marked: marked },
                "category" => FeatureEncoding::Category(Categories { values, is_constant: constant }),
                _ => FeatureEncoding::Text(
                    TextEncoder::restore(reader, options, (words, splitting), padding, input)?.into(),
                ),
            };
            Ok((name, encoding))
        };
        let features = columns.ok_or_else(damaged)?.into_iter().map(feature).collect::<Result<_>>()?;
        let column_formats = legend.get(COLUMN_FORMATS).and_then(|all| BTreeMap::deserialize(all).ok());
        let column_formats = column_formats.unwrap_or_default();
        Ok(Self { features, skips: reader.options.skip, column_formats, is_restored: true, remarks: Vec::new() })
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
            FeatureEncoding::Text(text_encoder) => {
                let words = text_encoder.words().map(|(words, _)| words);
                json!({ "name": name, "kind": "text", "words": words, "padding": text_encoder.padding })
            }
        };
        let mut legend = Legend::from_iter([("columns".into(), self.features.iter().map(describe).collect())]);
        legend.extend((!self.column_formats.is_empty()).then(|| (COLUMN_FORMATS.into(), json!(self.column_formats))));
        legend.extend(
            self.text_encoder().and_then(TextEncoder::words).map(|(_, splitting)| (SPLITTING.into(), json!(splitting))),
        );
        legend
    }
}
