//! From a model's outputs to their losses, and to the gradients that the backward pass starts from.

use super::compiler::Compiler;
use super::{Criterion, Op, Size, ValueId};
use crate::spec::{Loss, Objective};

/// Each has one value for each output, except that `readable` goes on as [`Program::outputs`](super::Program) says.
#[derive(Default)]
pub struct Losses {
    pub targets: Vec<ValueId>,
    pub readable: Vec<ValueId>,
    pub gradients: Vec<ValueId>,
}

impl Compiler<'_> {
    pub fn forward_and_losses(&mut self, objectives: &[Objective]) -> Losses {
        let (outputs, mut losses) = (self.forward(), Losses::default());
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
                (lengths.map(|len| self.value(Size::PerSample(len))), self.like(output));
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
