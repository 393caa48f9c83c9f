//! The syntax tree. Its parts are shared, so that a value can keep the piece of text that it will evaluate later.

use std::sync::Arc;

use crate::diagnostic::Span;

#[derive(Clone, Debug)]
pub struct Name {
    pub text: Arc<str>,
    pub span: Span,
}

#[derive(Debug, Default)]
pub struct File {
    pub imports: Vec<Import>,
    /// Lets, models and datasets, which share one namespace.
    pub declarations: Vec<Binding>,
    pub experiments: Vec<Experiment>,
}

#[derive(Debug)]
pub struct Import {
    pub from: Module,
    pub span: Span,
    /// Each name as the module declares it, and as this file will know it.
    pub names: Vec<(Name, Name)>,
}

#[derive(Debug)]
pub enum Module {
    /// Such as `std.datasets`.
    Library(String),
    File(String),
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub name: Name,
    pub value: Expr,
    /// Written with `let`.
    pub is_let: bool,
}

#[derive(Debug)]
pub struct Model {
    pub name: Name,
    pub parameters: Vec<Parameter>,
    pub body: Vec<Line>,
}

#[derive(Debug)]
pub struct Parameter {
    pub name: Name,
    pub default: Option<Expr>,
}

#[derive(Debug)]
pub enum Line {
    Let(Binding),
    Layer(Expr),
}

#[derive(Debug)]
pub struct Loop {
    pub pattern: Pattern,
    pub items: Expr,
    pub body: Vec<Line>,
}

/// One name for a whole value, or several for the parts of a tuple.
pub type Pattern = Vec<Name>;

#[derive(Debug)]
pub struct Experiment {
    pub name: Name,
    pub extends: Option<Name>,
    pub bindings: Vec<Binding>,
    pub axes: Vec<Axis>,
    pub conditions: Vec<Expr>,
    pub variants: Vec<Variant>,
    /// Whether it has a syntax error, and so nothing but its name.
    pub is_damaged: bool,
}

impl Experiment {
    pub fn new(name: Name) -> Self {
        let (bindings, axes, conditions, variants) = Default::default();
        Self { name, extends: None, bindings, axes, conditions, variants, is_damaged: false }
    }
}

/// An entry of `vary`.
#[derive(Clone, Debug)]
pub struct Variant {
    pub name: Name,
    pub changes: Vec<Binding>,
}

#[derive(Clone, Debug)]
pub struct Axis {
    pub pattern: Pattern,
    pub values: Expr,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: Arc<ExprKind>,
    pub span: Span,
}

#[derive(Debug)]
pub enum ExprKind {
    Literal(Literal),
    Name(Name),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    /// Kept, because some expressions are refused without their parentheses.
    Group(Expr),
    Not(Expr),
    Negative(Expr),
    Binary(Expr, Operator, Expr),
    If {
        condition: Expr,
        then: Expr,
        otherwise: Expr,
    },
    Chain(Expr, Vec<Link>),
    Call(Expr, Vec<Argument>),
    Index(Expr, Expr),
    Member(Expr, Name),
    For(Arc<Loop>),
    Model(Arc<Model>),
    Dataset(Name, Vec<Binding>),
    /// Stands for a value whose fault has been reported.
    Damaged,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Arc<str>),
    Bytes(u64),
    Seconds(f64),
    Steps(u64),
}

#[derive(Debug)]
pub enum Link {
    Then(Expr),
    As(Name),
    On(Expr),
}

#[derive(Clone, Debug)]
pub struct Argument {
    pub name: Option<Name>,
    pub value: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

impl Operator {
    const SYMBOLS: [(Operator, &str); 15] = [
        (Self::Or, "or"),
        (Self::And, "and"),
        (Self::Equal, "=="),
        (Self::NotEqual, "!="),
        (Self::Less, "<"),
        (Self::LessOrEqual, "<="),
        (Self::Greater, ">"),
        (Self::GreaterOrEqual, ">="),
        (Self::Add, "+"),
        (Self::Subtract, "-"),
        (Self::Multiply, "*"),
        (Self::Divide, "/"),
        (Self::FloorDivide, "//"),
        (Self::Remainder, "%"),
        (Self::Power, "**"),
    ];

    pub(super) fn from_symbol(symbol: &str) -> Self {
        Self::SYMBOLS.iter().find(|(_, known)| *known == symbol).expect("the grammar has no other operator").0
    }

    pub fn symbol(self) -> &'static str {
        Self::SYMBOLS.iter().find(|(known, _)| *known == self).expect("every operator is listed").1
    }
}

impl Expr {
    /// Whether this is just names with dots between them.
    pub fn is_path(&self) -> bool {
        match &*self.kind {
            ExprKind::Name(_) => true,
            ExprKind::Member(base, _) => base.is_path(),
            _ => false,
        }
    }

    pub fn new(kind: ExprKind, span: Span) -> Self {
        Self { kind: Arc::new(kind), span }
    }
}
