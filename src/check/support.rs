//! One diagnostic for all that keeps an experiment from running in this release.

use crate::diagnostic::{Code, Diagnostic, Severity, Span};
use crate::graph::Graph;
use crate::spec::{Experiment, Located};

/// It is a note, unless the trials are about `to_run`.
pub fn check(experiment: &Experiment<Graph>, to_run: bool) -> Option<Diagnostic> {
    let (mut seen, mut labels, mut hit) = (Vec::new(), Vec::<(Span, String)>::new(), 0);
    for trial in &experiment.trials {
        let mut lacking = trial.unsupported();
        let search = trial.training.search.as_ref().filter(|_| experiment.search.is_none());
        lacking.extend(
            search.map(|search| Located::new("a `search` that differs from trial to trial".into(), &search.span)),
        );
        hit += usize::from(!lacking.is_empty());
        for Located { value: what, span } in lacking {
            match labels.iter_mut().find(|(known, _)| *known == span) {
                _ if seen.contains(&what) => continue,
                Some((_, label)) => *label += &format!(", {what}"),
                None => labels.push((span, what.clone())),
            }
            seen.push(what);
        }
    }
    let (last, others) = seen.split_last()?;
    let all = if others.is_empty() { last.clone() } else { format!("{} or {last}", others.join(", ")) };
    let message = format!("this release of exp can check, but cannot run, {all}");
    let fault = Diagnostic::new(if to_run { Severity::Error } else { Severity::Note }, Code::Unsupported, message);
    let fault =
        labels.iter().fold(fault, |fault, (span, label)| fault.label(span, if others.is_empty() { "" } else { label }));
    Some(match experiment.trials.len() {
        all if hit < all => {
            fault.note(format!("in {hit} of the {all} trials of `{}`; `--where` can leave them out", experiment.name))
        }
        _ => fault,
    })
}
