//! A plan as a table, as data, and for Graphviz.

use petgraph::Direction;
use petgraph::visit::EdgeRef;
use serde_json::json;

use super::{Cell, Document, Line, Table, clean};
use crate::diagnostic::plural;
use crate::plan::{Job, MemoryEstimator, Plan, Stretch, Work};
use crate::spec::Machine;

fn kind(job: &Job) -> &'static str {
    match job.work {
        Work::Data => "data",
        Work::Train(..) => "train",
    }
}

fn edges<'p>(plan: &'p Plan) -> impl Iterator<Item = [&'p str; 2]> {
    plan.jobs.edge_references().map(|edge| [edge.source(), edge.target()].map(|job| plan.jobs[job].id.as_str()))
}

pub fn plan(plan: &Plan, machine: &Machine) -> Document {
    let mut estimator = MemoryEstimator::new(machine);
    let (mut nodes, mut lines) = (Vec::new(), Vec::new());
    for index in plan.jobs.node_indices() {
        let job = &plan.jobs[index];
        let after: Vec<_> = plan
            .jobs
            .neighbors_directed(index, Direction::Incoming)
            .map(|before| plan.jobs[before].id.as_str())
            .collect();
        let mut line = Line::default()
            .with("id", Cell::new(&*job.id))
            .with("kind", Cell::new(kind(job)))
            .with("label", Cell::new(&*job.label))
            .with("after", Cell::new(after.join(" ")));
        let mut node = json!({ "id": job.id, "kind": kind(job), "label": job.label, "cached": job.cached });
        if let Work::Train(stretch @ Stretch { trial, .. }) = &job.work {
            let planned = if job.cached { 0 } else { stretch.epochs() };
            (node["epochs"], node["epochs_planned"]) = (trial.training.epochs().into(), planned.into());
            line = line
                .with("epochs", Cell::new(trial.training.epochs()))
                .with("planned", Cell::new(planned))
                .with("memory", Cell::bytes(estimator.footprint(trial).largest()));
        }
        lines.push(line.with("cached", Cell::shown_as(job.cached, if job.cached { "yes" } else { "no" })));
        nodes.push(node);
    }
    let (asked, planned) = (plan.epochs_asked, plan.epochs_planned());
    let trials = plural(plan.ids.iter().map(Vec::len).sum(), "trial");
    let footer =
        format!("{trials}, {} to train; {} asked, {planned} planned", plan.pending().count(), plural(asked, "epoch"));
    Document {
        data: json!({ "nodes": nodes, "edges": edges(plan).collect::<Vec<_>>(), "epochs_asked": asked, "epochs_planned": planned }),
        tables: vec![Table { lines, footer, ..Table::default() }],
    }
}

/// Jobs with nothing to do are dashed.
pub fn dot(plan: &Plan) -> String {
    let node = |job: &Job| {
        let label = clean(&job.label).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        format!(
            "  \"{}\" [label=\"{}\\n{label}\"{}];\n",
            job.id,
            kind(job),
            if job.cached { ", style=dashed" } else { "" }
        )
    };
    let nodes: String = plan.jobs.node_weights().map(node).collect();
    let edges: String = edges(plan).map(|[from, to]| format!("  \"{from}\" -> \"{to}\";\n")).collect();
    format!("digraph plan {{\n  rankdir=LR;\n  node [shape=box];\n{nodes}{edges}}}\n")
}
