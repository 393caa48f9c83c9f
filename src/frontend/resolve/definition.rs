//! Definitions, each of which binds a name to an expression: a `let`, a model, a dataset or a field.

use crate::diagnostic::{Code, Diagnostic, Span};
use crate::frontend::syntax::{Binding, Expr, ExprKind, Name};

/// A name whose value is evaluated when it is first needed.
#[derive(Clone)]
pub struct Definition {
    pub name: Name,
    pub value: Expr,
    pub kind: DefinitionKind,
    /// The arguments that `--set name.path=value` replaces in the value, in order.
    pub patches: Vec<(Vec<Name>, Expr)>,
}

/// How a definition came to be.
#[derive(Clone, Copy, PartialEq)]
pub enum DefinitionKind {
    Let,
    /// A field, a model or a dataset.
    Written,
    /// A field that was left out. Its value sees only the built-ins.
    Default,
}

impl Definition {
    pub fn new(name: &Name, value: &Expr, kind: DefinitionKind) -> Self {
        Self { name: name.clone(), value: value.clone(), kind, patches: Vec::new() }
    }

    /// Makes a placeholder for a name whose value is lost to an error that has been reported.
    pub fn damaged(name: &Name) -> Self {
        Self::new(name, &Expr::new(ExprKind::Damaged, name.span.clone()), DefinitionKind::Written)
    }

    pub fn all(bindings: &[Binding]) -> Vec<Self> {
        let kind = |binding: &Binding| if binding.is_let { DefinitionKind::Let } else { DefinitionKind::Written };
        bindings.iter().map(|binding| Self::new(&binding.name, &binding.value, kind(binding))).collect()
    }

    /// Returns the expressions that the user wrote for it, in the file or in flags.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let written = (self.kind != DefinitionKind::Default).then_some(&self.value);
        written.into_iter().chain(self.patches.iter().map(|(_, value)| value))
    }

    pub fn is_damaged(&self) -> bool {
        matches!(*self.value.kind, ExprKind::Damaged)
    }

    pub fn is(&self, name: &str) -> bool {
        *self.name.text == *name
    }
}

pub fn cycle(name: &Name, user: &Span) -> Diagnostic {
    Diagnostic::error(Code::Cycle, format!("`{name}` depends on itself"))
        .label(user, "needed here")
        .label(&name.span, "to work this out")
}

/// A new value for a name, or for an argument within it.
#[derive(Clone)]
pub struct Override {
    pub name: Name,
    /// The arguments after the name, as in `optimizer.lr`.
    pub path: Vec<Name>,
    pub value: Expr,
}

impl Override {
    pub fn rewrite(&self, definition: &mut Definition) {
        if self.path.is_empty() {
            definition.value = self.value.clone();
            definition.patches.clear();
        } else {
            definition.patches.push((self.path.clone(), self.value.clone()));
        }
    }
}
