//! Compiles a model's graph into programs: for training, for evaluation, for inference and for a parameter server.

use std::borrow::Cow;

#[cfg(test)]
use super::autodiff::Seed;
use super::builder::ProgramBuilder;
use super::update::Updater;
use super::{Fusion, GradientSource, Parallelism, Program};
use crate::ir::model::Graph;
use crate::record::Pass;
use crate::spec::Training;

/// Returns the graph to compile in place of this one, and renumbers the `results` for it. Like fusion, it is left out of
/// a pipeline, whose parts must number their values alike.
fn simplified<'g>(graph: &'g Graph, results: &mut [usize], fusion: Fusion, parts: usize) -> Cow<'g, Graph> {
    let rewritten = (fusion != Fusion::None && parts == 1).then(|| graph.without_unread_tokens(results));
    rewritten.flatten().map_or(Cow::Borrowed(graph), Cow::Owned)
}

impl Program {
    /// Compiles each part's forward pass, loss, backward pass and update of what is trained after `done` updates.
    pub fn training(
        graph: &Graph,
        training: &Training,
        done: usize,
        fusion: Fusion,
        parallelism: &Parallelism,
    ) -> Vec<Self> {
        let graph = &*graph.without_metrics();
        let graph = &*simplified(graph, &mut [], fusion, parallelism.parts);
        let mut builder = ProgramBuilder::new(graph, true, parallelism, fusion);
        let mut updater = Updater::new(&mut builder, training);
        let active = updater.active(done);
        builder.active = active.clone();
        let losses = builder.forward_and_losses(&training.objectives);
        builder.backward(&losses.gradients, false, &active, &mut |builder, parameter, gradient| {
            updater.receive(builder, parameter, gradient)
        });
        updater.flush(&mut builder);
        builder.finish(&losses.targets, losses.readable)
    }

    /// Compiles each part's evaluation. It shares the training's state, and reads any averaged weights.
    pub fn evaluation(graph: &Graph, training: &Training, fusion: Fusion, parallelism: &Parallelism) -> Vec<Self> {
        let graph = &*simplified(graph, &mut [], fusion, parallelism.parts);
        let mut builder = ProgramBuilder::new(graph, false, parallelism, fusion);
        Updater::new(&mut builder, training);
        let losses = builder.forward_and_losses(&training.objectives);
        let mut programs = builder.finish(&losses.targets, losses.readable);
        for Program { values, results, state, .. } in &mut programs {
            for (parameter, result) in results.iter().enumerate().filter(|&(parameter, _)| state[parameter] > 0) {
                values[parameter] = values[result.0];
            }
        }
        programs
    }

    /// Compiles the forward pass alone, whose outputs are the values of these `nodes`.
    pub fn inference(graph: &Graph, nodes: &[usize], batch: usize, fusion: Fusion) -> Self {
        let parallelism = &Parallelism::none(batch);
        let nodes = &mut nodes.to_vec();
        let graph = &*simplified(graph, nodes, fusion, 1);
        let mut builder = ProgramBuilder::new(graph, false, parallelism, fusion);
        builder.is_inference = true;
        builder.forward(nodes, &[]);
        let outputs = nodes.iter().map(|&node| builder.realized(node)).collect();
        builder.finish(&[], outputs).remove(0)
    }

    /// Compiles the update that a parameter server makes from the gradients that a worker has pushed.
    pub fn server(graph: &Graph, training: &Training, done: usize) -> Self {
        let parallelism = &Parallelism::none(1);
        let [mut builder, mut worker] = [(); 2].map(|()| ProgramBuilder::new(graph, true, parallelism, Fusion::None));
        let mut updater = Updater::new(&mut builder, training);
        let losses = worker.forward_and_losses(&training.objectives);
        builder.pass = Pass::Update;
        // The gradients come in the backward pass's order, so that the norm for clipping is summed as on one device.
        worker.backward(&losses.gradients, false, &updater.active(done), &mut |_, parameter, _| {
            updater.accept(&mut builder, parameter, GradientSource::Push(parameter));
        });
        updater.flush(&mut builder);
        builder.finish(&[], Vec::new()).remove(0)
    }

    /// Compiles a program that takes the samples and a gradient for the output. It gives the output and, when
    /// `training`, the gradients of the samples, unless they are token ids, and of each trained parameter.
    #[cfg(test)]
    pub fn probe(graph: &Graph, batch: usize, training: bool, fusion: Fusion) -> Self {
        let parallelism = &Parallelism::none(batch);
        let graph = &*simplified(graph, &mut [], fusion, parallelism.parts);
        let mut builder = ProgramBuilder::new(graph, training, parallelism, fusion);
        let node = graph.outputs[0].node;
        builder.forward(&[node], &[]);
        let mut outputs = vec![builder.realized(node)];
        let seed = builder.like(outputs[0]);
        if training {
            let to_input = !matches!(graph.input(), crate::spec::Shape::Tokens { .. });
            let active: Vec<_> = graph.parameters.iter().map(|parameter| parameter.trainable).collect();
            let mut gradients = std::collections::BTreeMap::new();
            let mut keep = |_: &mut ProgramBuilder, parameter, gradient| _ = gradients.insert(parameter, gradient);
            outputs.extend(builder.backward(&[(node, Seed::Value(seed))], to_input, &active, &mut keep));
            outputs.extend(gradients.into_values());
        }
        builder.finish(&[seed], outputs).remove(0)
    }

    /// Compiles a program that takes outputs and targets, and gives each element's loss and the gradient of the mean.
    #[cfg(test)]
    pub fn loss_probe(graph: &Graph, loss: &crate::spec::Loss, batch: usize, fusion: Fusion) -> Self {
        let parallelism = &Parallelism::none(batch);
        let mut builder = ProgramBuilder::new(graph, true, parallelism, fusion);
        builder.forward(&[0], &[]);
        let pair = [builder.output(0), builder.like(builder.output(0))];
        let results = builder.compare(loss, pair, graph.input().channels());
        builder.finish(&pair[1..], results.into()).remove(0)
    }
}
