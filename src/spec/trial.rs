//! Experiments and trials, with their grids expanded. `N` is the model's graph, which `ir` defines.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::{
    Dataset, Description, Device, DeviceKind, Digest, Legend, Located, MetricChoices, Place, Precision, Search, Select,
    Start, Training, legend,
};
use crate::diagnostic::{Diagnostic, Span};

/// A trial's value on each axis of its grid. Each is a number, a string or a boolean.
pub type Axes = IndexMap<String, Value>;

pub fn describe_value(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_string)
}

/// Writes axes as in `act = relu, lr = 0.01`.
pub fn describe_axes(axes: &Axes) -> String {
    axes.iter().map(|(name, value)| format!("{name} = {}", describe_value(value))).collect::<Vec<_>>().join(", ")
}

/// An experiment with all its trials.
#[derive(Debug)]
pub struct Experiment<N> {
    pub name: String,
    /// How the best trial is chosen. It is `None` if there is no validation split.
    pub select: Option<Select>,
    /// The trials in grid order. Under `search` they are random draws, which stand in for those that TPE will propose.
    pub trials: Vec<Trial<N>>,
    /// The trials that `--where` excludes. They are never trained, but a decision counts those that are stored.
    pub left_out: Vec<Trial<N>>,
    /// The search and its seed, if all trials have the same ones.
    pub search: Option<(Located<Search>, u64)>,
    /// It is false for an experiment that is only here because another starts from it.
    pub is_asked: bool,
}

/// One training: a point of a grid, with its data, its network, its settings and its placement.
#[derive(Debug)]
pub struct Trial<N> {
    pub axes: Axes,
    /// Its index among the trials of its experiment, including those that are left out.
    pub number: usize,
    /// Its position in the grid, as fractions from 0 to 1: first among the variants, and then along each axis.
    pub shares: Vec<f64>,
    /// Trials with equal data share one of these, as do those with equal networks.
    pub data: Arc<Data>,
    pub network: Located<Arc<N>>,
    pub training: Training,
    pub place: Located<Place>,
    pub exclusive: bool,
    /// Where `accumulate` or the batch size was set, or else the experiment's name.
    pub batch_span: Span,
    /// The warnings of the checks, which are stored with the result.
    pub warnings: Vec<Diagnostic>,
    /// Under `refit`, the same setting without a validation split, which is trained if this one wins.
    pub refit: Option<Box<Trial<N>>>,
}

/// A dataset, with its name and the description of its contents.
#[derive(Debug)]
pub struct Data {
    pub name: String,
    pub dataset: Located<Dataset>,
    pub description: Description,
}

impl<N> Experiment<N> {
    /// All trials that the experiment's name may come to stand for, which includes those that `--where` leaves out.
    pub fn contenders(&self) -> impl Iterator<Item = &Trial<N>> {
        self.trials.iter().chain(&self.left_out).map(|trial| trial.refit.as_deref().unwrap_or(trial))
    }

    /// The experiments that its trials start from, with repeats.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.trials.iter().filter_map(Trial::source)
    }
}

impl<N> Trial<N> {
    /// Returns the same trial on the default device.
    pub fn unplaced(&self) -> Self {
        Self { place: self.place.clone().map(|_| Device::default().into()), exclusive: false, ..self.copied() }
    }

    /// Returns the trial that `refit` trains if this one wins, with the `axes` and the `number` that it is listed by.
    pub fn refitted(&self, axes: Axes, number: usize) -> Option<Self> {
        let (place, exclusive, warnings) = (self.place.clone(), self.exclusive, self.warnings.clone());
        Some(Self { axes, number, place, exclusive, warnings, ..self.refit.as_ref()?.copied() })
    }

    fn copied(&self) -> Self {
        Self {
            axes: self.axes.clone(),
            shares: self.shares.clone(),
            data: Arc::clone(&self.data),
            network: self.network.clone(),
            training: self.training.clone(),
            place: self.place.clone(),
            exclusive: self.exclusive,
            batch_span: self.batch_span.clone(),
            number: self.number,
            warnings: Vec::new(),
            refit: None,
        }
    }

    /// The experiment whose best trial it starts from.
    pub fn source(&self) -> Option<&str> {
        if let Some(Start::Best(name)) = self.training.start_from.as_deref() { Some(name) } else { None }
    }

    /// Hashes the file of weights that it starts from. An absent file gets a hash that no stored trial has.
    pub fn pretrained_origin(&self) -> Option<Digest> {
        let start = self.training.start_from.as_ref().filter(|_| self.source().is_none())?;
        let Some(weights) = &self.training.pretrained else {
            return Some(Digest::of(&("absent", format!("{start:?}"))));
        };
        let origin = Digest::of(&(weights.digest, &weights.normalizer));
        Some(weights.legend.as_ref().map_or(origin, |theirs| self.matched(origin, theirs)))
    }

    /// Whether initial weights with this legend must be matched to the data by name.
    pub fn needs_matching(&self, theirs: &Legend) -> bool {
        let classifiers = self
            .training
            .objectives
            .iter()
            .filter(|objective| objective.task.has_classes() || objective.task == super::Task::Multilabel);
        let heads = Vec::from_iter(classifiers.map(|objective| objective.head.as_deref()));
        legend::needs_matching(theirs, &self.data.description.legend, &heads)
    }

    /// Returns the hash `origin` of initial weights with this legend, changed if they are matched by name.
    pub fn matched(&self, origin: Digest, theirs: &Legend) -> Digest {
        if self.needs_matching(theirs) { origin.then(Digest::of(&"matched by name")) } else { origin }
    }

    /// Lists the settings that this release can check but cannot run, in the words that messages use.
    pub fn unsupported(&self) -> Vec<Located<String>> {
        let precision = &self.training.precision;
        let any = |is_such: fn(&Device) -> bool| self.place.devices.iter().any(is_such);
        let what = match **precision {
            // burn's matmuls round their operands to TF32 wherever the GPU has it.
            Precision::F32 | Precision::Bf16 if any(|device| device.is_reference) => {
                "`reference(cuda)` without `precision = tf32`"
            }
            Precision::Bf16 if any(Device::is_on_burn) => "`precision = bf16` except on `cpu` and `cuda`",
            Precision::Tf32 if any(|device| device.kind != DeviceKind::Cuda) => "`precision = tf32` without a CUDA GPU",
            _ => return Vec::new(),
        };
        vec![Located::new(what.into(), &precision.span)]
    }

    pub fn metric_choices(&self) -> MetricChoices {
        let objectives = || self.training.objectives.iter();
        MetricChoices {
            positives: objectives().flat_map(|objective| objective.positives.clone()).collect(),
            code_metrics: objectives()
                .flat_map(|own| own.code_metrics.iter().map(|metric| own.key("", metric)[1..].into()))
                .collect(),
        }
    }

    pub fn label(&self, experiment: &str) -> String {
        if self.axes.is_empty() {
            experiment.to_string()
        } else {
            format!("{experiment} ({})", describe_axes(&self.axes))
        }
    }
}
