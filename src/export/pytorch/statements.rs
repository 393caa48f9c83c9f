//! Turns nodes into the statements of a function. A short chain within a layer is one expression, and a variable is
//! used again once nothing reads it.

use std::collections::HashMap;
use std::ops::Range;

use super::module::TorchModule;
use super::operations;
use super::primitives::{self, Expressions};
use super::syntax::{BATCH, identifier};
use crate::ir::model::{Graph, NodeOp, Primitive};

/// An expression has at most so many operations.
const MOST_NESTED: usize = 3;

/// The statements that compute some nodes of a graph.
pub struct Statements<'g> {
    graph: &'g Graph,
    /// The nodes to write, in order.
    nodes: Vec<usize>,
    is_inlined: Vec<bool>,
    /// For each node, that whose statement is the last to read it.
    last_reader: Vec<usize>,
    operands: Expressions<'g>,
    lines: Vec<String>,
}

impl<'g> Statements<'g> {
    /// Plans what the `results` need of the nodes in a `range`. Those that are `given` have names already.
    pub fn new(
        graph: &'g Graph,
        range: Range<usize>,
        results: &[usize],
        given: impl IntoIterator<Item = (usize, String)>,
    ) -> Self {
        let [trained, evaluated] = [true, false].map(|training| graph.needed_for(results.iter().copied(), training));
        let values = HashMap::<_, _>::from_iter(given);
        let nodes = Vec::from_iter(range.filter(|&at| (trained[at] || evaluated[at]) && !values.contains_key(&at)));
        let mut readers = vec![Vec::new(); graph.nodes.len()];
        nodes.iter().for_each(|&at| graph.nodes[at].inputs.iter().for_each(|&input| readers[input].push(at)));

        let (mut is_inlined, mut sizes) = (vec![false; graph.nodes.len()], vec![0; graph.nodes.len()]);
        for &at in &nodes {
            let node = &graph.nodes[at];
            let size = 1 + node.inputs.iter().map(|&input| sizes[input]).sum::<usize>();
            let is_a_name = primitives::is_as_short_as_a_name(&node.op);
            let is_repeatable = matches!(node.op, NodeOp::Primitive(ref own) if !matches!(own, Primitive::Track(_) | Primitive::Draw(..)));
            let is_passed_on = matches!(readers[at][..], [only] if graph.nodes[only].layer == node.layer);
            is_inlined[at] =
                is_a_name || (is_repeatable && is_passed_on && size < MOST_NESTED && !results.contains(&at));
            sizes[at] = if is_inlined[at] && !is_a_name { size } else { 0 };
        }
        let mut last_reader = vec![0; graph.nodes.len()];
        results.iter().for_each(|&at| last_reader[at] = usize::MAX);
        for &at in nodes.iter().rev() {
            let statement = if is_inlined[at] { last_reader[at] } else { at };
            graph.nodes[at].inputs.iter().for_each(|&input| last_reader[input] = last_reader[input].max(statement));
        }
        Self { graph, nodes, is_inlined, last_reader, operands: Expressions { graph, values }, lines: Vec::new() }
    }

    pub fn write(&mut self, module: &mut TorchModule) {
        // Each variable, with the statement that is the last to read it. The views fall back on `x`, so that stays.
        let mut variables = Vec::<usize>::new();
        let mut layer = None;
        for &at in &self.nodes {
            let node = &self.graph.nodes[at];
            let expression = match &node.op {
                NodeOp::Primitive(primitive) => primitives::expression(&self.operands, node, primitive, module),
                _ => operations::expression(&self.operands, at, module),
            };
            if self.is_inlined[at] {
                self.operands.values.insert(at, expression);
                continue;
            }
            let free = variables.iter().position(|&last| last <= at).unwrap_or(variables.len());
            variables.resize(variables.len().max(free + 1), 0);
            variables[free] = self.last_reader[at];
            let (name, info) =
                (if free == 0 { "h".into() } else { format!("h{free}") }, &self.graph.layers[node.layer]);
            let is_first = layer.replace(node.layer) != Some(node.layer) && !info.path.is_empty();
            let path = Vec::from_iter(info.path.split('.').map(identifier)).join(".");
            let comment = if is_first { format!("  # {path}: {}", identifier(&info.name)) } else { String::new() };
            self.lines.push(format!("{name} = {expression}{comment}"));
            if let NodeOp::Primitive(Primitive::Track(share)) = node.op {
                let running = module.parameter(node.parameters[0]);
                let update = format!("{running}.lerp_({name}.detach().view_as({running}), {share:?})");
                self.lines.push(format!("if self.training:\n    {update}"));
            }
            self.operands.values.insert(at, name);
        }
    }

    /// Returns the lines. The size of the batch and the device are those of the tensor `like`.
    pub fn lines(&self, like: &str) -> Vec<String> {
        let texts = || self.lines.iter().chain(self.operands.values.values());
        let is_used = |name: &str| {
            texts().any(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name))
        };
        let first = [(BATCH, format!("len({like})")), ("device", format!("{like}.device"))];
        let first =
            first.into_iter().filter(|(name, _)| is_used(name)).map(|(name, value)| format!("{name} = {value}"));
        first.chain(self.lines.iter().cloned()).collect()
    }

    pub fn tensor(&self, node: usize) -> String {
        self.operands.tensor(node)
    }
}
