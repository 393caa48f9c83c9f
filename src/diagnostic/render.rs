//! Renders a diagnostic for people, through miette, and as JSON for scripts.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, MietteError, NamedSource, Report,
    SourceCode, SourceSpan, SpanContents,
};
use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::{Diagnostic, Severity, Span};

/// A line of more bytes than this is no help on a screen, so only its position is printed.
const LONGEST_LINE: usize = 1000;

impl Diagnostic {
    pub fn render(&self, color: bool) -> String {
        self.clone().concealed().draw(color)
    }

    fn draw(&self, color: bool) -> String {
        let (word, severity) = match self.severity {
            Severity::Error => ("error", miette::Severity::Error),
            Severity::Warning => ("warning", miette::Severity::Warning),
            Severity::Note => ("note", miette::Severity::Advice),
        };
        let mut theme = if color { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
        let marks = &mut theme.characters;
        for mark in [&mut marks.error, &mut marks.warning, &mut marks.advice] {
            *mark = format!("{word}[{}]:", self.code.name());
        }

        // miette draws one source; labels in any other follow as lines of text.
        let source = self.span().filter(|span| fits_a_screen(span)).map(|span| &span.source);
        let (drawn, listed): (Vec<_>, Vec<_>) =
            self.labels.iter().partition(|(span, _)| source.is_some_and(|source| Arc::ptr_eq(source, &span.source)));
        let labels = drawn.iter().enumerate().map(|(index, (span, text))| {
            let text = (!text.is_empty()).then(|| text.clone());
            let make = if index == 0 { LabeledSpan::new_primary_with_span } else { LabeledSpan::new_with_span };
            make(text, span.range.clone())
        });
        let mut report = Report::new(MietteDiagnostic::new(&self.message).with_severity(severity).with_labels(labels));
        if let Some(source) = source {
            let shown = OwnLines(source.redactor().conceal_in_place(&source.text));
            report = report.with_source_code(NamedSource::new(&source.name, shown));
        }

        let mut text = String::new();
        let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false).with_context_lines(1);
        if handler.render_report(&mut text, report.as_ref()).is_err() {
            text = format!("{word}[{}]: {}\n", self.code.name(), self.message);
        }
        let mut text = text.trim_start().to_string();
        let places = listed.iter().map(|(span, label)| format!("at {span} {label}").trim_end().to_string());
        let help = self.help.iter().map(|help| format!("help: {help}"));
        for line in places.chain(self.notes.iter().cloned()).chain(help) {
            let _ = writeln!(text, "  {line}");
        }
        text
    }
}

/// Widens `range` to the whole lines that it touches.
fn lines_around(text: &str, range: Range<usize>) -> Range<usize> {
    let is_break = |&byte: &u8| byte == b'\n';
    let last = range.end.saturating_sub(1).max(range.start);
    let start = text.as_bytes()[..range.start].iter().rposition(is_break).map_or(0, |at| at + 1);
    start..text.as_bytes()[last..].iter().position(is_break).map_or(text.len(), |length| last + length + 1)
}

fn fits_a_screen(span: &Span) -> bool {
    let text = &span.source.text;
    text[lines_around(text, span.range.clone())].lines().all(|line| line.len() <= LONGEST_LINE)
}

/// Gives a span's own lines as its context. miette offers only the bare span, or the neighbouring lines too.
struct OwnLines(String);

impl SourceCode for OwnLines {
    fn read_span(
        &self,
        span: &SourceSpan,
        before: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'_> + '_>, MietteError> {
        let range = span.offset()..span.offset() + span.len();
        let wanted = if before == 0 { range } else { lines_around(&self.0, range) };
        self.0.read_span(&wanted.into(), 0, 0)
    }
}

impl Serialize for Diagnostic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let place = self.span().map(Span::line_and_column);
        let mut object = serializer.serialize_struct("Diagnostic", 9)?;
        object.serialize_field("severity", &self.severity)?;
        object.serialize_field("code", self.code.name())?;
        object.serialize_field("message", &self.message)?;
        object.serialize_field("file", &self.span().map(|span| &span.source.name))?;
        object.serialize_field("line", &place.map(|(line, _)| line))?;
        object.serialize_field("column", &place.map(|(_, column)| column))?;
        object.serialize_field("help", &self.help)?;
        object.serialize_field("notes", &self.notes)?;
        let label = |(span, text): &(Span, String)| {
            let (line, column) = span.line_and_column();
            serde_json::json!({ "file": span.source.name, "line": line, "column": column, "text": text })
        };
        object.serialize_field("labels", &Vec::from_iter(self.labels.iter().map(label)))?;
        object.end()
    }
}
