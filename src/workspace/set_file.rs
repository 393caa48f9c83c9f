//! Reads a `--set-file`, which is a YAML file of the settings that `--set` takes.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::diagnostic::{Code, Diagnostic, Result, Source, Span};
use crate::frontend::Assignment;

/// Each setting is kept on its own line of an otherwise empty text, so memory grows with the square of this.
const MAX_LINES: usize = 2000;

/// Returns the settings in the file's order. A nested mapping gives dotted names.
pub fn assignments(path: &Path) -> Result<Vec<Assignment>> {
    let source = crate::host::text::source(path)?;
    if source.text.lines().count() > MAX_LINES {
        let cause = format!("a `--set-file` may have {MAX_LINES} lines at most");
        return Err(Diagnostic::io(Code::Limit, "read", path, cause));
    }
    let mapping: Option<Map<String, Value>> = crate::yaml::read(&source, Code::Override)?;
    let mut reader = SetFileReader { source, cursor: 0, all: Vec::new() };
    reader.mapping("", mapping.unwrap_or_default())?;
    Ok(reader.all)
}

struct SetFileReader {
    source: Arc<Source>,
    /// The offset at which the last key ends.
    cursor: usize,
    all: Vec<Assignment>,
}

impl SetFileReader {
    fn mapping(&mut self, prefix: &str, mapping: Map<String, Value>) -> Result<()> {
        for (key, value) in mapping {
            let (name, span) = (format!("{prefix}{key}"), self.find(&key));
            if self.all.len() == MAX_LINES {
                let message = format!("a `--set-file` may have {MAX_LINES} settings at most");
                return Err(Diagnostic::error(Code::Limit, message).at(&span));
            }
            match value {
                Value::Object(inner) if !inner.is_empty() => self.mapping(&format!("{name}."), inner)?,
                value => {
                    let Some(value) = expression(&value) else {
                        let message = format!("`{name}` must be a number, an expression, or a list of them");
                        return Err(Diagnostic::error(Code::Override, message).at(&span));
                    };
                    // The setting is put on the key's own line, so that a diagnostic gives its place in the file.
                    let text = format!("{}{name} = {value}", "\n".repeat(span.line_and_column().0 - 1));
                    let source = Source::new(&self.source.name, &text, self.source.origin.clone());
                    self.all.push(Assignment(source));
                }
            }
        }
        Ok(())
    }

    /// The YAML reader keeps no places, so this is the next `key:` that is not in a comment.
    fn find(&mut self, key: &str) -> Span {
        let text = &self.source.text;
        let is_key = |&at: &usize| {
            let line = &text[text[..at].rfind('\n').map_or(0, |end| end + 1)..at];
            !line.contains('#') && text[at + key.len()..].trim_start_matches(['"', '\'', ' ']).starts_with(':')
        };
        let start = text[self.cursor..].match_indices(key).map(|(at, _)| self.cursor + at).find(is_key);
        self.cursor = start.map_or(self.cursor, |start| start + key.len());
        Span::new(&self.source, start.unwrap_or(self.cursor)..self.cursor)
    }
}

fn expression(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some("none".into()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => {
            Some(format!("[{}]", items.iter().map(expression).collect::<Option<Vec<_>>>()?.join(", ")))
        }
        Value::Object(_) => None,
    }
}
