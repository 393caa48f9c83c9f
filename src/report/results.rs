//! The output of `exp run` and `exp results`: a row for each trial, each setting over its seeds, or each epoch.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::claims;
use super::document::Document;
use super::intervals::{self, Difference};
use super::summary::{Spread, Summary, SummaryRow, bases, metric};
use super::table::{Cell, TableRow, TextTable};
use crate::diagnostic::first_of;
use crate::record::{
    Baseline, Listing, Metrics, REPEATS, Row, Run, Status, TimeBreakdown, TrialResult, Warning, without_repeats,
};
use crate::spec::{Positive, describe_axes};

/// Returns the JSON object of one result.
pub(super) fn object(run: &Run, Row { axes, cached, best, gain, result }: &Row) -> Value {
    let mut object = json!({
        "experiment": run.experiment, "trial": result.trial, "axes": axes,
        "status": result.status, "cached": cached, "best": best, "epochs": result.epochs,
        "kept_step": result.kept_step, "parameters": result.parameters,
        "device": result.device, "exclusive": result.exclusive,
        "seconds": result.seconds, "samples_per_s": result.samples_per_s, "weights_hash": result.weights_hash,
        "metrics": result.metrics,
    });
    provenance(result).into_iter().for_each(|(key, value)| object[key] = value);
    (object["time"], object["staleness"]) = (json!(result.time), json!(result.staleness));
    object["warnings"] = json!(result.warnings);
    object["baselines"] = json!(result.baselines);
    let mut entries = run.trials.iter().filter(|entry| !entry.choices.positives.is_empty());
    if let Some(entry) = entries.find(|entry| entry.trial == result.trial && entry.axes == *axes) {
        object["positive"] = entry.choices.positives.iter().map(|own| (own.metric.clone(), json!(own.name))).collect();
    }
    let interval = |key: &String| Some((key.clone(), json!(intervals::sampling_interval(result, key)?.0)));
    object["intervals"] = Value::Object(result.sample_sizes.keys().filter_map(interval).collect());
    stamp(run).into_iter().for_each(|(key, value)| object[key] = value);
    object["speed_up"] = gain.map(|gain| gain.speed_up).into();
    object["efficiency"] = gain.and_then(|gain| gain.efficiency).into();
    object
}

/// Says how a result came about, under the keys that JSON and CSV have in common.
fn provenance(result: &TrialResult) -> [(&'static str, Value); 5] {
    let known = result.provenance.as_ref();
    [
        ("version", json!(result.version)),
        ("isa", json!(known.map(|known| &known.isa))),
        ("data_hash", json!(known.map(|known| &known.data_hash))),
        ("started_from", json!(known.map(|known| &known.started_from))),
        ("cause", json!(result.cause)),
    ]
}

/// Says when and from what a run was made, under the keys that JSON and CSV have in common.
fn stamp(Run { stamp, .. }: &Run) -> [(&'static str, Value); 3] {
    [("date", json!(stamp.date())), ("commit", json!(stamp.commit)), ("tag", json!(stamp.tag))]
}

/// Says which classes `f1` scores.
pub(super) fn positives<'p>(all: impl Iterator<Item = &'p Positive>) -> Option<String> {
    let each = IndexSet::<_>::from_iter(
        all.map(|Positive { metric, name, .. }| format!("{metric} is that of the class {name:?}")),
    );
    (!each.is_empty()).then(|| Vec::from_iter(each).join("; "))
}

/// Says what always making the same guess would score. Trials with different data give a range.
fn baselines(rows: &[Row]) -> Option<String> {
    let mut guesses = IndexMap::<_, IndexMap<_, [f64; 2]>>::new();
    for Baseline { guess, metrics } in rows.iter().flat_map(|row| &row.result.baselines) {
        for (key, &value) in metrics {
            let [least, most] = guesses.entry(guess).or_default().entry(key).or_insert([value; 2]);
            (*least, *most) = (least.min(value), most.max(value));
        }
    }
    let score =
        |(key, ends): (&&String, &[f64; 2])| match ends.map(|end| Cell::rounded(end, 4).shown.unwrap_or_default()) {
            [least, most] if least == most => format!("{key} {least}"),
            [least, most] => format!("{key} {least} to {most}"),
        };
    let lines = guesses.iter().map(|(guess, metrics)| {
        format!("always guessing {guess} gives {}", Vec::from_iter(metrics.iter().map(score)).join(", "))
    });
    (!guesses.is_empty()).then(|| Vec::from_iter(lines).join("; "))
}

/// Returns a line for each warning that is stored with any of the `rows`.
pub(super) fn warnings(rows: &[Row]) -> Vec<String> {
    let mut trials = IndexMap::<_, Vec<_>>::new();
    for Row { result, .. } in rows {
        result.warnings.iter().for_each(|warning| trials.entry(warning).or_default().push(result.trial.to_string()));
    }
    let line = |(Warning { code, message }, ids): (&Warning, Vec<String>)| match ids.len() == rows.len() {
        true => format!("warning[{code}]: {message}"),
        false => format!("warning[{code}] for {}: {message}", first_of(ids.into_iter(), 3)),
    };
    trials.into_iter().map(line).collect()
}

pub(super) fn with_metrics(line: TableRow, metrics: &Metrics) -> TableRow {
    metrics.iter().fold(line, |line, (name, value)| line.with(name, Cell::rounded(*value, 4)))
}

/// Returns the parts of a trial's time and its gradient staleness, by the names of their columns.
pub(super) fn timings(result: &TrialResult) -> impl Iterator<Item = (&'static str, f64)> {
    let times = result.time.map(|TimeBreakdown { compute, data, communication, waiting }| {
        [("compute_s", compute), ("data_s", data), ("communication_s", communication), ("waiting_s", waiting)]
    });
    let lags = result.staleness.map(|own| [("mean_staleness", own.mean), ("most_staleness", own.max as f64)]);
    times.into_iter().flatten().chain(lags.into_iter().flatten())
}

fn best_marker(is_best: bool, among: usize) -> &'static str {
    if is_best && among > 1 { " *" } else { "" }
}

fn start(run: &Run, row: &Row, marker: &str) -> TableRow {
    let id = row.result.trial.as_str();
    TableRow::default()
        .with("experiment", Cell::csv_only(&*run.experiment))
        .with("trial", Cell::shown_as(id, format!("{id}{marker}")))
}

/// Returns, for each row that is a variant, how its metrics differ from those of its `base`.
pub(super) fn differences(rows: &[Row]) -> Vec<Option<Metrics>> {
    let from = |(row, base): (&Row, Option<usize>)| {
        let base = &rows[base?];
        let less = |(key, own): (&String, &Option<f64>)| {
            (key.clone(), own.zip(metric(base, key)).map(|(own, base)| own - base))
        };
        Some(row.result.metrics.iter().map(less).collect())
    };
    rows.iter().zip(bases(rows.iter().map(|row| &row.axes))).map(from).collect()
}

pub(super) fn signed(value: Option<f64>) -> Cell {
    let cell = Cell::rounded(value, 4);
    match (value, &cell.shown) {
        (Some(value @ 0.0..), Some(shown)) if !shown.starts_with('-') => Cell::shown_as(value, format!("+{shown}")),
        _ => cell,
    }
}

pub(super) fn interval(ends: [f64; 2]) -> Cell {
    Cell::new(ends.map(|end| signed(Some(end)).shown.unwrap_or_default()).join(" to "))
}

pub(super) fn spread(spread: Option<Spread>, decimals: usize) -> Cell {
    let shown = |value| Cell::rounded(value, decimals).shown.unwrap_or_default();
    match spread {
        Some(Spread { mean, std: Some(std) }) => Cell::shown_as(mean, format!("{} ± {}", shown(mean), shown(std))),
        _ => Cell::rounded(spread.map(|spread| spread.mean), decimals),
    }
}

/// The choices of columns that all rows of one table share.
struct TableLayout<'a> {
    summary: &'a Summary<'a>,
    all_done: bool,
    has_stopped: bool,
    /// Whether places or workers are compared. Only then do people see the parts of the time.
    compares: bool,
}

impl<'a> TableLayout<'a> {
    fn new(summary: &'a Summary) -> Self {
        let results = || summary.listing.rows.iter().map(|row| &row.result);
        let has_workers = |result: &TrialResult| result.scale.as_ref().is_some_and(|scale| scale.devices > 1);
        Self {
            summary,
            all_done: results().all(|result| result.status == Status::Done),
            has_stopped: results().any(|result| result.status == Status::Stopped),
            compares: summary.listing.rows.iter().any(|row| row.gain.is_some())
                || results().any(|result| has_workers(result) || result.staleness.is_some()),
        }
    }

    /// The headline metric is never dropped, and the same metric on other splits goes last, except on `train`.
    fn drop_priority(&self, key: &str) -> u8 {
        let (headline, (split, name)) = (&self.summary.headline.metric, key.split_once('_').unwrap_or_default());
        match split {
            _ if key == headline => 0,
            "train" => 6,
            _ if headline.split_once('_').is_some_and(|(_, own)| own == name) => 1,
            _ if name.ends_with("loss") => 5,
            _ => 4,
        }
    }

    /// Adds the cells from the status to the seconds. `vs_base` is `Some` for a variant.
    fn with_outcome(&self, mut line: TableRow, group: &SummaryRow, vs_base: Option<Option<Difference>>) -> TableRow {
        let mut counts = IndexMap::<_, usize>::new();
        group.rows.iter().for_each(|row| *counts.entry(row.result.status.name()).or_default() += 1);
        let each = |(name, count): (&&str, &usize)| {
            if counts.len() > 1 { format!("{count} {name}") } else { name.to_string() }
        };
        let status = Vec::from_iter(counts.iter().map(each)).join(", ");
        line = line.with("status", if self.all_done { Cell::csv_only(status) } else { Cell::new(status) });
        let epochs = group.rows.iter().map(|row| row.result.epochs).max();
        line = match (group.rows[0].axes.contains_key("epochs"), self.has_stopped) {
            (true, true) => line.with("epochs_begun", Cell::new(epochs)),
            (true, false) => line,
            (false, true) => line.with("epochs", Cell::new(epochs)),
            (false, false) => line.with("epochs", Cell::csv_only(epochs)),
        };
        for key in IndexSet::<_>::from_iter(group.rows.iter().flat_map(|row| row.result.metrics.keys())) {
            line = line.with(key, spread(group.metric(key), 4).drop_priority(self.drop_priority(key)));
            if let Some(difference) = vs_base.filter(|_| *key == self.summary.headline.metric) {
                line = line.with("vs_base", signed(difference.map(|own| own.mean)));
                let ends = difference.and_then(|own| own.interval);
                line = line.with_optional("vs_base_95", ends.map(|ends| interval(ends).drop_priority(1)));
            }
        }
        line.with("seconds", spread(group.spread(|row| Some(row.result.seconds)), 1).drop_priority(2))
    }

    fn with_timings(&self, mut line: TableRow, group: &SummaryRow) -> TableRow {
        let mean = |value: &dyn Fn(&Row) -> Option<f64>| group.spread(value).map(|spread| spread.mean);
        if let Some(speed_up) = mean(&|row| Some(row.gain?.speed_up)) {
            let efficiency = Cell::rounded(mean(&|row| row.gain?.efficiency), 2).drop_priority(1);
            line = line.with("speed_up", Cell::rounded(speed_up, 2)).with("efficiency", efficiency);
        }
        for (name, _) in timings(&group.rows[0].result) {
            let value = mean(&|row| timings(&row.result).find(|(own, _)| *own == name).map(|(_, value)| value));
            let is_shown = self.compares && name != "most_staleness";
            line = line
                .with(name, if is_shown { Cell::rounded(value, 2).drop_priority(3) } else { Cell::csv_only(value) });
        }
        line
    }

    fn trial_rows(&self) -> Vec<TableRow> {
        let Summary { listing: Listing { run, rows }, varying, headline, .. } = self.summary;
        let line = |(row @ Row { result, .. }, difference): (&Row, Option<Metrics>)| {
            let alone = &SummaryRow { axes: Default::default(), rows: vec![row] };
            let of_one_pair = |mean| Difference { mean, interval: None, pairs: 1 };
            let vs_base = difference.map(|all| all.get(&headline.metric).copied().flatten().map(of_one_pair));
            let warnings = Vec::from_iter(result.warnings.iter().map(|warning| &*warning.message)).join("; ");
            let line = self
                .with_outcome(start(run, row, best_marker(row.best, run.trials.len())), alone, vs_base)
                .with("samples_per_s", Cell::csv_only(result.samples_per_s))
                .with("kept_step", Cell::csv_only(result.kept_step))
                .with("parameters", Cell::csv_only(result.parameters))
                .with("best", Cell::csv_only(row.best))
                .with("cached", Cell::csv_only(row.cached))
                .with("device", Cell::csv_only(&*result.device))
                .with("exclusive", Cell::csv_only(result.exclusive))
                .with("weights_hash", Cell::csv_only(result.weights_hash.clone()))
                .with("warnings", Cell::csv_only(warnings));
            let facts = provenance(result).into_iter().chain(stamp(run));
            let line = facts.fold(line, |line, (key, value)| line.with(key, Cell::csv_only(value)));
            self.with_timings(line, alone).with_some_axes_at(2, &row.axes, |name| varying.contains(name))
        };
        rows.iter().zip(differences(rows)).map(line).collect()
    }

    fn setting_rows(&self) -> Vec<TableRow> {
        let Summary { groups, headline, .. } = self.summary;
        let line = |(group, base): (&SummaryRow, Option<usize>)| {
            let count = format!("{}{}", group.rows.len(), best_marker(group.is_best(), groups.len()));
            let vs_base = base.map(|base| Difference::paired(&group.rows, &groups[base].rows, &headline.metric));
            let line = self.with_outcome(TableRow::default().with("trials", Cell::new(count)), group, vs_base);
            self.with_timings(line, group).with_axes_at(1, &group.axes)
        };
        groups.iter().zip(bases(groups.iter().map(|group| &group.axes))).map(line).collect()
    }
}

/// Builds the table of one run. With `merges_repeats`, trials that differ only in seed and fold share a row.
pub(super) fn table(summary: &Summary, merges_repeats: bool) -> TextTable {
    let (layout, merges_repeats) = (TableLayout::new(summary), merges_repeats && summary.has_repeats());
    let lines = if merges_repeats { layout.setting_rows() } else { layout.trial_rows() };
    let is_partly_finished = |group: &SummaryRow| {
        group.rows.iter().any(|row| row.result.has_weights() != group.rows[0].result.has_weights())
    };
    let has_unfinished_repeats = summary.groups.iter().any(is_partly_finished);
    let has_variants = lines.iter().any(|line| line.get("vs_base").is_some());
    let has_intervals = lines.iter().any(|line| line.get("vs_base_95").is_some());
    let remarks = [
        best(summary, merges_repeats),
        claims::close_call(summary),
        claims::sampling_error(summary),
        positives(summary.listing.run.trials.iter().flat_map(|entry| &entry.choices.positives)),
        merges_repeats.then(|| "± is the standard deviation over the trials of a line".into()),
        has_unfinished_repeats.then(|| "trials with a repeat that has not finished cannot be best".into()),
        has_variants.then(|| format!("vs_base is in {}", summary.headline.metric)),
        has_intervals.then(|| "vs_base_95 is its 95% interval, paired over seeds and folds".into()),
        baselines(&summary.listing.rows),
    ];
    TextTable::new(lines).with_footer(Vec::from_iter(remarks.into_iter().flatten()).join("; "))
}

pub fn results(listings: &[Listing], merges_repeats: bool) -> Document {
    titled_results(listings, merges_repeats, |run| title(run, listings))
}

/// Like [`results`], with the date and the commit of each run in its title.
pub fn stored_results(listings: &[Listing], merges_repeats: bool) -> Document {
    titled_results(listings, merges_repeats, |run| {
        let date = run.stamp.date().map(|date| format!("run on {} at {} UTC", &date[..10], &date[11..16]));
        let commit = run.stamp.commit.as_ref().map(|commit| format!("commit {commit}"));
        Vec::from_iter([title(run, listings)].into_iter().chain(date).chain(commit)).join(", ")
    })
}

fn titled_results(listings: &[Listing], merges_repeats: bool, title: impl Fn(&Run) -> String) -> Document {
    let (mut objects, mut tables) = (Vec::new(), Vec::new());
    for listing @ Listing { run, rows } in listings {
        let summary = &Summary::of(listing);
        let against_bases = claims::against_bases(summary);
        for (row, difference) in rows.iter().zip(differences(rows)) {
            let mut object = object(run, row);
            object["vs_base"] = json!(difference);
            let interval = |(&key, own): (&&str, &Difference)| Some((key.to_string(), json!(own.interval?)));
            let of_setting = against_bases.get(&without_repeats(&row.axes));
            object["vs_base_95"] =
                of_setting.map(|all| Value::Object(all.iter().filter_map(interval).collect())).into();
            objects.push(object);
        }
        tables.push(table(summary, merges_repeats).titled(title(run)));
        tables.extend(warnings(rows).into_iter().map(|warning| TextTable::default().with_footer(warning)));
    }
    Document::new(objects, tables)
}

/// Names a run with just enough to tell it from the others that are listed.
pub(super) fn title(run: &Run, all: &[Listing]) -> String {
    let file = all.iter().any(|other| other.run.file != run.file).then(|| format!("in {}", run.file));
    let is_same_command = |other: &&Run| {
        (&other.file, &other.experiment, &other.flags, &other.stamp.tag)
            == (&run.file, &run.experiment, &run.flags, &run.stamp.tag)
    };
    let latest = all.iter().map(|other| &other.run).find(is_same_command);
    let earlier = latest.filter(|&latest| !std::ptr::eq(latest, run)).map(|_| "(an earlier version)");
    let tag = run.stamp.tag.as_ref().map(|tag| format!("--tag {tag}"));
    let flags = run.flags.iter().chain(&tag).map(String::as_str);
    Vec::from_iter([&*run.experiment].into_iter().chain(file.as_deref()).chain(flags).chain(earlier)).join(" ")
}

/// Returns the remark that says which trial is best and by what, or why none is.
fn best(Summary { listing: Listing { run, rows }, varying, .. }: &Summary, merges_repeats: bool) -> Option<String> {
    Some(match (&run.select, rows.iter().find(|row| row.best)) {
        _ if run.is_open => "decisions are still to come, which may add trials or let stopped ones go on".into(),
        _ if run.trials.len() == 1 => return None,
        (None, _) => "none is marked best, because the data has no `val` split".into(),
        (Some(_), None) => return None,
        (Some(select), Some(row)) => {
            let mut own = row.axes.clone();
            own.retain(|name, _| varying.contains(&**name));
            let mut axes = own.clone();
            let repeats: Vec<_> = REPEATS.into_iter().filter(|&name| axes.shift_remove(name).is_some()).collect();
            let what = format!("{} {}", if select.highest { "highest" } else { "lowest" }, select.metric);
            let by_the_mean =
                format!("* {what}, by the mean over {}s: {}", repeats.join("s and "), describe_axes(&axes));
            match (axes.is_empty(), merges_repeats) {
                (true, true) => format!("the trial with the {what} is {}", row.result.trial),
                (false, true) => format!("{by_the_mean}, whose best trial is {}", row.result.trial),
                (false, false) if !repeats.is_empty() => by_the_mean,
                (_, false) if own.is_empty() => format!("* {what}"),
                (_, false) => format!("* {what}: {}", describe_axes(&own)),
            }
        }
    })
}

/// Reports that the one trial of `listing` was exported to `file`.
pub fn exported(listing: Listing, file: &str) -> Document {
    let mut document = results(&[listing], false);
    document.data = document.data[0].take();
    document.data["file"] = file.into();
    document.tables[0].footer = format!("written to {file}");
    document
}

pub fn history(listings: &[Listing]) -> Document {
    let (mut objects, mut tables) = (Vec::new(), Vec::new());
    for listing @ Listing { run, rows } in listings {
        let varying = Summary::of(listing).varying;
        let mut table = TextTable::default().titled(title(run, listings));
        for (row, epoch) in rows.iter().flat_map(|row| row.result.history.iter().map(move |epoch| (row, epoch))) {
            objects.push(json!({
                "experiment": run.experiment, "trial": row.result.trial, "axes": row.axes,
                "epoch": epoch.epoch, "step": epoch.step, "seconds": epoch.seconds, "metrics": epoch.metrics,
            }));
            let line = start(run, row, "").with("epoch", Cell::new(epoch.epoch)).with("step", Cell::new(epoch.step));
            let line = with_metrics(line, &epoch.metrics).with("seconds", Cell::rounded(epoch.seconds, 1));
            table.rows.push(line.with_some_axes_at(2, &row.axes, |name| varying.contains(name)));
        }
        tables.push(table);
    }
    Document::new(objects, tables)
}
