//! The snapshot of a submission: all that it has read besides its data, so that the spec may be edited while its jobs
//! wait. It is stored without secrets, and a job finds in the cache what the submission has downloaded.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::diagnostic::{Code, Diagnostic, Origin, Redactor, Result, Source};
use crate::frontend::{Assignment, Request};
use crate::host::machine_file;
use crate::spec::{DeviceKind, Digest, Machine};
use crate::train::checkpointer::CheckpointInterval;

#[derive(Clone, Serialize, Deserialize)]
struct SavedSource {
    name: String,
    text: String,
    is_a_file: bool,
}

/// All that a Slurm job needs to evaluate the spec as `exp submit` has.
#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    /// The working folder, the program and the store are absolute paths.
    pub folder: String,
    pub program: String,
    pub store: String,
    pub every: CheckpointInterval,
    file: String,
    experiments: Vec<String>,
    overrides: Vec<SavedSource>,
    sweeps: Vec<SavedSource>,
    conditions: Vec<String>,
    device: Option<DeviceKind>,
    machine: SavedSource,
    /// The files, the paths that exist and the variables are filled in as evaluation asks for them.
    pub files: BTreeMap<String, (String, String)>,
    pub exists: BTreeMap<String, bool>,
    pub variables: BTreeMap<String, Option<String>>,
}

impl SavedSource {
    fn of(Source { name, text, origin, .. }: &Source) -> Self {
        Self { name: name.clone(), text: text.clone(), is_a_file: matches!(origin, Origin::File(_)) }
    }

    fn source(&self) -> std::sync::Arc<Source> {
        let origin = if self.is_a_file { Origin::File(PathBuf::from(&self.name)) } else { Origin::Flag };
        Source::new(&self.name, &self.text, origin)
    }
}

/// A path as text that a batch script can hold.
fn one_line(path: std::io::Result<PathBuf>) -> Result<String> {
    let error = |message: String| Diagnostic::error(Code::Slurm, message);
    let path = path.map_err(|cause| error(format!("a job would not find its way here: {cause}")))?;
    let text = path.to_str().filter(|text| !text.contains(char::is_control)).map(String::from);
    text.ok_or_else(|| error(format!("a job cannot be given the path {path:?}, which is not one line of UTF-8")))
}

impl Snapshot {
    pub fn new(machine: &Machine, store: &Path, request: &Request, every: CheckpointInterval) -> Result<Self> {
        let texts = |all: &[Assignment]| all.iter().map(|one| SavedSource::of(&one.0)).collect();
        Ok(Self {
            folder: one_line(std::env::current_dir())?,
            program: one_line(std::env::current_exe())?,
            store: one_line(std::path::absolute(store))?,
            every,
            file: one_line(Ok(request.file.clone()))?,
            experiments: request.experiments.clone(),
            overrides: texts(&request.overrides),
            sweeps: texts(&request.sweeps),
            conditions: request.conditions.clone(),
            device: request.device,
            machine: SavedSource::of(machine.source.as_ref().expect("`submit` requires `--machine`")),
            files: BTreeMap::new(),
            exists: BTreeMap::new(),
            variables: BTreeMap::new(),
        })
    }

    pub fn request(&self) -> Request {
        let assignments = |all: &[SavedSource]| all.iter().map(|one| Assignment(one.source())).collect();
        Request {
            file: Path::new(&self.file).into(),
            experiments: self.experiments.clone(),
            overrides: assignments(&self.overrides),
            sweeps: assignments(&self.sweeps),
            conditions: self.conditions.clone(),
            device: self.device,
        }
    }

    /// The snapshot as it is stored with a job. It gives the same trials.
    pub fn without_secrets(&self) -> Self {
        let files = Vec::from_iter(self.files.values().map(|(text, _)| Source::new("", text, Origin::Library)));
        let secrets = self.request().secrets(&files, &|name| self.variables.get(name)?.clone());
        let mut kept = self.clone();
        let assignments = kept.overrides.iter_mut().chain(&mut kept.sweeps).map(|one| &mut one.text);
        for code in kept.files.values_mut().map(|(text, _)| text).chain(assignments).chain(&mut kept.conditions) {
            *code = secrets.remove_from(code);
        }
        for (name, value) in &mut kept.variables {
            *value = value.as_ref().map(|value| secrets.remove_from_variable(name, value));
        }
        kept.machine.text = Redactor::default().conceal(&kept.machine.text);
        kept
    }

    /// A job's script has the lines of `setup` as they are, so one that has a secret is refused.
    pub fn check_setup(&self, setup: &[String]) -> Result<()> {
        let mut redactor = Redactor::default();
        for (name, value) in &self.without_secrets().variables {
            let own = self.variables[name].as_ref().filter(|&own| Some(own) != value.as_ref());
            own.inspect(|own| redactor.add_value(own));
        }
        let Some(line) = setup.iter().find(|&line| redactor.conceal(line) != *line) else { return Ok(()) };
        let message = format!("`setup` of {} would write a secret into each job's script", self.machine.name);
        Err(Diagnostic::error(Code::Slurm, message)
            .note(redactor.conceal(line))
            .help("move that line into a file ~/.exp-secrets, and write `- source ~/.exp-secrets` in its place"))
    }

    /// Hashes all that decides the trials.
    pub fn digest(&self) -> Digest {
        Digest::of_json(&(&self.files, &self.variables, &self.experiments, self.request().flags()))
    }

    pub fn machine(&self) -> Result<Machine> {
        machine_file::read(&self.machine.source())
    }
}
