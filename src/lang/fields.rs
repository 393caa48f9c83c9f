//! The fields of experiments and datasets, each with its default and its meaning.

use super::builtins::parse_constant;
use super::habits;
use crate::diagnostic::{Code, Diagnostic};
use crate::syntax::{Expr, Name};

pub struct Field {
    pub name: &'static str,
    /// As source text. A field without one is required.
    pub default: Option<&'static str>,
    /// `None` for a field of the language that this release accepts only at its default.
    pub doc: Option<&'static str>,
}

const fn required(name: &'static str, doc: &'static str) -> Field {
    Field { name, default: None, doc: Some(doc) }
}

const fn optional(name: &'static str, default: &'static str, doc: &'static str) -> Field {
    Field { name, default: Some(default), doc: Some(doc) }
}

const fn planned(name: &'static str, default: &'static str) -> Field {
    Field { name, default: Some(default), doc: None }
}

pub const EXPERIMENT: &[Field] = &[
    required("data", "A dataset."),
    required("model", "A layer that gives one logit for each class, or that for each token."),
    optional("optimizer", "adam(lr = 0.001)", "How the weights follow their gradients."),
    optional("groups", "[]", "Other settings for some parameters, as a list of `params(…)`. Later entries win."),
    optional("schedule", "constant", "A factor on the learning rate."),
    optional("loss", "cross_entropy", "What is minimised."),
    optional("batch", "64", "Samples per update."),
    optional("epochs", "10", "Passes over the training split. `0` evaluates and stores the initial weights."),
    optional("steps", "none", "The number of updates, in place of `epochs`."),
    optional(
        "eval_every",
        "1",
        "Epochs between evaluations on `val`, or updates as `250steps`. There is always one at the end.",
    ),
    optional(
        "keep",
        "last",
        "Whose weights and metrics are the result: the `last` evaluation's, or the `best` one's by `select`.",
    ),
    optional("clip", "none", "The largest norm of all gradients together, as in `clip_grad_norm_`."),
    optional("accumulate", "1", "Pieces that a batch goes through the model in, to save memory."),
    optional(
        "ema",
        "none",
        "The decay of a moving average of the weights, which is then what is evaluated and stored.",
    ),
    optional("shuffle", "true", "Whether each epoch takes the samples in a new order."),
    optional("drop_last", "false", "Whether a short last batch is left out."),
    optional("seed", "0", "Decides the initial weights, the order of the samples and dropout."),
    optional(
        "select",
        "none",
        "What \"best\" means, by the mean over `seed`. `none` is the highest `val_accuracy`, or for `next_token` the lowest `val_loss`.",
    ),
    optional("place", "auto", "Where the arithmetic happens."),
    optional(
        "exclusive",
        "none",
        "Whether a result counts only for this hardware and number of threads, so that times can be compared. `none` is \
         `true` where `place` varies.",
    ),
    planned("augment", "none"),
    planned("precision", "f32"),
    planned("metrics", "[]"),
    planned("start_from", "none"),
    planned("search", "none"),
    planned("stop", "none"),
];

pub const DATASET: &[Field] = &[
    required("train", "A source."),
    optional("test", "none", "A source, or a fraction of `train` to hold out, with each class in proportion."),
    optional("val", "none", "The same, drawn after `test`. Where neither is written it is 0.1, except for `noise`."),
    optional("split_seed", "0", "Decides which samples are held out."),
    optional(
        "limit",
        "none",
        "The most samples in each split: the first ones of `idx`, otherwise a share of each class.",
    ),
    optional(
        "normalize",
        "standardize",
        "`standardize`, `(mean, std)` with one number or one for each channel, or `none`. Pixels are in [0, 1] before it.",
    ),
    optional(
        "task",
        "none",
        "`classify`, or `next_token` for token ids. `none` follows the model: a sequence of logits predicts each next token.",
    ),
    optional("shape", "none", "What a sample must turn out to be."),
    optional(
        "classes",
        "none",
        "What the number of classes, one more than the largest training label, must turn out to be.",
    ),
    optional(
        "count",
        "none",
        "What the size of `train` must turn out to be. With `shape` and `classes`, it lets a spec be checked without the data.",
    ),
    planned("transform", "none"),
    planned("eval_transform", "none"),
    planned("features", "none"),
    planned("drop", "none"),
    planned("on_error", "fail"),
];

impl Field {
    pub fn default_value(&self) -> Option<Expr> {
        self.default.map(parse_constant)
    }

    /// For a planned field that is given another value than its default.
    pub fn refusal(&self, span: &crate::diagnostic::Span) -> Diagnostic {
        super::builtins::unsupported(
            &format!("`{}` other than `{}`", self.name, self.default.unwrap_or_default()),
            span,
        )
    }
}

pub fn find(fields: &'static [Field], name: &str) -> Option<&'static Field> {
    fields.iter().find(|field| field.name == name)
}

/// `owner` is "an experiment" or "a dataset".
pub fn unknown(fields: &'static [Field], owner: &str, name: &Name) -> Diagnostic {
    let usable = || fields.iter().filter(|field| field.doc.is_some()).map(|field| field.name);
    let error = Diagnostic::error(Code::Field, format!("{owner} has no field `{name}`")).at(&name.span);
    match habits::field_for(&name.text).filter(|_| find(fields, "model").is_some()) {
        Some(field) => error.help(habits::how_to_set(field, "…")),
        None => error
            .help(format!("the fields are {}; any other name needs `let`", usable().collect::<Vec<_>>().join(", ")))
            .suggest(&name.text, fields.iter().map(|field| field.name)),
    }
}
