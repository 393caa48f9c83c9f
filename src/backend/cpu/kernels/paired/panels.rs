//! The right operand of paired products: packed into panels, with each column scaled.
//!
//! A few steps often dwarf the rest, as the gradients of class tokens do. Those are set aside, and multiplied plainly.

use std::arch::x86_64::*;
use std::sync::OnceLock;

use super::layout::{MOST_STEPS, PANEL, STEPS, TileLayout, first_paired, negates_odd_steps};
use super::scaling::{Magnitudes, lanes, load, magnitude};
use super::tile::{OutlierStep, SUM_OF_ZEROS};
use crate::backend::cpu::kernels::pack::{Packing, pack};
use crate::backend::cpu::kernels::{Cpu, Disjoint, Matrix, Scratch, Simd, bf16};

/// After its steps, a panel has a row of units and a row of corrections.
const FOOTER: usize = 2;
/// At most one in so many steps of a panel is set aside.
const STEPS_FOR_AN_OUTLIER: usize = 12;
/// One task packs at most this many panels.
const MOST_PANELS: usize = 8;

/// A packed matrix, which is zero-padded to whole `steps` and to the columns of whole tiles.
pub struct ScaledPanels {
    floats: Scratch,
    /// For each panel that may be paired, the steps that are set aside.
    outliers: Vec<OnceLock<Vec<OutlierStep>>>,
    pub depth: usize,
    pub columns: usize,
    pub steps: usize,
}

impl ScaledPanels {
    pub fn new(cpu: &Cpu, matrix: Matrix) -> Self {
        let (depth, columns, steps) = (matrix.rows, matrix.columns, matrix.rows.next_multiple_of(STEPS));
        assert!(depth <= MOST_STEPS);
        let width = TileLayout::of(cpu.simd).columns();
        let (padded, height) = (columns.next_multiple_of(width), steps + FOOTER);
        let group = (padded.div_ceil(cpu.threads()).min(MOST_PANELS * PANEL)).next_multiple_of(width);
        let mut floats = Scratch::new(padded * height);
        let (to, outliers) = (Disjoint::new(&mut floats), vec![OnceLock::new(); padded / PANEL]);
        cpu.tasks(columns.div_ceil(group), |task| {
            let (first, end) = (task * group, padded.min((task + 1) * group));
            // SAFETY: each task has a group of its own, and only a CPU with AVX2 pairs products.
            unsafe {
                let panels = to.slice(first * height..end * height);
                pack_padded(cpu.simd, matrix.block(0..depth, first..columns.min(end)), steps, panels);
                for (panel, outliers) in panels.chunks_exact_mut(PANEL * height).zip(&outliers[first / PANEL..]) {
                    if let Some(found) = scale(cpu.simd, steps, panel) {
                        outliers.get_or_init(|| found);
                    }
                }
            }
        });
        Self { floats, outliers, depth, columns, steps }
    }

    /// Returns where a `column` begins. If its panel may be paired, it comes with the steps that are set aside.
    pub fn column(&self, column: usize) -> (*const f32, Option<&[OutlierStep]>) {
        let (panel, outliers) = (self.floats_of(column / PANEL * PANEL), &self.outliers[column / PANEL]);
        (self.floats[panel + column % PANEL..].as_ptr(), outliers.get().map(Vec::as_slice))
    }

    /// The floats that this many `columns` take.
    pub fn floats_of(&self, columns: usize) -> usize {
        columns * (self.steps + FOOTER)
    }
}

/// Packs whole panels of this many `steps`, with zeros where `from` has no row or no column.
fn pack_padded(simd: Simd, from: Matrix, steps: usize, panels: &mut [f32]) {
    let (whole, height) = (from.columns / PANEL * PANEL, steps + FOOTER);
    if whole > 0 {
        // A panel of AVX2 has the right width.
        let simd = simd.at_most_avx2();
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

/// The magnitudes of the left and of the right half of a panel's `body`.
#[target_feature(enable = "avx2,fma")]
fn magnitudes(body: &[f32]) -> [Magnitudes; 2] {
    let mut sizes = [Magnitudes::new(); 2];
    for vectors in body.as_chunks::<8>().0.as_chunks::<{ 2 * STEPS }>().0 {
        for half in 0..2 {
            let own = &vectors[half..];
            sizes[half].include([load(&own[0]), load(&own[2]), load(&own[4]), load(&own[6])]);
        }
    }
    sizes
}

/// If a `body` with these `sizes` is flat without a few of its steps, it moves those out, and returns them with the new sizes.
#[target_feature(enable = "avx2,fma")]
fn set_outliers_aside(body: &mut [f32], sizes: [Magnitudes; 2]) -> Option<(Vec<OutlierStep>, [Magnitudes; 2])> {
    let (steps, mut outliers) = (body.len() / PANEL, Vec::new());
    let bounds = [sizes[0].outlier_bound(steps), sizes[1].outlier_bound(steps)];
    for (step, values) in body.as_chunks_mut::<8>().0.as_chunks_mut::<2>().0.iter_mut().enumerate() {
        let is_above = |half: usize| _mm256_cmp_ps::<_CMP_GT_OQ>(magnitude(load(&values[half])), bounds[half]);
        if _mm256_movemask_ps(_mm256_or_ps(is_above(0), is_above(1))) != 0 {
            if outliers.len() == steps / STEPS_FOR_AN_OUTLIER {
                break;
            }
            outliers.push(OutlierStep { step, values: bytemuck::cast(std::mem::take(values)) });
        }
    }
    let rest = magnitudes(body);
    if sizes.iter().all(|own| own.is_finite()) && rest.iter().all(|own| own.is_flat(steps)) {
        return Some((outliers, rest));
    }
    for OutlierStep { step, values } in outliers {
        body[step * PANEL..][..PANEL].copy_from_slice(&values);
    }
    None
}

/// Prepares a panel that may not be paired, and whose corrections are therefore never read.
#[target_feature(enable = "avx2,fma")]
fn scale_plainly(body: &mut [f32], sizes: [Magnitudes; 2], footer: &mut [f32]) {
    let units: [f32; PANEL] = bytemuck::cast([sizes[0].plain_scaling().unit, sizes[1].plain_scaling().unit]);
    footer[..PANEL].copy_from_slice(&units);
    if units != [1.0; PANEL] {
        body.iter_mut().zip(units.iter().cycle()).for_each(|(value, unit)| *value /= unit);
    }
}

/// Writes the footer of a `panel`. If its columns may all be paired, it scales them, and returns the steps that are set aside.
#[target_feature(enable = "avx2,fma,popcnt")]
fn scale(simd: Simd, steps: usize, panel: &mut [f32]) -> Option<Vec<OutlierStep>> {
    let (body, footer) = panel.split_at_mut(steps * PANEL);
    bf16::round_all(simd, body);
    for step in (1..steps).step_by(2).filter(|&step| negates_odd_steps(step)) {
        body[step * PANEL..][..PANEL].iter_mut().for_each(|value| *value = -*value);
    }
    let all = magnitudes(body);
    let is_flat = all[0].is_flat(steps) && all[1].is_flat(steps);
    let Some((outliers, sizes)) = (if is_flat { Some((Vec::new(), all)) } else { set_outliers_aside(body, all) })
    else {
        scale_plainly(body, all, footer);
        return None;
    };
    let scalings = [sizes[0].scaling(), sizes[1].scaling()];
    let is_empty = scalings.iter().all(|own| lanes(own.unit) == [0.0; 8]);
    let share = _mm256_set1_ps(if is_empty { 1.0 } else { SUM_OF_ZEROS });
    let mut corrections = [_mm256_mul_ps(scalings[0].offset, share), _mm256_mul_ps(scalings[1].offset, share)];
    let (layout, paired) = (TileLayout::of(simd), first_paired(steps) / STEPS);
    for (group, vectors) in body.as_chunks_mut::<8>().0.as_chunks_mut::<{ 2 * STEPS }>().0.iter_mut().enumerate() {
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = lanes(_mm256_mul_ps(load(vector), scalings[index % 2].factor));
        }
        // Each step has a vector for the left half of the panel, and then one for the right half.
        let mut subtract_pair = |half: usize, first: usize| {
            let (first, second) = (load(&vectors[2 * first + half]), load(&vectors[2 * first + 2 + half]));
            corrections[half] = _mm256_fnmadd_ps(first, second, corrections[half]);
        };
        if layout == TileLayout::Avx2 || group < paired {
            subtract_pair(0, 0);
            subtract_pair(1, 2);
        }
        if layout == TileLayout::Avx512 && group < paired {
            subtract_pair(0, 2);
            subtract_pair(1, 0);
        }
    }
    footer.copy_from_slice(bytemuck::cast_slice(&[scalings[0].unit, scalings[1].unit, corrections[0], corrections[1]]));
    Some(outliers)
}
