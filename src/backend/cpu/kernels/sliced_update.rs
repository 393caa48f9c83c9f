//! Updates some rows of a dense weight from the inputs and the output gradients of several replicas.
//!
//! Each replica's gradient is summed by itself before their mean is taken, so the bits are those of an all-reduce.

use super::micro_kernel::{TILE_ROWS, even_part};
use super::optimizer::{OptimizerStep, weighted_sum};
use super::pack::transpose;
use super::packed_weight::PackedWeight;
use super::prefetch::PrefetchQueue;
use super::{Cpu, Disjoint, Matrix, Scratch, streaming};

/// One replica's gradient for a band of rows takes about this many floats, so that all stay in the second-level cache.
const BAND_FLOATS: usize = 12 * 1024;

/// A replica's gradient `xᵀ · dy`, and its `share` of the mean.
pub struct GradientFactors<'a> {
    pub share: f32,
    pub x: Matrix<'a>,
    pub dy: Matrix<'a>,
}

/// The `optimizer` has one row of each state tensor for each column of `x`. Their new values also go to `copies`, tensor after tensor.
pub fn update_rows(cpu: &Cpu, replicas: &[GradientFactors], optimizer: OptimizerStep, copies: &mut [f32]) {
    let (rows, width) = (replicas[0].x.columns, replicas[0].dy.columns);
    assert!(replicas.iter().all(|GradientFactors { x, dy, .. }| {
        !x.transposed && x.rows == dy.rows && [x.columns, dy.columns] == [rows, width]
    }));
    let copies = Vec::from_iter(copies.chunks_exact_mut(rows * width).map(Disjoint::new));
    let packed = Vec::from_iter(replicas.iter().map(|replica| PackedWeight::new(cpu, replica.dy)));
    let height = even_part(rows, BAND_FLOATS.div_ceil(width), TILE_ROWS);
    cpu.tasks(rows.div_ceil(height), |task| {
        let band = task * height..rows.min((task + 1) * height);
        let (first, len) = (band.start * width, band.len() * width);
        let (mut gradients, mut mean) = (Scratch::new(replicas.len() * len), Scratch::new(len));
        for (index, gradient) in gradients.chunks_exact_mut(len).enumerate() {
            let x = replicas[index].x.block(0..replicas[index].x.rows, band.clone());
            let mut turned = Scratch::new(x.rows * x.columns);
            // SAFETY: a `Matrix` lies within its data, and `turned` has its size.
            unsafe { transpose(cpu.simd, x.data.as_ptr(), [x.rows, x.columns], x.stride, turned.as_mut_ptr(), x.rows) };
            // Each product fetches its share of what the update then touches.
            let (mut queue, share) = (PrefetchQueue::default(), len.div_ceil(replicas.len()));
            for tensor in optimizer.addresses(first + index * share).into_iter().flatten() {
                queue.push_floats(tensor, share);
            }
            packed[index].multiply_alone(cpu, Matrix::new(&turned, x.rows), gradient, &mut queue);
        }
        let shares = replicas.iter().map(|replica| replica.share);
        weighted_sum(cpu, &Vec::from_iter(shares.zip(gradients.chunks_exact(len))), &mut mean);
        // SAFETY: each task has rows of its own.
        unsafe {
            optimizer.on(cpu.simd, first, &mean);
            // The other replicas have had these lines last.
            for (tensor, copy) in optimizer.state().iter().zip(&copies) {
                streaming::copy(tensor.slice(first..first + len), copy.slice(first..first + len));
            }
        }
        streaming::finish();
    });
}
