//! Times a training step: forward, loss, backward and update on a batch that is already in memory.

use std::time::Instant;

use indexmap::IndexMap;

use super::tally::Tally;
use super::trainer::{Job, Trainer};
use crate::record::{Pace, Timing};

const WARM_UP_STEPS: usize = 2;
const LEAST_STEPS: usize = 3;

/// Repeats the job's first step for about `seconds`.
pub fn bench(job: Job, seconds: f64, profile: bool) -> Timing {
    let goals = job.goals();
    let mut trainer = Trainer::new(job, &goals, 0);
    let (pieces, batch) = (trainer.get_ready(), job.training.batch);

    let (mut steps, mut spent) = (Vec::new(), 0.0);
    let mut instructions = vec![Vec::new(); if profile { trainer.program().instructions.len() } else { 0 }];
    while steps.len() < WARM_UP_STEPS + LEAST_STEPS || spent < seconds {
        let (mut each, started) = (vec![0.0; instructions.len()], Instant::now());
        trainer.repeat_update(&pieces, &mut each);
        steps.push(started.elapsed().as_secs_f64());
        instructions.iter_mut().zip(each).for_each(|(times, time)| times.push(time));
        spent += if steps.len() > WARM_UP_STEPS { steps[steps.len() - 1] } else { 0.0 };
    }

    let flops = |per_sample: u64| per_sample as f64 * batch as f64;
    let mut parts: IndexMap<_, (f64, f64)> = IndexMap::new();
    for (instruction, times) in trainer.program().instructions.iter().zip(instructions) {
        let part = parts.entry((instruction.layer, instruction.pass)).or_default();
        *part = (part.0 + median(times), part.1 + flops(instruction.flops));
    }
    let limit = profile.then(|| job.engine.limit()).flatten();
    Timing { batch, seconds: median(steps), flops: flops(trainer.program().flops()), limit, parts }
}

/// Trains for about `seconds` as a run would, making the samples too, and then evaluates a few batches.
pub fn pace(job: Job, seconds: f64) -> Pace {
    let (goals, mut few) = (job.goals(), job.data.val.as_ref().or(job.data.test.as_ref()).cloned());
    few.iter_mut().for_each(|split| split.truncate(LEAST_STEPS * job.training.piece));
    let (mut trainer, mut tally) = (Trainer::new(job, &goals, 0), Tally::new(&goals, "train"));
    trainer.get_ready();
    let training = job.supply(&job.recipe(), job.batches(0), |pieces| {
        // At a rate of zero nothing diverges.
        let mut update = || trainer.update(pieces, 0.0, &mut tally);
        update();
        let (started, mut samples) = (Instant::now(), 0);
        while samples < (LEAST_STEPS - 1) * job.training.batch || started.elapsed().as_secs_f64() < seconds {
            samples += update();
        }
        job.engine.finish();
        started.elapsed().as_secs_f64() / samples as f64
    });
    trainer.settle(&mut tally);
    let evaluation = few.as_ref().map_or(0.0, |split| {
        trainer.evaluate("val", split);
        let started = Instant::now();
        trainer.evaluate("val", split);
        started.elapsed().as_secs_f64() / split.len() as f64
    });
    Pace { training, evaluation }
}

fn median(mut times: Vec<f64>) -> f64 {
    let times = &mut times[WARM_UP_STEPS..];
    times.sort_by(f64::total_cmp);
    f64::midpoint(times[(times.len() - 1) / 2], times[times.len() / 2])
}
