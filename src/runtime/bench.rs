//! Times a training step: forward, loss, backward and update on a batch that is already in memory.

use std::time::Instant;

use indexmap::IndexMap;

use super::train::Job;
use crate::record::Timing;

const WARM_UP_STEPS: usize = 2;
const LEAST_STEPS: usize = 3;

/// Repeats the job's first step for about `seconds`.
pub fn bench(job: Job, seconds: f64, profile: bool) -> Timing {
    let program = job.program();
    let (mut executor, mut frame) = job.start(&program);
    let batch = &job.order(0)[..program.batch];
    job.load(&mut executor, &mut frame, &job.data.train, batch);
    let mut step = job.step(0, 0, batch);

    let mut steps = Vec::new();
    let mut instructions = vec![Vec::new(); if profile { program.instructions.len() } else { 0 }];
    let mut spent = 0.0;
    while steps.len() < WARM_UP_STEPS + LEAST_STEPS || spent < seconds {
        let started = Instant::now();
        if profile {
            for (instruction, times) in program.instructions.iter().zip(&mut instructions) {
                let started = Instant::now();
                executor.execute(&mut frame, instruction, &step);
                times.push(started.elapsed().as_secs_f64());
            }
        } else {
            executor.run(&mut frame, &step);
        }
        steps.push(started.elapsed().as_secs_f64());
        spent += if steps.len() > WARM_UP_STEPS { steps[steps.len() - 1] } else { 0.0 };
        step.update.number += 1;
    }

    let flops = |per_sample: u64| per_sample as f64 * program.batch as f64;
    let mut parts: IndexMap<_, (f64, f64)> = IndexMap::new();
    for (instruction, times) in program.instructions.iter().zip(instructions) {
        let part = parts.entry((instruction.layer, instruction.pass)).or_default();
        *part = (part.0 + median(times), part.1 + flops(instruction.flops));
    }
    Timing { batch: program.batch, seconds: median(steps), flops: flops(program.flops()), parts }
}

fn median(mut times: Vec<f64>) -> f64 {
    let times = &mut times[WARM_UP_STEPS..];
    times.sort_by(f64::total_cmp);
    f64::midpoint(times[(times.len() - 1) / 2], times[times.len() / 2])
}
