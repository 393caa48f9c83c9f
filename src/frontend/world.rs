//! The one trait through which the front end reaches files, environment variables and data, and reports to an editor.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::diagnostic::{Code, Diagnostic, Result, Source, Span};
use crate::ir::model::TensorType;
use crate::spec::{Dataset, Description, Pretrained, Published, Start};

/// Everything that evaluation needs from outside. The command line, the editor and the tests each implement it.
pub trait World {
    /// Returns a file's text, and one canonical path for all the ways to name that file.
    fn read(&self, path: &Path) -> Result<(String, PathBuf)>;

    fn exists(&self, path: &Path) -> bool;

    fn variable(&self, name: &str) -> Option<String>;

    fn describe(&self, dataset: &Dataset) -> Result<Description>;

    /// Describes pretrained weights. It gives `None` if they are not on this machine, or are those of a trial.
    fn pretrained(&self, _: &Start) -> Result<Option<Pretrained>> {
        Ok(None)
    }

    /// Describes the model of `hub(…)` or of a folder.
    fn published(&self, _: &Start) -> Result<Arc<Published>> {
        Err(Diagnostic::error(Code::Start, "no published model can be read here"))
    }

    fn observe(&self, _: Insight) {}
}

/// Something that evaluation learns along the way, which an editor can show or a standalone spec must pin down.
pub enum Insight<'a> {
    /// A name is used at `from` and declared at `to`.
    Link { from: &'a Span, to: &'a Span },
    /// A layer was applied with these shapes.
    Shape { layer: &'a Span, input: &'a [usize], output: &'a [usize] },
    /// A `let` has named a tensor of this type.
    Tensor { name: &'a Span, tensor: &'a TensorType },
    /// A text was read as this path.
    Path { at: &'a Span, path: &'a Path },
    /// A call of `env` gave this value.
    Variable { at: &'a Span, literal: &'a dyn Fn() -> Option<String> },
}

/// Returns the path that `text`, written in `source`, stands for.
pub fn locate(world: &dyn World, source: &Source, text: &str) -> PathBuf {
    match (Path::new(text).strip_prefix("~"), world.variable("HOME")) {
        (Ok(rest), Some(home)) => Path::new(&home).join(rest),
        _ => source.folder().join(text),
    }
}
