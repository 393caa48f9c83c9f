//! Tabular data. A reader gives cells and labels; a [`TableEncoder`], fitted on the training split, makes samples.

mod column;
mod column_format;
mod conll;
mod csv;
mod date;
mod duration;
mod encoder;
mod header;
mod index;
mod jsonl;
mod labels;
mod lints;
mod markup;
mod number;
mod parquet;
mod records;
pub mod series;
mod table;
mod values;
mod workbook;

pub use column::{Column, ColumnKind, ColumnRole, Numbers};
pub use csv::read_rows;
pub use encoder::{Features, Rows, TableEncoder, is_prose};
pub use header::{FIRST_ROWS, usual_width};
pub use labels::{labels, tags_in};
pub use parquet::images::EmbeddedImages;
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
    let names = Vec::from_iter(label.values().flatten());
    let (mut table, mut errors) = match format {
        TableFormat::Parquet => {
            (parquet::read(&parquet::find_parts(file, reader.observer)?, &names, options)?, Vec::new())
        }
        TableFormat::Excel => workbook::read(&reader.obtain(file)?, &label.first()[0], options)?,
        _ => {
            let file = reader.obtain(file)?;
            of_text(format, &file, &files::text::read(&file, options.encoding)?, &label.first()[0], options)?
        }
    };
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
        if table.tag_separator(column).is_some() || (column.is_list && options.text.is_some()) {
            continue;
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
    if let Some((words, tags)) = labels::words_and_tags(&table, &label.first()[0], reader.options.task(None))? {
        if format != TableFormat::Conll {
            labels::check_numbered_tags(&table, tags)?;
        }
        for (row, reason) in labels::mistagged(words, tags) {
            errors.extend(std::mem::take(&mut keeps[row]).then(|| format!("{} {reason}", place(row))));
        }
    }
    if keeps.contains(&false) {
        table.keep_rows(&keeps);
    }
    remarks.extend(errors::report_unreadable(&errors, SampleKind::Row, table.len(), reader.options.skip, &file.span)?);

    remarks.extend(
        options.header.as_ref().and_then(|_| lints::mistaken_header(&table, table.column(&label.first()[0]).ok()?)),
    );
    let (mut stretches, mut step) = (Vec::new(), None);
    if let Some(series) = &reader.options.series {
        (stretches, step) = series::arrange(&mut table, series, reader.options.usual_step, &mut remarks)?;
        series::check_windows(&table, series, &stretches, &mut remarks)?;
    }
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
    Ok(Contents {
        skipped: errors.len(),
        remarks,
        stretches,
        step,
        ..Contents::new(Inputs::Table(table.into()), labels)
    })
}

/// Reads a table in a `format` that is text. `column` is one that it must have.
fn of_text(
    format: TableFormat,
    file: &NamedFile,
    text: &str,
    column: &str,
    options: &TableOptions,
) -> Result<(Table, Vec<String>)> {
    match format {
        TableFormat::JsonLines => jsonl::read(file, text, options),
        TableFormat::Conll => conll::read(file, text, options),
        _ => csv::read(file, text, column, options),
    }
}

/// Tells a Parquet file and a workbook by how they start. Anything else is taken for text.
pub fn binary_format(file: &NamedFile) -> Result<Option<TableFormat>> {
    let start = files::open(file).and_then(|opened| files::read_all(std::io::Read::take(opened, 4)));
    Ok(match &start.map_err(|error| errors::unreadable(file, &error))?[..] {
        b"PAR1" => Some(TableFormat::Parquet),
        b"PK\x03\x04" | b"\xd0\xcf\x11\xe0" => Some(TableFormat::Excel),
        _ => None,
    })
}

/// Reads a table that has the column `feature` and perhaps not the `labels`: from its `text`, or else from a file of a
/// [binary format](binary_format). Training's had the `usual` format. Also returns what is wrong with each row that is left out.
pub fn unlabelled(
    file: &NamedFile,
    text: Option<&str>,
    usual: TableFormat,
    feature: &str,
    labels: &[&String],
    options: &TableOptions,
) -> Result<(Table, Vec<String>)> {
    let format = match text {
        Some(text) if text.trim_start().trim_start_matches('[').trim_start().starts_with('{') => TableFormat::JsonLines,
        Some(_) if usual == TableFormat::Conll && !file.to_string_lossy().ends_with(".csv") => usual,
        Some(_) if options.text.is_some() && file.to_string_lossy().contains(".conll") => TableFormat::Conll,
        Some(_) => TableFormat::Csv,
        None => binary_format(file)?.unwrap_or(TableFormat::Parquet),
    };
    let with = |header| {
        let options = TableOptions { header, ..options.clone() };
        match text {
            Some(text) => of_text(format, file, text, feature, &options),
            // This workbook need not have the sheet that training read.
            None => workbook::read(file, feature, &options)
                .or_else(|_| workbook::read(file, feature, &TableOptions { sheet: None, ..options })),
        }
    };
    let (mut table, errors) = match &options.header {
        _ if format == TableFormat::Parquet => {
            (parquet::read(&parquet::PartFiles::of_path(file)?, &[], options)?, Vec::new())
        }
        None => with(None)?,
        // The training's file had no header. This one may, and it may lack the labels.
        Some(names) => with(None)
            .or_else(|_| with(Some(names.iter().filter(|name| !labels.contains(name)).cloned().collect())))
            .or_else(|_| with(Some(names.clone())))?,
    };
    index::set_aside(&mut table, labels);
    Ok((table, errors))
}

/// Reads the images in a Parquet file that need not have labels.
pub fn unlabelled_images(reader: &ReadContext, file: &NamedFile) -> Result<EmbeddedImages> {
    let table = parquet::read(&parquet::PartFiles::of_path(file)?, &[], &TableOptions::default())?;
    match Vec::from_iter(table.columns.iter().filter(|column| column.has_images))[..] {
        [column] => EmbeddedImages::unpack(reader, &file.clone().map(DataFile::Local), &column.name),
        _ => Err(errors::malformed(file, "does not have exactly one column of images")),
    }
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
