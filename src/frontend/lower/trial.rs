//! Lowers one grid point to one trial: reads each field, and applies the model to the shape of the data.

use std::rc::Rc;
use std::sync::Arc;

use super::fields::Fields;
use super::grid::GridPoint;
use super::input_shape::input_shape;
use super::length::LengthFields;
use super::networks::{BuiltNetwork, NetworkCache};
use super::objective::{ObjectiveFields, hold_out};
use super::trained;
use super::training::TrainingFields;
use super::trial_code::{self, CodeCache, DeclaredCode};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, Span};
use crate::frontend::eval::{LayerUse, MAX_STEPS, ModelInput, Setting, kind};
use crate::frontend::lints::data::data_lints;
use crate::frontend::lints::precheck;
use crate::ir::model::Graph;
use crate::spec::{
    Data, Dataset, Device, DeviceKind, Holdout, Located, PerHead, Pipeline, Place, Pretrained, Select, Shape, Start,
    Task, Training, Trial,
};

/// A trial, and the settings that are decided for its experiment as a whole.
pub struct TrialDraft<N> {
    pub trial: Trial<N>,
    pub select: Option<Select>,
    /// The span of `select`, if the spec has it.
    pub select_span: Option<Span>,
    exclusive: Option<bool>,
}

impl<N> TrialDraft<N> {
    pub fn finish(self, number: usize, place_varies: bool) -> Trial<N> {
        Trial { number, exclusive: self.exclusive.unwrap_or(place_varies), ..self.trial }
    }
}

/// Makes trials. It caches data and networks, so that equal ones are shared and each dataset is looked at once.
pub struct TrialBuilder {
    datasets: Vec<(Dataset, Option<Arc<Data>>, Vec<Diagnostic>)>,
    pub networks: NetworkCache,
    pub code: CodeCache,
    weights: Vec<(Start, Result<Option<Arc<Pretrained>>>)>,
    /// The evaluation steps that are left for the prechecks of all trials together.
    precheck_steps: usize,
}

impl Default for TrialBuilder {
    fn default() -> Self {
        Self {
            datasets: Vec::new(),
            networks: NetworkCache::default(),
            code: CodeCache::default(),
            weights: Vec::new(),
            precheck_steps: MAX_STEPS,
        }
    }
}

pub fn place(fields: &mut Fields) -> Option<Located<Place>> {
    let mut place = fields.read("place", kind!(Place, "a place, such as `cpu`"))?.map(Rc::unwrap_or_clone);
    if let Some(kind) = fields.outline.device {
        for device in &mut place.value.devices {
            let is_unfused = device.is_unfused && !matches!(kind, DeviceKind::Wgpu | DeviceKind::Reference);
            *device = Device { kind, memory: device.memory, is_unfused, ..Device::default() };
        }
    }
    Some(place)
}

impl TrialBuilder {
    /// Gives `None` if `fields` has recorded an error. Whatever does not depend on an invalid field is still checked.
    pub fn make(&mut self, fields: &mut Fields, point: &GridPoint) -> Option<TrialDraft<Graph>> {
        let data = self.data(fields);
        let place = place(fields);
        let exclusive = fields.read("exclusive", |setting| setting.optional(Setting::boolean));
        let augment = fields.read("augment", |setting| setting.pipeline());
        let input = data.as_ref().and_then(|data| fields.keep(input_shape(data, augment.as_deref())));
        let views = augment.as_deref().and_then(Pipeline::views);
        let model = self.model(fields, data.as_deref().zip(input), views);
        let objective_fields = ObjectiveFields::read(fields);
        let length = LengthFields::read(fields);
        let written = TrainingFields::read(fields);
        let refits = fields.read("refit", |setting| setting.boolean());
        if let (Some(length), Some(axis)) = (&length, &point.distribution)
            && length.search.is_none()
            && !fields.is_refit
        {
            let error = Diagnostic::error(Code::Search, "a distribution is an axis only under `search`").at(axis);
            fields.diagnostics.push(error.help("add `search = random(20)`, or list the values"));
        }

        let start = written.as_ref().and_then(|written| written.start_from.as_ref());
        let pretrained = start.and_then(|start| self.pretrained(fields, start));

        // Without data `classes` has no value, which is no mistake of the code that reads it.
        fields.diagnostics.retain(|error| input.is_some() || error.code != Code::OutsideModel);

        let data = data?;
        fields.diagnostics.extend(length.iter().flat_map(|length| length.check(&data)));
        let model = model?;
        let objective_fields = objective_fields?;
        let ((objectives, select), length) =
            (objective_fields.objectives(&model, &data, &mut fields.diagnostics)?, length?);
        if fields.diagnostics.iter().any(Diagnostic::is_error) {
            return None;
        }
        let batch_span = length.batch_span();
        let mut written = written?;
        let optimizers = std::mem::take(&mut written.declared);
        let declared = DeclaredCode { optimizers, ..objective_fields.declared(&objectives, &model, &data) };
        let mut training = written.training(length, &data, objectives, select.as_ref(), augment?.value);
        let (axes, mut network) = (point.axes.clone(), model.clone().map(|built| Arc::clone(&built.network)));
        fields.keep(trained::add_start(&mut training, &network))?;
        if !declared.is_empty() {
            let with_code = self.code.add(fields.evaluator, &mut self.networks, &model, declared, &training);
            network.value = fields.keep(with_code)?;
            trial_code::name_metrics(&mut training, &network);
        }
        if let Some(eps) = pretrained.as_ref().and_then(|pretrained| pretrained.eps) {
            network.value = self.networks.share(network.with_eps(eps));
        }
        let data = match pretrained.as_ref().filter(|weights| !weights.trained_on.is_empty()) {
            Some(weights) => {
                let dataset = Dataset { seen: weights.trained_on.clone(), ..data.dataset.value.clone() };
                self.describe(fields, &data.name, Located::new(dataset, &data.dataset.span))?
            }
            None => data,
        };
        let training = Training { pretrained, ..training };
        let warnings = fields.diagnostics.iter().filter(|found| found.severity == Severity::Warning).cloned().collect();
        let refit = match refits? {
            Located { value: true, span } => Some(Box::new(self.refit(fields, point, &data, &span)?)),
            _ => None,
        };
        let shares = point.shares.clone();
        let trial = Trial {
            axes,
            number: 0,
            shares,
            data,
            network,
            training,
            place: place?,
            exclusive: false,
            batch_span,
            warnings,
            refit,
        };
        Some(TrialDraft { trial, select, select_span: objective_fields.select_span(), exclusive: exclusive?.value })
    }

    /// Makes the trial of the same `point` whose `data` holds out no validation split.
    fn refit(&mut self, fields: &mut Fields, point: &GridPoint, data: &Data, span: &Span) -> Option<Trial<Graph>> {
        let refuse = |message: &str, help: String| Diagnostic::error(Code::Field, message).at(span).help(help);
        fields.keep(match data.dataset.val.as_deref() {
            None => Err(refuse("`refit` needs a `val` split, and the data has none", hold_out(data))),
            Some(Holdout::Source(_)) => Err(refuse(
                "`refit` cannot join `train` and `val`, because each has a source of its own",
                "give all of those samples as `train`, and hold some out, as with `val = 0.1`".into(),
            )),
            Some(_) if matches!(data.dataset.test.as_deref(), Some(Holdout::Fold { .. })) => Err(refuse(
                "`refit` trains one model, which cannot be scored on each fold of `test`",
                "hold out one test set, as with `test = 0.2`".into(),
            )),
            Some(_) => Ok(()),
        })?;
        let mut own = Fields::of(fields.evaluator, point);
        own.is_refit = true;
        let draft = self.make(&mut own, point);
        let errors = own.diagnostics.into_iter().filter(Diagnostic::is_error);
        fields.diagnostics.extend(errors.map(|error| error.label(span, "this trains without a `val` split")));
        Some(draft?.trial)
    }

    fn pretrained(&mut self, fields: &mut Fields, start: &Located<Start>) -> Option<Arc<Pretrained>> {
        let at = self.weights.iter().position(|(known, _)| *known == start.value).unwrap_or_else(|| {
            let found = fields.evaluator.world.pretrained(start).map(|found| found.map(Arc::new));
            self.weights.push((start.value.clone(), found));
            self.weights.len() - 1
        });
        fields.keep(self.weights[at].1.clone().map_err(|error| error.blame(&start.span)))?
    }

    fn data(&mut self, fields: &mut Fields) -> Option<Arc<Data>> {
        let Located { value, span } = fields.read("data", kind!(Dataset, "a dataset"))?;
        let blamed =
            |errors: Vec<Diagnostic>| fields.diagnostics.extend(errors.into_iter().map(|error| error.blame(&span)));
        let mut dataset = value.lower().map_err(blamed).ok()?;
        dataset.val.take_if(|_| fields.is_refit);
        self.describe(fields, &value.name.text, Located::new(dataset, &span))
    }

    /// Describes and lints each distinct dataset once. Every trial that uses it gets its diagnostics.
    fn describe(&mut self, fields: &mut Fields, name: &str, dataset: Located<Dataset>) -> Option<Arc<Data>> {
        let at = self.datasets.iter().position(|(known, ..)| *known == *dataset).unwrap_or_else(|| {
            let (data, diagnostics) = match fields.evaluator.world.describe(&dataset) {
                Ok(description) => {
                    let data = Data { name: name.into(), dataset: dataset.clone(), description };
                    let warnings = data_lints(&data).collect();
                    (Some(Arc::new(data)), warnings)
                }
                Err(error) => (None, vec![error.blame(&dataset.span)]),
            };
            self.datasets.push((dataset.value, data, diagnostics));
            self.datasets.len() - 1
        });
        let (_, data, diagnostics) = &self.datasets[at];
        fields.diagnostics.extend_from_slice(diagnostics);
        data.clone()
    }

    /// Builds the network, or else prechecks the model. `data` comes with the shape of the model's input.
    fn model(
        &mut self,
        fields: &mut Fields,
        data: Option<(&Data, Shape)>,
        views: Option<usize>,
    ) -> Option<Located<Rc<BuiltNetwork>>> {
        let widths = data.map(|(data, input)| {
            let of = |task, classes| if task == Task::Reconstruct { input.channels() } else { classes };
            (
                ModelInput { shape: input, padding: data.description.padding, views, named: &data.description.inputs },
                data.description.targets.map(|_, target| of(target.task, target.classes)),
            )
        });
        fields.evaluator.classes =
            widths.as_ref().and_then(|(_, classes): &(_, PerHead<usize>)| classes.get(None).copied());
        let adapters = fields.read("adapters", |setting| setting.optional(kind!(Adapters, "`lora(…)`")));
        let adapters = adapters.and_then(Located::transpose).map(|lora| lora.map(Rc::unwrap_or_clone));
        let model: LayerUse = fields.read("model", |setting| setting.layer())?.value;

        let built = widths
            .map(|(input, classes)| self.networks.build(fields.evaluator, &model, input, &classes, adapters.as_ref()));
        if let Some(built) = built.and_then(|built| fields.keep(built)) {
            return Some(Located::new(built, &model.span));
        }
        let mut others =
            fields.evaluator.on_budget(&mut self.precheck_steps, |evaluator| precheck::errors(evaluator, &model));
        others.retain(|other| !fields.diagnostics.iter().any(|known| known.span() == other.span()));
        fields.diagnostics.extend(others);
        None
    }
}
