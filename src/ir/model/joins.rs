//! Joins of branches: sums, element-wise products and concatenations, with their shape checks.

use super::{GraphBuilder, NodeOp};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Assembler, Shape, Wire};

impl GraphBuilder {
    /// Joins two branches of one shape, or broadcasts a vector over the other branch's pixels or tokens.
    pub(super) fn elementwise(&mut self, op: NodeOp, verb: &str, branches: &[(Wire, Span)]) -> Result<Wire> {
        let (left, right) = (self.shape(branches[0].0), self.shape(branches[1].0));
        let shape = if matches!(left, Shape::Vector(_)) { right } else { left };
        if ![left, right].iter().all(|&branch| branch == shape || branch == Shape::Vector(shape.channels())) {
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
        Ok(self.push(op, &inputs, shape))
    }

    pub(super) fn concat(&mut self, branches: &[(Wire, Span)]) -> Result<Wire> {
        let wires: Vec<_> = branches.iter().map(|(wire, _)| *wire).collect();
        let first = self.shape(wires[0]);
        if wires.iter().any(|&wire| self.shape(wire).with_channels(first.channels()) != first) {
            let error = self.mismatch("these branches cannot be concatenated", branches);
            return Err(error.help("they may differ in channels or features, and in nothing else"));
        }
        let channels = wires.iter().map(|&wire| self.shape(wire).channels()).sum();
        Ok(self.push(NodeOp::Concat, &wires, first.with_channels(channels)))
    }

    pub(super) fn refuse_tokens(&self, wire: Wire, span: &Span) -> Result<()> {
        let Shape::Tokens { .. } = self.shape(wire) else { return Ok(()) };
        let error = Diagnostic::error(Code::LayerInput, "token ids are no numbers to compute with");
        Err(error.at(span).help("begin the model with `embedding(dim)`"))
    }

    fn mismatch(&self, message: &str, branches: &[(Wire, Span)]) -> Diagnostic {
        let label = |error: Diagnostic, (wire, span): &(Wire, Span)| error.label(span, self.shape(*wire).to_string());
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
