//! The state of a graph while a model, a loss or an optimizer is applied, and the checks that all tensor code shares.
//!
//! Layers are numbered in the order that they are applied, as in one `nn.Sequential`, and `as` opens a numbering of its
//! own. Calls, loops and branches open none, so moving lines into a model changes no path, and thus no result.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::value::{LayerValue, NamedTerms, Term, Value};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::frontend::syntax::Name;
use crate::ir::model::{Application, Element, Graph, GraphBuilder, LARGEST_INTEGER, Wire, broadcast, describe_dims};
use crate::spec::{PerHead, Shape};

const MAX_LAYERS: usize = 100_000;

/// Gives each layer the path of its weights.
#[derive(Default)]
pub struct Numbering {
    pub prefix: String,
    pub(super) next: usize,
    draws: usize,
    /// How often each path has been given out, so that a name in a loop stays unique.
    pub taken: HashMap<String, usize>,
}

impl Numbering {
    pub fn under(path: &str) -> Self {
        Self { prefix: format!("{path}."), ..Self::default() }
    }

    pub fn number(&mut self) -> String {
        self.next += 1;
        format!("{}{}", self.prefix, self.next - 1)
    }

    /// The path that keys the next draw of tensor code. Draws are counted apart, so one more renames no weight.
    pub fn draw(&mut self) -> String {
        self.draws += 1;
        format!("{}draw{}", self.prefix, self.draws - 1)
    }

    pub fn name(&mut self, name: &Name) -> String {
        self.next += 1;
        let path = format!("{}{name}", self.prefix);
        let uses = self.taken.entry(path.clone()).or_default();
        *uses += 1;
        if *uses == 1 { path } else { format!("{path}-{uses}") }
    }
}

/// One output of a model: its only one, or that of a head.
pub struct NetworkOutput {
    pub head: Option<String>,
    pub node: usize,
    pub shape: Shape,
    pub span: Span,
}

/// What the code that is being applied belongs to, which decides what it may use.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CodeRole {
    #[default]
    Model,
    /// A loss or a metric has no weights.
    Score,
    /// An optimizer has states, and no samples.
    Optimizer,
    /// A `let` outside any layer is evaluated anew wherever it is read, so it must be a constant.
    Constant,
}

/// A tensor that an optimizer keeps for each parameter.
pub struct DeclaredState {
    pub wire: Wire,
    pub start: f32,
    pub span: Span,
}

/// The model of each earlier experiment by its name, or why `trained` cannot use it.
pub type EarlierModels = HashMap<String, Result<Arc<Graph>>>;

/// A graph under construction, with what the evaluator must remember about it.
#[derive(Default)]
pub struct Elaboration {
    pub graph: GraphBuilder,
    pub role: CodeRole,
    pub numbering: Numbering,
    /// What each layer that `as` names has given, and the same by its path.
    pub outputs: Vec<(Rc<Name>, Value)>,
    pub named: Vec<(String, Wire)>,
    /// The path of the weights of each layer so far.
    pub weights: Vec<String>,
    /// Each `shared` value, with the part of `weights` that its first use added.
    pub shared: Vec<(Rc<LayerValue>, Range<usize>)>,
    /// During a later use of a `shared` value, this is the part of `weights` that is still to be reused.
    pub again: Option<Range<usize>>,
    pub frozen: bool,
    pub layers: usize,
    /// The width that each target needs.
    pub classes: Option<PerHead<usize>>,
    pub earlier: Rc<EarlierModels>,
    /// The span of `heads` and its outputs, once it has been applied.
    pub heads: Option<(Span, Vec<NetworkOutput>)>,
    /// The `let` whose value is being worked out, which names a `param`.
    pub binding: Option<Name>,
    /// An optimizer's parameter, and then its states.
    pub states: Vec<DeclaredState>,
    /// The prediction that a metric gets, through which it can read the model's other outputs.
    pub prediction: Option<(Wire, Rc<NamedTerms>)>,
    /// Which of the target's pixels or tokens have no label, and whether the code has asked for that.
    pub ignored: Option<Wire>,
    pub reads_ignored: bool,
}

impl Elaboration {
    /// Counts one more layer, and refuses it after `heads` or beyond the limit.
    pub fn count_layer(&mut self, span: &Span) -> Result<()> {
        if let Some((heads, _)) = &self.heads {
            let error = Diagnostic::error(Code::Heads, "nothing can follow `heads`").at(span);
            return Err(error.label(heads, "the model ends here").help("move it into a head, or before them"));
        }
        self.layers += 1;
        if self.layers > MAX_LAYERS {
            return Err(Diagnostic::error(Code::Limit, format!("the model has more than {MAX_LAYERS} layers")).at(span));
        }
        Ok(())
    }

    /// Describes the next use of a layer, which under `shared` has the weights of its first use.
    pub fn application<'a>(&mut self, name: &'static str, span: &'a Span, path: String) -> Result<Application<'a>> {
        let shares = match &mut self.again {
            Some(again) => Some(self.weights[again.next().ok_or_else(|| uneven(span))?].clone()),
            None => None,
        };
        self.weights.push(shares.clone().unwrap_or_else(|| path.clone()));
        Ok(Application { name, span, path, shares, tie: None, frozen: self.frozen })
    }

    /// Refuses `what` outside the code that may use it.
    pub fn allow(&self, what: &str, roles: &[CodeRole], span: &Span) -> Result<()> {
        let (place, help) = match self.role {
            own if roles.contains(&own) => return Ok(()),
            CodeRole::Constant => ("a `let` outside a layer", "move that `let` into the layer"),
            _ if roles == [CodeRole::Optimizer] => {
                ("anything but an optimizer", "a layer keeps its weights in `param`")
            }
            CodeRole::Optimizer => {
                ("an optimizer", "an optimizer sees one parameter and its gradient, and keeps `state`")
            }
            _ => ("a loss or a metric", "weights belong to the model, which can hand them on with `outputs`"),
        };
        Err(Diagnostic::error(Code::Type, format!("{what} cannot be used in {place}")).at(span).help(help))
    }

    /// The width that comes in with a tensor, or with the first of several.
    pub fn channels(&self, value: &Value) -> Option<usize> {
        match *value {
            Value::Tensor(x) if self.graph.dims(x).len() > 3 => self.graph.dims(x).last().copied(),
            Value::Tensor(x) => Some(self.graph.shape(x).channels()),
            _ => self.channels(&value.items()?.first()?.value),
        }
    }

    /// Reads a tensor, or makes one of a number or a boolean.
    pub fn operand(&mut self, term: &Term) -> Result<Wire> {
        let help = match &term.value {
            &Value::Tensor(x) => return Ok(x),
            &Value::Bool(value) => return Ok(self.graph.scalar(value.into(), Element::Bool)),
            &Value::Int(value) if value.unsigned_abs() <= LARGEST_INTEGER as u64 => return Ok(self.graph.int(value)),
            &Value::Int(value) => return Ok(self.graph.float(value as f64)),
            &Value::Float(value) => return Ok(self.graph.float(value)),
            Value::Layer(_) | Value::Function(_) => {
                let text = term.span.text();
                let applied =
                    text.split_once('(').map_or(format!("{text}(x)"), |(name, rest)| format!("{name}(x, {rest}"));
                format!("apply it to a tensor, as in `{applied}`")
            }
            Value::Outputs(named) | Value::Inputs(named) => {
                format!("name one of them, as in `{}.{}`", term.span.text(), named[0].0)
            }
            Value::List(items) if items.iter().all(|item| matches!(item.value, Value::Tensor(_))) => {
                "take one by its index, or join them with `stack` or `concat`".into()
            }
            _ => "`tensor([…])` makes one of a list of numbers".into(),
        };
        let label = format!("this is {}", term.value.describe());
        Err(Diagnostic::error(Code::Type, "a tensor or a number is needed here").label(&term.span, label).help(help))
    }

    /// An error that shows the shape of each operand.
    pub fn mismatch(&self, message: impl Into<String>, operands: &[(Wire, &Span)]) -> Diagnostic {
        let label = |error: Diagnostic, &(x, span): &(Wire, &Span)| error.label(span, self.graph.tensor(x).to_string());
        operands.iter().fold(Diagnostic::error(Code::Mismatch, message.into()), label)
    }

    /// Reads the operands of an element-wise operation. Broadcasting that is most likely a slip is refused.
    pub fn broadcast<const N: usize>(&mut self, terms: [&Term; N]) -> Result<[Wire; N]> {
        let mut wires = [Wire(0); N];
        for (wire, term) in wires.iter_mut().zip(terms) {
            *wire = self.operand(term)?;
        }
        let all = || wires.into_iter().zip(terms.map(|term| &term.span));
        for (long, short) in all().flat_map(|long| all().map(move |short| (long, short))) {
            let (tensor, own, text) = (self.graph.tensor(long.0), self.graph.dims(short.0), short.1.text());
            let refuse = |message: String, help: String| Err(self.mismatch(message, &[long, short]).help(help));
            match (&tensor.dims[..], own) {
                (&[channels, _, width], &[count]) if tensor.is_image && count == channels && count > 1 => {
                    let how = if width == count { "would run along the width" } else { "does not fit the width" };
                    let help =
                        format!("write `{text}[:, none, none]` for the channels, or `{text}[none, :]` for the width");
                    return refuse(format!("this vector {how} of the image"), help);
                }
                (&[.., rows, 1], &[count]) if rows == count && count != 1 => {
                    let both = describe_dims(&broadcast(&tensor.dims, own).unwrap_or_default());
                    let help =
                        format!("write `{text}[:, none]` to pair them up, or `{text}[none, :]` if {both} is meant");
                    return refuse(format!("these would broadcast to {both}"), help);
                }
                (dims, own) if broadcast(dims, own).is_none() => {
                    let help = "sizes are compared from the last axis on, and must be equal or 1".into();
                    return refuse("these shapes do not broadcast".into(), help);
                }
                _ => {}
            }
        }
        Ok(wires)
    }

    /// Refuses a tensor whose elements are of another kind.
    pub fn expect(&self, x: Wire, element: Element, span: &Span) -> Result<Wire> {
        let (kind, help) = match element {
            own if own == self.graph.tensor(x).element => return Ok(x),
            Element::Bool => ("booleans", "compare it, as in `x != 0`"),
            Element::Int if self.graph.tensor(x).element == Element::Bool => {
                ("integers", "a mask would give a shape that is not known; use `where(mask, x, 0)`")
            }
            Element::Int => ("integers", "`int(x)` rounds towards zero"),
            Element::Float => ("floats", "`float(x)` converts it"),
        };
        let label = format!("this is {}", self.graph.tensor(x));
        Err(Diagnostic::error(Code::Type, format!("a tensor of {kind} is needed here")).label(span, label).help(help))
    }

    /// Makes `ids` safe for an axis of this `size`. If it has an `end`, a negative id counts from that.
    pub fn ids(&mut self, ids: Wire, size: usize, end: Option<Wire>, span: &Span) -> Result<Wire> {
        self.expect(ids, Element::Int, span)?;
        let ([least, most], axis) = (self.graph.tensor(ids).range, describe_dims(&[size]));
        if size > 0 && (least >= size as f64 || most < if end.is_some() { -(size as f64) } else { 0.0 }) {
            return Err(Diagnostic::error(Code::Range, format!("this index lies outside an axis of {axis}")).at(span));
        }
        if size > LARGEST_INTEGER {
            let message = format!("a tensor can index at most {LARGEST_INTEGER} entries, and this has {size}");
            return Err(Diagnostic::error(Code::Limit, message).at(span));
        }
        if self.role == CodeRole::Optimizer && !self.graph.are_in_range(ids, size, end.is_some()) {
            let error = Diagnostic::error(Code::Range, "an optimizer's index must be known to be in range");
            return Err(error.at(span).help(format!("write `clamp({}, 0, {})`", span.text(), size - 1)));
        }
        let message = format!("`{}`, at {span}, lies outside an axis of {axis}", span.text());
        Ok(self.graph.checked_ids(ids, size, end, message.into()))
    }
}

pub fn uneven(span: &Span) -> Diagnostic {
    Diagnostic::error(Code::Mismatch, "this use of a shared value has other layers than its first use").at(span)
}
