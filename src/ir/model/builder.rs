//! Collects a graph's nodes and parameters, and groups them into layers.

use super::{LayerInfo, Node, NodeOp, Parameter};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Located, MAX_ELEMENTS, Shape, Wire};

/// A graph under construction.
#[derive(Default)]
pub struct GraphBuilder {
    pub(super) nodes: Vec<Node>,
    pub(super) parameters: Vec<Parameter>,
    pub(super) layers: Vec<LayerInfo>,
    pub(super) part: Option<Located<usize>>,
}

impl GraphBuilder {
    pub(super) fn push(&mut self, op: NodeOp, inputs: &[Wire], shape: Shape) -> Wire {
        let inputs = inputs.iter().map(|wire| wire.0).collect();
        self.nodes.push(Node { op, inputs, parameters: Vec::new(), frozen: false, shape, layer: self.layers.len() });
        Wire(self.nodes.len() - 1)
    }

    /// Makes one layer of the nodes and the parameters that were added since the last layer.
    pub(super) fn close(&mut self, name: &'static str, path: String, output: Wire) -> Wire {
        let (nodes, parameters) = self.layers.last().map_or((0, 0), |last| (last.nodes.end, last.parameters.end));
        let (nodes, parameters) = (nodes..self.nodes.len(), parameters..self.parameters.len());
        let (shape, part) = (self.nodes[output.0].shape, self.part.clone());
        self.layers.push(LayerInfo { path, name, span: None, shape, part, nodes, parameters });
        output
    }

    pub(super) fn check_sizes(&self, span: &Span) -> Result<()> {
        let layer = self.layers.last().expect("a layer was just closed");
        let outputs = self.nodes[layer.nodes.clone()].iter().map(|node| node.shape.elements());
        let weights = self.parameters[layer.parameters.clone()].iter().map(Parameter::elements);
        outputs.chain(weights).try_for_each(|elements| check_size(elements, span))
    }
}

pub(super) fn check_size(elements: usize, span: &Span) -> Result<()> {
    if elements > MAX_ELEMENTS {
        let message = format!("this makes a tensor of more than {MAX_ELEMENTS} elements");
        return Err(Diagnostic::error(Code::Limit, message).at(span));
    }
    Ok(())
}
