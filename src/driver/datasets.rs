//! Brings the data of some experiments into memory.

use std::collections::HashMap;

use super::Driver;
use crate::data::{Library, Prepared};
use crate::diagnostic::{Code, Diagnostic, Result, plural};
use crate::graph::Graph;
use crate::plan::DataKeys;
use crate::record::Event;
use crate::spec::{Data, Experiment, Target, Task};

/// The datasets of some experiments, in memory.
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
                let mut targets = data
                    .description
                    .targets
                    .iter()
                    .filter(|(_, target)| target.task == Task::Classify && !prepared.is_synthetic);
                match targets
                    .find_map(|(head, target)| empty_class(data, &prepared, head, target.classes))
                    .map(|warning| self.graded(warning))
                {
                    Some(error) if error.is_error() => return Err(error),
                    warning => warning.iter().for_each(|warning| self.tell(warning)),
                }
            }
            let keys = DataKeys { training: prepared.training_digest(), evaluation: prepared.evaluation_digest() };
            datasets.0.insert(data, (prepared, keys));
        }
        Ok(datasets)
    }
}

fn empty_class(data: &Data, prepared: &Prepared, head: Option<&str>, classes: usize) -> Option<Diagnostic> {
    let present = prepared.train.classes(head);
    let message = match (0..classes as u32).find(|class| !present.contains(class)) {
        Some(first) => format!(
            "{} of the {classes} classes have no training samples, the first being {first}",
            classes - present.len()
        ),
        None if classes == 1 => "all samples have the same label".into(),
        None => return None,
    };
    let help = match data.dataset.limit {
        Some(_) => "`limit` takes a file's first samples, which will not do if it is sorted by class",
        None if present.len() < classes / 2 => "to predict the label as a number, give the dataset `task = regress`",
        None => "labels count from 0, and the largest one sets the number of classes",
    };
    let message = head.map_or(message.clone(), |head| format!("of the target `{head}`, {message}"));
    Some(Diagnostic::warning(Code::EmptyClass, message).at(&data.dataset.span).help(help))
}

fn summary(data: &Data, prepared: &Prepared) -> String {
    let splits = [("train", Some(&prepared.train)), ("val", prepared.val.as_ref()), ("test", prepared.test.as_ref())];
    let sizes: Vec<_> =
        splits.into_iter().filter_map(|(name, split)| Some(format!("{} {name}", split?.len()))).collect();
    let origin = if prepared.is_synthetic { "; this data is synthetic" } else { "" };
    let target = |(head, target): (Option<&str>, &Target)| {
        let what = match target.task {
            Task::Classify | Task::NextToken => format!("{} classes", target.classes),
            Task::Regress => format!("{} to regress", plural(target.classes, "number")),
            Task::Reconstruct => "to be reconstructed".into(),
        };
        head.map_or(what.clone(), |head| format!("{head}: {what}"))
    };
    let targets: Vec<_> = data.description.targets.iter().map(target).collect();
    format!("{} samples of {}, {}{origin}", sizes.join(" + "), data.description.shape, targets.join(", "))
}
