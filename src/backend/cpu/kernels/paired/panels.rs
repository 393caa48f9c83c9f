//! The right operand of paired products: packed into panels, with each column scaled.

use std::arch::x86_64::*;

use super::scaling::{Magnitudes, lanes, load};
use super::tile::{MOST_STEPS, PANEL, STEPS};
use crate::backend::cpu::kernels::pack::{Packing, pack};
use crate::backend::cpu::kernels::{Cpu, Disjoint, Matrix, Scratch, Simd, bf16};

/// After its steps, a panel has a row of units and a row of corrections. Those are NaN if it must be multiplied plainly.
const FOOTER: usize = 2;
/// One task packs at most this many panels.
const MOST_PANELS: usize = 8;

/// A packed matrix, whose depth is zero-padded to whole `steps`.
pub struct ScaledPanels {
    floats: Scratch,
    pub depth: usize,
    pub columns: usize,
    pub steps: usize,
}

impl ScaledPanels {
    pub fn new(cpu: &Cpu, matrix: Matrix) -> Self {
        let (depth, columns, steps) = (matrix.rows, matrix.columns, matrix.rows.next_multiple_of(STEPS));
        assert!(depth <= MOST_STEPS);
        let (padded, height) = (columns.next_multiple_of(PANEL), steps + FOOTER);
        let group = (padded / PANEL).div_ceil(cpu.threads()).min(MOST_PANELS) * PANEL;
        let mut floats = Scratch::new(padded * height);
        let to = Disjoint::new(&mut floats);
        cpu.tasks(columns.div_ceil(group), |task| {
            let (first, end) = (task * group, padded.min((task + 1) * group));
            // SAFETY: each task has a group of its own, and only a CPU with AVX2 pairs products.
            unsafe {
                let panels = to.slice(first * height..end * height);
                pack_padded(cpu.simd, matrix.block(0..depth, first..columns.min(end)), steps, panels);
                panels.chunks_exact_mut(PANEL * height).for_each(|panel| scale(cpu.simd, steps, panel));
            }
        });
        Self { floats, depth, columns, steps }
    }

    /// Returns the panel that starts at this `column`, and whether it may be paired.
    pub fn panel(&self, column: usize) -> (&[f32], bool) {
        let height = self.steps + FOOTER;
        let panel = &self.floats[column * height..][..PANEL * height];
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
