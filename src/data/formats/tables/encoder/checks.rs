//! Checks whether a table can be encoded, and reports what of it is lost in that.

use std::collections::BTreeMap;

use super::{FeatureEncoding, TableEncoder};
use crate::data::errors::quoted;
use crate::data::formats::tables::{Column, ColumnKind, Table};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::record::ColumnFacts;

impl TableEncoder {
    /// Finds each column with cells that are no numbers or no dates, and the rows of those.
    fn invalid<'t>(&self, table: &'t Table) -> Result<Vec<(&'t Column, ColumnKind, Vec<usize>)>> {
        let mut all = Vec::new();
        for (name, encoding) in &self.features {
            let column = table.column(name)?;
            let &FeatureEncoding::Number { kind, .. } = encoding else { continue };
            self.column_formats.get(name).map_or(Ok(()), |column_format| column_format.impose(table, column))?;
            let rows = table.numbers(column, kind)?.invalid.clone();
            all.extend((!rows.is_empty()).then_some((column, kind, rows)));
        }
        Ok(all)
    }

    /// Refuses invalid cells, or notes that they will count as missing. Also warns of what a trained model loses.
    pub fn check(&self, table: &Table) -> Result<Vec<Diagnostic>> {
        let mut remarks = Vec::new();
        for (column, kind, rows) in self.invalid(table)? {
            let error = table.not_values(column, kind, &rows);
            if !self.skips {
                return Err(error);
            }
            let (cells, name) = (plural(rows.len(), "unreadable cell"), quoted(&column.name));
            let note =
                Diagnostic::new(Severity::Note, Code::PassedOver, format!("{cells} of {name} will count as missing"));
            remarks.push(note.at(&table.file.span).note(&error.message));
        }
        if self.is_restored {
            remarks.extend(self.losses(table)?);
        }
        Ok(remarks)
    }

    /// Returns a sentence on each row that cannot be read.
    pub fn errors(&self, table: &Table) -> Result<BTreeMap<usize, String>> {
        let each = self.invalid(table)?.into_iter().flat_map(|(column, kind, rows)| {
            rows.into_iter().map(move |row| (row, table.not_values(column, kind, &[row]).message.clone()))
        });
        Ok(each.collect())
    }

    /// Gathers the statistics of each feature over all of the dataset's `tables`.
    pub fn facts(&self, tables: &[&Table]) -> Result<Vec<ColumnFacts>> {
        let facts = |(name, encoding): &(String, FeatureEncoding)| {
            let mut facts = ColumnFacts { name: name.clone(), width: encoding.width(), ..ColumnFacts::default() };
            for table in tables {
                let column = table.column(name)?;
                match encoding {
                    &FeatureEncoding::Number { kind, offset, imputer, is_marked } => {
                        facts.kind = if kind == ColumnKind::Date { "date" } else { "number" };
                        (facts.offset, facts.fill, facts.marked) =
                            (offset, Some(offset + f64::from(imputer.mean)), is_marked);
                        facts.missing +=
                            table.numbers(column, kind)?.values.iter().filter(|value| value.is_nan()).count();
                    }
                    FeatureEncoding::Category(categories) => {
                        (facts.kind, facts.categories) = ("category", categories.values.clone());
                        for ((cell, rows), place) in column.value_counts().zip(categories.places(table, column)) {
                            match (place, table.word(cell)) {
                                (None, None) => facts.missing += rows,
                                (None, Some(_)) => facts.unknown += rows,
                                (Some(_), _) => {}
                            }
                        }
                    }
                    FeatureEncoding::Id(ids) => {
                        facts.kind = "id";
                        for ((cell, rows), id) in column.value_counts().zip(ids.of_codes(table, column)) {
                            *(if table.word(cell).is_some() { &mut facts.unknown } else { &mut facts.missing }) +=
                                if id == 0 { rows } else { 0 };
                        }
                    }
                    FeatureEncoding::Picture(_) => facts.kind = "picture",
                    FeatureEncoding::Text(text_encoder) => {
                        facts.kind = "text";
                        facts.missing += column.cells.iter().filter(|cell| cell.is_empty()).count();
                        let lengths = text_encoder.lengths(&column.cells, &column.token_cache)?;
                        facts.cut += lengths.into_iter().filter(|&length| length > facts.width).count();
                    }
                }
            }
            Ok(facts)
        };
        let mut all = self.features.iter().map(facts).collect::<Result<Vec<_>>>()?;
        let (mut each, mut start) = (all.iter_mut(), 0);
        for features in self.groups() {
            let end = start + super::shape_of(features).elements();
            for facts in each.by_ref().take(features.len()) {
                (facts.start, start) = (start, start + facts.width);
            }
            start = end;
        }
        Ok(all)
    }

    /// Warns of each column that has categories without a place, or texts that are cut.
    pub fn losses(&self, table: &Table) -> Result<Vec<Diagnostic>> {
        let mut warnings = Vec::new();
        for (facts, (name, encoding)) in self.facts(&[table])?.into_iter().zip(&self.features) {
            let column = table.column(name)?;
            let warn = |what: String| {
                Diagnostic::warning(Code::PassedOver, format!("in {}, {what}", quoted(name))).at(&table.file.span)
            };
            if facts.cut > 0 {
                warnings.push(warn(format!("a text is cut to the model's context: {}", plural(facts.cut, "row"))));
            }
            if facts.kind == "id" && facts.unknown > 0 {
                warnings.push(warn(format!(
                    "an id that training lacked gets the one for all such: {}",
                    plural(facts.unknown, "row")
                )));
            }
            let FeatureEncoding::Category(categories) = encoding else { continue };
            let places = categories.places(table, column);
            let is_new = |(cell, &code): (&str, &u32)| places[code as usize].is_none() && table.word(cell).is_some();
            if let Some(row) = column.cells.iter().zip(column.codes().of_rows.iter()).position(is_new) {
                let word = column.cells.get(row);
                let rows = plural(facts.unknown, "row");
                let warning = warn(format!("a category that the model lacks counts as an empty cell: {rows}"))
                    .note(format!("the first is {}, at {}", quoted(word), table.places()(row)));
                warnings.push(warning.suggest(word, categories.values.iter().map(String::as_str)));
            }
        }
        Ok(warnings)
    }
}
