//! The warning about a class that has no training samples.

use crate::data::PreparedData;
use crate::diagnostic::{Code, Diagnostic};
use crate::spec::{Data, DataSource, Target, Task};

/// Warns of the first target that has a class without training samples, or only one class.
pub fn empty_class(data: &Data, prepared: &PreparedData) -> Option<Diagnostic> {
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
