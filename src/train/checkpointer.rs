//! The checkpointer: it decides when a trial's checkpoints are written, writes them, and finds the one to resume from.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::backend::error::RunResult;
use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::plan::Job;
use crate::record::{
    Checkpoint, CheckpointId, CheckpointIndex, CheckpointReason, PatienceState, Progress, Resumed, TensorSource,
    TrainingEvent as Event,
};
use crate::spec::{Machine, Training};
use crate::store::Store;
use crate::transport::lock;

/// An epoch ends in a checkpoint unless the training since the last one took less than this many times its writing.
const TRAINING_PER_WRITE_TIME: u32 = 10;
/// How long writing a checkpoint is assumed to take, until one has been timed.
const ASSUMED_WRITE_TIME: Duration = Duration::from_millis(2);

/// The longest interval between two checkpoints.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckpointInterval {
    Time(Duration),
    Steps(usize),
}

impl CheckpointInterval {
    pub const USUAL: Self = Self::Time(Duration::from_secs(300));
}

/// What the checkpointers of one run share.
#[derive(Clone, Copy)]
pub struct CheckpointContext<'k> {
    /// Without a store, no checkpoint is written.
    pub store: Option<&'k Store>,
    pub index: &'k Mutex<CheckpointIndex>,
    pub every: CheckpointInterval,
    pub machine: &'k Machine,
    /// What the trial's GPUs and their libraries are, as far as that changes how it rounds.
    pub gpu_arithmetic: Option<&'k str>,
    /// Says whether the trainings are to save what they can and leave.
    pub is_stopping: &'k dyn Fn() -> bool,
}

/// Writes the checkpoints of one job, and removes its earlier ones that no other job needs.
pub struct Checkpointer<'k> {
    context: CheckpointContext<'k>,
    job: &'k Job<'k>,
    /// The updates after which a later job takes over this one's state.
    forks: &'k [usize],
    training: &'k Training,
    /// The update with which the job ends. `patience` may bring it forward.
    pub end: usize,
    observer: &'k dyn Fn(Event),
    /// The step of the last checkpoint, when it was done, and how long it took.
    last: (usize, Instant, Duration),
    /// The step that the trial resumed from.
    start: usize,
    /// The instruction sets or the GPUs of the updates before `start`, if they are not just this one.
    pub begun_with: Option<String>,
    /// Whether the training is to be interrupted, once the checkpoint that is due has been written.
    pub is_leaving: bool,
    has_failed: bool,
}

impl<'k> Checkpointer<'k> {
    pub fn new(context: CheckpointContext<'k>, job: &'k Job, forks: &'k [usize], observer: &'k dyn Fn(Event)) -> Self {
        Self {
            context,
            job,
            forks,
            training: &job.segment.key.trial.training,
            end: job.segment.key.end,
            observer,
            last: (0, Instant::now(), ASSUMED_WRITE_TIME),
            start: 0,
            begun_with: None,
            is_leaving: false,
            has_failed: false,
        }
    }

    fn tell(&self, diagnostic: &Diagnostic) {
        (self.observer)(Event::Diagnostic(diagnostic));
    }

    /// The instruction set that this trial's arithmetic depends on.
    pub fn isa(&self) -> Option<String> {
        let trial = &self.job.segment.key.trial;
        let (_, isa) = self.context.machine.threads_and_isa(trial.place.first());
        (!trial.place.first().kind.is_gpu()).then(|| isa.used_in(*trial.training.precision).name().into())
    }

    /// What this trial's rounding depends on: the instruction set of a CPU, or else its GPUs.
    fn arithmetic(&self) -> Option<String> {
        self.isa().or(self.context.gpu_arithmetic.map(String::from))
    }

    /// Opens the furthest sound checkpoint within the trial's patience. A damaged one is named and removed.
    pub fn resume(&mut self) -> Option<Resumed> {
        let store = self.context.store?;
        let mut checkpoint_ids: CheckpointIndex = {
            let all = lock(self.context.index);
            self.job.prefix_keys.iter().flat_map(|&prefix_key| all.on(prefix_key)).cloned().collect()
        };
        let is_too_far = |progress: &Progress| {
            let Some(patience) = &self.training.patience else { return false };
            PatienceState::default().replay(patience, &progress.history).is_some_and(|end| end < progress.step)
        };
        let resumed = loop {
            let id = checkpoint_ids.furthest(&self.job.prefix_keys, self.end)?.clone();
            match store.checkpoint(&id) {
                Ok(Some(resumed)) if !is_too_far(&resumed.progress) => break resumed,
                Ok(Some(_)) => {}
                Ok(None) => lock(self.context.index).remove(&id),
                Err(warning) => {
                    self.tell(&warning);
                    if warning.code == Code::Damaged {
                        store.remove_checkpoint(&id);
                    }
                    lock(self.context.index).remove(&id);
                }
            }
            checkpoint_ids.remove(&id);
        };
        (self.start, self.begun_with) = (
            resumed.progress.step,
            resumed.progress.isa.clone().filter(|then| Some(then) != self.arithmetic().as_ref()),
        );
        if let Some((then, now)) = self.begun_with.as_ref().zip(self.arithmetic()) {
            let message = format!(
                "the trial {} was begun with {then} and goes on with {now}, so it may differ by rounding from a run on one of them",
                self.job.segment.id
            );
            self.tell(&Diagnostic::new(Severity::Note, Code::Device, message));
        }
        self.last = (resumed.progress.step, Instant::now(), ASSUMED_WRITE_TIME);
        Some(resumed)
    }

    /// Removes the routine checkpoints that the trial wrote on its way, except `kept`. Those from before its start
    /// stay, because another trial may start there.
    pub fn remove_latest(&mut self, kept: Option<&CheckpointId>) {
        let mut all = lock(self.context.index);
        let checkpoint_ids = self.job.prefix_keys.iter().flat_map(|&prefix_key| all.on(prefix_key));
        let is_passed = |&id: &&CheckpointId| {
            id.trial == self.job.segment.id
                && id.reason == CheckpointReason::Latest
                && id.step >= self.start
                && Some(id) != kept
        };
        for id in checkpoint_ids.filter(is_passed).cloned().collect::<Vec<_>>() {
            self.context.store.inspect(|store| store.remove_checkpoint(&id));
            all.remove(&id);
        }
    }

    /// Why a checkpoint at `step` is kept. Nothing can go on from the end of a schedule that spans the training.
    fn reason(&self, step: usize) -> CheckpointReason {
        match step == self.end && (step < self.training.updates || !self.training.schedule.depends_on_length()) {
            true => CheckpointReason::End,
            false if self.forks.contains(&step) => CheckpointReason::Fork,
            false => CheckpointReason::Latest,
        }
    }

    /// Whether a checkpoint is due after `step` updates. The loop asks at its start and after each update.
    pub fn is_due(&mut self, step: usize) -> bool {
        let ((last, since, took), training) = (self.last, self.training);
        self.is_leaving = (self.context.is_stopping)();
        let is_overdue = match self.context.every {
            CheckpointInterval::Time(time) => since.elapsed() >= time,
            CheckpointInterval::Steps(steps) => step - last >= steps,
        };
        let ends_an_epoch =
            step.is_multiple_of(training.updates_per_epoch()) && since.elapsed() >= took * TRAINING_PER_WRITE_TIME;
        let is_routine = step > last && step < self.end && (self.is_leaving || is_overdue || ends_an_epoch);
        self.context.store.is_some() && (is_routine || self.reason(step) != CheckpointReason::Latest)
    }

    fn id(&self, step: usize) -> CheckpointId {
        let prefix_key = self.job.prefix_keys[(step - 1) / self.training.updates_per_epoch()];
        CheckpointId { prefix_key, step, trial: self.job.segment.id.clone(), reason: self.reason(step) }
    }

    /// The file of the checkpoint after `step` updates, by a path that holds in any folder.
    pub fn path(&self, step: usize) -> Option<PathBuf> {
        std::path::absolute(self.context.store?.checkpoint_path(&self.id(step))).ok()
    }

    /// Writes a checkpoint that was `started` with these `parts`. It reads the values of its `shapes` one at a time.
    /// Only a failure to `read` is an error, and leaves no file. A failure to write is a warning, unless it stops the
    /// whole store.
    pub fn write_checkpoint(
        &mut self,
        progress: &mut Progress,
        (started, parts): (Instant, Vec<String>),
        shapes: Vec<(String, Vec<usize>)>,
        mut read: impl FnMut(usize) -> RunResult<Vec<f32>>,
    ) -> RunResult<()> {
        let (step, Some(store)) = (progress.step, self.context.store) else { return Ok(()) };
        let id = self.id(step);
        progress.isa = match (self.begun_with.clone(), self.arithmetic()) {
            (Some(then), Some(now)) if step > self.start && !then.split(" and ").any(|one| one == now) => {
                Some(format!("{then} and {now}"))
            }
            (then, now) => then.or(now),
        };
        let mut was_read = Ok(());
        let values = &mut |index| read(index).map_err(|error| was_read = Err(error)).ok();
        let written =
            store.put_checkpoint(&id, Checkpoint { progress, parts, tensors: TensorSource { shapes, values } });
        was_read?;
        match written {
            Ok(()) => {
                self.remove_latest(Some(&id));
                lock(self.context.index).insert(id);
            }
            // The run ends with that error.
            Err(_) if store.halt().is_some() => self.is_leaving = true,
            Err(_) if std::mem::replace(&mut self.has_failed, true) && !self.is_leaving => {}
            Err(error) => self
                .tell(&error.into_warning().note("an interruption would lose all since the last one that was written")),
        }
        self.last = (step, Instant::now(), started.elapsed());
        Ok(())
    }
}
