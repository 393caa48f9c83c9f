//! Bounds the staleness of gradients without dropping one.
//!
//! A gradient's staleness is the number of updates between the weights that it was computed on and its own. Each batch
//! under way therefore has a deadline, and neither a new batch nor an update is let in unless all deadlines can still
//! be met.

/// Decides when a batch may begin and when its gradient may be applied, under `max_staleness`.
pub struct StalenessBound {
    most: Option<usize>,
    /// The updates that have been let in.
    updates: usize,
    /// For each batch under way, the updates that its weights had. Oldest first.
    versions: Vec<usize>,
}

impl StalenessBound {
    pub fn new(most: Option<usize>, updates: usize) -> Self {
        Self { most, updates, versions: Vec::new() }
    }

    /// Takes the new state if its batches can all be in time, oldest first.
    fn change_to(&mut self, updates: usize, versions: Vec<usize>) -> bool {
        let is_in_time =
            |(turn, version): (usize, &usize)| self.most.is_none_or(|most| updates + turn - version <= most);
        let is_possible = versions.iter().enumerate().all(is_in_time);
        if is_possible {
            (self.updates, self.versions) = (updates, versions);
        }
        is_possible
    }

    /// Whether a batch may begin on weights of this `version`. If so, it is under way.
    pub fn begins(&mut self, version: usize) -> bool {
        let mut versions = self.versions.clone();
        versions.insert(versions.partition_point(|&other| other < version), version);
        self.change_to(self.updates, versions)
    }

    /// Whether the gradient of such a batch may be the next update. If so, it is.
    pub fn ends(&mut self, version: usize) -> bool {
        let mut versions = self.versions.clone();
        versions.remove(versions.partition_point(|&other| other < version));
        self.change_to(self.updates + 1, versions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Key;

    #[test]
    fn no_gradient_is_too_stale_and_the_oldest_never_waits() {
        for most in 0..6 {
            let (key, mut bound, mut reached) = (Key::new(most as u64, "lag"), StalenessBound::new(Some(most), 0), 0);
            let mut workers = [None; 4];
            for turn in 0..2000 {
                let (worker, now) = (key.below(turn, 4), bound.updates);
                match workers[worker] {
                    None => workers[worker] = bound.begins(now).then_some(now),
                    Some(version) if bound.ends(version) => {
                        (workers[worker], reached) = (None, reached.max(now - version))
                    }
                    Some(version) => assert!(workers.iter().flatten().any(|&other| other < version)),
                }
            }
            assert!(reached == most && bound.updates > 200, "{reached} of {most} in {} updates", bound.updates);
        }
    }
}
