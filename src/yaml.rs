//! Reads and writes YAML. This is the one use of serde_yaml, which is archived upstream and may have to be replaced.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_yaml::Value;

use crate::diagnostic::{Code, Diagnostic, Result, Source, Span};

pub fn write(data: &serde_json::Value) -> String {
    serde_yaml::to_string(data).expect("whatever JSON holds, YAML can")
}

/// Parses `source`, and reports any error under `code`.
pub fn read<T: DeserializeOwned>(source: &Arc<Source>, code: Code) -> Result<T> {
    let diagnostic = |error: serde_yaml::Error| {
        let (text, place) = (&source.text, error.location());
        let start = text.floor_char_boundary(place.as_ref().map_or(0, |place| place.index()));
        let length = text[start..].find([':', ',', '\n', ' ', '}']).unwrap_or(text.len() - start);
        let suffix =
            place.map_or(String::new(), |place| format!(" at line {} column {}", place.line(), place.column()));
        let message = error.to_string().replacen(&suffix, "", 1);
        with_help(Diagnostic::error(code, message).at(&Span::new(source, start..start + length)), text)
    };
    // Only parsing to a `Value` refuses a duplicate key, and tells `.inf` from `null`.
    let whole = serde_yaml::from_str(&source.text).map_err(diagnostic)?;
    if !is_finite(&whole) {
        let start =
            [".inf", ".nan"].iter().find_map(|word| source.text.to_ascii_lowercase().find(word)).unwrap_or_default();
        return Err(Diagnostic::error(code, "a number must be finite").at(&Span::new(source, start..start)));
    }
    serde_yaml::from_str(&source.text).map_err(diagnostic)
}

fn is_finite(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.is_finite(),
        Value::Sequence(items) => items.iter().all(is_finite),
        Value::Mapping(entries) => entries.values().all(is_finite),
        _ => true,
    }
}

/// Adds a hint about characters that are hard to see, which serde_yaml's messages do not name.
fn with_help(diagnostic: Diagnostic, text: &str) -> Diagnostic {
    let cause = |(number, line): (usize, &str)| match line.split('#').next().unwrap_or_default() {
        code if code.trim_start_matches(' ').starts_with('\t') => {
            Some(format!("line {number} is indented with a tab; YAML needs spaces"))
        }
        code if code.contains('\u{a0}') => Some(format!("line {number} has a no-break space; YAML needs a plain one")),
        code if code.starts_with("```") => Some(format!("line {number} is Markdown; leave it out")),
        _ => None,
    };
    (1..).zip(text.lines()).find_map(cause).into_iter().fold(diagnostic, Diagnostic::help)
}
