//! Finds grid axes that change nothing and trials that are equal, by their settings and not by how they are written.

use std::collections::HashMap;
use std::sync::Arc;

use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::frontend::hints;
use crate::frontend::resolve::schema::EXPERIMENT;
use crate::frontend::resolve::{AxisOrigin, Outline};
use crate::frontend::syntax::{self, Name};
use crate::spec::{Axes, Trial, describe_axes};

/// An unused axis is an error, unless `extends` or a flag left it so; then it is dropped from `trials`. If the grid is
/// not `whole`, only the names that nothing reads are known to be unused.
pub fn check<N>(outline: &Outline, trials: &mut Vec<Trial<N>>, whole: bool) -> Vec<Diagnostic> {
    let read = outline.read_axes();
    let mut diagnostics = Vec::new();
    for axis in outline.axes.iter().rev() {
        let names: Vec<_> = axis.names().collect();
        // In a pair, a name such as `_note` may be there just to label the others.
        let is_caption = |name: &Name| names.len() > 1 && name.text.starts_with('_');
        let unread: Vec<_> =
            names.iter().copied().filter(|name| !read.contains(&name.text) && !is_caption(name)).collect();
        let unused = if whole && changes_nothing(&names, trials) { &names } else { &unread };
        let Some(first) = unused.first() else { continue };

        let message = format!("the axis `{}` changes nothing in `{}`", syntax::list(unused), outline.name);
        let excused = match axis.origin {
            AxisOrigin::Written(0) => {
                outline.overridden && unused.iter().all(|name| outline.read_as_written.contains(&name.text))
            }
            AxisOrigin::Written(_) => true,
            AxisOrigin::Flag => false,
        };
        if excused {
            let message = format!("{message}, so it is left out");
            diagnostics.push(Diagnostic::new(Severity::Note, Code::UnusedAxis, message).at(&first.span));
            trials.iter_mut().for_each(|trial| trial.axes = without(unused, &trial.axes));
            let mut seen = std::collections::HashSet::new();
            trials.retain(|trial| seen.insert((describe_axes(&trial.axes), settings_key(trial))));
        } else if unread.is_empty() {
            let help = "all of its values give the same trial";
            diagnostics.push(Diagnostic::error(Code::UnusedAxis, message).at(&first.span).help(help));
        } else {
            // The others of its pair do change something, and this one may be meant as their label.
            let severity = if unused.len() < names.len() { Severity::Warning } else { Severity::Error };
            let error = Diagnostic::new(severity, Code::UnusedAxis, message).at(&first.span);
            diagnostics.push(match hints::field_for(&first.text) {
                Some(field) => error.help(hints::how_to_set(field, &first.text)),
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

/// Returns a key that equal trials share. Equal data and networks are one allocation, so their addresses suffice.
fn settings_key<N>(trial: &Trial<N>) -> (usize, usize, String) {
    let settings = format!("{:?} {:?} {}", trial.training, *trial.place, trial.exclusive);
    (Arc::as_ptr(&trial.data).addr(), Arc::as_ptr(&trial.network).addr(), settings)
}

/// Whether some trials differ in these axes alone, and all that do have equal settings.
fn changes_nothing<'t, N>(names: &[&Name], trials: &'t [Trial<N>]) -> bool {
    let mut firsts = HashMap::new();
    let agrees_with_first = |trial: &'t Trial<N>| {
        let first = *firsts.entry(describe_axes(&without(names, &trial.axes))).or_insert(trial);
        std::ptr::eq(first, trial) || settings_key(first) == settings_key(trial)
    };
    trials.iter().all(agrees_with_first) && firsts.len() < trials.len()
}

fn equal_trials<N>(outline: &Outline, trials: &[Trial<N>]) -> Option<Diagnostic> {
    let mut seen = HashMap::new();
    let (second, first) = trials.iter().find_map(|trial| Some((trial, seen.insert(settings_key(trial), trial)?)))?;
    let message = format!("`{}` has trials that mean the same, and are trained once", outline.name);
    let warning = Diagnostic::warning(Code::EqualTrials, message).at(&outline.name.span);
    let (first, second) = (describe_axes(&first.axes), describe_axes(&second.axes));
    Some(warning.note(format!("such as: {first}")).note(format!("    and: {second}")))
}
