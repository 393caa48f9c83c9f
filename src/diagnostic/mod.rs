//! Errors, warnings and notes for users. A diagnostic holds its sources, so it can be shown wherever it ends up. It
//! never shows the secret parts of a URL.

pub mod address;
mod code;
mod redactor;
mod render;
mod source;

use std::fmt::Display;
use std::ops::Deref;
use std::path::Path;

use serde::Serialize;

pub use code::Code;
pub use redactor::{Redactor, masked};
pub use source::{Origin, Source, Span};

/// A result whose error is a [`Diagnostic`] by default.
pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// How serious a diagnostic is. Only an error stops a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

/// An error, a warning or a note. It is boxed, so that a `Result` stays small on the path that succeeds.
#[derive(Clone, Debug)]
pub struct Diagnostic(Box<Details>);

/// The contents of a [`Diagnostic`].
#[derive(Clone, Debug)]
pub struct Details {
    pub severity: Severity,
    pub code: Code,
    pub message: String,
    /// The first label marks where the problem is.
    pub labels: Vec<(Span, String)>,
    pub notes: Vec<String>,
    pub help: Option<String>,
    /// Whether `help` offers a name in place of a misspelt one.
    pub is_suggestion: bool,
    /// Whether this only repeats an error that has been reported, and so must not be shown.
    pub is_already_reported: bool,
}

impl Diagnostic {
    pub fn new(severity: Severity, code: Code, message: impl Into<String>) -> Self {
        let message = Redactor::default().conceal(&message.into());
        let (labels, notes, help, is_suggestion, is_already_reported) = Default::default();
        let details = Details { severity, code, message, labels, notes, help, is_suggestion, is_already_reported };
        Self(Box::new(details))
    }

    pub fn error(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Error, code, message)
    }

    pub fn warning(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, code, message)
    }

    /// The error of evaluating a part of a spec that an earlier error has spoilt.
    pub fn already_reported() -> Self {
        let mut error = Self::error(Code::Syntax, "this has been reported");
        error.0.is_already_reported = true;
        error
    }

    /// Reports a failed operation on a file. `verb` is what was tried, as in "cannot read".
    pub fn io(code: Code, verb: &str, path: &Path, cause: impl Display) -> Self {
        Self::error(code, format!("cannot {verb} {}: {cause}", path.display()))
    }

    pub fn no_file(code: Code, path: &Path) -> Self {
        Self::error(code, format!("there is no file {}", path.display()))
            .help("a path is relative to the file that names it")
    }

    pub fn at(self, span: &Span) -> Self {
        self.label(span, "")
    }

    pub fn label(mut self, span: &Span, text: impl Into<String>) -> Self {
        self.0.labels.push((span.clone(), text.into()));
        self.concealed()
    }

    pub fn note(mut self, text: impl Into<String>) -> Self {
        let text = self.conceal(text.into());
        self.0.notes.push(text);
        self
    }

    /// Adds a note for each of the first `most` lines, and one that counts the rest.
    pub fn some_notes(self, lines: &[String], most: usize) -> Self {
        let more = (lines.len() > most).then(|| format!("and {} more", lines.len() - most));
        lines.iter().take(most).cloned().chain(more).fold(self, Self::note)
    }

    pub fn help(mut self, text: impl Into<String>) -> Self {
        self.0.help = Some(self.conceal(text.into()));
        self.0.is_suggestion = false;
        self
    }

    /// Offers the candidate nearest to a misspelt `name`, if one is near.
    pub fn suggest<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        let lowered = name.to_lowercase();
        let distance = |candidate: &str| strsim::damerau_levenshtein(&lowered, &candidate.to_lowercase());
        let reach = name.chars().count().div_ceil(3);
        let scored = candidates.into_iter().filter(|&other| other != name).map(|other| (distance(other), other));
        match scored.filter(|&(distance, _)| distance <= reach).min_by_key(|&(distance, _)| distance) {
            Some((_, nearest)) => self.did_you_mean(nearest),
            None => self,
        }
    }

    pub fn did_you_mean(self, name: &str) -> Self {
        let mut diagnostic = self.help(format!("did you mean `{name}`?"));
        diagnostic.0.is_suggestion = true;
        diagnostic
    }

    /// Points at `span` instead, if the diagnostic has no place or lies in library code that the user did not write.
    pub fn blame(mut self, span: &Span) -> Self {
        if self.span().is_none_or(|own| own.source.origin == Origin::Library) {
            self.0.labels = vec![(span.clone(), String::new())];
        }
        self.concealed()
    }

    fn conceal(&self, text: String) -> String {
        match self.span() {
            Some(span) => span.source.redactor().conceal(&text),
            None => Redactor::default().conceal(&text),
        }
    }

    /// Masks the secrets that have been found in the spec since this diagnostic was made.
    pub fn concealed(mut self) -> Self {
        let Some(redactor) = self.span().map(|span| span.source.redactor()) else { return self };
        let Details { message, labels, notes, help, .. } = &mut *self.0;
        for text in [message].into_iter().chain(labels.iter_mut().map(|(_, text)| text)).chain(notes).chain(help) {
            *text = redactor.conceal(text);
        }
        self
    }

    pub fn into_error(mut self) -> Self {
        self.0.severity = Severity::Error;
        self
    }

    pub fn into_warning(mut self) -> Self {
        self.0.severity = Severity::Warning;
        self
    }

    pub fn span(&self) -> Option<&Span> {
        self.labels.first().map(|(span, _)| span)
    }

    /// Joins the message and the notes into one line.
    pub fn one_line(&self) -> String {
        Vec::from_iter([&self.message].into_iter().chain(&self.notes).map(String::as_str)).join("; ")
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl Deref for Diagnostic {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl From<Diagnostic> for Vec<Diagnostic> {
    fn from(diagnostic: Diagnostic) -> Self {
        vec![diagnostic]
    }
}

/// Writes a count with its noun, as in "1 trial" and "2 trials".
pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Lists the first `most` items, and says how many more there are.
pub fn first_of(mut items: impl Iterator<Item = String>, most: usize) -> String {
    let shown = Vec::from_iter(items.by_ref().take(most)).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Writes a number of bytes in the largest unit that leaves at least 1.
pub fn bytes(count: u64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.into_iter().find(|&(_, shift)| count >> shift > 0) {
        Some((unit, shift)) => format!("{:.1} {unit}", count as f64 / (1u64 << shift) as f64),
        None => format!("{count} B"),
    }
}
