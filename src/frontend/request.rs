//! What a command asks the front end to evaluate: a spec file, and the flags that change or narrow it.

use std::path::PathBuf;
use std::sync::Arc;

use super::secrets::Secrets;
use super::world::World;
use crate::diagnostic::{Origin, Redactor, Source};
use crate::spec::DeviceKind;

/// The text `NAME=EXPR` of a flag or a file of overrides. Leading blank lines put one from a file on its own line.
#[derive(Clone, Debug)]
pub struct Assignment(pub Arc<Source>);

impl Assignment {
    pub fn of_flag(flag: &str, text: &str) -> Self {
        Self(Source::new(flag, text, Origin::Flag))
    }
}

/// A spec file and the flags that apply to it.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub file: PathBuf,
    /// The experiments to evaluate; all of them if this is empty.
    pub experiments: Vec<String>,
    /// The assignments of `--set-file`, and then those of `--set`.
    pub overrides: Vec<Assignment>,
    /// The assignments of `--grid`.
    pub sweeps: Vec<Assignment>,
    /// The conditions of `--where`.
    pub conditions: Vec<String>,
    /// The value of `--device`.
    pub device: Option<DeviceKind>,
}

impl Request {
    /// Rebuilds the request that gave these [flags](Self::flags), except for the folder that paths are relative to.
    pub fn with_flags(file: PathBuf, flags: &[String]) -> Self {
        let given = |flag: &'static str| flags.iter().filter_map(move |own| own.strip_prefix(flag)?.strip_prefix(' '));
        let assignments = |flag| given(flag).map(|text| Assignment::of_flag(flag, text)).collect();
        let kinds = [DeviceKind::Cpu, DeviceKind::Cuda, DeviceKind::Wgpu, DeviceKind::Reference];
        Self {
            file,
            experiments: Vec::new(),
            overrides: assignments("--set"),
            sweeps: assignments("--grid"),
            conditions: given("--where").map(String::from).collect(),
            device: kinds.into_iter().find(|kind| given("--device").any(|name| name == kind.name())),
        }
    }

    fn assignments(&self) -> impl Iterator<Item = &Source> {
        self.overrides.iter().chain(&self.sweeps).map(|assignment| &*assignment.0)
    }

    /// Finds the secrets in the flags and in the spec's `files`.
    pub fn secrets(&self, files: &[Arc<Source>], variable: &dyn Fn(&str) -> Option<String>) -> Secrets {
        Secrets::find(files, &Vec::from_iter(self.assignments()), variable)
    }

    /// Masks the secrets of the flags and the `files` in everything that is shown of them from now on.
    pub(super) fn hide_secrets(&self, world: &dyn World, files: &[Arc<Source>]) -> Arc<Redactor> {
        let redactor = Arc::new(self.secrets(files, &|name| world.variable(name)).redactor);
        files.iter().map(|file| &**file).chain(self.assignments()).for_each(|source| source.set_redactor(&redactor));
        redactor
    }

    /// Writes the flags that change or narrow the file, for people to read. After evaluation their secrets are masked.
    pub fn flags(&self) -> Vec<String> {
        let assignments = [("--set", &self.overrides), ("--grid", &self.sweeps)].into_iter();
        let redactor = self.assignments().next().map(Source::redactor).unwrap_or_default();
        let flags = assignments
            .flat_map(|(flag, all)| all.iter().map(move |one| format!("{flag} {}", one.0.text.trim_start())));
        let flags = flags.chain(self.conditions.iter().map(|text| format!("--where {text}")));
        let flags = flags.map(|flag| redactor.conceal(&flag));
        flags.chain(self.device.map(|kind| format!("--device {}", kind.name()))).collect()
    }
}
