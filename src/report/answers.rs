//! The output of `exp predict` and `exp eval`: a trained model's predictions, and its metrics on other data.

use serde_json::{Map, Value, json};

use super::document::{Document, Format};
use super::results::{positives, with_metrics};
use super::table::{Cell, TableRow, TextTable, clean};
use crate::record::{Answer, Answers, Evaluation, Head, likeliest};

/// Widens an `f32` to the `f64` with the fewest digits that still identify it.
fn short(value: f32) -> f64 {
    value.to_string().parse().unwrap_or(f64::NAN)
}

/// Returns the classes that are more likely than not.
fn chosen<'l>(labels: &'l [String], probabilities: &[f32]) -> Vec<&'l str> {
    labels.iter().zip(probabilities).filter(|(_, own)| **own > 0.5).map(|(label, _)| label.as_str()).collect()
}

fn fields(Head { labels, .. }: &Head, answer: &Answer, top: Option<usize>) -> Vec<(&'static str, Value)> {
    match answer {
        Answer::Classes(all) => {
            let listed = top.map_or_else(|| (0..all.len()).collect(), |top| likeliest(all, top));
            let each = listed.into_iter().map(|class| (labels[class].clone(), json!(short(all[class]))));
            vec![("label", json!(labels[likeliest(all, 1)[0]])), ("probabilities", Map::from_iter(each).into())]
        }
        Answer::Values(values) => vec![("value", if let [one] = values[..] { json!(one) } else { json!(values) })],
        Answer::Error(error) => vec![("error", json!(error))],
        Answer::Text(text) => vec![("text", json!(text))],
        Answer::Labels(all) => {
            let each = labels.iter().cloned().zip(all.iter().map(|&own| json!(short(own))));
            vec![("labels", json!(chosen(labels, all))), ("probabilities", Map::from_iter(each).into())]
        }
        Answer::Grid(all) => vec![("tags", all.iter().map(|&(class, _)| json!(labels.get(class))).collect())],
        Answer::Tags(all) => {
            let (words, tags): (Vec<_>, Vec<_>) =
                all.iter().map(|(word, tag)| (word, tag.and_then(|tag| labels.get(tag)))).unzip();
            vec![("words", json!(words)), ("tags", json!(tags))]
        }
        Answer::File(path) => vec![("file", json!(path))],
    }
}

fn cells(Head { labels, .. }: &Head, answer: &Answer, top: Option<usize>, format: Format) -> Vec<(String, Cell)> {
    let tags = |all: &mut dyn Iterator<Item = Option<usize>>| {
        let names = all.map(|tag| tag.and_then(|tag| labels.get(tag)).map_or("-", String::as_str));
        vec![("tags".into(), Cell::new(Vec::from_iter(names).join(" ")))]
    };
    match answer {
        Answer::Classes(all) => {
            let first = likeliest(all, top.unwrap_or(1)).into_iter().enumerate().flat_map(|(rank, class)| {
                let name = |what: &str| if rank == 0 { what.into() } else { format!("{what}_{}", rank + 1) };
                [
                    (name("label"), Cell::new(&*labels[class])),
                    (name("probability"), Cell::rounded(short(all[class]), 4)),
                ]
            });
            let each = labels.iter().zip(all).filter(|_| top.is_none() && format == Format::Csv);
            first.chain(each.map(|(label, &own)| (format!("p:{label}"), Cell::csv_only(short(own))))).collect()
        }
        Answer::Values(values) => {
            let name = |label| if values.len() == 1 { "value".into() } else { format!("value:{label}") };
            labels.iter().zip(values).map(|(label, &value)| (name(label), Cell::rounded(value, 4))).collect()
        }
        Answer::Error(error) => vec![("error".into(), Cell::rounded(*error, 4))],
        Answer::Text(text) => vec![("text".into(), Cell::new(&**text))],
        Answer::Labels(all) => {
            let each = labels.iter().zip(all).filter(|_| format == Format::Csv);
            let each = each.map(|(label, &own)| (format!("p:{label}"), Cell::csv_only(short(own))));
            [("labels".into(), Cell::new(chosen(labels, all).join(", ")))].into_iter().chain(each).collect()
        }
        Answer::Grid(all) => tags(&mut all.iter().map(|&(class, _)| Some(class))),
        Answer::Tags(all) => tags(&mut all.iter().map(|&(_, tag)| tag)),
        Answer::File(path) => vec![("file".into(), Cell::new(&**path))],
    }
}

/// Builds only the part of the document that `format` prints, because each input may have a thousand probabilities.
fn answers(Answers { outputs, all, .. }: &Answers, top: Option<usize>, format: Format) -> Document {
    let object = |(input, answers): &(String, Vec<Answer>)| {
        let mut object = json!({ "input": input });
        for (head, answer) in outputs.iter().zip(answers) {
            let own = head.name.iter().fold(&mut object, |object, name| &mut object["heads"][name]);
            fields(head, answer, top).into_iter().for_each(|(key, value)| own[key] = value);
        }
        object
    };
    let line = |(input, answers): &(String, Vec<Answer>)| {
        let cells = outputs.iter().zip(answers).flat_map(|(head, answer)| {
            let start = head.name.as_ref().map_or(String::new(), |name| format!("{name}_"));
            cells(head, answer, top, format).into_iter().map(move |(name, cell)| (start.clone() + &name, cell))
        });
        cells.fold(TableRow::default().with("input", Cell::new(&**input)), |line, (name, cell)| line.with(&name, cell))
    };
    match format {
        Format::Json | Format::Yaml => Document::new(Value::from_iter(all.iter().map(object)), []),
        _ => Document::new(Value::Null, [TextTable::new(all.iter().map(line))]),
    }
}

/// Renders predictions batch by batch as parts of one text, so that they need not all be kept in memory.
pub struct Printer {
    top: Option<usize>,
    format: Format,
    /// The rows of a table for people, which needs all of them to know its column widths.
    waiting: Vec<TableRow>,
    has_begun: bool,
}

impl Printer {
    /// After so many lines, a table for people ends and another begins.
    const MOST_LINES: usize = 10_000;

    pub fn new(top: Option<usize>, format: Format) -> Self {
        Self { top, format, waiting: Vec::new(), has_begun: false }
    }

    /// Takes a batch of predictions, and returns the text that can be printed by now.
    pub fn add(&mut self, some: &Answers) -> String {
        if some.all.is_empty() {
            return String::new();
        } else if let (Format::Table(_), Some(texts)) = (self.format, texts(some)) {
            self.has_begun = true;
            return texts;
        }
        let mut document = answers(some, self.top, self.format);
        if self.format.is_for_people() {
            self.waiting.append(&mut document.tables[0].rows);
            return if self.waiting.len() < Self::MOST_LINES { String::new() } else { self.table() };
        }
        let (has_begun, text) = (std::mem::replace(&mut self.has_begun, true), document.render(self.format));
        match self.format {
            // Each batch continues one JSON array, which `finish` closes.
            Format::Json => format!("{}{}", if has_begun { "," } else { "[" }, &text[1..text.len() - "\n]\n".len()]),
            Format::Csv if has_begun => {
                let mut header = csv::ReaderBuilder::new().from_reader(text.as_bytes());
                header.byte_headers().expect("it was just written");
                text[header.position().byte() as usize..].into()
            }
            _ => text,
        }
    }

    fn table(&mut self) -> String {
        let table = TextTable::new(std::mem::take(&mut self.waiting));
        let gap = if std::mem::replace(&mut self.has_begun, true) { "\n" } else { "" };
        gap.to_string() + &Document::new(json!([]), [table]).render(self.format)
    }

    /// Returns the rest of the text.
    pub fn finish(mut self) -> String {
        match self.format {
            _ if !self.has_begun || !self.waiting.is_empty() => self.table(),
            Format::Json => "\n]\n".into(),
            _ => String::new(),
        }
    }
}

/// Joins each prompt to the text that was generated for it, or returns `None` if the model is no language model.
fn texts(Answers { all, .. }: &Answers) -> Option<String> {
    let of_one = |(input, answers): &(String, Vec<Answer>)| {
        let Answer::Text(text) = &answers[0] else { return None };
        let line = |line: &str| Vec::from_iter(line.split('\t').map(clean)).join("\t") + "\n";
        Some(String::from_iter(format!("{input}{text}").lines().map(line)))
    };
    Some(all.iter().map(of_one).collect::<Option<Vec<_>>>()?.join("\n"))
}

pub fn evaluations(all: &[Evaluation]) -> Document {
    let (mut objects, mut rows) = (Vec::new(), Vec::new());
    for Evaluation { trial, dataset, split, samples, left_out, metrics, .. } in all {
        objects.push(json!({
            "trial": trial, "dataset": dataset, "split": split, "samples": samples, "left_out": left_out, "metrics": metrics,
        }));
        let row = TableRow::default()
            .with("trial", Cell::new(trial.as_str()))
            .with("dataset", Cell::new(&**dataset))
            .with("split", Cell::new(*split))
            .with("samples", Cell::count(*samples as u64))
            .with("left_out", if *left_out > 0 { Cell::count(*left_out as u64) } else { Cell::csv_only(0) });
        rows.push(with_metrics(row, metrics));
    }
    let footer = positives(all.iter().flat_map(|evaluation| &evaluation.positives)).unwrap_or_default();
    Document::new(objects, [TextTable::new(rows).with_footer(footer)])
}
