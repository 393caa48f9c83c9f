//! Source texts, and spans in them.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use super::Redactor;

/// Where a source text comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File(PathBuf),
    /// The standard library or the table of built-ins.
    Library,
    /// A command-line argument.
    Flag,
}

/// A text that diagnostics can point into.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    /// The text, without a byte-order mark and with every line ending in `\n`.
    pub text: String,
    pub origin: Origin,
    /// The spec's secrets are set later: they are known only once all files and flags are parsed.
    redactor: Arc<RwLock<Arc<Redactor>>>,
}

impl Source {
    pub fn new(name: impl Into<String>, text: &str, origin: Origin) -> Arc<Self> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Arc::new(Self { name: name.into(), text, origin, redactor: Arc::default() })
    }

    /// Makes a source of an excerpt of this one, which shares its secrets.
    pub fn part(&self, name: String, text: &str) -> Arc<Self> {
        Arc::new(Self { name, text: text.into(), origin: self.origin.clone(), redactor: Arc::clone(&self.redactor) })
    }

    /// Returns the secrets of the spec that this text belongs to.
    pub fn redactor(&self) -> Arc<Redactor> {
        Arc::clone(&self.redactor.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn set_redactor(&self, redactor: &Arc<Redactor>) {
        *self.redactor.write().unwrap_or_else(PoisonError::into_inner) = Arc::clone(redactor);
    }

    /// The folder that paths written in this text are relative to.
    pub fn folder(&self) -> &Path {
        match &self.origin {
            Origin::File(path) => path.parent().unwrap_or(Path::new("")),
            Origin::Library | Origin::Flag => Path::new(""),
        }
    }
}

/// A range of bytes in a source text.
#[derive(Clone)]
pub struct Span {
    pub source: Arc<Source>,
    pub range: Range<usize>,
}

impl Span {
    pub fn new(source: &Arc<Source>, range: Range<usize>) -> Self {
        Self { source: Arc::clone(source), range }
    }

    /// Returns the span from the start of this one to the end of a later one in the same text.
    pub fn to(&self, end: &Span) -> Span {
        Span::new(&self.source, self.range.start..end.range.end)
    }

    pub fn text(&self) -> &str {
        &self.source.text[self.range.clone()]
    }

    /// Lines and columns count from 1, and a column is one character.
    pub fn line_and_column(&self) -> (usize, usize) {
        let before = &self.source.text[..self.range.start];
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        (before.matches('\n').count() + 1, before[line_start..].chars().count() + 1)
    }
}

impl PartialEq for Span {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && self.range == other.range
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (line, column) = self.line_and_column();
        write!(f, "{}:{line}:{column}", self.source.name)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
