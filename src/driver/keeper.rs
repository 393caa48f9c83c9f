//! When a trial's checkpoints are written, and which one it starts from.

use std::time::{Duration, Instant};

use super::Driver;
use super::signals::Signals;
use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::plan::Stretch;
use crate::record::{Checkpoint, Mark, Marks, Progress, Reason, Resumed};
use crate::runtime;
use crate::store::Store;

/// An epoch ends in a checkpoint unless the training since the last one took less than this many times its writing.
const WORK_FOR_A_WRITE: u32 = 10;
/// Until one has been timed.
const USUAL_WRITE: Duration = Duration::from_millis(2);

/// The most that passes between two checkpoints.
#[derive(Clone, Copy)]
pub enum Every {
    Time(Duration),
    Steps(usize),
}

/// What the trials of one run share.
pub(super) struct Checkpoints<'a> {
    /// Without one, nothing is saved.
    pub store: Option<&'a Store>,
    pub marks: Marks,
    pub every: Every,
    pub signals: &'a Signals,
}

pub(super) struct Keeper<'k, 'a> {
    driver: &'k Driver<'k>,
    all: &'k mut Checkpoints<'a>,
    stretch: &'k Stretch<'k>,
    /// The step of the last checkpoint, when it was done, and how long it took.
    last: (usize, Instant, Duration),
    /// The step that the trial went on from.
    start: usize,
    /// The instruction sets of the updates before that, if they are not just this one.
    pub begun_with: Option<String>,
    is_leaving: bool,
    has_failed: bool,
}

impl<'k, 'a> Keeper<'k, 'a> {
    pub fn new(driver: &'k Driver, all: &'k mut Checkpoints<'a>, stretch: &'k Stretch) -> Self {
        Self {
            driver,
            all,
            stretch,
            last: (0, Instant::now(), USUAL_WRITE),
            start: 0,
            begun_with: None,
            is_leaving: false,
            has_failed: false,
        }
    }

    /// The instruction set that this trial's arithmetic depends on.
    fn isa(&self) -> Option<String> {
        let device = self.stretch.trial.place.first();
        (!device.kind.is_gpu()).then(|| self.driver.machine.processor_of(device).1.name().into())
    }

    /// The furthest checkpoint that is sound. One that is damaged is named, and removed.
    pub fn start(&mut self) -> Option<Resumed> {
        let store = self.all.store?;
        let resumed = loop {
            let mark = self.all.marks.furthest(&self.stretch.tracks, self.stretch.trial.training.updates)?.clone();
            match store.checkpoint(&mark) {
                Ok(Some(resumed)) => break resumed,
                Ok(None) => {}
                Err(warning) => {
                    self.driver.tell(&warning);
                    if warning.code == Code::Damaged {
                        store.remove_checkpoint(&mark);
                    }
                }
            }
            self.all.marks.remove(&mark);
        };
        (self.start, self.begun_with) =
            (resumed.progress.step, resumed.progress.isa.clone().filter(|then| Some(then) != self.isa().as_ref()));
        if let Some((then, now)) = self.begun_with.as_ref().zip(self.isa()) {
            let message = format!(
                "the trial {} was begun with {then} and goes on with {now}, so it may differ by rounding from a run on one of them",
                self.stretch.id
            );
            self.driver.tell(&Diagnostic::new(Severity::Note, Code::Device, message));
        }
        self.last = (resumed.progress.step, Instant::now(), USUAL_WRITE);
        Some(resumed)
    }

    /// Those that the trial wrote on its way, but for `kept`. One from before its start may be where another trial starts.
    pub fn remove_latest(&mut self, kept: Option<&Mark>) {
        let marks = self.stretch.tracks.iter().flat_map(|&track| self.all.marks.on(track));
        let is_passed = |&mark: &&Mark| {
            mark.trial == self.stretch.id
                && mark.reason == Reason::Latest
                && mark.step >= self.start
                && Some(mark) != kept
        };
        for mark in marks.filter(is_passed).cloned().collect::<Vec<_>>() {
            self.all.store.inspect(|store| store.remove_checkpoint(&mark));
            self.all.marks.remove(&mark);
        }
    }

    /// Nothing can go on from the end of a schedule that spans the training.
    fn reason(&self, step: usize) -> Reason {
        let training = &self.stretch.trial.training;
        match step == training.updates && !training.schedule.depends_on_length() {
            true => Reason::End,
            false if self.stretch.forks.contains(&step) => Reason::Fork,
            false => Reason::Latest,
        }
    }
}

impl runtime::Keeper for Keeper<'_, '_> {
    fn wants(&mut self, step: usize) -> bool {
        let ((last, since, took), training) = (self.last, &self.stretch.trial.training);
        self.is_leaving = self.all.signals.received().is_some();
        let is_overdue = match self.all.every {
            Every::Time(time) => since.elapsed() >= time,
            Every::Steps(steps) => step - last >= steps,
        };
        let ends_an_epoch =
            step.is_multiple_of(training.updates_per_epoch()) && since.elapsed() >= took * WORK_FOR_A_WRITE;
        let is_routine = step > last && step < training.updates && (self.is_leaving || is_overdue || ends_an_epoch);
        self.all.store.is_some() && (is_routine || self.reason(step) != Reason::Latest)
    }

    fn keep(&mut self, checkpoint: Checkpoint) {
        let (started, step, Some(store)) = (Instant::now(), checkpoint.progress.step, self.all.store) else { return };
        let track = self.stretch.tracks[(step - 1) / self.stretch.trial.training.updates_per_epoch()];
        let mark = Mark { track, step, trial: self.stretch.id.clone(), reason: self.reason(step) };
        let isa = match (self.begun_with.clone(), self.isa()) {
            (Some(then), Some(now)) if step > self.start && !then.contains(&now) => Some(format!("{then} and {now}")),
            (then, now) => then.or(now),
        };
        let progress = &Progress { isa, ..checkpoint.progress.clone() };
        match store
            .put_checkpoint(&mark, Checkpoint { progress, tensors: checkpoint.tensors, values: checkpoint.values })
        {
            Ok(()) => {
                self.remove_latest(Some(&mark));
                self.all.marks.insert(mark);
            }
            Err(_) if std::mem::replace(&mut self.has_failed, true) && !self.is_leaving => {}
            Err(error) => self
                .driver
                .tell(&error.into_warning().note("an interruption would lose all since the last one that was written")),
        }
        self.last = (step, Instant::now(), started.elapsed());
    }

    fn is_leaving(&self) -> bool {
        self.is_leaving
    }
}
