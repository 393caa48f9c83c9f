//! Elaborates a model: applies it to an input one layer at a time, and gives each layer the path of its weights.
//!
//! Layers are numbered in the order that they are applied, as in one `nn.Sequential`, and `as` opens a numbering of its
//! own. Calls, loops and branches open none, so moving lines into a model changes no path, and thus no result.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use super::value::{Call, DeferredLayer, Function, LayerUse, LayerValue, SingleLayer};
use super::{Evaluator, Scope, loop_scope};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::frontend::syntax::{ExprKind, ModelDecl, Name, Statement};
use crate::frontend::world::Insight;
use crate::spec::{Application, Assembler, Located, PerHead, Shape, Wire};

const MAX_LAYERS: usize = 100_000;
/// The most enclosing calls that a diagnostic lists, from the innermost outwards.
const CALLS_SHOWN: usize = 4;

#[derive(Default)]
struct Numbering {
    prefix: String,
    next: usize,
    /// How often each path has been given out, so that a name in a loop stays unique.
    taken: HashMap<String, usize>,
}

impl Numbering {
    fn number(&mut self) -> String {
        self.next += 1;
        format!("{}{}", self.prefix, self.next - 1)
    }

    fn name(&mut self, name: &Name) -> String {
        self.next += 1;
        let path = format!("{}{name}", self.prefix);
        let uses = self.taken.entry(path.clone()).or_default();
        *uses += 1;
        if *uses == 1 { path } else { format!("{path}-{uses}") }
    }
}

/// One output of a model: its only one, or that of a head.
pub struct NetworkOutput {
    pub head: Option<String>,
    pub shape: Shape,
    pub span: Span,
}

/// Walks a model's value and hands its layers, one at a time, to an [`Assembler`].
struct Elaborator<'a, A> {
    assembler: A,
    numbering: Numbering,
    outputs: Vec<(Rc<Name>, Wire)>,
    /// The path of the weights of each layer so far.
    weights: Vec<String>,
    /// Each `shared` value, with the part of `weights` that its first use added.
    shared: Vec<(Rc<LayerValue>, Range<usize>)>,
    /// During a later use of a `shared` value, this is the part of `weights` that is still to be reused.
    again: Option<Range<usize>>,
    frozen: bool,
    part: Option<Located<usize>>,
    layers: usize,
    classes: &'a PerHead<usize>,
    /// The span of `heads` and its outputs, once it has been applied.
    heads: Option<(Span, Vec<(NetworkOutput, Wire)>)>,
}

/// Applies a whole model to `input`. `classes` is the width that each target needs.
pub fn elaborate<A: Assembler>(
    evaluator: &mut Evaluator,
    model: &LayerUse,
    input: Shape,
    classes: &PerHead<usize>,
) -> Result<(A::Network, Vec<NetworkOutput>)> {
    let (assembler, input) = A::start(input);
    let mut elaborator = Elaborator {
        assembler,
        numbering: Numbering::default(),
        outputs: Vec::new(),
        weights: Vec::new(),
        shared: Vec::new(),
        again: None,
        frozen: false,
        part: None,
        layers: 0,
        classes,
        heads: None,
    };
    let wire = elaborator.elaborate(evaluator, model, input)?;
    let Elaborator { assembler, heads, .. } = elaborator;
    let only = || vec![(NetworkOutput { head: None, shape: assembler.shape(wire), span: model.span.clone() }, wire)];
    let outputs = heads.map_or_else(only, |(_, heads)| heads);
    let network = assembler.finish(outputs.iter().map(|(output, wire)| (output.head.clone(), *wire)).collect());
    Ok((network, outputs.into_iter().map(|(output, _)| output).collect()))
}

impl<A: Assembler> Elaborator<'_, A> {
    fn elaborate(&mut self, evaluator: &mut Evaluator, part: &LayerUse, input: Wire) -> Result<Wire> {
        let output = evaluator.nested(&part.span, |evaluator| self.apply(evaluator, part, input))?;
        self.observe(evaluator, part, input, output);
        Ok(output)
    }

    fn observe(&self, evaluator: &Evaluator, part: &LayerUse, input: Wire, output: Wire) {
        // A model with heads has no single output shape to report.
        if self.heads.is_none() {
            let [input, output] = [input, output].map(|wire| self.assembler.shape(wire));
            evaluator.world.observe(Insight::Shape { layer: &part.span, input, output });
        }
    }

    fn apply(&mut self, evaluator: &mut Evaluator, part: &LayerUse, input: Wire) -> Result<Wire> {
        match &*part.layer {
            LayerValue::Single(single) => {
                let path = self.numbering.number();
                self.single(evaluator, single, path, input)
            }
            LayerValue::Heads(heads) => self.heads(evaluator, heads, &part.span, input).map(|()| input),
            LayerValue::Shared(_) | LayerValue::Frozen(_) | LayerValue::On(..) | LayerValue::Deferred(_) => {
                self.wrapped(evaluator, part, input, None)
            }
            LayerValue::Sequence(parts) => {
                parts.iter().try_fold(input, |wire, part| self.elaborate(evaluator, part, wire))
            }
            LayerValue::Repeat(times, part) => {
                (0..*times).try_fold(input, |wire, _| self.elaborate(evaluator, part, wire))
            }
            LayerValue::Join(join, parts) => {
                let branch = |part: &LayerUse| Ok((self.elaborate(evaluator, part, input)?, part.span.clone()));
                let branches = parts.iter().map(branch).collect::<Result<Vec<_>>>()?;
                self.count_layer(&part.span)?;
                self.assembler.join(*join, &branches)
            }
            LayerValue::Scaled(factor, part) => {
                let wire = self.elaborate(evaluator, part, input)?;
                self.count_layer(&part.span)?;
                self.assembler.scale(*factor, wire, &part.span)
            }
            LayerValue::Named(name, part) => self.named(evaluator, name, part, input),
            LayerValue::Output(_) if self.heads.is_some() => self.count_layer(&part.span).map(|()| input),
            LayerValue::Output(name) => match self.outputs.iter().rfind(|(known, _)| Rc::ptr_eq(known, name)) {
                Some(&(_, wire)) => Ok(wire),
                None => Err(Diagnostic::error(Code::UnknownName, format!("`{name}` has no output yet"))
                    .at(&part.span)
                    .label(&name.span, "this is not applied before it")),
            },
            LayerValue::Model(call, span) => self.model(evaluator, call, span, input),
            LayerValue::Loop(each, items, scope) => items.iter().try_fold(input, |wire, item| {
                evaluator.spend(1, &item.span)?;
                self.block(evaluator, &each.body, loop_scope(&each.pattern, item, scope)?, wire)
            }),
        }
    }

    fn heads(&mut self, evaluator: &mut Evaluator, heads: &[(Name, LayerUse)], span: &Span, input: Wire) -> Result<()> {
        self.count_layer(span)?;
        let (names, targets) = (|| heads.iter().map(|(name, _)| &*name.text), self.classes.names());
        if let Some((name, part)) = heads.iter().find(|(name, _)| self.classes.get(Some(&name.text)).is_none()) {
            return Err(Diagnostic::error(Code::Heads, format!("the data has no target for the head `{name}`"))
                .at(&part.span)
                .help(format!("its targets are {}", targets.join(", ")))
                .suggest(&name.text, targets.into_iter().filter(|target| !names().any(|name| name == *target))));
        }
        let is_taken = |name: &Name| self.numbering.taken.contains_key(&format!("{}{name}", self.numbering.prefix));
        if let Some((name, part)) = heads.iter().find(|(name, _)| is_taken(name)) {
            let message = format!("`as` has given the name of the head `{name}` to an earlier layer");
            let error = Diagnostic::error(Code::Duplicate, message);
            return Err(error.at(&part.span).help("both would name their weights so; rename one"));
        }
        let (outer, mut outputs) = (evaluator.classes, Vec::new());
        for (name, part) in heads {
            evaluator.classes = self.classes.get(Some(&name.text)).copied();
            let wire = self.named(evaluator, &Rc::new(name.clone()), part, input)?;
            if let Some((inner, _)) = &self.heads {
                return Err(Diagnostic::error(Code::Heads, "a head cannot have heads of its own").at(inner));
            }
            let shape = self.assembler.shape(wire);
            outputs.push((NetworkOutput { head: Some(name.to_string()), shape, span: part.span.clone() }, wire));
        }
        (evaluator.classes, self.heads) = (outer, Some((span.clone(), outputs)));
        Ok(())
    }

    fn single(&mut self, evaluator: &mut Evaluator, single: &SingleLayer, path: String, input: Wire) -> Result<Wire> {
        let SingleLayer { layer, name, span, tie } = single;
        self.count_layer(span)?;
        let tie = match tie {
            Some(tie) => Some((self.elaborate(evaluator, tie, input)?, tie.span.clone())),
            None => None,
        };
        let shares = match &mut self.again {
            Some(again) => Some(self.weights[again.next().ok_or_else(|| uneven(span))?].clone()),
            None => None,
        };
        self.weights.push(shares.clone().unwrap_or_else(|| path.clone()));
        self.assembler.apply(layer, Application { name, span, path, shares, tie, frozen: self.frozen }, input)
    }

    /// Looks through `shared`, `frozen` and `on`, which change no path. With a `path`, a single layer takes it as its own
    /// (`head.weight`), and anything else numbers its layers under it.
    fn wrapped(
        &mut self,
        evaluator: &mut Evaluator,
        part: &LayerUse,
        input: Wire,
        path: Option<String>,
    ) -> Result<Wire> {
        evaluator.nested(&part.span, |evaluator| match (&*part.layer, path) {
            (LayerValue::Frozen(inner), path) => {
                let outer = std::mem::replace(&mut self.frozen, true);
                let output = self.wrapped(evaluator, inner, input, path);
                self.frozen = outer;
                output
            }
            (LayerValue::On(number, inner), path) => {
                let outer = self.part.replace(number.clone());
                self.assembler.set_part(self.part.clone());
                let output = self.wrapped(evaluator, inner, input, path);
                self.assembler.set_part(outer.clone());
                self.part = outer;
                output
            }
            (LayerValue::Shared(inner), path) => {
                let (start, outermost) = (self.weights.len(), self.again.is_none());
                let first_use =
                    self.shared.iter().find(|(known, _)| Rc::ptr_eq(known, &part.layer)).map(|(_, used)| used.clone());
                self.again = self.again.take().or(first_use.clone());
                let output = self.wrapped(evaluator, inner, input, path)?;
                if first_use.is_none() {
                    self.shared.push((Rc::clone(&part.layer), start..self.weights.len()));
                }
                match self.again.take_if(|_| outermost) {
                    Some(left) if !left.is_empty() => Err(uneven(&part.span)),
                    _ => Ok(output),
                }
            }
            (LayerValue::Deferred(DeferredLayer { error, .. }), _) if evaluator.classes.is_none() => Err(error.clone()),
            // A layer that was deferred because the targets are named gets the path that it would have had at once. One
            // that a grid deferred is numbered under its name, and stored trials depend on that.
            (LayerValue::Deferred(DeferredLayer { call, scope, channels, .. }), path)
                if path.is_none() || self.classes.get(None).is_none() =>
            {
                evaluator.channels = *channels;
                let part = evaluator.layer(call, &mut scope.clone(), "this")?;
                self.wrapped(evaluator, &part, input, path)
            }
            (LayerValue::Single(single), Some(path)) => self
                .single(evaluator, single, path, input)
                .inspect(|&output| self.observe(evaluator, part, input, output)),
            (_, Some(path)) => {
                let inner = Numbering { prefix: format!("{path}."), ..Numbering::default() };
                let outer = std::mem::replace(&mut self.numbering, inner);
                let output = self.elaborate(evaluator, part, input);
                self.numbering = outer;
                output
            }
            (_, None) => self.elaborate(evaluator, part, input),
        })
    }

    /// Counts one more layer, and refuses it after `heads` or beyond the limit.
    fn count_layer(&mut self, span: &Span) -> Result<()> {
        if let Some((heads, _)) = &self.heads {
            let error = Diagnostic::error(Code::Heads, "nothing can follow `heads`").at(span);
            return Err(error.label(heads, "the model ends here").help("move it into a head, or before them"));
        }
        self.layers += 1;
        if self.layers > MAX_LAYERS {
            return Err(Diagnostic::error(Code::Limit, format!("the model has more than {MAX_LAYERS} layers")).at(span));
        }
        Ok(())
    }

    fn named(&mut self, evaluator: &mut Evaluator, name: &Rc<Name>, part: &LayerUse, input: Wire) -> Result<Wire> {
        let path = self.numbering.name(name);
        let output = self.wrapped(evaluator, part, input, Some(path))?;
        self.outputs.push((Rc::clone(name), output));
        Ok(output)
    }

    fn model(&mut self, evaluator: &mut Evaluator, call: &Call, span: &Span, input: Wire) -> Result<Wire> {
        let Function::Model(model, _) = &call.function else { unreachable!("a built-in makes its layer at once") };
        evaluator.channels = Some(self.assembler.shape(input).channels());
        let output = evaluator.bind_parameters(call).and_then(|scope| self.block(evaluator, &model.body, scope, input));
        output.map_err(|error| within(error, model, span))
    }

    fn block(&mut self, evaluator: &mut Evaluator, lines: &[Statement], mut scope: Scope, input: Wire) -> Result<Wire> {
        let mut wire = input;
        for line in lines {
            let channels = self.assembler.shape(wire).channels();
            evaluator.channels = Some(channels);
            match line {
                Statement::Let(binding) => {
                    let term = evaluator.eval(&binding.value, &mut scope)?;
                    scope = scope.with(&binding.name, term);
                }
                Statement::Layer(expr) => {
                    let reads = evaluator.reads_of_channels;
                    let part = evaluator.layer(expr, &mut scope, "a line of a model");
                    let may_mislead = reads != evaluator.reads_of_channels && matches!(*expr.kind, ExprKind::Chain(..));
                    let note = || format!("`channels` is {channels} all along this line: the width that comes into it");
                    let output = part.and_then(|part| self.elaborate(evaluator, &part, wire));
                    wire = output.map_err(|error| if may_mislead { error.note(note()) } else { error })?;
                }
            }
        }
        Ok(wire)
    }
}

/// Notes on an error inside `model` that the model was called at `call`.
pub fn within(error: Diagnostic, model: &ModelDecl, call: &Span) -> Diagnostic {
    let error = error.blame(call);
    if error.notes.len() < CALLS_SHOWN { error.note(format!("in `{}`, used at {call}", model.name)) } else { error }
}

fn uneven(span: &Span) -> Diagnostic {
    Diagnostic::error(Code::Mismatch, "this use of a shared value has other layers than its first use").at(span)
}
