//! The parser that pest generates from the grammar, with its enum `Rule`.

/// The PEG parser for `grammar/exp.pest`.
#[derive(pest_derive::Parser)]
#[grammar = "../grammar/exp.pest"]
pub struct Grammar;
