//! A band of the left operand, without its zeros.

use std::arch::x86_64::*;

use super::operand::{LeftOperand, RowsAndSteps};
use super::tile::{BLOCK_STEPS, RowLists, UNROLL};
use crate::backend::cpu::kernels::vector::odd_lines;
use crate::backend::cpu::kernels::{Scratch, Simd, bf16};

/// This many rows are read at a time, which is one cache line of a transposed operand.
const FEW: usize = 16;

/// For each mask of eight lanes, the numbers of those that are set, one in each byte.
static SET_LANES: [u64; 256] = {
    let (mut table, mut mask) = ([0; 256], 0);
    while mask < 256 {
        let mut lane = 8;
        while lane > 0 {
            lane -= 1;
            if mask >> lane & 1 == 1 {
                table[mask] = table[mask] << 8 | lane;
            }
        }
        mask += 1;
    }
    table
};

/// Multiplying a number below 256 by this puts it into each byte.
const EACH_BYTE: u64 = u64::MAX / 255;

/// For each block of steps, the lists of all rows. Fields are dropped in order, and so give their memory back as to a stack.
pub struct SparseRows {
    steps: Scratch,
    values: Scratch,
    ends: Vec<u16>,
    rows: usize,
    /// The entries from one block's lists to the next one's.
    pitch: usize,
}

impl SparseRows {
    /// Lists the values of a `block` of `a`: those that are not zero, or else all if it `keeps_zeros`.
    #[target_feature(enable = "avx2,popcnt")]
    pub fn new(simd: Simd, a: &dyn LeftOperand, [rows, steps]: RowsAndSteps, keeps_zeros: bool) -> Self {
        let (blocks, pitch) = (steps.len().div_ceil(BLOCK_STEPS), odd_lines(rows.len() * BLOCK_STEPS + 8));
        assert!(pitch <= usize::from(u16::MAX));
        let (mut values, mut places) = (Scratch::new(blocks * pitch), Scratch::new(blocks * pitch / 4));
        let (mut ends, mut copy) = (vec![0; blocks * rows.len()], Scratch::new(FEW * odd_lines(steps.len())));
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut places);
        for first in (0..rows.len()).step_by(FEW) {
            let few = rows.start + first..rows.end.min(rows.start + first + FEW);
            let few = a.read(simd, [few, steps.clone()], &mut copy);
            for (block, ends) in ends.chunks_exact_mut(rows.len()).enumerate() {
                let (values, bytes) = (&mut values[block * pitch..][..pitch], &mut bytes[block * pitch..][..pitch]);
                let start = if first == 0 { 0 } else { usize::from(ends[first - 1]) };
                let (mut end, len) = (start, BLOCK_STEPS.min(steps.len() - block * BLOCK_STEPS));
                for row in 0..few.rows {
                    let from = &few.data[row * few.stride + block * BLOCK_STEPS..][..len];
                    end += list(from, keeps_zeros, &mut values[end..], &mut bytes[end..]);
                    ends[first + row] = end as u16;
                }
                bf16::round_all(simd, &mut values[start..end]);
            }
        }
        Self { steps: places, values, ends, rows: rows.len(), pitch }
    }

    pub fn block(&self, block: usize) -> RowLists<'_> {
        RowLists {
            values: &self.values[block * self.pitch..][..self.pitch],
            steps: &bytemuck::cast_slice(&self.steps)[block * self.pitch..][..self.pitch],
            ends: &self.ends[block * self.rows..][..self.rows],
        }
    }
}

/// Writes the list of one `row` of a block, and returns its length. Its padding points at the step after the row's last.
#[inline]
#[target_feature(enable = "avx2,popcnt")]
fn list(row: &[f32], keeps_zeros: bool, values: &mut [f32], steps: &mut [u8]) -> usize {
    assert!(row.len() <= BLOCK_STEPS && values.len().min(steps.len()) >= BLOCK_STEPS + 8);
    let ((vectors, rest), mut len, mut first) = (row.as_chunks::<8>(), 0, 0);
    let always = if keeps_zeros { 0xff } else { 0 };
    for vector in vectors {
        let vector: __m256 = bytemuck::cast(*vector);
        let mask = (_mm256_movemask_ps(_mm256_cmp_ps::<_CMP_NEQ_UQ>(vector, _mm256_setzero_ps())) | always) as u8;
        let lanes = &SET_LANES[usize::from(mask)];
        // SAFETY: no more entries have been written than steps read, and there is room for all and one vector more.
        unsafe {
            let order = _mm256_cvtepu8_epi32(_mm_loadl_epi64(std::ptr::from_ref(lanes).cast()));
            _mm256_storeu_ps(values.as_mut_ptr().add(len), _mm256_permutevar8x32_ps(vector, order));
            steps.as_mut_ptr().add(len).cast::<u64>().write_unaligned(lanes + first);
        }
        (len, first) = (len + mask.count_ones() as usize, first + 8 * EACH_BYTE);
    }
    for (step, &value) in (8 * vectors.len()..).zip(rest) {
        (values[len], steps[len]) = (value, step as u8);
        len += usize::from(keeps_zeros || value != 0.0);
    }
    values[len..][..UNROLL].fill(0.0);
    steps[len..][..UNROLL].fill(row.len() as u8);
    len.next_multiple_of(UNROLL)
}
