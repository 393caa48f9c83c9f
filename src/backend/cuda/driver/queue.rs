//! Queues kernel launches, and derives their grids and scratch memory from the shapes, never from timings.

use super::cublas::LibraryCall;
use super::launch::{Arg, GpuTarget, Kernel, Launch};
use super::slice::{Base, DeviceSlice};
use super::sources::KernelFile;

/// The threads of a block and of a warp, as in `prelude.cu`.
pub const THREADS: usize = 256;
pub const WARP: usize = 32;
/// Unless a launch says otherwise, this many of its blocks fit on a multiprocessor together.
pub const RESIDENT: usize = 2;

/// Scratch memory is taken from several lanes in turn, so that sharing it does not keep launches from running together.
/// What is too long for them has one more lane to itself.
pub(super) const LANES: usize = 4;
pub(super) const LANE_LEN: usize = 4 << 20;
/// Each lane starts with this many words for `ColumnSplit::counters`.
const COUNTERS: usize = 4096;

/// One node of a CUDA graph.
pub enum GraphNode {
    Kernel(Launch),
    Library(Box<LibraryCall>),
}

impl GraphNode {
    pub fn args(&self) -> &[Arg] {
        match self {
            GraphNode::Kernel(launch) => &launch.args,
            GraphNode::Library(call) => &call.args,
        }
    }
}

/// The launches of one CUDA graph, in order.
pub struct LaunchQueue {
    pub target: GpuTarget,
    pub(super) nodes: Vec<GraphNode>,
    /// The length of each lane.
    pub(super) scratch: [usize; LANES + 1],
    pub(super) variables: usize,
    turn: usize,
}

impl LaunchQueue {
    pub fn new(target: GpuTarget) -> Self {
        Self { target, nodes: Vec::new(), scratch: [0; LANES + 1], variables: 0, turn: 0 }
    }

    pub fn kernels(&self) -> Vec<Kernel> {
        let kernel = |node: &GraphNode| match node {
            GraphNode::Kernel(launch) => Some(launch.kernel(self.target)),
            GraphNode::Library(_) => None,
        };
        self.nodes.iter().filter_map(kernel).collect()
    }

    pub fn calls_the_library(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node, GraphNode::Library(_)))
    }

    /// Takes scratch memory, which holds what is written to it until [`LANES`] more have been taken.
    pub fn scratch(&mut self, len: usize) -> DeviceSlice {
        self.turn += 1;
        let lane = if len > LANE_LEN { LANES } else { self.turn % LANES };
        self.scratch[lane] = self.scratch[lane].max(COUNTERS + len);
        DeviceSlice::new(Base::Scratch(lane), COUNTERS + len).skip(COUNTERS)
    }

    /// Runs `work` and releases the scratch memory that it took, so that what was taken before stays valid.
    pub fn with_temporary_scratch(&mut self, work: impl FnOnce(&mut Self)) {
        let turn = self.turn;
        work(self);
        self.turn = turn;
    }

    /// Reserves the next `pairs` pairs of words among those that are uploaded for each replay.
    pub fn variable(&mut self, pairs: usize) -> DeviceSlice {
        self.variables += 2 * pairs;
        DeviceSlice::new(Base::Variables, self.variables).skip(self.variables - 2 * pairs)
    }

    /// Launches so many `blocks` of [`THREADS`].
    pub fn launch(&mut self, file: KernelFile, function: String, args: Vec<Arg>, blocks: usize) -> &mut Launch {
        let definition = String::new();
        self.push(Launch {
            file,
            function,
            definition,
            args,
            blocks,
            threads: THREADS,
            resident: RESIDENT,
            shared_bytes: 0,
        })
    }

    pub(super) fn push(&mut self, launch: Launch) -> &mut Launch {
        let GraphNode::Kernel(launch) = self.nodes.push_mut(GraphNode::Kernel(launch)) else { unreachable!() };
        launch
    }

    /// Gives the last launch the source of its function.
    pub fn define_last(&mut self, definition: String) {
        let Some(GraphNode::Kernel(launch)) = self.nodes.last_mut() else { unreachable!("a kernel was just launched") };
        launch.definition = definition;
    }

    /// Launches a kernel that calls `each<per_thread>`. `count` is its last argument.
    pub fn each_of(&mut self, per_thread: usize, file: KernelFile, function: &str, mut args: Vec<Arg>, count: usize) {
        args.push(Arg::Int(count));
        self.launch(file, function.into(), args, count.div_ceil(per_thread * THREADS));
    }

    pub fn each(&mut self, file: KernelFile, function: &str, args: Vec<Arg>, count: usize) {
        self.each_of(4, file, function, args, count);
    }

    /// Launches a kernel with a `RowTeam` for each row. The team size is its first template argument; `rows` goes last.
    pub fn rows(
        &mut self,
        file: KernelFile,
        name: &str,
        template: &str,
        mut args: Vec<Arg>,
        [rows, width]: [usize; 2],
    ) -> &mut Launch {
        let lanes = Self::team_size(rows, width);
        args.push(Arg::Int(rows));
        self.launch(file, format!("{name}<{lanes}, {template}>"), args, rows.div_ceil(THREADS / lanes))
    }

    /// The threads that share each of so many `rows`.
    pub fn team_size(rows: usize, width: usize) -> usize {
        if width > 1024 || (width > THREADS && rows < 1024) { THREADS } else { WARP }
    }

    /// Launches a kernel with a `ColumnWalk`, whose first three template arguments are that's. `rows` goes last.
    pub fn walk(&mut self, name: &str, more: &str, mut args: Vec<Arg>, pack: usize, [rows, width]: [usize; 2]) {
        let packs = width / pack;
        let turns = if rows * packs >= 16 * THREADS * self.target.multiprocessors { 4 } else { 1 };
        args.push(Arg::Int(rows));
        let blocks = (rows.div_ceil(turns) * packs).div_ceil(THREADS);
        self.launch(KernelFile::BatchNorm, format!("{name}<{pack}, {turns}, {width}{more}>"), args, blocks);
    }

    /// Launches a kernel that calls `down_columns` with `terms` sums. The strip's width is its first template argument,
    /// and the `ColumnSplit` its first argument.
    pub fn columns(
        &mut self,
        file: KernelFile,
        name: &str,
        template: &str,
        args: Vec<Arg>,
        shape: [usize; 3],
        terms: usize,
    ) {
        let [sets, rows, width] = shape;
        // A thread sums a few rows at least, and more of a block's threads go across if there are not enough.
        let strip = width.next_power_of_two().min((THREADS / (rows / 8).next_power_of_two().min(8)).max(WARP));
        let strips = sets * width.div_ceil(strip);
        let chunks = (rows / (8 * THREADS / strip))
            .min((4 * self.target.multiprocessors).min(COUNTERS) / strips)
            .min(32 * THREADS / strip)
            .min(LANE_LEN / (sets * terms * width))
            .max(1);
        let scratch = (chunks > 1).then(|| self.scratch(sets * chunks * terms * width));
        let scratch = scratch.map_or([Arg::Absent, Arg::Absent], |partial| {
            [DeviceSlice::new(partial.base, COUNTERS), partial].map(Arg::Out)
        });
        let cut = Arg::fields([[Arg::Int(rows), Arg::Int(chunks)], scratch].concat());
        let comma = if template.is_empty() { "" } else { ", " };
        self.launch(file, format!("{name}<{strip}{comma}{template}>"), [vec![cut], args].concat(), strips * chunks);
    }
}
