//! Measures the peak FLOP rate of the threads, with multiply-adds that wait for nothing and touch no memory.

use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::vector::{Vector, with_vector};
use super::{Cpu, tiled};

/// This many independent sums fill the pipelines of any CPU.
const SUMS: usize = 12;
const STEPS: usize = 1 << 19;
const TRIES: usize = 20;

/// Returns FLOPs a second. It is the best of several short tries, because noise only slows.
pub fn measure(cpu: &Cpu) -> f64 {
    let once = |_| {
        let (started, flops) = (Instant::now(), AtomicUsize::new(0));
        cpu.tasks(cpu.threads(), |_| {
            // SAFETY: the `Simd` token proves the instructions.
            let done = if cpu.simd.has_tiles() {
                tiled::peak_loop(cpu.simd)
            } else {
                unsafe { with_vector!(cpu.simd, spin()) }
            };
            flops.fetch_add(done, Relaxed);
        });
        flops.into_inner() as f64 / started.elapsed().as_secs_f64()
    };
    (0..TRIES).map(once).fold(0.0, f64::max)
}

/// Returns the FLOPs that it did.
#[inline(always)]
unsafe fn spin<V: Vector>() -> usize {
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
    2 * SUMS * STEPS * V::LANES
}
