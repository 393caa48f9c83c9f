//! The stable names of diagnostics. Scripts match on them, so a code is never renamed or given a new meaning.

macro_rules! codes {
    ($($(#[doc = $meaning:literal])+ $variant:ident = $name:literal,)+) => {
        /// The kind of a diagnostic, which users see as a name such as `exp::shape::input`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code {
            $($(#[doc = $meaning])+ $variant,)+
        }

        impl Code {
            /// Every code, with the sentence that says what it means.
            pub const ALL: &[(Code, &str)] = &[$((Code::$variant, concat!($($meaning),+)),)+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Code::$variant => concat!("exp::", $name),)+
                }
            }
        }
    };
}

codes! {
    /// A spec, or a file that it imports, cannot be read as text.
    Unreadable = "source::unreadable",
    /// The text does not follow the grammar.
    Syntax = "syntax::invalid",
    /// The text could be read in two ways, or would not train as it reads.
    Ambiguous = "syntax::ambiguous",
    /// Nothing of this name is declared, imported or built in.
    UnknownName = "name::unknown",
    /// One scope gives the same name twice.
    Duplicate = "name::duplicate",
    /// A value, a model, an import or an experiment depends on itself.
    Cycle = "name::cycle",
    /// `classes` or `channels` is read where it has no value yet.
    OutsideModel = "name::outside_model",
    /// A `let` has the name of a field, but does not set that field.
    NotAField = "name::not_a_field",
    /// Nothing reads a `let`.
    UnusedLet = "name::unused",
    /// An axis has the name of a `let` that the file's models read, and does not reach them.
    Hidden = "name::hidden",
    /// A call has an argument too many, too few, or one that its callee does not take.
    Argument = "call::argument",
    /// A value is of another kind than its place needs.
    Type = "value::type",
    /// A value is of the right kind, but outside what its place allows.
    Range = "value::range",
    /// A dataset or an experiment lacks a field that it needs, or has one that does not exist.
    Field = "field::invalid",
    /// A grid has no trials, paired values do not match their names, or an axis reads a later one.
    Grid = "grid::invalid",
    /// An axis changes nothing in any trial.
    UnusedAxis = "grid::idle_axis",
    /// Two trials of one experiment mean the same.
    EqualTrials = "grid::equal_trials",
    /// A distribution is an axis without `search`, or `search` or `stop` has nothing to do.
    Search = "grid::search",
    /// A `--set`, `--set-file` or `--grid` is malformed, or names nothing that can be set, or nothing that is read.
    Override = "flag::set",
    /// This release checks this part of the language, but cannot run it.
    Unsupported = "unsupported",
    /// The spec is beyond one of the documented limits.
    Limit = "limit",
    /// A layer cannot take the shape that comes into it.
    LayerInput = "shape::input",
    /// A kernel or a patch is larger than its padded input.
    KernelTooLarge = "shape::kernel",
    /// Branches give shapes that cannot be joined.
    Mismatch = "shape::mismatch",
    /// The model's output does not fit the classes of the data.
    Output = "shape::output",
    /// A model's heads do not match the targets or the losses, or something follows them.
    Heads = "model::heads",
    /// A model ends with a `softmax` that its loss applies as well, or with an activation that keeps it from its target.
    FinalSoftmax = "model::final_softmax",
    /// A convolution's arguments look like PyTorch's, which start with the width that comes in.
    ArgumentOrder = "model::argument_order",
    /// Two dense layers have nothing between them.
    LinearPair = "model::linear_pair",
    /// A model that predicts each next token can see it.
    SeesTheFuture = "model::sees_the_future",
    /// A model takes the first token, which has seen none of the others.
    FirstTokenOnly = "model::first_token_only",
    /// What a layer gives never reaches the model's output.
    UnusedLayer = "model::unused_layer",
    /// Batch-norm would see a single value for each channel, which it turns into zero.
    BatchOfOne = "train::batch_of_one",
    /// A group selects only parameters that are never trained.
    UnusedGroup = "train::idle_group",
    /// `accumulate` or `micro_batches` changes what batch-norm computes.
    MicroBatchNorm = "train::pieces",
    /// The loss does not suit the task or the data.
    Loss = "train::loss",
    /// A metric does not suit the task, or `select` reads one that is missing or reads it the wrong way round.
    Metric = "train::metric",
    /// A trial has diverged, and this is where the first value that is not finite came from.
    Diverged = "train::diverged",
    /// The weights in `start_from` or `pretrained` are absent, or do not fit the model or the data.
    Start = "train::start_from",
    /// A trial could not be trained to its end.
    TrialFailed = "train::failed",
    /// A data file is absent or cannot be opened.
    DataMissing = "data::missing",
    /// A data file is cut short, damaged or of another format.
    DataFormat = "data::format",
    /// The data contradicts itself, or what the dataset declares.
    DataMismatch = "data::mismatch",
    /// A split is left without samples.
    EmptySplit = "data::empty_split",
    /// `val` or `test` has samples of `train`.
    Leak = "data::leak",
    /// A class has no training samples, or there is only one class.
    EmptyClass = "data::empty_class",
    /// A transform or an augmentation cannot take its sample, or training and evaluation get different shapes.
    Transform = "data::transform",
    /// A value could be read in two ways, or two values may be one.
    DataAmbiguous = "data::ambiguous",
    /// A column looks like an id, gives the label away, or has too many values to learn from.
    Column = "data::column",
    /// Some samples, or a part of each, are not used as the files have them.
    PassedOver = "data::passed_over",
    /// A download failed or has the wrong checksum.
    Download = "data::download",
    /// The placement asks for something that this machine lacks.
    Device = "place::device",
    /// The parts that `on` marks do not match the workers, or a worker has nothing to do.
    Parts = "place::parts",
    /// The placement changes what is learned, and not only where.
    Asynchronous = "place::asynchronous",
    /// The file of `--machine` is not a description of a machine.
    Machine = "place::machine",
    /// A trial needs more memory than its device has.
    Memory = "place::memory",
    /// The ranks of a training on several nodes cannot start, disagree, or have lost one of their number.
    Ranks = "cluster::ranks",
    /// Slurm is missing or refuses a job, or a job cannot do what it was submitted for.
    Slurm = "cluster::slurm",
    /// There is too little to predict from.
    Prediction = "cluster::prediction",
    /// The store cannot be read or written, or comes from a newer release.
    Store = "store::unusable",
    /// A file in the store is damaged, and its trial counts as not stored.
    Damaged = "store::damaged",
    /// No experiment or stored trial matches, or several do.
    NoMatch = "select::no_match",
    /// A name stands for a trial that may not be the one that you expect.
    Chosen = "select::chosen",
    /// An export has only a part of the model in the file that you have named.
    Partial = "output::partial",
    /// An experiment tracker cannot be reached, or refuses what it is sent.
    Tracker = "output::tracker",
    /// An output file cannot be written.
    Write = "output::unwritable",
}

impl Code {
    /// Returns the long explanation of a code: what is wrong, how to fix it, and an example if a spec can show it.
    pub fn explanation(name: &str) -> Option<&'static str> {
        let mut sections = include_str!("explanations.md").split("\n## ");
        sections.find_map(|section| section.strip_prefix(name)?.strip_prefix("\n\n")).map(str::trim_end)
    }
}
