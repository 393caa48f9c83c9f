//! From a parameter's gradient to its next value: summing over pieces and replicas, clipping, the optimizer, and averaging.

use super::compiler::Compiler;
use super::{Exchange, Op, Size, Updates, ValueId};
use crate::record::Pass;
use crate::spec::{Training, Tuning};

/// Replicas exchange their gradients once so many elements have come together.
const BUCKET: usize = 1 << 20;

/// What is kept for one trained parameter between steps.
struct Trained {
    tuning: Tuning,
    /// The parameter, then the optimizer's moments.
    optimized: Vec<ValueId>,
    sum: Option<ValueId>,
    average: Option<ValueId>,
}

/// Parameters with their gradients.
type Gradients = Vec<(usize, ValueId)>;

pub struct Updater {
    clip: Option<f64>,
    ema: Option<f64>,
    /// For each parameter.
    trained: Vec<Option<Trained>>,
    /// For each part: the bucket that is being filled, and the one that is on its way to the other replicas.
    buckets: Vec<[Gradients; 2]>,
    /// For the norm of all of them.
    waiting: Gradients,
}

impl Updater {
    /// Lays out the state. That does not depend on the epoch, so all of a training's programs share it.
    pub fn new(compiler: &mut Compiler, training: &Training) -> Self {
        let (tunings, division) = (compiler.graph.tunings(training), compiler.division);
        let is_here = division.updates != Updates::Server;
        let lay_out = |(parameter, tuning): (usize, Option<Tuning>)| {
            let tuning = tuning?;
            let moments = [":moment0", ":moment1"]
                .into_iter()
                .take(if is_here { tuning.optimizer.rule.moments() } else { 0 })
                .map(|role| compiler.persistent(parameter, role));
            let optimized = [ValueId(parameter)].into_iter().chain(moments).collect();
            let sum = division.accumulates.then(|| compiler.persistent(parameter, ":sum"));
            let average = training.ema.filter(|_| is_here).map(|_| compiler.persistent(parameter, ":average"));
            compiler.results[parameter] = average.unwrap_or(ValueId(parameter));
            Some(Trained { tuning, optimized, sum, average })
        };
        Self {
            clip: training.clip,
            ema: training.ema,
            trained: tunings.into_iter().enumerate().map(lay_out).collect(),
            buckets: vec![Default::default(); division.parts],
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

    /// A parameter is updated as soon as it can be, so that all gradients can share a few buffers.
    pub fn receive(&mut self, compiler: &mut Compiler, parameter: usize, mut gradient: ValueId) {
        if let Some(sum) = self.trained[parameter].as_ref().and_then(|trained| trained.sum) {
            compiler.emit(Op::Accumulate, &[gradient], &[sum]);
            gradient = sum;
        }
        let pass = std::mem::replace(&mut compiler.pass, Pass::Update);
        match compiler.division.updates {
            Updates::Own => self.take(compiler, vec![(parameter, gradient)]),
            Updates::Server => compiler.exchange_for(parameter, Exchange::Push(parameter), &[gradient], &[]),
            Updates::Replicas(_) => {
                let part = compiler.division.part_of(compiler.owners[parameter]);
                let [open, _] = &mut self.buckets[part];
                open.push((parameter, gradient));
                if open.iter().map(|&(own, _)| compiler.graph.parameters[own].elements()).sum::<usize>() >= BUCKET {
                    self.pass_on(compiler, part);
                }
            }
        }
        compiler.pass = pass;
    }

    /// After the last gradient.
    pub fn flush(&mut self, compiler: &mut Compiler) {
        compiler.pass = Pass::Update;
        for part in 0..self.buckets.len() {
            self.pass_on(compiler, part);
            self.pass_on(compiler, part);
        }
        let mut gradients = Vec::from_iter(self.waiting.iter().map(|&(_, gradient)| gradient));
        let Some(most) = self.clip.filter(|_| !gradients.is_empty()) else { return };
        let factor = compiler.value(Size::Fixed(1));
        compiler.layer = None;
        if compiler.division.parts > 1 {
            // Only the norms cross, and their sum does not depend on where the model is cut.
            gradients.iter_mut().for_each(|gradient| *gradient = compiler.compute(Op::Norm, &[*gradient], factor));
        }
        compiler.emit(Op::ClipFactor(most), &gradients, &[factor]);
        for (parameter, gradient) in std::mem::take(&mut self.waiting) {
            let gradient = compiler.compute(Op::ScaleBy, &[gradient, factor], gradient);
            self.update(compiler, parameter, gradient);
        }
    }

    /// Posts a part's open bucket, and collects the one before it, which has had the time of a bucket to arrive.
    fn pass_on(&mut self, compiler: &mut Compiler, part: usize) {
        let [open, posted] = &mut self.buckets[part];
        let mut arrived = std::mem::replace(posted, std::mem::take(open));
        let values = |bucket: &Gradients| Vec::from_iter(bucket.iter().map(|&(_, gradient)| gradient));
        if let Some(&(parameter, _)) = posted.first() {
            compiler.exchange_for(parameter, Exchange::Post, &values(posted), &[]);
        }
        if let Some(&(parameter, _)) = arrived.first() {
            arrived.iter_mut().for_each(|(_, gradient)| *gradient = compiler.like(*gradient));
            compiler.exchange_for(parameter, Exchange::Collect, &[], &values(&arrived));
            self.take(compiler, arrived);
        }
    }

    /// These are of the whole batch.
    fn take(&mut self, compiler: &mut Compiler, gradients: Gradients) {
        match self.clip {
            Some(_) => self.waiting.extend(gradients),
            None => gradients.into_iter().for_each(|(parameter, gradient)| self.update(compiler, parameter, gradient)),
        }
    }

    fn update(&self, compiler: &mut Compiler, parameter: usize, gradient: ValueId) {
        let Trained { tuning, optimized, average, .. } = self.trained[parameter].as_ref().expect("it got a gradient");
        compiler.emit(Op::Update(*tuning), &[gradient], optimized);
        if let (Some(decay), Some(average)) = (self.ema, average) {
            compiler.emit(Op::Average(decay), &optimized[..1], &[*average]);
        }
    }
}
