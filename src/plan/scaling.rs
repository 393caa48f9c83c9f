//! The scaling model: how long an update takes on many nodes, from a worker's compute time and what its program sends.
//!
//! It simulates the program's own exchanges over one link for each node, which carries one transfer at a time.

use std::collections::VecDeque;

use crate::ir::model::Graph;
use crate::ir::program::{Exchange, Fusion, Op, Parallelism, Program, ValueId, all_reduce_stages};
use crate::record::Pass;
use crate::spec::{Interconnect, Place, Training, Trial};

/// What writing one float costs, in FLOPs. It only decides how the measured time is spread over a step.
const FLOPS_OF_A_WRITE: f64 = 20.0;
const FLOAT: f64 = size_of::<f32>() as f64;

/// Pairs of a number of samples and the seconds of one step on them, in ascending order.
#[derive(Clone)]
pub struct Measured(pub Vec<(f64, f64)>);

impl Measured {
    /// Interpolates linearly between the points. It is level below them, and follows their overall slope above.
    pub fn at(&self, samples: f64) -> f64 {
        let (first, last) = (self.0[0], self.0[self.0.len() - 1]);
        let slope = |a: (f64, f64), b: (f64, f64)| (b.1 - a.1) / (b.0 - a.0);
        match self.0.windows(2).find(|pair| samples <= pair[1].0) {
            _ if samples <= first.0 => first.1,
            Some(pair) => pair[0].1 + slope(pair[0], pair[1]) * (samples - pair[0].0),
            None => last.1 + slope(first, last).max(0.0) * (samples - last.0),
        }
    }
}

/// What one instruction of a step does, as far as time is concerned.
enum StepPhase {
    /// It computes at a relative cost for each sample, and a fixed one.
    Compute {
        each: f64,
        fixed: f64,
    },
    /// It exchanges this many bytes and waits for the others, as batch norm does.
    Blocking(f64),
    /// It starts the all-reduce of a bucket of this many bytes.
    AllReduceStart(f64),
    AllReduceFinish,
}

/// Predicts the time of a trial's update on any number of nodes.
pub struct ScalingModel {
    /// The trial's place on one node.
    place: Place,
    training: Training,
    /// Each phase comes with whether it only runs for the last micro-batch of a batch.
    phases: Vec<(StepPhase, bool)>,
    weight_bytes: f64,
}

impl ScalingModel {
    pub fn new(Trial { place, training, network, .. }: &Trial<Graph>) -> Self {
        let parallelism = Parallelism::new(&Place { nodes: 2, ..place.first().clone().into() }, training);
        let program = Program::training(
            network,
            training,
            usize::MAX,
            Fusion::on(place.first(), *training.precision),
            &parallelism,
        )
        .remove(0);
        let elements = |values: &[ValueId], samples| {
            values.iter().map(|value| program.values[value.0].size.of(samples) as f64).sum::<f64>()
        };
        let phases = program.instructions.iter().map(|one| {
            let (bytes, fixed) = (FLOAT * elements(&one.reads, 0), elements(&one.writes, 0));
            let phase = match one.op {
                Op::Exchange(Exchange::AllReduceStart) => StepPhase::AllReduceStart(bytes),
                Op::Exchange(Exchange::AllReduceFinish) => StepPhase::AllReduceFinish,
                Op::Exchange(Exchange::AcceptGradient(_) | Exchange::ApplyGradient(..)) => {
                    StepPhase::Compute { each: 0.0, fixed: FLOPS_OF_A_WRITE * fixed }
                }
                Op::Exchange(_) => StepPhase::Blocking(bytes),
                _ => StepPhase::Compute {
                    each: one.flops as f64 + FLOPS_OF_A_WRITE * (elements(&one.writes, 1) - fixed),
                    fixed: FLOPS_OF_A_WRITE * fixed,
                },
            };
            (phase, one.pass == Pass::Update)
        });
        let weight_bytes = FLOAT * network.trainable() as f64;
        Self { place: place.on_one_node(), training: training.clone(), phases: phases.collect(), weight_bytes }
    }

    /// The seconds of an update on `times` the trial's batch, or `None` if some worker would get no sample. `compute`
    /// gives the seconds of one worker's step on a number of samples.
    pub fn seconds(
        &self,
        nodes: usize,
        times: usize,
        link: Interconnect,
        compute: &dyn Fn(usize) -> f64,
    ) -> Option<f64> {
        let (place, Training { batch, micro_batch, .. }) = (Place { nodes, ..self.place.clone() }, &self.training);
        let micro_batches = batch.div_ceil(*micro_batch);
        if let Some(server) = place.server {
            let updates =
                self.updates_a_second(&place, server.courier, link, micro_batches as f64 * compute(*micro_batch));
            return Some(times as f64 / updates);
        }
        let samples = Some(place.share_of(micro_batch * times)).filter(|_| place.replicas() <= micro_batch * times)?;
        let [before, last] = [false, true].map(|is_last| self.step(&place, link, samples, compute(samples), is_last));
        Some((micro_batches - 1) as f64 * before + last)
    }

    /// All weights go out of the server's node and all gradients come in, for each update of another node.
    fn updates_a_second(&self, place: &Place, has_courier: bool, link: Interconnect, compute: f64) -> f64 {
        let (near, transfer) = (self.place.replicas(), self.weight_bytes / link.bandwidth);
        let trip = 2.0 * (link.latency + transfer);
        let round = if has_courier { compute.max(trip) } else { compute + trip };
        near as f64 / compute + ((place.replicas() - near) as f64 / round).min(1.0 / transfer)
    }

    fn step(&self, place: &Place, link: Interconnect, samples: usize, compute: f64, is_last: bool) -> f64 {
        let workers = self.place.replicas();
        let stages = all_reduce_stages(&Place { devices: vec![place.first().clone()], parts: 1, ..place.clone() });
        let weight = |phase: &StepPhase| {
            if let StepPhase::Compute { each, fixed } = phase { each * samples as f64 + fixed } else { 0.0 }
        };
        let total = self.phases.iter().map(|(phase, _)| weight(phase)).sum::<f64>();
        let time = |bytes: f64| link.latency + bytes / link.bandwidth;
        // These hold when each transfer ends, and when each bucket that is not awaited yet is complete.
        let (mut now, mut transfers, mut buckets) = (0.0_f64, Vec::<f64>::new(), VecDeque::new());
        for (phase, _) in self.phases.iter().filter(|&&(_, is_for_the_last)| is_last || !is_for_the_last) {
            match *phase {
                StepPhase::Compute { .. } => now += compute * weight(phase) / total,
                StepPhase::Blocking(bytes) => {
                    now = transfers.iter().copied().find(|&end| end > now).unwrap_or(now);
                    now += stages.iter().map(|&size| time((workers * (size - 1)) as f64 * bytes)).sum::<f64>();
                }
                StepPhase::AllReduceStart(bytes) => {
                    let down = stages.iter().scan(bytes, |bytes, &size| {
                        *bytes /= size as f64;
                        Some(time((size - 1) as f64 * *bytes))
                    });
                    let (down, mut end) = (Vec::from_iter(down), transfers.last().map_or(now, |&end| end.max(now)));
                    for seconds in down.iter().chain(down.iter().rev()) {
                        end += seconds;
                        transfers.push(end);
                    }
                    buckets.push_back(end);
                }
                StepPhase::AllReduceFinish => now = now.max(buckets.pop_front().unwrap_or(now)),
            }
        }
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::testing::trial;

    const SLOW: Interconnect = Interconnect { latency: 1e-3, bandwidth: 1e6 };

    fn seconds(layers: &str, place: &str, nodes: usize, link: Interconnect) -> Option<f64> {
        let mut trial = trial(layers, &[99], &format!("place = {place}"));
        (trial.training.batch, trial.training.micro_batch) = (64, 64);
        ScalingModel::new(&trial).seconds(nodes, 1, link, &|samples| samples as f64 * 1e-3)
    }

    /// A reduction that is optimal in bandwidth sends 2 (n − 1) / n of its bytes from each node.
    #[test]
    fn one_bucket_costs_what_an_optimal_reduction_does() {
        for (nodes, stages) in [(1, 0.0), (2, 1.0), (8, 1.0), (64, 2.0)] {
            let share = 64e-3 / nodes as f64;
            let expected = share + 2.0 * (stages * 1e-3 + 400.0 / 1e6 * (nodes - 1) as f64 / nodes as f64);
            assert!((seconds("dense(1)", "cpu", nodes, SLOW).unwrap() - expected).abs() < 1e-9, "{nodes}");
        }
        assert_eq!(seconds("dense(1)", "cpu", 65, SLOW), None);
    }

    #[test]
    fn batch_norm_waits_twice_and_early_buckets_hide_behind_the_backward_pass() {
        let late = Interconnect { bandwidth: f64::INFINITY, ..SLOW };
        let [plain, normed] = ["relu", "batch_norm"]
            .map(|layer| seconds(&format!("dense(8) -> {layer} -> dense(1)"), "cpu", 2, late).unwrap());
        assert!((normed - plain - 2e-3).abs() < 1e-9);

        let (deep, link) =
            ("dense(1024) -> relu -> ".repeat(6) + "dense(1)", Interconnect { latency: 0.0, bandwidth: 2e9 });
        let sent = 5.0 * 4.0 * 1024.0 * 1024.0 / link.bandwidth;
        assert!((32e-3..32e-3 + sent / 2.0).contains(&seconds(&deep, "cpu", 2, link).unwrap()));
    }

    #[test]
    fn a_server_is_held_to_its_link() {
        let of = |nodes| 1.0 / seconds("dense(1)", "parameter_server(cpu, 1)", nodes, SLOW).unwrap();
        assert!((of(1) - 1.0 / 64e-3).abs() < 1e-6 && (of(1024) - of(1) - 1e6 / 400.0).abs() < 1e-6);
    }
}
