//! The parser and the formatter: from text to a syntax tree with spans. Nothing here knows what a name means.

mod build;
mod errors;
mod format;
mod grammar;
mod layout;
mod literal;
mod print;
mod recover;
mod tokens;
mod tree;

use std::sync::Arc;

pub use print::{Edited, list, quoted};
pub use recover::declarations;
pub use tokens::{Token, tokens, track_brackets};
pub use tree::*;

use crate::diagnostic::{Diagnostic, Result, Source};
use build::{TreeBuilder, parse_rule};
use grammar::Rule;

/// Parses a file and returns its syntax errors. A declaration with an error is in the tree by its name alone.
pub fn parse_file(source: &Arc<Source>) -> (SyntaxFile, Vec<Diagnostic>) {
    let first = match layout::blank(source, &source.text, 0).and_then(|text| build::file(source, &text, 0)) {
        Ok(file) => return (file, Vec::new()),
        Err(error) => error,
    };
    let (file, errors) = recover::salvage(source);
    (file, if errors.is_empty() { vec![first] } else { errors })
}

pub fn parse_expression(source: &Arc<Source>) -> Result<Expr> {
    parse_expression_from(source, 0)
}

/// Parses the text from `offset` to the end as one expression.
pub fn parse_expression_from(source: &Arc<Source>, offset: usize) -> Result<Expr> {
    let text = layout::blank(source, &source.text[offset..], offset)?;
    TreeBuilder::new(source, offset).lone_expression(parse_rule(source, &text, offset, Rule::lone_expression)?)
}

/// Formats a file as `exp fmt` does, or returns all its syntax errors.
pub fn format(source: &Arc<Source>) -> Result<String, Vec<Diagnostic>> {
    let formatted = layout::blank(source, &source.text, 0).and_then(|text| {
        let file = parse_rule(source, &text, 0, Rule::file)?;
        // Some syntax errors, such as an unknown unit, are found only while the tree is built.
        TreeBuilder::new(source, 0).file(file.clone())?;
        Ok(format::format(&source.text, file))
    });
    formatted.map_err(|_| parse_file(source).1)
}
