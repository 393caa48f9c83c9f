//! Trial ids.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::spec::{Digest, Encode, Encoded};

/// The id of a trial: twelve hexadecimal digits of a hash, which makes it safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TrialId(String);

impl TrialId {
    const DIGITS: usize = 12;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<Digest> for TrialId {
    fn from(digest: Digest) -> Self {
        Self(digest.to_string()[..Self::DIGITS].to_string())
    }
}

impl TryFrom<String> for TrialId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let valid = text.len() == Self::DIGITS && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if valid { Ok(Self(text)) } else { Err(format!("`{text}` is no trial id")) }
    }
}

impl Encode for TrialId {
    fn encode(&self, out: &mut Encoded) {
        self.0.encode(out);
    }
}

impl fmt::Display for TrialId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
