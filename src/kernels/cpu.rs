//! The handle that every kernel takes: an instruction set that this processor has, and threads to run it on.

use std::ops::Range;

use super::disjoint::Disjoint;
use super::threads::Threads;
use crate::spec::{Isa, Precision};

/// Work on fewer elements than this is not worth handing to another thread.
const GRAIN: usize = 8192;

/// The widest instruction set that this processor has.
pub fn best_isa() -> Isa {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        let avx512 = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        return if avx512 { Isa::Avx512 } else { Isa::Avx2 };
    }
    Isa::Portable
}

/// Proof that the processor can run these instructions: only [`Cpu`] makes one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unit {
    kind: Kind,
    /// Whether the operands of products are rounded to bf16.
    pub bf16: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// The tile shapes of AVX-512 on plain arrays, so that any machine can test them.
    #[cfg(test)]
    Emulated512,
}

impl Unit {
    pub fn kind(self) -> Kind {
        self.kind
    }

    /// Whether one instruction multiplies pairs of bf16, and this unit is to use it.
    pub fn has_pairs(self) -> bool {
        self.bf16
            && match self.kind {
                #[cfg(target_arch = "x86_64")]
                Kind::Avx512 => is_x86_feature_detected!("avx512bf16"),
                #[cfg(test)]
                Kind::Emulated512 => true,
                _ => false,
            }
    }

    /// Runs `body` compiled for this instruction set. Mark the closure `#[inline(always)]`: only what is inlined here
    /// gets the wider vectors.
    #[inline(always)]
    pub fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        self.vectorize_with(
            #[inline(always)]
            |_| body(),
        )
    }

    /// Likewise, and `body` is told whether multiply-add is one instruction. The compiler knows the answer too.
    #[inline(always)]
    pub fn vectorize_with<R>(self, body: impl FnOnce(bool) -> R) -> R {
        match self.kind {
            // SAFETY: a `Unit` of this kind exists only where the features were detected.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => unsafe {
                super::vector::x86::avx2(
                    #[inline(always)]
                    || body(true),
                )
            },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => unsafe {
                super::vector::x86::avx512(
                    #[inline(always)]
                    || body(true),
                )
            },
            _ => body(cfg!(target_arch = "aarch64")),
        }
    }
}

pub struct Cpu {
    pub(super) unit: Unit,
    threads: Threads,
}

impl Cpu {
    /// Uses the widest instruction set that the processor has, up to `isa`.
    pub fn new(isa: Isa, threads: usize) -> Self {
        let kind = match isa.min(best_isa()) {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => Kind::Avx512,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => Kind::Avx2,
            _ => Kind::Portable,
        };
        Self { unit: Unit { kind, bf16: false }, threads: Threads::new(threads) }
    }

    pub fn with_precision(mut self, precision: Precision) -> Self {
        self.unit.bf16 = precision == Precision::Bf16;
        self
    }

    pub fn use_threads(&mut self, threads: usize) {
        if threads != self.threads() {
            self.threads = Threads::new(threads);
        }
    }

    /// One handle for each instruction set that this processor has, and one with the tile shapes of AVX-512.
    #[cfg(test)]
    pub fn every_kind(threads: usize) -> Vec<Self> {
        let native = Isa::ALL.into_iter().filter(|&isa| isa <= best_isa()).map(|isa| Self::new(isa, threads));
        native
            .chain([Self { unit: Unit { kind: Kind::Emulated512, bf16: false }, threads: Threads::new(threads) }])
            .collect()
    }

    pub(super) fn threads(&self) -> usize {
        self.threads.count()
    }

    pub(super) fn tasks(&self, count: usize, task: impl Fn(usize) + Sync) {
        self.threads.run(count, &task);
    }

    /// Cuts `items` into ranges, and gives `body` each range with its part of every output. The parts are equal shares,
    /// and `cost` is about the number of elements touched for one item. The cut depends on the number of threads, so
    /// `body` must treat each item on its own. Mark it `#[inline(always)]` to have it vectorised.
    #[inline(always)]
    pub fn split<const N: usize>(
        &self,
        items: usize,
        cost: usize,
        outputs: [&mut [f32]; N],
        body: impl Fn(Range<usize>, [&mut [f32]; N]) + Sync,
    ) {
        if items == 0 {
            return;
        }
        assert!(outputs.iter().all(|output| output.len().is_multiple_of(items)));
        let each = items.div_ceil(8 * self.threads()).max(GRAIN.div_ceil(cost.max(1)));
        let outputs = outputs.map(|output| (output.len() / items, Disjoint::new(output)));
        self.tasks(items.div_ceil(each), |task| {
            let range = task * each..items.min((task + 1) * each);
            // SAFETY: the ranges of different tasks do not overlap, and each task runs once.
            let parts = outputs.map(|(share, output)| unsafe { output.slice(range.start * share..range.end * share) });
            self.unit.vectorize(
                #[inline(always)]
                || body(range, parts),
            );
        });
    }
}

impl std::fmt::Debug for Cpu {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:?} on {} threads", self.unit.kind, self.threads())
    }
}
