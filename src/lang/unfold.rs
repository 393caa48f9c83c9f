//! Applies a recipe to an input, one layer at a time, and gives each layer its path.
//!
//! Layers are numbered in the order that they are applied, as in one `nn.Sequential`, and `as` opens a numbering of its
//! own. Calls, loops and branches open none, so moving lines into a model changes no path, and thus no result.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use super::eval::{Evaluator, destructure};
use super::layers::{Part, Recipe, Single};
use super::scope::Scope;
use super::value::{Call, Function};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Application, Assembler, Wire};
use crate::syntax::{ExprKind, Line, Name};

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
    layers: usize,
}

impl<'a, A: Assembler> Unfolder<'a, A> {
    pub fn new(assembler: &'a mut A) -> Self {
        Self {
            assembler,
            numbering: Numbering::default(),
            outputs: Vec::new(),
            weights: Vec::new(),
            shared: Vec::new(),
            again: None,
            frozen: false,
            layers: 0,
        }
    }

    pub fn unfold(&mut self, evaluator: &mut Evaluator, part: &Part, input: Wire) -> Result<Wire> {
        evaluator.nested(&part.span, |evaluator| self.recipe(evaluator, part, input))
    }

    fn recipe(&mut self, evaluator: &mut Evaluator, part: &Part, input: Wire) -> Result<Wire> {
        match &*part.recipe {
            Recipe::Single(single) => {
                let path = self.numbering.number();
                self.single(evaluator, single, path, input)
            }
            Recipe::Shared(_) | Recipe::Frozen(_) => self.wrapped(evaluator, part, input, None),
            Recipe::Sequence(parts) => parts.iter().try_fold(input, |wire, part| self.unfold(evaluator, part, wire)),
            Recipe::Repeat(times, part) => (0..*times).try_fold(input, |wire, _| self.unfold(evaluator, part, wire)),
            Recipe::Join(join, parts) => {
                self.count(&part.span)?;
                let branch = |part: &Part| Ok((self.unfold(evaluator, part, input)?, part.span.clone()));
                let branches = parts.iter().map(branch).collect::<Result<Vec<_>>>()?;
                self.assembler.join(*join, &branches)
            }
            Recipe::Scaled(factor, part) => {
                self.count(&part.span)?;
                let wire = self.unfold(evaluator, part, input)?;
                self.assembler.scale(*factor, wire, &part.span)
            }
            Recipe::Named(name, part) => self.named(evaluator, name, part, input),
            Recipe::Output(name) => match self.outputs.iter().rfind(|(known, _)| Rc::ptr_eq(known, name)) {
                Some(&(_, wire)) => Ok(wire),
                None => Err(Diagnostic::error(Code::UnknownName, format!("`{name}` has no output yet"))
                    .at(&part.span)
                    .label(&name.span, "this is not applied before it")),
            },
            Recipe::Model(call, span) => self.model(evaluator, call, span, input),
            Recipe::Loop { each, items, scope } => items.iter().try_fold(input, |wire, item| {
                evaluator.spend(1, &item.span)?;
                let values = each.pattern.iter().zip(destructure(&each.pattern, item, Code::Type)?);
                let scope = values.fold(scope.clone(), |scope, (name, term)| scope.with(name, term));
                self.block(evaluator, &each.body, scope, wire)
            }),
            Recipe::Later(expr, scope) => {
                evaluator.channels = None;
                let part = evaluator.layer(expr, &mut scope.clone(), "this")?;
                self.unfold(evaluator, &part, input)
            }
        }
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

    /// Looks through `shared` and `frozen`, which change no path. With a `path`, a single layer takes it as its own
    /// (`head.weight`), and anything else numbers its layers under it.
    fn wrapped(&mut self, evaluator: &mut Evaluator, part: &Part, input: Wire, path: Option<String>) -> Result<Wire> {
        evaluator.nested(&part.span, |evaluator| match (&*part.recipe, path) {
            (Recipe::Frozen(inner), path) => {
                let outer = std::mem::replace(&mut self.frozen, true);
                let output = self.wrapped(evaluator, inner, input, path);
                self.frozen = outer;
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
            (Recipe::Single(single), Some(path)) => self.single(evaluator, single, path, input),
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

    fn count(&mut self, span: &Span) -> Result<()> {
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
        output.map_err(|error| {
            let error = error.blame(span);
            if error.notes.len() < CALLS_SHOWN {
                error.note(format!("in `{}`, used at {span}", model.name))
            } else {
                error
            }
        })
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

fn uneven(span: &Span) -> Diagnostic {
    Diagnostic::error(Code::Mismatch, "this use of a shared value has other layers than its first use").at(span)
}
