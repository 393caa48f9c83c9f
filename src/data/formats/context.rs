//! What a reader is given besides its source: the dataset's options, a thread pool and an observer of progress.

use std::sync::Arc;

use rayon::ThreadPool;

use crate::data::files::{self, NamedFile};
use crate::diagnostic::{Result, Span};
use crate::record::Observer;
use crate::spec::{DataFile, Dataset, Holdout, Located, PerHead, Shape, Task, TextEncoding};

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
    pub texts: Vec<(Located<DataFile>, Option<TextEncoding>)>,
    /// A trained model's characters take the place of those in `texts`.
    pub characters: Option<Vec<char>>,
    /// The training table's decimal mark serves a held-out table whose own numbers do not tell.
    pub usual_decimal: Option<char>,
    /// This is the text of the tokenizer that is stored with a model.
    pub tokenizer: Option<Arc<str>>,
    pub pixel_range: Option<[f64; 2]>,
    /// These columns of a list of images are its `group` and its `time`, and so no labels.
    pub ties: Vec<String>,
}

impl ReadOptions {
    pub fn task(&self, head: Option<&str>) -> Option<Task> {
        self.tasks.get(head).copied().flatten()
    }

    pub fn needs_labels(&self) -> bool {
        self.tasks.values().any(|&task| task != Some(Task::Reconstruct))
    }
}

/// A read context is passed to every reader.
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
