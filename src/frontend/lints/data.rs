//! Warns of data that can be trained on, but not as its author can have meant.

use crate::diagnostic::{Code, Diagnostic};
use crate::spec::{Data, Normalize, Task};

pub fn data_lints(data: &Data) -> impl Iterator<Item = Diagnostic> {
    let remarks = data.description.remarks.iter().map(|remark| remark.clone().blame(&data.dataset.span));
    [pixel_scale(data), numbers_as_classes(data)].into_iter().flatten().chain(remarks)
}

fn pixel_scale(Data { dataset, description, .. }: &Data) -> Option<Diagnostic> {
    let Normalize::Fixed { mean, .. } = &dataset.normalize.value else { return None };
    (description.holds_pixels && mean.iter().any(|&mean| mean > 1.0)).then(|| {
        Diagnostic::warning(Code::Transform, "this mean is above 1, but pixels are in [0, 1] before `normalize`")
            .at(&dataset.normalize.span)
            .help("divide the mean and the deviation by 255")
            .blame(&dataset.span)
    })
}

fn numbers_as_classes(Data { dataset, description, .. }: &Data) -> Option<Diagnostic> {
    let is_measured =
        dataset.limit.is_none() && dataset.declared.classes.is_none() && !dataset.train.files().is_empty();
    let mut inferred =
        description.targets.values().zip(dataset.tasks.values()).filter(|(_, task)| is_measured && task.is_none());
    let (target, _) =
        inferred.find(|(target, _)| target.task == Task::Classify && target.classes > 2 * description.train.max(50))?;
    let message = format!("these labels make {} classes of {} training samples", target.classes, description.train);
    let help = "to predict the label as a number, give the dataset `task = regress`";
    Some(Diagnostic::warning(Code::EmptyClass, message).at(&dataset.span).help(help))
}
