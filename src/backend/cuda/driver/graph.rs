//! CUDA graphs: one call replays a queue of launches, and those that share no memory may run at the same time.

use std::collections::{BTreeSet, HashMap};
use std::ptr::null_mut;
use std::rc::Rc;

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUgraphNode};

use super::cublas::LibraryCall;
use super::handles;
use super::launch::{Arg, Launch, parameters};
use super::queue::GraphNode;
use super::slice::Base;
use super::{LaunchQueue, Memory, OpenGpu};
use crate::backend::error::{RunError, RunResult};
use crate::spec::MAX_CUDA_ELEMENTS;

/// An instantiated CUDA graph, with the memory for its scratch lanes and its per-replay variables.
pub struct CudaGraph {
    handle: sys::CUgraph,
    executable: sys::CUgraphExec,
    variables: Option<Memory>,
    scratch: Vec<Option<Rc<Memory>>>,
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

impl OpenGpu {
    /// Makes a graph of the queue. The memory that the queue names must outlive the graph's replays.
    pub fn record(&self, queue: &LaunchQueue) -> RunResult<CudaGraph> {
        let mut functions = self.load(&queue.kernels())?.into_iter();
        let mut scratch = self.scratch.borrow_mut();
        for (lane, &len) in scratch.iter_mut().zip(&queue.scratch) {
            if len > lane.as_ref().map_or(0, |lane| lane.len) {
                *lane = Some(Rc::new(Memory::zeros(len)?));
            }
        }
        let variables = (queue.variables > 0).then(|| Memory::zeros(queue.variables)).transpose()?;
        let mut graph = CudaGraph { handle: null_mut(), executable: null_mut(), variables, scratch: scratch.to_vec() };
        // SAFETY: the pointer is to a live handle.
        unsafe { sys::cuGraphCreate(&mut graph.handle, 0).result()? };

        let mut nodes = Vec::new();
        for (node, earlier) in queue.nodes.iter().zip(dependencies(&queue.nodes)) {
            let earlier: Vec<_> = earlier.into_iter().map(|index| nodes[index]).collect();
            nodes.push(match node {
                GraphNode::Kernel(launch) => graph.add(launch, functions.next().expect("it was loaded"), &earlier)?,
                GraphNode::Library(call) => graph.add_library_call(call, &earlier)?,
            });
        }
        // SAFETY: the graph is alive, and the pointer is to a live handle.
        unsafe { sys::cuGraphInstantiateWithFlags(&mut graph.executable, graph.handle, 0).result()? };
        Ok(graph)
    }

    /// Launches the graph. `variables` must write all that the queue asked for.
    pub fn replay(&self, graph: &CudaGraph, variables: impl FnOnce(&mut [f32])) -> RunResult<()> {
        if let Some(memory) = &graph.variables {
            self.upload(memory, memory.len, variables)?;
        }
        // SAFETY: both are alive, and kernels touch only device memory.
        unsafe { result::graph::launch(graph.executable, self.stream.0) }.map_err(RunError::from)
    }
}

impl CudaGraph {
    /// Returns a parameter's bits, of which the driver reads as many low bytes as the parameter has.
    fn bits(&self, parameter: &Arg) -> RunResult<u64> {
        let too_many = |count| RunError::Device(format!("a tensor has {count} elements, and 2^31 is too many on CUDA"));
        match *parameter {
            Arg::In(span) | Arg::Out(span) if span.len > MAX_CUDA_ELEMENTS => Err(too_many(span.len)),
            Arg::In(span) | Arg::Out(span) => {
                let start = match span.base {
                    Base::Address(address) => Some(address),
                    Base::Scratch(lane) => self.scratch[lane].as_ref().map(|lane| lane.address),
                    Base::Variables => self.variables.as_ref().map(|variables| variables.address),
                };
                Ok(start.expect("the queue asked for it") + span.byte_offset as u64)
            }
            Arg::Int(count) if count > MAX_CUDA_ELEMENTS => Err(too_many(count)),
            Arg::Int(count) => Ok(count as u64),
            Arg::Float(value) => Ok(value.to_bits().into()),
            Arg::Absent | Arg::Struct(..) => unreachable!("these are no parameters"),
        }
    }

    fn add(&self, launch: &Launch, function: sys::CUfunction, after: &[CUgraphNode]) -> RunResult<CUgraphNode> {
        let mut values =
            parameters(&launch.args).into_iter().map(|one| self.bits(one)).collect::<RunResult<Vec<_>>>()?;
        let mut pointers: Vec<_> = values.iter_mut().map(|value| std::ptr::from_mut(value).cast()).collect();
        let description = sys::CUDA_KERNEL_NODE_PARAMS {
            func: function,
            gridDimX: launch.blocks as u32,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: launch.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: launch.shared_bytes as u32,
            kernelParams: pointers.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        let (mut node, first) = (null_mut(), first_of(after));
        // SAFETY: the entry point was written from these very parameters, and the driver copies them during the call.
        unsafe { sys::cuGraphAddKernelNode_v2(&mut node, self.handle, first, after.len(), &description).result()? };
        Ok(node)
    }

    /// Adds the kernels that cuBLASLt launches for a `call`, as a graph within this one.
    fn add_library_call(&self, call: &LibraryCall, after: &[CUgraphNode]) -> RunResult<CUgraphNode> {
        let address = |arg: &Arg| if let Arg::Absent = arg { Ok(0) } else { self.bits(arg) };
        let addresses = call.args.iter().map(address).collect::<RunResult<Vec<_>>>()?;
        let (child, mut node) = (handles::capture(|stream| call.launch(&addresses, stream))?, null_mut());
        // SAFETY: both graphs are alive, and the driver copies the child during the call.
        unsafe {
            let added = sys::cuGraphAddChildGraphNode(&mut node, self.handle, first_of(after), after.len(), child);
            _ = result::graph::destroy(child);
            added.result()?;
        }
        Ok(node)
    }
}

fn first_of(nodes: &[CUgraphNode]) -> *const CUgraphNode {
    if nodes.is_empty() { std::ptr::null() } else { nodes.as_ptr() }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: neither is used again. The driver lets a replay finish, and refuses a handle that is still null.
        unsafe {
            _ = result::graph::exec_destroy(self.executable);
            _ = result::graph::destroy(self.handle);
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
