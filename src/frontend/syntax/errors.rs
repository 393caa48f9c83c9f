//! Turns pest's list of the rules that it tried into a syntax error with a hint.

use std::sync::Arc;

use pest::error::{Error, ErrorVariant, InputLocation};

use super::DeclKind;
use super::grammar::Rule;
use crate::diagnostic::{Code, Diagnostic, Source, Span};

pub fn explain(source: &Arc<Source>, offset: usize, error: &Error<Rule>) -> Diagnostic {
    let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
    let at = offset + at;
    let rest = &source.text[at..];
    let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
    let length = if rest.starts_with("==") { 2 } else { word };
    let span = Span::new(source, at..at + length.max(rest.chars().next().map_or(0, char::len_utf8)));
    let ErrorVariant::ParsingError { positives, .. } = &error.variant else {
        return Diagnostic::error(Code::Limit, "this expression nests too deep").at(&span);
    };

    let tokens = expected_tokens(positives);
    let (wants_declaration, wants_dot) = (tokens.is_none(), tokens.as_deref() == Some(&["`.`"]));
    let expected = match tokens.as_deref() {
        None => "a declaration, such as `use`, `let`, `model`, `layer`, `dataset` or `experiment`".into(),
        Some([]) => "something else".into(),
        Some([only]) => only.to_string(),
        Some([others @ .., last]) => format!("{} or {last}", others.join(", ")),
    };
    let found = match span.text() {
        "" => "the end of the text".to_string(),
        "\n" => "the end of the line".to_string(),
        text => format!("`{}`", text.escape_debug().to_string().replace("\\'", "'").replace("\\\"", "\"")),
    };
    let diagnostic = Diagnostic::error(Code::Syntax, format!("expected {expected}, found {found}")).at(&span);
    let tried = |rule| positives.contains(&rule);
    let line = source.text[..at].rsplit('\n').next().unwrap_or_default();
    let follows_digit = line.trim_end().ends_with(|c: char| c.is_ascii_digit());
    match span.text() {
        ":" if tried(Rule::equals) => diagnostic.help("a value is given with `=`, as in `lr = 0.1`"),
        "==" if tried(Rule::equals) => diagnostic.help("a value is given with one `=`"),
        "^" => diagnostic.help("a power is `**`, and 10⁻³ is also `1e-3`"),
        "if" if tried(Rule::arrow) => diagnostic.help("a choice is written `if condition then a else b`"),
        "steps" | "GiB" | "MiB" | "GB" | "MB" if follows_digit => {
            diagnostic.help("a unit follows its number with no space")
        }
        "." if tried(Rule::equals) => {
            diagnostic.help("an argument is given in its call, as in `optimizer = sgd(lr = 0.1)`")
        }
        "import" | "from" if wants_declaration => diagnostic.help("an import is written `use std.models.resnet`"),
        "def" | "class" | "fn" if wants_declaration => {
            diagnostic.help("a model is written `model name(parameters) { … }`, and tensor code `layer name(x) { … }`")
        }
        name if word > 0 && wants_declaration && rest[word..].trim_start().starts_with('=') => {
            diagnostic.help(format!("write `let {name} = …`"))
        }
        _ if word > 0 && line.contains("//") && tried(Rule::arrow) => {
            diagnostic.help("`//` divides; a comment starts with `#`")
        }
        "'" | "“" | "”" | "‘" | "’" => diagnostic.help("text goes between straight double quotes: \"text\""),
        _ if wants_dot => {
            diagnostic.help("name what to import, as in `use \"blocks.exp\".{a, b}` or `use std.models.vit`")
        }
        _ if line.trim_start().starts_with("return ") => {
            diagnostic.help("the last expression of a body is its result, with no `return`")
        }
        "&" | "|" | "~" => diagnostic.help("booleans are joined with `and`, `or` and `not`"),
        ";" => diagnostic.help("entries are separated by a line break or a comma"),
        "/" if rest.starts_with("//") || rest.starts_with("/*") => diagnostic.help("a comment starts with `#`"),
        "=" if tried(Rule::arrow) && tried(Rule::close_brace) => {
            diagnostic.help("inside a model, a name is given with `let`")
        }
        _ if word > 0 && tried(Rule::arrow) && tried(Rule::close_brace) => {
            diagnostic.help("join layers with `->`, and separate entries with a line break or a comma")
        }
        text if word > 0 && wants_declaration => diagnostic.suggest(
            text,
            ["use", "let", "dataset", "experiment"].into_iter().chain(DeclKind::ALL.map(DeclKind::word)),
        ),
        _ => diagnostic,
    }
}

/// Names what could have come next, except operators that continue any expression. `None` means a declaration.
fn expected_tokens(tried: &[Rule]) -> Option<Vec<&'static str>> {
    let mut words = Vec::new();
    for rule in tried {
        let word = match rule {
            Rule::file | Rule::import | Rule::model | Rule::dataset | Rule::experiment => return None,
            Rule::use_word | Rule::model_word | Rule::code_kind | Rule::dataset_word | Rule::experiment_word => {
                return None;
            }
            Rule::lone_expression | Rule::expression | Rule::argument | Rule::negation | Rule::signed => "a value",
            Rule::disjunction | Rule::conjunction | Rule::comparison => "a value",
            Rule::product | Rule::power | Rule::number | Rule::subscript => "a value",
            Rule::name | Rule::variant | Rule::imported | Rule::parameter | Rule::pattern => "a name",
            Rule::equals => "`=`",
            Rule::comma => "`,`",
            Rule::line_break => "a new line",
            Rule::block | Rule::open_brace => "`{`",
            Rule::close_brace => "`}`",
            Rule::close_paren => "`)`",
            Rule::close_bracket => "`]`",
            Rule::then_word => "`then`",
            Rule::else_word => "`else`",
            Rule::in_word => "`in`",
            Rule::dot if !tried.contains(&Rule::arrow) => "`.`",
            Rule::EOI => "the end",
            _ => continue,
        };
        if !words.contains(&word) {
            words.push(word);
        }
    }
    Some(words)
}
