//! Each optimizer's update, in one pass over memory, and what happens to gradients and weights around it.

use super::cpu::Cpu;
use super::math;
use crate::spec::{Optimizer, Rule, Update};

/// `state` is the parameter, then the optimizer's moments.
pub fn update(cpu: &Cpu, optimizer: &Optimizer, update: Update, gradient: &[f32], state: &mut [&mut [f32]]) {
    let (len, lr, decay) = (gradient.len(), update.lr as f32, optimizer.weight_decay as f32);
    match (optimizer.rule, state) {
        (Rule::Sgd { .. }, [weight]) => cpu.split(
            len,
            1,
            [weight],
            #[inline(always)]
            move |range, [weight]| {
                for (weight, gradient) in weight.iter_mut().zip(&gradient[range]) {
                    *weight -= lr * (gradient + decay * *weight);
                }
            },
        ),
        (Rule::Sgd { momentum, nesterov }, [weight, velocity]) => {
            let momentum = momentum as f32;
            cpu.split(
                len,
                1,
                [weight, velocity],
                #[inline(always)]
                move |range, [weight, velocity]| {
                    for ((weight, velocity), gradient) in weight.iter_mut().zip(velocity).zip(&gradient[range]) {
                        let gradient = gradient + decay * *weight;
                        *velocity = momentum * *velocity + gradient;
                        *weight -= lr * if nesterov { gradient + momentum * *velocity } else { *velocity };
                    }
                },
            );
        }
        (Rule::Adam { betas, eps, decoupled }, [weight, mean, square]) => {
            let (shrink, decay) =
                if decoupled { ((1.0 - update.lr * optimizer.weight_decay) as f32, 0.0) } else { (1.0, decay) };
            let [mean_rate, square_rate] = betas.map(|beta| (1.0 - beta) as f32);
            let step = (update.lr / update.bias_correction(betas[0])) as f32;
            let (correction, eps) = ((1.0 / update.bias_correction(betas[1]).sqrt()) as f32, eps as f32);
            cpu.split(
                len,
                2,
                [weight, mean, square],
                #[inline(always)]
                move |range, [weight, mean, square]| {
                    for (((weight, mean), square), gradient) in
                        weight.iter_mut().zip(mean).zip(square).zip(&gradient[range])
                    {
                        let gradient = gradient + decay * *weight;
                        *mean += mean_rate * (gradient - *mean);
                        *square += square_rate * (gradient * gradient - *square);
                        *weight = shrink * *weight - step * *mean / (square.sqrt() * correction + eps);
                    }
                },
            );
        }
        (Rule::RmsProp { alpha, eps, .. }, [weight, square]) => {
            by_magnitude(cpu, [alpha, 1.0 - alpha, eps], decay, gradient, [weight, square, &mut []], move |step, _| {
                lr * step
            });
        }
        (Rule::RmsProp { alpha, eps, momentum }, [weight, square, velocity]) => {
            by_magnitude(
                cpu,
                [alpha, 1.0 - alpha, eps],
                decay,
                gradient,
                [weight, square, velocity],
                move |step, velocity| {
                    *velocity = momentum as f32 * *velocity + step;
                    lr * *velocity
                },
            );
        }
        (Rule::Adagrad { eps, .. }, [weight, square]) => {
            by_magnitude(cpu, [1.0, 1.0, eps], decay, gradient, [weight, square, &mut []], move |step, _| lr * step);
        }
        (rule, state) => unreachable!("{rule:?} with {} tensors", state.len()),
    }
}

/// Divides the gradient by the root of `square`, which keeps `old` of itself and takes `new` of the gradient's square.
/// `descend` turns that quotient into the weight's step, with an element of `velocity` if there is any.
#[inline(always)]
fn by_magnitude(
    cpu: &Cpu,
    constants: [f64; 3],
    decay: f32,
    gradient: &[f32],
    state: [&mut [f32]; 3],
    descend: impl Fn(f32, &mut f32) -> f32 + Sync,
) {
    let [old, new, eps] = constants.map(|constant| constant as f32);
    cpu.split(
        gradient.len(),
        2,
        state,
        #[inline(always)]
        move |range, [weight, square, velocity]| {
            let advance = |((weight, square), gradient): ((&mut f32, &mut f32), &f32), velocity: &mut f32| {
                let gradient = gradient + decay * *weight;
                *square = old * *square + new * gradient * gradient;
                *weight -= descend(gradient / (square.sqrt() + eps), velocity);
            };
            let elements = weight.iter_mut().zip(square).zip(&gradient[range]);
            if velocity.is_empty() {
                for element in elements {
                    advance(element, &mut 0.0);
                }
            } else {
                for (element, velocity) in elements.zip(velocity) {
                    advance(element, velocity);
                }
            }
        },
    );
}

/// `sum = old · sum + new · term`. With an `old` of zero, whatever `sum` held is forgotten.
pub fn blend(cpu: &Cpu, [old, new]: [f32; 2], term: &[f32], sum: &mut [f32]) {
    cpu.split(
        sum.len(),
        1,
        [sum],
        #[inline(always)]
        move |range, [sum]| {
            for (sum, term) in sum.iter_mut().zip(&term[range]) {
                *sum = if old == 0.0 { new * term } else { old * *sum + new * term };
            }
        },
    );
}

/// The Euclidean norm of all the values together.
pub fn norm(cpu: &Cpu, tensors: &[&[f32]]) -> f64 {
    const CHUNK: usize = 16 * 1024;
    let chunks: Vec<_> = tensors.iter().flat_map(|tensor| tensor.chunks(CHUNK)).collect();
    let mut squares = vec![0.0; chunks.len()];
    cpu.split(
        chunks.len(),
        CHUNK,
        [&mut squares],
        #[inline(always)]
        |range, [squares]| {
            for (square, chunk) in squares.iter_mut().zip(&chunks[range]) {
                *square = math::sum([chunk], |[x]| x * x);
            }
        },
    );
    squares.into_iter().map(f64::from).sum::<f64>().sqrt()
}
