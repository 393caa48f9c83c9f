//! Evaluates what is particular to tensor code: the body of a declaration, operators, `if` and a tensor's members.

use super::elaborate::within;
use super::elaboration::CodeRole;
use super::value::{Call, Function, Term, Value};
use super::{Evaluator, Lookup, Scope};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::frontend::hints;
use crate::frontend::syntax::{Argument, Binding, Expr, Name, Operator, Statement};
use crate::frontend::world::Insight;
use crate::ir::model::{Element, StepVariable, WHOLE_BATCH, Wire, broadcast, describe_dims};
use crate::ir::scalar::{Binary, Unary};
use crate::spec::Located;

impl Evaluator<'_> {
    /// Evaluates a `let` of a body, and returns the scope that has it.
    pub fn bind_let(&mut self, Binding { name, value, .. }: &Binding, mut scope: Scope) -> Result<Scope> {
        let outer = self.elaboration.as_mut().and_then(|state| state.binding.replace(name.clone()));
        let term = self.eval(value, &mut scope)?;
        if let Some(state) = &mut self.elaboration {
            state.binding = outer;
            if let Value::Tensor(x) = term.value {
                self.world.observe(Insight::Tensor { name: &name.span, tensor: state.graph.tensor(x) });
            }
        }
        Ok(scope.with(name, term))
    }

    /// Runs the body of a `layer`, a `loss`, a `metric` or an `optimizer` whose tensors are among the arguments.
    pub fn run_code(&mut self, call: &Call, span: &Span) -> Result<Term> {
        let Function::Model(code, _) = &call.function else { unreachable!("a built-in has no body") };
        let state = self.graph(span)?;
        state.graph.close_code();
        let outer = (state.graph.code.replace(Located::new(code.name.to_string(), span)), state.binding.take());
        let channels = call.arguments[0].as_ref().and_then(|first| state.channels(&first.value));
        let outer_channels = std::mem::replace(&mut self.channels, channels);
        let mut run = || {
            let mut scope = self.bind_parameters(call)?;
            for line in &code.body {
                self.channels = channels;
                match line {
                    Statement::Let(binding) => scope = self.bind_let(binding, scope)?,
                    Statement::Layer(result) => return self.eval(result, &mut scope),
                }
            }
            unreachable!("the parser has seen that the body ends with an expression")
        };
        let result = run().map_err(|error| within(error, code, span))?;
        self.channels = outer_channels;
        let state = self.graph(span)?;
        state.graph.close_code();
        (state.graph.code, state.binding) = outer;
        Ok(result.value.at(span))
    }

    /// Evaluates an operator that has a tensor on at least one side.
    pub fn tensor_operator(&mut self, left: &Term, operator: Operator, right: &Term, span: &Span) -> Result<Value> {
        let state = self.graph(span)?;
        if operator == Operator::MatMul {
            let (a, b) = (state.operand(left)?, state.operand(right)?);
            if let Err(message) = check_matmul(state.graph.dims(a), state.graph.dims(b)) {
                return Err(state.mismatch(message, &[(a, &left.span), (b, &right.span)]));
            }
            let product = state.graph.matmul(a, b);
            return state.graph.end_expression(span).map(|()| Value::Tensor(product));
        }
        let [a, b] = state.broadcast([left, right])?;
        if let Operator::And | Operator::Or = operator {
            state.expect(a, Element::Bool, &left.span)?;
            state.expect(b, Element::Bool, &right.span)?;
        }
        let graph = &mut state.graph;
        let result = match (operator, &right.value) {
            // `training and p > 0` stays something that `if` can decide.
            (Operator::And, Value::Bool(true)) | (Operator::Or, Value::Bool(false)) => a,
            (Operator::And | Operator::Or, &Value::Bool(decided)) if graph.dims(a).is_empty() => {
                return Ok(Value::Bool(decided));
            }
            (Operator::And, _) => graph.binary(Binary::Minimum, a, b),
            (Operator::Or, _) => graph.binary(Binary::Maximum, a, b),
            (Operator::Equal, _) => graph.binary(Binary::Equal, a, b),
            (Operator::NotEqual, _) => {
                let equal = graph.binary(Binary::Equal, a, b);
                graph.not(equal)
            }
            (Operator::Less, _) => graph.binary(Binary::Less, a, b),
            (Operator::LessOrEqual, _) => graph.binary(Binary::LessOrEqual, a, b),
            (Operator::Greater, _) => graph.binary(Binary::Less, b, a),
            (Operator::GreaterOrEqual, _) => graph.binary(Binary::LessOrEqual, b, a),
            (Operator::Add, _) => graph.binary(Binary::Add, a, b),
            (Operator::Subtract, _) => graph.binary(Binary::Subtract, a, b),
            (Operator::Multiply | Operator::MatMul, _) => graph.binary(Binary::Multiply, a, b),
            (Operator::Divide, _) => graph.binary(Binary::Divide, a, b),
            (Operator::FloorDivide, _) => graph.floor_divide(a, b),
            (Operator::Remainder, _) => graph.remainder(a, b),
            (Operator::Power, _) => graph.power(a, b),
        };
        graph.end_expression(span).map(|()| Value::Tensor(result))
    }

    pub fn negate_tensor(&mut self, x: Wire, span: &Span) -> Result<Value> {
        Ok(Value::Tensor(self.graph(span)?.graph.unary(Unary::Negate, x)))
    }

    pub fn not_tensor(&mut self, x: Wire, span: &Span) -> Result<Value> {
        let state = self.graph(span)?;
        state.expect(x, Element::Bool, span)?;
        Ok(Value::Tensor(state.graph.not(x)))
    }

    /// Evaluates an `if` whose condition is a tensor. Only `training` can be one, and then both branches are built.
    pub fn tensor_choice(
        &mut self,
        condition: Wire,
        at: &Span,
        branches: [&Expr; 2],
        scope: &mut Scope,
    ) -> Result<Value> {
        let state = self.graph(at)?;
        if !matches!(state.graph.variable_in(condition), Some(StepVariable::Training(_))) {
            let [then, otherwise] = branches;
            return Err(Diagnostic::error(
                Code::Type,
                "`if` is decided when the spec is checked, so it cannot test a tensor",
            )
            .label(at, format!("this is {}", state.graph.tensor(condition)))
            .help(format!("write `where({}, {then}, {otherwise})`", at.text())));
        }
        let (then, otherwise) = (self.eval(branches[0], scope)?, self.eval(branches[1], scope)?);
        let state = self.graph(at)?;
        let [a, b] = state.broadcast([&then, &otherwise])?;
        Ok(Value::Tensor(state.graph.select(condition, a, b)))
    }

    pub fn tensor_member(&mut self, x: Wire, base: &Span, name: &Name) -> Result<Term> {
        let state = self.graph(base)?;
        if &*name.text == "shape" {
            let dims = state.graph.dims(x).to_vec();
            let size = |size| {
                if size == WHOLE_BATCH { Value::Tensor(state.graph.count(size)) } else { Value::Int(size as i64) }
            };
            return Ok(Value::List(dims.into_iter().map(size).map(|size| size.at(base)).collect()).at(base));
        }
        if let Some((_, all)) = state.prediction.clone().filter(|(prediction, _)| *prediction == x) {
            return self.member(Value::Outputs(all).at(base), name);
        }
        let error = Diagnostic::error(Code::Type, format!("a tensor has no `{name}`")).at(&name.span);
        Err(error.help(hints::tensor_member(base.text(), &name.text)))
    }

    /// Evaluates `update(w = …, m = …)`. Each name is that of a state, even where a later `let` hides it.
    pub fn update(&mut self, arguments: &[Argument], values: &[Term], scope: &Scope, span: &Span) -> Result<Value> {
        let (state, mut changes) = (self.graph(span)?, Vec::<(usize, Wire)>::new());
        state.allow("`update`", &[CodeRole::Optimizer], span)?;
        for (Argument { name, .. }, term) in arguments.iter().zip(values) {
            let error = |message: String| Diagnostic::error(Code::Argument, message);
            let name = name
                .as_ref()
                .ok_or_else(|| error("`update` takes `w = …`, and each state by its name".into()).at(&term.span))?;
            let index_of = |candidate| match candidate {
                Lookup::Known(Term { value: Value::Tensor(x), .. }) => {
                    state.states.iter().position(|own| own.wire == x)
                }
                _ => None,
            };
            let index = scope.candidates(&name.text).find_map(index_of).or((&*name.text == "w").then_some(0));
            let index = index
                .ok_or_else(|| error(format!("`{name}` is neither the parameter nor a `state`")).at(&name.span))?;
            if changes.iter().any(|&(known, _)| known == index) {
                return Err(error(format!("`{name}` is given twice")).at(&name.span));
            }
            let (old, new) = (state.states[index].wire, state.operand(term)?);
            if state.graph.dims(new) != state.graph.dims(old) && !state.graph.dims(new).is_empty() {
                let message =
                    format!("the new `{name}` must be {}, as the old one is", describe_dims(state.graph.dims(old)));
                return Err(state.mismatch(message, &[(new, &term.span)]));
            }
            changes.push((index, new));
        }
        Ok(Value::Update(changes.into()))
    }
}

fn check_matmul(a: &[usize], b: &[usize]) -> Result<(), String> {
    let (Some(&depth), Some(&theirs)) = (a.last(), b.iter().rev().take(2).next_back()) else {
        return Err("`@` needs at least one axis on each side; `*` scales a tensor".into());
    };
    if depth != theirs {
        let [depth, theirs] = [depth, theirs].map(|size| describe_dims(&[size]).replace(['[', ']'], ""));
        return Err(format!("the left of `@` has {depth} columns, but the right has {theirs} rows"));
    }
    let [a, b] = [a, b].map(|dims| &dims[..dims.len().saturating_sub(2)]);
    broadcast(a, b).map(drop).ok_or("the axes before the last two do not broadcast".into())
}
