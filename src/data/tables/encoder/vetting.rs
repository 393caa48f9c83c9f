//! Whether a table can be encoded, and what of it is lost in that.

use std::collections::BTreeMap;

use super::{Encoder, Encoding};
use crate::data::faults::quoted;
use crate::data::tables::table::{Column, Table};
use crate::data::tables::values::Kind;
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};

impl Encoder {
    /// Each column with cells that are no numbers or no dates, and their rows.
    fn faulty<'t>(&self, table: &'t Table) -> Result<Vec<(&'t Column, Kind, Vec<usize>)>> {
        let mut all = Vec::new();
        for (name, encoding) in &self.features {
            let column = table.column(name)?;
            let &Encoding::Number { kind, .. } = encoding else { continue };
            self.habits.get(name).filter(|_| self.is_recalled).map_or(Ok(()), |habit| habit.impose(table, column))?;
            let rows = table.numbers(column, kind)?.faulty.clone();
            all.extend((!rows.is_empty()).then_some((column, kind, rows)));
        }
        Ok(all)
    }

    /// It returns a note for each column whose faulty cells will count as missing, and what a trained model loses.
    pub fn check(&self, table: &Table) -> Result<Vec<Diagnostic>> {
        let mut remarks = Vec::new();
        for (column, kind, rows) in self.faulty(table)? {
            let fault = table.not_values(column, kind, &rows);
            if !self.skips {
                return Err(fault);
            }
            let (cells, name) = (plural(rows.len(), "unreadable cell"), quoted(&column.name));
            let note =
                Diagnostic::new(Severity::Note, Code::PassedOver, format!("{cells} of {name} will count as missing"));
            remarks.push(note.at(&table.file.span).note(&fault.message));
        }
        if self.is_recalled {
            remarks.extend(self.losses(table)?);
        }
        Ok(remarks)
    }

    /// For each row that cannot be read, a sentence on it.
    pub fn faults(&self, table: &Table) -> Result<BTreeMap<usize, String>> {
        let each = self.faulty(table)?.into_iter().flat_map(|(column, kind, rows)| {
            rows.into_iter().map(move |row| (row, table.not_values(column, kind, &[row]).message.clone()))
        });
        Ok(each.collect())
    }

    /// A warning for each column that has categories without a place, or texts that are cut.
    pub fn losses(&self, table: &Table) -> Result<Vec<Diagnostic>> {
        let mut warnings = Vec::new();
        for (facts, (name, _)) in self.facts(&[table])?.into_iter().zip(&self.features) {
            let (column, known) = (table.column(name)?, || facts.categories.iter().map(String::as_str));
            let warn = |what: String| {
                Diagnostic::warning(Code::PassedOver, format!("in {}, {what}", quoted(name))).at(&table.file.span)
            };
            let is_new = |word: &&str| {
                facts.unknown > 0 && facts.categories.binary_search_by(|own| own.as_str().cmp(word)).is_err()
            };
            let mut new =
                column.cells.iter().enumerate().filter_map(|(row, cell)| Some((row, table.word(cell).filter(is_new)?)));
            warnings.extend(new.next().map(|(row, word)| {
                warn(format!(
                    "a category that the model lacks counts as an empty cell: {}",
                    plural(facts.unknown, "row")
                ))
                .note(format!("the first is {}, at {}", quoted(word), table.places()(row)))
                .suggest(word, known())
            }));
            warnings.extend(
                (facts.cut > 0)
                    .then(|| warn(format!("a text is cut to the model's context: {}", plural(facts.cut, "row")))),
            );
        }
        Ok(warnings)
    }
}
