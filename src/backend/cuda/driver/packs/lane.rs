//! A lane launches the packs of one shape of step, on a stream of its own. A pack costs the driver four calls,
//! however many trials it has: the copy of the inbox, the graph, the copy of the outbox, and an event.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use cudarc::driver::result;

use super::step::{GraphShape, PackCommand, PackOutcome, PackableStep, downloaded};
use crate::backend::cuda::driver::Arg::{In, Int, Out};
use crate::backend::cuda::driver::graph_handle::{CudaGraphBuilder, ExecutableGraph, KernelGrid};
use crate::backend::cuda::driver::handles::{Staging, Stream};
use crate::backend::cuda::driver::launch::parameters;
use crate::backend::cuda::driver::modules::KernelLoader;
use crate::backend::cuda::driver::queue::GraphNode;
use crate::backend::cuda::driver::{GpuTarget, KernelFile, LaunchQueue, Memory};
use crate::backend::error::{RunError, RunResult};
use crate::spec::MOST_TRIALS_ON_A_GPU;

/// While one pack runs, the next is ready behind it. Steps that come meanwhile gather into a larger pack.
const MOST_IN_FLIGHT: usize = 2;

/// A pack that has been launched.
struct Flight {
    /// It has the inbox of the pack, and then its outbox.
    staging: Staging,
    members: Vec<usize>,
    outcome: Arc<PackOutcome>,
}

impl Drop for Flight {
    /// Nobody may be left waiting for a pack that is given up.
    fn drop(&mut self) {
        self.outcome.get_or_init(|| Err(RunError::Bug));
    }
}

/// The stream, the buffers and the graphs for steps with these `commands`.
pub struct PackLane {
    pub commands: Vec<PackCommand>,
    /// The words that each trial has in the inbox, and in the outbox.
    record_len: usize,
    outbox_len: usize,
    stream: Stream,
    inbox: Memory,
    outbox: Memory,
    /// The graph for each number of trials that has come up.
    graphs: HashMap<usize, ExecutableGraph>,
    in_flight: VecDeque<Flight>,
    landed: Vec<Flight>,
}

impl PackLane {
    pub fn new(step: &PackableStep) -> RunResult<Self> {
        let record_len = (2 * step.addresses.len() + step.uploads.len()).next_multiple_of(2);
        let outbox_len = downloaded(&step.commands);
        Ok(Self {
            commands: step.commands.clone(),
            record_len,
            outbox_len,
            stream: Stream::new()?,
            inbox: Memory::zeros(MOST_TRIALS_ON_A_GPU * record_len)?,
            outbox: Memory::zeros(MOST_TRIALS_ON_A_GPU * outbox_len)?,
            graphs: HashMap::new(),
            in_flight: VecDeque::new(),
            landed: Vec::new(),
        })
    }

    pub fn has_room(&self) -> bool {
        self.in_flight.len() < MOST_IN_FLIGHT
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Launches the `steps` of these `members` as one pack.
    pub fn launch(
        &mut self,
        gpu: (&KernelLoader, GpuTarget),
        members: Vec<usize>,
        steps: &[PackableStep],
    ) -> RunResult<()> {
        assert!(steps.len() <= MOST_TRIALS_ON_A_GPU && steps.iter().all(|step| step.commands == self.commands));
        if !self.graphs.contains_key(&steps.len()) {
            let graph = self.build(gpu, steps.len())?;
            self.graphs.insert(steps.len(), graph);
        }
        let mut flight = match self.landed.pop() {
            Some(flight) => flight,
            None => {
                let staging = Staging::new(self.inbox.len + self.outbox.len)?;
                Flight { staging, members: Vec::new(), outcome: Arc::default() }
            }
        };
        (flight.members, flight.outcome) = (members, Arc::default());
        // SAFETY: the buffer has that length, and no copy that touches it is under way.
        let host = unsafe { std::slice::from_raw_parts_mut(flight.staging.host, flight.staging.len) };
        let (inbox, outbox) = host.split_at_mut(self.inbox.len);
        for (step, record) in steps.iter().zip(inbox.chunks_mut(self.record_len)) {
            let (addresses, uploads) = record.split_at_mut(2 * step.addresses.len());
            addresses.copy_from_slice(bytemuck::cast_slice(&step.addresses));
            uploads[..step.uploads.len()].copy_from_slice(&step.uploads);
        }
        let (inbox, outbox) = (&inbox[..steps.len() * self.record_len], &mut outbox[..steps.len() * self.outbox_len]);
        // SAFETY: both fit on the device, and the host leaves the buffer alone until its event is reached.
        unsafe {
            result::memcpy_htod_async(self.inbox.address, inbox, self.stream.0)?;
            self.graphs[&steps.len()].launch(&self.stream)?;
            if !outbox.is_empty() {
                result::memcpy_dtoh_async(outbox, self.outbox.address, self.stream.0)?;
            }
        }
        flight.staging.free.record(&self.stream)?;
        for (index, step) in steps.iter().enumerate() {
            step.receipt.assign(&flight.outcome, index * self.outbox_len..(index + 1) * self.outbox_len);
        }
        self.in_flight.push_back(flight);
        Ok(())
    }

    /// If the oldest pack is over, hands out its downloads and returns its members.
    pub fn land(&mut self) -> Option<Vec<usize>> {
        let status = match self.in_flight.front()?.staging.free.query() {
            Ok(false) => return None,
            other => other,
        };
        let mut flight = self.in_flight.pop_front()?;
        let (start, len) = (flight.staging.host.wrapping_add(self.inbox.len), flight.members.len() * self.outbox_len);
        // SAFETY: the outbox is within the buffer, and the copy into it is over.
        _ = flight.outcome.set(status.map(|_| unsafe { std::slice::from_raw_parts(start, len) }.to_vec()));
        let members = std::mem::take(&mut flight.members);
        self.landed.push(flight);
        Some(members)
    }

    /// Builds the graph for so many `trials`, in which each command waits for the one before it.
    fn build(&self, (loader, target): (&KernelLoader, GpuTarget), trials: usize) -> RunResult<ExecutableGraph> {
        let (mut builder, mut before) = (CudaGraphBuilder::new()?, Vec::new());
        let (mut uploaded, mut downloaded) = (2 * self.commands.len(), 0);
        for (number, command) in self.commands.iter().enumerate() {
            let mut args = vec![In(self.inbox.span(0)), Int(self.record_len), Int(number)];
            let (function, len) = match command {
                PackCommand::Replay(shape) => {
                    before = self.add_replay(&mut builder, shape, [number, trials], &before)?;
                    continue;
                }
                &PackCommand::Upload(len) => {
                    args.push(Int(uploaded));
                    uploaded += len;
                    ("deliver_upload", len)
                }
                &PackCommand::Download(len) => {
                    args.extend([Out(self.outbox.span(0)), Int(self.outbox_len), Int(downloaded)]);
                    downloaded += len;
                    ("collect_download", len)
                }
            };
            let mut queue = LaunchQueue::new(target);
            queue.each(KernelFile::Packs, function, args, len);
            let [GraphNode::Kernel(launch)] = &queue.nodes[..] else { unreachable!("one kernel was launched") };
            let grid = KernelGrid::new(loader.load(&queue.kernels())?[0].function, launch);
            let values = parameters(&launch.args).into_iter().map(|arg| arg.bits(|_| None));
            builder.add_kernel(grid, trials, values.collect::<RunResult<_>>()?, &before)?;
            before = vec![builder.len() - 1];
        }
        builder.instantiate()
    }

    /// Adds the kernels of a graph after the nodes `before`, and returns those that none of the others waits for.
    fn add_replay(
        &self,
        builder: &mut CudaGraphBuilder,
        shape: &GraphShape,
        [command, trials]: [usize; 2],
        before: &[usize],
    ) -> RunResult<Vec<usize>> {
        let (first, mut last) = (builder.len(), BTreeSet::from_iter(before.iter().copied()));
        let tables = self.inbox.address + (command * size_of::<u64>()) as u64;
        for node in &shape.nodes {
            let after = match node.after.is_empty() {
                true => before.to_vec(),
                false => node.after.iter().map(|earlier| first + earlier).collect(),
            };
            let values = [&node.values[..], &[tables, self.record_len as u64 / 2, node.first_entry as u64]].concat();
            builder.add_kernel(node.grid, trials, values, &after)?;
            last.retain(|other| !after.contains(other));
            last.insert(builder.len() - 1);
        }
        Ok(last.into_iter().collect())
    }
}
