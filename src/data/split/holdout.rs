//! Stratified, grouped and time-ordered holdouts and k-folds. They follow from `split_seed`, the labels and the ties.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::data::formats::Labels;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::random::Key;
use crate::spec::{DataSource, Dataset, Holdout, Located, PerHead};

/// Counts the samples to hold out. A fraction is of the whole training source, and a fold of what is `left` of it.
fn size(holdout: &Holdout, total: usize, left: usize) -> usize {
    match *holdout {
        Holdout::Source(_) => 0,
        Holdout::Fraction(fraction) => (fraction * total as f64).round() as usize,
        Holdout::Fold { folds, .. } if folds > left => 0,
        Holdout::Fold { folds, fold } => left / folds + usize::from(fold < left % folds),
    }
}

/// Returns the size of the training split, where its source has `total` samples.
pub fn train_count(dataset: &Dataset, total: usize) -> Result<usize> {
    let mut left = total;
    for (name, holdout) in [("test", &dataset.test), ("val", &dataset.val)] {
        let Some(Located { value, span }) = holdout else { continue };
        let written = match *value {
            Holdout::Source(_) => continue,
            Holdout::Fraction(fraction) => fraction.to_string(),
            Holdout::Fold { folds, fold } => format!("kfold({folds}, {fold})"),
        };
        let count = size(value, total, left);
        if count == 0 || count >= left {
            let message =
                format!("`{name} = {written}` leaves no samples for `{}`", if count == 0 { name } else { "train" });
            return Err(Diagnostic::error(Code::EmptySplit, message)
                .label(span, format!("this takes {count} of {left}"))
                .help(format!("`{name} = none` holds none out")));
        }
        left -= count;
    }
    Ok(left.min(dataset.limit.unwrap_or(left)))
}

/// Members are some samples of a source, by their indices in it and in its order.
pub struct Members<'a> {
    pub all: Vec<u32>,
    /// Splits are stratified by the first target that has classes.
    classes: Option<&'a [u32]>,
    source: &'a DataSource,
}

impl<'a> Members<'a> {
    pub fn whole(source: &'a DataSource, labels: &'a PerHead<Labels>) -> Self {
        let classes = labels
            .values()
            .find_map(|labels| if let Labels::Classes(classes) = labels { Some(&classes[..]) } else { None });
        Self { all: (0..labels.first().len() as u32).collect(), classes, source }
    }

    /// Moves samples out of the training source, which had `total` of them. [`train_count`] must have succeeded.
    pub fn hold_out(&mut self, holdout: &Holdout, total: usize, key: Key) -> Self {
        let (left, count) = (self.all.len(), size(holdout, total, self.all.len()));
        // Neighbouring runs of a text are alike, so they stay together.
        let is_text = self.source.is_running_text();
        let taken = match *holdout {
            Holdout::Fold { folds, fold } if is_text => {
                self.all[fold * (left / folds) + fold.min(left % folds)..][..count].to_vec()
            }
            Holdout::Fold { folds, fold } => {
                self.by_class(key).concat().into_iter().skip(fold).step_by(folds).collect()
            }
            _ if is_text => self.all[left - count..].to_vec(),
            _ => self.draw(count, key),
        };
        self.take(taken)
    }

    /// Holds out whole units. `units` has one number for the samples that belong together. A side may end up empty.
    pub fn hold_out_units(&mut self, holdout: &Holdout, total: usize, units: &[u32], key: Key) -> Self {
        let classes = self.units_by_class(units, key);
        let taken = match *holdout {
            Holdout::Fold { folds, fold } => fold_of_units(&classes, folds, fold),
            _ => draw_units(&classes, size(holdout, total, self.all.len())),
        };
        self.take(taken)
    }

    /// Holds out the latest members, which are in the order of their `times`. No time is on two sides. `kfold` cuts one
    /// more block than there are folds: a fold is held out, those before it stay, and those after it are not used.
    pub fn hold_out_latest(&mut self, holdout: &Holdout, total: usize, times: &[f64]) -> Self {
        let left = self.all.len();
        let bounds = match *holdout {
            Holdout::Fold { folds, fold } => [fold, fold + 1].map(|fold| left - (folds - fold) * (left / (folds + 1))),
            _ => [left - size(holdout, total, left), left],
        };
        let time = |&member: &u32| times[member as usize];
        let [start, end] = bounds.map(|at| match self.all.get(at).map(time) {
            Some(first) => self.all.partition_point(|member| time(member) < first),
            None => left,
        });
        let taken = self.all[start..end].to_vec();
        self.all.truncate(start);
        Self { all: taken, ..*self }
    }

    pub fn limited(mut self, limit: Option<usize>, key: Key) -> Vec<u32> {
        match (limit.filter(|&limit| limit < self.all.len()), self.source) {
            (None, _) => self.all,
            (
                Some(limit),
                DataSource::Idx { .. } | DataSource::Cifar { .. } | DataSource::Text { .. } | DataSource::Tokens { .. },
            ) => self.all[..limit].to_vec(),
            (Some(limit), _) => {
                let mut drawn = self.draw(limit, key);
                drawn.sort_unstable();
                self.all.retain(|member| drawn.binary_search(member).is_ok());
                self.all
            }
        }
    }

    fn take(&mut self, mut taken: Vec<u32>) -> Self {
        taken.sort_unstable();
        let span = taken.first().copied().unwrap_or(0)..=taken.last().copied().unwrap_or(0);
        self.all.retain(|member| !span.contains(member) || taken.binary_search(member).is_err());
        Self { all: taken, ..*self }
    }

    /// Returns the members of each class. Both the classes and their members are shuffled.
    fn by_class(&self, key: Key) -> Vec<Vec<u32>> {
        let mut classes: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
        for &member in &self.all {
            classes.entry(self.classes.map_or(0, |labels| labels[member as usize])).or_default().push(member);
        }
        let mut classes: Vec<_> = classes.into_values().collect();
        key.with_text("ties").shuffle(&mut classes);
        classes.iter_mut().for_each(|members| members.sort_by_cached_key(|&member| key.bits(member.into())));
        classes
    }

    /// Returns the shuffled units of each class. A unit is of the class that most of its members have.
    fn units_by_class(&self, units: &[u32], key: Key) -> Vec<Units> {
        let class = |member: u32| self.classes.map_or(0, |labels| labels[member as usize]);
        let ranked = |&member: &u32| (key.bits(units[member as usize].into()), class(member), member);
        let mut members = Vec::from_iter(self.all.iter().map(ranked));
        members.sort_unstable_by_key(|&(rank, ..)| rank);
        let mut classes: BTreeMap<u32, Units> = BTreeMap::new();
        for unit in members.chunk_by_mut(|a, b| a.0 == b.0) {
            unit.sort_unstable();
            let most = unit.chunk_by(|a, b| a.1 == b.1).max_by_key(|same| same.len()).unwrap_or(unit);
            let own = classes.entry(most[0].1).or_default();
            own.members.extend(unit.iter().map(|&(.., member)| member));
            own.sizes.push(unit.len() as u32);
        }
        let mut classes: Vec<_> = classes.into_values().collect();
        key.with_text("ties").shuffle(&mut classes);
        classes
    }

    /// Draws from each class in proportion. The largest remainders settle the rounding.
    fn draw(&self, count: usize, key: Key) -> Vec<u32> {
        let (total, mut classes) = (self.all.len(), self.by_class(key));
        classes.sort_by_key(|members| Reverse(members.len() * count % total));
        let rounded_up = count - classes.iter().map(|members| members.len() * count / total).sum::<usize>();
        let share = |(rank, members): (usize, &Vec<u32>)| {
            members[..members.len() * count / total + usize::from(rank < rounded_up)].to_vec()
        };
        classes.iter().enumerate().flat_map(share).collect()
    }
}

/// A unit is some members that belong together. This holds several, one after another.
#[derive(Default)]
struct Units {
    members: Vec<u32>,
    sizes: Vec<u32>,
}

impl Units {
    fn iter(&self) -> impl Iterator<Item = &[u32]> {
        let mut rest = &self.members[..];
        self.sizes.iter().filter_map(move |&size| rest.split_off(..size as usize))
    }
}

/// Draws about `count` members, stratified by class. A unit is taken if that brings the sum nearer to what is due.
fn draw_units(classes: &[Units], count: usize) -> Vec<u32> {
    let share = count as f64 / classes.iter().map(|units| units.members.len()).sum::<usize>() as f64;
    let (mut taken, mut due) = (Vec::new(), 0.0);
    for units in classes {
        due += share * units.members.len() as f64;
        for unit in units.iter() {
            if taken.len() as f64 + unit.len() as f64 / 2.0 < due {
                taken.extend(unit);
            }
        }
    }
    if taken.is_empty() {
        taken.extend(classes.iter().flat_map(Units::iter).min_by_key(|unit| unit.len()).into_iter().flatten());
    }
    taken
}

/// Deals out the units, largest first. Each goes to the fold with the fewest of its class, and then the fewest in all.
fn fold_of_units(classes: &[Units], folds: usize, fold: usize) -> Vec<u32> {
    let (mut sizes, mut taken) = (vec![0; folds], Vec::new());
    for units in classes {
        let mut units = Vec::from_iter(units.iter());
        units.sort_by_key(|unit| Reverse(unit.len()));
        let mut emptiest = BinaryHeap::from_iter(sizes.iter().enumerate().map(|(own, &size)| Reverse((0, size, own))));
        for unit in units {
            let Some(Reverse((of_class, _, chosen))) = emptiest.pop() else { break };
            sizes[chosen] += unit.len();
            emptiest.push(Reverse((of_class + unit.len(), sizes[chosen], chosen)));
            if chosen == fold {
                taken.extend(unit);
            }
        }
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &DataSource = &DataSource::Shapes { count: 0, size: 0, seed: 0 };

    /// Returns what is held out, and what is left.
    fn hold_out(labels: &[u32], holdout: &Holdout, key: Key) -> [Vec<u32>; 2] {
        let classes = PerHead::All(Labels::Classes(labels.to_vec()));
        let mut rest = Members::whole(SOURCE, &classes);
        [rest.hold_out(holdout, labels.len(), key).all, rest.all]
    }

    #[test]
    fn fractions_and_folds_are_partitions_with_each_class_in_proportion() {
        for case in 0..200 {
            let key = Key::new(case, "test");
            let total = 5 + key.below(0, 300);
            let labels: Vec<_> = (0..total).map(|index| key.with(1).below(index as u64, 50).isqrt() as u32).collect();
            let fraction = key.below(2, total + 1) as f64 / total as f64;
            let folds: Vec<_> =
                (0..5).map(|fold| hold_out(&labels, &Holdout::Fold { folds: 5, fold }, key)[0].clone()).collect();
            let parts = hold_out(&labels, &Holdout::Fraction(fraction), key);
            assert_eq!(parts[0].len() as f64, (fraction * total as f64).round());

            for mut all in [parts.concat(), folds.concat()] {
                all.sort_unstable();
                assert!(all.into_iter().eq(0..total as u32));
            }
            for (drawn, share) in folds.iter().map(|fold| (fold, 0.2)).chain([(&parts[0], fraction)]) {
                for class in 0..8 {
                    let due = labels.iter().filter(|&&label| label == class).count() as f64 * share;
                    let got = drawn.iter().filter(|&&member| labels[member as usize] == class).count();
                    assert!(
                        (got as f64 - due).abs() < 1.0,
                        "case {case}: {got} of class {class}, for a share of {due}"
                    );
                }
            }
        }
    }

    #[test]
    fn folds_of_units_are_a_partition_that_cuts_no_unit() {
        for case in 0..200 {
            let key = Key::new(case, "test");
            let total = 50 + key.below(0, 300);
            let units = Vec::from_iter((0..total as u64).map(|index| key.with(1).below(index, total / 3) as u32));
            let classes = PerHead::All(Labels::Classes(units.iter().map(|unit| unit % 3).collect()));
            let held_out = |holdout| Members::whole(SOURCE, &classes).hold_out_units(&holdout, total, &units, key).all;
            let folds = Vec::from_iter((0..4).map(|fold| held_out(Holdout::Fold { folds: 4, fold })));
            let mut all = folds.concat();
            all.sort_unstable();
            assert!(all.into_iter().eq(0..total as u32));

            let largest = (0..total as u32).map(|unit| units.iter().filter(|&&own| own == unit).count()).max().unwrap();
            for part in folds.into_iter().chain([held_out(Holdout::Fraction(0.25))]) {
                let has_unit = |unit: u32| part.iter().any(|&member| units[member as usize] == unit);
                assert_eq!(units.iter().filter(|&&unit| has_unit(unit)).count(), part.len(), "case {case}");
                assert!(part.len().abs_diff(total / 4) <= 2 * largest, "case {case}: {} of {total}", part.len());
            }
        }
    }

    #[test]
    fn folds_in_time_are_those_of_scikit_learn() {
        // These are the documented example of `TimeSeriesSplit(n_splits=5)` on six samples, and the same on fourteen.
        for (total, fold, train, test) in [(6, 0, 1, 1..2), (6, 4, 5, 5..6), (14, 0, 4, 4..6), (14, 3, 10, 10..12)] {
            let (labels, times) =
                (PerHead::All(Labels::Classes(vec![0; total])), Vec::from_iter((0..total as u32).map(f64::from)));
            let mut rest = Members::whole(SOURCE, &labels);
            let taken = rest.hold_out_latest(&Holdout::Fold { folds: 5, fold }, total, &times);
            assert_eq!((rest.all, taken.all), (Vec::from_iter(0..train), Vec::from_iter(test)));
        }
    }

    #[test]
    fn the_key_decides_a_draw() {
        let labels: Vec<_> = (0..100).map(|index| index % 4).collect();
        let draw = |seed| hold_out(&labels, &Holdout::Fraction(0.2), Key::new(seed, "test"));
        assert_eq!(draw(1), draw(1));
        assert_ne!(draw(1), draw(2));
    }
}
