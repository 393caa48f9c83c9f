//! Assigns samples to splits without leakage: nothing that is evaluated has a copy or a group member in training.

use std::rc::Rc;
use std::sync::Arc;

use petgraph::unionfind::UnionFind;

use super::copies::Copies;
use super::holdout::{self, Members};
use super::{groups, windows};
use crate::data::fingerprints::{self, Fingerprints, KeySet, Repeats, TrainedOn};
use crate::data::formats::{Contents, Labels, draws_from_train};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, Span, plural};
use crate::random::Key;
use crate::spec::{Dataset, Holdout, Located, PerHead, SPLITS};

/// The held-out splits are drawn in this order, by their places in [`SPLITS`].
const HELD_OUT: [usize; 2] = [2, 1];
const INDEPENDENT: &str = "if equal samples are separate observations, give the dataset `duplicates = independent`";

/// An opened source has been read, and has its labels encoded.
pub struct OpenedSource {
    pub contents: Rc<Contents>,
    pub labels: PerHead<Labels>,
}

/// An assignment says which samples `train`, `val` and `test` have.
#[derive(Default)]
pub struct SplitAssignment {
    /// Each split that exists has indices into its own source, or else into that of `train`.
    pub members: [Option<Vec<u32>>; 3],
    pub remarks: Vec<Diagnostic>,
}

struct Splitter<'a> {
    dataset: &'a Dataset,
    sources: &'a [Option<OpenedSource>; 3],
    train: Members<'a>,
    remarks: Vec<Diagnostic>,
}

/// Makes the error for samples that repeat by chance, in a dataset that does not say what they are.
pub fn by_chance(distinct: usize, all: usize, span: &Span) -> Diagnostic {
    let all = plural(all, "sample");
    let message = format!("only {distinct} of {all} differ, so equal ones may be copies, or may have come by chance");
    Diagnostic::error(Code::Leak, message).at(span).note("copies on both sides of a split would make the metrics too good").help(
        "give the dataset `duplicates = together` to keep them on one side, or `duplicates = independent` if they are separate observations",
    )
}

impl SplitAssignment {
    /// Draws the splits. Without `copies`, or where images were only glanced at, they have about the right sizes and no
    /// more. `seen` are the records of the dataset's field of that name.
    pub fn new(
        dataset: &Dataset,
        sources: &[Option<OpenedSource>; 3],
        copies: Option<&Copies>,
        seen: &[Arc<TrainedOn>],
    ) -> Result<Self> {
        let source = sources[0].as_ref().expect("the training source is always opened");
        let mut splitter =
            Splitter { dataset, sources, train: Members::whole(&dataset.train, &source.labels), remarks: Vec::new() };
        let is_evaluated = dataset.val.is_some() || dataset.test.is_some();
        match copies.map(|copies| copies.repeats).filter(|_| is_evaluated && dataset.duplicates.is_none()) {
            Some(Repeats::ByChance { distinct }) => {
                return Err(by_chance(distinct, source.contents.len(), &dataset.train.span));
            }
            Some(Repeats::Separate) if !dataset.train.is_synthetic() => {
                splitter.note(
                    "equal samples count as separate observations, because a sample holds too little to be told by it",
                );
            }
            _ => {}
        }

        let fingerprints = |index: usize| copies?.of_sources[index].as_ref();
        let of_copies = [0, 1, 2].map(|index| fingerprints(index).filter(|own| !own.are_separate));
        let of_groups = splitter.groups()?;
        splitter.leave_out_shared(of_copies, Tie::Copy)?;
        splitter.leave_out_shared(of_groups.each_ref().map(Option::as_ref), Tie::Group)?;
        let mut held_out = splitter.hold_out(of_copies[0], of_groups[0].as_ref())?;
        if let Some(val) = &mut held_out[1] {
            splitter.keep_test_out_of(val, of_copies, Tie::Copy)?;
            splitter.keep_test_out_of(val, of_groups.each_ref().map(Option::as_ref), Tie::Group)?;
        }

        if let Some(Located { value: window, span }) = &dataset.window {
            let [_, val, test] = held_out.each_mut();
            for (index, members) in [Some(&mut splitter.train), val.as_mut(), test.as_mut()].into_iter().enumerate() {
                let Some(members) = members else { continue };
                let stretches = &sources[index].as_ref().unwrap_or(source).contents.stretches;
                let rows = plural(members.all.len(), "row");
                windows::keep_windows(&mut members.all, stretches, *window, index == 0);
                if members.all.is_empty() {
                    let message = format!("no window with its target fits the {rows} of `{}`", SPLITS[index]);
                    return Err(Diagnostic::error(Code::EmptySplit, message)
                        .at(span)
                        .help("take a shorter one, or other splits"));
                }
            }
        }
        for (index, members) in held_out.iter_mut().enumerate() {
            let Some(members) = members else { continue };
            if let Some(own) = fingerprints(if sources[index].is_some() { index } else { 0 }) {
                let count = own.leave_out(&mut members.all, seen);
                splitter.report_seen(index, count, members.all.len())?;
            }
        }
        let limited = |members: Members| members.limited(dataset.limit, key(dataset, "limit"));
        let [_, val, test] = held_out.map(|members| members.map(limited));
        Ok(Self { members: [Some(limited(splitter.train)), val, test], remarks: splitter.remarks })
    }
}

fn key(dataset: &Dataset, purpose: &str) -> Key {
    Key::new(dataset.split_seed, "split").with_text(purpose)
}

/// A tie is the reason why two samples belong on one side of a split.
#[derive(Clone, Copy, PartialEq)]
enum Tie {
    Copy,
    Group,
}

impl Tie {
    /// Names what two sources share of some samples, for a message.
    fn shared(self) -> &'static str {
        if self == Self::Copy { "them" } else { "their groups" }
    }

    /// Makes the error for the split `name`, `count` of whose samples are tied to the `other`.
    fn refuse(self, [count, all]: [usize; 2], name: &str, other: &str, instead: &str) -> Diagnostic {
        let (what, or) = match self {
            Self::Copy => (format!("also in `{other}`"), format!("; {INDEPENDENT}")),
            Self::Group => (format!("of a group that `{other}` has too"), String::new()),
        };
        let which = match count {
            _ if count == all => "every sample".into(),
            _ => format!("{count} of the {}", plural(all, "sample")),
        };
        let are = if count == all || count == 1 { "is" } else { "are" };
        Diagnostic::error(Code::Leak, format!("{which} of `{name}` {are} {what}"))
            .help(format!("hold out a part of `train` instead, with `{instead} = 0.2`{or}"))
    }
}

fn whole(source: &Fingerprints) -> KeySet {
    source.set_of(&Vec::from_iter(0..source.keys.len() as u32))
}

impl<'a> Splitter<'a> {
    fn note(&mut self, message: impl Into<String>) {
        self.remarks.push(Diagnostic::new(Severity::Note, Code::Leak, message).at(&self.dataset.train.span));
    }

    /// Returns the group keys of each source's samples. Beside `time`, a group only names a series.
    fn groups(&self) -> Result<[Option<Fingerprints>; 3]> {
        let mut all = [None, None, None];
        let Some(group) = &self.dataset.group else { return Ok(all) };
        for (own, source) in all.iter_mut().zip(self.sources) {
            if let Some(source) = source.as_ref().filter(|source| !source.contents.is_glanced_at()) {
                let keys = groups::groups(&source.contents, group)?.into();
                *own = self.dataset.time.is_none().then(|| Fingerprints::of_keys(keys));
            }
        }
        Ok(all)
    }

    /// Takes out of training what has a key of a held-out source.
    fn leave_out_shared(&mut self, keys: [Option<&Fingerprints>; 3], tie: Tie) -> Result<()> {
        let Some(of_train) = keys[0] else { return Ok(()) };
        for index in HELD_OUT {
            let (Some(own), Some(Located { span, .. })) = (keys[index], self.dataset.holdout(index)) else { continue };
            let (name, is_shared) = (SPLITS[index], of_train.found_in(&whole(own)));
            let shared = Vec::from_iter(self.train.all.extract_if(.., |member| is_shared[*member as usize]));
            if shared.is_empty() {
                continue;
            }
            let is_trained = own.found_in(&of_train.set_of(&shared));
            let (count, all) = (is_trained.iter().filter(|&&is| is).count(), is_trained.len());
            if 2 * count > all {
                let first = is_trained.iter().position(|&is| is).unwrap_or(0);
                let error = tie.refuse([count, all], name, "train", name);
                return Err(error.at(span).note(self.first_is(index, first)));
            } else if shared.len() > self.train.all.len() {
                let error = tie.refuse([shared.len(), shared.len() + self.train.all.len()], "train", name, name);
                return Err(error.at(span).note(self.first_is(0, shared[0] as usize)));
            }
            let (count, what) = (are(shared.len(), "sample"), tie.shared());
            self.note(format!("{count} left out of training, because `{name}` has {what} too"));
        }
        Ok(())
    }

    /// Drops from `val` what `test` has, since choosing trials is a kind of training. Only two sources can share any.
    fn keep_test_out_of(&mut self, val: &mut Members, keys: [Option<&Fingerprints>; 3], tie: Tie) -> Result<()> {
        let ([_, Some(of_val), Some(of_test)], Some(Located { span, .. })) = (keys, &self.dataset.val) else {
            return Ok(());
        };
        let (is_shared, all) = (of_val.found_in(&whole(of_test)), val.all.len());
        let shared = Vec::from_iter(val.all.extract_if(.., |member| is_shared[*member as usize]));
        if 2 * shared.len() > all {
            let error = tie.refuse([shared.len(), all], "val", "test", "val").at(span);
            return Err(error.note(self.first_is(1, shared[0] as usize)));
        } else if !shared.is_empty() {
            let (count, what) = (are(shared.len(), "sample"), tie.shared());
            self.note(format!("{count} left out of `val`, because `test` has {what} too"));
        }
        Ok(())
    }

    fn first_is(&self, source: usize, sample: usize) -> String {
        format!("the first is {}", self.sources[source].as_ref().expect("it has keys").contents.name(sample))
    }

    /// Gives each training sample a number that all samples tied to it share. Returns `None` if each stands alone.
    fn units(&mut self, copies: Option<&Fingerprints>, groups: Option<&Fingerprints>) -> Option<Vec<u32>> {
        // The runs of a text are held out in one block.
        let copies = copies.filter(|_| !self.dataset.train.is_running_text());
        let (mut units, mut is_any_joined) = (UnionFind::<u32>::new(copies.or(groups)?.keys.len()), false);
        for (own, tie) in [(copies, Tie::Copy), (groups, Tie::Group)] {
            let Some(Fingerprints { keys, .. }) = own else { continue };
            let pairs = fingerprints::repeats(keys, self.train.all.iter().copied());
            let repeats = pairs.len();
            for [first, member] in pairs {
                units.union(first, member);
            }
            if repeats > 0 && tie == Tie::Copy {
                let count = are(repeats, "sample");
                self.note(format!("{count} equal to an earlier one, and such copies stay on one side of a split"));
            }
            is_any_joined |= repeats > 0;
        }
        is_any_joined.then(|| units.into_labeling())
    }

    /// Puts the training source in the order of its times, which it returns. A held-out source must come after it.
    fn order_by_time(&mut self, name: &str) -> Result<Vec<f64>> {
        let [train, others @ ..] = self.sources.each_ref().map(|source| source.as_ref().map(|source| &source.contents));
        let times = groups::times(train.expect("the training source is always opened"), name)?;
        self.train.all.sort_by(|&a, &b| times[a as usize].total_cmp(&times[b as usize]));
        let latest = self.train.all.last().map_or(f64::MIN, |&last| times[last as usize]);
        for (contents, index) in others.into_iter().zip(1..).filter_map(|(contents, index)| Some((contents?, index))) {
            if let Some(early) = groups::times(contents, name)?.into_iter().position(|time| time < latest) {
                let sample = contents.name(early);
                let message =
                    format!("{sample} is earlier than the end of `train`, so the model would know its future");
                let span = &self.dataset.holdout(index).expect("it has a source").span;
                let help = format!("hold out the latest rows of `train` instead, with `{} = 0.2`", SPLITS[index]);
                return Err(Diagnostic::error(Code::Leak, message).at(span).help(help));
            }
        }
        Ok(times)
    }

    fn hold_out(
        &mut self,
        copies: Option<&Fingerprints>,
        groups: Option<&Fingerprints>,
    ) -> Result<[Option<Members<'a>>; 3]> {
        let (dataset, total) = (self.dataset, self.train.all.len());
        holdout::train_count(dataset, total)?;
        let times = dataset.time.as_ref().map(|name| self.order_by_time(name)).transpose()?;
        let units = (times.is_none() && draws_from_train(dataset)).then(|| self.units(copies, groups)).flatten();

        let mut all = [None, None, None];
        for index in HELD_OUT {
            let Some(Located { value, span }) = dataset.holdout(index) else { continue };
            let key = key(dataset, SPLITS[index]);
            let members = match (value, &times, &units) {
                (Holdout::Source(source), ..) => {
                    all[index] = self.sources[index].as_ref().map(|own| Members::whole(source, &own.labels));
                    continue;
                }
                (_, Some(times), _) => self.train.hold_out_latest(value, total, times),
                (_, _, Some(units)) => self.train.hold_out_units(value, total, units, key),
                _ => self.train.hold_out(value, total, key),
            };
            if members.all.is_empty() || self.train.all.is_empty() {
                let (what, help) = match (&times, groups) {
                    (Some(_), _) => ("different times", "hold out fewer folds, or another fraction"),
                    (_, Some(_)) => ("groups", "hold out fewer folds, or another fraction"),
                    _ => ("samples that differ", INDEPENDENT),
                };
                let message = format!("there are too few {what} to hold some out as `{}`", SPLITS[index]);
                return Err(Diagnostic::error(Code::EmptySplit, message).at(span).help(help));
            }
            all[index] = Some(members);
        }
        Ok(all)
    }

    /// Reports that the first weights were trained on `count` samples of a split, and on none of the `left` ones.
    fn report_seen(&mut self, index: usize, count: usize, left: usize) -> Result<()> {
        let (name, span) = (SPLITS[index], &self.dataset.holdout(index).expect("it has members").span);
        if count > 0 && left == 0 {
            let message = format!("the first weights were trained on every sample of `{name}`");
            let help = format!("hold out what their training held out, or write `{name} = none`");
            return Err(Diagnostic::error(Code::Leak, message).at(span).help(help));
        } else if count > 0 {
            let count = plural(count, "sample");
            let message =
                format!("the first weights were trained on {count} of `{name}`, so only the other {left} are scored");
            self.remarks.push(Diagnostic::warning(Code::Leak, message).at(span));
        }
        Ok(())
    }
}

/// Returns "1 sample is" or "2 samples are".
fn are(count: usize, noun: &str) -> String {
    format!("{} {}", plural(count, noun), if count == 1 { "is" } else { "are" })
}
