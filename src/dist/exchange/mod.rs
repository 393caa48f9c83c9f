//! Carries out the instructions that need other workers: gradient all-reduce, synchronised batch-norm, the sends and
//! receives of a pipeline, and the gradients for a parameter server.

mod gradients;
#[cfg(feature = "cuda")]
mod nccl;
mod sliced_update;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use super::actor::Actor;
use super::all_reduce::{self, ReceivedGradients, ReplicaGroup, mean, pool_moments};
#[cfg(feature = "cuda")]
use super::nccl::Buckets;
use super::reducer::Reducer;
use super::shards;
use crate::backend::Fetched;
use crate::backend::cpu::kernels::optimizer::OptimizerStep;
use crate::backend::cpu::kernels::{Cpu, norm};
use crate::backend::error::RunResult;
use crate::backend::step::Step;
use crate::ir::program::{Exchange, GradientSource, Instruction, ValueId};
use crate::record::BusyTime;
use crate::runtime::executor::{Executor, Frame};
use crate::transport::{Parcel, ParcelPool, Topic, WorkerLink};

/// A step, with what one of several workers must know to weigh its part in it.
pub struct WorkerStep {
    pub step: Step,
    /// The number of its samples, or 0 if they are placeholders that count for nothing.
    pub counted: usize,
    /// The number of samples that this replica has of the whole batch.
    pub of_batch: usize,
}

impl WorkerStep {
    /// Wraps a step that takes no mean with other replicas.
    pub fn only(step: Step) -> Self {
        Self { step, counted: 0, of_batch: 0 }
    }
}

/// A worker's connections to the other workers.
pub struct WorkerLinks<'a> {
    pub link: WorkerLink<'a>,
    /// The groups in which it all-reduces, one for each stage. On one node there is at most one.
    pub groups: Vec<ReplicaGroup>,
    pub reducer: Option<Actor<'a, Reducer<'a>>>,
    #[cfg(feature = "cuda")]
    pub nccl: Option<crate::backend::cuda::driver::Communicator>,
}

/// Carries out one worker's exchange instructions, and keeps track of the all-reduces that are under way.
pub struct Exchanger<'a> {
    #[cfg(feature = "cuda")]
    pub buckets: Option<Buckets>,
    link: WorkerLink<'a>,
    groups: Vec<ReplicaGroup>,
    reducer: Option<Actor<'a, Reducer<'a>>>,
    /// The rank of the worker that has part 0 of this replica.
    first_rank: usize,
    parcels: ParcelPool,
    /// The pieces of a bucket that is on its way from a GPU while the backward pass goes on, and its samples.
    fetching: Option<(Vec<Vec<Fetched>>, usize)>,
    /// The number of pieces of each bucket whose all-reduce has been started and not yet finished.
    unfinished: VecDeque<usize>,
    /// The gradients of the latest all-reduce that have not been taken yet.
    reduced: ReceivedGradients,
    /// The gradients on their way to a parameter server or into one, each with the number of its parameter.
    pub gradients: Vec<(usize, Parcel)>,
    waited: f64,
}

impl<'a> Exchanger<'a> {
    pub fn new(links: WorkerLinks<'a>, parts: usize) -> Self {
        Self {
            #[cfg(feature = "cuda")]
            buckets: links.nccl.map(Buckets::new),
            groups: links.groups,
            reducer: links.reducer,
            first_rank: links.link.rank / parts * parts,
            link: links.link,
            parcels: ParcelPool::default(),
            fetching: None,
            unfinished: VecDeque::new(),
            reduced: ReceivedGradients::default(),
            gradients: Vec::new(),
            waited: 0.0,
        }
    }

    /// Carries out an exchange, and returns the time that it took, not counting waits for other workers.
    pub fn run(
        &mut self,
        exchange: Exchange,
        instruction: &Instruction,
        executor: &mut Executor,
        frame: &mut Frame,
        worker_step @ &WorkerStep { ref step, counted, of_batch }: &WorkerStep,
    ) -> RunResult<BusyTime> {
        let Step { samples, others: [before, _], .. } = *step;
        let asked = Instant::now();
        #[cfg(feature = "cuda")]
        if self.has_nccl_for(exchange) {
            self.run_with_nccl(exchange, instruction, [counted, of_batch], executor, frame)?;
            let communication = asked.elapsed().as_secs_f64() - std::mem::take(&mut self.waited);
            return Ok(BusyTime { communication, ..BusyTime::default() });
        }
        let Instruction { reads, writes, .. } = instruction;
        if !reads.is_empty() && !matches!(exchange, Exchange::AllReduceStart) {
            executor.backend.finish()?;
        }
        let (started, mut computed) = (Instant::now(), 0.0);
        match exchange {
            Exchange::Send { to, value } => {
                let parcel = self.pack(reads, [samples, counted], executor, frame)?;
                self.link.send(self.first_rank + to, Topic::Value(value), parcel);
            }
            Exchange::Receive { from } => {
                let parcel = self.link.receive(self.first_rank + from, Topic::Value(writes[0].0))?;
                self.waited += started.elapsed().as_secs_f64();
                executor.copy_in(frame, writes[0], samples, parcel.values())?;
            }
            Exchange::AllReduceStart if executor.backend.steps_ahead() > 0 => {
                self.start_fetched_all_reduce()?;
                let mut fetched = Vec::new();
                for piece in self.pieces(reads, frame) {
                    fetched.push(piece.iter().map(|&value| executor.fetch(frame, value, 0)).collect::<RunResult<_>>()?);
                }
                self.fetching = Some((fetched, of_batch));
            }
            Exchange::AllReduceStart => {
                let pieces = self.pieces(reads, frame).into_iter();
                let parcels = pieces.map(|piece| self.lend_or_pack(piece, of_batch, executor, frame));
                let parcels = parcels.collect::<RunResult<_>>()?;
                self.start_all_reduce(parcels);
            }
            Exchange::AllReduceFinish => {
                self.reduced = self.finish_all_reduce(executor)?;
                self.accept(GradientSource::AllReduce, writes, executor, frame)?;
            }
            Exchange::AllReduceMean => {
                let own = self.pack(reads, [0, counted], executor, frame)?;
                let all = self.swap_in_stages(own, |all| {
                    let mut values = vec![0.0; all[0].values().len()];
                    executor.backend.on_host(|cpu| mean(cpu, all, 0..values.len(), &mut values));
                    values
                })?;
                unpack(writes, executor, frame, |cpu, range, to| mean(cpu, &all, range, to))?;
            }
            Exchange::Moments { momentum, positions } => {
                let own = self.pack(reads, [0, counted], executor, frame)?;
                let all = self.swap_in_stages(own, |all| {
                    let moments = pool_moments(all);
                    (0..2).flat_map(|which| moments.iter().map(move |column| column[which] as f32)).collect()
                })?;
                let (moments, samples) = (pool_moments(&all), all_reduce::samples(&all));
                let mut read = |value| executor.read(frame, value, 0, <[f32]>::to_vec);
                let before = [read(writes[2])?, read(writes[3])?];
                let column = |(at, &moments): (usize, &[f64; 2])| {
                    let running =
                        norm::batch::running([before[0][at], before[1][at]], moments, samples * positions, momentum);
                    [moments[0] as f32, moments[1] as f32, running[0], running[1]]
                };
                let columns = Vec::from_iter(moments.iter().enumerate().map(column));
                for (index, &value) in writes.iter().enumerate() {
                    executor.copy_in(frame, value, 0, &Vec::from_iter(columns.iter().map(|column| column[index])))?;
                }
            }
            Exchange::GatherBatch => {
                let (mut all, row) = (vec![0.0; frame.len_of(writes[0], 0)], frame.len_of(reads[0], 1));
                executor.read(frame, reads[0], samples, |own| {
                    all[before * row..][..counted * row].copy_from_slice(&own[..counted * row])
                })?;
                let all = self.sum_over_replicas(all)?;
                executor.copy_in(frame, writes[0], 0, &all)?;
            }
            Exchange::ScatterBatch => {
                // Each replica has the gradient of its own mean loss, and will be weighed by its samples.
                let weighted = |all: &[f32]| {
                    all.iter().map(|&own| if counted == 0 { 0.0 } else { own * counted as f32 }).collect()
                };
                let all = self.sum_over_replicas(executor.read(frame, reads[0], 0, weighted)?)?;
                let row = frame.len_of(writes[0], 1);
                let own = Vec::from_iter(all[before * row..][..samples * row].iter().map(|sum| sum / samples as f32));
                executor.copy_in(frame, writes[0], samples, &own)?;
            }
            Exchange::GatherShards => {
                let all = self.gather_shards(reads[0], executor, frame)?;
                unpack(writes, executor, frame, |cpu, _, to| {
                    let parts = to.chunks_mut(all[0].values().len()).zip(&all);
                    parts.for_each(|(to, part)| cpu.copy(&part.values()[..to.len()], to));
                })?;
            }
            Exchange::ScatterGradient => {
                let len = frame.len_of(writes[0], 0) * self.groups.iter().map(ReplicaGroup::len).product::<usize>();
                let mut whole = Vec::with_capacity(len);
                executor.read(frame, reads[0], 0, |gradient| whole.extend_from_slice(gradient))?;
                whole.resize(len, 0.0);
                let own =
                    shards::reduce_scatter(&self.groups, &self.link, &executor.backend, Parcel::new(whole, counted))?;
                executor.copy_in(frame, writes[0], 0, own.values())?;
            }
            Exchange::PushGradient(parameter) => {
                let parcel = self.lend_or_pack(reads, of_batch, executor, frame)?;
                self.gradients.push((parameter, parcel));
            }
            Exchange::SlicedUpdate(dense, tuning) => {
                computed = self.update_by_slices((dense, tuning), instruction, executor, frame, worker_step)?
            }
            Exchange::AcceptGradient(source) => self.accept(source, writes, executor, frame)?,
            Exchange::ApplyGradient(source, tuning) => {
                let (gradient, backend) = (self.take(source, frame.len_of(writes[0], 0)), executor.backend.clone());
                executor.modify(frame, writes, |state| {
                    let optimizer = OptimizerStep::new(tuning.optimizer, step.update_of(tuning), state);
                    backend.on_host(|cpu| optimizer.update_in_parts(cpu, |range, to| gradient.write(cpu, range, to)));
                });
            }
        }
        let communication = started.elapsed().as_secs_f64() - computed - std::mem::take(&mut self.waited);
        Ok(BusyTime { compute: (started - asked).as_secs_f64() + computed, communication, data: 0.0 })
    }

    /// Copies the `values` of a step of `samples` into one parcel, which stands for the samples that are `counted`.
    pub fn pack(
        &mut self,
        values: &[ValueId],
        [samples, counted]: [usize; 2],
        executor: &mut Executor,
        frame: &mut Frame,
    ) -> RunResult<Parcel> {
        let len = values.iter().map(|&value| frame.len_of(value, samples)).sum();
        let (backend, mut copied) = (executor.backend.clone(), Ok(()));
        let parcel = self.parcels.pack(len, counted, |mut to| {
            copied = values.iter().try_for_each(|&value| {
                executor.read(frame, value, samples, |from| {
                    let own = to.split_off_mut(..from.len()).expect("the lengths were added up");
                    backend.on_host(|cpu| cpu.copy(from, own));
                })
            });
        });
        copied.map(|()| parcel)
    }

    /// Returns parcels of one length that together are the whole of a sharded `value`, and perhaps some zeros.
    pub fn gather_shards(
        &mut self,
        value: ValueId,
        executor: &mut Executor,
        frame: &mut Frame,
    ) -> RunResult<Vec<Parcel>> {
        let own = Parcel::new(executor.read(frame, value, 0, <[f32]>::to_vec)?, 0);
        shards::all_gather(&self.groups, &self.link, own)
    }

    fn gather(&mut self, stage: usize, topic: Topic) -> RunResult<Vec<Parcel>> {
        let started = Instant::now();
        let all = self.groups[stage].gather(&self.link, topic);
        self.waited += started.elapsed().as_secs_f64();
        all
    }

    fn swap(&mut self, stage: usize, own: Parcel) -> RunResult<Vec<Parcel>> {
        self.groups[stage].send(&self.link, Topic::Urgent, |_| own.clone());
        self.gather(stage, Topic::Urgent)
    }

    /// Returns parcels that together stand for all replicas. Those of each stage but the last are `joined` into one.
    fn swap_in_stages(&mut self, own: Parcel, joined: impl Fn(&[Parcel]) -> Vec<f32>) -> RunResult<Vec<Parcel>> {
        let mut all = self.swap(0, own)?;
        for stage in 1..self.groups.len() {
            all = self.swap(stage, Parcel::new(joined(&all), all_reduce::samples(&all)))?;
        }
        Ok(all)
    }

    /// Adds up what all replicas have, in their order.
    fn sum_over_replicas(&mut self, own: Vec<f32>) -> RunResult<Vec<f32>> {
        let sum = |all: &[Parcel]| {
            let mut sums = all[0].values().to_vec();
            for other in &all[1..] {
                sums.iter_mut().zip(other.values()).for_each(|(sum, term)| *sum += term);
            }
            sums
        };
        Ok(sum(&self.swap_in_stages(Parcel::new(own, 1), sum)?))
    }
}

/// Overwrites each of the `values` through `fill`, which gets the value's range in a parcel of them all.
fn unpack(
    values: &[ValueId],
    executor: &mut Executor,
    frame: &mut Frame,
    fill: impl Fn(&Cpu, Range<usize>, &mut [f32]),
) -> RunResult<()> {
    let (backend, mut start) = (executor.backend.clone(), 0);
    for &value in values {
        executor.write(frame, value, 0, |to| {
            start += to.len();
            backend.on_host(|cpu| fill(cpu, start - to.len()..start, to));
        })?;
    }
    Ok(())
}
