//! Plots the speed-up and the scaling efficiency of each placement, and where its workers' time went.

use indexmap::{IndexMap, IndexSet};

use super::chart::{Chart, LegendKey};
use super::drawing::{COLOURS, Figure, Style};
use super::scale::AxisScale;
use super::wording::Wording;
use crate::record::{Row, TimeBreakdown};
use crate::report::summary::{Summary, SummaryRow};
use crate::spec::describe_axes;

const MOST_BARS: usize = 24;
const PARTS: [&str; 4] = ["compute", "data", "communication", "waiting"];

type Measure = fn(&Row) -> Option<f64>;

/// One series for each setting of the axes that change what is learned. A point is a placement's threads or GPUs, as a
/// multiple of those of the smallest placement, with its trials.
type Series<'a> = IndexMap<String, Vec<(f64, &'a SummaryRow<'a>)>>;

/// Returns the series, unless two placements of one series have the same size or there are too few colours.
fn series<'a>(summary: &Summary, groups: &[&'a SummaryRow]) -> Option<Series<'a>> {
    let (mut firsts, mut placing) = (IndexMap::new(), IndexSet::<&str>::new());
    for row in &summary.listing.rows {
        let first = *firsts.entry(&row.result.scale.as_ref()?.work).or_insert(row);
        let differing = row.axes.iter().filter(|&(name, own)| first.axes.get(name) != Some(own));
        placing.extend(differing.map(|(name, _)| name.as_str()));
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
    let x = AxisScale::whole(&format!("{unit}, as times those of the smallest place"), &xs);
    let mut chart = Chart::new(x, AxisScale::linear(name, &ys));
    chart.reference(&ideal);
    for (index, (label, points)) in all.iter().enumerate() {
        let spreads = Vec::from_iter(points.iter().filter_map(|&(x, group)| Some((x, group.spread(measure)?))));
        spreads.iter().for_each(|&(x, spread)| chart.whisker(spread.ends().map(|end| [x, end]), Style(index)));
        chart.line(&Vec::from_iter(spreads.iter().map(|&(x, spread)| [x, spread.mean])), Style(index));
        chart.add_legend(LegendKey::Line(Style(index)), if label.is_empty() { "measured" } else { label });
    }
    chart.add_legend(LegendKey::Reference, "ideal");
    chart
}

fn bars(name: &str, groups: &[&SummaryRow], measure: Measure) -> Option<Chart> {
    let spreads = Vec::from_iter(groups.iter().filter_map(|group| Some((group.label(), group.spread(measure)?))));
    let xs = Vec::from_iter(spreads.iter().flat_map(|(_, spread)| spread.ends()).chain([0.0]));
    let mut chart =
        Chart::new(AxisScale::linear(name, &xs), AxisScale::named("", spreads.iter().map(|(label, _)| label.clone())));
    for (row, (_, spread)) in spreads.iter().enumerate() {
        chart.bar(row, [0.0, spread.mean], Style(0));
        chart.whisker(spread.ends().map(|end| [end, row as f64]), Style(1));
    }
    chart.reference(&[[1.0, -1.0], [1.0, spreads.len() as f64]]);
    (spreads.len() > 1).then_some(chart)
}

fn breakdown(groups: &[&SummaryRow]) -> Chart {
    let parts = |time: TimeBreakdown| [time.compute, time.data, time.communication, time.waiting];
    let mean = |group: &SummaryRow, at: usize| {
        group.spread(|row| Some(parts(row.result.time?)[at])).map_or(0.0, |own| own.mean)
    };
    let times = Vec::from_iter(groups.iter().map(|group| [0, 1, 2, 3].map(|at| mean(group, at))));
    let xs = Vec::from_iter(times.iter().map(|parts| parts.iter().sum()).chain([0.0]));
    let mut chart =
        Chart::new(AxisScale::linear("seconds", &xs), AxisScale::named("", groups.iter().map(|group| group.label())));
    for (at, name) in PARTS.into_iter().enumerate() {
        let style = Style([0, 5, 1, 4][at]);
        for (row, parts) in times.iter().enumerate() {
            chart.bar(row, [at, at + 1].map(|end| parts[..end].iter().sum()), style);
        }
        chart.add_legend(LegendKey::Patch(style), name);
    }
    chart
}

pub fn all(summary: &Summary, wording: &Wording) -> Vec<Figure> {
    let all = Vec::from_iter(summary.groups.iter().filter(|group| group.rows.iter().any(|row| row.gain.is_some())));
    let Some(first) = all.first() else { return Vec::new() };
    let some = &all[..all.len().min(MOST_BARS)];
    let cut = (some.len() < all.len()).then(|| format!(" These are the first {} of {}.", some.len(), all.len()));
    let cut = cut.unwrap_or_default();
    let unit = if first.rows[0].result.scale.as_ref().is_some_and(|scale| scale.gpus > 0) { "GPUs" } else { "threads" };
    let series = series(summary, &all);
    let of_one = |name: &str, caption: &str, measure: Measure, ideal| {
        let (chart, cut) = match &series {
            Some(series) => (lines(name, series, unit, measure, ideal), ""),
            None => (bars(name, some, measure)?, &*cut),
        };
        Some(Figure {
            name: name.into(),
            title: name.into(),
            caption: format!("{caption}{cut}"),
            svg: chart.finish(wording),
        })
    };
    let caption = "Samples a second, over those of the smallest place that did the same work.";
    let speed_up = of_one("speed-up", caption, |row| Some(row.gain?.speed_up), |x| x);
    let caption = "The speed-up, over how many times the threads or GPUs it took.";
    let efficiency = of_one("efficiency", caption, |row| row.gain?.efficiency, |_| 1.0);
    let (caption, svg) =
        (format!("The mean over the workers, in the order of the legend.{cut}"), breakdown(some).finish(wording));
    let time = Figure { name: "breakdown".into(), title: "where the time went".into(), caption, svg };
    speed_up.into_iter().chain(efficiency).chain([time]).collect()
}
