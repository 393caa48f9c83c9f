//! Times a training step: forward, loss, backward and update on a batch that is already in memory.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use indexmap::IndexMap;

use super::crew::{Crew, Duty, Worker};
use super::feed::Feed;
use super::job::Job;
use super::nodes::{Nodes, Order};
use super::tally::Tally;
use super::trainer::Trainer;
use crate::program::{Fusion, Program};
use crate::record::{Pace, Timing};

const WARM_UP_STEPS: usize = 2;
const LEAST_STEPS: usize = 3;

/// Repeats the job's first step for about `seconds`. A parameter server has no such step, and gives its time for each update.
pub fn bench(job: Job, seconds: f64, profile: bool) -> Timing {
    let (goals, batch) = (job.goals(), job.training.batch);
    let parts = Program::training(job.graph, job.training, 0, Fusion::None, &job.division());
    let flops = parts.iter().map(|part| part.flops() as f64).sum::<f64>() * batch as f64;
    if job.place.server.is_some() {
        let seconds = pace(job, seconds).training * batch as f64;
        return Timing { batch, seconds, flops, limit: None, parts: IndexMap::new() };
    }
    let nodes = Nodes::of(job);
    nodes.order(&Order::Bench);
    thread::scope(|scope| {
        let mut crew = Crew::new(scope, job, 0..job.place.devices.len(), Duty::Model, 0);
        let pieces = Arc::new(crew.get_ready(&goals));
        // What was loaded cannot stand in for a piece of another size.
        let feed = (!batch.is_multiple_of(job.training.piece)).then(|| Feed::training(&goals, &pieces[0].batch));
        let profiled =
            move |worker: &Worker| if profile && worker.replica == 0 { worker.program().instructions.len() } else { 0 };
        let described = crew.all(move |worker| {
            let own = worker.program().instructions.iter().take(profiled(worker));
            Vec::from_iter(own.map(|instruction| ((instruction.layer, instruction.pass), instruction.flops)))
        });
        let described = described.concat();

        let (mut steps, mut spent, mut instructions) = (Vec::new(), 0.0, vec![Vec::new(); described.len()]);
        while steps.len() < WARM_UP_STEPS + LEAST_STEPS || spent < seconds {
            let (pieces, feed, update) = (Arc::clone(&pieces), feed.clone(), (steps.len() + 1, job.training.factor(0)));
            nodes.next_order();
            nodes.order(&Order::Bench);
            let started = Instant::now();
            let each = crew.all(move |worker| {
                worker.profile = vec![0.0; profiled(worker)];
                pieces.iter().for_each(|piece| _ = worker.steps(piece, feed.as_deref(), update));
                worker.engine().finish();
                std::mem::take(&mut worker.profile)
            });
            steps.push(started.elapsed().as_secs_f64());
            instructions.iter_mut().zip(each.concat()).for_each(|(times, time)| times.push(time));
            spent += if steps.len() > WARM_UP_STEPS { steps[steps.len() - 1] } else { 0.0 };
        }

        let mut parts: IndexMap<_, (f64, f64)> = IndexMap::new();
        for ((key, flops), times) in described.into_iter().zip(instructions) {
            let part = parts.entry(key).or_default();
            *part = (part.0 + median(times), part.1 + flops as f64 * batch as f64);
        }
        let limit: Option<f64> =
            profile.then(|| crew.all(|worker| worker.engine().limit()).into_iter().sum()).flatten();
        let limit = limit.map(|limit| limit * job.place.nodes as f64);
        Timing { batch, seconds: median(steps), flops, limit, parts }
    })
}

/// Trains for about `seconds` as a run would, making the samples too, and then evaluates a few batches.
pub fn pace(job: Job, seconds: f64) -> Pace {
    let (goals, mut few) = (job.goals(), job.data.val.as_ref().or(job.data.test.as_ref()).cloned());
    few.iter_mut().for_each(|split| split.truncate(LEAST_STEPS * job.training.piece));
    // The workers of a server finish together, so only a time over all of them means anything.
    let abreast = job.place.server.map_or(1, |_| job.place.replicas());
    thread::scope(|scope| {
        let (mut trainer, mut tally) = (Trainer::new(scope, job, &goals, 0), Tally::new(&goals, "train"));
        trainer.get_ready();
        let training = job.supply(&job.recipe(), job.batches(0..), |pieces| {
            // At a rate of zero nothing diverges.
            let mut update = || (0..abreast).map(|_| trainer.update(pieces, 0.0, &mut tally).samples).sum::<usize>();
            update();
            let (started, mut samples) = (Instant::now(), 0);
            while samples < (LEAST_STEPS - 1) * job.training.batch || started.elapsed().as_secs_f64() < seconds {
                samples += update();
            }
            trainer.settle(&mut tally);
            started.elapsed().as_secs_f64() / samples as f64
        });
        let evaluation = few.as_ref().map_or(0.0, |split| {
            trainer.evaluate("val", split);
            let started = Instant::now();
            trainer.evaluate("val", split);
            started.elapsed().as_secs_f64() / split.len() as f64
        });
        Pace { training, evaluation }
    })
}

fn median(mut times: Vec<f64>) -> f64 {
    let times = &mut times[WARM_UP_STEPS..];
    times.sort_by(f64::total_cmp);
    f64::midpoint(times[(times.len() - 1) / 2], times[times.len() / 2])
}
