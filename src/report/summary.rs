//! Groups a run's trials for people to read: by the axes that vary, with the seeds and folds of a setting as one row.

use indexmap::{IndexMap, IndexSet};

use crate::record::{BASE, Listing, REPEATS, Row, VARIANT, without_repeats};
use crate::spec::{Axes, Metric, Select, describe_axes};

/// The mean and the standard deviation of some values.
#[derive(Clone, Copy)]
pub struct Spread {
    pub mean: f64,
    /// The sample standard deviation, which a single value does not have.
    pub std: Option<f64>,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values = Vec::from_iter(values);
        let mean = values.iter().copied().reduce(|a, b| a + b)? / values.len() as f64;
        let squares = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>();
        Some(Self { mean, std: (values.len() > 1).then(|| (squares / (values.len() - 1) as f64).sqrt()) })
    }

    /// Returns the values one standard deviation below and above the mean.
    pub fn ends(self) -> [f64; 2] {
        [-1.0, 1.0].map(|side| self.mean + side * self.std.unwrap_or(0.0))
    }
}

/// Trials that differ in seed and fold alone.
pub struct SummaryRow<'a> {
    /// The axes that vary within the run, without seed and fold.
    pub axes: Axes,
    pub rows: Vec<&'a Row>,
}

impl SummaryRow<'_> {
    /// Aggregates a value over the trials that have finished, or over all if none has.
    pub fn spread(&self, value: impl Fn(&Row) -> Option<f64>) -> Option<Spread> {
        let has_finished = self.rows.iter().any(|row| row.result.has_weights());
        Spread::of(
            self.rows.iter().filter(|row| row.result.has_weights() || !has_finished).filter_map(|row| value(row)),
        )
    }

    pub fn metric(&self, key: &str) -> Option<Spread> {
        self.spread(|row| metric(row, key))
    }

    pub fn is_best(&self) -> bool {
        self.rows.iter().any(|row| row.best)
    }

    pub fn label(&self) -> String {
        describe_axes(&self.axes)
    }
}

pub fn metric(row: &Row, key: &str) -> Option<f64> {
    *row.result.metrics.get(key)?
}

/// The results of one run, grouped into settings.
pub struct Summary<'a> {
    pub listing: &'a Listing,
    pub varying: IndexSet<&'a str>,
    /// The settings, in the order of their first trials.
    pub groups: Vec<SummaryRow<'a>>,
    /// The metric that the run is judged by: `select`, or else the most telling one that it has.
    pub headline: Select,
}

impl<'a> Summary<'a> {
    pub fn of(listing @ Listing { run, rows }: &'a Listing) -> Self {
        let all = || run.trials.iter().map(|entry| &entry.axes);
        let mut varying = IndexSet::from_iter(all().flat_map(Axes::keys).map(String::as_str));
        varying.retain(|&name| all().any(|axes| axes.get(name) != run.trials[0].axes.get(name)));
        let mut groups = IndexMap::<_, SummaryRow>::new();
        for row in rows {
            let is_kept = |(name, _): &(String, _)| varying.contains(&**name) && !REPEATS.contains(&&**name);
            let new = || SummaryRow { axes: row.axes.clone().into_iter().filter(is_kept).collect(), rows: Vec::new() };
            groups.entry(without_repeats(&row.axes)).or_insert_with(new).rows.push(row);
        }
        let headline = run.select.clone().unwrap_or_else(|| {
            let is_there = |key: &&str| rows.iter().any(|row| row.result.metrics.contains_key(*key));
            let key = ["test_accuracy", "test_loss"].into_iter().find(is_there).unwrap_or("train_loss");
            Select { metric: key.into(), highest: Metric::is_better_higher(key) == Some(true) }
        });
        Self { listing, varying, groups: groups.into_values().collect(), headline }
    }

    pub fn has_repeats(&self) -> bool {
        self.groups.len() < self.listing.rows.len()
    }
}

/// Returns, for each of `all` that is a variant, the index of its `base`.
pub fn bases<'a>(all: impl Iterator<Item = &'a Axes> + Clone) -> Vec<Option<usize>> {
    let others = |axes: &Axes| describe_axes(&axes.clone().into_iter().filter(|(name, _)| name != VARIANT).collect());
    let bases = all.clone().enumerate().filter(|(_, axes)| axes.get(VARIANT).is_some_and(|own| own == BASE));
    let bases: IndexMap<_, _> = bases.map(|(index, axes)| (others(axes), index)).collect();
    all.map(|axes| axes.get(VARIANT).filter(|&own| own != BASE).and_then(|_| bases.get(&others(axes)).copied()))
        .collect()
}
