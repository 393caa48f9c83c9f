//! What a reader is given besides its source: the dataset's options, a thread pool and an observer of progress.

use std::sync::Arc;

use rayon::ThreadPool;

use super::ChatFormat;
use crate::data::files::{self, NamedFile};
use crate::diagnostic::{Result, Span};
use crate::record::Observer;
use crate::spec::{
    DataFile, Dataset, Duplicates, Holdout, InputColumns, Located, PerHead, SeriesWindow, Shape, Task, TextEncoding,
};

/// Each target has the task that its labels are read for. With `None` the task is inferred from them.
pub type Tasks = PerHead<Option<Task>>;
/// These are the settings of a dataset that decide how its sources are read.
#[derive(Clone, PartialEq)]
pub struct ReadOptions {
    pub tasks: Tasks,
    pub skip: bool,
    /// The declared shape settles axes that could be read in two ways.
    pub shape: Option<Shape>,
    /// These are the files of all the dataset's `text` sources, which share one vocabulary of characters.
    pub texts: Vec<(Vec<Located<DataFile>>, Option<TextEncoding>)>,
    /// A trained model's characters take the place of those in `texts`.
    pub characters: Option<Vec<char>>,
    /// The training table's decimal mark serves a held-out table whose own numbers do not tell.
    pub usual_decimal: Option<char>,
    /// A series must have about the step that training had.
    pub usual_step: Option<f64>,
    /// These two are stored with a model: the text of its tokenizer, and the layout of its dialogues.
    pub tokenizer: Option<Arc<str>>,
    pub chat: Option<ChatFormat>,
    pub pixel_range: Option<[f64; 2]>,
    /// These columns of a list of images are its `group` and its `time`, and so no labels.
    pub ties: Vec<String>,
    pub series: Option<SeriesColumns>,
    /// The columns that name images, each with the folder of those.
    pub pictures: Vec<(String, Located<DataFile>)>,
    /// Says whether the dataset chooses a table's columns.
    pub chooses_columns: bool,
    /// Says whether the dataset has `duplicates = independent`.
    pub keeps_copies: bool,
}

/// What makes series of a table's rows, and windows of those.
#[derive(Clone, PartialEq)]
pub struct SeriesColumns {
    pub time: String,
    pub group: Option<String>,
    pub window: SeriesWindow,
}

impl ReadOptions {
    /// Returns the options that follow from a dataset's own fields.
    pub fn of(dataset: &Dataset) -> Self {
        let (group, time) = (dataset.group_column().map(String::from), dataset.time.as_deref().cloned());
        let picture = |(_, input): &(_, InputColumns)| match input {
            InputColumns::Pictures { column, folder, .. } => Some((column.clone(), folder.clone())),
            _ => None,
        };
        Self {
            tasks: dataset.tasks.map(|_, task| task.as_deref().copied()),
            skip: dataset.skip_unreadable,
            shape: dataset.declared.shape.as_deref().copied(),
            texts: Vec::new(),
            characters: None,
            usual_decimal: None,
            usual_step: None,
            tokenizer: None,
            chat: None,
            pixel_range: dataset.pixel_range,
            ties: group.iter().chain(&time).filter(|_| dataset.train.has_file_names()).cloned().collect(),
            series: time.zip(dataset.window.as_deref()).map(|(time, &window)| SeriesColumns { time, group, window }),
            pictures: dataset.named_inputs().iter().filter_map(picture).collect(),
            chooses_columns: dataset.columns.is_some(),
            keeps_copies: dataset.duplicates == Some(Duplicates::Independent),
        }
    }

    pub fn task(&self, head: Option<&str>) -> Option<Task> {
        self.tasks.get(head).copied().flatten()
    }

    pub fn needs_labels(&self) -> bool {
        self.tasks.values().any(|&task| task != Some(Task::Reconstruct))
    }
}

/// A read context is passed to every reader.
#[derive(Clone, Copy)]
pub struct ReadContext<'a> {
    pub options: &'a ReadOptions,
    /// Says whether a look at a few of many images will do.
    pub may_glance: bool,
    /// Errors point here if the source names no file.
    pub span: &'a Span,
    pub observer: Observer<'a>,
    pub pool: &'a dyn Fn() -> Arc<ThreadPool>,
}

impl ReadContext<'_> {
    pub fn obtain(&self, file: &Located<DataFile>) -> Result<NamedFile> {
        files::obtain(file, self.observer)
    }
}

/// Tells whether `val` or `test` is drawn from the training source.
pub fn draws_from_train(dataset: &Dataset) -> bool {
    [&dataset.val, &dataset.test].into_iter().flatten().any(|split| !matches!(split.value, Holdout::Source(_)))
}
