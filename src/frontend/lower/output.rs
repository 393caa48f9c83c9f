//! Checks that a model's output has the shape that its target needs.

use crate::diagnostic::{Code, Diagnostic, plural};
use crate::ir::model::TensorType;
use crate::spec::{Shape, Task};

/// Returns a diagnostic without a span. An output with logits to spare gets only a warning.
pub fn check(
    output: Shape,
    input: Shape,
    classes: usize,
    (task, head): (Task, Option<&str>),
    takes_one_logit: bool,
) -> Option<Diagnostic> {
    let (expected, need) = match task {
        Task::Classify => (Shape::Vector(classes), format!("the data has {classes} classes")),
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
        _ if is_one_logit => "end it with `dense(classes)`, or keep the one logit and set `loss = bce`".into(),
        Shape::Vector(1) if task == Task::Classify => {
            "end it with `dense(classes)`; to predict the label as a number, give the dataset `task = regress`".into()
        }
        _ if fits_but_for_width => "end it with `dense(classes)`".into(),
        _ if task == Task::NextToken => "keep one position for each token, and end with `dense(classes)`".into(),
        Shape::Image { .. } => "end it with `flatten -> dense(classes)` or `global_avg_pool -> dense(classes)`".into(),
        _ => "end it with `mean_tokens -> dense(classes)`".into(),
    };
    let giver = head.map_or("the model".into(), |head| format!("the head `{head}`"));
    let warning = Diagnostic::warning(Code::Output, format!("{giver} gives {output}, but {need}")).help(help);
    let has_spare_logits = task.has_classes() && fits_but_for_width && output.channels() > classes;
    Some(if has_spare_logits { warning } else { warning.into_error() })
}

/// The error for an output that is no vector, sequence or image of floats.
pub fn without_a_name(output: &TensorType) -> Diagnostic {
    let error = Diagnostic::error(Code::Output, format!("the model gives {output}, which no built-in loss takes"));
    error.help("`x[none]` makes a vector of one number, and `flatten` one of many")
}
