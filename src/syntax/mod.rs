//! Text to a tree with spans. Nothing here knows what a name means.

mod build;
mod errors;
mod format;
mod layout;
mod literal;
mod print;
mod recover;
mod tree;

use std::sync::Arc;

use pest::Parser;
use pest::iterators::Pair;

pub use tree::*;

use crate::diagnostic::{Code, Diagnostic, Result, Source};
use build::Builder;

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/exp.pest"]
struct Grammar;

/// How deep brackets and expressions may nest. It bounds the recursion of everything that walks a tree.
const MAX_NESTING: usize = 100;

const MAX_ERRORS: usize = 20;

pub fn parse_file(source: &Arc<Source>) -> Result<File, Vec<Diagnostic>> {
    let (mut text, mut errors) = (layout::blank(source)?, Vec::new());
    loop {
        let error = match pair(source, &text, Rule::file).and_then(|file| Builder::new(source).file(file)) {
            Ok(file) if errors.is_empty() => return Ok(file),
            Ok(_) => break,
            Err(error) => errors.push_mut(error),
        };
        let line = error
            .span()
            .filter(|_| error.code != Code::Limit)
            .and_then(|span| recover::removable_line(&text, span.range.start));
        let Some(line) = line.filter(|_| errors.len() < MAX_ERRORS) else { break };
        text.replace_range(line.clone(), &" ".repeat(line.len()));
    }
    errors.sort_by_key(|error| error.span().map(|span| span.range.start));
    Err(errors)
}

pub fn parse_expression(source: &Arc<Source>) -> Result<Expr> {
    Builder::new(source).lone_expression(pair(source, &layout::blank(source)?, Rule::lone_expression)?)
}

/// Only a file without syntax errors is formatted.
pub fn format(source: &Arc<Source>) -> Result<String, Vec<Diagnostic>> {
    parse_file(source)?;
    Ok(format::format(&source.text, pair(source, &layout::blank(source)?, Rule::file)?))
}

/// `text` is that of `source`, with parts blanked.
fn pair<'t>(source: &Arc<Source>, text: &'t str, rule: Rule) -> Result<Pair<'t, Rule>> {
    let mut pairs = Grammar::parse(rule, text).map_err(|error| errors::explain(source, &error))?;
    Ok(pairs.next().expect("a rule that matched has a pair"))
}
