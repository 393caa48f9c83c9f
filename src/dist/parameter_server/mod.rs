//! The parameter server, for asynchronous SGD. The trial's own thread hands out batches and applies gradients.
//!
//! The workers run freely for a *round*, which ends with an epoch or at an evaluation. So each batch is used once in
//! its epoch, and no worker computes while the clock is stopped for an evaluation.

mod mailbox;
mod remote_worker;
mod staleness;
mod worker;

use std::sync::Arc;
use std::thread::Scope;

pub use mailbox::{BatchOrder, Push};
use mailbox::{Mailbox, Pulled, ServerHandle};
use remote_worker::RemoteWorker;
pub use remote_worker::lend_workers;
use worker::{ServerWorker, WorkerHandle};

use super::actor::{Actor, Reply};
use super::report::StepReport;
use super::worker::Worker;
use crate::backend::error::RunResult;
use crate::data::MicroBatch;
use crate::ir::program::ValueId;
use crate::runtime::feed::Feed;
use crate::runtime::setup::TrainingSetup;
use crate::spec::ServerOptions;

type WorkerThread<'a> = Actor<'a, Box<dyn WorkerHandle<'a> + 'a>>;

/// Coordinates the workers of asynchronous SGD. The weights themselves are in a [`Worker`] that the caller holds.
pub struct ParameterServer<'a> {
    setup: TrainingSetup<'a>,
    options: ServerOptions,
    round: Option<Round<'a>>,
    clients: Vec<WorkerThread<'a>>,
}

struct Round<'a> {
    mailbox: Arc<Mailbox<'a>>,
    /// The batches that have been handed out, and the update that ends the round. Both count from the training's start.
    handed_out: usize,
    end: usize,
    /// A copy of the weights after the latest update, if a worker has asked for one.
    pulled: Option<Pulled>,
    workers: Vec<Reply<()>>,
}

impl Drop for Round<'_> {
    fn drop(&mut self) {
        self.mailbox.close();
    }
}

/// Copies the weights that are trained, or with `of_result` those that evaluation uses, which differ under `ema`.
fn copy(server: &mut Worker, setup: TrainingSetup, version: usize, of_result: bool) -> RunResult<Pulled> {
    let mut parameters = Vec::new();
    for index in 0..setup.graph.parameters.len() {
        parameters.extend(server.pack(if of_result { server.program().results[index] } else { ValueId(index) })?);
    }
    Ok(Pulled { version, parameters: parameters.into() })
}

impl<'a> ParameterServer<'a> {
    pub fn new(
        scope: &'a Scope<'a, '_>,
        setup: TrainingSetup<'a>,
        options: ServerOptions,
        done: usize,
    ) -> RunResult<Self> {
        let client = |number: usize| {
            let first = number * setup.place.parts;
            let make = move || -> RunResult<Box<dyn WorkerHandle>> {
                Ok(match first < setup.place.devices.len() {
                    true => Box::new(ServerWorker::new(scope, setup, number, done)?),
                    false => Box::new(RemoteWorker::new(scope, setup, number)?),
                })
            };
            Actor::spawn(scope, setup.alarm, ("worker", first % setup.place.devices.len()), make)
        };
        let clients = (0..setup.place.replicas()).map(client).collect::<RunResult<_>>()?;
        Ok(Self { setup, options, round: None, clients })
    }

    pub fn warm_up(&mut self) -> RunResult<()> {
        let ask = |client: &WorkerThread<'a>| client.ask(|client| client.warm_up());
        Vec::from_iter(self.clients.iter().map(ask)).into_iter().try_for_each(Reply::wait)
    }

    fn begin_round(&self, server: &mut Worker<'a>, done: usize) -> RunResult<Round<'a>> {
        let (setup, training) = (self.setup, self.setup.training);
        let replica = self.options.replica.then(|| copy(server, setup, done, false)).transpose()?;
        let mailbox = Arc::new(Mailbox::new(self.options, self.clients.len(), done, replica, &setup.alarm.abort));
        let start = |client: &WorkerThread<'a>| {
            let mailbox: Arc<dyn ServerHandle> = mailbox.clone();
            client.ask(move |client| client.work(&mailbox))
        };
        let ends = [training.updates_per_epoch(), training.eval_every].map(|every| (done + 1).next_multiple_of(every));
        let workers = self.clients.iter().map(start).collect();
        Ok(Round { mailbox, handed_out: done, end: ends[0].min(ends[1]), pulled: None, workers })
    }

    /// Closes the mailbox and waits for the workers. Gradients that are still under way are dropped.
    fn end_round(&mut self) -> RunResult<()> {
        let workers = self.round.take().map(|mut round| std::mem::take(&mut round.workers));
        workers.into_iter().flatten().try_for_each(Reply::wait)
    }

    /// Applies the next gradient to the weights in `server`, and returns what came with it.
    pub fn update(
        &mut self,
        server: &mut Worker<'a>,
        orders: &mut dyn Iterator<Item = BatchOrder<'a>>,
        update @ (number, _): (usize, f64),
    ) -> RunResult<Push> {
        let (setup, done) = (self.setup, number - 1);
        // An error drops the round, so that the batches in its mailbox go back to the waiting data loader.
        let mut round = self.round.take().map_or_else(|| self.begin_round(server, done), Ok)?;
        let stocked = setup.place.batches_ahead().map_or(round.end, |ahead| round.end.min(done + ahead));
        orders.take(stocked - round.handed_out).for_each(|order| round.mailbox.hand_out(order));
        round.handed_out = stocked;
        let (worker, mut push) = loop {
            match round.mailbox.request()?.expect("the round is open") {
                (worker, Some(push)) => break (worker, push),
                (worker, None) => {
                    let pulled = round.pulled.take().map_or_else(|| copy(server, setup, done, false), Ok)?;
                    round.mailbox.answer_pull(worker, pulled.clone());
                    round.pulled = Some(pulled);
                }
            }
        };
        server.apply(&mut push.report, update)?;
        round.pulled = None;
        let replica = self.options.replica.then(|| copy(server, setup, number, false)).transpose()?;
        round.mailbox.answer_push(worker, replica);
        if self.round.insert(round).end == number {
            self.end_round()?;
        }
        Ok(push)
    }

    /// The workers take the `micro_batches` in turn, and `count` gets their reports in order.
    pub fn evaluate(
        &mut self,
        server: &mut Worker<'a>,
        micro_batches: &mut dyn Iterator<Item = MicroBatch<'a>>,
        feed: &Arc<Feed<'a>>,
        mut count: impl FnMut(StepReport),
    ) -> RunResult<()> {
        self.end_round()?;
        let mut unread = vec![Some(copy(server, self.setup, 0, true)?); self.clients.len()];
        loop {
            let ask = |((client, weights), micro_batch): ((&WorkerThread<'a>, &mut Option<Pulled>), MicroBatch<'a>)| {
                let (weights, feed) = (weights.take(), Arc::clone(feed));
                client.ask(move |client| client.evaluate(weights, micro_batch, feed))
            };
            let replies = Vec::from_iter(self.clients.iter().zip(&mut unread).zip(&mut *micro_batches).map(ask));
            if replies.is_empty() {
                return Ok(());
            }
            for reply in replies {
                count(reply.wait()?);
            }
        }
    }
}
