//! The output of `exp diff`: how two trials differ in their settings, their results and their specs.

use indexmap::IndexSet;
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::document::Document;
use super::order::keys;
use super::results::signed;
use super::table::{Cell, TableRow, TextTable};
use crate::record::Listing;

/// These keys describe the listing and not the trial, or follow from other keys.
const IGNORED_KEYS: [&str; 8] =
    ["trial", "date", "cached", "best", "weights_hash", "speed_up", "efficiency", "samples_per_s"];

/// Compares two listings of one row each. `distance` is the relative distance between their weights.
pub fn diff(both: &[Listing; 2], distance: Option<f64>) -> Document {
    let rows = both.each_ref().map(|listing| &listing.rows[0]);
    let [a, b] = [0, 1].map(|side| keys(&both[side].run, rows[side]));
    let ids = rows.map(|row| row.result.trial.as_str());
    let axes = || rows.iter().flat_map(|row| row.axes.keys());
    let first = axes().chain(rows.iter().flat_map(|row| row.result.metrics.keys()));
    let (mut differences, mut lines) = (Vec::new(), Vec::new());
    for key in IndexSet::<_>::from_iter(first.chain(a.keys()).chain(b.keys())) {
        let [a, b] = [&a, &b].map(|keys| keys.get(key).unwrap_or(&Value::Null));
        let is_an_axis = axes().any(|axis| axis == key);
        if a == b || (!is_an_axis && (IGNORED_KEYS.contains(&&**key) || key.ends_with("_s"))) {
            continue;
        }
        let is_measured = (a.is_f64() || b.is_f64()) && !is_an_axis;
        let cell = |value: &Value| match value {
            Value::Null => Cell::rounded(None, 0),
            Value::String(hash) if key == "data_hash" => {
                Cell::shown_as(&**hash, String::from_iter(hash.chars().take(12)))
            }
            _ if is_measured => Cell::rounded(value.as_f64(), 4),
            _ => Cell::new(value.clone()),
        };
        let line = TableRow::default().with("key", Cell::new(&**key)).with("a", cell(a)).with("b", cell(b));
        let change = b.as_f64().zip(a.as_f64()).filter(|_| is_measured).map(|(b, a)| b - a);
        lines.push(line.with_optional("change", change.is_some().then(|| signed(change))));
        differences.push(json!({ "key": key, "a": a, "b": b }));
    }
    let footer = match distance {
        Some(0.0) => "the weights are the same".into(),
        Some(distance) => format!("the weights are apart by {distance:.2e} of the length of a's"),
        None => "the two do not have the same tensors".to_string(),
    };
    let outcome = TextTable::new(lines).titled(format!("a is {}, and b is {}", ids[0], ids[1])).with_footer(footer);

    let [a, b] = rows.map(|row| row.result.provenance.as_ref().and_then(|known| known.spec.as_deref()));
    let changes = a.zip(b).map(|(a, b)| changed_lines(a, b));
    let line = |(side, line): &(&str, String)| {
        TableRow::default().with("only_in", Cell::new(*side)).with("spec", Cell::new(&**line))
    };
    let footer = match changes.as_deref() {
        None => "one was stored without its spec",
        Some([]) => "the specs are the same",
        Some(_) => "",
    };
    let specs = TextTable::new(changes.iter().flatten().map(line)).with_footer(footer);
    let spec =
        changes.map(|all| Vec::from_iter(all.iter().map(|(side, line)| json!({ "only_in": side, "line": line }))));
    let data =
        json!({ "a": ids[0], "b": ids[1], "differences": differences, "spec": spec, "weights_distance": distance });
    Document::new(data, [outcome, specs])
}

/// Returns each line that only one of two specs has, after the name of that spec.
pub(super) fn changed_lines(a: &str, b: &str) -> Vec<(&'static str, String)> {
    let diff = TextDiff::from_lines(a, b);
    let changes =
        diff.iter_all_changes().filter(|line| line.tag() != ChangeTag::Equal && !line.value().trim().is_empty());
    changes.map(|line| (if line.tag() == ChangeTag::Delete { "a" } else { "b" }, line.value().trim().into())).collect()
}
