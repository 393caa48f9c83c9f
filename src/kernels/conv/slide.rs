//! The forward pass and the input's gradient. Both slide a kernel over an image; they differ in the sweep and in how
//! they read the weights.

use super::sweep::{Axis, Sweep};
use super::{depthwise, scatter, winograd};
use crate::kernels::cpu::Cpu;
use crate::kernels::disjoint::Disjoint;
use crate::kernels::matmul::Finish;
use crate::kernels::pack::{Matrix, Packing, pack};
use crate::kernels::scratch::Scratch;
use crate::kernels::tile::{Product, Soon, Start};
use crate::kernels::{Tail, bf16};
use crate::spec::Convolution;

pub fn forward(cpu: &Cpu, conv: &Convolution, x: &[f32], weight: &[f32], finish: Finish, y: &mut [f32]) {
    bf16::with_operands(cpu, [x, weight], |[x, weight]| {
        let window = &conv.window;
        let samples = samples(conv, x, weight, y);
        if conv.pays_for_winograd(samples) {
            return winograd::forward(cpu, conv, x, weight, finish, y);
        }
        let sweep = Sweep::new(Axis::forward(window, 0), Axis::forward(window, 1), samples, conv.channels);
        if depthwise::applies(conv) {
            return depthwise::slide(cpu, conv, &sweep, [x, weight], finish, y);
        }
        slide(cpu, conv, &sweep, x, |group, tap| tap_weights(conv, weight, group, tap), finish, y);
    });
}

pub fn input_gradient(cpu: &Cpu, conv: &Convolution, dy: &[f32], weight: &[f32], tail: Tail, dx: &mut [f32]) {
    bf16::with_operands(cpu, [dy, weight], |[dy, weight]| {
        let window = &conv.window;
        let samples = samples(conv, dx, weight, dy);
        if conv.pays_for_winograd(samples) {
            return winograd::input_gradient(cpu, conv, dy, weight, tail, dx);
        }
        if scatter::applies(conv) {
            return scatter::input_gradient(cpu, conv, [dy, weight], tail, dx);
        }
        let phases = |axis: usize| {
            (0..window.stride[axis].min(window.input[axis])).map(move |p| Axis::backward(window, axis, p))
        };
        for vertical in phases(0) {
            for horizontal in phases(1) {
                let sweep = Sweep::new(vertical.clone(), horizontal, samples, conv.filters);
                let weights = |group, tap| tap_weights(conv, weight, group, tap).transpose();
                if depthwise::applies(conv) {
                    depthwise::slide(cpu, conv, &sweep, [dy, weight], tail.into(), dx);
                } else {
                    slide(cpu, conv, &sweep, dy, weights, tail.into(), dx);
                }
            }
        }
    });
}

/// The size of the batch, once the three tensors are seen to fit the convolution.
pub(super) fn samples(conv: &Convolution, x: &[f32], weight: &[f32], y: &[f32]) -> usize {
    let samples = x.len() / (conv.window.input_pixels() * conv.channels);
    assert_eq!(x.len(), samples * conv.window.input_pixels() * conv.channels);
    assert_eq!(y.len(), samples * conv.window.output_pixels() * conv.filters);
    assert_eq!(weight.len(), conv.depth() * conv.filters);
    samples
}

/// One group's weights at one tap, channels by filters.
pub(super) fn tap_weights<'a>(conv: &Convolution, weight: &'a [f32], group: usize, tap: usize) -> Matrix<'a> {
    let (channels, filters) = (conv.channels / conv.groups, conv.filters / conv.groups);
    Matrix::new(weight, conv.filters)
        .block(tap * channels..(tap + 1) * channels, group * filters..(group + 1) * filters)
}

/// `weights` gives the matrix from source channels to target channels for a group and a tap.
fn slide<'a>(
    cpu: &Cpu,
    conv: &Convolution,
    sweep: &Sweep,
    source: &[f32],
    weights: impl Fn(usize, usize) -> Matrix<'a> + Sync,
    finish: Finish,
    target: &mut [f32],
) {
    let Matrix { rows: from, columns: to, .. } = weights(0, 0);
    let packing = Packing::new(cpu.unit, sweep.taps() * from, to);
    let mut packed = Scratch::new(conv.groups * packing.len());
    pack_weights(cpu, conv, sweep, weights, packing, &mut packed);

    let (windows, taps, targets) =
        (sweep.window_offsets(), sweep.tap_offsets(from), sweep.target_offsets(conv.groups * to));
    let target = Disjoint::new(target);
    let packed = &*packed;
    cpu.tasks(sweep.pieces(), |index| {
        let piece = sweep.piece(index);
        let first = sweep.target_pixel(&piece) * conv.groups * to;
        let mut staged = Scratch::new(sweep.staged_len());
        if packing.depth > 0 {
            sweep.stage(source, &piece, &mut staged);
        }
        for group in 0..conv.groups {
            let product = Product {
                a: &staged[group * from..],
                a_rows: windows.part(0..sweep.windows_in(&piece)),
                a_depth: taps.all(),
                b: &packed[group * packing.len()..],
                packing,
                c: target.skip(first + group * to),
                c_rows: targets.part(0..sweep.windows_in(&piece)),
                start: Start::from_bias(finish.bias, group * to),
                relu: finish.relu,
                soon: Soon::new(finish.tail.addresses(first + group * to), targets.all()),
            };
            // SAFETY: each window has a target pixel of its own, and belongs to one piece.
            unsafe { product.run(cpu.unit) };
        }
        // SAFETY: as above.
        unsafe {
            finish.tail.on_runs(cpu.unit, target, first, &targets.part(0..sweep.windows_in(&piece)), conv.groups * to)
        };
    });
}

/// One task for each panel of each group.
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
    cpu.tasks(conv.groups * panels, |task| {
        let (group, column) = (task / panels, task % panels * packing.width);
        let columns = column..packing.columns.min(column + packing.width);
        let panel = Packing::new(cpu.unit, packing.depth, columns.len());
        let start = group * packing.len() + column * packing.depth;
        // SAFETY: panels follow each other without overlap.
        let packed = unsafe { packed.slice(start..start + panel.len()) };
        let mut first = 0;
        for tap in sweep.tap_indices(conv.window.kernel[1]) {
            let matrix = weights(group, tap);
            pack(cpu.unit, matrix.block(0..matrix.rows, columns.clone()), packed, panel, first);
            first += matrix.rows;
        }
    });
}
