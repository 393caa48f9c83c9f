//! The values that expressions evaluate to. A model's value holds its scope, and a scope holds values.

use std::rc::Rc;
use std::sync::Arc;

use super::scope::Scope;
use crate::diagnostic::{Diagnostic, Origin, Source, Span};
use crate::frontend::builtins::Builtin;
use crate::frontend::published::FamilyCall;
use crate::frontend::syntax::{self, Expr, Literal, Loop, Name};
use crate::ir::model::Wire;
use crate::spec::{self, Join, Layer, Located};

/// A value with the span of the expression that gave it.
#[derive(Clone)]
pub struct Term {
    pub value: Value,
    pub span: Span,
    /// The call that made the value, so that its arguments can be read and replaced.
    pub call: Option<Rc<Call>>,
}

/// A function with the arguments that it was called with.
pub struct Call {
    pub function: Function,
    /// There is one for each parameter. It is `None` where a model's default applies.
    pub arguments: Vec<Option<Term>>,
}

/// A value of the spec language.
#[derive(Clone)]
pub enum Value {
    None,
    Bool(bool),
    Int(i64),
    /// A float is always finite.
    Float(f64),
    /// A text has the source that it was written in, because a path is relative to that.
    Text(Arc<str>, Arc<Source>),
    Bytes(u64),
    Seconds(f64),
    Steps(u64),
    List(Rc<[Term]>),
    Tuple(Rc<[Term]>),
    /// A name that stands for itself, such as `same`.
    Word(&'static str),
    Function(Function),
    Layer(Rc<LayerValue>),
    Dataset(Rc<DatasetValue>),
    Source(Rc<spec::DataSource>),
    File(Rc<spec::DataFile>),
    Init(spec::Init),
    Optimizer(OptimizerValue),
    /// A group has the code of its optimizer, if that is a declared one.
    Group(spec::ParamGroup, Option<CodeUse>),
    Schedule(spec::Schedule),
    Loss(Rc<spec::PerHead<LossSum>>),
    Metric(spec::Metric),
    DeclaredMetric(Rc<Call>),
    /// A tensor of the graph that is being built.
    Tensor(Wire),
    /// The value of `outputs(…)`.
    Outputs(Rc<NamedTerms>),
    /// The value of `update(…)`: the index of each state, with its new value. The parameter is the first state.
    Update(Rc<[(usize, Wire)]>),
    /// These two stand only in an index.
    Slice([Option<i64>; 3]),
    Ellipsis,
    /// A key of a result's metrics, such as `val_loss`.
    Key(Rc<str>),
    /// The value of `targets(…)`, which has one value for each head.
    Targets(Rc<NamedTerms>),
    /// The value of `inputs(…)`, and what a model then gets.
    Inputs(Rc<NamedTerms>),
    /// The columns that make one of those inputs.
    InputColumns(Rc<spec::InputColumns>),
    /// The value of `masks`: their folder, and how they are read.
    Masks(Rc<(spec::SourceFile, spec::PairedFiles)>),
    /// The value of `tags`: a column, and what separates the tags in it.
    Tags(Rc<(String, String)>),
    /// The value of `kfold`: how many folds there are, and which is held out.
    Fold(usize, usize),
    /// The regular expression of `from_name`.
    FromName(Rc<str>),
    /// A metric such as `f1`, with the name of the class that it scores.
    ScoreOf(spec::ClassScore, Rc<str>),
    Pipeline(Rc<spec::Pipeline>),
    Distribution(Distribution),
    Search(spec::Search),
    Stop(spec::Stop),
    Start(spec::Start),
    Adapters(Rc<spec::Lora>),
    Select(spec::Select),
    Place(Rc<spec::Place>),
}

/// The arguments of a built-in that takes any names.
pub type NamedTerms = [(String, Term)];

/// A declared loss, metric or optimizer with its settings, at one place where it is used.
#[derive(Clone)]
pub struct CodeUse {
    pub call: Rc<Call>,
    pub span: Span,
}

/// An optimizer's settings, with its code if it is a declared one.
#[derive(Clone)]
pub struct OptimizerValue {
    pub settings: spec::Optimizer,
    pub code: Option<CodeUse>,
}

/// Losses that are added up.
pub type LossSum = Vec<LossTerm>;

/// One loss of a sum, with its code if it is a declared one.
#[derive(Clone)]
pub struct LossTerm {
    pub loss: spec::Loss,
    pub code: Option<Rc<Call>>,
    pub weight: f64,
    pub span: Span,
}

/// Something that can be called: a built-in, or a model with the scope that it was declared in.
#[derive(Clone)]
pub enum Function {
    Builtin(&'static Builtin),
    Model(Arc<syntax::ModelDecl>, Scope),
}

/// A layer value at one place where it is used.
#[derive(Clone)]
pub struct LayerUse {
    pub layer: Rc<LayerValue>,
    pub span: Span,
}

/// A built-in layer that has no layers inside it, such as `dense(10)`.
pub struct SingleLayer {
    pub layer: Layer,
    /// The name of the built-in that made it, and the span of that call.
    pub name: &'static str,
    pub span: Span,
    pub tie: Option<LayerUse>,
}

/// A layer or a whole model as a value. It has no weights and no shapes, and gets both each time it is elaborated.
pub enum LayerValue {
    Single(SingleLayer),
    Sequence(Vec<LayerUse>),
    Repeat(usize, LayerUse),
    Join(Join, Vec<LayerUse>),
    Scaled(f64, LayerUse),
    /// All uses of this very value have the same weights.
    Shared(LayerUse),
    Frozen(LayerUse),
    /// The model of the best trial of the experiment with this name.
    Trained(Located<String>),
    Published(PublishedLayer),
    /// The layer belongs to this part of a model that is split over several devices.
    On(Located<usize>, LayerUse),
    Heads(Vec<(Name, LayerUse)>),
    Named(Rc<Name>, LayerUse),
    /// The output of the layer that `as` gave this very name.
    Output(Rc<Name>),
    /// A model, or tensor code that has not been given its first tensor.
    Model(Rc<Call>, Span),
    /// A loop with its items, and the scope around it.
    Loop(Arc<Loop>, Rc<[Term]>, Scope),
    Deferred(DeferredLayer),
}

/// The value of `pretrained`: a published model, and the call of the standard library that builds it.
pub struct PublishedLayer {
    pub model: Arc<spec::Published>,
    pub call: FamilyCall,
    pub span: Span,
}

/// A call that cannot be evaluated until `classes` is known.
pub struct DeferredLayer {
    pub call: Expr,
    pub scope: Scope,
    pub channels: Option<usize>,
    /// The error that evaluating it without `classes` gave.
    pub error: Diagnostic,
}

impl From<LayerValue> for Value {
    fn from(layer: LayerValue) -> Self {
        Value::Layer(Rc::new(layer))
    }
}

/// A dataset as a value, whose fields are evaluated but not yet checked.
#[derive(Clone)]
pub struct DatasetValue {
    pub name: Name,
    /// The fields that were written. Defaults are not among them.
    pub fields: Vec<(&'static str, Term)>,
}

/// A distribution of a search, with its lower and upper bound.
#[derive(Clone, Copy, Debug)]
pub enum Distribution {
    Uniform(f64, f64),
    LogUniform(f64, f64),
    Integers(i64, i64),
}

impl Function {
    pub fn name(&self) -> &str {
        match self {
            Function::Builtin(builtin) => builtin.name,
            Function::Model(model, _) => &model.name.text,
        }
    }

    pub fn parameters(&self) -> &[syntax::ParameterDecl] {
        match self {
            Function::Builtin(builtin) => builtin.parameters(),
            Function::Model(model, _) => &model.parameters,
        }
    }

    /// How many of its first parameters are tensors that `exp` supplies, where a call leaves them out.
    pub fn supplied(&self) -> usize {
        match self {
            Function::Builtin(builtin) => usize::from(builtin.can_be_a_layer()),
            Function::Model(model, _) => model.kind.tensors().len(),
        }
    }

    pub fn is(&self, other: &Function) -> bool {
        match (self, other) {
            (Function::Builtin(a), Function::Builtin(b)) => a.name == b.name,
            (Function::Model(a, _), Function::Model(b, _)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl Value {
    pub fn from_literal(literal: &Literal, source: &Arc<Source>) -> Self {
        match literal {
            Literal::None => Value::None,
            Literal::Bool(value) => Value::Bool(*value),
            Literal::Int(value) => Value::Int(*value),
            Literal::Float(value) => Value::Float(*value),
            Literal::Text(text) => Value::Text(Arc::clone(text), Arc::clone(source)),
            Literal::Bytes(bytes) => Value::Bytes(*bytes),
            Literal::Seconds(seconds) => Value::Seconds(*seconds),
            Literal::Steps(steps) => Value::Steps(*steps),
        }
    }

    pub fn at(self, span: &Span) -> Term {
        Term { value: self, span: span.clone(), call: None }
    }

    pub fn number(&self) -> Option<f64> {
        match *self {
            Value::Int(value) => Some(value as f64),
            Value::Float(value) => Some(value),
            _ => None,
        }
    }

    /// A float within 1e-9 of a whole number counts as that number.
    pub fn integer(&self) -> Option<i64> {
        match *self {
            Value::Int(value) => Some(value),
            Value::Float(value) if (value - value.round()).abs() <= 1e-9 => Some(value.round() as i64),
            _ => None,
        }
    }

    pub fn items(&self) -> Option<&Rc<[Term]>> {
        match self {
            Value::List(items) | Value::Tuple(items) => Some(items),
            _ => None,
        }
    }

    pub fn of_loss(loss: spec::Loss, code: Option<Rc<Call>>, span: &Span) -> Self {
        Value::Loss(Rc::new(spec::PerHead::All(vec![LossTerm { loss, code, weight: 1.0, span: span.clone() }])))
    }

    /// The loss, if this is one built-in loss for all heads, with no factor.
    pub fn plain_loss(&self) -> Option<&spec::Loss> {
        let Value::Loss(loss) = self else { return None };
        if let [LossTerm { loss, weight: 1.0, .. }] = &loss.get(None)?[..] { Some(loss) } else { None }
    }

    pub fn wire(&self) -> Option<Wire> {
        if let Value::Tensor(wire) = self { Some(*wire) } else { None }
    }

    /// Whether it is a tensor, or what tensor code passes for one: a list of tensors, or a model's outputs.
    pub fn holds_tensors(&self) -> bool {
        matches!(self, Value::Tensor(_) | Value::Outputs(_))
            || matches!(self, Value::Inputs(all) if all[0].1.value.holds_tensors())
            || self.items().is_some_and(|items| items.first().is_some_and(|first| first.value.holds_tensors()))
    }

    pub fn is_callable(&self) -> bool {
        matches!(self, Value::Function(_) | Value::Dataset(_))
    }

    /// Writes the value as a spec would, if it is a number, a text, a boolean or `none`.
    pub fn literal(&self) -> Option<String> {
        match self {
            Value::None => Some("none".into()),
            Value::Bool(value) => Some(value.to_string()),
            Value::Int(_) | Value::Float(_) => Some(self.describe()),
            Value::Text(text, _) => Some(syntax::quoted(text)),
            _ => None,
        }
    }

    /// Describes the value for the end of a sentence such as "this is …".
    pub fn describe(&self) -> String {
        match self {
            Value::None => "`none`".into(),
            Value::Bool(value) => format!("`{value}`"),
            Value::Int(value) => value.to_string(),
            Value::Float(value) => format!("{value:?}"),
            Value::Text(text, source) => format!("the text {:?}", source.redactor().conceal_value(text)),
            Value::Bytes(_) => "a size".into(),
            Value::Seconds(_) => "a duration".into(),
            Value::Steps(_) => "a number of steps".into(),
            Value::List(items) => format!("a list of {}", items.len()),
            Value::Tuple(items) => format!("a tuple of {}", items.len()),
            Value::Word(word) => format!("`{word}`"),
            Value::Function(function) => format!("`{}`", function.name()),
            Value::Layer(_) => "a layer".into(),
            Value::Dataset(_) => "a dataset".into(),
            Value::Source(_) => "a source".into(),
            Value::File(_) => "a file".into(),
            Value::Init(_) => "an initializer".into(),
            Value::Optimizer(_) => "an optimizer".into(),
            Value::Group(..) => "a group of parameters".into(),
            Value::Schedule(_) => "a schedule".into(),
            Value::Loss(_) => "a loss".into(),
            Value::Metric(_) | Value::ScoreOf(..) | Value::DeclaredMetric(_) => "a metric".into(),
            Value::Tensor(_) => "a tensor".into(),
            Value::Outputs(_) => "a model's outputs".into(),
            Value::Update(_) => "an update".into(),
            Value::Slice(_) | Value::Ellipsis => "a slice".into(),
            Value::Key(key) => format!("`{key}`"),
            Value::Targets(_) => "a value for each head".into(),
            Value::Inputs(_) => "several inputs".into(),
            Value::InputColumns(_) => "the columns of an input".into(),
            Value::Masks(_) => "a folder of masks".into(),
            Value::Tags(_) => "a column of tags".into(),
            Value::Fold(..) => "a fold".into(),
            Value::FromName(_) => "a part of a name".into(),
            Value::Pipeline(_) => "a step for samples".into(),
            Value::Distribution(_) => "a distribution".into(),
            Value::Search(_) => "a search".into(),
            Value::Stop(_) => "a rule for stopping".into(),
            Value::Start(_) => "weights to start from".into(),
            Value::Adapters(_) => "adapters".into(),
            Value::Select(_) => "a choice of metric".into(),
            Value::Place(_) => "a place".into(),
        }
    }
}

impl Term {
    /// Gives the same value the span of another expression.
    pub fn at(self, span: &Span) -> Term {
        Term { span: span.clone(), ..self }
    }

    /// Returns the value as results show it on an axis.
    pub fn label(&self) -> serde_json::Value {
        match &self.value {
            Value::None => "none".into(),
            Value::Bool(value) => (*value).into(),
            Value::Int(value) => (*value).into(),
            Value::Float(value) => (*value).into(),
            Value::Text(text, source) => source.redactor().conceal_value(text).into(),
            _ => {
                let source = Source::new("", &format!("({}\n)", self.span.text()), Origin::Library);
                let code = match syntax::parse_expression(&source).as_ref().map(|expr| &*expr.kind) {
                    Ok(syntax::ExprKind::Group(expr)) => expr.to_string(),
                    _ => self.span.text().into(),
                };
                self.span.source.redactor().conceal(&code).into()
            }
        }
    }
}
