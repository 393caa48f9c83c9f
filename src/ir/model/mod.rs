//! A model as a computation graph, with shapes and FLOP counts. A graph that exists has passed every shape check.

mod adapters;
mod apply;
mod builder;
mod causality;
mod encoding;
mod first_tokens;
mod groups;
mod images;
mod joins;
mod layers;
mod lints;
mod masked;
mod parameter;
mod pretrained;
mod primitive;
mod published;
mod sequences;
mod shortcuts;
mod site;
mod tensor_type;
mod tensors;
mod token_by_token;
mod trained;
mod trial_code;
mod window;

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

pub use builder::{AdapterPlan, GraphBuilder, check_size};
pub use parameter::{InitDistribution, Parameter, saturating_product};
pub use primitive::{Draw, Fed, Primitive, Slice, StepVariable, TargetPart};
pub use shortcuts::CpuShortcut;
pub use site::Application;
pub use tensor_type::{Element, LARGEST_INTEGER, TensorType, Varies, WHOLE_BATCH, Wire, broadcast, describe_dims};
pub use tensors::{AttendOptions, surviving_axis};

use crate::diagnostic::Span;
use crate::ir::scalar::Unary;
use crate::spec::{
    Activation, Attention, Convolution, Digest, Located, LoraSize, Objective, PoolKind, Power, Published, Recurrence,
    Shape, Task, Window,
};

/// A model's operations in topological order, with its parameters and the layers that the user wrote.
#[derive(Clone, Debug)]
pub struct Graph {
    /// The first is the input, and each comes after the nodes that it reads.
    pub nodes: Vec<Node>,
    /// There is one output for each head, in the heads' order.
    pub outputs: Vec<Output>,
    /// The parameters are in the order in which the spec applies their layers.
    pub parameters: Vec<Parameter>,
    pub layers: Vec<LayerInfo>,
    /// The tensors that `outputs` names, and then the layers that `as` names.
    pub named: Vec<(String, Wire)>,
    /// The nodes after this many are those of the `code`.
    pub model_nodes: usize,
    pub code: TrialCode,
    /// Where tensor code first asks for the whole batch.
    pub whole_batch_at: Option<Span>,
    pub trained: Option<TrainedModel>,
    pub published: Vec<PublishedPart>,
    pub adapters: Option<LoraSize>,
    /// A hash of the model's nodes and parameters: of what the model computes, and how it is initialised.
    pub digest: Digest,
}

/// The losses, metrics and optimizers in tensor code that a trial adds to its model. A list is empty if it has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrialCode {
    /// For each output, the loss that replaces a built-in one.
    pub losses: Vec<Option<ScoreNode>>,
    /// The metrics, each with the index of its output.
    pub metrics: Vec<(usize, ScoreNode)>,
    /// For each parameter, the rule that replaces a built-in optimizer.
    pub updates: Vec<Option<Arc<UpdateRule>>>,
}

/// A node that gives one number for each sample, with a hash of how that follows from the model's outputs.
///
/// Where the samples have different numbers of labels, it may give three: the mean over a sample's labels times the share
/// of its pixels or tokens that have one, that share, and the part that is not taken for each label.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScoreNode {
    pub node: usize,
    pub digest: Digest,
}

/// An optimizer's step for parameters of one shape.
#[derive(Debug, PartialEq)]
pub struct UpdateRule {
    /// Its outputs are the new parameter, and then each new state.
    pub graph: Graph,
    /// The axes and the first value of each state.
    pub states: Vec<(Vec<usize>, f32)>,
}

/// The model that a graph has taken over from another experiment, whose best trial gives it its weights.
#[derive(Clone, Debug)]
pub struct TrainedModel {
    pub experiment: Located<String>,
    /// The digest of that model.
    pub digest: Digest,
    /// This comes before the name that each of its parameters has there.
    pub prefix: String,
    first_parameter: usize,
}

/// The part of a graph that one use of `pretrained` has built.
#[derive(Clone, Debug)]
pub struct PublishedPart {
    pub model: Arc<Published>,
    pub span: Span,
    /// This comes before the name that each of its parameters has in `transformers`.
    pub prefix: String,
    /// These include its adapters.
    pub parameters: Range<usize>,
}

/// A node whose value the model gives out.
#[derive(Clone, Debug)]
pub struct Output {
    /// It is `None` for the one output of a model without heads.
    pub head: Option<String>,
    pub node: usize,
}

/// A layer as the user wrote it. It may be several nodes, or none.
#[derive(Clone, Debug)]
pub struct LayerInfo {
    /// It is empty for a join or a scaling.
    pub path: String,
    pub name: Cow<'static, str>,
    /// It is `None` for the input, a join or a scaling.
    pub span: Option<Span>,
    pub dims: Vec<usize>,
    /// The part of a model-parallel model to which `on` assigns the layer.
    pub part: Option<Located<usize>>,
    pub nodes: Range<usize>,
    /// The parameters that the layer introduced. A later use of a shared layer has none.
    pub parameters: Range<usize>,
}

/// One operation of a graph. Its inputs, parameters and layer are indices into the graph's lists.
#[derive(Clone, Debug)]
pub struct Node {
    pub op: NodeOp,
    pub inputs: Vec<usize>,
    /// A weight comes before its bias, and batch-norm's running mean and variance come after both.
    pub parameters: Vec<usize>,
    /// Whether this node leaves its parameters as they are.
    pub frozen: bool,
    /// The shape under which a tuned operation sees the value, which decides its layout there.
    pub shape: Shape,
    pub tensor: TensorType,
    pub layer: usize,
    /// The innermost expression that has made it.
    pub span: Option<Span>,
}

impl Node {
    /// The node with the number of its real tokens, if it is a tuned operation that need not look at the others.
    pub fn padded_rows(&self) -> Option<usize> {
        let can_skip = match &self.op {
            NodeOp::Dropout(dropout) => !dropout.whole_samples,
            NodeOp::Attend(..) => true,
            NodeOp::Softmax => false,
            other => other.treats_tokens_apart(),
        };
        let length = self.tensor.lengths.first().copied().flatten();
        length.filter(|_| can_skip && matches!(self.shape, Shape::Sequence { .. })).map(|wire| wire.0)
    }

    pub fn passes_gradients(&self) -> bool {
        self.tensor.element == Element::Float && !matches!(self.op, NodeOp::Primitive(Primitive::Detach))
    }
}

/// For each of the `nodes`, whether its gradient reaches the parameters of a node that `counts`.
fn reach_parameters(nodes: &[Node], counts: impl Fn(&Node) -> bool) -> Vec<bool> {
    let mut reaches = Vec::<bool>::new();
    for node in nodes {
        let reads_one = node.inputs.iter().any(|&input| reaches[input]);
        reaches.push(node.passes_gradients() && (reads_one || (!node.parameters.is_empty() && counts(node))));
    }
    reaches
}

/// What a node computes: a primitive of tensor code, or else an operation with tuned kernels.
#[derive(Clone, Debug)]
pub enum NodeOp {
    Input,
    Primitive(Primitive),
    Dense,
    /// A dense layer whose weight is kept as `[out, in]`, because it is tied to an embedding's table.
    TransposedDense,
    Conv(Convolution),
    /// Leads from the convolution's output shape to its input shape.
    TransposedConv(Convolution),
    Embed,
    Recur(Recurrence),
    /// Further inputs are the number of tokens that are not padding, and a `[T, T]` mask of the keys that a query sees.
    Attend(Attention, Option<Dropout>),
    /// Causal attention for one token, whose position is the second input, over the tokens that have come before it.
    AttendToCache(Attention),
    /// Adds its parameter to each run of that length, as a bias or a positional embedding.
    Shift,
    /// Puts its parameter before the first token, as a class token.
    Prepend,
    BatchNorm {
        eps: f64,
        momentum: f64,
    },
    /// If it is not `centered`, this is RMS-norm.
    LayerNorm {
        eps: f64,
        centered: bool,
    },
    GroupNorm {
        groups: usize,
        eps: f64,
    },
    Pool(PoolKind, Window),
    /// Averages over the pixels or the tokens.
    Mean,
    /// Takes the first token.
    First,
    /// Repeats each run of `width` values `times` in a row.
    Repeat {
        times: usize,
        width: usize,
    },
    /// Adds to each channel those around it.
    SumNeighbours {
        before: usize,
        after: usize,
    },
    Dropout(Dropout),
    Activate(Activation),
    Power(Power),
    Softmax,
    Transpose {
        rows: usize,
        columns: usize,
    },
    /// Gives the same values in the same order another shape.
    View,
    Add,
    Multiply,
    Scale(f32),
    Concat,
}

impl NodeOp {
    /// Whether each token of the result comes from that token of the inputs alone, whatever its place.
    fn treats_tokens_apart(&self) -> bool {
        let has_weights = matches!(self, NodeOp::Dense | NodeOp::TransposedDense | NodeOp::LayerNorm { .. });
        let is_map = matches!(self, NodeOp::Activate(_) | NodeOp::Softmax | NodeOp::Scale(_) | NodeOp::Dropout(_));
        has_weights || is_map || matches!(self, NodeOp::Embed | NodeOp::Add | NodeOp::Multiply | NodeOp::Concat)
    }

    /// Whether the instruction for the input's gradient also yields the parameters' gradients.
    pub fn has_one_gradient_rule(&self) -> bool {
        matches!(
            self,
            NodeOp::BatchNorm { .. } | NodeOp::LayerNorm { .. } | NodeOp::GroupNorm { .. } | NodeOp::Recur(_)
        )
    }
}

/// Dropout with the probability `p`. With `whole_samples` it is stochastic depth (drop path).
#[derive(Clone, Debug)]
pub struct Dropout {
    pub p: f32,
    pub whole_samples: bool,
    /// The layer's path, which keys the random numbers.
    pub path: String,
}

fn digest_of(nodes: &[Node], outputs: &[Output], parameters: &[Parameter]) -> Digest {
    match outputs {
        [Output { head: None, node }] => Digest::of(&(nodes, node, parameters)),
        heads => Digest::of(&(nodes, heads, parameters)),
    }
}

impl Graph {
    /// For each node, how often it is read, by other nodes or as an output.
    pub fn readers(&self) -> Vec<usize> {
        let mut readers = vec![0; self.nodes.len()];
        let outputs = self.outputs.iter().map(|output| &output.node);
        self.nodes.iter().flat_map(|node| &node.inputs).chain(outputs).for_each(|&input| readers[input] += 1);
        readers
    }

    pub fn input(&self) -> Shape {
        self.nodes[0].shape
    }

    /// The number of elements in the trainable `parameters`. Frozen ones count too, as in PyTorch.
    pub fn trainable_in(&self, parameters: Range<usize>) -> usize {
        self.parameters[parameters].iter().filter(|parameter| parameter.trainable).map(Parameter::elements).sum()
    }

    pub fn trainable(&self) -> usize {
        self.trainable_in(0..self.parameters.len())
    }

    pub fn output_shape(&self, output: usize) -> Shape {
        self.nodes[self.outputs[output].node].shape
    }

    /// The node that gives an output its values, before they are rearranged, scaled, dropped or pooled.
    pub fn last_computing(&self, output: usize) -> &Node {
        let mut node = &self.nodes[self.outputs[output].node];
        while let NodeOp::View
        | NodeOp::Transpose { .. }
        | NodeOp::Scale(_)
        | NodeOp::Dropout(_)
        | NodeOp::Repeat { .. }
        | NodeOp::Pool(..)
        | NodeOp::Mean
        | NodeOp::First
        | NodeOp::Primitive(Primitive::Reshape | Primitive::Permute(_)) = node.op
        {
            node = &self.nodes[node.inputs[0]];
        }
        node
    }

    /// The parameters of the last layer before an output that has any.
    pub fn last_weights(&self, output: usize) -> Range<usize> {
        let way_back =
            std::iter::successors(Some(self.outputs[output].node), |&node| self.nodes[node].inputs.first().copied());
        let mut own = way_back.map(|node| self.layers[self.nodes[node].layer].parameters.clone());
        own.find(|parameters| !parameters.is_empty()).unwrap_or_default()
    }

    /// Whether an output is learned against standardised targets.
    pub fn standardizes(&self, output: usize, objective: &Objective) -> bool {
        objective.task == Task::Regress && !objective.loss.takes_logits() && !self.sets_its_range(output)
    }

    /// Whether the model itself says what range an output has, by ending it with an activation or a bounded function.
    fn sets_its_range(&self, output: usize) -> bool {
        match &self.last_computing(output) {
            Node { op: NodeOp::Activate(_) | NodeOp::Softmax, .. } => true,
            Node { op: NodeOp::Primitive(Primitive::Unary(Unary::Activate(_))), .. } => true,
            Node { tensor, .. } => tensor.range.iter().any(|bound| bound.is_finite()),
        }
    }

    /// The forward FLOPs for one sample. As in PyTorch's counter, only matmuls count, and a multiply-add is two.
    pub fn flops_in(&self, nodes: Range<usize>) -> u64 {
        let flops = |node: &Node| {
            let input = self.nodes[*node.inputs.first().unwrap_or(&0)].shape;
            let (depth, sums) = match &node.op {
                NodeOp::Dense | NodeOp::TransposedDense => (input.channels(), node.shape),
                NodeOp::Conv(conv) => (conv.depth(), node.shape),
                NodeOp::TransposedConv(conv) => (conv.depth(), input),
                NodeOp::Recur(recurrence) => (recurrence.width, input),
                NodeOp::Attend(attention, _) => (2 * attention.tokens, node.shape),
                NodeOp::Primitive(Primitive::Contract([left, _, result])) if node.tensor.varies == Varies::BySample => {
                    let sizes = left.iter().zip(&self.nodes[node.inputs[0]].tensor.dims);
                    let summed = sizes.filter(|(label, _)| !result.contains(label)).map(|(_, &size)| size.max(1));
                    (summed.product(), node.shape)
                }
                _ => return 0,
            };
            (2 * depth as u64).saturating_mul(sums.elements() as u64)
        };
        self.nodes[nodes].iter().map(flops).fold(0, u64::saturating_add)
    }

    pub fn flops(&self) -> u64 {
        self.flops_in(0..self.model_nodes)
    }

    /// The FLOPs of training on so many `samples`. The backward pass costs twice as much as the forward pass.
    pub fn training_flops(&self, samples: usize) -> f64 {
        3.0 * self.flops() as f64 * samples as f64
    }

    /// Whether an output is a dense layer with so many classes for each token that its logits are best not kept.
    pub fn has_wide_head(&self, output: usize) -> bool {
        const LEAST_CLASSES: usize = 4096;
        let index = self.outputs[output].node;
        let node = &self.nodes[index];
        matches!(node.op, NodeOp::Dense | NodeOp::TransposedDense)
            && matches!(node.shape, Shape::Sequence { width: LEAST_CLASSES.., .. })
            && self.readers()[index] == 1
    }

    /// Whether a wide head can take its loss in chunks, in `training` or else in an evaluation, since nothing needs its logits.
    pub fn can_fuse_head(&self, output: usize, objectives: &[Objective], training: bool) -> bool {
        objectives.iter().all(|own| own.reads_labels() && (training || own.scores_are_enough()))
            && self.has_wide_head(output)
    }

    pub fn is_mean_over_labels(&self, score: ScoreNode) -> bool {
        !self.nodes[score.node].tensor.dims.is_empty()
    }

    /// The length and the mask among the inputs of an attention `node`.
    pub fn length_and_mask(&self, node: &Node) -> [Option<usize>; 2] {
        [0, 2].map(|rank| node.inputs[1..].iter().copied().find(|&input| self.nodes[input].tensor.dims.len() == rank))
    }

    /// The node that says how many of the input's tokens are real, if it may end in padding.
    pub fn input_length(&self) -> Option<usize> {
        self.nodes[self.layers[0].nodes.end - 1].tensor.lengths.first().copied().flatten().map(|wire| wire.0)
    }

    /// Whether it multiplies the tokens of padded texts with weights, so that leaving out the padding pays.
    pub fn multiplies_padding(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, NodeOp::Dense) && node.padded_rows().is_some())
    }

    /// The layers that `on` has marked, each with its part.
    pub fn marks(&self) -> impl Iterator<Item = (usize, &Located<usize>)> {
        self.layers.iter().enumerate().filter_map(|(index, layer)| Some((index, layer.part.as_ref()?)))
    }

    /// The factor by which one training step decays the old value of a running statistic of batch-norm.
    pub fn running_stat_decay(&self, parameter: usize) -> f64 {
        let users = self.nodes.iter().filter(|node| !node.frozen && node.parameters.contains(&parameter));
        let decay = |node: &Node| match node.op {
            NodeOp::BatchNorm { momentum, .. } | NodeOp::Primitive(Primitive::Track(momentum)) => 1.0 - momentum,
            _ => 1.0,
        };
        users.map(decay).product()
    }

    /// The shapes that batch-norm takes a batch's statistics of.
    pub fn batch_norms(&self) -> impl Iterator<Item = Shape> {
        let normed = |node: &Node| match node.op {
            NodeOp::BatchNorm { .. } if !node.frozen => Some(node.shape),
            NodeOp::Primitive(Primitive::Track(_)) => Shape::from_dims(&self.layers[node.layer].dims),
            _ => None,
        };
        self.nodes.iter().filter_map(normed)
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        let source = |graph: &Self| graph.trained.as_ref().map(|trained| trained.experiment.value.clone());
        self.digest == other.digest
            && source(self) == source(other)
            && self.published.iter().map(|part| &part.model).eq(other.published.iter().map(|part| &part.model))
            && self.adapters == other.adapters
            && self.marks().eq(other.marks())
            && (&self.named, &self.code) == (&other.named, &other.code)
    }
}

impl Eq for Graph {}

impl Hash for Graph {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.digest, self.code.digest()).hash(state);
    }
}
