//! The train, validation and test splits: what one holds, and how they are drawn.

pub mod assignment;
pub mod copies;
pub mod groups;
pub mod holdout;
pub mod samples;

use std::sync::Arc;

use super::fingerprints::TrainedOn;
use super::formats::Labels;
use super::transform::Picture;
use crate::random::Key;
use crate::record::TargetScaling;
use crate::spec::Digest;
use samples::Samples;

/// A split is some samples of a source, like PyTorch's `Subset`. A sample's position is its place among these.
#[derive(Clone)]
pub struct Split {
    source: Arc<Samples>,
    /// The members are in the source's order, or in that of the dataset's `time`.
    members: Vec<u32>,
}

impl Split {
    pub fn new(source: Arc<Samples>, members: Vec<u32>) -> Self {
        Self { source, members }
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Returns the positions as an epoch takes them: shuffled by a seed, or else as they are.
    pub fn order(&self, seed: Option<u64>, epoch: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.len()).collect();
        seed.inspect(|&seed| Key::new(seed, "order").with(epoch as u64).shuffle(&mut order));
        order
    }

    pub fn source(&self) -> &Samples {
        &self.source
    }

    /// Returns a sample's index in the source.
    pub fn member(&self, position: usize) -> u32 {
        self.members[position]
    }

    fn labels(&self, head: Option<&str>) -> &Labels {
        self.source.labels.get(head).expect("the heads were matched with the targets")
    }

    /// Counts the samples of each of the first `classes`. A regression has none.
    pub fn class_counts(&self, head: Option<&str>, classes: usize) -> Vec<usize> {
        let mut counts = vec![0; classes];
        if let Labels::Classes(labels) = self.labels(head) {
            self.members.iter().for_each(|&member| counts[labels[member as usize] as usize] += 1);
        }
        counts
    }

    /// Returns a sample's targets. Only a regression has any.
    pub fn numbers(&self, head: Option<&str>, position: usize) -> &[f64] {
        let Labels::Numbers { width, values } = self.labels(head) else { return &[] };
        &values[self.member(position) as usize * width..][..*width]
    }

    /// Computes the mean and the deviation of each target of a regression. A constant target is divided by 1.
    pub fn target_scaling(&self, head: Option<&str>) -> TargetScaling {
        let moments = |(column, &pivot): (usize, &f64)| {
            let offsets = || (0..self.len()).map(|position| self.numbers(head, position)[column] - pivot);
            let mean = offsets().sum::<f64>() / self.len() as f64;
            let std = (offsets().map(|offset| (offset - mean).powi(2)).sum::<f64>() / self.len() as f64).sqrt();
            (pivot + mean, if std.is_normal() { std } else { 1.0 })
        };
        let (mean, std) = self.numbers(head, 0).iter().enumerate().map(moments).unzip();
        TargetScaling { head: head.map(String::from), mean, std }
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&(self.source.digest, Digest::of_bytes(bytemuck::cast_slice(&self.members))))
    }

    pub fn size(&self, position: usize) -> [usize; 2] {
        self.source.size(self.member(position) as usize)
    }

    pub fn picture(&self, position: usize) -> Result<Picture, String> {
        self.source.picture(self.member(position) as usize)
    }

    /// Writes class ids. With room for one at each token, they are the next tokens, and the sample's own label is last.
    pub fn write_labels(&self, head: Option<&str>, positions: &[usize], to: &mut [f32]) {
        let Labels::Classes(classes) = self.labels(head) else { unreachable!("a regression has numbers") };
        for (&position, to) in positions.iter().zip(to.chunks_exact_mut(to.len() / positions.len())) {
            if to.len() > 1 && self.source.is_plain() {
                self.source.write(self.member(position) as usize, to);
                to.rotate_left(1);
            }
            to[to.len() - 1] = classes[self.member(position) as usize] as f32;
        }
    }

    pub fn trained_on(&self) -> TrainedOn {
        TrainedOn::new(&self.source.fingerprints, &self.members)
    }

    /// Leaves out the samples that any of these `records` has, and returns how many those are.
    pub fn leave_out(&mut self, records: &[Arc<TrainedOn>]) -> usize {
        self.source.fingerprints.leave_out(&mut self.members, records)
    }

    /// Leaves out and counts the samples whose group a record has. `groups` has a key for each sample of the source.
    pub fn leave_out_groups(&mut self, groups: &[u64], records: &[Arc<TrainedOn>]) -> usize {
        let before = self.members.len();
        self.members.retain(|&member| !records.iter().any(|record| record.has_group(groups[member as usize])));
        before - self.members.len()
    }

    pub fn groups(&self) -> Option<Digest> {
        let groups = &self.source.fingerprints.groups;
        (!groups.is_empty())
            .then(|| Digest::of(&Vec::from_iter(self.members.iter().map(|&member| groups[member as usize]))))
    }

    pub fn truncate(&mut self, count: usize) {
        self.members.truncate(count);
    }
}

#[cfg(test)]
mod tests {
    use super::samples::SampleStorage;
    use super::*;
    use crate::data::formats::{LoadedValues, Values};
    use crate::spec::{PerHead, Shape};

    #[test]
    fn each_tokens_label_is_the_token_after_it() {
        let ids =
            SampleStorage::Array(LoadedValues::new(Values::Floats(vec![1.0, 2.0, 3.0, 5.0, 6.0, 7.0])), Vec::new());
        let labels = PerHead::All(Labels::Classes(vec![4, 8]));
        let samples = Samples::new(Shape::Tokens { count: 3, vocabulary: 9 }, ids, labels, Default::default());
        let split = Split::new(Arc::new(samples), vec![0, 1]);
        let (mut each, mut one) = ([0.0; 6], [0.0; 2]);
        split.write_labels(None, &[1, 0], &mut each);
        split.write_labels(None, &[1, 0], &mut one);
        assert_eq!((each, one), ([6.0, 7.0, 8.0, 2.0, 3.0, 4.0], [8.0, 4.0]));
    }
}
