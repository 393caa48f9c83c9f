//! `exp gc`: frees the space in the store that no result needs.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Event, Garbage};
use crate::store::Store;
use crate::workspace::Workspace;

/// Lists the garbage. If it `removes` the files, it reports them all first. With `all`, every checkpoint is garbage.
pub fn collect_garbage(workspace: &Workspace, all: bool, removes: bool) -> Result<Vec<Garbage>> {
    let store = Store::open(&workspace.store)?;
    // Any folder may be named as the store.
    if !store.exists() {
        return Ok(Vec::new());
    }
    let _alone = store.claim_alone()?;
    let garbage = store.garbage(all);
    if removes {
        garbage.iter().for_each(|file| (workspace.observer)(Event::Removing(file)));
        for Garbage { path, .. } in &garbage {
            store.halt().map_or(Ok(()), Err)?;
            match std::fs::remove_file(path) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    return Err(Diagnostic::io(Code::Store, "remove", path, error));
                }
                // Another `exp gc` may have been first.
                _ => {}
            }
        }
    }
    Ok(garbage)
}
