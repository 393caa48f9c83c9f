//! Operands of products in bf16, which is the upper half of an f32.
//!
//! A product of two bf16 is exact in f32, so rounding the operands is all that a processor without the instruction needs.

use super::cpu::{Cpu, Unit};
use super::scratch::Scratch;

/// To the nearest, and to even on a tie. NaN stays NaN.
#[inline(always)]
fn round(x: f32) -> u32 {
    let bits = x.to_bits();
    (if x.is_nan() { bits | 0x40_0000 } else { bits + 0x7fff + (bits >> 16 & 1) }) & 0xffff_0000
}

pub(super) fn round_all(unit: Unit, values: &mut [f32]) {
    unit.vectorize(
        #[inline(always)]
        || {
            for value in values {
                *value = f32::from_bits(round(*value));
            }
        },
    );
}

/// Makes each element of `both` a pair of bf16: its own value, and that of `second`.
pub(super) fn pair_up(unit: Unit, both: &mut [f32], second: &[f32]) {
    unit.vectorize(
        #[inline(always)]
        || {
            for (both, &second) in both.iter_mut().zip(second) {
                *both = f32::from_bits(round(*both) >> 16 | round(second));
            }
        },
    );
}

/// Calls `work` with the two operands as the precision of `cpu` has them.
pub(super) fn with_operands(cpu: &Cpu, operands: [&[f32]; 2], work: impl FnOnce([&[f32]; 2])) {
    if !cpu.unit.bf16 {
        return work(operands);
    }
    let [first, second] = operands.map(|operand| {
        let mut copy = Scratch::new(operand.len());
        cpu.split(operand.len(), 1, [&mut copy], |range, [copy]| {
            copy.copy_from_slice(&operand[range]);
            round_all(cpu.unit, copy);
        });
        copy
    });
    work([&first, &second]);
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
