//! Estimates what skipping zeros gains. That follows from the sizes and the data alone, and not from the number of threads.

use super::tile::PANEL;
use crate::backend::cpu::kernels::{LINE, Simd};

/// The share of the values of `x` that are not zero, as a sample from fixed places has it.
fn density(x: &[f32]) -> f64 {
    const RUNS: usize = 128;
    let (mut read, mut zeros) = (0, 0);
    for run in 0..RUNS {
        // The golden ratio spreads the places over the rows and the columns, whatever their numbers.
        let first = (x.len() as f64 * (run as f64 * 0.618_033_988_749_895).fract()) as usize / LINE * LINE;
        let values = &x[first..x.len().min(first + LINE)];
        (read, zeros) = (read + values.len(), zeros + values.iter().filter(|&&value| value == 0.0).count());
        if run == RUNS / 16 && zeros == 0 {
            break;
        }
    }
    1.0 - zeros as f64 / read as f64
}

/// How many times as fast a product of this many rows, steps and columns gets, if its left operand has the values of `x`.
pub fn gain(simd: Simd, [rows, depth, columns]: [usize; 3], x: &[f32]) -> f64 {
    /// If a dense multiply-add costs 1: that of a listed value, what each step adds to it, and that of listing a step.
    const COSTS: [f64; 3] = [1.2, 0.14, 14.0];
    const LEAST_DEPTH: usize = 32;
    const LEAST_MULTIPLY_ADDS: usize = 4 << 20;
    if !simd.skips_zeros() || depth < LEAST_DEPTH || rows * depth * columns < LEAST_MULTIPLY_ADDS {
        return 0.0;
    }
    let of_panels = (COSTS[0] * density(x) + COSTS[1]) * columns.next_multiple_of(PANEL) as f64;
    columns as f64 / (of_panels + COSTS[2])
}
