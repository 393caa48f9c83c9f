//! Whether what a model gives is what its data asks for.

use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Data, Shape, Task};

/// Returns the task, which follows from the output where the dataset leaves it open.
pub fn check(output: Shape, data: &Data, model: &Span, warnings: &mut Vec<Diagnostic>) -> Result<Task> {
    let (input, classes) = (data.description.shape, data.description.classes);
    let continues = matches!((input, output), (Shape::Tokens { .. }, Shape::Sequence { .. }));
    let task = data.dataset.task.unwrap_or(if continues { Task::NextToken } else { Task::Classify });
    let (expected, message) = match task {
        Task::Classify => {
            (Shape::Vector(classes), format!("the model gives {output}, but the data has {classes} classes"))
        }
        Task::NextToken => {
            let expected = input.with_channels(classes);
            (expected, format!("the model gives {output}, but predicting each next token needs {expected}"))
        }
    };
    let fits_but_for_width = output.with_channels(classes) == expected && output.kind() == expected.kind();
    let help = match output {
        _ if output == expected => return Ok(task),
        _ if fits_but_for_width => "end it with `dense(classes)`",
        _ if task == Task::NextToken => "keep one position for each token, and end with `dense(classes)`",
        Shape::Image { .. } => "end it with `flatten -> dense(classes)` or `global_avg_pool -> dense(classes)`",
        _ => "end it with `mean_tokens -> dense(classes)`",
    };
    if fits_but_for_width && output.channels() > classes {
        warnings.push(Diagnostic::warning(Code::Output, message).at(model).help(help));
        return Ok(task);
    }
    Err(Diagnostic::error(Code::Output, message).at(model).help(help))
}
