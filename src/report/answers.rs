//! What a trained model has made of inputs, and its metrics on other data.

use serde_json::{Map, Value, json};

use super::{Cell, Document, Format, Line, Table, clean};
use crate::record::{Answer, Answers, Evaluation, Head, ranked};

/// As short as tells it from any other `f32`.
fn short(value: f32) -> f64 {
    value.to_string().parse().unwrap_or(f64::NAN)
}

/// All in their own order, or else the `top` likeliest.
fn listed(probabilities: &[f32], top: Option<usize>) -> Vec<usize> {
    top.map_or_else(|| (0..probabilities.len()).collect(), |top| ranked(probabilities).into_iter().take(top).collect())
}

fn fields(Head { labels, .. }: &Head, answer: &Answer, top: Option<usize>) -> Vec<(&'static str, Value)> {
    match answer {
        Answer::Classes(all) => {
            let each = listed(all, top).into_iter().map(|class| (labels[class].clone(), json!(short(all[class]))));
            vec![("label", json!(labels[ranked(all)[0]])), ("probabilities", Map::from_iter(each).into())]
        }
        Answer::Values(values) => vec![("value", if let [one] = values[..] { json!(one) } else { json!(values) })],
        Answer::Error(error) => vec![("error", json!(error))],
        Answer::Text(text) => vec![("text", json!(text))],
    }
}

fn cells(Head { labels, .. }: &Head, answer: &Answer, top: Option<usize>, format: Format) -> Vec<(String, Cell)> {
    match answer {
        Answer::Classes(all) => {
            let likeliest = ranked(all).into_iter().take(top.unwrap_or(1)).enumerate().flat_map(|(rank, class)| {
                let name = |what: &str| if rank == 0 { what.into() } else { format!("{what}_{}", rank + 1) };
                [
                    (name("label"), Cell::new(&*labels[class])),
                    (name("probability"), Cell::rounded(short(all[class]), 4)),
                ]
            });
            let each = labels.iter().zip(all).filter(|_| top.is_none() && format == Format::Csv);
            likeliest.chain(each.map(|(label, &own)| (format!("p:{label}"), Cell::csv_only(short(own))))).collect()
        }
        Answer::Values(values) => {
            let name = |label| if values.len() == 1 { "value".into() } else { format!("value:{label}") };
            labels.iter().zip(values).map(|(label, &value)| (name(label), Cell::rounded(value, 4))).collect()
        }
        Answer::Error(error) => vec![("error".into(), Cell::rounded(*error, 4))],
        Answer::Text(text) => vec![("text".into(), Cell::new(&**text))],
    }
}

/// It has only what the `format` shows, because each input may have a thousand probabilities.
pub fn answers(Answers { outputs, all, .. }: &Answers, top: Option<usize>, format: Format) -> Document {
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
        cells.fold(Line::default().with("input", Cell::new(&**input)), |line, (name, cell)| line.with(&name, cell))
    };
    match format {
        Format::Json | Format::Yaml => Document { data: all.iter().map(object).collect(), tables: Vec::new() },
        _ => Document {
            data: Value::Null,
            tables: vec![Table { lines: all.iter().map(line).collect(), ..Table::default() }],
        },
    }
}

/// Each input with what a language model has added, if they are from one. A blank line stands between two.
pub fn texts(Answers { all, .. }: &Answers) -> Option<String> {
    let of_one = |(input, answers): &(String, Vec<Answer>)| {
        let Answer::Text(text) = &answers[0] else { return None };
        let line = |line: &str| Vec::from_iter(line.split('\t').map(clean)).join("\t") + "\n";
        Some(String::from_iter(format!("{input}{text}").lines().map(line)))
    };
    Some(all.iter().map(of_one).collect::<Option<Vec<_>>>()?.join("\n"))
}

pub fn evaluations(all: &[Evaluation]) -> Document {
    let object = |Evaluation { trial, dataset, split, samples, metrics }: &Evaluation| json!({ "trial": trial, "dataset": dataset, "split": split, "samples": samples, "metrics": metrics });
    let line = |Evaluation { trial, dataset, split, samples, metrics }: &Evaluation| {
        let line = Line::default().with("trial", Cell::new(trial.as_str())).with("dataset", Cell::new(&**dataset));
        super::results::with_metrics(
            line.with("split", Cell::new(*split)).with("samples", Cell::count(*samples as u64)),
            metrics,
        )
    };
    Document {
        data: all.iter().map(object).collect(),
        tables: vec![Table { lines: all.iter().map(line).collect(), ..Table::default() }],
    }
}
