//! Type inference and parsing of a column's cells. A column is read in one way from top to bottom, and where two ways
//! would do and give different values, it is refused.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexSet;

use super::column::{InferredType, TypedValues};
use super::duration::{self, Lead};
use super::{Column, ColumnKind, Numbers, Table, date, number};
use crate::data::errors::quoted;
use crate::diagnostic::{Code, Diagnostic, Result, plural};

/// A column's kind is inferred from this many distinct cells.
const JUDGED: usize = 2000;
/// A message offers this many invalid cells to count as missing.
const OFFERED: usize = 8;
/// All durations and times of day have this unit.
const DAYS: &str = "days";

/// Tells whether the `telling` cells settle the `open` ones. One slip must not make thousands of a whole column.
fn is_enough(telling: usize, open: usize) -> bool {
    10 * telling >= open
}

impl Table {
    /// Returns the kind of most distinct cells, so that a slip is an error, and does not make categories of numbers.
    pub fn kind(&self, column: &Column) -> ColumnKind {
        self.infer_type(column).kind
    }

    pub(super) fn measure<'c>(&self, column: &'c Column) -> &'c str {
        &self.infer_type(column).measure
    }

    /// Yields the cells without the word that follows each number.
    fn bare<'c>(&self, column: &'c Column) -> impl Iterator<Item = &'c str> {
        let measure = self.measure(column);
        column.cells.iter().map(move |cell| {
            cell.strip_suffix(measure)
                .filter(|number| !measure.is_empty() && number::is_number(number))
                .map_or(cell, str::trim_end)
        })
    }

    pub(super) fn has_durations(&self, column: &Column) -> bool {
        self.infer_type(column).is_duration
    }

    fn infer_type<'c>(&self, column: &'c Column) -> &'c InferredType {
        let plain = |kind| InferredType { kind, measure: String::new(), is_duration: false };
        let durations = || InferredType { kind: ColumnKind::Number, measure: DAYS.into(), is_duration: true };
        column.kind.get_or_init(|| {
            match &column.typed {
                Some(typed) if column.is_coded && typed.kind == ColumnKind::Number => {
                    return plain(ColumnKind::Category);
                }
                Some(typed) if typed.is_duration => return durations(),
                Some(typed) => return plain(typed.kind),
                None => {}
            }
            let mut distinct = HashSet::new();
            let cells = column.cells.iter().filter(|cell| !self.is_missing(cell, true));
            let judged: Vec<_> = cells.filter(|&cell| distinct.insert(cell)).take(JUDGED).collect();
            let most = |is: &dyn Fn(&str) -> bool| 2 * judged.iter().filter(|cell| is(cell)).count() > judged.len();
            let is_usual = |word: &&str| {
                10 * judged.iter().filter(|cell| number::measure(cell) == Some(word)).count() >= 9 * judged.len()
            };
            let measure = judged.iter().take(10).filter_map(|cell| number::measure(cell)).find(is_usual);
            let is_a_date = |cell: &str| date::parse(cell, true).or_else(|| date::parse(cell, false)).is_some();
            if !column.is_coded
                && (measure.is_some() || most(&|cell| number::is_number(cell) || number::is_infinite(cell)))
            {
                InferredType { measure: measure.unwrap_or_default().into(), ..plain(ColumnKind::Number) }
            } else if most(&is_a_date) && !(judged.len() > 1 && judged.iter().all(|cell| date::is_a_season(cell))) {
                plain(ColumnKind::Date)
            } else if !column.is_coded && most(&|cell| duration::parse(cell, Lead::Hours).is_some()) {
                durations()
            } else {
                plain(ColumnKind::Category)
            }
        })
    }

    fn read_cells<'c>(&self, cells: impl Iterator<Item = &'c str>, parse: impl Fn(&str) -> Option<f64>) -> Numbers {
        let mut invalid = Vec::new();
        let value = |(row, cell)| {
            let value = if self.is_missing(cell, true) { Some(f64::NAN) } else { parse(cell) };
            invalid.extend(value.is_none().then_some(row));
            value.unwrap_or(f64::NAN)
        };
        Numbers { values: cells.enumerate().map(value).collect(), invalid }
    }

    fn typed(&self, column: &Column, typed: &TypedValues, kind: ColumnKind) -> Numbers {
        let is_counted = column.is_counted.get() && !typed.counts.is_empty();
        let fits = is_counted || (kind == ColumnKind::Date) == (typed.kind == ColumnKind::Date);
        let mut numbers =
            Numbers { values: if is_counted { &typed.counts } else { &typed.values }.clone(), invalid: Vec::new() };
        for (row, (value, cell)) in numbers.values.iter_mut().zip(column.cells.iter()).enumerate() {
            if self.is_missing(cell, false) {
                *value = f64::NAN;
            } else if !fits || !(*value as f32).is_finite() {
                *value = f64::NAN;
                numbers.invalid.push(row);
            }
        }
        numbers
    }

    fn durations(&self, column: &Column) -> Result<Numbers> {
        let lead = duration::lead(column.cells.iter(), column.usual_lead.get()).map_err(|row| {
            let name = quoted(&column.name);
            self.refuse(Code::DataAmbiguous, column, row, "may be hours and minutes, or minutes and seconds")
                .help(format!("write all of the column as `1:02:03`, or leave it out with `drop = [{name}]`"))
        })?;
        Ok(self.read_cells(column.cells.iter(), |cell| duration::parse(cell, lead).or((cell == "0").then_some(0.0))))
    }

    /// Returns a column's values if it is of this `kind` and can be read in one way only.
    pub fn numbers_if(&self, column: &Column, kind: ColumnKind) -> Option<Arc<Numbers>> {
        if self.kind(column) == kind && kind != ColumnKind::Category { self.numbers(column, kind).ok() } else { None }
    }

    /// Parses a column as numbers or as dates, once.
    pub fn numbers(&self, column: &Column, kind: ColumnKind) -> Result<Arc<Numbers>> {
        let read = || match &column.typed {
            Some(typed) => Ok(self.typed(column, typed, kind)),
            None if kind == ColumnKind::Date => self.dates(column),
            None if self.has_durations(column) => self.durations(column),
            None => self.plain_numbers(column),
        };
        column.numbers[usize::from(kind == ColumnKind::Date)].get_or_init(|| read().map(Arc::new)).clone()
    }

    /// Picks the better of two readings, if enough cells tell. An error has both, and the rows in which they differ.
    fn either(
        readings: [Numbers; 2],
        is_enough: fn(usize, usize) -> bool,
    ) -> Result<Numbers, ([Numbers; 2], Vec<usize>)> {
        let [first, second] = &readings;
        let differing: Vec<_> =
            (0..first.values.len()).filter(|&row| (first.values[row] - second.values[row]).abs() > 0.0).collect();
        if differing.is_empty() || is_enough(first.invalid.len().abs_diff(second.invalid.len()), differing.len()) {
            return Ok(readings.into_iter().min_by_key(|reading| reading.invalid.len()).expect("there are two"));
        }
        Err((readings, differing))
    }

    fn dates(&self, column: &Column) -> Result<Numbers> {
        let read = |day_first| self.read_cells(self.bare(column), |cell| date::parse(cell, day_first));
        if let Some(day_first) = self.options.day_first {
            return Ok(read(day_first));
        }
        Self::either([read(true), read(false)], |telling, _| telling > 0).or_else(|(_, rows)| {
            column.usual_day_first.get().map(read).ok_or_else(|| {
                self.refuse(Code::DataAmbiguous, column, rows[0], "may have the day first, or the month")
                    .help("give the source `day_first = true` or `day_first = false`")
            })
        })
    }

    fn plain_numbers(&self, column: &Column) -> Result<Numbers> {
        let mut units = column.cells.iter().enumerate().filter_map(|(row, cell)| Some((row, number::unit(cell)?)));
        let first = units.next().map(|(_, unit)| unit);
        if let Some(((row, _), first)) = units.find(|&(_, unit)| Some(unit) != first).zip(first) {
            let reason = format!("has another unit than the {first} above it");
            return Err(self.refuse(Code::DataAmbiguous, column, row, &reason));
        }
        let truth = |cell: &str| self.word(cell)?.parse::<bool>().ok().map(f64::from);
        // Among `3 days` there may be `1 day`, or `2 days 12:00:00`.
        let days = |cell: &str| (self.measure(column) == DAYS).then(|| duration::parse(cell, Lead::Hours)).flatten();
        let read = |mark| {
            self.read_cells(self.bare(column), |cell| {
                number::parse(cell, mark).or_else(|| truth(cell)).or_else(|| days(cell))
            })
        };
        // Without a comma in it, a point can group digits only in a file from a land of decimal commas.
        let has = |mark| column.cells.joined().contains(mark);
        let may_group = || self.separator == Some(';') || self.marks()[1] > 0 || self.usual_decimal == Some(',');
        if self.options.decimal.is_some() || !(has(',') || (has('.') && may_group())) {
            return Ok(read(self.options.decimal.unwrap_or('.')));
        }
        Self::either([read('.'), read(',')], is_enough).or_else(|([with_point, with_comma], rows)| {
            match self.decimal_mark(rows.len()) {
                Some(',') => Ok(with_comma),
                Some(_) => Ok(with_point),
                None => {
                    let reason = format!("may be {} or {}", with_point.values[rows[0]], with_comma.values[rows[0]]);
                    Err(self
                        .refuse(Code::DataAmbiguous, column, rows[0], &reason)
                        .help("give the source `decimal = \".\"` or `decimal = \",\"`"))
                }
            }
        })
    }

    fn marks(&self) -> [usize; 2] {
        let count = |[mark, other]: [char; 2]| {
            let columns = self.columns.iter().filter(|column| column.cells.joined().contains(mark));
            let columns = columns.filter(|column| self.kind(column) == ColumnKind::Number);
            let needs = |cell: &&str| {
                cell.contains(mark) && number::parse(cell, mark).is_some() && number::parse(cell, other).is_none()
            };
            columns.flat_map(|column| self.bare(column)).filter(needs).take(self.len()).count()
        };
        *self.marks.get_or_init(|| [['.', ','], [',', '.']].map(count))
    }

    /// Returns the decimal mark that the unambiguous numbers agree on, if they are enough for so many `open` cells.
    pub fn decimal_mark(&self, open: usize) -> Option<char> {
        match self.marks() {
            _ if self.separator.is_none() => None,
            [0, 0] => self.usual_decimal,
            [telling, 0] => is_enough(telling, open).then_some('.'),
            [0, telling] => is_enough(telling, open).then_some(','),
            _ => None,
        }
    }

    pub fn refuse(&self, code: Code, column: &Column, row: usize, reason: &str) -> Diagnostic {
        let (cell, place) = (quoted(column.cells.get(row)), self.places()(row));
        Diagnostic::error(code, format!("{cell} in the column {}, at {place}, {reason}", quoted(&column.name)))
            .at(&self.file.span)
    }

    /// Returns the words that stand for no value so far. A new list of them must keep these.
    fn blanks(&self) -> &[String] {
        let used = || {
            let mut words = IndexSet::new();
            for column in &self.columns {
                let among_numbers = self.kind(column) != ColumnKind::Category;
                words.extend(
                    column.cells.iter().filter(|cell| !cell.is_empty() && self.is_missing(cell, among_numbers)),
                );
            }
            words.into_iter().map(String::from).collect()
        };
        self.blanks.get_or_init(|| self.options.missing.clone().unwrap_or_else(used))
    }

    pub fn not_values(&self, column: &Column, kind: ColumnKind, invalid: &[usize]) -> Diagnostic {
        let what = if kind == ColumnKind::Date { "is no date" } else { "is no finite number" };
        let mut error = self.refuse(Code::DataFormat, column, invalid[0], what);
        if invalid.len() > 1 {
            error = error.note(format!("so it is with {} of that column", plural(invalid.len() - 1, "more cell")));
        }
        let own = invalid.iter().map(|&row| column.cells.get(row)).collect::<IndexSet<_>>().into_iter().take(OFFERED);
        let missing = Vec::from_iter(own.chain(self.blanks().iter().map(String::as_str)).map(quoted));
        error.help(format!(
            "mend it, or give the source `missing = [{}]` if it stands for no value, or `categories = [{}]` if the column holds categories",
            missing.join(", "),
            quoted(&column.name)
        ))
    }
}
