//! Text to a tree with spans. Nothing here knows what a name means.

mod build;
mod errors;
mod format;
mod layout;
mod literal;
mod print;
mod recover;
mod tokens;
mod tree;

use std::sync::Arc;

use pest::Parser;
use pest::iterators::Pair;

pub use print::{Edited, list, quoted};
pub use recover::declarations;
pub use tokens::{Token, tokens};
pub use tree::*;

use crate::diagnostic::{Diagnostic, Result, Source};
use build::Builder;

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/exp.pest"]
struct Grammar;

/// How deep brackets and expressions may nest. It bounds the recursion of everything that walks a tree.
const MAX_NESTING: usize = 100;

/// Where there are errors, each faulty declaration is in the tree by its name alone.
pub fn parse_file(source: &Arc<Source>) -> (File, Vec<Diagnostic>) {
    let first = match layout::blank(source, &source.text, 0).and_then(|text| file(source, &text, 0)) {
        Ok(file) => return (file, Vec::new()),
        Err(error) => error,
    };
    let (file, errors) = recover::salvage(source);
    (file, if errors.is_empty() { vec![first] } else { errors })
}

pub fn parse_expression(source: &Arc<Source>) -> Result<Expr> {
    parse_expression_from(source, 0)
}

/// What stands before `offset` is passed over.
pub fn parse_expression_from(source: &Arc<Source>, offset: usize) -> Result<Expr> {
    let text = layout::blank(source, &source.text[offset..], offset)?;
    Builder::new(source, offset).lone_expression(pair(source, &text, offset, Rule::lone_expression)?)
}

/// Only a file without syntax errors is formatted.
pub fn format(source: &Arc<Source>) -> Result<String, Vec<Diagnostic>> {
    match parse_file(source) {
        (_, errors) if !errors.is_empty() => Err(errors),
        _ => Ok(format::format(&source.text, pair(source, &layout::blank(source, &source.text, 0)?, 0, Rule::file)?)),
    }
}

fn file(source: &Arc<Source>, text: &str, offset: usize) -> Result<File> {
    Builder::new(source, offset).file(pair(source, text, offset, Rule::file)?)
}

/// `text` is what `source` has from `offset` on, or the start of that, with parts blanked.
fn pair<'t>(source: &Arc<Source>, text: &'t str, offset: usize, rule: Rule) -> Result<Pair<'t, Rule>> {
    let mut pairs = Grammar::parse(rule, text).map_err(|error| errors::explain(source, offset, &error))?;
    Ok(pairs.next().expect("a rule that matched has a pair"))
}
