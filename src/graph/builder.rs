//! Collects nodes as the language applies layers.

use super::{Graph, Layer, Node, Op, Parameter};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::record::Digest;
use crate::spec::{self, Assembler, Join, MAX_ELEMENTS, Shape, Wire};

pub struct Builder {
    nodes: Vec<Node>,
    parameters: Vec<Parameter>,
    layers: Vec<Layer>,
}

impl Builder {
    pub(super) fn push(&mut self, op: Op, inputs: &[Wire], shape: Shape, parameters: Vec<Parameter>) -> Wire {
        let first = self.parameters.len();
        self.parameters.extend(parameters);
        let inputs = inputs.iter().map(|wire| wire.0).collect();
        self.nodes.push(Node { op, inputs, parameters: first..self.parameters.len(), shape, layer: self.layers.len() });
        Wire(self.nodes.len() - 1)
    }

    /// Makes one layer of the nodes since the last.
    fn close(&mut self, name: &'static str, path: String, output: Wire) -> Wire {
        let nodes = self.layers.last().map_or(0, |layer| layer.nodes.end)..self.nodes.len();
        self.layers.push(Layer { path, name, shape: self.shape(output), nodes });
        output
    }

    fn check_sizes(&self, span: &Span) -> Result<()> {
        let nodes = &self.nodes[self.layers.last().map_or(0, |layer| layer.nodes.start)..];
        let weights = nodes.iter().flat_map(|node| &self.parameters[node.parameters.clone()]).map(Parameter::elements);
        nodes
            .iter()
            .map(|node| node.shape.elements())
            .chain(weights)
            .try_for_each(|elements| check_size(elements, span))
    }
}

pub(super) fn check_size(elements: usize, span: &Span) -> Result<()> {
    if elements > MAX_ELEMENTS {
        return Err(Diagnostic::error(
            Code::Limit,
            format!("this makes a tensor of more than {MAX_ELEMENTS} elements"),
        )
        .at(span));
    }
    Ok(())
}

impl Assembler for Builder {
    type Network = Graph;

    fn start(input: Shape) -> (Self, Wire) {
        let mut builder = Self { nodes: Vec::new(), parameters: Vec::new(), layers: Vec::new() };
        let wire = builder.push(Op::Input, &[], input, Vec::new());
        builder.close("input", String::new(), wire);
        (builder, wire)
    }

    fn shape(&self, wire: Wire) -> Shape {
        self.nodes[wire.0].shape
    }

    fn apply(
        &mut self,
        layer: &spec::Layer,
        name: &'static str,
        path: String,
        input: Wire,
        span: &Span,
    ) -> Result<Wire> {
        let output = super::layers::Site { shape: self.shape(input), builder: self, name, path: &path, input, span }
            .apply(layer)?;
        self.close(name, path, output);
        self.check_sizes(span).map(|()| output)
    }

    fn join(&mut self, join: Join, branches: &[(Wire, Span)]) -> Result<Wire> {
        let (name, output) = match join {
            Join::Add => ("add", self.elementwise(Op::Add, "added", branches)?),
            Join::Multiply => ("multiply", self.elementwise(Op::Multiply, "multiplied", branches)?),
            Join::Concat => ("concat", self.concat(branches)?),
        };
        self.close(name, String::new(), output);
        self.check_sizes(&branches[0].1).map(|()| output)
    }

    fn scale(&mut self, factor: f64, input: Wire) -> Wire {
        let output = self.push(Op::Scale(factor as f32), &[input], self.shape(input), Vec::new());
        self.close("scale", String::new(), output)
    }

    fn finish(self, Wire(output): Wire) -> Graph {
        let Self { nodes, parameters, layers } = self;
        Graph { digest: Digest::of(&(&nodes, output, &parameters)), nodes, output, parameters, layers }
    }
}
