//! Launches a GEMM on CUDA: chooses its tile size and its split along k (split-K) by a cost model.

use super::launch::{Arg, DeviceSlice, GpuTarget, KernelFile, Launch};
use super::queue::{LANE_LEN, LaunchQueue, WARP};

/// The step along k, as in `gemm.cu`.
const DEPTH: usize = 32;

/// A batched matmul: `batches` times `C = A · B`, where A is `m` × `k` and B is `k` × `n`.
#[derive(Clone)]
pub struct Gemm {
    /// The struct of `gemm.cu` that locates the operands' elements, and its fields.
    pub problem: (String, Vec<Arg>),
    /// Whether neighbours along k are neighbours in memory, in A and in B.
    pub along_k: [bool; 2],
    /// A, B and C, each with a length such that its runs of neighbours start and end on multiples of it.
    pub operands: [(DeviceSlice, usize); 3],
    pub bias: Option<DeviceSlice>,
    pub relu: bool,
    pub epilogue: Arg,
    pub batches: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

/// A strided view of device memory, as one matrix for each head of each sample.
#[derive(Clone, Copy)]
pub struct DeviceMatrix {
    span: DeviceSlice,
    /// The rows and the columns as they are stored, before any transposition.
    size: [usize; 2],
    /// The floats from one row, one sample and one head to the next.
    strides: [usize; 3],
    is_transposed: bool,
}

impl DeviceMatrix {
    /// Views all of `span` as rows of `width`.
    pub fn new(span: DeviceSlice, width: usize) -> Self {
        Self::within(span, [span.len / width, width], [width, 0, 0])
    }

    pub fn within(span: DeviceSlice, size: [usize; 2], strides: [usize; 3]) -> Self {
        Self { span, size, strides, is_transposed: false }
    }

    pub fn transpose(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }
}

impl Gemm {
    /// A matmul without a bias, a ReLU or an epilogue.
    pub fn new(
        problem: (String, Vec<Arg>),
        along_k: [bool; 2],
        operands: [(DeviceSlice, usize); 3],
        batches: usize,
        [m, n, k]: [usize; 3],
    ) -> Self {
        Self { problem, along_k, operands, bias: None, relu: false, epilogue: Arg::no_epilogue(), batches, m, n, k }
    }

    pub fn of(a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix) -> Self {
        Self::of_heads([1, 1], a, b, c)
    }

    pub fn of_heads([samples, heads]: [usize; 2], a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix) -> Self {
        let (along_k, [m, n]) = ([!a.is_transposed, b.is_transposed], c.size);
        let strides = [a, b, c].map(|matrix| Arg::fields(matrix.strides.map(Arg::Int).into()));
        // Only the lowest set bit of a run's length counts.
        let run = |matrix: DeviceMatrix| {
            (matrix.span, matrix.strides.iter().fold(matrix.size[1], |bits, stride| bits | stride))
        };
        let problem = (format!("Strided<{}, {}>", along_k[0], along_k[1]), [&[Arg::Int(heads)][..], &strides].concat());
        Self::new(problem, along_k, [a, b, c].map(run), samples * heads, [m, n, a.size[usize::from(along_k[0])]])
    }

    /// How many elements of A, B and C one vector instruction can move.
    fn vectors(&self) -> [usize; 3] {
        self.operands.map(|(span, run)| 1 << (run | span.offset | 4).trailing_zeros())
    }
}

/// The rows and columns of C that a block and each of its warps compute.
#[derive(Clone, Copy, Debug)]
struct GemmTile {
    block: [usize; 2],
    warp: [usize; 2],
}

const TILES: [GemmTile; 10] = [
    GemmTile { block: [128, 128], warp: [64, 32] },
    GemmTile { block: [128, 64], warp: [64, 32] },
    GemmTile { block: [64, 64], warp: [32, 32] },
    GemmTile { block: [128, 32], warp: [32, 32] },
    GemmTile { block: [32, 128], warp: [32, 32] },
    GemmTile { block: [64, 32], warp: [32, 16] },
    GemmTile { block: [32, 64], warp: [32, 16] },
    GemmTile { block: [128, 16], warp: [32, 16] },
    GemmTile { block: [64, 16], warp: [16, 16] },
    GemmTile { block: [32, 32], warp: [16, 16] },
];

impl GemmTile {
    fn threads(self) -> usize {
        self.block[0] / self.warp[0] * (self.block[1] / self.warp[1]) * WARP
    }

    /// The shared memory of one pipeline stage, which holds a `Panel` of A and one of B.
    fn stage_bytes(self, gemm: &Gemm) -> usize {
        let panel = |side: usize| match self.block[side] {
            lines if gemm.along_k[side] => lines * (DEPTH + 4),
            lines => DEPTH * (lines + 8),
        };
        (panel(0) + panel(1)) * size_of::<f32>()
    }

    /// The pipeline stages that fit in shared memory. A tile with fewer than two cannot be run.
    fn stages(self, gemm: &Gemm, target: GpuTarget) -> usize {
        (target.shared_bytes / self.stage_bytes(gemm)).min(3)
    }

    /// How many blocks fit on a multiprocessor together, by their shared memory and their registers.
    fn resident(self, gemm: &Gemm, target: GpuTarget) -> usize {
        let registers = match self.warp[0] * self.warp[1] {
            ..1024 => 128,
            1024 => 168,
            _ => 256,
        };
        let by_memory = target.shared_bytes / (self.stages(gemm, target) * self.stage_bytes(gemm) + 1024);
        by_memory.clamp(1, (1 << 16) / (registers * self.threads()))
    }

    fn blocks(self, gemm: &Gemm) -> usize {
        gemm.batches * gemm.m.div_ceil(self.block[0]) * gemm.n.div_ceil(self.block[1])
    }

    /// Estimates the cycles roughly, from counts of instructions.
    fn cost(self, gemm: &Gemm, splits: usize, target: GpuTarget) -> f64 {
        let [down, across] = [self.warp[0] / 16, self.warp[1] / 8].map(|fragments| fragments as f64);
        let (vectors, steps) = (gemm.vectors(), gemm.k.div_ceil(DEPTH).div_ceil(splits) as f64);
        let copies = (self.block[0] / vectors[0] + self.block[1] / vectors[1]) as f64 * DEPTH as f64;
        let [per_fragment, per_register] = if target.bf16 { [14.0, 10.0] } else { [70.0, 12.0] };
        let step = per_fragment * down * across + per_register * (4.0 * down + 2.0 * across);
        let step = step + 12.0 * copies / self.threads() as f64;

        let in_turn = (self.blocks(gemm) * splits).div_ceil(target.multiprocessors);
        let waves = in_turn.div_ceil(self.resident(gemm, target)) as f64;
        let busy = (in_turn * self.threads() / (4 * WARP)) as f64 * (steps * step + 40.0 * down * across);
        let joining = (splits * gemm.batches * gemm.m * gemm.n) as f64 / (2.0 * target.multiprocessors as f64);
        busy + waves * (1500.0 + 300.0 * steps) + if splits > 1 { 4000.0 + joining } else { 0.0 }
    }
}

impl LaunchQueue {
    pub fn gemm(&mut self, gemm: Gemm) {
        let (target, steps) = (self.target, gemm.k.div_ceil(DEPTH));
        let most = steps.min(LANE_LEN / (gemm.batches * gemm.m * gemm.n)).clamp(1, 4 * target.multiprocessors);
        let tiles = TILES.into_iter().filter(|tile| tile.stages(&gemm, target) >= 2);
        let choices = tiles.flat_map(|tile| (1..=most).map(move |splits| (tile, splits)));
        let cost = |&(tile, splits): &(GemmTile, usize)| tile.cost(&gemm, splits, target) as u64;
        let (tile, splits) = choices.min_by_key(cost).expect("the smallest tiles fit on any GPU");

        let Gemm { problem: (problem, fields), operands: [(a, _), (b, _), (c, _)], relu, batches, m, n, k, .. } = &gemm;
        let partial = (splits > 1).then(|| self.scratch(splits * batches * m * n));
        let args = |operands: [Arg; 2], finishes: bool| {
            let results = match finishes {
                true => [Arg::optional(gemm.bias.as_ref()), Arg::Out(*c)],
                false => [Arg::Absent, Arg::Absent],
            };
            let sizes = [*m, *n, *k, *batches, splits].map(Arg::Int);
            let gemm_args = [&operands[..], &results, &[partial.map_or(Arg::Absent, Arg::Out)], &sizes].concat();
            let epilogue = if finishes { gemm.epilogue.clone() } else { Arg::no_epilogue() };
            vec![Arg::fields(gemm_args), Arg::fields(fields.clone()), epilogue]
        };

        let GemmTile { block: [rows, columns], warp: [warp_rows, warp_columns] } = tile;
        let ([of_a, of_b, of_c], stages) = (gemm.vectors(), tile.stages(&gemm, target));
        let (file, is_split) = (KernelFile::Gemm, splits > 1);
        self.launches.push(Launch {
            file,
            function: format!(
                "gemm<{problem}, {rows}, {columns}, {warp_rows}, {warp_columns}, {stages}, {of_a}, {of_b}, {}, {is_split}, {}>",
                of_c > 1,
                *relu && !is_split,
            ),
            definition: String::new(),
            args: args([Arg::In(*a), Arg::In(*b)], !is_split),
            blocks: tile.blocks(&gemm) * splits,
            threads: tile.threads(),
            resident: tile.resident(&gemm, target),
            shared_bytes: stages * tile.stage_bytes(&gemm),
        });
        if is_split {
            let (template, args) = (format!("{problem}, {relu}"), args([Arg::Absent, Arg::Absent], true));
            self.columns(file, "join_splits", &template, args, [1, splits, batches * m * n], 1);
        }
    }
}
