//! Hands out batches piece by piece. Where it pays, other threads make the pieces ahead of the step, in a fixed number
//! of buffers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use rayon::ThreadPool;
use rayon::prelude::*;

use super::Batch;

#[derive(Clone)]
pub struct Piece<'a> {
    pub batch: Arc<Batch<'a>>,
    pub range: Range<usize>,
    made: Option<Arc<Made>>,
}

/// The buffer goes back to be filled again when it is dropped.
struct Made {
    /// Of its samples, in the batch. Their values follow one another.
    spans: Vec<Range<usize>>,
    values: Vec<f32>,
    outcome: Result<(), String>,
    home: Sender<Vec<f32>>,
}

impl Drop for Made {
    fn drop(&mut self) {
        _ = self.home.send(std::mem::take(&mut self.values));
    }
}

impl<'a> Piece<'a> {
    /// Of at most `len` samples each.
    pub fn all(batch: Batch<'a>, len: usize) -> impl Iterator<Item = Self> {
        let (total, batch) = (batch.len(), Arc::new(batch));
        (0..total).step_by(len).map(move |start| Self {
            batch: Arc::clone(&batch),
            range: start..total.min(start + len),
            made: None,
        })
    }

    /// `range` lies within its own.
    pub fn part(&self, range: Range<usize>) -> Self {
        Self { range, ..self.clone() }
    }

    pub fn positions(&self) -> &[usize] {
        &self.batch.positions[self.range.clone()]
    }

    pub fn is_last(&self) -> bool {
        self.range.end == self.batch.len()
    }

    /// Writes some of its samples, which count from 0 here. An error is a whole sentence.
    #[inline(always)]
    pub fn write(&self, own: Range<usize>, to: &mut [f32]) -> Result<(), String> {
        match self.made.as_deref() {
            Some(Made { spans, values, outcome, .. }) => {
                let first = self.range.start + own.start;
                let skipped: usize = spans.iter().map(|span| first.clamp(span.start, span.end) - span.start).sum();
                to.copy_from_slice(&values[skipped * self.batch.recipe.shape.elements()..][..to.len()]);
                outcome.clone()
            }
            None => self.batch.write(self.range.start + own.start..self.range.start + own.end, to),
        }
    }

    fn make(&self, pool: &ThreadPool, values: &mut [f32]) -> Result<(), String> {
        let (recipe, count) = (&self.batch.recipe, self.range.len());
        // A task also makes the samples that its first ones are mixed with, so it should have many of its own.
        let each = count.div_ceil(pool.current_num_threads() * if recipe.mixes() > 0 { 1 } else { 16 });
        let tasks = values.par_chunks_mut(each * recipe.shape.elements()).enumerate();
        pool.install(|| tasks.try_for_each(|(task, to)| self.write(task * each..count.min((task + 1) * each), to)))
    }
}

/// Gives `consume` the `pieces`. With a `pool` and a number of buffers, the spans that are `wanted` of each
/// have been made by the time it comes.
pub fn supply<'a, T>(
    mut pieces: impl Iterator<Item = Piece<'a>> + Send,
    pool: Option<(&ThreadPool, usize)>,
    wanted: impl Fn(Range<usize>) -> Vec<Range<usize>> + Send,
    consume: impl FnOnce(&mut dyn Iterator<Item = Piece<'a>>) -> T,
) -> T {
    let Some((pool, buffers)) = pool else { return consume(&mut pieces) };
    let ((home, free), (send, ready)) = (channel(), channel());
    (0..buffers).for_each(|_| _ = home.send(Vec::new()));
    std::thread::scope(|scope| {
        // Once `ready` is gone, its pieces come home, and the next one cannot be sent.
        scope.spawn(move || {
            free.iter().zip(pieces).try_for_each(|(mut values, piece)| {
                let (spans, len) = (wanted(piece.range.clone()), piece.batch.recipe.shape.elements());
                values.resize(len * spans.iter().map(Range::len).sum::<usize>(), 0.0);
                let mut rest = &mut values[..];
                let outcome = spans.iter().try_for_each(|span| {
                    piece
                        .part(span.clone())
                        .make(pool, rest.split_off_mut(..len * span.len()).expect("they were added up"))
                });
                let made = Made { spans, values, outcome, home: home.clone() };
                send.send(Piece { made: Some(made.into()), ..piece }).ok()
            })
        });
        consume(&mut ready.into_iter())
    })
}
