//! Translates the primitives of tensor code into PyTorch.
//!
//! All tensors are floats. One that differs from sample to sample has the batch as its first axis, and no other has.

use std::collections::HashMap;

use super::module::TorchModule;
use super::syntax::{BATCH, grouped, list, shape, single};
use crate::ir::model::{Draw, Fed, Graph, Node, NodeOp, Primitive, Slice, StepVariable, Varies};
use crate::ir::scalar::{Binary, Reduction, Unary};
use crate::spec::Activation;

/// A literal with more numbers goes into the file of weights.
const MOST_NUMBERS: usize = 64;

/// The expressions for the nodes so far.
pub struct Expressions<'g> {
    pub graph: &'g Graph,
    pub values: HashMap<usize, String>,
}

fn has_a_batch(node: &Node) -> bool {
    node.tensor.varies == Varies::BySample
}

/// Whether an operation is a plain number in Python.
fn is_a_number(op: &NodeOp) -> bool {
    use StepVariable::{BatchSize, Training};
    matches!(op, NodeOp::Primitive(Primitive::Number(_) | Primitive::Variable(BatchSize | Training(_))))
}

pub fn is_as_short_as_a_name(op: &NodeOp) -> bool {
    use StepVariable::{LearningRate, Updates};
    let is_an_argument = matches!(op, NodeOp::Primitive(Primitive::Variable(LearningRate | Updates)))
        || matches!(op, NodeOp::Primitive(Primitive::Fed(Fed::Parameter | Fed::Gradient | Fed::State(_))));
    is_a_number(op) || is_an_argument || matches!(op, NodeOp::Primitive(Primitive::Weight))
}

impl Expressions<'_> {
    /// Returns a node's value as a tensor, which a method may follow.
    pub fn tensor(&self, node: usize) -> String {
        match is_a_number(&self.graph.nodes[node].op) && !self.values[&node].starts_with("given") {
            true => format!("torch.tensor({}, device=device)", self.values[&node]),
            false => grouped(&self.values[&node]),
        }
    }

    /// Returns an input of an elementwise `node`, with new axes after the batch where it has too few.
    fn broadcast(&self, node: &Node, input: usize) -> String {
        let own = &self.graph.nodes[node.inputs[input]];
        match node.tensor.dims.len() - own.tensor.dims.len() {
            lacking @ 1.. if has_a_batch(own) => {
                format!("{}[:{}]", self.tensor(node.inputs[input]), ", None".repeat(lacking))
            }
            _ => self.tensor(node.inputs[input]),
        }
    }

    /// Returns an input with the batch of its `node`, even if it is the same for all samples.
    fn for_each_sample(&self, node: &Node, input: usize) -> String {
        let (own, x) = (&self.graph.nodes[node.inputs[input]], self.tensor(node.inputs[input]));
        if has_a_batch(node) == has_a_batch(own) { x } else { format!("{x}.expand({})", shape(true, &own.tensor.dims)) }
    }
}

pub fn expression(operands: &Expressions, node: &Node, primitive: &Primitive, module: &mut TorchModule) -> String {
    let (dims, first_axis) = (&node.tensor.dims[..], usize::from(has_a_batch(node)));
    let (input, full) = (|at: usize| operands.tensor(node.inputs[at]), shape(has_a_batch(node), dims));
    let source = |at: usize| &operands.graph.nodes[node.inputs[at]];
    let axes = |all: &[usize]| Vec::from_iter(all.iter().map(|axis| axis + first_axis));
    match primitive {
        &Primitive::Number(value) => single(value as f32),
        Primitive::Literal(all) if all.len() > MOST_NUMBERS => {
            module.buffer("constant", &operands.graph.layers[node.layer].path, dims.into(), all.to_vec())
        }
        Primitive::Literal(all) => {
            format!("torch.tensor({}, device=device).reshape({full})", list(all.iter().copied().map(single)))
        }
        Primitive::Arange => format!("torch.arange({}, device=device).float()", full.trim_matches(['[', ']'])),
        Primitive::Variable(StepVariable::Training(true)) => "float(self.training)".into(),
        Primitive::Variable(StepVariable::Training(false)) => "float(not self.training)".into(),
        Primitive::Variable(StepVariable::BatchSize) => format!("float({BATCH})"),
        Primitive::Variable(StepVariable::SampleIndex) => format!("torch.arange({BATCH}, device=device).float()"),
        Primitive::Variable(StepVariable::LearningRate) => "lr".into(),
        Primitive::Variable(StepVariable::Updates) => "step".into(),
        Primitive::Weight if node.frozen => format!("{}.detach()", module.parameter(node.parameters[0])),
        Primitive::Weight => module.parameter(node.parameters[0]),
        Primitive::Fed(Fed::View(view)) => format!("views[{}] if views else x", view - 1),
        Primitive::Fed(Fed::Parameter) => "weight".into(),
        Primitive::Fed(Fed::Gradient) => "gradient".into(),
        Primitive::Fed(Fed::State(index)) => format!("state{index}"),
        Primitive::Fed(Fed::Target(..) | Fed::Position) => unreachable!("a loss is given its targets"),
        Primitive::Draw(Draw::Uniform, _) => format!("torch.rand({full}, device=device)"),
        Primitive::Draw(Draw::Normal, _) => format!("torch.randn({full}, device=device)"),

        &Primitive::Unary(function) => unary(function, &input(0)),
        &Primitive::Binary(function) => {
            let mut both = [0, 1].map(|at| operands.broadcast(node, at));
            let plain = [1, 0].into_iter().find(|&at| is_a_number(&source(at).op));
            if let Some(at) = plain.filter(|_| !matches!(function, Binary::Maximum | Binary::Minimum)) {
                both[at] = grouped(&operands.values[&node.inputs[at]]);
            }
            binary(function, both)
        }
        Primitive::Where => {
            let [condition, a, b] = [0, 1, 2].map(|at| operands.broadcast(node, at));
            format!("torch.where({}, {a}, {b})", format!("{condition}.bool()").replace(".float().bool()", ""))
        }
        Primitive::Reduce(_, all) if all.is_empty() => input(0),
        Primitive::Reduce(Reduction::Sum, all) => format!("{}.sum({}, keepdim=True)", input(0), list(axes(all))),
        Primitive::Reduce(Reduction::Max, all) => format!("{}.amax({}, keepdim=True)", input(0), list(axes(all))),
        Primitive::Contract(labels) => {
            let all = indexmap::IndexSet::<_>::from_iter(labels.iter().flatten());
            let [a, b, result] = [(0, source(0)), (1, source(1)), (2, node)].map(|(at, own)| {
                let letters = labels[at].iter().filter_map(|label| ('a'..='z').nth(all.get_index_of(label)?));
                String::from_iter(has_a_batch(own).then_some('N').into_iter().chain(letters))
            });
            format!("torch.einsum(\"{a},{b}->{result}\", {}, {})", input(0), input(1))
        }

        Primitive::Reshape => format!("{}.reshape({full})", input(0)),
        Primitive::Permute(order) => format!("{}.permute({})", input(0), list((0..first_axis).chain(axes(order)))),
        &Primitive::Slice(Slice { axis, start, step }) => {
            let (span, before) = (step.unsigned_abs() * (dims[axis] - 1), ":, ".repeat(axis + first_axis));
            let (low, flip) =
                if step < 0 { (start - span, format!(".flip({})", axis + first_axis)) } else { (start, String::new()) };
            let every = if step.abs() == 1 { String::new() } else { format!(":{}", step.abs()) };
            format!("{}[{before}{low}:{}{every}]{flip}", input(0), low + span + 1)
        }
        Primitive::Expand => format!("{}.expand({full})", operands.broadcast(node, 0)),
        Primitive::IfTraining => {
            let [a, b] = [0, 1].map(|at| operands.broadcast(node, at));
            format!("({a} if self.training else {b}).expand({full})")
        }
        Primitive::Concat(axis) => {
            let parts = (0..node.inputs.len()).map(|at| operands.for_each_sample(node, at));
            format!("torch.cat({}, {})", list(parts), axis + first_axis)
        }
        Primitive::Gather if has_a_batch(source(0)) => {
            format!("take_rows({}, {})", input(0), operands.for_each_sample(node, 1))
        }
        Primitive::Gather => format!("{}[{}.long()]", input(0), input(1)),
        Primitive::Detach => format!("{}.detach()", input(0)),
        Primitive::WholeBatch | Primitive::Track(_) => input(0),
        Primitive::Check(_) => operands.for_each_sample(node, 0),
    }
}

fn unary(function: Unary, x: &str) -> String {
    let method = match function {
        Unary::Negate => return format!("-{x}"),
        Unary::Activate(activation) => return activate(activation, x),
        Unary::Abs => "abs",
        Unary::Sign => "sign",
        Unary::Floor => "floor",
        Unary::Exp => "exp",
        Unary::Log => "log",
        Unary::Sqrt => "sqrt",
        Unary::Sin => "sin",
        Unary::Cos => "cos",
        Unary::Erf => "erf",
        Unary::Log1p => "log1p",
        Unary::Expm1 => "expm1",
    };
    format!("{x}.{method}()")
}

fn binary(function: Binary, [a, b]: [String; 2]) -> String {
    match function {
        Binary::Add => format!("{a} + {b}"),
        Binary::Subtract => format!("{a} - {b}"),
        Binary::Multiply => format!("{a} * {b}"),
        Binary::Divide => format!("{a} / {b}"),
        Binary::Power => format!("{a} ** {b}"),
        Binary::Maximum => format!("torch.maximum({a}, {b})"),
        Binary::Minimum => format!("torch.minimum({a}, {b})"),
        Binary::Equal => format!("({a} == {b}).float()"),
        Binary::Less => format!("({a} < {b}).float()"),
        Binary::LessOrEqual => format!("({a} <= {b}).float()"),
        Binary::ActivationGradient(_) => unreachable!("a graph has no gradients"),
    }
}

pub fn activate(activation: Activation, x: &str) -> String {
    match activation {
        Activation::Relu => format!("F.relu({x})"),
        Activation::LeakyRelu(slope) => format!("F.leaky_relu({x}, {})", single(slope)),
        Activation::Gelu => format!("F.gelu({x})"),
        Activation::Silu => format!("F.silu({x})"),
        Activation::Tanh => format!("torch.tanh({x})"),
        Activation::Sigmoid => format!("torch.sigmoid({x})"),
    }
}
