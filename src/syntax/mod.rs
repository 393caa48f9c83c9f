//! Text to a tree with spans. Nothing here knows what a name means.

mod build;
mod errors;
mod layout;
mod literal;
mod print;
mod tree;

use std::sync::Arc;

use pest::Parser;
use pest::iterators::Pair;

pub use tree::*;

use crate::diagnostic::{Result, Source};

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/exp.pest"]
struct Grammar;

/// How deep brackets and expressions may nest. It bounds the recursion of everything that walks a tree.
const MAX_NESTING: usize = 100;

pub fn parse_file(source: &Arc<Source>) -> Result<File> {
    parse(source, Rule::file, build::Builder::file)
}

pub fn parse_expression(source: &Arc<Source>) -> Result<Expr> {
    parse(source, Rule::lone_expression, build::Builder::lone_expression)
}

fn parse<T>(source: &Arc<Source>, rule: Rule, build: fn(&mut build::Builder, Pair<Rule>) -> Result<T>) -> Result<T> {
    let text = layout::blank(source)?;
    let mut pairs = Grammar::parse(rule, &text).map_err(|error| errors::explain(source, &error))?;
    build(&mut build::Builder::new(source), pairs.next().expect("a rule that matched has a pair"))
}
