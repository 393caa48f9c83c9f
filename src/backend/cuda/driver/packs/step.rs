//! What a trial hands to the launcher, and how its downloads come back.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use xxhash_rust::xxh3::Xxh3;

use crate::backend::cuda::driver::graph_handle::KernelGrid;
use crate::backend::cuda::driver::modules::LoadedKernel;
use crate::backend::error::{RunError, RunResult};

/// One kernel of a graph, without what differs from trial to trial.
#[derive(Hash)]
pub struct ShapeNode {
    pub grid: KernelGrid,
    /// The parameters of a packed launch. The kernel takes its addresses and floats from the trial's table.
    pub values: Vec<u64>,
    /// Where its entries start in that table.
    pub first_entry: usize,
    pub after: Vec<usize>,
}

/// What graphs must have in common to share a launch.
pub struct GraphShape {
    pub nodes: Vec<ShapeNode>,
    digest: u128,
    /// While these are loaded, no other kernel has the handles that the digest is of.
    _kernels: Vec<Arc<LoadedKernel>>,
}

impl GraphShape {
    pub fn new(nodes: Vec<ShapeNode>, kernels: Vec<Arc<LoadedKernel>>) -> Self {
        let mut hasher = Xxh3::new();
        std::hash::Hash::hash(&nodes, &mut hasher);
        Self { nodes, digest: hasher.digest128(), _kernels: kernels }
    }
}

impl PartialEq for GraphShape {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

/// One part of a step. A copy has so many words.
#[derive(Clone, PartialEq)]
pub enum PackCommand {
    Upload(usize),
    Replay(Arc<GraphShape>),
    Download(usize),
}

/// The downloads of all trials of a pack. One result serves them all, so that one system call wakes them.
pub type PackOutcome = OnceLock<RunResult<Vec<f32>>>;

/// Says, once a step has been launched, which pack it is in and which of that pack's downloads are its own.
#[derive(Default)]
pub struct StepReceipt(OnceLock<(Arc<PackOutcome>, Range<usize>)>);

impl StepReceipt {
    pub fn assign(&self, outcome: &Arc<PackOutcome>, own: Range<usize>) {
        _ = self.0.set((Arc::clone(outcome), own));
    }

    pub fn fail(&self, error: RunError) {
        self.0.get_or_init(|| (Arc::new(Err(error).into()), 0..0));
    }

    pub fn has_succeeded(&self) -> bool {
        self.0.get().is_some_and(|(outcome, _)| matches!(outcome.get(), Some(Ok(_))))
    }

    pub fn error(&self) -> Option<RunError> {
        self.0.get()?.0.get()?.as_ref().err().cloned()
    }

    /// Waits for the step, and returns what it has downloaded.
    pub fn wait(&self) -> RunResult<&[f32]> {
        let (outcome, own) = self.0.wait();
        outcome.wait().as_ref().map(|all| &all[own.clone()]).map_err(RunError::clone)
    }
}

/// The commands of one trial that run in order, and may share a launch with equal ones of other trials.
#[derive(Default)]
pub struct PackableStep {
    pub commands: Vec<PackCommand>,
    /// For each command, the memory that it copies to or from, or the table of its graph's arguments.
    pub addresses: Vec<u64>,
    /// The words of all uploads.
    pub uploads: Vec<f32>,
    pub receipt: Arc<StepReceipt>,
}

impl PackableStep {
    pub fn push(&mut self, command: PackCommand, address: u64) {
        self.commands.push(command);
        self.addresses.push(address);
    }
}

impl Drop for PackableStep {
    /// Nobody may be left waiting for a step that was never launched.
    fn drop(&mut self) {
        self.receipt.fail(RunError::Bug);
    }
}

/// The words that the `commands` download.
pub fn downloaded(commands: &[PackCommand]) -> usize {
    commands.iter().map(|command| if let PackCommand::Download(len) = command { *len } else { 0 }).sum()
}
