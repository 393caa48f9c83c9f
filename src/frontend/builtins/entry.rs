//! How a built-in is defined: an entry of a table, and the arguments that its function receives.

use super::signature::Builtin;
use crate::diagnostic::{Result, Span};
use crate::frontend::eval::{Setting, Term, Value};
use crate::frontend::world::World;

/// A built-in as its table defines it.
pub struct BuiltinEntry {
    pub signature: &'static str,
    pub doc: &'static str,
    pub make: fn(&Arguments) -> Result<Value>,
}

/// Makes a table of `"signature" => function` entries. The doc comment of each is what `exp doc` prints for it.
macro_rules! builtins {
    ($($(#[doc = $doc:literal])+ $signature:literal => $make:expr,)+) => {
        &[$(BuiltinEntry { signature: $signature, doc: concat!($($doc),+).trim_ascii(), make: $make },)+]
    };
}
pub(super) use builtins;

/// The arguments of one call, with the defaults filled in.
pub struct Arguments<'a> {
    pub builtin: &'static Builtin,
    pub terms: &'a [Option<Term>],
    pub span: &'a Span,
    pub world: &'a dyn World,
}

impl<'a> Arguments<'a> {
    pub(super) fn get<'s>(&self, name: &'s str) -> Setting<'s>
    where
        'a: 's,
    {
        let position = self.builtin.parameters().iter().position(|parameter| *parameter.name.text == *name);
        let term = position.and_then(|position| self.terms[position].as_ref());
        Setting::new(name, term.expect("the signature has this name"))
    }

    /// The arguments of a built-in that takes any names, such as `heads`.
    pub(super) fn named(&self) -> &[(String, Term)] {
        match self.terms {
            [Some(Term { value: Value::Targets(named), .. })] => named,
            _ => &[],
        }
    }
}
