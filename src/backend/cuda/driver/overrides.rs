//! Kernels and a choice of tile that are read from a folder, so that trying a change needs no Rust build.

use std::collections::HashMap;
use std::path::Path;
use std::sync::OnceLock;
use std::{fs, io};

static INSTALLED: OnceLock<KernelOverrides> = OnceLock::new();

/// What stands in for parts of the binary, for the rest of the process.
#[derive(Default)]
pub struct KernelOverrides {
    /// The text for each file of `kernels` that is replaced, by its name.
    sources: HashMap<String, String>,
    pub tile: Option<usize>,
}

impl KernelOverrides {
    pub fn installed() -> Option<&'static Self> {
        INSTALLED.get()
    }

    pub fn source(&self, name: &str) -> Option<&str> {
        self.sources.get(name).map(String::as_str)
    }

    /// Reads a `folder` of files with the `known` names, and of one called `tile`. An error says what is wrong with it.
    pub(super) fn install(folder: &Path, known: &[&str]) -> Result<(), String> {
        let unreadable = |path: &Path, error: io::Error| format!("cannot read {}: {error}", path.display());
        let mut overrides = Self::default();
        for entry in fs::read_dir(folder).map_err(|error| unreadable(folder, error))? {
            let entry = entry.map_err(|error| unreadable(folder, error))?;
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            if name != "tile" && !known.contains(&&*name) {
                return Err(format!("{} is neither a file of exp's kernels nor `tile`", path.display()));
            }
            let text = fs::read_to_string(&path).map_err(|error| unreadable(&path, error))?;
            if name == "tile" {
                let number =
                    text.trim().parse().map_err(|_| format!("{} must hold a tile's number", path.display()))?;
                overrides.tile = Some(number);
            } else if text.contains('\0') {
                return Err(format!("{} has a zero byte", path.display()));
            } else {
                overrides.sources.insert(name, text);
            }
        }
        INSTALLED.set(overrides).map_err(|_| "the kernels have been replaced already".into())
    }
}
