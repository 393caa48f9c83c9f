//! Launches the GEMM of `gemm.cu`: chooses its tile size and its split along k (split-K) by a cost model.

use super::gemm::Gemm;
use super::launch::{GpuTarget, Launch};
use super::queue::{LaunchQueue, WARP};
use super::sources::KernelFile;
use crate::spec::Precision;

/// The step along k, as in `gemm.cu`.
const DEPTH: usize = 32;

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
            lines if gemm.along_k()[side] => lines * (DEPTH + 4),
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
        let (vectors, steps) =
            (gemm.vectors().map(|vector| vector.min(4)), gemm.k.div_ceil(DEPTH).div_ceil(splits) as f64);
        let copies = (self.block[0] / vectors[0] + self.block[1] / vectors[1]) as f64 * DEPTH as f64;
        let [per_fragment, per_register] = if target.precision == Precision::Tf32 { [36.0, 6.0] } else { [70.0, 12.0] };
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
    pub(super) fn gemm_f32(&mut self, gemm: &Gemm) {
        let target = self.target;
        let fitting = TILES.into_iter().filter(|tile| tile.stages(gemm, target) >= 2).collect();
        let (tile, splits) = gemm.cheapest(fitting, DEPTH, target, |tile, splits| tile.cost(gemm, splits, target));

        let GemmTile { block: [rows, columns], warp: [warp_rows, warp_columns] } = tile;
        let ([of_a, of_b, of_c], stages) = (gemm.vectors().map(|vector| vector.min(4)), tile.stages(gemm, target));
        let shape =
            format!("{rows}, {columns}, {warp_rows}, {warp_columns}, {stages}, {of_a}, {of_b}, {}", of_c.min(2));
        self.split_gemm(gemm, splits, |args, relu| Launch {
            file: KernelFile::Gemm,
            function: format!("gemm<{}, {shape}, {relu}>", gemm.problem_name()),
            definition: String::new(),
            args,
            blocks: tile.blocks(gemm) * splits,
            threads: tile.threads(),
            resident: tile.resident(gemm, target),
            shared_bytes: stages * tile.stage_bytes(gemm),
        });
    }
}
