//! What `editor` finds, as the protocol's JSON. `params` are those of a request.

use serde_json::{Value, json};

use super::{positions, uri};
use crate::diagnostic::{Diagnostic, Severity, Span};
use crate::editor::{Analysis, Completion, Kind};
use crate::syntax;

fn markdown(text: &str) -> Value {
    json!({ "kind": "markdown", "value": text })
}

fn cursor(analysis: &Analysis, params: &Value) -> Option<usize> {
    positions::offset(&analysis.source.text, &params["position"])
}

/// `own` is the client's name for the analysed file.
fn location(analysis: &Analysis, own: &Value, span: &Span) -> Option<Value> {
    let uri = if span.source.origin == analysis.source.origin { own.clone() } else { uri::of(&span.source)?.into() };
    Some(json!({ "uri": uri, "range": positions::range(&span.source.text, &span.range) }))
}

pub fn diagnostics(analysis: &Analysis, own: &Value) -> Vec<Value> {
    let convert = |diagnostic: &Diagnostic| {
        let elsewhere = diagnostic.span().filter(|span| span.source.origin != analysis.source.origin);
        let mut lines = vec![elsewhere.map_or(String::new(), |span| format!("{span}: ")) + &diagnostic.message];
        lines
            .extend(diagnostic.labels.iter().take(1).map(|(_, label)| label.clone()).filter(|label| !label.is_empty()));
        lines
            .extend(diagnostic.notes.iter().cloned().chain(diagnostic.help.iter().map(|help| format!("help: {help}"))));
        let related = |(span, label): &(Span, String)| {
            Some(
                json!({ "location": location(analysis, own, span)?, "message": if label.is_empty() { "here" } else { label } }),
            )
        };
        let related: Vec<_> =
            diagnostic.labels.iter().skip(usize::from(elsewhere.is_none())).filter_map(related).collect();
        let severity = match diagnostic.severity {
            Severity::Error => 1,
            Severity::Warning => 2,
            Severity::Note => 3,
        };
        json!({
            "range": positions::range(&analysis.source.text, &analysis.place_of(diagnostic)), "severity": severity,
            "code": diagnostic.code.name(), "source": "exp", "message": lines.join("\n"), "relatedInformation": related,
        })
    };
    analysis.diagnostics.iter().map(convert).collect()
}

pub fn hover(analysis: &Analysis, params: &Value) -> Option<Value> {
    let (text, range) = analysis.hover(cursor(analysis, params)?)?;
    Some(json!({ "contents": markdown(&text), "range": positions::range(&analysis.source.text, &range) }))
}

pub fn completion(analysis: &Analysis, params: &Value) -> Option<Value> {
    // An import goes below the comment that the file opens with, unless that documents a declaration.
    let text = &analysis.source.text;
    let top = text
        .split_inclusive('\n')
        .take_while(|line| line.starts_with('#') && !line.starts_with("##"))
        .map(str::len)
        .sum();
    let item = |(rank, Completion { name, kind, usage, meaning, import }): (usize, Completion)| {
        let number = match kind {
            Kind::Function => 3,
            Kind::Key => 5,
            Kind::Variable => 6,
            Kind::Module => 9,
            Kind::Keyword => 14,
        };
        let edits: Vec<_> = import
            .iter()
            .map(|line| json!({ "range": positions::range(text, &(top..top)), "newText": line }))
            .collect();
        json!({
            "label": name, "kind": number, "detail": usage, "documentation": markdown(&meaning), "sortText": format!("{rank:04}"),
            "insertText": if kind == Kind::Key { format!("{name} = ") } else { name.clone() }, "additionalTextEdits": edits,
        })
    };
    Some(analysis.completions(cursor(analysis, params)?).into_iter().enumerate().map(item).collect())
}

pub fn definition(analysis: &Analysis, params: &Value) -> Option<Value> {
    location(analysis, &params["textDocument"]["uri"], &analysis.definition(cursor(analysis, params)?)?)
}

/// Nothing for a file with a syntax error.
pub fn formatting(analysis: &Analysis, _: &Value) -> Option<Value> {
    let (text, formatted) = (&analysis.source.text, syntax::format(&analysis.source).ok()?);
    let edit = json!({ "range": positions::range(text, &(0..text.len())), "newText": formatted });
    Some((*text != formatted).then_some(edit).into_iter().collect())
}
