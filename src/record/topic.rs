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
    /// Lines that say more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<&'static str>,
}

impl Topic {
    pub fn new(section: &str, usage: &str, meaning: &str) -> Self {
        let name = usage.split([' ', '(']).next().unwrap_or_default().into();
        Self { name, section: section.into(), usage: usage.into(), meaning: meaning.trim().into(), explanation: None }
    }

    pub fn of_codes() -> Vec<Self> {
        Code::ALL.iter().map(|(code, meaning)| Self::new("Diagnostics", code.name(), meaning)).collect()
    }
}
