//! Reads new samples as a trained model expects them: with the classes, columns and statistics of its training data.

use std::sync::Arc;

use serde::Deserialize;

use super::label_scheme::LabelScheme;
use super::normalize::Normalizer;
use super::prepared::PreparedData;
use crate::data::formats::{ChatFormat, is_within_one};
use crate::data::transform;
use crate::diagnostic::{Code, Diagnostic, Result, plural};
use crate::record::StoredWeights;
use crate::spec::legend::{CHAT, RANGE, STEP};
use crate::spec::{Data, DataSource, Dataset, Located, Normalize, Shape, TableFormat, TableOptions, Target, Task};

/// A trained model expects its inputs to be read and normalised as its training data was, which this describes.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    /// The model was trained on this data, whose files need not be here.
    pub data: &'a Data,
    pub input: Shape,
    pub weights: &'a StoredWeights,
    /// This is the text of the `tokenizer.json` that is stored with the model.
    pub tokenizer: Option<&'a Arc<str>>,
}

impl Expected<'_> {
    pub fn scheme(&self, head: Option<&str>) -> LabelScheme {
        match (self.data.description.targets.get(head), self.weights.class_names(head)) {
            (_, Some(names)) => LabelScheme::Names(names),
            (Some(&Target { task, classes, .. }), _) if task.has_classes() || self.has_tags(head) => {
                LabelScheme::Counted(classes)
            }
            (Some(Target { task: Task::Reconstruct, .. }), _) => LabelScheme::Counted(1),
            _ => LabelScheme::Numbers,
        }
    }

    fn has_tags(&self, head: Option<&str>) -> bool {
        self.data.dataset.train.implied_task(head) == Some(Task::Multilabel)
    }

    pub fn chat(&self) -> Option<ChatFormat> {
        ChatFormat::deserialize(self.weights.legend.get(CHAT)?).ok()
    }

    /// Returns the usual step between two rows of the series that the model was trained on.
    pub fn step(&self) -> Option<f64> {
        self.weights.legend.get(STEP)?.as_f64()
    }

    /// Returns the vocabulary of a model that was trained on text without a tokenizer.
    pub fn characters(&self) -> Option<Vec<char>> {
        Vec::deserialize(self.weights.legend.get("vocabulary")?).ok()
    }

    pub fn table_options(&self) -> Option<&TableOptions> {
        match &*self.data.dataset.train {
            DataSource::Table { options, .. } if !matches!(self.input, Shape::Image { .. }) => Some(options),
            _ => None,
        }
    }

    pub fn normalizer(&self) -> Normalizer {
        let [mean, std] = self.weights.normalizer.clone().expect("stored weights have one");
        Normalizer::new(mean, std)
    }

    /// Checks that images of bytes, or of floats in this `range`, are on the scale that the model was trained on.
    pub fn check_scale(&self, range: Option<[f32; 2]>) -> Result<(), String> {
        /// Resampling and noise take pixels somewhat beyond white.
        const MOST_OVERSHOOT: f32 = 2.0;
        if !matches!(self.input, Shape::Image { .. }) {
            return Ok(());
        }
        let Normalizer { mean, std, .. } = self.normalizer();
        let stored = self.weights.legend.get(RANGE).and_then(|range| <[f32; 2]>::deserialize(range).ok());
        // Where no range is stored, the statistics show whether it was that of pixels.
        let look_like_pixels = mean.iter().chain(&std).all(|value| (0.0..=1.0).contains(value));
        let had_pixels = stored.map_or(self.data.description.holds_pixels || look_like_pixels, is_within_one);
        match range {
            None if !had_pixels => Err(format!(
                "bytes would be scaled to [0, 1], but the model was trained on floats {}; save the samples as such floats in .npy",
                stored.map_or("on another scale".into(), |[least, most]| format!("from {least} to {most}"))
            )),
            Some([least, most]) if had_pixels && most.max(-least) > MOST_OVERSHOOT => Err(format!(
                "these floats go from {least} to {most}, but the model was trained on pixels in [0, 1]; save them as bytes, or divide them by 255"
            )),
            _ => Ok(()),
        }
    }

    /// Gives the `dataset` the model's tasks, and the model's transforms unless it has its own.
    pub fn adapt(&self, dataset: &Dataset) -> Result<Dataset> {
        let (own, targets, span) = (&self.data.dataset, &self.data.description.targets, &dataset.train.span);
        let refuse = |message: String| Err(Diagnostic::error(Code::DataMismatch, message).at(span));
        let [ours, theirs] = [dataset.tasks.names(), targets.names()].map(|mut names| {
            names.sort_unstable();
            if names.is_empty() { "one target".into() } else { format!("the targets `{}`", names.join("`, `")) }
        });
        let are_alike = match (&*dataset.train, &*own.train) {
            (DataSource::Audio { .. }, other) | (other, DataSource::Audio { .. }) => {
                matches!(other, DataSource::Audio { .. })
            }
            (DataSource::Table { format: TableFormat::Parquet, .. }, _)
                if matches!(self.input, Shape::Image { .. }) =>
            {
                true
            }
            (source, _) => matches!(source, DataSource::Table { .. }) == self.table_options().is_some(),
        };
        if ours != theirs {
            return refuse(format!("this data has {ours}, but the model has {theirs}"));
        } else if !are_alike {
            let (ours, theirs) = (dataset.train.name(), own.train.name());
            return refuse(format!("this data is from `{ours}`, but the model's was from `{theirs}`"));
        }
        let tasks = targets.try_map(|head, target| match dataset.tasks.get(head).and_then(Option::as_ref) {
            Some(task) if **task != target.task => {
                let message = format!("the model's task is `{}`", target.task.name());
                Err(Diagnostic::error(Code::DataMismatch, message).at(&task.span))
            }
            _ => Ok(Some(Located::new(target.task, span))),
        })?;
        let steps = if dataset.transform.0.is_empty() && dataset.eval_transform.0.is_empty() { own } else { dataset };
        let normalize =
            if dataset.sets_normalize { dataset.normalize.clone() } else { Located::new(Normalize::None, span) };
        let (transform, eval_transform) = (steps.transform.clone(), steps.eval_transform.clone());
        let similar_labels = dataset.similar_labels.or(own.similar_labels);
        let pixel_range = dataset.pixel_range.or(own.pixel_range);
        let dataset =
            Dataset { tasks, transform, eval_transform, normalize, similar_labels, pixel_range, ..dataset.clone() };
        self.with_own_samples(dataset)
    }

    /// Gives the `dataset` the model's windows, inputs and spectrograms, and refuses others.
    fn with_own_samples(&self, mut dataset: Dataset) -> Result<Dataset> {
        let (own, span) = (&self.data.dataset, dataset.train.span.clone());
        let refuse = |what: &str| {
            Err(Diagnostic::error(Code::DataMismatch, format!("this data has {what} than the model's")).at(&span))
        };
        dataset.sources_mut().for_each(|source| source.order_labels_like(&own.train));
        if own.window.is_some() && dataset.window.is_none() {
            dataset.window.clone_from(&own.window);
            dataset.time = dataset.time.or(own.time.clone());
            dataset.group = dataset.group.or(own.group.clone().filter(|_| !dataset.sets_group));
        }
        let sides = |dataset: &Dataset| dataset.window.as_ref().map(|window| (window.past, window.steps));
        if dataset.named_inputs().is_empty() && !own.named_inputs().is_empty() {
            dataset.columns.clone_from(&own.columns);
        }
        let inputs = |dataset: &Dataset| {
            Vec::from_iter(dataset.named_inputs().iter().map(|(name, input)| (name.clone(), input.names().to_vec())))
        };
        if sides(&dataset) != sides(own) {
            let theirs = sides(own).map_or("none".into(), |sides| format!("{sides:?}"));
            return refuse("another `window`")
                .map_err(|error| error.help(format!("the model's is `window = {theirs}`")));
        } else if inputs(&dataset) != inputs(own) {
            return refuse("other `inputs`");
        }
        let DataSource::Audio { clip: theirs, .. } = *own.train else { return Ok(dataset) };
        for source in dataset.sources_mut() {
            let DataSource::Audio { clip, .. } = source else { continue };
            clip.log_mel = clip.log_mel.or(theirs.log_mel);
            if *clip != theirs {
                return refuse("other `seconds`, another `rate` or another `log_mel`");
            }
        }
        Ok(dataset)
    }

    /// Makes the split of this `name` the only one to evaluate, if the model can take it.
    pub fn select_split(&self, dataset: &Dataset, data: PreparedData, name: &str) -> Result<PreparedData> {
        let error = |message: String| Diagnostic::error(Code::DataMismatch, message).at(&dataset.train.span);
        let split = data.splits().find(|(own, _)| *own == name).map(|(_, split)| split.clone());
        let split = split.ok_or_else(|| error(format!("this dataset has no `{name}` split")))?;
        let (eval_transform, read) = (dataset.eval_transform.steps(), split.source().shape);
        if !dataset.sets_normalize {
            self.check_scale(split.source().range()).map_err(error)?;
        }
        for position in 0..split.len() {
            let [height, width] = transform::size_after(split.size(position), &eval_transform);
            let shape =
                if let Shape::Image { channels, .. } = read { Shape::Image { channels, height, width } } else { read };
            if shape != self.input {
                let kind = |shape: Shape| {
                    shape.vocabulary().map_or(String::new(), |all| format!(" of {}", plural(all, "token")))
                };
                let [ours, theirs] = [shape, self.input].map(|shape| format!("{shape}{}", kind(shape)));
                let message = format!("a sample ends up as {ours}, but the model takes {theirs}");
                return Err(error(message).help(match self.input {
                    Shape::Tokens { .. } => "give the dataset the `context` and the `tokenizer` of the training",
                    _ => "a dataset's `transform` can resize its images",
                }));
            }
        }
        let targets = &self.data.description.targets;
        for (head, target) in targets.iter().filter(|(_, target)| target.task != Task::Reconstruct) {
            let Target { classes: own, scale, has_ignored, .. } = split.source().target(head);
            if scale != target.scale || (has_ignored && !target.has_ignored && !target.task.is_dense()) {
                return Err(error("these targets are of another kind or scale than the model's".into()));
            } else if own > target.classes || (!target.task.has_classes() && own != target.classes) {
                let message =
                    format!("these labels need {}, but the model has {}", plural(own, "output"), target.classes);
                return Err(error(message));
            }
        }
        let normalizer = if dataset.sets_normalize { data.normalizer.clone() } else { self.normalizer() };
        let scalings = self.weights.scalings();
        Ok(PreparedData { val: None, test: Some(split), eval_transform, normalizer, scalings, ..data })
    }
}
