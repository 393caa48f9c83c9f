//! Error recovery: after a syntax error, finds the other ones and keeps the declarations that have none.
//!
//! Each declaration is parsed alone. After an error, the entry that has it is blanked and the rest is parsed again.

use std::ops::Range;
use std::sync::Arc;

use super::{
    Binding, DeclKind, ExperimentDecl, Expr, ExprKind, Name, SyntaxFile, Token, build, layout, tokens, track_brackets,
};
use crate::diagnostic::{Code, Diagnostic, Source, Span};

const MAX_ERRORS: usize = 20;

/// A line that starts or ends with one of these is part of a longer entry.
const STARTS: [&str; 4] = ["->", "+", "then", "else"];
const ENDS: [&str; 14] = ["->", "@", "+", "-", "*", "/", "%", "=", "<", ">", " and", " or", " then", " else"];

fn continues(line: &str) -> bool {
    let line = line.trim_start();
    let is_whole =
        |start: &str| !(start.len() > 2 && line[start.len()..].starts_with(|c: char| c.is_alphanumeric() || c == '_'));
    STARTS.iter().any(|start| line.starts_with(start) && is_whole(start))
}

fn dangles(line: &str) -> bool {
    ENDS.iter().any(|end| line.trim_end().ends_with(end))
}

pub fn salvage(source: &Arc<Source>) -> (SyntaxFile, Vec<Diagnostic>) {
    let (mut file, mut errors, mut damaged) = (SyntaxFile::default(), Vec::new(), Vec::new());
    let tokens = tokens(&source.text);
    for tokens in declarations(&tokens) {
        let range = tokens[0].start..tokens[tokens.len() - 1].end();
        match parse(source, range, &mut errors) {
            Some(SyntaxFile { imports, declarations, experiments }) => {
                file.imports.extend(imports);
                file.declarations.extend(declarations);
                file.experiments.extend(experiments);
            }
            None => damaged.push(tokens),
        }
    }

    let imported = file.imports.iter().flat_map(|import| &import.names).map(|(_, alias)| alias);
    let mut known: std::collections::HashSet<_> =
        imported.chain(file.declarations.iter().map(|known| &known.name)).map(|name| Arc::clone(&name.text)).collect();
    for tokens in damaged {
        let named = match tokens {
            [Token { text: "use", .. }, rest @ ..] => rest,
            [_, Token { text: "=" | ":" | "(" | "{", .. }, ..] => &tokens[..1],
            _ => tokens.get(1..2).unwrap_or_default(),
        };
        // A `let` of the file may have been taken for part of the declaration before it.
        let lets = tokens.windows(2).filter(|pair| pair[0].text == "let").map(|pair| &pair[1]);
        for token in named.iter().chain(lets).filter(|token| token.is_word()) {
            let name = Name { text: token.text.into(), span: Span::new(source, token.range()) };
            if tokens[0].text == "experiment" && token.start == tokens[1].start {
                file.experiments.push(ExperimentDecl { is_damaged: true, ..ExperimentDecl::new(name) });
            } else if known.insert(Arc::clone(&name.text)) {
                let value = Expr::new(ExprKind::Damaged, name.span.clone());
                file.declarations.push(Binding { name, value, is_let: false });
            }
        }
    }
    errors.truncate(MAX_ERRORS);
    errors.sort_by_key(|error| error.span().map(|span| span.range.start));
    (file, errors)
}

/// Cuts a file's tokens where a declaration starts, even if a bracket before it is left open.
pub fn declarations<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let (mut starts, mut open, mut last) = (vec![0], Vec::new(), "");
    for (index, token) in tokens.iter().enumerate() {
        let text = |ahead: usize| tokens.get(index + ahead).map_or("\n", |token| token.text);
        let is_flush = index > 0 && tokens[index - 1].end() == token.start;
        let is_head = match token.text {
            word if matches!(word, "dataset" | "experiment") || DeclKind::named(word).is_some() => {
                let opens = matches!((text(2), text(3)), ("{" | "(" | "extends", _) | ("\n", "{"));
                tokens.get(index + 1).is_some_and(Token::is_word)
                    && opens
                    && (is_flush || open.is_empty() || text(2) != "(")
            }
            word => word == "use",
        };
        let stands_alone = open.is_empty()
            && (is_flush || token.text == "let" && last != ":")
            && token.is_word()
            && !continues(token.text)
            && !dangles(&format!(" {last}"));
        if index > 0 && tokens[index - 1].text == "\n" && (is_head || stands_alone) && !last.is_empty() {
            starts.push(index);
            open.clear();
        }
        track_brackets(&mut open, tokens, index);
        last = if token.text == "\n" { last } else { token.text };
    }
    starts[0] = tokens.iter().position(|token| token.text != "\n").unwrap_or(tokens.len());
    let ends = starts[1..].iter().copied().chain([tokens.len()]);
    starts.iter().zip(ends).map(|(&start, end)| &tokens[start..end]).filter(|tokens| !tokens.is_empty()).collect()
}

/// Parses one declaration. If it has errors, they are added to `errors` and the result is `None`.
fn parse(source: &Arc<Source>, range: Range<usize>, errors: &mut Vec<Diagnostic>) -> Option<SyntaxFile> {
    let (offset, mut text, known) = (range.start, source.text[range].to_string(), errors.len());
    loop {
        let (error, blanked) = match layout::blank(source, &text, offset) {
            Ok(blanked) => match build::file(source, &blanked, offset) {
                Ok(file) => return (errors.len() == known).then_some(file),
                Err(error) => (error, Some(blanked)),
            },
            Err(error) => (error, None),
        };
        let at = error.span().map(|span| span.range.start - offset);
        let entry = at.and_then(|at| blanked.map_or_else(|| unpaired_line(&text, at), |text| entry_at(&text, at)));
        let goes_on = errors.push_mut(error).code != Code::Limit && errors.len() < MAX_ERRORS;
        // What follows a `:` at the end of a line is a block, as in Python, and cannot stand without that line.
        let entry = entry.filter(|entry| goes_on && !text[entry.clone()].trim_end().ends_with(':'))?;
        text.replace_range(entry.clone(), &" ".repeat(entry.len()));
    }
}

fn line_at(text: &str, at: usize) -> Range<usize> {
    text[..at].rfind('\n').map_or(0, |end| end + 1)..text[at..].find('\n').map_or(text.len(), |length| at + length)
}

/// Finds the entry around `at`, if the rest would parse without it just as with it corrected. `text` has had its
/// comments, and the line breaks inside brackets, blanked.
fn entry_at(text: &str, at: usize) -> Option<Range<usize>> {
    let Range { mut start, mut end } = line_at(text, at);
    while (continues(&text[start..end]) || dangles(&text[..start])) && !text[..start].trim_end().is_empty() {
        start = line_at(text, text[..start].trim_end().len()).start;
    }
    while (dangles(&text[start..end]) || continues(&text[end..])) && !text[end..].trim_start().is_empty() {
        end = line_at(text, text.len() - text[end..].trim_start().len()).end;
    }
    let mut depth = 0;
    let never_closes_more = tokens(&text[start..end]).iter().all(|token| {
        depth += i32::from(token.text == "{") - i32::from(token.text == "}");
        depth >= 0
    });
    let stands_alone = never_closes_more && depth == 0 && !text[end..].trim_start().starts_with('{');
    (stands_alone && !text[start..end].trim().is_empty()).then_some(start..end)
}

/// Finds the line of an unmatched bracket or quote, if that line is clearly an entry of its own.
fn unpaired_line(text: &str, at: usize) -> Option<Range<usize>> {
    let line = line_at(text, at);
    let indent = |line: &str| line.len() - line.trim_start().len();
    let (own, before) = (&text[line.clone()], text[..line.start].trim_end());
    let next = text[line.end..].lines().find(|line| !line.trim().is_empty())?;
    let is_open = |text: &str| text.trim_end().ends_with(['(', '[', ',']);
    let is_alone = !own.contains(['{', '}', '#']) && !is_open(own) && !is_open(before) && indent(next) <= indent(own);
    entry_at(text, at).filter(|entry| is_alone && *entry == line && !next.trim_start().starts_with([')', ']']))
}
