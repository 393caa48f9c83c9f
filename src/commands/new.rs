//! `exp new`: writes a spec to start from, and the made-up data that it reads.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use super::example_data::{self, ExampleFile};
use crate::diagnostic::{Code, Diagnostic, Result};

/// The specs that `exp new` can write.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Template {
    #[value(alias = "image")]
    Images,
    #[value(alias = "table")]
    Tables,
    Text,
    #[value(alias = "segment")]
    Masks,
    #[value(alias = "forecast")]
    Series,
    #[value(alias = "audio")]
    Sound,
    Inputs,
    Tags,
}

impl Template {
    /// Returns the spec's default name and its text.
    pub fn spec(self) -> (&'static str, &'static str) {
        match self {
            Self::Images => ("images.exp", include_str!("../../templates/images.exp")),
            Self::Tables => ("tables.exp", include_str!("../../templates/tables.exp")),
            Self::Text => ("text.exp", include_str!("../../templates/text.exp")),
            Self::Masks => ("masks.exp", include_str!("../../templates/masks.exp")),
            Self::Series => ("series.exp", include_str!("../../templates/series.exp")),
            Self::Sound => ("sound.exp", include_str!("../../templates/sound.exp")),
            Self::Inputs => ("inputs.exp", include_str!("../../templates/inputs.exp")),
            Self::Tags => ("tags.exp", include_str!("../../templates/tags.exp")),
        }
    }

    fn data(self) -> Vec<ExampleFile> {
        match self {
            Self::Images | Self::Text | Self::Masks => Vec::new(),
            Self::Tables => vec![example_data::customers()],
            Self::Series => vec![example_data::series()],
            Self::Sound => example_data::sounds(),
            Self::Inputs => vec![example_data::ratings()],
            Self::Tags => vec![example_data::tags()],
        }
    }
}

/// Writes the template to `path`, and its data beside it. No file that exists already is changed.
pub fn create(path: &Path, template: Template) -> Result<()> {
    let write = |path: &Path, bytes: &[u8]| File::create_new(path).and_then(|mut file| file.write_all(bytes));
    write(path, template.spec().1.as_bytes()).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Diagnostic::io(Code::Write, "write", path, "it exists already").help("give another name after the kind")
        }
        _ => Diagnostic::io(Code::Write, "write", path, error),
    })?;
    for (name, bytes) in template.data() {
        let path = path.with_file_name("").join(name);
        let written = fs::create_dir_all(path.with_file_name("")).and_then(|()| write(&path, &bytes));
        if let Some(error) = written.err().filter(|error| error.kind() != ErrorKind::AlreadyExists) {
            return Err(Diagnostic::io(Code::Write, "write", &path, error));
        }
    }
    Ok(())
}
