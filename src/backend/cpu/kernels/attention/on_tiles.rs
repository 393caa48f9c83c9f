//! Shares attention on [tiles of bf16](super::super::tiled::attention) out among the threads. Its tensors may be in either format.

use std::ops::Range;

use super::head::{AttendedSample, AttentionHead, cost_of_a_head, parts_of_a_head};
use crate::backend::cpu::kernels::elements::DisjointElements;
use crate::backend::cpu::kernels::reduce::accumulate;
use crate::backend::cpu::kernels::tiled::attention::{BAND, StoredHead, TiledHead};
use crate::backend::cpu::kernels::tiled::{Factor, Lines};
use crate::backend::cpu::kernels::{Cpu, Disjoint, Elements, ElementsMut, Scratch, Simd};
use crate::spec::Attention;

impl<'a> AttentionHead<'a> {
    fn bands(&self) -> usize {
        self.attention.tokens.div_ceil(BAND)
    }

    fn factor<'t>(&self, tensor: Elements<'t>, part: [usize; 2]) -> Factor<'t> {
        let (first, stride) = self.place(part);
        let lines = Lines::Strided { count: self.attention.tokens, stride };
        Factor::new(tensor.skip(first), lines, &[0], self.attention.head_width())
    }

    fn stored<'t>(&self, values: DisjointElements<'t>, part: [usize; 2]) -> StoredHead<'t> {
        let (first, stride) = self.place(part);
        StoredHead { values, first, stride, width: self.attention.head_width() }
    }

    fn tiled(&self, simd: Simd, qkv: Elements<'a>) -> TiledHead<'a> {
        let [queries, keys, values] = [0, 1, 2].map(|part| self.factor(qkv, [part, 3]));
        TiledHead { simd, attention: self.attention, queries, keys, values, mask: self.mask, dropout: self.dropout }
    }

    /// Writes zeros to the rows of its padding.
    ///
    /// # Safety
    /// Nothing else may touch these rows meanwhile.
    unsafe fn clear_stored_padding(&self, simd: Simd, result: StoredHead) {
        let zeros = vec![0.0; (self.sample.end - self.sample.rows.end) * result.width];
        // SAFETY: the contract is the same.
        unsafe { result.write(simd, self.attention.tokens, &zeros) };
    }
}

pub fn forward(cpu: &Cpu, attention: &Attention, samples: &[AttendedSample], qkv: Elements, y: ElementsMut) {
    let (heads, y) = (samples.len() * attention.heads, y.disjoint());
    let parts = parts_of_a_head(cpu, attention, heads);
    cpu.split(heads * parts, cost_of_a_head(attention) / parts, [], |tasks, []| {
        for task in tasks {
            let (head, part) = (AttentionHead::of_task(attention, samples, task / parts), task % parts);
            let (queries, y) = (head.queries_of(part, parts), head.stored(y, [0, 1]));
            let bands = queries.start.div_ceil(BAND)..queries.end.div_ceil(BAND);
            // SAFETY: each task has the bands that begin among its queries. The first of a head also has its padding.
            unsafe {
                if part == 0 {
                    head.clear_stored_padding(cpu.simd, y);
                }
                if !bands.is_empty() {
                    head.tiled(cpu.simd, qkv).forward(bands, y);
                }
            }
        }
    });
}

/// The gradient of all heads of all samples.
pub struct TiledGradient<'a> {
    pub cpu: &'a Cpu,
    pub attention: &'a Attention,
    pub samples: &'a [AttendedSample<'a>],
    pub qkv: Elements<'a>,
    pub dy: Elements<'a>,
    pub d_qkv: DisjointElements<'a>,
}

impl TiledGradient<'_> {
    pub fn run(&self) {
        let together = (self.cpu.threads() / self.heads()).min(self.attention.tokens.div_ceil(BAND));
        if together > 1 { self.by_bands(together) } else { self.by_heads() }
    }

    fn heads(&self) -> usize {
        self.samples.len() * self.attention.heads
    }

    fn head(&self, number: usize) -> AttentionHead<'_> {
        AttentionHead::of_task(self.attention, self.samples, number)
    }

    /// The sums of a head's keys take this many floats, and so do those of its values.
    fn sums_len(&self) -> usize {
        self.attention.tokens * self.attention.head_width()
    }

    /// Writes the gradient of the queries of some `bands`, and fills `sums` with what they send to the keys and to the values.
    ///
    /// # Safety
    /// No other task may have one of these bands. The first band goes with the head's padding.
    unsafe fn run_bands(&self, head: &AttentionHead, bands: Range<usize>, sums: &mut [f32]) {
        let (simd, results) = (self.cpu.simd, [0, 1, 2].map(|part| head.stored(self.d_qkv, [part, 3])));
        let (dy, sums) = (head.factor(self.dy, [0, 1]), sums.split_at_mut(self.sums_len()));
        // SAFETY: the contract is the same.
        unsafe {
            if bands.start == 0 {
                results.into_iter().for_each(|result| head.clear_stored_padding(simd, result));
            }
            head.tiled(simd, self.qkv).gradient(bands, &dy, results[0], sums.into());
        }
    }

    /// A task takes whole heads. Its sums stay together in the cache, which the rows of a wide result would not.
    fn by_heads(&self) {
        self.cpu.split(self.heads(), cost_of_a_head(self.attention), [], |heads, []| {
            let mut sums = Scratch::new(2 * self.sums_len());
            for head in heads.map(|number| self.head(number)) {
                // SAFETY: each task has heads of its own.
                unsafe {
                    self.run_bands(&head, 0..head.bands(), &mut sums);
                    for (part, sums) in [1, 2].into_iter().zip(sums.chunks_exact(self.sums_len())) {
                        let result = head.stored(self.d_qkv, [part, 3]);
                        result.write(self.cpu.simd, 0, &sums[..head.attention.tokens * result.width]);
                    }
                }
            }
        });
    }

    /// A task takes one band, and so many of each head run `together`. Their sums are then added in the order of
    /// [`Self::by_heads`], which gives the same bits.
    fn by_bands(&self, together: usize) {
        let (len, bands) = (2 * self.sums_len(), self.attention.tokens.div_ceil(BAND));
        let (mut totals, mut sent) = (Scratch::new(self.heads() * len), Scratch::new(self.heads() * together * len));
        let totals = Disjoint::new(&mut totals);
        for first in (0..bands).step_by(together).rev() {
            let to = Disjoint::new(&mut sent);
            self.cpu.tasks(self.heads() * together, |task| {
                let (head, band) = (self.head(task / together), first + task % together);
                if band < head.bands() {
                    // SAFETY: each task has a band and sums of its own.
                    unsafe { self.run_bands(&head, band..band + 1, to.slice(task * len..(task + 1) * len)) };
                }
            });
            let sent = &*sent;
            self.cpu.tasks(self.heads() * bands, |task| {
                let (number, block) = (task / bands, task % bands);
                let (sent, totals) = (&sent[number * together * len..], totals.skip(number * len));
                // SAFETY: each task has a block of its own.
                unsafe { self.add_sent(&self.head(number), block, (first..first + together, sent), totals) };
            });
        }
    }

    /// Adds what some `bands` have `sent` to the `totals` of one `block` of keys, which is as long as a band. After the first
    /// band, it writes the gradients of those keys and their values.
    ///
    /// # Safety
    /// No other task may have this block of the head.
    unsafe fn add_sent(
        &self,
        head: &AttentionHead,
        block: usize,
        (bands, sent): (Range<usize>, &[f32]),
        totals: Disjoint,
    ) {
        if block >= head.bands() {
            return;
        }
        let (width, tokens) = (head.attention.head_width(), head.attention.tokens);
        let first_seeing = if head.attention.causal { block.max(bands.start) } else { bands.start };
        for (part, start) in [(1, 0), (2, self.sums_len())] {
            let own = start + block * BAND * width..start + tokens.min((block + 1) * BAND) * width;
            // SAFETY: the contract is the same.
            let total = unsafe { totals.slice(own.clone()) };
            for band in (first_seeing..bands.end.min(head.bands())).rev() {
                let sums = &sent[(band - bands.start) * 2 * self.sums_len()..][own.clone()];
                if band + 1 == head.bands() { total.copy_from_slice(sums) } else { accumulate(total, sums) }
            }
            if bands.start == 0 {
                // SAFETY: the contract is the same.
                unsafe { head.stored(self.d_qkv, [part, 3]).write(self.cpu.simd, block * BAND, total) };
            }
        }
    }
}
