//! What may be typed at the cursor. The text there is seldom sound, so this goes by tokens and not by the tree.

use std::collections::HashSet;

use super::Analysis;
use super::declaration::{
    callee, documentation, experiment_names, file_names, head, keyword, open_brackets, parameters,
};
use crate::lang::{self, DATASET_FIELDS, EXPERIMENT_FIELDS, is_field};
use crate::record::Topic;
use crate::syntax::{self, Token};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A field or a parameter, which `=` follows.
    Key,
    Keyword,
    Module,
    Variable,
    Function,
}

pub struct Completion {
    pub name: String,
    pub kind: Kind,
    pub usage: String,
    pub meaning: String,
    /// A line that the file needs for it.
    pub import: Option<String>,
}

impl Completion {
    fn new(name: &str, kind: Kind) -> Self {
        Self { name: name.into(), kind, usage: String::new(), meaning: String::new(), import: None }
    }

    fn of(topic: &Topic, kind: Kind) -> Self {
        Self { usage: topic.usage.clone(), meaning: topic.meaning.clone(), ..Self::new(&topic.name, kind) }
    }
}

/// For a field or a parameter, the section of the reference that its values are in.
const LIKELY: [(&str, &str); 7] = [
    ("optimizer", "Optimizers"),
    ("schedule", "Schedules"),
    ("loss", "Losses"),
    ("select", "Metrics and selection"),
    ("place", "Places"),
    ("augment", "Transforms and augmentation"),
    ("train", "Sources"),
];

fn keywords(words: &[&str]) -> Vec<Completion> {
    words.iter().map(|word| Completion::new(word, Kind::Keyword)).collect()
}

fn section(topics: &[Topic], name: &str, kind: Kind) -> Vec<Completion> {
    topics.iter().filter(|topic| topic.section == name).map(|topic| Completion::of(topic, kind)).collect()
}

impl Analysis {
    /// The likeliest first. The editor narrows them by the letters that have been typed.
    pub fn completions(&self, offset: usize) -> Vec<Completion> {
        let (all, topics) = (syntax::tokens(&self.source.text), lang::topics());
        let index = all
            .iter()
            .position(|token| token.end() > offset || (token.end() == offset && token.is_word()))
            .unwrap_or(all.len());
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
            (_, 0) if last == "\n" => keywords(&["use", "let", "model", "dataset", "experiment"]),
            ("use", _) => imports(declaration, offset, &topics),
            _ if last == "." => Vec::new(),
            _ if last == "extends" || (last == "(" && callee(&all, index).is_some_and(|at| all[at].text == "best")) => {
                experiment_names(&all).iter().map(|name| Completion::new(name.text, Kind::Variable)).collect()
            }
            ("let" | "model" | "dataset" | "experiment", 0) if last == declaration[0].text => Vec::new(),
            ("dataset", 1) if starts_entry => section(&topics, DATASET_FIELDS, Kind::Key),
            ("experiment", depth) if starts_entry => {
                let others = match (depth, opener(1)) {
                    (1, _) => keywords(&["grid", "vary", "let"]),
                    (2, "grid") => keywords(&["where"]),
                    (2, _) => return Vec::new(),
                    _ => Vec::new(),
                };
                section(&topics, EXPERIMENT_FIELDS, Kind::Key).into_iter().chain(others).collect()
            }
            _ => {
                let keys = callee(&all, index)
                    .filter(|_| matches!(last, "(" | "," | "\n"))
                    .map(|at| self.keys(&all, at, &topics));
                let field = before.len().checked_sub(2).map_or("", |at| all[at].text);
                let likely = LIKELY
                    .iter()
                    .filter(|(known, _)| last == "=" && *known == field)
                    .flat_map(|(_, name)| section(&topics, name, Kind::Function));
                keys.into_iter().flatten().chain(likely).chain(self.values(&all, declaration, start, &topics)).collect()
            }
        };
        let mut seen = HashSet::new();
        found.retain(|one| seen.insert((one.name.clone(), one.kind == Kind::Key)));
        found
    }

    /// What the name at `callee` takes.
    fn keys(&self, tokens: &[Token], callee: usize, topics: &[Topic]) -> Vec<Completion> {
        let declared = self.declaration(tokens, callee);
        let signature = match declared.as_ref().map(|name| (keyword(name), name)) {
            Some((Some("dataset"), _)) => return section(topics, DATASET_FIELDS, Kind::Key),
            Some((Some("model"), name)) => Some(head(name)),
            _ => topics.iter().map(|topic| &*topic.usage).find(|usage| {
                usage.strip_prefix(tokens[callee].text).is_some_and(|rest| rest.starts_with('(') && !rest.contains('…'))
            }),
        };
        let signature = signature.unwrap_or_default();
        parameters(signature)
            .iter()
            .map(|name| Completion { usage: signature.into(), ..Completion::new(name.text, Kind::Key) })
            .collect()
    }

    /// From the names of `declaration` outwards to those of the standard library. `typed` is where the word at the
    /// cursor starts.
    fn values(&self, tokens: &[Token], declaration: &[Token], typed: usize, topics: &[Topic]) -> Vec<Completion> {
        let mut found: Vec<_> = locals(declaration)
            .filter(|name| name.start != typed)
            .map(|name| Completion::new(name.text, Kind::Variable))
            .collect();
        let is_own = |name: &Token| declaration.get(1).is_some_and(|own| own.start == name.start);
        for name in file_names(tokens).into_iter().filter(|name| !is_own(name)) {
            let own = crate::diagnostic::Span::new(&self.source, name.range());
            let declared = self.insights.links.get(&own.range).unwrap_or(&own);
            let kind = if keyword(declared) == Some("let") { Kind::Variable } else { Kind::Function };
            found.push(Completion {
                usage: head(declared).into(),
                meaning: documentation(declared),
                ..Completion::new(name.text, kind)
            });
        }

        for topic in topics.iter().filter(|topic| !is_field(topic)) {
            let import = topic.section.starts_with("std.").then(|| format!("use {}.{}\n", topic.section, topic.name));
            found.push(Completion {
                import,
                ..Completion::of(topic, if topic.section == "Forms" { Kind::Keyword } else { Kind::Function })
            });
        }
        found.extend(keywords(&["true", "false", "none", "if", "then", "else", "in", "and", "or", "not"]));
        found
    }
}

/// Parameters, lets, axes, fields, the names of loops and those that `as` gives.
fn locals<'t, 'a>(declaration: &'t [Token<'a>]) -> impl Iterator<Item = &'t Token<'a>> {
    let text = |at: usize| declaration.get(at).map_or("\n", |token| token.text);
    let mut open = Vec::new();
    declaration.iter().enumerate().filter_map(move |(at, token)| {
        open.extend(token.opens().then_some(at));
        open.pop_if(|_| token.closes());
        let (before, inner) = (text(at.wrapping_sub(1)), open.last().copied().unwrap_or(0));
        let is_listed = matches!(before, "(" | "," | "\n") && text(inner) == "(";
        let is_pattern =
            || matches!(text(inner + declaration[inner..].iter().position(Token::closes).unwrap_or(0) + 1), "=" | "in");
        let is_key = text(inner) == "{" && text(at + 1) == "=" && text(at + 2) != "=";
        let binds = matches!(before, "let" | "as" | "for")
            || is_key
            || (is_listed && ((text(0) == "model" && inner == 2) || is_pattern()));
        (at > 1 && token.is_word() && binds).then_some(token)
    })
}

/// In a `use`, by the parts of the path that are complete before `offset`.
fn imports(declaration: &[Token], offset: usize, topics: &[Topic]) -> Vec<Completion> {
    let complete = declaration.windows(2).filter(|pair| pair[1].text == "." && pair[1].end() <= offset);
    let path: Vec<_> = complete.map(|pair| pair[0].text).collect();
    match path[..] {
        [] => vec![Completion::new("std", Kind::Module)],
        ["std"] => topics
            .iter()
            .filter_map(|topic| topic.section.strip_prefix("std."))
            .map(|name| Completion::new(name, Kind::Module))
            .collect(),
        _ => section(topics, &path.join("."), Kind::Function),
    }
}
