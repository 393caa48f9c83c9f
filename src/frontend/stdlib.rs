//! Source text that is embedded in the binary: the standard library, and the defaults of built-ins and fields.

use super::syntax::{self, Expr};
use crate::diagnostic::{Origin, Source};

/// The name and the text of each module of the standard library.
pub const LIBRARY: &[(&str, &str)] = &[
    ("std.blocks", include_str!("../../stdlib/blocks.exp")),
    ("std.datasets", include_str!("../../stdlib/datasets.exp")),
    ("std.layers", include_str!("../../stdlib/layers.exp")),
    ("std.losses", include_str!("../../stdlib/losses.exp")),
    ("std.models", include_str!("../../stdlib/models.exp")),
    ("std.optimizers", include_str!("../../stdlib/optimizers.exp")),
];

/// The module of the families that `pretrained` builds, which specs do not import.
pub const PUBLISHED: (&str, &str) = ("std.published", include_str!("../../stdlib/published.exp"));

/// How to import `name`, if the standard library declares it.
pub fn import_path(name: &str) -> Option<String> {
    let declares = |text: &str| {
        let (file, _) = syntax::parse_file(&Source::new("", text, Origin::Library));
        file.declarations.iter().any(|declaration| *declaration.name.text == *name)
    };
    LIBRARY.iter().find(|(_, text)| text.contains(name) && declares(text)).map(|(module, _)| format!("{module}.{name}"))
}

/// Parses a signature or a default from the tables of built-ins and fields.
pub fn parse_constant(text: &str) -> Expr {
    syntax::parse_expression(&Source::new("built-in", text, Origin::Library)).expect("a test parses the whole table")
}
