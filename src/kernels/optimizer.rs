//! Each optimizer's update, in one pass over memory.

use super::cpu::Cpu;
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
        (rule, state) => unreachable!("{rule:?} with {} tensors", state.len()),
    }
}
