//! Tabular data. A reader gives cells and labels; a [`TableEncoder`], fitted on the training split, makes samples.

mod column;
mod column_format;
mod csv;
mod date;
mod duration;
mod encoder;
mod header;
mod imputer;
mod index;
mod labels;
mod lints;
mod markup;
mod number;
mod parquet;
mod records;
mod table;
mod values;

pub use column::{Column, ColumnKind, ColumnRole, Numbers};
pub use csv::read_rows;
pub use encoder::{Features, Rows, TableEncoder, is_prose};
pub use header::{FIRST_ROWS, usual_width};
pub use imputer::Imputer;
pub use labels::labels;
pub use records::{Dialect, Records, clean};
pub use table::{FEW_ROWS, Table, fold};

use super::{Contents, Inputs, LabelForm, ReadContext};
use crate::data::errors::{self, SampleKind, quoted};
use crate::data::files::{self, NamedFile};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{DataFile, Located, PerHead, TableFormat, TableOptions, Task};

/// A last row that starts with one of these words is a sheet's row of totals.
const SUMMARIES: [&str; 8] = ["total", "totals", "grandtotal", "sum", "summe", "gesamt", "average", "mean"];

pub fn read(
    reader: &ReadContext,
    format: TableFormat,
    file: &Located<DataFile>,
    label: &PerHead<Vec<String>>,
    options: &TableOptions,
) -> Result<Contents> {
    let (mut table, mut errors) = match format {
        TableFormat::Csv => {
            let file = reader.obtain(file)?;
            csv::read(&file, &files::text::read(&file, options.encoding)?, &label.first()[0], options)?
        }
        TableFormat::Parquet => (parquet::read(&parquet::find_parts(file, reader.observer)?, options)?, Vec::new()),
    };
    let names = Vec::from_iter(label.values().flatten());
    let mut remarks = index::set_aside(&mut table, &names);
    treat_coded_labels_as_numbers(&mut table, &names);
    table.usual_decimal = reader.options.usual_decimal;

    let (mut keeps, place) = (vec![true; table.len()], table.places());
    if let Some(row) = summary_row(&table) {
        keeps[row] = false;
        let message = format!("{} looks like a row of totals, and is passed over", place(row));
        remarks.push(Diagnostic::warning(Code::PassedOver, message).at(&file.span));
    }
    for name in names {
        let column = table.column(name)?;
        if column.classes().is_some() && column.cells.joined().is_empty() {
            let reason =
                format!("has no labels: its {} is -1 in every row, which stands for none", quoted(&column.name));
            let help = "hold out a part of the labelled rows instead, as with `test = 0.2`; `exp predict` takes rows without labels";
            return Err(errors::malformed(&table.file, reason).help(help));
        }
        let among_numbers = table.kind(column) == ColumnKind::Number;
        for (row, cell) in column.cells.iter().enumerate().filter(|(_, cell)| table.is_missing(cell, among_numbers)) {
            if std::mem::take(&mut keeps[row]) {
                let has = if cell.is_empty() && column.classes().is_some() {
                    "-1, which stands for no label,".into()
                } else if cell.is_empty() {
                    "nothing".into()
                } else {
                    format!("{}, which is no value unless the source has `missing = []`,", quoted(cell))
                };
                errors.push(format!("{} has {has} as its {}", place(row), quoted(&column.name)));
            }
        }
    }
    if keeps.contains(&false) {
        table.keep_rows(&keeps);
    }
    remarks.extend(errors::report_unreadable(&errors, SampleKind::Row, table.len(), reader.options.skip, &file.span)?);

    remarks.extend(
        options.header.as_ref().and_then(|_| lints::mistaken_header(&table, table.column(&label.first()[0]).ok()?)),
    );
    let labels = label.try_map(|head, names| {
        let columns = names.iter().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
        let task = reader.options.task(head);
        let mut written = labels(&table, &columns, task)?;
        if let [column] = columns[..]
            && let Some(classes) = column.classes().filter(|_| task != Some(Task::Regress))
        {
            let ids = table.numbers(column, ColumnKind::Number)?.values.iter().map(|&id| id as u32).collect();
            written.form = LabelForm::named(ids, classes.into());
        }
        Ok(written)
    })?;
    Ok(Contents { inputs: Inputs::Table(table.into()), labels, skipped: errors.len(), remarks, list: None })
}

pub fn is_parquet(file: &NamedFile) -> Result<bool> {
    let start = files::open(file).and_then(|opened| files::read_all(std::io::Read::take(opened, 4)));
    Ok(start.map_err(|error| errors::unreadable(file, &error))? == b"PAR1")
}

/// Reads a table that has the column `feature` and perhaps not the `labels`: CSV from its `text`, or else Parquet.
/// Also returns what is wrong with each row that is left out.
pub fn unlabelled(
    file: &NamedFile,
    text: Option<&str>,
    feature: &str,
    labels: &[&String],
    options: &TableOptions,
) -> Result<(Table, Vec<String>)> {
    let with = |header| csv::read(file, text.unwrap_or_default(), feature, &TableOptions { header, ..options.clone() });
    let (mut table, errors) = match &options.header {
        _ if text.is_none() => (parquet::read(&parquet::PartFiles::of_path(file)?, options)?, Vec::new()),
        None => with(None)?,
        // The training's file had no header. This one may, and it may lack the labels.
        Some(names) => with(None)
            .or_else(|_| with(Some(names.iter().filter(|name| !labels.contains(name)).cloned().collect())))
            .or_else(|_| with(Some(names.clone())))?,
    };
    index::set_aside(&mut table, labels);
    Ok((table, errors))
}

/// Labels that look like numbers are ordered as numbers, as in CSV, also if they were typed as text or as categories.
fn treat_coded_labels_as_numbers(table: &mut Table, labels: &[&String]) {
    let is_label = |column: &&mut Column| labels.iter().any(|label| fold(label) == fold(&column.name));
    for column in table.columns.iter_mut().filter(is_label) {
        column.is_coded &= parquet::has_leading_zeros(&column.cells);
    }
}

fn summary_row(table: &Table) -> Option<usize> {
    let last = table.len().checked_sub(1).filter(|&last| last > 0)?;
    let starts_a_summary = |columns: &[Column]| {
        let Some(Column { cells, .. }) = columns.iter().find(|column| !column.cells.get(last).is_empty()) else {
            return false;
        };
        let is_summary = SUMMARIES.contains(&fold(cells.get(last)).trim_end_matches(':'));
        is_summary && cells.iter().filter(|&cell| cell == cells.get(last)).count() == 1
    };
    (starts_a_summary(&table.index) || starts_a_summary(&table.columns)).then_some(last)
}
