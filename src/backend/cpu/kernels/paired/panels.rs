//! The right operand of paired products: packed once for all threads, with each column scaled in each block of the depth.

use std::arch::x86_64::*;
use std::ops::Range;

use super::scaling::{Magnitudes, lanes, load};
use super::tile::{MOST_STEPS, PANEL, STEPS};
use crate::backend::cpu::kernels::micro_kernel::even_part;
use crate::backend::cpu::kernels::pack::{Packing, pack};
use crate::backend::cpu::kernels::{Cpu, Disjoint, Matrix, Scratch, Simd, bf16};

/// After its steps, a panel has a row of units and a row of corrections. Those are NaN if it must be multiplied plainly.
const FOOTER: usize = 2;
/// One task packs at most this many panels of one block.
const MOST_PANELS: usize = 8;

/// A packed matrix. Every block of its depth is zero-padded to the same number of steps.
pub struct ScaledPanels {
    floats: Scratch,
    pub depth: usize,
    pub columns: usize,
    pub steps: usize,
}

impl ScaledPanels {
    pub fn new(cpu: &Cpu, matrix: Matrix) -> Self {
        let (depth, columns, steps) = (matrix.rows, matrix.columns, even_part(matrix.rows, MOST_STEPS, STEPS));
        let (blocks, padded, height) = (depth.div_ceil(steps), columns.next_multiple_of(PANEL), steps + FOOTER);
        let group = (blocks * padded / PANEL).div_ceil(cpu.threads()).min(MOST_PANELS) * PANEL;
        let (groups, mut floats) = (columns.div_ceil(group), Scratch::new(blocks * padded * height));
        let to = Disjoint::new(&mut floats);
        cpu.tasks(blocks * groups, |task| {
            let (block, first) = (task / groups, task % groups * group);
            let from = matrix.block(block * steps..depth.min((block + 1) * steps), first..columns.min(first + group));
            let start = (block * padded + first) * height;
            // SAFETY: each task has a group of its own, and only a CPU with AVX2 pairs products.
            unsafe {
                let panels = to.slice(start..start + from.columns.next_multiple_of(PANEL) * height);
                pack_padded(cpu.simd, from, steps, panels);
                panels.chunks_exact_mut(PANEL * height).for_each(|panel| scale(cpu.simd, steps, panel));
            }
        });
        Self { floats, depth, columns, steps }
    }

    pub fn blocks(&self) -> usize {
        self.depth.div_ceil(self.steps)
    }

    /// The part of the depth that a block covers.
    pub fn depth_of(&self, block: usize) -> Range<usize> {
        block * self.steps..self.depth.min((block + 1) * self.steps)
    }

    /// Returns the panel that starts at this `column`, and whether it may be paired.
    pub fn panel(&self, block: usize, column: usize) -> (&[f32], bool) {
        let height = self.steps + FOOTER;
        let panel = &self.floats[(block * self.columns.next_multiple_of(PANEL) + column) * height..][..PANEL * height];
        (panel, !panel[PANEL * height - 1].is_nan())
    }
}

/// Packs whole panels of this many `steps`, with zeros where `from` has no row or no column.
fn pack_padded(simd: Simd, from: Matrix, steps: usize, panels: &mut [f32]) {
    let (whole, height) = (from.columns / PANEL * PANEL, steps + FOOTER);
    if whole > 0 {
        pack(simd, from.block(0..from.rows, 0..whole), panels, Packing::new(simd, height, whole), 0);
    }
    let last = &mut panels[whole * height..];
    last.fill(0.0);
    for column in whole..from.columns {
        for step in 0..from.rows {
            last[step * PANEL + column - whole] = from.at(step, column);
        }
    }
    for panel in panels.chunks_exact_mut(PANEL * height) {
        panel[from.rows * PANEL..steps * PANEL].fill(0.0);
    }
}

/// Scales the columns of a `panel` if they may all be paired, and writes its footer.
#[target_feature(enable = "avx2,fma")]
fn scale(simd: Simd, steps: usize, panel: &mut [f32]) {
    let (body, footer) = panel.split_at_mut(steps * PANEL);
    bf16::round_all(simd, body);
    let body = body.as_chunks_mut::<8>().0.as_chunks_mut::<{ 2 * STEPS }>().0;
    let mut sizes = [Magnitudes::new(); 2];
    for vectors in body.iter() {
        for half in 0..2 {
            let own = &vectors[half..];
            sizes[half].include([load(&own[0]), load(&own[2]), load(&own[4]), load(&own[6])]);
        }
    }
    if !sizes[0].is_flat(steps) || !sizes[1].is_flat(steps) {
        footer[..PANEL].fill(1.0);
        return footer[PANEL..].fill(f32::NAN);
    }
    let scalings = [sizes[0].scaling(), sizes[1].scaling()];
    let mut corrections = [scalings[0].offset, scalings[1].offset];
    for vectors in body {
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = lanes(_mm256_mul_ps(load(vector), scalings[index % 2].factor));
        }
        // The left half pairs the first two steps, and the right half the last two.
        corrections[0] = _mm256_fnmadd_ps(load(&vectors[0]), load(&vectors[2]), corrections[0]);
        corrections[1] = _mm256_fnmadd_ps(load(&vectors[5]), load(&vectors[7]), corrections[1]);
    }
    footer.copy_from_slice(bytemuck::cast_slice(&[scalings[0].unit, scalings[1].unit, corrections[0], corrections[1]]));
}
