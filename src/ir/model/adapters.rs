//! Low-rank adapters. A model is built once without them, to choose the layers, and then again with them.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::builder::AdapterPlan;
use super::site::LayerSite;
use super::{Dropout, Graph, NodeOp, Parameter, Wire};
use crate::diagnostic::{Code, Diagnostic, Result, first_of};
use crate::spec::{Init, Located, Lora, LoraSize};

/// Returns the name of a dense layer, given that of its weight. Attention has `in_proj_weight`.
fn layer_name(weight: &str) -> &str {
    &weight[..weight.len() - ".weight".len()]
}

impl Graph {
    /// For each parameter, whether it is of the last layer of an output, or of what the model calls `head`.
    fn of_heads(&self) -> Vec<bool> {
        let mut is_head = Vec::from_iter(self.parameters.iter().map(|own| own.name.starts_with("head.")));
        for output in &self.outputs {
            let mut way_back = std::iter::successors(Some(&self.nodes[output.node]), |node| {
                node.inputs.first().map(|&input| &self.nodes[input])
            });
            if let Some(last) = way_back.find(|node| !node.parameters.is_empty()) {
                is_head[self.layers[last.layer].parameters.clone()].fill(true);
            }
        }
        is_head
    }

    /// Chooses the layers that get adapters and those that are frozen. What has no first weights is still trained: the
    /// layers beside a published model, or else the head.
    pub fn plan_adapters(&self, lora: &Located<Lora>) -> Result<AdapterPlan> {
        let is_head = self.of_heads();
        let mut is_frozen = Vec::from_iter((0..self.parameters.len()).map(|index| match self.published.is_empty() {
            true => !is_head[index],
            false => self.published_source(index).is_some(),
        }));
        let is_dense = |node: &&super::Node| {
            matches!(node.op, NodeOp::Dense) && matches!(&*self.layers[node.layer].name, "dense" | "attention")
        };
        let dense = IndexSet::<usize>::from_iter(self.nodes.iter().filter(is_dense).map(|node| node.parameters[0]));
        let name_of = |weight: usize| layer_name(&self.parameters[weight].name);

        let mut adapted = IndexSet::new();
        for wanted in lora.layers.iter().flatten() {
            let is_named = |&weight: &usize| format!(".{}.", name_of(weight)).contains(&format!(".{}.", wanted.value));
            let found = Vec::from_iter(dense.iter().copied().filter(is_named));
            if found.is_empty() {
                let ends =
                    IndexSet::<_>::from_iter(dense.iter().filter_map(|&weight| name_of(weight).rsplit('.').next()));
                let error = Diagnostic::error(Code::NoMatch, format!("no dense layer is called `{}`", wanted.value));
                let note = format!("their names end in {}", first_of(ends.iter().map(|end| format!("`{end}`")), 12));
                let error = if ends.is_empty() { error } else { error.note(note) };
                return Err(error.at(&wanted.span).suggest(wanted, ends));
            }
            adapted.extend(found);
        }
        if lora.layers.is_none() {
            adapted.extend(dense.iter().filter(|&&weight| is_frozen[weight] && !is_head[weight]));
        }
        if adapted.is_empty() {
            let error = Diagnostic::error(Code::NoMatch, "the model has no dense layer to adapt, other than its head");
            return Err(error.at(&lora.span).help("`frozen(…)` trains the head alone"));
        }
        adapted.iter().for_each(|&weight| is_frozen[weight] = true);
        let frozen = self.nodes.iter().filter(|node| node.parameters.iter().any(|&parameter| is_frozen[parameter]));
        Ok(AdapterPlan {
            size: lora.size,
            adapted: adapted.into_iter().map(|weight| self.parameters[weight].name.clone()).collect(),
            frozen: HashSet::from_iter(frozen.map(|node| self.layers[node.layer].path.clone())),
        })
    }
}

impl LayerSite<'_> {
    /// Adds a dense layer with these `parameters`, and beside it an adapter if the plan has one for it.
    pub fn push_adaptable(&mut self, outputs: usize, parameters: Vec<usize>) -> Result<()> {
        let (x, from, weight) = (self.input, self.shape, self.builder.parameters[parameters[0]].name.clone());
        self.push(NodeOp::Dense, from.with_channels(outputs), parameters);
        let Some(plan) = self.builder.adapters.as_ref().filter(|plan| plan.adapted.contains(&weight)) else {
            return Ok(());
        };
        let (size, plain) = (plan.size, self.input);
        // This is `in_proj` or `out_proj` in attention, and else nothing.
        let within = &layer_name(&weight)[self.at.shares.as_ref().unwrap_or(&self.at.path).len()..];
        (self.input, self.shape) = (x, from);
        if size.dropout > 0.0 {
            let path = format!("{}{within}.lora_dropout", self.at.path);
            self.push_plain(NodeOp::Dropout(Dropout { p: size.dropout as f32, whole_samples: false, path }), from);
        }
        let [down, up] = LoraSize::MATRICES.map(|end| format!("{within}{end}")[1..].to_string());
        let narrow = self.push_trained(Parameter::matrix(&down, vec![size.rank, from.channels()], None))?;
        if size.scale() != 1.0 {
            self.push_plain(NodeOp::Scale(size.scale()), self.builder.shape(narrow));
        }
        let branch = self.push_trained(Parameter::matrix(&up, vec![outputs, size.rank], Some(Init::Zeros)))?;
        self.input = self.builder.push_alike(NodeOp::Add, &[plain, branch], self.shape);
        Ok(())
    }

    /// Adds a product with a matrix that is trained even where its layer is frozen.
    fn push_trained(&mut self, matrix: Parameter) -> Result<Wire> {
        self.push_with(NodeOp::Dense, self.shape.with_channels(matrix.dims[0]), matrix)?;
        self.builder.nodes[self.input.0].frozen = false;
        Ok(self.input)
    }
}
