//! From a parameter's gradient to its next value: summing over pieces, clipping, the optimizer, and averaging.

use super::compiler::Compiler;
use super::{Op, Size, ValueId};
use crate::record::Pass;
use crate::spec::{Training, Tuning};

/// What is kept for one trained parameter between steps.
struct Trained {
    tuning: Tuning,
    /// The parameter, then the optimizer's moments.
    optimized: Vec<ValueId>,
    sum: Option<ValueId>,
    average: Option<ValueId>,
}

pub struct Updater {
    clip: Option<f64>,
    ema: Option<f64>,
    /// For each parameter.
    trained: Vec<Option<Trained>>,
    /// Gradients that wait for the norm of all of them.
    waiting: Vec<(usize, ValueId)>,
}

impl Updater {
    /// Lays out the state. That does not depend on the epoch, so all of a training's programs share it.
    pub fn new(compiler: &mut Compiler, training: &Training) -> Self {
        let tunings = compiler.graph.tunings(training);
        let lay_out = |(parameter, tuning): (usize, Option<Tuning>)| {
            let tuning = tuning?;
            let moments = [":moment0", ":moment1"]
                .into_iter()
                .take(tuning.optimizer.rule.moments())
                .map(|role| compiler.persistent(parameter, role));
            let optimized = [ValueId(parameter)].into_iter().chain(moments).collect();
            let sum = (training.piece < training.batch).then(|| compiler.persistent(parameter, ":sum"));
            Some(Trained {
                tuning,
                optimized,
                sum,
                average: training.ema.map(|_| compiler.persistent(parameter, ":average")),
            })
        };
        Self {
            clip: training.clip,
            ema: training.ema,
            trained: tunings.into_iter().enumerate().map(lay_out).collect(),
            waiting: Vec::new(),
        }
    }

    /// For each parameter, whether it is trained after `done` updates.
    pub fn active(&self, done: usize) -> Vec<bool> {
        self.trained
            .iter()
            .map(|trained| trained.as_ref().is_some_and(|trained| trained.tuning.delay <= done))
            .collect()
    }

    /// For each parameter, the value that is the training's result.
    pub fn results(&self) -> Vec<ValueId> {
        let result = |(parameter, trained): (usize, &Option<Trained>)| {
            trained.as_ref().and_then(|trained| trained.average).unwrap_or(ValueId(parameter))
        };
        self.trained.iter().enumerate().map(result).collect()
    }

    /// Without clipping a parameter is updated at once, so that all gradients can share a few buffers.
    pub fn receive(&mut self, compiler: &mut Compiler, parameter: usize, mut gradient: ValueId) {
        if let Some(sum) = self.trained[parameter].as_ref().and_then(|trained| trained.sum) {
            compiler.emit(Op::Accumulate, &[gradient], &[sum]);
            gradient = sum;
        }
        self.waiting.push((parameter, gradient));
        if self.clip.is_none() {
            self.flush(compiler);
        }
    }

    pub fn flush(&mut self, compiler: &mut Compiler) {
        let pass = std::mem::replace(&mut compiler.pass, Pass::Update);
        let factor = self.clip.filter(|_| !self.waiting.is_empty()).map(|most| {
            let (factor, gradients) =
                (compiler.value(Size::Fixed(1)), self.waiting.iter().map(|&(_, gradient)| gradient));
            compiler.layer = None;
            compiler.emit(Op::ClipFactor(most), &gradients.collect::<Vec<_>>(), &[factor]);
            factor
        });
        for (parameter, gradient) in self.waiting.drain(..) {
            let Trained { tuning, optimized, average, .. } =
                self.trained[parameter].as_ref().expect("it got a gradient");
            let gradient =
                factor.map_or(gradient, |factor| compiler.compute(Op::ScaleBy, &[gradient, factor], gradient));
            compiler.emit(Op::Update(*tuning), &[gradient], optimized);
            if let (Some(decay), Some(average)) = (self.ema, average) {
                compiler.emit(Op::Average(decay), &optimized[..1], &[*average]);
            }
        }
        compiler.pass = pass;
    }
}
