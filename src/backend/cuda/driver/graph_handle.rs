//! The driver's CUDA graph: a builder that adds nodes, and the executable that it instantiates.

use std::ptr::null_mut;

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUgraphNode};

use super::handles::{self, Stream};
use super::launch::Launch;
use crate::backend::error::RunResult;

/// A loaded kernel with the size of its grid.
#[derive(Clone, Copy, Hash)]
pub struct KernelGrid {
    /// The driver's handle, as a number so that other threads may have it.
    function: usize,
    blocks: usize,
    threads: usize,
    shared_bytes: usize,
}

impl KernelGrid {
    pub fn new(function: sys::CUfunction, &Launch { blocks, threads, shared_bytes, .. }: &Launch) -> Self {
        Self { function: function as usize, blocks, threads, shared_bytes }
    }
}

/// A graph that is being built. Its nodes are numbered in the order in which they are added.
pub struct CudaGraphBuilder {
    handle: sys::CUgraph,
    nodes: Vec<CUgraphNode>,
}

impl CudaGraphBuilder {
    pub fn new() -> RunResult<Self> {
        let mut handle = null_mut();
        // SAFETY: the pointer is to a live handle.
        unsafe { sys::cuGraphCreate(&mut handle, 0).result()? };
        Ok(Self { handle, nodes: Vec::new() })
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    fn handles(&self, after: &[usize]) -> Vec<CUgraphNode> {
        after.iter().map(|&node| self.nodes[node]).collect()
    }

    /// Adds a kernel whose grid is repeated along y for so many `trials`. It has one of the `values` for each parameter,
    /// of which the driver reads as many low bytes as the parameter has.
    pub fn add_kernel(
        &mut self,
        grid: KernelGrid,
        trials: usize,
        mut values: Vec<u64>,
        after: &[usize],
    ) -> RunResult<()> {
        let mut pointers: Vec<_> = values.iter_mut().map(|value| std::ptr::from_mut(value).cast()).collect();
        let description = sys::CUDA_KERNEL_NODE_PARAMS {
            func: grid.function as sys::CUfunction,
            gridDimX: grid.blocks as u32,
            gridDimY: trials as u32,
            gridDimZ: 1,
            blockDimX: grid.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: grid.shared_bytes as u32,
            kernelParams: pointers.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        let (mut node, after) = (null_mut(), self.handles(after));
        // SAFETY: the entry point was written from these very parameters, and the driver copies them during the call.
        unsafe {
            sys::cuGraphAddKernelNode_v2(&mut node, self.handle, first_of(&after), after.len(), &description)
                .result()?
        };
        self.nodes.push(node);
        Ok(())
    }

    /// Adds what `work` puts on a stream, as a graph within this one.
    pub fn add_captured(&mut self, work: impl FnOnce(&Stream) -> RunResult<()>, after: &[usize]) -> RunResult<()> {
        let (child, mut node, after) = (handles::capture(work)?, null_mut(), self.handles(after));
        // SAFETY: both graphs are alive, and the driver copies the child during the call.
        unsafe {
            let added = sys::cuGraphAddChildGraphNode(&mut node, self.handle, first_of(&after), after.len(), child);
            _ = result::graph::destroy(child);
            added.result()?;
        }
        self.nodes.push(node);
        Ok(())
    }

    pub fn instantiate(self) -> RunResult<ExecutableGraph> {
        let mut handle = null_mut();
        // SAFETY: the graph is alive, and the pointer is to a live handle.
        unsafe { sys::cuGraphInstantiateWithFlags(&mut handle, self.handle, 0).result()? };
        Ok(ExecutableGraph(handle))
    }
}

fn first_of(nodes: &[CUgraphNode]) -> *const CUgraphNode {
    if nodes.is_empty() { std::ptr::null() } else { nodes.as_ptr() }
}

impl Drop for CudaGraphBuilder {
    fn drop(&mut self) {
        // SAFETY: it is not used again, and an executable does not need the graph that it was made from.
        _ = unsafe { result::graph::destroy(self.handle) };
    }
}

/// An instantiated graph. The kernels and the memory that it names must outlive its launches.
pub struct ExecutableGraph(sys::CUgraphExec);

impl ExecutableGraph {
    pub fn launch(&self, stream: &Stream) -> RunResult<()> {
        // SAFETY: both are alive, and kernels touch only device memory.
        Ok(unsafe { result::graph::launch(self.0, stream.0) }?)
    }
}

impl Drop for ExecutableGraph {
    fn drop(&mut self) {
        // SAFETY: it is not used again, and the driver lets a launch finish.
        _ = unsafe { result::graph::exec_destroy(self.0) };
    }
}
