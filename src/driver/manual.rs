//! Looks names and codes up in the reference, and shows the standard library.

use std::fs;
use std::path::PathBuf;

use crate::diagnostic::{Code, Diagnostic, Result, Source};
use crate::lang;
use crate::record::{Digest, Topic, TrialId};

/// All that is called `name`, or is in a module of that name. Without a name, everything.
pub fn doc(name: Option<&str>) -> Result<Vec<Topic>> {
    find(lang::topics(), name, |topic, name| topic.name == name || topic.section == name)
}

/// A code may be given without its `exp::`. Without a code, each with its one sentence.
pub fn explain(code: Option<&str>) -> Result<Vec<Topic>> {
    let Some(code) = code.map(|code| format!("exp::{}", code.trim_start_matches("exp::"))) else {
        return Ok(Topic::of_codes());
    };
    let found = find(Topic::of_codes(), Some(&code), |topic, code| topic.name == code)?;
    Ok(found.into_iter().map(|topic| Topic { explanation: Code::explanation(&code), ..topic }).collect())
}

/// A module of the standard library as a file in the user's cache, for an editor to open.
pub fn copy_of_library(module: &Source) -> Option<PathBuf> {
    let version = TrialId::from(Digest::of_bytes(module.text.as_bytes()));
    let folder = crate::data::cache()?.join("std").join(version.as_str());
    let path = folder.join(format!("{}.exp", module.name.trim_start_matches("std.")));
    if fs::read(&path).ok().as_deref() != Some(module.text.as_bytes()) {
        fs::create_dir_all(&folder).and_then(|()| crate::store::write_whole(&path, module.text.as_bytes())).ok()?;
    }
    Some(path)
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
