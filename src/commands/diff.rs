//! `exp diff`: finds two stored trials to compare.

use crate::diagnostic::Result;
use crate::record::Listing;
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
