//! The [`Assembler`] through which the front end builds a graph, one layer or join at a time.

use super::site::LayerSite;
use super::{Graph, GraphBuilder, NodeOp, Output};
use crate::diagnostic::{Result, Span};
use crate::spec::{self, Application, Assembler, Join, Located, Shape, Wire};

impl Assembler for GraphBuilder {
    type Network = Graph;

    fn start(input: Shape) -> (Self, Wire) {
        let mut builder = Self::default();
        let wire = builder.push(NodeOp::Input, &[], input);
        builder.close("input", String::new(), wire);
        (builder, wire)
    }

    fn shape(&self, wire: Wire) -> Shape {
        self.nodes[wire.0].shape
    }

    fn apply(&mut self, layer: &spec::Layer, at: Application, input: Wire) -> Result<Wire> {
        let output = LayerSite { shape: self.shape(input), builder: self, at: &at, input }.apply(layer)?;
        self.close(at.name, at.path, output);
        self.layers.last_mut().expect("it was just closed").span = Some(at.span.clone());
        self.check_sizes(at.span).map(|()| output)
    }

    fn join(&mut self, join: Join, branches: &[(Wire, Span)]) -> Result<Wire> {
        branches.iter().try_for_each(|(wire, span)| self.refuse_tokens(*wire, span))?;
        let (name, output) = match join {
            Join::Add => ("add", self.elementwise(NodeOp::Add, "added", branches)?),
            Join::Multiply => ("multiply", self.elementwise(NodeOp::Multiply, "multiplied", branches)?),
            Join::Concat => ("concat", self.concat(branches)?),
        };
        self.close(name, String::new(), output);
        self.check_sizes(&branches[0].1).map(|()| output)
    }

    fn scale(&mut self, factor: f64, input: Wire, span: &Span) -> Result<Wire> {
        self.refuse_tokens(input, span)?;
        let output = self.push(NodeOp::Scale(factor as f32), &[input], self.shape(input));
        Ok(self.close("scale", String::new(), output))
    }

    fn set_part(&mut self, part: Option<Located<usize>>) {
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
