//! A worker of a parameter server, which may itself be a model on several devices.

use std::sync::Arc;
use std::thread::Scope;
use std::time::Instant;

use super::desk::{Counter, Desk, Errand, Next, Pulled, Push};
use crate::data::Piece;
use crate::runtime::crew::{Crew, Duty, Remote, Reply, Report};
use crate::runtime::feed::Feed;
use crate::runtime::goal::Goal;
use crate::runtime::job::Job;

/// A worker as the server sees it, on whichever node it is.
pub trait Hand<'a> {
    fn get_ready(&mut self, goals: &'a [Goal<'a>]);

    /// Computes gradients until the round is over.
    fn work(&mut self, desk: &Arc<Desk<'a>>);

    /// A piece of the split with this `name`, under the `weights` or else under those of the last piece.
    fn evaluate(&mut self, weights: Option<Pulled>, name: &str, piece: Piece<'a>, feed: Arc<Feed<'a>>) -> Report<'a>;
}

pub struct Client<'a> {
    number: usize,
    courier: Option<Remote<'a, ()>>,
    crew: Crew<'a>,
}

impl<'a> Client<'a> {
    pub fn new(scope: &'a Scope<'a, '_>, job: Job<'a>, number: usize, done: usize) -> Self {
        let first = number * job.place.parts;
        let crew = Crew::new(scope, job, first..first + job.place.parts, Duty::Model, done);
        let has_courier = job.place.server.is_some_and(|server| server.courier);
        Self { number, crew, courier: has_courier.then(|| Remote::spawn(scope, job.alarm, ("courier", first), || ())) }
    }

    fn load(&mut self, Pulled { parameters, .. }: Pulled) {
        self.crew.all(move |worker| worker.pull(&parameters));
    }

    /// Until the round is over, and its courier is back.
    pub fn work_for(&mut self, desk: &Arc<impl Counter<'a>>) {
        self.take_errands(desk);
        self.courier.iter().for_each(|courier| courier.ask(|()| ()).wait());
    }

    fn take_errands(&mut self, desk: &Arc<impl Counter<'a>>) -> Option<()> {
        let (number, mut trip) = (self.number, None::<Reply<Option<Pulled>>>);
        let mut fresh = Some(desk.pull(number)?);
        let mut version = 0;
        loop {
            version = fresh.as_ref().map_or(version, |fresh| fresh.version);
            let asked = Instant::now();
            let Next::Compute(Errand { pieces, feed, ready }) = desk.next(number, version)? else {
                fresh = Some(trip.take().map_or_else(|| desk.pull(number), Reply::wait)?);
                continue;
            };
            fresh.take().into_iter().for_each(|fresh| self.load(fresh));
            let (batch, samples) = (pieces[0].batch.number, pieces[0].batch.len());
            let step = |piece| {
                let feed = Arc::clone(&feed);
                self.crew.reports(move |worker| worker.train(&piece, &feed, (version + 1, 1.0)))
            };
            let mut push = Push { version, batch, samples, report: pieces.into_iter().map(step).reduce(Report::and)? };
            push.report.spent.data += ready.saturating_duration_since(asked).as_secs_f64() * self.crew.workers() as f64;
            let Some(courier) = &self.courier else {
                fresh = Some(desk.push_and_pull(number, push)?);
                continue;
            };
            if let Some(trip) = trip.take() {
                fresh = Some(trip.wait()?);
            }
            // It may have had other updates since the courier was there.
            fresh = desk.replica().or(fresh);
            let desk = Arc::clone(desk);
            trip = Some(courier.ask(move |()| desk.push_and_pull(number, push)));
        }
    }
}

impl<'a> Hand<'a> for Client<'a> {
    fn get_ready(&mut self, goals: &'a [Goal<'a>]) {
        self.crew.get_ready(goals);
    }

    fn work(&mut self, desk: &Arc<Desk<'a>>) {
        self.work_for(desk);
    }

    fn evaluate(&mut self, weights: Option<Pulled>, _: &str, piece: Piece<'a>, feed: Arc<Feed<'a>>) -> Report<'a> {
        weights.into_iter().for_each(|weights| self.load(weights));
        self.crew.reports(move |worker| worker.evaluate(&piece, &feed))
    }
}
