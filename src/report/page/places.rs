//! What more workers have gained, and where their time has gone.

use indexmap::{IndexMap, IndexSet};

use super::chart::{Chart, Key};
use super::drawing::{COLOURS, Figure, Style};
use super::scale::Scale;
use crate::record::{Row, Time};
use crate::report::summary::{Group, Summary};
use crate::spec::describe_axes;

const MOST_BARS: usize = 24;
const PARTS: [&str; 4] = ["compute", "data", "communication", "waiting"];

type Measure = fn(&Row) -> Option<f64>;

/// By the axes that change what is learned: each place's times the threads or GPUs of the smallest, with its group.
type Series<'a> = IndexMap<String, Vec<(f64, &'a Group<'a>)>>;

/// `None` unless each place has a size of its own, and there are colours enough.
fn series<'a>(summary: &Summary, groups: &[&'a Group]) -> Option<Series<'a>> {
    let (mut firsts, mut placing) = (IndexMap::new(), IndexSet::<&str>::new());
    for row in &summary.listing.rows {
        let first = *firsts.entry(&row.result.scale.as_ref()?.work).or_insert(row);
        placing.extend(
            row.axes.iter().filter(|&(name, own)| first.axes.get(name) != Some(own)).map(|(name, _)| name.as_str()),
        );
    }
    let mut all = Series::new();
    for &group in groups {
        let gain = group.rows.iter().find_map(|row| row.gain)?;
        let times = (gain.speed_up / gain.efficiency? * 100.0).round() / 100.0;
        let label =
            describe_axes(&group.axes.clone().into_iter().filter(|(name, _)| !placing.contains(&**name)).collect());
        all.entry(label).or_default().push((times, group));
    }
    all.values_mut().for_each(|points| points.sort_by(|a, b| a.0.total_cmp(&b.0)));
    let are_apart = all.values().all(|points| points.windows(2).all(|pair| pair[0].0 < pair[1].0));
    (are_apart && all.len() <= COLOURS.len()).then_some(all)
}

fn lines(name: &str, all: &Series, unit: &str, measure: Measure, ideal: fn(f64) -> f64) -> Chart {
    let mut xs = Vec::from_iter(all.values().flatten().map(|&(times, _)| times));
    xs.sort_by(f64::total_cmp);
    let ideal = Vec::from_iter(xs.iter().map(|&x| [x, ideal(x)]));
    let ends = all.values().flatten().filter_map(|(_, group)| group.spread(measure)).flat_map(|spread| spread.ends());
    let ys = Vec::from_iter(ends.chain(ideal.iter().map(|&[_, y]| y)).chain([0.0]));
    let mut chart = Chart::new(
        Scale::whole(&format!("{unit}, as times those of the smallest place"), &xs),
        Scale::linear(name, &ys),
    );
    chart.reference(&ideal);
    for (index, (label, points)) in all.iter().enumerate() {
        let spreads = Vec::from_iter(points.iter().filter_map(|&(x, group)| Some((x, group.spread(measure)?))));
        spreads.iter().for_each(|&(x, spread)| chart.whisker(spread.ends().map(|end| [x, end]), Style(index)));
        chart.line(&Vec::from_iter(spreads.iter().map(|&(x, spread)| [x, spread.mean])), Style(index));
        chart.explain(Key::Line(Style(index)), if label.is_empty() { "measured" } else { label });
    }
    chart.explain(Key::Reference, "ideal");
    chart
}

fn bars(name: &str, groups: &[&Group], measure: Measure) -> Option<Chart> {
    let spreads = Vec::from_iter(groups.iter().filter_map(|group| Some((group.label(), group.spread(measure)?))));
    let xs = Vec::from_iter(spreads.iter().flat_map(|(_, spread)| spread.ends()).chain([0.0]));
    let mut chart =
        Chart::new(Scale::linear(name, &xs), Scale::named("", spreads.iter().map(|(label, _)| label.clone())));
    for (row, (_, spread)) in spreads.iter().enumerate() {
        chart.bar(row, [0.0, spread.mean], Style(0));
        chart.whisker(spread.ends().map(|end| [end, row as f64]), Style(1));
    }
    chart.reference(&[[1.0, -1.0], [1.0, spreads.len() as f64]]);
    (spreads.len() > 1).then_some(chart)
}

fn breakdown(groups: &[&Group]) -> Chart {
    let part = |row: &Row, at: usize| {
        row.result
            .time
            .map(|Time { compute, data, communication, waiting }| [compute, data, communication, waiting][at])
    };
    let times = Vec::from_iter(
        groups.iter().map(|group| [0, 1, 2, 3].map(|at| group.spread(|row| part(row, at)).map_or(0.0, |own| own.mean))),
    );
    let xs = Vec::from_iter(times.iter().map(|parts| parts.iter().sum()).chain([0.0]));
    let mut chart =
        Chart::new(Scale::linear("seconds", &xs), Scale::named("", groups.iter().map(|group| group.label())));
    for (at, name) in PARTS.into_iter().enumerate() {
        let style = Style([0, 5, 1, 4][at]);
        times
            .iter()
            .enumerate()
            .for_each(|(row, parts)| chart.bar(row, [at, at + 1].map(|end| parts[..end].iter().sum()), style));
        chart.explain(Key::Patch(style), name);
    }
    chart
}

pub fn all(summary: &Summary) -> Vec<Figure> {
    let all = Vec::from_iter(summary.groups.iter().filter(|group| group.rows.iter().any(|row| row.gain.is_some())));
    let Some(first) = all.first() else { return Vec::new() };
    let some = &all[..all.len().min(MOST_BARS)];
    let cut = if some.len() < all.len() {
        format!(" These are the first {} of {}.", some.len(), all.len())
    } else {
        String::new()
    };
    let unit = if first.rows[0].result.scale.as_ref().is_some_and(|scale| scale.gpus > 0) { "GPUs" } else { "threads" };
    let series = series(summary, &all);
    let of_one = |name: &str, caption: &str, measure: Measure, ideal| {
        let (chart, cut) = match &series {
            Some(series) => (lines(name, series, unit, measure, ideal), ""),
            None => (bars(name, some, measure)?, &*cut),
        };
        Some(Figure { name: name.into(), title: name.into(), caption: format!("{caption}{cut}"), svg: chart.finish() })
    };
    let caption = format!("The mean over the workers, in the order of the legend.{cut}");
    let figures = [
        of_one(
            "speed-up",
            "Samples a second, over those of the smallest place that did the same work.",
            |row| Some(row.gain?.speed_up),
            |x| x,
        ),
        of_one(
            "efficiency",
            "The speed-up, over how many times the threads or GPUs it took.",
            |row| row.gain?.efficiency,
            |_| 1.0,
        ),
        Some(Figure {
            name: "breakdown".into(),
            title: "where the time went".into(),
            caption,
            svg: breakdown(some).finish(),
        }),
    ];
    figures.into_iter().flatten().collect()
}
