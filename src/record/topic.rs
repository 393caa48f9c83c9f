//! One entry of the reference.

use serde::Serialize;

use crate::diagnostic::Code;

#[derive(Clone, Serialize)]
pub struct Topic {
    pub name: String,
    pub section: String,
    /// As it is written, with its parameters and their defaults.
    pub usage: String,
    pub meaning: String,
}

impl Topic {
    pub fn new(section: &str, usage: &str, meaning: &str) -> Self {
        let name = usage.split([' ', '(']).next().unwrap_or_default().into();
        Self { name, section: section.into(), usage: usage.into(), meaning: meaning.trim().into() }
    }

    pub fn of_codes() -> Vec<Self> {
        Code::ALL.iter().map(|(code, meaning)| Self::new("Diagnostics", code.name(), meaning)).collect()
    }
}
