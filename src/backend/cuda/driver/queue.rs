//! Queues kernel launches, and derives their grids and scratch memory from the shapes, never from timings.

use super::launch::{Arg, Base, DeviceSlice, GpuTarget, Kernel, KernelFile, Launch};

/// The threads of a block and of a warp, as in `prelude.cu`.
const THREADS: usize = 256;
pub(super) const WARP: usize = 32;

/// Scratch memory is taken from several lanes in turn, so that sharing it does not keep launches from running together.
/// What is too long for them has one more lane to itself.
pub(super) const LANES: usize = 4;
pub(super) const LANE_LEN: usize = 4 << 20;
/// Each lane starts with this many words for `ColumnSplit::counters`.
const COUNTERS: usize = 4096;

/// The launches of one CUDA graph, in order.
pub struct LaunchQueue {
    pub(super) target: GpuTarget,
    pub(super) launches: Vec<Launch>,
    /// The length of each lane.
    pub(super) scratch: [usize; LANES + 1],
    pub(super) variables: usize,
    turn: usize,
}

impl LaunchQueue {
    pub fn new(target: GpuTarget) -> Self {
        Self { target, launches: Vec::new(), scratch: [0; LANES + 1], variables: 0, turn: 0 }
    }

    pub fn kernels(&self) -> Vec<Kernel> {
        self.launches.iter().map(|launch| launch.kernel(self.target)).collect()
    }

    /// Takes scratch memory, which holds what is written to it until [`LANES`] more have been taken.
    pub fn scratch(&mut self, len: usize) -> DeviceSlice {
        self.turn += 1;
        let lane = if len > LANE_LEN { LANES } else { self.turn % LANES };
        self.scratch[lane] = self.scratch[lane].max(COUNTERS + len);
        DeviceSlice { base: Base::Scratch(lane), offset: COUNTERS, len }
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
        DeviceSlice { base: Base::Variables, offset: self.variables - 2 * pairs, len: 2 * pairs }
    }

    fn push(&mut self, file: KernelFile, function: String, args: Vec<Arg>, blocks: usize) {
        self.launches.push(Launch {
            file,
            function,
            definition: String::new(),
            args,
            blocks,
            threads: THREADS,
            resident: 2,
            shared_bytes: 0,
        });
    }

    /// Gives the last launch the source of its function.
    pub fn define_last(&mut self, definition: String) {
        self.launches.last_mut().expect("a kernel was just launched").definition = definition;
    }

    /// Launches a kernel that calls `each<per_thread>`. `count` is its last argument.
    pub fn each_of(&mut self, per_thread: usize, file: KernelFile, function: &str, mut args: Vec<Arg>, count: usize) {
        args.push(Arg::Int(count));
        self.push(file, function.into(), args, count.div_ceil(per_thread * THREADS));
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
    ) {
        let lanes = if width > 1024 || (width > THREADS && rows < 1024) { THREADS } else { WARP };
        args.push(Arg::Int(rows));
        self.push(file, format!("{name}<{lanes}, {template}>"), args, rows.div_ceil(THREADS / lanes));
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
            [DeviceSlice { offset: 0, len: COUNTERS, ..partial }, partial].map(Arg::Out)
        });
        let cut = Arg::fields([[Arg::Int(rows), Arg::Int(chunks)], scratch].concat());
        let comma = if template.is_empty() { "" } else { ", " };
        self.push(file, format!("{name}<{strip}{comma}{template}>"), [vec![cut], args].concat(), strips * chunks);
    }
}
