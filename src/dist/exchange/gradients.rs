//! Passes gradients through main memory: to the other replicas in buckets, and to or from a parameter server.

use super::{Exchanger, unpack};
use crate::backend::error::RunResult;
use crate::dist::all_reduce::ReceivedGradients;
use crate::ir::program::{GradientSource, ValueId};
use crate::runtime::executor::{Executor, Frame};
use crate::transport::{Parcel, Topic};

/// A tensor with fewer floats than this is quicker to copy than to lend.
const LEAST_LENT: usize = 16 * 1024;

impl Exchanger<'_> {
    /// Like [`Self::pack`] for values of a fixed size, but it does not copy one that the executor can lend.
    pub fn lend_or_pack(
        &mut self,
        values: &[ValueId],
        counted: usize,
        executor: &mut Executor,
        frame: &mut Frame,
    ) -> RunResult<Parcel> {
        if let &[value] = values
            && frame.len_of(value, 0) >= LEAST_LENT
            && let Some(tensor) = executor.lend(frame, value)
        {
            return Ok(Parcel::new(tensor, counted));
        }
        self.pack(values, [0, counted], executor, frame)
    }

    /// Takes a gradient of this `len` from those that have come.
    pub(super) fn take(&mut self, source: GradientSource, len: usize) -> ReceivedGradients {
        let GradientSource::Push(parameter) = source else { return self.reduced.split_off_first(len) };
        let at = self.gradients.iter().position(|&(own, _)| own == parameter);
        let (_, parcel) = self.gradients.swap_remove(at.expect("a worker pushes all that is trained"));
        ReceivedGradients::joining(vec![parcel])
    }

    /// Overwrites each of the `values` with a gradient that has come.
    pub(super) fn accept(
        &mut self,
        source: GradientSource,
        values: &[ValueId],
        executor: &mut Executor,
        frame: &mut Frame,
    ) -> RunResult<()> {
        let gradients = self.take(source, values.iter().map(|&value| frame.len_of(value, 0)).sum());
        unpack(values, executor, frame, |cpu, range, to| gradients.write(cpu, range, to))
    }

    /// Cuts a bucket into the pieces that travel as one parcel each. Within a node, a large gradient goes by itself, so
    /// that it can be lent.
    pub(super) fn pieces<'v>(&self, bucket: &'v [ValueId], frame: &Frame) -> Vec<&'v [ValueId]> {
        let is_packed = |&value: &ValueId| self.reducer.is_some() || frame.len_of(value, 0) < LEAST_LENT;
        bucket.chunk_by(|a, b| is_packed(a) && is_packed(b)).collect()
    }

    /// Sends the `pieces` of a bucket on their way, and does not wait for the other replicas.
    pub(super) fn start_all_reduce(&mut self, pieces: Vec<Parcel>) {
        self.unfinished.push_back(pieces.len());
        for piece in pieces {
            match &self.reducer {
                Some(reducer) => drop(reducer.ask(move |reducer| reducer.reduce(&piece))),
                None => self.groups[0].send(&self.link, Topic::Gradients, |_| piece.clone()),
            }
        }
    }

    /// Starts the all-reduce of the bucket that is on its way from the GPU, if there is one.
    pub(super) fn start_fetched_all_reduce(&mut self) -> RunResult<()> {
        let Some((fetched, samples)) = self.fetching.take() else { return Ok(()) };
        let mut pieces = Vec::new();
        for piece in fetched {
            let mut values = Vec::new();
            for gradient in piece {
                values.extend(gradient()?);
            }
            pieces.push(self.parcels.pack(values.len(), samples, |to| to.copy_from_slice(&values)));
        }
        self.start_all_reduce(pieces);
        Ok(())
    }

    /// Waits for the oldest all-reduce, and returns its mean gradients.
    pub(super) fn finish_all_reduce(&mut self, executor: &Executor) -> RunResult<ReceivedGradients> {
        if self.unfinished.is_empty() {
            self.start_fetched_all_reduce()?;
        }
        let pieces = self.unfinished.pop_front().expect("it has been started");
        if self.reducer.is_some() {
            return Ok(ReceivedGradients::joining(self.gather(0, Topic::Reduced)?));
        }
        let runs = (0..pieces).map(|_| self.gather(0, Topic::Gradients)).collect::<RunResult<_>>()?;
        let (all, group) = (ReceivedGradients::means_of(runs), &self.groups[0]);
        if group.len() == 2 {
            return Ok(all);
        }
        // Each takes the mean of one slice, so that its work does not grow with the number of replicas.
        let own = group.slice(all.len(), group.own);
        let own = self.parcels.pack(own.len(), 0, |to| executor.backend.on_host(|cpu| all.write(cpu, own, to)));
        drop(all);
        Ok(ReceivedGradients::joining(self.swap(0, own)?))
    }
}
