//! Hover, with the shapes of the layer and the documentation of the name under the pointer, and inlay hints.

use std::ops::Range;

use super::declaration::{callee, documentation, keyword, open_brackets, signature_of};
use super::{Analysis, SHAPES_SHOWN};
use crate::frontend::syntax::{self, Token};
use crate::frontend::{self, DATASET_FIELDS, EXPERIMENT_FIELDS, is_field};
use crate::record::ReferenceTopic;

impl Analysis {
    /// Returns the hover text in Markdown, and the range that it describes.
    pub fn hover(&self, offset: usize) -> Option<(String, Range<usize>)> {
        let tokens = syntax::tokens(&self.source.text);
        let name =
            Self::word_at(&tokens, offset).and_then(|at| Some((self.describe(&tokens, at)?, tokens[at].range())));
        let layers = self.insights.shapes.iter().filter(|(range, _)| (range.start..=range.end).contains(&offset));
        let layer = layers.min_by_key(|(range, _)| (range.len(), range.start)).map(|(range, shapes)| {
            let shown = shapes.iter().take(SHAPES_SHOWN).map(|(input, output)| format!("`{input}` → `{output}`"));
            let lines: Vec<_> = shown.chain((shapes.len() > SHAPES_SHOWN).then(|| "and others".into())).collect();
            (lines.join("  \n"), range.clone())
        });
        match (layer, name) {
            (Some((shapes, _)), Some((text, range))) => Some((format!("{shapes}\n\n{text}"), range)),
            (layer, name) => name.or(layer),
        }
    }

    /// Returns the end of each name of a tensor in the `range`, and the types that it has over all trials and uses.
    pub fn tensor_types(&self, range: Range<usize>) -> Vec<(usize, String)> {
        let within = self.insights.tensors.iter().filter(|(name, _)| (range.start..=range.end).contains(&name.end));
        let mut hints = Vec::from_iter(within.map(|(name, types)| {
            let shown = types.iter().take(SHAPES_SHOWN).map(String::as_str);
            let all = Vec::from_iter(shown.chain((types.len() > SHAPES_SHOWN).then_some("…")));
            (name.end, all.join(" | "))
        }));
        hints.sort();
        hints
    }

    fn describe(&self, tokens: &[Token], index: usize) -> Option<String> {
        let (word, topics) = (tokens[index].text, frontend::topics());
        let topic = |wanted: &dyn Fn(&ReferenceTopic) -> bool| {
            let found = topics.iter().find(|topic| topic.name == word && wanted(topic))?;
            Some(entry(&found.usage, &found.meaning))
        };
        let field_of = |section: &str| topic(&|topic| topic.section == section);
        let text_at = |at: usize| tokens.get(at).map_or("", |token| token.text);
        let is_key = text_at(index + 1) == "=" && text_at(index + 2) != "=" && index > 0 && text_at(index - 1) != "let";
        if is_key && let Some(callee) = callee(tokens, index) {
            let is_dataset = self.declaration(tokens, callee).is_some_and(|name| keyword(&name) == Some("dataset"));
            return if is_dataset { field_of(DATASET_FIELDS) } else { self.describe(tokens, callee) };
        }
        if is_key && let Some(&body) = open_brackets(tokens, index).first() {
            let is_dataset = text_at(body.saturating_sub(2)) == "dataset";
            return field_of(if is_dataset { DATASET_FIELDS } else { EXPERIMENT_FIELDS });
        }
        let builtin = || topic(&|topic| !is_field(topic) && !topic.section.starts_with("std."));
        let Some(name) = self.declaration(tokens, index) else {
            return builtin().or_else(|| field_of(EXPERIMENT_FIELDS));
        };
        Some(match keyword(&name) {
            Some(keyword) => entry(&format!("{keyword} {}", signature_of(&name)), &documentation(&name)),
            None => entry(signature_of(&name), ""),
        })
    }
}

/// Renders an entry in Markdown. The fence is longer than any run of backticks in `code`, which cannot end it.
fn entry(code: &str, meaning: &str) -> String {
    let fence = "`".repeat(code.split(|c| c != '`').map(str::len).max().unwrap_or_default().max(2) + 1);
    format!("{fence}exp\n{code}\n{fence}\n{meaning}").trim_end().to_string()
}
