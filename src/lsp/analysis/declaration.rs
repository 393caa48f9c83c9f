//! Go to definition: finds a name's declaration, with its signature and its documentation.

use super::Analysis;
use crate::diagnostic::Span;
use crate::frontend;
use crate::frontend::syntax::{self, Token};

impl Analysis {
    /// Returns the index of the word that `offset` is in, or at the end of.
    pub(super) fn word_at(tokens: &[Token], offset: usize) -> Option<usize> {
        tokens.iter().position(|token| token.is_word() && (token.start..=token.end()).contains(&offset))
    }

    pub fn definition(&self, offset: usize) -> Option<Span> {
        let tokens = syntax::tokens(&self.source.text);
        self.declaration(&tokens, Self::word_at(&tokens, offset)?)
    }

    /// Finds the declaration of the word at `index`, through any import. Where a syntax error has left no link, it
    /// falls back to a declaration of this file with the same name.
    pub(super) fn declaration(&self, tokens: &[Token], index: usize) -> Option<Span> {
        let (word, links) = (tokens[index], &self.insights.links);
        let own = |token: &Token| Span::new(&self.source, token.range());
        let is_key = tokens.get(index + 1).is_some_and(|next| next.text == "=");
        let is_in_best = index > 1 && (tokens[index - 2].text, tokens[index - 1].text) == ("best", "(");
        if is_in_best && let Some(name) = experiment_names(tokens).iter().find(|name| name.text == word.text) {
            return Some(own(name));
        }
        let found = match links.get(&word.range()) {
            Some(target) => target.clone(),
            None if is_key && index > 0 && matches!(tokens[index - 1].text, "(" | "," | "\n") => {
                let model = self.declaration(tokens, callee(tokens, index)?)?;
                let parameter = parameters(signature_of(&model)).into_iter().find(|known| known.text == word.text)?;
                let start = model.range.start + parameter.start;
                return Some(Span::new(&model.source, start..start + word.text.len()));
            }
            None => own(&file_names(tokens).into_iter().find(|name| name.text == word.text)?),
        };
        let imported = links.get(&found.range).filter(|_| found.source.origin == self.source.origin);
        // A field that is left out is declared nowhere.
        let found = imported.cloned().or((found.text() == word.text).then_some(found))?;
        // A call skips an axis or a parameter that has the name of a built-in.
        let is_skipped = tokens.get(index + 1).is_some_and(|next| next.text == "(")
            && keyword(&found).is_none()
            && frontend::is_builtin(word.text);
        (!is_skipped).then_some(found)
    }
}

/// Returns the indices of the brackets that are open before the token at `index`, the outermost first.
pub fn open_brackets(tokens: &[Token], index: usize) -> Vec<usize> {
    let start = tokens.get(index).map_or(usize::MAX, |token| token.start);
    let first = syntax::declarations(tokens).iter().map(|own| own[0].start).take_while(|&own| own <= start).last();
    let mut open = Vec::new();
    for at in (0..index).filter(|&at| Some(tokens[at].start) >= first) {
        syntax::track_brackets(&mut open, tokens, at);
    }
    open
}

/// Returns the index of the name that is being called, if the token at `index` is among a call's arguments.
pub fn callee(tokens: &[Token], index: usize) -> Option<usize> {
    let bracket = *open_brackets(tokens, index).last()?;
    bracket.checked_sub(1).filter(|&name| tokens[bracket].text == "(" && tokens[name].is_word())
}

/// The words that begin a declaration.
pub const KEYWORDS: [&str; 8] = ["let", "model", "dataset", "experiment", "layer", "loss", "metric", "optimizer"];

/// Whether what this keyword declares has a list of parameters.
pub fn has_parameters(keyword: &str) -> bool {
    matches!(keyword, "model" | "layer" | "loss" | "metric" | "optimizer")
}

pub fn experiment_names<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let experiments =
        syntax::declarations(tokens).into_iter().filter(|declaration| declaration[0].text == "experiment");
    experiments.filter_map(|declaration| declaration.get(1).copied()).collect()
}

/// Returns the names that a file declares and imports.
pub fn file_names<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let mut names = Vec::new();
    for declaration in syntax::declarations(tokens) {
        let is_last = |at: usize| declaration.get(at + 1).is_none_or(|next| !matches!(next.text, "." | "as"));
        let imported = (1..declaration.len()).filter(|&at| is_last(at) && declaration[at].text != "as");
        match declaration[0].text {
            "use" => names.extend(imported.map(|at| declaration[at])),
            "experiment" => {}
            keyword if KEYWORDS.contains(&keyword) => names.extend(declaration.get(1).copied()),
            _ => {}
        }
    }
    names.into_iter().filter(Token::is_word).collect()
}

/// Returns the text from a declared name to the start of its body, or to the end of its entry.
pub fn signature_of(name: &Span) -> &str {
    /// A signature of more bytes than this is no help on a screen.
    const LONGEST: usize = 1000;
    let rest = &name.source.text[name.range.start..];
    let rest = &rest[..rest.floor_char_boundary(LONGEST)];
    let (tokens, mut open, mut end) = (syntax::tokens(rest), Vec::new(), 0);
    for (at, token) in tokens.iter().enumerate() {
        if open.is_empty() && (token.closes() || matches!(token.text, "{" | "," | "\n")) {
            break;
        }
        syntax::track_brackets(&mut open, &tokens, at);
        end = token.end();
    }
    &rest[..end]
}

/// Returns the keyword that declares `name`, if one stands before it.
pub fn keyword(name: &Span) -> Option<&'static str> {
    let before = name.source.text[..name.range.start].split_whitespace().next_back()?;
    KEYWORDS.into_iter().find(|keyword| *keyword == before)
}

/// Returns the `##` documentation comment above a declaration.
pub fn documentation(name: &Span) -> String {
    let above = name.source.text[..name.range.start].rsplit('\n').skip(1);
    let mut lines: Vec<_> = above.map_while(|line| line.trim_start().strip_prefix("##")).map(str::trim).collect();
    lines.reverse();
    lines.join("\n")
}

/// Returns the names of the parameters in a signature such as `name(a, b = [1, 2])`.
pub fn parameters(signature: &str) -> Vec<Token<'_>> {
    let tokens: Vec<_> = syntax::tokens(signature).into_iter().filter(|token| token.text != "\n").collect();
    if tokens.get(1).is_none_or(|next| next.text != "(") {
        return Vec::new();
    }
    let (mut names, mut open) = (Vec::new(), Vec::new());
    for at in 1..tokens.len() {
        if open.len() == 1 && matches!(tokens[at - 1].text, "(" | ",") && tokens[at].is_word() {
            names.push(tokens[at]);
        }
        syntax::track_brackets(&mut open, &tokens, at);
    }
    names
}
