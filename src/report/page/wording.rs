//! The words that a user wants in the plots, in place of those of the spec.

use std::cell::RefCell;
use std::collections::HashSet;

use indexmap::IndexMap;

use crate::diagnostic::{Code, Diagnostic, Result};

/// The values of `--label` and `--title`. It remembers which of them have been used.
#[derive(Default)]
pub struct Wording {
    labels: IndexMap<String, String>,
    titles: IndexMap<String, String>,
    /// The words and the names of plots that have been looked up.
    seen: RefCell<[HashSet<String>; 2]>,
}

impl Wording {
    pub fn new(labels: &[(String, String)], titles: &[(String, String)]) -> Self {
        let [labels, titles] = [labels, titles].map(|all| all.iter().cloned().collect());
        Self { labels, titles, seen: RefCell::default() }
    }

    /// Replaces the whole `text` if it has a label, and else each name in it that has one.
    pub fn label(&self, text: &str) -> String {
        let look_up = |part: &str| {
            self.seen.borrow_mut()[0].insert(part.into());
            self.labels.get(part).cloned()
        };
        let letters = Vec::from_iter(text.chars());
        let is_of_a_name = |letter: &char| letter.is_alphanumeric() || matches!(letter, '_' | '.');
        let parts = letters.chunk_by(|a, b| is_of_a_name(a) == is_of_a_name(b)).map(String::from_iter);
        look_up(text).unwrap_or_else(|| parts.map(|part| look_up(&part).unwrap_or(part)).collect())
    }

    /// Finds the title of a plot, which goes by either of these `names`.
    pub fn title(&self, names: [&str; 2]) -> Option<&str> {
        self.seen.borrow_mut()[1].extend(names.map(String::from));
        names.iter().find_map(|&name| self.titles.get(name)).map(String::as_str)
    }

    /// Refuses a label or a title that no plot has had a use for.
    pub fn check_used(&self) -> Result<()> {
        let kinds = [(&self.labels, "has the label"), (&self.titles, "is called")];
        for ((given, verb), seen) in kinds.into_iter().zip(&*self.seen.borrow()) {
            if let Some(unused) = given.keys().find(|&name| !seen.contains(name)) {
                let mut known = Vec::from_iter(seen.iter().map(String::as_str));
                known.sort_unstable();
                return Err(
                    Diagnostic::error(Code::NoMatch, format!("no plot {verb} `{unused}`")).suggest(unused, known)
                );
            }
        }
        Ok(())
    }
}
