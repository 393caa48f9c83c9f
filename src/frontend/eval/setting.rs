//! Type-checks arguments, fields and operands as it converts them. Every "must be" message is worded here.

use std::path::PathBuf;
use std::rc::Rc;

use super::value::{LayerUse, Term, Value};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::world::{Insight, World, locate};
use crate::spec::{Located, MAX_ELEMENTS, PerHead, Period, Pipeline, Shape};

/// Makes a function that takes one variant of [`Value`] out of a setting.
macro_rules! kind {
    ($variant:ident, $expected:literal) => {
        |setting: $crate::frontend::eval::Setting| {
            setting.take($expected, |value| match value {
                $crate::frontend::eval::Value::$variant(inner) => Some(Clone::clone(inner)),
                _ => None,
            })
        }
    };
}
pub(crate) use kind;

/// A value in a place that needs a certain type, with the name that an error message gives that place.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    name: &'a str,
    /// Whether `name` is a name in the language, and not a description.
    quoted: bool,
    pub term: &'a Term,
}

impl<'a> Setting<'a> {
    pub fn new(name: &'a str, term: &'a Term) -> Self {
        Self { name, quoted: true, term }
    }

    pub fn unnamed(description: &'a str, term: &'a Term) -> Self {
        Self { name: description, quoted: false, term }
    }

    /// Makes a setting of one of this setting's items, under the same name.
    pub fn item(self, term: &'a Term) -> Self {
        Self { term, ..self }
    }

    pub fn must_be(self, code: Code, expected: &str) -> Diagnostic {
        let quote = if self.quoted { "`" } else { "" };
        Diagnostic::error(code, format!("{quote}{}{quote} must be {expected}", self.name))
            .label(&self.term.span, format!("this is {}", self.term.value.describe()))
    }

    /// Returns what `pick` takes from the value, or else an error that says what was `expected`.
    pub fn take<T>(self, expected: &str, pick: impl FnOnce(&'a Value) -> Option<T>) -> Result<T> {
        pick(&self.term.value).ok_or_else(|| self.must_be(Code::Type, expected))
    }

    /// Reads the value with `read`, unless it is `none`.
    pub fn optional<T>(self, read: impl FnOnce(Self) -> Result<T>) -> Result<Option<T>> {
        if matches!(self.term.value, Value::None) { Ok(None) } else { read(self).map(Some) }
    }

    pub fn located<T>(self, read: impl FnOnce(Self) -> Result<T>) -> Result<Located<T>> {
        Ok(Located::new(read(self)?, &self.term.span))
    }

    pub fn is_word(self, word: &str) -> bool {
        matches!(self.term.value, Value::Word(own) if own == word)
    }

    /// Reads one of several words, and returns the choice that goes with it.
    pub fn one_of<T, const N: usize>(self, choices: [(&str, T); N]) -> Result<T> {
        let words = choices.each_ref().map(|&(word, _)| word);
        choices.into_iter().find(|(word, _)| self.is_word(word)).map(|(_, choice)| choice).ok_or_else(|| {
            let error = self.must_be(Code::Type, &format!("`{}` or `{}`", words[..N - 1].join("`, `"), words[N - 1]));
            if self.text().is_ok_and(|text| words.contains(&text)) { error.help("leave out the quotes") } else { error }
        })
    }

    /// Reads each item of a list.
    pub fn each<T>(self, mut read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        self.list()?.iter().map(|item| read(self.item(item))).collect()
    }

    /// Reads one value, or each item of a list that is not empty.
    pub fn one_or_each<T>(self, mut read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        match self.term.value.items() {
            Some(items) if !items.is_empty() => self.each(read),
            _ => read(self).map(|one| vec![one]),
        }
    }

    /// Reads one value, or each of those in `targets(…)`.
    pub fn per_head<T>(self, read: impl Fn(Self) -> Result<T>) -> Result<PerHead<T>> {
        let Value::Targets(named) = &self.term.value else { return read(self).map(PerHead::All) };
        let each = named.iter().map(|(head, term)| Ok((head.clone(), read(self.item(term))?)));
        each.collect::<Result<_>>().map(PerHead::Each)
    }

    /// Reads a chain of transforms. `none` is the empty chain.
    pub fn pipeline(self) -> Result<Pipeline> {
        let steps = self.optional(kind!(Pipeline, "steps joined with `->`, such as `resize(32)` or `crop(4) -> flip`"));
        let steps = steps.map_err(|error| match self.term.value {
            Value::List(_) => error.help("join the steps with `->`"),
            Value::Layer(_) => error.help("a step that is left out is `none`"),
            _ => error,
        });
        Ok(steps?.map(Rc::unwrap_or_clone).unwrap_or_default())
    }

    pub fn boolean(self) -> Result<bool> {
        self.take("`true` or `false`", |value| if let Value::Bool(value) = value { Some(*value) } else { None })
    }

    pub fn number(self) -> Result<f64> {
        self.take("a number", Value::number)
    }

    pub fn number_that(self, expected: &str, holds: impl FnOnce(f64) -> bool) -> Result<f64> {
        Some(self.number()?).filter(|&number| holds(number)).ok_or_else(|| self.must_be(Code::Range, expected))
    }

    pub fn positive(self) -> Result<f64> {
        self.number_that("above 0", |number| number > 0.0)
    }

    pub fn not_negative(self) -> Result<f64> {
        self.number_that("0 or more", |number| number >= 0.0)
    }

    pub fn probability(self) -> Result<f64> {
        self.number_that("from 0 to 1", |number| (0.0..=1.0).contains(&number))
    }

    pub fn decay(self) -> Result<f64> {
        self.number_that("at least 0 and below 1", |number| (0.0..1.0).contains(&number))
    }

    /// Reads a number of steps, or a plain number, which counts epochs.
    pub fn period(self) -> Result<Period> {
        match self.term.value {
            Value::Steps(steps) => Ok(Period::Steps(steps as usize)),
            _ => self.not_negative().map(Period::Epochs),
        }
    }

    /// Reads a duration, or a plain number of seconds.
    pub fn seconds(self) -> Result<f64> {
        match self.term.value {
            Value::Seconds(seconds) if seconds > 0.0 => Ok(seconds),
            _ => self.positive(),
        }
    }

    pub fn integer(self) -> Result<i64> {
        self.take("a whole number", Value::integer)
    }

    pub fn seed(self) -> Result<u64> {
        self.integer()?.try_into().map_err(|_| self.must_be(Code::Range, "0 or more"))
    }

    pub fn between(self, least: usize, most: usize) -> Result<usize> {
        match usize::try_from(self.integer()?) {
            Ok(number) if number > most => Err(self.must_be(Code::Range, &format!("at most {most}"))),
            Ok(number) if number >= least => Ok(number),
            _ => Err(self.must_be(Code::Range, &format!("at least {least}"))),
        }
    }

    pub fn at_least(self, least: usize) -> Result<usize> {
        self.between(least, MAX_ELEMENTS)
    }

    pub fn count(self) -> Result<usize> {
        self.at_least(1)
    }

    /// Reads a height and a width, as a pair or as one number for both.
    pub fn pair(self, least: usize) -> Result<[usize; 2]> {
        match self.term.value.items().map(|items| &**items) {
            None => Ok([self.at_least(least)?; 2]),
            Some([first, second]) => Ok([self.item(first).at_least(least)?, self.item(second).at_least(least)?]),
            Some(_) => Err(self.must_be(Code::Type, "a whole number or a pair of them")),
        }
    }

    pub fn list(self) -> Result<&'a Rc<[Term]>> {
        self.take("a list", Value::items)
    }

    pub fn text(self) -> Result<&'a str> {
        self.take("a text", |value| if let Value::Text(text, _) = value { Some(&**text) } else { None })
    }

    pub fn string(self) -> Result<String> {
        self.text().map(String::from)
    }

    /// Reads a part of the names of weights: a number, or words with full stops between them.
    pub fn weight_name(self) -> Result<String> {
        let is_a_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_');
        self.take("a number, or words with full stops between them", |value| match value {
            Value::Int(number @ 0..) => Some(number.to_string()),
            Value::Text(text, _) => text.split('.').all(is_a_word).then(|| text.to_string()),
            _ => None,
        })
    }

    pub fn strings(self) -> Result<Vec<String>> {
        self.each(Self::string)
    }

    /// Reads a path, which is relative to the file that its text was written in.
    pub fn path(self, world: &dyn World) -> Result<PathBuf> {
        let path = self.take("the path of a file", |value| match value {
            Value::Text(text, source) => Some(locate(world, source, text)),
            _ => None,
        });
        path.inspect(|path| world.observe(Insight::Path { at: &self.term.span, path }))
    }

    pub fn shape(self) -> Result<Shape> {
        let expected = "`[channels, height, width]`, `[tokens, width]` or `[width]`";
        let dims = self.take(expected, Value::items)?.iter().map(|dim| self.item(dim).count());
        let shape =
            Shape::from_dims(&dims.collect::<Result<Vec<_>>>()?).ok_or_else(|| self.must_be(Code::Type, expected))?;
        if shape.elements() > MAX_ELEMENTS {
            return Err(self.must_be(Code::Limit, &format!("of {MAX_ELEMENTS} elements at most")));
        }
        Ok(shape)
    }

    pub fn layer(self) -> Result<LayerUse> {
        self.take("a layer", |value| match value {
            Value::Layer(layer) => Some(LayerUse { layer: Rc::clone(layer), span: self.term.span.clone() }),
            _ => None,
        })
    }
}
