//! An expression on one line, with regular spacing and no comments.

use std::fmt::{self, Display};

use super::tree::*;

pub fn list<T: Display>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

impl Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &*self.kind {
            ExprKind::Literal(_) | ExprKind::Damaged => f.write_str(self.span.text()),
            ExprKind::Name(name) | ExprKind::Dataset(name, _) => name.fmt(f),
            ExprKind::Model(model) => model.name.fmt(f),
            ExprKind::List(items) => write!(f, "[{}]", list(items)),
            ExprKind::Tuple(items) => write!(f, "({}{})", list(items), if items.len() == 1 { "," } else { "" }),
            ExprKind::Group(inner) => write!(f, "({inner})"),
            ExprKind::Not(inner) => write!(f, "not {inner}"),
            ExprKind::Negative(inner) => write!(f, "-{inner}"),
            ExprKind::Binary(left, operator, right) => write!(f, "{left} {} {right}", operator.symbol()),
            ExprKind::If { condition, then, otherwise } => write!(f, "if {condition} then {then} else {otherwise}"),
            ExprKind::Chain(first, links) => {
                first.fmt(f)?;
                links.iter().try_for_each(|link| match link {
                    Link::Then(next) => write!(f, " -> {next}"),
                    Link::As(name) => write!(f, " as {name}"),
                    Link::On(part) => write!(f, " on {part}"),
                })
            }
            ExprKind::Call(callee, arguments) => write!(f, "{callee}({})", list(arguments)),
            ExprKind::Index(base, index) => write!(f, "{base}[{index}]"),
            ExprKind::Member(base, name) => write!(f, "{base}.{name}"),
            ExprKind::For(each) => {
                let names = list(&each.pattern);
                let pattern = if each.pattern.len() == 1 { names } else { format!("({names})") };
                write!(f, "for {pattern} in {} {{ {} }}", each.items, list(&each.body))
            }
        }
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} = {}", self.value),
            None => self.value.fmt(f),
        }
    }
}

impl Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.name.fmt(f)?;
        self.default.iter().try_for_each(|default| write!(f, " = {default}"))
    }
}

impl Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Line::Let(binding) => write!(f, "let {} = {}", binding.name, binding.value),
            Line::Layer(layer) => layer.fmt(f),
        }
    }
}
