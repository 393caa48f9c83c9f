//! What a reader makes of one source. Nothing in it depends on the splits, or on the dataset's other sources.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use super::ChatFormat;
use super::images::ImageIndex;
use super::tables::Table;
use super::text::Tokenizer;
use super::{LoadedValues, MappedValues, RawLabels, Values};
use crate::data::fingerprints::ArrayFingerprints;
use crate::diagnostic::{Diagnostic, Result};
use crate::spec::{Digest, NamedInput, PerHead, Shape, Target, Task};

/// The contents of a source are its inputs and its labels as the files have them.
pub struct Contents {
    pub inputs: Inputs,
    pub labels: PerHead<RawLabels>,
    /// `on_error = skip` has left out so many samples.
    pub skipped: usize,
    pub remarks: Vec<Diagnostic>,
    /// Images may be listed by a table, which has a row for each.
    pub list: Option<Box<Table>>,
    /// Sounds have their paths below their folder here.
    pub files: Vec<Box<Path>>,
    /// Each row of a series has the first row of the unbroken stretch that it is in.
    pub stretches: Vec<u32>,
    /// The usual step between two of those rows.
    pub step: Option<f64>,
    /// Each column of a table that is an input of `pictures` has an image for each row.
    pub pictures: Vec<Arc<ImageIndex>>,
    /// Says whether a glance has taken the samples on trust.
    pub is_provisional: bool,
}

/// The inputs of a source are of one of three kinds.
pub enum Inputs {
    Array(Box<Array>),
    Table(Box<Table>),
    Images(Arc<ImageIndex>),
}

impl Contents {
    pub fn new(inputs: Inputs, labels: PerHead<RawLabels>) -> Self {
        let (remarks, files, stretches, pictures) = Default::default();
        Self {
            inputs,
            labels,
            skipped: 0,
            remarks,
            list: None,
            files,
            stretches,
            step: None,
            pictures,
            is_provisional: false,
        }
    }

    pub fn of_array(array: Array, labels: PerHead<RawLabels>) -> Self {
        Self::new(Inputs::Array(array.into()), labels)
    }

    /// Returns the path of a sample's file below its folder, if it is one.
    pub fn file(&self, sample: usize) -> Option<&Path> {
        match &self.inputs {
            Inputs::Images(image_index) => Some(&image_index.entries.get(sample)?.name),
            _ => self.files.get(sample).map(|path| &**path),
        }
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
            _ if let Some(file) = self.files.get(sample) => file.display().to_string(),
            _ => (self.labels.first().place)(sample),
        }
    }

    pub fn is_glanced_at(&self) -> bool {
        self.is_provisional || matches!(&self.inputs, Inputs::Images(image_index) if image_index.len() < self.len())
    }
}

/// An array holds samples of one shape, which are read when they are first needed.
pub struct Array {
    pub shape: Shape,
    pub has_bytes: bool,
    /// This says what each token id stands for, where no tokenizer does.
    pub vocabulary: Vec<String>,
    pub tokenizer: Option<Tokenizer>,
    /// This lays out the turns of dialogues.
    pub chat: Option<ChatFormat>,
    /// The parts of a sample, if it is made of several arrays.
    pub inputs: Vec<NamedInput>,
    /// Says whether the values stay in their file, and take no memory of their own.
    pub is_mapped: bool,
    /// A large array has a stamp, which changes when its files do.
    pub stamp: Option<Digest>,
    pub fingerprints: OnceCell<ArrayFingerprints>,
    read: Box<dyn Fn() -> Result<Arc<LoadedValues>>>,
    loaded: OnceCell<Arc<LoadedValues>>,
}

impl Array {
    /// Makes an array that calls `read` when its values are first needed.
    pub fn later(shape: Shape, has_bytes: bool, read: impl Fn() -> Result<Values> + 'static) -> Self {
        Self::loading(shape, has_bytes, move || read().map(LoadedValues::new))
    }

    fn loading(shape: Shape, has_bytes: bool, read: impl Fn() -> Result<Arc<LoadedValues>> + 'static) -> Self {
        let (vocabulary, tokenizer, chat, inputs, stamp, fingerprints, loaded) = Default::default();
        let read = Box::new(read);
        Self {
            shape,
            has_bytes,
            vocabulary,
            tokenizer,
            chat,
            inputs,
            is_mapped: false,
            stamp,
            fingerprints,
            read,
            loaded,
        }
    }

    /// Makes an array of a mapped file. `check` sees its values when they are first needed.
    pub fn mapped(mapped: MappedValues, check: impl Fn(&LoadedValues) -> Result<()> + 'static) -> Self {
        let (shape, has_bytes, stamp) = (mapped.shape, mapped.has_bytes, Some(mapped.stamp));
        let read = move || {
            let loaded = LoadedValues::new(Values::Mapped(mapped.clone()));
            check(&loaded).map(|()| loaded)
        };
        Self { stamp, is_mapped: true, ..Self::loading(shape, has_bytes, read) }
    }

    pub fn now(shape: Shape, values: Values) -> Self {
        let has_bytes = values.has_bytes();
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
        let loaded = (self.read)()?;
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
        let of_target = |target: &Target| {
            if matches!(target.task, Task::Regress | Task::Multilabel) { 2 * target.classes } else { 1 }
        };
        let labels: usize = targets.values().map(of_target).sum();
        let each = shape.elements() * if has_bytes { 1 } else { size_of::<f32>() } + labels * size_of::<f32>();
        Self { shape, count, skipped: 0, targets, has_bytes, bytes: (count as u64).saturating_mul(each as u64) }
    }
}
