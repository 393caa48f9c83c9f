//! One point of a grid to one trial: each field is read, and the model is applied to the shape of the data.

use std::hash::Hash;
use std::sync::Arc;

use super::eval::Evaluator;
use super::fields::{self, EXPERIMENT};
use super::grid::Point;
use super::networks::Networks;
use super::outline::Outline;
use super::scope::{Owner, Scope};
use super::setting::{Setting, kind};
use super::value::{Term, Value};
use super::{output, training};
use crate::diagnostic::{Code, Diagnostic, Origin, Result};
use crate::spec::{Assembler, Axes, Data, Dataset, Located, Place, Select, Task, Trial};

/// A trial, and the settings that are decided for its experiment as a whole.
pub struct Draft<N> {
    pub trial: Trial<N>,
    pub select: Option<Select>,
    pub exclusive: Option<bool>,
}

/// Remembers data and networks, so that trials share those that are equal and each dataset is looked at once.
pub struct Maker<A: Assembler> {
    datasets: Vec<(Dataset, Result<Arc<Data>>)>,
    networks: Networks<A>,
}

impl<A: Assembler> Default for Maker<A> {
    fn default() -> Self {
        Self { datasets: Vec::new(), networks: Networks::default() }
    }
}

/// The fields of one trial.
pub struct Fields<'a, 'w> {
    evaluator: &'a mut Evaluator<'w>,
    outline: &'a Outline,
    frame: Owner,
}

impl<'a, 'w> Fields<'a, 'w> {
    pub fn of(evaluator: &'a mut Evaluator<'w>, point: &'a Point) -> Self {
        evaluator.restart();
        Self { evaluator, outline: &point.version.outline, frame: point.fields() }
    }

    pub fn place(&mut self) -> Result<Located<Place>> {
        self.read("place", kind!(Place, "a place, such as `cpu`"))
    }

    fn term(&mut self, name: &str) -> Result<Term> {
        let here = &self.outline.name.span;
        let term = match self.frame.scope().meanings(name).next().filter(|_| self.outline.sets(name)) {
            Some(meaning) => self.evaluator.term_of(meaning, here)?,
            None => self.default(name)?,
        };
        let term = if term.span.source.origin == Origin::Library { term.at(here) } else { term };
        self.evaluator.settle(term)
    }

    fn default(&mut self, name: &str) -> Result<Term> {
        let default = fields::find(EXPERIMENT, name).and_then(fields::Field::default_value);
        self.evaluator.eval(&default.expect("required fields were checked"), &mut Scope::default())
    }

    pub fn read<T>(&mut self, name: &str, read: impl FnOnce(Setting) -> Result<T>) -> Result<Located<T>> {
        let term = self.term(name)?;
        Setting::new(name, &term).located(read).map_err(|error| match term.value {
            Value::List(_) if error.help.is_none() && error.span() == Some(&term.span) => {
                error.help(format!("to try several values, write `grid {{ {name} = […] }}`, or use `--grid`"))
            }
            _ => error,
        })
    }

    fn refuse_planned(&mut self) -> Result<()> {
        for field in EXPERIMENT.iter().filter(|field| field.doc.is_none() && self.outline.writes(field.name)) {
            let (given, default) = (self.term(field.name)?, self.default(field.name)?);
            if !self.evaluator.equal(&given, &default).unwrap_or(false) {
                return Err(field.refusal(&given.span));
            }
        }
        Ok(())
    }
}

impl<A: Assembler<Network: Eq + Hash>> Maker<A> {
    /// Warnings are added to `warnings`.
    pub fn make(
        &mut self,
        mut fields: Fields,
        axes: Axes,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<Draft<A::Network>> {
        fields.refuse_planned()?;
        let data = self.data(&mut fields)?;
        warnings.extend(super::dataset::leak(&data.dataset));
        let place = fields.place()?;
        let exclusive = fields.read("exclusive", |setting| setting.optional(Setting::boolean))?.value;
        let (network, task) = self.network(&mut fields, &data, warnings)?;
        let select = select(&mut fields, &data, task)?;
        let (training, batch_span) = training::read(&mut fields, &data, select.as_ref())?;
        let trial = Trial { axes, data, network, training, place, exclusive: false, batch_span };
        Ok(Draft { trial, select, exclusive })
    }

    fn data(&mut self, fields: &mut Fields) -> Result<Arc<Data>> {
        let Located { value, span } = fields.read("data", kind!(Dataset, "a dataset"))?;
        let dataset = value.lower().map_err(|error| error.blame(&span))?;
        if let Some((_, known)) = self.datasets.iter().find(|(known, _)| *known == dataset) {
            return known.clone();
        }
        let data = fields.evaluator.world.describe(&dataset).map_err(|error| error.blame(&span)).map(|description| {
            Arc::new(Data { name: value.name.to_string(), dataset: Located::new(dataset.clone(), &span), description })
        });
        self.datasets.push((dataset, data.clone()));
        data
    }

    fn network(
        &mut self,
        fields: &mut Fields,
        data: &Data,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(Located<Arc<A::Network>>, Task)> {
        fields.evaluator.classes = Some(data.description.classes);
        let model = fields.read("model", |setting| setting.layer())?.value;
        let (network, output) = self.networks.build(fields.evaluator, &model, data.description)?;
        Ok((Located::new(network, &model.span), output::check(output, data, &model.span, warnings)?))
    }
}

fn select(fields: &mut Fields, data: &Data, task: Task) -> Result<Option<Select>> {
    let has_val = data.dataset.val.is_some();
    let written = fields.read("select", |setting| setting.optional(kind!(Select, "`highest(…)` or `lowest(…)`")))?;
    match written.value {
        None if task == Task::NextToken => Ok(has_val.then(|| Select { metric: "val_loss".into(), highest: false })),
        None => Ok(has_val.then(|| Select { metric: "val_accuracy".into(), highest: true })),
        Some(_) if !has_val => {
            Err(Diagnostic::error(Code::Field, "no trial can be best, because the data has no `val` split")
                .at(&written.span)
                .help(format!("hold some out: `{}(val = 0.1)`", data.name)))
        }
        select => Ok(select),
    }
}
