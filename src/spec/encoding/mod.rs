//! The text that trial ids, checkpoint keys and `weights_hash` are hashes of.
//!
//! Stores hold these hashes, so the text of a value may never change. It is therefore written out by hand, and no name
//! in it comes from a Rust type. [`v1`] has version 1, which is that of store format 1. It is JSON without spaces. A new
//! field must leave the text unchanged at its default; a change that cannot do so needs a version 2 beside it.

mod v1;

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Legend, Located};

/// A value that can be part of a stored hash.
pub trait Encode {
    fn encode(&self, out: &mut Encoded);
}

/// The text of the values that have been encoded so far.
#[derive(Default)]
pub struct Encoded(pub(super) Vec<u8>);

/// The fields of a record, each with its name in the text.
pub type NamedValues<'a> = &'a [(&'static str, &'a dyn Encode)];

impl Encoded {
    /// Writes a number, a string or a JSON value.
    fn json(&mut self, value: &(impl Serialize + ?Sized)) {
        serde_json::to_writer(&mut self.0, value).expect("writing to memory cannot fail");
    }

    /// Writes `"name"`, for a variant without contents.
    pub fn word(&mut self, name: &str) {
        self.json(name);
    }

    /// Writes `[a,b]`.
    fn list<'a>(&mut self, items: impl IntoIterator<Item = &'a dyn Encode>) {
        self.0.push(b'[');
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.0.push(b',');
            }
            item.encode(self);
        }
        self.0.push(b']');
    }

    /// Writes `{"a":1,"b":2}`.
    pub fn record(&mut self, fields: NamedValues) {
        self.0.push(b'{');
        for (index, (name, value)) in fields.iter().enumerate() {
            if index > 0 {
                self.0.push(b',');
            }
            self.word(name);
            self.0.push(b':');
            value.encode(self);
        }
        self.0.push(b'}');
    }

    /// Writes `{"name":value}`, for a variant with one value.
    pub fn tagged(&mut self, name: &'static str, value: &dyn Encode) {
        self.record(&[(name, value)]);
    }

    /// Writes `{"name":{"a":1}}`, for a variant with named fields.
    pub fn variant(&mut self, name: &'static str, fields: NamedValues) {
        let mut record = Self::default();
        record.record(fields);
        self.tagged(name, &record);
    }

    pub fn of(value: &(impl Encode + ?Sized)) -> Self {
        let mut out = Self::default();
        value.encode(&mut out);
        out
    }
}

impl Encode for Encoded {
    fn encode(&self, out: &mut Encoded) {
        out.0.extend(&self.0);
    }
}

/// Encodes each struct as a record with the given names. A field that is not listed is a compile error.
macro_rules! encode_records {
    ($($type:ident { $($field:ident: $name:literal),* })*) => {$(
        impl Encode for $type {
            fn encode(&self, out: &mut Encoded) {
                let Self { $($field),* } = self;
                out.record(&[$(($name, $field)),*]);
            }
        }
    )*};
}
pub(crate) use encode_records;

/// Encodes each variant of an enum without contents as its word.
macro_rules! encode_words {
    ($($type:ident { $($variant:ident: $word:literal),* })*) => {$(
        impl Encode for $type {
            fn encode(&self, out: &mut Encoded) {
                out.word(match self { $(Self::$variant => $word),* });
            }
        }
    )*};
}
pub(crate) use encode_words;

macro_rules! encode_as_json {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            fn encode(&self, out: &mut Encoded) {
                out.json(self);
            }
        }
    )*};
}
encode_as_json!(bool, isize, u32, u64, usize, f32, f64, str, String, Legend, BTreeMap<String, u32>);

macro_rules! encode_tuples {
    ($(($($item:ident $index:tt),*)),*) => {$(
        impl<$($item: Encode),*> Encode for ($($item,)*) {
            fn encode(&self, out: &mut Encoded) {
                out.list([$(&self.$index as &dyn Encode),*]);
            }
        }
    )*};
}
encode_tuples!((A 0, B 1), (A 0, B 1, C 2), (A 0, B 1, C 2, D 3), (A 0, B 1, C 2, D 3, E 4));
encode_tuples!((A 0, B 1, C 2, D 3, E 4, F 5), (A 0, B 1, C 2, D 3, E 4, F 5, G 6));

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self, out: &mut Encoded) {
        T::encode(self, out);
    }
}

impl<T: Encode> Encode for Located<T> {
    fn encode(&self, out: &mut Encoded) {
        self.value.encode(out);
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, out: &mut Encoded) {
        match self {
            Some(value) => value.encode(out),
            None => out.0.extend(b"null"),
        }
    }
}

impl<T: Encode> Encode for [T] {
    fn encode(&self, out: &mut Encoded) {
        out.list(self.iter().map(|item| item as &dyn Encode));
    }
}

impl<T: Encode, const N: usize> Encode for [T; N] {
    fn encode(&self, out: &mut Encoded) {
        self[..].encode(out);
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, out: &mut Encoded) {
        self[..].encode(out);
    }
}
