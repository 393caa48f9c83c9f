//! Memory estimates: what a trial needs on each device, from the buffers of the very programs that it will run.

use std::collections::HashMap;
use std::sync::Arc;

use super::cuts;
use crate::ir::model::Graph;
use crate::ir::program::{Fusion, Parallelism, Program, RECOMPUTE_LEVELS, Updates};
use crate::spec::{Device, DeviceKind, Machine, Place, Precision, Selector, Training, Trial};

/// The bytes that a trial needs on one device, and the device's limit where that is known.
pub struct MemoryNeed {
    pub device: String,
    pub bytes: u64,
    pub limit: Option<u64>,
    pub has_the_data: bool,
}

/// The memory that a trial needs on one node.
pub struct Footprint {
    pub devices: Vec<MemoryNeed>,
    /// Main memory holds the data, the parameter server and all workers that run on CPUs.
    pub host: MemoryNeed,
    /// For each layer, the part of the model that it belongs to.
    pub parts: Arc<[usize]>,
    /// For each part, the bytes that it sends to the others in one update.
    pub sent: Vec<u64>,
    pub recomputed: Recomputation,
}

/// How much a trial recomputes in order to fit.
#[derive(Clone, Copy)]
pub struct Recomputation {
    /// See [`Parallelism::recomputed`].
    pub level: usize,
    /// The FLOPs that it adds, as a share of those of a step without it.
    pub cost: f64,
}

impl Footprint {
    /// The first need that does not fit, with its limit.
    pub fn excess(&self) -> Option<(&MemoryNeed, u64)> {
        let mut needs = self.devices.iter().chain([&self.host]);
        needs.find_map(|need| Some((need, need.limit.filter(|&limit| need.bytes > limit)?)))
    }

    /// The main memory that is the `trial`'s own. Its data is read once for all that run beside it.
    pub fn beside_the_data(&self, trial: &Trial<Graph>) -> u64 {
        self.host.bytes.saturating_sub(trial.data.description.bytes)
    }

    pub fn largest(&self) -> u64 {
        self.devices.iter().map(|need| need.bytes).max().unwrap_or_default()
    }
}

/// All that decides the buffers of one replica of a model.
#[derive(PartialEq, Eq, Hash)]
struct ReplicaKey {
    graph: *const Graph,
    /// It does not say yet where the model is cut.
    parallelism: Parallelism,
    fusion: Fusion,
    /// The number of state tensors of the optimizer, and of that of each group with one of its own.
    moments: Vec<(Vec<Selector>, usize)>,
    /// Where the kinds of device differ, each device counts as the kind that needs most.
    kinds: Vec<DeviceKind>,
    precision: Precision,
    switches: Vec<bool>,
    /// The memory limit of each part. It is only set where it may decide a cut.
    limits: Vec<Option<u64>>,
}

/// For one copy of a model: the part of each layer, and the bytes that each part holds and sends in a step.
struct Replica {
    parts: Arc<[usize]>,
    bytes: Vec<u64>,
    /// The part of those bytes that only a step needs.
    buffers: Vec<u64>,
    sent: Vec<u64>,
    recomputed: Recomputation,
}

/// Estimates the memory of trials, and compiles each distinct step only once for that.
pub struct MemoryEstimator<'a> {
    machine: &'a Machine,
    replicas: HashMap<ReplicaKey, Replica>,
}

fn sum(terms: impl IntoIterator<Item = u64>) -> u64 {
    terms.into_iter().fold(0, u64::saturating_add)
}

/// The copies of the weights that an update needs: themselves, a gradient, the optimizer's moments and an EMA.
fn weight_copies(graph: &Graph, training: &Training) -> usize {
    let of_code = graph.code.updates.iter().flatten().map(|rule| rule.states.len()).max().unwrap_or(0);
    2 + training.optimizer.rule.moments().max(of_code) + usize::from(training.ema.is_some())
}

fn weight_bytes(graph: &Graph, parameters: std::ops::Range<usize>) -> u64 {
    sum(graph.parameters[parameters].iter().map(|parameter| (parameter.elements() * size_of::<f32>()) as u64))
}

impl<'a> MemoryEstimator<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self { machine, replicas: HashMap::new() }
    }

    /// The footprint with the least recomputation that makes the trial fit, or else with the most.
    pub fn footprint(&mut self, trial: &'a Trial<Graph>) -> Footprint {
        let mut at = |level| self.footprint_with(trial, &trial.place, &trial.training, level);
        let plain = at(0);
        if plain.excess().is_none() {
            return plain;
        }
        let (mut too_little, mut enough) = (0, at(RECOMPUTE_LEVELS));
        while enough.excess().is_none() && enough.recomputed.level - too_little > 1 {
            match at(usize::midpoint(too_little, enough.recomputed.level)) {
                fitting if fitting.excess().is_none() => enough = fitting,
                other => too_little = other.recomputed.level,
            }
        }
        if enough.excess().is_none() || enough.largest() < plain.largest() { enough } else { plain }
    }

    /// Whether the trial would fit in this `place` with micro-batches of this size, if it recomputes what it can.
    pub fn would_fit(&mut self, trial: &'a Trial<Graph>, place: &Place, micro_batch: usize) -> bool {
        let training = Training { micro_batch, ..trial.training.clone() };
        self.footprint_with(trial, place, &training, RECOMPUTE_LEVELS).excess().is_none()
    }

    /// The largest batch with which the trial would fit.
    pub fn largest_batch(&mut self, trial: &'a Trial<Graph>) -> Option<usize> {
        let micro_batches = trial.training.batch.div_ceil(trial.training.micro_batch);
        let (mut fits, mut too_large) = (0, trial.training.micro_batch);
        while too_large - fits > 1 {
            let micro_batch = usize::midpoint(fits, too_large);
            let training = Training { batch: micro_batch * micro_batches, micro_batch, ..trial.training.clone() };
            let footprint = self.footprint_with(trial, &trial.place, &training, RECOMPUTE_LEVELS);
            *if footprint.excess().is_none() { &mut fits } else { &mut too_large } = micro_batch;
        }
        (fits > 0).then_some(fits * micro_batches)
    }

    fn footprint_with(&mut self, trial: &Trial<Graph>, place: &Place, training: &Training, level: usize) -> Footprint {
        let (machine, graph) = (self.machine, &trial.network.value);
        let limits: Vec<_> = (place.devices.iter().zip(machine.gpus_of(place)))
            .map(|(device, gpu)| {
                let own = if device.kind.is_gpu() { gpu.and_then(|(_, gpu)| gpu.memory) } else { machine.memory };
                [device.memory, own].into_iter().flatten().min()
            })
            .collect();
        let least_of = |part: usize| limits[part..].iter().step_by(place.parts).flatten().min().copied();
        let switches = [training.clip.is_some(), training.ema.is_some()];
        let of_groups = training.groups.iter().filter_map(|group| {
            Some((group.selectors.iter().map(|own| own.value.clone()).collect(), group.optimizer?.rule.moments()))
        });
        let fusions = place.devices.iter().map(|device| Fusion::on(device, *training.precision));
        let kind_of = |device: &Device| if device.is_reference { DeviceKind::Wgpu } else { device.kind };
        let mut kinds = Vec::from_iter(place.devices.iter().map(kind_of));
        kinds.dedup();
        let key = ReplicaKey {
            graph: Arc::as_ptr(graph),
            parallelism: Parallelism::on(machine, place, training).recomputing(level),
            fusion: fusions.reduce(Fusion::common).unwrap_or(Fusion::None),
            moments: [(Vec::new(), training.optimizer.rule.moments())].into_iter().chain(of_groups).collect(),
            kinds,
            precision: *training.precision,
            switches: switches
                .into_iter()
                .chain(training.objectives.iter().flat_map(|one| [one.reads_labels(), one.scores_are_enough()]))
                .collect(),
            limits: (0..place.parts).map(|part| least_of(part).filter(|_| place.parts > 1)).collect(),
        };
        let steps = (key.parallelism.pipeline_chunks * training.batch.div_ceil(training.micro_batch)) as u64;
        let replica = self.replicas.entry(key).or_insert_with_key(|key| replica(graph, training, key));

        let weights = weight_bytes(graph, 0..graph.parameters.len());
        let borrowed = graph.borrowed(training).into_iter().enumerate().filter(|&(_, is_borrowed)| is_borrowed);
        let borrowed = sum(borrowed.map(|(index, _)| weight_bytes(graph, index..index + 1))).min(weights);
        // A parameter server holds its state and a gradient, and for each worker the weights and gradients in transit.
        let server = place.server.map_or(0, |server| {
            let in_transit = place.replicas() * (1 + usize::from(server.courier));
            (weight_copies(graph, training) + usize::from(server.replica) + in_transit) as u64
        });
        let micro_batch = (graph.input().elements() as u64)
            .saturating_mul((training.micro_batch.div_ceil(place.nodes) * size_of::<f32>()) as u64);
        let is_streamed = trial.data.dataset.train.is_streamed();
        let ahead =
            if is_streamed { micro_batch.saturating_mul(place.micro_batches_ahead(training) as u64) } else { 0 };
        // One more copy of the weights is the best so far, or the one that goes to the store once the buffers are gone.
        let on_cpus = place.devices.iter().zip(replica.buffers.iter().cycle()).filter(|(own, _)| !own.kind.is_gpu());
        let freed = sum(on_cpus.map(|(_, &buffers)| buffers).filter(|_| training.keep.is_none()));
        let copy = (weights - borrowed).saturating_sub(freed);
        let shared = sum([trial.data.description.bytes, ahead, copy, weights.saturating_mul(server)]);
        let own = || replica.bytes.iter().copied().cycle();
        let cpus = place.devices.iter().zip(own()).filter(|(device, _)| !device.kind.is_gpu()).map(|(_, bytes)| bytes);
        let bytes = sum(cpus.chain([shared]));
        let host = MemoryNeed { device: "host".into(), bytes, limit: machine.memory, has_the_data: true };
        let is_host = place.devices.len() == 1 && !place.first().kind.is_gpu();
        // The workers of a parameter server may share a GPU.
        let (names, mut on_device) = (place.device_names(), HashMap::<&String, u64>::new());
        for (name, own) in names.iter().zip(own()) {
            let total = on_device.entry(name).or_default();
            *total = total.saturating_add(own);
        }
        let need = |(device, limit): (&String, _)| MemoryNeed {
            device: device.clone(),
            bytes: if is_host { host.bytes } else { on_device[device] },
            limit,
            has_the_data: is_host,
        };
        Footprint {
            devices: names.iter().zip(limits).map(need).collect(),
            host,
            parts: Arc::clone(&replica.parts),
            sent: replica.sent.iter().map(|sent| sent.saturating_mul(steps)).collect(),
            recomputed: replica.recomputed,
        }
    }
}

fn replica(graph: &Graph, training: &Training, key: &ReplicaKey) -> Replica {
    let ReplicaKey { parallelism, fusion, limits, kinds, precision, .. } = key;
    let measure = |parts: Vec<usize>| {
        let parallelism = &parallelism.cut_at(parts.into());
        // The estimate is for a late epoch, in which no group is frozen any more.
        let steps = Program::training(graph, training, usize::MAX, *fusion, parallelism);
        let of_part = |(step, evaluation): (&Program, Program)| {
            let frames = step.slot_bytes().saturating_mul(parallelism.pipeline_chunks as u64);
            let workspace = kinds.iter().map(|&kind| step.workspace_bytes(kind, *precision)).max().unwrap_or(0);
            // Where memory is tight, training and evaluation take turns.
            let buffers = match parallelism.recomputed {
                0 => sum([frames, evaluation.slot_bytes()]),
                _ => frames.max(evaluation.slot_bytes()),
            };
            (sum([step.state_bytes(), buffers, workspace]), buffers)
        };
        let (mut bytes, buffers): (Vec<_>, Vec<_>) =
            steps.iter().zip(Program::evaluation(graph, training, *fusion, parallelism)).map(of_part).unzip();
        // A worker that exchanges gradients with others may have a whole copy of them in transit.
        let exchanges = parallelism.updates != Updates::Own && parallelism.shards().is_none();
        let tunings = if exchanges { graph.tunings(training) } else { Vec::new() };
        for (layer, &part) in graph.layers.iter().zip(&*parallelism.cut).filter(|_| exchanges) {
            let trained = layer.parameters.clone().filter(|&index| tunings[index].is_some());
            bytes[part] = sum(trained.map(|index| weight_bytes(graph, index..index + 1)).chain([bytes[part]]));
        }
        // Between GPUs, a sharded weight passes through one more buffer.
        for (own, step) in bytes.iter_mut().zip(&steps).filter(|_| kinds.contains(&DeviceKind::Cuda)) {
            *own = sum([*own, step.whole_lengths.values().max().map_or(0, |len| (len * size_of::<f32>()) as u64)]);
        }
        let (again, once) =
            (sum(steps.iter().map(|step| step.recomputed_flops)), sum(steps.iter().map(Program::flops)));
        let recomputed = Recomputation { level: parallelism.recomputed, cost: again as f64 / once.max(1) as f64 };
        let sent = steps.iter().map(Program::sent_bytes).collect();
        Replica { parts: Arc::clone(&parallelism.cut), bytes, buffers, sent, recomputed }
    };
    if limits.len() == 1 || graph.marks().next().is_some() {
        return measure(cuts::as_marked(graph, limits.len()));
    }

    // Take the cut that balances time, or else give memory just as much weight as makes the model fit.
    let weight_copies = weight_copies(graph, training) as f64;
    let samples = parallelism.samples() * parallelism.pipeline_chunks;
    let time = shares(graph.layers.iter().map(|layer| graph.flops_in(layer.nodes.clone()) as f64));
    let memory = shares(graph.layers.iter().map(|layer| {
        let outputs: f64 = graph.nodes[layer.nodes.clone()].iter().map(|node| node.shape.elements() as f64).sum();
        weight_copies * weight_bytes(graph, layer.parameters.clone()) as f64
            + outputs * (samples * size_of::<f32>()) as f64
    }));
    let most = limits.iter().flatten().max().map_or(1.0, |&most| most.max(1) as f64);
    let cut = |weight: f64| {
        let costs = time.iter().zip(&memory).map(|(time, memory)| (1.0 - weight) * time + weight * memory);
        let capacity =
            |limit: &Option<u64>| 1.0 - weight + weight * limit.map_or(1.0, |limit| limit.max(1) as f64 / most);
        measure(cuts::balanced(&Vec::from_iter(costs), &Vec::from_iter(limits.iter().map(capacity))))
    };
    let fits = |replica: &Replica| {
        replica.bytes.iter().zip(limits).all(|(&bytes, limit)| limit.is_none_or(|limit| bytes <= limit))
    };
    [0.0, 0.25, 0.5, 0.75].into_iter().map(cut).find(fits).unwrap_or_else(|| cut(1.0))
}

fn shares(costs: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    let total = costs.clone().sum::<f64>().max(1.0);
    costs.map(|cost| cost / total).collect()
}
