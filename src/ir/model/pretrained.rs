//! Matches a model's parameters with the tensors of a file of pretrained weights.

use std::collections::{HashMap, HashSet};

use super::{Graph, NodeOp};
use crate::spec::{LoraSize, Pretrained, legend};

/// The default `eps` of `layer_norm`.
const DEFAULT_EPS: f64 = 1e-5;

impl Graph {
    pub fn with_eps(&self, theirs: f64) -> Self {
        let mut nodes = self.nodes.clone();
        for node in &mut nodes {
            if let NodeOp::LayerNorm { eps: eps @ DEFAULT_EPS, centered: true } = &mut node.op {
                *eps = theirs;
            }
        }
        Self {
            digest: super::digest_of(&nodes[..self.model_nodes], &self.outputs, &self.parameters),
            nodes,
            ..self.clone()
        }
    }

    /// The `eps` that all layer-norms have, unless it is the default one.
    pub fn unusual_eps(&self) -> Option<f64> {
        let of_one = |op: &NodeOp| if let &NodeOp::LayerNorm { eps, centered: true } = op { Some(eps) } else { None };
        let mut all = self.nodes.iter().filter_map(|node| of_one(&node.op));
        all.next().filter(|&first| first != DEFAULT_EPS && all.all(|eps| eps == first))
    }

    /// For each parameter, whether it is of an output's last layer, or of what the model calls `head`.
    fn is_in_head(&self) -> Vec<bool> {
        let last: HashSet<_> = (0..self.outputs.len()).flat_map(|output| self.last_weights(output)).collect();
        let all = self.parameters.iter().enumerate();
        all.map(|(index, own)| last.contains(&index) || own.name.starts_with("head.")).collect()
    }

    /// The axis of a parameter that has an entry for each column or token of the input, if it has one.
    pub fn input_axis(&self, parameter: usize) -> Option<usize> {
        // Whether a node still has one value for each column, or is the token ids.
        let mut is_input = vec![true; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().skip(1) {
            let reads_input = node.inputs.iter().any(|&input| is_input[input]);
            is_input[index] = reads_input && node.shape == self.input() && !matches!(node.op, NodeOp::Dense);
            match (&node.op, node.parameters.iter().position(|&own| own == parameter)) {
                (NodeOp::Dense, Some(0)) if reads_input => return Some(1),
                (NodeOp::Embed, Some(0)) if reads_input => return Some(0),
                (_, Some(_)) if is_input[index] => return Some(0),
                _ => {}
            }
        }
        None
    }

    /// Whether a tensor with the axes `theirs` differs from a parameter in the number of columns or tokens at most.
    pub fn fits_but_for_inputs(&self, parameter: usize, theirs: &[usize]) -> bool {
        let own = &self.parameters[parameter].dims;
        self.input_axis(parameter).is_some_and(|axis| {
            own.len() == theirs.len() && (0..own.len()).all(|at| at == axis || own[at] == theirs[at])
        })
    }

    /// For each parameter, the index of its tensor, or `None` for a head that starts anew. If the file has a legend, a
    /// tensor may have other classes, columns or tokens. An error has a sentence for each mismatch.
    pub fn sources(
        &self,
        Pretrained { tensors, family, legend, .. }: &Pretrained,
    ) -> Result<Vec<Option<usize>>, Vec<String>> {
        let by_name: HashMap<_, _> = tensors.iter().map(|tensor| &tensor.names[0]).zip(0..).collect();
        let body = tensors.iter().take_while(|tensor| !tensor.is_spare).count();
        let (is_in_head, mut errors, mut sources) = (self.is_in_head(), Vec::new(), Vec::new());
        let has_names = legend.as_ref().and_then(legend::input_names).is_some();
        let mut is_matched = vec![false; tensors.len()];
        // Adapters have no place in another library's order.
        let mut places = 0..;
        let count = self.parameters.iter().filter(|own| !LoraSize::is_a_matrix(&own.name)).count();
        for (index, own) in self.parameters.iter().enumerate() {
            let is_an_adapter = LoraSize::is_a_matrix(&own.name);
            let at = match family {
                None => by_name.get(&own.name).copied(),
                // Another library's head is of no use to a model that has another kind of head.
                Some(_) if is_an_adapter => None,
                Some(_) => places.next().filter(|&place| place < body || count == tensors.len()),
            };
            let (name, dims) = (&own.name, &own.dims);
            match at.map(|at| &tensors[at]) {
                Some(theirs) if theirs.dims == *dims => {}
                Some(theirs) if has_names && self.fits_but_for_inputs(index, &theirs.dims) => {}
                None if is_in_head[index] || is_an_adapter || self.published_source(index).is_some() => {}
                None => errors.push(format!("`{name}` has no counterpart there")),
                Some(theirs)
                    if is_in_head[index]
                        && (family.is_none() || theirs.is_spare)
                        && theirs.dims.get(1..) == dims.get(1..) => {}
                Some(theirs) if family.is_none() => {
                    errors.push(format!("`{name}` is {:?} there, and {dims:?} here", theirs.dims))
                }
                Some(theirs) => errors
                    .push(format!("`{}` is {:?} there, and `{name}` is {dims:?} here", theirs.names[0], theirs.dims)),
            }
            if let Some(at) = at {
                is_matched[at] = true;
            }
            sources.push(at.filter(|&at| tensors[at].dims == *dims || legend.is_some()));
        }
        let unmatched = tensors.iter().zip(is_matched).filter(|(tensor, is_matched)| !is_matched && !tensor.is_spare);
        let unknown_tensors = family.iter().flat_map(|family| &family.unknown_tensors);
        let unmatched = unmatched.map(|(tensor, _)| &tensor.names[0]).chain(unknown_tensors);
        errors.extend(unmatched.map(|name| format!("`{name}` has no counterpart here")));
        if errors.is_empty() && sources.iter().all(Option::is_none) {
            errors.push("no tensor has the name and the shape of one here".into());
        }
        if errors.is_empty() { Ok(sources) } else { Err(errors) }
    }
}
