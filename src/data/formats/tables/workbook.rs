//! Reads a sheet of a workbook. Its cells are written out as CSV, so a title, a header and totals are found as there.

use std::io::Cursor;

use calamine::{Data, Dimensions, Range, Reader, SheetType, SheetVisible, Sheets};

use super::{FIRST_ROWS, Table, csv, fold};
use crate::data::errors::{file_error, malformed, quoted, quoted_list, unreadable};
use crate::data::files::{self, NamedFile};
use crate::data::formats::guard::guarded;
use crate::diagnostic::{Code, Result};
use crate::spec::TableOptions;

/// `label` is a column that the table must have.
pub fn read(file: &NamedFile, label: &str, options: &TableOptions) -> Result<(Table, Vec<String>)> {
    let bytes = files::open(file).and_then(files::read_all).map_err(|error| unreadable(file, &error))?;
    let damaged = |cause: String| {
        let error = malformed(file, format!("cannot be read as a workbook: {cause}"));
        error.help("`excel` reads xlsx, xlsb, xls and ods without a password, and `csv` reads text")
    };
    let open = || calamine::open_workbook_auto_from_rs(Cursor::new(&bytes[..])).map_err(|error| error.to_string());
    let mut workbook = guarded(open).map_err(damaged)?;
    let sheets =
        Vec::from_iter(workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned());
    let names = || sheets.iter().map(|sheet| &*sheet.name);
    let mut candidates = Vec::new();
    for sheet in &sheets {
        if options.sheet.as_ref().map_or(sheet.visible == SheetVisible::Visible, |name| fold(name) == fold(&sheet.name))
        {
            let cells = guarded(|| workbook.worksheet_range(&sheet.name).map_err(|error| error.to_string()))
                .map_err(damaged)?;
            candidates.extend((!cells.is_empty()).then_some((&*sheet.name, cells)));
        }
    }
    let has_the_label = |cells: &Range<Data>| {
        cells
            .rows()
            .take(FIRST_ROWS)
            .flatten()
            .any(|cell| matches!(cell, Data::String(name) if fold(name) == fold(label)))
    };
    if candidates.iter().any(|(_, cells)| has_the_label(cells)) {
        candidates.retain(|(_, cells)| has_the_label(cells));
    } else if options.header.is_none() {
        // The error then lists the columns of the likeliest sheet.
        candidates = Vec::from_iter(candidates.into_iter().max_by_key(|(_, cells)| cells.height()));
    }
    let (name, cells) = match (&candidates[..], &options.sheet) {
        ([only], _) => only,
        ([], Some(name)) => {
            let error = malformed(file, format!("has no sheet {} with anything in it", quoted(name)));
            return Err(error.note(format!("it has {}", quoted_list(names()))).suggest(name, names()));
        }
        ([], None) => return Err(malformed(file, "is empty")),
        (several, _) => {
            return Err(file_error(Code::DataAmbiguous, file, "has several sheets that could be the table")
                .note(format!("they are {}", quoted_list(several.iter().map(|(name, _)| name))))
                .help(format!("name one, as in `sheet = {:?}`", several[0].0)));
        }
    };

    // A program that writes formulas may leave them to the spreadsheet to work out.
    let formulas = guarded(|| workbook.worksheet_formula(name).map_err(|error| error.to_string())).unwrap_or_default();
    let (top, left) = formulas.start().unwrap_or_default();
    let mut places = formulas.used_cells().map(|(row, column, _)| (top + row as u32, left + column as u32));
    let lacks_a_value = |place: &(u32, u32)| cells.get_value(*place).is_none_or(|cell| *cell == Data::Empty);
    if places.clone().all(|place| lacks_a_value(&place))
        && let Some((row, _)) = places.next()
    {
        let reason =
            format!("has formulas without their values, the first in row {} of the sheet {}", row + 1, quoted(name));
        return Err(malformed(file, reason).help("open it in a spreadsheet, and save it"));
    }

    let merged = guarded(|| match &mut workbook {
        Sheets::Xlsx(own) => own.merge_cells_by_sheet_name(name).map_err(|error| error.to_string()),
        Sheets::Xls(own) => own.merge_cells_by_sheet_name(name).map_err(|error| error.to_string()),
        _ => Ok(Vec::new()),
    });
    let cells = &with_merged(cells.clone(), &merged.map_err(damaged)?);
    let options = TableOptions { quotes: Some(true), ..options.clone() };
    let (mut table, errors) = csv::read(file, &as_csv(cells, options.decimal.unwrap_or('.')), label, &options)?;
    table.unit = "row";
    Ok((table, errors))
}

/// A cell that is merged over several rows of one column stands for each of them, as in an index that pandas has written.
fn with_merged(mut cells: Range<Data>, merged: &[Dimensions]) -> Range<Data> {
    let last_row = cells.end().map_or(0, |(row, _)| row);
    for &Dimensions { start, end } in merged.iter().filter(|area| area.start.1 == area.end.1) {
        if let Some(value) = cells.get_value(start).cloned() {
            (start.0..=end.0.min(last_row)).for_each(|row| cells.set_value((row, start.1), value.clone()));
        }
    }
    cells
}

/// Each row of the sheet becomes the line of its number.
fn as_csv(cells: &Range<Data>, decimal: char) -> String {
    let mut text = "\n".repeat(cells.start().map_or(0, |(row, _)| row as usize));
    let field = |cell: &Data| format!("\"{}\"", shown(cell, decimal).replace('"', "\"\"").replace(['\n', '\r'], " "));
    for row in cells.rows() {
        text += &(Vec::from_iter(row.iter().map(field)).join(",") + "\n");
    }
    text
}

fn shown(cell: &Data, decimal: char) -> String {
    let clock = |days: f64| {
        let (seconds, sign) = ((days.abs() * 86_400_000.0).round() / 1000.0, if days < 0.0 { "-" } else { "" });
        format!("{sign}{}:{:02}:{:06.3}", (seconds / 3600.0).floor(), (seconds / 60.0).floor() % 60.0, seconds % 60.0)
    };
    match cell {
        Data::Float(number) => number.to_string().replace('.', &decimal.to_string()),
        Data::DateTime(own) if own.is_duration() || own.as_f64() < 1.0 => clock(own.as_f64()),
        Data::DateTime(own) => own.as_datetime().map_or_else(|| cell.to_string(), |date| date.to_string()),
        other => other.to_string(),
    }
}
