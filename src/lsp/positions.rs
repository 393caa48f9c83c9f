//! Converts between byte offsets and LSP positions, which count lines from 0 and columns in UTF-16 code units.

use std::ops::Range;

use lsp_types::Position;

pub fn range(text: &str, range: &Range<usize>) -> lsp_types::Range {
    let position = |offset: usize| {
        let before = &text[..offset];
        let line = before.rsplit('\n').next().unwrap_or_default();
        Position::new(before.matches('\n').count() as u32, line.encode_utf16().count() as u32)
    };
    lsp_types::Range::new(position(range.start), position(range.end))
}

/// A position beyond the end of its line, or of the text, counts as that end.
pub fn offset(text: &str, position: Position) -> usize {
    let start: usize = text.split_inclusive('\n').take(position.line as usize).map(str::len).sum();
    let mut column = 0;
    for (at, letter) in text[start..].char_indices() {
        column += letter.len_utf16();
        if letter == '\n' || column > position.character as usize {
            return start + at;
        }
    }
    text.len()
}
