//! Encodes the rows of a table as samples. The kinds of the columns follow from the training source; all that is
//! counted or averaged comes from the training split alone.

mod categories;
mod checks;
mod features;
mod identity;
mod legend;
mod rows;

use std::collections::BTreeMap;

pub use features::Features;
pub use identity::is_prose;
pub use rows::Rows;

use super::column_format::ColumnFormat;
use super::{Column, ColumnKind, FEW_ROWS, Imputer, Table, lints};
use crate::data::errors::{malformed, quoted};
use crate::data::formats::ReadContext;
use crate::data::formats::text::TextEncoder;
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::spec::{Dataset, Normalize, Shape};
use categories::Categories;
use features::line_to_drop;
use rows::RowPart;

/// A model can learn what a missing number means from so many training rows, or from one row in so many.
const ENOUGH_MISSING: usize = 10;

/// A table encoder imputes numbers, one-hot encodes categories and tokenises text, as it was fitted to.
#[derive(Default)]
pub struct TableEncoder {
    features: Vec<(String, FeatureEncoding)>,
    /// Says whether a cell that is no value counts as a missing one.
    skips: bool,
    /// Each column of numbers or dates has a format. Stored weights may have none.
    column_formats: BTreeMap<String, ColumnFormat>,
    /// Says whether the encoder is that of a trained model, to which its tables are new.
    is_restored: bool,
    pub remarks: Vec<Diagnostic>,
}

enum FeatureEncoding {
    /// The offset is subtracted while the values are still `f64`. A column that `is_marked` adds a missing-value
    /// indicator to a sample, after the values of all columns: 1 where it is missing, and otherwise 0.
    Number {
        kind: ColumnKind,
        offset: f64,
        imputer: Imputer,
        is_marked: bool,
    },
    Category(Categories),
    Text(Box<TextEncoder>),
}

impl FeatureEncoding {
    /// Counts the values that the feature adds to a sample, without its missing-value indicator.
    fn width(&self) -> usize {
        match self {
            FeatureEncoding::Number { .. } => 1,
            FeatureEncoding::Category(categories) => categories.values.len(),
            FeatureEncoding::Text(text_encoder) => text_encoder.shape().elements(),
        }
    }

    fn is_marked(&self) -> bool {
        matches!(self, FeatureEncoding::Number { is_marked: true, .. })
    }
}

/// Returns the least value if the values lie so close together that `f32` would blur them, as times do, or else 0.
fn offset(values: impl Iterator<Item = f64>) -> f64 {
    let (least, most) = values.fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(value), most.max(value)));
    if least < most && least.abs() > 4096.0 * (most - least) { least } else { 0.0 }
}

impl TableEncoder {
    /// Fits the encoder on the `rows` of the training split.
    pub fn fit(
        reader: &ReadContext,
        table: &Table,
        features: Features,
        rows: &[u32],
        dataset: &Dataset,
    ) -> Result<Self> {
        let listed = table.options.categories.iter().map(|name| table.column(name).map(|column| &column.name));
        let listed = listed.collect::<Result<Vec<_>>>()?;
        let mut encoder = Self { remarks: features.remarks, skips: reader.options.skip, ..Self::default() };
        for name in features.names {
            let column = table.column(&name)?;
            let encoding = match table.kind(column) {
                _ if features.is_text => encoder.text(reader, table, column, rows)?,
                _ if listed.contains(&&name) => encoder.category(table, column, rows, dataset)?,
                ColumnKind::Category => {
                    lints::refuse_mixed_units(table, column, &line_to_drop(dataset, &[&name]))?;
                    encoder.category(table, column, rows, dataset)?
                }
                kind => encoder.number(table, column, kind, rows, dataset)?,
            };
            encoder.features.push((name, encoding));
        }
        if encoder.shape().elements() == 0 {
            return Err(malformed(&table.file, "has no column to learn from besides the label"));
        }
        Ok(encoder)
    }

    fn number(
        &mut self,
        table: &Table,
        column: &Column,
        kind: ColumnKind,
        rows: &[u32],
        dataset: &Dataset,
    ) -> Result<FeatureEncoding> {
        let numbers = table.numbers(column, kind)?;
        self.column_formats.insert(column.name.clone(), ColumnFormat::of(table, column, kind));
        let values = rows.iter().map(|&row| numbers.values[row as usize]);
        let offset = if *dataset.normalize == Normalize::Standardize { offset(values.clone()) } else { 0.0 };
        let imputer = Imputer::fit(values.clone().map(|value| (value - offset) as f32));
        let missing = values.filter(|value| value.is_nan()).count();
        let is_telling = missing >= ENOUGH_MISSING || (missing > 1 && ENOUGH_MISSING * missing >= rows.len());
        // In a column that is either 1 or empty, nothing else tells.
        let is_marked = (1..rows.len()).contains(&missing) && (is_telling || imputer.is_constant);
        Ok(FeatureEncoding::Number { kind, offset, imputer, is_marked })
    }

    fn category(&mut self, table: &Table, column: &Column, rows: &[u32], dataset: &Dataset) -> Result<FeatureEncoding> {
        let (categories, mut lost) = Categories::fit(table, column, rows);
        let (name, is_text) = (quoted(&column.name), is_prose(table, column));
        // Among few rows each text has a place of its own, which no other row will ever take.
        if is_text && rows.len() >= FEW_ROWS && 2 * categories.values.len() > rows.len() {
            lost = rows.len();
        }
        if 2 * lost > rows.len() {
            let rows = plural(rows.len(), "training row");
            let message =
                format!("the column {name} has so many different values that {lost} of {rows} would lose theirs");
            let mut help = format!("give the dataset `{}`", line_to_drop(dataset, &[&column.name]));
            if is_text {
                help += &format!(", or to learn from it alone give the source `text = {:?}`", column.name);
            }
            return Err(Diagnostic::error(Code::Column, message).at(&table.file.span).help(help));
        }
        if lost > 0 {
            let rows = plural(lost, "training row");
            let message = format!("the column {name} is read as empty in {rows}, whose values are rare");
            self.remarks.push(Diagnostic::new(Severity::Note, Code::Column, message).at(&table.file.span));
        }
        self.remarks.extend(lints::twin_categories(table, column, &categories.values));
        Ok(FeatureEncoding::Category(categories))
    }

    fn text(&mut self, reader: &ReadContext, table: &Table, column: &Column, rows: &[u32]) -> Result<FeatureEncoding> {
        let text_encoder = TextEncoder::fit(reader, &table.options, &column.cells, &column.token_cache, rows)?;
        let lengths = text_encoder.lengths(&column.cells, &column.token_cache)?;
        let context = text_encoder.shape().elements();
        let cut = Vec::from_iter(lengths.iter().copied().filter(|&length| length > context));
        if let Some(longest) = cut.iter().max() {
            let (texts, name) = (format!("{} of {}", cut.len(), plural(lengths.len(), "text")), quoted(&column.name));
            let message = format!("{texts} in the column {name} lose what follows their first {context} tokens");
            let help = format!(
                "give the source `context = {longest}` to keep them whole, or `context = {context}` to cut them"
            );
            let remark = |severity| Diagnostic::new(severity, Code::PassedOver, &message).at(&table.file.span);
            self.remarks.push(match table.options.context {
                Some(_) => remark(Severity::Note),
                None if 2 * cut.len() > lengths.len() => return Err(remark(Severity::Error).help(help)),
                None => remark(Severity::Warning).help(help),
            });
        }
        Ok(FeatureEncoding::Text(text_encoder.into()))
    }

    /// Returns the names of the features, in the order of a sample's values.
    pub fn columns(&self) -> Vec<String> {
        self.features.iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn text_encoder(&self) -> Option<&TextEncoder> {
        if let [(_, FeatureEncoding::Text(text_encoder))] = &self.features[..] { Some(text_encoder) } else { None }
    }

    /// Shows the cells of a row that the model reads, for people.
    pub fn describe(&self, table: &Table, row: usize) -> String {
        let cell = |(name, _): &(String, _)| Some(format!("{name}: {}", table.column(name).ok()?.cells.get(row)));
        Vec::from_iter(self.features.iter().filter_map(cell)).join(", ")
    }

    pub fn shape(&self) -> Shape {
        let width = |(_, encoding): &(_, FeatureEncoding)| encoding.width() + usize::from(encoding.is_marked());
        self.text_encoder().map_or_else(|| Shape::Vector(self.features.iter().map(width).sum()), TextEncoder::shape)
    }

    pub fn encode(&self, table: &Table) -> Result<Rows> {
        let (mut parts, mut marks, mut start) = (Vec::new(), Vec::new(), 0);
        let (mut names, mut columns) = (Vec::new(), Vec::new());
        for (name, encoding) in &self.features {
            let column = table.column(name)?;
            let part = match encoding {
                &FeatureEncoding::Number { kind, offset, imputer, is_marked } => {
                    let (at, numbers) = (columns.len(), table.numbers(column, kind)?);
                    marks.extend(is_marked.then_some(RowPart::IsMissing(at)));
                    names.push(format!("{name} {}", kind == ColumnKind::Date));
                    columns.push(numbers.clone());
                    if offset == 0.0 {
                        RowPart::Number(at, imputer)
                    } else {
                        RowPart::Shifted { numbers, offset, imputer }
                    }
                }
                FeatureEncoding::Category(categories) => {
                    let mut places = categories.places(table, column);
                    if categories.is_constant {
                        places.fill(Some(0));
                    }
                    RowPart::Category { codes: column.codes().of_rows.clone(), places }
                }
                FeatureEncoding::Text(text_encoder) => {
                    RowPart::Text(text_encoder.padded(&column.cells, &column.token_cache)?)
                }
            };
            parts.push((start, part));
            start += encoding.width();
        }
        parts.extend((start..).zip(marks));
        let value = |at: usize| columns[at % columns.len()].values[at / columns.len()] as f32;
        let all_values = || (0..table.len() * columns.len()).map(value).collect();
        let matrix = table.columns[0].matrices.get_or_make(&names, all_values);
        Ok(Rows { len: table.len(), width: self.shape().elements(), matrix, parts })
    }

    /// Estimates the memory of a table once it is read and encoded: its cells as text, numbers or codes, and tokens.
    pub fn bytes(&self, table: &Table) -> u64 {
        /// A cell has the offset where it ends, an `f64` and an `f32`.
        const BYTES_A_CELL: usize = 20;
        /// A row has its line, its fingerprints, and its places in the splits.
        const BYTES_A_ROW: usize = 64;
        let text: usize = table.columns.iter().map(|column| column.cells.joined().len()).sum();
        // While it is read, the file's own text is there too.
        let copies = if self.text_encoder().is_some() { 3 } else { 2 };
        (copies * text + table.len() * (BYTES_A_ROW + BYTES_A_CELL * table.columns.len())) as u64
    }
}
