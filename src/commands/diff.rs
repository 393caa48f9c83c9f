//! `exp diff`: finds two stored trials or runs to compare.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Listing, Run};
use crate::workspace::Workspace;
use crate::workspace::catalog::Catalog;

/// Returns each trial under its run, and the relative distance between their weights if they have the same tensors.
pub fn diff(workspace: &Workspace, names: [&str; 2]) -> Result<([Listing; 2], Option<f64>)> {
    let catalog = Catalog::open(workspace)?;
    let both = [catalog.listing(names[0])?, catalog.listing(names[1])?];
    let tensors = |Listing { rows, .. }: &Listing| {
        rows[0].result.has_weights().then(|| catalog.store.tensors(&rows[0].result.trial)).transpose()
    };
    let distance = tensors(&both[0])?.zip(tensors(&both[1])?).and_then(|(a, b)| a.distance_to(&b));
    Ok((both, distance))
}

/// Pairs the runs that two `names` stand for: the only one of each, or else those of the same experiment.
pub fn runs(workspace: &Workspace, names: [&str; 2]) -> Result<Vec<[Listing; 2]>> {
    let catalog = Catalog::open(workspace)?;
    let (first, second) = (catalog.runs_called(names[0])?, catalog.runs_called(names[1])?);
    let is_a_match = |a: &Run, b: &Run| a.experiment == b.experiment || (first.len(), second.len()) == (1, 1);
    let pairs = first.iter().filter_map(|&a| Some([a, second.iter().find(|b| is_a_match(a, b))?]));
    let pairs = Vec::from_iter(pairs.map(|both| both.map(|run| run.clone().list(&catalog.results, |_| true))));
    if pairs.is_empty() {
        let message = format!("`{}` and `{}` have no experiment in common", names[0], names[1]);
        return Err(Diagnostic::error(Code::NoMatch, message));
    }
    Ok(pairs)
}
