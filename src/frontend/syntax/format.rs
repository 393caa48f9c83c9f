//! The formatter. It changes only spaces, indents and blank lines, so it cannot change what a file means.

use pest::iterators::Pair;

use super::grammar::Rule;

struct FormatToken<'a> {
    text: &'a str,
    start: usize,
    rule: Rule,
    parent: Rule,
}

fn collect<'a>(pair: Pair<'a, Rule>, tokens: &mut Vec<FormatToken<'a>>) {
    let parent = pair.as_rule();
    for part in pair.into_inner().filter(|part| !matches!(part.as_rule(), Rule::line_break | Rule::EOI)) {
        if part.clone().into_inner().is_empty() {
            let start = part.as_span().start();
            tokens.push(FormatToken { text: part.as_str(), start, rule: part.as_rule(), parent });
        } else {
            collect(part, tokens);
        }
    }
}

impl FormatToken<'_> {
    fn opens(&self) -> bool {
        matches!(self.rule, Rule::open_brace | Rule::open_bracket | Rule::open_paren)
    }

    fn closes(&self) -> bool {
        matches!(self.rule, Rule::close_brace | Rule::close_bracket | Rule::close_paren)
    }

    fn touches(&self, next: &FormatToken) -> bool {
        use Rule::*;
        match ((self.rule, self.parent), (next.rule, next.parent)) {
            ((number, _), (dot, _)) | ((comma, _), (colon, _)) => false,
            ((colon, _), _) | (_, (colon, _)) => true,
            ((open_paren | open_bracket | dot, _) | (minus, signed) | (open_brace, import), _) => true,
            (_, (close_paren | close_bracket | comma | dot, _) | (close_brace, import)) => true,
            (_, (open_paren, call | model) | (open_bracket, index)) | ((open_brace, _), (close_brace, _)) => true,
            _ => false,
        }
    }

    /// Whether `next`, on a new line, continues this token's entry. A chain's `->` stays level with its start.
    fn is_continued_by(&self, next: &FormatToken) -> bool {
        use Rule::*;
        let dangles = matches!(self.rule, equals | arrow | plus | minus | multiplier | double_star | comparator)
            || matches!(self.rule, and_word | or_word | then_word | else_word);
        dangles || matches!(next.rule, plus | then_word | else_word)
    }
}

#[derive(Default)]
struct Formatter {
    text: String,
    /// The indent of the current line.
    indent: usize,
    /// For each open bracket, the indent of its line.
    open: Vec<usize>,
    /// The line breaks that must be written before the next token or comment.
    breaks: usize,
    may_be_blank: bool,
}

impl Formatter {
    fn inner_indent(&self) -> usize {
        self.open.last().map_or(0, |outer| outer + 1)
    }

    fn start_line(&mut self, indent: usize) {
        if !self.text.is_empty() {
            self.text += if self.breaks > 1 && self.may_be_blank { "\n\n" } else { "\n" };
        }
        self.text += &"  ".repeat(indent);
        (self.indent, self.breaks) = (indent, 0);
    }

    /// Writes the text between two tokens, which has only spaces, line breaks and comments.
    fn gap(&mut self, gap: &str) {
        for (index, line) in gap.split('\n').map(str::trim).enumerate() {
            self.breaks += usize::from(index > 0);
            if line.is_empty() {
                continue;
            }
            if self.breaks == 0 && !self.text.is_empty() {
                self.text += "  ";
            } else {
                self.start_line(self.inner_indent());
                self.may_be_blank = true;
            }
            self.text += line;
        }
    }

    fn token(&mut self, token: &FormatToken, before: Option<&FormatToken>) {
        let closed = if token.closes() { self.open.pop() } else { None };
        if self.breaks > 0 || self.text.is_empty() {
            self.may_be_blank &= closed.is_none();
            let continues = before.is_some_and(|before| before.is_continued_by(token));
            self.start_line(closed.unwrap_or(self.inner_indent() + usize::from(continues)));
        } else if before.is_some_and(|before| !before.touches(token)) {
            self.text.push(' ');
        }
        self.text += token.text;
        self.may_be_blank = !token.opens();
        self.open.extend(token.opens().then_some(self.indent));
    }
}

/// `file` is the parse of `original` with its comments blanked, so the two have the same offsets.
pub fn format(original: &str, file: Pair<Rule>) -> String {
    let mut tokens = Vec::new();
    collect(file, &mut tokens);
    let (mut writer, mut end) = (Formatter::default(), 0);
    for (index, token) in tokens.iter().enumerate() {
        writer.gap(&original[end..token.start]);
        writer.token(token, tokens[..index].last());
        end = token.start + token.text.len();
    }
    writer.gap(&original[end..]);
    if writer.text.is_empty() { writer.text } else { writer.text + "\n" }
}

#[cfg(test)]
mod tests {
    use crate::diagnostic::{Origin, Source};
    use crate::frontend::testing::TestWorld;
    use crate::random::Key;

    fn format(text: &str) -> String {
        crate::frontend::syntax::format(&Source::new("test.exp", text, Origin::Library)).unwrap()
    }

    #[test]
    fn spaces_indents_and_blank_lines_are_set_and_comments_kept() {
        let messy = "\n\n# top \r\nuse std . models.{ vit,gpt as g }\n\n\n\nmodel  m (a=-1 ,b=[ 1,2 ] [0]){   # why\n\n\tconv( a**2,\n3, # \"#\n )->relu\n  \
            -> (identity+tanh)\n        # below\nlet c=if a>1\nthen \"x  # y\" else b\nfor (p,q) in[]{ }\n\n}";
        let tidy = "# top\nuse std.models.{vit, gpt as g}\n\nmodel m(a = -1, b = [1, 2][0]) {  # why\n  conv(a ** 2,\n    3,  # \"#\n  ) -> relu\n  \
            -> (identity + tanh)\n  # below\n  let c = if a > 1\n    then \"x  # y\" else b\n  for (p, q) in [] {}\n}\n";
        assert_eq!(format(messy), tidy);
        assert_eq!([format(" \n"), format("  # alone")], ["", "# alone\n"]);
    }

    #[test]
    fn formatting_is_idempotent_and_keeps_the_meaning() {
        let spec = include_str!("../../../specs/bench.exp");
        let trials_of = |text: &str| {
            let trials = TestWorld(&[("test.exp", text)]).trials(&[]);
            trials.into_iter().map(|trial| (trial.axes, trial.network.digest, trial.training)).collect::<Vec<_>>()
        };
        for case in 0..60 {
            let key = Key::new(case, "layout");
            let mut comments = 0;
            let mut disturb = |(at, chunk): (usize, &str)| {
                let fillers: &[&str] = match chunk.chars().last() {
                    Some('(' | '[' | '\n') => &["", "", " \t", "\n", "\n\n\n", " # é\n"],
                    _ => &["", "  "],
                };
                let filler = fillers[key.below(at as u64, fillers.len())];
                comments += filler.matches('é').count();
                format!("{chunk}{filler}")
            };
            let code = spec.split_once("\n\n").unwrap().1;
            let messy: String =
                code.split_inclusive(['(', '[', '\n', ' ', ',']).enumerate().map(&mut disturb).collect();
            let tidy = format(&messy);
            assert_eq!(format(&tidy), tidy);
            assert!(trials_of(&tidy) == trials_of(spec) && tidy.matches("# é").count() == comments, "{tidy}");
        }
    }
}
