//! One model in its place: an update, an evaluation, and its weights.

use std::sync::Arc;
use std::thread::Scope;
use std::time::Instant;

use super::crew::{Crew, Duty, Report};
use super::feed::Feed;
use super::goal::Goal;
use super::job::Job;
use super::nodes::{Nodes, Order};
use super::server::{Errand, Server};
use super::tally::Tally;
use crate::comm::Parcel;
use crate::data::{Batch, Piece, Split};
use crate::graph::Parameter;
use crate::program::{ValueId, layout};
use crate::record::{First, Spent, Tensor, Weights};

pub struct Trainer<'a> {
    job: Job<'a>,
    goals: &'a [Goal<'a>],
    server: Option<Server<'a>>,
    /// A server has its own lines to its workers, and then this is empty.
    nodes: Nodes<'a>,
    /// It has the state: all the workers, or else what keeps a server's weights.
    pub crew: Crew<'a>,
    /// The updates so far.
    done: usize,
    /// By the mean worker, since it was last taken.
    pub spent: Spent,
}

/// What an update was made from.
pub struct Updated {
    pub batch: usize,
    pub samples: usize,
    pub staleness: usize,
}

impl<'a> Trainer<'a> {
    /// After some updates are `done`, its state must still be given to it. Its threads end when it is dropped.
    pub fn new(scope: &'a Scope<'a, '_>, job: Job<'a>, goals: &'a [Goal<'a>], done: usize) -> Self {
        let nodes = Nodes::of(job);
        nodes.order(&Order::Begin(done));
        let server = job.place.server.map(|options| Server::new(scope, job, options, done));
        let nodes = if server.is_some() { Nodes::default() } else { nodes };
        let crew = match server {
            Some(_) => Crew::new(scope, job, 0..1, Duty::Server, done),
            None => Crew::new(scope, job, 0..job.place.devices.len(), Duty::Model, done),
        };
        Self { job, goals, server, nodes, crew, done, spent: Spent::default() }
    }

    pub fn get_ready(&mut self) {
        self.nodes.order(&Order::GetReady);
        match &mut self.server {
            Some(server) => server.get_ready(self.goals),
            None => _ = self.crew.get_ready(self.goals),
        }
    }

    /// The next update, at `factor` times the learning rate. It takes whole batches of the `pieces`: one, or for a server
    /// as many as keep its workers busy. `tally` lags behind until it is settled.
    pub fn update(&mut self, pieces: &mut dyn Iterator<Item = Piece<'a>>, factor: f64, tally: &mut Tally) -> Updated {
        self.done += 1;
        let (goals, update) = (self.goals, (self.done, factor));
        if let Some(server) = &mut self.server {
            let mut errands = std::iter::from_fn(|| {
                let mut own = vec![pieces.next()?];
                while !own[own.len() - 1].is_last() {
                    own.push(pieces.next()?);
                }
                Some(Errand::new(own, goals))
            });
            let push = server.update(&mut self.crew.first, &mut errands, update);
            self.count(push.report, tally);
            return Updated { batch: push.batch, samples: push.samples, staleness: self.done - 1 - push.version };
        }
        self.nodes.order(&Order::Update(factor));
        let mut feed = None;
        loop {
            let started = Instant::now();
            let piece = pieces.next().expect("each update has a whole batch");
            let feed = Arc::clone(feed.get_or_insert_with(|| Feed::training(goals, &piece.batch)));
            self.spent.data += started.elapsed().as_secs_f64();
            let updated = Updated { batch: piece.batch.number, samples: piece.batch.len(), staleness: 0 };
            let is_last = piece.is_last();
            let report = self.crew.reports(move |worker| worker.train(&piece, &feed, update));
            self.count(self.nodes.pool(report, &self.job.data.train), tally);
            if is_last {
                return updated;
            }
        }
    }

    fn count(&mut self, report: Report, tally: &mut Tally) {
        self.spent.add(report.spent, 1.0 / (self.job.place.devices.len() * self.job.place.nodes) as f64);
        tally.add(report.scores);
    }

    /// Waits for the steps that one GPU has under way, and adds their scores.
    pub fn settle(&mut self, tally: &mut Tally) {
        if self.job.place.is_one_device() {
            let report = self.crew.first.report(0);
            self.count(report, tally);
        }
    }

    /// `name` is that of the split.
    pub fn evaluate(&mut self, name: &'static str, split: &'a Split) -> Tally<'a> {
        let (job, all, len) = (self.job, split.order(None, 0), self.job.training.piece);
        self.nodes.order(&Order::Evaluate(name.into()));
        let recipe = job.recipe_to_evaluate(name, split);
        let mut tally = Tally::new(self.goals, name);
        let feed = Arc::new(Feed::new(&tally, &recipe, &all));
        job.supply(&recipe, all.chunks(len).map(|positions| Batch::new(&recipe, positions.to_vec(), 0)), |pieces| {
            if let Some(server) = &mut self.server {
                return server.evaluate(&mut self.crew.first, name, pieces, &feed, |report| tally.add(report.scores));
            }
            for piece in pieces {
                let feed = Arc::clone(&feed);
                let report = self.crew.reports(move |worker| worker.evaluate(&piece, &feed));
                tally.add(self.nodes.pool(report, split).scores);
            }
            tally.add(self.crew.first.report(0).scores);
        });
        tally
    }

    /// One of the tensors that outlive a step, in the program's own layout.
    pub fn read_state<T: Send + 'a>(&mut self, state: ValueId, read: impl Fn(&[f32]) -> T + Clone + Send + 'a) -> T {
        let all = self.crew.all(move |worker| (worker.replica == 0).then(|| worker.read_state(state, &read))?);
        all.into_iter().flatten().next().expect("one part keeps it")
    }

    /// Likewise, in PyTorch's layout for `parameter`.
    pub fn export(&mut self, state: ValueId, parameter: &'a Parameter) -> Vec<f32> {
        self.read_state(state, move |values| layout::to_pytorch(parameter, values))
    }

    pub fn write_state(&mut self, state: ValueId, values: Vec<f32>) {
        let values = Parcel::new(values, 0);
        self.nodes.order(&Order::Write(state.0));
        self.nodes.pass_on(|| values.clone());
        self.crew.all(move |worker| worker.write_state(state, values.values()));
    }

    /// For each parameter, the state that evaluation uses.
    fn results(&self) -> Vec<ValueId> {
        self.crew.first.program().results.clone()
    }

    pub fn snapshot(&mut self) -> Vec<Vec<f32>> {
        self.results().into_iter().map(|state| self.read_state(state, <[f32]>::to_vec)).collect()
    }

    pub fn restore(&mut self, snapshot: Vec<Vec<f32>>) {
        self.results().into_iter().zip(snapshot).for_each(|(state, values)| self.write_state(state, values));
    }

    /// Takes each tensor that has the name and the shape of one of its own.
    pub fn load_weights(&mut self, first: &First) {
        for (index, parameter) in self.job.graph.parameters.iter().enumerate() {
            if let Some((_, values)) = first.tensors.get(&parameter.name).filter(|(dims, _)| *dims == parameter.dims) {
                for state in self.crew.first.program().starting_as(index) {
                    self.write_state(state, layout::from_pytorch(parameter, values));
                }
            }
        }
    }

    pub fn into_weights(mut self) -> Weights {
        let (Job { graph, data, .. }, results) = (self.job, self.results());
        let tensor = |(parameter, state): (&'a Parameter, ValueId)| Tensor {
            name: parameter.name.clone(),
            dims: parameter.dims.clone(),
            trainable: parameter.trainable,
            values: self.export(state, parameter),
        };
        let tensors = graph.parameters.iter().zip(results).map(tensor).collect();
        let (mean, std) = (data.normalizer.mean.clone(), data.normalizer.std.clone());
        let scalings = self.goals.iter().filter_map(|goal| goal.scaling.clone()).collect();
        let mut legend = data.legend.clone();
        legend.extend(graph.unusual_eps().map(|eps| ("layer_norm_eps".into(), eps.into())));
        Weights { tensors, input: graph.input(), mean, std, scalings, legend }
    }
}
