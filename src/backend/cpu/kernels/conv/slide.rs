//! A convolution's forward pass and input gradient, which differ only in the sweep and in how they read the weights.

use super::operands::{samples, tap_weights};
use super::sweep::Sweep;
use super::{narrow_groups, scatter, tap_by_tap, tiled, winograd};
use crate::backend::cpu::kernels::epilogue::CACHED_RUN;
use crate::backend::cpu::kernels::micro_kernel::{MicroKernel, Prefetch, SumStart};
use crate::backend::cpu::kernels::pack::{Packing, pack};
use crate::backend::cpu::kernels::prefetch::{PrefetchQueue, prefetch_pays};
use crate::backend::cpu::kernels::{
    Cpu, Disjoint, Elements, ElementsMut, EpilogueArgs, GemmEpilogue, Matrix, Scratch, bf16, dense, dense_layer,
};
use crate::spec::Convolution;

/// A panel of weights with fewer rows than this is packed by one task.
const LEAST_SHARED_DEPTH: usize = 512;
/// An epilogue is quick on runs of this many floats.
const LEAST_RUN: usize = 128;

/// Whether the convolution is a dense layer over the pixels. With tiles of bf16, their own rule decides how it runs.
fn is_plain_matmul(cpu: &Cpu, conv: &Convolution, on_tiles: bool) -> bool {
    conv.is_pointwise() && on_tiles == cpu.simd.has_tiles()
}

/// Only in training may it skip the zeros of `x`. All samples together decide that, so one may change another's last bits.
pub fn forward(
    cpu: &Cpu,
    (conv, is_training): (&Convolution, bool),
    (x, weight): (Elements, &[f32]),
    finish: GemmEpilogue,
    y: ElementsMut,
) {
    let samples = samples(conv, [x.len(), weight.len(), y.len()]);
    let on_tiles = tiled::applies(cpu, conv, samples);
    if is_plain_matmul(cpu, conv, on_tiles) {
        return dense_layer::multiply(cpu, is_training, x, Matrix::new(weight, conv.filters), finish, y);
    }
    if on_tiles {
        return tiled::forward(cpu, conv, samples, (x, weight), finish, y);
    }
    finish.through_f32(y, |finish, y| {
        #[cfg(target_arch = "x86_64")]
        if let Elements::F32(x) = x
            && is_training
            && super::sparse::pays(cpu, conv, samples, x)
        {
            return super::sparse::forward(cpu, conv, [x, weight], finish, y);
        }
        forward_in_f32(cpu, conv, samples, (x, weight), finish, y)
    })
}

fn forward_in_f32(
    cpu: &Cpu,
    conv: &Convolution,
    samples: usize,
    (x, weight): (Elements, &[f32]),
    finish: GemmEpilogue,
    y: &mut [f32],
) {
    if conv.pays_for_winograd(samples) {
        return winograd::forward(cpu, conv, x, weight, finish, y);
    }
    let (x, sizes) = (bf16::widened(cpu, x), [y.len() / conv.filters, conv.channels, conv.filters]);
    if conv.groups == 1 && conv.window.taps() == 1 && dense::is_paired(cpu.simd, sizes) {
        return tap_by_tap::forward(cpu, conv, [x.floats(), weight], finish, y);
    }
    let (weight, sweep) = (bf16::rounded(cpu, Elements::F32(weight)), Sweep::forward(conv, samples));
    let (x, weight) = (x.floats(), weight.floats());
    if narrow_groups::applies(conv) {
        return narrow_groups::slide(cpu, conv, (sweep, false), [x, weight], finish, y);
    }
    slide(cpu, conv, sweep, x, |group, tap| tap_weights(conv, weight, group, tap), finish, y);
}

pub fn input_gradient(
    cpu: &Cpu,
    conv: &Convolution,
    (dy, weight): (Elements, &[f32]),
    epilogue: EpilogueArgs,
    dx: ElementsMut,
) {
    let samples = samples(conv, [dx.len(), weight.len(), dy.len()]);
    let on_tiles = tiled::applies_to_input_gradient(cpu, conv, samples) && !scatter::applies(conv);
    // A kernel that covers the whole input is a dense layer. A sweep would mostly multiply its padding.
    let is_dense = conv.groups == 1 && conv.window.covers_input();
    if is_dense || is_plain_matmul(cpu, conv, on_tiles) {
        let weight = Matrix::new(weight, conv.filters).transpose();
        return dense_layer::multiply(cpu, false, dy, weight, epilogue.into(), dx);
    }
    if on_tiles {
        let dx = dx.disjoint();
        for sweep in Sweep::backward(conv, samples) {
            // SAFETY: `dx` is borrowed exclusively.
            unsafe { tiled::input_gradient(cpu, conv, &sweep, (dy, weight), epilogue, dx) };
        }
        return;
    }
    GemmEpilogue::from(epilogue)
        .through_f32(dx, |finish, dx| input_gradient_in_f32(cpu, conv, samples, (dy, weight), finish.epilogue, dx))
}

fn input_gradient_in_f32(
    cpu: &Cpu,
    conv: &Convolution,
    samples: usize,
    (dy, weight): (Elements, &[f32]),
    epilogue: EpilogueArgs,
    dx: &mut [f32],
) {
    if conv.winograd_gain_of_input_gradient(samples) > 1.0 {
        return winograd::input_gradient(cpu, conv, dy, weight, epilogue, dx);
    }
    let weight = bf16::rounded(cpu, Elements::F32(weight));
    if scatter::applies(conv) {
        return scatter::input_gradient(cpu, conv, [bf16::rounded(cpu, dy).floats(), weight.floats()], epilogue, dx);
    }
    // A phase of the stride writes single pixels, and an epilogue is slow on short runs.
    let has_short_runs = conv.window.stride[1] > 1 && conv.channels < LEAST_RUN;
    let (dy, finish) = (bf16::widened(cpu, dy), if has_short_runs { GemmEpilogue::default() } else { epilogue.into() });
    let (dy, weight) = (dy.floats(), weight.floats());
    for sweep in Sweep::backward(conv, samples) {
        let weights = |group, tap| tap_weights(conv, weight, group, tap).transpose();
        if narrow_groups::applies(conv) {
            narrow_groups::slide(cpu, conv, (sweep, true), [dy, weight], finish, dx);
        } else {
            slide(cpu, conv, sweep, dy, weights, finish, dx);
        }
    }
    if has_short_runs && !epilogue.is_empty() {
        cpu.split(dx.len(), 1, [dx], |own, [dx]| {
            for (first, run) in own.step_by(CACHED_RUN).zip(dx.chunks_mut(CACHED_RUN)) {
                // SAFETY: each task has elements of its own.
                unsafe { epilogue.on(cpu.simd, first, run) };
            }
        });
    }
}

/// `weights` gives the matrix from source channels to target channels for a group and a tap.
fn slide<'a>(
    cpu: &Cpu,
    conv: &Convolution,
    sweep: Sweep,
    source: &[f32],
    weights: impl Fn(usize, usize) -> Matrix<'a> + Sync,
    finish: GemmEpilogue,
    target: &mut [f32],
) {
    let Matrix { rows: from, columns: to, .. } = weights(0, 0);
    let packing = Packing::new(cpu.simd, sweep.taps() * from, to);
    // Several groups are not cut further, because each task stages the channels of all.
    let panels = if conv.groups == 1 { to.div_ceil(packing.width) } else { 1 };
    let (sweep, parts) = &sweep.shared_out(cpu.threads(), panels);
    let mut packed = Scratch::new(conv.groups * packing.len());
    pack_weights(cpu, conv, sweep, weights, packing, &mut packed);

    let (windows, taps, targets) =
        (sweep.window_offsets(), sweep.tap_offsets(from), sweep.target_offsets(conv.groups * to));
    let prefetches = *parts == 1 && prefetch_pays(cpu, source.len() + target.len());
    let target = Disjoint::new(target);
    let packed = &*packed;
    let edge = |part: usize| if part == *parts { to } else { panels * part / parts * packing.width };
    cpu.tasks(sweep.bands() * parts, |task| {
        let (index, columns) = (task % sweep.bands(), edge(task / sweep.bands())..edge(task / sweep.bands() + 1));
        let band = sweep.band(index);
        let first = sweep.target_pixel(&band) * conv.groups * to + columns.start;
        let mut staged = Scratch::new(sweep.staged_len());
        if packing.depth > 0 {
            sweep.stage(cpu.simd, source, &band, &mut staged);
        }
        let c_rows = targets.part(0..sweep.windows_in(&band));
        let mut queue = PrefetchQueue::default();
        if prefetches {
            sweep.queue_source(source, index + 1, &mut queue);
        }
        if prefetches && index + 1 < sweep.bands() && sweep.horizontal.target_step == 1 {
            let next = sweep.band(index + 1);
            queue.push_floats(
                target.as_ptr().wrapping_add(sweep.target_pixel(&next) * conv.groups * to),
                sweep.windows_in(&next) * conv.groups * to,
            );
        }
        for group in 0..conv.groups {
            let gemm = MicroKernel {
                a: &staged[group * from..],
                a_rows: windows.part(0..sweep.windows_in(&band)),
                a_depth: taps.all(),
                b: &packed[group * packing.len() + columns.start * packing.depth..],
                packing: Packing { columns: columns.len(), ..packing },
                c: target.skip(first + group * to),
                c_rows,
                start: SumStart::from_bias(finish.bias, group * to + columns.start),
                relu: finish.relu,
                upcoming: Prefetch::new(finish.epilogue.addresses(first + group * to), targets.all()),
            };
            // SAFETY: each window has a target pixel of its own, whose columns belong to one task.
            unsafe { gemm.run_and_prefetch(cpu.simd, &mut queue) };
        }
        // SAFETY: as above.
        unsafe { finish.epilogue.on_runs(cpu.simd, target, first, &c_rows, conv.groups * columns.len()) };
    });
}

/// Packs the weights, with one task for each panel of each group, or with many threads for each tap of one.
fn pack_weights<'a>(
    cpu: &Cpu,
    conv: &Convolution,
    sweep: &Sweep,
    weights: impl Fn(usize, usize) -> Matrix<'a> + Sync,
    packing: Packing,
    packed: &mut [f32],
) {
    let panels = packing.columns.div_ceil(packing.width);
    let packed = Disjoint::new(packed);
    let taps = Vec::from_iter(sweep.tap_indices(conv.window.kernel[1]));
    let parts = if packing.depth >= LEAST_SHARED_DEPTH {
        (cpu.threads() / (conv.groups * panels)).clamp(1, taps.len())
    } else {
        1
    };
    cpu.tasks(conv.groups * panels * parts, |task| {
        let (group, column, part) = (task / parts / panels, task / parts % panels * packing.width, task % parts);
        let columns = column..packing.columns.min(column + packing.width);
        let own_taps = taps.len() * part / parts..taps.len() * (part + 1) / parts;
        for (index, &tap) in own_taps.clone().zip(&taps[own_taps]) {
            let matrix = weights(group, tap);
            let own = Packing::new(cpu.simd, matrix.rows, columns.len());
            let start = group * packing.len() + packing.offset(index * matrix.rows, column);
            // SAFETY: a tap's rows of a panel are one run, and belong to one task.
            let packed = unsafe { packed.slice(start..start + own.len()) };
            pack(cpu.simd, matrix.block(0..matrix.rows, columns.clone()), packed, own, 0);
        }
    });
}
