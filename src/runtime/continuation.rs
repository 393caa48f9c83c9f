//! Continues texts with a language model. On a CPU it keeps the keys and values of the tokens that it has seen.

use super::inference::Inference;
use crate::backend::error::RunResult;
use crate::ir::model::Graph;
use crate::record::StoredWeights;
use crate::spec::{Device, Machine, Precision, Shape};

/// A prompt goes through the model in runs of this many tokens.
const TOKENS_AT_ONCE: usize = 96;

/// A language model on its device.
pub struct Continuation {
    inference: Inference,
    context: usize,
    output: Shape,
    /// The id that fills the rest of the context. It is 0 unless that would be taken for padding.
    filler: f32,
    /// The tokens that the cache has. A model that cannot go token by token has no cache, and reads all of each text.
    cached: Option<Vec<u32>>,
}

impl Continuation {
    pub fn new(
        machine: &Machine,
        device: &Device,
        precision: Precision,
        graph: &Graph,
        weights: &StoredWeights,
    ) -> RunResult<Self> {
        let (context, output) = (graph.input().elements(), graph.output_shape(0));
        let filler = f32::from(graph.input_length().is_some() && output.channels() > 1);
        let stepwise = device.has_our_cpu_kernels().then(|| graph.token_by_token()).flatten();
        let (graph, batch) = stepwise.as_ref().map_or((graph, 1), |own| (own, TOKENS_AT_ONCE.min(context)));
        let inference = Inference::new(machine, device, precision, (graph, &[graph.outputs[0].node]), weights, batch)?;
        Ok(Self { inference, context, output, filler, cached: stepwise.map(|_| Vec::new()) })
    }

    /// Returns the logits of the token after the `ids`, of which the model sees the last that fit its context.
    pub fn next_logits(&mut self, ids: &[u32]) -> RunResult<Vec<f32>> {
        let (window, width) = (&ids[ids.len().saturating_sub(self.context)..], self.output.channels());
        let mut floats = Vec::from_iter(window.iter().map(|&id| id as f32));
        let Some(cached) = &mut self.cached else {
            floats.resize(self.context, self.filler);
            let last = window.len().min(self.output.positions()) - 1;
            return Ok(self.inference.run(&floats, 1)?[0][last * width..][..width].to_vec());
        };
        let known = cached.iter().zip(&window[..window.len() - 1]).take_while(|(old, new)| old == new).count();
        *cached = window.to_vec();
        let mut logits = Vec::new();
        for (run, first) in floats[known..].chunks(TOKENS_AT_ONCE).zip((known..).step_by(TOKENS_AT_ONCE)) {
            self.inference.set_positions(first, run.len())?;
            logits = self.inference.run(run, run.len())?.remove(0);
        }
        Ok(logits.split_off(logits.len() - width))
    }
}
