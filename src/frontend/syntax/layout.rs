//! The pass before the grammar. It pairs up brackets and quotes, for better messages than a parser's "expected". It
//! also overwrites comments, and line breaks inside `( )` and `[ ]`, with spaces, so that every span stays valid.

use std::sync::Arc;

use crate::diagnostic::{Code, Diagnostic, Result, Source, Span};

/// How deep brackets and expressions may nest. It bounds the recursion of everything that walks a tree.
pub const MAX_NESTING: usize = 100;

/// Checks the brackets of `text`, which stands at `offset` in `source`, and returns it ready for the grammar.
pub fn blank(source: &Arc<Source>, text: &str, offset: usize) -> Result<String> {
    let mut bytes = text.as_bytes().to_vec();
    let span = |at: usize| Span::new(source, offset + at..offset + at + 1);
    let error = |message: String| Diagnostic::error(Code::Syntax, message);
    let unclosed = |opener: u8, start: usize| {
        error(format!("this `{}` is not closed", opener as char))
            .label(&span(start), format!("needs a `{}`", closer(opener) as char))
    };
    let mut open: Vec<(u8, usize)> = Vec::new();
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'#' => {
                let length = bytes[at..].iter().position(|&byte| byte == b'\n').unwrap_or(bytes.len() - at);
                bytes[at..at + length].fill(b' ');
                at += length - 1;
            }
            b'"' => {
                let unclosed = || error("this text has no closing `\"` on its line".into()).at(&span(at));
                at = closing_quote(&bytes, at).ok_or_else(unclosed)?;
            }
            b'\n' if matches!(open.last(), Some((b'(' | b'[', _))) => bytes[at] = b' ',
            b'(' | b'[' | b'{' if open.len() == MAX_NESTING => {
                let message = format!("brackets may nest {MAX_NESTING} deep at most");
                return Err(Diagnostic::error(Code::Limit, message).at(&span(at)));
            }
            b'(' | b'[' | b'{' => open.push((byte, at)),
            b')' | b']' | b'}' => match open.pop() {
                Some((opener, _)) if closer(opener) == byte => {}
                Some((opener, start)) if opener != b'{' => {
                    return Err(unclosed(opener, start).label(&span(at), "before this"));
                }
                _ => return Err(error(format!("this `{}` closes nothing", byte as char)).at(&span(at))),
            },
            _ => {}
        }
        at += 1;
    }
    if let Some((opener, start)) = open.pop() {
        return Err(unclosed(opener, start));
    }
    Ok(String::from_utf8(bytes).expect("whole characters were replaced by spaces"))
}

fn closer(opener: u8) -> u8 {
    match opener {
        b'(' => b')',
        b'[' => b']',
        _ => b'}',
    }
}

pub fn closing_quote(bytes: &[u8], opening: usize) -> Option<usize> {
    let mut escaped = false;
    for (at, &byte) in bytes.iter().enumerate().skip(opening + 1) {
        match byte {
            b'\n' => return None,
            b'"' if !escaped => return Some(at),
            _ => escaped = byte == b'\\' && !escaped,
        }
    }
    None
}
