//! The keys by which `--sort` orders results and `--where` filters them.

use std::cmp::Ordering;
use std::collections::HashMap;

use serde_json::{Map, Value};

use super::results::{differences, object, timings};
use super::summary::Summary;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Listing, Row, Run, without_repeats};
use crate::spec::{Metric, describe_axes, describe_value};

const VS_BASE: &str = "vs_base";

/// Returns the keys of one result: its metrics, its axes, the other keys of its JSON, and its timings.
pub fn keys(run: &Run, row: &Row) -> Map<String, Value> {
    let Value::Object(mut keys) = object(run, row) else { unreachable!("a row is an object") };
    for group in ["axes", "metrics"] {
        keys.extend(keys.get(group).and_then(Value::as_object).cloned().unwrap_or_default());
    }
    keys.retain(|name, value| !value.is_object() && (!value.is_null() || !["time", "staleness"].contains(&&**name)));
    timings(&row.result).for_each(|(name, value)| _ = keys.entry(name).or_insert(value.into()));
    keys
}

/// Whether `name` is a key that only a result has, so that it cannot be evaluated in a spec.
pub fn is_a_key(name: &str) -> bool {
    let others = ["status", "seconds", "samples_per_s", "parameters", "speed_up", "efficiency"];
    Metric::is_better_higher(name).is_some() || others.contains(&name)
}

/// Sorts each listing by one of the [`keys`], with the best first: scores and speeds descend, and all else ascends.
/// Trials without the key come last. With `merges_repeats`, a trial is sorted by the mean over its seeds and folds.
pub fn sort(listings: &mut [Listing], key: &str, merges_repeats: bool) -> Result<()> {
    let all = listings.iter().flat_map(|Listing { run, rows }| rows.iter().flat_map(|row| keys(run, row)));
    let mut known: indexmap::IndexSet<String> = all.map(|(name, _)| name).collect();
    let has_variants = listings.iter().any(|listing| differences(&listing.rows).iter().any(Option::is_some));
    known.extend(has_variants.then(|| VS_BASE.into()));
    if !known.is_empty() && !known.contains(key) {
        let names = || known.iter().map(String::as_str);
        return Err(Diagnostic::error(Code::NoMatch, format!("the results have no `{key}` to sort by"))
            .help(format!("they have {}", names().collect::<Vec<_>>().join(", ")))
            .suggest(key, names()));
    }
    let falling =
        Metric::is_better_higher(key) == Some(true) || ["samples_per_s", "speed_up", "efficiency"].contains(&key);
    for listing in listings {
        let (headline, mut gains) = (Summary::of(listing).headline, HashMap::new());
        for (row, difference) in listing.rows.iter().zip(differences(&listing.rows)).filter(|_| key == VS_BASE) {
            // A base has gained nothing over itself, and the largest gain comes first.
            let difference = difference.map_or(Some(0.0), |all| *all.get(&headline.metric)?);
            gains.insert(describe_axes(&row.axes), Value::from(difference.map(|own| -headline.score(own))));
        }
        let value = |run: &Run, row: &Row| match key {
            VS_BASE => gains.get(&describe_axes(&row.axes)).cloned().unwrap_or_default(),
            _ => keys(run, row).remove(key).unwrap_or_default(),
        };
        let groups = if merges_repeats { Summary::of(listing).groups } else { Vec::new() };
        let means = HashMap::<_, _>::from_iter(groups.into_iter().filter_map(|group| {
            Some((without_repeats(&group.rows[0].axes), group.spread(|row| value(&listing.run, row).as_f64())?.mean))
        }));
        let Listing { run, rows } = listing;
        let of_one =
            |row: &Row| means.get(&without_repeats(&row.axes)).map_or_else(|| value(run, row), |&mean| mean.into());
        let mut keyed: Vec<_> = rows.drain(..).map(|row| (of_one(&row), row)).collect();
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
