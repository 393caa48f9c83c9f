//! The optimizers (SGD, Adam, RMSProp, Adagrad) in one pass over memory, and the sums and norms of gradients.

use std::ops::Range;

use super::{Cpu, Disjoint, Scratch, Simd, math};
use crate::spec::{Optimizer, Rule, Update};

/// One update of one parameter, which can be done part by part.
pub struct OptimizerStep<'a> {
    optimizer: Optimizer,
    lr: f64,
    /// Adam's bias corrections, which are 1 for the other optimizers.
    bias_corrections: [f64; 2],
    /// The parameter, then the optimizer's moments.
    state: Vec<Disjoint<'a>>,
}

impl<'a> OptimizerStep<'a> {
    pub fn new(optimizer: Optimizer, update: Update, state: &'a mut [&mut [f32]]) -> Self {
        assert_eq!(state.len(), 1 + optimizer.rule.moments());
        let bias_corrections = match optimizer.rule {
            Rule::Adam { betas, .. } => betas.map(|beta| update.bias_correction(beta)),
            _ => [1.0; 2],
        };
        let state = state.iter_mut().map(|tensor| Disjoint::new(tensor)).collect();
        Self { optimizer, lr: update.lr, bias_corrections, state }
    }

    pub fn update(self, cpu: &Cpu, gradient: &[f32]) {
        assert_eq!(gradient.len(), self.state[0].len());
        // SAFETY: each task has a range of its own.
        cpu.split(gradient.len(), self.state.len(), [], |range, []| unsafe {
            self.on(cpu.simd, range.start, &gradient[range])
        });
    }

    /// Updates by a gradient that never goes to memory: `fill` writes one range of it at a time.
    pub fn update_in_parts(self, cpu: &Cpu, fill: impl Fn(Range<usize>, &mut [f32]) + Sync) {
        /// This many floats stay in the first-level cache.
        const PART: usize = 4096;
        cpu.split(self.state[0].len(), self.state.len(), [], |range, []| {
            let mut gradient = Scratch::new(PART);
            for first in range.clone().step_by(PART) {
                let gradient = &mut gradient[..PART.min(range.end - first)];
                fill(first..first + gradient.len(), gradient);
                // SAFETY: each task has a range of its own.
                unsafe { self.on(cpu.simd, first, gradient) };
            }
        });
    }

    pub fn state(&self) -> &[Disjoint<'a>] {
        &self.state
    }

    /// Returns the address of the element `first` in each state tensor, for prefetching.
    pub fn addresses(&self, first: usize) -> [Option<*const f32>; 3] {
        [0, 1, 2].map(|index| Some(self.state.get(index)?.as_ptr().cast_const().wrapping_add(first)))
    }

    /// Updates the part of the parameter that starts at `first`.
    ///
    /// # Safety
    /// Nothing else may touch that part of the state meanwhile.
    pub unsafe fn on(&self, simd: Simd, first: usize, gradient: &[f32]) {
        // SAFETY: the caller vouches for it.
        let part = |index: usize| {
            self.state.get(index).map_or(&mut [][..], |all| unsafe { all.slice(first..first + gradient.len()) })
        };
        let state = [part(0), part(1), part(2)];
        simd.vectorize(
            #[inline(always)]
            || self.apply(gradient, state),
        );
    }

    /// Moments that the optimizer does not keep are empty.
    #[inline(always)]
    fn apply(&self, gradient: &[f32], [weight, first, second]: [&mut [f32]; 3]) {
        let (lr, decay) = (self.lr as f32, self.optimizer.weight_decay as f32);
        match self.optimizer.rule {
            Rule::Sgd { .. } if first.is_empty() => {
                for (weight, gradient) in weight.iter_mut().zip(gradient) {
                    *weight -= lr * (gradient + decay * *weight);
                }
            }
            Rule::Sgd { momentum, nesterov } => {
                let momentum = momentum as f32;
                for ((weight, velocity), gradient) in weight.iter_mut().zip(first).zip(gradient) {
                    let gradient = gradient + decay * *weight;
                    *velocity = momentum * *velocity + gradient;
                    *weight -= lr * if nesterov { gradient + momentum * *velocity } else { *velocity };
                }
            }
            Rule::Adam { betas, eps, decoupled } => {
                let (shrink, decay) =
                    if decoupled { ((1.0 - self.lr * self.optimizer.weight_decay) as f32, 0.0) } else { (1.0, decay) };
                let (mean_rate, square_rate) = ((1.0 - betas[0]) as f32, (1.0 - betas[1]) as f32);
                let step = (self.lr / self.bias_corrections[0]) as f32;
                let (correction, eps) = ((1.0 / self.bias_corrections[1].sqrt()) as f32, eps as f32);
                for (((weight, mean), square), gradient) in weight.iter_mut().zip(first).zip(second).zip(gradient) {
                    let gradient = gradient + decay * *weight;
                    *mean += mean_rate * (gradient - *mean);
                    *square += square_rate * (gradient * gradient - *square);
                    *weight = shrink * *weight - step * *mean / (square.sqrt() * correction + eps);
                }
            }
            Rule::RmsProp { alpha, eps, momentum } => {
                self.by_magnitude([alpha, 1.0 - alpha, eps, momentum], gradient, [weight, first, second])
            }
            Rule::Code(_) => unreachable!("tensor code runs as loops"),
            Rule::Adagrad { eps, .. } => self.by_magnitude([1.0, 1.0, eps, 0.0], gradient, [weight, first, second]),
        }
    }

    /// Divides the gradient by the root of `square`, after it sets that to `old · square + new · gradient²`.
    #[inline(always)]
    fn by_magnitude(&self, constants: [f64; 4], gradient: &[f32], [weight, square, velocity]: [&mut [f32]; 3]) {
        let [old, new, eps, momentum] = constants.map(|constant| constant as f32);
        let (lr, decay) = (self.lr as f32, self.optimizer.weight_decay as f32);
        let quotient = |weight: f32, square: &mut f32, gradient: f32| {
            let gradient = gradient + decay * weight;
            *square = old * *square + new * gradient * gradient;
            gradient / (square.sqrt() + eps)
        };
        let elements = weight.iter_mut().zip(square).zip(gradient);
        if velocity.is_empty() {
            for ((weight, square), &gradient) in elements {
                *weight -= lr * quotient(*weight, square, gradient);
            }
        } else {
            for (((weight, square), &gradient), velocity) in elements.zip(velocity) {
                *velocity = momentum * *velocity + quotient(*weight, square, gradient);
                *weight -= lr * *velocity;
            }
        }
    }
}

/// Computes `sum = old · sum + new · term`. With an `old` of zero, whatever `sum` held is forgotten.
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

/// Adds the terms in their order, each times its weight. There must be at least one.
pub fn weighted_sum(cpu: &Cpu, terms: &[(f32, &[f32])], sum: &mut [f32]) {
    const CHUNK: usize = 2048;
    cpu.split(
        sum.len(),
        terms.len(),
        [sum],
        #[inline(always)]
        |range, [sum]| {
            for (sum, start) in sum.chunks_mut(CHUNK).zip(range.step_by(CHUNK)) {
                sum.iter_mut().zip(&terms[0].1[start..]).for_each(|(sum, term)| *sum = terms[0].0 * term);
                for &(weight, term) in &terms[1..] {
                    sum.iter_mut().zip(&term[start..]).for_each(|(sum, term)| *sum += weight * term);
                }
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
