//! Adds a trial's declared losses, metrics and optimizers to the graph of its model.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::sync::Arc;

use super::networks::{BuiltNetwork, NetworkCache, call_key};
use super::output;
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::frontend::builtins::apply_loss;
use crate::frontend::eval::{
    Call, CodeRole, CodeUse, DeclaredState, Elaboration, Evaluator, LossSum, LossTerm, Numbering, Value,
};
use crate::ir::model::{
    Element, Fed, Graph, GraphBuilder, Output, ScoreNode, StepVariable, TargetPart, TensorType, TrialCode, UpdateRule,
    Varies, Wire,
};
use crate::ir::scalar::{Binary, Reduction};
use crate::spec::{Located, Loss, Objective, Optimizer, Rule, Shape, Task, Training, VERSION};

/// What a trial has declared for itself.
#[derive(Clone, Default)]
pub struct DeclaredCode {
    /// For each output, its loss unless that is one built-in.
    pub losses: Vec<Option<LossSum>>,
    pub metrics: Vec<CodeUse>,
    /// [`Rule::Code`] has an index into these.
    pub optimizers: Vec<CodeUse>,
}

impl DeclaredCode {
    pub fn is_empty(&self) -> bool {
        self.losses.iter().all(Option::is_none) && self.metrics.is_empty() && self.optimizers.is_empty()
    }
}

/// One output of the model, as the code of its loss and its metrics sees it.
struct Judged<'a> {
    model: &'a BuiltNetwork,
    index: usize,
    objective: &'a Objective,
    width: usize,
    /// Whether the data or the augmentation leaves pixels or tokens without a label.
    has_gaps: bool,
}

/// The graphs that code has been added to. Each keeps its calls alive, because its key has their addresses.
#[derive(Default)]
pub struct CodeCache(HashMap<String, (Arc<Graph>, DeclaredCode)>);

impl CodeCache {
    pub fn add(
        &mut self,
        evaluator: &mut Evaluator,
        networks: &mut NetworkCache,
        model: &BuiltNetwork,
        declared: DeclaredCode,
        training: &Training,
    ) -> Result<Arc<Graph>> {
        let key = key(model, &declared, training);
        if let Some((known, _)) = key.as_ref().and_then(|key| self.0.get(key)) {
            return Ok(Arc::clone(known));
        }
        let graph = networks.share(add(evaluator, model, &declared, training)?);
        self.0.extend(key.map(|key| (key, (Arc::clone(&graph), declared))));
        Ok(graph)
    }
}

/// All that the code depends on. The learning rate is not part of it, because each update supplies that.
fn key(model: &BuiltNetwork, declared: &DeclaredCode, training: &Training) -> Option<String> {
    let metrics = declared.metrics.iter().map(|own| call_key(&own.call, ""));
    let calls =
        metrics.chain(declared.optimizers.iter().map(|own| call_key(&own.call, "lr"))).collect::<Option<Vec<_>>>()?;
    let objectives =
        Vec::from_iter(training.objectives.iter().map(|own| (own.task, &own.loss, own.predicts, own.target)));
    let rule = |own: &Optimizer| (matches!(own.rule, Rule::Code(_)), own.weight_decay);
    let groups = training.groups.iter().map(|own| (&own.selectors, own.weight_decay, own.optimizer.as_ref().map(rule)));
    let tunings = (!declared.optimizers.is_empty()).then(|| (rule(&training.optimizer), Vec::from_iter(groups)));
    Some(format!("{:p} {:?}", model.network, (calls, objectives, tunings, mixes(training), pads(training))))
}

fn mixes(training: &Training) -> usize {
    training.augment.0.iter().filter(|step| step.mixes()).count()
}

fn pads(training: &Training) -> bool {
    training.augment.0.iter().any(|step| step.pads())
}

/// Puts the hash of its code into the key of each declared metric, so that a stored value of other code is not taken for it.
pub fn name_metrics(training: &mut Training, graph: &Graph) {
    let mut scores = graph.code.metrics.iter();
    for objective in &mut training.objectives {
        for (at, (_, score)) in (0..objective.code_metrics.len()).zip(&mut scores) {
            let (plain, version) =
                (objective.key("val", &objective.code_metrics[at]), format!("{VERSION}{:016x}", score.digest.start()));
            let selects = training.keep.iter_mut().chain(training.patience.iter_mut().map(|own| &mut own.select));
            selects.filter(|select| select.metric == plain).for_each(|select| select.metric += &version);
            objective.code_metrics[at] += &version;
        }
    }
}

fn add(evaluator: &mut Evaluator, model: &BuiltNetwork, declared: &DeclaredCode, training: &Training) -> Result<Graph> {
    let start =
        Elaboration { graph: GraphBuilder::resume(&model.network), role: CodeRole::Score, ..Elaboration::default() };
    let (mut code, state) = evaluator.with_graph(start, |evaluator| {
        let (mut code, outer) = (TrialCode::default(), evaluator.classes);
        for (index, objective) in training.objectives.iter().enumerate() {
            let has_gaps = objective.target.has_ignored || (objective.task == Task::Segment && pads(training));
            let judged = Judged { model, index, objective, width: objective.target.classes, has_gaps };
            evaluator.classes = Some(judged.width);
            let loss = declared.losses[index].as_ref().map(|sum| judged.loss(evaluator, sum, mixes(training)));
            code.losses.push(loss.transpose()?);
            for metric in &declared.metrics {
                code.metrics.push((index, judged.metric(evaluator, metric)?));
            }
        }
        evaluator.classes = outer;
        Ok(code)
    })?;
    if code.losses.iter().all(Option::is_none) {
        code.losses.clear();
    }
    if !declared.optimizers.is_empty() {
        let mut known = HashMap::new();
        for (parameter, tuning) in model.network.parameters.iter().zip(model.network.tunings(training)) {
            let mut rule = None;
            if let Some((Rule::Code(index), decay)) = tuning.map(|own| (own.optimizer.rule, own.optimizer.weight_decay))
            {
                let key = (index, decay.to_bits(), &parameter.dims);
                if let Entry::Vacant(place) = known.entry(key) {
                    let own = update_rule(evaluator, &declared.optimizers[index], &parameter.dims, decay);
                    let note = || format!("for `{}`, which is {:?}", parameter.name, parameter.dims);
                    place.insert(Arc::new(own.map_err(|error| error.note(note()))?));
                }
                rule = known.get(&key).cloned();
            }
            code.updates.push(rule);
        }
    }
    Ok(state.graph.finish_code(&model.network, code))
}

/// Calls declared code with the tensors that `exp` supplies, and gives some of its settings other values.
fn run(evaluator: &mut Evaluator, code: &CodeUse, tensors: [Value; 2], settings: &[(&str, Value)]) -> Result<Value> {
    let Call { function, arguments } = &*code.call;
    let mut arguments = arguments.clone();
    for (at, (parameter, argument)) in function.parameters().iter().zip(&mut arguments).enumerate() {
        let setting = settings.iter().find(|(name, _)| **name == *parameter.name.text).map(|(_, value)| value);
        if let Some(value) = tensors.get(at).or(setting) {
            *argument = Some(value.clone().at(&parameter.name.span));
        }
    }
    Ok(evaluator.run_code(&Call { function: function.clone(), arguments }, &code.span)?.value)
}

impl Judged<'_> {
    fn output(&self) -> Wire {
        Wire(self.model.network.outputs[self.index].node)
    }

    fn fed(&self, graph: &mut GraphBuilder, part: TargetPart) -> Wire {
        let input = self.model.input;
        let tensor = match (part, self.objective.task) {
            (TargetPart::Ignored, _) => TensorType::new(self.places(), Element::Bool, Varies::BySample),
            (TargetPart::Labels(_), Task::NextToken) => {
                TensorType::ids(self.places(), input.vocabulary().unwrap_or(self.width), Varies::BySample)
            }
            (TargetPart::Labels(_), Task::Segment | Task::Tag) => {
                TensorType::ids(self.places(), self.width, Varies::BySample)
            }
            (TargetPart::Labels(_), _) => TensorType::ids(Vec::new(), self.width, Varies::BySample),
            (TargetPart::Share(_), _) => TensorType::new(Vec::new(), Element::Float, Varies::BySample),
            (_, Task::Reconstruct) => TensorType::of_sample(input),
            _ if let Some(scale) = self.objective.target.scale => {
                TensorType::of_sample(output::target_image(input, self.width, scale, graph.shape(self.output())))
            }
            _ => TensorType::of_sample(Shape::Vector(self.width)),
        };
        let fed = graph.fed(Fed::Target(self.index, part), tensor);
        // Tags end where the tokens do.
        match graph.tensor(self.output()).lengths.first() {
            Some(&Some(length)) if self.objective.task == Task::Tag => graph.with_length(fed, 0, length),
            _ => fed,
        }
    }

    /// The axes of a target that has a label for each pixel or token.
    fn places(&self) -> Vec<usize> {
        match self.model.input {
            Shape::Image { height, width, .. } => vec![height, width],
            other => vec![other.positions()],
        }
    }

    /// Readies the `state` for a loss or a metric, whose draws are keyed by `path`.
    fn begin(&self, state: &mut Elaboration, path: &str) {
        state.numbering = Numbering::under(path);
        state.ignored = self.objective.may_ignore().then(|| self.fed(&mut state.graph, TargetPart::Ignored));
        state.reads_ignored = false;
    }

    /// Takes the mean of one sample's `scores`, and says whether they were those of its labels.
    fn mean(&self, state: &mut Elaboration, scores: Wire, span: &Span) -> Result<(Wire, bool)> {
        let (graph, mut places) = (&mut state.graph, self.places());
        let dims = graph.dims(scores).to_vec();
        let Some(ignored) = state.ignored else { return Ok((graph.mean_of_all(scores), false)) };
        if dims.starts_with(&places) && !graph.tensor(scores).is_image {
            places.resize(dims.len(), 1);
        } else if !dims.ends_with(&places) {
            if self.has_gaps && !state.reads_ignored {
                let message =
                    "this sums over pixels or tokens by itself, and so would count those without a label as class 0";
                let help = "give a value for each of them, or leave out those where `ignored(label)` is true";
                return Err(Diagnostic::error(Code::Loss, message).at(span).help(help));
            }
            return Ok((graph.mean_of_all(scores), false));
        }
        let (ignored, zero) = (graph.reshape(ignored, places), graph.float(0.0));
        let (kept, counts) = (graph.select(ignored, zero, scores), graph.not(ignored));
        let counts = graph.expand(counts, dims.clone());
        let [sum, count] = [kept, counts].map(|x| graph.reduce(Reduction::Sum, x, &Vec::from_iter(0..dims.len())));
        let count = graph.with_int(Binary::Maximum, count, 1);
        let mean = graph.binary(Binary::Divide, sum, count);
        Ok((graph.reshape(mean, Vec::new()), true))
    }

    /// Makes a [`ScoreNode`]'s value from the means that are not over labels, and those that are.
    fn score(&self, graph: &mut GraphBuilder, [plain, over_labels]: [Option<Wire>; 2]) -> Wire {
        let plain = plain.unwrap_or_else(|| graph.float(0.0));
        let Some(mean) = over_labels else { return plain };
        let (ignored, places) = (self.fed(graph, TargetPart::Ignored), self.places());
        let has_label = graph.not(ignored);
        let labels = graph.reduce(Reduction::Sum, has_label, &Vec::from_iter(0..places.len()));
        let labels = graph.reshape(labels, Vec::new());
        let share = graph.with_float(Binary::Divide, labels, places.iter().product::<usize>() as f64);
        let parts = [graph.binary(Binary::Multiply, mean, share), share, plain];
        let parts = parts.map(|part| graph.reshape(part, vec![1]));
        graph.concat_along(&parts, 0)
    }

    /// The target, which under mixing is that of one of the samples.
    fn target(&self, graph: &mut GraphBuilder, part: usize) -> Wire {
        self.fed(graph, if self.objective.task.has_classes() { TargetPart::Labels(part) } else { TargetPart::Values })
    }

    fn loss(&self, evaluator: &mut Evaluator, sum: &LossSum, mixes: usize) -> Result<ScoreNode> {
        let span = &sum[0].span;
        let first = evaluator.graph(span)?.graph.len();
        let (parts, mut totals) = (if self.objective.task.has_classes() { 1 + mixes } else { 1 }, [None; 2]);
        for (part, term) in (0..parts).flat_map(|part| sum.iter().enumerate().map(move |term| (part, term))) {
            let (number, LossTerm { loss, code, weight, span }) = term;
            let state = evaluator.graph(span)?;
            // Each label of a mixed sample meets the same draws.
            self.begin(state, &format!("loss.{}.{number}", self.index));
            let target = self.target(&mut state.graph, part);
            let losses = match code {
                Some(call) => {
                    let output = self.model.record.clone().unwrap_or(Value::Tensor(self.output()));
                    let code = CodeUse { call: Rc::clone(call), span: span.clone() };
                    let losses = run(evaluator, &code, [output, Value::Tensor(target)], &[])?;
                    result_of(evaluator.graph(span)?, losses, &code)?
                }
                None => self.built_in(state, loss, target, span)?,
            };
            let state = evaluator.graph(span)?;
            let ((mut mean, is_over_labels), graph) = (self.mean(state, losses, span)?, &mut state.graph);
            // The weight of a lone loss is the objective's own.
            if sum.len() > 1 {
                mean = graph.with_float(Binary::Multiply, mean, *weight);
            }
            if parts > 1 {
                let share = self.fed(graph, TargetPart::Share(part));
                mean = graph.binary(Binary::Multiply, mean, share);
            }
            let total = &mut totals[usize::from(is_over_labels)];
            *total = Some(total.map_or(mean, |total| graph.binary(Binary::Add, total, mean)));
        }
        let state = evaluator.graph(span)?;
        let total = self.score(&mut state.graph, totals);
        let score = finish(state, first, total, "loss", span)?;
        if !state.graph.can_learn_from(Wire(score.node)) {
            let error = Diagnostic::error(
                Code::Loss,
                "no gradient of this loss reaches the model, so nothing would be learned",
            );
            return Err(error.at(span).help("`argmax`, comparisons and `detach` pass no gradient on"));
        }
        Ok(score)
    }

    /// A built-in loss as one term of a sum, with the target in the form that it has when the loss stands alone.
    fn built_in(&self, state: &mut Elaboration, loss: &Loss, mut target: Wire, span: &Span) -> Result<Wire> {
        let (output, dims) = (self.output(), state.graph.dims(self.output()).to_vec());
        match (loss, dims.last()) {
            (Loss::CrossEntropy { weights: Some(_), .. }, _) => {
                let error = Diagnostic::error(
                    Code::Loss,
                    "class `weights` divide by their mean in the batch, which a sum of losses cannot",
                );
                return Err(error
                    .at(span)
                    .help("declare a `loss` that calls `cross_entropy(logits, label, weights = …)`"));
            }
            (Loss::CrossEntropy { .. }, _) => {}
            _ if self.objective.task == Task::Segment && dims[0] > 1 => {
                let one_hot = state.graph.one_hot(target, dims[0]);
                target = state.graph.move_axis(one_hot, 2, 0);
            }
            (_, Some(&width @ 2..)) if self.objective.task.has_classes() && self.objective.task != Task::Segment => {
                target = state.graph.one_hot(target, width)
            }
            _ if state.graph.tensor(target).elements() == state.graph.tensor(output).elements() => {
                target = state.graph.reshape(target, dims)
            }
            _ => {}
        }
        apply_loss(state, loss, [(output, span), (target, span)])
    }

    fn metric(&self, evaluator: &mut Evaluator, code: &CodeUse) -> Result<ScoreNode> {
        let (state, name) = (evaluator.graph(&code.span)?, code.call.function.name());
        let (first, graph) = (state.graph.len(), &mut state.graph);
        let mut tensors = [self.output(), self.target(graph, 0)];
        if self.model.network.standardizes(self.index, self.objective) {
            let [mean, std] = [TargetPart::Mean, TargetPart::Std].map(|part| self.fed(graph, part));
            for tensor in &mut tensors[usize::from(!self.objective.predicts)..] {
                let scaled = graph.binary(Binary::Multiply, *tensor, std);
                *tensor = graph.binary(Binary::Add, scaled, mean);
            }
        }
        self.begin(state, &format!("metric.{}", self.index));
        state.prediction =
            if let Some(Value::Outputs(all)) = &self.model.record { Some((tensors[0], Rc::clone(all))) } else { None };
        let scores = run(evaluator, code, tensors.map(Value::Tensor), &[])?;
        let state = evaluator.graph(&code.span)?;
        state.prediction = None;
        let scores = result_of(state, scores, code)?;
        let (mean, is_over_labels) = self.mean(state, scores, &code.span)?;
        let score = self.score(&mut state.graph, if is_over_labels { [None, Some(mean)] } else { [Some(mean), None] });
        finish(state, first, score, name, &code.span)
    }
}

fn result_of(state: &mut Elaboration, value: Value, code: &CodeUse) -> Result<Wire> {
    let message = || format!("`{}` must give a tensor, but gives {}", code.call.function.name(), value.describe());
    state.operand(&value.clone().at(&code.span)).map_err(|_| Diagnostic::error(Code::Type, message()).at(&code.span))
}

/// Closes the nodes from `first` on, which give each sample its score.
fn finish(state: &mut Elaboration, first: usize, score: Wire, name: &str, span: &Span) -> Result<ScoreNode> {
    let score = state.graph.for_each_sample(score);
    state.graph.code = Some(Located::new(name.into(), span));
    state.graph.close_code();
    state.graph.end_expression(span)?;
    Ok(ScoreNode { node: score.0, digest: state.graph.digest_from(first, score) })
}

fn update_rule(evaluator: &mut Evaluator, code: &CodeUse, dims: &[usize], weight_decay: f64) -> Result<UpdateRule> {
    let (function, span, mut graph) = (&code.call.function, &code.span, GraphBuilder::default());
    if weight_decay != 0.0 && !function.parameters().iter().any(|own| &*own.name.text == "weight_decay") {
        let message = format!("a group sets `weight_decay`, but `{}` has no such setting", function.name());
        return Err(Diagnostic::error(Code::Argument, message).at(span));
    }
    let tensors = [Fed::Parameter, Fed::Gradient]
        .map(|fed| graph.fed(fed, TensorType::new(dims.into(), Element::Float, Varies::ByStep)));
    let settings = [
        ("lr", Value::Tensor(graph.variable(StepVariable::LearningRate))),
        ("weight_decay", Value::Float(weight_decay)),
    ];
    let states = vec![DeclaredState { wire: tensors[0], start: 0.0, span: span.clone() }];
    let start = Elaboration { graph, role: CodeRole::Optimizer, states, ..Elaboration::default() };
    let (result, Elaboration { graph, states, .. }) =
        evaluator.with_graph(start, |evaluator| run(evaluator, code, tensors.map(Value::Tensor), &settings))?;
    let Value::Update(changes) = result else {
        let message = format!("`{}` must end with `update(w = …)`, but gives {}", function.name(), result.describe());
        return Err(Diagnostic::error(Code::Type, message).at(span));
    };
    let mut outputs = Vec::new();
    for (index, state) in states.iter().enumerate() {
        let Some(&(_, new)) = changes.iter().find(|&&(own, _)| own == index) else {
            let what = if index == 0 { "the parameter" } else { "this state" };
            return Err(
                Diagnostic::error(Code::Argument, format!("`update` gives {what} no new value")).at(&state.span)
            );
        };
        outputs.push(Output { head: None, node: new.0 });
    }
    let states = states[1..].iter().map(|own| (graph.dims(own.wire).to_vec(), own.start)).collect();
    Ok(UpdateRule { graph: graph.finish(outputs, Vec::new()), states })
}
