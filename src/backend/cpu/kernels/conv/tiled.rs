//! All three passes of a convolution on tiles of bf16. Each is one matmul, of which one operand is an image's patches.

use super::sweep::{Sweep, SweepAxis};
use crate::backend::cpu::kernels::elements::{DisjointElements, convert};
use crate::backend::cpu::kernels::tiled::gemm::{self, Destination};
use crate::backend::cpu::kernels::tiled::{Factor, LANES, Lines};
use crate::backend::cpu::kernels::{Cpu, Elements, ElementsMut, EpilogueArgs, GemmEpilogue, Scratch};
use crate::spec::Convolution;

/// Whether tiles are faster than vectors of f32, for the forward pass and for the weight's gradient.
pub fn applies(cpu: &Cpu, conv: &Convolution, samples: usize) -> bool {
    cpu.simd.has_tiles() && conv.pays_for_tiles(cpu.simd.isa(), samples)
}

pub fn applies_to_input_gradient(cpu: &Cpu, conv: &Convolution, samples: usize) -> bool {
    cpu.simd.has_tiles() && conv.pays_for_tiles_to_input(cpu.simd.isa(), samples)
}

/// The windows of a sweep, as the lines of a factor.
struct SweptPatches<'a> {
    source: Elements<'a>,
    /// A zero-padded copy in bf16. There is none if the windows lie inside the source and do not overlap.
    staged: Option<Scratch>,
    windows: Vec<Option<usize>>,
    /// Where each run of a window starts. A run is a group's channels at one tap, or at a whole row of taps.
    runs: Vec<usize>,
    run_len: usize,
    group_channels: usize,
}

impl<'a> SweptPatches<'a> {
    /// `joins_taps` allows a run to take a whole row of taps, which wastes fewer lanes on few channels.
    fn new(cpu: &Cpu, sweep: &Sweep, source: Elements<'a>, groups: usize, joins_taps: bool) -> Self {
        let (Sweep { vertical, horizontal, .. }, channels) = (sweep, sweep.channels);
        let is_plain = |axis: &SweepAxis| {
            axis.origin == 0 && axis.extent(axis.windows) <= axis.source && axis.extent(1) <= axis.step
        };
        let is_staged = sweep.taps() > 0 && !(is_plain(vertical) && is_plain(horizontal));
        let [height, width] =
            [vertical, horizontal].map(|axis| if is_staged { axis.extent(axis.windows) } else { axis.source });
        let mut windows = Vec::with_capacity(sweep.samples * vertical.windows * horizontal.windows);
        for sample in 0..sweep.samples {
            for row in 0..vertical.windows {
                let first = (sample * height + row * vertical.step) * width;
                windows
                    .extend((0..horizontal.windows).map(|column| Some((first + column * horizontal.step) * channels)));
            }
        }
        let is_gapless = horizontal.extent(1) == horizontal.taps.len();
        let joined = if joins_taps && groups == 1 && is_gapless { horizontal.taps.len() } else { 1 };
        let mut runs = Vec::new();
        for (_, down) in &vertical.taps {
            runs.extend(horizontal.taps.iter().step_by(joined).map(|(_, across)| (down * width + across) * channels));
        }
        let staged = is_staged.then(|| stage(cpu, sweep, source));
        Self { source, staged, windows, runs, run_len: joined * channels / groups, group_channels: channels / groups }
    }

    /// A group's patches, with one line of the outer axis for each window.
    fn factor(&self, group: usize) -> Factor<'_> {
        let elements = match &self.staged {
            Some(staged) => Elements::Bf16(&bytemuck::cast_slice(staged)[group * self.group_channels..]),
            None => self.source.skip(group * self.group_channels),
        };
        Factor::new(elements, Lines::Listed(&self.windows), &self.runs, self.run_len)
    }

    /// For each position along a patch of the forward sweep, where its row starts in a weight of `filters` columns.
    fn weight_rows(&self, filters: usize) -> Vec<Option<usize>> {
        let padded = self.run_len.next_multiple_of(LANES);
        let row = |position: usize| {
            let (run, within) = (position / padded, position % padded);
            (within < self.run_len).then_some((run * self.run_len + within) * filters)
        };
        (0..(self.runs.len() - 1) * padded + self.run_len).map(row).collect()
    }
}

/// Rounds the pixels under all windows to bf16, with zeros for those outside the source.
fn stage(cpu: &Cpu, sweep: &Sweep, source: Elements) -> Scratch {
    let (Sweep { vertical, horizontal, .. }, channels) = (sweep, sweep.channels);
    let (height, row_len) = (vertical.extent(vertical.windows), horizontal.extent(horizontal.windows) * channels);
    let (rows, inside) = (sweep.samples * height, horizontal.inside());
    // Two rows fill whole floats, whatever their length.
    let mut staged = Scratch::new(rows.div_ceil(2) * row_len);
    cpu.split(
        rows.div_ceil(2),
        2 * row_len,
        [&mut staged],
        #[inline(always)]
        |pairs, [staged]| {
            let staged: &mut [u16] = bytemuck::cast_slice_mut(staged);
            for (index, to) in (2 * pairs.start..rows).zip(staged.chunks_exact_mut(row_len)) {
                let (sample, row) = (index / height, vertical.origin + (index % height) as isize);
                if inside.is_empty() || !(0..vertical.source as isize).contains(&row) {
                    to.fill(0);
                    continue;
                }
                let column = (horizontal.origin + inside.start as isize) as usize;
                let first = ((sample * vertical.source + row as usize) * horizontal.source + column) * channels;
                to[..inside.start * channels].fill(0);
                to[inside.end * channels..].fill(0);
                let to = &mut to[inside.start * channels..inside.end * channels];
                match source {
                    Elements::F32(source) => convert(&source[first..], to),
                    Elements::Bf16(source) => to.copy_from_slice(&source[first..][..to.len()]),
                }
            }
        },
    );
    staged
}

pub fn forward(
    cpu: &Cpu,
    conv: &Convolution,
    samples: usize,
    (x, weight): (Elements, &[f32]),
    finish: GemmEpilogue,
    y: ElementsMut,
) {
    let patches = SweptPatches::new(cpu, &Sweep::forward(conv, samples), x, conv.groups, true);
    let (rows, filters) = (patches.weight_rows(conv.filters), conv.filters / conv.groups);
    let y = Destination::matrix(y, conv.filters);
    for group in 0..conv.groups {
        let first = group * filters;
        let weights = Factor::new(Elements::F32(&weight[first..]), Lines::Listed(&rows), &[0], filters).transpose();
        let finish = GemmEpilogue { bias: finish.bias.map(|bias| &bias[first..]), ..finish };
        // SAFETY: `y` is borrowed exclusively, and its rows follow each other.
        unsafe {
            gemm::multiply(cpu, patches.factor(group).into(), weights.into(), finish, Destination { first, ..y })
        };
    }
}

/// Computes the input's gradient at the pixels of one `sweep`.
///
/// # Safety
/// Nothing else may touch `dx` meanwhile.
pub unsafe fn input_gradient(
    cpu: &Cpu,
    conv: &Convolution,
    sweep: &Sweep,
    (dy, weight): (Elements, &[f32]),
    epilogue: EpilogueArgs,
    dx: DisjointElements,
) {
    let (channels, filters) = (conv.channels / conv.groups, conv.filters / conv.groups);
    let patches = SweptPatches::new(cpu, sweep, dy, conv.groups, false);
    let taps = Vec::from_iter(sweep.tap_indices(conv.window.kernel[1]).map(|tap| tap * channels * conv.filters));
    let Sweep { vertical, horizontal, .. } = sweep;
    let mut targets = Vec::with_capacity(patches.windows.len());
    for sample in 0..sweep.samples {
        for row in 0..vertical.windows {
            let row = sample * vertical.target + vertical.target_first + row * vertical.target_step;
            let first = row * horizontal.target + horizontal.target_first;
            let pixels = (0..horizontal.windows).map(|column| first + column * horizontal.target_step);
            targets.extend(pixels.map(|pixel| Some(pixel * conv.channels)));
        }
    }
    let lines = Lines::Strided { count: channels, stride: conv.filters };
    for group in 0..conv.groups {
        let weights = Factor::new(Elements::F32(&weight[group * filters..]), lines, &taps, filters);
        let dx = Destination { values: dx, first: group * channels, rows: Lines::Listed(&targets) };
        // SAFETY: the caller vouches for `dx`, and each window has a target pixel of its own.
        unsafe { gemm::multiply(cpu, patches.factor(group).into(), weights.into(), epilogue.into(), dx) };
    }
}

pub fn weight_gradient(cpu: &Cpu, conv: &Convolution, samples: usize, [x, dy]: [Elements; 2], dw: &mut [f32]) {
    let patches = SweptPatches::new(cpu, &Sweep::forward(conv, samples), x, conv.groups, true);
    let (pixels, filters) =
        (Lines::Strided { count: dy.len() / conv.filters, stride: conv.filters }, conv.filters / conv.groups);
    let operands = |group: usize| {
        [patches.factor(group), Factor::new(dy.skip(group * filters), pixels, &[0], filters)].map(Factor::transpose)
    };
    // SAFETY: each position along a patch has a row of its own.
    unsafe { gemm::weight_gradient(cpu, conv.groups, operands, Lines::Listed(&patches.weight_rows(conv.filters)), dw) };
}
