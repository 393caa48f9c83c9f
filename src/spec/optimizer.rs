//! Optimizers and parameter groups.

use super::Located;

/// An optimizer with its hyperparameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Optimizer {
    pub lr: f64,
    pub weight_decay: f64,
    pub rule: Rule,
}

/// An optimizer's update rule, as in `torch.optim`. Adam with `decoupled` weight decay is AdamW.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Sgd {
        momentum: f64,
        nesterov: bool,
    },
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
    /// The trial's declared optimizer with this index. The graph has its code for each parameter.
    Code(usize),
}

impl Rule {
    /// Returns how many state tensors the optimizer keeps for each parameter. Code declares its own.
    pub fn moments(self) -> usize {
        match self {
            Rule::Sgd { momentum, .. } => usize::from(momentum != 0.0),
            Rule::RmsProp { momentum, .. } => 1 + usize::from(momentum != 0.0),
            Rule::Adagrad { .. } => 1,
            Rule::Adam { .. } => 2,
            Rule::Code(_) => 0,
        }
    }
}

/// A parameter group. A setting that is `None` stays as the optimizer or an earlier group has it.
#[derive(Clone, Debug, PartialEq)]
pub struct ParamGroup {
    pub selectors: Vec<Located<Selector>>,
    pub optimizer: Option<Optimizer>,
    pub lr_scale: Option<f64>,
    pub weight_decay: Option<f64>,
    /// The number of epochs for which the parameters stay frozen.
    pub frozen_until: Option<usize>,
}

/// Chooses the parameters of a group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    Norms,
    Biases,
    Matrices,
    /// Whole segments of a parameter's name, such as `backbone` or `backbone.3`.
    Path(String),
}

/// The optimizer's settings for one parameter, after the groups have been applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    pub optimizer: Optimizer,
    /// The number of updates for which the parameter stays frozen.
    pub delay: usize,
}

impl Tuning {
    /// Returns the parameter's step at the training's update `number`, at `factor` times the learning rate.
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
    /// The parameter's own step count, from 1.
    pub number: usize,
    pub lr: f64,
}

impl Update {
    /// What Adam divides a moment with this decay by, to undo its start from zero.
    pub fn bias_correction(self, beta: f64) -> f64 {
        1.0 - libm::pow(beta, self.number as f64)
    }
}
