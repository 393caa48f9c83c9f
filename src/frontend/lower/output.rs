//! Checks that a model's output has the shape that its target needs.

use std::sync::Arc;

use crate::diagnostic::{Code, Diagnostic, Origin, Span, plural};
use crate::ir::model::{Graph, TensorType};
use crate::spec::{Shape, Task};

/// Returns a diagnostic without a span. An output with logits to spare gets only a warning.
pub fn check(
    output: Shape,
    input: Shape,
    classes: usize,
    (task, scale, head): (Task, Option<usize>, Option<&str>),
    takes_one_logit: bool,
) -> Option<Diagnostic> {
    let (expected, need) = match task {
        Task::Segment | Task::Tag
            if input.dims().len() == 3 && task == Task::Tag
                || input.dims().len() != 3 && task == Task::Segment
                || matches!(input, Shape::Vector(_)) =>
        {
            let needed = if task == Task::Segment { "an image" } else { "a sequence" };
            let message = format!("the task `{}` needs {needed}, but a sample is {}", task.name(), input.kind());
            return Some(Diagnostic::error(Code::Output, message));
        }
        Task::Segment | Task::Tag => {
            let (expected, each) = (input.with_channels(classes), if task == Task::Tag { "token" } else { "pixel" });
            (expected, format!("a class for each {each} needs {expected}"))
        }
        Task::Regress if let Some(scale) = scale => {
            let expected = target_image(input, classes, scale, output);
            (expected, format!("the target is an image of {expected}"))
        }
        Task::Classify | Task::Multilabel => (Shape::Vector(classes), format!("the data has {classes} classes")),
        Task::Regress => (Shape::Vector(classes), format!("the data has {}", plural(classes, "target"))),
        Task::NextToken => {
            (input.with_channels(classes), format!("predicting each next token needs {}", input.with_channels(classes)))
        }
        Task::Reconstruct => (input, format!("it must reconstruct {input}")),
    };
    let is_one_logit = task.has_classes() && classes == 2 && output == expected.with_channels(1);
    let is_flattened = task == Task::Reconstruct && output == Shape::Vector(input.elements());
    if output == expected || is_flattened || (is_one_logit && takes_one_logit) {
        return None;
    }

    let fits_but_for_width = output.with_channels(classes) == expected && output.kind() == expected.kind();
    let help = match output {
        _ if task == Task::Reconstruct => format!("end it with that shape, or with `dense({})`", input.elements()),
        _ if fits_but_for_width && matches!(expected, Shape::Image { .. }) => "end it with `conv(classes, 1)`".into(),
        _ if matches!(expected, Shape::Image { .. }) => {
            "pad the convolutions, undo each pooling with `upsample`, and end with `conv(classes, 1)`".into()
        }
        _ if is_one_logit => "end it with `dense(classes)`, or keep the one logit and set `loss = bce`".into(),
        Shape::Vector(1) if task == Task::Classify => {
            "end it with `dense(classes)`; to predict the label as a number, give the dataset `task = regress`".into()
        }
        _ if fits_but_for_width => "end it with `dense(classes)`".into(),
        _ if matches!(task, Task::NextToken | Task::Tag) => {
            "keep one position for each token, and end with `dense(classes)`".into()
        }
        Shape::Image { .. } => "end it with `flatten -> dense(classes)` or `global_avg_pool -> dense(classes)`".into(),
        _ => "end it with `mean_tokens -> dense(classes)`".into(),
    };
    let giver = head.map_or("the model".into(), |head| format!("the head `{head}`"));
    let warning = Diagnostic::warning(Code::Output, format!("{giver} gives {output}, but {need}")).help(help);
    let has_spare_logits = task.has_classes() && fits_but_for_width && output.channels() > classes;
    Some(if has_spare_logits { warning } else { warning.into_error() })
}

/// The shape of a target that is an image. A `scale` of 0 is not known, and is taken from the `output`.
pub fn target_image(input: Shape, channels: usize, scale: usize, output: Shape) -> Shape {
    let (Shape::Image { height, width, .. }, theirs) = (input, output.dims()) else { return input };
    let scale = if scale == 0 { (theirs[theirs.len() - 1] / width).max(1) } else { scale };
    Shape::Image { channels, height: height.saturating_mul(scale), width: width.saturating_mul(scale) }
}

/// The error for an output that is no vector, sequence or image of floats.
pub fn without_a_name(output: &TensorType) -> Diagnostic {
    let error = Diagnostic::error(Code::Output, format!("the model gives {output}, which no built-in loss takes"));
    error.help("`x[none]` makes a vector of one number, and `flatten` one of many")
}

/// Points at the layer that gives the node `output` its `shape`, if the user has written that layer
/// outside the place that is `marked` anyway.
pub fn at_its_layer(error: Diagnostic, graph: &Graph, output: usize, shape: Shape, marked: &Span) -> Diagnostic {
    let mut way_back =
        std::iter::successors(Some(&graph.nodes[output]), |node| node.inputs.first().map(|&input| &graph.nodes[input]));
    let last = way_back.find(|node| !node.parameters.is_empty()).filter(|node| node.shape == shape);
    let span = last.and_then(|node| graph.layers[node.layer].span.as_ref());
    let is_elsewhere =
        |span: &&Span| !Arc::ptr_eq(&span.source, &marked.source) || !marked.range.contains(&span.range.start);
    match span.filter(|span| span.source.origin != Origin::Library).filter(is_elsewhere) {
        Some(span) => error.label(span, format!("this gives {shape}")),
        None => error,
    }
}
