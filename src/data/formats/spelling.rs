//! Finds the names of classes or categories that may be one word, spelt in two ways.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

const TRUTHS: [&str; 4] = ["yes", "no", "true", "false"];
const BETWEEN_TAGS: [char; 4] = [' ', ',', ';', '|'];

/// Drops a word's letter case, and a full stop at its end.
fn fold(word: &str) -> String {
    let word = word.nfkc().collect::<String>().to_lowercase();
    Some(word.trim_end_matches('.')).filter(|bare| !bare.is_empty()).unwrap_or(&word).into()
}

/// Returns the one of yes, no, true and false that it spells.
pub fn truth(word: &str) -> Option<&'static str> {
    TRUTHS.into_iter().find(|truth| truth.eq_ignore_ascii_case(word.trim_end_matches('.')))
}

fn abbreviated_truth(word: &str) -> Option<&'static str> {
    TRUTHS.into_iter().find(|truth| truth[..1].eq_ignore_ascii_case(word.trim_end_matches('.')))
}

fn tags(name: &str) -> impl Iterator<Item = &str> {
    name.split(BETWEEN_TAGS).filter(|tag| !tag.is_empty())
}

/// A spelling says how the names of one target's classes are compared.
pub struct Spelling {
    /// Says whether all are yes or no, so that `Y` can be nothing else.
    are_answers: bool,
    /// Says whether several are lists of others, as "red blue" is of "red" and "blue".
    pub are_tags: bool,
}

impl Spelling {
    pub fn of(names: &[String]) -> Self {
        let all: HashSet<_> = names.iter().map(String::as_str).collect();
        let is_a_list = |name: &&String| tags(name).count() > 1 && tags(name).all(|tag| all.contains(tag));
        Self {
            are_answers: names.iter().all(|name| truth(name).or(abbreviated_truth(name)).is_some()),
            are_tags: names.iter().filter(is_a_list).count() >= 2,
        }
    }

    /// Returns which of yes, no, true and false a name stands for. All spellings of that are one class.
    pub fn truth(&self, name: &str) -> Option<&'static str> {
        truth(name).or(abbreviated_truth(name).filter(|_| self.are_answers))
    }

    /// Returns a key that is the same for names that may be one class.
    pub fn key(&self, name: &str) -> String {
        if let Some(truth) = self.truth(name) {
            return truth.into();
        } else if !self.are_tags {
            return fold(name);
        }
        let mut tags = Vec::from_iter(tags(name).map(fold));
        tags.sort_unstable();
        tags.join(" ")
    }
}

/// Finds two categories that differ only in letter case or a final full stop. Single letters may well differ so.
pub fn twins<'n>(names: impl Iterator<Item = &'n str>) -> Option<[&'n str; 2]> {
    let mut seen = HashMap::new();
    for name in names.filter(|name| name.chars().nth(1).is_some()) {
        if let Some(other) = seen.insert(fold(name), name).filter(|&other| other != name) {
            return Some([other, name]);
        }
    }
    None
}

/// Tells whether a label is a code and no number, as `01` and `-007` are, but `0` and `0.5` are not.
pub fn has_a_leading_zero(number: &str) -> bool {
    matches!(number.trim_start_matches(['+', '-']).as_bytes(), [b'0', b'0'..=b'9', ..]) && number.parse::<f64>().is_ok()
}

/// Splits a name into lower-case words. `PatientID` has two.
pub fn words_of(name: &str) -> Vec<String> {
    let (mut spaced, mut before) = (String::new(), ' ');
    for letter in name.chars() {
        if letter.is_uppercase() && before.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter } else { ' ' });
        before = letter;
    }
    spaced.to_lowercase().split_whitespace().map(String::from).collect()
}
