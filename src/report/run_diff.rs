//! The output of `exp diff --runs`: how each setting has changed from one run to another.

use indexmap::{IndexMap, IndexSet};
use serde_json::json;

use super::diff::changed_lines;
use super::document::Document;
use super::intervals::Difference;
use super::results::{interval, signed, spread};
use super::summary::{Summary, SummaryRow};
use super::table::{Cell, TableRow, TextTable};
use crate::record::{Listing, REPEATS, Run, without_repeats};
use crate::spec::Axes;

fn describe(Run { experiment, flags, stamp, .. }: &Run) -> String {
    let tag = stamp.tag.as_ref().map(|tag| format!("--tag {tag}"));
    let commit = stamp.commit.as_ref().map(|commit| format!("at {commit}"));
    Vec::from_iter([experiment].into_iter().chain(flags).chain(&tag).chain(&commit).map(String::as_str)).join(" ")
}

/// Lists the lines in which the specs of two trials with the same seed and fold differ. A result keeps the spec that it
/// was first trained from, whose lines for what is no part of an id may be those of another run.
fn spec_changes(a: &SummaryRow, b: &SummaryRow) -> Option<Vec<(&'static str, String)>> {
    let mut pairs = a.rows.iter().flat_map(|a| b.rows.iter().map(move |b| [a, b]));
    let [a, b] = pairs.find(|[a, b]| REPEATS.iter().all(|&name| a.axes.get(name) == b.axes.get(name)))?;
    let [a, b] = [a, b].map(|row| row.result.provenance.as_ref()?.spec.as_deref());
    let mut lines = changed_lines(a?, b?);
    lines.retain(|(_, line)| !["select =", "metrics ="].iter().any(|start| line.starts_with(start)));
    Some(lines)
}

/// Settings are matched by their axes, and their trials are paired by seed and fold.
pub fn run_diff(pairs: &[[Listing; 2]]) -> Document {
    let (mut objects, mut tables) = (Vec::new(), Vec::new());
    for both in pairs {
        let summaries = both.each_ref().map(Summary::of);
        let key = &summaries[0].headline.metric;
        let [of_a, of_b] = summaries.each_ref().map(|Summary { groups, .. }| {
            IndexMap::<_, _>::from_iter(groups.iter().map(|group| (without_repeats(&group.rows[0].axes), group)))
        });
        let (mut settings, mut lines, mut changes) = (Vec::new(), Vec::new(), IndexSet::new());
        for name in IndexSet::<_>::from_iter(of_a.keys().chain(of_b.keys())) {
            let sides = [&of_a, &of_b].map(|all| all.get(name).copied());
            let mut axes: Axes = sides.iter().flatten().flat_map(|group| group.rows[0].axes.clone()).collect();
            axes.retain(|name, _| !REPEATS.contains(&name.as_str()));
            let [a, b] = sides.map(|group| group?.metric(key));
            let own_changes = sides[0].zip(sides[1]).and_then(|(a, b)| spec_changes(a, b)).unwrap_or_default();
            let is_comparable =
                !key.ends_with("loss") || !own_changes.iter().any(|(_, line)| line.starts_with("loss ="));
            let both = sides[0].zip(sides[1]).filter(|_| is_comparable);
            let change = both.and_then(|(a, b)| Difference::paired(&b.rows, &a.rows, key));
            changes.extend(own_changes);
            let (mean, ends) = (change.map(|own| own.mean), change.and_then(|own| own.interval));
            let line = TableRow::default().with("a", spread(a, 4)).with("b", spread(b, 4)).with("change", signed(mean));
            lines.push(line.with_optional("change_95", ends.map(interval)).with_axes_at(0, &axes));
            settings.push(json!({
                "axes": axes, "a": a.map(|own| own.mean), "b": b.map(|own| own.mean),
                "change": mean, "change_95": ends, "pairs": change.map_or(0, |own| own.pairs),
            }));
        }
        let [a, b] = both.each_ref().map(|listing| describe(&listing.run));
        let footer =
            format!("the numbers are {key}; change is b − a, over the seeds and folds that both have finished");
        let footer = match settings.iter().any(|setting| setting["pairs"] == 0) {
            true => footer + "; it needs the same axes on both sides, and for a loss the same `loss`",
            false => footer,
        };
        tables.push(TextTable::new(lines).titled(format!("a is {a}, and b is {b}")).with_footer(footer));
        let line = |(side, line): &(&str, String)| {
            TableRow::default().with("only_in", Cell::new(*side)).with("spec", Cell::new(&**line))
        };
        tables.extend((!changes.is_empty()).then(|| TextTable::new(changes.iter().map(line))));
        let spec = Vec::from_iter(changes.iter().map(|(side, line)| json!({ "only_in": side, "line": line })));
        objects.push(json!({ "a": a, "b": b, "metric": key, "settings": settings, "spec": spec }));
    }
    Document::new(objects, tables)
}
