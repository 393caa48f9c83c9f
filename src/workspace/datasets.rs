//! Makes data ready to train on, once for all trials. A large dataset whose files have not changed is known by its
//! remembered hashes, and is only read if a trial needs it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Workspace;
use crate::data::{self, DatasetRegistry, PreparedData};
use crate::diagnostic::{Code, Diagnostic, Result, plural};
use crate::ir::model::Graph;
use crate::plan::DataKeys;
use crate::record::Event;
use crate::spec::{Data, Experiment, Located, Pipeline, Target, Task, Transform, Trial};
use crate::train::empty_class::empty_class;

const CACHE_FOLDER: &str = "datasets";

/// What the cache remembers of a dataset while its files are unchanged.
#[derive(Serialize, Deserialize)]
struct Remembered {
    keys: DataKeys,
    summary: String,
}

struct DatasetEntry {
    /// Holding the data keeps its address, which is the entry's key, from being used again.
    data: Arc<Data>,
    keys: DataKeys,
    prepared: Option<Arc<PreparedData>>,
}

/// The datasets of one run, each with its digests and, once it has been read, its samples.
pub struct Datasets<'d> {
    workspace: &'d Workspace<'d>,
    /// If it is false, data that is not on this machine is left out, and nothing is reported about any data.
    fetches: bool,
    entries: HashMap<*const Data, DatasetEntry>,
    /// Each held-out split is cut to this many samples.
    pub most_evaluated: usize,
}

impl<'d> Datasets<'d> {
    /// Looks at all data before anything is trained, so that a bad file stops the run at its start.
    pub fn new(workspace: &'d Workspace, experiments: &[Experiment<Graph>], fetches: bool) -> Result<Self> {
        let mut all = Self { workspace, fetches, entries: HashMap::new(), most_evaluated: usize::MAX };
        let trials = experiments.iter().flat_map(|experiment| &experiment.trials);
        for trial in trials.filter(|trial| trial.unsupported().is_empty()) {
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
        let (keys, prepared) = match self.fetches || DatasetRegistry::has(&data.dataset) {
            true => self.recall_or_read(data)?,
            false => (DataKeys::absent(data), None),
        };
        self.entries.insert(Arc::as_ptr(data), DatasetEntry { data: Arc::clone(data), keys, prepared });
        Ok(keys)
    }

    fn recall_or_read(&self, data: &Data) -> Result<(DataKeys, Option<Arc<PreparedData>>)> {
        let announce = |summary: &str| {
            self.fetches.then(|| (self.workspace.observer)(Event::DataReady { name: &data.name, summary }))
        };
        let stamp = DatasetRegistry::stamp(&data.dataset);
        let remembered = stamp.and_then(|stamp| serde_json::from_slice(&data::recall(CACHE_FOLDER, stamp)?).ok());
        if let Some(Remembered { keys, summary }) = remembered {
            announce(&summary);
            return Ok((keys, None));
        }
        let (keys, prepared) = self.read(data)?;
        let (summary, warning) = (summary(data, &prepared), empty_class(data, &prepared));
        announce(&summary);
        // Data with a warning is not remembered, because later runs would then not warn.
        let is_unchanged = |stamp| DatasetRegistry::stamp(&data.dataset) == Some(stamp);
        if let Some(stamp) = stamp.filter(|&stamp| warning.is_none() && is_unchanged(stamp)) {
            data::remember(CACHE_FOLDER, stamp, serde_json::json!(Remembered { keys, summary }).to_string().as_bytes());
        }
        self.workspace.remark(warning.into_iter().filter(|_| self.fetches))?;
        Ok((keys, Some(prepared)))
    }

    fn read(&self, data: &Data) -> Result<(DataKeys, Arc<PreparedData>)> {
        let prepared =
            self.workspace.registry.prepare(&data.dataset).map_err(|error| error.blame(&data.dataset.span))?;
        Ok((keys_of(&prepared), prepared.into()))
    }

    pub fn get(&mut self, Trial { data, training, .. }: &Trial<Graph>) -> Result<Arc<PreparedData>> {
        let keys = self.keys(data)?;
        let known = self.entries[&Arc::as_ptr(data)].prepared.clone();
        let (now, mut prepared) = known.map_or_else(|| self.read(data), |prepared| Ok((keys, prepared)))?;
        if now != keys {
            let error = Diagnostic::error(Code::DataMismatch, "this data has changed since the run began");
            return Err(error.at(&data.dataset.span));
        }
        if prepared.splits().skip(1).any(|(_, split)| split.len() > self.most_evaluated) {
            let PreparedData { val, test, .. } = Arc::make_mut(&mut prepared);
            val.iter_mut().chain(test).for_each(|split| split.truncate(self.most_evaluated));
        }
        self.entries.entry(Arc::as_ptr(data)).and_modify(|entry| entry.prepared = Some(Arc::clone(&prepared)));
        check_pixels(&training.augment, &prepared).map(|()| prepared)
    }

    /// The memory that all datasets take, if none shares its files with another.
    pub fn bytes(&self) -> u64 {
        self.entries.values().map(|entry| entry.data.description.bytes).fold(0, u64::saturating_add)
    }
}

pub fn keys_of(data: &PreparedData) -> DataKeys {
    DataKeys { training: data.training_digest(), evaluation: data.evaluation_digest() }
}

/// Fails if an augmentation needs pixels and the data has none. Only reading an array of floats shows that.
pub fn check_pixels(augment: &Pipeline, data: &PreparedData) -> Result<()> {
    let is_unfit = |step: &&Located<Transform>| step.needs_pixels() && !data.train.source().has_pixels();
    let Some(step) = augment.0.iter().find(is_unfit) else { return Ok(()) };
    let error = Diagnostic::error(Code::Transform, "this step needs pixels in [0, 1], but the data has other values");
    Err(error.at(&step.span).help("save the images as bytes, or divide them by their largest value"))
}

fn summary(data: &Data, prepared: &PreparedData) -> String {
    let sizes: Vec<_> = prepared.splits().map(|(name, split)| format!("{} {name}", split.len())).collect();
    let remarks = [
        prepared.is_synthetic.then(|| "this data is synthetic".into()),
        (prepared.skipped > 0).then(|| format!("{} skipped", plural(prepared.skipped, "unreadable sample"))),
        (prepared.filled() > 0).then(|| format!("{} filled", plural(prepared.filled(), "missing value"))),
        (prepared.unknown() > 0).then(|| format!("{} of a rare or new category", plural(prepared.unknown(), "value"))),
    ];
    let remarks: String = remarks.into_iter().flatten().map(|remark| format!("; {remark}")).collect();
    let shape = match &data.description.inputs[..] {
        _ if !data.description.examples.is_empty() => "several sizes".into(),
        [] => data.description.shape.to_string(),
        inputs => Vec::from_iter(inputs.iter().map(|input| format!("{} {:?}", input.name, input.dims()))).join(" and "),
    };
    let target = |(head, target): (Option<&str>, &Target)| {
        let what = match target.task {
            Task::Classify | Task::NextToken => format!("{} classes", target.classes),
            Task::Segment => format!("{} classes of pixels", target.classes),
            Task::Tag => format!("{} tags", target.classes),
            Task::Multilabel => format!("any of {} classes", target.classes),
            Task::Regress if target.scale.is_some() => "an image to regress".into(),
            Task::Regress => format!("{} to regress", plural(target.classes, "number")),
            Task::Reconstruct => "to be reconstructed".into(),
        };
        head.map_or(what.clone(), |head| format!("{head}: {what}"))
    };
    let targets: Vec<_> = data.description.targets.iter().map(target).collect();
    format!("{} samples of {shape}, {}{remarks}", sizes.join(" + "), targets.join(", "))
}
