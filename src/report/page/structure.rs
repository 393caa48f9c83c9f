//! A model and a plan as diagrams.

use indexmap::{IndexMap, IndexSet};
use petgraph::Direction;

use super::diagram::{Step, diagram};
use super::drawing::Figure;
use crate::diagnostic::plural;
use crate::graph::{Graph, Layer, Op};
use crate::plan::{Job, Plan, Work};
use crate::report::table::thousands;

fn figure(name: &str, caption: String, steps: &[Step]) -> Figure {
    let (svg, left_out) = diagram(steps);
    let caption = if left_out > 0 { format!("{caption} The last {left_out} boxes are left out.") } else { caption };
    Figure { name: name.into(), title: name.into(), caption, svg }
}

fn name(graph: &Graph, layer: &Layer) -> String {
    let window = match graph.nodes[layer.nodes.start].op {
        Op::Conv(conv) | Op::TransposedConv(conv) => Some(conv.window),
        Op::Pool(_, window) if layer.nodes.len() == 1 => Some(window),
        _ => None,
    };
    window.iter().fold(layer.name.into(), |name, window| format!("{name} {}×{}", window.kernel[0], window.kernel[1]))
}

/// A box has a layer, and the norms and the layers without weights that alone follow it.
pub fn model(graph: &Graph) -> Figure {
    let read = |layer: &Layer| {
        let inputs = graph.nodes[layer.nodes.clone()].iter().flat_map(|node| &node.inputs);
        IndexSet::<_>::from_iter(inputs.filter(|&&node| node < layer.nodes.start).map(|&node| graph.nodes[node].layer))
    };
    let mut readers = vec![0; graph.layers.len()];
    let outputs = graph.outputs.iter().map(|output| graph.nodes[output.node].layer);
    graph.layers.iter().flat_map(read).chain(outputs).for_each(|layer| readers[layer] += 1);

    let (mut boxes, mut box_of) = (Vec::<(Vec<&Layer>, Vec<usize>)>::new(), vec![0; graph.layers.len()]);
    for (index, layer) in graph.layers.iter().enumerate().filter(|(_, layer)| !layer.nodes.is_empty()) {
        let (needs, is_light) =
            (Vec::from_iter(read(layer)), layer.parameters.is_empty() || layer.name == "batch_norm");
        box_of[index] = match needs[..] {
            [only] if only > 0 && is_light && readers[only] == 1 && boxes[box_of[only]].0.len() < 4 => box_of[only],
            _ => {
                boxes.push((Vec::new(), needs.iter().map(|&layer| boxes.len() - box_of[layer]).collect()));
                boxes.len() - 1
            }
        };
        boxes[box_of[index]].0.push(layer);
    }
    let step = |(layers, needs): (Vec<&Layer>, Vec<usize>)| {
        let (names, last) = (Vec::from_iter(layers.iter().map(|layer| name(graph, layer))), layers[layers.len() - 1]);
        let weights = layers.iter().map(|layer| graph.trainable_in(layer.parameters.clone()) as u64).sum();
        let head = graph
            .outputs
            .iter()
            .find(|output| last.nodes.contains(&output.node))
            .and_then(|output| output.head.clone());
        let is_frozen = graph.nodes[layers[0].nodes.start].frozen;
        let weights =
            (weights > 0).then(|| format!("{} {}weights", thousands(weights), if is_frozen { "frozen " } else { "" }));
        let colour = if needs.is_empty() {
            2
        } else if weights.is_some() {
            0
        } else {
            4
        };
        let facts = Vec::from_iter([head, Some(last.shape.to_string()), weights].into_iter().flatten());
        Step { lines: [names.join(" → "), facts.join(", ")], needs, colour }
    };
    let caption = format!(
        "{} parameters, and {} FLOPs for one sample. A box has the shape that it gives.",
        thousands(graph.trainable() as u64),
        thousands(graph.flops())
    );
    figure("model", caption, &Vec::from_iter(boxes.into_iter().map(step)))
}

/// A box has the jobs of one kind and one experiment that wait for equally many others.
pub fn plan(plan: &Plan) -> Figure {
    let (mut boxes, mut places) = (IndexMap::<_, (Vec<&Job>, IndexSet<usize>)>::new(), Vec::<[usize; 2]>::new());
    for (index, job) in plan.jobs.node_indices().zip(plan.jobs.node_weights()) {
        let mut before =
            Vec::from_iter(plan.jobs.neighbors_directed(index, Direction::Incoming).map(|job| places[job.index()]));
        let depth = before.iter().map(|[_, depth]| depth + 1).max().unwrap_or(0);
        // Data that those before it have read is at hand.
        before.retain(|&[data, own]| own > 0 || !boxes.values().any(|(_, needs)| depth > 1 && needs.contains(&data)));
        let (colour, owner) = match &job.work {
            Work::Data => (2, job.label.as_str()),
            Work::Train(stretch) => (0, &*stretch.leg.experiment),
            Work::Decide => (4, job.label.split(':').next().unwrap_or_default()),
        };
        let entry = boxes.entry((depth, colour, owner));
        places.push([entry.index(), depth]);
        let (jobs, needs) = entry.or_default();
        jobs.push(job);
        needs.extend(before.into_iter().map(|[at, _]| at));
    }
    let mut order = Vec::from_iter(0..boxes.len());
    order.sort_by_key(|&at| boxes.get_index(at).map(|((depth, ..), _)| *depth));
    let order = IndexSet::<_>::from_iter(order);
    let step = |(at, &own): (usize, &usize)| {
        let (&(_, colour, owner), (jobs, needs)) = boxes.get_index(own)?;
        let stretches =
            || jobs.iter().filter_map(|job| if let Work::Train(stretch) = &job.work { Some(stretch) } else { None });
        let lines = match jobs[0].work {
            Work::Data => ["data".into(), owner.into()],
            Work::Decide => [format!("{owner}: decide"), jobs[0].label.split_once(": ").unwrap_or_default().1.into()],
            Work::Train(_) => {
                let epochs = plural(stretches().map(|stretch| stretch.epochs()).sum(), "epoch");
                let from =
                    if stretches().any(|stretch| stretch.start > 0) { ", going on from earlier ones" } else { "" };
                [format!("{owner}: train {}", plural(jobs.len(), "trial")), epochs + from]
            }
        };
        Some(Step {
            lines,
            needs: needs.iter().filter_map(|need| Some(at - order.get_index_of(need)?)).collect(),
            colour,
        })
    };
    let caption = format!(
        "From an empty store, {} of the {} asked for are trained.",
        plan.epochs_planned(),
        plural(plan.epochs_asked, "epoch")
    );
    figure("plan", caption, &Vec::from_iter(order.iter().enumerate().filter_map(step)))
}
