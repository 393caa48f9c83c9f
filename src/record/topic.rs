//! The entries of the language reference, which `exp doc`, `exp explain` and the language server show.

use serde::Serialize;

use crate::diagnostic::Code;

/// The documentation of one built-in, field, library declaration or diagnostic code.
#[derive(Clone, Serialize)]
pub struct ReferenceTopic {
    pub name: String,
    pub section: String,
    /// How it is written, with its parameters and their defaults.
    pub usage: String,
    pub meaning: String,
    /// The long explanation of a diagnostic code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<&'static str>,
}

impl ReferenceTopic {
    pub fn new(section: &str, usage: &str, meaning: &str) -> Self {
        let name = usage.split([' ', '(']).next().unwrap_or_default().into();
        Self { name, section: section.into(), usage: usage.into(), meaning: meaning.trim().into(), explanation: None }
    }

    pub fn of_codes() -> Vec<Self> {
        Code::ALL.iter().map(|(code, meaning)| Self::new("Diagnostics", code.name(), meaning)).collect()
    }
}
