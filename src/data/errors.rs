//! The error messages that all readers share.

use std::fmt::Display;
use std::io;

use super::files::NamedFile;
use crate::diagnostic::{Code, Diagnostic, Result, Severity, Span, first_of, plural};

/// A note or a warning lists this many samples or files at most.
const NAMED_IN_A_REMARK: usize = 10;

/// Makes an error about a file. `reason` follows the file's name: "is cut short".
pub fn file_error(code: Code, file: &NamedFile, reason: impl Display) -> Diagnostic {
    Diagnostic::error(code, format!("{} {reason}", file.display())).at(&file.span)
}

pub fn malformed(file: &NamedFile, reason: impl Display) -> Diagnostic {
    file_error(Code::DataFormat, file, reason)
}

pub fn unreadable(file: &NamedFile, error: &io::Error) -> Diagnostic {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => malformed(file, "is cut short").help("copy or download it again"),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => malformed(file, format!("is damaged: {error}")),
        _ => Diagnostic::io(Code::DataMissing, "read", file, error).at(&file.span),
    }
}

/// Quotes a user's text for a message, and shortens it if it is long.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Quotes the first few names, and counts the others.
pub fn quoted_list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const SHOWN: usize = 30;
    let listed = first_of(names.into_iter().map(|name| quoted(name.as_ref())), SHOWN);
    if listed.is_empty() { "none".into() } else { listed }
}

pub fn with_first_lines(remark: Diagnostic, lines: &[String]) -> Diagnostic {
    remark.some_notes(lines, NAMED_IN_A_REMARK)
}

/// The kind of sample decides what a message calls the unreadable ones, and how many of them it lists.
#[derive(Clone, Copy)]
pub enum SampleKind {
    Image,
    Sound,
    Row,
}

/// Lists the `errors` of unreadable samples as one error, or under `skip` as a note. `left` samples are sound.
pub fn report_unreadable(
    errors: &[String],
    kind: SampleKind,
    left: usize,
    skip: bool,
    span: &Span,
) -> Result<Option<Diagnostic>> {
    let (noun, most_listed) = match kind {
        SampleKind::Image => ("image", usize::MAX),
        SampleKind::Sound => ("sound", usize::MAX),
        SampleKind::Row => ("row", NAMED_IN_A_REMARK),
    };
    let message = format!("{} of {} cannot be read", errors.len(), plural(errors.len() + left, noun));
    if errors.is_empty() {
        Ok(None)
    } else if skip && left > 0 {
        let note = Diagnostic::new(Severity::Note, Code::PassedOver, format!("{message}, and will be skipped"));
        Ok(Some(with_first_lines(note.at(span), errors)))
    } else {
        let error = Diagnostic::error(Code::DataFormat, message).at(span).some_notes(errors, most_listed);
        Err(if left > 0 { error.help("to go on without them, give the dataset `on_error = skip`") } else { error })
    }
}
