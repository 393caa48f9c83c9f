//! Emits a wide last layer together with its cross-entropy, so that not all logits and their gradients are kept.

use super::autodiff::Seed;
use super::builder::ProgramBuilder;
use super::{Dense, ElementFormat, Fusion, HeadLoss, HeadValues, Op, ValueId, ValueSize};
use crate::ir::model::{Fed, NodeOp, TargetPart};
use crate::spec::{Loss, Objective};

/// The weight is read three times for each chunk, which costs little beside the products of this many rows.
const CHUNK_ROWS: usize = 512;
/// A GPU multiplies so much faster than it reads that it needs more rows. Its chunks are limited by their bits instead.
const CHUNK_BITS_ON_A_GPU: usize = 8 << 30;

impl ProgramBuilder<'_> {
    /// Whether the last layer of an output is left to [`Self::head_loss`].
    pub fn fuses_head(&self, output: usize, objectives: &[Objective]) -> bool {
        self.fusion != Fusion::None
            && self.parallelism.parts == 1
            && self.graph.can_fuse_head(output, objectives, self.training)
    }

    /// Returns the head's values, its targets, and the seed of the layer's input if this is a training.
    pub fn head_loss(&mut self, output: usize, objective: &Objective) -> (HeadValues, ValueId, Option<(usize, Seed)>) {
        let index = self.graph.outputs[output].node;
        let (node, Loss::CrossEntropy { smoothing, .. }) = (&self.graph.nodes[index], &objective.loss) else {
            unreachable!("only cross-entropy reads labels")
        };
        self.enter(node);
        let (x, parameters, rows) = (self.realized(node.inputs[0]), Self::parameters(node), node.shape.positions());
        let dense = Dense::between(self.graph.nodes[node.inputs[0]].shape, node.shape);
        let [labels, scores] = [rows, 2 * rows].map(|len| self.value(ValueSize::PerSample(len)));
        let mut reads = [&[x, labels], &parameters[..]].concat();
        if self.training && objective.weighs_its_gradient() {
            reads.push(self.fed(Fed::Target(output, TargetPart::Weights), rows));
        }
        let all_rows = rows.saturating_mul(self.program.batch);
        let format = if self.fusion == Fusion::EpiloguesAndRounding { ElementFormat::Bf16 } else { ElementFormat::F32 };
        let (pitch, chunk_rows) = match self.has_cpu_kernels() {
            true => (dense.outputs, all_rows.min(CHUNK_ROWS)),
            false => {
                let pitch = dense.outputs.next_multiple_of(64);
                (pitch, all_rows.div_ceil(2).min(CHUNK_BITS_ON_A_GPU.div_ceil(pitch * format.bits())))
            }
        };
        let chunk = self.value(ValueSize::Fixed(chunk_rows * pitch));
        self.program.values[chunk.0].format = format;
        let mut writes = vec![scores, chunk];
        let dx = self.training.then(|| self.like(x));
        writes.extend(dx);
        if self.training && !node.frozen && node.parameters.iter().any(|&parameter| self.active[parameter]) {
            for &parameter in &parameters {
                let gradient = self.like(parameter);
                self.early_gradients.push((parameter.0, gradient));
                writes.push(gradient);
            }
        }
        let (is_tied, has_bias) = (matches!(node.op, NodeOp::TransposedDense), parameters.len() > 1);
        let head = HeadLoss {
            dense,
            tokens: rows,
            pitch,
            is_tied,
            has_bias,
            smoothing: *smoothing as f32,
            factor: objective.weight as f32,
        };
        self.emit(Op::HeadLoss(head), &reads, &writes);
        self.count_flops(index, writes.len().min(4) as u64 - 1);
        self.leave();
        let values = HeadValues { targets: Some([labels; 2]), scores, output: None, metrics: Vec::new() };
        (values, labels, dx.map(|dx| (node.inputs[0], Seed::Value(dx))))
    }
}
