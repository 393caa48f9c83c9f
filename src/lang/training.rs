//! The fields that say how a trial is trained.

use super::fields::Fields;
use super::pace::Pace;
use super::setting::{Setting, kind};
use crate::spec::{
    Data, Group, Located, Objective, Optimizer, Patience, Period, Pipeline, Precision, Schedule, Select, Start, Stop,
    Training,
};

/// Those that depend neither on each other nor on the data.
pub struct Written {
    optimizer: Optimizer,
    groups: Vec<Group>,
    clip: Option<f64>,
    ema: Option<f64>,
    shuffle: bool,
    seed: u64,
    precision: Located<Precision>,
    pub start_from: Option<Located<Start>>,
}

impl Written {
    pub fn read(fields: &mut Fields) -> Option<Self> {
        let optimizer = fields.read("optimizer", kind!(Optimizer, "an optimizer, such as `adam(lr = 0.001)`"));
        let groups = fields.read("groups", |groups| groups.each(kind!(Group, "a list of `params(…)`")));
        let clip = fields.read("clip", |setting| setting.optional(Setting::positive));
        let ema = fields.read("ema", |setting| setting.optional(Setting::decay));
        let shuffle = fields.read("shuffle", |setting| setting.boolean());
        let seed = fields.read("seed", |setting| setting.seed());
        let precision =
            fields.read("precision", |setting| setting.one_of([("f32", Precision::F32), ("bf16", Precision::Bf16)]));
        let start_from = fields.read("start_from", |setting| {
            setting.optional(kind!(Start, "`best(experiment)`, `weights(file)` or `hub(name)`"))
        });
        Some(Self {
            optimizer: optimizer?.value,
            groups: groups?.value,
            clip: clip?.value,
            ema: ema?.value,
            shuffle: shuffle?.value,
            seed: seed?.value,
            precision: precision?,
            start_from: start_from?.transpose(),
        })
    }

    /// There must be no error among the [faults](Pace::faults).
    pub fn training(
        self,
        pace: Pace,
        data: &Data,
        objectives: Vec<Objective>,
        select: Option<&Select>,
        augment: Pipeline,
    ) -> Training {
        let ((samples, per_epoch), batch) = (pace.epoch(data), pace.batch.min(data.description.train));
        let warmup = Period::Steps(pace.schedule.warmup.updates(per_epoch));
        Training {
            optimizer: self.optimizer,
            groups: self.groups,
            schedule: Schedule { warmup, ..pace.schedule.value },
            objectives: objectives.into_iter().map(|one| Objective { is_mixed: augment.mixes(), ..one }).collect(),
            batch,
            piece: pace.batch.div_ceil(*pace.pieces).min(batch),
            clip: self.clip,
            ema: self.ema,
            samples,
            updates: pace.length.updates(per_epoch),
            eval_every: pace.eval_every.updates(per_epoch),
            keep: select.filter(|_| *pace.keep_best).cloned(),
            shuffle: self.shuffle,
            seed: self.seed,
            augment,
            precision: self.precision,
            start_from: self.start_from,
            pretrained: None,
            patience: match pace.stop.as_deref().zip(select) {
                Some((&Stop::Patience(epochs), select)) => {
                    Some(Patience { updates: epochs.saturating_mul(per_epoch), select: select.clone() })
                }
                _ => None,
            },
            search: pace.search,
            stop: pace.stop,
        }
    }
}
