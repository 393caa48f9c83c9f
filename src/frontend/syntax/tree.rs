//! The abstract syntax tree (AST). Its nodes are shared, so that a value can keep an expression to evaluate later.

use std::sync::Arc;

use crate::diagnostic::Span;

/// An identifier and where it stands.
#[derive(Clone, Debug)]
pub struct Name {
    pub text: Arc<str>,
    pub span: Span,
}

/// The syntax tree of one `.exp` file.
#[derive(Debug, Default)]
pub struct SyntaxFile {
    pub imports: Vec<Import>,
    /// Lets, models and datasets, which share one namespace.
    pub declarations: Vec<Binding>,
    pub experiments: Vec<ExperimentDecl>,
}

/// A `use` declaration.
#[derive(Debug)]
pub struct Import {
    pub from: ImportPath,
    pub span: Span,
    /// Each name as the module declares it, and as this file will know it.
    pub names: Vec<(Name, Name)>,
}

/// What a `use` imports from: a module of the standard library, such as `std.datasets`, or a file.
#[derive(Debug)]
pub enum ImportPath {
    Library(String),
    File(String),
}

/// A name with its value: a `let`, a field, or the declaration of a model or a dataset.
#[derive(Clone, Debug)]
pub struct Binding {
    pub name: Name,
    pub value: Expr,
    pub is_let: bool,
}

/// The keyword of a declaration that has parameters. All but a model are tensor code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeclKind {
    Model,
    Layer,
    Loss,
    Metric,
    Optimizer,
}

impl DeclKind {
    pub const ALL: [Self; 5] = [Self::Model, Self::Layer, Self::Loss, Self::Metric, Self::Optimizer];

    pub fn named(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.word() == word)
    }

    pub fn word(self) -> &'static str {
        ["model", "layer", "loss", "metric", "optimizer"][self as usize]
    }

    /// The usual names of its first parameters, which are the tensors that `exp` supplies.
    pub fn tensors(self) -> &'static [&'static str] {
        match self {
            Self::Model => &[],
            Self::Layer => &["x"],
            Self::Loss | Self::Metric => &["output", "target"],
            Self::Optimizer => &["w", "g"],
        }
    }
}

/// The declaration of a model or of tensor code. The body of the latter is `let`s, and then one expression.
#[derive(Debug)]
pub struct ModelDecl {
    pub kind: DeclKind,
    pub name: Name,
    pub parameters: Vec<ParameterDecl>,
    pub body: Vec<Statement>,
}

/// A parameter in the signature of a model or a built-in.
#[derive(Debug)]
pub struct ParameterDecl {
    pub name: Name,
    pub default: Option<Expr>,
}

/// One line in the body of a model or a loop.
#[derive(Debug)]
pub enum Statement {
    Let(Binding),
    Layer(Expr),
}

/// A `for` loop, which repeats its layers for each item.
#[derive(Debug)]
pub struct Loop {
    pub pattern: Pattern,
    pub items: Expr,
    pub body: Vec<Statement>,
}

/// `[item for pattern in items if condition]`.
#[derive(Debug)]
pub struct Comprehension {
    pub item: Expr,
    pub pattern: Pattern,
    pub items: Expr,
    pub condition: Option<Expr>,
}

/// One name for a whole value, or several for the parts of a tuple.
pub type Pattern = Vec<Name>;

/// An `experiment` declaration.
#[derive(Debug)]
pub struct ExperimentDecl {
    pub name: Name,
    pub extends: Option<Name>,
    pub bindings: Vec<Binding>,
    pub axes: Vec<AxisDecl>,
    pub conditions: Vec<Expr>,
    pub variants: Vec<Variant>,
    /// Whether it has a syntax error, in which case only its name is known.
    pub is_damaged: bool,
}

impl ExperimentDecl {
    pub fn new(name: Name) -> Self {
        let (bindings, axes, conditions, variants) = Default::default();
        Self { name, extends: None, bindings, axes, conditions, variants, is_damaged: false }
    }
}

/// An entry of `vary`: a named set of changes to the experiment.
#[derive(Clone, Debug)]
pub struct Variant {
    pub name: Name,
    pub changes: Vec<Binding>,
}

/// An axis of a `grid`, or several paired axes.
#[derive(Clone, Debug)]
pub struct AxisDecl {
    pub pattern: Pattern,
    pub values: Expr,
}

/// An expression and where it stands.
#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: Arc<ExprKind>,
    pub span: Span,
}

/// The forms of an expression. A `Group` keeps parentheses, without which some expressions are refused. `Damaged`
/// stands for a value whose error has already been reported.
#[derive(Debug)]
pub enum ExprKind {
    Literal(Literal),
    Name(Name),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    Group(Expr),
    Not(Expr),
    Negative(Expr),
    Binary(Expr, Operator, Expr),
    If {
        condition: Expr,
        then: Expr,
        otherwise: Expr,
    },
    Chain(Expr, Vec<LayerOperator>),
    Call(Expr, Vec<Argument>),
    Index(Expr, Vec<Expr>),
    /// These two stand only in an index. A slice has its start, its stop and its step.
    Slice([Option<Expr>; 3]),
    Ellipsis,
    Comprehension(Comprehension),
    Member(Expr, Name),
    For(Arc<Loop>),
    Model(Arc<ModelDecl>),
    Dataset(Name, Vec<Binding>),
    Damaged,
}

/// A constant as it is written, with any unit applied.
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

/// One link of a chain of layers: `-> layer`, `as name` or `on part`.
#[derive(Debug)]
pub enum LayerOperator {
    Then(Expr),
    As(Name),
    On(Expr),
}

/// A positional or named argument of a call.
#[derive(Clone, Debug)]
pub struct Argument {
    pub name: Option<Name>,
    pub value: Expr,
}

/// A binary operator.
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
    MatMul,
}

impl Operator {
    const SYMBOLS: [(Operator, &str); 16] = [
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
        (Self::MatMul, "@"),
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
