//! Datasets as a spec describes them, and what they turn out to hold.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    DataSource, Digest, InputColumns, Legend, Located, NamedInput, PerHead, Pipeline, SPLITS, Shape, Target, Task,
};
use crate::diagnostic::Diagnostic;

/// A dataset as a spec declares it: its sources, its splits and its preprocessing.
#[derive(Clone, Debug, PartialEq)]
pub struct Dataset {
    pub train: Located<DataSource>,
    pub val: Option<Located<Holdout>>,
    pub test: Option<Located<Holdout>>,
    pub split_seed: u64,
    pub group: Option<Located<GroupBy>>,
    /// The column that orders the rows.
    pub time: Option<Located<String>>,
    pub window: Option<Located<SeriesWindow>>,
    /// How equal samples are treated. With `None`, the data decides.
    pub duplicates: Option<Duplicates>,
    /// The fingerprint records of the samples that pretrained weights have seen. None of those is evaluated.
    pub seen: Vec<Digest>,
    pub limit: Option<usize>,
    pub transform: Pipeline,
    pub eval_transform: Pipeline,
    pub normalize: Located<Normalize>,
    /// Whether `normalize` is written. If not, that of the weights in `start_from` comes first.
    pub sets_normalize: bool,
    /// Whether the spec writes `group`, even as `none`. Otherwise a model that is evaluated on it brings its own.
    pub sets_group: bool,
    /// The task of each target. With `None`, the labels and the model decide.
    pub tasks: PerHead<Option<Located<Task>>>,
    pub columns: Option<Columns>,
    pub similar_labels: Option<SimilarLabels>,
    /// The values of image files that become black and white.
    pub pixel_range: Option<[f64; 2]>,
    pub skip_unreadable: bool,
    pub cache: Cache,
    pub declared: Declared,
}

impl Dataset {
    /// Labels are passed as `f32`, which holds whole numbers exactly up to this.
    pub const MAX_CLASSES: usize = 1 << 24;

    /// The training source, then those of the held-out splits that have their own.
    pub fn sources(&self) -> impl Iterator<Item = &DataSource> {
        (0..SPLITS.len()).filter_map(|split| self.source_of(split))
    }

    pub fn sources_mut(&mut self) -> impl Iterator<Item = &mut DataSource> {
        let held_out = [&mut self.val, &mut self.test].into_iter().flatten();
        let held_out =
            held_out.filter_map(|own| if let Holdout::Source(source) = &mut own.value { Some(source) } else { None });
        [&mut self.train.value].into_iter().chain(held_out)
    }

    /// Returns where the split with this index in `SPLITS` comes from, if it is held out.
    pub fn holdout(&self, split: usize) -> Option<&Located<Holdout>> {
        [&None, &self.val, &self.test][split].as_ref()
    }

    /// Returns the source of the split with this index in `SPLITS`, if that split has its own.
    pub fn source_of(&self, split: usize) -> Option<&DataSource> {
        match self.holdout(split) {
            Some(Located { value: Holdout::Source(source), .. }) => Some(source),
            _ => (split == 0).then_some(&self.train.value),
        }
    }

    pub fn named_inputs(&self) -> &[(String, InputColumns)] {
        if let Some(Columns::Inputs(all)) = &self.columns { all } else { &[] }
    }

    pub fn has_pictures(&self) -> bool {
        self.named_inputs().iter().any(|(_, input)| matches!(input, InputColumns::Pictures { .. }))
    }

    pub fn group_column(&self) -> Option<&str> {
        if let Some(GroupBy::Column(name)) = self.group.as_deref() { Some(name) } else { None }
    }

    /// Returns the shape and the targets, as far as they are known without reading the files.
    pub fn as_declared(&self) -> (Option<Shape>, Option<PerHead<Target>>) {
        let Declared { shape, classes, .. } = &self.declared;
        let target = |head: Option<&str>, task: &Option<Located<Task>>| {
            let classes = classes.as_ref().and_then(|classes| classes.get(head)).map(|classes| classes.value);
            let columns = match &*self.train {
                DataSource::Table { label, .. } => label.get(head).map_or(1, Vec::len),
                _ => 1,
            };
            let steps = self.window.as_ref().map(|window| window.steps);
            let columns = columns * steps.unwrap_or(1);
            let (task, classes) = match (task.as_deref().or(self.train.implied_task(head).as_ref()), &*self.train) {
                (Some(Task::Regress), _) if self.train.pairs_images() => {
                    return Ok(Target { scale: Some(0), ..Target::new(Task::Regress, classes.ok_or(())?) });
                }
                (Some(Task::NextToken) | None, &DataSource::Tokens { vocabulary, .. }) => (Task::NextToken, vocabulary),
                (Some(&task @ (Task::Segment | Task::Tag | Task::Multilabel)), _) => (task, classes.ok_or(())?),
                (Some(Task::Regress), _) => (Task::Regress, classes.unwrap_or(columns)),
                (Some(Task::Reconstruct), _) => (Task::Classify, classes.unwrap_or(1)),
                (Some(Task::NextToken) | None, DataSource::Dialogues { .. }) => {
                    return Ok(Target { has_ignored: true, ..Target::new(Task::NextToken, classes.ok_or(())?) });
                }
                (None, DataSource::Text { .. }) => (Task::NextToken, classes.ok_or(())?),
                (None, _) if classes == Some(1) || columns > 1 => (Task::Regress, classes.unwrap_or(columns)),
                _ => (Task::Classify, classes.ok_or(())?),
            };
            Ok::<_, ()>(Target { steps, ..Target::new(task, classes) })
        };
        let targets = self.tasks.try_map(target).ok();
        let shape = match *self.train {
            DataSource::Cifar { .. } => Some(DataSource::CIFAR_SHAPE),
            DataSource::Audio { clip, .. } => Some(clip.shape()),
            DataSource::Text { context, .. }
            | DataSource::Tokens { context, .. }
            | DataSource::Dialogues { context, .. } => Some(Shape::Tokens {
                count: context,
                vocabulary: targets.as_ref().map_or(0, |targets| targets.first().classes),
            }),
            _ => shape.as_deref().copied(),
        };
        (shape, targets)
    }
}

/// How the rows of a series are cut into samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SeriesWindow {
    /// A sample has so many rows, and its target is the label of the `steps` rows after them.
    pub past: usize,
    pub steps: usize,
    /// The longest step between two rows of a window, in days or in the numbers of the `time` column.
    pub max_gap: Option<f64>,
}

/// What identifies the samples that belong together, such as those of one patient.
#[derive(Clone, Debug, PartialEq)]
pub enum GroupBy {
    Column(String),
    /// A regular expression, whose first capture in a file's path is its group.
    FromName(String),
}

/// How a split treats equal samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Duplicates {
    /// Copies of one observation, which stay on one side of a split.
    Together,
    /// Separate observations.
    Independent,
}

/// Whether labels that differ only in letter case, a full stop, or the order of their tags are the same class.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SimilarLabels {
    Same,
    Different,
}

/// Where images are kept once they are decoded and transformed. It changes no result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cache {
    Auto,
    Memory,
    Disk,
    None,
}

/// The columns of a table that are used as features.
#[derive(Clone, Debug, PartialEq)]
pub enum Columns {
    Only(Vec<String>),
    AllBut(Vec<String>),
    /// The model gets each of these under its name.
    Inputs(Vec<(String, InputColumns)>),
}

/// Where the samples of a validation or test split come from.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a dataset has two at most")]
pub enum Holdout {
    /// The split has a source of its own.
    Source(DataSource),
    /// The split is this fraction of the training source.
    Fraction(f64),
    /// The split is one fold of a cross-validation, counted from 0.
    Fold { folds: usize, fold: usize },
}

/// How inputs are normalised. A fixed `mean` or `std` has one value for all channels, or one for each.
#[derive(Clone, Debug, PartialEq)]
pub enum Normalize {
    None,
    Standardize,
    Fixed { mean: Vec<f64>, std: Vec<f64> },
}

/// The shape, the classes and the count that a spec declares. The training source must match them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declared {
    pub shape: Option<Located<Shape>>,
    pub classes: Option<Located<PerHead<Located<usize>>>>,
    pub count: Option<Located<usize>>,
}

/// What the checker needs to know of a dataset's contents.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// The shape of a sample before any transform. If images differ in size, it is that of the first.
    pub shape: Shape,
    pub targets: PerHead<Target>,
    /// The number of samples in the training split.
    pub train: usize,
    /// The memory that the samples of all sources take.
    pub bytes: u64,
    /// Whether its values are bytes, which are scaled to [0, 1].
    pub holds_pixels: bool,
    /// The extremes among images of several sizes, such as the narrowest. Transforms that suit these suit all.
    pub examples: Vec<Example>,
    /// The id that fills up a text. A result that was trained without masking it has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub padding: Option<u32>,
    /// The parts of a sample, if the model takes several inputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<NamedInput>,
    /// How often the training split has each class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class_counts: Option<PerHead<Vec<usize>>>,
    /// Whether this is only what the dataset declares, with no look at its files.
    #[serde(skip)]
    pub is_only_declared: bool,
    /// The legend is not serialized, because a result's weights have their own copy.
    #[serde(skip)]
    pub legend: Arc<Legend>,
    #[serde(skip)]
    pub remarks: Vec<Diagnostic>,
}

impl Description {
    pub fn new(shape: Shape, targets: PerHead<Target>, train: usize) -> Self {
        Self {
            shape,
            targets,
            train,
            bytes: 0,
            holds_pixels: true,
            examples: Vec::new(),
            padding: None,
            inputs: Vec::new(),
            class_counts: None,
            is_only_declared: false,
            legend: Arc::default(),
            remarks: Vec::new(),
        }
    }

    /// Whether the samples are images, and this target has as many numbers as one has pixels, or values.
    pub fn has_a_target_for_each_pixel(&self, head: Option<&str>) -> bool {
        /// So few numbers may match the size of an image by chance.
        const FEW: usize = 4;
        let (Shape::Image { .. }, Some(target)) = (self.shape, self.targets.get(head)) else { return false };
        target.scale.is_none()
            && target.classes > FEW
            && [self.shape.positions(), self.shape.elements()].contains(&target.classes)
    }
}

/// An image file of an extreme size, against which transforms are checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Example {
    #[serde(skip)]
    pub file: String,
    pub shape: Shape,
    pub is_trained: bool,
    pub is_evaluated: bool,
}
