//! The output of `exp data`: what each dataset holds, or the samples of one split.

use serde_json::json;

use super::document::Document;
use super::table::{Cell, TableRow, TextTable};
use crate::diagnostic::plural;
use crate::record::{DataFacts, Member, TargetFacts};

/// A table shows at most this many channels, classes or columns.
const SHOWN: usize = 100;
const CATEGORIES_SHOWN: usize = 4;

pub fn data(all: &[DataFacts]) -> Document {
    let tables = all.iter().flat_map(|facts| {
        let targets = facts.targets.iter().map(|target| self::target(facts, target));
        [splits(facts)].into_iter().chain(targets).chain(inputs(facts))
    });
    Document::new(json!(all), tables)
}

/// Lists the samples of one `split` of each dataset.
pub fn members(all: &[(String, Vec<Member>)], split: &str) -> Document {
    let (mut objects, mut tables) = (Vec::new(), Vec::new());
    for (dataset, members) in all {
        let mut rows = Vec::new();
        for Member { index, sample, label, group } in members {
            objects.push(json!({ "dataset": dataset, "split": split, "index": index, "sample": sample, "label": label, "group": group }));
            let row = TableRow::default()
                .with("dataset", Cell::csv_only(&**dataset))
                .with("index", Cell::new(*index))
                .with("sample", Cell::new(&**sample))
                .with("label", Cell::new(&**label));
            rows.push(row.with_optional("group", group.as_deref().map(Cell::new)));
        }
        tables.push(TextTable::new(rows).titled(format!("{dataset}: {} in {split}", plural(members.len(), "sample"))));
    }
    Document::new(objects, tables)
}

fn row(facts: &DataFacts) -> TableRow {
    TableRow::default().with("dataset", Cell::csv_only(&*facts.name))
}

fn table(title: String, mut rows: Vec<TableRow>) -> TextTable {
    let more = rows.drain(rows.len().min(SHOWN)..).count();
    let footer = if more > 0 { format!("and {more} more; `--format json` has all") } else { String::new() };
    TextTable::new(rows).titled(title).with_footer(footer)
}

fn splits(facts: &DataFacts) -> TextTable {
    let inputs = Vec::from_iter(facts.inputs.iter().map(|(name, dims)| format!("{name} {dims:?}")));
    let shape = if inputs.is_empty() { format!("{:?}", facts.shape) } else { inputs.join(", ") };
    let mut title = format!("{} ({}): samples of {shape}", facts.name, facts.source);
    title.extend(facts.largest_shape.iter().map(|largest| format!(" to {largest:?}")));
    title.extend(facts.vocabulary.map(|vocabulary| format!(" ids below {vocabulary}")));
    let is_changed = |input: &&Vec<usize>| **input != facts.shape || facts.largest_shape.is_some();
    title.extend(facts.input.iter().filter(is_changed).map(|input| format!(", which a model gets as {input:?}")));
    let row = |(name, &count): (&&str, &usize)| {
        row(facts).with("split", Cell::new(*name)).with("samples", Cell::count(count as u64))
    };
    let counts = [(facts.skipped, "unreadable sample", "skipped"), (facts.filled, "missing value", "filled")];
    let counts = counts.into_iter().filter(|&(count, ..)| count > 0);
    let counts = Vec::from_iter(counts.map(|(count, what, how)| format!("{} {how}", plural(count, what))));
    TextTable::new(facts.samples.iter().map(row)).titled(title).with_footer(counts.join(", "))
}

fn target(facts: &DataFacts, target: &TargetFacts) -> TextTable {
    let start = || row(facts).with_optional("head", target.head.as_deref().map(Cell::csv_only));
    let classes = target.classes.iter().enumerate().map(|(number, class)| {
        let row = start().with("class", Cell::new(number)).with("name", Cell::new(&*class.name));
        class.samples.iter().fold(row, |row, (split, &count)| row.with(split, Cell::count(count as u64)))
    });
    let numbers = target.mean.iter().zip(&target.std).enumerate().map(|(number, (&mean, &std))| {
        start()
            .with("target", Cell::new(number))
            .with("mean", Cell::rounded(mean, 4))
            .with("std", Cell::rounded(std, 4))
    });
    let mut title = format!("{}: {}", target.head.as_deref().unwrap_or("task"), target.task);
    title.extend(target.width.filter(|_| target.range.is_none()).map(|classes| format!(", {classes} classes")));
    title.extend(target.range.map(|[least, most]| format!(", from {least} to {most}")));
    table(title, classes.chain(numbers).collect())
}

fn inputs(facts: &DataFacts) -> Option<TextTable> {
    let moments = |row: TableRow, at: usize, offset: f64| {
        row.with("mean", Cell::rounded(offset + f64::from(facts.mean[at]), 4))
            .with("std", Cell::rounded(f64::from(facts.std[at]), 4))
    };
    let columns = facts.columns.iter().map(|column| {
        let mut row = row(facts).with("column", Cell::new(&*column.name)).with("type", Cell::new(column.kind));
        row = row.with("width", Cell::new(column.width)).with("missing", Cell::new(column.missing));
        match column.kind {
            "text" => row.with("cut", Cell::new(column.cut)),
            "id" => row.with("unknown", Cell::new(column.unknown)),
            "picture" => row,
            "category" => {
                let more = (column.width > CATEGORIES_SHOWN).then_some("…");
                let shown: Vec<_> =
                    column.categories.iter().map(String::as_str).take(CATEGORIES_SHOWN).chain(more).collect();
                let shown: String = shown.join(", ").chars().take(60).collect();
                row.with("unknown", Cell::new(column.unknown))
                    .with("categories", Cell::shown_as(column.categories.join(", "), shown))
            }
            _ => moments(row, column.start, column.offset)
                .with_optional("marked", column.marked.then(|| Cell::new(true))),
        }
    });
    let channels =
        (0..facts.mean.len()).map(|channel| moments(row(facts).with("channel", Cell::new(channel)), channel, 0.0));
    let rows: Vec<_> = if facts.columns.is_empty() { channels.collect() } else { columns.collect() };
    (!rows.is_empty()).then(|| table("inputs, with the statistics of the training split".into(), rows))
}
