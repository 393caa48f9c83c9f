//! Times a training step: forward, loss, backward and update on a batch that is already in memory.

use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;

use super::trainer::Trainer;
use crate::backend::error::RunResult;
use crate::dist::nodes::{NodeOrder, Nodes};
use crate::dist::worker::{Worker, WorkerRole};
use crate::dist::worker_group::WorkerGroup;
use crate::ir::program::{Fusion, Program};
use crate::metrics::accumulator::Accumulator;
use crate::record::{Pace, Timing};
use crate::runtime::feed::Feed;
use crate::runtime::setup::TrainingSetup;

const WARM_UP_STEPS: usize = 2;
const LEAST_STEPS: usize = 3;

/// How a step is timed.
#[derive(Clone, Copy)]
pub struct BenchMethod {
    /// The step is repeated for about this long.
    pub seconds: f64,
    pub profile: bool,
    /// For a lone CPU worker, the cores that the step is rehearsed for. The times are then those that they would take.
    pub cores: Option<usize>,
}

impl BenchMethod {
    pub const fn lasting(seconds: f64) -> Self {
        Self { seconds, profile: false, cores: None }
    }
}

/// Repeats the job's first step. A parameter server gives its time per update instead.
pub fn bench(setup: TrainingSetup, BenchMethod { seconds, profile, cores }: BenchMethod) -> RunResult<Timing> {
    let batch = setup.training.batch;
    let parts = Program::training(setup.graph, setup.training, 0, Fusion::None, &setup.parallelism());
    let flops = parts.iter().map(|part| part.flops() as f64).sum::<f64>() * batch as f64;
    if setup.place.server.is_some() {
        let seconds = pace(setup, seconds, || {})?.training * batch as f64;
        return Ok(Timing {
            batch,
            seconds,
            flops,
            limit: None,
            parts: IndexMap::new(),
            work: None,
            on_one_core: None,
        });
    }
    let nodes = Nodes::of(setup);
    nodes.order(&NodeOrder::Bench);
    setup.alarm.scope(|scope| {
        let mut workers = WorkerGroup::new(scope, setup, 0..setup.place.devices.len(), WorkerRole::Model, 0)?;
        let micro_batches = Arc::new(workers.warm_up()?);
        // What was loaded cannot stand in for a micro-batch of another size.
        let feed = (!batch.is_multiple_of(setup.training.micro_batch))
            .then(|| Feed::training(setup.supervisions, &micro_batches[0].batch));
        let times_each = profile || cores.is_some();
        let profiled = move |worker: &Worker| {
            if times_each && worker.replica == 0 { worker.program().instructions.len() } else { 0 }
        };
        let described = workers.all(move |worker| {
            let own = worker.program().instructions.iter().take(profiled(worker));
            Ok(Vec::from_iter(own.map(|instruction| ((instruction.layer, instruction.pass), instruction.flops))))
        })?;
        let described = described.concat();

        let (mut steps, mut spent, mut instructions) = (Vec::new(), 0.0, vec![Vec::new(); described.len()]);
        let mut on_the_clock = Vec::new();
        while steps.len() < WARM_UP_STEPS + LEAST_STEPS || spent < seconds {
            let (micro_batches, feed, update) =
                (Arc::clone(&micro_batches), feed.clone(), (steps.len() + 1, setup.training.factor(0)));
            nodes.next_order()?;
            nodes.order(&NodeOrder::Bench);
            let started = Instant::now();
            let each = workers.all(move |worker| {
                if let Some(cores) = cores {
                    worker.backend().rehearse(cores);
                }
                let saved = worker.backend().seconds_saved();
                worker.profile = vec![0.0; profiled(worker)];
                for micro_batch in micro_batches.iter() {
                    worker.steps(micro_batch, feed.as_deref(), update)?;
                }
                worker.backend().finish()?;
                Ok((std::mem::take(&mut worker.profile), worker.backend().seconds_saved() - saved))
            })?;
            let (elapsed, (each, saved)): (_, (Vec<_>, Vec<_>)) =
                (started.elapsed().as_secs_f64(), each.into_iter().unzip());
            steps.push(elapsed - saved[0]);
            on_the_clock.push(elapsed);
            instructions.iter_mut().zip(each.concat()).for_each(|(times, time)| times.push(time));
            spent += if steps.len() > WARM_UP_STEPS { elapsed } else { 0.0 };
        }

        // A rehearsal counts in full each time that the system takes its core away, so only its best times mean anything.
        let typical = if cores.is_some() { least } else { median };
        let mut step_seconds = typical(&steps);
        if cores.is_some() {
            let outside =
                |(step, whole): (usize, &f64)| whole - instructions.iter().map(|times| times[step]).sum::<f64>();
            let outside = Vec::from_iter(steps.iter().enumerate().map(outside));
            step_seconds = least(&outside) + instructions.iter().map(|times| least(times)).sum::<f64>();
        }
        let mut parts: IndexMap<_, (f64, f64)> = IndexMap::new();
        for ((key, flops), times) in described.into_iter().zip(instructions).filter(|_| profile) {
            let part = parts.entry(key).or_default();
            *part = (part.0 + typical(&times), part.1 + flops as f64 * batch as f64);
        }
        let mut limit = None;
        if profile && cores.is_none() {
            let of_a_node: Option<f64> = workers.all(|worker| Ok(worker.backend().peak_flops()))?.into_iter().sum();
            limit = of_a_node.map(|limit| limit * setup.place.nodes as f64);
        }
        let work = cores.map(|_| least(&on_the_clock));
        Ok(Timing { batch, seconds: step_seconds, flops, limit, parts, work, on_one_core: None })
    })
}

/// Trains for about `seconds` as a run would, making the samples too, and then evaluates a few batches. The
/// clock starts once `when_ready` has returned.
pub fn pace(setup: TrainingSetup, seconds: f64, when_ready: impl FnOnce()) -> RunResult<Pace> {
    let mut few = setup.data.val.as_ref().or(setup.data.test.as_ref()).cloned();
    few.iter_mut().for_each(|split| split.truncate(LEAST_STEPS * setup.training.micro_batch));
    // The workers of a server finish together, so only a time over all of them means anything.
    let abreast = setup.place.server.map_or(1, |_| setup.place.replicas());
    setup.alarm.scope(|scope| {
        let mut trainer = Trainer::new(scope, setup, 0)?;
        let mut accumulator = Accumulator::new(setup.supervisions, "train");
        trainer.warm_up()?;
        let training = setup.with_data_loader(&setup.preprocessing(), setup.batches(0..), |micro_batches| {
            // At a rate of zero nothing diverges.
            let mut update = || -> RunResult<usize> {
                (0..abreast).map(|_| Ok(trainer.update(micro_batches, 0.0, &mut accumulator)?.samples)).sum()
            };
            update()?;
            when_ready();
            let (started, mut samples) = (Instant::now(), 0);
            while samples < (LEAST_STEPS - 1) * setup.training.batch || started.elapsed().as_secs_f64() < seconds {
                samples += update()?;
            }
            trainer.flush_scores(&mut accumulator)?;
            Ok(started.elapsed().as_secs_f64() / samples as f64)
        })?;
        let Some(split) = &few else { return Ok(Pace { training, evaluation: 0.0 }) };
        trainer.evaluate("val", split)?;
        let started = Instant::now();
        trainer.evaluate("val", split)?;
        Ok(Pace { training, evaluation: started.elapsed().as_secs_f64() / split.len() as f64 })
    })
}

fn least(times: &[f64]) -> f64 {
    times[WARM_UP_STEPS..].iter().copied().fold(f64::INFINITY, f64::min)
}

fn median(times: &[f64]) -> f64 {
    let mut times = times[WARM_UP_STEPS..].to_vec();
    times.sort_by(f64::total_cmp);
    f64::midpoint(times[(times.len() - 1) / 2], times[times.len() / 2])
}
