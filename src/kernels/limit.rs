//! The most arithmetic that the threads can do: multiply-adds that wait for nothing and touch no memory.

use std::hint::black_box;
use std::time::Instant;

use super::cpu::Cpu;
use super::vector::{Vector, with_vector};

/// Independent sums, enough to fill the pipelines of any processor.
const SUMS: usize = 12;
const STEPS: usize = 1 << 19;
const TRIES: usize = 20;

/// In FLOPs a second. It is the best of several short tries, because noise only slows.
pub fn measure(cpu: &Cpu) -> f64 {
    let once = |_| {
        let started = Instant::now();
        // SAFETY: a unit is proof of its instructions.
        cpu.tasks(cpu.threads(), |_| unsafe { with_vector!(cpu.unit, spin()) });
        started.elapsed().as_secs_f64()
    };
    let seconds = (0..TRIES).map(once).fold(f64::INFINITY, f64::min);
    // SAFETY: as above.
    let lanes = unsafe { with_vector!(cpu.unit, lanes()) };
    (2 * SUMS * STEPS * lanes * cpu.threads()) as f64 / seconds
}

#[inline(always)]
unsafe fn lanes<V: Vector>() -> usize {
    V::LANES
}

#[inline(always)]
unsafe fn spin<V: Vector>() {
    // SAFETY: the caller vouches for the instructions.
    unsafe {
        let (mut sums, factor) = (black_box([V::splat(0.0); SUMS]), black_box(V::splat(0.5)));
        for _ in 0..STEPS {
            // Each product depends on its sum, so that none is worked out once for all steps.
            for sum in &mut sums {
                *sum = factor.add_product(*sum, factor);
            }
        }
        black_box(sums.map(black_box));
    }
}
