//! Looks names and codes up in the reference.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::lang;
use crate::record::Topic;

/// All that is called `name`, or is in a module of that name. Without a name, everything.
pub fn doc(name: Option<&str>) -> Result<Vec<Topic>> {
    find(lang::topics(), name, |topic, name| topic.name == name || topic.section == name)
}

/// A code may be given without its `exp::`.
pub fn explain(code: &str) -> Result<Vec<Topic>> {
    find(Topic::of_codes(), Some(&format!("exp::{}", code.trim_start_matches("exp::"))), |topic, code| {
        topic.name == code
    })
}

fn find(all: Vec<Topic>, name: Option<&str>, matches: fn(&Topic, &str) -> bool) -> Result<Vec<Topic>> {
    let Some(name) = name else { return Ok(all) };
    let (found, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|topic| matches(topic, name));
    if found.is_empty() {
        let error = Diagnostic::error(Code::NoMatch, format!("the reference has no `{name}`"));
        return Err(error.suggest(name, others.iter().map(|topic| &*topic.name)));
    }
    Ok(found)
}
