//! Separated text as records of cells. The csv crate would take a quote that is never closed to the end of the file, and
//! a quote after a space for a letter; both lose rows or shift columns without a word.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

use crate::data::strings::Strings;

/// Those that are rarer within cells come first. A space stands for any run of them.
const SEPARATORS: [char; 5] = ['\t', ';', '|', ',', ' '];

#[derive(Clone)]
pub struct Records<'a> {
    rest: &'a str,
    pub separator: char,
    line: usize,
    quotes: Option<bool>,
}

/// Without the spaces around it, and with its accents in one form.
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
    /// One for each separator that the text may have. Every line must end in `\n`.
    pub fn candidates(text: &'a str, quotes: Option<bool>) -> impl Iterator<Item = Self> {
        let first = text.lines().next().unwrap_or_default().trim_matches('"');
        let told = first.strip_prefix("sep=").and_then(|rest| rest.chars().next());
        let separators = SEPARATORS.into_iter().filter(move |&separator| told.is_none_or(|told| told == separator));
        separators.map(move |separator| Self { rest: text, separator, line: 1, quotes })
    }

    /// Fills `cells` with the next record that has any value, and returns the line where it starts. An error goes on
    /// from the file's name.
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

    /// The first few, as far as they can be read, each with what follows it.
    pub fn first(mut self, count: usize) -> Vec<(Strings, Self)> {
        let next = || {
            let mut cells = Strings::default();
            self.next_into(&mut cells).ok().flatten().map(|_| (cells, self.clone()))
        };
        std::iter::from_fn(next).take(count).collect()
    }

    /// Returns whether the record goes on.
    fn cell(&mut self, cells: &mut Strings) -> Result<bool, String> {
        self.rest = self.rest.trim_start_matches(' ');
        let separator = self.separator as u8;
        let (text, end) = self.quoted()?.unwrap_or_else(|| {
            let end = self.rest.bytes().position(|byte| byte == separator || byte == b'\n').unwrap_or(self.rest.len());
            (self.rest[..end].into(), end)
        });
        cells.push(&clean(&text));
        let goes_on = self.rest.as_bytes().get(end) == Some(&separator);
        self.line += usize::from(!goes_on);
        self.rest = self.rest.get(end + 1..).unwrap_or_default();
        Ok(goes_on)
    }

    /// The text of a cell in quotes, and where the cell ends. A quotation that more text follows on its line is no such cell.
    fn quoted(&mut self) -> Result<Option<(Cow<'a, str>, usize)>, String> {
        let Some(inside) = self.rest.strip_prefix('"').filter(|_| self.quotes != Some(false)) else { return Ok(None) };
        let unclosed = || format!("has a quote in line {} that is not closed at the end of its cell", self.line);
        let mut close = inside.find('"').ok_or_else(unclosed)?;
        while inside[close + 1..].starts_with('"') {
            close += 2 + inside[close + 2..].find('"').ok_or_else(unclosed)?;
        }
        let (text, after) = (&inside[..close], &inside[close + 1..]);
        let after = if self.separator == ' ' { after } else { after.trim_start_matches(' ') };
        let breaks = text.bytes().filter(|&byte| byte == b'\n').count();
        if !after.is_empty() && !after.starts_with([self.separator, '\n']) {
            return if breaks == 0 { Ok(None) } else { Err(unclosed()) };
        }
        self.line += breaks;
        Ok(Some((
            if text.contains('"') { text.replace("\"\"", "\"").into() } else { text.into() },
            self.rest.len() - after.len(),
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<(usize, String)>, String> {
        let (mut records, mut cells, mut all) = (
            Records::candidates(text, None).find(|records| records.separator == ',').unwrap(),
            Strings::default(),
            Vec::new(),
        );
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
