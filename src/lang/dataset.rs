//! Datasets as values: named fields that a call can replace, and their translation to plain settings.

use std::rc::Rc;

use super::eval::Evaluator;
use super::fields::{self, DATASET};
use super::scope::{Definition, Kind, Owner, Scope};
use super::setting::Setting;
use super::value::{Term, Value};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{DataSource, Dataset, Declared, Holdout, Located, Normalize, Shape, Task};
use crate::syntax::{Argument, Binding, Name};

const DEFAULT_VAL: f64 = 0.1;

#[derive(Clone)]
pub struct DatasetValue {
    pub name: Name,
    /// Only those that were written.
    fields: Vec<(&'static str, Term)>,
}

impl Evaluator<'_> {
    pub fn dataset(&mut self, name: &Name, bindings: &[Binding], scope: &Scope) -> Result<Value> {
        let frame = Owner::new(Definition::all(bindings).into(), scope);
        let mut dataset = DatasetValue { name: name.clone(), fields: Vec::new() };
        for slot in frame.slots().filter(|slot| slot.definition().kind != Kind::Let) {
            let name = &slot.definition().name;
            let term = self.force(&slot, &name.span)?;
            dataset = dataset.with(name, self.settle(term)?)?;
        }
        Ok(Value::Dataset(Rc::new(dataset)))
    }

    pub fn call_dataset(&mut self, dataset: &DatasetValue, arguments: &[Argument], scope: &mut Scope) -> Result<Value> {
        let mut copy = dataset.clone();
        for (index, Argument { name, value }) in arguments.iter().enumerate() {
            let Some(name) = name else {
                return Err(Diagnostic::error(Code::Argument, "a dataset takes only named arguments")
                    .at(&value.span)
                    .help(format!("name the field, as in `{}(val = 0.1)`", dataset.name)));
            };
            if arguments[..index].iter().flat_map(|earlier| &earlier.name).any(|earlier| earlier.text == name.text) {
                return Err(Diagnostic::error(Code::Argument, format!("`{name}` is given twice")).at(&name.span));
            }
            let term = self.eval(value, scope)?;
            copy = copy.with(name, self.settle(term)?)?;
        }
        Ok(Value::Dataset(Rc::new(copy)))
    }
}

impl DatasetValue {
    pub fn with(&self, name: &Name, term: Term) -> Result<Self> {
        let field = fields::find(DATASET, &name.text).ok_or_else(|| fields::unknown(DATASET, "a dataset", name))?;
        let word = match term.value {
            Value::None => Some("none"),
            Value::Word(word) => Some(word),
            _ => None,
        };
        if field.doc.is_none() && word != field.default {
            return Err(field.refusal(&term.span));
        }
        let mut copy = self.clone();
        copy.fields.retain(|(known, _)| *known != field.name);
        copy.fields.push((field.name, term));
        Ok(copy)
    }

    fn get(&self, name: &str) -> Option<Setting<'_>> {
        self.fields.iter().find(|(known, _)| *known == name).map(|(known, term)| Setting::new(known, term))
    }

    /// What was written, unless that is `none`.
    fn read<T>(&self, name: &str, read: impl FnOnce(Setting) -> Result<T>) -> Result<Option<Located<T>>> {
        self.get(name).map_or(Ok(None), |setting| setting.optional(|setting| setting.located(read)))
    }

    pub fn field(&self, name: &Name) -> Result<Term> {
        self.get(&name.text).map(|setting| setting.term.clone()).ok_or_else(|| {
            Diagnostic::error(Code::Field, format!("the dataset `{}` does not set `{name}`", self.name))
                .at(&name.span)
                .suggest(&name.text, self.fields.iter().map(|(known, _)| *known))
        })
    }

    pub fn lower(&self) -> Result<Dataset> {
        let train =
            self.read("train", |setting| setting.take("a source, such as `idx(…)`", source))?.ok_or_else(|| {
                Diagnostic::error(Code::Field, format!("the dataset `{}` needs a field `train`", self.name))
                    .at(&self.name.span)
            })?;
        let test = self.read("test", holdout)?;
        let unsplit = self.get("val").is_none() && test.is_none() && !matches!(*train, DataSource::Noise { .. });
        let val = if unsplit {
            Some(Located::new(Holdout::Fraction(DEFAULT_VAL), &train.span))
        } else {
            self.read("val", holdout)?
        };
        let has_ids = matches!(*train, DataSource::Noise { shape: Shape::Tokens { .. }, .. });
        let normalize = match self.get("normalize") {
            Some(setting) if has_ids && !matches!(setting.term.value, Value::None) => {
                return Err(setting.must_be(Code::Range, "`none` for token ids"));
            }
            Some(setting) => setting.located(normalize)?,
            None => Located::new(if has_ids { Normalize::None } else { Normalize::Standardize }, &self.name.span),
        };
        let task = self.read("task", |setting| match setting.term.value {
            Value::Word("classify") => Ok(Task::Classify),
            Value::Word("next_token") if has_ids => Ok(Task::NextToken),
            _ => Err(setting.must_be(Code::Type, "`classify`, or `next_token` for token ids")),
        })?;
        Ok(Dataset {
            train,
            val,
            test,
            split_seed: self.get("split_seed").map_or(Ok(0), Setting::seed)?,
            limit: self.read("limit", |setting| setting.count())?.map(|limit| limit.value),
            normalize,
            task: task.map(|task| task.value),
            declared: Declared {
                shape: self.read("shape", |setting| setting.shape())?,
                classes: self.read("classes", |setting| setting.between(1, Dataset::MAX_CLASSES))?,
                count: self.read("count", |setting| setting.count())?,
            },
        })
    }
}

/// A warning if a held-out source has samples of the training source.
pub fn leak(dataset: &Located<Dataset>) -> Option<Diagnostic> {
    let leaks = |(name, split): (&str, &Option<Located<Holdout>>)| {
        let Located { value: Holdout::Source(source), span } = split.as_ref()? else { return None };
        let help = match (&*dataset.train, source) {
            (DataSource::Idx { images, .. }, DataSource::Idx { images: other, .. }) if images == other => {
                "hold out a fraction instead, such as `0.1`"
            }
            (DataSource::Shapes { size, seed, .. }, DataSource::Shapes { size: a, seed: b, .. })
                if (size, seed) == (a, b) =>
            {
                "give it another `seed`"
            }
            _ => return None,
        };
        let warning = Diagnostic::warning(
            Code::Leak,
            format!("`{name}` has samples of `train`, so its metrics will be too good"),
        );
        Some(warning.at(span).help(help).blame(&dataset.span))
    };
    [("val", &dataset.val), ("test", &dataset.test)].into_iter().find_map(leaks)
}

fn source(value: &Value) -> Option<DataSource> {
    if let Value::Source(source) = value { Some(DataSource::clone(source)) } else { None }
}

fn holdout(setting: Setting) -> Result<Holdout> {
    if setting.term.value.number().is_some() {
        let fraction = setting.number_that("a fraction between 0 and 1", |fraction| fraction > 0.0 && fraction < 1.0);
        return fraction
            .map(Holdout::Fraction)
            .map_err(|error| error.help("a tenth is `0.1`, and no such split is `none`"));
    }
    setting.take("a source or a fraction", source).map(Holdout::Source)
}

fn normalize(setting: Setting) -> Result<Normalize> {
    let numbers = |term: &Term, read: fn(Setting) -> Result<f64>, name: &str| match term.value.items() {
        Some(items) => items.iter().map(|item| read(Setting::new(name, item))).collect(),
        None => read(Setting::new(name, term)).map(|number| vec![number]),
    };
    match &setting.term.value {
        Value::None => Ok(Normalize::None),
        Value::Word("standardize") => Ok(Normalize::Standardize),
        Value::Tuple(pair) if pair.len() == 2 => Ok(Normalize::Fixed {
            mean: numbers(&pair[0], |mean| mean.number(), "mean")?,
            std: numbers(&pair[1], |std| std.positive(), "std")?,
        }),
        _ => Err(setting.must_be(Code::Type, "`standardize`, `(mean, std)` or `none`")),
    }
}
