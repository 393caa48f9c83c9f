//! What a built-in looks like to its callers: its name, its parameters and their defaults.

use std::sync::OnceLock;

use crate::frontend::stdlib::parse_constant;
use crate::frontend::syntax::{Argument, ExprKind, ParameterDecl};

/// What a built-in makes, as far as that changes how its arguments are evaluated.
#[derive(Clone, Copy, PartialEq)]
pub enum BuiltinKind {
    Layer,
    /// A place takes lists of things that are written bare, as in `[cpu, cuda]`.
    Place,
    /// A function of numbers that is also one of tensors.
    Math,
    /// A function that adds to the graph, and gives a tensor.
    Tensor,
    Other,
}

/// The signature and the documentation of a built-in. [`super::make`] runs it.
pub struct Builtin {
    pub name: &'static str,
    pub signature: &'static str,
    pub doc: &'static str,
    pub kind: BuiltinKind,
    parameters: OnceLock<Vec<ParameterDecl>>,
}

impl Builtin {
    pub fn new(signature: &'static str, doc: &'static str, kind: BuiltinKind) -> Self {
        let name = signature.split_once('(').map_or(signature, |(name, _)| name);
        Self { name, signature, doc, kind, parameters: OnceLock::new() }
    }

    pub fn parameters(&self) -> &[ParameterDecl] {
        let parameter = |Argument { name, value }: &Argument| match (name, &*value.kind) {
            (Some(name), _) => ParameterDecl { name: name.clone(), default: Some(value.clone()) },
            (None, ExprKind::Name(name)) => ParameterDecl { name: name.clone(), default: None },
            _ => unreachable!("a signature lists names"),
        };
        let signature =
            || if self.takes_any_names() { format!("{}(heads)", self.name) } else { self.signature.replace('…', "") };
        self.parameters.get_or_init(|| match &*parse_constant(&signature()).kind {
            ExprKind::Call(_, arguments) => arguments.iter().map(parameter).collect(),
            _ => Vec::new(),
        })
    }

    /// Whether it takes any number of arguments, which it receives as one list.
    pub fn is_variadic(&self) -> bool {
        self.signature.ends_with("…)") && !self.takes_any_names() && self.kind != BuiltinKind::Tensor
    }

    /// For a function of any number of tensors, the parameter that receives them as one list.
    pub fn gathers_from(&self) -> Option<usize> {
        self.signature.split_once('…').map(|(before, _)| before.matches(',').count())
    }

    /// Whether it is a function of a tensor `x`, and so a layer if it is called without that.
    pub fn can_be_a_layer(&self) -> bool {
        self.kind == BuiltinKind::Tensor && self.parameters().first().is_some_and(|first| &*first.name.text == "x")
    }

    /// Whether it takes one named argument for each head, which it receives as one value.
    pub fn takes_any_names(&self) -> bool {
        self.signature.ends_with(", …)")
    }

    /// Whether its positional arguments name layers or an experiment. They are then taken as written, as one list.
    pub fn quotes_names(&self) -> bool {
        matches!(self.name, "params" | "best" | "trained")
    }
}
