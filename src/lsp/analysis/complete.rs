//! Code completion. The text at the cursor seldom parses, so this works on tokens and not on the syntax tree.

use std::collections::HashSet;

use lsp_types::CompletionItemKind as Kind;

use super::Analysis;
use super::declaration::{
    KEYWORDS, callee, documentation, experiment_names, file_names, has_parameters, keyword, open_brackets, parameters,
    signature_of,
};
use crate::frontend::syntax::{self, Token};
use crate::frontend::{self, DATASET_FIELDS, EXPERIMENT_FIELDS, is_field};
use crate::record::ReferenceTopic;

/// One suggestion for the word at the cursor. A field or a parameter, which `=` follows, has the kind `FIELD`.
pub struct Completion {
    pub name: String,
    pub kind: Kind,
    pub usage: String,
    pub documentation: String,
    /// The `use` line that the file needs for this name.
    pub import: Option<String>,
}

impl Completion {
    fn new(name: &str, kind: Kind) -> Self {
        Self { name: name.into(), kind, usage: String::new(), documentation: String::new(), import: None }
    }

    fn of(topic: &ReferenceTopic, kind: Kind) -> Self {
        Self { usage: topic.usage.clone(), documentation: topic.meaning.clone(), ..Self::new(&topic.name, kind) }
    }
}

/// Maps a field or a parameter to a typical value. The built-ins in that value's section of the reference come first.
const TYPICAL: [(&str, &str); 7] = [
    ("optimizer", "sgd"),
    ("schedule", "cosine"),
    ("loss", "cross_entropy"),
    ("select", "highest"),
    ("place", "cpu"),
    ("augment", "mixup"),
    ("train", "idx"),
];

/// Returns the title of the section that documents the built-in or the keyword `name`.
fn section_of<'t>(topics: &'t [ReferenceTopic], name: &str) -> &'t str {
    topics.iter().find(|topic| topic.name == name && !is_field(topic)).map_or("", |topic| &topic.section)
}

fn keywords(words: &[&str]) -> Vec<Completion> {
    words.iter().map(|word| Completion::new(word, Kind::KEYWORD)).collect()
}

fn section(topics: &[ReferenceTopic], name: &str, kind: Kind) -> Vec<Completion> {
    topics.iter().filter(|topic| topic.section == name).map(|topic| Completion::of(topic, kind)).collect()
}

impl Analysis {
    /// Returns the suggestions, the likeliest first. The editor filters them by the letters that have been typed.
    pub fn completions(&self, offset: usize) -> Vec<Completion> {
        let (all, topics) = (syntax::tokens(&self.source.text), frontend::topics());
        let is_here = |token: &Token| token.end() > offset || (token.end() == offset && token.is_word());
        let index = all.iter().position(is_here).unwrap_or(all.len());
        let (before, here) = (&all[..index], all.get(index).filter(|token| token.start < offset));
        let gap = &self.source.text[before.last().map_or(0, Token::end)..here.map_or(offset, |token| token.start)];
        if gap.contains('#') || here.is_some_and(|token| !token.is_word()) {
            return Vec::new();
        }
        let start = all.get(index).map_or(offset, |token| token.start);
        let declaration =
            syntax::declarations(&all).into_iter().take_while(|own| own[0].start <= start).last().unwrap_or_default();
        let (open, last) = (open_brackets(&all, index), before.last().map_or("\n", |token| token.text));
        let opener = |depth: usize| open.get(depth).and_then(|at| at.checked_sub(1)).map_or("", |at| all[at].text);
        let starts_entry = matches!(last, "\n" | "," | "{") && open.last().is_none_or(|&at| all[at].text == "{");

        let mut found = match (declaration.first().map_or("", |token| token.text), open.len()) {
            (_, 0) if last == "\n" => keywords(&[&["use"][..], &KEYWORDS].concat()),
            ("use", _) => imports(declaration, offset, &topics),
            _ if last == "." => Vec::new(),
            _ if last == "extends"
                || (last == "("
                    && callee(&all, index).is_some_and(|at| matches!(all[at].text, "best" | "trained"))) =>
            {
                experiment_names(&all).iter().map(|name| Completion::new(name.text, Kind::VARIABLE)).collect()
            }
            (keyword, 0) if KEYWORDS.contains(&keyword) && last == keyword => Vec::new(),
            ("dataset", 1) if starts_entry => section(&topics, DATASET_FIELDS, Kind::FIELD),
            ("experiment", depth) if starts_entry => {
                let others = match (depth, opener(1)) {
                    (1, _) => keywords(&["grid", "vary", "let"]),
                    (2, "grid") => keywords(&["where"]),
                    (2, _) => return Vec::new(),
                    _ => Vec::new(),
                };
                section(&topics, EXPERIMENT_FIELDS, Kind::FIELD).into_iter().chain(others).collect()
            }
            _ => {
                let called = callee(&all, index).filter(|_| matches!(last, "(" | "," | "\n"));
                let keys = called.map_or(Vec::new(), |at| self.keys(&all, at, &topics));
                let field = before.len().checked_sub(2).map_or("", |at| all[at].text);
                let likely = TYPICAL
                    .iter()
                    .filter(|(known, _)| last == "=" && *known == field)
                    .flat_map(|(_, name)| section(&topics, section_of(&topics, name), Kind::FUNCTION));
                keys.into_iter().chain(likely).chain(self.values(&all, declaration, start, &topics)).collect()
            }
        };
        let mut seen = HashSet::new();
        found.retain(|one| seen.insert((one.name.clone(), one.kind == Kind::FIELD)));
        found
    }

    /// Suggests the parameters of the name at index `callee`.
    fn keys(&self, tokens: &[Token], callee: usize, topics: &[ReferenceTopic]) -> Vec<Completion> {
        let declared = self.declaration(tokens, callee);
        let signature = match declared.as_ref().map(|name| (keyword(name), name)) {
            Some((Some("dataset"), _)) => return section(topics, DATASET_FIELDS, Kind::FIELD),
            Some((Some(keyword), name)) if has_parameters(keyword) => Some(signature_of(name)),
            _ => topics.iter().map(|topic| &*topic.usage).find(|usage| {
                usage.strip_prefix(tokens[callee].text).is_some_and(|rest| rest.starts_with('(') && !rest.contains('…'))
            }),
        };
        let usage = signature.unwrap_or_default();
        let key = |name: &Token| Completion { usage: usage.into(), ..Completion::new(name.text, Kind::FIELD) };
        parameters(usage).iter().map(key).collect()
    }

    /// Suggests locals, then the file's names, then the standard library. The word being typed starts at `typed`.
    fn values(
        &self,
        tokens: &[Token],
        declaration: &[Token],
        typed: usize,
        topics: &[ReferenceTopic],
    ) -> Vec<Completion> {
        let others = locals(declaration).into_iter().filter(|name| name.start != typed);
        let mut found: Vec<_> = others.map(|name| Completion::new(name.text, Kind::VARIABLE)).collect();
        let is_own = |name: &Token| declaration.get(1).is_some_and(|own| own.start == name.start);
        for name in file_names(tokens).into_iter().filter(|name| !is_own(name)) {
            let own = crate::diagnostic::Span::new(&self.source, name.range());
            let declared = self.insights.links.get(&own.range).unwrap_or(&own);
            let kind = if keyword(declared) == Some("let") { Kind::VARIABLE } else { Kind::FUNCTION };
            let (usage, documentation) = (signature_of(declared).into(), documentation(declared));
            found.push(Completion { usage, documentation, ..Completion::new(name.text, kind) });
        }

        let keyword_section = section_of(topics, "let");
        for topic in topics.iter().filter(|topic| !is_field(topic)) {
            let import = topic.section.starts_with("std.").then(|| format!("use {}.{}\n", topic.section, topic.name));
            let kind = if topic.section == keyword_section { Kind::KEYWORD } else { Kind::FUNCTION };
            found.push(Completion { import, ..Completion::of(topic, kind) });
        }
        found.extend(keywords(&["true", "false", "none", "if", "then", "else", "in", "and", "or", "not"]));
        found
    }
}

/// Finds the names that a declaration binds: parameters, lets, axes, fields, loop variables and `as` names.
fn locals<'a>(declaration: &[Token<'a>]) -> Vec<Token<'a>> {
    let text = |at: usize| declaration.get(at).map_or("\n", |token| token.text);
    let (mut names, mut open) = (Vec::new(), Vec::new());
    for (at, token) in declaration.iter().enumerate() {
        syntax::track_brackets(&mut open, declaration, at);
        let (before, inner) = (text(at.wrapping_sub(1)), open.last().copied().unwrap_or(0));
        let is_listed = matches!(before, "(" | "," | "\n") && text(inner) == "(";
        let is_pattern =
            || matches!(text(inner + declaration[inner..].iter().position(Token::closes).unwrap_or(0) + 1), "=" | "in");
        let is_key = text(inner) == "{" && text(at + 1) == "=" && text(at + 2) != "=";
        let binds = matches!(before, "let" | "as" | "for")
            || is_key
            || (is_listed && ((has_parameters(text(0)) && inner == 2) || is_pattern()));
        if at > 1 && token.is_word() && binds {
            names.push(*token);
        }
    }
    names
}

/// Suggests the next segment of a `use` path, from the segments that are complete before `offset`.
fn imports(declaration: &[Token], offset: usize, topics: &[ReferenceTopic]) -> Vec<Completion> {
    let complete = declaration.windows(2).filter(|pair| pair[1].text == "." && pair[1].end() <= offset);
    let path: Vec<_> = complete.map(|pair| pair[0].text).collect();
    match path[..] {
        [] => vec![Completion::new("std", Kind::MODULE)],
        ["std"] => {
            let modules = topics.iter().filter_map(|topic| topic.section.strip_prefix("std."));
            modules.map(|name| Completion::new(name, Kind::MODULE)).collect()
        }
        _ => section(topics, &path.join("."), Kind::FUNCTION),
    }
}
