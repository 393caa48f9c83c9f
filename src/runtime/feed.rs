//! Takes the pieces of a batch into a program, and their scores out of it.

use std::rc::Rc;

use super::engine::Fetched;
use super::executor::{Executor, Frame};
use super::goal::Goal;
use super::tally::{Piece, Tally};
use crate::data::{Prepared, Split};

pub struct Feed<'a> {
    data: &'a Prepared,
    split: &'a Split,
    goals: &'a [Goal<'a>],
    /// Of the batch, for each goal.
    mean_weights: Vec<f64>,
}

/// What a step on one piece left, which may still be on its way from the device.
pub struct Scores<'a> {
    split: &'a Split,
    samples: Vec<usize>,
    /// For each goal: the batch's mean weight, the scores, and where the tally needs them the outputs and the targets.
    heads: Vec<(f64, Fetched, Option<[Fetched; 2]>)>,
}

impl<'a> Feed<'a> {
    pub fn new(data: &'a Prepared, goals: &'a [Goal<'a>], split: &'a Split, batch: &[usize]) -> Self {
        Self { data, split, goals, mean_weights: goals.iter().map(|goal| goal.mean_weight(split, batch)).collect() }
    }

    pub fn load(&self, executor: &mut Executor, frame: &mut Frame, piece: &[usize]) {
        let (Self { data, split, .. }, program) = (self, Rc::clone(&frame.program));
        executor.write_samples(frame, split, piece, &data.normalizer);
        for ((goal, &mean_weight), &targets) in self.goals.iter().zip(&self.mean_weights).zip(&program.inputs[1..]) {
            executor.write(frame, targets, piece.len(), |to| goal.write_targets(split, piece, mean_weight, to));
        }
    }

    pub fn scores(&self, executor: &mut Executor, frame: &mut Frame, piece: &[usize], tally: &mut Tally) -> Scores<'a> {
        let program = Rc::clone(&frame.program);
        let heads = tally.heads().iter().enumerate().map(|(index, head)| {
            let mut fetch = |value| executor.fetch(frame, value, piece.len());
            let more = || [program.outputs[self.goals.len() + index], program.inputs[1 + index]];
            (self.mean_weights[index], fetch(program.outputs[index]), head.needs_outputs().then(|| more().map(fetch)))
        });
        Scores { split: self.split, samples: piece.to_vec(), heads: heads.collect() }
    }
}

impl Scores<'_> {
    pub fn add_to(self, tally: &mut Tally) {
        for (head, (mean_weight, scores, more)) in tally.heads().iter_mut().zip(self.heads) {
            let [outputs, targets] = &more.map(|more| more.map(|fetched| fetched())).unwrap_or_default();
            head.add(&Piece {
                split: self.split,
                samples: &self.samples,
                mean_weight,
                scores: &scores(),
                outputs,
                targets,
            });
        }
    }
}
