//! Converts the results of an [`Analysis`] to the types of the protocol. `uri` always names the analysed file.

use lsp_types::{
    CompletionItem, CompletionItemKind, DiagnosticRelatedInformation, DiagnosticSeverity, Documentation, Hover,
    HoverContents, InlayHint, InlayHintKind, Location, MarkupContent, MarkupKind, NumberOrString, Range, TextEdit,
};
use url::Url;

use super::analysis::{Analysis, Completion};
use super::{positions, uri};
use crate::diagnostic::{Diagnostic, Severity, Span};
use crate::frontend::syntax;

fn markdown(value: String) -> MarkupContent {
    MarkupContent { kind: MarkupKind::Markdown, value }
}

pub fn location(analysis: &Analysis, uri: &Url, span: &Span) -> Option<Location> {
    let uri = if span.source.origin == analysis.source.origin { uri.clone() } else { uri::of(&span.source)? };
    Some(Location::new(uri, positions::range(&span.source.text, &span.range)))
}

pub fn diagnostic(analysis: &Analysis, uri: &Url, diagnostic: &Diagnostic) -> lsp_types::Diagnostic {
    let elsewhere = diagnostic.span().filter(|span| span.source.origin != analysis.source.origin);
    let mut lines = vec![elsewhere.map_or(String::new(), |span| format!("{span}: ")) + &diagnostic.message];
    lines.extend(diagnostic.labels.first().map(|(_, label)| label.clone()).filter(|label| !label.is_empty()));
    lines.extend(diagnostic.notes.iter().cloned());
    lines.extend(diagnostic.help.iter().map(|help| format!("help: {help}")));
    let related = diagnostic.labels.iter().skip(usize::from(elsewhere.is_none())).filter_map(|(span, label)| {
        let message = if label.is_empty() { "here".into() } else { label.clone() };
        Some(DiagnosticRelatedInformation { location: location(analysis, uri, span)?, message })
    });
    lsp_types::Diagnostic {
        range: positions::range(&analysis.source.text, &analysis.range_of(diagnostic)),
        severity: Some(match diagnostic.severity {
            Severity::Error => DiagnosticSeverity::ERROR,
            Severity::Warning => DiagnosticSeverity::WARNING,
            Severity::Note => DiagnosticSeverity::INFORMATION,
        }),
        code: Some(NumberOrString::String(diagnostic.code.name().into())),
        source: Some("exp".into()),
        message: lines.join("\n"),
        related_information: Some(related.collect()),
        ..Default::default()
    }
}

pub fn hover(analysis: &Analysis, cursor: usize) -> Option<Hover> {
    let (text, range) = analysis.hover(cursor)?;
    let range = Some(positions::range(&analysis.source.text, &range));
    Some(Hover { contents: HoverContents::Markup(markdown(text)), range })
}

pub fn inlay_hints(analysis: &Analysis, range: Range) -> Vec<InlayHint> {
    let text = &analysis.source.text;
    let hint = |(end, types): (usize, String)| InlayHint {
        position: positions::range(text, &(end..end)).start,
        label: format!(": {types}").into(),
        kind: Some(InlayHintKind::TYPE),
        text_edits: None,
        tooltip: None,
        padding_left: None,
        padding_right: None,
        data: None,
    };
    let range = positions::offset(text, range.start)..positions::offset(text, range.end);
    analysis.tensor_types(range).into_iter().map(hint).collect()
}

pub fn completion(analysis: &Analysis, cursor: usize) -> Vec<CompletionItem> {
    // An import goes below the comment that the file opens with, unless that comment documents a declaration.
    let text = &analysis.source.text;
    let header = text.split_inclusive('\n').take_while(|line| line.starts_with('#') && !line.starts_with("##"));
    let top = header.map(str::len).sum();
    let top = positions::range(text, &(top..top));
    let item = |(rank, Completion { name, kind, usage, documentation, import }): (usize, Completion)| CompletionItem {
        kind: Some(kind),
        detail: Some(usage),
        documentation: Some(Documentation::MarkupContent(markdown(documentation))),
        sort_text: Some(format!("{rank:04}")),
        insert_text: Some(if kind == CompletionItemKind::FIELD { format!("{name} = ") } else { name.clone() }),
        additional_text_edits: Some(Vec::from_iter(import.map(|line| TextEdit::new(top, line)))),
        label: name,
        ..Default::default()
    };
    analysis.completions(cursor).into_iter().enumerate().map(item).collect()
}

/// Returns `None` for a file with a syntax error.
pub fn formatting(analysis: &Analysis) -> Option<Vec<TextEdit>> {
    let (text, formatted) = (&analysis.source.text, syntax::format(&analysis.source).ok()?);
    let whole = positions::range(text, &(0..text.len()));
    Some(if *text == formatted { Vec::new() } else { vec![TextEdit::new(whole, formatted)] })
}
