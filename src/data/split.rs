//! Splits: some of a source's samples, and how they are drawn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::normalize::Normalizer;
use super::samples::{Labels, Samples};
use crate::random::Key;
use crate::record::{Digest, Scaling};
use crate::spec::Shape;

pub struct Split {
    source: Arc<Samples>,
    /// In the source's order.
    members: Vec<u32>,
}

impl Split {
    pub(super) fn whole(source: Arc<Samples>) -> Self {
        Self { members: (0..source.labels.first().len() as u32).collect(), source }
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn shape(&self) -> Shape {
        self.source().shape
    }

    pub fn source(&self) -> &Samples {
        &self.source
    }

    /// A sample's number in the source.
    pub fn member(&self, position: usize) -> u32 {
        self.members[position]
    }

    fn labels(&self, head: Option<&str>) -> &Labels {
        self.source.labels.get(head).expect("the heads were matched with the targets")
    }

    /// The labels that occur. A regression has none.
    pub fn classes(&self, head: Option<&str>) -> BTreeSet<u32> {
        let Labels::Classes(classes) = self.labels(head) else { return BTreeSet::new() };
        self.members.iter().map(|&member| classes[member as usize]).collect()
    }

    /// A sample's targets. Only a regression has any.
    pub fn numbers(&self, head: Option<&str>, position: usize) -> &[f64] {
        let Labels::Numbers { width, values } = self.labels(head) else { return &[] };
        &values[self.members[position] as usize * width..][..*width]
    }

    /// What standardises each target of a regression. A constant one is divided by 1.
    pub fn target_scaling(&self, head: Option<&str>) -> Scaling {
        let moments = |(column, &pivot): (usize, &f64)| {
            let offsets = || (0..self.len()).map(|position| self.numbers(head, position)[column] - pivot);
            let mean = offsets().sum::<f64>() / self.len() as f64;
            let std = (offsets().map(|offset| (offset - mean).powi(2)).sum::<f64>() / self.len() as f64).sqrt();
            (pivot + mean, if std.is_normal() { std } else { 1.0 })
        };
        let (mean, std) = self.numbers(head, 0).iter().enumerate().map(moments).unzip();
        Scaling { head: head.map(String::from), mean, std }
    }

    pub(super) fn digest(&self) -> Digest {
        Digest::of(&(self.source.digest, Digest::of_bytes(bytemuck::cast_slice(&self.members))))
    }

    #[inline(always)]
    pub(super) fn write_raw(&self, position: usize, to: &mut [f32]) {
        self.source.write(self.member(position) as usize, to);
    }

    /// It is inlined, so that it gets the caller's instruction set.
    #[inline(always)]
    pub fn write_samples(&self, positions: &[usize], normalizer: &Normalizer, to: &mut [f32]) {
        for (&position, to) in positions.iter().zip(to.chunks_exact_mut(self.shape().elements())) {
            self.write_raw(position, to);
            normalizer.apply(to);
        }
    }

    /// With room for one label for each token, these are the tokens that follow; a sample's own label follows its last.
    pub fn write_labels(&self, head: Option<&str>, positions: &[usize], to: &mut [f32]) {
        let Labels::Classes(classes) = self.labels(head) else { unreachable!("a regression has numbers") };
        for (&position, to) in positions.iter().zip(to.chunks_exact_mut(to.len() / positions.len())) {
            if to.len() > 1 {
                self.write_raw(position, to);
                to.rotate_left(1);
            }
            to[to.len() - 1] = classes[self.members[position] as usize] as f32;
        }
    }

    pub fn truncate(&mut self, count: usize) {
        self.members.truncate(count);
    }

    /// Moves `count` samples to a new split, from each class in proportion. The largest remainders settle the rounding.
    /// Of several targets, the first that has classes counts.
    pub(super) fn draw(&mut self, count: usize, key: Key) -> Split {
        let mut classes: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
        let labels = self
            .source
            .labels
            .values()
            .find_map(|labels| if let Labels::Classes(labels) = labels { Some(labels) } else { None });
        for &member in &self.members {
            classes.entry(labels.map_or(0, |labels| labels[member as usize])).or_default().push(member);
        }
        let total = self.len();
        let mut classes: Vec<_> = classes.into_values().collect();
        key.with_text("ties").shuffle(&mut classes);
        classes.sort_by_key(|members| std::cmp::Reverse(members.len() * count % total));
        let rounded_up = count - classes.iter().map(|members| members.len() * count / total).sum::<usize>();

        let mut drawn = Vec::with_capacity(count);
        for (rank, mut members) in classes.into_iter().enumerate() {
            members.sort_by_cached_key(|&member| key.bits(member.into()));
            drawn.extend(&members[..members.len() * count / total + usize::from(rank < rounded_up)]);
        }
        drawn.sort_unstable();
        self.members.retain(|member| drawn.binary_search(member).is_err());
        Split { source: Arc::clone(&self.source), members: drawn }
    }
}

#[cfg(test)]
mod tests {
    use super::super::samples::Values;
    use super::*;
    use crate::spec::PerHead;

    fn split(labels: Vec<u32>) -> Split {
        Split::whole(Arc::new(Samples::new(
            Shape::Vector(1),
            Values::Bytes(vec![0; labels.len()]),
            PerHead::All(Labels::Classes(labels)),
        )))
    }

    #[test]
    fn a_draw_is_a_partition_with_each_class_in_proportion() {
        for case in 0..200 {
            let key = Key::new(case, "test");
            let total = 1 + key.below(0, 300);
            let labels: Vec<_> = (0..total).map(|index| key.with(1).below(index as u64, 50).isqrt() as u32).collect();
            let count = key.below(2, total + 1);
            let mut rest = split(labels.clone());
            let drawn = rest.draw(count, key);

            let mut all = [drawn.members.clone(), rest.members].concat();
            all.sort_unstable();
            assert!(drawn.len() == count && all.into_iter().eq(0..total as u32));
            for class in 0..8 {
                let share = labels.iter().filter(|&&label| label == class).count() as f64 * count as f64 / total as f64;
                let got = drawn.members.iter().filter(|&&member| labels[member as usize] == class).count();
                assert!(
                    (got as f64 - share).abs() < 1.0,
                    "case {case}: {got} of class {class}, for a share of {share}"
                );
            }
        }
    }

    #[test]
    fn each_tokens_label_is_the_token_after_it() {
        let ids = Values::Floats(vec![1.0, 2.0, 3.0, 5.0, 6.0, 7.0]);
        let split = Split::whole(Arc::new(Samples::new(
            Shape::Tokens { count: 3, vocabulary: 9 },
            ids,
            PerHead::All(Labels::Classes(vec![4, 8])),
        )));
        let (mut each, mut one) = ([0.0; 6], [0.0; 2]);
        split.write_labels(None, &[1, 0], &mut each);
        split.write_labels(None, &[1, 0], &mut one);
        assert_eq!((each, one), ([6.0, 7.0, 8.0, 2.0, 3.0, 4.0], [8.0, 4.0]));
    }

    #[test]
    fn the_key_decides_a_draw() {
        let draw = |seed| split((0..100).map(|index| index % 4).collect()).draw(20, Key::new(seed, "test")).members;
        assert_eq!(draw(1), draw(1));
        assert_ne!(draw(1), draw(2));
    }
}
