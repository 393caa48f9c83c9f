//! Collects nodes as the language applies layers.

use super::site::Site;
use super::{Graph, Layer, Node, Op, Output, Parameter};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{self, Application, Assembler, Join, Located, MAX_ELEMENTS, Shape, Wire};

pub struct Builder {
    pub(super) nodes: Vec<Node>,
    pub(super) parameters: Vec<Parameter>,
    layers: Vec<Layer>,
    part: Option<Located<usize>>,
}

impl Builder {
    pub(super) fn push(&mut self, op: Op, inputs: &[Wire], shape: Shape) -> Wire {
        let inputs = inputs.iter().map(|wire| wire.0).collect();
        self.nodes.push(Node { op, inputs, parameters: Vec::new(), frozen: false, shape, layer: self.layers.len() });
        Wire(self.nodes.len() - 1)
    }

    /// Makes one layer of the nodes and the parameters since the last.
    fn close(&mut self, name: &'static str, path: String, output: Wire) -> Wire {
        let (nodes, parameters) = self.layers.last().map_or((0, 0), |last| (last.nodes.end, last.parameters.end));
        let (nodes, parameters) = (nodes..self.nodes.len(), parameters..self.parameters.len());
        let (shape, part) = (self.shape(output), self.part.clone());
        self.layers.push(Layer { path, name, span: None, shape, part, nodes, parameters });
        output
    }

    fn check_sizes(&self, span: &Span) -> Result<()> {
        let layer = self.layers.last().expect("a layer was just closed");
        let outputs = self.nodes[layer.nodes.clone()].iter().map(|node| node.shape.elements());
        let weights = self.parameters[layer.parameters.clone()].iter().map(Parameter::elements);
        outputs.chain(weights).try_for_each(|elements| check_size(elements, span))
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
        let mut builder = Self { nodes: Vec::new(), parameters: Vec::new(), layers: Vec::new(), part: None };
        let wire = builder.push(Op::Input, &[], input);
        builder.close("input", String::new(), wire);
        (builder, wire)
    }

    fn shape(&self, wire: Wire) -> Shape {
        self.nodes[wire.0].shape
    }

    fn apply(&mut self, layer: &spec::Layer, at: Application, input: Wire) -> Result<Wire> {
        let output = Site { shape: self.shape(input), builder: self, at: &at, input }.apply(layer)?;
        self.close(at.name, at.path, output);
        self.layers.last_mut().expect("it was just closed").span = Some(at.span.clone());
        self.check_sizes(at.span).map(|()| output)
    }

    fn join(&mut self, join: Join, branches: &[(Wire, Span)]) -> Result<Wire> {
        branches.iter().try_for_each(|(wire, span)| self.refuse_tokens(*wire, span))?;
        let (name, output) = match join {
            Join::Add => ("add", self.elementwise(Op::Add, "added", branches)?),
            Join::Multiply => ("multiply", self.elementwise(Op::Multiply, "multiplied", branches)?),
            Join::Concat => ("concat", self.concat(branches)?),
        };
        self.close(name, String::new(), output);
        self.check_sizes(&branches[0].1).map(|()| output)
    }

    fn scale(&mut self, factor: f64, input: Wire, span: &Span) -> Result<Wire> {
        self.refuse_tokens(input, span)?;
        let output = self.push(Op::Scale(factor as f32), &[input], self.shape(input));
        Ok(self.close("scale", String::new(), output))
    }

    fn mark(&mut self, part: Option<Located<usize>>) {
        self.part = part;
    }

    fn finish(self, outputs: Vec<(Option<String>, Wire)>) -> Graph {
        let Self { nodes, parameters, layers, .. } = self;
        let outputs = outputs.into_iter().map(|(head, Wire(node))| Output { head, node }).collect();
        Graph::new(nodes, outputs, parameters, layers)
    }

    fn with_eps(graph: &Graph, eps: f64) -> Graph {
        graph.with_eps(eps)
    }
}
