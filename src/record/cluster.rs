//! Slurm jobs and their states, and predictions of how a training scales to more nodes.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Serialize;

/// The resources that one job asks for. All but `nodes` count for each node.
#[derive(Clone, Debug, Serialize)]
pub struct Resources {
    pub nodes: usize,
    pub cpus: usize,
    /// The GPUs, as `--gres` takes them.
    pub gpus: Option<String>,
    pub exclusive: bool,
    pub memory_bytes: u64,
    /// The time limit. Without one, the partition's own limit holds.
    pub minutes: Option<u64>,
}

/// One job script that has been submitted to Slurm, or would be in a dry run.
#[derive(Serialize)]
pub struct Submitted {
    /// The job's id, which is `None` in a dry run.
    pub job: Option<String>,
    pub name: String,
    pub kind: TaskKind,
    /// The labels of the job's tasks.
    pub tasks: Vec<String>,
    #[serde(flatten)]
    pub resources: Resources,
    /// The directives that the machine file sets in place of the estimates. It leaves out those without a value.
    pub overruled: IndexMap<String, Option<String>>,
    /// The ids of the jobs that it waits for, or in a dry run their names.
    pub after: Vec<String>,
    pub script: String,
}

/// What one `exp submit` has done.
#[derive(Default, Serialize)]
pub struct Submission {
    pub jobs: Vec<Submitted>,
    /// This and the following fields count trials, among those that are known so far.
    pub stored: usize,
    pub queued: usize,
    pub submitted: usize,
    /// The trials that exceed Slurm's limits for now. A later job submits them.
    pub deferred: usize,
    /// The trials that have no weights to start from.
    pub blocked: usize,
}

/// What a Slurm task does: it trains trials, or decides which trials come next.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskKind {
    Train,
    Decide,
}

/// The state of one Slurm task, as `exp status` shows it.
#[derive(Serialize)]
pub struct TaskStatus {
    pub job: String,
    pub kind: TaskKind,
    pub label: String,
    /// The state is `done`, `failed`, or another of Slurm's states in lower case.
    pub state: String,
    /// Whether it is still waiting or running.
    pub queued: bool,
    pub time: Option<String>,
    /// Slurm's reason why it is waiting.
    pub reason: Option<String>,
    pub log: PathBuf,
}

impl TaskStatus {
    pub const DONE: &str = "done";

    pub fn has_failed(&self) -> bool {
        !self.queued && self.state != Self::DONE
    }
}

/// The predicted speed of one kind of step on more and more nodes. Each pair holds strong scaling (the spec's batch
/// over all nodes) and then weak scaling (that batch on each node).
pub struct Prediction {
    pub label: String,
    pub measured_on: String,
    pub batch: usize,
    pub points: Vec<(usize, [Option<Speed>; 2])>,
    /// Each rival, with the fewest nodes that are as fast as it is.
    pub matches: Vec<(Rival, [Option<usize>; 2])>,
}

/// The predicted speed on some number of nodes.
#[derive(Clone, Copy)]
pub struct Speed {
    pub step_seconds: f64,
    pub epoch_seconds: f64,
    pub samples_per_s: f64,
    pub efficiency: f64,
}

/// The throughput of another system, which a prediction is compared with.
#[derive(Clone)]
pub struct Rival {
    pub name: String,
    pub samples_per_s: f64,
}
