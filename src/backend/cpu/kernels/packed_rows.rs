//! Moves between `[N, T, D]` with padding and the rows of the real tokens alone, which follow each other.

use super::{Cpu, Disjoint};
use crate::random::Key;

/// Returns the first packed row of each sample, and then the number of all rows.
pub fn starts(lengths: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut starts = vec![0];
    for length in lengths {
        starts.push(starts[starts.len() - 1] + length);
    }
    starts
}

/// Gives `fill` each sample's number with its part of the packed rows `to`, which are `width` wide.
fn for_each_sample(cpu: &Cpu, starts: &[usize], width: usize, to: &mut [f32], fill: impl Fn(usize, &mut [f32]) + Sync) {
    let (samples, to) = (starts.len() - 1, Disjoint::new(to));
    cpu.split(samples, starts[samples] * width / samples, [], |own, []| {
        // SAFETY: the rows of two samples do not overlap.
        own.for_each(|sample| fill(sample, unsafe { to.slice(starts[sample] * width..starts[sample + 1] * width) }));
    });
}

pub fn pack(cpu: &Cpu, tokens: usize, lengths: &[f32], padded: &[f32], packed: &mut [f32]) {
    let (starts, size) = (starts(lengths.iter().map(|&length| length as usize)), padded.len() / lengths.len());
    for_each_sample(cpu, &starts, size / tokens, packed, |sample, to| {
        to.copy_from_slice(&padded[sample * size..][..to.len()])
    });
}

/// The padding becomes zeros.
pub fn unpack(cpu: &Cpu, tokens: usize, lengths: &[f32], packed: &[f32], padded: &mut [f32]) {
    let (starts, size) = (starts(lengths.iter().map(|&length| length as usize)), padded.len() / lengths.len());
    cpu.split(lengths.len(), size, [padded], |samples, [padded]| {
        for (sample, to) in samples.zip(padded.chunks_exact_mut(size)) {
            let real = &packed[starts[sample] * (size / tokens)..starts[sample + 1] * (size / tokens)];
            to[..real.len()].copy_from_slice(real);
            to[real.len()..].fill(0.0);
        }
    });
}

/// Draws the masks that the real tokens would get among their padding.
pub fn dropout_masks(cpu: &Cpu, p: f32, keys: &[Key], lengths: &[usize], masks: &mut [f32]) {
    let starts = starts(lengths.iter().copied());
    for_each_sample(cpu, &starts, masks.len() / starts[lengths.len()], masks, |sample, mask| {
        cpu.simd.vectorize(
            #[inline(always)]
            || keys[sample].dropout_mask(p, mask),
        )
    });
}
