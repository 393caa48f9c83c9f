//! The values that differ between two runs of one program.

use crate::ir::model::Dropout;
use crate::ir::program::loops::{BatchSizes, Uniform};
use crate::ir::program::{Draws, Instruction};
use crate::random::Key;
use crate::record::Pass;
use crate::spec::{Tuning, Update};

/// What `clip_grad_norm_` adds to a norm before it divides by it.
pub const CLIP_EPS: f64 = 1e-6;

/// The values that differ between two runs of a program, such as the learning rate and the keys for dropout.
#[derive(Clone, Default)]
pub struct Step {
    pub samples: usize,
    pub is_training: bool,
    /// The samples that the other replicas have of this step, before and after this worker's own.
    pub others: [usize; 2],
    /// The micro-batch's share of its batch, which weighs its gradient.
    pub share: f32,
    /// Whether this is the first micro-batch of its batch.
    pub is_first: bool,
    /// The update's number, from 1, and the factor on the learning rate. Only a batch's last micro-batch has them.
    pub update: Option<(usize, f64)>,
    /// One random key for each sample, from the seed, the epoch and its place in the dataset. Evaluation has no epoch.
    pub keys: Vec<Key>,
    /// For an instruction on packed values, the number of real tokens of each sample.
    pub packed: Vec<usize>,
}

impl Step {
    /// Whether the `instruction` runs in this step. Updates wait for the last micro-batch of a batch.
    pub fn runs(&self, instruction: &Instruction) -> bool {
        instruction.pass != Pass::Update || self.update.is_some()
    }

    /// What the loops of an instruction go over. On packed values, each real token counts as a sample.
    pub fn sizes(&self) -> BatchSizes {
        let own = if self.packed.is_empty() { self.samples } else { self.packed.iter().sum() };
        BatchSizes { own, whole: self.others[0] + self.samples + self.others[1] }
    }

    pub fn uniform(&self, uniform: &Uniform) -> f64 {
        match uniform {
            Uniform::Number(value) => *value,
            Uniform::Size(extent) => extent.at(self.sizes()) as f64,
            Uniform::FirstSample => self.others[0] as f64,
            Uniform::LearningRate(tuning) => self.update_of(*tuning).lr,
            Uniform::Updates(tuning) => self.update_of(*tuning).number as f64,
            Uniform::Of(function, operands) => {
                function.of(&Vec::from_iter(operands.iter().map(|own| self.uniform(own))))
            }
        }
    }

    /// One key for each sample, or the one key of an optimizer's draws.
    pub fn draw_keys(&self, Draws { path, seed, .. }: &Draws) -> Vec<Key> {
        match seed.zip(self.update) {
            Some((seed, (number, _))) => vec![Key::new(seed, "optimizer").with(number as u64).with_text(path)],
            None => self.keys.iter().map(|key| key.with_text(path)).collect(),
        }
    }

    pub fn update_of(&self, tuning: Tuning) -> Update {
        let (number, factor) = self.update.expect("updates are skipped before the last micro-batch");
        tuning.update(number, factor)
    }

    /// The weights of the old sum and of the new gradient, in gradient accumulation.
    pub fn accumulation(&self) -> [f32; 2] {
        [f32::from(!self.is_first), self.share]
    }

    /// The weights of the old average and of the parameter, under `ema`.
    pub fn averaging(&self, decay: f64) -> [f32; 2] {
        if matches!(self.update, Some((1, _))) { [0.0, 1.0] } else { [decay as f32, (1.0 - decay) as f32] }
    }

    pub fn mask_keys(&self, dropout: &Dropout) -> Vec<Key> {
        self.keys.iter().map(|key| key.with_text(&dropout.path)).collect()
    }
}
