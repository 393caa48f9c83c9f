//! Evaluates `--where` on stored results, which have plain values and no spec.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Map, Value as Json};

use super::{Evaluator, Scope, Value};
use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source};
use crate::frontend::syntax::{self, Name};
use crate::frontend::world::World;
use crate::spec::Metric;

/// Returns whether `condition` holds for each row. A row that lacks a value fails it; if all do, that is an error.
pub fn filter(world: &dyn World, condition: &str, rows: &[Map<String, Json>]) -> Result<Vec<bool>> {
    let source = Source::new("--where", condition, Origin::Flag);
    let expr = syntax::parse_expression(&source)?;
    let words = BTreeSet::from_iter(condition.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let text = |text: &str| Value::Text(text.into(), Arc::clone(&source));
    let bind = |scope: Scope, (name, value): (&str, Value)| {
        scope.with(&Name { text: name.into(), span: expr.span.clone() }, value.at(&expr.span))
    };
    // A stored axis has `relu` as a text, but a condition may write it without quotes, as a spec does.
    let texts = BTreeSet::from_iter(rows.iter().flat_map(Map::values).filter_map(Json::as_str));
    let outer = texts.intersection(&words).map(|&word| (word, text(word))).fold(Scope::default(), bind);
    let holds = |row: &Map<String, Json>| {
        let value = |&word: &&'_ str| match row.get(word)? {
            &Json::Bool(value) => Some(Value::Bool(value)),
            Json::String(value) => Some(text(value)),
            other => Some(other.as_i64().map(Value::Int).or(other.as_f64().map(Value::Float)).unwrap_or(Value::None)),
        };
        let mut scope = words.iter().filter_map(|word| Some((*word, value(word)?))).fold(outer.clone(), bind);
        Evaluator::new(world).condition(&expr, &mut scope)
    };
    let all = Vec::from_iter(rows.iter().map(holds));
    let Some(Err(error)) = all.first().filter(|_| all.iter().all(Result::is_err)) else {
        return Ok(all.into_iter().map(|holds| holds.unwrap_or(false)).collect());
    };
    let keys = indexmap::IndexSet::<_>::from_iter(rows.iter().flat_map(Map::keys).map(String::as_str));
    let known = format!("the results have {}", syntax::list(&keys));
    // Any name that starts with a split may be a declared metric's, so evaluation takes it for one.
    let is_absent = |name: &str| Metric::has_a_split(name) && !keys.contains(name);
    let absent = error.labels.iter().map(|(span, _)| span).find(|span| is_absent(span.text()));
    Err(match absent.or(error.span().filter(|_| error.code == Code::UnknownName)) {
        Some(span) => Diagnostic::error(Code::UnknownName, format!("no result has a `{}`", span.text()))
            .at(span)
            .note(known)
            .suggest(span.text(), keys),
        None => error.clone().note(known),
    })
}
