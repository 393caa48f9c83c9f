//! The protocol counts lines from 0, and columns in UTF-16 code units.

use std::ops::Range;

use serde_json::{Value, json};

pub fn range(text: &str, range: &Range<usize>) -> Value {
    let position = |offset: usize| {
        let before = &text[..offset];
        let line = before.rsplit('\n').next().unwrap_or_default();
        json!({ "line": before.matches('\n').count(), "character": line.encode_utf16().count() })
    };
    json!({ "start": position(range.start), "end": position(range.end) })
}

/// A position beyond the end of its line, or of the text, is that end.
pub fn offset(text: &str, position: &Value) -> Option<usize> {
    let (line, mut units) = (position["line"].as_u64()? as usize, position["character"].as_u64()? as usize);
    let start: usize = text.split_inclusive('\n').take(line).map(str::len).sum();
    let is_there = |c: char| c == '\n' || units.checked_sub(c.len_utf16()).map(|left| units = left).is_none();
    Some(text[start..].find(is_there).map_or(text.len(), |length| start + length))
}
