//! Carries out the instructions that need other workers. Every replica adds the same terms in the same order, so all get the
//! same bits, whichever came first.

use std::ops::Range;
use std::time::Instant;

use crate::comm::{Link, Parcel, Parcels, Topic};
use crate::kernels::{Cpu, layout, norm, optimizer};
use crate::program::{Division, Exchange, Instruction, ValueId};
use crate::record::Spent;
use crate::runtime::engine::Fetched;
use crate::runtime::executor::{Executor, Frame};
use crate::runtime::{Step, fault};
#[cfg(feature = "cuda")]
use crate::runtime::{cuda::Buckets, engine::Engine};

/// A step, as one of several workers takes it.
pub struct Turn {
    pub step: Step,
    /// Its samples, or 0 if they only stand in.
    pub counted: usize,
    /// All that this replica has of the batch.
    pub of_batch: usize,
}

impl Turn {
    /// One that takes no mean with other replicas.
    pub fn only(step: Step) -> Self {
        Self { step, counted: 0, of_batch: 0 }
    }
}

/// A worker's ways to the others.
pub struct Lines<'a> {
    pub link: Link<'a>,
    #[cfg(feature = "cuda")]
    pub nccl: Option<crate::cuda::Communicator>,
}

pub struct Exchanger<'a> {
    #[cfg(feature = "cuda")]
    pub buckets: Option<Buckets>,
    link: Link<'a>,
    /// The ranks of this part in all replicas, its own among them.
    peers: Vec<usize>,
    /// Of its replica's part 0.
    first_rank: usize,
    parcels: Parcels,
    /// A bucket that is on its way from a GPU while the backward pass goes on, and its samples.
    fetching: Option<(Vec<Fetched>, usize)>,
    /// The buckets that the peers have been sent, and that are not collected yet.
    posted: usize,
    /// By parameter, on their way to a server or into one.
    pub gradients: Vec<(usize, Parcel)>,
    waited: f64,
}

impl<'a> Exchanger<'a> {
    pub fn new(lines: Lines<'a>, division: &Division) -> Self {
        let link = lines.link;
        let part = link.rank() % division.parts;
        Self {
            #[cfg(feature = "cuda")]
            buckets: lines.nccl.map(Buckets::new),
            peers: (0..division.replicas()).map(|replica| replica * division.parts + part).collect(),
            first_rank: link.rank() - part,
            link,
            parcels: Parcels::default(),
            fetching: None,
            posted: 0,
            gradients: Vec::new(),
            waited: 0.0,
        }
    }

    /// Returns its time, without that in which it waited for other workers.
    pub fn run(
        &mut self,
        exchange: Exchange,
        Instruction { reads, writes, .. }: &Instruction,
        executor: &mut Executor,
        frame: &mut Frame,
        &Turn { step: Step { samples, .. }, counted, of_batch }: &Turn,
    ) -> Spent {
        let asked = Instant::now();
        if !reads.is_empty() && !matches!(exchange, Exchange::Post) {
            executor.engine.finish();
        }
        let started = Instant::now();
        match exchange {
            Exchange::Send { to } => {
                let parcel = self.pack(reads, [samples, counted], executor, frame);
                self.link.send(self.first_rank + to, Topic::Value(reads[0].0), parcel);
            }
            Exchange::Receive { from } => {
                let parcel = self.receive(self.first_rank + from, Topic::Value(writes[0].0));
                executor.copy_in(frame, writes[0], samples, parcel.values());
            }
            #[cfg(feature = "cuda")]
            Exchange::Post | Exchange::Collect if self.buckets.is_some() => {
                self.through_nccl(reads, writes, of_batch, executor, frame)
            }
            Exchange::Post if executor.engine.lead() > 0 => {
                self.post_fetched();
                self.fetching = Some((reads.iter().map(|&value| executor.fetch(frame, value, 0)).collect(), of_batch));
            }
            Exchange::Post => {
                let parcel = self.pack(reads, [0, of_batch], executor, frame);
                self.post(parcel);
            }
            Exchange::Collect => self.collect(writes, executor, frame),
            Exchange::Mean => {
                let own = self.pack(reads, [0, counted], executor, frame);
                let all = self.swap(own);
                unpack(writes, executor, frame, |cpu, range, to| mean(cpu, &all, range, to));
            }
            Exchange::Moments { momentum, positions } => {
                let own = self.pack(reads, [0, counted], executor, frame);
                let (moments, samples) = pooled(&self.swap(own));
                let before = [2, 3].map(|index| executor.read(frame, writes[index], 0, <[f32]>::to_vec));
                let column = |(at, &moments): (usize, &[f64; 2])| {
                    let running =
                        norm::batch::running([before[0][at], before[1][at]], moments, samples * positions, momentum);
                    [moments[0] as f32, moments[1] as f32, running[0], running[1]]
                };
                let columns = Vec::from_iter(moments.iter().enumerate().map(column));
                for (index, &value) in writes.iter().enumerate() {
                    executor.copy_in(frame, value, 0, &Vec::from_iter(columns.iter().map(|column| column[index])));
                }
            }
            Exchange::Push(parameter) => {
                let parcel = self.pack(reads, [0, of_batch], executor, frame);
                self.gradients.push((parameter, parcel));
            }
            Exchange::Accept(parameter) => {
                let at = self.gradients.iter().position(|&(own, _)| own == parameter);
                let (_, parcel) = self.gradients.swap_remove(at.expect("a worker pushes all that is trained"));
                executor.copy_in(frame, writes[0], 0, parcel.values());
            }
        }
        let communication = started.elapsed().as_secs_f64() - std::mem::take(&mut self.waited);
        Spent { compute: (started - asked).as_secs_f64(), communication, data: 0.0 }
    }

    /// One after the other, for a step of `samples`. They are a mean over those that are `counted`.
    pub fn pack(
        &mut self,
        values: &[ValueId],
        [samples, counted]: [usize; 2],
        executor: &mut Executor,
        frame: &mut Frame,
    ) -> Parcel {
        let len = values.iter().map(|value| frame.program.values[value.0].size.of(samples)).sum();
        let engine = executor.engine.clone();
        self.parcels.pack(len, counted, |mut to| {
            for &value in values {
                executor.read(frame, value, samples, |from| {
                    let own = to.split_off_mut(..from.len()).expect("the lengths were added up");
                    engine.on_host(|cpu| layout::copy(cpu, from, own));
                });
            }
        })
    }

    fn receive(&mut self, from: usize, topic: Topic) -> Parcel {
        let started = Instant::now();
        let parcel = fault::or_leave(self.link.receive(from, topic));
        self.waited += started.elapsed().as_secs_f64();
        parcel
    }

    /// One from each replica, in their order.
    fn gather(&mut self, topic: Topic) -> Vec<Parcel> {
        (0..self.peers.len()).map(|replica| self.receive(self.peers[replica], topic)).collect()
    }

    fn swap(&mut self, own: Parcel) -> Vec<Parcel> {
        self.peers.iter().for_each(|&peer| self.link.send(peer, Topic::Urgent, own.clone()));
        self.gather(Topic::Urgent)
    }

    fn post(&mut self, bucket: Parcel) {
        self.peers.iter().for_each(|&peer| self.link.send(peer, Topic::Gradients, bucket.clone()));
        self.posted += 1;
    }

    /// Posts what is read, or else collects what is written.
    #[cfg(feature = "cuda")]
    fn through_nccl(
        &mut self,
        reads: &[ValueId],
        writes: &[ValueId],
        samples: usize,
        executor: &mut Executor,
        frame: &mut Frame,
    ) {
        const THERE: &str = "only a CUDA GPU is given a communicator";
        let operands = Vec::from_iter(reads.iter().chain(writes).map(|&value| executor.share(frame, value, 0)));
        let (Engine::Cuda(cuda), Some(buckets)) = (&*executor.engine, &mut self.buckets) else {
            unreachable!("{THERE}")
        };
        let Some(&first) = reads.first() else { return buckets.collect(cuda, &operands) };
        let (bucket, count) = (buckets.bucket(cuda, first, &operands), self.parcels.pack(0, samples, |_| {}));
        // The threads meet before and after, so that none waits for its GPU while that waits for a sum which was never started.
        let total: usize = self.swap(count.clone()).iter().map(|count| count.samples).sum();
        self.buckets.as_mut().expect(THERE).post(cuda, bucket, samples as f32 / total as f32);
        self.swap(count);
    }

    fn post_fetched(&mut self) {
        if let Some((fetched, samples)) = self.fetching.take() {
            let values = Vec::from_iter(fetched.into_iter().flat_map(|fetched| fetched()));
            let bucket = self.parcels.pack(values.len(), samples, |to| to.copy_from_slice(&values));
            self.post(bucket);
        }
    }

    fn collect(&mut self, values: &[ValueId], executor: &mut Executor, frame: &mut Frame) {
        if self.posted == 0 {
            self.post_fetched();
        }
        self.posted -= 1;
        let all = self.gather(Topic::Gradients);
        if all.len() == 2 {
            return unpack(values, executor, frame, |cpu, range, to| mean(cpu, &all, range, to));
        }
        // Each takes the mean of one slice, so that its work does not grow with the number of replicas.
        let slice = |replica: usize| {
            let [start, end] = [replica, replica + 1].map(|bound| all[0].values().len() * bound / all.len());
            start..end
        };
        let own = slice(self.peers.iter().position(|&peer| peer == self.link.rank()).expect("it is among them"));
        let own = self.parcels.pack(own.len(), 0, |to| executor.engine.on_host(|cpu| mean(cpu, &all, own, to)));
        let slices = self.swap(own);
        unpack(values, executor, frame, |cpu, range, to| {
            for (replica, parcel) in slices.iter().enumerate() {
                let Range { start, end } = slice(replica);
                let (first, len) = (start.max(range.start), end.min(range.end).saturating_sub(start.max(range.start)));
                if len > 0 {
                    layout::copy(cpu, &parcel.values()[first - start..][..len], &mut to[first - range.start..][..len]);
                }
            }
        });
    }
}

/// `fill` gets each value with its range in a parcel of them all.
fn unpack(
    values: &[ValueId],
    executor: &mut Executor,
    frame: &mut Frame,
    fill: impl Fn(&Cpu, Range<usize>, &mut [f32]),
) {
    let (engine, mut start) = (executor.engine.clone(), 0);
    for &value in values {
        executor.write(frame, value, 0, |to| {
            start += to.len();
            engine.on_host(|cpu| fill(cpu, start - to.len()..start, to));
        });
    }
}

/// Each parcel that counts with its share of the samples.
fn shares(parcels: &[Parcel]) -> impl Iterator<Item = (f64, &[f32])> {
    let total = parcels.iter().map(|parcel| parcel.samples).sum::<usize>() as f64;
    parcels
        .iter()
        .filter(|parcel| parcel.samples > 0)
        .map(move |parcel| (parcel.samples as f64 / total, parcel.values()))
}

fn mean(cpu: &Cpu, parcels: &[Parcel], range: Range<usize>, to: &mut [f32]) {
    let terms = Vec::from_iter(shares(parcels).map(|(share, values)| (share as f32, &values[range.clone()])));
    optimizer::weighted_sum(cpu, &terms, to);
}

/// From means and then variances: each column's mean and variance over all their samples, and how many those are.
fn pooled(parcels: &[Parcel]) -> (Vec<[f64; 2]>, usize) {
    let width = parcels[0].values().len() / 2;
    let of_column = |column: usize| {
        let each =
            || shares(parcels).map(|(share, own)| (share, f64::from(own[column]), f64::from(own[width + column])));
        let mean: f64 = each().map(|(share, own, _)| share * own).sum();
        [mean, each().map(|(share, own, variance)| share * (variance + (own - mean) * (own - mean))).sum()]
    };
    ((0..width).map(of_column).collect(), parcels.iter().map(|parcel| parcel.samples).sum())
}
