//! The values that differ between two runs of one program.

use crate::ir::model::Dropout;
use crate::ir::program::Instruction;
use crate::random::Key;
use crate::record::Pass;
use crate::spec::{Tuning, Update};

/// What `clip_grad_norm_` adds to a norm before it divides by it.
pub const CLIP_EPS: f64 = 1e-6;

/// The values that differ between two runs of a program, such as the learning rate and the keys for dropout.
#[derive(Default)]
pub struct Step {
    pub samples: usize,
    /// The micro-batch's share of its batch, which weighs its gradient.
    pub share: f32,
    /// Whether this is the first micro-batch of its batch.
    pub is_first: bool,
    /// The update's number, from 1, and the factor on the learning rate. Only a batch's last micro-batch has them.
    pub update: Option<(usize, f64)>,
    /// One random key for each sample, from the seed, the epoch and its place in the dataset. Evaluation has none.
    pub keys: Vec<Key>,
}

impl Step {
    /// Whether the `instruction` runs in this step. Updates wait for the last micro-batch of a batch.
    pub fn runs(&self, instruction: &Instruction) -> bool {
        instruction.pass != Pass::Update || self.update.is_some()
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
