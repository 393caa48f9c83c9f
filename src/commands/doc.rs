//! `exp doc`: looks up names in the reference.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend;
use crate::record::ReferenceTopic;

/// Returns all that is called `name`, or is in a module of that name. Without a name, it returns everything.
pub fn doc(name: Option<&str>) -> Result<Vec<ReferenceTopic>> {
    let Some(name) = name else { return Ok(frontend::topics()) };
    let hint = name.rsplit('.').next().and_then(frontend::name_hint);
    find(frontend::topics(), name, |topic| topic.name == name || topic.section == name)
        .map_err(|error| hint.into_iter().fold(error, Diagnostic::help))
}

/// Returns the topics that match, or an error that suggests the ones with a similar `name`.
pub(super) fn find(
    all: Vec<ReferenceTopic>,
    name: &str,
    matches: impl Fn(&ReferenceTopic) -> bool,
) -> Result<Vec<ReferenceTopic>> {
    let (found, others): (Vec<_>, Vec<_>) = all.into_iter().partition(matches);
    if found.is_empty() {
        let prefix = if name.starts_with("exp::") { "" } else { "exp::" };
        let names = others.iter().map(|topic| topic.name.strip_prefix(prefix).unwrap_or(&topic.name));
        return Err(Diagnostic::error(Code::NoMatch, format!("the reference has no `{name}`")).suggest(name, names));
    }
    Ok(found)
}
