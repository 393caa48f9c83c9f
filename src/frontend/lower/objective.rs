//! Pairs each output of a model with its target, its loss and its metrics, and checks that they fit each other.

use std::rc::Rc;

use super::fields::Fields;
use super::networks::{BuiltNetwork, call_key};
use super::trial_code::DeclaredCode;
use super::{class_weights, output, positive};
use crate::diagnostic::{Code, Diagnostic, Result, Span, plural};
use crate::frontend::eval::{CodeUse, LossSum, LossTerm, NetworkOutput, Setting, Value, kind};
use crate::frontend::syntax;
use crate::spec::{Data, Located, Loss, Metric, Normalize, Objective, PerHead, Select, Shape, Target, Task};

/// The losses of each head, with their weights.
type WeightedLosses = PerHead<LossSum>;

/// The fields `loss`, `metrics` and `select` as they are written. `None` leaves the choice to the task.
pub struct ObjectiveFields {
    loss: Located<Option<Rc<WeightedLosses>>>,
    metrics: Located<Option<Vec<Located<Metric>>>>,
    declared_metrics: Vec<CodeUse>,
    /// The class that `f1` and its like are told to score.
    positive: Option<Located<Rc<str>>>,
    select: Located<Option<Select>>,
}

impl ObjectiveFields {
    pub fn read(fields: &mut Fields) -> Option<Self> {
        let loss = fields.read("loss", kind!(Loss, "a loss, such as `cross_entropy`"));
        // `--set` may have changed an argument of the default.
        let is_chosen = |loss: &Rc<WeightedLosses>| {
            fields.outline.writes("loss") || Value::Loss(Rc::clone(loss)).plain_loss() != Some(&Loss::CROSS_ENTROPY)
        };
        let loss = loss.map(|loss| loss.map(|loss| Some(loss).filter(is_chosen)));
        let (mut positive, mut declared_metrics) = (None, Vec::new());
        let metrics = fields.read_list("metrics", |setting| {
            let all = |list: Setting| {
                let built_in = list.each(|item| {
                    if let Value::DeclaredMetric(call) = &item.term.value {
                        declared_metrics.push(CodeUse { call: Rc::clone(call), span: item.term.span.clone() });
                        return Ok(None);
                    }
                    if let Value::ScoreOf(_, name) = &item.term.value
                        && positive
                            .replace(Located::new(Rc::clone(name), &item.term.span))
                            .is_some_and(|other| *other != *name)
                    {
                        return Err(
                            Diagnostic::error(Code::Metric, "the metrics have one positive class").at(&item.term.span)
                        );
                    }
                    item.located(metric).map(Some)
                });
                Ok(Vec::from_iter(built_in?.into_iter().flatten()))
            };
            setting.optional(all).map_err(|error| {
                let names = syntax::list(Metric::PLAIN.map(Metric::key));
                error.help(format!(
                    "the metrics are top(k), {names} and any declared `metric`; the loss is always reported"
                ))
            })
        });
        let select = fields.read("select", |setting| setting.optional(kind!(Select, "`highest(…)` or `lowest(…)`")));
        Some(Self { loss: loss?, metrics: metrics?, declared_metrics, positive, select: select? })
    }

    /// Returns the span of `select`, if the spec has it.
    pub fn select_span(&self) -> Option<Span> {
        self.select.as_ref().map(|_| self.select.span.clone())
    }

    /// The tensor code among the losses and metrics of these `objectives`.
    pub fn declared(&self, objectives: &[Objective], model: &BuiltNetwork, data: &Data) -> DeclaredCode {
        let sum =
            |(objective, output): (&Objective, _)| self.sum_for(output, data).filter(|_| objective.loss.is_code());
        let losses = objectives.iter().zip(&model.outputs).map(sum).collect();
        DeclaredCode { losses, metrics: self.declared_metrics.clone(), optimizers: Vec::new() }
    }

    fn sum_for(&self, output: &NetworkOutput, data: &Data) -> Option<LossSum> {
        let (head, width) = (output.head.as_deref(), output.shape.channels());
        let term =
            |term: &LossTerm| LossTerm { loss: class_weights::resolved(&term.loss, data, head, width), ..term.clone() };
        Some(self.loss.as_ref()?.get(head)?.iter().map(term).collect())
    }

    /// Refuses a declared metric whose name is taken, or that no split is there for.
    fn check_declared_metrics(&self, data: &Data) -> Option<Diagnostic> {
        self.declared_metrics.iter().enumerate().find_map(|(at, CodeUse { call, span })| {
            let (name, earlier) = (call.function.name(), &self.declared_metrics[..at]);
            let is_built_in = !name.contains('_') && Metric::is_better_higher(&format!("val_{name}")).is_some();
            if is_built_in || earlier.iter().any(|other| other.call.function.name() == name) {
                let error =
                    Diagnostic::error(Code::Metric, format!("`val_{name}` would be the key of two metrics")).at(span);
                return Some(error.help("declare it under another name, which may call this one"));
            }
            needs_held_out(data, span)
        })
    }

    /// Returns one objective for each output, in the model's order, and the metric that selects the best trial. They
    /// are valid only if no error was added to `diagnostics`.
    pub fn objectives(
        &self,
        model: &Located<Rc<BuiltNetwork>>,
        data: &Data,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Option<(Vec<Objective>, Option<Select>)> {
        let heads: Vec<_> = model.outputs.iter().filter_map(|output| output.head.as_deref()).collect();
        let targets = data.description.targets.names();
        if heads.is_empty() && !targets.is_empty() {
            let form = syntax::list(targets.iter().map(|name| format!("{name} = …")));
            let error = Diagnostic::error(Code::Heads, "the data has named targets, but the model has no heads");
            diagnostics.push(error.at(&model.span).help(format!("end it with `heads({form})`")));
            return None;
        }
        if let Some(name) = targets.iter().find(|name| !heads.contains(name)) {
            diagnostics
                .push(Diagnostic::warning(Code::Heads, format!("no head learns the target `{name}`")).at(&model.span));
        }
        if let Some(name) = self.loss.iter().flat_map(|loss| loss.names()).find(|name| !heads.contains(name)) {
            let error = Diagnostic::error(Code::Heads, format!("the model has no head `{name}`"));
            diagnostics.push(error.at(&self.loss.span).suggest(name, heads));
        }
        let mut objectives: Vec<_> =
            model.outputs.iter().map(|output| self.objective(output, model, data, diagnostics)).collect();
        diagnostics.extend(self.metrics.iter().flatten().filter_map(|metric| check_metric(metric, &objectives, data)));
        diagnostics.extend(self.check_declared_metrics(data));
        let mut select = self.select(&objectives, data, diagnostics).map_err(|error| diagnostics.push(error)).ok()?;
        diagnostics.extend(positive::choose(&mut objectives, select.as_mut(), self.positive.as_ref(), data).err());
        Some((objectives, select))
    }

    fn objective(
        &self,
        output: &NetworkOutput,
        model: &Located<Rc<BuiltNetwork>>,
        data: &Data,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Objective {
        let head = output.head.as_deref();
        let target = data.description.targets.get(head).expect("the heads were matched as they were applied");
        let written = data.dataset.tasks.get(head).and_then(|task| task.as_deref().copied());
        let continues = matches!((model.input, output.shape), (Shape::Tokens { vocabulary, .. }, Shape::Sequence { .. }) if vocabulary == target.classes);
        let task =
            if written.is_none() && continues && target.task == Task::Classify { Task::NextToken } else { target.task };
        let by_the_task = match task {
            Task::Multilabel => Loss::Bce,
            Task::Regress | Task::Reconstruct => Loss::Mse,
            _ => Loss::CROSS_ENTROPY,
        };
        let sum = self.sum_for(output, data);
        let (loss, weight) = sum.as_deref().map_or((by_the_task, 1.0), as_one_loss);
        let built_ins = Vec::from_iter(sum.iter().flatten().filter(|term| term.code.is_none()));
        let width = if task == Task::NextToken { model.input.vocabulary() } else { None }.unwrap_or(target.classes);
        let takes_one_logit = loss.is_bce() || (loss.is_code() && built_ins.iter().all(|term| term.loss.is_bce()));
        let fit = output::check(output.shape, model.input, width, (task, target.scale, head), takes_one_logit);
        // A published language model may have more logits than its tokenizer has tokens.
        let is_published = task == Task::NextToken && !model.network.published.is_empty();
        let fit = fit.filter(|found| found.is_error() || !is_published);
        let place = if head.is_some() { &output.span } else { &model.span };
        let fit = fit.map(|found| output::at_its_layer(found, &model.network, output.node, output.shape, place));
        let has_a_name = output.shape.dims() == model.network.nodes[output.node].tensor.dims;
        let fits = has_a_name && fit.as_ref().is_none_or(|error| !error.is_error());
        // Declared losses alone are not held to the task's shape.
        let is_free = loss.is_code() && built_ins.is_empty();
        let suited = self.metrics.iter().flatten().map(|metric| metric.value).filter(|metric| metric.suits(task));
        let metrics = match (suited.collect::<Vec<_>>(), task) {
            _ if is_free && !fits => Vec::new(),
            (asked, _) if !asked.is_empty() || self.metrics.as_ref().is_some_and(Vec::is_empty) => asked,
            (_, Task::NextToken) => vec![Metric::Perplexity],
            (_, Task::Segment) => vec![Metric::IOU],
            (_, Task::Tag | Task::Multilabel) => vec![Metric::F1],
            (_, Task::Regress) if target.scale.is_some() => vec![Metric::Psnr],
            (_, Task::Regress) => vec![Metric::Rmse, Metric::R2],
            (_, Task::Classify | Task::Reconstruct) => Vec::new(),
        };
        let is_a_mask = task == Task::Regress && data.description.has_a_target_for_each_pixel(head);
        let objective = Objective {
            head: output.head.clone(),
            task,
            loss,
            weight,
            metrics,
            code_metrics: self.declared_metrics.iter().map(|metric| metric.call.function.name().into()).collect(),
            predicts: fits || !is_free,
            is_mixed: false,
            positives: Vec::new(),
            target: *target,
            is_a_mask,
        };

        let fit = if has_a_name { fit } else { Some(output::without_a_name(&model.network.nodes[output.node].tensor)) };
        diagnostics.extend(fit.filter(|_| !is_free).map(|error| error.at(place).blame(&model.span)));
        for loss in [&objective.loss]
            .into_iter()
            .chain(built_ins.iter().map(|term| &term.loss).filter(|_| objective.loss.is_code()))
        {
            diagnostics.extend(check_loss(loss, &objective, target, data, &self.loss.span));
        }
        let written_losses = self.loss.iter().filter_map(|loss| loss.get(head)).flatten();
        if matches!(task, Task::NextToken | Task::Regress | Task::Reconstruct)
            && written_losses.into_iter().any(|term| term.loss.class_weights() == Some(&[]))
        {
            let message = format!(
                "`balanced` counts the samples of each class, and the task `{}` has no such counts",
                task.name()
            );
            diagnostics.push(Diagnostic::error(Code::Loss, message).at(&self.loss.span));
        }
        if let Some(weights) = objective.loss.class_weights()
            && fits
            && !(objective.loss.is_bce() && weights.len() == 1)
            && weights.len() != output.shape.channels()
        {
            let message =
                format!("there are {} for {} classes", plural(weights.len(), "weight"), output.shape.channels());
            diagnostics.push(Diagnostic::error(Code::Loss, message).at(&self.loss.span));
        }
        if fits
            && written.is_none()
            && task == Task::Classify
            && !objective.loss.takes_logits()
            && !objective.loss.is_code()
        {
            let loss = objective.loss.name();
            let message = format!("the labels are classes, so `{loss}` compares the output with a one-hot vector");
            let help = "to predict the label as a number, give the dataset `task = regress`; if this is meant, `task = classify`";
            diagnostics.push(Diagnostic::warning(Code::Loss, message).at(&self.loss.span).help(help));
        }
        objective
    }

    /// Returns the metric that selects the best trial, or `None` if there is no validation split.
    fn select(
        &self,
        objectives: &[Objective],
        data: &Data,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Result<Option<Select>> {
        let (has_val, span) = (data.dataset.val.is_some(), &self.select.span);
        let Some(select) = &self.select.value else {
            let metric = match objectives {
                [Objective { head: None, task, predicts: true, metrics, .. }] => match task {
                    Task::Classify => "val_accuracy",
                    Task::Segment if metrics.contains(&Metric::IOU) => "val_iou",
                    Task::Tag if metrics.contains(&Metric::F1) => "val_f1",
                    _ => "val_loss",
                },
                _ => "val_loss",
            };
            return Ok(has_val.then(|| Select { metric: metric.into(), highest: metric != "val_loss" }));
        };
        if !has_val {
            let error = Diagnostic::error(Code::Field, "no trial can be best, because the data has no `val` split");
            return Err(error.at(span).help(hold_out(data)));
        }
        let mut keys = indexmap::IndexSet::new();
        for split in ["val", "train"] {
            keys.insert(format!("{split}_loss"));
            keys.extend(objectives.iter().flat_map(|objective| objective.keys(split)));
        }
        let metric = &select.metric;
        if !keys.contains(metric) {
            return Err(Diagnostic::error(Code::Metric, format!("this trial's results will have no `{metric}`"))
                .at(span)
                .help(format!("they have {}; `metrics` adds others", syntax::list(&keys))));
        }
        let is_declared =
            objectives.iter().any(|own| own.code_metrics.iter().any(|name| own.key("val", name) == *metric));
        if !is_declared && Metric::is_better_higher(metric) != Some(select.highest) {
            let other = if select.highest { "lowest" } else { "highest" };
            let warning = Diagnostic::warning(Code::Metric, "this selects the worst trial").at(span);
            diagnostics.push(warning.help(format!("write `{other}({metric})`")));
        }
        Ok(Some(select.clone()))
    }
}

fn check_metric(
    Located { value: metric, span }: &Located<Metric>,
    objectives: &[Objective],
    data: &Data,
) -> Option<Diagnostic> {
    let refuse = |message: String| Diagnostic::error(Code::Metric, message).at(span);
    let classes_of = |objective: &Objective| Some(data.description.targets.get(objective.head.as_deref())?.classes);
    let users = objectives.iter().filter(|objective| metric.suits(objective.task));
    if users.clone().next().is_some() && users.clone().all(|objective| !objective.predicts) {
        let error = refuse("this metric needs a prediction, but the model's output has not the task's shape".into());
        return Some(
            error.help("end the model with `outputs(…)`, whose first tensor is the prediction, or declare a `metric`"),
        );
    }
    let gives_pixels = |objective: &Objective| match objective.task {
        Task::Reconstruct => data.description.holds_pixels && matches!(data.description.shape, Shape::Image { .. }),
        _ => objective.target.scale.is_some() && objective.target.may_lie_within([0.0, 1.0]),
    };
    if *metric == Metric::Psnr && !users.clone().all(gives_pixels) {
        return Some(refuse("`psnr` is for targets that are images, with pixels from 0 to 1".into()));
    }
    Some(match (users.filter_map(classes_of).max(), metric) {
        (None, _) => {
            let task = objectives[0].task;
            let others = Metric::PLAIN.iter().filter(|other| other.suits(task)).map(|other| other.key());
            refuse(format!("this metric means nothing for the task `{}`", task.name()))
                .help(format!("that task has {}", syntax::list(others)))
        }
        (Some(classes), &Metric::Top(count)) if count > classes => {
            refuse(format!("there are only {classes} classes to take the top {count} of"))
        }
        _ => return needs_held_out(data, span),
    })
}

fn needs_held_out(data: &Data, span: &Span) -> Option<Diagnostic> {
    let error = || Diagnostic::error(Code::Metric, "metrics are taken on `val` and `test`, and the data has neither");
    (data.dataset.val.is_none() && data.dataset.test.is_none()).then(|| error().at(span).help(hold_out(data)))
}

/// Returns a sum of losses as one, with its weight. All but a lone built-in loss is tensor code.
fn as_one_loss(sum: &[LossTerm]) -> (Loss, f64) {
    let describe = |term: &LossTerm| match &term.code {
        Some(call) => call_key(call, "").unwrap_or_else(|| format!("{:p}", *call)),
        None => format!("{:?}", term.loss),
    };
    match sum {
        [LossTerm { loss, code: None, weight, .. }] => (loss.clone(), *weight),
        [only] => (Loss::Code(describe(only)), only.weight),
        _ => (Loss::Code(syntax::list(sum.iter().map(|term| format!("{} {}", term.weight, describe(term))))), 1.0),
    }
}

pub fn hold_out(data: &Data) -> String {
    format!("hold some out: `{}(val = 0.1)`", data.name)
}

fn metric(setting: Setting) -> Result<Metric> {
    setting.take("a list of metrics", |value| match value {
        Value::Metric(metric) => Some(*metric),
        Value::ScoreOf(score, _) => Some(Metric::OfClasses(*score)),
        Value::Loss(_) if value.plain_loss() == Some(&Loss::Mae) => Some(Metric::Mae),
        _ => None,
    })
}

fn check_loss(
    loss: &Loss,
    Objective { head, task, .. }: &Objective,
    target: &Target,
    data: &Data,
    span: &Span,
) -> Option<Diagnostic> {
    let (message, help) = match (loss, task) {
        (Loss::CrossEntropy { .. }, Task::Regress | Task::Reconstruct) => (
            format!("`cross_entropy` needs classes, but the task is `{}`", task.name()),
            "use `mse`, `mae`, `huber` or `bce`",
        ),
        (Loss::CrossEntropy { .. } | Loss::Mse | Loss::Mae | Loss::Huber { .. }, Task::Multilabel) => (
            format!("each class of `multilabel` has a logit of its own, which `{}` does not take", loss.name()),
            "use `bce`",
        ),
        (Loss::Bce | Loss::WeightedBce(_), Task::Regress) if !target.may_lie_within([0.0, 1.0]) => {
            ("`bce` needs targets from 0 to 1, and this data has others".into(), "use `mse`, `mae` or `huber`")
        }
        (Loss::Bce | Loss::WeightedBce(_), Task::Reconstruct) if *data.dataset.normalize != Normalize::None => (
            "`bce` needs targets from 0 to 1, but the input is normalised".into(),
            "give the dataset `normalize = none`",
        ),
        _ => return None,
    };
    let label = head.as_ref().map_or(String::new(), |head| format!("for the head `{head}`"));
    Some(Diagnostic::error(Code::Loss, message).label(span, label).help(help))
}
