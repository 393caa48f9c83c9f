//! Built-ins that make a layer of other layers.

use super::Entry;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::lang::layers::Recipe;
use crate::lang::setting::Setting;
use crate::lang::value::Term;
use crate::spec::Join;
use crate::syntax::Name;

pub const FORMS: &[Entry] = &[
    Entry("repeat(times, layer)", "`layer`, `times` in a row, each with its own weights.", |args| {
        Ok(Recipe::Repeat(args.get("times").at_least(0)?, args.get("layer").layer()?).into())
    }),
    Entry(
        "concat(branches…)",
        "Gives each branch the input, and joins their outputs along channels or features.",
        |args| {
            let parts = args.get("branches").each(Setting::layer)?;
            if parts.is_empty() {
                return Err(Diagnostic::error(Code::Argument, "`concat` needs at least one branch").at(args.span));
            }
            Ok(Recipe::Join(Join::Concat, parts).into())
        },
    ),
    Entry(
        "heads(name = layer, …)",
        "Ends a model with named outputs, each with its own target, `classes` and loss.",
        |args| {
            let head = |(name, term): &(String, Term)| {
                Ok((Name { text: name.as_str().into(), span: term.span.clone() }, Setting::new(name, term).layer()?))
            };
            Ok(Recipe::Heads(args.named().iter().map(head).collect::<Result<_>>()?).into())
        },
    ),
    Entry("shared(layer)", "One set of weights for every use of this value. Each call makes a new set.", |args| {
        Ok(Recipe::Shared(args.get("layer").layer()?).into())
    }),
    Entry(
        "frozen(layer)",
        "Not trained. Batch-norm uses its running statistics, and leaves them as they are.",
        |args| Ok(Recipe::Frozen(args.get("layer").layer()?).into()),
    ),
];
