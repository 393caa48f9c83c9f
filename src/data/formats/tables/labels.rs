//! Reads labels from the columns of a table.

use indexmap::IndexSet;

use super::{Column, ColumnKind, Table, fold};
use crate::data::errors::{file_error, quoted};
use crate::data::formats::spelling::has_a_leading_zero;
use crate::data::formats::{LabelForm, LabelGrids, RawLabels};
use crate::diagnostic::{Code, Diagnostic, Result, plural};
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
    let written = |form| RawLabels { form, span: table.file.span.clone(), place: std::rc::Rc::new(table.places()) };
    if let [column] = columns {
        if column.is_nested && !column.is_list {
            return Err(table.refuse_nested(column));
        } else if let Some(separator) = table.tag_separator(column) {
            check_separator(table, column, separator)?;
            return Ok(written(dense(column.cells.iter().map(|cell| tags_in(table, column, cell)), Task::Multilabel)));
        } else if words_and_tags(table, &column.name, task)?.is_some() {
            let name = |tag| tag_name(&table.options.tag_names, tag).unwrap_or(tag);
            let names = |cell| items(column, cell).into_iter().map(name).collect();
            return Ok(written(dense(column.cells.iter().map(names), Task::Tag)));
        }
    }
    if let Some(column) = columns.iter().find(|column| column.is_nested) {
        let help = format!(
            "write `label = tags({:?})` for several classes, or name the `text` whose words these tag",
            column.name
        );
        return Err(if column.is_list { table.refuse_nested(column).help(help) } else { table.refuse_nested(column) });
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
    Ok(written(form))
}

/// Returns the column of the text and that of the `label`, if the latter has a tag for each word.
pub fn words_and_tags<'t>(
    table: &'t Table,
    label: &str,
    task: Option<Task>,
) -> Result<Option<(&'t Column, &'t Column)>> {
    let Ok(tags) = table.column(label) else { return Ok(None) };
    match &table.options.text {
        _ if table.tag_separator(tags).is_some() => Ok(None),
        Some(text) if task == Some(Task::Tag) || (tags.is_list && task.is_none()) => {
            Ok(Some((table.column(text)?, tags)))
        }
        None if task == Some(Task::Tag) => {
            let error =
                Diagnostic::error(Code::Argument, "the task `tag` needs the column of the words").at(&table.file.span);
            Err(error.help("name it: `text = \"words\"`"))
        }
        _ => Ok(None),
    }
}

fn items<'c>(column: &Column, cell: &'c str) -> Vec<&'c str> {
    match column.is_list {
        true => cell.split_terminator(Column::BETWEEN_ITEMS).collect(),
        false => cell.split_whitespace().collect(),
    }
}

/// Yields each row that does not have one tag for each of its words, with what is wrong.
pub fn mistagged<'t>(words: &'t Column, tags: &'t Column) -> impl Iterator<Item = (usize, String)> {
    words.cells.iter().zip(tags.cells.iter()).enumerate().filter_map(|(row, (text, cell))| {
        let (words, own) = (text.split_whitespace().count(), items(tags, cell));
        let count = own.iter().filter(|tag| !tag.is_empty()).count();
        (words != count || words != own.len() || words == 0)
            .then(|| (row, format!("has {} and {}", plural(words, "word"), plural(count, "tag"))))
    })
}

fn tag_name<'n>(names: &'n [String], tag: &str) -> Option<&'n str> {
    names.get(tag.parse::<usize>().ok()?).map(String::as_str)
}

/// Numbers do not say which tags make up an entity, and `f1` would silently be another metric.
pub fn check_numbered_tags(table: &Table, column: &Column) -> Result<()> {
    let (names, mut all) = (&table.options.tag_names, column.cells.iter().flat_map(|cell| items(column, cell)));
    let is_listed = table.options.categories.iter().any(|name| fold(name) == fold(&column.name));
    let (reason, help) = match &names[..] {
        [] if !is_listed && all.all(|tag| tag.parse::<i64>().is_ok()) => (
            format!("has numbers as the tags in {}, which do not say whether they mark entities", quoted(&column.name)),
            format!(
                "name them in order, as in `tag_names = [\"O\", \"B-PER\", \"I-PER\"]`, or write `categories = [{:?}]` if each word is scored alone",
                column.name
            ),
        ),
        [_, ..]
            if let Some(tag) =
                all.find(|tag| !tag.is_empty() && !tag.starts_with('-') && tag_name(names, tag).is_none()) =>
        {
            (
                format!("has the tag {}", quoted(tag)),
                format!("`tag_names` names the numbers from 0 to {}", names.len() - 1),
            )
        }
        _ => return Ok(()),
    };
    Err(file_error(Code::DataAmbiguous, &table.file, reason).help(help))
}

/// Returns the tags in a cell of a column that the spec reads with `tags`. Any other column has one.
pub fn tags_in<'c>(table: &Table, column: &Column, cell: &'c str) -> Vec<&'c str> {
    let Some(separator) = table.tag_separator(column) else { return vec![cell] };
    let cell = table.word(cell).unwrap_or_default();
    // pandas writes a list as Python does, and an array as NumPy does.
    let Some(mut list) = cell.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).filter(|_| !column.is_list)
    else {
        return cell.split(separator).map(str::trim).filter(|tag| !tag.is_empty()).collect();
    };
    if !list.trim_start().starts_with(['\'', '"']) {
        return list
            .split(if list.contains(',') { ',' } else { ' ' })
            .map(str::trim)
            .filter(|tag| !tag.is_empty())
            .collect();
    }
    let mut tags = Vec::new();
    while let Some(start) = list.find(['\'', '"'])
        && let Some((tag, rest)) = list[start + 1..].split_once(&list[start..=start])
    {
        tags.extend(Some(tag.trim()).filter(|tag| !tag.is_empty()));
        list = rest;
    }
    tags
}

/// Refuses tags that still hold one of the marks that usually separate them.
fn check_separator(table: &Table, column: &Column, separator: &str) -> Result<()> {
    const ROWS_ONE_IN: usize = 50;
    let cells = || column.cells.iter().filter(|cell| !column.is_list && !cell.starts_with('['));
    // Between other separators, a tag may well have a comma.
    if separator != " " && cells().any(|cell| cell.contains(separator)) {
        return Ok(());
    }
    let has = |mark: char| cells().filter(move |cell| cell.split(separator).any(|tag| tag.contains(mark)));
    let Some(mark) = ['|', ';', ','].into_iter().find(|&mark| has(mark).count() * ROWS_ONE_IN > table.len()) else {
        return Ok(());
    };
    let reason =
        format!("has tags such as {}, which {separator:?} does not part", quoted(has(mark).next().unwrap_or_default()));
    let help = format!("write `tags({:?}, separator = \"{mark}\")`", column.name);
    Err(file_error(Code::DataAmbiguous, &table.file, reason).help(help))
}

/// Makes labels of the words that each sample has. As a tag, a negative number such as -100 is ignored.
fn dense<'c>(samples: impl Iterator<Item = Vec<&'c str>>, task: Task) -> LabelForm {
    let (mut grids, mut known) = (LabelGrids::default(), IndexSet::new());
    for words in samples {
        let is_ignored = |word: &str| task == Task::Tag && word.parse::<i64>().is_ok_and(|number| number < 0);
        let index = |word| (!is_ignored(word)).then(|| known.insert_full(word).0 as u32);
        grids.push_sequence(&Vec::from_iter(words.into_iter().map(index)));
    }
    LabelForm::Dense { grids: grids.into(), classes: LabelForm::of_texts(known.into_iter().collect()).into(), task }
}
