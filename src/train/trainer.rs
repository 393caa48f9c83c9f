//! The trainer: one model on all the devices of its place, behind the few calls that the training loop makes.

use std::sync::Arc;
use std::thread::Scope;
use std::time::Instant;

use serde_json::json;

use crate::backend::error::RunResult;
use crate::data::{Batch, MicroBatch, Split};
use crate::dist::nodes::{NodeOrder, Nodes};
use crate::dist::parameter_server::{BatchOrder, ParameterServer};
use crate::dist::report::StepReport;
use crate::dist::worker::WorkerRole;
use crate::dist::worker_group::WorkerGroup;
use crate::ir::model::{Parameter, PublishedPart};
use crate::ir::program::{ValueId, layout};
use crate::metrics::accumulator::Accumulator;
use crate::record::{BusyTime, StoredWeights, Tensor, Weights};
use crate::runtime::feed::Feed;
use crate::runtime::setup::TrainingSetup;
use crate::spec::Published;
use crate::spec::legend::{ADAPTERS, PUBLISHED};
use crate::transport::Parcel;

/// Updates and evaluates one model, and reads and writes its state, whichever way it is distributed.
pub struct Trainer<'a> {
    pub setup: TrainingSetup<'a>,
    server: Option<ParameterServer<'a>>,
    /// The tree of nodes. It is empty under a parameter server, which has its own channels to its workers.
    pub nodes: Nodes<'a>,
    /// The workers that hold the state. Under a parameter server, it is the one that keeps the server's weights.
    pub workers: WorkerGroup<'a>,
    /// The updates so far.
    done: usize,
    /// The time that the mean worker has spent since this was last taken.
    pub spent: BusyTime,
}

/// What an update was made from.
pub struct Updated {
    pub batch: usize,
    pub samples: usize,
    pub staleness: usize,
}

impl<'a> Trainer<'a> {
    /// Opens the devices. After updates that are `done`, the caller must write the state. Dropping it ends its threads.
    pub fn new(scope: &'a Scope<'a, '_>, setup: TrainingSetup<'a>, done: usize) -> RunResult<Self> {
        let nodes = Nodes::of(setup);
        nodes.order(&NodeOrder::Begin(done));
        let server = setup.place.server.map(|options| ParameterServer::new(scope, setup, options, done)).transpose()?;
        let nodes = if server.is_some() { Nodes::default() } else { nodes };
        let workers = match server {
            Some(_) => WorkerGroup::new(scope, setup, 0..1, WorkerRole::Server, done)?,
            None => WorkerGroup::new(scope, setup, 0..setup.place.devices.len(), WorkerRole::Model, done)?,
        };
        Ok(Self { setup, server, nodes, workers, done, spent: BusyTime::default() })
    }

    pub fn warm_up(&mut self) -> RunResult<()> {
        self.nodes.order(&NodeOrder::WarmUp);
        match &mut self.server {
            Some(server) => server.warm_up(),
            None => self.workers.warm_up().map(drop),
        }
    }

    /// Makes the next update, at `factor` times the learning rate. It takes whole batches: one, or for a parameter
    /// server as many as keep its workers busy. The `accumulator` may lag behind until [`Self::flush_scores`].
    pub fn update(
        &mut self,
        micro_batches: &mut dyn Iterator<Item = MicroBatch<'a>>,
        factor: f64,
        accumulator: &mut Accumulator,
    ) -> RunResult<Updated> {
        self.done += 1;
        let (supervisions, update) = (self.setup.supervisions, (self.done, factor));
        if let Some(server) = &mut self.server {
            let mut orders = std::iter::from_fn(|| {
                let mut own = vec![micro_batches.next()?];
                while !own[own.len() - 1].is_last() {
                    own.push(micro_batches.next()?);
                }
                Some(BatchOrder::new(own, supervisions))
            });
            let push = server.update(&mut self.workers.first, &mut orders, update)?;
            self.count(push.report, accumulator);
            return Ok(Updated { batch: push.batch, samples: push.samples, staleness: self.done - 1 - push.version });
        }
        self.nodes.order(&NodeOrder::Update(factor));
        let mut feed = None;
        loop {
            let started = Instant::now();
            let micro_batch = micro_batches.next().expect("each update has a whole batch");
            let feed = Arc::clone(feed.get_or_insert_with(|| Feed::training(supervisions, &micro_batch.batch)));
            self.spent.data += started.elapsed().as_secs_f64();
            let updated = Updated { batch: micro_batch.batch.number, samples: micro_batch.batch.len(), staleness: 0 };
            let is_last = micro_batch.is_last();
            let report = self.workers.reports(move |worker| worker.train(&micro_batch, &feed, update))?;
            self.count(self.nodes.gather(report)?, accumulator);
            if is_last {
                return Ok(updated);
            }
        }
    }

    fn count(&mut self, report: StepReport, accumulator: &mut Accumulator) {
        self.spent.add(report.spent, 1.0 / (self.setup.place.devices.len() * self.setup.place.nodes) as f64);
        accumulator.add(&report.scores);
    }

    /// Waits for the steps that one GPU has under way, and adds their scores.
    pub fn flush_scores(&mut self, accumulator: &mut Accumulator) -> RunResult<()> {
        if self.setup.place.is_one_device() {
            let report = self.workers.first.report(0)?;
            self.count(report, accumulator);
        }
        Ok(())
    }

    /// Evaluates the model on a whole `split`, which is called `name`.
    pub fn evaluate(&mut self, name: &'static str, split: &'a Split) -> RunResult<Accumulator<'a>> {
        let (setup, all, len) = (self.setup, split.order(None, 0), self.setup.training.micro_batch);
        self.nodes.order(&NodeOrder::Evaluate(name.into()));
        let recipe = setup.preprocessing_to_evaluate(name, split);
        let mut accumulator = Accumulator::new(self.setup.supervisions, name);
        let feed = Arc::new(Feed::new(&accumulator, &Batch::new(&recipe, all.clone(), 0)));
        let batches = all.chunks(len).map(|positions| Batch::new(&recipe, positions.to_vec(), 0));
        let mut count = |report: StepReport| accumulator.add(&report.scores);
        setup.with_data_loader(&recipe, batches, |micro_batches| {
            if let Some(server) = &mut self.server {
                return server.evaluate(&mut self.workers.first, micro_batches, &feed, count);
            }
            for micro_batch in micro_batches {
                let feed = Arc::clone(&feed);
                let report = self.workers.reports(move |worker| worker.evaluate(&micro_batch, &feed))?;
                count(self.nodes.gather(report)?);
            }
            self.workers.first.report(0).map(count)
        })?;
        Ok(accumulator)
    }

    /// Reads a tensor that outlives a step, in the program's own layout.
    fn read_state<T: Send + 'a>(
        &mut self,
        state: ValueId,
        read: impl Fn(&[f32]) -> T + Clone + Send + 'a,
    ) -> RunResult<T> {
        Ok(self.try_to_read(state, read)?.expect("one part keeps it"))
    }

    /// Does this node's part in reading such a tensor, which only the first node gets.
    pub fn try_to_read<T: Send + 'a>(
        &mut self,
        state: ValueId,
        read: impl Fn(&[f32]) -> T + Clone + Send + 'a,
    ) -> RunResult<Option<T>> {
        if self.setup.place.is_sharded {
            self.nodes.order(&NodeOrder::Read(state.0));
        }
        Ok(self.workers.all(move |worker| worker.read_whole(state, &read))?.into_iter().flatten().next())
    }

    /// Reads such a tensor in PyTorch's layout for `parameter`.
    pub fn export(&mut self, state: ValueId, parameter: &Parameter) -> RunResult<Vec<f32>> {
        let parameter = parameter.clone();
        self.read_state(state, move |values| layout::to_pytorch(&parameter, values))
    }

    pub fn write_state(&mut self, state: ValueId, values: Vec<f32>) -> RunResult<()> {
        let values = Parcel::new(values, 0);
        self.nodes.order(&NodeOrder::Write(state.0));
        self.nodes.pass_on(|| values.clone());
        self.workers.all(move |worker| worker.write_state(state, values.values())).map(drop)
    }

    /// The parameters that are the trial's own, because they are not as a published model has them.
    pub fn own_parameters(&self) -> Vec<usize> {
        let (graph, borrowed) = (self.setup.graph, self.setup.graph.borrowed(self.setup.training));
        let has_files = |index: usize| graph.published_source(index).is_some_and(|(model, _)| model.files.is_some());
        (0..borrowed.len()).filter(|&index| !(borrowed[index] && has_files(index))).collect()
    }

    /// For each of those, the state that evaluation uses.
    fn results(&self) -> Vec<ValueId> {
        self.own_parameters().into_iter().map(|index| self.workers.first.program().results[index]).collect()
    }

    pub fn snapshot(&mut self) -> RunResult<Vec<Vec<f32>>> {
        self.results().into_iter().map(|state| self.read_state(state, <[f32]>::to_vec)).collect()
    }

    pub fn restore(&mut self, snapshot: Vec<Vec<f32>>) -> RunResult<()> {
        self.results().into_iter().zip(snapshot).try_for_each(|(state, values)| self.write_state(state, values))
    }

    /// Takes each tensor that has the name and the shape of one of its own.
    pub fn load_weights(&mut self, first: &StoredWeights) -> RunResult<()> {
        for index in self.own_parameters() {
            let parameter = &self.setup.graph.parameters[index];
            if let Some((_, values)) = first.tensors.get(&parameter.name).filter(|(dims, _)| *dims == parameter.dims) {
                for state in self.workers.first.program().starting_as(index) {
                    self.write_state(state, layout::from_pytorch(parameter, values))?;
                }
            }
        }
        Ok(())
    }

    /// Ends the training, whose buffers make room for the copy.
    pub fn weights(&mut self) -> RunResult<Weights> {
        self.workers.all(|worker| worker.backend().finish().map(|()| worker.release_buffers()))?;
        let (TrainingSetup { graph, data, supervisions, .. }, mut tensors) = (self.setup, Vec::new());
        let own = self.own_parameters();
        for (parameter, state) in own.iter().map(|&index| &graph.parameters[index]).zip(self.results()) {
            let (name, dims) = (parameter.name.clone(), parameter.dims.clone());
            tensors.push(Tensor { name, dims, trainable: parameter.trainable, values: self.export(state, parameter)? });
        }
        let (mean, std) = (data.normalizer.mean.clone(), data.normalizer.std.clone());
        let scalings = supervisions.iter().filter_map(|supervision| supervision.scaling.clone()).collect();
        let mut legend = data.legend.clone();
        legend.extend(graph.unusual_eps().map(|eps| ("layer_norm_eps".into(), eps.into())));
        // A model's digest says that the result needs its files.
        let stored = |part: &PublishedPart| {
            let needs_files = part.parameters.clone().any(|index| own.binary_search(&index).is_err());
            Published { digest: part.model.digest.filter(|_| needs_files), ..Published::clone(&part.model) }
        };
        let mut published = Vec::from_iter(graph.published.iter().map(stored));
        published.sort_by_key(|model| model.digest.is_none());
        legend.extend((!published.is_empty()).then(|| (PUBLISHED.into(), json!(published))));
        legend.extend(graph.adapters.map(|size| (ADAPTERS.into(), json!(size))));
        Ok(Weights { tensors, input: graph.input(), mean, std, scalings, legend })
    }
}
