//! How the weights follow their gradients.

use serde::Serialize;

use super::Located;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Optimizer {
    pub lr: f64,
    pub weight_decay: f64,
    pub rule: Rule,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Rule {
    Sgd {
        momentum: f64,
        nesterov: bool,
    },
    /// With `decoupled` weight decay this is AdamW.
    Adam {
        betas: [f64; 2],
        eps: f64,
        decoupled: bool,
    },
    RmsProp {
        alpha: f64,
        eps: f64,
        momentum: f64,
    },
    Adagrad {
        lr_decay: f64,
        eps: f64,
    },
}

impl Rule {
    /// The tensors that the optimizer keeps for each parameter.
    pub fn moments(self) -> usize {
        match self {
            Rule::Sgd { momentum, .. } => usize::from(momentum != 0.0),
            Rule::RmsProp { momentum, .. } => 1 + usize::from(momentum != 0.0),
            Rule::Adagrad { .. } => 1,
            Rule::Adam { .. } => 2,
        }
    }
}

/// Other settings for some of the parameters. What is `None` stays as the optimizer or an earlier group has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub selectors: Vec<Located<Selector>>,
    pub lr_scale: Option<f64>,
    pub weight_decay: Option<f64>,
    /// In epochs.
    pub frozen_until: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    Norms,
    Biases,
    /// Whole segments of a parameter's name, such as `backbone` or `backbone.3`.
    Path(String),
}

/// The optimizer as one parameter has it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Tuning {
    pub optimizer: Optimizer,
    /// The updates that pass before the parameter's first.
    pub delay: usize,
}

impl Tuning {
    /// For the training's update `number`, at `factor` times the learning rate.
    pub fn update(self, number: usize, factor: f64) -> Update {
        let (number, lr) = (number - self.delay, self.optimizer.lr * factor);
        match self.optimizer.rule {
            Rule::Adagrad { lr_decay, .. } => Update { number, lr: lr / (1.0 + (number - 1) as f64 * lr_decay) },
            _ => Update { number, lr },
        }
    }
}

/// What changes from one update of a parameter to the next.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    /// Counts from 1.
    pub number: usize,
    pub lr: f64,
}

impl Update {
    /// What Adam divides a moment with this decay by, to undo its start from zero.
    pub fn bias_correction(self, beta: f64) -> f64 {
        1.0 - libm::pow(beta, self.number as f64)
    }
}
