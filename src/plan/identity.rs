//! Trial ids and prefix keys. They hash what a trial computes, never comments, spelling, paths or names.

use super::TrialKey;
use crate::ir::model::Graph;
use crate::ir::program::{Fusion, Parallelism};
use crate::record::{PrefixKey, TrialId};
use crate::spec::{
    Curve, Device, DeviceKind, Digest, Encoded, Located, Machine, Objective, Period, Place, Precision, Schedule,
    Search, Stop, Task, Training, Transform, Trial,
};

/// The version of a device's arithmetic. It goes up when a change to its kernels, to the random numbers or to the data
/// pipeline changes what a trial learns by more than rounding. The trial then gets a new id, and is trained again.
fn numerics(kind: DeviceKind) -> u32 {
    match kind {
        DeviceKind::Auto | DeviceKind::Cpu => 2,
        DeviceKind::Cuda | DeviceKind::Wgpu | DeviceKind::Reference => 1,
    }
}

/// Encodes the losses of the objectives. Metrics are left out, so that asking for one more trains nothing.
fn losses(objectives: &[Objective]) -> Encoded {
    match objectives {
        // The shape of the output tells the two tasks with classes apart.
        [Objective { head: None, task, loss, weight: 1.0, .. }] if task.has_classes() && !task.is_dense() => {
            Encoded::of(loss)
        }
        all => Encoded::of(&Vec::from_iter(all.iter().map(|one| (one.task, &one.loss, one.weight)))),
    }
}

/// Hashes how the work is spread over devices. A trial that is plainly on one device has no such hash.
fn layout(Trial { place, network, training, .. }: &Trial<Graph>) -> Option<Digest> {
    let sums_otherwise =
        || network.without_metrics().cpu_fusion_rounds_otherwise(Parallelism::new(place, training).samples());
    // With fusion, activations are kept in bf16.
    let stores_otherwise = *training.precision == Precision::Bf16;
    let rounds_otherwise = |device: &Device| {
        device.is_unfused && (device.kind == DeviceKind::Cuda || stores_otherwise || sums_otherwise())
    };
    // Memory may decide where a model is cut. The cut changes no bit only if all devices are CPUs of one kind.
    let is_alike =
        |device: &Device| !device.kind.is_gpu() && (device.kind, device.isa) == (place.first().kind, place.first().isa);
    let cut_counts = place.parts > 1 && network.marks().next().is_none() && !place.devices.iter().all(is_alike);
    let devices = place.devices.iter().map(|device| {
        let (model, memory) =
            (device.model.as_deref().map(Machine::normalized_name), device.memory.filter(|_| cut_counts));
        (device.kind.name(), device.isa, model, memory, rounds_otherwise(device))
    });
    let marks = network.marks().filter(|_| place.parts > 1).map(|(layer, part)| (layer, part.value));
    let Place { parts, micro_batches, nodes, server, .. } = &place.value;
    (!place.is_one_device() || rounds_otherwise(place.first()))
        .then(|| Digest::of(&(Vec::from_iter(devices), Vec::from_iter(marks), parts, micro_batches, nodes, server)))
        .map(|key| if place.is_sharded { key.then(Digest::of(&"sharded")) } else { key })
}

/// Hashes the weights and the optimizer's state after a trial's last epoch. Each epoch's key follows from the one
/// before it and from all that affects its arithmetic, so trials with a shared prefix have the same keys along it.
fn state_key(TrialKey { trial, data, origin, .. }: &TrialKey, training: &Training) -> Digest {
    let Training {
        optimizer: _,
        groups: _,
        schedule,
        objectives,
        batch,
        micro_batch,
        clip,
        ema,
        samples,
        updates,
        eval_every,
        keep: _,
        shuffle,
        seed,
        augment,
        precision,
        start_from: _,
        pretrained: _,
        search: _,
        stop: _,
        patience: _,
    } = training;
    // The instruction set that a machine happens to have is recorded with the result. One that is asked for counts.
    let Device { kind, isa, model, .. } = trial.place.first();
    let start = Digest::of(&(numerics(*kind), trial.network.digest, seed, kind.name(), isa));
    // These leave the key as it is at their defaults.
    let references = Vec::from_iter(trial.place.devices.iter().map(|device| device.is_reference));
    let start = if references.contains(&true) { start.then(Digest::of(&references)) } else { start };
    let start = model.iter().fold(start, |key, model| key.then(Digest::of(&Machine::normalized_name(model))));
    let start = if **precision == Precision::F32 { start } else { start.then(Digest::of(&precision.name())) };
    let stores_bf16 = |device: &Device| Fusion::on(device, **precision) == Fusion::EpiloguesAndRounding;
    let start =
        if trial.place.devices.iter().any(stores_bf16) { start.then(Digest::of(&"stored in bf16")) } else { start };
    let start = trial.network.code.digest().into_iter().chain(layout(trial)).fold(start, Digest::then);
    let start = origin
        .iter()
        .chain(&trial.network.published_origin())
        .fold(start, |key, origin| key.then(Digest::of(&(origin, trial.data.dataset.sets_normalize))));

    let length = schedule.depends_on_length().then_some(updates);
    let feedback = matches!(schedule.curve, Curve::Plateau { .. }).then_some((data.evaluation, eval_every));
    let mut tunings: Vec<_> = trial.network.tunings(training).into_iter().enumerate().collect();
    tunings.dedup_by_key(|(_, tuning)| *tuning);
    let epoch = Digest::of(&(
        (data.training, samples, shuffle, batch, micro_batch),
        (losses(objectives), tunings, clip, ema),
        (schedule, length, feedback),
    ));
    let epoch = if augment.0.is_empty() { epoch } else { epoch.then(Digest::of(&augment.steps())) };
    let epoch = augment.views().iter().fold(epoch, |key, count| key.then(Digest::of(&("views", count))));
    let has_other_targets = |objective: &Objective| {
        let is_spared = |step: &Located<Transform>| objective.task == Task::Reconstruct && step.corrupts();
        augment.0.iter().any(|step| is_spared(step) || (objective.is_a_mask && step.moves()))
    };
    // This link keeps out stored results whose target was the corrupted input, or a mask that did not move.
    let epoch =
        if objectives.iter().any(has_other_targets) { epoch.then(Digest::of(&"targets only move")) } else { epoch };
    let (whole, rest) = (updates / training.updates_per_epoch(), updates % training.updates_per_epoch());
    let key = (0..whole).fold(start, |before, _| before.then(epoch));
    if rest == 0 { key } else { key.then(Digest::of(&(epoch, rest))) }
}

/// The id under which the trial's result is stored.
pub fn trial_id(trial_key: &TrialKey, machine: &Machine) -> TrialId {
    let (training, end) = (&trial_key.trial.training, trial_key.end);
    // What lies beyond a halt counts only if the schedule looks ahead.
    let mut id = if trial_key.is_halted() && !training.schedule.depends_on_length() {
        digest_with(trial_key, &Training { updates: end, ..training.clone() }, machine)
    } else {
        digest_with(trial_key, training, machine)
    };
    if trial_key.is_halted() {
        id = id.then(Digest::of(&("halted", end)));
    }
    if let Some(patience) = &training.patience {
        id = id.then(Digest::of(&(patience.updates, &patience.select)));
    }
    id.into()
}

/// An id that is the same for trials that differ in their place alone.
pub fn unplaced_id(trial_key: &TrialKey, machine: &Machine) -> TrialId {
    let unplaced = TrialKey { trial: trial_key.trial.unplaced().into(), ..trial_key.clone() };
    trial_id(&unplaced, machine)
}

/// Hashes the trial as if it had this `training`.
fn digest_with(trial_key: &TrialKey, training: &Training, machine: &Machine) -> Digest {
    let TrialKey { trial, data, .. } = trial_key;
    let Training { objectives, micro_batch, eval_every, keep, .. } = training;
    let hardware = trial.exclusive.then(|| machine.used_in(*training.precision).describe_all(&trial.place));
    Digest::of(&(state_key(trial_key, training), data, losses(objectives), micro_batch, eval_every, keep, hardware))
}

/// The key of each epoch's checkpoint. A checkpoint holds the history and the best weights, so evaluation counts too.
pub fn prefix_keys(trial_key: &TrialKey, machine: &Machine) -> Vec<PrefixKey> {
    let trial = &trial_key.trial;
    let Training { schedule, updates, keep, patience, .. } = &trial.training;
    // The digest of one update at a constant learning rate covers everything but the schedule and the length.
    let steady = Schedule { curve: Curve::Constant, warmup: Period::Steps(0) };
    let training = Training { schedule: steady, updates: 1, ..trial.training.clone() };
    let start = digest_with(trial_key, &training, machine);
    // `patience` reads its metric in the history, and only `keep` makes sure that it is there.
    let start =
        patience.iter().filter(|_| keep.is_none()).fold(start, |key, patience| key.then(Digest::of(&patience.select)));
    let link = |key: &mut Digest, epoch| {
        *key = key.then(Digest::of(&schedule.epoch_signature(epoch, trial.training.updates_per_epoch(), *updates)));
        Some(PrefixKey::from(*key))
    };
    (0..trial_key.epochs()).scan(start, link).collect()
}

/// The text by which a stored run names its search and its stopping rule.
pub fn search_rules(training: &Training) -> String {
    let search = match training.search.as_deref() {
        Some(Search { points, round }) => format!("Some(Search {{ points: {points}, round: {round:?} }})"),
        None => "None".into(),
    };
    match training.stop.as_deref() {
        Some(Stop::Asha { min_epochs, factor }) => {
            format!("{search} Some(Asha {{ min_epochs: {min_epochs}, factor: {factor} }})")
        }
        Some(Stop::Patience(epochs)) => format!("{search} Some(Patience({epochs}))"),
        Some(Stop::After(epochs)) => format!("{search} Some(After({epochs}))"),
        None => format!("{search} None"),
    }
}
