//! Reports, in one diagnostic, the settings of an experiment that this release can check but cannot run.

use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::ir::model::Graph;
use crate::spec::{Experiment, Located};

/// The diagnostic is an error if the trials are about `to_run`, and otherwise a note.
pub fn check(experiment: &Experiment<Graph>, to_run: bool) -> Option<Diagnostic> {
    let (mut settings, mut affected, total) = (Vec::new(), 0, experiment.trials.len());
    for trial in &experiment.trials {
        let mut unsupported = trial.unsupported();
        if let (Some(search), None) = (&trial.training.search, &experiment.search) {
            unsupported.push(Located::new("a `search` that differs from trial to trial".into(), &search.span));
        }
        affected += usize::from(!unsupported.is_empty());
        unsupported.retain(|setting| !settings.contains(setting));
        settings.extend(unsupported);
    }
    let all = settings.iter().map(|setting| setting.value.clone()).reduce(|all, next| format!("{all} or {next}"))?;
    let severity = if to_run { Severity::Error } else { Severity::Note };
    let mut found =
        Diagnostic::new(severity, Code::Unsupported, format!("this release of exp can check, but cannot run, {all}"));
    for Located { value, span } in &settings {
        found = found.label(span, if settings.len() == 1 { "" } else { value });
    }
    if affected < total {
        let name = &experiment.name;
        found = found.note(format!("in {affected} of the {total} trials of `{name}`; `--where` can leave them out"));
    }
    Some(found)
}
