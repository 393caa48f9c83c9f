//! How two trials differ: in their settings, in their specs, and in what has come of them.

use indexmap::IndexSet;
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::results::signed;
use super::{Cell, Document, Line, Table, keys};
use crate::record::Listing;

/// They are of the listing, or follow from others.
const PASSED_OVER: [&str; 7] = ["trial", "cached", "best", "weights_hash", "speed_up", "efficiency", "samples_per_s"];

/// Each listing has one row. `distance` is that between their weights.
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
        if a == b || (!is_an_axis && (PASSED_OVER.contains(&&**key) || key.ends_with("_s"))) {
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
        let line = Line::default().with("key", Cell::new(&**key)).with("a", cell(a)).with("b", cell(b));
        let change = b.as_f64().zip(a.as_f64()).filter(|_| is_measured).map(|(b, a)| b - a);
        lines.push(change.iter().fold(line, |line, _| line.with("change", signed(change))));
        differences.push(json!({ "key": key, "a": a, "b": b }));
    }
    let footer = match distance {
        Some(0.0) => "the weights are the same".into(),
        Some(distance) => format!("the weights are apart by {distance:.2e} of the length of a's"),
        None => "the two do not have the same tensors".to_string(),
    };
    let outcome = Table { title: format!("a is {}, and b is {}", ids[0], ids[1]), lines, footer, ..Table::default() };

    let [a, b] = rows.map(|row| row.result.provenance.as_ref().and_then(|known| known.spec.as_deref()));
    let changes = a.zip(b).map(|(a, b)| {
        let all = TextDiff::from_lines(a, b);
        let changes = all
            .iter_all_changes()
            .filter(|change| change.tag() != ChangeTag::Equal && !change.value().trim().is_empty());
        Vec::from_iter(
            changes.map(|own| (if own.tag() == ChangeTag::Delete { "a" } else { "b" }, own.value().trim().to_string())),
        )
    });
    let line = |(side, line): &(&str, String)| {
        Line::default().with("only_in", Cell::new(*side)).with("spec", Cell::new(&**line))
    };
    let footer = match changes.as_deref() {
        None => "one was stored without its spec",
        Some([]) => "the specs are the same",
        Some(_) => "",
    };
    let specs =
        Table { lines: changes.iter().flatten().map(line).collect(), footer: footer.into(), ..Table::default() };
    let spec =
        changes.map(|all| Vec::from_iter(all.iter().map(|(side, line)| json!({ "only_in": side, "line": line }))));
    let data =
        json!({ "a": ids[0], "b": ids[1], "differences": differences, "spec": spec, "weights_distance": distance });
    Document { data, tables: vec![outcome, specs] }
}
