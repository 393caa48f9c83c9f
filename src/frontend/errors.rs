//! Merges diagnostics, so that each is reported once however many trials and experiments it affects.

use crate::diagnostic::{Code, Diagnostic};
use crate::spec::{Axes, describe_axes};

/// Holds each diagnostic as the first trial met it, with that trial's axes and the number of trials that have it.
#[derive(Default)]
pub struct TrialErrors(Vec<(Diagnostic, Axes, usize)>);

impl TrialErrors {
    pub fn add(&mut self, error: Diagnostic, axes: &Axes) {
        match self.0.iter_mut().find(|(known, ..)| is_same_finding(known, &error)) {
            Some((.., count)) => *count += 1,
            None => self.0.push((error, axes.clone(), 1)),
        }
    }

    pub fn finish(self, trials: usize) -> impl Iterator<Item = Diagnostic> {
        self.0.into_iter().map(move |(error, axes, count)| match count {
            _ if trials == 1 => error,
            _ if count == trials => error.note(format!("in all {trials} trials, first with {}", describe_axes(&axes))),
            _ => error.note(format!("in {count} of {trials} trials, first with {}", describe_axes(&axes))),
        })
    }
}

fn is_same_finding(a: &Diagnostic, b: &Diagnostic) -> bool {
    match a.code {
        _ if (a.code, a.severity) != (b.code, b.severity) => false,
        // This describes a kind of setting, wherever that is written.
        Code::Asynchronous => true,
        // These describe the contents of a data file, about which there may be several things to say.
        Code::Column | Code::DataAmbiguous | Code::PassedOver | Code::Leak => {
            a.span() == b.span() && a.message == b.message
        }
        _ => a.span() == b.span(),
    }
}

/// Removes equal diagnostics, which experiments that share a model or a dataset would each report.
pub fn remove_repeats(diagnostics: &mut Vec<Diagnostic>) {
    let mut seen = std::collections::HashSet::new();
    diagnostics.retain(|diagnostic| {
        let place = diagnostic.span().map(|span| (span.source.name.clone(), span.range.clone()));
        seen.insert((diagnostic.code, place, diagnostic.message.clone()))
    });
}
