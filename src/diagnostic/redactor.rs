//! Redacts secrets. It matches them by content and not by position, so it works on specs, excerpts, flags and messages.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::address::{self, MASK};

/// A shorter secret may be a part of any word, so it is hidden only where it stands alone.
const DISTINCTIVE: usize = 6;

/// Masks the known secrets of a spec. Even an empty one masks the secret parts of each URL that is written whole.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// Snippets of code, each with its secret ranges.
    code: BTreeMap<String, Vec<Range<usize>>>,
    values: BTreeSet<String>,
}

impl Redactor {
    pub fn add_code(&mut self, code: &str, part: Range<usize>) {
        if part.is_empty() || address::is_a_mask(&code[part.clone()]) {
            return;
        }
        let parts = self.code.entry(code.into()).or_default();
        if !parts.contains(&part) {
            parts.push(part);
        }
    }

    pub fn add_value(&mut self, value: &str) {
        if !value.is_empty() {
            let quoted = format!("{value:?}");
            self.values.extend([value.into(), quoted[1..quoted.len() - 1].into()]);
        }
    }

    pub fn merge(&mut self, other: &Redactor) {
        for (code, parts) in &other.code {
            parts.iter().for_each(|part| self.add_code(code, part.clone()));
        }
        self.values.extend(other.values.iter().cloned());
    }

    /// Masks the secret parts of one snippet, if it has any. Snippets that differ must still differ afterwards, or a
    /// grid would lose trials and a comparison would change. So the second one that would look the same gets `***2`.
    pub fn conceal_code(&self, code: &str) -> Option<String> {
        let plain = masked(code, self.code.get(code)?.clone());
        let earlier = self.code.iter().take_while(|(other, _)| *other != code);
        Some(match earlier.filter(|(other, parts)| masked(other, parts.to_vec()) == plain).count() {
            0 => plain,
            count => plain.replacen(MASK, &format!("{MASK}{}", count + 1), 1),
        })
    }

    fn ranges(&self, text: &str) -> Vec<Range<usize>> {
        let mut all = address::secrets_in(text);
        for (code, parts) in &self.code {
            for (at, _) in text.match_indices(code) {
                all.extend(parts.iter().map(|part| at + part.start..at + part.end));
            }
        }
        for value in &self.values {
            for (at, _) in text.match_indices(value) {
                let (before, after) = (&text[..at], &text[at + value.len()..]);
                let is_alone = (before.is_empty() && after.is_empty())
                    || (before.ends_with(['"', '`']) && after.starts_with(['"', '`']));
                if is_alone || value.len() >= DISTINCTIVE {
                    all.push(at..at + value.len());
                }
            }
        }
        all
    }

    pub fn conceal(&self, text: &str) -> String {
        let mut shown = text.to_string();
        for code in self.code.keys().filter(|&code| code.starts_with('"') && code.ends_with('"') && text.contains(code))
        {
            shown = shown.replace(code, &self.conceal_code(code).unwrap_or_default());
        }
        masked(&shown, self.ranges(&shown))
    }

    /// Masks a value that stands alone. If it is a URL, that URL goes on past spaces and quotes.
    pub fn conceal_value(&self, value: &str) -> String {
        if let Some(code) = self.conceal_code(&format!("\"{value}\"")) {
            return code[1..code.len() - 1].into();
        }
        let mut ranges = self.ranges(value);
        ranges.extend(address::after_scheme(value).iter().flat_map(|_| address::secret_parts(value)));
        masked(value, ranges)
    }

    /// Masks secrets byte for byte and keeps line breaks, so that spans still fit.
    pub fn conceal_in_place(&self, text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        for at in self.ranges(text).into_iter().flatten() {
            if bytes[at] != b'\n' {
                bytes[at] = b'*';
            }
        }
        String::from_utf8(bytes).expect("whole characters were replaced")
    }
}

/// Replaces each run of adjacent `ranges` with one mask.
pub fn masked(text: &str, mut ranges: Vec<Range<usize>>) -> String {
    ranges.retain(|range| !range.is_empty() && !address::is_a_mask(&text[range.clone()]));
    ranges.sort_by_key(|range| range.start);
    let (mut shown, mut done) = (String::new(), 0);
    for range in ranges {
        if range.start > done || done == 0 {
            shown += &text[done..range.start];
            shown += MASK;
        }
        done = done.max(range.end);
    }
    shown + &text[done..]
}
