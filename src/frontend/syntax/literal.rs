//! Parses number literals with their units, and string literals with their escapes.

use super::Literal;
use crate::diagnostic::{Code, Diagnostic, Result, Span};

const BYTES: [(&str, u64); 9] = [
    ("B", 1),
    ("KB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("TB", 1_000_000_000_000),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("TiB", 1 << 40),
];
const SECONDS: [(&str, u64); 3] = [("s", 1), ("min", 60), ("h", 3600)];

pub fn number(span: &Span) -> Result<Literal> {
    let text = span.text().replace('_', "");
    let (digits, unit) = text.split_at(text.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len());
    let too_large = || Diagnostic::error(Code::Range, "this number is too large").at(span);
    let invalid = || {
        Diagnostic::error(Code::Syntax, format!("`{}` is not a number", span.text()))
            .at(span)
            .help("the units are B, KB to TB, KiB to TiB, s, min, h and steps")
    };
    if unit.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return digits.parse().map(Literal::Int).map_err(|_| too_large());
    }
    let value: f64 = digits.parse().map_err(|_| invalid())?;
    let factor = |units: &[(&str, u64)]| units.iter().find(|(name, _)| *name == unit).map(|&(_, factor)| factor as f64);
    if !value.is_finite() || (!unit.is_empty() && value > 1e18) {
        Err(too_large())
    } else if unit.is_empty() {
        Ok(Literal::Float(value))
    } else if let Some(factor) = factor(&BYTES) {
        Ok(Literal::Bytes((value * factor) as u64))
    } else if let Some(factor) = factor(&SECONDS) {
        Ok(Literal::Seconds(value * factor))
    } else if unit == "steps" && value.fract() == 0.0 {
        Ok(Literal::Steps(value as u64))
    } else {
        Err(invalid())
    }
}

pub fn text(span: &Span) -> Result<String> {
    let quoted = span.text();
    let mut text = String::new();
    let mut chars = quoted[1..quoted.len() - 1].chars();
    while let Some(c) = chars.next() {
        // `\n` and `\t` are no escapes, because a path such as "data\train" would silently be misread.
        if c != '\\' {
            text.push(c);
        } else if let Some(escaped @ ('\\' | '"')) = chars.next() {
            text.push(escaped);
        } else {
            let error = Diagnostic::error(Code::Syntax, "a backslash in a text must be followed by `\\` or `\"`");
            return Err(error.at(span).help("write paths with `/`"));
        }
    }
    Ok(text)
}
