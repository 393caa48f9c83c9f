//! What a reader makes of one source. Nothing in it depends on the splits, or on the dataset's other sources.

use std::cell::OnceCell;
use std::sync::Arc;

use super::images::ImageIndex;
use super::tables::Table;
use super::text::Tokenizer;
use super::{LoadedValues, RawLabels, Values};
use crate::data::fingerprints::ArrayFingerprints;
use crate::diagnostic::{Diagnostic, Result};
use crate::spec::{Digest, PerHead, Shape, Target, Task};

/// The contents of a source are its inputs and its labels as the files have them.
pub struct Contents {
    pub inputs: Inputs,
    pub labels: PerHead<RawLabels>,
    /// `on_error = skip` has left out so many samples.
    pub skipped: usize,
    pub remarks: Vec<Diagnostic>,
    /// Images may be listed by a table, which has a row for each.
    pub list: Option<Box<Table>>,
}

/// The inputs of a source are of one of three kinds.
pub enum Inputs {
    Array(Box<Array>),
    Table(Box<Table>),
    Images(Arc<ImageIndex>),
}

impl Contents {
    pub fn of_array(array: Array, labels: PerHead<RawLabels>) -> Self {
        Self { inputs: Inputs::Array(array.into()), labels, skipped: 0, remarks: Vec::new(), list: None }
    }

    /// Returns the table that has a row for each sample, if there is one.
    pub fn table(&self) -> Option<&Table> {
        if let Inputs::Table(table) = &self.inputs { Some(table) } else { self.list.as_deref() }
    }

    pub fn len(&self) -> usize {
        self.labels.first().len()
    }

    /// Describes a sample, for messages.
    pub fn name(&self, sample: usize) -> String {
        match &self.inputs {
            Inputs::Images(image_index) if !self.is_glanced_at() => image_index.name(sample),
            _ => (self.labels.first().place)(sample),
        }
    }

    pub fn is_glanced_at(&self) -> bool {
        matches!(&self.inputs, Inputs::Images(image_index) if image_index.len() < self.len())
    }
}

/// An array holds samples of one shape, which are read when they are first needed.
pub struct Array {
    pub shape: Shape,
    pub has_bytes: bool,
    /// This says what each token id stands for, where no tokenizer does.
    pub vocabulary: Vec<String>,
    pub tokenizer: Option<Tokenizer>,
    /// A large array has a stamp, which changes when its files do.
    pub stamp: Option<Digest>,
    pub fingerprints: OnceCell<ArrayFingerprints>,
    read: Box<dyn Fn() -> Result<Values>>,
    loaded: OnceCell<Arc<LoadedValues>>,
}

impl Array {
    /// Makes an array that calls `read` when its values are first needed.
    pub fn later(shape: Shape, has_bytes: bool, read: impl Fn() -> Result<Values> + 'static) -> Self {
        let (read, fingerprints, loaded) = (Box::new(read), OnceCell::new(), OnceCell::new());
        Self { shape, has_bytes, vocabulary: Vec::new(), tokenizer: None, stamp: None, fingerprints, read, loaded }
    }

    pub fn now(shape: Shape, values: Values) -> Self {
        let has_bytes = matches!(values, Values::Bytes(_));
        let loaded = LoadedValues::new(values).into();
        Self { loaded, ..Self::later(shape, has_bytes, || unreachable!("it has its values")) }
    }

    pub fn is_read(&self) -> bool {
        self.loaded.get().is_some()
    }

    pub fn values(&self) -> Result<Arc<LoadedValues>> {
        if let Some(loaded) = self.loaded.get() {
            return Ok(Arc::clone(loaded));
        }
        let loaded = LoadedValues::new((self.read)()?);
        Ok(Arc::clone(self.loaded.get_or_init(|| loaded)))
    }
}

/// A summary has what can be known of a source without reading all of it.
#[derive(Clone)]
pub struct SourceSummary {
    pub shape: Shape,
    pub count: usize,
    /// Besides `count`, so many samples could not be read.
    pub skipped: usize,
    pub targets: PerHead<Target>,
    pub has_bytes: bool,
    /// The source takes this much memory.
    pub bytes: u64,
}

impl SourceSummary {
    /// Summarises samples that are all in memory.
    pub fn new(shape: Shape, count: usize, targets: PerHead<Target>, has_bytes: bool) -> Self {
        let labels: usize =
            targets.values().map(|target| if target.task == Task::Regress { 2 * target.classes } else { 1 }).sum();
        let each = shape.elements() * if has_bytes { 1 } else { size_of::<f32>() } + labels * size_of::<f32>();
        Self { shape, count, skipped: 0, targets, has_bytes, bytes: (count as u64).saturating_mul(each as u64) }
    }
}
