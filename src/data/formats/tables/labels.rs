//! Reads labels from the columns of a table.

use super::{Column, ColumnKind, Table, fold};
use crate::data::formats::spelling::has_a_leading_zero;
use crate::data::formats::{LabelForm, RawLabels};
use crate::diagnostic::{Code, Result};
use crate::spec::Task;

/// Reads the labels in these `columns`, in which no cell is missing.
pub fn labels(table: &Table, columns: &[&Column], task: Option<Task>) -> Result<RawLabels> {
    let as_numbers = |column: &&Column| {
        let kind = if table.kind(column) == ColumnKind::Date { ColumnKind::Date } else { ColumnKind::Number };
        let numbers = table.numbers(column, kind)?;
        match numbers.values.iter().position(|value| value.is_nan()) {
            Some(row) => Err(table
                .refuse(Code::DataFormat, column, row, "is no finite number")
                .help("if the labels are classes, give the dataset `task = classify`")),
            None => Ok(numbers),
        }
    };
    if let Some(column) = columns.iter().find(|column| column.is_nested) {
        return Err(table.refuse_nested(column));
    }
    let is_words = |column: &Column| {
        let is_listed = table.options.categories.iter().any(|name| fold(name) == fold(&column.name));
        is_listed
            || (task != Some(Task::Regress) && column.cells.iter().any(has_a_leading_zero))
            || (task != Some(Task::Regress) && table.kind(column) != ColumnKind::Number)
            || (task == Some(Task::Classify)
                && !as_numbers(&column).is_ok_and(|numbers| numbers.values.iter().all(|value| value.fract() == 0.0)))
    };
    let form = match columns {
        [column] if is_words(column) => {
            LabelForm::Words(column.cells.iter().map(|cell| table.word(cell).unwrap_or(cell)).collect())
        }
        _ => {
            let numbers = columns.iter().map(as_numbers).collect::<Result<Vec<_>>>()?;
            let values: Vec<_> =
                (0..table.len()).flat_map(|row| numbers.iter().map(move |column| column.values[row])).collect();
            let (width, names) = (columns.len(), columns.iter().map(|column| column.name.clone()).collect());
            let classes = LabelForm::one_hot(width, &values, names).filter(|_| task == Some(Task::Classify));
            classes.unwrap_or(LabelForm::Numbers { width, values })
        }
    };
    Ok(RawLabels { form, span: table.file.span.clone(), place: std::rc::Rc::new(table.places()) })
}
