//! Learning-rate schedules, which give a factor on the learning rate for each update.

/// OneCycleLR's defaults: where the factor starts, and where it ends.
pub const CYCLE_START: f64 = 1.0 / 25.0;
pub const CYCLE_END: f64 = CYCLE_START / 1e4;

/// A learning-rate schedule with a linear warm-up.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    pub curve: Curve,
    pub warmup: Period,
}

/// How the learning-rate factor changes over a training.
#[derive(Clone, Debug, PartialEq)]
pub enum Curve {
    /// The factor stays 1.
    Constant,
    /// Cosine annealing from 1 to `end`.
    Cosine { end: f64 },
    /// A straight line from 1 to `end`.
    Linear { end: f64 },
    /// PyTorch's `PolynomialLR`, from 1 to `end`.
    Polynomial { power: f64, end: f64 },
    /// PyTorch's `OneCycleLR`, which reaches 1 after the fraction `peak` of the training.
    OneCycle { peak: f64 },
    /// Straight lines between points, and flat before the first and after the last.
    Piecewise(Vec<(Period, f64)>),
    /// PyTorch's `StepLR`, which multiplies by `gamma` after every `every` epochs.
    Step { every: usize, gamma: f64 },
    /// PyTorch's `MultiStepLR`, which multiplies by `gamma` at each of `epochs`.
    Milestones { epochs: Vec<usize>, gamma: f64 },
    /// PyTorch's `ReduceLROnPlateau`. It depends on the validation loss, so the training loop applies it.
    Plateau { factor: f64, patience: usize },
}

/// A length of training, in epochs or in updates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Period {
    Epochs(f64),
    Steps(usize),
}

impl Period {
    pub fn updates(self, per_epoch: usize) -> usize {
        match self {
            Period::Epochs(epochs) => (epochs * per_epoch as f64).round() as usize,
            Period::Steps(steps) => steps,
        }
    }
}

/// Interpolates along half a cosine, for `progress` from 0 to 1.
fn ease(from: f64, to: f64, progress: f64) -> f64 {
    to + (from - to) * 0.5 * (1.0 + libm::cos(std::f64::consts::PI * progress))
}

impl Schedule {
    /// Whether the rate of an early update depends on how long the training is.
    pub fn depends_on_length(&self) -> bool {
        matches!(
            self.curve,
            Curve::Cosine { .. } | Curve::Linear { .. } | Curve::Polynomial { .. } | Curve::OneCycle { .. }
        )
    }

    /// Returns all that determines the factors of one epoch. Schedules that agree in it have the same factors there.
    pub fn epoch_signature(&self, epoch: usize, per_epoch: usize, total: usize) -> (Option<Curve>, f64, usize) {
        let (first, end, warmup) = (epoch * per_epoch, (epoch + 1) * per_epoch, self.warmup.updates(per_epoch));
        let (curve, level) = match &self.curve {
            _ if self.depends_on_length() => return (Some(self.curve.clone()), total as f64, warmup),
            Curve::Plateau { .. } => (Some(self.curve.clone()), 1.0),
            Curve::Piecewise(points) => {
                let reached = points.partition_point(|(at, _)| at.updates(per_epoch) < end);
                (Some(Curve::Piecewise(points.iter().take(reached + 1).copied().collect())), 1.0)
            }
            _ => (None, Self { curve: self.curve.clone(), warmup: Period::Steps(0) }.factor(first, per_epoch, total)),
        };
        (curve, level, if first < warmup { warmup } else { 0 })
    }

    /// Returns the factor for `update`, counted from 0, of `total`. A curve that spans the training starts after the
    /// warm-up; any other is multiplied by it.
    pub fn factor(&self, update: usize, per_epoch: usize, total: usize) -> f64 {
        let warmup = self.warmup.updates(per_epoch);
        let ramp = if update < warmup { update as f64 / warmup as f64 } else { 1.0 };
        let (since, span) = (update.saturating_sub(warmup) as f64, total.saturating_sub(warmup).max(1) as f64);
        let epoch = update / per_epoch;
        ramp * match self.curve {
            Curve::Constant | Curve::Plateau { .. } => 1.0,
            Curve::Cosine { end } => ease(1.0, end, since / span),
            Curve::Linear { end } => 1.0 + (end - 1.0) * since / span,
            Curve::Polynomial { power, end } => end + (1.0 - end) * libm::pow((1.0 - since / span).max(0.0), power),
            Curve::OneCycle { peak } => match peak * span - 1.0 {
                top if since < top => ease(CYCLE_START, 1.0, since / top),
                top => ease(1.0, CYCLE_END, (since - top) / (span - 1.0 - top)),
            },
            Curve::Piecewise(ref points) => {
                let points: Vec<_> = points.iter().map(|&(at, factor)| (at.updates(per_epoch), factor)).collect();
                let next = points.partition_point(|&(at, _)| at <= update);
                match (points[next.saturating_sub(1)], points.get(next)) {
                    ((from, first), Some(&(to, second))) if next > 0 => {
                        first + (second - first) * (update - from) as f64 / (to - from) as f64
                    }
                    ((_, nearest), _) => nearest,
                }
            }
            Curve::Step { every, gamma } => libm::pow(gamma, (epoch / every) as f64),
            Curve::Milestones { ref epochs, gamma } => {
                libm::pow(gamma, epochs.iter().filter(|&&at| at <= epoch).count() as f64)
            }
        }
    }
}
