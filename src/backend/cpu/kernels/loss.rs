//! Cross-entropy, with its gradient in the same pass.

use super::{Cpu, math};

/// `scores` gets each sample's loss, and 1 if its largest logit is at its label. `gradient` is that of the mean loss.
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
                gradient.copy_from_slice(&logits[sample * classes..][..classes]);
                *scores = cross_entropy_in_place(cpu, smoothing, share, labels[sample] as usize, gradient);
            }
        },
    );
}

/// Returns the scores of one `row` of logits, and replaces them by `share` times the gradient of its loss.
#[inline(always)]
pub fn cross_entropy_in_place(cpu: &Cpu, smoothing: f32, share: f32, label: usize, row: &mut [f32]) -> [f32; 2] {
    let (highest, own, classes) = (math::max(row), row[label], row.len() as f32);
    let is_right = own == highest && !row[..label].contains(&highest);
    let spread = if smoothing > 0.0 { smoothing * math::sum([row], |[logit]| highest - logit) / classes } else { 0.0 };
    cpu.simd.vectorize_with(
        #[inline(always)]
        |fused| {
            for value in row.iter_mut() {
                *value = math::exp_with(fused, *value - highest);
            }
        },
    );
    let total = math::sum([row], |[x]| x);
    let (factor, shift) = (share / total, share * smoothing / classes);
    for value in row.iter_mut() {
        *value = *value * factor - shift;
    }
    row[label] -= (1.0 - smoothing) * share;
    [libm::logf(total) + (1.0 - smoothing) * (highest - own) + spread, f32::from(is_right)]
}

/// Cross-entropy of each `width` logits against targets of any sum. Each element gets its own term of the loss.
pub fn soft_cross_entropy(cpu: &Cpu, width: usize, [logits, targets]: [&[f32]; 2], results: [&mut [f32]; 2]) {
    let rows = logits.len() / width;
    cpu.split(
        rows,
        4 * width,
        results,
        #[inline(always)]
        |range, [losses, gradient]| {
            for ((row, losses), gradient) in
                range.zip(losses.chunks_exact_mut(width)).zip(gradient.chunks_exact_mut(width))
            {
                let [logits, targets] = [logits, targets].map(|all| &all[row * width..][..width]);
                let (highest, mass) = (math::max(logits), math::sum([targets], |[target]| target));
                let log_total = libm::logf(math::sum([logits], |[logit]| math::exp(logit - highest)));
                for (((loss, gradient), logit), target) in losses.iter_mut().zip(gradient).zip(logits).zip(targets) {
                    let surprise = highest - logit + log_total;
                    (*loss, *gradient) = (target * surprise, (mass * math::exp(-surprise) - target) / rows as f32);
                }
            }
        },
    );
}
