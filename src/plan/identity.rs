//! A trial's id is a hash of its meaning: never of comments, spelling, paths, or the names of models and experiments.

use serde::Serialize;

use crate::graph::Graph;
use crate::record::{Digest, TrialId};
use crate::spec::{Curve, Data, Machine, Place, Training, Trial};

/// Goes up when a change to the kernels, the random numbers or the data pipeline changes what a trial learns.
const NUMERICS: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub struct DataKeys {
    pub training: Digest,
    pub evaluation: Digest,
}

impl DataKeys {
    /// For data that is not on this machine. Equal settings give equal keys, and no stored trial has them.
    pub fn absent(data: &Data) -> Self {
        let digest = Digest::of(&("absent", format!("{:?}", data.dataset.value)));
        Self { training: digest, evaluation: digest }
    }
}

/// Of the weights and the optimizer's state after a trial's last epoch. Each epoch's key follows from the one before it
/// and from all that affects its arithmetic, so trials that begin alike have the same keys for as long as they are
/// alike.
fn state_key(trial: &Trial<Graph>, data: DataKeys) -> Digest {
    let training @ Training {
        optimizer: _,
        groups: _,
        schedule,
        loss,
        batch,
        piece,
        clip,
        ema,
        samples,
        updates,
        eval_every,
        keep: _,
        shuffle,
        seed,
    } = &trial.training;
    // The instruction set that a machine happens to have is recorded with the result. One that is asked for counts.
    let isa = if let Place::Cpu { isa, .. } = *trial.place { isa } else { None };
    let start = Digest::of(&(NUMERICS, trial.network.digest, seed, trial.place.kind(), isa));

    let length = schedule.depends_on_length().then_some(updates);
    let feedback = matches!(schedule.curve, Curve::Plateau { .. }).then_some((data.evaluation, eval_every));
    let mut tunings: Vec<_> = trial.network.tunings(training).into_iter().enumerate().collect();
    tunings.dedup_by_key(|(_, tuning)| *tuning);
    let epoch = Digest::of(&(
        (data.training, samples, shuffle, batch, piece),
        (loss, tunings, clip, ema),
        (schedule, length, feedback),
    ));
    let (whole, rest) = (updates / training.updates_per_epoch(), updates % training.updates_per_epoch());
    let key = (0..whole).fold(start, |before, _| before.then(epoch));
    if rest == 0 { key } else { key.then(Digest::of(&(epoch, rest))) }
}

pub fn trial_id(trial: &Trial<Graph>, data: DataKeys, machine: &Machine) -> TrialId {
    let Training { loss, piece, eval_every, keep, .. } = &trial.training;
    let hardware = trial.exclusive.then(|| machine.describe(*trial.place));
    Digest::of(&(state_key(trial, data), data, loss, piece, eval_every, keep, hardware)).into()
}
