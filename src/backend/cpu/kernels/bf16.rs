//! Rounds to bf16, which is the upper half of an f32.
//!
//! Two bf16 multiply exactly in f32, so a CPU without bf16 instructions only needs to round the operands.

use super::{Cpu, Scratch, Simd};

/// Rounds to the nearest bf16, and to even on a tie. NaN stays NaN.
#[inline(always)]
fn round(x: f32) -> u32 {
    let bits = x.to_bits();
    (if x.is_nan() { bits | 0x40_0000 } else { bits + 0x7fff + (bits >> 16 & 1) }) & 0xffff_0000
}

/// Rounds to the bits of a bf16.
#[inline(always)]
pub fn bits(x: f32) -> u16 {
    (round(x) >> 16) as u16
}

/// Rounds to the precision of `simd`, which in f32 changes nothing.
pub fn round_all(simd: Simd, values: &mut [f32]) {
    if !simd.bf16 {
        return;
    }
    simd.vectorize(
        #[inline(always)]
        || {
            for value in values {
                *value = f32::from_bits(round(*value));
            }
        },
    );
}

/// An element of a saved activation: an f32, or the bits of a bf16.
pub trait SavedElement: Copy + Sync {
    fn widened(self) -> f32;
}

impl SavedElement for f32 {
    #[inline(always)]
    fn widened(self) -> f32 {
        self
    }
}

impl SavedElement for u16 {
    #[inline(always)]
    fn widened(self) -> f32 {
        f32::from_bits(u32::from(self) << 16)
    }
}

/// Returns the `len` elements of a value in bf16, or `None` if it has as many `words` and so is in f32.
pub fn halves(words: &[f32], len: usize) -> Option<&[u16]> {
    (words.len() < len).then(|| &bytemuck::cast_slice(words)[..len])
}

/// Rounds `values` into `words`, each of which holds two.
pub fn narrow(cpu: &Cpu, values: &[f32], words: &mut [f32]) {
    cpu.split(
        words.len(),
        2,
        [words],
        #[inline(always)]
        |own, [words]| {
            let halves: &mut [u16] = bytemuck::cast_slice_mut(words);
            halves.iter_mut().zip(&values[2 * own.start..]).for_each(|(half, &value)| *half = bits(value));
        },
    );
}

/// Undoes [`narrow`].
pub fn widen(cpu: &Cpu, words: &[f32], values: &mut [f32]) {
    let halves: &[u16] = bytemuck::cast_slice(words);
    cpu.split(
        values.len(),
        1,
        [values],
        #[inline(always)]
        |own, [values]| {
            values.iter_mut().zip(&halves[own]).for_each(|(value, &half)| *value = half.widened());
        },
    );
}

/// Calls `work` with the operands, rounded to the precision of `cpu`. This is for kernels that read them where they lie.
pub fn with_operands<const N: usize>(cpu: &Cpu, operands: [&[f32]; N], work: impl FnOnce([&[f32]; N])) {
    if !cpu.simd.bf16 {
        return work(operands);
    }
    let copies = operands.map(|operand| {
        let mut copy = Scratch::new(operand.len());
        cpu.split(
            operand.len(),
            1,
            [&mut copy],
            #[inline(always)]
            |range, [copy]| {
                copy.iter_mut().zip(&operand[range]).for_each(|(copy, &value)| *copy = f32::from_bits(round(value)));
            },
        );
        copy
    });
    work(copies.each_ref().map(|copy| &**copy));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_is_that_of_the_half_crate() {
        let edges = [0x3f80_8000, 0x3f81_8000, 0x3f80_8001, 0x7f7f_ffff, 0x7f80_0000, 0xff80_0000, 0x8000_0000];
        for x in (0..u32::MAX).step_by(40_009).chain(edges).map(f32::from_bits).filter(|x| !x.is_nan()) {
            assert_eq!(round(x), burn::tensor::bf16::from_f32(x).to_f32().to_bits(), "{x}");
        }
        assert!([0x7f80_0001, u32::MAX].iter().all(|&bits| f32::from_bits(round(f32::from_bits(bits))).is_nan()));
    }
}
