//! Channels between two ranks. Each belongs to a session, and all of a session's waits end with it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Abort, Aborted, Label, Network, Parcel};

/// The first number in the label of a channel that does not connect two workers.
const PLAIN: usize = 3;

/// One job on the first few ranks, which are its nodes. Sessions follow one another, and are numbered from 1.
#[derive(Clone, Copy)]
pub struct Session<'a> {
    network: &'a Network,
    number: u32,
}

impl<'a> Session<'a> {
    pub fn new(network: &'a Network, number: u32) -> Self {
        Self { network, number }
    }

    pub fn node(self) -> usize {
        self.network.rank
    }

    /// Opens a channel to another `node`, which gets its own end by the same `number`.
    pub fn channel(self, node: usize, number: usize, abort: &'a Abort) -> Channel<'a> {
        self.between(node, [PLAIN, number, 0], abort)
    }

    pub(super) fn between(self, node: usize, numbers: [usize; 3], abort: &'a Abort) -> Channel<'a> {
        let [first, second, third] = numbers.map(|number| number as u32);
        Channel { network: self.network, node, label: [self.number, first, second, third], abort, is_patient: false }
    }

    /// Ends the session, and so all of its waits, on this node and the `others`.
    pub fn end(self, others: impl Iterator<Item = usize>, reason: &impl Serialize) {
        self.network.end(self.number, others, &Parcel::encode(reason));
    }

    /// The node that has ended it, and why.
    pub fn reason<T: DeserializeOwned>(self) -> Option<(usize, T)> {
        let (node, parcel) = self.network.reason().filter(|_| self.network.has_ended(self.number))?;
        Some((node, parcel.decode()?))
    }
}

/// One end of an ordered stream of parcels between two ranks.
#[derive(Clone, Copy)]
pub struct Channel<'a> {
    network: &'a Network,
    node: usize,
    label: Label,
    abort: &'a Abort,
    is_patient: bool,
}

impl Channel<'_> {
    /// Makes its waits sleep and not spin, for a thread that shares a worker's core.
    pub fn patient(self) -> Self {
        Self { is_patient: true, ..self }
    }

    /// Sends a parcel, and never waits.
    pub fn send(self, parcel: Parcel) {
        self.network.send(self.node, self.label, parcel);
    }

    pub fn receive(self) -> Result<Parcel, Aborted> {
        self.network.receive(self.node, self.label, self.is_patient, self.abort)
    }

    pub fn send_value(self, value: &impl Serialize) {
        self.send(Parcel::encode(value));
    }

    pub fn receive_value<T: DeserializeOwned>(self) -> Result<T, Aborted> {
        Ok(self.receive()?.decode().expect("all ranks run the same build"))
    }
}
