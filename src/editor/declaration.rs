//! From a name to its declaration, and what that says of itself.

use super::Analysis;
use crate::diagnostic::Span;
use crate::lang;
use crate::syntax::{self, Token};

impl Analysis {
    /// The word that `offset` is in, or at the end of.
    pub(super) fn word_at(tokens: &[Token], offset: usize) -> Option<usize> {
        tokens.iter().position(|token| token.is_word() && (token.start..=token.end()).contains(&offset))
    }

    pub fn definition(&self, offset: usize) -> Option<Span> {
        let tokens = syntax::tokens(&self.source.text);
        self.declaration(&tokens, Self::word_at(&tokens, offset)?)
    }

    /// Of the word at `index`, through any import. Where a syntax error has left no link, a declaration of the file
    /// that has the same name is taken for it.
    pub(super) fn declaration(&self, tokens: &[Token], index: usize) -> Option<Span> {
        let (word, links) = (tokens[index], &self.insights.links);
        let own = |token: &Token| Span::new(&self.source, token.range());
        let is_key = tokens.get(index + 1).is_some_and(|next| next.text == "=");
        let experiment = || experiment_names(tokens).into_iter().find(|name| name.text == word.text);
        if index > 1
            && (tokens[index - 2].text, tokens[index - 1].text) == ("best", "(")
            && let Some(name) = experiment()
        {
            return Some(own(&name));
        }
        let found = match links.get(&word.range()) {
            Some(target) => target.clone(),
            None if is_key && index > 0 && matches!(tokens[index - 1].text, "(" | "," | "\n") => {
                let model = self.declaration(tokens, callee(tokens, index)?)?;
                return parameters(head(&model)).into_iter().find(|parameter| parameter.text == word.text).map(
                    |parameter| {
                        let start = model.range.start + parameter.start;
                        Span::new(&model.source, start..start + word.text.len())
                    },
                );
            }
            None => own(&file_names(tokens).into_iter().find(|name| name.text == word.text)?),
        };
        let imported = links.get(&found.range).filter(|_| found.source.origin == self.source.origin);
        // A field that is left out is declared nowhere.
        let found = imported.cloned().or((found.text() == word.text).then_some(found))?;
        // A call skips an axis or a parameter that has the name of a built-in.
        let is_skipped = tokens.get(index + 1).is_some_and(|next| next.text == "(")
            && keyword(&found).is_none()
            && lang::is_builtin(word.text);
        (!is_skipped).then_some(found)
    }
}

/// The positions of the brackets that are open before the token at `index`, the outermost first.
pub fn open_brackets(tokens: &[Token], index: usize) -> Vec<usize> {
    let start = tokens.get(index).map_or(usize::MAX, |token| token.start);
    let first = syntax::declarations(tokens).iter().map(|own| own[0].start).take_while(|&own| own <= start).last();
    let mut open = Vec::new();
    for (at, token) in tokens[..index].iter().enumerate().filter(|(_, token)| Some(token.start) >= first) {
        open.extend(token.opens().then_some(at));
        open.pop_if(|_| token.closes());
    }
    open
}

/// The position of the name whose arguments the token at `index` is among.
pub fn callee(tokens: &[Token], index: usize) -> Option<usize> {
    let bracket = *open_brackets(tokens, index).last()?;
    bracket.checked_sub(1).filter(|&name| tokens[bracket].text == "(" && tokens[name].is_word())
}

pub fn experiment_names<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let experiments =
        syntax::declarations(tokens).into_iter().filter(|declaration| declaration[0].text == "experiment");
    experiments.filter_map(|declaration| declaration.get(1).copied()).collect()
}

/// What a file declares and imports.
pub fn file_names<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let names = |declaration: &[Token<'a>]| match declaration[0].text {
        "let" | "model" | "dataset" => declaration.get(1).copied().into_iter().collect(),
        "use" => {
            let is_last = |at: usize| declaration.get(at + 1).is_none_or(|next| !matches!(next.text, "." | "as"));
            (1..declaration.len())
                .filter(|&at| is_last(at) && declaration[at].text != "as")
                .map(|at| declaration[at])
                .collect()
        }
        _ => Vec::new(),
    };
    syntax::declarations(tokens).into_iter().flat_map(names).filter(Token::is_word).collect()
}

/// From a declared name to the start of its body, or to the end of its entry.
pub fn head(name: &Span) -> &str {
    /// Bytes, beyond which a head is no help on a screen.
    const LONGEST: usize = 1000;
    let rest = &name.source.text[name.range.start..];
    let rest = &rest[..rest.floor_char_boundary(LONGEST)];
    let mut depth = 0;
    let ends = |token: &Token| {
        let ends = depth == 0 && (token.closes() || matches!(token.text, "{" | "," | "\n"));
        depth += i32::from(token.opens()) - i32::from(token.closes());
        ends
    };
    let tokens = syntax::tokens(rest);
    &rest[..tokens[..tokens.iter().position(ends).unwrap_or(tokens.len())].last().map_or(0, Token::end)]
}

/// The word before a declared name, if it is one of those that declare.
pub fn keyword(name: &Span) -> Option<&'static str> {
    let before = name.source.text[..name.range.start].split_whitespace().next_back()?;
    ["let", "model", "dataset", "experiment"].into_iter().find(|keyword| *keyword == before)
}

/// The `##` lines above a declaration.
pub fn documentation(name: &Span) -> String {
    let above = name.source.text[..name.range.start].rsplit('\n').skip(1);
    let mut lines: Vec<_> = above.map_while(|line| line.trim_start().strip_prefix("##")).map(str::trim).collect();
    lines.reverse();
    lines.join("\n")
}

/// Of a signature such as `name(a, b = [1, 2])`.
pub fn parameters(signature: &str) -> Vec<Token<'_>> {
    let (mut depth, mut expected) = (0, false);
    let is_parameter = |token: &Token| {
        let is_parameter = expected && token.is_word();
        depth += i32::from(token.opens()) - i32::from(token.closes());
        expected = depth == 1 && matches!(token.text, "(" | ",");
        is_parameter
    };
    let tokens: Vec<_> = syntax::tokens(signature).into_iter().filter(|token| token.text != "\n").collect();
    if tokens.get(1).is_some_and(|next| next.text == "(") {
        tokens.into_iter().filter(is_parameter).collect()
    } else {
        Vec::new()
    }
}
