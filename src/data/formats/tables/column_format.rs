//! Records how numbers and dates were written in training. That is not in the trial key, but new tables are read by it.

use serde::{Deserialize, Serialize};

use super::duration::{self, Lead};
use super::{Column, ColumnKind, Table, date, number};
use crate::data::errors::quoted;
use crate::diagnostic::{Code, Result};

/// The legend has the column formats under this key, by the names of their columns.
pub const COLUMN_FORMATS: &str = "written";

/// A column format has the unit of a column and the order of the parts of its dates and durations.
#[derive(Deserialize, Serialize)]
pub struct ColumnFormat {
    /// The unit is a word, a currency sign or `%`. It is empty for plain numbers.
    unit: String,
    /// This is `None` unless a date has shown the order.
    day_first: Option<bool>,
    #[serde(default)]
    lead: Lead,
    /// Stored formats without this take Parquet's durations and periods for the whole numbers that they are stored as.
    #[serde(default)]
    knows_types: bool,
}

impl ColumnFormat {
    pub fn of(table: &Table, column: &Column, kind: ColumnKind) -> Self {
        let sign = || column.cells.iter().find_map(number::unit).map(String::from).unwrap_or_default();
        let unit = Some(table.measure(column).to_string()).filter(|word| !word.is_empty()).unwrap_or_else(sign);
        let dates = |day_first| column.cells.iter().filter_map(|cell| date::parse(cell, day_first)).count();
        let counts = (kind == ColumnKind::Date && column.typed.is_none()).then(|| [dates(true), dates(false)]);
        let lead = table.has_durations(column).then(|| duration::lead(column.cells.iter(), Lead::Hours).ok()).flatten();
        let day_first = counts.filter(|[day, month]| day != month).map(|[day, month]| day > month);
        Self { lead: lead.unwrap_or_default(), unit, knows_types: true, day_first }
    }

    /// Applies the format to a column whose values are not parsed yet. A number may lack its unit, unless that is `%`.
    pub fn impose(&self, table: &Table, column: &Column) -> Result<()> {
        column.usual_day_first.set(self.day_first);
        column.usual_lead.set(self.lead);
        let has_counts = column.typed.as_ref().is_some_and(|typed| !typed.counts.is_empty());
        if !self.knows_types && self.unit.is_empty() && has_counts {
            column.is_counted.set(true);
            return Ok(());
        }
        let own = Self::of(table, column, ColumnKind::Number).unit;
        let has_it = |cell: &str| !table.is_missing(cell, true) && (cell.contains(&own) || !number::is_number(cell));
        let differs = own != self.unit && (!own.is_empty() || self.unit == "%");
        let Some(row) = column.cells.iter().position(has_it).filter(|_| differs) else { return Ok(()) };
        let reason = match &*self.unit {
            "" => "has a unit, but the numbers of the training data have none".into(),
            unit => format!("is not in {}, as the numbers of the training data are", quoted(unit)),
        };
        Err(table.refuse(Code::DataMismatch, column, row, &reason).help("convert the column"))
    }
}
