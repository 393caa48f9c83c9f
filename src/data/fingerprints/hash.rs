//! The 64-bit hashes that samples are known by, and sets and maps that take them as keys.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasherDefault, Hasher};

use xxhash_rust::xxh3::xxh3_64;

/// This hasher takes a key, which is a hash already, as it is.
#[derive(Default)]
pub struct IdentityHasher(u64);

impl Hasher for IdentityHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64(bytes);
    }

    fn write_u64(&mut self, key: u64) {
        self.0 = key;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// A key set holds hashes, which it does not hash again.
pub type KeySet = HashSet<u64, BuildHasherDefault<IdentityHasher>>;
/// A key map has hashes as its keys, which it does not hash again.
pub type KeyMap<T> = HashMap<u64, T, BuildHasherDefault<IdentityHasher>>;

/// Hashes bytes to a key. Stored records have these keys, so the function may never change.
pub fn key_of(bytes: &[u8]) -> u64 {
    xxh3_64(bytes)
}

pub fn pair(first: u64, second: u64) -> u64 {
    key_of([first, second].map(u64::to_le_bytes).as_flattened())
}
