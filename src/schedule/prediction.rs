//! Predicts how long a step takes on a described machine, from steps that are measured on this one.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::ir::model::Graph;
use crate::plan::{Measured, ScalingModel, Study};
use crate::record::{Prediction, Rival, Speed};
use crate::runtime::setup::TrainingSetup;
use crate::spec::{
    DataSource, Dataset, Device, Interconnect, Located, Normalize, Pipeline, Place, Task, Training, Trial,
};
use crate::train::bench::{self, BenchMethod};
use crate::workspace::Workspace;

const MOST_NODES: usize = 1024;
const MOST_PREDICTIONS: usize = 8;
/// Each size of a step is repeated for this long.
const SECONDS: f64 = 0.2;
/// A larger step is extrapolated. From one or two samples of a large model, that can be off by half.
const MOST_FLOPS: f64 = 3e11;
/// A rehearsal has only one core for its step.
const MOST_REHEARSED_FLOPS: f64 = 1.5e11;
/// A rehearsal is extrapolated to this many times its samples.
const FAR: f64 = 1024.0;
/// After measuring for this long, a step is taken to cost as much for each FLOP as the last measured one.
const PATIENCE: Duration = Duration::from_secs(20);
/// The link of a machine whose file describes none.
const FREE_LINK: Interconnect = Interconnect { latency: 0.0, bandwidth: f64::INFINITY };

/// Measures the steps of trials on this machine, each distinct one once, and scales them to the described machine.
pub struct Predictor<'d> {
    workspace: &'d Workspace<'d>,
    started: Instant,
    /// For each pair of devices and step, the FLOPs of the step and its measurements.
    measured: IndexMap<[String; 2], (f64, Option<Measured>)>,
}

/// One worker of the described machine.
struct PredictedWorker {
    /// The place on this machine that is measured in its stead.
    proxy: Place,
    /// If the worker has more cores than this machine, the number for which the proxy's steps are rehearsed.
    cores: Option<usize>,
    measured: Measured,
}

impl<'d> Predictor<'d> {
    pub fn new(workspace: &'d Workspace) -> Self {
        Self { workspace, started: Instant::now(), measured: IndexMap::new() }
    }

    /// The seconds of one update in `place`, or `None` if this machine lacks its kind of device.
    pub fn seconds(&mut self, trial: &Trial<Graph>, place: &Place) -> Option<f64> {
        let (worker, link) = (self.worker(trial, place)?, self.workspace.machine.link.unwrap_or(FREE_LINK));
        let Training { batch, micro_batch, .. } = trial.training;
        match place.replicas() {
            1 => Some(batch.div_ceil(micro_batch) as f64 * worker.measured.at(micro_batch as f64)),
            _ => ScalingModel::new(trial).seconds(place.nodes, 1, link, &|samples| worker.measured.at(samples as f64)),
        }
    }

    fn worker(&mut self, trial: &Trial<Graph>, place: &Place) -> Option<PredictedWorker> {
        let (machine, here, training) = (&self.workspace.machine, &self.workspace.here, &trial.training);
        let node = machine.settle(&place.on_one_node());
        let local = |device: &Device| {
            let (threads, isa) = machine.threads_and_isa(device);
            let is_cpu = !device.kind.is_gpu();
            let (threads, isa) = (is_cpu.then_some(threads), is_cpu.then_some(isa.min(here.isa)));
            Device { threads, isa, index: None, ..device.clone() }
        };
        let replica =
            Place { devices: node.devices[..node.parts].iter().map(local).collect(), server: None, ..node.clone() };
        let cores =
            Some(replica.threads()).filter(|&cores| cores > here.threads && replica.first().has_our_cpu_kernels());
        let one_core = || Device { threads: Some(1), ..replica.first().clone() }.into();
        let proxy = if cores.is_some() { one_core() } else { replica };
        if !here.has_gpus_for(&proxy) || !trial.unsupported().is_empty() {
            return None;
        }

        let most_flops = if cores.is_some() { MOST_REHEARSED_FLOPS } else { MOST_FLOPS };
        let most = node.share_of(training.micro_batch).min(most_samples(trial, &proxy, most_flops));
        let step = format!(
            "{} {most} {}",
            trial.network.code.digest().iter().fold(trial.network.digest, |model, &code| model.then(code)),
            training.optimizer.rule.moments()
        );
        let (key, flops) =
            ([format!("{proxy:?} {cores:?} {:?}", training.precision), step], trial.network.flops().max(1) as f64);
        if !self.measured.contains_key(&key) {
            let mut alike =
                self.measured.iter().rev().filter(|(own, _)| own[0] == key[0] && self.started.elapsed() > PATIENCE);
            let scaled = alike.find_map(|(_, (theirs, measured))| {
                let points = measured.as_ref().filter(|measured| measured.0.len() > 1)?.0.iter();
                Some(Measured(points.map(|(samples, seconds)| (*samples, seconds * flops / theirs)).collect()))
            });
            let measured = scaled.or_else(|| self.measure(trial, &proxy, cores, most).ok());
            self.measured.insert(key.clone(), (flops, measured));
        }
        Some(PredictedWorker { measured: self.measured[&key].1.clone()?, proxy, cores })
    }

    fn measure(&self, trial: &Trial<Graph>, place: &Place, cores: Option<usize>, most: usize) -> Result<Measured> {
        let (data, mut sizes) =
            (self.workspace.registry.prepare(&noise(trial, most))?, vec![1, most / 8, most / 2, most]);
        sizes.iter_mut().for_each(|size| *size = place.micro_batches.min(most).max(*size));
        sizes.dedup();
        let (method, mut points, mut work) =
            (BenchMethod { cores, ..BenchMethod::lasting(SECONDS) }, Vec::new(), Vec::new());
        for size in sizes {
            let augment = Pipeline::default();
            let training =
                &Training { batch: size, micro_batch: size, samples: most, augment, ..trial.training.clone() };
            let time = |job: TrainingSetup| bench::bench(TrainingSetup { training, ..job }, method);
            let timing = self.workspace.placer().on_devices(("", trial), place, "", &data, time)?;
            points.push((size as f64, timing.seconds));
            work.extend(timing.work.map(|seconds| (size as f64, seconds)));
        }
        // More samples add their work in equal shares, and the cores wait as long as before (Brent, 1974).
        if let (Some(cores), Some(&(samples, seconds))) = (cores, points.last()) {
            if work.len() == 1 {
                work.insert(0, (0.0, 0.0));
            }
            let work = Measured(work);
            points.push((FAR * samples, seconds + (work.at(FAR * samples) - work.at(samples)) / cores as f64));
        }
        Ok(Measured(points))
    }

    /// Predicts a trial's speed on each power of two of nodes, and on the given `nodes`.
    fn predict(
        &mut self,
        trial: &Trial<Graph>,
        label: &str,
        link: Interconnect,
        nodes: &[usize],
        rivals: &[Rival],
    ) -> Option<Prediction> {
        let (worker, scaling, Training { batch, samples, .. }) =
            (self.worker(trial, &trial.place)?, ScalingModel::new(trial), &trial.training);
        let seconds = |nodes, times| scaling.seconds(nodes, times, link, &|samples| worker.measured.at(samples as f64));
        let alone = seconds(1, 1)?;
        let speeds = |nodes: usize| {
            [1, nodes].map(|times| {
                let step_seconds = seconds(nodes, times)?;
                let samples_per_s = (batch * times) as f64 / step_seconds;
                let efficiency = alone * times as f64 / step_seconds / nodes as f64;
                Some(Speed { step_seconds, epoch_seconds: *samples as f64 / samples_per_s, samples_per_s, efficiency })
            })
        };
        let all = Vec::from_iter((1..=MOST_NODES).map(|nodes| (nodes, speeds(nodes))));
        let least = |rival: &Rival| {
            let is_enough = |speed: Speed| speed.samples_per_s >= rival.samples_per_s;
            let fewest = |which: usize| all.iter().find(|(_, speeds)| speeds[which].is_some_and(is_enough));
            (rival.clone(), [0, 1].map(|which| fewest(which).map(|&(nodes, _)| nodes)))
        };
        let mut measured_on = self.workspace.here.describe_all(&worker.proxy);
        if let Some(cores) = worker.cores {
            measured_on += &format!(", with its tasks shared out among {cores} cores");
        }
        Some(Prediction {
            label: label.into(),
            measured_on,
            batch: *batch,
            matches: rivals.iter().map(least).collect(),
            points: all.into_iter().filter(|(count, _)| count.is_power_of_two() || nodes.contains(count)).collect(),
        })
    }
}

/// Makes `count` random samples of the model's input, because the trial's own data may not be on this machine.
fn noise(Trial { data, network, .. }: &Trial<Graph>, count: usize) -> Dataset {
    let (targets, span) = (&data.description.targets, &data.dataset.span);
    let classes = targets.map(|_, target| if target.task == Task::Reconstruct { 2 } else { target.classes });
    Dataset {
        train: Located::new(DataSource::Noise { shape: network.input(), classes, count }, span),
        val: None,
        test: None,
        limit: None,
        transform: Pipeline::default(),
        eval_transform: Pipeline::default(),
        normalize: Located::new(Normalize::None, span),
        tasks: targets.map(|_, target| Some(Located::new(target.task, span))),
        columns: None,
        group: None,
        time: None,
        seen: Vec::new(),
        declared: Default::default(),
        ..data.dataset.value.clone()
    }
}

/// Makes one prediction for each model, batch and kind of node, if the machine has a link.
pub fn predictions(workspace: &Workspace, study: &Study, rivals: &[Rival]) -> Result<Vec<Prediction>> {
    let (name, mut seen) = (workspace.machine.name.as_deref().unwrap_or_default(), HashSet::new());
    let nodes = Vec::from_iter(study.trials().map(|segment| segment.key.trial.place.nodes));
    let note = |message: String| Diagnostic::new(Severity::Note, Code::Prediction, message);
    let Some(link) = workspace.machine.link else {
        let lack = note(format!("{name} has no `link`, so nothing is predicted for its nodes"))
            .help("in the machine's file: `link: { latency: 2us, bandwidth: 100Gbit/s }`");
        if !rivals.is_empty() {
            return Err(lack.into_error());
        } else if workspace.machine.name.is_some() && nodes.iter().any(|&nodes| nodes > 1) {
            workspace.tell(&lack);
        }
        return Ok(Vec::new());
    };
    let distinct = Vec::from_iter(study.trials().filter(|segment| {
        let Trial { network, training: Training { batch, micro_batch, precision, .. }, place, .. } =
            &*segment.key.trial;
        let node =
            (workspace.machine.describe_all(&place.on_one_node()), place.parts, place.micro_batches, place.server);
        seen.insert((network.digest, format!("{batch} {micro_batch} {precision:?} {node:?}")))
    }));
    if distinct.len() > MOST_PREDICTIONS {
        let message = format!("of {} kinds of step, the first {MOST_PREDICTIONS} are predicted", distinct.len());
        workspace.tell(&note(message).help("`--where` picks others"));
    }
    let (mut predictor, mut all) = (Predictor::new(workspace), Vec::new());
    for segment in distinct.into_iter().take(MOST_PREDICTIONS) {
        let label = &segment.label;
        let Some(prediction) = predictor.predict(&segment.key.trial, label, link, &nodes, rivals) else {
            let message = format!("nothing is predicted for {label}, whose step cannot be measured on this machine");
            workspace.tell(&note(message).help("plan on a node that has its devices"));
            continue;
        };
        all.push(prediction);
    }
    Ok(all)
}

/// The most samples to measure a step on, so that on a CPU it has about `most_flops` at most.
pub fn most_samples(trial: &Trial<Graph>, place: &Place, most_flops: f64) -> usize {
    match place.first().kind.is_gpu() {
        true => usize::MAX,
        false => (most_flops / 3.0 / trial.network.flops().max(1) as f64).max(2.0) as usize,
    }
}
