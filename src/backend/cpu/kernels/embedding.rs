//! Embedding lookup and its gradient. Token ids are floats that hold whole numbers.

use super::Cpu;
use super::reduce::accumulate;

pub fn forward(cpu: &Cpu, ids: &[f32], table: &[f32], y: &mut [f32]) {
    let width = y.len() / ids.len();
    cpu.split(ids.len(), width, [y], |tokens, [y]| {
        for (&id, y) in ids[tokens].iter().zip(y.chunks_exact_mut(width)) {
            y.copy_from_slice(&table[id as usize * width..][..width]);
        }
    });
}

/// Each task owns some rows of the table and goes through all tokens, so a row's sum is in the tokens' order.
pub fn gradient(cpu: &Cpu, ids: &[f32], dy: &[f32], d_table: &mut [f32]) {
    let width = dy.len() / ids.len();
    cpu.split(
        d_table.len() / width,
        width,
        [d_table],
        #[inline(always)]
        |rows, [d_table]| {
            d_table.fill(0.0);
            for (&id, dy) in ids.iter().zip(dy.chunks_exact(width)) {
                if rows.contains(&(id as usize)) {
                    accumulate(&mut d_table[(id as usize - rows.start) * width..][..width], dy);
                }
            }
        },
    );
}
