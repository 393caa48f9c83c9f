//! Which trial starts where. Trials run in order, and each starts at the furthest state that it shares with a stored
//! checkpoint or with a trial before it.

use std::collections::HashMap;

use crate::graph::Graph;
use crate::record::{Marks, Track, TrialId};
use crate::spec::Trial;

/// What is left to train of one trial.
pub struct Stretch<'a> {
    pub id: TrialId,
    pub trial: &'a Trial<Graph>,
    /// One for each epoch. A stored trial has none.
    pub tracks: Vec<Track>,
    /// The updates that it need not repeat.
    pub start: usize,
    /// The updates after which a later trial takes over its state.
    pub forks: Vec<usize>,
}

impl Stretch<'_> {
    /// Those that it trains some of.
    pub fn epochs(&self) -> usize {
        let training = &self.trial.training;
        if self.start == training.updates { 0 } else { training.epochs() - self.start / training.updates_per_epoch() }
    }
}

/// The stretches so far, by the tracks that they pass: each one's number, its start and its end.
#[derive(Default)]
pub struct Passed<J>(HashMap<Track, Vec<(J, usize, usize)>>);

impl<J: Copy> Passed<J> {
    /// Sets the start of the stretch `job`, and returns the earlier one that it takes that state from.
    pub fn add(&mut self, job: J, stretch: &mut Stretch, stored: &Marks) -> Option<J> {
        let (updates, per_epoch) = (stretch.trial.training.updates, stretch.trial.training.updates_per_epoch());
        let shared = stretch.tracks.iter().enumerate().rev().find_map(|(epoch, track)| {
            let last = updates.min((epoch + 1) * per_epoch);
            let reached = self.0.get(track)?.iter().filter(|(_, start, _)| *start <= last);
            reached.map(|&(job, _, end)| (job, end.min(last))).rev().max_by_key(|&(_, step)| step)
        });
        let stored = stored.furthest(&stretch.tracks, updates);
        // An earlier stretch may take its own latest checkpoint away, so where it passes that step, it is the one to ask.
        let from = shared.filter(|&(_, step)| stored.is_none_or(|mark| step >= mark.step));
        stretch.start = from.map(|(_, step)| step).or(stored.map(|mark| mark.step)).unwrap_or(0);
        for &track in stretch.tracks.iter().skip(stretch.start.saturating_sub(1) / per_epoch) {
            self.0.entry(track).or_default().push((job, stretch.start, updates));
        }
        from.map(|(job, _)| job)
    }
}
