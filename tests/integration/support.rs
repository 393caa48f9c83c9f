//! A scratch folder to run `exp` in, cut off from the user's own store, data and cache.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const EXP: &str = env!("CARGO_BIN_EXE_exp");

/// Two trials that train in a moment.
pub const SMALL: &str = "dataset figures { train = shapes(count = 120, size = 8), val = 0.2, test = 0.2 }
model net(width = 8) { flatten -> dense(width) -> tanh -> dense(classes) }
experiment small {
  data = figures
  model = net
  optimizer = sgd(lr)
  batch = 16
  epochs = 2
  grid { lr = [0.01, 0.1] }
}
";

pub struct Project {
    root: tempfile::TempDir,
    /// Within the root.
    folder: PathBuf,
    /// The words that come before `exp run` and `exp bench`.
    pub launcher: Vec<String>,
    pub variables: Vec<(String, String)>,
}

pub struct Output {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { folder: root.path().into(), root, launcher: Vec::new(), variables: Vec::new() }
    }

    /// It moves into a new folder of this name.
    pub fn within(self, name: &str) -> Self {
        fs::create_dir(self.path(name)).unwrap();
        Self { folder: self.path(name), ..self }
    }

    /// It finds this machine's programs, and the Slurm of `tests/cluster/with-slurm`.
    pub fn with_programs(mut self) -> Self {
        self.variables.extend(std::env::vars().filter(|(name, _)| ["PATH", "SLURM_CONF"].contains(&name.as_str())));
        self.variables
            .extend(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"].map(|name| (name.into(), "1".into())));
        self
    }

    /// With `spec` in the file `a.exp`.
    pub fn with(spec: &str) -> Self {
        let project = Self::new();
        project.write("a.exp", spec);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// With the files of `tests/fixtures/data`.
    pub fn with_fixtures() -> Self {
        let project = Self::new();
        for entry in fs::read_dir(Path::new(ROOT).join("tests/fixtures/data")).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), project.folder.join(entry.file_name())).unwrap();
        }
        project
    }

    /// Copies a file of `tests/fixtures/samples` to `name`.
    pub fn with_sample(&self, sample: &str, name: &str) {
        self.write(name, fs::read(Path::new(ROOT).join("tests/fixtures/samples").join(sample)).unwrap());
    }

    /// Makes `a.exp` a short training on a dataset `d` with these fields.
    pub fn on(&self, fields: &str) -> &Self {
        let experiment = "experiment e { data = d, model = flatten -> dense(classes), batch = 4, epochs = 2 }";
        self.write("a.exp", format!("dataset d {{\n  {fields}\n}}\n{experiment}\n"));
        self
    }

    /// The hash of the weights that `a.exp` ends with. It differs if any sample or label does.
    #[track_caller]
    pub fn learned(&self, flags: &str) -> String {
        self.json(&format!("run a.exp --fresh {flags}"))[0]["weights_hash"].as_str().unwrap().into()
    }

    /// A key of the metadata that the trial of `e` is exported with.
    pub fn exported(&self, key: &str) -> Value {
        self.exp("export e --to w.safetensors").succeeded();
        let (_, header) =
            safetensors::SafeTensors::read_metadata(&fs::read(self.path("w.safetensors")).unwrap()).unwrap();
        serde_json::from_str(&header.metadata().as_ref().unwrap()[key]).unwrap()
    }

    /// `arguments` are separated by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let trains = ["run ", "bench "].iter().any(|word| arguments.starts_with(word));
        let words = self.launcher.iter().filter(|_| trains).map(String::as_str);
        self.program(words.chain([EXP]).chain(arguments.split_whitespace()))
    }

    pub fn program<'w>(&self, words: impl IntoIterator<Item = &'w str>) -> Command {
        let mut words = words.into_iter();
        let mut command = Command::new(words.next().unwrap());
        command.current_dir(&self.folder).args(words).env_clear().env("HOME", self.root.path());
        // Without a path, the usual folders would be searched.
        command.env("PATH", self.root.path().join("no programs")).envs(self.variables.iter().cloned());
        // So that `auto` is the CPU in every build.
        command.env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    pub fn exp(&self, arguments: &str) -> Output {
        output(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.exp(&format!("{arguments} --format json")).succeeded().json()
    }
}

pub fn output(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Output {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited(0, "")
    }

    #[track_caller]
    pub fn exited(self, status: i32, saying: &str) -> Self {
        assert!(
            self.status == Some(status) && self.stderr.contains(saying),
            "{:?}, not {status} with {saying:?}:\n{}",
            self.status,
            self.stderr
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(120), "it never came about");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// What each object of an array holds at a JSON pointer, such as `/metrics/val_loss`.
pub fn column(rows: &Value, pointer: &str) -> Vec<Value> {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| row.pointer(pointer).unwrap_or_else(|| panic!("no {pointer} in {row}")).clone())
        .collect()
}

pub fn idx(kind: u8, dims: &[u32], body: &[u8]) -> Vec<u8> {
    [0, 0, kind, dims.len() as u8]
        .into_iter()
        .chain(dims.iter().flat_map(|dim| dim.to_be_bytes()))
        .chain(body.iter().copied())
        .collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// An `.npy` file of `<f4`.
pub fn npy(dims: &[usize], values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    let dims: String = dims.iter().map(|dim| format!("{dim}, ")).collect();
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({dims}), }}\n");
    let start = [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat();
    start.into_iter().chain(values.into_iter().flat_map(f32::to_le_bytes)).collect()
}

/// The names are written as they are, even those that lead outside.
pub fn tar<N: AsRef<str>>(members: impl IntoIterator<Item = (N, Vec<u8>)>) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_ustar();
        header.as_old_mut().name[..name.as_ref().len()].copy_from_slice(name.as_ref().as_bytes());
        header.set_size(bytes.len() as u64);
        header.set_cksum();
        builder.append(&header, &bytes[..]).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn zip<N: ToString>(members: impl IntoIterator<Item = (N, Vec<u8>)>) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer.start_file(name.to_string(), zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(&bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// All files below `folder` with this extension, in order.
pub fn samples_named(start: &str) -> Vec<String> {
    let all = fs::read_dir(Path::new(ROOT).join("tests/fixtures/samples")).unwrap();
    let names = all.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names = Vec::from_iter(names.filter(|name| name.starts_with(start)));
    assert!(names.len() > 3, "{start}");
    names
}

pub fn files(folder: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files(path, extension));
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    found.sort();
    found
}
