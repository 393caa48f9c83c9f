//! Plots the learning curves of a run, and each setting's score against its training time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::chart::{Chart, LegendKey};
use super::drawing::{COLOURS, Figure, Style};
use super::scale::AxisScale;
use super::wording::Wording;
use crate::report::summary::{Spread, Summary, SummaryRow};

/// At most this many settings get a faint curve, besides those with a colour.
const MOST_FAINT: usize = 100;
const MOST_POINTS: usize = 150;

/// A setting and the mean of its headline metric.
type Ranked<'s> = (&'s SummaryRow<'s>, f64);

/// Ranks the settings that have the headline metric from the best to the worst, each with its mean.
fn ranking<'s>(Summary { groups, headline, .. }: &'s Summary) -> Vec<Ranked<'s>> {
    let mut all = Vec::from_iter(groups.iter().filter_map(|group| Some((group, group.metric(&headline.metric)?.mean))));
    all.sort_by(|a, b| b.0.is_best().cmp(&a.0.is_best()).then(headline.score(b.1).total_cmp(&headline.score(a.1))));
    all
}

fn whole_curve(group: &SummaryRow, key: &str, by_steps: bool) -> Vec<(f64, Spread)> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for entry in group.rows.iter().flat_map(|row| &row.result.history) {
        let at = if by_steps { entry.step } else { entry.epoch };
        values.entry(at).or_default().extend(entry.metrics.get(key).copied().flatten());
    }
    values.into_iter().filter_map(|(at, values)| Some((at as f64, Spread::of(values)?))).collect()
}

/// Leaves out each setting whose curve is the start of a longer one, or equals that of a better setting.
fn without_hidden<'s>(ranking: &[Ranked<'s>], key: &str, by_steps: bool) -> Vec<Ranked<'s>> {
    let points = |&(group, _): &Ranked| {
        let all = whole_curve(group, key, by_steps).into_iter();
        Vec::from_iter(all.map(|(x, spread)| [x, spread.mean].map(f64::to_bits)))
    };
    // In this order, a curve comes just before one that hides it.
    let mut curves = Vec::from_iter(ranking.iter().map(points).zip((0..).map(Reverse)));
    curves.sort();
    let mut is_hidden = vec![false; ranking.len()];
    for pair in curves.windows(2) {
        is_hidden[pair[0].1.0] = !pair[0].0.is_empty() && pair[1].0.starts_with(&pair[0].0);
    }
    ranking.iter().zip(is_hidden).filter(|&(_, is_hidden)| !is_hidden).map(|(&own, _)| own).collect()
}

fn curve(group: &SummaryRow, key: &str, by_steps: bool) -> Vec<(f64, Spread)> {
    let all = whole_curve(group, key, by_steps);
    let every = all.len().div_ceil(MOST_POINTS).max(1);
    all.into_iter().rev().step_by(every).rev().collect()
}

pub fn curves(summary: &Summary, wording: &Wording) -> Vec<Figure> {
    let (ranking, histories) = (ranking(summary), || summary.listing.rows.iter().map(|row| &row.result.history));
    let by_steps = histories().any(|history| history.windows(2).any(|pair| pair[0].epoch == pair[1].epoch));
    let (headline, has_repeats) = (&summary.headline, summary.has_repeats());
    let of_one = |key: &str| {
        let visible = without_hidden(&ranking, key, by_steps);
        let (first, rest) = visible.split_at(visible.len().min(COLOURS.len()));
        let curves = Vec::from_iter(first.iter().map(|(group, _)| curve(group, key, by_steps)));
        let others = rest.iter().step_by(rest.len().div_ceil(MOST_FAINT).max(1));
        let others = Vec::from_iter(others.map(|(group, _)| curve(group, key, by_steps)));
        let xs = Vec::from_iter(curves.iter().chain(&others).flatten().map(|&(x, _)| x));
        let points = || curves.iter().flatten().map(|(_, spread)| spread);
        // A band is cut off at half the lowest mean, so that it fits a logarithmic axis.
        let lowest = points().map(|spread| spread.mean).reduce(f64::min)?;
        let floor = if points().all(|spread| spread.mean > 0.0) { lowest / 2.0 } else { f64::MIN };
        let ys = Vec::from_iter(points().flat_map(|spread| spread.ends()).map(|end| end.max(floor)));
        let y = AxisScale::for_metric(key, &ys, headline.highest && key == headline.metric);
        let mut chart = Chart::new(AxisScale::whole(if by_steps { "update" } else { "epoch" }, &xs), y);

        let means = |curve: &[(f64, Spread)]| Vec::from_iter(curve.iter().map(|(x, spread)| [*x, spread.mean]));
        others.iter().for_each(|curve| chart.faint_line(&means(curve)));
        for (index, curve) in curves.iter().enumerate().filter(|(_, curve)| has_repeats && !curve.is_empty()) {
            chart.band(&Vec::from_iter(curve.iter().map(|(x, spread)| (*x, spread.ends()))), Style(index));
        }
        curves.iter().enumerate().rev().for_each(|(index, curve)| chart.line(&means(curve), Style(index)));
        for (index, (group, _)) in first.iter().enumerate().filter(|_| summary.groups.len() > 1) {
            chart.add_legend(LegendKey::Line(Style(index)), &group.label());
        }
        match (others.len(), rest.len()) {
            (_, 0) => {}
            (some, all) if some < all => chart.add_legend(LegendKey::Faint, &format!("{some} of the other {all}")),
            (_, all) => chart.add_legend(LegendKey::Faint, &format!("the other {all}")),
        }
        let colours = format!("The best {} by {} have colours, and set the range.", first.len(), headline.metric);
        let bands = "A line is the mean over seeds and folds, and its band one standard deviation.";
        let hidden = "A curve that lies on another, as a shorter training's does on a longer one's, is left out.";
        let remarks = [
            (!rest.is_empty()).then_some(&*colours),
            (visible.len() < ranking.len()).then_some(hidden),
            has_repeats.then_some(bands),
        ];
        let caption = Vec::from_iter(remarks.into_iter().flatten()).join(" ");
        Some(Figure { name: format!("curve-{key}"), title: key.into(), caption, svg: chart.finish(wording) })
    };
    IndexSet::from([&*headline.metric, "val_loss", "train_loss"]).into_iter().filter_map(of_one).collect()
}

pub fn score_against_time(summary: &Summary, wording: &Wording) -> Option<Figure> {
    let (headline, ranking) = (&summary.headline, Some(ranking(summary)).filter(|all| all.len() > 1)?);
    let point = |&(group, mean): &(&SummaryRow, f64)| {
        Some(([group.spread(|row| Some(row.result.seconds))?.mean, mean], Some(group.label())))
    };
    let mut points = Vec::from_iter(ranking.iter().filter_map(point));
    let (best, [xs, ys]) =
        (points[0].0, [0, 1].map(|axis| Vec::from_iter(points.iter().map(|(point, _)| point[axis]))));
    let y = AxisScale::for_metric(&headline.metric, &ys, headline.highest);
    let mut chart = Chart::new(AxisScale::fitting("seconds of training", &xs), y);

    points.sort_by(|a, b| a.0[0].total_cmp(&b.0[0]));
    let mut front = vec![points[0].0];
    for &([x, y], _) in &points {
        let [_, before] = front[front.len() - 1];
        if headline.score(y) > headline.score(before) {
            front.extend([[x, before], [x, y]]);
        }
    }
    front.push([points[points.len() - 1].0[0], front[front.len() - 1][1]]);
    chart.reference(&front);
    chart.dots(points, Style(0));
    chart.marker(best, Style(1));
    chart.add_legend(LegendKey::Marker(Style(1)), &ranking[0].0.label());
    chart.add_legend(LegendKey::Reference, "the best within that time");
    let caption = match summary.listing.rows.iter().all(|row| row.result.exclusive) {
        true => "Each trial had the machine to itself.",
        false => "Trials may have run side by side, which lengthens their times. Under exclusive = true none does.",
    };
    let title = format!("{} against time", headline.metric);
    Some(Figure { name: "time".into(), title, caption: caption.into(), svg: chart.finish(wording) })
}
