//! Checks that regression targets, such as masks and coordinates, can follow an augmentation that moves the image.

use crate::diagnostic::{Code, Diagnostic};
use crate::ir::model::Graph;
use crate::spec::{DataSource, Located, Objective, Task, Transform, Trial};

/// The words that mark a column as a coordinate in the image.
const COORDINATES: [&str; 12] =
    ["x", "y", "cx", "cy", "xmin", "xmax", "ymin", "ymax", "left", "top", "bbox", "keypoint"];

pub fn check(Trial { training, data, network, .. }: &Trial<Graph>) -> Option<Diagnostic> {
    let (steps, input, description) = (&training.augment.0, network.input(), &data.description);
    let has_a_grid = |objective: &&Objective| objective.task.is_dense() || objective.target.scale.is_some();
    if let Some(objective) = training.objectives.iter().find(has_a_grid) {
        let is_scaled = objective.target.scale.is_some_and(|scale| scale > 1);
        let cannot_follow = |step: &&Located<Transform>| {
            step.mixes()
                || matches!(step.value, Transform::Views(_))
                || (is_scaled && matches!(step.value, Transform::Elastic { .. }))
        };
        if let Some(step) = steps.iter().find(cannot_follow) {
            let error = Diagnostic::error(Code::Transform, "a target for each pixel or token cannot follow this step");
            return Some(error.at(&step.span).help("leave it out"));
        }
    }
    let first_move = steps.iter().find(|step| step.moves())?;
    let is_resized = || input.dims()[1..] != description.shape.dims()[1..] || !data.dataset.transform.0.is_empty();
    let refuse = |objective: &Objective| {
        let (step, why) = match objective.is_a_mask {
            false if has_coordinates(&data.dataset.train) => (first_move, "they are places in it"),
            false => return None,
            true if is_resized() => (first_move, "the image is resized or cropped and they are not"),
            true if description.targets.get(objective.head.as_deref())?.classes != input.positions() => {
                (first_move, "they have several numbers for each pixel, in an order that the file does not tell")
            }
            true => (steps.iter().find(|step| blends(step.value))?, "this step would blend those of several pixels"),
        };
        let message = format!("the targets cannot move with the image, because {why}");
        Some(Diagnostic::error(Code::Transform, message).at(&step.span).help(
            "leave this step out; one that moves no pixel, such as `augment = gaussian_noise(0.05)`, suits any target",
        ))
    };
    training
        .objectives
        .iter()
        .filter(|objective| objective.task == Task::Regress && !has_a_grid(objective))
        .find_map(refuse)
}

fn blends(step: Transform) -> bool {
    let only_picks = matches!(
        step,
        Transform::Flip { .. }
            | Transform::Crop { .. }
            | Transform::Affine { bilinear: false, .. }
            | Transform::RandAugment { .. }
            | Transform::TrivialAugment
            | Transform::Rotate90
    );
    step.mixes() || (step.moves() && !only_picks)
}

fn has_coordinates(source: &DataSource) -> bool {
    let is_one = |name: &&String| {
        name.to_lowercase().split(|letter: char| !letter.is_alphabetic()).any(|word| COORDINATES.contains(&word))
    };
    match source {
        DataSource::Shapes { .. } => true,
        // A lone `y` is what many call any label.
        DataSource::Images { options, .. } => options.label.iter().flatten().filter(is_one).count() >= 2,
        _ => false,
    }
}
