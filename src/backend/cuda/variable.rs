//! The values that change between replays of a CUDA graph, and so are uploaded before each.

use crate::backend::step::Step;
use crate::ir::model::Dropout;
use crate::ir::program::Draws;
use crate::ir::program::loops::Uniform;
use crate::random::Key;
use crate::spec::{Rule, Tuning};

/// Something that a kernel reads and that differs from one replay to the next.
pub enum Variable {
    Update(Tuning),
    Accumulation,
    Averaging(f64),
    Keys(Dropout),
    DrawKeys(Draws),
    Uniforms(Vec<Uniform>),
}

impl Variable {
    /// Its length, in pairs of words.
    pub fn pairs(&self, samples: usize) -> usize {
        match self {
            Variable::Update(_) => 2,
            Variable::Accumulation | Variable::Averaging(_) => 1,
            Variable::DrawKeys(Draws { seed: Some(_), .. }) => 1,
            Variable::Keys(_) | Variable::DrawKeys(_) => samples,
            Variable::Uniforms(all) => all.len().div_ceil(2),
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
            Variable::Keys(dropout) => write_keys(step.mask_keys(dropout), to),
            Variable::DrawKeys(draws) => write_keys(step.draw_keys(draws), to),
            Variable::Uniforms(all) => all.iter().zip(to).for_each(|(own, to)| *to = step.uniform(own) as f32),
        }
    }
}

fn write_keys(keys: Vec<Key>, to: &mut [f32]) {
    for (key, to) in keys.into_iter().zip(to.as_chunks_mut().0) {
        *to = bytemuck::cast::<u64, [f32; 2]>(key.start());
    }
}
