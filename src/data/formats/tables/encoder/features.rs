//! Feature selection: an id, or a column that leaks the label, is never a feature unless `features` lists it.

use std::collections::{HashMap, HashSet};

use super::identity::is_prose;
use crate::data::errors::{malformed, quoted};
use crate::data::formats::draws_from_train;
use crate::data::formats::tables::{Column, ColumnKind, ColumnRole, FEW_ROWS, Table, fold, tags_in};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::spec::{Columns, Dataset, Shape};

/// A copy of the label may differ from it in one row of so many.
const SLIPS_ONE_IN: usize = 100;
/// With more classes than this, only columns that begin with the label's name are suspected of marking a class.
const MOST_BARE_CLASSES: usize = 100;

/// The features are the columns of a table that a model gets.
pub struct Features {
    /// The names are in the order of a sample's values.
    pub names: Vec<String>,
    /// Says whether the one column is read as tokens.
    pub is_text: bool,
    /// Says whether each word of that text has a tag.
    pub is_tagged: bool,
    /// The shape of each column that is an input of `pictures`.
    pub pictures: Vec<Shape>,
    pub remarks: Vec<Diagnostic>,
}

/// Returns a key that sorts names as people count: `x2` before `x10`.
fn natural_sort_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let part = |part: &[u8]| (if part[0].is_ascii_digit() { part.len() } else { usize::MAX }, part.to_vec());
    fold(name).as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(part).collect()
}

fn is_among(column: &Column, others: &[&Column]) -> bool {
    others.iter().any(|&other| std::ptr::eq(column, other))
}

/// Formats names as a list in a spec.
pub fn list<'n>(names: impl IntoIterator<Item = &'n String>) -> String {
    format!("[{}]", Vec::from_iter(names.into_iter().map(|name| format!("{name:?}"))).join(", "))
}

/// Writes the setting that leaves these columns out, besides what the dataset leaves out already.
pub fn line_to_drop(dataset: &Dataset, names: &[&String]) -> String {
    match &dataset.columns {
        Some(Columns::Only(own)) => {
            format!("features = {}", list(own.iter().filter(|own| names.iter().all(|name| fold(name) != fold(own)))))
        }
        Some(Columns::AllBut(own)) => format!("drop = {}", list(own.iter().chain(names.iter().copied()))),
        Some(Columns::Inputs(_)) => format!("features = inputs(… = ids({:?}), …)", names[0]),
        None => format!("drop = {}", list(names.iter().copied())),
    }
}

impl Features {
    /// Takes the columns that `features` lists, or else all but the labels, sorted so the file's order does not matter.
    pub fn choose(table: &Table, labels: &[&str], dataset: &Dataset) -> Result<Self> {
        let labels = labels.iter().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
        let (options, span, mut remarks) = (&table.options, &table.file.span, Vec::new());
        let mut columns = candidates(table, &labels, dataset)?;
        let asks_for_tokens = options.context.is_some() || options.tokenizer.is_some();
        let is_text = |columns: &[&Column]| match columns {
            [lone] if dataset.window.is_none() && dataset.named_inputs().is_empty() => {
                options.text.is_some() || asks_for_tokens || (options.categories.is_empty() && is_prose(table, lone))
            }
            _ => false,
        };
        if !is_text(&columns) && matches!(dataset.columns, None | Some(Columns::AllBut(_))) {
            let all = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
            let mut ids = Vec::from_iter(columns.extract_if(.., |column| ColumnRole::of(table, column).is_unique()));
            if columns.is_empty() {
                // Short texts all differ, as names do.
                columns.extend(ids.extract_if(.., |column| is_text(&[column])).take(1));
            }
            for id in &ids {
                let counts_rows = ColumnRole::of(table, id) == ColumnRole::RowCounter;
                let what = if counts_rows { "counts the rows" } else { "is a unique id" };
                let message = format!("the column {} {what}, so it is left out", quoted(&id.name));
                remarks.push(Diagnostic::new(Severity::Note, Code::Column, message).at(span));
            }
            if columns.is_empty() && !ids.is_empty() && dataset.window.is_none() {
                let error = malformed(&table.file, "has no column to learn from besides the label, counters and ids");
                return Err(
                    error.help(format!("if they measure something, give the dataset `features = {}`", list(&all)))
                );
            } else if !is_text(&columns) && dataset.window.is_none() {
                // A window has only the past, which gives nothing away.
                refuse_leaks(table, &columns, &labels, dataset)?;
            }
        }
        if dataset.window.is_some() {
            let dropped = if let Some(Columns::AllBut(names)) = &dataset.columns { &names[..] } else { &[] };
            columns.retain(|column| !is_among(column, &labels));
            columns.extend(labels.iter().filter(|label| dropped.iter().all(|name| fold(name) != fold(&label.name))));
        }
        remarks.extend(lint_random_split(table, &columns, dataset));
        if asks_for_tokens && columns.len() != 1 {
            let message = "`context` and `tokenizer` are for a column of text, and none is named";
            return Err(Diagnostic::error(Code::Argument, message).at(span).help("name it: `text = \"review\"`"));
        }
        let names = columns.iter().map(|column| column.name.clone()).collect();
        Ok(Self { is_text: is_text(&columns), is_tagged: false, pictures: Vec::new(), names, remarks })
    }
}

/// Warns of a table that is split at random, though its rows seem to belong together or to follow each other.
fn lint_random_split(table: &Table, features: &[&Column], dataset: &Dataset) -> Option<Diagnostic> {
    if !draws_from_train(dataset) || dataset.sets_group || dataset.time.is_some() || table.len() < FEW_ROWS {
        return None;
    }
    // pandas keeps a row's index for all rows that are made from it.
    if let [index] = &table.index[..]
        && 2 * index.cells.iter().zip(index.cells.iter().skip(1)).filter(|(cell, next)| cell == next).count()
            >= table.len()
        && index.distinct().len() >= FEW_ROWS
    {
        let message = "rows share their index, as those of one patient or one original do, and are split at random";
        let help = format!("give the dataset `group = {:?}` to keep them together, or `group = none`", index.name);
        return Some(Diagnostic::warning(Code::Leak, message).at(&table.file.span).help(help));
    }
    let rises = |column: &&&Column| {
        let dates = table.numbers_if(column, ColumnKind::Date);
        dates.is_some_and(|dates| dates.values.is_sorted() && dates.values.first() < dates.values.last())
    };
    let date = features.iter().chain(&Vec::from_iter(&table.index)).find(rises).map(|column| column.name.clone())?;
    let message = format!("the rows are in the order of {}, and are split at random", quoted(&date));
    let help = format!("to forecast, give the dataset `time = {date:?}`, which holds out the latest rows");
    Some(Diagnostic::new(Severity::Note, Code::Leak, message).at(&table.file.span).help(help))
}

/// Returns the columns that the spec leaves as features.
fn candidates<'t>(table: &'t Table, labels: &[&Column], dataset: &Dataset) -> Result<Vec<&'t Column>> {
    let named = |names: &[String]| names.iter().map(|name| table.column(name)).collect::<Result<Vec<_>>>();
    let refuse = |message: String| Err(Diagnostic::error(Code::DataMismatch, message).at(&table.file.span));
    let group = Vec::from_iter(dataset.group_column().map(|name| table.column(name)).transpose()?);
    let features = match (&dataset.columns, &table.options.text) {
        (Some(Columns::Only(names)), Some(text)) if names.iter().any(|name| fold(name) != fold(text)) => {
            let text = quoted(text);
            return refuse(format!("a sample is the tokens of {text}, so `features` can list no other column"));
        }
        (Some(Columns::AllBut(names)), Some(text)) if is_among(table.column(text)?, &named(names)?) => {
            return refuse(format!("{} is the `text`, so it cannot be dropped", quoted(text)));
        }
        (_, Some(text)) => vec![table.column(text)?],
        (Some(Columns::Only(names)), _) => named(names)?,
        (Some(Columns::Inputs(all)), _) => {
            named(&Vec::from_iter(all.iter().flat_map(|(_, input)| input.names()).cloned()))?
        }
        (chosen, _) => {
            let mut others = if let Some(Columns::AllBut(names)) = chosen { named(names)? } else { Vec::new() };
            others.extend(dataset.time.as_ref().map(|name| table.column(name)).transpose()?);
            others.extend(labels.iter().chain(&group));
            let mut rest = Vec::from_iter(table.columns.iter().filter(|column| !is_among(column, &others)));
            rest.sort_by_cached_key(|column| natural_sort_key(&column.name));
            let mut twins = rest.windows(2).filter(|pair| pair[0].name == pair[1].name);
            twins.next().map(|pair| table.column(&pair[0].name)).transpose()?;
            rest
        }
    };
    let is_a_label = |column| dataset.window.is_none() && is_among(column, labels);
    match features.iter().find(|column| column.is_nested || is_a_label(column) || is_among(column, &group)) {
        Some(column) if column.is_nested => Err(table
            .refuse_nested(column)
            .help(format!("leave it out with `{}`", line_to_drop(dataset, &[&column.name])))),
        Some(column) => {
            let role = if is_among(column, labels) { "label" } else { "group" };
            refuse(format!("{} is the {role}, so it cannot be a feature too", quoted(&column.name)))
        }
        None => Ok(features),
    }
}

/// Makes one error of all `columns` that are repeated ids or copies of a label, and offers settings that fix all.
fn refuse_leaks(table: &Table, columns: &[&Column], labels: &[&Column], dataset: &Dataset) -> Result<()> {
    let (mut ids, mut leaks, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for column in columns.iter().filter(|_| table.len() >= FEW_ROWS) {
        let name = quoted(&column.name);
        if let Some(label) = labels.iter().find(|label| gives_away(table, column, label)) {
            let label = quoted(&label.name);
            errors.push(format!("the column {name} equals the label {label}, so the model would only have to copy it"));
        } else if let Some(label) = labels.iter().find(|label| marks_a_class(table, column, label)) {
            let label = quoted(&label.name);
            errors.push(format!("the column {name} marks a class of the label {label}, and so gives it away"));
        } else if ColumnRole::of(table, column) == ColumnRole::RepeatedId {
            errors.push(format!(
                "the column {name} is an id that repeats, so the model could know the rows of one id by heart"
            ));
            ids.push(*column);
        } else {
            continue;
        }
        leaks.push(&column.name);
    }
    let Some((first, others)) = errors.split_first() else { return Ok(()) };

    let mut answers = Vec::new();
    // The id with the most values is the likeliest to name a person.
    if let Some(group) = ids.iter().max_by_key(|id| id.distinct().len()).filter(|_| dataset.group.is_none()) {
        let rest = Vec::from_iter(leaks.iter().copied().filter(|&name| *name != group.name));
        let drop = if rest.is_empty() { String::new() } else { format!(", {}", line_to_drop(dataset, &rest)) };
        answers.push(format!("`group = {:?}{drop}` to keep the rows of each id on one side of a split", group.name));
    }
    let when =
        if ids.is_empty() { "to do without" } else { "if the rows of one id have no more in common than others" };
    answers.push(format!("`{}` {when}", line_to_drop(dataset, &leaks)));
    let instead = if dataset.columns.is_some() { ", in place of `drop`," } else { "" };
    answers
        .push(format!("`features = {}`{instead} to learn from all", list(columns.iter().map(|column| &column.name))));
    let error = others.iter().fold(Diagnostic::error(Code::Column, first).at(&table.file.span), Diagnostic::note);
    Err(error.help(format!("give the dataset {}", answers.join("; or "))))
}

/// Tells whether a column is named after a class and marks the rows of that class, as those of `get_dummies` do.
fn marks_a_class(table: &Table, column: &Column, label: &Column) -> bool {
    let (name, start) = (fold(&column.name), fold(&label.name));
    let rest = name.strip_prefix(&start).map(|rest| rest.trim_start_matches(['.', '=']));
    let (own, classes) = (|| column.cells.iter(), |cell| tags_in(table, label, cell));
    let is_named = |class: &&str| [Some(&*name), rest].contains(&Some(&*fold(class)));
    if rest.is_none() && table.tag_separator(label).is_none() && label.distinct().len() > MOST_BARE_CLASSES {
        return false;
    }
    let is_a_flag = || own().take(1000).collect::<HashSet<_>>().len() <= 2 && column.distinct().len() == 2;
    let Some(class) = is_a_flag().then(|| label.distinct().flat_map(classes).find(is_named)).flatten() else {
        return false;
    };
    let rows = || own().zip(label.cells.iter().map(|cell| classes(cell).contains(&class)));
    let mark = rows().find_map(|(own, has_it)| has_it.then_some(own));
    rows().all(|(own, has_it)| (Some(own) == mark) == has_it)
}

/// Tells whether a column's values, where it has any, are the label's, or other names for the label's classes.
fn gives_away(table: &Table, column: &Column, label: &Column) -> bool {
    let is_close =
        |agreeing: usize, known: usize| 2 * known > table.len() && SLIPS_ONE_IN * (known - agreeing) <= known;
    let numbers = |column| table.numbers_if(column, ColumnKind::Number);
    if let Some((own, theirs)) = numbers(column).zip(numbers(label)) {
        let known = own.values.iter().filter(|value| !value.is_nan()).count();
        let is_equal = |&(&own, &theirs): &(&f64, &f64)| own as f32 == theirs as f32;
        let varies = theirs.values.iter().any(|&value| value != theirs.values[0]);
        // Where nearly all labels are the same, so is a column that has nothing to do with them.
        let agreeing = own.values.iter().zip(&theirs.values).filter(is_equal).count();
        if varies && is_close(agreeing, known) && (agreeing == known || 2 * label.distinct().len() > table.len()) {
            return true;
        }
    }

    let classes = label.distinct().len();
    let mut pairs = HashMap::<(&str, &str), usize>::new();
    for (own, theirs) in column.cells.iter().zip(label.cells.iter()).filter(|_| 2 * classes <= table.len()) {
        if let Some(pair) = table.word(own).zip(table.word(theirs)) {
            *pairs.entry(pair).or_default() += 1;
        }
        if pairs.len() > classes + table.len() / SLIPS_ONE_IN {
            return false;
        }
    }
    // The most common pairs rename the classes, and any other that shares a side with one of them is a slip.
    let mut pairs = Vec::from_iter(pairs);
    pairs.sort_unstable_by_key(|&(pair, count)| (std::cmp::Reverse(count), pair));
    let (mut renamed, mut taken, mut slips) = (HashMap::new(), HashSet::new(), 0);
    for &((own, theirs), count) in &pairs {
        if renamed.contains_key(own) || !taken.insert(theirs) {
            slips += count;
        } else {
            renamed.insert(own, count);
        }
    }
    let agreeing: usize = renamed.values().sum();
    // The slips must be few beside the classes other than the largest, too.
    let rarer = agreeing - renamed.values().max().unwrap_or(&0);
    renamed.len() >= 2 && is_close(agreeing, agreeing + slips) && 10 * slips <= rarer
}
