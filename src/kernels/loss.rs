//! Softmax, cross-entropy and its gradient in one pass.

use super::cpu::Cpu;
use super::math;

/// `scores` gets two values for each sample: its loss, and 1 if its largest logit is at its label. `gradient` is that
/// of the mean loss.
pub fn cross_entropy(
    cpu: &Cpu,
    smoothing: f32,
    logits: &[f32],
    labels: &[f32],
    scores: &mut [f32],
    gradient: &mut [f32],
) {
    let (classes, share) = (logits.len() / labels.len(), 1.0 / labels.len() as f32);
    cpu.split(
        labels.len(),
        4 * classes,
        [scores, gradient],
        #[inline(always)]
        |samples, [scores, gradient]| {
            for ((sample, scores), gradient) in
                samples.zip(scores.as_chunks_mut().0).zip(gradient.chunks_exact_mut(classes))
            {
                let (logits, label) = (&logits[sample * classes..][..classes], labels[sample] as usize);
                let highest = math::max(logits);
                for (gradient, logit) in gradient.iter_mut().zip(logits) {
                    *gradient = math::exp(logit - highest);
                }
                let total = math::sum([gradient], |[x]| x);
                let mut loss = libm::logf(total) + (1.0 - smoothing) * (highest - logits[label]);
                if smoothing > 0.0 {
                    loss += smoothing * math::sum([logits], |[logit]| highest - logit) / classes as f32;
                }
                let predicted = logits.iter().position(|&logit| logit == highest);
                *scores = [loss, f32::from(predicted == Some(label))];

                for gradient in gradient.iter_mut() {
                    *gradient = (*gradient / total - smoothing / classes as f32) * share;
                }
                gradient[label] -= (1.0 - smoothing) * share;
            }
        },
    );
}
