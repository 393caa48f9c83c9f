//! Finds axes that change nothing and trials that are equal, by what they mean and not by how they are written.

use std::collections::HashMap;
use std::sync::Arc;

use super::habits;
use super::outline::{AxisOrigin, Outline};
use super::schema::EXPERIMENT;
use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::spec::{Axes, Trial, describe_axes};
use crate::syntax::Name;

/// What is idle is an error, unless `extends` or a flag left it so; then it is dropped from `trials`. Of a grid that is
/// not `whole`, only names that nothing reads are known to be idle.
pub fn check<N>(outline: &Outline, trials: &mut Vec<Trial<N>>, whole: bool) -> Vec<Diagnostic> {
    let read = outline.read_axes();
    let mut diagnostics = Vec::new();
    for axis in outline.axes.iter().rev() {
        let names: Vec<_> = axis.names().collect();
        // In a pair, a name such as `_note` may be there just to label the others.
        let is_caption = |name: &Name| names.len() > 1 && name.text.starts_with('_');
        let unread: Vec<_> =
            names.iter().copied().filter(|name| !read.contains(&name.text) && !is_caption(name)).collect();
        let idle = if whole && changes_nothing(&names, trials) { &names } else { &unread };
        let Some(first) = idle.first() else { continue };

        let listed = idle.iter().map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
        let message = format!("the axis `{listed}` changes nothing in `{}`", outline.name);
        let excused = match axis.origin {
            AxisOrigin::Written(0) => {
                outline.overridden && idle.iter().all(|name| outline.read_as_written.contains(&name.text))
            }
            AxisOrigin::Written(_) => true,
            AxisOrigin::Flag => false,
        };
        if excused {
            diagnostics.push(
                Diagnostic::new(Severity::Note, Code::IdleAxis, format!("{message}, so it is left out"))
                    .at(&first.span),
            );
            trials.iter_mut().for_each(|trial| trial.axes = without(idle, &trial.axes));
            let mut seen = std::collections::HashSet::new();
            trials.retain(|trial| seen.insert((describe_axes(&trial.axes), meaning(trial))));
        } else if unread.is_empty() {
            diagnostics.push(
                Diagnostic::error(Code::IdleAxis, message)
                    .at(&first.span)
                    .help("all of its values give the same trial"),
            );
        } else {
            // The others of its pair do change something, and this one may be meant as their label.
            let severity = if idle.len() < names.len() { Severity::Warning } else { Severity::Error };
            let error = Diagnostic::new(severity, Code::IdleAxis, message).at(&first.span);
            diagnostics.push(match habits::field_for(&first.text) {
                Some(field) => error.help(habits::how_to_set(field, &first.text)),
                None if names.len() > 1 => {
                    error.help(format!("use it in a field, or call it `_{first}` if it only labels the others"))
                }
                None => error
                    .help(format!("use it in a field, as in `model = net({first})`, or remove it"))
                    .suggest(&first.text, EXPERIMENT.iter().map(|field| field.name)),
            });
        }
    }
    diagnostics.reverse();
    if !diagnostics.iter().any(Diagnostic::is_error) {
        diagnostics.extend(equal_trials(outline, trials));
    }
    diagnostics
}

fn without(names: &[&Name], axes: &Axes) -> Axes {
    let mut axes = axes.clone();
    axes.retain(|own, _| !names.iter().any(|name| *name.text == **own));
    axes
}

/// Equal data and equal networks are shared, so their addresses tell them apart.
fn meaning<N>(trial: &Trial<N>) -> (usize, usize, String) {
    let training = &trial.training;
    (
        Arc::as_ptr(&trial.data).addr(),
        Arc::as_ptr(&trial.network).addr(),
        format!("{training:?} {:?} {}", *trial.place, trial.exclusive),
    )
}

/// Whether some trials differ in these axes alone, and all that do mean the same.
fn changes_nothing<'t, N>(names: &[&Name], trials: &'t [Trial<N>]) -> bool {
    let mut firsts = HashMap::new();
    let agrees_with_first = |trial: &'t Trial<N>| {
        let first = *firsts.entry(describe_axes(&without(names, &trial.axes))).or_insert(trial);
        std::ptr::eq(first, trial) || meaning(first) == meaning(trial)
    };
    trials.iter().all(agrees_with_first) && firsts.len() < trials.len()
}

fn equal_trials<N>(outline: &Outline, trials: &[Trial<N>]) -> Option<Diagnostic> {
    let mut seen = HashMap::new();
    let (second, first) = trials.iter().find_map(|trial| Some((trial, seen.insert(meaning(trial), trial)?)))?;
    let warning = Diagnostic::warning(
        Code::EqualTrials,
        format!("`{}` has trials that mean the same, and are trained once", outline.name),
    );
    Some(
        warning
            .at(&outline.name.span)
            .note(format!("such as: {}", describe_axes(&first.axes)))
            .note(format!("    and: {}", describe_axes(&second.axes))),
    )
}
