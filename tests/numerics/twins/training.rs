//! The losses and the optimizers against their scalar definitions.

use super::EDGES;
use super::definitions::softmax;
use super::tape::{Scalar, differentiate, number, sum};
use crate::backend::step::Step;
use crate::frontend::testing::trial;
use crate::ir::program::Op;
use crate::numerics::fixtures::cases;
use crate::numerics::training::{compare, element_loss, run};
use crate::numerics::{assert_agree, tested};
use crate::random::Key;
use crate::spec::{Loss, Optimizer, Precision, Rule, Tuning};

/// This length is enough for several tasks.
const LONG: usize = 20_011;

fn normal(name: &str, len: usize) -> Vec<f32> {
    (0..len as u64).map(|index| Key::new(len as u64, name).normal(index)).collect()
}

fn loss(criterion: &Loss, x: &[Scalar], y: &[f32]) -> Vec<Scalar> {
    let each = |(at, (&x, &y)): (usize, (&Scalar, &f32)), probabilities: &[Scalar]| {
        let (y, error) = (f64::from(y), x - f64::from(y));
        let size = error * error.value.signum();
        match *criterion {
            Loss::CrossEntropy { .. } => probabilities[at].ln() * -y,
            Loss::Bce => x.sigmoid().ln() * -y - (x * -1.0).sigmoid().ln() * (1.0 - y),
            Loss::Mse => error * error,
            Loss::Mae => size,
            Loss::Huber { delta } if size.value > delta => (size - delta / 2.0) * delta,
            Loss::Huber { .. } => error * error * 0.5,
            _ => unreachable!("{criterion:?} is in none of the cases"),
        }
    };
    let probabilities = softmax(x);
    x.iter().zip(y).enumerate().map(|pair| each(pair, &probabilities)).collect()
}

#[test]
fn losses_agree_with_their_definitions() {
    let backends = tested(Precision::F32);
    for (width, rows) in EDGES.into_iter().zip([3, 70].into_iter().cycle()) {
        let logits = normal("logits", rows * width);
        let labels: Vec<_> = (0..rows as u64).map(|row| Key::new(0, "labels").below(row, width) as f32).collect();
        let smoothed = |at: usize| 0.9 * f32::from(labels[at / width] == (at % width) as f32) + 0.1 / width as f32;
        let targets: Vec<_> = (0..rows * width).map(smoothed).collect();
        for criterion in &["cross_entropy", "bce", "mse", "mae", "huber"].map(|name| element_loss(name, 0.7)) {
            let x: Vec<_> = logits.iter().copied().map(number).collect();
            let losses: Vec<_> =
                x.chunks(width).zip(targets.chunks(width)).flat_map(|(x, y)| loss(criterion, x, y)).collect();
            let is_soft = matches!(criterion, Loss::CrossEntropy { .. });
            let derivative = differentiate(sum(losses.iter().copied()) / if is_soft { rows } else { x.len() } as f64);
            let gradient: Vec<_> = x.iter().map(derivative).collect();
            let losses: Vec<_> = losses.iter().map(|loss| loss.value as f32).collect();
            for backend in &backends {
                let (about, step) =
                    (format!("{criterion:?} of {width}, {backend:?}"), Step { samples: rows, ..Step::default() });
                let found = compare(backend, criterion, [&logits, &targets], width);
                assert_agree(&found[0], &losses, &about);
                assert_agree(&found[1], &gradient, &about);
                if is_soft {
                    let mut found = [vec![0.0; 2 * rows], vec![0.0; logits.len()]];
                    run(backend, Op::CrossEntropy { smoothing: 0.1 }, &step, &[&logits, &labels], &mut found);
                    let is_right =
                        |(row, &label): (&[f32], &f32)| row.iter().all(|&logit| logit <= row[label as usize]);
                    let scores = losses.chunks(width).zip(logits.chunks(width).zip(&labels).map(is_right));
                    let scores: Vec<f32> =
                        scores.flat_map(|(row, is_right)| [row.iter().sum(), is_right.into()]).collect();
                    assert_agree(&found[0], &scores, &about);
                    assert_agree(&found[1], &gradient, &about);
                }
            }
        }
    }
}

/// The third update of one weight and its moments.
fn update(
    Optimizer { lr, weight_decay, rule }: Optimizer,
    gradient: f64,
    [weight, first, second]: [f64; 3],
) -> [f64; 3] {
    let decayed = gradient + weight_decay * weight;
    let (step, first, second) = match rule {
        Rule::Sgd { momentum, nesterov } => {
            let velocity = momentum * first + decayed;
            (if nesterov { decayed + momentum * velocity } else { velocity }, velocity, 0.0)
        }
        Rule::Adam { betas: [a, b], eps, decoupled } => {
            let (slope, decay) = if decoupled { (gradient, weight_decay * weight) } else { (decayed, 0.0) };
            let (mean, square) = (a * first + (1.0 - a) * slope, b * second + (1.0 - b) * slope * slope);
            (mean / (1.0 - a.powi(3)) / ((square / (1.0 - b.powi(3))).sqrt() + eps) + decay, mean, square)
        }
        Rule::RmsProp { alpha, eps, momentum } => {
            let square = alpha * first + (1.0 - alpha) * decayed * decayed;
            let velocity = momentum * second + decayed / (square.sqrt() + eps);
            (velocity, square, velocity)
        }
        Rule::Adagrad { lr_decay, eps } => {
            let square = first + decayed * decayed;
            (decayed / (square.sqrt() + eps) / (1.0 + 2.0 * lr_decay), square, 0.0)
        }
        Rule::Code(_) => unreachable!("a declared optimizer is compiled to loops"),
    };
    [weight - lr * step, first, second]
}

#[test]
fn updates_agree_with_their_definitions() {
    let step = Step { update: Some((3, 1.0)), share: 0.25, ..Step::default() };
    for (backend, len) in
        tested(Precision::F32).iter().flat_map(|backend| [1, 7, 17, 65, LONG].map(|len| (backend, len)))
    {
        let gradient = normal("gradient", len);
        let before = ["weight", "first", "second"]
            .map(|name| normal(name, len).iter().map(|x| 0.01 + x * x / 8.0).collect::<Vec<_>>());
        let check = |op: Op, reads: &[&[f32]], tensors: usize, expected: &dyn Fn(f64, [f64; 3]) -> [f64; 3]| {
            let (mut found, about) = (before[..tensors].to_vec(), format!("{op:?} of {len}, {backend:?}"));
            run(backend, op, &step, reads, &mut found);
            for (tensor, found) in found.iter().enumerate() {
                let one = |at: usize| {
                    expected(gradient[at].into(), before.each_ref().map(|all| all[at].into()))[tensor] as f32
                };
                assert_agree(found, &(0..len).map(one).collect::<Vec<_>>(), &about);
            }
        };
        for case in cases("optimizer") {
            let optimizer = Optimizer {
                lr: 0.5,
                ..trial("identity", &[1], &format!("optimizer = {}", case.text)).training.optimizer
            };
            let op = Op::Update(Tuning { optimizer, delay: 0 });
            check(op, &[&gradient], 1 + optimizer.rule.moments(), &|gradient, state| {
                update(optimizer, gradient, state)
            });
        }
        check(Op::Accumulate, &[&gradient], 1, &|gradient, [sum, ..]| [sum + 0.25 * gradient; 3]);
        check(Op::Average(0.8), &[&gradient], 1, &|weight, [average, ..]| [0.8 * average + 0.2 * weight; 3]);

        let (mut factor, norm) =
            ([vec![0.0]], gradient.iter().chain(&before[0]).map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt());
        run(backend, Op::ClipFactor(norm / 3.0), &step, &[&gradient, &before[0]], &mut factor);
        assert_agree(&factor[0], &[1.0 / 3.0], &format!("clipping {len}, {backend:?}"));
    }
}
