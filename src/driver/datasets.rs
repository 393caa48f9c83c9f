//! Makes data ready to train on, once for all trials. A large dataset whose files have not changed is known by its
//! remembered hashes, and is only read if a trial needs it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Driver;
use crate::data::{self, Library, Prepared};
use crate::diagnostic::{Code, Diagnostic, Result, plural};
use crate::graph::Graph;
use crate::plan::DataKeys;
use crate::record::Event;
use crate::spec::{Data, DataSource, Experiment, Pipeline, Target, Task, Trial};

const SHELF: &str = "datasets";

#[derive(Serialize, Deserialize)]
struct Remembered {
    keys: DataKeys,
    summary: String,
}

struct Entry {
    /// Keeps its address from being used again.
    data: Arc<Data>,
    keys: DataKeys,
    prepared: Option<Arc<Prepared>>,
}

pub(super) struct Datasets<'d> {
    driver: &'d Driver<'d>,
    /// Without it, data that is not on this machine is left out, and nothing is said of any.
    fetches: bool,
    entries: HashMap<*const Data, Entry>,
    /// The most samples of a held-out split.
    pub evaluates: usize,
}

impl<'d> Datasets<'d> {
    /// Looks at all data before anything is trained, so that a bad file stops the run at its start.
    pub fn new(driver: &'d Driver, experiments: &[Experiment<Graph>], fetches: bool) -> Result<Self> {
        let mut all = Self { driver, fetches, entries: HashMap::new(), evaluates: usize::MAX };
        for trial in
            experiments.iter().flat_map(|experiment| &experiment.trials).filter(|trial| trial.unsupported().is_empty())
        {
            all.keys(&trial.data)?;
            if let Some(prepared) = all.entries[&Arc::as_ptr(&trial.data)].prepared.as_ref().filter(|_| fetches) {
                check_pixels(&trial.training.augment, prepared)?;
            }
        }
        Ok(all)
    }

    pub fn keys(&mut self, data: &Arc<Data>) -> Result<DataKeys> {
        if let Some(entry) = self.entries.get(&Arc::as_ptr(data)) {
            return Ok(entry.keys);
        }
        let (keys, prepared) = match self.fetches || Library::has(&data.dataset) {
            true => self.look_at(data)?,
            false => (DataKeys::absent(data), None),
        };
        self.entries.insert(Arc::as_ptr(data), Entry { data: Arc::clone(data), keys, prepared });
        Ok(keys)
    }

    fn look_at(&self, data: &Data) -> Result<(DataKeys, Option<Arc<Prepared>>)> {
        let announce = |summary: &str| {
            self.fetches.then(|| (self.driver.observer)(Event::DataReady { name: &data.name, summary }))
        };
        let stamp = Library::stamp(&data.dataset);
        if let Some(Remembered { keys, summary }) =
            stamp.and_then(|stamp| serde_json::from_slice(&data::recall(SHELF, stamp)?).ok())
        {
            announce(&summary);
            return Ok((keys, None));
        }
        let (keys, prepared) = self.read(data)?;
        let (summary, warning) = (summary(data, &prepared), empty_class(data, &prepared));
        announce(&summary);
        // A warning would be lost.
        if let Some(stamp) = stamp.filter(|&stamp| warning.is_none() && Library::stamp(&data.dataset) == Some(stamp)) {
            data::remember(SHELF, stamp, serde_json::json!(Remembered { keys, summary }).to_string().as_bytes());
        }
        self.driver.remark(warning.into_iter().filter(|_| self.fetches))?;
        Ok((keys, Some(prepared)))
    }

    fn read(&self, data: &Data) -> Result<(DataKeys, Arc<Prepared>)> {
        let prepared = self.driver.library.prepare(&data.dataset).map_err(|error| error.blame(&data.dataset.span))?;
        Ok((
            DataKeys { training: prepared.training_digest(), evaluation: prepared.evaluation_digest() },
            prepared.into(),
        ))
    }

    pub fn get(&mut self, Trial { data, training, .. }: &Trial<Graph>) -> Result<Arc<Prepared>> {
        let keys = self.keys(data)?;
        let mut prepared = match self.entries[&Arc::as_ptr(data)].prepared.clone() {
            Some(prepared) => prepared,
            None => Some(self.read(data)?).filter(|(now, _)| *now == keys).map(|(_, prepared)| prepared).ok_or_else(
                || {
                    Diagnostic::error(Code::DataMismatch, "this data has changed since the run began")
                        .at(&data.dataset.span)
                },
            )?,
        };
        if prepared.splits().skip(1).any(|(_, split)| split.len() > self.evaluates) {
            let Prepared { val, test, .. } = Arc::make_mut(&mut prepared);
            val.iter_mut().chain(test).for_each(|split| split.truncate(self.evaluates));
        }
        self.entries.entry(Arc::as_ptr(data)).and_modify(|entry| entry.prepared = Some(Arc::clone(&prepared)));
        check_pixels(&training.augment, &prepared).map(|()| prepared)
    }

    /// What they all take in memory, if none shares its files with another.
    pub fn bytes(&self) -> u64 {
        self.entries.values().map(|entry| entry.data.description.bytes).fold(0, u64::saturating_add)
    }
}

/// Only reading an array of floats shows whether they are pixels.
pub(super) fn check_pixels(augment: &Pipeline, data: &Prepared) -> Result<()> {
    match augment.0.iter().find(|step| step.needs_pixels() && !data.train.source().has_pixels()) {
        Some(step) => {
            Err(Diagnostic::error(Code::Transform, "this step needs pixels in [0, 1], but the data has other values")
                .at(&step.span)
                .help("save the images as bytes, or divide them by their largest value"))
        }
        None => Ok(()),
    }
}

pub(super) fn empty_class(data: &Data, prepared: &Prepared) -> Option<Diagnostic> {
    let mut targets =
        data.description.targets.iter().filter(|(_, target)| target.task == Task::Classify && !prepared.is_synthetic);
    targets.find_map(|(head, &Target { classes, .. })| {
        let (counts, names) = (prepared.train.class_counts(head, classes), prepared.class_names.get(head)?);
        let empty = counts.iter().filter(|&&count| count == 0).count();
        let message = match counts.iter().position(|&count| count == 0) {
            Some(first) => {
                let first = names.get(first).map_or(first.to_string(), |name| format!("{name:?}"));
                format!("{empty} of the {classes} classes have no training samples, the first being {first}")
            }
            None if classes == 1 => "all samples have the same label".into(),
            None => return None,
        };
        let takes_the_first = matches!(*data.dataset.train, DataSource::Idx { .. } | DataSource::Cifar { .. });
        let help = match data.dataset.limit {
            Some(_) if takes_the_first => {
                "`limit` takes a file's first samples, which will not do if it is sorted by class"
            }
            None if names.is_empty() && 2 * empty > classes + 1 => {
                "to predict the label as a number, give the dataset `task = regress`"
            }
            None if names.is_empty() => "labels count from 0, and the largest one sets the number of classes",
            _ => "each folder or label of the `train` source is a class, even if it is empty or all of it is held out",
        };
        let message = head.map_or(message.clone(), |head| format!("of the target `{head}`, {message}"));
        Some(Diagnostic::warning(Code::EmptyClass, message).at(&data.dataset.span).help(help))
    })
}

fn summary(data: &Data, prepared: &Prepared) -> String {
    let sizes: Vec<_> = prepared.splits().map(|(name, split)| format!("{} {name}", split.len())).collect();
    let remarks = [
        prepared.is_synthetic.then(|| "this data is synthetic".into()),
        (prepared.skipped > 0).then(|| format!("{} skipped", plural(prepared.skipped, "unreadable sample"))),
        (prepared.filled() > 0).then(|| format!("{} filled", plural(prepared.filled(), "missing value"))),
        (prepared.unknown() > 0).then(|| format!("{} of a rare or new category", plural(prepared.unknown(), "value"))),
    ];
    let remarks: String = remarks.into_iter().flatten().map(|remark| format!("; {remark}")).collect();
    let shape =
        if data.description.examples.is_empty() { data.description.shape.to_string() } else { "several sizes".into() };
    let target = |(head, target): (Option<&str>, &Target)| {
        let what = match target.task {
            Task::Classify | Task::NextToken => format!("{} classes", target.classes),
            Task::Regress => format!("{} to regress", plural(target.classes, "number")),
            Task::Reconstruct => "to be reconstructed".into(),
        };
        head.map_or(what.clone(), |head| format!("{head}: {what}"))
    };
    let targets: Vec<_> = data.description.targets.iter().map(target).collect();
    format!("{} samples of {shape}, {}{remarks}", sizes.join(" + "), targets.join(", "))
}
