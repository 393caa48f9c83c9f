//! Emits the losses and metrics of a model's outputs, and the gradients that the backward pass starts from.

use super::autodiff::Seed;
use super::builder::ProgramBuilder;
use super::loops::{Extent, Multiple, Uniform};
use super::primitives::View;
use super::{HeadValues, Op, ValueId, ValueSize};
use crate::ir::model::{Fed, ScoreNode, TargetPart};
use crate::ir::scalar::{Binary, Unary};
use crate::spec::{Activation, Loss, Objective};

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
        let scores = graph.code.loss_nodes().chain(metrics.iter().map(|(_, metric)| metric.node));
        let fused = (0..objectives.len()).filter(|&output| self.fuses_head(output, objectives));
        let fused = Vec::from_iter(fused.map(|output| graph.outputs[output].node));
        let results = graph.outputs.iter().map(|output| output.node).chain(scores);
        self.forward(&Vec::from_iter(results), &fused);
        let reads_outputs = !self.training || objectives.iter().any(|objective| !objective.reads_labels());
        for (index, objective) in objectives.iter().enumerate() {
            let mut head = match graph.code.loss(index) {
                Some(loss) => self.loss_of_code(index, loss, objective, &mut losses),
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

    /// Copies the scores of a node, so that just one part of the model has the value.
    fn own_copy(&mut self, node: usize) -> ValueId {
        let scores = self.view(node).expanded(&View::extents_of(&self.graph.nodes[node].tensor));
        self.copy(&scores, &Vec::from_iter(0..scores.rank())).value()
    }

    fn built_in_loss(&mut self, index: usize, objective: &Objective, losses: &mut LossValues) -> HeadValues {
        let (node, shape) = (self.graph.outputs[index].node, self.graph.output_shape(index));
        self.layer = Some(self.graph.nodes[node].layer);
        let output = self.realized(node);
        self.layer = None;
        let targets = if objective.reads_labels() { shape.positions() } else { shape.elements() };
        let targets = self.value(ValueSize::PerSample(targets));
        let [scores, mut gradient] = match objective.loss {
            Loss::CrossEntropy { smoothing, .. } if objective.reads_labels() => {
                let results = [self.value(ValueSize::PerSample(2 * shape.positions())), self.like(output)];
                self.emit(Op::CrossEntropy { smoothing: smoothing as f32 }, &[output, targets], &results);
                results
            }
            ref loss => self.compare(loss, [output, targets], shape.channels()),
        };
        if self.training && objective.weighs_its_gradient() {
            gradient = self.weighed(gradient, index, objective);
        }
        if self.training && objective.weight != 1.0 {
            gradient = self.scale(gradient, objective.weight as f32);
        }
        losses.targets.push(targets);
        losses.gradients.push((node, Seed::Value(gradient)));
        HeadValues { targets: Some([targets; 2]), scores, output: Some(output), metrics: Vec::new() }
    }

    /// Emits a loss that has a target for each element of an output with rows of `width`. It returns each element's
    /// loss, and the gradient of the mean loss.
    pub fn compare(&mut self, loss: &Loss, pair: [ValueId; 2], width: usize) -> [ValueId; 2] {
        if let Loss::CrossEntropy { .. } = loss {
            let results = pair.map(|value| self.like(value));
            self.emit(Op::SoftCrossEntropy { width }, &pair, &results);
            return results;
        }
        let elements = self.program.values[pair[0].0].size.of(1);
        let extents = vec![Extent::SAMPLES, Extent::fixed(elements)];
        let [x, y] = pair.map(|value| View::dense(value, extents.clone(), &[0, 1], self.program.sizes()));
        let [losses, slopes] = self.losses_and_slopes(loss, &x, &y);
        let count = View::uniform(Uniform::Size(Extent { factor: elements, of: Multiple::Samples }));
        let share = self.binary(Binary::Divide, &View::number(1.0), &count);
        let gradient = self.binary(Binary::Multiply, &slopes, &share);
        [losses, gradient].map(|result| self.realize_in_rows(&result))
    }

    fn losses_and_slopes(&mut self, loss: &Loss, x: &View, y: &View) -> [View; 2] {
        if let Loss::Bce | Loss::WeightedBce(_) = loss {
            // This is `relu(x) - x * y + log1p(exp(-abs(x)))`, which cannot overflow.
            let (hinge, product) =
                (self.unary(Unary::Activate(Activation::Relu), x), self.binary(Binary::Multiply, x, y));
            let linear = self.binary(Binary::Subtract, &hinge, &product);
            let steps = [Unary::Abs, Unary::Negate, Unary::Exp, Unary::Log1p];
            let tail = steps.into_iter().fold(x.clone(), |x, function| self.unary(function, &x));
            let probability = self.unary(Unary::Activate(Activation::Sigmoid), x);
            return [self.binary(Binary::Add, &linear, &tail), self.binary(Binary::Subtract, &probability, y)];
        }
        let error = &self.binary(Binary::Subtract, x, y);
        match *loss {
            Loss::Mse => [self.binary(Binary::Multiply, error, error), self.binary(Binary::Add, error, error)],
            Loss::Mae => [self.unary(Unary::Abs, error), self.unary(Unary::Sign, error)],
            Loss::Huber { delta } => {
                let floored = self.binary(Binary::Maximum, error, &View::number(-delta));
                let slope = self.binary(Binary::Minimum, &floored, &View::number(delta));
                let half = self.binary(Binary::Multiply, &slope, &View::number(0.5));
                let rest = self.binary(Binary::Subtract, error, &half);
                [self.binary(Binary::Multiply, &slope, &rest), slope]
            }
            _ => unreachable!("{loss:?} is not taken for each element"),
        }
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
        score: ScoreNode,
        objective: &Objective,
        losses: &mut LossValues,
    ) -> HeadValues {
        let loss = score.node;
        self.layer = Some(self.graph.nodes[loss].layer);
        let mut head = HeadValues { targets: None, scores: self.own_copy(loss), output: None, metrics: Vec::new() };
        let share = self.binary(
            Binary::Divide,
            &View::number(objective.weight),
            &View::uniform(Uniform::Size(Extent::SAMPLES)),
        );
        let mut seed = share.expanded(&[Extent::SAMPLES]);
        if self.training && self.graph.is_mean_over_labels(score) {
            let weights = self.fed(Fed::Target(index, TargetPart::Weights), 3);
            seed = self.binary(Binary::Multiply, &self.like_node(weights, loss), &seed);
        }
        losses.gradients.push((loss, Seed::View(seed)));
        // What built-in metrics read is copied to the part of the model that has the scores.
        if objective.predicts && (objective.has_accuracy() || !self.training) {
            let output = self.realized(self.graph.outputs[index].node);
            head.output = Some(self.duplicate(output));
            if !objective.task.has_classes() {
                let targets = self.like(output);
                head.targets = Some([targets, self.duplicate(targets)]);
                losses.targets.push(targets);
            }
        }
        head
    }
}
