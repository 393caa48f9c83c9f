//! Which leg starts where. Each starts at the furthest state that it shares with a stored checkpoint or with a leg
//! before it.

use std::collections::HashMap;
use std::sync::Arc;

use petgraph::graph::NodeIndex;

use super::Leg;
use crate::record::{Marks, Track};

/// What is left to train of one leg.
pub struct Stretch<'a> {
    pub leg: &'a Arc<Leg>,
    /// One for each epoch. One that is stored, or that cannot run, has none.
    pub tracks: Vec<Track>,
    /// The updates that it need not repeat.
    pub start: usize,
    /// The job that gets there, unless a stored checkpoint has.
    pub parent: Option<NodeIndex>,
    /// The updates after which a later leg takes over its state.
    pub forks: Vec<usize>,
}

impl Stretch<'_> {
    /// The same for those that begin alike.
    pub fn family(&self) -> String {
        self.tracks.first().map_or(self.leg.id.to_string(), ToString::to_string)
    }

    /// Those that it trains some of.
    pub fn epochs(&self) -> usize {
        let meaning = &self.leg.meaning;
        if self.start == meaning.end {
            0
        } else {
            self.tracks.len() - self.start / meaning.trial.training.updates_per_epoch()
        }
    }
}

struct Passage {
    job: NodeIndex,
    start: usize,
    end: usize,
    patience: Option<usize>,
}

/// The stretches so far, by the tracks that they pass.
#[derive(Default)]
pub struct Passed(HashMap<Track, Vec<Passage>>);

impl Passed {
    /// Sets the start and the parent of the stretch `job`.
    pub fn add(&mut self, job: NodeIndex, stretch: &mut Stretch, stored: &Marks) {
        let (end, training) = (stretch.leg.meaning.end, &stretch.leg.meaning.trial.training);
        let (per_epoch, patience) =
            (training.updates_per_epoch(), training.patience.as_ref().map(|patience| patience.updates));
        let shared = stretch.tracks.iter().enumerate().rev().find_map(|(epoch, track)| {
            let last = end.min((epoch + 1) * per_epoch);
            // One that has more patience may go past where this one stops.
            let reached = self.0.get(track)?.iter().filter(|other| other.start <= last && other.patience <= patience);
            reached.map(|other| (other.job, other.end.min(last))).rev().max_by_key(|&(_, step)| step)
        });
        let stored = stored.furthest(&stretch.tracks, end);
        // An earlier stretch may take its own latest checkpoint away, so where it passes that step, it is the one to ask.
        let from = shared.filter(|&(_, step)| stored.is_none_or(|mark| step >= mark.step));
        stretch.start = from.map(|(_, step)| step).or(stored.map(|mark| mark.step)).unwrap_or(0);
        stretch.parent = from.map(|(job, _)| job);
        for &track in stretch.tracks.iter().skip(stretch.start.saturating_sub(1) / per_epoch) {
            self.0.entry(track).or_default().push(Passage { job, start: stretch.start, end, patience });
        }
    }
}
