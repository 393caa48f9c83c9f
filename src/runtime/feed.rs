//! Takes the pieces of a batch into a program, and their scores out of it.

use std::rc::Rc;

use super::engine::Fetched;
use super::executor::{Executor, Frame};
use super::goal::Goal;
use super::tally::{Scored, Tally};
use crate::data::{Piece, Recipe, Split};

pub struct Feed<'a> {
    split: &'a Split,
    is_mixed: bool,
    goals: &'a [Goal<'a>],
    /// Of the batch, for each goal.
    mean_weights: Vec<f64>,
}

/// What a step on one piece left, which may still be on its way from the device.
pub struct Scores<'a> {
    split: &'a Split,
    is_mixed: bool,
    /// Of a mixed one, the sample that most of it is.
    samples: Vec<usize>,
    /// For each goal: the batch's mean weight, the scores, and where the tally needs them the outputs and the targets.
    heads: Vec<(f64, Fetched, Option<[Fetched; 2]>)>,
}

impl<'a> Feed<'a> {
    /// `batch` has the positions whose losses are weighed against each other.
    pub fn new(goals: &'a [Goal<'a>], recipe: &Recipe<'a>, batch: &[usize]) -> Self {
        let (split, is_mixed) = (recipe.split, recipe.mixes() > 0);
        // PyTorch divides the weighted loss of mixed targets by their number, and not by their weights.
        let mean_weights =
            goals.iter().map(|goal| if is_mixed { 1.0 } else { goal.mean_weight(split, batch) }).collect();
        Self { split, is_mixed, goals, mean_weights }
    }

    pub fn load(&self, executor: &mut Executor, frame: &mut Frame, piece: &Piece) {
        let program = Rc::clone(&frame.program);
        executor.write_samples(frame, piece);
        for ((goal, &mean_weight), &targets) in self.goals.iter().zip(&self.mean_weights).zip(&program.inputs[1..]) {
            executor.write(frame, targets, piece.range.len(), |to| goal.write_targets(piece, mean_weight, to));
        }
    }

    pub fn scores(&self, executor: &mut Executor, frame: &mut Frame, piece: &Piece, tally: &mut Tally) -> Scores<'a> {
        let program = Rc::clone(&frame.program);
        let heads = tally.heads().iter().enumerate().map(|(index, head)| {
            let mut fetch = |value| executor.fetch(frame, value, piece.range.len());
            let more = || [program.outputs[self.goals.len() + index], program.inputs[1 + index]];
            (self.mean_weights[index], fetch(program.outputs[index]), head.needs_outputs().then(|| more().map(fetch)))
        });
        Scores {
            split: self.split,
            is_mixed: self.is_mixed,
            samples: piece.batch.leading(piece.range.clone()),
            heads: heads.collect(),
        }
    }
}

impl Scores<'_> {
    pub fn add_to(self, tally: &mut Tally) {
        for (head, (mean_weight, scores, more)) in tally.heads().iter_mut().zip(self.heads) {
            let [outputs, targets] = &more.map(|more| more.map(|fetched| fetched())).unwrap_or_default();
            head.add(&Scored {
                split: self.split,
                is_mixed: self.is_mixed,
                samples: &self.samples,
                mean_weight,
                scores: &scores(),
                outputs,
                targets,
            });
        }
    }
}
