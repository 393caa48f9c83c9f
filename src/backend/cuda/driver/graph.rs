//! CUDA graphs: one call replays a queue of launches, and those that share no memory may run at the same time.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use super::graph_handle::{CudaGraphBuilder, ExecutableGraph, KernelGrid};
use super::launch::{Arg, PACKED_ORIGIN, parameters};
use super::packs::{GraphShape, ShapeNode};
use super::queue::GraphNode;
use super::slice::Base;
use super::{LaunchQueue, Memory, OpenGpu};
use crate::backend::error::RunResult;

/// An instantiated CUDA graph, with the memory for its scratch lanes and its per-replay variables.
pub struct CudaGraph {
    executable: ExecutableGraph,
    /// It has so many words of `variables`, and then the table of arguments if the graph has a `shape`.
    memory: Option<Memory>,
    variables: usize,
    /// A graph that can be packed has this.
    shape: Option<Arc<GraphShape>>,
    _scratch: Vec<Option<Rc<Memory>>>,
}

/// For each launch, those before it that it must wait for.
fn dependencies(launches: &[GraphNode]) -> Vec<BTreeSet<usize>> {
    // This holds the last writer of each allocation, and its readers since.
    let mut uses: HashMap<Base, (Option<usize>, Vec<usize>)> = HashMap::new();
    let of_one = |(index, launch): (usize, &GraphNode)| {
        let mut earlier = BTreeSet::new();
        for parameter in parameters(launch.args()) {
            let (Arg::In(span) | Arg::Out(span)) = parameter else { continue };
            let (writer, readers) = uses.entry(span.base).or_default();
            earlier.extend(*writer);
            match parameter {
                Arg::In(_) => readers.push(index),
                _ => {
                    earlier.extend(readers.drain(..));
                    *writer = Some(index);
                }
            }
        }
        earlier.remove(&index);
        earlier
    };
    let mut all: Vec<_> = launches.iter().enumerate().map(of_one).collect();

    // Each edge costs time on the device, so those that others imply are left out.
    let mut ancestors: Vec<Vec<u64>> = Vec::new();
    for (index, earlier) in all.iter_mut().enumerate() {
        let mut reached = vec![0u64; index / 64 + 1];
        for other in std::mem::take(earlier).into_iter().rev() {
            if reached[other / 64] >> (other % 64) & 1 == 0 {
                earlier.insert(other);
            }
            reached.iter_mut().zip(&ancestors[other]).for_each(|(own, theirs)| *own |= theirs);
        }
        reached[index / 64] |= 1 << (index % 64);
        ancestors.push(reached);
    }
    all
}

/// Splits a kernel's arguments into those of a packed launch, which it returns, and the entries of a trial's `table`.
fn pack_arguments(args: &[&Arg], values: &[u64], table: &mut Vec<u64>) -> Vec<u64> {
    let mut shared = Vec::new();
    for (arg, &value) in args.iter().zip(values) {
        let (for_all, own) = match arg {
            Arg::Int(_) => (value, None),
            Arg::Float(_) => (0, Some(value)),
            _ => (PACKED_ORIGIN, Some(value.wrapping_sub(PACKED_ORIGIN))),
        };
        shared.push(for_all);
        table.extend(own);
    }
    shared
}

impl OpenGpu {
    /// Returns the memory of each scratch lane, after making it as long as the `queue` needs.
    fn scratch_for(&self, queue: &LaunchQueue) -> RunResult<Vec<Option<Rc<Memory>>>> {
        let mut scratch = self.scratch.borrow_mut();
        for (lane, &len) in scratch.iter_mut().zip(&queue.scratch) {
            if len > lane.as_ref().map_or(0, |lane| lane.len) {
                *lane = Some(Rc::new(Memory::zeros(len)?));
            }
        }
        Ok(scratch.to_vec())
    }

    /// Makes a graph of the queue. The memory that the queue names must outlive the graph's replays.
    pub fn record(&self, queue: &LaunchQueue) -> RunResult<CudaGraph> {
        let (kernels, scratch) = (self.loader.load(&queue.kernels())?, self.scratch_for(queue)?);
        let can_pack = queue.target.is_packable && !queue.calls_the_library();
        let table_len = if can_pack { queue.nodes.iter().map(|node| parameters(node.args()).len()).sum() } else { 0 };
        let len = queue.variables + 2 * table_len;
        let memory = (len > 0).then(|| Memory::zeros(len)).transpose()?;
        let bits = |arg: &Arg| {
            arg.bits(|base| match base {
                Base::Scratch(lane) => scratch[lane].as_ref().map(|lane| lane.address),
                _ => memory.as_ref().map(|memory| memory.address),
            })
        };

        let (mut builder, mut functions) = (CudaGraphBuilder::new()?, kernels.iter().map(|kernel| kernel.function));
        let (mut nodes, mut table) = (Vec::new(), Vec::new());
        for (node, after) in queue.nodes.iter().zip(dependencies(&queue.nodes)) {
            let after = Vec::from_iter(after);
            match node {
                GraphNode::Kernel(launch) => {
                    let (grid, args) =
                        (KernelGrid::new(functions.next().expect("it was loaded"), launch), parameters(&launch.args));
                    let mut values = args.iter().copied().map(bits).collect::<RunResult<Vec<_>>>()?;
                    if queue.target.is_packable {
                        let (first_entry, shared) = (table.len(), pack_arguments(&args, &values, &mut table));
                        nodes.push(ShapeNode { grid, values: shared, first_entry, after: after.clone() });
                        // Without `tables`, the kernel keeps the arguments that it is given.
                        values.extend([0; 3]);
                    }
                    builder.add_kernel(grid, 1, values, &after)?;
                }
                GraphNode::Library(call) => {
                    let address = |arg: &Arg| if let Arg::Absent = arg { Ok(0) } else { bits(arg) };
                    let addresses = call.args.iter().map(address).collect::<RunResult<Vec<_>>>()?;
                    builder.add_captured(|stream| call.launch(&addresses, stream), &after)?;
                }
            }
        }
        let mut shape = None;
        if let Some(memory) = memory.as_ref().filter(|_| can_pack) {
            memory.write(bytemuck::cast_slice(&[vec![0; queue.variables / 2], table].concat()))?;
            shape = Some(Arc::new(GraphShape::new(nodes, kernels)));
        }
        Ok(CudaGraph {
            executable: builder.instantiate()?,
            memory,
            variables: queue.variables,
            shape,
            _scratch: scratch,
        })
    }

    /// Launches the graph. `variables` must write all that the queue asked for.
    pub fn replay(&self, graph: &CudaGraph, variables: impl FnOnce(&mut [f32])) -> RunResult<()> {
        if let Some(memory) = graph.memory.as_ref().filter(|_| graph.variables > 0) {
            self.upload(memory, graph.variables, variables)?;
        }
        match (self.member_if(|member| member.takes(graph.shape.is_some()))?, &graph.shape, &graph.memory) {
            (Some(member), Some(shape), Some(memory)) => {
                member.replay(shape, memory.address + (graph.variables * size_of::<f32>()) as u64);
                Ok(())
            }
            _ => graph.executable.launch(&self.stream),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cuda::driver::{DeviceSlice, GpuTarget, KernelFile, TensorCores};
    use crate::spec::Precision;

    #[test]
    fn a_launch_waits_for_those_that_it_conflicts_with_and_for_no_others() {
        let (tensor_cores, precision) = (TensorCores::None, Precision::F32);
        let target = GpuTarget {
            multiprocessors: 1,
            shared_bytes: 0,
            tensor_cores,
            precision,
            uses_library: false,
            is_packable: false,
            forced_tile: None,
        };
        let mut queue = LaunchQueue::new(target);
        let [a, b, c, d] = [0, 1, 2, 3].map(|address| DeviceSlice::at(address, 1));
        // The launches are two readers of `a`, a writer of it, one that joins all three, and an unrelated one.
        for (reads, write) in [(&[a][..], b), (&[a], c), (&[], a), (&[a, b, c], d), (&[], DeviceSlice::at(4, 1))] {
            let args = reads.iter().copied().map(Arg::In).chain([Arg::Out(write)]).collect();
            queue.each(KernelFile::Pointwise, "any", args, 1);
        }
        let found: Vec<Vec<_>> = dependencies(&queue.nodes).into_iter().map(Vec::from_iter).collect();
        assert_eq!(found, [vec![], vec![], vec![0, 1], vec![2], vec![]]);
    }
}
