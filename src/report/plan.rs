//! The output of `exp plan`: the graph of jobs as a table, as data and as Graphviz DOT, and with `--machine` the
//! scaling predictions, which say what training on more nodes would gain.

use petgraph::visit::EdgeRef;
use serde_json::{Value, json};

use super::document::Document;
use super::table::{Cell, TableRow, TextTable, clean, duration, thousands};
use crate::diagnostic::plural;
use crate::plan::{Plan, PlanEstimates, PlanNode, Work};
use crate::record::{Prediction, Speed};

fn kind(node: &PlanNode) -> &'static str {
    match node.work {
        Work::Data => "data",
        Work::Train(..) => "train",
        Work::Decide(_) => "decide",
    }
}

fn edges<'p>(plan: &'p Plan) -> impl Iterator<Item = [&'p str; 2]> {
    let needs = plan.graph.edge_references().filter(|edge| edge.weight().is_a_need());
    needs.map(|edge| [edge.source(), edge.target()].map(|index| plan.graph[index].id.as_str()))
}

pub fn plan(plan: &Plan, estimates: &PlanEstimates, predictions: &[Prediction]) -> Document {
    let (mut nodes, mut rows) = (Vec::new(), Vec::new());
    for index in plan.graph.node_indices() {
        let node = &plan.graph[index];
        let mut after: Vec<_> = plan.needs(index).map(|before| plan.graph[before].id.as_str()).collect();
        let all = after.join(" ");
        let more = after.drain(after.len().min(3)..).count();
        let shown = if more > 0 { format!("{} and {more} more", after.join(" ")) } else { all.clone() };
        let mut row = TableRow::default()
            .with("id", Cell::new(&*node.id))
            .with("kind", Cell::new(kind(node)))
            .with("label", Cell::new(&*node.label))
            .with("after", Cell::shown_as(all, shown));
        let mut object = json!({ "id": node.id, "kind": kind(node), "label": node.label, "cached": node.cached });
        if let Work::Train(job) = &node.work {
            let (key, planned, memory) = (&job.segment.key, job.epochs(), estimates.memory[&index]);
            (object["epochs"], object["epochs_planned"], object["memory_bytes"]) =
                (key.epochs().into(), planned.into(), memory.into());
            row = row
                .with("epochs", Cell::new(key.epochs()))
                .with("planned", Cell::new(planned))
                .with("memory", Cell::bytes(memory));
            if let Some(&cost) = estimates.recomputed.get(&index) {
                object["recomputed"] = cost.into();
                row = row.with("recomputed", Cell::shown_as(cost, format!("+{:.0}% FLOPs", 100.0 * cost)));
            }
            if let Some(&seconds) = estimates.seconds.get(&index) {
                object["seconds"] = seconds.into();
                row = row.with("time", Cell::shown_as(seconds, duration(seconds)));
            }
        }
        rows.push(row.with("cached", Cell::yes_or_no(node.cached)));
        nodes.push(object);
    }
    let (asked, planned) = (plan.epochs_asked, plan.epochs_planned());
    let (trials, jobs) = (plural(plan.trials, "trial"), plan.pending().count());
    let is_guessed = plan.graph.node_weights().any(|node| matches!(node.work, Work::Decide(_)) && !node.cached);
    let time =
        estimates.total_seconds.filter(|_| jobs > 0).map_or(String::new(), |all| format!("; about {}", duration(all)));
    let footer = format!("{trials}, {jobs} to train; {} asked, {planned} planned{time}", plural(asked, "epoch"));
    let footer = if is_guessed { footer + "; what follows a decision is a guess" } else { footer };
    let mut data = json!({ "nodes": nodes, "edges": edges(plan).collect::<Vec<_>>(), "epochs_asked": asked, "epochs_planned": planned });
    estimates.total_seconds.inspect(|&all| data["seconds"] = all.into());
    if !predictions.is_empty() {
        data["predictions"] = predictions.iter().map(scaling_data).collect();
    }
    let table = TextTable::new(rows).with_footer(footer);
    Document::new(data, [table].into_iter().chain(predictions.iter().flat_map(scaling_tables)))
}

fn scaling_data(Prediction { label, measured_on, batch, points, matches }: &Prediction) -> Value {
    let speed = |speed: Speed| {
        json!({
            "step_ms": 1e3 * speed.step_seconds, "epoch_seconds": speed.epoch_seconds,
            "samples_per_s": speed.samples_per_s, "efficiency": speed.efficiency,
        })
    };
    let points = points.iter().map(
        |(nodes, [fixed, growing])| json!({ "nodes": nodes, "fixed": fixed.map(speed), "growing": growing.map(speed) }),
    );
    let matches = matches.iter().map(|(rival, [fixed, growing])| {
        json!({ "name": rival.name, "samples_per_s": rival.samples_per_s, "fixed": fixed, "growing": growing })
    });
    json!({ "label": label, "measured_on": measured_on, "batch": batch, "points": Vec::from_iter(points), "matches": Vec::from_iter(matches) })
}

/// Returns a table for a fixed batch (strong scaling), and one for a batch that grows with the nodes (weak scaling).
fn scaling_tables(Prediction { label, measured_on, batch, points, matches }: &Prediction) -> [TextTable; 2] {
    [(0, "fixed"), (1, "growing")].map(|(which, kind)| {
        let rows = points.iter().filter_map(|&(nodes, speeds)| {
            let speed = speeds[which]?;
            let row = TableRow::default()
                .with("kind", Cell::csv_only(format!("prediction, {kind} batch")))
                .with("label", Cell::csv_only(&**label))
                .with("nodes", Cell::count(nodes as u64))
                .with("batch", Cell::count((batch * [1, nodes][which]) as u64))
                .with("step_ms", Cell::rounded(1e3 * speed.step_seconds, 2))
                .with("epoch", Cell::shown_as(speed.epoch_seconds, duration(speed.epoch_seconds)))
                .with("samples_per_s", Cell::rounded(speed.samples_per_s, 0))
                .with("efficiency", Cell::rounded(speed.efficiency, 2));
            Some(row)
        });
        let matches = matches.iter().map(|(rival, nodes)| {
            let most = thousands(points.last().map_or(0, |&(nodes, _)| nodes as u64));
            let nodes = nodes[which].map_or(format!("no number of nodes up to {most}"), |nodes| plural(nodes, "node"));
            format!("{nodes} would match {} at {} samples/s", rival.name, rival.samples_per_s)
        });
        let basis = format!("a prediction, from the link and from steps measured on {measured_on}");
        TextTable::new(rows)
            .titled(format!("{label}: predicted with a {kind} batch"))
            .with_footer(Vec::from_iter(matches.chain([basis])).join("; "))
    })
}

/// Draws the plan for Graphviz. Jobs with nothing left to do are dashed.
pub fn dot(plan: &Plan, estimates: &PlanEstimates, _: &[Prediction]) -> String {
    let statement = |index| {
        let node: &PlanNode = &plan.graph[index];
        let label = clean(&node.label).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        let time = estimates.seconds.get(&index).map_or(String::new(), |&seconds| format!("\\n{}", duration(seconds)));
        let shape = if matches!(node.work, Work::Decide(_)) { ", shape=hexagon" } else { "" };
        let style = if node.cached { ", style=dashed" } else { "" };
        format!("  \"{}\" [label=\"{}\\n{label}{time}\"{shape}{style}];\n", node.id, kind(node))
    };
    let nodes: String = plan.graph.node_indices().map(statement).collect();
    let edges: String = edges(plan).map(|[from, to]| format!("  \"{from}\" -> \"{to}\";\n")).collect();
    format!("digraph plan {{\n  rankdir=LR;\n  node [shape=box];\n{nodes}{edges}}}\n")
}
