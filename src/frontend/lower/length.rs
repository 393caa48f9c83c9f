//! Reads the fields that say how long training lasts and when things happen, and checks them against the data.

use super::fields::Fields;
use super::objective::hold_out;
use crate::diagnostic::{Code, Diagnostic, Result, Span, plural};
use crate::frontend::eval::{Setting, Value, kind};
use crate::spec::{Curve, Data, Located, Period, Schedule, Search, Stop};

const MAX_EPOCHS: usize = 1_000_000;

/// The fields of an experiment that depend on each other and on the size of the training split.
pub struct LengthFields {
    pub schedule: Located<Schedule>,
    pub batch: Located<usize>,
    pub micro_batches: Located<usize>,
    drop_last: bool,
    pub length: Located<Period>,
    pub eval_every: Located<Period>,
    pub keep_best: Located<bool>,
    pub search: Option<Located<Search>>,
    pub stop: Option<Located<Stop>>,
}

impl LengthFields {
    pub fn read(fields: &mut Fields) -> Option<Self> {
        let schedule = fields.read("schedule", kind!(Schedule, "a schedule, such as `cosine`"));
        let batch = fields.read("batch", |setting| setting.count());
        let most = batch.as_ref().map_or(usize::MAX, |batch| batch.value);
        let micro_batches = fields.read("accumulate", |setting| setting.between(1, most));
        let drop_last = fields.read("drop_last", |setting| setting.boolean());
        let steps = fields.read("steps", |setting| setting.optional(count_of_steps));
        let epochs = fields.read("epochs", |setting| setting.between(0, MAX_EPOCHS));
        let eval_every = fields.read("eval_every", |setting| setting.period());
        let keep_best = fields.read("keep", |setting| setting.one_of([("last", false), ("best", true)]));
        let search =
            fields.read("search", |setting| setting.optional(kind!(Search, "`random(trials)` or `tpe(trials)`")));
        let stop = fields
            .read("stop", |setting| setting.optional(kind!(Stop, "`asha`, `patience(epochs)` or `after(epochs)`")));

        let (epochs, stop, mut keep_best) = (epochs?, stop?.transpose(), keep_best?);
        if let Some(Located { value: Stop::Patience(_), .. }) = stop {
            keep_best.value |= !fields.outline.writes("keep");
        }
        let by_epochs = || epochs.map(|epochs| Period::Epochs(epochs as f64));
        Some(Self {
            schedule: schedule?,
            batch: batch?,
            micro_batches: micro_batches?,
            drop_last: drop_last?.value,
            length: steps?.transpose().map_or_else(by_epochs, |steps| steps.map(Period::Steps)),
            eval_every: eval_every?,
            keep_best,
            search: search?.transpose().filter(|_| !fields.is_refit),
            stop,
        })
    }

    /// Returns the span of the field that decides how many samples go through the model at once.
    pub fn batch_span(&self) -> Span {
        if *self.micro_batches > 1 { &self.micro_batches.span } else { &self.batch.span }.clone()
    }

    /// Returns the numbers of samples and of updates in an epoch.
    pub fn epoch(&self, data: &Data) -> (usize, usize) {
        let (available, batch) = (data.description.train, self.batch.min(data.description.train));
        let samples = if self.drop_last { available / batch * batch } else { available };
        (samples, samples.div_ceil(batch))
    }

    /// Reports where the fields do not fit each other or the data.
    pub fn check(&self, data: &Data) -> Vec<Diagnostic> {
        let (available, (_, per_epoch), mut diagnostics) = (data.description.train, self.epoch(data), Vec::new());
        if self.drop_last && *self.batch > available {
            let error = Diagnostic::error(Code::Range, "with `drop_last`, this batch leaves nothing to train on");
            return vec![error.label(&self.batch.span, format!("the training split has only {available} samples"))];
        }
        let (updates, warmup) = (self.length.updates(per_epoch), self.schedule.warmup.updates(per_epoch));
        let mut refuse = |message: String, span: &Span| {
            let help = "a plain number counts epochs; updates are written as `500steps`";
            diagnostics.push(Diagnostic::error(Code::Range, message).at(span).help(help));
        };
        if self.eval_every.updates(per_epoch) == 0 {
            refuse("`eval_every` must be at least one update".into(), &self.eval_every.span);
        }
        if updates > 0 && warmup > updates {
            let message = format!("the warm-up takes {warmup} updates, but the training has only {updates}");
            refuse(message, &self.schedule.span);
        } else if matches!(&self.schedule.curve, Curve::Piecewise(points) if !points.is_sorted_by_key(|(at, _)| at.updates(per_epoch)))
        {
            refuse("the points of `piecewise` must be in order".into(), &self.schedule.span);
        }
        let epochs = updates.div_ceil(per_epoch);
        if epochs > MAX_EPOCHS {
            let message = format!("`steps` must be at most {}, which is {MAX_EPOCHS} epochs", MAX_EPOCHS * per_epoch);
            diagnostics.push(Diagnostic::error(Code::Range, message).at(&self.length.span));
        }
        if let Some(Located {
            value: Stop::Asha { min_epochs: wait, .. } | Stop::Patience(wait) | Stop::After(wait),
            span,
        }) = &self.stop
            && *wait >= epochs
        {
            let message =
                format!("this waits for {}, so it never stops a training of {epochs}", plural(*wait, "epoch"));
            diagnostics.push(Diagnostic::warning(Code::Search, message).at(span));
        }

        let judge = self.stop.as_ref().filter(|stop| !matches!(stop.value, Stop::After(_)));
        let judges = [
            ("`eval_every`", (self.eval_every.updates(per_epoch) != per_epoch).then_some(&self.eval_every.span)),
            ("`keep = best`", (*self.keep_best && judge.is_none()).then_some(&self.keep_best.span)),
            ("`plateau`", matches!(self.schedule.curve, Curve::Plateau { .. }).then_some(&self.schedule.span)),
            ("`tpe`", self.search.as_ref().filter(|search| search.round.is_some()).map(|search| &search.span)),
            ("`stop`", judge.map(|stop| &stop.span)),
        ];
        for (what, span) in judges.into_iter().filter(|_| data.dataset.val.is_none()) {
            let error = Diagnostic::error(Code::Field, format!("{what} needs a `val` split, and the data has none"));
            diagnostics.extend(span.map(|span| error.at(span).help(hold_out(data))));
        }
        diagnostics
    }
}

/// `steps = 500` and `steps = 500steps` are the same.
fn count_of_steps(setting: Setting) -> Result<usize> {
    match setting.term.value {
        Value::Steps(steps) => Ok(steps as usize),
        _ => setting.between(0, usize::MAX),
    }
}
