//! Applies a recipe to an input, one layer at a time, and gives each layer its path.
//!
//! Layers are numbered in the order that they are applied, as in one `nn.Sequential`, and `as` opens a numbering of its
//! own. Calls, loops and branches open none, so moving lines into a model changes no path, and thus no result.

use std::collections::HashMap;
use std::rc::Rc;

use super::eval::{Evaluator, destructure};
use super::layers::{Part, Recipe};
use super::scope::Scope;
use super::value::{Call, Function};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{Assembler, Wire};
use crate::syntax::{Line, Name};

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
    layers: usize,
}

impl<'a, A: Assembler> Unfolder<'a, A> {
    pub fn new(assembler: &'a mut A) -> Self {
        Self { assembler, numbering: Numbering::default(), outputs: Vec::new(), layers: 0 }
    }

    pub fn unfold(&mut self, evaluator: &mut Evaluator, part: &Part, input: Wire) -> Result<Wire> {
        evaluator.nested(&part.span, |evaluator| self.recipe(evaluator, part, input))
    }

    fn recipe(&mut self, evaluator: &mut Evaluator, part: &Part, input: Wire) -> Result<Wire> {
        match &*part.recipe {
            Recipe::Single(layer, name, span) => {
                self.count(span)?;
                self.assembler.apply(layer, name, self.numbering.number(), input, span)
            }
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
                Ok(self.assembler.scale(*factor, wire))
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

    fn count(&mut self, span: &Span) -> Result<()> {
        self.layers += 1;
        if self.layers > MAX_LAYERS {
            return Err(Diagnostic::error(Code::Limit, format!("the model has more than {MAX_LAYERS} layers")).at(span));
        }
        Ok(())
    }

    /// A single layer takes the name as its path (`head.weight`); anything else numbers its layers under it.
    fn named(&mut self, evaluator: &mut Evaluator, name: &Rc<Name>, part: &Part, input: Wire) -> Result<Wire> {
        let path = self.numbering.name(name);
        let output = if let Recipe::Single(layer, builtin, span) = &*part.recipe {
            self.count(span)?;
            self.assembler.apply(layer, builtin, path, input, span)?
        } else {
            let inner = Numbering { prefix: format!("{path}."), ..Numbering::default() };
            let outer = std::mem::replace(&mut self.numbering, inner);
            let output = self.unfold(evaluator, part, input);
            self.numbering = outer;
            output?
        };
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
                    let part = evaluator.layer(expr, &mut scope, "a line of a model")?;
                    wire = self.unfold(evaluator, &part, wire)?;
                }
            }
        }
        Ok(wire)
    }
}
