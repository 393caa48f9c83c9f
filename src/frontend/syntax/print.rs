//! Prints an expression on one line, with regular spacing and no comments.

use std::fmt::{self, Display};

use super::tree::*;

pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Writes `text` as a string literal.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Returns the text to print in place of an expression, if any. It is told whether the expression is being called.
pub type Edit<'a> = &'a dyn Fn(&Expr, bool) -> Option<String>;

/// Displays a part of the syntax tree with some of its expressions replaced.
pub struct Edited<'a, T>(pub &'a T, pub Edit<'a>);

impl<'a, T> Edited<'a, T> {
    fn list<U>(&self, items: &'a [U]) -> String
    where
        Edited<'a, U>: Display,
    {
        list(items.iter().map(|item| Edited(item, self.1)))
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Edited(self, &|_, _| None).fmt(f)
    }
}

impl Display for Edited<'_, Expr> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self(expr, edit), part) = (self, |expr| Edited(expr, self.1));
        if let Some(text) = edit(expr, false) {
            return f.write_str(&text);
        }
        match &*expr.kind {
            ExprKind::Literal(_) | ExprKind::Damaged => f.write_str(expr.span.text()),
            ExprKind::Name(name) | ExprKind::Dataset(name, _) => name.fmt(f),
            ExprKind::Model(model) => model.name.fmt(f),
            ExprKind::List(items) => write!(f, "[{}]", self.list(items)),
            ExprKind::Tuple(items) => write!(f, "({}{})", self.list(items), if items.len() == 1 { "," } else { "" }),
            ExprKind::Group(inner) => write!(f, "({})", part(inner)),
            ExprKind::Not(inner) => write!(f, "not {}", part(inner)),
            ExprKind::Negative(inner) => write!(f, "-{}", part(inner)),
            ExprKind::Binary(left, operator, right) => {
                write!(f, "{} {} {}", part(left), operator.symbol(), part(right))
            }
            ExprKind::If { condition, then, otherwise } => {
                write!(f, "if {} then {} else {}", part(condition), part(then), part(otherwise))
            }
            ExprKind::Chain(first, links) => {
                part(first).fmt(f)?;
                links.iter().try_for_each(|link| match link {
                    LayerOperator::Then(next) => write!(f, " -> {}", part(next)),
                    LayerOperator::As(name) => write!(f, " as {name}"),
                    LayerOperator::On(number) => write!(f, " on {}", part(number)),
                })
            }
            ExprKind::Call(callee, arguments) => {
                let callee = edit(callee, true).unwrap_or_else(|| match &*callee.kind {
                    ExprKind::Name(name) => name.to_string(),
                    _ => part(callee).to_string(),
                });
                write!(f, "{callee}({})", self.list(arguments))
            }
            ExprKind::Index(base, index) => write!(f, "{}[{}]", part(base), self.list(index)),
            ExprKind::Ellipsis => f.write_str("..."),
            ExprKind::Slice(bounds) => {
                let [start, stop, step] =
                    bounds.each_ref().map(|bound| bound.as_ref().map_or(String::new(), |own| part(own).to_string()));
                write!(f, "{start}:{stop}{}{step}", if step.is_empty() { "" } else { ":" })
            }
            ExprKind::Comprehension(Comprehension { item, pattern, items, condition }) => {
                write!(f, "[{} for {} in {}", part(item), pattern_text(pattern), part(items))?;
                condition.iter().try_for_each(|condition| write!(f, " if {}", part(condition)))?;
                f.write_str("]")
            }
            ExprKind::Member(base, name) => write!(f, "{}.{name}", part(base)),
            ExprKind::For(each) => {
                write!(
                    f,
                    "for {} in {} {{ {} }}",
                    pattern_text(&each.pattern),
                    part(&each.items),
                    self.list(&each.body)
                )
            }
        }
    }
}

fn pattern_text(pattern: &Pattern) -> String {
    if pattern.len() == 1 { list(pattern) } else { format!("({})", list(pattern)) }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Display for Edited<'_, Argument> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.name.iter().try_for_each(|name| write!(f, "{name} = "))?;
        Edited(&self.0.value, self.1).fmt(f)
    }
}

impl Display for ParameterDecl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Edited(self, &|_, _| None).fmt(f)
    }
}

impl Display for Edited<'_, ParameterDecl> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.name.fmt(f)?;
        self.0.default.iter().try_for_each(|default| write!(f, " = {}", Edited(default, self.1)))
    }
}

impl Display for Edited<'_, Statement> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Statement::Let(binding) => write!(f, "let {} = {}", binding.name, Edited(&binding.value, self.1)),
            Statement::Layer(layer) => Edited(layer, self.1).fmt(f),
        }
    }
}
