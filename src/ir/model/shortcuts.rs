//! Finds the nodes that a CPU computes in a quicker way than they are written. Each way sums in another order.

use super::{Graph, Node, NodeOp};
use crate::spec::{Activation, Convolution, PoolKind};

/// Batch-norm's statistics gain from an epilogue if a tensor has this many elements, and so leaves the cores' own caches.
const LEAST_SUMMED: usize = 512 * 1024;
/// Projecting a table pays if a step has this many more tokens, in multiply-adds.
const LEAST_SAVED: usize = 1 << 20;

/// What a CPU does in place of a node as it is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CpuShortcut {
    /// A convolution takes its gradients from the winners of the max pooling with this number.
    FollowsWinners(usize),
    /// An embedding hands its whole table to the dense layer after it.
    GivesTable,
    /// That dense layer multiplies the table, and then looks up the tokens.
    ProjectsTable,
    /// A batch-norm has its statistics taken by the convolution before it.
    MomentsInEpilogue,
}

impl CpuShortcut {
    /// Whether the epilogue of a convolution gains from taking moments, which it does by whole cache lines. A larger kernel's
    /// result is small beside its work, and is mostly written in tiles that split the groups of rows.
    pub fn takes_moments(conv: &Convolution) -> bool {
        conv.window.taps() == 1 && conv.filters.is_multiple_of(16)
    }
}

impl Graph {
    /// Chooses each node's shortcut for a step of so many `samples`. `readers` says how often each node is read.
    pub fn cpu_shortcuts(&self, readers: &[usize], samples: usize) -> Vec<Option<CpuShortcut>> {
        let mut shortcuts = vec![None; self.nodes.len()];
        let only_input = |node: usize| self.nodes[node].inputs.first().copied().filter(|&input| readers[input] == 1);
        for (index, node) in self.nodes.iter().enumerate() {
            let Some(mut input) = only_input(index) else { continue };
            if let (NodeOp::Pool(..), NodeOp::Activate(Activation::Relu)) = (&node.op, &self.nodes[input].op) {
                input = only_input(input).unwrap_or(input);
            }
            match (&self.nodes[input].op, &node.op) {
                (NodeOp::Conv(conv), NodeOp::Pool(PoolKind::Max, window))
                    if window.input == conv.window.output && conv.pays_to_follow_winners(window, samples) =>
                {
                    shortcuts[input] = Some(CpuShortcut::FollowsWinners(index));
                }
                (NodeOp::Conv(conv), NodeOp::BatchNorm { .. })
                    if CpuShortcut::takes_moments(conv)
                        && node.shape.elements().saturating_mul(samples) >= LEAST_SUMMED =>
                {
                    shortcuts[index] = Some(CpuShortcut::MomentsInEpilogue);
                }
                (NodeOp::Embed, NodeOp::Dense) if self.pays_to_project_table(node, samples) => {
                    (shortcuts[input], shortcuts[index]) =
                        (Some(CpuShortcut::GivesTable), Some(CpuShortcut::ProjectsTable));
                }
                _ => {}
            }
        }
        shortcuts
    }

    /// The rows of the table of the embedding that comes before this `dense` layer.
    pub fn table_rows(&self, dense: &Node) -> usize {
        self.parameters[self.nodes[dense.inputs[0]].parameters[0]].dims[0]
    }

    fn pays_to_project_table(&self, dense: &Node, samples: usize) -> bool {
        let (ids, tokens) = (self.table_rows(dense), dense.shape.positions().saturating_mul(samples));
        // A padded text may have far fewer tokens than that.
        let tokens = if dense.padded_rows().is_some() { tokens / 4 } else { tokens };
        let weights = self.parameters[dense.parameters[0]].elements();
        tokens.saturating_sub(ids + ids / 2).saturating_mul(weights) >= LEAST_SAVED
    }

    /// Whether fusion changes the order of a sum on a CPU, in steps of so many `samples`.
    pub fn cpu_fusion_rounds_otherwise(&self, samples: usize) -> bool {
        self.has_primitives()
            || self.code.digest().is_some()
            || self.multiplies_padding()
            || (0..self.outputs.len()).any(|output| self.has_wide_head(output))
            || self.cpu_shortcuts(&self.readers(), samples).iter().any(Option::is_some)
            || self.shrinking_nodes(&[]).is_some()
    }
}
