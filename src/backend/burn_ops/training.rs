//! Cross-entropy and the optimizers, in the words of PyTorch's documentation.

use burn::tensor::activation::log_softmax;
use burn::tensor::{Int, Tensor};

use super::flat_tensor::{Flat, flat, rows};
use crate::spec::{Optimizer, Rule, Update};

pub fn cross_entropy(smoothing: f32, logits: &Flat, labels: &Flat) -> Vec<Flat> {
    let samples = labels.dims()[0];
    let classes = logits.dims()[0] / samples;
    let (logits, labels) = (rows(logits, classes), rows(labels, 1));
    let each_class = Tensor::<1, Int>::arange(0..classes as i64, &logits.device()).float().unsqueeze::<2>();
    let targets =
        (each_class - labels.clone()).equal_elem(0.0).float() * (1.0 - smoothing) + smoothing / classes as f32;
    let log_probabilities = log_softmax(logits.clone(), 1);
    let losses = -(targets.clone() * log_probabilities.clone()).sum_dim(1);
    let right = logits.argmax(1).float().equal(labels).float();
    vec![flat(Tensor::cat(vec![losses, right], 1)), flat((log_probabilities.exp() - targets) / samples as f32)]
}

pub fn soft_cross_entropy([logits, targets]: [Tensor<2>; 2]) -> [Flat; 2] {
    let (log_probabilities, count) = (log_softmax(logits, 1), targets.dims()[0]);
    let losses = -targets.clone() * log_probabilities.clone();
    [flat(losses), flat(log_probabilities.exp() * targets.clone().sum_dim(1) - targets) / count as f32]
}

pub fn blend([old, new]: [f32; 2], term: &Flat, sum: &Flat) -> Flat {
    if old == 0.0 { term.clone() * new } else { sum.clone() * old + term.clone() * new }
}

/// `state` is the parameter, then the optimizer's moments.
pub fn update(optimizer: &Optimizer, update: Update, gradient: Flat, mut state: Vec<Flat>) -> Vec<Flat> {
    let decay = state[0].clone() * optimizer.weight_decay;
    let direction = match optimizer.rule {
        Rule::Sgd { .. } if state.len() == 1 => gradient + decay,
        Rule::Sgd { momentum, nesterov } => {
            let gradient = gradient + decay;
            state[1] = state[1].clone() * momentum + gradient.clone();
            if nesterov { gradient + state[1].clone() * momentum } else { state[1].clone() }
        }
        Rule::RmsProp { alpha, eps, momentum } => {
            let gradient = gradient + decay;
            state[1] = state[1].clone() * alpha + gradient.clone().square() * (1.0 - alpha);
            let step = gradient / (state[1].clone().sqrt() + eps);
            state.get_mut(2).map_or(step.clone(), |velocity| {
                *velocity = velocity.clone() * momentum + step;
                velocity.clone()
            })
        }
        Rule::Code(_) => unreachable!("tensor code runs as loops"),
        Rule::Adagrad { eps, .. } => {
            let gradient = gradient + decay;
            state[1] = state[1].clone() + gradient.clone().square();
            gradient / (state[1].clone().sqrt() + eps)
        }
        Rule::Adam { betas: [first, second], eps, decoupled } => {
            let gradient = if decoupled { gradient } else { gradient + decay.clone() };
            state[1] = state[1].clone() * first + gradient.clone() * (1.0 - first);
            state[2] = state[2].clone() * second + gradient.square() * (1.0 - second);
            let mean = state[1].clone() / update.bias_correction(first);
            let step = mean / ((state[2].clone() / update.bias_correction(second)).sqrt() + eps);
            if decoupled { step + decay } else { step }
        }
    };
    state[0] = state[0].clone() - direction * update.lr;
    state
}
