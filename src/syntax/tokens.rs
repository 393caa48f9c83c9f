//! Any text as a run of tokens, for where the grammar gives up: after an error, and while someone is typing.

use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    /// A word or a number, a text with its quotes, a line break, or any other character.
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end()
    }

    pub fn is_word(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
    }

    pub fn opens(&self) -> bool {
        matches!(self.text, "(" | "[" | "{")
    }

    pub fn closes(&self) -> bool {
        matches!(self.text, ")" | "]" | "}")
    }
}

/// Spaces and comments are left out. A text without its closing quote ends with its line.
pub fn tokens(text: &str) -> Vec<Token<'_>> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (mut tokens, mut start) = (Vec::new(), 0);
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let line = || rest.find('\n').unwrap_or(rest.len());
        let length = match first {
            '#' => line(),
            '"' => super::layout::closing_quote(rest.as_bytes(), 0).map_or_else(line, |end| end + 1),
            _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        if !matches!(first, '#' | ' ' | '\t' | '\u{a0}') {
            tokens.push(Token { text: &rest[..length], start });
        }
        start += length;
    }
    tokens
}
