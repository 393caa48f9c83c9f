//! The one table of built-ins. A name, its parameters, their defaults and its documentation stand here once; checking,
//! suggestions and the reference page all come from it.

mod data;
mod forms;
mod layers;
mod manual;
mod numbers;

mod schedules;
mod training;

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

pub use manual::topics;

use super::World;
use super::setting::Setting;
use super::value::{Term, Value};
use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source, Span};
use crate::syntax::{self, Argument, Expr, ExprKind, Name, Parameter};

/// Names of the language that this release cannot run. They are refused as such, and not as slips of the pen.
const PLANNED: &str = "heads cifar images tar csv parquet npy text targets kfold resize center_crop regress reconstruct \
    bce mse mae \
    huber losses flip crop resized_crop affine elastic color_jitter gaussian_noise cutout rand_augment mixup cutmix \
    bf16 top f1 auc rmse r2 perplexity weights hub random tpe asha patience log_uniform int_uniform cuda wgpu \
    data_parallel model_parallel parameter_server";

/// A built-in as it is written down: its signature, its documentation, and what a call makes.
struct Entry(&'static str, &'static str, fn(&Arguments) -> Result<Value>);

#[derive(Clone, Copy, PartialEq)]
enum Group {
    Layers,
    Forms,
    Initializers,
    Sources,
    Training,
    Schedules,
    Places,
    Numbers,
    Words,
}

const GROUPS: [(Group, &[Entry]); 9] = [
    (Group::Layers, layers::LAYERS),
    (Group::Forms, forms::FORMS),
    (Group::Initializers, layers::INITIALIZERS),
    (Group::Sources, data::SOURCES),
    (Group::Training, training::TRAINING),
    (Group::Schedules, schedules::SCHEDULES),
    (Group::Places, training::PLACES),
    (Group::Numbers, numbers::NUMBERS),
    (Group::Words, training::WORDS),
];

pub struct Builtin {
    pub name: &'static str,
    group: Group,
    entry: &'static Entry,
    parameters: OnceLock<Vec<Parameter>>,
}

static TABLE: LazyLock<HashMap<&str, Builtin>> = LazyLock::new(|| {
    let entries = GROUPS.into_iter().flat_map(|(group, entries)| entries.iter().map(move |entry| (group, entry)));
    let builtin = |(group, entry): (Group, &'static Entry)| {
        let name = entry.0.split_once('(').map_or(entry.0, |(name, _)| name);
        (name, Builtin { name, group, entry, parameters: OnceLock::new() })
    };
    entries.map(builtin).collect()
});

impl Builtin {
    pub fn parameters(&self) -> &[Parameter] {
        let parameter = |Argument { name, value }: &Argument| match (name, &*value.kind) {
            (Some(name), _) => Parameter { name: name.clone(), default: Some(value.clone()) },
            (None, ExprKind::Name(name)) => Parameter { name: name.clone(), default: None },
            _ => unreachable!("a signature lists names"),
        };
        self.parameters.get_or_init(|| match &*parse_constant(&self.entry.0.replace('…', "")).kind {
            ExprKind::Call(_, arguments) => arguments.iter().map(parameter).collect(),
            _ => Vec::new(),
        })
    }

    /// Such a built-in gets all of its arguments as one list.
    pub fn is_variadic(&self) -> bool {
        self.entry.0.ends_with("…)")
    }

    /// Whether its positional arguments are names of a model's parts, which are taken as written and come as one list.
    pub fn quotes_names(&self) -> bool {
        self.name == "params"
    }

    pub fn doc(&self) -> &'static str {
        self.entry.1
    }

    pub fn makes_layer(&self) -> bool {
        matches!(self.group, Group::Layers | Group::Forms)
    }

    pub fn make(&self, arguments: &Arguments) -> Result<Value> {
        (self.entry.2)(arguments)
    }
}

/// The arguments of one call, with the defaults filled in.
pub struct Arguments<'a> {
    pub builtin: &'static Builtin,
    pub terms: &'a [Option<Term>],
    pub span: &'a Span,
    pub world: &'a dyn World,
}

impl Arguments<'_> {
    fn get<'s>(&'s self, name: &'s str) -> Setting<'s> {
        let position = self.builtin.parameters().iter().position(|parameter| *parameter.name.text == *name);
        Setting::new(
            name,
            position.and_then(|position| self.terms[position].as_ref()).expect("the signature has this name"),
        )
    }

    /// Refuses anything but `none` for a parameter that this release cannot honour.
    fn planned(&self, name: &str) -> Result<()> {
        let refuse =
            |setting: Setting| Err(unsupported(&format!("`{name}` of `{}`", self.builtin.name), &setting.term.span));
        self.get(name).optional::<()>(refuse).map(drop)
    }
}

pub fn parse_constant(text: &str) -> Expr {
    syntax::parse_expression(&Source::new("built-in", text, Origin::Library)).expect("a test parses the whole table")
}

pub fn find(name: &str) -> Option<&'static Builtin> {
    TABLE.get(name)
}

pub fn exists(name: &str) -> bool {
    TABLE.contains_key(name) || name == "classes" || name == "channels"
}

/// Whether the language has a callable of this name, in this release or not.
pub fn is_reserved(name: &str) -> bool {
    TABLE.contains_key(name) || PLANNED.split_whitespace().any(|planned| planned == name)
}

pub fn unsupported(what: &str, span: &Span) -> Diagnostic {
    Diagnostic::error(Code::Unsupported, format!("this release of exp does not support {what}")).at(span)
}

/// For a name that means nothing where `visible` are declared.
pub fn unknown<'a>(name: &Name, visible: impl IntoIterator<Item = &'a str>) -> Diagnostic {
    if is_reserved(&name.text) {
        return unsupported(&format!("`{name}`"), &name.span);
    }
    let mut builtins: Vec<&str> =
        TABLE.keys().copied().chain(["classes", "channels", "true", "false", "none"]).collect();
    builtins.sort_unstable();
    let error = Diagnostic::error(Code::UnknownName, format!("nothing is called `{name}` here")).at(&name.span);
    let import = super::module::library_path(&name.text).map(|path| format!("import it: `use {path}`"));
    match import.or_else(|| super::habits::for_name(&name.text)) {
        Some(help) => error.help(help),
        None => error.suggest(&name.text, visible.into_iter().chain(builtins)),
    }
}
