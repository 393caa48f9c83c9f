//! What each node but the first does in a job: it carries out orders, until the first one ends the session.

use std::thread;

use super::job::Job;
use super::nodes::{Nodes, Order};
use super::tally::Tally;
use super::trainer::Trainer;
use super::{bench, server};
use crate::program::ValueId;

/// It leaves by a fault, which is [`Elsewhere`](super::fault::Fault::Elsewhere) if the job has ended on another node.
pub fn follow(job: Job) {
    let (goals, nodes) = (&job.goals(), Nodes::of(job));
    let Some(Order::Begin(done)) = nodes.next_order() else { return drop(bench(job, f64::INFINITY, false)) };
    thread::scope(|scope| {
        if job.place.server.is_some() {
            nodes.order(&Order::Begin(done));
            return server::lend_workers(scope, job, goals, done);
        }
        let (mut trainer, mut tally) = (Trainer::new(scope, job, goals, done), Tally::new(goals, "train"));
        job.supply(&job.recipe(), job.batches(done..), |pieces| {
            while let Some(order) = nodes.next_order() {
                match order {
                    Order::Write(state) => trainer.write_state(ValueId(state), nodes.next_parcel().values().into()),
                    Order::GetReady => trainer.get_ready(),
                    Order::Update(factor) => _ = trainer.update(pieces, factor, &mut tally),
                    Order::Evaluate(name) => {
                        let (name, split) = job.split(&name);
                        trainer.evaluate(name, split);
                    }
                    Order::Begin(_) | Order::Bench => unreachable!("a job begins once"),
                }
            }
        });
    });
}
