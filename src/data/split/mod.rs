//! The train, validation and test splits: what one holds, and how they are drawn.

pub mod assignment;
pub mod copies;
pub mod counts;
pub mod groups;
pub mod holdout;
pub mod samples;
pub mod windows;

use std::sync::Arc;

use super::fingerprints::TrainedOn;
use super::formats::Labels;
use super::transform::{self, Follower, Image, Picture};
use crate::random::Key;
use crate::record::TargetScaling;
use crate::spec::{Digest, Transform};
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

    /// Counts the samples, pixels or tokens of each of the first `classes`.
    pub fn class_counts(&self, head: Option<&str>, classes: usize) -> Vec<usize> {
        self.class_counts_after(head, classes, &[])
    }

    /// Like [`Self::class_counts`], after some `more` steps than the dataset's `transform`.
    pub fn class_counts_after(&self, head: Option<&str>, classes: usize, more: &[Transform]) -> Vec<usize> {
        counts::class_counts(self.labels(head), &self.members, classes, &[self.source.steps(), more].concat())
    }

    /// Returns the rows that the split's windows have, if it is made of windows.
    pub fn rows_of_windows(&self) -> Option<Self> {
        self.source.windows().map(|(rows, window)| Self::new(Arc::clone(rows), windows::rows_of(&self.members, window)))
    }

    /// Returns the labels of so many rows before a window's target.
    pub fn numbers_before(&self, head: Option<&str>, position: usize, rows: usize) -> &[f64] {
        let (Labels::Numbers { width, values }, row) = (self.labels(head), self.member(position) as usize) else {
            return &[];
        };
        &values[(row - rows) * width..row * width]
    }

    /// Returns a sample's labels after the dataset's `transform`, if each pixel or token has one. They are one more
    /// than their classes, and 0 where they are ignored.
    pub fn mask(&self, head: Option<&str>, position: usize) -> Option<Picture> {
        let (Labels::Dense(grids), member) = (self.labels(head), self.member(position) as usize) else { return None };
        let ([height, width], mut values) = (grids.size(member), Vec::new());
        grids
            .runs(member)
            .for_each(|(label, len)| values.resize(values.len() + len, label.map_or(0.0, |label| label as f32 + 1.0)));
        Some(self.transformed(Picture::Floats(Image { height, width, channels: 1, values }), Follower::Mask))
    }

    /// Returns a target that is an image, after the dataset's `transform`. An error is a whole sentence.
    pub fn target_image(&self, head: Option<&str>, position: usize) -> Option<Result<(Picture, Follower), String>> {
        let Labels::Images(images) = self.labels(head) else { return None };
        let follower = Follower::Image { scale: images.scale };
        Some(
            (images.read)(self.member(position) as usize)
                .map(|picture| (self.transformed(picture, follower), follower)),
        )
    }

    fn transformed(&self, target: Picture, follower: Follower) -> Picture {
        self.source
            .steps()
            .iter()
            .fold(target, |target, &step| transform::follow(target, step, Key::new(0, ""), follower))
    }

    /// Returns a sample's targets. Only a regression has any.
    pub fn numbers(&self, head: Option<&str>, position: usize) -> &[f64] {
        let Labels::Numbers { width, values } = self.labels(head) else { return &[] };
        let steps = self.source.windows().map_or(1, |(_, window)| window.steps);
        &values[self.member(position) as usize * width..][..width * steps]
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

    /// Returns a sample's class. With a `count` of one for each token, the next tokens come before it. A text may be
    /// taken from `shift` tokens later.
    pub fn classes(&self, head: Option<&str>, position: usize, shift: usize, count: usize) -> Vec<u32> {
        let Labels::Classes(classes) = self.labels(head) else { unreachable!("the task has one class for a sample") };
        let (member, context) = (self.member(position) as usize, self.source.shape.elements());
        if shift == 0 && count == 1 {
            return vec![classes[member]];
        }
        let mut ids = vec![0.0; context + usize::from(shift > 0)];
        self.source.write_shifted(member, shift, &mut ids);
        ids.extend((shift == 0).then_some(classes[member] as f32));
        ids[ids.len() - count..].iter().map(|&id| id as u32).collect()
    }

    pub fn trained_on(&self) -> TrainedOn {
        let rows = self.rows_of_windows();
        TrainedOn::new(&self.source.fingerprints, &rows.as_ref().unwrap_or(self).members)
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
        assert_eq!([0, 1].map(|position| split.classes(None, position, 0, 3)), [[2, 3, 4], [6, 7, 8]]);
        assert_eq!([0, 1].map(|position| split.classes(None, position, 0, 1)), [[4], [8]]);
        assert_eq!([3, 1].map(|count| split.classes(None, 0, 2, count)), [vec![5, 6, 7], vec![7]]);
    }
}
