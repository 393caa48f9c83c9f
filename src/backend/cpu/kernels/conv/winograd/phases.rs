//! Polyphase decomposition, which turns a strided convolution into [one at stride 1](Convolution::unstrided).
//!
//! The pixels and the taps are sorted by their offset from the stride's multiples, and each such *phase* becomes channels.

use crate::backend::cpu::kernels::bf16::Converted;
use crate::backend::cpu::kernels::elements::{StoredElement, convert, for_format};
use crate::backend::cpu::kernels::{Cpu, Disjoint, Elements, ElementsMut, EpilogueArgs, Scratch};
use crate::spec::{Convolution, Window};

/// Returns the input of the unstrided convolution, in the precision of `cpu`.
pub fn of_input(cpu: &Cpu, conv: &Convolution, x: Elements) -> Converted<'static> {
    let Window { input, stride, pad, .. } = conv.window;
    let sizes = [input, conv.unstrided().window.input];
    let len = x.len() / conv.window.input_pixels() * sizes[1][0] * sizes[1][1] * conv.phases();
    Converted::written(
        len,
        cpu.simd.bf16,
        |sorted| for_format!(Elements(x) => for_format!(ElementsMut(sorted) => space_to_depth(cpu, x, (sizes, conv.channels), [stride, pad], sorted))),
    )
}

/// Returns the weight of the unstrided convolution. A kernel is sorted as an image is, with a tap for a pixel.
pub fn of_weight(cpu: &Cpu, conv: &Convolution, weight: &[f32]) -> Scratch {
    let (Window { kernel, stride, .. }, unstrided) = (conv.window, conv.unstrided());
    let (sizes, mut sorted) = ([kernel, unstrided.window.kernel], Scratch::new(unstrided.depth() * conv.filters));
    space_to_depth(cpu, weight, (sizes, conv.channels * conv.filters), [stride, [0; 2]], &mut sorted);
    sorted
}

/// Undoes [`of_weight`].
pub fn to_weight(cpu: &Cpu, conv: &Convolution, sorted: &[f32], weight: &mut [f32]) {
    let (Window { kernel, stride, .. }, len) = (conv.window, conv.channels * conv.filters);
    let width = conv.unstrided().window.kernel[1];
    cpu.split(conv.window.taps(), len, [weight], |taps, [weight]| {
        for (tap, to) in taps.zip(weight.chunks_exact_mut(len)) {
            let (row, column) = (tap / kernel[1], tap % kernel[1]);
            let phase = row % stride[0] * stride[1] + column % stride[1];
            let place = (row / stride[0] * width + column / stride[1]) * conv.phases() + phase;
            to.copy_from_slice(&sorted[place * len..][..len]);
        }
    });
}

/// Turns each block of `stride` pixels of the padded `images` into one pixel. `sizes` are those before and after.
fn space_to_depth<T: StoredElement>(
    cpu: &Cpu,
    images: &[impl StoredElement],
    ([from, to], channels): ([[usize; 2]; 2], usize),
    [stride, pad]: [[usize; 2]; 2],
    sorted: &mut [T],
) {
    let (samples, run) = (images.len() / (from[0] * from[1] * channels), stride[1] * channels);
    let (pixels, line) = (samples * to[0] * to[1], from[1] * channels);
    let sorted = Disjoint::new(sorted);
    cpu.split(
        pixels,
        stride[0] * run,
        [],
        #[inline(always)]
        |pixels, []| {
            // SAFETY: each task has pixels of its own.
            let sorted = unsafe { sorted.slice(pixels.start * stride[0] * run..pixels.end * stride[0] * run) };
            for (pixel, block) in pixels.zip(sorted.chunks_exact_mut(stride[0] * run)) {
                let (sample, row, column) = (pixel / to[1] / to[0], pixel / to[1] % to[0], pixel % to[1]);
                // These count the elements of a padded row.
                let (left, inside) = (column * run, pad[1] * channels..pad[1] * channels + line);
                let (first, end) = (inside.start.clamp(left, left + run), inside.end.clamp(left, left + run));
                for (padded_row, to) in (row * stride[0]..).zip(block.chunks_exact_mut(run)) {
                    let row = padded_row.checked_sub(pad[0]).filter(|&row| row < from[0] && first < end);
                    if row.is_none() || end - first < run {
                        to.fill(T::narrowed(0.0));
                    }
                    if let Some(row) = row {
                        let start = (sample * from[0] + row) * line + first - inside.start;
                        convert(&images[start..], &mut to[first - left..end - left]);
                    }
                }
            }
        },
    );
}

/// Puts the input's gradient together from its phases. `of_phase` gets the number of one, the convolution at stride 1 that
/// has only its pixels as an input, and the place for that one's gradient.
pub fn interleave(
    cpu: &Cpu,
    conv: &Convolution,
    epilogue: EpilogueArgs,
    dx: &mut [f32],
    of_phase: impl Fn(usize, &Convolution, &mut [f32]),
) {
    let Convolution { window: Window { input, stride, pad, .. }, channels, .. } = *conv;
    let (samples, mut sorted) = (dx.len() / (conv.window.input_pixels() * channels), Scratch::new(dx.len()));
    // These hold where each phase starts, and the size of its images.
    let (mut places, mut start) = (Vec::new(), 0);
    for phase in 0..conv.phases() {
        let offset = [phase / stride[1], phase % stride[1]];
        let pixels_before = |axis: usize, edge: usize| edge.saturating_sub(offset[axis]).div_ceil(stride[axis]);
        let size = [0, 1].map(|axis| pixels_before(axis, pad[axis] + input[axis]) - pixels_before(axis, pad[axis]));
        let pad = [0, 1].map(|axis| pixels_before(axis, pad[axis]));
        let own = Convolution { window: Window { input: size, pad, ..conv.unstrided().window }, ..*conv };
        let len = samples * own.window.input_pixels() * channels;
        if len > 0 {
            of_phase(phase, &own, &mut sorted[start..start + len]);
        }
        places.push((start, size));
        start += len;
    }
    let sorted = &*sorted;
    cpu.split(dx.len() / channels, channels, [dx], |pixels, [dx]| {
        for (pixel, to) in pixels.clone().zip(dx.chunks_exact_mut(channels)) {
            let (sample, row, column) = (pixel / input[1] / input[0], pixel / input[1] % input[0], pixel % input[1]);
            let (start, size) = places[(row + pad[0]) % stride[0] * stride[1] + (column + pad[1]) % stride[1]];
            let place = (sample * size[0] + row / stride[0]) * size[1] + column / stride[1];
            to.copy_from_slice(&sorted[start + place * channels..][..channels]);
        }
        // SAFETY: each task has pixels of its own.
        unsafe { epilogue.on(cpu.simd, pixels.start * channels, dx) };
    });
}
