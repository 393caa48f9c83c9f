//! Asynchronous SGD. The trial's own thread is the server: it hands out batches, and applies gradients as they come.
//!
//! The workers run freely for a *round*, which ends with an epoch or at an evaluation. So each batch is used once in its
//! epoch, and no worker computes while the clock is stopped for an evaluation.

mod client;
mod desk;
mod far;
mod lag;

use std::sync::Arc;
use std::thread::Scope;

use client::{Client, Hand};
use desk::{Desk, Pulled};
pub use desk::{Errand, Push};
use far::Envoy;
pub use far::lend_workers;

use super::crew::{Remote, Reply, Report, Worker};
use super::feed::Feed;
use super::goal::Goal;
use super::job::Job;
use crate::data::Piece;
use crate::program::ValueId;
use crate::spec;

type Staff<'a> = Remote<'a, Box<dyn Hand<'a> + 'a>>;

pub struct Server<'a> {
    job: Job<'a>,
    options: spec::Server,
    round: Option<Round<'a>>,
    clients: Vec<Staff<'a>>,
}

struct Round<'a> {
    desk: Arc<Desk<'a>>,
    /// Both count from the training's start: the batches that have been handed out, and the update that ends it.
    handed_out: usize,
    end: usize,
    /// Of the latest update, if a worker has asked for it.
    pulled: Option<Pulled>,
    workers: Vec<Reply<()>>,
}

impl Drop for Round<'_> {
    fn drop(&mut self) {
        self.desk.close();
    }
}

/// Of the weights that are trained, or else of those that are the result.
fn copy(keeper: &mut Worker, job: Job, version: usize, of_result: bool) -> Pulled {
    let pack = |index| keeper.pack(if of_result { keeper.program().results[index] } else { ValueId(index) });
    Pulled { version, parameters: (0..job.graph.parameters.len()).filter_map(pack).collect() }
}

impl<'a> Server<'a> {
    pub fn new(scope: &'a Scope<'a, '_>, job: Job<'a>, options: spec::Server, done: usize) -> Self {
        let client = |number: usize| {
            let first = number * job.place.parts;
            let make = move || -> Box<dyn Hand> {
                match first < job.place.devices.len() {
                    true => Box::new(Client::new(scope, job, number, done)),
                    false => Box::new(Envoy::new(scope, job, number)),
                }
            };
            Remote::spawn(scope, job.alarm, ("worker", first % job.place.devices.len()), make)
        };
        Self { job, options, round: None, clients: (0..job.place.replicas()).map(client).collect() }
    }

    pub fn get_ready(&mut self, goals: &'a [Goal<'a>]) {
        let ask = |client: &Staff<'a>| client.ask(move |client| client.get_ready(goals));
        Vec::from_iter(self.clients.iter().map(ask)).into_iter().for_each(Reply::wait);
    }

    fn begin_round(&self, keeper: &mut Worker<'a>, done: usize) -> Round<'a> {
        let (job, training) = (self.job, self.job.training);
        let replica = self.options.replica.then(|| copy(keeper, job, done, false));
        let desk = Arc::new(Desk::new(self.options, self.clients.len(), done, replica, &job.alarm.abort));
        let start = |client: &Staff<'a>| {
            let desk = Arc::clone(&desk);
            client.ask(move |client| client.work(&desk))
        };
        let ends = [training.updates_per_epoch(), training.eval_every].map(|every| (done + 1).next_multiple_of(every));
        let workers = self.clients.iter().map(start).collect();
        Round { desk, handed_out: done, end: ends[0].min(ends[1]), pulled: None, workers }
    }

    /// What is still under way is dropped.
    fn end_round(&mut self) {
        let workers = self.round.take().map(|mut round| std::mem::take(&mut round.workers));
        workers.into_iter().flatten().for_each(Reply::wait);
    }

    /// Applies the next gradient to the weights of the `keeper`, and returns what came with it.
    pub fn update(
        &mut self,
        keeper: &mut Worker<'a>,
        errands: &mut dyn Iterator<Item = Errand<'a>>,
        update @ (number, _): (usize, f64),
    ) -> Push<'a> {
        let (job, done) = (self.job, number - 1);
        let round = self.round.take().unwrap_or_else(|| self.begin_round(keeper, done));
        let round = self.round.insert(round);
        let stocked = job.place.batches_ahead().map_or(round.end, |ahead| round.end.min(done + ahead));
        errands.take(stocked - round.handed_out).for_each(|errand| round.desk.hand_out(errand));
        round.handed_out = stocked;
        loop {
            let (worker, push) = round.desk.request().expect("the round is open");
            let Some(mut push) = push else {
                let pulled = round.pulled.get_or_insert_with(|| copy(keeper, job, done, false));
                round.desk.answer_pull(worker, pulled.clone());
                continue;
            };
            keeper.apply(&mut push.report, update);
            round.pulled = None;
            round.desk.answer_push(worker, self.options.replica.then(|| copy(keeper, job, number, false)));
            if number == round.end {
                self.end_round();
            }
            return push;
        }
    }

    /// The workers take the `pieces` of the split `name` in turn, and `count` gets their reports in order.
    pub fn evaluate(
        &mut self,
        keeper: &mut Worker<'a>,
        name: &'static str,
        pieces: &mut dyn Iterator<Item = Piece<'a>>,
        feed: &Arc<Feed<'a>>,
        mut count: impl FnMut(Report<'a>),
    ) {
        self.end_round();
        let mut unread = vec![Some(copy(keeper, self.job, 0, true)); self.clients.len()];
        loop {
            let ask = |((client, weights), piece): ((&Staff<'a>, &mut Option<Pulled>), Piece<'a>)| {
                let (weights, feed) = (weights.take(), Arc::clone(feed));
                client.ask(move |client| client.evaluate(weights, name, piece, feed))
            };
            let replies = Vec::from_iter(self.clients.iter().zip(&mut unread).zip(&mut *pieces).map(ask));
            if replies.is_empty() {
                return;
            }
            replies.into_iter().map(Reply::wait).for_each(&mut count);
        }
    }
}
