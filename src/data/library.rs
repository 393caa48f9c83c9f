//! Describes and prepares datasets. A source is read once, however many datasets use it.

use std::cell::RefCell;
use std::sync::Arc;

use super::samples::{Samples, Summary};
use super::survey::{self, Tasks};
use super::{Normalizer, Prepared, Split, files, idx, synthetic};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::random::Key;
use crate::record::Observer;
use crate::spec::{DataFile, DataSource, Dataset, Description, Holdout, Located, PerHead};

pub struct Library<'a> {
    observer: Observer<'a>,
    sources: RefCell<Vec<(DataSource, Tasks, Arc<Samples>)>>,
}

impl<'a> Library<'a> {
    pub fn new(observer: Observer<'a>) -> Self {
        Self { observer, sources: RefCell::default() }
    }

    /// Whether the dataset can be prepared without a download.
    pub fn has(dataset: &Dataset) -> bool {
        dataset.sources().all(is_at_hand)
    }

    /// Whether describing the dataset would download a file.
    pub fn must_fetch(dataset: &Dataset) -> bool {
        let is_remote =
            |file: &&Located<DataFile>| matches!(file.value, DataFile::Download { .. }) && files::find(file).is_none();
        survey::declared(dataset).is_err()
            && dataset.sources().any(|source| source.is_readable() && source.files().iter().any(is_remote))
    }

    /// Checks all that can be checked without reading the samples. Where the dataset declares what it holds, sources
    /// that are absent are taken at its word.
    pub fn describe(&self, dataset: &Dataset) -> Result<Description> {
        let declared = survey::declared(dataset);
        let is_declared = declared.is_ok();
        let train = match declared {
            Ok(summary) if !is_at_hand(&dataset.train) => summary,
            Err(missing) if !dataset.train.is_readable() => return Err(undescribed(&dataset.train, &missing)),
            _ => self.summarize(&dataset.train, &survey::written_tasks(dataset))?,
        };
        survey::describe(dataset, &train, |source, tasks| match source.is_readable() {
            true if is_at_hand(source) || !is_declared => self.summarize(source, tasks).map(Some),
            _ => Ok(None),
        })
    }

    /// Of a dataset that this release [supports](crate::spec::Trial::unsupported).
    pub fn prepare(&self, dataset: &Dataset) -> Result<Prepared> {
        let summary = self.summarize(&dataset.train, &survey::written_tasks(dataset))?;
        survey::describe(dataset, &summary, |source, tasks| self.summarize(source, tasks).map(Some))?;
        let tasks = survey::tasks_of(&summary.targets);
        let mut train = Split::whole(self.samples(&dataset.train, &tasks)?);
        let key = Key::new(dataset.split_seed, "split");
        let limited = |mut split: Split, source: &DataSource| match (
            dataset.limit.filter(|&limit| limit < split.len()),
            source,
        ) {
            (None, _) => split,
            (Some(limit), DataSource::Idx { .. }) => {
                split.truncate(limit);
                split
            }
            (Some(limit), _) => split.draw(limit, key.with_text("limit")),
        };
        let mut hold_out = |name: &str, holdout: &Option<Located<Holdout>>| match holdout.as_deref() {
            None => Ok(None),
            Some(Holdout::Source(source)) => {
                self.samples(source, &tasks).map(|samples| Some(limited(Split::whole(samples), source)))
            }
            Some(&Holdout::Fraction(fraction)) => {
                let count = survey::held_out(fraction, summary.count);
                Ok(Some(limited(train.draw(count, key.with_text(name)), &dataset.train)))
            }
            Some(Holdout::Fold { .. }) => unreachable!("folds are not supported"),
        };
        let (test, val) = (hold_out("test", &dataset.test)?, hold_out("val", &dataset.val)?);
        let train = limited(train, &dataset.train);
        let is_synthetic = dataset.train.files().is_empty();
        Ok(Prepared { normalizer: Normalizer::fit(&dataset.normalize, &train), train, val, test, is_synthetic })
    }

    fn label_files(&self, labels: &PerHead<Located<DataFile>>, tasks: &Tasks) -> Result<idx::LabelFiles> {
        tasks.try_map(|head, &task| {
            Ok((files::obtain(labels.get(head).expect("the sources have the same targets"), self.observer)?, task))
        })
    }

    fn summarize(&self, source: &DataSource, tasks: &Tasks) -> Result<Summary> {
        match source {
            DataSource::Idx { images, labels } => {
                idx::summarize(&files::obtain(images, self.observer)?, &self.label_files(labels, tasks)?)
            }
            _ => Ok(synthetic::summarize(source, tasks)),
        }
    }

    fn samples(&self, source: &DataSource, tasks: &Tasks) -> Result<Arc<Samples>> {
        if let Some((.., samples)) =
            self.sources.borrow().iter().find(|(known, read_for, _)| (known, read_for) == (source, tasks))
        {
            return Ok(Arc::clone(samples));
        }
        let samples = Arc::new(match source {
            DataSource::Idx { images, labels } => {
                idx::read(&files::obtain(images, self.observer)?, &self.label_files(labels, tasks)?)?
            }
            _ => synthetic::samples(source, tasks),
        });
        self.sources.borrow_mut().push((source.clone(), tasks.clone(), Arc::clone(&samples)));
        Ok(samples)
    }
}

fn is_at_hand(source: &DataSource) -> bool {
    source.is_readable() && source.files().into_iter().all(|file| files::find(file).is_some())
}

/// For a source without a reader, whose dataset does not declare the `missing` fields.
fn undescribed(source: &Located<DataSource>, missing: &[&str]) -> Diagnostic {
    let missing = missing.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
    let declare = format!("to check the spec all the same, declare the dataset's {missing}");
    match source.files().into_iter().find_map(files::absence) {
        Some(absent) => absent.note(declare),
        None => {
            Diagnostic::error(Code::Unsupported, format!("this release of exp cannot read `{}` sources", source.name()))
                .at(&source.span)
                .help(declare)
        }
    }
}
