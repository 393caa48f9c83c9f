//! The fields of experiments and datasets, each with its default and its documentation.

use crate::diagnostic::{Code, Diagnostic};
use crate::frontend::hints;
use crate::frontend::stdlib::parse_constant;
use crate::frontend::syntax::{self, Expr, Name};

/// A field that an experiment or a dataset may have.
pub struct Field {
    pub name: &'static str,
    /// The default as source text. A field without one is required.
    pub default: Option<&'static str>,
    pub doc: &'static str,
}

/// Makes a table of `name => default` entries. The doc comment of each is what `exp doc` prints for it.
macro_rules! fields {
    ($($(#[doc = $doc:literal])+ $name:ident => $default:expr,)+) => {
        &[$(Field { name: stringify!($name), default: $default, doc: concat!($($doc),+).trim_ascii() },)+]
    };
}

pub const EXPERIMENT: &[Field] = fields! {
    /// A dataset.
    data => None,
    /// A layer that gives what the task needs, such as one logit for each class; or `heads(…)`.
    model => None,
    /// The optimizer, such as `sgd(…)` or `adamw(…)`.
    optimizer => Some("adam(lr = 0.001)"),
    /// Parameter groups with their own optimizer settings, as a list of `params(…)`. Later entries win.
    groups => Some("[]"),
    /// The learning-rate schedule, as a factor on the optimizer's `lr`.
    schedule => Some("constant"),
    /// The loss to minimise. For `regress` and `reconstruct` the default is `mse`, and for `multilabel` it is `bce`.
    loss => Some("cross_entropy"),
    /// A list of metrics to compute on `val` and `test` besides loss and accuracy. It replaces the task's own: `rmse`
    /// and `r2` for `regress` (`psnr` for images), `iou` for `segment`, `f1` for `tag` and `multilabel`, and `perplexity`
    /// for `next_token`.
    metrics => Some("none"),
    /// The batch size, in samples per update.
    batch => Some("64"),
    /// Passes over the training split. `0` evaluates and stores the initial weights.
    epochs => Some("10"),
    /// The number of updates, in place of `epochs`.
    steps => Some("none"),
    /// Epochs between evaluations on `val`, or updates as `250steps`. There is always one at the end.
    eval_every => Some("1"),
    /// Which evaluation's weights and metrics are the result: the `last`, or the `best` by `select`. Under `patience`
    /// the default is `best`.
    keep => Some("last"),
    /// Gradient clipping: the largest norm of all gradients together, as in `clip_grad_norm_`.
    clip => Some("none"),
    /// Gradient accumulation: the number of micro-batches that each batch is split into, to save memory.
    accumulate => Some("1"),
    /// The decay of an exponential moving average of the weights, which is then what is evaluated and stored.
    ema => Some("none"),
    /// Whether each epoch takes the samples in a new order.
    shuffle => Some("true"),
    /// Whether a short last batch is left out.
    drop_last => Some("false"),
    /// Decides the initial weights, the order of the samples, augmentation, dropout and the points of a `search`.
    seed => Some("0"),
    /// The metric that decides which trial is best, averaged over the axes `seed` and `fold`. `none` is the highest
    /// `val_accuracy` for `classify` without heads, `val_iou` for `segment` and `val_f1` for `tag`; otherwise it is the
    /// lowest `val_loss`, or a metric that all trials have if their losses differ.
    select => Some("none"),
    /// Whether the winning setting is then trained again, on `train` and `val` together. The experiment's name then
    /// stands for that model.
    refit => Some("false"),
    /// The device to train on, or a way to use several, such as `data_parallel(…)`.
    place => Some("auto"),
    /// Whether a result counts only for this hardware and number of threads, so that times can be compared. `none` is
    /// `true` where `place` varies.
    exclusive => Some("none"),
    /// Data augmentation: random transforms of the training samples, joined with `->`.
    augment => Some("none"),
    /// `bf16` is mixed precision: matmuls round their operands to bfloat16, and sums and the weights stay in `f32`.
    /// A training also stores activations in it.
    /// On CUDA, `tf32` rounds only the operands, to TensorFloat-32.
    precision => Some("f32"),
    /// The initial weights, for fine-tuning: `best(experiment)`, `weights(file)` or `hub(name)`.
    start_from => Some("none"),
    /// `lora(…)` freezes the model, and trains low-rank adapters beside its dense layers.
    adapters => Some("none"),
    /// A hyperparameter search, `random(trials)` or `tpe(trials)`, in place of the whole grid.
    search => Some("none"),
    /// Early stopping: `asha`, `patience(epochs)` or `after(epochs)`.
    stop => Some("none"),
};

pub const DATASET: &[Field] = fields! {
    /// The source of the training samples, such as `images(…)` or `csv(…)`.
    train => None,
    /// A source, `kfold(…)`, or a fraction of `train` to hold out, stratified by class.
    test => Some("none"),
    /// A source, `kfold(…)`, or a fraction of `train` that is drawn after `test`. Where neither is written it is 0.1,
    /// except for `noise`.
    val => Some("none"),
    /// Decides which samples are held out.
    split_seed => Some("0"),
    /// A column, or `from_name(pattern)` for image and sound files. Samples of one group stay on one side of every split and
    /// fold. The column is not a feature.
    group => Some("none"),
    /// A column that orders the rows. `val` and `test` are then the latest, and `kfold` walks forward. It is not a
    /// feature unless `features` lists it.
    time => Some("none"),
    /// With `time`, `(past, steps)`: a sample is `past` rows, and its target is the label of the next `steps` rows.
    window => Some("none"),
    /// The longest step between two rows of a `window`: a duration, or a number of days or of the `time` column's units.
    /// `none` is one and a half times the usual step.
    max_gap => Some("none"),
    /// Whether equal samples are copies, which stay `together` on one side of a split, or `independent` observations.
    /// `none` is `together`, and is refused where rows repeat by chance.
    duplicates => Some("none"),
    /// The most samples in each split: the first ones of `idx`, `cifar` and `text`, otherwise a share of each class.
    limit => Some("none"),
    /// `standardize`, `(mean, std)` with one number or one for each channel, or `none`. Pixels are in [0, 1] before it.
    /// If it is left out, pretrained weights in `start_from` decide it.
    normalize => Some("standardize"),
    /// `classify`, `regress`, `multilabel`, `segment`, `tag`, `next_token` or `reconstruct`, or `targets(…)` of them.
    /// `none` infers it from the labels and the model.
    task => Some("none"),
    /// The expected shape of a sample, as it is read or once it is transformed.
    shape => Some("none"),
    /// The expected number of classes, or of a regression's targets; or `targets(…)` of them.
    classes => Some("none"),
    /// The expected size of `train`. With `shape` and `classes`, it lets a spec be checked without the data.
    count => Some("none"),
    /// A number of random samples, of the declared `shape` and `classes`, to use in place of the files. It is for
    /// trying and timing a spec.
    stand_in => Some("none"),
    /// Deterministic transforms for all samples, such as `resize(256) -> center_crop(224)`.
    transform => Some("none"),
    /// Deterministic transforms that follow `transform` for `val` and `test`, as `augment` does for training.
    eval_transform => Some("none"),
    /// The columns of a table that the model gets, as a list or as `inputs(…)`. `none` is all but the label, row counters and unique ids.
    features => Some("none"),
    /// The columns of a table that the model does not get.
    drop => Some("none"),
    /// Whether labels that differ only in their letter case, a full stop or the order of their tags are the `same`
    /// class, or `different` ones. `none` refuses them.
    similar_labels => Some("none"),
    /// `(black, white)`: the values of image files that become 0 and 1. `none` is all that their format can hold.
    pixel_range => Some("none"),
    /// Whether an unreadable sample makes the run `fail`, or is one to `skip`.
    on_error => Some("fail"),
    /// Where the images of `images` and `tar` are cached once they are decoded and transformed: in `memory`, on `disk`,
    /// or `none`. `auto` is `memory` for a small dataset. Tables, arrays and texts are kept in `memory`, or on `disk`
    /// if they might take more than half of it.
    cache => Some("auto"),
};

impl Field {
    pub fn default_value(&self) -> Option<Expr> {
        self.default.map(parse_constant)
    }
}

pub fn find(fields: &'static [Field], name: &str) -> Option<&'static Field> {
    fields.iter().find(|field| field.name == name)
}

pub fn is_experiment_field(name: &str) -> bool {
    find(EXPERIMENT, name).is_some()
}

/// The error for a field that does not exist. `owner` is "an experiment" or "a dataset".
pub fn unknown(fields: &'static [Field], owner: &str, name: &Name) -> Diagnostic {
    let names = || fields.iter().map(|field| field.name);
    let error = Diagnostic::error(Code::Field, format!("{owner} has no field `{name}`")).at(&name.span);
    match hints::field_for(&name.text).filter(|_| find(fields, "model").is_some()) {
        Some(field) => error.help(hints::how_to_set(field, "…")),
        None if is_experiment_field(&name.text) => error.help("that is a field of an experiment"),
        None => error
            .help(format!("the fields are {}; any other name needs `let`", syntax::list(names())))
            .suggest(&name.text, names()),
    }
}
