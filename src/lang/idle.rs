//! Finds axes that change nothing, by comparing what the trials mean and not how they are written.

use std::collections::HashMap;
use std::sync::Arc;

use super::fields::{self, EXPERIMENT};
use super::outline::{Axis, Outline};
use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::spec::{Axes, Trial, describe_axes};

/// An idle axis is an error, unless `extends` or `--set` may have left it so. Then it is dropped from `trials`.
pub fn check<N: PartialEq>(outline: &Outline, trials: &mut Vec<Trial<N>>) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for axis in outline.axes.iter().rev() {
        let Some(repeats) = repeats(outline, axis, trials) else { continue };
        let names: Vec<_> = axis.names().collect();
        let (first, listed) = (names[0], names.iter().map(|name| name.to_string()).collect::<Vec<_>>().join(", "));
        let message = format!("the axis `{listed}` changes nothing in `{}`", outline.name);
        if axis.inherited || (outline.overridden && !axis.from_flag) {
            diagnostics.push(
                Diagnostic::new(Severity::Note, Code::IdleAxis, format!("{message}, so it is left out"))
                    .at(&first.span),
            );
            let mut repeats = repeats.into_iter();
            trials.retain(|_| repeats.next() == Some(false));
            trials.iter_mut().for_each(|trial| trial.axes = others(axis, &trial.axes));
        } else {
            let help =
                format!("use it in a field, as in `model = net({first})` or `optimizer = sgd({first})`, or remove it");
            let error = Diagnostic::error(Code::IdleAxis, message).at(&first.span);
            diagnostics.push(match is_mentioned(outline, axis) {
                true => error.help("all of its values give the same trial"),
                false => error.help(help).suggest(&first.text, EXPERIMENT.iter().map(|field| field.name)),
            });
        }
    }
    diagnostics.reverse();
    diagnostics
}

fn is_mentioned(outline: &Outline, axis: &Axis) -> bool {
    axis.names().any(|name| outline.mentions.contains(&name.text) || fields::find(EXPERIMENT, &name.text).is_some())
}

fn others(axis: &Axis, axes: &Axes) -> Axes {
    axes.iter().filter(|(name, _)| !axis.has(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// If the axis is idle: for each trial, whether an earlier one differs from it in this axis alone.
fn repeats<N: PartialEq>(outline: &Outline, axis: &Axis, trials: &[Trial<N>]) -> Option<Vec<bool>> {
    let mut firsts = HashMap::new();
    let mut repeats = Vec::with_capacity(trials.len());
    for (index, trial) in trials.iter().enumerate() {
        let first = *firsts.entry(describe_axes(&others(axis, &trial.axes))).or_insert(index);
        if !means_the_same(trial, &trials[first]) {
            return None;
        }
        repeats.push(first != index);
    }
    (repeats.contains(&true) || !is_mentioned(outline, axis)).then_some(repeats)
}

fn means_the_same<N: PartialEq>(a: &Trial<N>, b: &Trial<N>) -> bool {
    Arc::ptr_eq(&a.data, &b.data)
        && a.network == b.network
        && a.training == b.training
        && a.place == b.place
        && a.exclusive == b.exclusive
}
