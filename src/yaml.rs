//! The one use of serde_yaml, which is archived upstream and may have to be replaced.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::diagnostic::{Code, Diagnostic, Result, Source, Span};

pub fn write(data: &serde_json::Value) -> String {
    serde_yaml::to_string(data).expect("whatever JSON holds, YAML can")
}

/// A fault gets `code`.
pub fn read<T: DeserializeOwned>(source: &Arc<Source>, code: Code) -> Result<T> {
    let fault = |error: serde_yaml::Error| {
        let (text, place) = (&source.text, error.location());
        let start = text.floor_char_boundary(place.as_ref().map_or(0, |place| place.index()));
        let length = text[start..].find([':', ',', '\n', ' ', '}']).unwrap_or(text.len() - start);
        let told = place.map_or(String::new(), |place| format!(" at line {} column {}", place.line(), place.column()));
        Diagnostic::error(code, error.to_string().replacen(&told, "", 1)).at(&Span::new(source, start..start + length))
    };
    // Only this type refuses a key that stands twice.
    serde_yaml::from_str::<serde_yaml::Value>(&source.text).map_err(fault)?;
    serde_yaml::from_str(&source.text).map_err(fault)
}
