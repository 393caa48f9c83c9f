//! Encodes the rows of a table as samples. The kinds of the columns follow from the training source; all that is
//! counted or averaged comes from the training split alone.

mod categories;
mod checks;
mod features;
mod identity;
mod ids;
mod legend;
mod rows;

use std::collections::BTreeMap;
use std::ops::Range;

pub use features::Features;
pub use identity::is_prose;
pub use rows::Rows;

use super::column_format::ColumnFormat;
use super::{Column, ColumnKind, FEW_ROWS, Table, lints};
use crate::data::errors::{malformed, quoted};
use crate::data::formats::text::{TextEncoder, WordSplitting};
use crate::data::formats::{Imputer, ReadContext};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::spec::{Dataset, InputColumns, NamedInput, Normalize, Shape, TableOptions};
use categories::Categories;
use features::line_to_drop;
use ids::Ids;
use rows::RowPart;

/// A model can learn what a missing number means from so many training rows, or from one row in so many.
const ENOUGH_MISSING: usize = 10;

/// A table encoder imputes numbers, one-hot encodes categories and tokenises text, as it was fitted to.
#[derive(Default)]
pub struct TableEncoder {
    features: Vec<(String, FeatureEncoding)>,
    /// If the model takes several inputs, each has its name and its range among the features.
    inputs: Vec<(String, Range<usize>)>,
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
    Id(Ids),
    /// An image of this shape is read from a file, and is not among the encoded rows.
    Picture(Shape),
}

type Feature = (String, FeatureEncoding);

/// Returns the shape of the input that these `features` make.
fn shape_of(features: &[Feature]) -> Shape {
    match features {
        [(_, FeatureEncoding::Text(text_encoder))] => text_encoder.shape(),
        [(_, FeatureEncoding::Id(ids))] => Shape::Tokens { count: 1, vocabulary: ids.values.len() + 1 },
        [(_, FeatureEncoding::Picture(shape))] => *shape,
        _ => Shape::Vector(
            features.iter().map(|(_, encoding)| encoding.width() + usize::from(encoding.is_marked())).sum(),
        ),
    }
}

impl FeatureEncoding {
    /// Counts the values that the feature adds to a sample, without its missing-value indicator.
    fn width(&self) -> usize {
        match self {
            FeatureEncoding::Number { .. } | FeatureEncoding::Id(_) => 1,
            FeatureEncoding::Picture(shape) => shape.elements(),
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
        let mut inputs = dataset.named_inputs().iter().flat_map(|(_, input)| input.names().iter().map(move |_| input));
        let mut pictures = features.pictures.into_iter();
        for (name, input) in dataset.named_inputs() {
            let start = encoder.inputs.last().map_or(0, |(_, range)| range.end);
            encoder.inputs.push((name.clone(), start..start + input.names().len()));
        }
        for name in features.names {
            let (column, input) = (table.column(&name)?, inputs.next());
            let encoding = match table.kind(column) {
                _ if let Some(InputColumns::Ids(_)) = input => FeatureEncoding::Id(Ids::fit(table, column, rows)?),
                _ if let Some(InputColumns::Pictures { .. }) = input => {
                    FeatureEncoding::Picture(pictures.next().expect("each has a shape"))
                }
                _ if let Some(&InputColumns::Words { context, .. }) = input => {
                    let options = &TableOptions { context, ..TableOptions::default() };
                    encoder.text(reader, (table, options), column, rows)?
                }
                _ if features.is_tagged => {
                    let (cells, cache) = (&column.cells, &column.token_cache);
                    let own = TextEncoder::fit(reader, &table.options, WordSplitting::Given, cells, cache, rows)?;
                    FeatureEncoding::Text(own.into())
                }
                _ if features.is_text => encoder.text(reader, (table, &table.options), column, rows)?,
                _ if listed.contains(&&name) => encoder.category(table, column, rows, dataset)?,
                ColumnKind::Category => {
                    lints::refuse_mixed_units(table, column, &line_to_drop(dataset, &[&name]))?;
                    encoder.category(table, column, rows, dataset)?
                }
                kind => encoder.number(table, column, kind, rows, dataset)?,
            };
            encoder.features.push((name, encoding));
        }
        if let Some(empty) = encoder.inputs().into_iter().find(|input| input.shape.elements() == 0) {
            return Err(malformed(&table.file, format!("has nothing to learn from in the input `{}`", empty.name)));
        } else if encoder.shape().elements() == 0 {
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

    /// Makes sure that each sentence of these `tables` has room for all its tags. A context that is not written grows.
    pub fn hold_sentences(&mut self, tables: &[&Table]) -> Result<()> {
        let [(name, FeatureEncoding::Text(text_encoder))] = &mut self.features[..] else { return Ok(()) };
        let may_grow = !self.is_restored && tables.iter().all(|table| table.options.context.is_none());
        for table in tables {
            let (column, context) = (table.column(name)?, text_encoder.shape().elements());
            let lengths = text_encoder.lengths(&column.cells, &column.token_cache)?;
            let Some((longest, row)) = lengths.into_iter().zip(0..).max().filter(|&(len, _)| len > context) else {
                continue;
            };
            if !may_grow {
                let message =
                    format!("{} has {longest} tokens, so a context of {context} would lose tags", table.places()(row));
                let help = format!("split the sentence, or train with `context = {longest}`");
                return Err(Diagnostic::error(Code::DataMismatch, message).at(&table.file.span).help(help));
            }
            text_encoder.set_context(longest);
        }
        Ok(())
    }

    fn text(
        &mut self,
        reader: &ReadContext,
        (table, options): (&Table, &TableOptions),
        column: &Column,
        rows: &[u32],
    ) -> Result<FeatureEncoding> {
        let text_encoder =
            TextEncoder::fit(reader, options, WordSplitting::Unicode, &column.cells, &column.token_cache, rows)?;
        let lengths = text_encoder.lengths(&column.cells, &column.token_cache)?;
        let context = text_encoder.shape().elements();
        let cut = Vec::from_iter(lengths.iter().copied().filter(|&length| length > context));
        if let Some(longest) = cut.iter().max() {
            let (texts, name) = (format!("{} of {}", cut.len(), plural(lengths.len(), "text")), quoted(&column.name));
            let message = format!("{texts} in the column {name} lose what follows their first {context} tokens");
            let owner = if self.inputs.is_empty() { "the source" } else { "`words`" };
            let help =
                format!("give {owner} `context = {longest}` to keep them whole, or `context = {context}` to cut them");
            let remark = |severity| Diagnostic::new(severity, Code::PassedOver, &message).at(&table.file.span);
            self.remarks.push(match options.context {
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
        match &self.features[..] {
            [(_, FeatureEncoding::Text(text_encoder))] if self.inputs.is_empty() => Some(text_encoder),
            _ => None,
        }
    }

    /// Returns the model's inputs, if it takes several.
    pub fn inputs(&self) -> Vec<NamedInput> {
        let input = |(name, range): &(String, Range<usize>)| {
            let features = &self.features[range.clone()];
            NamedInput {
                name: name.clone(),
                shape: shape_of(features),
                is_one_id: matches!(features, [(_, FeatureEncoding::Id(_))]),
            }
        };
        self.inputs.iter().map(input).collect()
    }

    /// Returns the features of each input.
    fn groups(&self) -> Vec<&[Feature]> {
        if self.inputs.is_empty() {
            vec![&self.features]
        } else {
            self.inputs.iter().map(|(_, range)| &self.features[range.clone()]).collect()
        }
    }

    /// Shows the cells of a row that the model reads, for people.
    pub fn describe(&self, table: &Table, row: usize) -> String {
        let cell = |(name, _): &(String, _)| Some(format!("{name}: {}", table.column(name).ok()?.cells.get(row)));
        Vec::from_iter(self.features.iter().filter_map(cell)).join(", ")
    }

    pub fn shape(&self) -> Shape {
        match self.inputs.is_empty() {
            true => shape_of(&self.features),
            false => Shape::Vector(self.groups().into_iter().map(|features| shape_of(features).elements()).sum()),
        }
    }

    /// Encodes all features but the pictures.
    pub fn encode(&self, table: &Table) -> Result<Rows> {
        let (mut parts, mut marks, mut start) = (Vec::new(), Vec::new(), 0);
        let (mut names, mut columns) = (Vec::new(), Vec::new());
        let ends = self.groups().into_iter().flat_map(|all| (1..=all.len()).map(move |count| count == all.len()));
        for ((name, encoding), ends_an_input) in self.features.iter().zip(ends) {
            let column = table.column(name)?;
            let part = match encoding {
                FeatureEncoding::Picture(_) => continue,
                FeatureEncoding::Id(ids) => {
                    RowPart::Id { codes: column.codes().of_rows.clone(), ids: ids.of_codes(table, column) }
                }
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
            for mark in marks.extract_if(.., |_| ends_an_input) {
                parts.push((start, mark));
                start += 1;
            }
        }
        let value = |at: usize| columns[at % columns.len()].values[at / columns.len()] as f32;
        let all_values = || (0..table.len() * columns.len()).map(value).collect();
        let matrix = table.columns[0].matrices.get_or_make(&names, all_values);
        Ok(Rows { len: table.len(), width: start, matrix, parts })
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
