//! A worker of a parameter server, which may itself be a model on several devices.

use std::sync::Arc;
use std::thread::Scope;
use std::time::Instant;

use super::mailbox::{BatchOrder, Next, Pulled, Push, ServerHandle};
use crate::backend::error::RunResult;
use crate::data::MicroBatch;
use crate::dist::actor::{Actor, Reply};
use crate::dist::report::StepReport;
use crate::dist::worker::WorkerRole;
use crate::dist::worker_group::WorkerGroup;
use crate::runtime::feed::Feed;
use crate::runtime::setup::TrainingSetup;

/// A worker as the server sees it, on whichever node it is.
pub trait WorkerHandle<'a> {
    fn warm_up(&mut self) -> RunResult<()>;

    /// Computes gradients until the round is over.
    fn work(&mut self, mailbox: &Arc<dyn ServerHandle<'a>>) -> RunResult<()>;

    /// Evaluates a micro-batch with the `weights` or else with those of the last call.
    fn evaluate(
        &mut self,
        weights: Option<Pulled>,
        micro_batch: MicroBatch<'a>,
        feed: Arc<Feed<'a>>,
    ) -> RunResult<StepReport>;
}

/// A worker that pulls weights from a parameter server and pushes gradients to it.
pub struct ServerWorker<'a> {
    number: usize,
    /// The thread that pushes and pulls while the worker computes the next gradient, if the spec asks for one.
    courier: Option<Actor<'a, ()>>,
    workers: WorkerGroup<'a>,
}

impl<'a> ServerWorker<'a> {
    pub fn new(scope: &'a Scope<'a, '_>, setup: TrainingSetup<'a>, number: usize, done: usize) -> RunResult<Self> {
        let first = number * setup.place.parts;
        let workers = WorkerGroup::new(scope, setup, first..first + setup.place.parts, WorkerRole::Model, done)?;
        let has_courier = setup.place.server.is_some_and(|server| server.courier);
        let courier = has_courier.then(|| Actor::spawn(scope, setup.alarm, ("courier", first), || Ok(())));
        Ok(Self { number, workers, courier: courier.transpose()? })
    }

    fn load(&mut self, weights: Option<Pulled>) -> RunResult<()> {
        if let Some(Pulled { parameters, .. }) = weights {
            self.workers.all(move |worker| worker.pull(&parameters))?;
        }
        Ok(())
    }

    /// It returns as soon as the `mailbox` answers `None`, which means that the round is over.
    fn compute_gradients(&mut self, mailbox: &Arc<dyn ServerHandle<'a>>) -> RunResult<()> {
        let (number, mut trip) = (self.number, None::<Reply<Option<Pulled>>>);
        let Some(first) = mailbox.pull(number)? else { return Ok(()) };
        let (mut version, mut fresh) = (first.version, Some(first));
        loop {
            version = fresh.as_ref().map_or(version, |fresh| fresh.version);
            let asked = Instant::now();
            let Some(next) = mailbox.next(number, version)? else { return Ok(()) };
            let Next::Compute(order) = next else {
                let Some(pulled) = trip.take().map_or_else(|| mailbox.pull(number), Reply::wait)? else {
                    return Ok(());
                };
                fresh = Some(pulled);
                continue;
            };
            self.load(fresh.take())?;
            let push = self.compute_gradient(order, version, asked)?;
            let Some(courier) = &self.courier else {
                let Some(pulled) = mailbox.push_and_pull(number, push)? else { return Ok(()) };
                fresh = Some(pulled);
                continue;
            };
            if let Some(trip) = trip.take() {
                let Some(pulled) = trip.wait()? else { return Ok(()) };
                fresh = Some(pulled);
            }
            // The server may have made other updates since the courier was there.
            fresh = mailbox.replica()?.or(fresh);
            let mailbox = Arc::clone(mailbox);
            trip = Some(courier.ask(move |()| mailbox.push_and_pull(number, push)));
        }
    }

    /// The time from when the batch was `asked` for until it was ready counts as waiting for data.
    fn compute_gradient(&mut self, order: BatchOrder<'a>, version: usize, asked: Instant) -> RunResult<Push> {
        let BatchOrder { micro_batches, feed, ready } = order;
        let (batch, samples, mut report) =
            (micro_batches[0].batch.number, micro_batches[0].batch.len(), StepReport::default());
        for micro_batch in micro_batches {
            let feed = Arc::clone(&feed);
            report =
                report.and(self.workers.reports(move |worker| worker.train(&micro_batch, &feed, (version + 1, 1.0)))?);
        }
        report.spent.data += ready.saturating_duration_since(asked).as_secs_f64() * self.workers.devices.len() as f64;
        Ok(Push { version, batch, samples, report })
    }
}

impl<'a> WorkerHandle<'a> for ServerWorker<'a> {
    fn warm_up(&mut self) -> RunResult<()> {
        self.workers.warm_up().map(drop)
    }

    fn work(&mut self, mailbox: &Arc<dyn ServerHandle<'a>>) -> RunResult<()> {
        self.compute_gradients(mailbox)?;
        // The courier may still be under way.
        self.courier.as_ref().map_or(Ok(()), |courier| courier.ask(|()| Ok(())).wait())
    }

    fn evaluate(
        &mut self,
        weights: Option<Pulled>,
        micro_batch: MicroBatch<'a>,
        feed: Arc<Feed<'a>>,
    ) -> RunResult<StepReport> {
        self.load(weights)?;
        self.workers.reports(move |worker| worker.evaluate(&micro_batch, &feed))
    }
}
