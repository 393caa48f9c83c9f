//! Results, one row for a trial or one for an epoch.

use std::cmp::Ordering;

use serde_json::{Value, json};

use super::{Cell, Document, Line, Table};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Listing, Metrics, REPEATS, Row, Run, Status, Time, TrialResult};
use crate::spec::{Metric, describe_axes, describe_value};

fn object(run: &Run, Row { axes, cached, best, gain, result }: &Row) -> Value {
    let mut object = json!({
        "experiment": run.experiment, "trial": result.trial, "axes": axes,
        "status": result.status, "cached": cached, "best": best, "epochs": result.epochs,
        "kept_step": result.kept_step, "parameters": result.parameters,
        "device": result.device, "exclusive": result.exclusive,
        "seconds": result.seconds, "samples_per_s": result.samples_per_s, "weights_hash": result.weights_hash,
        "metrics": result.metrics,
    });
    origin(result).into_iter().for_each(|(key, value)| object[key] = value);
    (object["time"], object["staleness"]) = (json!(result.time), json!(result.staleness));
    object["speed_up"] = gain.map(|gain| gain.speed_up).into();
    object["efficiency"] = gain.and_then(|gain| gain.efficiency).into();
    object
}

/// How it came about, by the keys that JSON and CSV have in common.
fn origin(result: &TrialResult) -> [(&'static str, Value); 5] {
    let known = result.provenance.as_ref();
    [
        ("version", json!(result.version)),
        ("isa", json!(known.map(|known| &known.isa))),
        ("data_hash", json!(known.map(|known| &known.data_hash))),
        ("started_from", json!(known.map(|known| &known.started_from))),
        ("cause", json!(result.cause)),
    ]
}

fn with_metrics(line: Line, metrics: &Metrics) -> Line {
    metrics.iter().fold(line, |line, (name, value)| line.with(name, Cell::rounded(*value, 4)))
}

/// By their columns.
fn efforts(result: &TrialResult) -> impl Iterator<Item = (&'static str, f64)> {
    let times = result.time.map(|Time { compute, data, communication, waiting }| {
        [("compute_s", compute), ("data_s", data), ("communication_s", communication), ("waiting_s", waiting)]
    });
    let lags = result.staleness.map(|own| [("mean_staleness", own.mean), ("most_staleness", own.max as f64)]);
    times.into_iter().flatten().chain(lags.into_iter().flatten())
}

/// The parts of the time are for people only where they `compare` places or workers.
fn with_effort(line: Line, Row { gain, result, .. }: &Row, compare: bool) -> Line {
    let mut line = gain.iter().fold(line, |line, gain| {
        line.with("speed_up", Cell::rounded(gain.speed_up, 2)).with("efficiency", Cell::rounded(gain.efficiency, 2))
    });
    for (name, value) in efforts(result) {
        let is_shown = compare && name != "most_staleness";
        line = line.with(name, if is_shown { Cell::rounded(value, 2) } else { Cell::csv_only(value) });
    }
    line
}

fn start(run: &Run, row: &Row, mark: &str) -> Line {
    let id = row.result.trial.as_str();
    Line::default()
        .with("experiment", Cell::csv_only(&*run.experiment))
        .with("trial", Cell::shown_as(id, format!("{id}{mark}")))
}

pub fn results(listings: &[Listing]) -> Document {
    let table = |listing: &Listing| {
        let Listing { run, rows } = listing;
        let all_done = rows.iter().all(|row| row.result.status == Status::Done);
        let has_stopped = rows.iter().any(|row| row.result.status == Status::Stopped);
        let has_workers = |row: &Row| row.result.scale.as_ref().is_some_and(|scale| scale.devices > 1);
        let compare = rows.iter().any(|row| row.gain.is_some() || has_workers(row) || row.result.staleness.is_some());
        let line = |row: &Row| {
            let result = &row.result;
            let status = if all_done { Cell::csv_only(result.status.name()) } else { Cell::new(result.status.name()) };
            let line = start(run, row, if row.best && run.trials.len() > 1 { " *" } else { "" }).with("status", status);
            let line = if row.axes.contains_key("epochs") {
                if has_stopped { line.with("epochs_begun", Cell::new(result.epochs)) } else { line }
            } else {
                line.with("epochs", if has_stopped { Cell::new(result.epochs) } else { Cell::csv_only(result.epochs) })
            };
            let line = with_metrics(line, &result.metrics)
                .with("seconds", Cell::rounded(result.seconds, 1))
                .with("samples_per_s", Cell::csv_only(result.samples_per_s))
                .with("kept_step", Cell::csv_only(result.kept_step))
                .with("parameters", Cell::csv_only(result.parameters))
                .with("best", Cell::csv_only(row.best))
                .with("cached", Cell::csv_only(row.cached))
                .with("device", Cell::csv_only(&*result.device))
                .with("exclusive", Cell::csv_only(result.exclusive))
                .with("weights_hash", Cell::csv_only(result.weights_hash.clone()));
            let line =
                origin(result).into_iter().fold(line, |line, (key, value)| line.with(key, Cell::csv_only(value)));
            with_effort(line, row, compare).with_axes_at(2, &row.axes)
        };
        Table {
            title: title(run, listings),
            lines: rows.iter().map(line).collect(),
            footer: footer(listing),
            ..Table::default()
        }
    };
    let objects = listings.iter().flat_map(|listing| listing.rows.iter().map(|row| object(&listing.run, row)));
    Document { data: objects.collect(), tables: listings.iter().map(table).collect() }
}

/// Enough to tell a run from the others that are listed.
fn title(run: &Run, all: &[Listing]) -> String {
    let file = all.iter().any(|other| other.run.file != run.file).then(|| format!("in {}", run.file));
    let twin = all
        .iter()
        .map(|other| &other.run)
        .find(|other| (&other.file, &other.experiment, &other.flags) == (&run.file, &run.experiment, &run.flags));
    let earlier = twin.filter(|&first| !std::ptr::eq(first, run)).map(|_| "(an earlier version)".to_string());
    [run.experiment.clone()]
        .into_iter()
        .chain(file)
        .chain(run.flags.iter().cloned())
        .chain(earlier)
        .collect::<Vec<_>>()
        .join(" ")
}

fn footer(Listing { run, rows }: &Listing) -> String {
    match (&run.select, rows.iter().find(|row| row.best)) {
        _ if run.is_open => "decisions are still to come, which may add trials or let stopped ones go on".into(),
        _ if run.trials.len() == 1 => String::new(),
        (None, _) => "none is marked best, because the data has no `val` split".into(),
        (Some(_), None) => String::new(),
        (Some(select), Some(row)) => {
            let mut axes = row.axes.clone();
            let repeats: Vec<_> = REPEATS.into_iter().filter(|&name| axes.shift_remove(name).is_some()).collect();
            let over = if repeats.is_empty() || axes.is_empty() {
                String::new()
            } else {
                format!(", by the mean over {}s", repeats.join("s and "))
            };
            let axes = describe_axes(if axes.is_empty() { &row.axes } else { &axes });
            format!("* {} {}{over}: {axes}", if select.highest { "highest" } else { "lowest" }, select.metric)
        }
    }
}

/// The one trial of `listing`, which was written to `file`.
pub fn exported(listing: Listing, file: &str) -> Document {
    let mut document = results(&[listing]);
    document.data = document.data[0].take();
    document.data["file"] = file.into();
    document.tables.iter_mut().for_each(|table| table.footer = format!("written to {file}"));
    document
}

pub fn history(listings: &[Listing]) -> Document {
    let (mut objects, mut tables) = (Vec::new(), Vec::new());
    for Listing { run, rows } in listings {
        let mut table = Table { title: title(run, listings), ..Table::default() };
        for (row, epoch) in rows.iter().flat_map(|row| row.result.history.iter().map(move |epoch| (row, epoch))) {
            objects.push(json!({
                "experiment": run.experiment, "trial": row.result.trial, "axes": row.axes,
                "epoch": epoch.epoch, "step": epoch.step, "seconds": epoch.seconds, "metrics": epoch.metrics,
            }));
            let line = with_metrics(
                start(run, row, "").with("epoch", Cell::new(epoch.epoch)).with("step", Cell::new(epoch.step)),
                &epoch.metrics,
            );
            table.lines.push(line.with("seconds", Cell::rounded(epoch.seconds, 1)).with_axes_at(2, &row.axes));
        }
        tables.push(table);
    }
    Document { data: objects.into(), tables }
}

/// Sorts each listing by a metric, an axis or a key of the JSON. Scores and speeds go down and all else goes up,
/// so the best comes first; trials without the key come last.
pub fn sort(listings: &mut [Listing], key: &str) -> Result<()> {
    let keys = |run: &Run, row: &Row| {
        let Value::Object(mut keys) = object(run, row) else { unreachable!("a row is an object") };
        for group in ["axes", "metrics"] {
            keys.extend(keys.get(group).and_then(Value::as_object).cloned().unwrap_or_default());
        }
        keys.retain(|name, value| {
            !value.is_object() && (!value.is_null() || !["time", "staleness"].contains(&&**name))
        });
        efforts(&row.result).for_each(|(name, value)| _ = keys.entry(name).or_insert(value.into()));
        keys
    };
    let known: indexmap::IndexSet<String> = listings
        .iter()
        .flat_map(|Listing { run, rows }| rows.iter().flat_map(|row| keys(run, row)))
        .map(|(name, _)| name)
        .collect();
    if !known.is_empty() && !known.contains(key) {
        let names = || known.iter().map(String::as_str);
        return Err(Diagnostic::error(Code::NoMatch, format!("the results have no `{key}` to sort by"))
            .help(format!("they have {}", names().collect::<Vec<_>>().join(", ")))
            .suggest(key, names()));
    }
    let falling =
        Metric::is_better_higher(key) == Some(true) || ["samples_per_s", "speed_up", "efficiency"].contains(&key);
    for Listing { run, rows } in listings {
        let mut keyed: Vec<_> =
            rows.drain(..).map(|row| (keys(run, &row).remove(key).unwrap_or_default(), row)).collect();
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
