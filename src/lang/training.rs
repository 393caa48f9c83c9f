//! The fields that say how a trial is trained, checked against each other and against the size of its data.

use super::setting::{Setting, kind};
use super::trial::Fields;
use super::value::Value;
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Curve, Data, Period, Select, Training};

const MAX_EPOCHS: usize = 1_000_000;

/// With the place that decides how many samples go through the model at once.
pub fn read(fields: &mut Fields, data: &Data, select: Option<&Select>) -> Result<(Training, Span)> {
    let (asked, available) = (fields.read("batch", |setting| setting.count())?, data.description.train);
    let batch = asked.min(available);
    let drop_last = fields.read("drop_last", |setting| setting.boolean())?.value;
    if drop_last && *asked > available {
        return Err(Diagnostic::error(Code::Range, "with `drop_last`, this batch leaves nothing to train on")
            .label(&asked.span, format!("the training split has only {available} samples")));
    }
    let samples = if drop_last { available / batch * batch } else { available };
    let per_epoch = samples.div_ceil(batch);
    let updates =
        match fields.read("steps", |setting| setting.optional(|steps| count_of_steps(steps, per_epoch)))?.value {
            Some(steps) => steps,
            None => per_epoch * fields.read("epochs", |setting| setting.between(0, MAX_EPOCHS))?.value,
        };
    let eval_every = fields.read("eval_every", |setting| match setting.period()?.updates(per_epoch) {
        0 => Err(setting.must_be(Code::Range, "at least one update")),
        updates => Ok(updates),
    })?;

    let needs_val = |what: &str, span: &Span| {
        let error = Diagnostic::error(Code::Field, format!("{what} needs a `val` split, and the data has none"));
        error.at(span).help(format!("hold some out: `{}(val = 0.1)`", data.name))
    };
    if eval_every.value != per_epoch && select.is_none() {
        return Err(needs_val("`eval_every`", &eval_every.span));
    }
    let keep = fields.read("keep", |setting| match setting.term.value {
        Value::Word("last") => Ok(None),
        Value::Word("best") => select.cloned().map(Some).ok_or_else(|| needs_val("`keep = best`", &setting.term.span)),
        _ => Err(setting.must_be(Code::Type, "`last` or `best`")),
    })?;

    let schedule = fields.read("schedule", kind!(Schedule, "a schedule, such as `cosine`"))?;
    let warmup = schedule.warmup.updates(per_epoch);
    let refuse = |message: String| {
        Diagnostic::error(Code::Range, message)
            .at(&schedule.span)
            .help("a plain number counts epochs; updates are written as `500steps`")
    };
    match &schedule.curve {
        _ if updates > 0 && warmup > updates => {
            return Err(refuse(format!("the warm-up takes {warmup} updates, but the training has only {updates}")));
        }
        Curve::Piecewise(points) if !points.is_sorted_by_key(|(at, _)| at.updates(per_epoch)) => {
            return Err(refuse("the points of `piecewise` must be in order".into()));
        }
        Curve::Plateau { .. } if select.is_none() => return Err(needs_val("`plateau`", &schedule.span)),
        _ => {}
    }

    let pieces = fields.read("accumulate", |setting| setting.between(1, *asked))?;
    let group = |setting: Setting| {
        setting.list()?.iter().map(|item| (kind!(Group, "a list of `params(…)`"))(setting.item(item))).collect()
    };
    let training = Training {
        optimizer: fields.read("optimizer", kind!(Optimizer, "an optimizer, such as `adam(lr = 0.001)`"))?.value,
        groups: fields.read("groups", group)?.value,
        schedule: crate::spec::Schedule { warmup: Period::Steps(warmup), ..schedule.value },
        loss: fields.read("loss", kind!(Loss, "a loss, such as `cross_entropy`"))?.value,
        batch,
        piece: asked.div_ceil(*pieces).min(batch),
        clip: fields.read("clip", |setting| setting.optional(Setting::positive))?.value,
        ema: fields.read("ema", |setting| setting.optional(Setting::decay))?.value,
        samples,
        updates,
        eval_every: eval_every.value,
        keep: keep.value,
        shuffle: fields.read("shuffle", |setting| setting.boolean())?.value,
        seed: fields.read("seed", |setting| setting.seed())?.value,
    };
    Ok((training, if *pieces > 1 { pieces.span } else { asked.span }))
}

/// `steps = 500` and `steps = 500steps` are the same.
fn count_of_steps(setting: Setting, per_epoch: usize) -> Result<usize> {
    let term = match setting.term.value {
        Value::Steps(steps) => &Value::Int(steps as i64).at(&setting.term.span),
        _ => setting.term,
    };
    Setting::new("steps", term).between(0, MAX_EPOCHS * per_epoch)
}
