//! The handle that every kernel takes: an instruction set that this CPU has, and threads to run it on.

use std::ops::Range;

use super::Disjoint;
use super::detect::best_isa;
use super::rehearsal::Rehearsal;
use super::thread_pool::ThreadPool;
use crate::spec::{Isa, Precision};

/// Work on fewer elements than this is not worth handing to another thread.
const GRAIN: usize = 8192;

/// A token that proves that the CPU has a SIMD instruction set, because only [`Cpu`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Simd {
    kind: IsaKind,
    /// Whether the operands of matmuls are rounded to bf16.
    pub bf16: bool,
    isa: Isa,
}

/// An instruction set for which this build has kernels.
#[derive(Clone, Copy, Debug)]
pub enum IsaKind {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// The tile shapes of AVX-512 on plain arrays, so that any machine can test them.
    #[cfg(test)]
    Emulated512,
}

impl Simd {
    pub fn kind(self) -> IsaKind {
        self.kind
    }

    pub fn isa(self) -> Isa {
        self.isa
    }

    /// Whether matmuls run on tiles of bf16, because the precision asks for bf16 and the CPU can multiply it.
    pub fn has_tiles(self) -> bool {
        self.bf16 && self.isa.has_tiles()
    }

    /// Whether large matmuls are [paired products](super::paired).
    pub fn pairs_products(self) -> bool {
        matches!(self.isa, Isa::Avx2Fadd | Isa::Avx512Fadd)
    }

    /// Gives up the vectors of AVX-512.
    #[cfg(target_arch = "x86_64")]
    pub fn at_most_avx2(self) -> Self {
        if let IsaKind::Avx512 = self.kind { Self { kind: IsaKind::Avx2, isa: Isa::Avx2, ..self } } else { self }
    }

    /// Whether a matmul may be a [sparse product](super::sparse).
    #[cfg(target_arch = "x86_64")]
    pub fn skips_zeros(self) -> bool {
        matches!(self.isa, Isa::Avx2 | Isa::Avx2Fadd)
    }

    pub fn has_amx(self) -> bool {
        self.isa == Isa::Amx
    }

    /// Runs `body` compiled for this instruction set. It needs `#[inline(always)]` to get the wider vectors.
    #[inline(always)]
    pub fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        self.vectorize_with(
            #[inline(always)]
            |_| body(),
        )
    }

    /// Like [`Self::vectorize`], and tells `body` whether multiply-add is fused, which is a constant once inlined.
    #[inline(always)]
    pub fn vectorize_with<R>(self, body: impl FnOnce(bool) -> R) -> R {
        match self.kind {
            // SAFETY: a `Simd` of this kind exists only where the features were detected.
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx2 => unsafe {
                super::vector::x86::avx2(
                    #[inline(always)]
                    || body(true),
                )
            },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            IsaKind::Avx512 => unsafe {
                super::vector::x86::avx512(
                    #[inline(always)]
                    || body(true),
                )
            },
            _ => body(cfg!(target_arch = "aarch64")),
        }
    }
}

/// The instruction set, the precision and the thread pool with which kernels run.
pub struct Cpu {
    pub simd: Simd,
    threads: ThreadPool,
    /// If there is one, it takes the place of the threads.
    rehearsal: Option<Rehearsal>,
}

impl Cpu {
    /// Uses the widest instruction set that the CPU has, up to `isa`.
    pub fn new(isa: Isa, threads: usize) -> Self {
        let isa = isa.min(best_isa());
        let kind = match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 | Isa::Avx512Bf16 | Isa::Avx512Fadd | Isa::Amx => IsaKind::Avx512,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 | Isa::Avx2Fadd => IsaKind::Avx2,
            _ => IsaKind::Portable,
        };
        Self { simd: Simd { kind, bf16: false, isa }, threads: ThreadPool::new(threads), rehearsal: None }
    }

    pub fn with_precision(mut self, precision: Precision) -> Self {
        self.simd.bf16 = precision == Precision::Bf16;
        self.simd.isa = self.simd.isa.used_in(precision);
        self
    }

    pub fn use_threads(&mut self, threads: usize) {
        if threads != self.threads.count() {
            self.threads = ThreadPool::new(threads);
        }
    }

    /// Makes a handle for each instruction set that this CPU computes this `precision` with, and emulates the others.
    #[cfg(test)]
    pub fn every_kind(precision: Precision, threads: usize) -> Vec<Self> {
        let used = Isa::ALL.into_iter().filter(|&isa| isa.used_in(precision) == isa);
        let native = used.clone().filter(|&isa| isa <= best_isa()).map(|isa| Self::new(isa, threads));
        let emulated = used
            .filter(|&isa| isa >= Isa::Avx512 && isa != Isa::Avx512Fadd)
            .map(|isa| Self { simd: Simd { kind: IsaKind::Emulated512, bf16: false, isa }, ..Self::new(isa, threads) });
        native.chain(emulated).map(|cpu| cpu.with_precision(precision)).collect()
    }

    /// From now on, kernels cut their work for this many `threads`, and the calling thread does all of it. Calling it
    /// again with as many says that the same step is rehearsed once more.
    pub fn rehearse(&mut self, threads: usize) {
        match &self.rehearsal {
            Some(rehearsal) if rehearsal.threads == threads => rehearsal.repeat_step(),
            _ => self.rehearsal = Some(Rehearsal::new(threads)),
        }
    }

    /// By how many seconds the threads of a rehearsal would have been ahead of the clock by now.
    pub fn seconds_saved(&self) -> f64 {
        self.rehearsal.as_ref().map_or(0.0, Rehearsal::seconds_saved)
    }

    /// The threads that a job would get. Inside a task, that is one.
    pub fn threads(&self) -> usize {
        match &self.rehearsal {
            Some(rehearsal) if !rehearsal.is_busy() => rehearsal.threads,
            None if !self.threads.is_busy() => self.threads.count(),
            _ => 1,
        }
    }

    pub fn tasks(&self, count: usize, task: impl Fn(usize) + Sync) {
        let task: &(dyn Fn(usize) + Sync) = &task;
        match &self.rehearsal {
            Some(rehearsal) => rehearsal.run(count, task),
            None => self.threads.run(count, task),
        }
    }

    /// Runs equal tasks, each of which could keep this `share` of all threads busy by itself. If giving each task one thread
    /// keeps as many busy, it does that. Otherwise the tasks run one after the other.
    pub fn nested_tasks(&self, count: usize, share: f64, task: impl Fn(usize) + Sync) {
        if count as f64 >= share * count.next_multiple_of(self.threads()) as f64 {
            self.tasks(count, task);
        } else {
            (0..count).for_each(task);
        }
    }

    /// Copies with all threads.
    pub fn copy(&self, from: &[f32], to: &mut [f32]) {
        self.split(from.len(), 1, [to], |range, [to]| to.copy_from_slice(&from[range]));
    }

    /// A parallel for: cuts `items` into ranges, and gives `body` each range with its equal share of every output.
    /// `cost` is about the number of elements touched for one item. The cut depends on the number of threads, so `body`
    /// must treat each item on its own. Mark it `#[inline(always)]` to have it vectorised.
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
            self.simd.vectorize(
                #[inline(always)]
                || body(range, parts),
            );
        });
    }
}

impl std::fmt::Debug for Cpu {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:?} on {} threads", self.simd, self.threads())
    }
}
