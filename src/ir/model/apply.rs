//! The calls through which the front end adds built-in layers to a graph, one layer or join at a time.
//!
//! A line of a model may depend on the shape that comes into it, so evaluation and shape inference take turns.

use super::site::{Application, LayerSite};
use super::{GraphBuilder, NodeOp, Wire};
use crate::diagnostic::{Result, Span};
use crate::ir::scalar::Binary;
use crate::spec::{Join, Layer};

impl GraphBuilder {
    pub fn apply(&mut self, layer: &Layer, mut at: Application, input: Wire) -> Result<Wire> {
        self.close_code();
        at.frozen |= self.is_frozen_for_adapters(&at);
        let output = LayerSite { shape: self.shape(input), builder: self, at: &at, input }.apply(layer)?;
        self.close(at.name, at.path, output).span = Some(at.span.clone());
        self.end_expression(at.span).map(|()| output)
    }

    pub fn join(&mut self, join: Join, branches: &[(Wire, Span)]) -> Result<Wire> {
        self.close_code();
        branches.iter().try_for_each(|(wire, span)| self.refuse_tokens(*wire, span))?;
        let (name, output) = match join {
            Join::Add => ("add", self.elementwise(Binary::Add, branches)?),
            Join::Multiply => ("multiply", self.elementwise(Binary::Multiply, branches)?),
            Join::Concat => ("concat", self.concat(branches)?),
        };
        self.close(name, String::new(), output);
        self.end_expression(&branches[0].1).map(|()| output)
    }

    pub fn scale(&mut self, factor: f64, input: Wire, span: &Span) -> Result<Wire> {
        self.close_code();
        self.refuse_tokens(input, span)?;
        let output = match self.is_primitive(input) {
            true => self.with_float(Binary::Multiply, input, factor),
            false => self.push_alike(NodeOp::Scale(factor as f32), &[input], self.shape(input)),
        };
        self.close("scale", String::new(), output);
        Ok(output)
    }
}
