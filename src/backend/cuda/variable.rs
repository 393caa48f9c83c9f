//! The values that change between replays of a CUDA graph, and so are uploaded before each.

use crate::backend::step::Step;
use crate::ir::model::Dropout;
use crate::spec::{Rule, Tuning};

/// Something that a kernel reads and that differs from one replay to the next.
pub enum Variable {
    Update(Tuning),
    Accumulation,
    Averaging(f64),
    Keys(Dropout),
}

impl Variable {
    /// Its length, in pairs of words.
    pub fn pairs(&self, samples: usize) -> usize {
        match self {
            Variable::Update(_) => 2,
            Variable::Accumulation | Variable::Averaging(_) => 1,
            Variable::Keys(_) => samples,
        }
    }

    pub fn write(&self, step: &Step, to: &mut [f32]) {
        match self {
            &Variable::Update(tuning) => {
                let update = step.update_of(tuning);
                to[0] = update.lr as f32;
                if let Rule::Adam { betas, .. } = tuning.optimizer.rule {
                    to[1..3].copy_from_slice(&betas.map(|beta| update.bias_correction(beta) as f32));
                }
            }
            Variable::Accumulation => to.copy_from_slice(&step.accumulation()),
            &Variable::Averaging(decay) => to.copy_from_slice(&step.averaging(decay)),
            Variable::Keys(dropout) => {
                for (key, to) in step.mask_keys(dropout).into_iter().zip(to.as_chunks_mut().0) {
                    *to = bytemuck::cast::<u64, [f32; 2]>(key.start());
                }
            }
        }
    }
}
