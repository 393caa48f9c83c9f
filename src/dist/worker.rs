//! A worker: one device with its part of a model, which runs its programs on its share of each micro-batch.
//!
//! In a pipeline, that share is cut into *chunks*, so that the parts of the model can work at the same time.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::Instant;

use super::exchange::{Exchanger, WorkerLinks, WorkerStep};
use super::report::{Statistic, StepReport};
use super::{first_weights, shards};
use crate::affinity::Pinned;
use crate::backend::error::RunResult;
use crate::backend::step::Step;
use crate::backend::{Backend, Fetched};
use crate::data::MicroBatch;
use crate::ir::program::{Fusion, Op, Parallelism, Program, Storage, ValueId};
use crate::metrics::accumulator::Scores;
use crate::random::Key;
use crate::record::{BusyTime, Pass};
use crate::runtime::executor::{Executor, Frame};
use crate::runtime::feed::Feed;
use crate::runtime::initialize;
use crate::runtime::non_finite::{TraceFinding, trace};
use crate::runtime::setup::TrainingSetup;
use crate::spec::{Device, DeviceKind, ParamGroup};
use crate::transport::Parcel;

/// What a worker's programs do.
#[derive(Clone, Copy, PartialEq)]
pub enum WorkerRole {
    /// It computes gradients, on a device of the place.
    Model,
    /// It keeps the weights of a parameter server, on the threads that the workers leave.
    Server,
}

/// One device with the state and the compiled programs of its part of the model.
pub struct Worker<'a> {
    /// It is dropped first, which ends what a GPU waits for.
    exchanger: Exchanger<'a>,
    setup: TrainingSetup<'a>,
    role: WorkerRole,
    parallelism: Parallelism,
    fusion: Fusion,
    /// Its number among the data-parallel replicas that share a batch.
    pub replica: usize,
    pub part: usize,
    /// One frame for each chunk, all with the same program.
    frames: Vec<Frame>,
    /// The epoch that the frames were compiled for.
    epoch: usize,
    /// The frame for evaluation, which under `ema` reads the averaged weights. A server has none.
    evaluation: Option<Frame>,
    /// The scores of the steps that have not been reported yet, oldest first.
    under_way: VecDeque<Scores<Fetched>>,
    spent: BusyTime,
    /// The seconds of each instruction. Unless this is empty, each instruction runs by itself and is timed.
    pub profile: Vec<f64>,
    /// Whether it looks for the first value that is not finite, and what it has found. Only a lone worker does.
    pub traces: bool,
    pub non_finite: Option<TraceFinding>,
    /// It comes after all that is in the device's memory, and so is dropped later.
    executor: Executor,
    _pinned: Pinned,
}

impl<'a> Worker<'a> {
    pub fn new(
        setup: TrainingSetup<'a>,
        number: usize,
        role: WorkerRole,
        links: WorkerLinks<'a>,
        done: usize,
    ) -> RunResult<Self> {
        let TrainingSetup { machine, place, graph, training, .. } = setup;
        let (device, cores) = match role {
            WorkerRole::Model => (place.devices[number].clone(), &setup.cores[number][..]),
            WorkerRole::Server => {
                let threads = Some(machine.threads.saturating_sub(place.threads()).max(1));
                (Device { kind: DeviceKind::Cpu, isa: place.first().isa, threads, ..Device::default() }, &[][..])
            }
        };
        // The backend's threads inherit the cores.
        let (_pinned, mut backend) = (Pinned::to(cores), Backend::new(machine, &device, *training.precision)?);
        if place.can_share_a_gpu(graph.training_flops(training.micro_batch)) {
            backend.allow_packs()?;
        }
        let (parallelism, fusion) = (setup.parallelism(), Fusion::on(&device, *training.precision));
        let (replica, part) = (links.link.rank / place.parts, links.link.rank % place.parts);
        let program = compile(setup, role, done, fusion, part);
        let mut executor = Executor::new(Rc::new(backend), &program)?;
        executor.shard = shards::own_slice(&links.groups);
        let evaluation = (role == WorkerRole::Model)
            .then(|| Frame::empty(Program::evaluation(graph, training, fusion, &parallelism).swap_remove(part).into()));
        let mut worker = Self {
            setup,
            role,
            exchanger: Exchanger::new(links, place.parts),
            parallelism,
            fusion,
            replica,
            part,
            frames: Vec::new(),
            epoch: done / training.updates_per_epoch(),
            evaluation,
            under_way: VecDeque::new(),
            spent: BusyTime::default(),
            profile: Vec::new(),
            traces: false,
            non_finite: None,
            executor,
            _pinned,
        };
        #[cfg(feature = "cuda")]
        if let Some((buckets, &longest)) = worker.exchanger.buckets.as_mut().zip(program.whole_lengths.values().max()) {
            buckets.prepare_for_shards(longest)?;
        }
        worker.install(program)?;
        if worker.parallelism.recomputed == 0 {
            worker.allocate(true)?;
        }
        let (executor, frame, mut loaded) = (&mut worker.executor, &mut worker.frames[0], Vec::new());
        for (parameter, is_borrowed) in graph.borrowed(training).into_iter().enumerate() {
            // The workers of a parameter server overwrite all of their weights, and sharded ones have other slices.
            loaded.push(first_weights::load(
                executor,
                frame,
                (graph, parameter),
                is_borrowed && place.server.is_none() && !place.is_sharded,
            )?);
        }
        initialize::initialize(executor, frame, graph, training.seed, &loaded)?;
        Ok(worker)
    }

    fn install(&mut self, program: Program) -> RunResult<()> {
        let program = Rc::new(program);
        let count = if self.role == WorkerRole::Model { self.parallelism.pipeline_chunks } else { 1 };
        self.frames = (0..count).map(|_| self.executor.frame(Rc::clone(&program))).collect::<RunResult<_>>()?;
        Ok(())
    }

    /// Gives up all buffers but those of the state.
    pub fn release_buffers(&mut self) {
        self.frames
            .iter_mut()
            .chain(&mut self.evaluation)
            .for_each(|frame| *frame = Frame::empty(Rc::clone(&frame.program)));
        #[cfg(feature = "cuda")]
        self.exchanger.buckets.iter_mut().for_each(|buckets| buckets.forget());
        self.executor.release_spares();
        self.backend().release_memory();
    }

    /// Makes sure that training has its buffers, or that evaluation has. Where memory is tight, they take turns.
    fn allocate(&mut self, evaluates: bool) -> RunResult<()> {
        let first = if evaluates { self.evaluation.as_ref() } else { self.frames.first() };
        if first.is_none_or(Frame::has_buffers) {
            return Ok(());
        } else if self.parallelism.recomputed > 0 {
            self.backend().finish()?;
            self.release_buffers();
        }
        for frame in if evaluates { self.evaluation.as_mut_slice() } else { &mut self.frames[..] } {
            *frame = self.executor.frame(Rc::clone(&frame.program))?;
        }
        Ok(())
    }

    pub fn backend(&self) -> &Backend {
        &self.executor.backend
    }

    pub fn program(&self) -> &Program {
        &self.frames[0].program
    }

    /// Compiles anew if a group of parameters starts to be trained with this `epoch`.
    fn enter_epoch(&mut self, epoch: usize) -> RunResult<()> {
        let (before, training) = (std::mem::replace(&mut self.epoch, epoch), self.setup.training);
        let thaws = |group: &ParamGroup| group.frozen_until.is_some_and(|until| (before + 1..=epoch).contains(&until));
        if training.groups.iter().any(thaws) {
            // The old buffers go before the new ones come.
            self.release_buffers();
            self.install(compile(self.setup, self.role, epoch * training.updates_per_epoch(), self.fusion, self.part))?;
        }
        Ok(())
    }

    /// Its share of each chunk of a micro-batch. If a share is empty, it takes another worker's sample as a
    /// placeholder, so that it is there for each exchange.
    fn worker_steps(&self, micro_batch: &MicroBatch<'a>, update: (usize, f64)) -> Vec<(MicroBatch<'a>, WorkerStep)> {
        let (training, batch) = (self.setup.training, &micro_batch.batch);
        let of = |micro_batch: Range<usize>| self.parallelism.shares(micro_batch, self.replica);
        let all = (0..batch.len())
            .step_by(training.micro_batch)
            .flat_map(|at| of(at..batch.len().min(at + training.micro_batch)));
        let (of_batch, count) = (all.map(|share| share.len()).sum::<usize>(), of(micro_batch.range.clone()).count());
        let key = Key::new(training.seed, "dropout").with(batch.epoch as u64);
        let worker_step = |(index, share): (usize, Range<usize>)| {
            let own = micro_batch.part(share.start..share.end.max(share.start + 1));
            let others = self.parallelism.others(micro_batch.range.clone(), own.range.clone());
            let step = Step {
                samples: own.range.len(),
                is_training: true,
                others,
                // A sharded gradient is already the mean over all replicas when it is accumulated.
                share: match self.parallelism.shards() {
                    Some(_) => (others[0] + own.range.len() + others[1]) as f32 / batch.len() as f32,
                    None => share.len() as f32 / of_batch.max(1) as f32,
                },
                packed: Vec::new(),
                is_first: micro_batch.range.start == 0 && index == 0,
                update: (micro_batch.is_last() && index + 1 == count).then_some(update),
                keys: own.positions().iter().map(|&sample| key.with(sample as u64)).collect(),
            };
            (own, WorkerStep { step, counted: share.len(), of_batch })
        };
        of(micro_batch.range.clone()).enumerate().map(worker_step).collect()
    }

    /// Splits the instructions into those that all chunks go through before any goes on, and the rest. So a part works
    /// on one chunk while the next part has the one before it.
    fn phases(&self) -> [Range<usize>; 2] {
        let all = &self.program().instructions;
        let turning = all.iter().position(|one| one.pass != Pass::Forward).filter(|_| self.frames.len() > 1);
        [0..turning.unwrap_or(all.len()), turning.unwrap_or(all.len())..all.len()]
    }

    /// Prepares for steps on these `micro_batches`, and loads the first.
    pub fn warm_up(&mut self, micro_batches: &[MicroBatch<'a>], feed: &Feed<'a>) -> RunResult<()> {
        self.allocate(false)?;
        let (program, phases) = (Rc::clone(&self.frames[0].program), self.phases());
        for micro_batch in micro_batches {
            let worker_steps = self.worker_steps(micro_batch, (1, 1.0));
            for (frame, (_, worker_step)) in self.frames.iter_mut().zip(worker_steps) {
                for run in phases.iter().flat_map(|phase| program.split_at_exchanges(phase.clone())) {
                    self.executor.prepare(frame, run, &worker_step.step)?;
                }
            }
        }
        let worker_steps = self.worker_steps(&micro_batches[0], (1, 1.0));
        for (frame, (own, _)) in self.frames.iter_mut().zip(worker_steps) {
            feed.load(&mut self.executor, frame, &own)?;
        }
        Ok(())
    }

    /// Runs the forward and backward pass on a micro-batch. If that ends its batch, it makes the `update`, which is a
    /// number and a factor on the learning rate. On one GPU, the reported scores lag some steps behind.
    pub fn train(
        &mut self,
        micro_batch: &MicroBatch<'a>,
        feed: &Feed<'a>,
        update: (usize, f64),
    ) -> RunResult<StepReport> {
        self.enter_epoch(micro_batch.batch.epoch)?;
        let before = self.statistics()?;
        let worker_steps = self.steps(micro_batch, Some(feed), update)?;
        let steps = worker_steps.len();
        for (frame, (own, worker_step)) in self.frames.iter_mut().zip(worker_steps) {
            if worker_step.counted > 0 {
                self.under_way.push_back(feed.scores(&mut self.executor, frame, &own)?);
            }
        }
        let change = |((parameter, before), (_, after))| Statistic { parameter, before, after, steps };
        let statistics = before.into_iter().zip(self.statistics()?).map(change).collect();
        Ok(StepReport { statistics, ..self.report(self.steps_ahead())? })
    }

    /// Copies batch-norm's running statistics, if a parameter server needs them.
    fn statistics(&mut self) -> RunResult<Vec<(usize, Parcel)>> {
        let all = self.setup.place.server.map_or(&[][..], |_| &self.setup.graph.parameters).iter().enumerate();
        let mut statistics = Vec::new();
        for (index, _) in all.filter(|(_, own)| !own.trainable) {
            statistics.extend(self.pack(ValueId(index))?.map(|parcel| (index, parcel)));
        }
        Ok(statistics)
    }

    fn steps_ahead(&self) -> usize {
        if self.setup.place.is_one_device() { self.backend().steps_ahead() } else { 0 }
    }

    /// Runs the training program on each chunk. Without a `feed`, it uses the samples that were loaded last.
    pub fn steps(
        &mut self,
        micro_batch: &MicroBatch<'a>,
        feed: Option<&Feed<'a>>,
        update: (usize, f64),
    ) -> RunResult<Vec<(MicroBatch<'a>, WorkerStep)>> {
        self.allocate(false)?;
        let (worker_steps, [first, second]) = (self.worker_steps(micro_batch, update), self.phases());
        for (index, (own, worker_step)) in worker_steps.iter().enumerate() {
            let started = Instant::now();
            if let Some(feed) = feed {
                feed.load(&mut self.executor, &mut self.frames[index], own)?;
            }
            self.spent.data += started.elapsed().as_secs_f64();
            self.run(Some(index), first.clone(), worker_step)?;
        }
        for (index, (_, worker_step)) in worker_steps.iter().enumerate() {
            self.run(Some(index), second.clone(), worker_step)?;
        }
        Ok(worker_steps)
    }

    pub fn evaluate(&mut self, micro_batch: &MicroBatch<'a>, feed: &Feed<'a>) -> RunResult<StepReport> {
        self.allocate(true)?;
        let key = Key::new(self.setup.training.seed, "evaluation");
        let instructions = &self.evaluation.as_ref().expect(EVALUATES).program.instructions;
        let (all, gathers) =
            (0..instructions.len(), self.setup.graph.whole_batch_at.is_some() || self.parallelism.shards().is_some());
        // Where replicas gather the batch or the weights, one without samples of its own joins in with a placeholder.
        for share in
            self.parallelism.shares(micro_batch.range.clone(), self.replica).filter(|own| gathers || !own.is_empty())
        {
            let own = micro_batch.part(share.start..share.end.max(share.start + 1));
            let step = Step {
                samples: own.range.len(),
                others: self.parallelism.others(micro_batch.range.clone(), own.range.clone()),
                keys: own.positions().iter().map(|&sample| key.with(sample as u64)).collect(),
                ..Step::default()
            };
            feed.load(&mut self.executor, self.evaluation.as_mut().expect(EVALUATES), &own)?;
            self.run(None, all.clone(), &WorkerStep { counted: share.len(), ..WorkerStep::only(step) })?;
            if !share.is_empty() {
                let frame = self.evaluation.as_mut().expect(EVALUATES);
                self.under_way.push_back(feed.scores(&mut self.executor, frame, &own)?);
            }
        }
        self.report(self.steps_ahead())
    }

    /// Makes one update of a parameter server, with the gradients and statistics that it takes out of a `report`.
    pub fn apply(&mut self, report: &mut StepReport, update: (usize, f64)) -> RunResult<()> {
        self.enter_epoch((update.0 - 1) / self.setup.training.updates_per_epoch())?;
        self.exchanger.gradients = std::mem::take(&mut report.gradients);
        // What other workers have added since this one's pull fades as all older batches do.
        for Statistic { parameter, before, after, steps } in report.statistics.drain(..) {
            let kept = self.setup.graph.running_stat_decay(parameter).powi(steps as i32) as f32;
            let blend = |now: &[f32]| {
                let all = now.iter().zip(before.values()).zip(after.values());
                Vec::from_iter(all.map(|((now, before), after)| after + kept * (now - before)))
            };
            let blended = self.read_state(ValueId(parameter), blend)?.expect("a server keeps all");
            self.write_state(ValueId(parameter), &blended)?;
        }
        let step = Step { update: Some(update), ..Step::default() };
        self.run(Some(0), 0..self.program().instructions.len(), &WorkerStep::only(step))
    }

    /// Runs a `part` of the instructions in the frame of a `chunk`, or without one in the frame for evaluation.
    fn run(&mut self, chunk: Option<usize>, part: Range<usize>, worker_step: &WorkerStep) -> RunResult<()> {
        let Self { frames, evaluation, executor, exchanger, spent, profile, traces, non_finite, setup, .. } = self;
        let frame = chunk.map(|index| &mut frames[index]).or(evaluation.as_mut()).expect(EVALUATES);
        let program = Rc::clone(&frame.program);
        let runs: Vec<_> = match profile.is_empty() {
            true => program.split_at_exchanges(part).collect(),
            false => part.map(|at| at..at + 1).collect(),
        };
        for run in runs {
            let (started, first) = (Instant::now(), &program.instructions[run.start]);
            let saved = executor.backend.seconds_saved();
            match first.op {
                Op::Exchange(_) if !worker_step.step.runs(first) => {}
                Op::Exchange(exchange) => spent.add(exchanger.run(exchange, first, executor, frame, worker_step)?, 1.0),
                _ if *traces && non_finite.is_none() => {
                    *non_finite = trace(executor, frame, run.clone(), &worker_step.step, setup.graph.parameters.len())?;
                }
                _ => {
                    executor.run_part(frame, run.clone(), &worker_step.step)?;
                    spent.compute += started.elapsed().as_secs_f64();
                }
            }
            if let Some(seconds) = profile.get_mut(run.start) {
                executor.backend.finish()?;
                *seconds += started.elapsed().as_secs_f64() - (executor.backend.seconds_saved() - saved);
            }
        }
        Ok(())
    }

    /// Waits for all steps but the last `steps_ahead`, and reports them.
    pub fn report(&mut self, steps_ahead: usize) -> RunResult<StepReport> {
        self.backend().end_step()?;
        let (started, count) = (Instant::now(), self.under_way.len().saturating_sub(steps_ahead));
        let scores = self.under_way.drain(..count).map(Scores::wait).collect::<RunResult<_>>()?;
        self.spent.compute += started.elapsed().as_secs_f64();
        let (spent, gradients) = (std::mem::take(&mut self.spent), std::mem::take(&mut self.exchanger.gradients));
        Ok(StepReport { scores, spent, gradients, statistics: Vec::new() })
    }

    fn keeps(&self, state: ValueId) -> bool {
        matches!(self.program().values[state.0].storage, Storage::State(_))
    }

    /// Reads a tensor that outlives a step, in the program's own layout. It gives `None` if another part keeps it.
    pub fn read_state<T>(&mut self, state: ValueId, read: impl FnOnce(&[f32]) -> T) -> RunResult<Option<T>> {
        self.keeps(state).then(|| self.executor.read(&mut self.frames[0], state, 0, read)).transpose()
    }

    /// Like [`Self::read_state`] on the first replica. All replicas must call it, because each may have a slice.
    pub fn read_whole<T>(&mut self, state: ValueId, read: impl FnOnce(&[f32]) -> T) -> RunResult<Option<T>> {
        let Some(&len) = self.program().whole_lengths.get(&state.0) else {
            return if self.replica == 0 { self.read_state(state, read) } else { Ok(None) };
        };
        let all = self.exchanger.gather_shards(state, &mut self.executor, &mut self.frames[0])?;
        Ok((self.replica == 0).then(|| read(&Vec::from_iter(all.iter().map(Parcel::values)).concat()[..len])))
    }

    /// Which slice of the sharded tensors is its own, and how long that is of each of the `states` that it keeps.
    pub fn slices(&self, states: impl Iterator<Item = ValueId>) -> (usize, Vec<Option<usize>>) {
        let len = |state: ValueId| self.keeps(state).then(|| self.frames[0].len_of(state, 0));
        (self.executor.shard, states.map(len).collect())
    }

    pub fn pack(&mut self, state: ValueId) -> RunResult<Option<Parcel>> {
        self.keeps(state)
            .then(|| self.exchanger.lend_or_pack(&[state], 0, &mut self.executor, &mut self.frames[0]))
            .transpose()
    }

    /// Overwrites a tensor that outlives a step. It does nothing if another part keeps it.
    pub fn write_state(&mut self, state: ValueId, values: &[f32]) -> RunResult<()> {
        let backend = Rc::clone(&self.executor.backend);
        let copy = |to: &mut [f32]| backend.on_host(|cpu| cpu.copy(values, to));
        if self.keeps(state) { self.executor.write_state(&mut self.frames[0], state, copy) } else { Ok(()) }
    }

    /// Overwrites all parameters with those from a parameter server.
    pub fn pull(&mut self, parameters: &[Parcel]) -> RunResult<()> {
        let started = Instant::now();
        for (index, parcel) in parameters.iter().enumerate() {
            match parcel.whole_buffer().filter(|_| self.keeps(ValueId(index))) {
                Some(lent) => self.executor.borrow(&mut self.frames[0], ValueId(index), lent)?,
                None => self.write_state(ValueId(index), parcel.values())?,
            }
        }
        self.spent.communication += started.elapsed().as_secs_f64();
        Ok(())
    }
}

const EVALUATES: &str = "a server is not asked to evaluate";

fn compile(setup: TrainingSetup, role: WorkerRole, done: usize, fusion: Fusion, part: usize) -> Program {
    match role {
        WorkerRole::Model => {
            Program::training(setup.graph, setup.training, done, fusion, &setup.parallelism()).swap_remove(part)
        }
        WorkerRole::Server => Program::server(setup.graph, setup.training, done),
    }
}
