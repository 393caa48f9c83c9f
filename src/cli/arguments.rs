//! The commands and flags. Scripts depend on them: add, but never rename or remove.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand, ValueEnum};

use crate::spec::{Isa, Machine};

/// Checks, plans and runs the deep-learning experiments of a .exp file
#[derive(Parser)]
#[command(name = "exp", version, after_help = ENVIRONMENT)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,

    /// Replaces a field, a `let`, an argument (optimizer.lr=3e-4) or an axis
    #[arg(long, global = true, value_name = "NAME=EXPR")]
    pub set: Vec<String>,

    /// Sweeps a field, a `let`, an argument or an axis over a list
    #[arg(long, global = true, value_name = "NAME=LIST")]
    pub grid: Vec<String>,

    /// Only the trials for which this holds
    #[arg(long = "where", global = true, value_name = "EXPR")]
    pub conditions: Vec<String>,

    /// Treats a warning about the spec or its data as an error
    #[arg(long, global = true)]
    pub deny_warnings: bool,

    /// Where results are kept [default: $EXP_STORE, else .exp]
    #[arg(long, global = true, value_name = "DIR")]
    store: Option<PathBuf>,

    /// Threads for training [default: the cores that this process may use]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=Machine::MAX_THREADS as i64))]
    threads: Option<u16>,

    /// How results are printed; dot is for `plan` alone
    #[arg(long, global = true, value_enum, default_value_t = Format::Table)]
    pub format: Format,
}

const ENVIRONMENT: &str = "Environment:
  EXP_STORE  The default store
  EXP_DATA   Where standard datasets are looked for first, each in a folder of its name
  EXP_ISA    The widest instruction set to use: avx512, avx2 or portable
  NO_COLOR   Turns colours off";

#[derive(Subcommand)]
pub enum Command {
    /// Checks and plans, trains what is not in the store yet, and prints the results
    Run {
        file: PathBuf,
        /// The experiments to run [default: all]
        experiments: Vec<String>,
        /// Trains again even where a result is stored
        #[arg(long)]
        fresh: bool,
        /// Only two steps and a short evaluation of each distinct model and place; stores nothing
        #[arg(long, conflicts_with = "fresh")]
        smoke: bool,
    },
    /// Finds the errors in every trial, without training
    Check {
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Lists the jobs that `run` would do, and which of them are stored already
    Plan {
        file: PathBuf,
        /// The experiments to plan [default: all]
        experiments: Vec<String>,
        /// Plans as if nothing were stored
        #[arg(long)]
        fresh: bool,
    },
    /// Shows each model layer by layer: shape, parameters, FLOPs and device
    Show {
        file: PathBuf,
        /// The experiments to show [default: all]
        experiments: Vec<String>,
    },
    /// Measures the median time of a training step for each trial; stores nothing
    Bench {
        file: PathBuf,
        /// The experiments to time [default: all]
        experiments: Vec<String>,
        /// Also gives the time of each layer in each pass
        #[arg(long)]
        profile: bool,
    },
    /// Prints stored results
    Results {
        /// Only the trials of this file [default: everything in the store]
        file: Option<PathBuf>,
        /// A metric, an axis or another key of the JSON; the best comes first
        #[arg(long, value_name = "KEY")]
        sort: Option<String>,
        /// One row for each epoch
        #[arg(long)]
        history: bool,
    },
    /// Writes a trial's weights to a file, in PyTorch's layouts
    Export {
        /// A trial's id, the start of one, or an experiment's name for its best trial
        trial: String,
        #[arg(long, value_name = "FILE.safetensors")]
        to: PathBuf,
    },
    /// Sets the spaces, indents and blank lines of specs, and keeps their comments and line breaks
    Fmt {
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Changes nothing, and exits with 1 if a file is not formatted
        #[arg(long)]
        check: bool,
    },
    /// Describes a field, a built-in, or a part of the standard library
    Doc {
        /// Such as conv, epochs, resnet or std.models [default: everything]
        name: Option<String>,
    },
    /// Says what the code of a diagnostic means
    Explain {
        /// Such as exp::shape::mismatch
        code: String,
    },
    /// Prints a script that lets a shell complete exp's commands and flags
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    Yaml,
    Markdown,
    Dot,
}

fn refuse(message: &str) -> ! {
    Arguments::command().error(ErrorKind::InvalidValue, message).exit()
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

impl Arguments {
    /// Ends the process if the usage is wrong.
    pub fn read() -> Self {
        let arguments = Self::parse();
        match &arguments.command {
            Command::Plan { .. } => {}
            _ if arguments.format == Format::Dot => refuse("`--format dot` is for `exp plan` alone"),
            Command::Fmt { .. } | Command::Completions { .. } if arguments.format != Format::Table => {
                refuse("this command prints no results to format")
            }
            Command::Export { .. }
            | Command::Results { file: None, .. }
            | Command::Fmt { .. }
            | Command::Doc { .. }
            | Command::Explain { .. }
            | Command::Completions { .. }
                if [&arguments.set, &arguments.grid, &arguments.conditions].iter().any(|flags| !flags.is_empty()) =>
            {
                refuse("`--set`, `--grid` and `--where` change the trials of a file, and this command evaluates none")
            }
            Command::Export { to, .. }
                if !to.extension().is_some_and(|end| end.eq_ignore_ascii_case("safetensors")) =>
            {
                refuse("`--to` must end in .safetensors, the one format that this release exports")
            }
            _ => {}
        }
        arguments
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

    pub fn isa() -> Option<Isa> {
        let name = variable("EXP_ISA")?.to_string_lossy().into_owned();
        Isa::named(&name.to_lowercase())
            .or_else(|| refuse(&format!("EXP_ISA is {name:?}, but must be avx512, avx2 or portable")))
    }
}
