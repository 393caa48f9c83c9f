//! The nodes of a training, as a tree. Node 0 decides what is done. Its orders go down the tree, and reports come up.

use std::ffi::OsString;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::report::StepReport;
use crate::backend::error::RunResult;
use crate::runtime::setup::TrainingSetup;
use crate::transport::{Channel, Parcel};

const BRANCHES: usize = 8;

/// What node 0 tells the other nodes of a job to do next.
#[derive(Serialize, Deserialize)]
pub enum NodeOrder {
    /// Start a training that has already made so many updates.
    Begin(usize),
    /// Overwrite the state tensor with this number. Its values follow.
    Write(usize),
    /// Send the first node all slices of the state tensor with this number.
    Read(usize),
    /// Have each worker write its part of the checkpoint that has this file.
    SaveParts(OsString),
    WarmUp,
    /// Make one update, at this factor on the learning rate.
    Update(f64),
    /// Evaluate the split with this name.
    Evaluate(String),
    /// Start a benchmark, in place of `Begin`. It is then sent before each step that is timed.
    Bench,
}

/// The channels to this node's parent and children in the tree. A node that is alone has none.
#[derive(Default)]
pub struct Nodes<'a> {
    above: Option<Channel<'a>>,
    below: Vec<Channel<'a>>,
}

impl<'a> Nodes<'a> {
    pub fn of(TrainingSetup { session, place, alarm, .. }: TrainingSetup<'a>) -> Self {
        let Some(session) = session else { return Self::default() };
        let (own, channel) = (session.node(), |node| session.channel(node, 0, &alarm.abort));
        let below = (own * BRANCHES + 1..place.nodes).take(BRANCHES).map(channel).collect();
        Self { above: own.checked_sub(1).map(|before| channel(before / BRANCHES)), below }
    }

    /// Each node passes an order on as it carries it out.
    pub fn order(&self, order: &NodeOrder) {
        self.pass_on(|| Parcel::encode(order));
    }

    /// Sends a parcel to the children. It is only made if there are some.
    pub fn pass_on(&self, parcel: impl FnOnce() -> Parcel) {
        if !self.below.is_empty() {
            let parcel = parcel();
            self.below.iter().for_each(|channel| channel.send(parcel.clone()));
        }
    }

    /// Waits for the parent's next order. Node 0 gets none.
    pub fn next_order(&self) -> RunResult<Option<NodeOrder>> {
        Ok(self.above.map(Channel::receive_value).transpose()?)
    }

    /// Waits for the values that follow an order.
    pub fn next_parcel(&self) -> RunResult<Parcel> {
        Ok(self.above.expect("an order has come from there").receive()?)
    }

    /// Gathers all nodes' `items` on node 0, in no particular order.
    pub fn gather_items<T: Serialize + DeserializeOwned>(&self, mut items: Vec<T>) -> RunResult<Vec<T>> {
        for &channel in &self.below {
            items.extend(channel.receive_value::<Vec<T>>()?);
        }
        self.above.inspect(|above| above.send_value(&items));
        Ok(items)
    }

    /// Gathers the reports of all nodes on node 0, in a fixed order. The other nodes are left with an empty one.
    pub fn gather(&self, mut report: StepReport) -> RunResult<StepReport> {
        for &channel in &self.below {
            report = report.and(StepReport::receive(channel)?);
        }
        let Some(above) = self.above else { return Ok(report) };
        report.send(above);
        Ok(StepReport::default())
    }
}
