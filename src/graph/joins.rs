//! Where branches meet.

use super::{Builder, Op};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Assembler, Shape, Wire};

impl Builder {
    /// Two branches of one shape, or a vector that is spread over the other's pixels or tokens.
    pub(super) fn elementwise(&mut self, op: Op, verb: &str, branches: &[(Wire, Span)]) -> Result<Wire> {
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
        let repeat = Op::Repeat { times: shape.positions(), width: shape.channels() };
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
        Ok(self.push(Op::Concat, &wires, first.with_channels(channels)))
    }

    pub(super) fn refuse_tokens(&self, wire: Wire, span: &Span) -> Result<()> {
        match self.shape(wire) {
            Shape::Tokens { .. } => {
                Err(Diagnostic::error(Code::LayerInput, "token ids are no numbers to compute with")
                    .at(span)
                    .help("begin the model with `embedding(dim)`"))
            }
            _ => Ok(()),
        }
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
            fits.then(|| {
                if stride == 1 {
                    format!("conv({channels}, 1)")
                } else {
                    format!("conv({channels}, 1, stride = {stride})")
                }
            })
        }
        _ => (from.with_channels(to.channels()) == to).then(|| format!("dense({})", to.channels())),
    }
}
