//! Runs one job on burn and emits events. It reads no files and writes none.

mod bench;
mod engine;
mod executor;
mod stock;
mod train;
mod tuned;
mod weights;

pub use bench::bench;
pub use engine::Engine;
#[cfg(test)]
pub use executor::{Executor, Frame};
pub use train::{Job, train};
#[cfg(test)]
pub use weights::initialize;

use crate::graph::Dropout;
use crate::random::Key;
use crate::spec::Update;

/// What differs between two runs of a program.
#[derive(Default)]
pub struct Step {
    pub samples: usize,
    pub update: Update,
    /// One for each sample, by its seed, epoch and place in the dataset. Evaluation draws nothing and has none.
    pub keys: Vec<Key>,
}

impl Step {
    fn mask_keys(&self, dropout: &Dropout) -> Vec<Key> {
        self.keys.iter().map(|key| key.with_text(&dropout.path)).collect()
    }
}
