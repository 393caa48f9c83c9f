//! The output of `exp logs`: the events of one trial.

use serde::Deserialize;
use serde_json::Value;

use super::document::Document;
use super::table::{Cell, TableRow, TextTable};
use crate::record::{Metrics, TrialId};
use crate::spec::describe_value;

pub fn describe_metrics(metrics: &Metrics) -> String {
    let show = |(name, value): (&String, &Option<f64>)| match value {
        Some(value) if value.abs() < 1e7 => format!("{name} {value:.4}"),
        Some(value) => format!("{name} {value:.2e}"),
        None => format!("{name} not finite"),
    };
    metrics.iter().filter(|(name, _)| *name != "train_accuracy").map(show).collect::<Vec<_>>().join(", ")
}

/// Says where a trial resumes, given the epochs and the further updates that are done. It follows the trial's name.
pub fn describe_start(after: [usize; 2]) -> String {
    match after {
        [0, 0] => String::new(),
        [epochs, 0] => format!(", from the end of epoch {epochs}"),
        [epochs, updates] => format!(", from update {updates} of epoch {}", epochs + 1),
    }
}

fn describe(entry: &Value) -> String {
    let (text, number) = (|key: &str| describe_value(&entry[key]), |key: &str| entry[key].as_f64().unwrap_or(0.0));
    let metrics = || describe_metrics(&Metrics::deserialize(&entry["metrics"]).unwrap_or_default());
    match entry["event"].as_str() {
        Some("started") => {
            let from = describe_start(["from_epoch", "from_update"].map(|key| number(key) as usize));
            format!("{} on {}{from}", text("label"), text("host"))
        }
        Some("epoch") => format!("{}, update {}: {}", text("epoch"), text("step"), metrics()),
        Some("finished") if !entry["cause"].is_null() => format!("{}: {}", text("status"), text("cause")),
        Some("finished") => {
            format!("{} in {:.1} s on {}: {}", text("status"), number("seconds"), text("device"), metrics())
        }
        _ => format!("{}[{}]: {}", text("severity"), text("code"), text("message")),
    }
}

pub fn log(id: &TrialId, entries: Vec<Value>) -> Document {
    let row = |entry: &Value| {
        let shown = |time: &str| Cell::shown_as(time, time.replace('T', " ").split('.').next().unwrap_or(time));
        let row = TableRow::default().with_optional("time_utc", entry["time"].as_str().map(shown));
        row.with("event", Cell::new(entry["event"].clone())).with("what", Cell::new(describe(entry)))
    };
    let footer = match entries.last() {
        None => "it has not begun",
        Some(last) if last["event"] != "finished" => "it has not ended: it is running, or was killed",
        Some(_) => "",
    };
    let table = TextTable::new(entries.iter().map(row)).titled(format!("trial {id}")).with_footer(footer);
    Document::new(entries, [table])
}
