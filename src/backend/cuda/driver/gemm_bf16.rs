//! Launches the GEMM of `gemm_bf16.cu`: chooses its tile size and its split along k by a cost model.

use super::epilogue::{NormSums, Statistics};
use super::gemm::Gemm;
use super::launch::Arg::{self, Absent, In, Int, Out};
use super::launch::{GpuTarget, Launch, TensorCores};
use super::queue::LaunchQueue;
use super::slice::DeviceSlice;
use super::sources::KernelFile;
use crate::ir::program::ElementFormat;

/// The step along k, as in `gemm_bf16.cu`.
const DEPTH: usize = 64;

/// The rows and columns of C that a block computes, and the steps that it has in shared memory at once.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Bf16Tile {
    rows: usize,
    columns: usize,
    stages: usize,
    /// The steps whose products may still be under way when the next start.
    lag: usize,
}

const fn tile(rows: usize, columns: usize, stages: usize, lag: usize) -> Bf16Tile {
    Bf16Tile { rows, columns, stages, lag }
}

const TILES: [Bf16Tile; 9] = [
    tile(128, 256, 4, 1),
    tile(128, 128, 3, 0),
    tile(128, 64, 3, 0),
    tile(64, 128, 3, 0),
    tile(64, 64, 3, 0),
    tile(128, 32, 3, 0),
    tile(64, 32, 4, 0),
    tile(128, 16, 3, 0),
    tile(64, 16, 4, 0),
];

impl Bf16Tile {
    fn threads(self) -> usize {
        2 * self.rows
    }

    /// The stages, or the `StagedSums` that take their place.
    fn shared_bytes(self, gemm: &Gemm) -> usize {
        let lines_of_b = if gemm.along_k()[1] { self.columns } else { self.columns.max(64) };
        (self.stages * (self.rows + lines_of_b) * DEPTH * 2).max(self.rows * (self.columns + 20) * size_of::<f32>())
    }

    /// How many blocks fit on a multiprocessor together, by their shared memory and their registers.
    fn resident(self, gemm: &Gemm, target: GpuTarget) -> usize {
        let [a, b] = [0, 1].map(|side| if gemm.is_copied(side) { 0 } else { [self.rows, self.columns][side] });
        let registers =
            (self.columns / 2 + (a + b) * DEPTH / self.threads() + 48).max(if gemm.sums.is_some() { 128 } else { 80 });
        let by_memory = (target.shared_bytes + 1024) / (self.shared_bytes(gemm) + 1024);
        by_memory.min((1 << 16) / (registers * self.threads())).max(1)
    }

    fn blocks(self, gemm: &Gemm) -> usize {
        gemm.batches * gemm.m.div_ceil(self.rows) * gemm.n.div_ceil(self.columns)
    }

    /// Estimates the cycles. The constants were fitted to the times of all tiles on an H100, for the matmuls of ResNet-50,
    /// AlexNet and a small ViT.
    fn cost(self, gemm: &Gemm, splits: usize, target: GpuTarget) -> f64 {
        let (area, steps) = ((self.rows * self.columns) as f64, gemm.k.div_ceil(DEPTH).div_ceil(splits) as f64);
        let by_warpgroup = target.tensor_cores == TensorCores::Hopper && self.columns >= 64;
        let multiplying = area * DEPTH as f64 / if by_warpgroup { 2048.0 } else { 900.0 };
        let fetching = |side: usize, lines: usize| {
            let for_a_vector = if gemm.is_copied(side) { 0.13 } else { 0.73 };
            (lines * DEPTH) as f64 * for_a_vector / gemm.vectors()[side].min(4) as f64
        };
        let step = multiplying.max(fetching(0, self.rows) + fetching(1, self.columns));
        let storing = 0.0037 * area * if splits > 1 { 32 } else { gemm.epilogue_bits() } as f64;

        // Blocks that are resident together take turns at the work, but wait for memory at the same time.
        let in_turn = (self.blocks(gemm) * splits).div_ceil(target.multiprocessors);
        let waves = in_turn.div_ceil(self.resident(gemm, target));
        let latency = if gemm.is_copied(0) && gemm.is_copied(1) { 520.0 } else { 1120.0 };
        let waiting = 2700.0 + latency * steps + 1.5 * storing;
        let joining = match splits {
            1 => 0.0,
            _ => {
                let partial = (splits * gemm.batches * gemm.m * gemm.n) as f64 / target.multiprocessors as f64;
                3550.0 + 0.35 * partial + if gemm.sums.is_some() { 5000.0 } else { 0.0 }
            }
        };
        in_turn as f64 * (steps * step + storing) + waves as f64 * waiting + joining
    }
}

impl Gemm {
    /// The bits that its epilogue reads and writes for each result.
    fn epilogue_bits(&self) -> usize {
        let normalized = if let Some(NormSums::AffineGradient { x, .. }) = self.sums { Some(x) } else { None };
        self.epilogue.tensors().chain([self.operands()[2].0]).chain(normalized).map(|own| own.format.bits()).sum()
    }

    /// Whether A or B goes to shared memory asynchronously, and not through registers.
    fn is_copied(&self, side: usize) -> bool {
        self.operands()[side].0.format == ElementFormat::Bf16 && self.vectors()[side] > 1
    }
}

impl LaunchQueue {
    pub(super) fn gemm_bf16(&mut self, gemm: &Gemm) -> Option<NormSums> {
        let target = self.target;
        let fitting = TILES.into_iter().filter(|tile| tile.shared_bytes(gemm) <= target.shared_bytes).collect();
        let (tile, splits) = gemm.cheapest(fitting, DEPTH, target, |tile, splits| tile.cost(gemm, splits, target));
        let (Bf16Tile { rows, columns, stages, lag }, [of_a, of_b, of_c]) = (tile, gemm.vectors());
        let can_sum = |sums: &NormSums| {
            splits == 1 && of_c == 8 && (gemm.batches == 1 || matches!(sums, NormSums::AffineGradient { .. }))
        };
        let (sums, tiles) = (gemm.sums.filter(can_sum), gemm.batches * gemm.m.div_ceil(rows));
        let partial = sums.map(|_| self.scratch(2 * tiles * gemm.n));
        let is_wide = splits > 1 || gemm.operands()[2].0.format == ElementFormat::F32;
        let pack = if is_wide && sums.is_none() { of_c.min(4) } else { of_c };
        let mut wanted = vec![partial.map_or(Absent, Out)];
        if let Some(NormSums::AffineGradient { x, moments: [mean, _], .. }) = sums {
            wanted.extend([In(x), In(mean)]);
        }
        let (shape, resident) = (format!("{rows}, {columns}, {stages}, {lag}"), tile.resident(gemm, self.target));
        self.split_gemm(gemm, splits, |args, relu| Launch {
            file: KernelFile::GemmBf16,
            function: format!("gemm_bf16<{}, {shape}, {of_a}, {of_b}, {pack}, {relu}>", gemm.problem_name()),
            definition: String::new(),
            args: [args, vec![Arg::fields(wanted)]].concat(),
            blocks: tile.blocks(gemm) * splits,
            threads: tile.threads(),
            resident,
            shared_bytes: tile.shared_bytes(gemm),
        });
        let Some((sums, partial)) = sums.zip(partial) else { return gemm.sums };
        self.pool_sums(sums, partial, [gemm.m, rows]);
        None
    }

    /// Pools the sums that each tile of so many of the rows has left in `partial`.
    fn pool_sums(&mut self, sums: NormSums, partial: DeviceSlice, [rows, tile_rows]: [usize; 2]) {
        match sums {
            NormSums::Moments([mean, variance]) => {
                let args = vec![In(partial), Out(mean), Out(variance), Int(mean.len), Int(rows), Int(tile_rows)];
                self.columns(
                    KernelFile::BatchNorm,
                    "pool_moments",
                    "",
                    args,
                    [1, partial.len / 2 / mean.len, mean.len],
                    2,
                );
            }
            NormSums::AffineGradient { moments: [_, variance], eps, gradients, .. } => {
                self.pool_affine_gradient(partial, Some(Statistics::Moments { mean: None, variance, eps }), gradients)
            }
        }
    }

    pub fn pool_affine_gradient(
        &mut self,
        partial: DeviceSlice,
        stats: Option<Statistics>,
        gradients: [DeviceSlice; 2],
    ) {
        let (stats, width) = (stats.map_or(Arg::fields(Vec::new()), Statistics::arg), gradients[0].len);
        let args = vec![In(partial), stats, Out(gradients[0]), Out(gradients[1]), Int(width)];
        self.columns(KernelFile::BatchNorm, "pool_affine_gradient", "", args, [1, partial.len / 2 / width, width], 2);
    }
}
