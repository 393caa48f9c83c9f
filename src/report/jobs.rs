//! The output of `exp submit`, `exp status` and `exp cancel`: Slurm jobs and their states.

use indexmap::IndexMap;
use serde_json::json;

use super::document::Document;
use super::table::{Cell, TableRow, TextTable, duration};
use crate::diagnostic::plural;
use crate::record::{Submission, Submitted, TaskStatus};

fn text(value: &Option<String>) -> Cell {
    Cell::shown_as(json!(value), value.as_deref().unwrap_or("-"))
}

pub fn submission(submission @ Submission { jobs, stored, queued, submitted, deferred, .. }: &Submission) -> Document {
    let row = |Submitted { job, name, kind, tasks, resources, overruled, after, .. }: &Submitted| {
        let time = resources.minutes.map(|minutes| duration(60.0 * minutes as f64));
        let asked = |directive: &str, estimate: Cell| overruled.get(directive).map_or(estimate, text);
        TableRow::default()
            .with("job", text(job))
            .with("name", Cell::new(&**name))
            .with("kind", Cell::new(json!(kind)))
            .with("tasks", Cell::new(tasks.len()))
            .with("nodes", Cell::new(resources.nodes))
            .with("cpus", asked("cpus-per-task", Cell::new(resources.cpus)))
            .with("gpus", asked("gres", text(&resources.gpus)))
            .with("memory", asked("mem", Cell::bytes(resources.memory_bytes)))
            .with("time", asked("time", Cell::shown_as(json!(resources.minutes), time.as_deref().unwrap_or("-"))))
            .with("after", Cell::new(after.join(" ")))
    };
    let footer = format!("{} submitted, {stored} stored, {queued} already queued", plural(*submitted, "trial"));
    let footer = if *deferred > 0 { format!("{footer}, {deferred} to follow as Slurm has room") } else { footer };
    let footer = if jobs.is_empty() { footer } else { footer + "; `exp status` follows the jobs" };
    Document::new(json!(submission), [TextTable::new(jobs.iter().map(row)).with_footer(footer)])
}

/// Returns the batch scripts of the jobs, with a blank line between them.
pub fn scripts(submission: &Submission) -> String {
    Vec::from_iter(submission.jobs.iter().map(|job| job.script.as_str())).join("\n")
}

pub fn status(tasks: &[TaskStatus]) -> Document {
    let row = |task: &TaskStatus| {
        TableRow::default()
            .with("job", Cell::new(&*task.job))
            .with("kind", Cell::new(json!(task.kind)))
            .with("label", Cell::new(&*task.label))
            .with("state", Cell::new(&*task.state))
            .with("time", text(&task.time))
            .with("reason", text(&task.reason))
            .with("log", Cell::new(task.log.display().to_string()))
    };
    let mut counts = IndexMap::<&str, usize>::new();
    tasks.iter().for_each(|task| *counts.entry(&task.state).or_default() += 1);
    let counts = Vec::from_iter(counts.iter().map(|(state, count)| format!("{count} {state}")));
    let footer = match tasks.iter().any(TaskStatus::has_failed) {
        _ if tasks.is_empty() => "no jobs".into(),
        true => counts.join(", ") + "; `exp submit` submits what is missing",
        false => counts.join(", "),
    };
    Document::new(json!(tasks), [TextTable::new(tasks.iter().map(row)).with_footer(footer)])
}
