//! The helpers that the rules of all layers share, for adding nodes and parameters and for reporting errors.

use super::parameter::saturating_product;
use super::{Dropout, GraphBuilder, InitDistribution, NodeOp, Parameter, Wire};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Init, Shape};

/// One use of a layer.
pub struct Application<'a> {
    /// The name of the built-in that made the layer.
    pub name: &'static str,
    pub span: &'a Span,
    /// The prefix of its weights' names, which also keys its random numbers.
    pub path: String,
    /// The path of an earlier layer whose weights it uses, in place of its own.
    pub shares: Option<String>,
    /// The output of the embedding whose table is its weight.
    pub tie: Option<(Wire, Span)>,
    pub frozen: bool,
}

impl GraphBuilder {
    pub(super) fn is_frozen_for_adapters(&self, at: &Application) -> bool {
        self.adapters.as_ref().is_some_and(|plan| plan.frozen.contains(&at.path))
    }

    /// Declares a weight of tensor code, as a layer of its own.
    pub fn param(&mut self, parameter: Parameter, mut at: Application) -> Result<Wire> {
        self.close_code();
        at.frozen |= self.is_frozen_for_adapters(&at);
        let shape = Shape::Vector(parameter.elements());
        let index = LayerSite { builder: self, at: &at, input: Wire(0), shape }.declare(parameter)?;
        let weight = self.weight(index, at.frozen);
        self.close(at.name, at.path, weight).span = Some(at.span.clone());
        self.end_expression(at.span).map(|()| weight)
    }
}

/// One layer while it is being applied to its input.
pub struct LayerSite<'a> {
    pub builder: &'a mut GraphBuilder,
    pub at: &'a Application<'a>,
    /// The wire that the next node reads, and its shape.
    pub input: Wire,
    pub shape: Shape,
}

impl LayerSite<'_> {
    /// Adds a node, which is then the input of the next.
    pub fn push(&mut self, op: NodeOp, shape: Shape, parameters: Vec<usize>) {
        (self.input, self.shape) = (self.builder.push_alike(op, &[self.input], shape), shape);
        let node = &mut self.builder.nodes[self.input.0];
        (node.frozen, node.parameters) = (self.at.frozen && !parameters.is_empty(), parameters);
    }

    /// Adds tensor code, whose result is then the input of the next node.
    pub fn go_on(&mut self, code: impl FnOnce(&mut GraphBuilder, Wire) -> Wire) {
        self.input = code(self.builder, self.input);
        self.shape = self.builder.shape(self.input);
    }

    /// Adds a node that has no parameters.
    pub fn push_plain(&mut self, op: NodeOp, shape: Shape) {
        self.push(op, shape, Vec::new());
    }

    /// Adds a node with one parameter of its own.
    pub fn push_with(&mut self, op: NodeOp, shape: Shape, parameter: Parameter) -> Result<()> {
        let parameter = self.declare(parameter)?;
        self.push(op, shape, vec![parameter]);
        Ok(())
    }

    /// Gives the layer a parameter, named below the layer's path. A shared layer finds the one from its first use.
    pub fn declare(&mut self, parameter: Parameter) -> Result<usize> {
        let parameters = &mut self.builder.parameters;
        let name = match self.at.shares.as_ref().unwrap_or(&self.at.path) {
            path if path.is_empty() => parameter.name.clone(),
            path => format!("{path}.{}", parameter.name),
        };
        if self.at.shares.is_none() {
            parameters.push(Parameter { name, ..parameter });
            return Ok(parameters.len() - 1);
        }
        let message = match parameters.iter().enumerate().find(|(_, known)| known.name == name) {
            Some((index, known)) if known.dims == parameter.dims && known.is_matrix == parameter.is_matrix => {
                return Ok(index);
            }
            Some((_, known)) => {
                format!("the shared `{name}` is {:?}, but this use needs {:?}", known.dims, parameter.dims)
            }
            None => format!("this use of a shared layer needs `{name}`, which its first use does not have"),
        };
        Err(self.refuse(Code::Mismatch, message).help("each use of a `shared` value must get the same width"))
    }

    pub fn constant(&mut self, name: &str, width: usize, value: f32) -> Result<usize> {
        self.declare(Parameter::new(name, vec![width], InitDistribution::Constant(value)))
    }

    /// The bias starts as PyTorch's does, by the fan-in of the weight.
    pub fn weight_and_bias(&mut self, dims: Vec<usize>, bias: Option<usize>, init: Option<Init>) -> Result<Vec<usize>> {
        let start = InitDistribution::by_fan_in(saturating_product(&dims[1..]));
        let bias = bias.map(|width| Parameter::new("bias", vec![width], start));
        let weight = Parameter::matrix("weight", dims, init);
        [weight].into_iter().chain(bias).map(|parameter| self.declare(parameter)).collect()
    }

    pub fn dropout(&self, p: f64, whole_samples: bool) -> Option<Dropout> {
        (p > 0.0).then(|| Dropout { p: p as f32, whole_samples, path: self.at.path.clone() })
    }

    pub fn refuse(&self, code: Code, message: String) -> Diagnostic {
        let error = Diagnostic::error(code, message);
        match self.at.name {
            "param" => error.at(self.at.span),
            _ => error.label(self.at.span, format!("gets {}", super::describe_dims(self.builder.dims(self.input)))),
        }
    }

    pub fn needs(&self, expected: &str) -> Diagnostic {
        self.refuse(Code::LayerInput, format!("`{}` needs {expected}, but gets {}", self.at.name, self.shape.kind()))
    }

    pub fn check_groups(&self, groups: usize) -> Result<()> {
        let channels = self.shape.channels();
        if channels.is_multiple_of(groups) {
            return Ok(());
        }
        Err(self.refuse(Code::LayerInput, format!("{channels} channels cannot be split into {groups} groups")))
    }
}
