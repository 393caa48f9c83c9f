//! Joins of branches: sums, element-wise products and concatenations, with their shape checks.

use super::{GraphBuilder, NodeOp, Varies, Wire, describe_dims};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::ir::scalar::Binary;
use crate::spec::Shape;

impl GraphBuilder {
    /// Joins two branches of one shape, or broadcasts a vector over the other branch's pixels or tokens.
    pub(super) fn elementwise(&mut self, function: Binary, branches: &[(Wire, Span)]) -> Result<Wire> {
        let (op, verb) =
            if function == Binary::Add { (NodeOp::Add, "added") } else { (NodeOp::Multiply, "multiplied") };
        let (a, b) = (branches[0].0, branches[1].0);
        if (self.is_primitive(a) || self.is_primitive(b)) && self.dims(a) == self.dims(b) {
            return Ok(self.binary(function, a, b));
        }
        let (left, right) = (self.shape(branches[0].0), self.shape(branches[1].0));
        let shape = if matches!(left, Shape::Vector(_)) { right } else { left };
        let fits = |&branch: &Shape| branch == shape || branch == Shape::Vector(shape.channels());
        if ![left, right].iter().all(fits) || !self.have_named_shapes(branches) {
            let error = self.mismatch(&format!("these branches cannot be {verb}"), branches);
            let input_first = branches[0].0.0 < branches[1].0.0;
            return Err(match if input_first { projection(left, right) } else { projection(right, left) } {
                Some(layer) => error.help(format!("project the shortcut: {layer}")),
                None => error,
            });
        }
        let repeat = NodeOp::Repeat { times: shape.positions(), width: shape.channels() };
        let mut spread = |wire: Wire| {
            if self.shape(wire) == shape { wire } else { self.push(repeat.clone(), &[wire], shape) }
        };
        let inputs = [spread(branches[0].0), spread(branches[1].0)];
        Ok(self.push_alike(op, &inputs, shape))
    }

    pub(super) fn concat(&mut self, branches: &[(Wire, Span)]) -> Result<Wire> {
        let wires: Vec<_> = branches.iter().map(|(wire, _)| *wire).collect();
        let first = self.shape(wires[0]);
        let differs = |&wire: &Wire| self.shape(wire).with_channels(first.channels()) != first;
        if wires.iter().any(differs) || !self.have_named_shapes(branches) {
            let error = self.mismatch("these branches cannot be concatenated", branches);
            return Err(error.help("they may differ in channels or features, and in nothing else"));
        }
        let channels = wires.iter().map(|&wire| self.shape(wire).channels()).sum();
        Ok(self.push_alike(NodeOp::Concat, &wires, first.with_channels(channels)))
    }

    /// Whether each is a vector, a sequence or an image.
    fn have_named_shapes(&self, branches: &[(Wire, Span)]) -> bool {
        branches.iter().all(|&(wire, _)| self.shape(wire).dims() == self.dims(wire))
    }

    pub(super) fn refuse_tokens(&self, wire: Wire, span: &Span) -> Result<()> {
        let (Shape::Tokens { .. }, Varies::BySample) = (self.shape(wire), self.tensor(wire).varies) else {
            return Ok(());
        };
        let error = Diagnostic::error(Code::LayerInput, "token ids are no numbers to compute with");
        Err(error.at(span).help("begin the model with `embedding(dim)`"))
    }

    fn mismatch(&self, message: &str, branches: &[(Wire, Span)]) -> Diagnostic {
        let label = |error: Diagnostic, (wire, span): &(Wire, Span)| error.label(span, describe_dims(self.dims(*wire)));
        branches.iter().fold(Diagnostic::error(Code::Mismatch, message), label)
    }
}

/// The one layer that turns `from` into `to`, if there is one.
fn projection(from: Shape, to: Shape) -> Option<String> {
    match (from, to) {
        (Shape::Image { height, width, .. }, Shape::Image { channels, height: to_height, width: to_width }) => {
            let stride = height.div_ceil(to_height);
            let fits = height.div_ceil(stride) == to_height && width.div_ceil(stride) == to_width;
            let stride = if stride == 1 { String::new() } else { format!(", stride = {stride}") };
            fits.then(|| format!("conv({channels}, 1{stride})"))
        }
        _ => (from.with_channels(to.channels()) == to).then(|| format!("dense({})", to.channels())),
    }
}
