//! A lexer that accepts any text. It serves where the grammar gives up: after an error, and while someone is typing.

use std::ops::Range;

/// One token, with the byte offset at which it starts.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    /// A word or a number, a string with its quotes, a line break, or any other single character.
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

    pub fn closes(&self) -> bool {
        matches!(self.text, ")" | "]" | "}")
    }
}

/// Splits `text` into tokens, without spaces and comments. A string that is not closed ends with its line.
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

/// Steps over the token at `index`. `open` holds the indices of the brackets that are open, the outermost first.
pub fn track_brackets(open: &mut Vec<usize>, tokens: &[Token], index: usize) {
    // A `}` closes all that is open within its `{`, and nothing else closes a `{`.
    match tokens[index].text {
        "(" | "[" | "{" => open.push(index),
        ")" | "]" => _ = open.pop_if(|last| tokens[*last].text != "{"),
        "}" => while open.pop().is_some_and(|last| tokens[last].text != "{") {},
        _ => {}
    }
}
