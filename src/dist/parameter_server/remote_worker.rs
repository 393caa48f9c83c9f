//! Remote workers of a parameter server. On its own node, each is a [`ServerWorker`] whose mailbox is a pair of
//! channels. On the server's node, a [`RemoteWorker`] uses the real mailbox on its behalf.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::Scope;

use serde::{Deserialize, Serialize};

use super::mailbox::{BatchOrder, Next, Pulled, Push, ServerHandle};
use super::worker::{ServerWorker, WorkerHandle};
use crate::backend::error::RunResult;
use crate::data::{Batch, MicroBatch};
use crate::dist::actor::{Actor, Reply};
use crate::dist::report::StepReport;
use crate::metrics::accumulator::Accumulator;
use crate::runtime::feed::Feed;
use crate::runtime::setup::TrainingSetup;
use crate::transport::{Channel, lock};

/// What the server tells a remote worker to do.
#[derive(Serialize, Deserialize)]
enum ServerOrder {
    WarmUp,
    Work,
    /// The weights follow, or a message that there are no new ones.
    Evaluate {
        split: String,
        positions: Vec<usize>,
    },
}

/// What a remote worker asks of the server during a round.
#[derive(Serialize, Deserialize)]
enum WorkerRequest {
    Next {
        version: usize,
    },
    Pull,
    /// Its report follows.
    Push {
        version: usize,
        batch: usize,
        samples: usize,
    },
    Finished,
}

/// The two channels between `node` and the worker with this `number` on its node: one for pushes, and one for all else.
/// Channel 0 belongs to the tree of nodes.
fn channels<'a>(setup: TrainingSetup<'a>, node: usize, number: usize) -> [Channel<'a>; 2] {
    let session = setup.session.expect("a place with several nodes has one");
    [1, 2].map(|channel| session.channel(node, 2 * number + channel, &setup.alarm.abort))
}

fn send_weights(channel: Channel, weights: Option<Pulled>) {
    channel.send_value(&weights.as_ref().map(|weights| [weights.version, weights.parameters.len()]));
    weights.iter().flat_map(|weights| &*weights.parameters).for_each(|parcel| channel.send(parcel.clone()));
}

fn receive_weights(channel: Channel) -> RunResult<Option<Pulled>> {
    let Some([version, count]) = channel.receive_value::<Option<[usize; 2]>>()? else { return Ok(None) };
    Ok(Some(Pulled { version, parameters: (0..count).map(|_| channel.receive()).collect::<Result<_, _>>()? }))
}

/// The proxy, on the server's node, of a worker that runs on another.
pub struct RemoteWorker<'a> {
    /// Its number among the workers of all nodes.
    number: usize,
    channels: [Channel<'a>; 2],
    courier: Actor<'a, ()>,
}

impl<'a> RemoteWorker<'a> {
    pub fn new(scope: &'a Scope<'a, '_>, setup: TrainingSetup<'a>, number: usize) -> RunResult<Self> {
        let each = setup.place.replicas() / setup.place.nodes;
        let channels = channels(setup, number / each, number % each).map(Channel::patient);
        Ok(Self { number, channels, courier: Actor::spawn(scope, setup.alarm, ("courier", 0), || Ok(()))? })
    }
}

/// Answers the requests of a remote `worker` from the `mailbox`, until it has finished its round.
fn answer<'a>(worker: usize, channel: Channel, mailbox: &Arc<dyn ServerHandle<'a> + 'a>) -> RunResult<()> {
    loop {
        match channel.receive_value()? {
            WorkerRequest::Next { version } => {
                channel.send_value(&mailbox.next(worker, version)?.map(|next| match next {
                    Next::Compute(order) => vec![order.micro_batches[0].batch.number],
                    Next::Pull => Vec::new(),
                }))
            }
            WorkerRequest::Pull => send_weights(channel, mailbox.pull(worker)?),
            WorkerRequest::Push { version, batch, samples } => {
                let push = Push { version, batch, samples, report: StepReport::receive(channel)? };
                send_weights(channel, mailbox.push_and_pull(worker, push)?);
            }
            WorkerRequest::Finished => return Ok(()),
        }
    }
}

impl<'a> WorkerHandle<'a> for RemoteWorker<'a> {
    fn warm_up(&mut self) -> RunResult<()> {
        self.channels[1].send_value(&ServerOrder::WarmUp);
        Ok(self.channels[1].receive_value()?)
    }

    fn work(&mut self, mailbox: &Arc<dyn ServerHandle<'a>>) -> RunResult<()> {
        let (&Self { number, channels: [pushes, channel], .. }, same) = (&*self, Arc::clone(mailbox));
        channel.send_value(&ServerOrder::Work);
        let trips = self.courier.ask(move |()| answer(number, pushes, &same));
        answer(number, channel, mailbox)?;
        trips.wait()
    }

    fn evaluate(
        &mut self,
        weights: Option<Pulled>,
        micro_batch: MicroBatch<'a>,
        feed: Arc<Feed<'a>>,
    ) -> RunResult<StepReport> {
        let ([_, channel], positions) = (self.channels, micro_batch.positions().into());
        channel.send_value(&ServerOrder::Evaluate { split: feed.split_name.into(), positions });
        send_weights(channel, weights);
        StepReport::receive(channel)
    }
}

struct RemoteMailbox<'a> {
    setup: TrainingSetup<'a>,
    pushes: Channel<'a>,
    channel: Channel<'a>,
    batcher: Mutex<Box<dyn FnMut(usize) -> Batch<'a> + Send + 'a>>,
}

impl<'a> ServerHandle<'a> for RemoteMailbox<'a> {
    fn next(&self, _: usize, version: usize) -> RunResult<Option<Next<'a>>> {
        self.channel.send_value(&WorkerRequest::Next { version });
        let Some(numbers) = self.channel.receive_value::<Option<Vec<usize>>>()? else { return Ok(None) };
        let [number] = numbers[..] else { return Ok(Some(Next::Pull)) };
        let batch = lock(&self.batcher)(number);
        let micro_batches = MicroBatch::all(batch, self.setup.training.micro_batch).collect();
        Ok(Some(Next::Compute(BatchOrder::new(micro_batches, self.setup.supervisions))))
    }

    fn replica(&self) -> RunResult<Option<Pulled>> {
        Ok(None)
    }

    fn pull(&self, _: usize) -> RunResult<Option<Pulled>> {
        self.channel.send_value(&WorkerRequest::Pull);
        receive_weights(self.channel)
    }

    fn push_and_pull(&self, _: usize, Push { version, batch, samples, report }: Push) -> RunResult<Option<Pulled>> {
        self.pushes.send_value(&WorkerRequest::Push { version, batch, samples });
        report.send(self.pushes);
        receive_weights(self.pushes)
    }
}

/// Has the workers of this node work for the server on node 0, until the session ends.
pub fn lend_workers<'a>(scope: &'a Scope<'a, '_>, setup: TrainingSetup<'a>, done: usize) -> RunResult<()> {
    let mut replies = Vec::new();
    for number in 0..setup.place.replicas() / setup.place.nodes {
        let make = move || ServerWorker::new(scope, setup, number, done);
        let worker = Actor::spawn(scope, setup.alarm, ("worker", number * setup.place.parts), make)?;
        replies.push(worker.ask(move |client| serve(client, setup, number)));
    }
    replies.into_iter().try_for_each(Reply::wait)
}

fn serve<'a>(client: &mut ServerWorker<'a>, setup: TrainingSetup<'a>, number: usize) -> RunResult<()> {
    let [pushes, channel] = channels(setup, 0, number);
    let pushes = if setup.place.server.is_some_and(|server| server.courier) { pushes.patient() } else { pushes };
    let mailbox: Arc<dyn ServerHandle> =
        Arc::new(RemoteMailbox { setup, pushes, channel, batcher: Mutex::new(Box::new(setup.batcher())) });
    let mut evaluations = HashMap::new();
    loop {
        match channel.receive_value()? {
            ServerOrder::WarmUp => {
                client.warm_up()?;
                channel.send_value(&());
            }
            ServerOrder::Work => {
                client.work(&mailbox)?;
                [pushes, channel].iter().for_each(|channel| channel.send_value(&WorkerRequest::Finished));
            }
            ServerOrder::Evaluate { split, positions } => {
                let (name, split) = setup.split(&split);
                let (recipe, feed) = evaluations.entry(name).or_insert_with(|| {
                    let recipe = setup.preprocessing_to_evaluate(name, split);
                    let feed = Feed::new(
                        &Accumulator::new(setup.supervisions, name),
                        &Batch::new(&recipe, split.order(None, 0), 0),
                    );
                    (recipe, Arc::new(feed))
                });
                let batch = Batch::new(recipe, positions, 0);
                let micro_batch = MicroBatch::all(batch, setup.training.micro_batch).next().expect("it has a sample");
                client.evaluate(receive_weights(channel)?, micro_batch, Arc::clone(feed))?.send(channel);
            }
        }
    }
}
