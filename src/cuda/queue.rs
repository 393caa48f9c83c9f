//! Launches in order, with the grids and the scratch memory that they need. All of it follows from shapes by rule.

use super::launch::{Arg, Base, File, Kernel, Launch, Span};

/// As in `prelude.cu`.
const THREADS: usize = 256;
pub(super) const WARP: usize = 32;

/// Scratch memory is taken from several lanes in turn, so that sharing it does not keep launches from running together.
/// What is too long for them has one more lane to itself.
pub(super) const LANES: usize = 4;
pub(super) const LANE_LEN: usize = 4 << 20;
/// At the start of each lane, for `Cut::counters`.
const COUNTERS: usize = 4096;

/// What the choice of kernels depends on.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub multiprocessors: usize,
    /// The most that a block can have.
    pub shared_bytes: usize,
    /// Whether to use tensor cores and asynchronous copies.
    pub ampere: bool,
    pub bf16: bool,
}

pub struct Queue {
    pub(super) target: Target,
    pub(super) launches: Vec<Launch>,
    /// The length of each lane.
    pub(super) scratch: [usize; LANES + 1],
    pub(super) variables: usize,
    turn: usize,
}

impl Queue {
    pub fn new(target: Target) -> Self {
        Self { target, launches: Vec::new(), scratch: [0; LANES + 1], variables: 0, turn: 0 }
    }

    /// One for each launch.
    pub fn kernels(&self) -> Vec<Kernel> {
        self.launches.iter().map(|launch| launch.kernel(self.target)).collect()
    }

    /// It holds what is written to it until [`LANES`] more have been taken.
    pub fn scratch(&mut self, len: usize) -> Span {
        self.turn += 1;
        let lane = if len > LANE_LEN { LANES } else { self.turn % LANES };
        self.scratch[lane] = self.scratch[lane].max(COUNTERS + len);
        Span { base: Base::Scratch(lane), offset: COUNTERS, len }
    }

    /// Takes `work` and forgets the scratch memory that it took, so that what was taken before stays whole.
    pub fn briefly(&mut self, work: impl FnOnce(&mut Self)) {
        let turn = self.turn;
        work(self);
        self.turn = turn;
    }

    /// The next `pairs` pairs of words among those that each replay is given.
    pub fn variable(&mut self, pairs: usize) -> Span {
        self.variables += 2 * pairs;
        Span { base: Base::Variables, offset: self.variables - 2 * pairs, len: 2 * pairs }
    }

    fn push(&mut self, file: File, function: String, args: Vec<Arg>, blocks: usize) {
        self.launches.push(Launch { file, function, args, blocks, threads: THREADS, resident: 2, shared_bytes: 0 });
    }

    /// For a kernel that calls `each<per_thread>`. `count` is its last argument.
    pub fn each_of(&mut self, per_thread: usize, file: File, function: &str, mut args: Vec<Arg>, count: usize) {
        args.push(Arg::Int(count));
        self.push(file, function.into(), args, count.div_ceil(per_thread * THREADS));
    }

    pub fn each(&mut self, file: File, function: &str, args: Vec<Arg>, count: usize) {
        self.each_of(4, file, function, args, count);
    }

    /// For a kernel with a `Team` for each row. The team's size is its first template argument, and `rows` its last
    /// argument.
    pub fn rows(&mut self, file: File, name: &str, template: &str, mut args: Vec<Arg>, [rows, width]: [usize; 2]) {
        let lanes = if width > 1024 || (width > THREADS && rows < 1024) { THREADS } else { WARP };
        args.push(Arg::Int(rows));
        self.push(file, format!("{name}<{lanes}, {template}>"), args, rows.div_ceil(THREADS / lanes));
    }

    /// For a kernel that calls `down_columns` with `terms` sums. The strip is its first template argument, and the `Cut`
    /// its first argument.
    pub fn columns(&mut self, file: File, name: &str, template: &str, args: Vec<Arg>, shape: [usize; 3], terms: usize) {
        let [sets, rows, width] = shape;
        // A thread sums a few rows at least, and more of a block's threads go across if there are not enough.
        let strip = width.next_power_of_two().min((THREADS / (rows / 8).next_power_of_two().min(8)).max(WARP));
        let strips = sets * width.div_ceil(strip);
        let chunks = (rows / (8 * THREADS / strip))
            .min((4 * self.target.multiprocessors).min(COUNTERS) / strips)
            .min(32 * THREADS / strip)
            .min(LANE_LEN / (sets * terms * width))
            .max(1);
        let room = (chunks > 1).then(|| self.scratch(sets * chunks * terms * width));
        let room = room.map_or([Arg::Absent, Arg::Absent], |partial| {
            [Span { offset: 0, len: COUNTERS, ..partial }, partial].map(Arg::Out)
        });
        let cut = Arg::Fields([[Arg::Int(rows), Arg::Int(chunks)], room].concat());
        let comma = if template.is_empty() { "" } else { ", " };
        self.push(file, format!("{name}<{strip}{comma}{template}>"), [vec![cut], args].concat(), strips * chunks);
    }
}
