//! The one table of built-ins. A name, its parameters, their defaults and its documentation stand here once; checking,
//! suggestions and the reference page all come from it.

mod data;
mod entry;
mod layers;
pub mod manual;
mod numbers;
mod objectives;
mod places;
mod published;
mod search;
mod signature;
mod tensors;
mod training;
mod transforms;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use entry::Arguments;
use entry::BuiltinEntry;
pub use search::{MAX_TRIALS, is_word};
pub use signature::{Builtin, BuiltinKind};
use tensors::{TensorCall, TensorEntry};
pub use tensors::{apply_loss, is_a_reduction};

use super::eval::{Elaboration, Value};
use super::syntax::Name;
use super::{hints, stdlib};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::ir::model::Wire;
use crate::spec::Metric;

/// All built-ins, under the headings that they have in the reference.
const SECTIONS: [(&str, BuiltinKind, &[BuiltinEntry]); 18] = [
    ("Layers", BuiltinKind::Layer, layers::LAYERS),
    ("Layers made of layers", BuiltinKind::Layer, layers::CONTAINERS),
    ("Initializers, for `init`", BuiltinKind::Other, layers::INITIALIZERS),
    ("Sources", BuiltinKind::Other, data::SOURCES),
    ("Inputs and targets", BuiltinKind::Other, data::SAMPLES),
    ("Files", BuiltinKind::Other, data::FILES),
    ("Transforms and augmentation", BuiltinKind::Other, transforms::TRANSFORMS),
    ("Optimizers", BuiltinKind::Other, training::OPTIMIZERS),
    ("Schedules", BuiltinKind::Other, training::SCHEDULES),
    ("Losses", BuiltinKind::Other, objectives::LOSSES),
    ("Metrics and selection", BuiltinKind::Other, objectives::METRICS),
    ("Search, stopping and first weights", BuiltinKind::Other, search::SEARCH),
    ("Adapters", BuiltinKind::Other, published::ADAPTERS),
    ("Places", BuiltinKind::Place, places::PLACES),
    ("Functions", BuiltinKind::Other, numbers::NUMBERS),
    ("Functions of numbers, and of tensors", BuiltinKind::Math, numbers::MATH),
    ("Results of tensor code", BuiltinKind::Other, layers::RESULTS),
    ("Words", BuiltinKind::Other, training::WORDS),
];

static TABLE: LazyLock<HashMap<&str, (Builtin, &BuiltinEntry)>> = LazyLock::new(|| {
    let mut table = HashMap::new();
    for (_, kind, entries) in SECTIONS {
        for entry in entries {
            let builtin = Builtin::new(entry.signature, entry.doc, kind);
            table.insert(builtin.name, (builtin, entry));
        }
    }
    table
});

static TENSOR_TABLE: LazyLock<HashMap<&str, (Builtin, &TensorEntry)>> = LazyLock::new(|| {
    let entries = tensors::SECTIONS.into_iter().flat_map(|(_, entries)| entries);
    let builtins = entries.map(|entry| (Builtin::new(entry.signature, entry.doc, BuiltinKind::Tensor), entry));
    builtins.map(|(builtin, entry)| (builtin.name, (builtin, entry))).collect()
});

/// The names that have a value without being in a table.
const VARIABLES: [&str; 3] = ["classes", "channels", "pi"];

pub fn find(name: &str) -> Option<&'static Builtin> {
    TABLE.get(name).map(|(builtin, _)| builtin).or_else(|| of_tensors(name))
}

/// Finds a function of tensors, even where something else has the same name.
pub fn of_tensors(name: &str) -> Option<&'static Builtin> {
    TENSOR_TABLE.get(name).map(|(builtin, _)| builtin)
}

/// Adds the function of tensors that the arguments are for to a graph.
pub fn make_tensor(args: &Arguments, state: &mut Elaboration) -> Result<Wire> {
    let (_, entry) = &TENSOR_TABLE[args.builtin.name];
    let result = (entry.make)(&mut TensorCall { args, state })?;
    state.graph.end_expression(args.span).map(|()| result)
}

/// Runs the built-in that the arguments are for.
pub fn make(arguments: &Arguments) -> Result<Value> {
    let (_, entry) = &TABLE[arguments.builtin.name];
    (entry.make)(arguments)
}

pub fn exists(name: &str) -> bool {
    find(name).is_some() || VARIABLES.contains(&name) || Metric::is_better_higher(name).is_some()
}

pub fn undeclared(name: &Name) -> Diagnostic {
    Diagnostic::error(Code::UnknownName, format!("nothing is called `{name}` here")).at(&name.span)
}

/// The error for an unknown name, with a suggestion from the `visible` names, the built-ins or the standard library.
pub fn unknown<'a>(name: &Name, visible: impl IntoIterator<Item = &'a str>) -> Diagnostic {
    let mut builtins: Vec<&str> =
        TABLE.keys().chain(TENSOR_TABLE.keys()).copied().chain(VARIABLES).chain(["true", "false", "none"]).collect();
    builtins.sort_unstable();
    let error = undeclared(name);
    let import = stdlib::import_path(&name.text).map(|path| format!("import it: `use {path}`"));
    match import.or_else(|| hints::name_hint(&name.text)) {
        Some(help) => error.help(help),
        None => error.suggest(&name.text, visible.into_iter().chain(builtins)),
    }
}
