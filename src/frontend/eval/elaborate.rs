//! Elaborates a model: applies it to an input one layer at a time.

use std::rc::Rc;

use super::elaboration::{CodeRole, EarlierModels, Elaboration, NetworkOutput, Numbering, uneven};
use super::value::{Call, DeferredLayer, Function, LayerUse, LayerValue, SingleLayer, Value};
use super::{Evaluator, Scope, loop_scope};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::frontend::syntax::{DeclKind, ExprKind, ModelDecl, Name, Statement};
use crate::frontend::world::Insight;
use crate::ir::model::{AdapterPlan, Fed, Graph, GraphBuilder, Output, TensorType, Wire};
use crate::spec::{Layer, Located, NamedInput, PerHead, Shape};

/// The most enclosing calls that a diagnostic lists, from the innermost outwards.
const CALLS_SHOWN: usize = 4;

/// What a model gets of a sample.
#[derive(Clone, Copy, Debug)]
pub struct ModelInput<'a> {
    pub shape: Shape,
    /// The id that fills up a text.
    pub padding: Option<u32>,
    /// With `views`, it gets a list of this many.
    pub views: Option<usize>,
    /// If there are any, it gets the parts of a sample by these names.
    pub named: &'a [NamedInput],
}

/// A model that has been applied to an input.
pub struct Elaborated {
    pub graph: Graph,
    pub outputs: Vec<NetworkOutput>,
    /// What its loss gets, if the model ends with `outputs`.
    pub record: Option<Value>,
}

impl Evaluator<'_> {
    /// Applies a whole model to `input`. `classes` is the width that each target needs.
    pub fn elaborate_model(
        &mut self,
        model: &LayerUse,
        input: ModelInput,
        classes: &PerHead<usize>,
        earlier: Rc<EarlierModels>,
        adapters: Option<AdapterPlan>,
    ) -> Result<Elaborated> {
        let (mut graph, first) = GraphBuilder::start(input.shape, input.padding);
        graph.adapters = adapters;
        let views = input.views.map(|count| {
            let view =
                |view| if view == 0 { first } else { graph.fed(Fed::View(view), TensorType::of_sample(input.shape)) };
            Value::List((0..count).map(view).map(|view| Value::Tensor(view).at(&model.span)).collect())
        });
        let record = (!input.named.is_empty()).then(|| {
            let wires = graph.split_inputs(first, input.named);
            let named = input.named.iter().zip(wires);
            Value::Inputs(
                named.map(|(input, wire)| (input.name.clone(), Value::Tensor(wire).at(&model.span))).collect(),
            )
        });
        let start = Elaboration { graph, classes: Some(classes.clone()), earlier, ..Elaboration::default() };
        let (end, mut state) =
            self.with_graph(start, |this| this.elaborate(model, views.or(record).unwrap_or(Value::Tensor(first))))?;
        state.graph.check_padding_is_masked()?;
        let (record, mut named) = match &end {
            Value::Outputs(all) => (
                Some(end.clone()),
                Vec::from_iter(all.iter().filter_map(|(name, term)| Some((name.clone(), term.value.wire()?)))),
            ),
            _ => (None, Vec::new()),
        };
        let outputs = match state.heads.take() {
            Some((_, heads)) => heads,
            None => {
                let wire = named.first().map_or_else(|| tensor_for(&end, &model.span), |(_, first)| Ok(*first))?;
                vec![as_output(&mut state.graph, None, wire, &model.span)?]
            }
        };
        named.extend(state.named);
        let heads = outputs.iter().map(|output| Output { head: output.head.clone(), node: output.node }).collect();
        Ok(Elaborated { graph: state.graph.finish(heads, named), outputs, record })
    }

    /// Applies a layer to a tensor, or to the list of a sample's views.
    pub fn elaborate(&mut self, part: &LayerUse, input: Value) -> Result<Value> {
        let before = input.wire();
        let output = self.nested(&part.span, |this| this.apply(part, input))?;
        self.observe(part, before, &output);
        Ok(output)
    }

    fn observe(&self, part: &LayerUse, input: Option<Wire>, output: &Value) {
        // A model with heads has no single output shape to report.
        if let (Some(Elaboration { heads: None, graph, .. }), Some(input), Some(output)) =
            (self.elaboration.as_deref(), input, output.wire())
        {
            self.world.observe(Insight::Shape {
                layer: &part.span,
                input: graph.dims(input),
                output: graph.dims(output),
            });
        }
    }

    fn apply(&mut self, part: &LayerUse, input: Value) -> Result<Value> {
        let state = self.graph(&part.span)?;
        match &*part.layer {
            LayerValue::Single(single) => {
                let path = state.numbering.number();
                self.single(single, path, input)
            }
            LayerValue::Trained(experiment) => self.trained(experiment, &input),
            LayerValue::Published(layer) => self.published(layer, input),
            LayerValue::Heads(heads) => self.heads(heads, &part.span, &input).map(|()| input),
            LayerValue::Shared(_) | LayerValue::Frozen(_) | LayerValue::On(..) | LayerValue::Deferred(_) => {
                self.wrapped(part, input, None)
            }
            LayerValue::Sequence(parts) => parts.iter().try_fold(input, |flow, part| self.elaborate(part, flow)),
            LayerValue::Repeat(times, part) => (0..*times).try_fold(input, |flow, _| self.elaborate(part, flow)),
            LayerValue::Join(join, parts) => {
                let branch = |part: &LayerUse| {
                    Ok((tensor_for(&self.elaborate(part, input.clone())?, &part.span)?, part.span.clone()))
                };
                let branches = parts.iter().map(branch).collect::<Result<Vec<_>>>()?;
                self.tuned(&part.span, |state| state.graph.join(*join, &branches))
            }
            LayerValue::Scaled(factor, part) => {
                let wire = tensor_for(&self.elaborate(part, input)?, &part.span)?;
                self.tuned(&part.span, |state| state.graph.scale(*factor, wire, &part.span))
            }
            LayerValue::Named(name, part) => self.named(name, part, input),
            LayerValue::Output(_) if state.heads.is_some() => state.count_layer(&part.span).map(|()| input),
            LayerValue::Output(name) => match state.outputs.iter().rfind(|(known, _)| Rc::ptr_eq(known, name)) {
                Some((_, output)) => Ok(output.clone()),
                None => Err(Diagnostic::error(Code::UnknownName, format!("`{name}` has no output yet"))
                    .at(&part.span)
                    .label(&name.span, "this is not applied before it")),
            },
            LayerValue::Model(call, span) => self.model(call, span, input),
            LayerValue::Loop(each, items, scope) => items.iter().try_fold(input, |flow, item| {
                self.spend(1, &item.span)?;
                self.block(&each.body, loop_scope(&each.pattern, item, scope)?, flow)
            }),
        }
    }

    /// Adds a built-in layer or a join, and refuses it where the code may have no such thing.
    fn tuned(&mut self, span: &Span, add: impl FnOnce(&mut Elaboration) -> Result<Wire>) -> Result<Value> {
        let state = self.graph(span)?;
        let (nodes, parameters) = (state.graph.len(), state.graph.parameter_count());
        state.count_layer(span)?;
        let output = add(state)?;
        if state.graph.parameter_count() > parameters {
            state.allow("a layer with weights", &[CodeRole::Model], span)?;
        } else if state.graph.reads_samples_from(nodes) {
            state.allow("this layer", &[CodeRole::Model, CodeRole::Score], span)?;
        }
        Ok(Value::Tensor(output))
    }

    fn trained(&mut self, experiment: &Located<String>, input: &Value) -> Result<Value> {
        let Located { value: name, span } = experiment;
        let (wire, state) = (tensor_for(input, span)?, self.graph(span)?);
        state.allow("`trained`", &[CodeRole::Model], span)?;
        state.count_layer(span)?;
        let Some(model) = state.earlier.get(name).cloned() else {
            let error = Diagnostic::error(Code::UnknownName, format!("no experiment `{name}` comes before this one"));
            return Err(error.at(span).suggest(name, state.earlier.keys().map(String::as_str)));
        };
        let (model, path) = (model.map_err(|error| error.at(span))?, state.numbering.number());
        state.graph.trained(experiment, &model, path, wire).map(Value::Tensor)
    }

    fn heads(&mut self, heads: &[(Name, LayerUse)], span: &Span, input: &Value) -> Result<()> {
        let state = self.graph(span)?;
        state.count_layer(span)?;
        state.allow("`heads`", &[CodeRole::Model], span)?;
        let classes = state.classes.clone().expect("a model has its targets");
        let (names, targets) = (|| heads.iter().map(|(name, _)| &*name.text), classes.names());
        if let Some((name, part)) = heads.iter().find(|(name, _)| classes.get(Some(&name.text)).is_none()) {
            return Err(Diagnostic::error(Code::Heads, format!("the data has no target for the head `{name}`"))
                .at(&part.span)
                .help(format!("its targets are {}", targets.join(", ")))
                .suggest(&name.text, targets.into_iter().filter(|target| !names().any(|name| name == *target))));
        }
        let is_taken = |name: &Name| state.numbering.taken.contains_key(&format!("{}{name}", state.numbering.prefix));
        if let Some((name, part)) = heads.iter().find(|(name, _)| is_taken(name)) {
            let message = format!("`as` has given the name of the head `{name}` to an earlier layer");
            let error = Diagnostic::error(Code::Duplicate, message);
            return Err(error.at(&part.span).help("both would name their weights so; rename one"));
        }
        let (outer, mut outputs) = (self.classes, Vec::new());
        for (name, part) in heads {
            self.classes = classes.get(Some(&name.text)).copied();
            let wire = tensor_for(&self.named(&Rc::new(name.clone()), part, input.clone())?, &part.span)?;
            let state = self.graph(span)?;
            if let Some((inner, _)) = &state.heads {
                return Err(Diagnostic::error(Code::Heads, "a head cannot have heads of its own").at(inner));
            }
            outputs.push(as_output(&mut state.graph, Some(name.to_string()), wire, &part.span)?);
        }
        self.classes = outer;
        self.graph(span)?.heads = Some((span.clone(), outputs));
        Ok(())
    }

    fn single(&mut self, single: &SingleLayer, path: String, input: Value) -> Result<Value> {
        let SingleLayer { layer, name, span, tie } = single;
        if *layer == Layer::Identity && input.wire().is_none() {
            return Ok(input);
        }
        let wire = tensor_for(&input, span)?;
        let tie = match tie {
            Some(tie) => Some((tensor_for(&self.elaborate(tie, input)?, &tie.span)?, tie.span.clone())),
            None => None,
        };
        self.tuned(span, |state| {
            let mut at = state.application(name, span, path)?;
            at.tie = tie;
            state.graph.apply(layer, at, wire)
        })
    }

    /// Runs `work` with a part of the state changed, and then changes that back.
    fn with_changed<T>(
        &mut self,
        span: &Span,
        (place, value): (fn(&mut Elaboration) -> &mut T, T),
        work: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Value> {
        let outer = std::mem::replace(place(self.graph(span)?), value);
        let output = work(self);
        *place(self.graph(span)?) = outer;
        output
    }

    /// Looks through `shared`, `frozen` and `on`, which change no path. With a `path`, a single layer takes it as its own
    /// (`head.weight`), and anything else numbers its layers under it.
    fn wrapped(&mut self, part: &LayerUse, input: Value, path: Option<String>) -> Result<Value> {
        let span = &part.span;
        let has_named_targets = self.graph(span)?.classes.as_ref().is_some_and(|all| all.get(None).is_none());
        self.nested(span, |this| match (&*part.layer, path) {
            (LayerValue::Frozen(inner), path) => {
                this.with_changed(span, (|state| &mut state.frozen, true), |this| this.wrapped(inner, input, path))
            }
            (LayerValue::On(number, inner), path) => {
                this.graph(span)?.graph.close_code();
                this.with_changed(span, (|state| &mut state.graph.part, Some(number.clone())), |this| {
                    this.wrapped(inner, input, path)
                })
            }
            (LayerValue::Shared(inner), path) => {
                let state = this.graph(span)?;
                let (start, outermost) = (state.weights.len(), state.again.is_none());
                let first_use =
                    state.shared.iter().find(|(known, _)| Rc::ptr_eq(known, &part.layer)).map(|(_, used)| used.clone());
                state.again = state.again.take().or(first_use.clone());
                let (output, state) = (this.wrapped(inner, input, path)?, this.graph(span)?);
                if first_use.is_none() {
                    state.shared.push((Rc::clone(&part.layer), start..state.weights.len()));
                }
                match state.again.take_if(|_| outermost) {
                    Some(left) if !left.is_empty() => Err(uneven(span)),
                    _ => Ok(output),
                }
            }
            (LayerValue::Deferred(DeferredLayer { error, .. }), _) if this.classes.is_none() => Err(error.clone()),
            // A layer that was deferred because the targets are named gets the path that it would have had at once. One
            // that a grid deferred is numbered under its name, and stored trials depend on that.
            (LayerValue::Deferred(DeferredLayer { call, scope, channels, .. }), path)
                if path.is_none() || has_named_targets =>
            {
                this.channels = *channels;
                let part = this.layer(call, &mut scope.clone(), "this")?;
                this.wrapped(&part, input, path)
            }
            (LayerValue::Single(single), Some(path)) => {
                let before = input.wire();
                this.single(single, path, input).inspect(|output| this.observe(part, before, output))
            }
            (_, Some(path)) => {
                this.with_changed(span, (|state| &mut state.numbering, Numbering::under(&path)), |this| {
                    this.elaborate(part, input)
                })
            }
            (_, None) => this.elaborate(part, input),
        })
    }

    fn named(&mut self, name: &Rc<Name>, part: &LayerUse, input: Value) -> Result<Value> {
        let path = self.graph(&part.span)?.numbering.name(name);
        let (output, state) = (self.wrapped(part, input, Some(path.clone()))?, self.graph(&part.span)?);
        state.named.extend(output.wire().map(|wire| (path, wire)));
        state.outputs.push((Rc::clone(name), output.clone()));
        Ok(output)
    }

    fn model(&mut self, call: &Call, span: &Span, input: Value) -> Result<Value> {
        match &call.function {
            Function::Model(model, _) if model.kind == DeclKind::Model => {
                self.channels = self.graph(span)?.channels(&input);
                let output = self.bind_parameters(call).and_then(|scope| self.block(&model.body, scope, input));
                output.map_err(|error| within(error, model, span))
            }
            _ if matches!(input, Value::Outputs(_)) => tensor_for(&input, span).map(Value::Tensor),
            function => {
                self.graph(span)?.count_layer(span)?;
                let arguments = [Some(input.at(span))].into_iter().chain(call.arguments[1..].iter().cloned()).collect();
                let output = self.call(function.clone(), arguments, span)?;
                match output.value {
                    Value::Tensor(_) | Value::Outputs(_) | Value::Inputs(_) | Value::List(_) => Ok(output.value),
                    other => {
                        let message =
                            format!("`{}` must give a tensor, but gives {}", function.name(), other.describe());
                        Err(Diagnostic::error(Code::Type, message).at(span))
                    }
                }
            }
        }
    }

    fn block(&mut self, lines: &[Statement], mut scope: Scope, mut flow: Value) -> Result<Value> {
        for line in lines {
            let channels = self.elaboration.as_ref().and_then(|state| state.channels(&flow));
            self.channels = channels;
            match line {
                Statement::Let(binding) => scope = self.bind_let(binding, scope)?,
                Statement::Layer(expr) => {
                    let reads = self.reads_of_channels;
                    let part = self.layer(expr, &mut scope, "a line of a model");
                    let may_mislead = reads != self.reads_of_channels && matches!(*expr.kind, ExprKind::Chain(..));
                    let note = channels.filter(|_| may_mislead).map(|channels| {
                        format!("`channels` is {channels} all along this line: the width that comes into it")
                    });
                    let output = part.and_then(|part| self.elaborate(&part, flow));
                    flow = output.map_err(|error| note.into_iter().fold(error, Diagnostic::note))?;
                }
            }
        }
        Ok(flow)
    }
}

fn as_output(graph: &mut GraphBuilder, head: Option<String>, wire: Wire, span: &Span) -> Result<NetworkOutput> {
    if graph.tensor(wire).spans_the_batch() {
        let error =
            Diagnostic::error(Code::Output, "a prediction is of one sample, but this goes over the whole batch");
        return Err(error.label(span, graph.tensor(wire).to_string()).help("call `whole_batch` in the loss"));
    }
    let wire = graph.for_each_sample(wire);
    Ok(NetworkOutput { head, node: wire.0, shape: graph.shape(wire), span: span.clone() })
}

/// Reads what has come to the layer at `span`, which can take nothing but one tensor.
fn tensor_for(flow: &Value, span: &Span) -> Result<Wire> {
    let (message, help) = match flow {
        &Value::Tensor(wire) => return Ok(wire),
        Value::Outputs(_) => ("nothing can follow `outputs`", "it ends a model that has no heads"),
        Value::Inputs(all) => {
            let error = Diagnostic::error(Code::LayerInput, "one tensor is needed here, but several inputs come in");
            return Err(error
                .at(span)
                .help(format!("a `layer net(x) {{ … }}` reads each by its name, as in `x.{}`", all[0].0)));
        }
        _ => (
            "one tensor is needed here, but a list comes in",
            "a `layer` can take it apart: `[view -> encoder for view in views]`",
        ),
    };
    Err(Diagnostic::error(Code::LayerInput, message).at(span).help(help))
}

/// Notes on an error inside `model` that the model was called at `call`.
pub fn within(error: Diagnostic, model: &ModelDecl, call: &Span) -> Diagnostic {
    let error = error.blame(call);
    if error.notes.len() < CALLS_SHOWN { error.note(format!("in `{}`, used at {call}", model.name)) } else { error }
}
