//! A worker on another node. There it is a [`Client`] like any other, whose desk is a pair of lines. On the server's node an
//! [`Envoy`] goes to the desk in its place.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::Scope;

use serde::{Deserialize, Serialize};

use super::client::{Client, Hand};
use super::desk::{Counter, Desk, Errand, Next, Pulled, Push};
use crate::comm::Line;
use crate::data::{Batch, Piece};
use crate::runtime::crew::{Remote, Reply, Report};
use crate::runtime::fault::or_leave;
use crate::runtime::feed::Feed;
use crate::runtime::goal::Goal;
use crate::runtime::job::Job;
use crate::runtime::tally::Tally;

/// From the server.
#[derive(Serialize, Deserialize)]
enum Order {
    GetReady,
    Work,
    /// Weights follow, or word that there are none.
    Evaluate {
        split: String,
        positions: Vec<usize>,
    },
}

/// From a worker, during a round.
#[derive(Serialize, Deserialize)]
enum Ask {
    Next {
        version: usize,
    },
    Pull,
    /// Its report follows.
    Push {
        version: usize,
        batch: usize,
        samples: usize,
    },
    Nothing,
}

/// Between `node` and the worker with this `number` on its node: one for pushes, and one for all else. The tree has line 0.
fn lines<'a>(job: Job<'a>, node: usize, number: usize) -> [Line<'a>; 2] {
    let session = job.session.expect("a place with several nodes has one");
    [1, 2].map(|line| session.line(node, 2 * number + line, &job.alarm.abort))
}

fn send_weights(line: Line, weights: Option<Pulled>) {
    line.say(&weights.as_ref().map(|weights| [weights.version, weights.parameters.len()]));
    weights.iter().flat_map(|weights| &*weights.parameters).for_each(|parcel| line.send(parcel.clone()));
}

fn receive_weights(line: Line) -> Option<Pulled> {
    let [version, count] = or_leave(line.hear::<Option<[usize; 2]>>())?;
    Some(Pulled { version, parameters: (0..count).map(|_| or_leave(line.receive())).collect() })
}

pub struct Envoy<'a> {
    job: Job<'a>,
    /// Among the workers of all nodes.
    number: usize,
    lines: [Line<'a>; 2],
    courier: Remote<'a, ()>,
}

impl<'a> Envoy<'a> {
    pub fn new(scope: &'a Scope<'a, '_>, job: Job<'a>, number: usize) -> Self {
        let each = job.place.replicas() / job.place.nodes;
        let lines = lines(job, number / each, number % each).map(Line::patient);
        Self { job, number, lines, courier: Remote::spawn(scope, job.alarm, ("courier", 0), || ()) }
    }
}

fn answer<'a>(job: Job<'a>, worker: usize, line: Line, desk: &Desk<'a>) {
    loop {
        match or_leave(line.hear()) {
            Ask::Next { version } => line.say(&desk.next(worker, version).map(|next| match next {
                Next::Compute(errand) => vec![errand.pieces[0].batch.number],
                Next::Pull => Vec::new(),
            })),
            Ask::Pull => send_weights(line, desk.pull(worker)),
            Ask::Push { version, batch, samples } => {
                let push = Push { version, batch, samples, report: Report::receive(line, &job.data.train) };
                send_weights(line, desk.push_and_pull(worker, push));
            }
            Ask::Nothing => return,
        }
    }
}

impl<'a> Hand<'a> for Envoy<'a> {
    fn get_ready(&mut self, _: &'a [Goal<'a>]) {
        self.lines[1].say(&Order::GetReady);
        or_leave(self.lines[1].hear::<()>());
    }

    fn work(&mut self, desk: &Arc<Desk<'a>>) {
        let (&Self { job, number, lines: [pushes, line], .. }, same) = (&*self, Arc::clone(desk));
        line.say(&Order::Work);
        let trips = self.courier.ask(move |()| answer(job, number, pushes, &same));
        answer(job, number, line, desk);
        trips.wait();
    }

    fn evaluate(&mut self, weights: Option<Pulled>, name: &str, piece: Piece<'a>, _: Arc<Feed<'a>>) -> Report<'a> {
        self.lines[1].say(&Order::Evaluate { split: name.into(), positions: piece.positions().into() });
        send_weights(self.lines[1], weights);
        Report::receive(self.lines[1], piece.batch.recipe.split)
    }
}

struct FarDesk<'a> {
    job: Job<'a>,
    goals: &'a [Goal<'a>],
    pushes: Line<'a>,
    line: Line<'a>,
    batcher: Mutex<Box<dyn FnMut(usize) -> Batch<'a> + Send + 'a>>,
}

impl<'a> Counter<'a> for FarDesk<'a> {
    fn next(&self, _: usize, version: usize) -> Option<Next<'a>> {
        self.line.say(&Ask::Next { version });
        let [number] = or_leave(self.line.hear::<Option<Vec<usize>>>())?[..] else { return Some(Next::Pull) };
        let batch = self.batcher.lock().unwrap_or_else(PoisonError::into_inner)(number);
        Some(Next::Compute(Errand::new(Piece::all(batch, self.job.training.piece).collect(), self.goals)))
    }

    fn replica(&self) -> Option<Pulled> {
        None
    }

    fn pull(&self, _: usize) -> Option<Pulled> {
        self.line.say(&Ask::Pull);
        receive_weights(self.line)
    }

    fn push_and_pull(&self, _: usize, Push { version, batch, samples, report }: Push<'a>) -> Option<Pulled> {
        self.pushes.say(&Ask::Push { version, batch, samples });
        report.send(self.pushes);
        receive_weights(self.pushes)
    }
}

/// Lets the workers of this node serve, until the session ends.
pub fn lend_workers<'a>(scope: &'a Scope<'a, '_>, job: Job<'a>, goals: &'a [Goal<'a>], done: usize) {
    let start = |number: usize| {
        let make = move || Client::new(scope, job, number, done);
        let worker = Remote::spawn(scope, job.alarm, ("worker", number * job.place.parts), make);
        worker.ask(move |client| serve(client, job, goals, lines(job, 0, number)))
    };
    Vec::from_iter((0..job.place.replicas() / job.place.nodes).map(start)).into_iter().for_each(Reply::wait);
}

fn serve<'a>(client: &mut Client<'a>, job: Job<'a>, goals: &'a [Goal<'a>], [pushes, line]: [Line<'a>; 2]) {
    let pushes = if job.place.server.is_some_and(|server| server.courier) { pushes.patient() } else { pushes };
    let desk = Arc::new(FarDesk { job, goals, pushes, line, batcher: Mutex::new(Box::new(job.batcher())) });
    let mut evaluations = HashMap::new();
    loop {
        match or_leave(line.hear()) {
            Order::GetReady => {
                client.get_ready(goals);
                line.say(&());
            }
            Order::Work => {
                client.work_for(&desk);
                [pushes, line].iter().for_each(|line| line.say(&Ask::Nothing));
            }
            Order::Evaluate { split, positions } => {
                let (name, split) = job.split(&split);
                let (recipe, feed) = evaluations.entry(name).or_insert_with(|| {
                    let recipe = job.recipe_to_evaluate(name, split);
                    let feed = Feed::new(&Tally::new(goals, name), &recipe, &split.order(None, 0));
                    (recipe, Arc::new(feed))
                });
                let piece =
                    Piece::all(Batch::new(recipe, positions, 0), job.training.piece).next().expect("it has a sample");
                client.evaluate(receive_weights(line), name, piece, Arc::clone(feed)).send(line);
            }
        }
    }
}
