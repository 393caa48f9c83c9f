//! The trial runner: it trains one trial segment, from its furthest checkpoint to its stored result.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use indexmap::IndexSet;

use super::checkpointer::{CheckpointContext, CheckpointInterval, Checkpointer};
use super::divergence;
use super::empty_class::empty_class;
use super::placement::{Placer, explain};
use super::training_loop::{self, Begin, End, Trained};
use super::warm_start::{self, WarmStart};
use crate::backend::error::catch_panic;
use crate::data::{PreparedData, TrainedOn};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::host::signals::Signals;
use crate::metrics::baselines::{baselines, sample_sizes};
use crate::plan::{self, Job, Segment, TrialKey};
use crate::record::{
    CheckpointIndex, Event, Metrics, PlacementSize, Provenance, Status, Subject, TrainingEvent, TrialResult, Warning,
};
use crate::runtime::setup::TrainingSetup;
use crate::spec::{Device, Digest, Place};
use crate::store::Store;
use crate::transport::lock;

/// Trains the jobs of one run and stores their results. Several threads may use it at once.
pub struct TrialRunner<'a> {
    pub placer: Placer<'a>,
    /// Without a store, nothing is saved.
    pub store: Option<&'a Store>,
    pub checkpoint_ids: Mutex<CheckpointIndex>,
    pub every: CheckpointInterval,
    pub signals: &'a Signals,
}

/// One job, with what the scheduler has given it.
pub struct RunOrder<'a> {
    pub job: &'a Job<'a>,
    /// The updates after which a later job takes over this one's state.
    pub forks: Vec<usize>,
    /// The job's number from 1, and the number of jobs, for the progress lines.
    pub number: [usize; 2],
    pub data: Arc<PreparedData>,
    pub spec: Option<String>,
    pub gpu: Option<usize>,
    /// The threads that the job may use now, or 0 if its place sets them.
    pub threads: Arc<AtomicUsize>,
}

impl TrialRunner<'_> {
    /// Whether the trainings are to save what they can and leave.
    pub fn is_stopping(&self) -> bool {
        self.signals.received().is_some() || self.check_store().is_err()
    }

    /// An error ends the run, because what it trained could not be stored.
    pub fn check_store(&self) -> Result<()> {
        self.store.and_then(Store::halt).map_or(Ok(()), Err)
    }

    pub fn checkpoint_ids(&self) -> MutexGuard<'_, CheckpointIndex> {
        lock(&self.checkpoint_ids)
    }

    /// The lock is taken first, so that no checkpoint that is being written is missed.
    pub fn list_checkpoint_ids(&self, store: &Store) {
        let mut checkpoint_ids = self.checkpoint_ids();
        *checkpoint_ids = store.checkpoint_ids().collect();
    }

    pub fn failed(&self, segment: &Segment, error: &Diagnostic) -> TrialResult {
        TrialResult { cause: Some(error.one_line()), ..self.blank(segment) }
    }

    fn blank(&self, segment: &Segment) -> TrialResult {
        let trial = &segment.key.trial;
        let (parameters, device) =
            (trial.network.trainable(), self.placer.device(&trial.place, *trial.training.precision));
        TrialResult { parameters, device, exclusive: trial.exclusive, ..TrialResult::failed(&segment.id) }
    }

    /// A trial that fails is reported, and leaves the others to run.
    pub fn train(&self, order: RunOrder) -> TrialResult {
        let (segment, number) = (order.job.segment, order.number[0]);
        let Segment { id, experiment, key, .. } = &**segment;
        let subject = Subject { number, trial: id, experiment, axes: &key.trial.axes };
        let tell = |event: TrainingEvent| {
            let log = self.store.filter(|_| !matches!(event, TrainingEvent::Step { .. }));
            let event = Event::Training(subject, event);
            if let Some((store, entry)) = log.and_then(|store| Some((store, event.entry()?))) {
                store.add_to_log(id, &entry);
            }
            (self.placer.observer)(event)
        };
        let choices = &key.trial.metric_choices();
        let observer = &|event: TrainingEvent| match event {
            TrainingEvent::EpochFinished(epoch) => tell(TrainingEvent::EpochFinished(&epoch.shown(choices))),
            TrainingEvent::Finished(result) => tell(TrainingEvent::Finished(&result.shown(choices))),
            other => tell(other),
        };
        let _announced = self.store.and_then(|store| store.announce(id));
        let outcome = catch_panic(|| self.try_to_train(order, observer));
        let result = outcome.unwrap_or_else(|bug| Err(explain(id.as_str(), "", bug))).unwrap_or_else(|error| {
            observer(TrainingEvent::Diagnostic(&error));
            self.failed(segment, &error)
        });
        observer(TrainingEvent::Finished(&result));
        result
    }

    fn try_to_train(
        &self,
        RunOrder { job, forks, number: [_, of], data, spec, gpu, threads }: RunOrder,
        observer: &dyn Fn(TrainingEvent),
    ) -> Result<TrialResult> {
        let (segment @ Segment { id, key, .. }, trial) = (&**job.segment, &job.segment.key.trial);
        let (training, mut place) = (&trial.training, trial.place.value.clone());
        let Device { index, threads: own, .. } = &mut place.devices[0];
        (*index, *own) = (gpu.or(*index), own.or(Some(threads.load(Relaxed)).filter(|&count| count > 0)));
        let gpu_arithmetic = self.placer.gpu_arithmetic(&place, *training.precision);
        let context = CheckpointContext {
            store: self.store,
            index: &self.checkpoint_ids,
            every: self.every,
            machine: self.placer.machine,
            gpu_arithmetic: gpu_arithmetic.as_deref(),
            is_stopping: &|| self.is_stopping(),
        };
        let mut checkpointer = Checkpointer::new(context, job, &forks, observer);
        let from = checkpointer.resume();
        let (step, samples) = from.as_ref().map_or((0, 0), |from| (from.progress.step, from.progress.samples));
        let label = segment.source.iter().fold(self.placer.with_device(&segment.label, &place), |label, source| {
            format!("{label}, with the weights of {}", source.id)
        });
        let history = from.iter().flat_map(|from| &from.progress.history);
        observer(TrainingEvent::Started {
            of,
            label: &label,
            host: &crate::host::probe::host_name(),
            history: &Vec::from_iter(history.map(|epoch| epoch.shown(&trial.metric_choices()))),
            epochs: training.epochs(),
            samples: training.samples_in(key.end) - samples,
            after: (step > 0).then(|| [step / training.updates_per_epoch(), step % training.updates_per_epoch()]),
        });
        let (data, first) = match warm_start::first_weights(segment, self.store, &data)? {
            Some(WarmStart { weights, data: alike, note }) => {
                note.iter().filter(|_| from.is_none()).for_each(|note| observer(TrainingEvent::Diagnostic(note)));
                (alike.map_or(data, Arc::new), Some(weights))
            }
            None => (data, None),
        };
        let begin = Begin::new(from, first.as_ref());
        let provenance = self.provenance(segment, &data, spec, checkpointer.isa())?;
        let warnings =
            RefCell::new(Vec::from_iter(trial.warnings.iter().cloned().chain(empty_class(&trial.data, &data))));
        let observer = &|event: TrainingEvent| {
            if let TrainingEvent::Diagnostic(found) = event
                && found.severity == Severity::Warning
            {
                warnings.borrow_mut().push(found.clone());
            }
            observer(event)
        };
        let (Trained { progress, metrics, kept_step, usual_threads, end, .. }, cause) =
            self.placer.on_devices((&segment.experiment, trial), &place, id.as_str(), &data, |setup| {
                let trained = training_loop::train(setup, begin, &mut checkpointer, &threads, None, observer)?;
                let cause = match trained.end {
                    End::Diverged => {
                        divergence::explain(setup, (context, job), first.as_ref(), &trained.progress, &threads)
                    }
                    _ => None,
                };
                Ok((trained, cause))
            })?;
        if let Some(cause) = &cause {
            let note = Diagnostic::new(Severity::Note, Code::Diverged, format!("the trial {id} has diverged: {cause}"));
            observer(TrainingEvent::Diagnostic(&note));
        }

        let (status, weights) = match end {
            End::Done(weights) if progress.step < training.updates => (Status::Stopped, Some(weights)),
            End::Done(weights) => (Status::Done, Some(weights)),
            // The next run looks for the cause again, which a stored result would prevent.
            End::Diverged if cause.is_none() && self.signals.received().is_some() => (Status::Interrupted, None),
            End::Diverged => (Status::Diverged, None),
            End::Interrupted => (Status::Interrupted, None),
        };
        place.devices[0].threads = usual_threads.or(place.first().threads);
        let device = self.placer.device(&place, *training.precision);
        let stored = |found: Diagnostic| Warning { code: found.code.name().into(), message: found.message.clone() };
        let warnings = IndexSet::<_>::from_iter(warnings.take().into_iter().map(stored));
        let mut result = TrialResult {
            status,
            cause,
            epochs: progress.step.div_ceil(training.updates_per_epoch()),
            kept_step,
            device: checkpointer.begun_with.iter().fold(device, |device, isa| format!("{device}, begun with {isa}")),
            seconds: progress.seconds,
            samples_per_s: (progress.seconds > 0.0).then(|| progress.samples as f64 / progress.seconds),
            weights_hash: weights.as_ref().map(|weights| weights.hash().to_string()),
            metrics,
            history: progress.history,
            provenance: Some(provenance),
            warnings: warnings.into_iter().collect(),
            baselines: baselines(&training.objectives, &data),
            sample_sizes: sample_sizes(trial, &data),
            time: Some(progress.spent.of(progress.seconds)),
            staleness: place.server.map(|_| progress.staleness),
            scale: Some(self.scale(segment, &place)),
            ..self.blank(segment)
        };
        match self.store.filter(|_| status != Status::Interrupted).map(|store| store.put(&result, weights.as_deref())) {
            Some(Ok(())) => checkpointer.remove_latest(None),
            Some(Err(error)) => {
                (result.status, result.cause) = (Status::Failed, Some(error.message.clone()));
                let error = error.note(format!("the trial {id} was trained, but is not stored"));
                observer(TrainingEvent::Diagnostic(&error));
            }
            None => {}
        }
        Ok(result)
    }

    fn scale(&self, segment: &Segment, place: &Place) -> PlacementSize {
        let (machine, devices) = (self.placer.machine, self.placer.settle(place).devices);
        let (gpus, others): (Vec<_>, Vec<_>) = devices.iter().partition(|device| device.kind.is_gpu());
        let threads = others.iter().map(|device| machine.threads_and_isa(device).0).sum();
        let [devices, gpus, threads] = [devices.len(), gpus.len(), threads].map(|each| each * place.nodes);
        PlacementSize { work: plan::unplaced_id(&segment.key, machine), devices, gpus, threads }
    }

    /// The attachments are stored first, so that no result lacks them.
    fn provenance(
        &self,
        segment: &Segment,
        data: &PreparedData,
        spec: Option<String>,
        isa: Option<String>,
    ) -> Result<Provenance> {
        let TrialKey { trial, data: keys, .. } = &segment.key;
        let mut provenance = Provenance {
            spec,
            data_hash: Digest::of(keys).to_string(),
            isa,
            started_from: segment.source.as_ref().map(|source| source.id.clone()),
            description: trial.data.description.clone(),
            trained_on: Vec::new(),
            unrecorded: None,
            tokenizer: None,
        };
        let Some(store) = self.store else { return Ok(provenance) };
        let nothing = TrainedOn::default().into_words();
        let own = store.put_attachment(if trial.training.updates > 0 {
            data.record()
        } else {
            bytemuck::cast_slice(&nothing)
        })?;
        let mut trained_on = IndexSet::<_>::from_iter([own].into_iter().chain(trial.data.dataset.seen.iter().copied()));
        if let Some(source) = &segment.source {
            match store.result(&source.id).ok().flatten().and_then(|result| result.provenance) {
                Some(theirs) if !theirs.trained_on.is_empty() => {
                    trained_on.extend(theirs.trained_on);
                    provenance.unrecorded = theirs.unrecorded;
                }
                _ => provenance.unrecorded = Some(source.id.clone()),
            }
        }
        provenance.trained_on = trained_on.into_iter().collect();
        provenance.tokenizer = data.tokenizer.as_ref().map(|json| store.put_attachment(json.as_bytes())).transpose()?;
        Ok(provenance)
    }

    /// Computes the metrics that a stored result lacks. One node does so, with its share of the micro-batch size.
    pub fn add_metrics(
        &self,
        store: &Store,
        segment: &Segment,
        data: Arc<PreparedData>,
        result: &mut TrialResult,
    ) -> Result<()> {
        let (weights, trial) = (store.tensors(&segment.id)?, &segment.key.trial);
        let data = data.normalized_like(&weights).map_or(data, Arc::new);
        let (place, micro_batch) = (&trial.place.on_one_node(), trial.training.micro_batch.div_ceil(trial.place.nodes));
        let training = &crate::spec::Training { micro_batch, ..trial.training.clone() };
        let found =
            self.placer.on_devices((&segment.experiment, trial), place, segment.id.as_str(), &data, |setup| {
                training_loop::evaluate(TrainingSetup { training, ..setup }, &weights)
            })?;
        // The metrics get the order that they would have had from the start, and stored values are kept.
        let mut metrics: Metrics =
            result.metrics.clone().into_iter().filter(|(key, _)| key.starts_with("train_")).collect();
        metrics.extend(found.into_iter().chain(result.metrics.clone()));
        result.metrics = metrics;
        store.amend(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::DatasetRegistry;
    use crate::frontend::testing::trial;
    use crate::plan::{DataKeys, SegmentStatus};

    /// The check keeps a spec from making a training panic, so this one is told of a sample that its data lacks.
    #[test]
    fn a_trial_that_panics_is_reported_as_failed() {
        let told = Mutex::new(String::new());
        let observer = |event: Event| {
            if let Event::Training(_, TrainingEvent::Diagnostic(diagnostic)) = event {
                *told.lock().unwrap() += &diagnostic.render(false);
            }
        };
        let data =
            DatasetRegistry::new(&observer, 1).prepare(&trial("identity", &[1], "batch = 1").data.dataset).unwrap();
        let mut trial = trial("dense(1)", &[1], "batch = 1");
        trial.training.samples += 1;
        let segment = &Arc::new(Segment {
            id: "0123456789ab".to_string().try_into().unwrap(),
            experiment: "e".into(),
            label: String::new(),
            key: TrialKey {
                data: DataKeys::absent(&trial.data),
                origin: None,
                end: trial.training.updates,
                trial: trial.into(),
            },
            source: None,
            status: SegmentStatus::Wanted,
            called_for_by: None,
            weights_chosen_by: None,
        });
        let job = &Job { segment, prefix_keys: Vec::new(), start: 0 };
        let placer = Placer { machine: &crate::host::probe::probe(Some(1), None), observer: &observer, team: None };
        let runner = TrialRunner {
            placer,
            store: None,
            checkpoint_ids: Mutex::default(),
            every: CheckpointInterval::Steps(1),
            signals: &Signals::default(),
        };
        let result = runner.train(RunOrder {
            job,
            forks: Vec::new(),
            number: [1, 1],
            data: data.into(),
            spec: None,
            gpu: None,
            threads: Arc::default(),
        });
        assert_eq!(result.status, Status::Failed);
        insta::with_settings!({ snapshot_path => "../../tests/diagnostics/commands", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!("trial_failed", told.lock().unwrap());
        });
    }
}
