//! A worker of a parameter server, which may itself be a model on several devices.

use std::sync::Arc;
use std::thread::Scope;
use std::time::Instant;

use super::desk::{Desk, Errand, Next, Pulled, Push};
use crate::runtime::crew::{Crew, Duty, Remote, Reply, Report};
use crate::runtime::job::Job;

pub struct Client<'a> {
    number: usize,
    courier: Option<Remote<'a, ()>>,
    pub crew: Crew<'a>,
}

impl<'a> Client<'a> {
    pub fn new(scope: &'a Scope<'a, '_>, job: Job<'a>, number: usize, done: usize) -> Self {
        let first = number * job.place.parts;
        let crew = Crew::new(scope, job, first..first + job.place.parts, Duty::Model, done);
        let has_courier = job.place.server.is_some_and(|server| server.courier);
        Self { number, crew, courier: has_courier.then(|| Remote::spawn(scope, job.alarm, ("courier", first), || ())) }
    }

    pub fn load(&mut self, Pulled { parameters, .. }: Pulled) {
        self.crew.all(move |worker| worker.pull(&parameters));
    }

    /// Computes gradients until the round is over.
    pub fn work(&mut self, desk: &Arc<Desk<'a>>) -> Option<()> {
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
