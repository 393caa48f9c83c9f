//! `exp explain`: looks up the code of a diagnostic.

use super::doc::find;
use crate::diagnostic::{Code, Result};
use crate::record::ReferenceTopic;

/// Explains a code, which may be given by its last parts. Without one, it lists each code with its one sentence.
pub fn explain(code: Option<&str>) -> Result<Vec<ReferenceTopic>> {
    let Some(code) = code else { return Ok(ReferenceTopic::of_codes()) };
    let matches = |topic: &ReferenceTopic| topic.name == code || topic.name.ends_with(&format!("::{code}"));
    let found = find(ReferenceTopic::of_codes(), code, matches)?.into_iter();
    Ok(found.map(|topic| ReferenceTopic { explanation: Code::explanation(&topic.name), ..topic }).collect())
}
