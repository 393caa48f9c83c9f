//! The nodes of a training, as a tree. Node 0 decides what is done. Its orders go down the tree, and reports come up.

use serde::{Deserialize, Serialize};

use super::crew::Report;
use super::fault::or_leave;
use super::job::Job;
use crate::comm::{Line, Parcel};
use crate::data::Split;

const BRANCHES: usize = 8;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// After so many updates.
    Begin(usize),
    /// The state with this number, whose values follow.
    Write(usize),
    GetReady,
    /// At this factor on the learning rate.
    Update(f64),
    /// The split with this name.
    Evaluate(String),
    /// In place of `Begin`, and then before each step that is timed.
    Bench,
}

/// The neighbours of this node. One that is alone has none.
#[derive(Default)]
pub struct Nodes<'a> {
    above: Option<Line<'a>>,
    below: Vec<Line<'a>>,
}

impl<'a> Nodes<'a> {
    pub fn of(Job { session, place, alarm, .. }: Job<'a>) -> Self {
        let Some(session) = session else { return Self::default() };
        let (own, line) = (session.node(), |node| session.line(node, 0, &alarm.abort));
        let below = (own * BRANCHES + 1..place.nodes).take(BRANCHES).map(line).collect();
        Self { above: own.checked_sub(1).map(|before| line(before / BRANCHES)), below }
    }

    /// Each node passes an order on as it carries it out.
    pub fn order(&self, order: &Order) {
        self.pass_on(|| Parcel::letter(order));
    }

    pub fn pass_on(&self, parcel: impl FnOnce() -> Parcel) {
        let parcel = (!self.below.is_empty()).then(parcel);
        parcel.inspect(|parcel| self.below.iter().for_each(|line| line.send(parcel.clone())));
    }

    /// Node 0 gets none.
    pub fn next_order(&self) -> Option<Order> {
        self.above.map(|line| or_leave(line.hear()))
    }

    /// What follows an order.
    pub fn next_parcel(&self) -> Parcel {
        or_leave(self.above.expect("an order has come from there").receive())
    }

    /// On node 0, the reports of all nodes on this `split`, in a fixed order. The others are left with none.
    pub fn pool(&self, own: Report<'a>, split: &'a Split) -> Report<'a> {
        let all = self.below.iter().map(|&line| Report::receive(line, split)).fold(own, Report::and);
        let Some(above) = self.above else { return all };
        all.send(above);
        Report::default()
    }
}
