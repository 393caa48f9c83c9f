//! The data loader, which is [`with_data_loader`], hands out batches as micro-batches. Where it pays, other threads
//! prefetch them ahead of the step, into a fixed number of buffers.

pub mod batch;

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use rayon::ThreadPool;
use rayon::prelude::*;

use batch::Batch;

/// A micro-batch is the part of a batch that goes through the model at once.
#[derive(Clone)]
pub struct MicroBatch<'a> {
    pub batch: Arc<Batch<'a>>,
    pub range: Range<usize>,
    prefetched: Option<Arc<Prefetched>>,
}

/// A prefetched micro-batch has its values in a buffer, which goes back to be filled again when it is dropped.
struct Prefetched {
    /// These spans of the batch were prefetched. Their values follow one another.
    spans: Vec<Range<usize>>,
    values: Vec<f32>,
    outcome: Result<(), String>,
    recycle: Sender<Vec<f32>>,
}

impl Drop for Prefetched {
    fn drop(&mut self) {
        _ = self.recycle.send(std::mem::take(&mut self.values));
    }
}

impl<'a> MicroBatch<'a> {
    /// Cuts a batch into micro-batches of at most `len` samples.
    pub fn all(batch: Batch<'a>, len: usize) -> impl Iterator<Item = Self> {
        let (total, batch) = (batch.len(), Arc::new(batch));
        (0..total).step_by(len).map(move |start| Self {
            batch: Arc::clone(&batch),
            range: start..total.min(start + len),
            prefetched: None,
        })
    }

    /// Narrows the micro-batch to a `range` that lies within its own.
    pub fn part(&self, range: Range<usize>) -> Self {
        Self { range, ..self.clone() }
    }

    pub fn positions(&self) -> &[usize] {
        &self.batch.positions[self.range.clone()]
    }

    pub fn is_last(&self) -> bool {
        self.range.end == self.batch.len()
    }

    /// Writes some of its samples, which count from 0 here. An error says which sample cannot be read.
    #[inline(always)]
    pub fn write(&self, own: Range<usize>, to: &mut [f32]) -> Result<(), String> {
        match self.prefetched.as_deref() {
            Some(Prefetched { spans, values, outcome, .. }) => {
                let first = self.range.start + own.start;
                let skipped: usize = spans.iter().map(|span| first.clamp(span.start, span.end) - span.start).sum();
                to.copy_from_slice(&values[skipped * self.batch.preprocessing.shape.elements()..][..to.len()]);
                outcome.clone()
            }
            None => self.batch.write(self.range.start + own.start..self.range.start + own.end, to),
        }
    }

    fn prefetch(&self, pool: &ThreadPool, values: &mut [f32]) -> Result<(), String> {
        let (preprocessing, count) = (&self.batch.preprocessing, self.range.len());
        // A task also makes the samples that its first ones are mixed with, so it should have many of its own.
        let each = count.div_ceil(pool.current_num_threads() * if preprocessing.mixes() > 0 { 1 } else { 16 });
        let tasks = values.par_chunks_mut(each * preprocessing.shape.elements()).enumerate();
        pool.install(|| tasks.try_for_each(|(task, to)| self.write(task * each..count.min((task + 1) * each), to)))
    }
}

/// Runs the data loader, which gives `consume` the `micro_batches`. With a `pool` and a number of buffers, the spans
/// that are `wanted` of each are prefetched.
pub fn with_data_loader<'a, T>(
    mut micro_batches: impl Iterator<Item = MicroBatch<'a>> + Send,
    pool: Option<(&ThreadPool, usize)>,
    wanted: impl Fn(Range<usize>) -> Vec<Range<usize>> + Send,
    consume: impl FnOnce(&mut dyn Iterator<Item = MicroBatch<'a>>) -> T,
) -> T {
    let Some((pool, buffers)) = pool else { return consume(&mut micro_batches) };
    let ((recycle, free), (send, ready)) = (channel(), channel());
    (0..buffers).for_each(|_| _ = recycle.send(Vec::new()));
    std::thread::scope(|scope| {
        // Once `ready` is dropped, its buffers are recycled and the next send fails, which ends this thread.
        scope.spawn(move || {
            free.iter().zip(micro_batches).try_for_each(|(mut values, micro_batch)| {
                let (spans, len) =
                    (wanted(micro_batch.range.clone()), micro_batch.batch.preprocessing.shape.elements());
                values.resize(len * spans.iter().map(Range::len).sum::<usize>(), 0.0);
                let mut rest = &mut values[..];
                let outcome = spans.iter().try_for_each(|span| {
                    let to = rest.split_off_mut(..len * span.len()).expect("the buffer has room for all spans");
                    micro_batch.part(span.clone()).prefetch(pool, to)
                });
                let prefetched = Prefetched { spans, values, outcome, recycle: recycle.clone() };
                send.send(MicroBatch { prefetched: Some(prefetched.into()), ..micro_batch }).ok()
            })
        });
        consume(&mut ready.into_iter())
    })
}
