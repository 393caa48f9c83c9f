//! The compiler's one way to the outside: files, variables, and what data and weights hold.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::snapshot::Snapshot;
use super::{Workspace, absolute, pretrained};
use crate::diagnostic::Result;
use crate::frontend::World;
use crate::host::text;
use crate::spec::{Dataset, Description, Pretrained, Published, Start};

/// Returns the snapshot's answer to a question, and asks only if it has none yet or there is no snapshot.
fn recall<T: Clone>(
    workspace: &Workspace,
    answers: fn(&mut Snapshot) -> &mut BTreeMap<String, T>,
    question: &str,
    ask: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(snapshot) = &workspace.snapshot else { return ask() };
    let mut snapshot = snapshot.borrow_mut();
    let answer = answers(&mut snapshot).get(question).cloned().map_or_else(ask, Ok)?;
    Ok(answers(&mut snapshot).entry(question.into()).or_insert(answer).clone())
}

impl World for Workspace<'_> {
    fn read(&self, path: &Path) -> Result<(String, PathBuf)> {
        let read = || match self.source {
            Some((name, source)) if name == path => text::check_length(path, source.len()).map(|()| source.into()),
            _ => text::read(path),
        };
        let ask = || Ok((read()?, absolute(path).to_string_lossy().into_owned()));
        let (text, whole) = recall(self, |all| &mut all.files, &path.to_string_lossy(), ask)?;
        Ok((text, whole.into()))
    }

    fn exists(&self, path: &Path) -> bool {
        recall(self, |all| &mut all.exists, &path.to_string_lossy(), || Ok(path.exists())).unwrap_or_default()
    }

    fn variable(&self, name: &str) -> Option<String> {
        let ask = || {
            let found = std::env::vars_os().find(|(known, _)| known == name);
            Ok(found.map(|(_, value)| value.to_string_lossy().into_owned()))
        };
        recall(self, |all| &mut all.variables, name, ask).unwrap_or_default()
    }

    fn describe(&self, dataset: &Dataset) -> Result<Description> {
        self.registry.describe(dataset)
    }

    fn pretrained(&self, start: &Start) -> Result<Option<Pretrained>> {
        pretrained::outline(self, start)
    }

    fn published(&self, source: &Start) -> Result<Arc<Published>> {
        super::published::describe(self, source)
    }
}
