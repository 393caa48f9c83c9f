//! What a column's cells mean. A column is read in one way from top to bottom, and where two ways would do and give
//! different values, it is refused.

use std::collections::HashSet;
use std::rc::Rc;

use super::table::{Column, Table};
use super::{date, number};
use crate::data::faults::quoted;
use crate::diagnostic::{Code, Diagnostic, Result, plural};

/// The distinct cells that a column's kind is judged by.
const JUDGED: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Number,
    Date,
    Category,
}

pub struct Numbers {
    /// NaN where a cell is missing or faulty.
    pub values: Vec<f64>,
    /// The rows whose cells are neither values nor missing.
    pub faulty: Vec<usize>,
}

impl Table {
    /// That of most of its distinct values, so that a slip in one cell is a fault, and does not make categories of numbers.
    pub fn kind(&self, column: &Column) -> Kind {
        *column.kind.get_or_init(|| {
            let mut distinct = HashSet::new();
            let cells = column.cells.iter().filter(|cell| !self.is_missing(cell, true));
            let judged: Vec<_> = cells.filter(|&cell| distinct.insert(cell)).take(JUDGED).collect();
            let most = |is: &dyn Fn(&str) -> bool| 2 * judged.iter().filter(|cell| is(cell)).count() > judged.len();
            if most(&|cell| number::parse(cell, '.').or_else(|| number::parse(cell, ',')).is_some()) {
                Kind::Number
            } else if most(&|cell| date::parse(cell, true).or_else(|| date::parse(cell, false)).is_some()) {
                Kind::Date
            } else {
                Kind::Category
            }
        })
    }

    fn read_with(&self, column: &Column, parse: impl Fn(&str) -> Option<f64>) -> Numbers {
        let mut faulty = Vec::new();
        let value = |(row, cell)| {
            let value = if self.is_missing(cell, true) { Some(f64::NAN) } else { parse(cell) };
            faulty.extend(value.is_none().then_some(row));
            value.unwrap_or(f64::NAN)
        };
        Numbers { values: column.cells.iter().enumerate().map(value).collect(), faulty }
    }

    /// Of numbers, or of dates.
    pub fn numbers(&self, column: &Column, kind: Kind) -> Result<Rc<Numbers>> {
        let read = || if kind == Kind::Date { self.dates(column) } else { self.plain_numbers(column) };
        column.numbers[usize::from(kind == Kind::Date)].get_or_init(|| read().map(Rc::new)).clone()
    }

    /// The better of two readings. An error has both, and the first row in which they differ.
    fn either(readings: [Numbers; 2]) -> Result<Numbers, ([Numbers; 2], usize)> {
        let [first, second] = &readings;
        let differs = |row: &usize| (first.values[*row] - second.values[*row]).abs() > 0.0;
        match (0..first.values.len()).find(differs) {
            Some(row) if first.faulty.len() == second.faulty.len() => Err((readings, row)),
            _ => Ok(readings.into_iter().min_by_key(|reading| reading.faulty.len()).expect("there are two")),
        }
    }

    fn dates(&self, column: &Column) -> Result<Numbers> {
        let read = |day_first| self.read_with(column, |cell| date::parse(cell, day_first));
        if let Some(day_first) = self.options.day_first {
            return Ok(read(day_first));
        }
        Self::either([read(true), read(false)]).map_err(|(_, row)| {
            self.refuse(Code::DataAmbiguous, column, row, "may have the day first, or the month")
                .help("give the source `day_first = true` or `day_first = false`")
        })
    }

    fn plain_numbers(&self, column: &Column) -> Result<Numbers> {
        let mut units = column.cells.iter().enumerate().filter_map(|(row, cell)| Some((row, number::unit(cell)?)));
        let first = units.next().map(|(_, unit)| unit);
        if let Some(((row, _), first)) = units.find(|&(_, unit)| Some(unit) != first).zip(first) {
            return Err(self.refuse(
                Code::DataAmbiguous,
                column,
                row,
                &format!("has another unit than the {first} above it"),
            ));
        }
        let read = |mark| self.read_with(column, |cell| number::parse(cell, mark));
        // Without a comma in it, a point can group digits only in a file from a land of decimal commas.
        let has_a_choice =
            column.cells.joined().contains(',') || (self.separator != Some(',') && column.cells.joined().contains('.'));
        if self.options.decimal.is_some() || !has_a_choice {
            return Ok(read(self.options.decimal.unwrap_or('.')));
        }
        Self::either([read('.'), read(',')]).or_else(|([with_point, with_comma], row)| match self.decimal_mark() {
            Some(',') => Ok(with_comma),
            Some(_) => Ok(with_point),
            None if self.separator != Some(';') && !column.cells.joined().contains(',') => Ok(with_point),
            None => {
                let fault = format!("may be {} or {}", with_point.values[row], with_comma.values[row]);
                Err(self
                    .refuse(Code::DataAmbiguous, column, row, &fault)
                    .help("give the source `decimal = \".\"` or `decimal = \",\"`"))
            }
        })
    }

    /// The one mark that the numbers which can be read in one way only agree on.
    fn decimal_mark(&self) -> Option<char> {
        let is_needed = |mark, other| {
            let columns = self
                .columns
                .iter()
                .filter(|column| self.kind(column) == Kind::Number && column.cells.joined().contains(mark));
            let mut cells = columns.flat_map(|column| column.cells.iter());
            cells.any(|cell| {
                cell.contains(mark) && number::parse(cell, mark).is_some() && number::parse(cell, other).is_none()
            })
        };
        match (is_needed('.', ','), is_needed(',', '.')) {
            (true, false) => Some('.'),
            (false, true) => Some(','),
            _ => None,
        }
    }

    pub fn refuse(&self, code: Code, column: &Column, row: usize, fault: &str) -> Diagnostic {
        let (cell, place) = (quoted(column.cells.get(row)), self.places()(row));
        Diagnostic::error(code, format!("{cell} in the column {}, at {place}, {fault}", quoted(&column.name)))
            .at(&self.file.span)
    }

    /// For a column with faulty cells.
    pub fn not_values(&self, column: &Column, kind: Kind, faulty: &[usize]) -> Diagnostic {
        let what = if kind == Kind::Date { "is no date" } else { "is no finite number" };
        let error = self.refuse(Code::DataFormat, column, faulty[0], what);
        let error = if faulty.len() > 1 {
            error.note(format!("so it is with {} of that column", plural(faulty.len() - 1, "more cell")))
        } else {
            error
        };
        error.help(format!(
            "mend it, or give the source `missing = [{}]` if it stands for no value, or `categories = [{}]` if the column holds categories",
            quoted(column.cells.get(faulty[0])),
            quoted(&column.name)
        ))
    }
}
