//! Results, one row for a trial or one for an epoch.

use std::cmp::Ordering;

use serde_json::{Value, json};

use super::{Cell, Document, Line, Table};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Metrics, Row, Status};
use crate::spec::{describe_axes, describe_value};

fn object(Row { experiment, axes, cached, best, result }: &Row) -> Value {
    json!({
        "experiment": experiment, "trial": result.trial, "axes": axes,
        "status": result.status, "cached": cached, "best": best.is_some(), "epochs": result.epochs, "parameters": result.parameters,
        "device": result.device, "exclusive": result.exclusive,
        "seconds": result.seconds, "samples_per_s": result.samples_per_s, "weights_hash": result.weights_hash,
        "metrics": result.metrics,
    })
}

fn with_metrics(line: Line, metrics: &Metrics) -> Line {
    metrics.iter().fold(line, |line, (name, value)| line.with(name, Cell::rounded(*value, 4)))
}

fn start(row: &Row, mark: &str) -> Line {
    let id = row.result.trial.as_str();
    Line::default()
        .with("experiment", Cell::csv_only(&*row.experiment))
        .with("trial", Cell::shown_as(id, format!("{id}{mark}")))
}

pub fn results(experiments: &[Vec<Row>]) -> Document {
    let table = |rows: &Vec<Row>| {
        let all_done = rows.iter().all(|row| row.result.status == Status::Done);
        let best = rows.iter().find_map(|row| Some((row, row.best.as_ref()?))).filter(|_| rows.len() > 1);
        let line = |row: &Row| {
            let result = &row.result;
            let status = if all_done { Cell::csv_only(result.status.name()) } else { Cell::new(result.status.name()) };
            let line = start(row, if best.is_some() && row.best.is_some() { " *" } else { "" }).with("status", status);
            let line =
                if row.axes.contains_key("epochs") { line } else { line.with("epochs", Cell::csv_only(result.epochs)) };
            with_metrics(line, &result.metrics)
                .with("seconds", Cell::rounded(result.seconds, 1))
                .with("samples_per_s", Cell::csv_only(result.samples_per_s))
                .with("parameters", Cell::csv_only(result.parameters))
                .with("best", Cell::csv_only(row.best.is_some()))
                .with("cached", Cell::csv_only(row.cached))
                .with("device", Cell::csv_only(&*result.device))
                .with("exclusive", Cell::csv_only(result.exclusive))
                .with("weights_hash", Cell::csv_only(result.weights_hash.clone()))
                .with_axes_at(2, &row.axes)
        };
        let footer = best.map(|(row, select)| {
            let mut axes = row.axes.clone();
            let over =
                if axes.shift_remove("seed").is_some() && !axes.is_empty() { ", by the mean over seeds" } else { "" };
            let axes = describe_axes(if axes.is_empty() { &row.axes } else { &axes });
            format!("* {} {}{over}: {axes}", if select.highest { "highest" } else { "lowest" }, select.metric)
        });
        Table { title: title(rows), lines: rows.iter().map(line).collect(), footer: footer.unwrap_or_default() }
    };
    Document {
        data: experiments.iter().flatten().map(object).collect(),
        tables: experiments.iter().map(table).collect(),
    }
}

fn title(rows: &[Row]) -> String {
    rows.first().map(|row| row.experiment.clone()).unwrap_or_default()
}

pub fn history(experiments: &[Vec<Row>]) -> Document {
    let (mut objects, mut tables) = (Vec::new(), Vec::new());
    for rows in experiments {
        let mut table = Table { title: title(rows), ..Table::default() };
        for (row, epoch) in rows.iter().flat_map(|row| row.result.history.iter().map(move |epoch| (row, epoch))) {
            objects.push(json!({
                "experiment": row.experiment, "trial": row.result.trial, "axes": row.axes,
                "epoch": epoch.epoch, "seconds": epoch.seconds, "metrics": epoch.metrics,
            }));
            let line = with_metrics(start(row, "").with("epoch", Cell::new(epoch.epoch)), &epoch.metrics);
            table.lines.push(line.with("seconds", Cell::rounded(epoch.seconds, 1)).with_axes_at(2, &row.axes));
        }
        tables.push(table);
    }
    Document { data: objects.into(), tables }
}

/// Sorts each experiment by a metric, an axis or a key of the JSON. Accuracies and speeds go down and all else goes up,
/// so the best comes first; trials without the key come last.
pub fn sort(experiments: &mut [Vec<Row>], key: &str) -> Result<()> {
    let keys = |row: &Row| {
        let Value::Object(mut keys) = object(row) else { unreachable!("a row is an object") };
        for group in ["axes", "metrics"] {
            keys.extend(keys.get(group).and_then(Value::as_object).cloned().unwrap_or_default());
        }
        keys.retain(|_, value| !value.is_object());
        keys
    };
    let known: indexmap::IndexSet<String> = experiments.iter().flatten().flat_map(keys).map(|(name, _)| name).collect();
    if !known.is_empty() && !known.contains(key) {
        let names = || known.iter().map(String::as_str);
        return Err(Diagnostic::error(Code::NoMatch, format!("the results have no `{key}` to sort by"))
            .help(format!("they have {}", names().collect::<Vec<_>>().join(", ")))
            .suggest(key, names()));
    }
    let falling = key.ends_with("_accuracy") || key == "samples_per_s";
    for rows in experiments {
        let mut keyed: Vec<_> = rows.drain(..).map(|row| (keys(&row).remove(key).unwrap_or_default(), row)).collect();
        keyed.sort_by(|(a, _), (b, _)| {
            a.is_null().cmp(&b.is_null()).then(if falling { compare(b, a) } else { compare(a, b) })
        });
        rows.extend(keyed.into_iter().map(|(_, row)| row));
    }
    Ok(())
}

/// Numbers come before texts.
fn compare(a: &Value, b: &Value) -> Ordering {
    match (a.as_f64(), b.as_f64()) {
        (Some(a), Some(b)) => a.total_cmp(&b),
        (None, None) => describe_value(a).cmp(&describe_value(b)),
        (a, b) => a.is_none().cmp(&b.is_none()),
    }
}
