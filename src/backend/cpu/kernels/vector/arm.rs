//! The vectors of NEON, which every 64-bit Arm CPU has.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is a few instructions under the trait's contract")]

use std::arch::aarch64::*;

use super::Vector;

/// Four floats in one of NEON's 32 registers.
#[derive(Clone, Copy)]
pub struct Neon(float32x4_t);

impl Vector for Neon {
    const LANES: usize = 4;
    const PANEL: usize = 4;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self(vdupq_n_f32(value))
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        Self(vld1q_f32(from))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        Self(vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from))))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        vst1q_f32(to, self.0);
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        let zeros = vdupq_n_f32(0.0);
        let first_two = || vcombine_f32(vld1_f32(from), vget_low_f32(zeros));
        Self(match count {
            0 => zeros,
            1 => vld1q_lane_f32::<0>(from, zeros),
            2 => first_two(),
            3 => vld1q_lane_f32::<2>(from.add(2), first_two()),
            _ => vld1q_f32(from),
        })
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        match count {
            0 => {}
            1 => vst1q_lane_f32::<0>(to, self.0),
            2 => vst1_f32(to, vget_low_f32(self.0)),
            3 => {
                vst1_f32(to, vget_low_f32(self.0));
                vst1q_lane_f32::<2>(to.add(2), self.0);
            }
            _ => self.store(to),
        }
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(vaddq_f32(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn subtract(self, other: Self) -> Self {
        Self(vsubq_f32(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn multiply(self, other: Self) -> Self {
        Self(vmulq_f32(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        Self(vfmaq_f32(self.0, a.0, b.0))
    }

    #[inline(always)]
    unsafe fn if_higher(self, other: Self, then: Self, otherwise: Self) -> Self {
        // Only NaN is not equal to itself.
        let is_higher = vornq_u32(vcgtq_f32(self.0, other.0), vceqq_f32(self.0, self.0));
        Self(vbslq_f32(is_higher, then.0, otherwise.0))
    }

    #[inline(always)]
    unsafe fn relu(self) -> Self {
        Self(vbslq_f32(vcltzq_f32(self.0), vdupq_n_f32(0.0), self.0))
    }

    #[inline(always)]
    unsafe fn transpose_8x8(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        for (top, left) in [(0, 0), (0, 4), (4, 0), (4, 4)] {
            let row = |row: usize| vld1q_f32(from.add((top + row) * from_stride + left));
            let (even, odd) = (vzipq_f32(row(0), row(2)), vzipq_f32(row(1), row(3)));
            let (first, last) = (vzipq_f32(even.0, odd.0), vzipq_f32(even.1, odd.1));
            for (column, values) in [first.0, first.1, last.0, last.1].into_iter().enumerate() {
                vst1q_f32(to.add((left + column) * to_stride + top), values);
            }
        }
    }
}
