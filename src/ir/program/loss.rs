//! Emits the losses and metrics of a model's outputs, and the gradients that the backward pass starts from.

use super::autodiff::Seed;
use super::builder::ProgramBuilder;
use super::loops::{Extent, Uniform};
use super::primitives::View;
use super::{Criterion, HeadValues, Op, ValueId, ValueSize};
use crate::ir::model::{Fed, TargetPart};
use crate::ir::scalar::Binary;
use crate::spec::{Loss, Objective};

/// The targets to feed, the values to read, which become [`Program::outputs`](super::Program), and the gradients.
#[derive(Default)]
pub struct LossValues {
    pub targets: Vec<ValueId>,
    pub readable: Vec<ValueId>,
    pub gradients: Vec<(usize, Seed)>,
}

impl ProgramBuilder<'_> {
    pub fn forward_and_losses(&mut self, objectives: &[Objective]) -> LossValues {
        let (graph, mut losses) = (self.graph, LossValues::default());
        let metrics = if self.training { &[][..] } else { &graph.code.metrics };
        let scores = graph.code.losses.iter().flatten().chain(metrics.iter().map(|(_, metric)| metric));
        let fused = (0..objectives.len()).filter(|&output| self.fuses_head(output, objectives));
        let fused = Vec::from_iter(fused.map(|output| graph.outputs[output].node));
        let results = graph.outputs.iter().map(|output| output.node).chain(scores.map(|score| score.node));
        self.forward(&Vec::from_iter(results), &fused);
        let reads_outputs = !self.training || objectives.iter().any(|objective| !objective.reads_labels());
        for (index, objective) in objectives.iter().enumerate() {
            let mut head = match graph.code.loss(index) {
                Some(loss) => self.loss_of_code(index, loss.node, objective, &mut losses),
                None if fused.contains(&graph.outputs[index].node) => {
                    let (head, labels, seed) = self.head_loss(index, objective);
                    losses.targets.push(labels);
                    losses.gradients.extend(seed);
                    head
                }
                None => self.built_in_loss(index, objective, &mut losses),
            };
            head.output.take_if(|_| !reads_outputs);
            for (_, metric) in metrics.iter().filter(|&&(output, _)| output == index) {
                self.layer = Some(graph.nodes[metric.node].layer);
                head.metrics.push(self.own_copy(metric.node));
            }
            self.program.heads.push(head);
        }
        let heads = &self.program.heads;
        losses.readable.extend(heads.iter().map(|head| head.scores).chain(heads.iter().filter_map(|head| head.output)));
        losses.readable.extend(heads.iter().filter_map(|head| Some(head.targets?[1])));
        losses.readable.extend(heads.iter().flat_map(|head| &head.metrics));
        losses
    }

    /// Copies a node's one number for each sample, so that just one part of the model has the value.
    fn own_copy(&mut self, node: usize) -> ValueId {
        self.copy(&self.view(node).expanded(&[Extent::SAMPLES]), &[0]).value()
    }

    fn built_in_loss(&mut self, index: usize, objective: &Objective, losses: &mut LossValues) -> HeadValues {
        let (node, shape) = (self.graph.outputs[index].node, self.graph.output_shape(index));
        self.layer = Some(self.graph.nodes[node].layer);
        let output = self.realized(node);
        self.layer = None;
        let op = match objective.loss {
            Loss::CrossEntropy { smoothing, .. } if objective.reads_labels() => {
                Op::CrossEntropy { smoothing: smoothing as f32 }
            }
            Loss::CrossEntropy { .. } => Op::Compare(Criterion::CrossEntropy { width: shape.channels() }),
            Loss::Bce | Loss::WeightedBce(_) => Op::Compare(Criterion::Bce),
            Loss::Mse => Op::Compare(Criterion::Mse),
            Loss::Mae => Op::Compare(Criterion::Mae),
            Loss::Huber { delta } => Op::Compare(Criterion::Huber(delta as f32)),
            Loss::Code(_) => unreachable!("the graph has its code"),
        };
        let lengths =
            if objective.reads_labels() { [shape.positions(), 2 * shape.positions()] } else { [shape.elements(); 2] };
        let ([targets, scores], mut gradient) =
            (lengths.map(|len| self.value(ValueSize::PerSample(len))), self.like(output));
        self.emit(op, &[output, targets], &[scores, gradient]);
        if self.training && objective.weighs_its_gradient() {
            gradient = self.weighed(gradient, index, objective);
        }
        if self.training && objective.weight != 1.0 {
            gradient = self.compute(Op::Scale(objective.weight as f32), &[gradient], gradient);
        }
        losses.targets.push(targets);
        losses.gradients.push((node, Seed::Value(gradient)));
        HeadValues { targets: Some([targets; 2]), scores, output: Some(output), metrics: Vec::new() }
    }

    /// Multiplies the `gradient` of an output by the weights that are fed for it.
    fn weighed(&mut self, gradient: ValueId, index: usize, objective: &Objective) -> ValueId {
        let shape = self.graph.output_shape(index);
        let width = if let Loss::WeightedBce(_) = objective.loss { shape.channels() } else { 1 };
        let weights = self.fed(Fed::Target(index, TargetPart::Weights), shape.positions() * width);
        let [gradient, weights] = [(gradient, shape.channels()), (weights, width)].map(|(value, width)| {
            let extents = vec![Extent::SAMPLES, Extent::fixed(shape.positions()), Extent::fixed(width)];
            View::dense(value, extents, &[0, 1, 2], self.program.sizes())
        });
        let product = self.binary(Binary::Multiply, &gradient, &weights);
        self.realize(&product, &[0, 1, 2])
    }

    fn loss_of_code(
        &mut self,
        index: usize,
        loss: usize,
        objective: &Objective,
        losses: &mut LossValues,
    ) -> HeadValues {
        self.layer = Some(self.graph.nodes[loss].layer);
        let mut head = HeadValues { targets: None, scores: self.own_copy(loss), output: None, metrics: Vec::new() };
        let share = self.binary(
            Binary::Divide,
            &View::number(objective.weight),
            &View::uniform(Uniform::Size(Extent::SAMPLES)),
        );
        losses.gradients.push((loss, Seed::View(share.expanded(&[Extent::SAMPLES]))));
        // What built-in metrics read is copied to the part of the model that has the scores.
        if objective.predicts && (objective.has_accuracy() || !self.training) {
            let output = self.realized(self.graph.outputs[index].node);
            head.output = Some(self.compute(Op::Scale(1.0), &[output], output));
            if !objective.task.has_classes() {
                let targets = self.like(output);
                head.targets = Some([targets, self.compute(Op::Scale(1.0), &[targets], output)]);
                losses.targets.push(targets);
            }
        }
        head
    }
}
