//! The micro-kernel of sparse products: one row by a panel, whose steps it picks from the first-level cache.

use std::arch::asm;
use std::arch::x86_64::*;

use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::vector::{LINE, prefetch_to_write};

/// The columns of a panel. Its eight vectors of sums keep two multiply-add units busy.
pub const PANEL: usize = 64;
/// So many steps of a panel fit the first-level cache, beside the lists that stream through it.
pub const BLOCK_STEPS: usize = 96;
/// The kernel takes this many entries at a time, and each list is padded to a multiple of it.
pub const UNROLL: usize = 4;

/// For each row, the values that it has in one block, and the step of each. A row's list ends where the next one's begins.
pub struct RowLists<'a> {
    pub values: &'a [f32],
    pub steps: &'a [u8],
    pub ends: &'a [u16],
}

/// Rows of [`PANEL`] sums: the first, and the floats from each to the next.
#[derive(Clone, Copy)]
pub struct PanelRows {
    pub first: *mut f32,
    pub stride: usize,
}

/// Computes `to = from + lists · block`, with a ReLU or without, and works through the `queues` meanwhile.
///
/// # Safety
/// The `block` must have each step that is listed. All rows must be valid, and nothing else may touch those of `to` meanwhile.
#[inline(never)]
#[target_feature(enable = "avx2,fma")]
pub unsafe fn add_block(
    lists: RowLists,
    block: &[f32],
    [from, to]: [PanelRows; 2],
    relu: bool,
    queues: &mut [PrefetchQueue; 2],
) {
    let (floor, mut entry) = (_mm256_set1_ps(if relu { 0.0 } else { f32::NEG_INFINITY }), 0);
    for (row, &end) in lists.ends.iter().enumerate() {
        queues.iter_mut().for_each(PrefetchQueue::fetch_some);
        if to.stride > PANEL {
            let ahead = to.first.wrapping_add((row + 3) * to.stride);
            (0..PANEL).step_by(LINE).for_each(|column| prefetch_to_write(ahead.wrapping_add(column)));
        }
        // SAFETY: a list lies within its values and steps, and the caller vouches for the rest.
        unsafe {
            let mut sums = from.first.add(row * from.stride).cast::<[__m256; 8]>().read_unaligned();
            while entry < usize::from(end) {
                let mut values =
                    _mm256_broadcast_ps(&lists.values.as_ptr().add(entry).cast::<__m128>().read_unaligned());
                let mut steps = lists.steps.as_ptr().add(entry).cast::<u32>().read_unaligned() as usize;
                // Loads bound the speed, and without this the compiler would load each value and each step by itself.
                asm!("/* {} {} */", inout(ymm_reg) values, inout(reg) steps, options(pure, nomem, nostack, preserves_flags));
                let spread = [
                    _mm256_shuffle_ps::<0x00>(values, values),
                    _mm256_shuffle_ps::<0x55>(values, values),
                    _mm256_shuffle_ps::<0xaa>(values, values),
                    _mm256_shuffle_ps::<0xff>(values, values),
                ];
                for (index, value) in spread.into_iter().enumerate() {
                    let right = block.as_ptr().add((steps >> (8 * index) & 0xff) * PANEL);
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = _mm256_fmadd_ps(value, _mm256_loadu_ps(right.add(8 * vector)), *sum);
                    }
                }
                entry += UNROLL;
            }
            for (vector, sum) in sums.into_iter().enumerate() {
                // Of a pair with a NaN, this instruction gives the second.
                _mm256_storeu_ps(to.first.add(row * to.stride + 8 * vector), _mm256_max_ps(floor, sum));
            }
        }
    }
}
