//! Plots the effect of each hyperparameter axis, and of each pair of axes, on the metric that trials are judged by.

use indexmap::IndexMap;

use super::chart::{Chart, LegendKey};
use super::drawing::{Figure, Style, number};
use super::matrix::{MatrixCell, Side, VIRIDIS, matrix};
use super::scale::{AxisScale, is_wide};
use super::wording::Wording;
use crate::record::{REPEATS, Row};
use crate::report::summary::{Spread, Summary, metric};
use crate::spec::{describe_axes, describe_value};

/// A numeric axis with more than `MOST_NUMBERS` values is cut into `RANGES` ranges.
const MOST_NUMBERS: usize = 10;
const RANGES: usize = 5;
const MOST_NAMES: usize = 24;
/// One plot draws at most this many trials.
const MOST_DOTS: usize = 1000;

/// A trial that has finished, and its score.
type ScoredTrial<'a> = (&'a Row, f64);

struct EffectAxis<'a> {
    name: &'a str,
    /// The label of each value or range, with the indices of the trials that have it.
    levels: Vec<(String, Vec<usize>)>,
    is_numeric: bool,
    has_ranges: bool,
}

impl<'a> EffectAxis<'a> {
    fn of(name: &'a str, trials: &[ScoredTrial]) -> Self {
        let values = trials.iter().enumerate().filter_map(|(index, (row, _))| Some((row.axes.get(name)?, index)));
        let mut values = Vec::from_iter(values);
        let is_numeric = values.iter().all(|(value, _)| value.is_number());
        let size = |value: &serde_json::Value| value.as_f64().filter(|_| is_numeric).unwrap_or(0.0);
        values.sort_by(|a, b| size(a.0).total_cmp(&size(b.0)));
        let mut levels = IndexMap::<_, Vec<_>>::new();
        values.iter().for_each(|&(value, index)| levels.entry(describe_value(value)).or_default().push(index));
        let mut levels = Vec::from_iter(levels);
        let short = |index: &usize| number(size(&trials[*index].0.axes[name]), 3);
        let has_ranges = is_numeric && levels.len() > MOST_NUMBERS;
        if has_ranges {
            let range = |some: &[(String, Vec<usize>)]| {
                let all = Vec::from_iter(some.iter().flat_map(|(_, own)| own).copied());
                (format!("{} to {}", short(&all[0]), short(&all[all.len() - 1])), all)
            };
            let start = |at: usize| at * levels.len() / RANGES;
            levels = (0..RANGES).map(|at| range(&levels[start(at)..start(at + 1)])).collect();
        }
        // A value that a random search has drawn has too many digits for a label.
        for (name, own) in levels.iter_mut().filter(|(name, _)| is_numeric && !has_ranges && name.len() > 7) {
            *name = short(&own[0]);
        }
        Self { name, levels, is_numeric, has_ranges }
    }

    fn spreads(&self, trials: &[ScoredTrial]) -> Vec<Spread> {
        self.levels.iter().filter_map(|(_, own)| Spread::of(own.iter().map(|&index| trials[index].1))).collect()
    }

    /// Yields the index of each trial that has this axis, with the index of its level.
    fn members(&self) -> impl Iterator<Item = (usize, usize)> {
        self.levels.iter().enumerate().flat_map(|(level, (_, own))| own.iter().map(move |&index| (index, level)))
    }

    fn side(&self, wording: &Wording) -> Side {
        Side {
            title: wording.label(self.name),
            names: self.levels.iter().map(|(name, _)| wording.label(name)).collect(),
        }
    }

    /// The share of the scores' variance that its levels explain, less what so many levels would by chance (ε²).
    fn explained(&self, trials: &[ScoredTrial]) -> Option<f64> {
        let variance = Spread::of(self.members().map(|(index, _)| trials[index].1))?.std?.powi(2);
        let squares = |(spread, (_, own)): (Spread, &(String, Vec<usize>))| {
            spread.std.unwrap_or(0.0).powi(2) * (own.len() - 1) as f64
        };
        let within: f64 = self.spreads(trials).into_iter().zip(&self.levels).map(squares).sum();
        let freedom = self.members().count() - self.levels.len();
        (freedom > 0 && variance > 0.0).then(|| (1.0 - within / freedom as f64 / variance).max(0.0))
    }
}

pub fn all(summary: &Summary, wording: &Wording) -> Vec<Figure> {
    let (key, finished) =
        (&summary.headline.metric, summary.listing.rows.iter().filter(|row| row.result.has_weights()));
    let trials = Vec::from_iter(finished.filter_map(|row| Some((row, metric(row, key)?))));
    let names = summary.varying.iter().filter(|name| !REPEATS.contains(name));
    let mut axes = Vec::from_iter(names.map(|name| EffectAxis::of(name, &trials)).filter(|axis| axis.levels.len() > 1));
    let mut figures = Vec::from_iter(axes.iter().map(|axis| effect(summary, axis, &trials, wording)));
    figures.extend(importance(summary, &axes, &trials, wording));

    let reach = |axis: &EffectAxis| {
        Spread::of(axis.spreads(&trials).iter().map(|spread| spread.mean)).and_then(|means| means.std).unwrap_or(0.0)
    };
    axes.retain(|axis| axis.levels.len() <= MOST_NAMES);
    axes.sort_by(|a, b| reach(b).total_cmp(&reach(a)));
    let pairs = [(0, 1), (0, 2), (1, 2)].into_iter().filter_map(|(a, b)| Some([axes.get(a)?, axes.get(b)?]));
    figures.extend(pairs.filter_map(|pair| heat_map(summary, pair, &trials, wording)));
    figures
}

/// Ranks the axes of a run that has several by how much each alone decides the score.
fn importance(summary: &Summary, axes: &[EffectAxis], trials: &[ScoredTrial], wording: &Wording) -> Option<Figure> {
    let mut shares = Vec::from_iter(axes.iter().filter_map(|axis| Some((axis.name, axis.explained(trials)?))));
    if shares.len() < 2 {
        return None;
    }
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    let names = AxisScale::named("", shares.iter().map(|&(name, _)| name.into()));
    let mut chart = Chart::new(AxisScale::linear("share of the variance", &[0.0, 1.0]), names);
    shares.iter().enumerate().for_each(|(row, &(_, share))| chart.bar(row, [0.0, share], Style(0)));
    let title = format!("what decides {}", summary.headline.metric);
    let caption = "Each axis is taken alone, so what two do only together is not counted.".into();
    Some(Figure { name: "importance".into(), title, caption, svg: chart.finish(wording) })
}

fn effect(Summary { headline, .. }: &Summary, axis: &EffectAxis, trials: &[ScoredTrial], wording: &Wording) -> Figure {
    let (key, mut levels) = (&headline.metric, Vec::from_iter(axis.levels.iter().zip(axis.spreads(trials))));
    let mut caption = String::from("Each dot is a trial, whatever its other axes.");
    if levels.len() > MOST_NAMES {
        caption += &format!(" These are the best {MOST_NAMES} of {} values.", levels.len());
        levels.sort_by(|a, b| headline.score(b.1.mean).total_cmp(&headline.score(a.1.mean)));
        levels.truncate(MOST_NAMES);
    }
    let mut members = Vec::new();
    for (level, ((_, own), _)) in levels.iter().enumerate() {
        members.extend(own.iter().map(|&index| (level as f64, index)));
    }
    let ends = levels.iter().flat_map(|(_, spread)| spread.ends());
    let scores = Vec::from_iter(members.iter().map(|&(_, index)| trials[index].1).chain(ends));
    let of_scores = AxisScale::for_metric(key, &scores, headline.highest);
    let value = |index: usize| trials[index].0.axes[axis.name].as_f64().unwrap_or(0.0);
    let names = levels.iter().map(|((name, _), _)| name.clone());
    let of_values = match axis.has_ranges {
        true => AxisScale::fitting(axis.name, &Vec::from_iter(members.iter().map(|&(_, index)| value(index)))),
        false => AxisScale::named(if axis.is_numeric { axis.name } else { "" }, names),
    };
    // Names may be long, so they go down the side.
    let place = |along: f64, score: f64| if axis.is_numeric { [along, score] } else { [score, along] };
    let mut chart = if axis.is_numeric { Chart::new(of_values, of_scores) } else { Chart::new(of_scores, of_values) };

    let has_several = members.len() > levels.len();
    let dot = |&(level, index): &(f64, usize)| {
        let aside = (index as f64 * 0.618_034).fract() * 0.44 - 0.22;
        let title = (members.len() <= 150).then(|| describe_axes(&trials[index].0.axes));
        (place(if axis.has_ranges { value(index) } else { level + aside }, trials[index].1), title)
    };
    if has_several {
        chart.dots(members.iter().step_by(members.len().div_ceil(MOST_DOTS)).map(dot).collect(), Style(0));
    }
    let (style, mut means) = (Style(usize::from(has_several)), Vec::new());
    for (((_, own), spread), level) in levels.iter().zip(0..) {
        let along = if axis.has_ranges { value(own[own.len() / 2]) } else { f64::from(level) };
        chart.whisker(spread.ends().map(|end| place(along, end)), style);
        chart.marker(place(along, spread.mean), style);
        means.push(place(along, spread.mean));
    }
    if axis.is_numeric {
        chart.line(&means, style);
    }
    if has_several {
        let of_what = if axis.has_ranges { " of each fifth" } else { "" };
        chart.add_legend(LegendKey::Marker(style), &format!("mean ± standard deviation{of_what}"));
    }
    let title = format!("{key} by {}", axis.name);
    Figure { name: format!("effect-{}", axis.name), title, caption, svg: chart.finish(wording) }
}

/// Draws the mean score for each pair of values, unless the two axes are zipped and so fill only a diagonal.
fn heat_map(
    Summary { headline, .. }: &Summary,
    mut pair: [&EffectAxis; 2],
    trials: &[ScoredTrial],
    wording: &Wording,
) -> Option<Figure> {
    pair.sort_by_key(|axis| axis.levels.iter().map(|(name, _)| name.len()).max());
    let [columns, rows] = pair;
    let mut cells = IndexMap::<_, Vec<ScoredTrial>>::new();
    let row_of = IndexMap::<_, _>::from_iter(rows.members());
    for (index, column) in columns.members() {
        if let Some(&row) = row_of.get(&index) {
            cells.entry((column, row)).or_default().push(trials[index]);
        }
    }
    if cells.len() <= columns.levels.len().max(rows.levels.len()) {
        return None;
    }
    let mean = |own: &Vec<ScoredTrial>| own.iter().map(|(_, score)| score).sum::<f64>() / own.len() as f64;
    let [least, most] = [f64::min, f64::max].map(|pick| cells.values().map(mean).reduce(pick).unwrap_or(0.0));
    let text = |value: f64| if (0.01..10.0).contains(&value) { format!("{value:.3}") } else { number(value, 3) };
    let is_log = !headline.highest && is_wide(&[least, most]);
    let along = |value: f64| if is_log { value.ln() } else { value };
    let cell = |column, row| {
        let own = cells.get(&(column, row))?;
        let share = if most > least { (along(mean(own)) - along(least)) / (along(most) - along(least)) } else { 0.5 };
        Some(MatrixCell { share, text: text(mean(own)), is_marked: own.iter().any(|(row, _)| row.best) })
    };
    let svg = matrix(
        [&columns.side(wording), &rows.side(wording)],
        VIRIDIS,
        [text(least), wording.label(&headline.metric), text(most)],
        cell,
    );
    let caption = "Each cell is the mean of its trials. The framed one has the best trial.".into();
    let title = format!("{} by {} and {}", headline.metric, columns.name, rows.name);
    Some(Figure { name: format!("map-{}-{}", columns.name, rows.name), title, caption, svg })
}
