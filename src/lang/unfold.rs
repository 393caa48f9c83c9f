//! Applies a recipe to an input, one layer at a time, and gives each layer its path.
//!
//! Layers are numbered in the order that they are applied, as in one `nn.Sequential`, and `as` opens a numbering of its
//! own. Calls, loops and branches open none, so moving lines into a model changes no path, and thus no result.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use super::Insight;
use super::eval::{Evaluator, loop_scope};
use super::layers::{Later, Part, Recipe, Single};
use super::networks::Output;
use super::scope::Scope;
use super::value::{Call, Function};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Application, Assembler, Located, PerHead, Wire};
use crate::syntax::{ExprKind, Line, Model, Name};

const MAX_LAYERS: usize = 100_000;
/// Calls that a diagnostic lists, from the innermost outwards.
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

pub struct Unfolder<'a, A> {
    assembler: &'a mut A,
    numbering: Numbering,
    outputs: Vec<(Rc<Name>, Wire)>,
    /// For each layer so far, the path of its weights.
    weights: Vec<String>,
    /// Each shared recipe, with the part of `weights` from its first use.
    shared: Vec<(Rc<Recipe>, Range<usize>)>,
    /// In a later use of a shared recipe: the part of `weights` that is still to be used again.
    again: Option<Range<usize>>,
    frozen: bool,
    part: Option<Located<usize>>,
    layers: usize,
    classes: &'a PerHead<usize>,
    /// Where `heads` stands and what it gave, once it has been applied.
    heads: Option<(Span, Vec<(Output, Wire)>)>,
}

impl<'a, A: Assembler> Unfolder<'a, A> {
    pub fn new(assembler: &'a mut A, classes: &'a PerHead<usize>) -> Self {
        Self {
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
        }
    }

    /// Applies a whole model.
    pub fn outputs(mut self, evaluator: &mut Evaluator, model: &Part, input: Wire) -> Result<Vec<(Output, Wire)>> {
        let wire = self.unfold(evaluator, model, input)?;
        let only = || vec![(Output { head: None, shape: self.assembler.shape(wire), span: model.span.clone() }, wire)];
        Ok(self.heads.take().map_or_else(only, |(_, heads)| heads))
    }

    fn unfold(&mut self, evaluator: &mut Evaluator, part: &Part, input: Wire) -> Result<Wire> {
        let output = evaluator.nested(&part.span, |evaluator| self.recipe(evaluator, part, input))?;
        self.observe(evaluator, part, input, output);
        Ok(output)
    }

    fn observe(&self, evaluator: &Evaluator, part: &Part, input: Wire, output: Wire) {
        // Heads have no one output.
        if self.heads.is_none() {
            let [input, output] = [input, output].map(|wire| self.assembler.shape(wire));
            evaluator.world.observe(Insight::Shape { layer: &part.span, input, output });
        }
    }

    fn recipe(&mut self, evaluator: &mut Evaluator, part: &Part, input: Wire) -> Result<Wire> {
        match &*part.recipe {
            Recipe::Single(single) => {
                let path = self.numbering.number();
                self.single(evaluator, single, path, input)
            }
            Recipe::Heads(heads) => self.heads(evaluator, heads, &part.span, input).map(|()| input),
            Recipe::Shared(_) | Recipe::Frozen(_) | Recipe::On(..) | Recipe::Later(_) => {
                self.wrapped(evaluator, part, input, None)
            }
            Recipe::Sequence(parts) => parts.iter().try_fold(input, |wire, part| self.unfold(evaluator, part, wire)),
            Recipe::Repeat(times, part) => (0..*times).try_fold(input, |wire, _| self.unfold(evaluator, part, wire)),
            Recipe::Join(join, parts) => {
                let branch = |part: &Part| Ok((self.unfold(evaluator, part, input)?, part.span.clone()));
                let branches = parts.iter().map(branch).collect::<Result<Vec<_>>>()?;
                self.count(&part.span)?;
                self.assembler.join(*join, &branches)
            }
            Recipe::Scaled(factor, part) => {
                let wire = self.unfold(evaluator, part, input)?;
                self.count(&part.span)?;
                self.assembler.scale(*factor, wire, &part.span)
            }
            Recipe::Named(name, part) => self.named(evaluator, name, part, input),
            Recipe::Output(_) if self.heads.is_some() => self.count(&part.span).map(|()| input),
            Recipe::Output(name) => match self.outputs.iter().rfind(|(known, _)| Rc::ptr_eq(known, name)) {
                Some(&(_, wire)) => Ok(wire),
                None => Err(Diagnostic::error(Code::UnknownName, format!("`{name}` has no output yet"))
                    .at(&part.span)
                    .label(&name.span, "this is not applied before it")),
            },
            Recipe::Model(call, span) => self.model(evaluator, call, span, input),
            Recipe::Loop { each, items, scope } => items.iter().try_fold(input, |wire, item| {
                evaluator.spend(1, &item.span)?;
                self.block(evaluator, &each.body, loop_scope(&each.pattern, item, scope)?, wire)
            }),
        }
    }

    fn heads(&mut self, evaluator: &mut Evaluator, heads: &[(Name, Part)], span: &Span, input: Wire) -> Result<()> {
        self.count(span)?;
        let (names, targets) = (|| heads.iter().map(|(name, _)| &*name.text), self.classes.names());
        if let Some((name, part)) = heads.iter().find(|(name, _)| self.classes.get(Some(&name.text)).is_none()) {
            return Err(Diagnostic::error(Code::Heads, format!("the data has no target for the head `{name}`"))
                .at(&part.span)
                .help(format!("its targets are {}", targets.join(", ")))
                .suggest(&name.text, targets.into_iter().filter(|target| !names().any(|name| name == *target))));
        }
        if let Some((name, part)) = heads
            .iter()
            .find(|(name, _)| self.numbering.taken.contains_key(&format!("{}{name}", self.numbering.prefix)))
        {
            let error = Diagnostic::error(
                Code::Duplicate,
                format!("`as` has given the name of the head `{name}` to an earlier layer"),
            );
            return Err(error.at(&part.span).help("both would name their weights so; rename one"));
        }
        let (outer, mut outputs) = (evaluator.classes, Vec::new());
        for (name, part) in heads {
            evaluator.classes = self.classes.get(Some(&name.text)).copied();
            let wire = self.named(evaluator, &Rc::new(name.clone()), part, input)?;
            if let Some((inner, _)) = &self.heads {
                return Err(Diagnostic::error(Code::Heads, "a head cannot have heads of its own").at(inner));
            }
            outputs.push((
                Output { head: Some(name.to_string()), shape: self.assembler.shape(wire), span: part.span.clone() },
                wire,
            ));
        }
        (evaluator.classes, self.heads) = (outer, Some((span.clone(), outputs)));
        Ok(())
    }

    fn single(&mut self, evaluator: &mut Evaluator, single: &Single, path: String, input: Wire) -> Result<Wire> {
        let Single { layer, name, span, tie } = single;
        self.count(span)?;
        let tie = tie
            .as_ref()
            .map(|tie| Ok::<_, Diagnostic>((self.unfold(evaluator, tie, input)?, tie.span.clone())))
            .transpose()?;
        let shares = self
            .again
            .as_mut()
            .map(|again| again.next().map(|earlier| self.weights[earlier].clone()).ok_or_else(|| uneven(span)));
        let shares = shares.transpose()?;
        self.weights.push(shares.clone().unwrap_or_else(|| path.clone()));
        self.assembler.apply(layer, Application { name, span, path, shares, tie, frozen: self.frozen }, input)
    }

    /// Looks through `shared`, `frozen` and `on`, which change no path. With a `path`, a single layer takes it as its own
    /// (`head.weight`), and anything else numbers its layers under it.
    fn wrapped(&mut self, evaluator: &mut Evaluator, part: &Part, input: Wire, path: Option<String>) -> Result<Wire> {
        evaluator.nested(&part.span, |evaluator| match (&*part.recipe, path) {
            (Recipe::Frozen(inner), path) => {
                let outer = std::mem::replace(&mut self.frozen, true);
                let output = self.wrapped(evaluator, inner, input, path);
                self.frozen = outer;
                output
            }
            (Recipe::On(number, inner), path) => {
                let outer = self.part.replace(number.clone());
                self.assembler.mark(self.part.clone());
                let output = self.wrapped(evaluator, inner, input, path);
                self.assembler.mark(outer.clone());
                self.part = outer;
                output
            }
            (Recipe::Shared(inner), path) => {
                let (start, outermost) = (self.weights.len(), self.again.is_none());
                let first_use =
                    self.shared.iter().find(|(known, _)| Rc::ptr_eq(known, &part.recipe)).map(|(_, used)| used.clone());
                self.again = self.again.take().or(first_use.clone());
                let output = self.wrapped(evaluator, inner, input, path)?;
                if first_use.is_none() {
                    self.shared.push((Rc::clone(&part.recipe), start..self.weights.len()));
                }
                match self.again.take_if(|_| outermost) {
                    Some(left) if !left.is_empty() => Err(uneven(&part.span)),
                    _ => Ok(output),
                }
            }
            (Recipe::Later(Later { fault, .. }), _) if evaluator.classes.is_none() => Err(fault.clone()),
            // What named targets put off is named as it would have been at once. What a grid put off is numbered under
            // its name, and stored trials depend on that.
            (Recipe::Later(Later { call, scope, channels, .. }), path)
                if path.is_none() || self.classes.get(None).is_none() =>
            {
                evaluator.channels = *channels;
                let part = evaluator.layer(call, &mut scope.clone(), "this")?;
                self.wrapped(evaluator, &part, input, path)
            }
            (Recipe::Single(single), Some(path)) => self
                .single(evaluator, single, path, input)
                .inspect(|&output| self.observe(evaluator, part, input, output)),
            (_, Some(path)) => {
                let inner = Numbering { prefix: format!("{path}."), ..Numbering::default() };
                let outer = std::mem::replace(&mut self.numbering, inner);
                let output = self.unfold(evaluator, part, input);
                self.numbering = outer;
                output
            }
            (_, None) => self.unfold(evaluator, part, input),
        })
    }

    /// Makes room for one more layer.
    fn count(&mut self, span: &Span) -> Result<()> {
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

    fn named(&mut self, evaluator: &mut Evaluator, name: &Rc<Name>, part: &Part, input: Wire) -> Result<Wire> {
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

    fn block(&mut self, evaluator: &mut Evaluator, lines: &[Line], mut scope: Scope, input: Wire) -> Result<Wire> {
        let mut wire = input;
        for line in lines {
            evaluator.channels = Some(self.assembler.shape(wire).channels());
            match line {
                Line::Let(binding) => {
                    let term = evaluator.eval(&binding.value, &mut scope)?;
                    scope = scope.with(&binding.name, term);
                }
                Line::Layer(expr) => {
                    let (channels, reads) = (self.assembler.shape(wire).channels(), evaluator.reads_of_channels);
                    let part = evaluator.layer(expr, &mut scope, "a line of a model");
                    let may_mislead = reads != evaluator.reads_of_channels && matches!(*expr.kind, ExprKind::Chain(..));
                    wire = part.and_then(|part| self.unfold(evaluator, &part, wire)).map_err(
                        |error| match may_mislead {
                            true => error.note(format!(
                                "`channels` is {channels} all along this line: the width that comes into it"
                            )),
                            false => error,
                        },
                    )?;
                }
            }
        }
        Ok(wire)
    }
}

/// For a fault inside `model`, which is called at `call`.
pub fn within(fault: Diagnostic, model: &Model, call: &Span) -> Diagnostic {
    let fault = fault.blame(call);
    if fault.notes.len() < CALLS_SHOWN { fault.note(format!("in `{}`, used at {call}", model.name)) } else { fault }
}

fn uneven(span: &Span) -> Diagnostic {
    Diagnostic::error(Code::Mismatch, "this use of a shared value has other layers than its first use").at(span)
}
