//! Makes the data of some experiments ready to train on.

use std::collections::HashMap;

use super::Driver;
use crate::data::{Library, Prepared};
use crate::diagnostic::{Code, Diagnostic, Result, plural};
use crate::graph::Graph;
use crate::plan::DataKeys;
use crate::record::Event;
use crate::spec::{Data, DataSource, Experiment, Pipeline, Target, Task};

#[derive(Default)]
pub(super) struct Datasets(HashMap<*const Data, (Prepared, DataKeys)>);

impl Datasets {
    pub fn get(&self, data: &Data) -> &Prepared {
        &self.0[&std::ptr::from_ref(data)].0
    }

    pub fn shorten_evaluation(&mut self, samples: usize) {
        let splits = self.0.values_mut().flat_map(|(prepared, _)| [&mut prepared.val, &mut prepared.test]);
        splits.flatten().for_each(|split| split.truncate(samples));
    }

    pub fn keys(&self, data: &Data) -> DataKeys {
        self.0.get(&std::ptr::from_ref(data)).map_or_else(|| DataKeys::absent(data), |(_, keys)| *keys)
    }
}

impl Driver<'_> {
    /// Reads all data before anything is trained, so that a bad file stops the run at its start. Without `fetch`, data
    /// that is not on this machine is left out.
    pub(super) fn prepare(&self, experiments: &[Experiment<Graph>], fetch: bool) -> Result<Datasets> {
        let mut datasets = Datasets::default();
        let mut seen = std::collections::HashSet::new();
        let all = experiments.iter().flat_map(|experiment| &experiment.trials);
        let all = all.filter(|trial| trial.unsupported().is_empty()).map(|trial| &*trial.data);
        for data in all.filter(|&data| seen.insert(std::ptr::from_ref(data)) && (fetch || Library::has(&data.dataset)))
        {
            let prepared = self.library.prepare(&data.dataset).map_err(|error| error.blame(&data.dataset.span))?;
            if fetch {
                (self.observer)(Event::DataReady { name: &data.name, summary: &summary(data, &prepared) });
                self.remark(empty_class(data, &prepared).into_iter())?;
            }
            let keys = DataKeys { training: prepared.training_digest(), evaluation: prepared.evaluation_digest() };
            datasets.0.insert(data, (prepared, keys));
        }
        for trial in experiments.iter().flat_map(|experiment| &experiment.trials).filter(|_| fetch) {
            check_pixels(&trial.training.augment, datasets.get(&trial.data))?;
        }
        Ok(datasets)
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
