//! Infers the shape of the model's input, which must be the same for all samples, in training and in evaluation.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Data, Example, Pipeline, Shape, Transform};

/// Returns the shape after all transforms. `augment` is `None` if it has an error, or if nothing is trained.
pub fn input_shape(data: &Data, augment: Option<&Pipeline>) -> Result<Shape> {
    let dataset = &data.dataset;
    let blamed = |error: Diagnostic| error.blame(&dataset.span);
    if !data.description.inputs.is_empty() {
        return augment.map_or(Ok(()), |augment| check_for_inputs(data, augment)).map(|()| data.description.shape);
    }
    let is_evaluated = dataset.val.is_some() || dataset.test.is_some();
    let evaluated = after(data, &dataset.eval_transform, |example| example.is_evaluated).map_err(blamed)?;
    let Some(augment) = augment else { return Ok(evaluated) };
    for (before, _) in augment.0.iter().enumerate().filter(|(_, step)| step.mixes()) {
        after(data, &Pipeline(augment.0[..before].to_vec()), |example| example.is_trained)
            .map_err(|error| blamed(error).note("samples are mixed only once they have one size"))?;
    }
    let trained = after(data, augment, |example| example.is_trained).map_err(blamed)?;
    if trained == evaluated || !is_evaluated {
        return Ok(trained);
    }

    let message = format!("the model would get {trained} in training, but {evaluated} in evaluation");
    let transformed = dataset.transform.shape_after(data.description.shape).map_err(blamed)?;
    let (step, help) = match (augment.0.last().filter(|_| trained != transformed), dataset.eval_transform.0.last()) {
        (Some(step), _) => (Some(step), format!("give the dataset `eval_transform = {}`", steps_to(trained))),
        (None, None) => (None, format!("give the dataset `transform = {}`", steps_to(trained))),
        (None, step) => (step, "make it the dataset's `transform`, or end `augment` with that size".into()),
    };
    Err(blamed(
        Diagnostic::error(Code::Transform, message).at(step.map_or(&dataset.span, |step| &step.span)).help(help),
    ))
}

/// Among several inputs, the steps apply to each image, and must leave it its size.
fn check_for_inputs(data: &Data, augment: &Pipeline) -> Result<()> {
    let shapes = data.description.inputs.iter().map(|input| input.shape);
    let images = Vec::from_iter(shapes.filter(|shape| matches!(shape, Shape::Image { .. })));
    for step in &augment.0 {
        let alone = Pipeline(vec![step.clone()]);
        let message = match step.value {
            _ if images.is_empty() => "among several inputs, `augment` is for the images, and this data has none",
            _ if step.mixes() || alone.views().is_some() => "several inputs can be neither mixed nor drawn as views",
            _ if images.iter().map(|&shape| alone.shape_after(shape)).collect::<Result<Vec<_>>>()? == images => {
                continue;
            }
            _ => "among several inputs, a step must leave an image the size that the dataset's `transform` gives it",
        };
        return Err(Diagnostic::error(Code::Transform, message).at(&step.span));
    }
    Ok(())
}

/// Writes the transforms that give any image this shape.
fn steps_to(shape: Shape) -> String {
    let [_, height, width] = shape.dims()[..] else { unreachable!("only an image changes its shape") };
    Transform::steps_to([height, width])
}

/// Returns the shape that the dataset's `transform` and then `steps` give the samples which `takes` selects.
fn after(data: &Data, steps: &Pipeline, takes: fn(&Example) -> bool) -> Result<Shape> {
    let through = |shape| steps.shape_after(data.dataset.transform.shape_after(shape)?);
    let of = |example: &Example| through(example.shape).map_err(|error| error.note(format!("for {}", example.file)));
    let mut examples = data.description.examples.iter().filter(|example| takes(example));
    let Some(first) = examples.next() else { return through(data.description.shape) };
    let shape = of(first)?;
    for other in examples {
        let own = of(other)?;
        if own != shape {
            let describe = |example: &Example, end: Shape| match example.shape {
                read if read == end => format!("{} is {read}", example.file),
                read => format!("{} is {read}, and becomes {end}", example.file),
            };
            let side = shape.dims()[1..].iter().copied().fold(224, usize::min);
            let square = Shape::Image { channels: 1, height: side, width: side };
            return Err(Diagnostic::error(Code::Transform, "the images have different sizes, but the model needs one")
                .note(describe(first, shape))
                .note(describe(other, own))
                .help(format!("give the dataset `transform = {}`", steps_to(square))));
        }
    }
    Ok(shape)
}
