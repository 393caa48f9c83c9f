//! Reads the fields that say how a trial is trained, such as its optimizer, and assembles its [`Training`].

use super::fields::Fields;
use super::length::LengthFields;
use crate::frontend::eval::{CodeUse, Setting, Value, kind};
use crate::spec::{
    Data, Located, Objective, Optimizer, ParamGroup, Patience, Period, Pipeline, Precision, Rule, Schedule, Select,
    Start, Stop, Training,
};

/// The training fields that depend neither on each other nor on the data.
pub struct TrainingFields {
    optimizer: Optimizer,
    groups: Vec<ParamGroup>,
    clip: Option<f64>,
    ema: Option<f64>,
    shuffle: bool,
    seed: u64,
    precision: Located<Precision>,
    /// The declared optimizers: that of the experiment, and then those of the groups.
    pub declared: Vec<CodeUse>,
    pub start_from: Option<Located<Start>>,
}

impl TrainingFields {
    pub fn read(fields: &mut Fields) -> Option<Self> {
        let optimizer = fields.read("optimizer", kind!(Optimizer, "an optimizer, such as `adam(lr = 0.001)`"));
        let groups = fields.read("groups", |groups| {
            let pick = |value: &Value| {
                if let Value::Group(group, code) = value { Some((group.clone(), code.clone())) } else { None }
            };
            groups.each(|group| group.take("a list of `params(…)`", pick))
        });
        let clip = fields.read("clip", |setting| setting.optional(Setting::positive));
        let ema = fields.read("ema", |setting| setting.optional(Setting::decay));
        let shuffle = fields.read("shuffle", |setting| setting.boolean());
        let seed = fields.read("seed", |setting| setting.seed());
        let precision = fields.read("precision", |setting| setting.one_of(Precision::ALL.map(|own| (own.name(), own))));
        let start_from = fields.read("start_from", |setting| {
            setting.optional(kind!(Start, "`best(experiment)`, `weights(file)` or `hub(name)`"))
        });
        let (optimizer, mut groups) = (optimizer?.value, groups?.value);
        let mut declared = Vec::from_iter(optimizer.code);
        for (group, code) in &mut groups {
            if let Some((own, code)) = group.optimizer.as_mut().zip(code.take()) {
                own.rule = Rule::Code(declared.len());
                declared.push(code);
            }
        }
        Some(Self {
            optimizer: optimizer.settings,
            groups: groups.into_iter().map(|(group, _)| group).collect(),
            declared,
            clip: clip?.value,
            ema: ema?.value,
            shuffle: shuffle?.value,
            seed: seed?.value,
            precision: precision?,
            start_from: start_from?.transpose(),
        })
    }

    /// Assembles the settings. [`LengthFields::check`] must have found no error.
    pub fn training(
        self,
        length: LengthFields,
        data: &Data,
        objectives: Vec<Objective>,
        select: Option<&Select>,
        augment: Pipeline,
    ) -> Training {
        let ((samples, per_epoch), batch) = (length.epoch(data), length.batch.min(data.description.train));
        let warmup = Period::Steps(length.schedule.warmup.updates(per_epoch));
        Training {
            optimizer: self.optimizer,
            groups: self.groups,
            schedule: Schedule { warmup, ..length.schedule.value },
            objectives: objectives.into_iter().map(|one| Objective { is_mixed: augment.mixes(), ..one }).collect(),
            batch,
            micro_batch: length.batch.div_ceil(*length.micro_batches).min(batch),
            clip: self.clip,
            ema: self.ema,
            samples,
            updates: length.length.updates(per_epoch),
            eval_every: length.eval_every.updates(per_epoch),
            keep: select.filter(|_| *length.keep_best).cloned(),
            shuffle: self.shuffle,
            seed: self.seed,
            augment,
            precision: self.precision,
            start_from: self.start_from,
            pretrained: None,
            patience: match length.stop.as_deref().zip(select) {
                Some((&Stop::Patience(epochs), select)) => {
                    Some(Patience { updates: epochs.saturating_mul(per_epoch), select: select.clone() })
                }
                _ => None,
            },
            search: length.search,
            stop: length.stop,
        }
    }
}
