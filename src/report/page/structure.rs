//! Draws a model's architecture and a run's plan as diagrams.

use indexmap::{IndexMap, IndexSet};

use super::diagram::{DiagramBox, diagram};
use super::drawing::Figure;
use crate::diagnostic::plural;
use crate::ir::model::{Graph, LayerInfo, NodeOp, describe_dims};
use crate::plan::{Plan, PlanNode, Work};
use crate::report::table::thousands;

/// The colours of boxes, as indices into the palette.
const BLUE: usize = 0;
const GREEN: usize = 2;
const ORANGE: usize = 4;

fn figure(name: &str, caption: String, boxes: &[DiagramBox]) -> Figure {
    let (svg, left_out) = diagram(boxes);
    let caption = if left_out > 0 { format!("{caption} The last {left_out} boxes are left out.") } else { caption };
    Figure { name: name.into(), title: name.into(), caption, svg }
}

fn name(graph: &Graph, layer: &LayerInfo) -> String {
    let window = match graph.nodes[layer.nodes.start].op {
        NodeOp::Conv(conv) | NodeOp::TransposedConv(conv) => Some(conv.window),
        NodeOp::Pool(_, window) if layer.nodes.len() == 1 => Some(window),
        _ => None,
    };
    window
        .iter()
        .fold(layer.name.to_string(), |name, window| format!("{name} {}×{}", window.kernel[0], window.kernel[1]))
}

/// Draws a model. A box holds a layer, with the batch norms and weightless layers that are its only readers.
pub fn model(graph: &Graph) -> Figure {
    let read = |layer: &LayerInfo| {
        let inputs = graph.nodes[layer.nodes.clone()].iter().flat_map(|node| &node.inputs);
        IndexSet::<_>::from_iter(inputs.filter(|&&node| node < layer.nodes.start).map(|&node| graph.nodes[node].layer))
    };
    let mut readers = vec![0; graph.layers.len()];
    let outputs = graph.outputs.iter().map(|output| graph.nodes[output.node].layer);
    graph.layers.iter().flat_map(read).chain(outputs).for_each(|layer| readers[layer] += 1);

    let (mut boxes, mut box_of) = (Vec::<(Vec<&LayerInfo>, Vec<usize>)>::new(), vec![0; graph.layers.len()]);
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
    let to_box = |(layers, needs): (Vec<&LayerInfo>, Vec<usize>)| {
        let (names, last) = (Vec::from_iter(layers.iter().map(|layer| name(graph, layer))), layers[layers.len() - 1]);
        let weights = layers.iter().map(|layer| graph.trainable_in(layer.parameters.clone()) as u64).sum();
        let output = graph.outputs.iter().find(|output| last.nodes.contains(&output.node));
        let head = output.and_then(|output| output.head.clone());
        let is_frozen = graph.nodes[layers[0].nodes.start].frozen;
        let weights =
            (weights > 0).then(|| format!("{} {}weights", thousands(weights), if is_frozen { "frozen " } else { "" }));
        let colour = match weights {
            _ if needs.is_empty() => GREEN,
            Some(_) => BLUE,
            None => ORANGE,
        };
        let facts = Vec::from_iter([head, Some(describe_dims(&last.dims)), weights].into_iter().flatten());
        DiagramBox { lines: [names.join(" → "), facts.join(", ")], needs, colour }
    };
    let [parameters, flops] = [graph.trainable() as u64, graph.flops()].map(thousands);
    let caption =
        format!("{parameters} parameters, and {flops} FLOPs for one sample. A box has the shape that it gives.");
    figure("model", caption, &Vec::from_iter(boxes.into_iter().map(to_box)))
}

/// Draws a plan. A box holds the jobs of one kind and one experiment that are at the same depth of the graph.
pub fn plan(plan: &Plan) -> Figure {
    let (mut boxes, mut places) = (IndexMap::<_, (Vec<&PlanNode>, IndexSet<usize>)>::new(), Vec::<[usize; 2]>::new());
    for (index, job) in plan.graph.node_indices().zip(plan.graph.node_weights()) {
        let mut before = Vec::from_iter(plan.needs(index).map(|job| places[job.index()]));
        let depth = before.iter().map(|[_, depth]| depth + 1).max().unwrap_or(0);
        // An arrow from data is left out once an earlier box has one, to keep the diagram plain.
        before.retain(|&[data, own]| own > 0 || !boxes.values().any(|(_, needs)| depth > 1 && needs.contains(&data)));
        let (colour, owner) = match &job.work {
            Work::Data => (GREEN, job.label.as_str()),
            Work::Train(training) => (BLUE, &*training.segment.experiment),
            Work::Decide(decision) => (ORANGE, &*decision.experiment),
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
    let to_box = |(at, &own): (usize, &usize)| {
        let (&(_, colour, owner), (jobs, needs)) = boxes.get_index(own)?;
        let trainings =
            || jobs.iter().filter_map(|job| if let Work::Train(training) = &job.work { Some(training) } else { None });
        let lines = match jobs[0].work {
            Work::Data => ["data".into(), owner.into()],
            Work::Decide(decision) => [format!("{owner}: decide"), decision.outcome.clone()],
            Work::Train(_) => {
                let epochs = plural(trainings().map(|training| training.epochs()).sum(), "epoch");
                let from =
                    if trainings().any(|training| training.start > 0) { ", going on from earlier ones" } else { "" };
                [format!("{owner}: train {}", plural(jobs.len(), "trial")), epochs + from]
            }
        };
        let needs = needs.iter().filter_map(|need| Some(at - order.get_index_of(need)?)).collect();
        Some(DiagramBox { lines, needs, colour })
    };
    let asked = plural(plan.epochs_asked, "epoch");
    let caption = format!("From an empty store, {} of the {asked} asked for are trained.", plan.epochs_planned());
    figure("plan", caption, &Vec::from_iter(order.iter().enumerate().filter_map(to_box)))
}
