//! Collects a graph's nodes and parameters, and groups them into layers.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{
    Graph, LayerInfo, Node, NodeOp, Output, Parameter, Primitive, PublishedPart, TensorType, TrainedModel, Varies, Wire,
};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Digest, Located, LoraSize, MAX_ELEMENTS, Shape};

const MAX_NODES: usize = 1_000_000;
/// With the batch and the axes that an operation adds for itself, this is what every backend can take.
const MAX_AXES: usize = 12;

/// The layers of a model that get an adapter, by the names of their weights, and the paths of those that are frozen.
pub struct AdapterPlan {
    pub size: LoraSize,
    pub adapted: HashSet<String>,
    pub frozen: HashSet<String>,
}

/// A graph under construction.
#[derive(Default)]
pub struct GraphBuilder {
    pub(super) nodes: Vec<Node>,
    pub(super) parameters: Vec<Parameter>,
    pub(super) layers: Vec<LayerInfo>,
    /// The part of a model-parallel model that new layers belong to. With `None`, each follows its input.
    pub part: Option<Located<usize>>,
    /// The name of the declaration whose tensor code is being added, and the place where it is used.
    pub code: Option<Located<String>>,
    /// Where tensor code has first asked for the whole batch.
    pub whole_batch_at: Option<Span>,
    pub(super) trained: Option<TrainedModel>,
    pub published: Vec<PublishedPart>,
    pub adapters: Option<AdapterPlan>,
    /// The id that fills up the texts that come in.
    pub(super) padding_id: Option<u32>,
    /// The tensors whose padding has become zeros that no mask tells from real entries.
    pub(super) unmasked: Vec<Wire>,
    /// The nodes and the parameters before these have been checked for their size.
    checked: (usize, usize),
}

impl GraphBuilder {
    /// Returns a model with no layers yet, and its input. Token ids may end in a run of the id `padding`.
    pub fn start(input: Shape, padding: Option<u32>) -> (Self, Wire) {
        let mut builder = Self { padding_id: padding, ..Self::default() };
        let mut wire = builder.push(NodeOp::Input, &[], input);
        if let Some(padding) = padding {
            wire = builder.mark_padding(wire, padding);
        }
        builder.close("input", String::new(), wire);
        (builder, wire)
    }

    /// Goes on from a finished model, to add the code of its losses and metrics.
    pub fn resume(graph: &Graph) -> Self {
        Self {
            nodes: graph.nodes.clone(),
            parameters: graph.parameters.clone(),
            layers: graph.layers.clone(),
            whole_batch_at: graph.whole_batch_at.clone(),
            checked: (graph.nodes.len(), graph.parameters.len()),
            ..Self::default()
        }
    }

    pub fn finish(mut self, outputs: Vec<Output>, named: Vec<(String, Wire)>) -> Graph {
        self.close_code();
        let Self { nodes, parameters, layers, whole_batch_at, trained, published, adapters, .. } = self;
        let (digest, model_nodes) = (super::digest_of(&nodes, &outputs, &parameters), nodes.len());
        Graph {
            digest,
            nodes,
            outputs,
            parameters,
            layers,
            named,
            model_nodes,
            code: Default::default(),
            whole_batch_at,
            trained,
            published,
            adapters: adapters.map(|plan| plan.size),
        }
    }

    /// Ends what [`Self::resume`] has begun.
    pub fn finish_code(mut self, model: &Graph, code: super::TrialCode) -> Graph {
        self.close_code();
        let Self { nodes, parameters, layers, whole_batch_at, .. } = self;
        let (outputs, named, trained) = (model.outputs.clone(), model.named.clone(), model.trained.clone());
        Graph {
            nodes,
            parameters,
            layers,
            outputs,
            named,
            code,
            whole_batch_at,
            trained,
            published: model.published.clone(),
            ..*model
        }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn parameter_count(&self) -> usize {
        self.parameters.len()
    }

    /// Hashes how `result` is computed by the nodes from `first` on, wherever in the graph those stand.
    pub fn digest_from(&self, first: usize, result: Wire) -> Digest {
        let moved = |node: usize| node.checked_sub(first).map_or(node, |own| usize::MAX - own);
        let own = self.nodes[first..].iter();
        let own = own.map(|node| Node { inputs: node.inputs.iter().copied().map(moved).collect(), ..node.clone() });
        Digest::of(&(Vec::from_iter(own), moved(result.0)))
    }

    /// Whether any node from `first` on differs from sample to sample.
    pub fn reads_samples_from(&self, first: usize) -> bool {
        self.nodes[first..].iter().any(|node| node.tensor.varies == Varies::BySample)
    }

    /// Whether a gradient of `result` reaches a parameter, or there is none to reach.
    pub fn can_learn_from(&self, result: Wire) -> bool {
        super::reach_parameters(&self.nodes[..=result.0], |_| true)[result.0] || self.parameters.is_empty()
    }

    pub fn shape(&self, wire: Wire) -> Shape {
        self.nodes[wire.0].shape
    }

    pub fn tensor(&self, wire: Wire) -> &TensorType {
        &self.nodes[wire.0].tensor
    }

    pub fn dims(&self, wire: Wire) -> &[usize] {
        &self.tensor(wire).dims
    }

    pub(super) fn is_primitive(&self, wire: Wire) -> bool {
        matches!(self.nodes[wire.0].op, NodeOp::Primitive(_))
    }

    fn push_typed(&mut self, op: NodeOp, inputs: &[Wire], shape: Shape, tensor: TensorType) -> Wire {
        let (inputs, layer) = (inputs.iter().map(|wire| wire.0).collect(), self.layers.len());
        self.nodes.push(Node { op, inputs, parameters: Vec::new(), frozen: false, shape, tensor, layer, span: None });
        Wire(self.nodes.len() - 1)
    }

    /// Adds a tuned operation, which takes and gives one tensor for each sample.
    pub(super) fn push(&mut self, op: NodeOp, inputs: &[Wire], shape: Shape) -> Wire {
        let inputs = Vec::from_iter(inputs.iter().map(|&input| self.for_each_sample(input)));
        self.push_typed(op, &inputs, shape, TensorType::of_sample(shape))
    }

    /// Like [`Self::push`]. A result that has the tokens of its inputs also has their padding.
    pub(super) fn push_alike(&mut self, op: NodeOp, inputs: &[Wire], shape: Shape) -> Wire {
        let mut length = None;
        for &input in inputs {
            if matches!(shape, Shape::Sequence { tokens, .. } if self.dims(input).first() == Some(&tokens)) {
                length = self.shorter(length, self.tensor(input).lengths[0]);
            }
        }
        let output = self.push(op, inputs, shape);
        self.nodes[output.0].tensor.lengths[0] = length;
        output
    }

    pub(super) fn primitive(&mut self, primitive: Primitive, inputs: &[Wire], tensor: TensorType) -> Wire {
        self.push_typed(NodeOp::Primitive(primitive), inputs, tensor.shape(), tensor)
    }

    /// Makes one layer of the nodes and the parameters that were added since the last layer.
    pub(super) fn close(&mut self, name: impl Into<Cow<'static, str>>, path: String, output: Wire) -> &mut LayerInfo {
        let (nodes, parameters) = self.layers.last().map_or((0, 0), |last| (last.nodes.end, last.parameters.end));
        let (nodes, parameters) = (nodes..self.nodes.len(), parameters..self.parameters.len());
        let (dims, part) = (self.dims(output).into(), self.part.clone());
        self.layers.push_mut(LayerInfo { path, name: name.into(), span: None, dims, part, nodes, parameters })
    }

    /// Makes one layer of the tensor code that was added since the last layer, if there is any.
    pub fn close_code(&mut self) {
        if self.layers.last().map_or(0, |last| last.nodes.end) < self.nodes.len() {
            let (name, span) = self.code.clone().map(|code| (code.value, code.span)).unzip();
            self.close(name.unwrap_or("tensor".into()), String::new(), Wire(self.nodes.len() - 1)).span = span;
        }
    }

    /// Attributes what has been added since the last call to the expression at `span`, and refuses it if it is too large.
    pub fn end_expression(&mut self, span: &Span) -> Result<()> {
        let (nodes, parameters) = std::mem::replace(&mut self.checked, (self.nodes.len(), self.parameters.len()));
        self.nodes[nodes..].iter_mut().for_each(|node| _ = node.span.get_or_insert_with(|| span.clone()));
        let limit = |message: String| Err(Diagnostic::error(Code::Limit, message).at(span));
        if self.nodes.len() > MAX_NODES {
            return limit(format!("the model has more than {MAX_NODES} operations"));
        }
        if self.nodes[nodes..].iter().any(|node| node.tensor.dims.len() > MAX_AXES) {
            return limit(format!("this makes a tensor of more than {MAX_AXES} axes"));
        }
        let outputs = self.nodes[nodes..].iter().map(|node| node.tensor.elements());
        let weights = self.parameters[parameters..].iter().map(Parameter::elements);
        outputs.chain(weights).try_for_each(|elements| check_size(elements, span))
    }
}

pub fn check_size(elements: usize, span: &Span) -> Result<()> {
    if elements > MAX_ELEMENTS {
        let message = format!("this makes a tensor of more than {MAX_ELEMENTS} elements");
        return Err(Diagnostic::error(Code::Limit, message).at(span));
    }
    Ok(())
}
