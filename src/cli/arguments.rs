//! The commands and flags, whose doc comments are `exp --help` and the manual page. Scripts depend on them: add, but
//! never rename or remove.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};

use crate::commands::eval::ALL;
use crate::commands::new::Template;
use crate::diagnostic::{Origin, Source};
use crate::frontend::syntax::{self, ExprKind, Literal};
use crate::record::Rival;
use crate::report;
use crate::spec::{self, DeviceKind, Isa, Machine};
use crate::train::checkpointer::CheckpointInterval;

/// Checks, plans and runs the deep-learning experiments of a .exp file
#[derive(Parser)]
#[command(name = "exp", version, after_help = ENVIRONMENT)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Command,

    /// Overrides a field, a `let`, an argument (optimizer.lr=3e-4) or an axis of the spec
    #[arg(long, global = true, value_name = "NAME=EXPR")]
    pub set: Vec<String>,

    /// Reads overrides from a YAML file; `--set` is applied after it
    #[arg(long, global = true, value_name = "FILE")]
    pub set_file: Vec<PathBuf>,

    /// Sweeps a field, a `let`, an argument or an axis over a list
    #[arg(long, global = true, value_name = "NAME=LIST")]
    pub grid: Vec<String>,

    /// Keeps only the trials that meet this condition, such as 'lr < 0.1'
    #[arg(long = "where", global = true, value_name = "EXPR")]
    pub conditions: Vec<String>,

    /// Replaces every device in the spec with this kind, keeping only its `memory` argument
    #[arg(long, global = true, value_name = "KIND", value_parser = device_kind())]
    pub device: Option<DeviceKind>,

    /// Targets another machine: a YAML file, or v100, a100, h100, gtx580 or genoa. It works with check, show, plan,
    /// submit, results FILE, report FILE and lsp
    #[arg(long, global = true, value_name = "FILE|NAME", conflicts_with = "threads")]
    pub machine: Option<PathBuf>,

    /// Treats every warning as an error, also one that is stored with a result
    #[arg(long, global = true)]
    pub deny_warnings: bool,

    /// The folder for results, weights and checkpoints [default: $EXP_STORE, else .exp]
    #[arg(long, global = true, value_name = "DIR")]
    store: Option<PathBuf>,

    /// The number of threads for training and for loading data [default: the cores that this process may use]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=Machine::MAX_THREADS as i64))]
    threads: Option<u16>,

    /// The output format; dot is only for `plan`
    #[arg(long, global = true, value_enum, default_value_t = FormatFlag::Table)]
    pub format: FormatFlag,
}

pub const ENVIRONMENT: &str = "Environment:
  EXP_STORE         The default store
  EXP_DATA          Where standard datasets are looked for first, each in a folder of its name
  EXP_ISA           The widest instruction set to use: amx, avx512_fadd, avx512_bf16, avx512, avx2_fadd, avx2 or portable
  EXP_LAUNCHER      The command that starts MPI ranks, with its flags [default: mpirun, mpiexec or srun]
  EXP_MPI_LIBRARY   The MPI library that ranks load [default: that of the launcher's family]
  EXP_RANK_TIMEOUT  How long a rank may be silent before it counts as lost [default: 15s]
  HF_HOME           Where `hub(…)` caches its models; HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE are read too
  COLUMNS           The width that tables are fitted to [default: that of the terminal]
  NO_COLOR          Turns colours off";

const RANK_TIMEOUT: Duration = Duration::from_secs(15);
pub const SPLITS: [&str; 4] = [spec::SPLITS[0], spec::SPLITS[1], spec::SPLITS[2], ALL];

/// A spec, and which of its experiments a command works on
#[derive(Args)]
pub struct ExperimentArguments {
    /// The spec, a .exp file
    pub file: PathBuf,
    /// The names of the experiments to use [default: all]
    pub experiments: Vec<String>,
}

/// The trackers that a command sends trials to
#[derive(Args)]
pub struct TrackerArguments {
    /// Sends each trial to the MLflow server at this address
    #[arg(long, value_name = "URI")]
    pub mlflow: Option<String>,
    /// Sends each trial to this project of Weights & Biases, through the Python package wandb
    #[arg(long, value_name = "[ENTITY/]PROJECT", value_parser = NonEmptyStringValueParser::new())]
    pub wandb: Option<String>,
}

/// The commands of exp
#[derive(Subcommand)]
pub enum Command {
    /// Checks the spec, trains the trials that are not in the store yet, and prints the results
    Run {
        #[command(flatten)]
        spec: ExperimentArguments,
        /// Trains again even where a result is stored
        #[arg(long)]
        fresh: bool,
        /// Runs only two steps and a short evaluation of each distinct model and placement; stores nothing
        #[arg(long, conflicts_with = "fresh")]
        smoke: bool,
        /// The longest gap between checkpoints within an epoch: a time such as 90s, or steps such as 500steps
        #[arg(long, value_name = "SPAN", default_value = "5min", value_parser = interval, conflicts_with = "smoke")]
        checkpoint_every: CheckpointInterval,
        /// Prints one row for each trial, instead of the mean over seeds and folds
        #[arg(long)]
        each: bool,
        /// Appends each event to this file, as one line of JSON
        #[arg(long, value_name = "FILE")]
        events: Option<PathBuf>,
        /// Writes each trial's metrics into this folder for TensorBoard
        #[arg(long, value_name = "DIR", conflicts_with = "smoke")]
        tensorboard: Option<PathBuf>,
        #[command(flatten)]
        trackers: TrackerArguments,
        /// Names this run, for `exp results` and `exp diff --runs`
        #[arg(long, value_name = "NAME", conflicts_with = "smoke", value_parser = NonEmptyStringValueParser::new())]
        tag: Option<String>,
    },
    /// Finds the errors in every trial, without training
    Check {
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Lists the jobs that `run` would do, which of them are stored already, and how long the others would take
    Plan {
        #[command(flatten)]
        spec: ExperimentArguments,
        /// Plans as if nothing were stored
        #[arg(long)]
        fresh: bool,
        /// Predicts how many nodes of `--machine` would match this throughput in samples/s, as in A100=2500
        #[arg(long = "match", value_name = "NAME=RATE", value_parser = rival)]
        rivals: Vec<Rival>,
    },
    /// Submits the trials that are neither stored nor queued as Slurm jobs, for the cluster of `--machine`
    Submit {
        #[command(flatten)]
        spec: ExperimentArguments,
        /// Prints the batch scripts, and submits nothing
        #[arg(long)]
        dry_run: bool,
        /// The longest gap between checkpoints within an epoch: a time such as 90s, or steps such as 500steps
        #[arg(long, value_name = "SPAN", default_value = "5min", value_parser = interval)]
        checkpoint_every: CheckpointInterval,
    },
    /// Lists the queued Slurm jobs, and the finished ones of the last submission
    Status {
        /// Only the jobs of this file [default: all of the store]
        file: Option<PathBuf>,
        /// Waits until no job is queued or running
        #[arg(long)]
        wait: bool,
    },
    /// Cancels the queued Slurm jobs; those that are running save a checkpoint first
    Cancel {
        /// Only the jobs of this file [default: all of the store]
        file: Option<PathBuf>,
    },
    /// Does one task of a job; the scripts of `submit` call it
    #[command(hide = true)]
    Job { name: String, task: usize },
    /// Shows each model layer by layer: shape, parameters, FLOPs and device
    Show {
        #[command(flatten)]
        spec: ExperimentArguments,
    },
    /// Measures the median time of a training step for each trial; stores nothing
    Bench {
        #[command(flatten)]
        spec: ExperimentArguments,
        /// Also breaks the time down by layer and by pass
        #[arg(long)]
        profile: bool,
        /// Estimates the step on this many CPU cores, by timing its tasks one after the other
        #[arg(long, value_name = "N", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=4096))]
        cores: Option<usize>,
        /// For work on exp itself: times the CUDA kernels in this folder in place of the built-in ones
        #[arg(long, value_name = "FOLDER", hide = true)]
        kernels: Option<PathBuf>,
    },
    /// Describes a dataset: sample counts, shapes, classes, columns and statistics
    Data {
        file: PathBuf,
        /// The name of a dataset, or of an experiment that uses it [default: all that the experiments use]
        dataset: Option<String>,
        /// Also saves a sheet of training samples as the model gets them, after augmentation
        #[arg(long, value_name = "FILE.png")]
        to: Option<PathBuf>,
        /// Lists the samples of this split instead
        #[arg(long, value_name = "SPLIT", value_parser = spec::SPLITS, conflicts_with = "to")]
        members: Option<String>,
    },
    /// Prints stored results, and those so far of the trials in training
    Results {
        /// Only the trials of this file [default: everything in the store]
        file: Option<PathBuf>,
        /// Sorts by a metric, an axis or another key of the JSON, with the best first
        #[arg(long, value_name = "KEY")]
        sort: Option<String>,
        /// Prints one row for each epoch
        #[arg(long)]
        history: bool,
        /// Prints one row for each trial, instead of the mean over seeds and folds
        #[arg(long)]
        each: bool,
        /// Also writes each trial's metrics into this folder for TensorBoard
        #[arg(long, value_name = "DIR")]
        tensorboard: Option<PathBuf>,
        #[command(flatten)]
        trackers: TrackerArguments,
        /// Prints the results again whenever they change, until it is interrupted
        #[arg(long, conflicts_with_all = ["tensorboard", "mlflow", "wandb"])]
        watch: bool,
    },
    /// Writes stored results as one HTML page with tables, plots and diagrams
    Report {
        /// Only the trials of this file [default: everything in the store]
        file: Option<PathBuf>,
        /// The page to write
        #[arg(long, value_name = "FILE.html", default_value = "report.html")]
        to: PathBuf,
        /// Also writes each plot into this folder as SVG
        #[arg(long, value_name = "DIR")]
        plots: Option<PathBuf>,
        /// Writes each plot as PDF too
        #[arg(long, requires = "plots")]
        pdf: bool,
        /// Writes TEXT in the plots in place of a metric, an axis, a value or a whole label
        #[arg(long, value_name = "NAME=TEXT", value_parser = replacement)]
        label: Vec<(String, String)>,
        /// Puts a title into the plot of this name, such as curve-val_loss
        #[arg(long, value_name = "PLOT=TEXT", value_parser = replacement)]
        title: Vec<(String, String)>,
        /// Writes the page again whenever the results change, until it is interrupted
        #[arg(long)]
        watch: bool,
    },
    /// Shows how two trials or two runs differ in their settings and their results
    Diff {
        /// A trial's id or a prefix of it; or EXPERIMENT, FILE or FILE:EXPERIMENT for its best trial
        a: String,
        /// The trial to compare it with, named in the same way
        b: String,
        /// Compares two runs, setting by setting. Each is named by its tag, its experiment, its file or its commit
        #[arg(long)]
        runs: bool,
    },
    /// Prints a trial's log, even if the trial is still running or has failed
    Logs {
        /// A trial's id or a prefix of it; or EXPERIMENT, FILE or FILE:EXPERIMENT for its best trial
        trial: String,
    },
    /// Runs inference with a trial's model on new inputs, preprocessed as in training
    Predict {
        /// A trial's id or a prefix of it; or EXPERIMENT, FILE or FILE:EXPERIMENT for its best trial
        trial: String,
        /// Image or sound files or folders, tables, .npy arrays, or texts
        #[arg(required = true)]
        inputs: Vec<String>,
        /// Takes each input as a text, even if a file has that name
        #[arg(long)]
        text: bool,
        /// The encoding of text files and tables, such as windows-1252 [default: that of the training data]
        #[arg(long, value_name = "NAME", value_parser = encoding)]
        encoding: Option<spec::TextEncoding>,
        /// Prints this tensor in place of the prediction: one of `outputs(…)`, or a layer that `as` names
        #[arg(long, value_name = "NAME", conflicts_with_all = ["top", "tokens", "temperature", "seed"])]
        output: Option<String>,
        /// The folder for predicted masks and images [default: predicted-TRIAL]
        #[arg(long, value_name = "FOLDER")]
        to: Option<PathBuf>,
        /// Lists only the N likeliest classes, or samples from the N likeliest tokens (top-k)
        #[arg(long, value_name = "N")]
        top: Option<NonZeroUsize>,
        /// How many tokens a language model generates [default: 200]
        #[arg(long, value_name = "N")]
        tokens: Option<usize>,
        /// The sampling temperature; 0 always takes the likeliest token [default: 1]
        #[arg(long, value_name = "T", value_parser = temperature)]
        temperature: Option<f32>,
        /// The seed for sampling tokens [default: 0]
        #[arg(long, value_name = "N")]
        seed: Option<u64>,
    },
    /// Evaluates a trial's model on a dataset of any spec, and prints its metrics
    Eval {
        /// A trial's id or a prefix of it; or EXPERIMENT, FILE or FILE:EXPERIMENT for its best trial
        trial: String,
        /// A spec that has the dataset
        #[arg(value_name = "FILE.exp")]
        file: PathBuf,
        /// The name of a dataset, or of an experiment that uses it
        dataset: String,
        /// The split to evaluate. `all` is the `train` source with nothing held out; only `train` includes the samples
        /// that the trial was trained on [default: test, else a val with its own source, else all]
        #[arg(long, value_parser = SPLITS)]
        split: Option<String>,
    },
    /// Exports a trial's weights as safetensors in PyTorch's layouts, its model as ONNX or PyTorch, or a spec that reproduces it
    Export {
        /// A trial's id or a prefix of it; or EXPERIMENT, FILE or FILE:EXPERIMENT for its best trial
        trial: String,
        /// FILE.safetensors for the weights, FILE.onnx for the model, FILE.py for PyTorch, FILE.exp for the spec, or FOLDER/ for a PEFT
        /// adapter or a model that transformers loads
        #[arg(long, value_name = "FILE")]
        to: PathBuf,
        /// Adds the adapters to the weights, so that the folder has a whole model
        #[arg(long)]
        merge: bool,
        /// Overwrites the file even if it is not an unmodified export
        #[arg(long)]
        force: bool,
    },
    /// Removes the files of the store that no result or interrupted trial needs
    Gc {
        /// Lists the files, and removes nothing
        #[arg(long)]
        dry_run: bool,
        /// Also removes each trial's last checkpoint, from which it could resume or be extended
        #[arg(long)]
        all: bool,
    },
    /// Lists the devices that a trial can be placed on, and says why others cannot be used
    Devices {
        /// Runs every kind of kernel on each GPU, and compares the results with those of the CPU
        #[arg(long)]
        test: bool,
    },
    /// Formats specs: normalises spaces, indentation and blank lines, and keeps comments and line breaks
    Fmt {
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Changes nothing, and exits with 1 if a file is not formatted
        #[arg(long)]
        check: bool,
    },
    /// Describes a field, a built-in, or a part of the standard library
    Doc {
        /// The name to look up, such as conv, epochs, resnet or std.models [default: everything]
        name: Option<String>,
    },
    /// Explains the code of an error or a warning, with an example
    Explain {
        /// The code, such as exp::shape::mismatch [default: a line on each code]
        code: Option<String>,
    },
    /// Writes a spec to start from
    New {
        #[arg(value_enum)]
        kind: Template,
        /// The file to write [default: KIND.exp]
        file: Option<PathBuf>,
    },
    /// Runs the language server (LSP) for an editor
    Lsp {
        /// Changes nothing, since standard input and output are the only transport; some editors pass it
        #[arg(long, hide = true)]
        stdio: bool,
    },
    /// Prints a script that lets a shell complete exp's commands and flags
    Completions { shell: clap_complete::Shell },
    /// Prints the manual page, for `man -l -` or a folder of man pages
    Man,
}

/// The values of `--format`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum FormatFlag {
    Table,
    Csv,
    Json,
    Yaml,
    Markdown,
    Latex,
    Dot,
}

fn device_kind() -> impl TypedValueParser<Value = DeviceKind> {
    const KINDS: [DeviceKind; 4] = [DeviceKind::Cpu, DeviceKind::Cuda, DeviceKind::Wgpu, DeviceKind::Reference];
    let named = |name: String| KINDS.into_iter().find(|kind| kind.name() == name).expect("clap has checked the name");
    PossibleValuesParser::new(KINDS.map(DeviceKind::name)).map(named)
}

fn interval(text: &str) -> Result<CheckpointInterval, &'static str> {
    let parsed = syntax::parse_expression(&Source::new("", text, Origin::Flag)).ok();
    let interval = parsed.and_then(|expression| match *expression.kind {
        ExprKind::Literal(Literal::Steps(steps @ 1..)) => Some(CheckpointInterval::Steps(steps as usize)),
        ExprKind::Literal(Literal::Seconds(seconds)) => {
            Duration::try_from_secs_f64(seconds).ok().map(CheckpointInterval::Time)
        }
        _ => None,
    });
    interval.ok_or("it must be a time, such as 90s, 15min or 2h, or a number of updates, such as 500steps")
}

fn rival(text: &str) -> Result<Rival, &'static str> {
    let (name, rate) = text.rsplit_once('=').unwrap_or(("a GPU", text));
    let rate =
        rate.trim().parse::<f64>().ok().filter(|rate| rate.is_finite() && *rate > 0.0 && !name.trim().is_empty());
    let samples_per_s =
        rate.ok_or("it must be a name and the samples that it trains on in a second, such as A100=2500")?;
    Ok(Rival { name: name.trim().into(), samples_per_s })
}

fn replacement(text: &str) -> Result<(String, String), &'static str> {
    let (name, new) = text.split_once('=').ok_or("it must be a name and its text, such as 'lr=learning rate'")?;
    Ok((name.trim().into(), new.trim().into()))
}

fn encoding(name: &str) -> Result<spec::TextEncoding, &'static str> {
    spec::encoding_named(name).ok_or("it must be the name of an encoding, such as utf-8, windows-1252 or shift_jis")
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|value: &f32| value.is_finite() && *value >= 0.0).ok_or("it must be a number, at least 0")
}

fn ends_in(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|end| endings.iter().any(|known| end.eq_ignore_ascii_case(known)))
}

fn refuse(message: &str) -> ! {
    exit_with(CommandLine::command().error(ErrorKind::InvalidValue, message))
}

fn exit_with(error: clap::Error) -> ! {
    if crate::dist::ranks::is_first_to_say(&error.to_string()) {
        error.exit()
    }
    std::process::exit(error.exit_code())
}

pub fn names_a_folder(to: &std::path::Path) -> bool {
    to.extension().is_none() || to.to_string_lossy().ends_with(std::path::is_separator)
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

impl CommandLine {
    /// Parses the process's arguments, and ends the process if the usage is wrong.
    pub fn read() -> Self {
        let arguments = Self::try_parse().unwrap_or_else(|error| exit_with(error));
        if let Some(message) = arguments.wrong_usage() {
            refuse(message);
        }
        arguments
    }

    /// Finds a combination of command and flags that clap accepts, but that makes no sense.
    fn wrong_usage(&self) -> Option<&'static str> {
        use Command::*;
        let command = &self.command;
        let changes_trials = !(self.set.is_empty() && self.grid.is_empty() && self.set_file.is_empty())
            || (!self.conditions.is_empty() && !matches!(command, Results { .. } | Report { .. }))
            || (self.device.is_some() && !matches!(command, Predict { .. }));
        let takes_a_machine = matches!(command, Check { .. } | Plan { .. } | Show { .. } | Submit { .. })
            || matches!(command, Results { file: Some(_), .. } | Report { file: Some(_), .. });
        let evaluates = takes_a_machine || matches!(command, Run { .. } | Bench { .. } | Data { .. } | Eval { .. });
        Some(match command {
            Plan { rivals, .. } if !rivals.is_empty() && (self.machine.is_none() || self.format == FormatFlag::Dot) => {
                "`--match` needs `--machine`, and a format other than dot"
            }
            Plan { .. } => return None,
            _ if self.format == FormatFlag::Dot => "`--format dot` is for `exp plan` alone",
            Submit { .. } if self.machine.is_none() => {
                "`exp submit` needs `--machine`, with a file that describes the cluster"
            }
            _ if self.machine.is_some() && !takes_a_machine && !matches!(command, Lsp { .. }) => {
                "`--machine` is for `exp check`, `exp plan`, `exp show`, `exp submit`, `exp results FILE`, `exp report FILE` and `exp lsp`"
            }
            Fmt { .. } | New { .. } | Lsp { .. } | Completions { .. } | Man if self.format != FormatFlag::Table => {
                "this command prints no results to format"
            }
            _ if changes_trials && !evaluates => {
                "`--set`, `--set-file`, `--grid`, `--where` and `--device` change the trials of a file, and this command evaluates none"
            }
            Data { to: Some(to), .. } if !ends_in(to, &["png"]) => "`--to` must end in .png",
            Run { events: Some(to), .. } if to.as_os_str() == "-" => {
                "standard output has the results; `--events /dev/stderr` or a named pipe gives the events"
            }
            Run { smoke: true, trackers, .. } if trackers.mlflow.is_some() || trackers.wandb.is_some() => {
                "`--smoke` has no results for a tracker"
            }
            Eval { file, .. } if ends_in(file, &["csv", "parquet", "npy"]) || file.is_dir() => {
                "`exp eval` takes a spec, and in it a dataset such as `dataset new { train = csv(\"new.csv\", label = \"kind\") }`"
            }
            Report { to, .. } if !ends_in(to, &["html", "htm"]) => "`--to` must end in .html",
            Export { to, .. } if !ends_in(to, &["safetensors", "onnx", "py", "exp"]) && !names_a_folder(to) => {
                "`--to` must end in .safetensors, .onnx, .py or .exp, or in / for a folder"
            }
            Export { to, merge: true, .. } if !names_a_folder(to) => "`--merge` is for a folder, as in `--to merged/`",
            _ => return None,
        })
    }

    /// Whether the command depends on this machine's GPUs. Looking for them takes longer than a check does.
    pub fn looks_for_gpus(&self) -> bool {
        use Command::*;
        let command = &self.command;
        let runs_a_model = matches!(command, Run { .. } | Bench { .. } | Job { .. } | Predict { .. } | Eval { .. });
        runs_a_model || matches!(command, Plan { .. } | Submit { .. } | Results { .. } | Report { .. } | Devices { .. })
    }

    /// Returns the output format. A table is fitted to `COLUMNS`, or else to the width of the terminal.
    pub fn report_format(&self) -> report::Format {
        let window = || {
            let of_the_terminal = std::io::stdout().is_terminal().then(terminal_size::terminal_size).flatten();
            let asked = variable("COLUMNS").and_then(|text| text.to_str()?.parse().ok());
            asked.or(of_the_terminal.map(|(width, _)| width.0)).filter(|&width| width > 0)
        };
        match self.format {
            FormatFlag::Table | FormatFlag::Dot => report::Format::Table(window()),
            FormatFlag::Csv => report::Format::Csv,
            FormatFlag::Json => report::Format::Json,
            FormatFlag::Yaml => report::Format::Yaml,
            FormatFlag::Markdown => report::Format::Markdown,
            FormatFlag::Latex => report::Format::Latex,
        }
    }

    pub fn completions(shell: clap_complete::Shell) -> String {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Self::command(), "exp", &mut script);
        String::from_utf8_lossy(&script).into_owned()
    }

    pub fn store(&self) -> PathBuf {
        self.store.clone().or_else(|| variable("EXP_STORE").map(PathBuf::from)).unwrap_or_else(|| ".exp".into())
    }

    pub fn threads(&self) -> Option<usize> {
        self.threads.map(usize::from)
    }

    pub fn rank_timeout() -> Duration {
        let Some(text) = variable("EXP_RANK_TIMEOUT") else { return RANK_TIMEOUT };
        match interval(&text.to_string_lossy()) {
            Ok(CheckpointInterval::Time(time)) if time >= Duration::from_secs(2) => time,
            _ => {
                refuse(&format!("EXP_RANK_TIMEOUT is {text:?}, but must be a time of at least 2s, such as 60s or 5min"))
            }
        }
    }

    pub fn isa() -> Option<Isa> {
        let name = variable("EXP_ISA")?.to_string_lossy().into_owned();
        Isa::named(&name.to_lowercase())
            .or_else(|| refuse(&format!("EXP_ISA is {name:?}, but must be {}", Isa::choices())))
    }
}
