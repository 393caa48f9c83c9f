//! Successive halving: which trials go on from a rung.

/// The epochs after which rung `number`, from 0, is judged.
pub fn rung(min_epochs: usize, factor: usize, number: usize) -> usize {
    min_epochs.saturating_mul(factor.saturating_pow(number as u32))
}

/// Whether `scores[own]` is among the best one in `factor`, of which there is at least one. Ties go to the earlier, and
/// `None` never goes on.
pub fn goes_on(scores: &[Option<f64>], own: usize, factor: usize) -> bool {
    let is_ahead =
        |&(other, score): &(usize, &Option<f64>)| *score > scores[own] || (*score == scores[own] && other < own);
    scores[own].is_some() && scores.iter().enumerate().filter(is_ahead).count() < (scores.len() / factor).max(1)
}
