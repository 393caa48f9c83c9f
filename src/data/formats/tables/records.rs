//! The CSV parser. The csv crate would take a quote that is never closed to the end of the file, and a quote after a
//! space for a letter; both lose rows or shift columns without a word.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

use crate::data::formats::Strings;

/// Separators that are rarer within cells come first. A space stands for any run of them.
const SEPARATORS: [char; 5] = ['\t', ';', '|', ',', ' '];

/// These separators count only where no usual one makes a table.
const RARE_SEPARATORS: [char; 5] = ['\u{1}', '\u{1f}', '^', '~', ':'];

/// A dialect says how a writer has strayed from RFC 4180, as the options of pandas and R let it.
#[derive(Clone, Copy, Default)]
pub struct Dialect {
    /// Says whether a backslash makes a letter of a quote, a separator, a line break or a backslash.
    escapes: bool,
    has_single_quotes: bool,
    /// No other separator is tried. If this is a space, two of them have an empty cell between them.
    pub separator: Option<char>,
}

impl Dialect {
    /// Lists the unusual dialects of which the text shows a sign.
    pub fn others(text: &str) -> Vec<Self> {
        let follows = |mark: char, is_next: &dyn Fn(char) -> bool| {
            text.split(mark).skip(1).any(|after| after.starts_with(is_next))
        };
        let escapes = follows('\\', &|next| SEPARATORS.contains(&next) || matches!(next, '"' | '\n'));
        let has_single_quotes = follows('\'', &|next| SEPARATORS.contains(&next) || next == '\n');
        let first = text.lines().next().unwrap_or_default();
        let separators = RARE_SEPARATORS.into_iter().chain([' ']).filter(|&separator| first.contains(separator));
        let quoting = [
            escapes.then_some(Self { escapes, ..Self::default() }),
            has_single_quotes.then_some(Self { has_single_quotes, ..Self::default() }),
        ];
        let separating = separators.map(|own| Self { separator: Some(own), ..Self::default() });
        quoting.into_iter().flatten().chain(separating).collect()
    }
}

/// This is a cursor over the records of a text, under one separator and dialect.
#[derive(Clone)]
pub struct Records<'a> {
    rest: &'a str,
    pub separator: char,
    line: usize,
    quotes: Option<bool>,
    dialect: Dialect,
    /// Says whether a cell so far had `\"` in it, which another dialect would read otherwise.
    pub has_escapes: bool,
}

/// Trims the spaces around a cell, and puts its accents in one Unicode form.
pub fn clean(cell: &str) -> Cow<'_, str> {
    let cell = cell
        .trim_matches(|char: char| char.is_whitespace() || matches!(char, '\0' | '\u{1a}' | '\u{200b}' | '\u{feff}'));
    if cell.is_ascii() {
        cell.into()
    } else {
        cell.nfc().map(|char| if matches!(char, '\u{a0}' | '\u{202f}') { ' ' } else { char }).collect()
    }
}

impl<'a> Records<'a> {
    /// Yields a cursor for each separator that the text may have. Every line must end in `\n`.
    pub fn candidates(text: &'a str, quotes: Option<bool>, dialect: Dialect) -> impl Iterator<Item = Self> {
        let first = text.lines().next().unwrap_or_default().trim_matches('"');
        let told = first.strip_prefix("sep=").and_then(|rest| rest.chars().next());
        let separators = SEPARATORS.into_iter().filter(move |&separator| told.is_none_or(|told| told == separator));
        let separators = separators.filter(move |_| dialect.separator.is_none()).chain(dialect.separator);
        separators.map(move |separator| Self { rest: text, separator, line: 1, quotes, dialect, has_escapes: false })
    }

    /// Fills `cells` with the next record that has a value, and returns its line. An error follows the file's name.
    pub fn next_into(&mut self, cells: &mut Strings) -> Result<Option<usize>, String> {
        while !self.rest.is_empty() {
            let (line, before) = (self.line, self.rest);
            cells.clear();
            while self.cell(cells)? {}
            // Many programs write tab-separated text with no quoting. There, two stray quotes would make one row of several.
            if self.line > line + 1 && self.separator != ',' && self.quotes.is_none() && cells.len() > 1 {
                let lines: Vec<_> = before[..before.len() - self.rest.len()].lines().collect();
                if lines.len() > 1 && lines.iter().all(|line| line.split(self.separator).count() == cells.len()) {
                    return Err(format!(
                        "has a quote in line {line} that joins {} lines, each of which looks like a row",
                        lines.len()
                    ));
                }
            }
            if !cells.joined().is_empty() {
                return Ok(Some(line));
            }
        }
        Ok(None)
    }

    /// Returns the first records, as far as they can be read, each with the cursor that follows it.
    pub fn first(mut self, count: usize) -> Vec<(Strings, Self)> {
        let next = || {
            let mut cells = Strings::default();
            self.next_into(&mut cells).ok().flatten().map(|_| (cells, self.clone()))
        };
        std::iter::from_fn(next).take(count).collect()
    }

    /// Appends the next cell to `cells`, and returns whether the record goes on.
    fn cell(&mut self, cells: &mut Strings) -> Result<bool, String> {
        if self.dialect.separator != Some(' ') {
            self.rest = self.rest.trim_start_matches(' ');
        }
        let separator = self.separator as u8;
        let (text, end) = match self.quoted()? {
            Some(quoted) => quoted,
            None => {
                let end = self.find(self.rest, |byte| byte == separator || byte == b'\n').unwrap_or(self.rest.len());
                let text = &self.rest[..end];
                self.has_escapes |= !self.dialect.escapes && text.contains('\\') && text.contains("\\\"");
                self.line += if self.dialect.escapes { text.matches('\n').count() } else { 0 };
                (self.unescaped(text.into()), end)
            }
        };
        cells.push(&clean(&text));
        let goes_on = self.rest.as_bytes().get(end) == Some(&separator);
        self.line += usize::from(!goes_on);
        self.rest = self.rest.get(end + 1..).unwrap_or_default();
        Ok(goes_on)
    }

    /// Finds the first such byte that is not escaped.
    fn find(&self, text: &str, is_wanted: impl Fn(u8) -> bool) -> Option<usize> {
        if !self.dialect.escapes {
            return text.bytes().position(is_wanted);
        }
        let mut is_escaped = false;
        for (at, byte) in text.bytes().enumerate() {
            if !is_escaped && is_wanted(byte) {
                return Some(at);
            }
            is_escaped = !is_escaped && byte == b'\\';
        }
        None
    }

    /// R escapes only quotes, so a backslash before a letter stays.
    fn unescaped(&self, text: Cow<'a, str>) -> Cow<'a, str> {
        if !self.dialect.escapes || !text.contains('\\') {
            return text;
        }
        let (mut chars, mut plain) = (text.chars().peekable(), String::new());
        while let Some(char) = chars.next() {
            let escaped = chars.next_if(|next| char == '\\' && ['"', '\\', '\n', self.separator].contains(next));
            plain.push(escaped.unwrap_or(char));
        }
        plain.into()
    }

    /// Returns a quoted cell's text and where it ends. A quotation that more text follows on its line is no such cell.
    fn quoted(&mut self) -> Result<Option<(Cow<'a, str>, usize)>, String> {
        let (quote, doubled) = if self.dialect.has_single_quotes { ("'", "''") } else { ("\"", "\"\"") };
        let Some(inside) = self.rest.strip_prefix(quote).filter(|_| self.quotes != Some(false)) else {
            return Ok(None);
        };
        let unclosed = || format!("has a quote in line {} that is not closed at the end of its cell", self.line);
        let next_quote = |text| self.find(text, |byte| byte == quote.as_bytes()[0]).ok_or_else(unclosed);
        let mut close = next_quote(inside)?;
        while inside[close + 1..].starts_with(quote) {
            close += 2 + next_quote(&inside[close + 2..])?;
        }
        let (text, after) = (&inside[..close], &inside[close + 1..]);
        let after = if self.separator == ' ' { after } else { after.trim_start_matches(' ') };
        let breaks = text.bytes().filter(|&byte| byte == b'\n').count();
        if !after.is_empty() && !after.starts_with([self.separator, '\n']) {
            return if breaks == 0 { Ok(None) } else { Err(unclosed()) };
        }
        self.line += breaks;
        let is_doubled = text.contains(quote) && !self.dialect.escapes;
        let text = if is_doubled { text.replace(doubled, quote).into() } else { self.unescaped(text.into()) };
        Ok(Some((text, self.rest.len() - after.len())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<(usize, String)>, String> {
        let mut records =
            Records::candidates(text, None, Dialect::default()).find(|records| records.separator == ',').unwrap();
        let (mut cells, mut all) = (Strings::default(), Vec::new());
        while let Some(line) = records.next_into(&mut cells)? {
            all.push((line, cells.iter().collect::<Vec<_>>().join("|")));
        }
        Ok(all)
    }

    #[test]
    fn quotes_are_those_of_rfc_4180_and_may_follow_a_space() {
        let expected =
            [(1, "a|b, \"c\"|"), (4, "d\ne|5\" disk"), (6, "\"f\" g|h")].map(|(line, cells)| (line, cells.to_string()));
        assert_eq!(read("a , \"b, \"\"c\"\"\" ,\n\n,,\n\"d\ne\",5\" disk\n\"f\" g,h").unwrap(), expected);
    }

    #[test]
    fn a_stray_quote_swallows_no_rows() {
        assert!(["a\n\"b\nc\n", "a\n\"b\n\"c\"\n"].iter().all(|text| read(text).unwrap_err().contains("line 2")));
    }
}
