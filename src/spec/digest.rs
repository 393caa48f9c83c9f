//! The content hash that trial ids, checkpoint keys and cache keys are made of.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Encode, Encoded};

/// A BLAKE3 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(blake3::Hash);

impl Digest {
    /// Hashes a value's explicit encoding, which stays the same in every release.
    pub fn of(value: &(impl Encode + ?Sized)) -> Self {
        Self::of_bytes(&Encoded::of(value).0)
    }

    /// Hashes serde's JSON for a value. That follows Rust's names, so it must never be part of an id or a key.
    pub fn of_json(value: &impl Serialize) -> Self {
        Self::of_bytes(&serde_json::to_vec(value).expect("hashed types have only text as map keys"))
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes))
    }

    /// Returns the first eight bytes as a number.
    pub fn start(self) -> u64 {
        self.0.as_bytes().first_chunk().map_or(0, |&start| u64::from_be_bytes(start))
    }

    /// Returns the next link of a hash chain.
    pub fn then(self, next: Digest) -> Self {
        Self(blake3::keyed_hash(self.0.as_bytes(), next.0.as_bytes()))
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Encode for Digest {
    fn encode(&self, out: &mut Encoded) {
        out.word(&self.to_string());
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}
