//! Emits the losses of a model's outputs, and the gradients that the backward pass starts from.

use super::builder::ProgramBuilder;
use super::{Criterion, Op, ValueId, ValueSize};
use crate::spec::{Loss, Objective};

/// The targets, scores and gradient of each output's loss. `readable` becomes [`Program::outputs`](super::Program).
#[derive(Default)]
pub struct LossValues {
    pub targets: Vec<ValueId>,
    pub readable: Vec<ValueId>,
    pub gradients: Vec<ValueId>,
}

impl ProgramBuilder<'_> {
    pub fn forward_and_losses(&mut self, objectives: &[Objective]) -> LossValues {
        let (outputs, mut losses) = (self.forward(), LossValues::default());
        self.layer = None;
        for (index, (objective, &output)) in objectives.iter().zip(&outputs).enumerate() {
            let shape = self.graph.output_shape(index);
            let op = match objective.loss {
                Loss::CrossEntropy { smoothing, .. } if objective.reads_labels() => {
                    Op::CrossEntropy { smoothing: smoothing as f32 }
                }
                Loss::CrossEntropy { .. } => Op::Compare(Criterion::CrossEntropy { width: shape.channels() }),
                Loss::Bce => Op::Compare(Criterion::Bce),
                Loss::Mse => Op::Compare(Criterion::Mse),
                Loss::Mae => Op::Compare(Criterion::Mae),
                Loss::Huber { delta } => Op::Compare(Criterion::Huber(delta as f32)),
            };
            let lengths = if objective.reads_labels() {
                [shape.positions(), 2 * shape.positions()]
            } else {
                [shape.elements(); 2]
            };
            let ([targets, scores], mut gradient) =
                (lengths.map(|len| self.value(ValueSize::PerSample(len))), self.like(output));
            self.emit(op, &[output, targets], &[scores, gradient]);
            if self.training && objective.weight != 1.0 {
                gradient = self.compute(Op::Scale(objective.weight as f32), &[gradient], gradient);
            }
            losses.targets.push(targets);
            losses.readable.push(scores);
            losses.gradients.push(gradient);
        }
        if !self.training || objectives.iter().any(|objective| !objective.reads_labels()) {
            losses.readable.extend(outputs);
        }
        losses
    }
}
