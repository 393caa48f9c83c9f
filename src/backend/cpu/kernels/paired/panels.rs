//! The right operand of paired products: packed once for all threads, with each column scaled in each block of the depth.

use std::arch::x86_64::*;
use std::ops::Range;

use super::scaling::{Scaling, lanes, larger, largest_lane, load, magnitude};
use super::tile::{MOST_STEPS, PANEL, STEPS};
use crate::backend::cpu::kernels::micro_kernel::even_part;
use crate::backend::cpu::kernels::pack::{Packing, pack};
use crate::backend::cpu::kernels::{Cpu, Disjoint, Matrix, Scratch, Simd, bf16};

/// After its steps, a panel has a row of units and a row of corrections.
const FOOTER: usize = 2;
/// One task packs at most this many panels of one block.
const MOST_PANELS: usize = 8;
/// Sizes are added up as whole multiples of the reciprocal of this, so that their order changes nothing.
const RESOLUTION: f32 = 65_536.0;

/// A packed matrix. Every block of its depth is zero-padded to the same number of steps.
pub struct ScaledPanels {
    floats: Scratch,
    /// For each block and each of [`MOST_STEPS`], the summed sizes of that step's scaled values, as a share of the largest such sum.
    weights: Scratch,
    pub depth: usize,
    pub columns: usize,
    pub steps: usize,
}

impl ScaledPanels {
    pub fn new(cpu: &Cpu, matrix: Matrix) -> Self {
        let (depth, columns, steps) = (matrix.rows, matrix.columns, even_part(matrix.rows, MOST_STEPS, STEPS));
        let (blocks, padded, height) = (depth.div_ceil(steps), columns.next_multiple_of(PANEL), steps + FOOTER);
        let group = (blocks * padded / PANEL).div_ceil(cpu.threads()).min(MOST_PANELS) * PANEL;
        let groups = columns.div_ceil(group);
        let (mut floats, mut weights) = (Scratch::new(blocks * padded * height), Scratch::new(blocks * MOST_STEPS));
        let mut sizes = Scratch::new(blocks * groups * MOST_STEPS);
        let (to, to_sizes) = (Disjoint::new(&mut floats), Disjoint::new(&mut sizes));
        cpu.tasks(blocks * groups, |task| {
            let (block, first) = (task / groups, task % groups * group);
            let from = matrix.block(block * steps..depth.min((block + 1) * steps), first..columns.min(first + group));
            let start = (block * padded + first) * height;
            // SAFETY: each task has a group of its own, and only a CPU with AVX2 pairs products.
            unsafe {
                let panels = to.slice(start..start + from.columns.next_multiple_of(PANEL) * height);
                pack_padded(cpu.simd, from, steps, panels);
                let sizes = bytemuck::cast_slice_mut(to_sizes.slice(task * MOST_STEPS..(task + 1) * MOST_STEPS));
                scale_group(cpu.simd, steps, panels, sizes);
            }
        });
        let sizes: &[u32] = bytemuck::cast_slice(&sizes);
        cpu.split(
            blocks,
            groups * MOST_STEPS,
            [&mut weights],
            #[inline(always)]
            |blocks, [weights]| {
                for (block, weights) in blocks.zip(weights.as_chunks_mut().0) {
                    *weights = weights_from(&sizes[block * groups * MOST_STEPS..][..groups * MOST_STEPS]);
                }
            },
        );
        Self { floats, weights, depth, columns, steps }
    }

    pub fn blocks(&self) -> usize {
        self.depth.div_ceil(self.steps)
    }

    /// The part of the depth that a block covers.
    pub fn depth_of(&self, block: usize) -> Range<usize> {
        block * self.steps..self.depth.min((block + 1) * self.steps)
    }

    pub fn weights(&self, block: usize) -> &[f32] {
        &self.weights[block * MOST_STEPS..][..MOST_STEPS]
    }

    /// The panel that starts at this `column`.
    pub fn panel(&self, block: usize, column: usize) -> &[f32] {
        let height = self.steps + FOOTER;
        &self.floats[(block * self.columns.next_multiple_of(PANEL) + column) * height..][..PANEL * height]
    }
}

/// Adds up the `sizes` of each group of a block. If a value is not finite, all weights are NaN, and so no row is paired.
#[inline(always)]
fn weights_from(sizes: &[u32]) -> [f32; MOST_STEPS] {
    let mut sums = [0u32; MOST_STEPS];
    for sizes in sizes.chunks_exact(MOST_STEPS) {
        sums.iter_mut().zip(sizes).for_each(|(sum, &size)| *sum = sum.saturating_add(size));
    }
    let share = match sums.into_iter().max() {
        Some(u32::MAX) => f32::NAN,
        largest => 1.0 / largest.unwrap_or(0).max(1) as f32,
    };
    sums.map(|sum| sum as f32 * share)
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

/// Scales the columns of some panels, and writes their footers. `sizes` gets the sum of each step's scaled sizes, or
/// `u32::MAX` if a value is not finite.
#[target_feature(enable = "avx2,fma")]
fn scale_group(simd: Simd, steps: usize, panels: &mut [f32], sizes: &mut [u32]) {
    let (mut partial, mut is_finite) = ([_mm256_setzero_si256(); MOST_STEPS], true);
    for panel in panels.chunks_exact_mut(PANEL * (steps + FOOTER)) {
        let (body, footer) = panel.split_at_mut(steps * PANEL);
        bf16::round_all(simd, body);
        let body = body.as_chunks_mut::<8>().0.as_chunks_mut::<{ 2 * STEPS }>().0;
        let mut largest = [_mm256_setzero_ps(); 2];
        for vectors in body.iter() {
            for (index, vector) in vectors.iter().enumerate() {
                largest[index % 2] = larger(largest[index % 2], magnitude(load(vector)));
            }
        }
        is_finite &= lanes(largest_lane(larger(largest[0], largest[1])))[0].is_finite();
        let scalings = [Scaling::for_largest(largest[0]), Scaling::for_largest(largest[1])];
        let mut corrections = [_mm256_setzero_ps(); 2];
        for (vectors, partial) in body.iter_mut().zip(partial.as_chunks_mut::<STEPS>().0) {
            let mut scaled = [[_mm256_setzero_ps(); 2]; STEPS];
            for step in 0..STEPS {
                for half in 0..2 {
                    scaled[step][half] = _mm256_mul_ps(load(&vectors[2 * step + half]), scalings[half].factor);
                    vectors[2 * step + half] = lanes(scaled[step][half]);
                }
                let both = _mm256_add_ps(magnitude(scaled[step][0]), magnitude(scaled[step][1]));
                let whole = _mm256_cvttps_epi32(_mm256_mul_ps(both, _mm256_set1_ps(RESOLUTION)));
                partial[step] = _mm256_add_epi32(partial[step], whole);
            }
            for half in 0..2 {
                corrections[half] =
                    _mm256_fnmadd_ps(scaled[2 * half][half], scaled[2 * half + 1][half], corrections[half]);
            }
        }
        let rows = [scalings[0].unit, scalings[1].unit, corrections[0], corrections[1]];
        footer.copy_from_slice(bytemuck::cast_slice(&rows));
    }
    for (sizes, partial) in sizes.as_chunks_mut::<4>().0.iter_mut().zip(partial.as_chunks::<4>().0) {
        let sums =
            _mm256_hadd_epi32(_mm256_hadd_epi32(partial[0], partial[1]), _mm256_hadd_epi32(partial[2], partial[3]));
        *sizes = bytemuck::cast(_mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256::<1>(sums)));
    }
    if !is_finite {
        sizes.fill(u32::MAX);
    }
}
