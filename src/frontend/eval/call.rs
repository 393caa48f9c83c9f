//! Evaluates calls, and reads or replaces an argument afterwards.

use std::rc::Rc;

use super::binding::{argument_of, bind, bind_tensor_call, by_name, head_of, usage};
use super::value::{Call, CodeUse, DeferredLayer, Function, LayerUse, LayerValue, OptimizerValue, Term, Value};
use super::{Evaluator, Scope, Setting};
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::frontend::builtins::{self, Arguments, Builtin, BuiltinKind};
use crate::frontend::syntax::{self, Argument, DeclKind, Expr, ExprKind, Literal, Name, ParameterDecl};
use crate::spec::{Loss, Optimizer, Rule};

pub const REPLACE: &str = "replace";

impl Evaluator<'_> {
    pub fn call_expression(
        &mut self,
        call: &Expr,
        callee: &Expr,
        arguments: &[Argument],
        scope: &mut Scope,
    ) -> Result<Term> {
        let mut target = match &*callee.kind {
            ExprKind::Name(name) => self.lookup_callable(name, scope, false)?,
            _ => self.eval(callee, scope)?,
        };
        let function = match &target.value {
            Value::Function(function) => function.clone(),
            Value::Dataset(dataset) => return Ok(self.call_dataset(dataset, arguments, scope)?.at(&call.span)),
            _ => {
                let first = arguments.first().filter(|_| self.elaboration.is_some());
                let values = Vec::from_iter(first.map(|first| self.eval(&first.value, scope)).transpose()?);
                return self.call_layer(&target, arguments, &values, &call.span);
            }
        };

        if matches!(function, Function::Builtin(builtin) if builtin.name == REPLACE) {
            return self.replace(&function, &call.span, arguments, scope);
        }
        let quoted;
        let arguments = match &function {
            Function::Builtin(builtin) if builtin.quotes_names() => {
                quoted = quote_names(arguments);
                &quoted
            }
            _ => arguments,
        };
        let before = scope.clone();
        let values: Vec<Term> = match arguments.iter().map(|argument| self.eval(&argument.value, scope)).collect() {
            // A grid may list `dense(classes)` before any trial has data, and each head has `classes` of its own.
            Err::<Vec<_>, Diagnostic>(error)
                if error.code == Code::OutsideModel && self.classes.is_none() && makes_layer(&function) =>
            {
                let deferred = DeferredLayer { call: call.clone(), scope: before, channels: self.channels, error };
                return Ok(Value::from(LayerValue::Deferred(deferred)).at(&call.span));
            }
            values => values?,
        };
        let is_applied = arguments.first().is_some_and(|first| first.name.is_none() && values[0].value.holds_tensors());
        if let (true, ExprKind::Name(name)) = (is_applied, &*callee.kind) {
            target = self.lookup_callable(name, scope, true)?;
            if let Value::Layer(_) = target.value {
                return self.call_layer(&target, arguments, &values, &call.span);
            }
        }
        let function = match function {
            Function::Builtin(builtin) if builtin.name == "update" => {
                return Ok(self.update(arguments, &values, scope, &call.span)?.at(&call.span));
            }
            Function::Builtin(builtin) => {
                let has_an_axis =
                    arguments.iter().flat_map(|argument| &argument.name).any(|name| &*name.text == "axis");
                let is_of_tensors = has_an_axis || values.iter().any(|term| term.value.holds_tensors());
                let twin = builtins::of_tensors(builtin.name)
                    .filter(|_| is_of_tensors && (is_applied || builtin.kind != BuiltinKind::Layer || has_an_axis));
                Function::Builtin(twin.unwrap_or(builtin))
            }
            declared => declared,
        };
        if is_applied && makes_layer(&function) && function.supplied() == 0 {
            let layer = self.call_with(function, &arguments[1..], values[1..].into(), &call.span)?;
            return self.call_layer(&layer, &arguments[..1], &values[..1], &call.span);
        }
        self.call_with(function, arguments, values, &call.span)
    }

    /// Applies a layer to the one tensor that it is called with. Any other value cannot be called.
    fn call_layer(&mut self, callee: &Term, arguments: &[Argument], values: &[Term], span: &Span) -> Result<Term> {
        match (&callee.value, arguments, values) {
            (Value::Layer(layer), [Argument { name: None, .. }], [x]) if x.value.holds_tensors() => Ok(self
                .apply_layer(&LayerUse { layer: Rc::clone(layer), span: span.clone() }, x.value.clone())?
                .at(span)),
            (other, ..) => {
                let label = format!("this is {}", other.describe());
                Err(Diagnostic::error(Code::Type, "this cannot be called").label(&callee.span, label))
            }
        }
    }

    /// Matches the `values` of the `arguments` to the parameters, and makes the call.
    fn call_with(
        &mut self,
        function: Function,
        arguments: &[Argument],
        values: Vec<Term>,
        span: &Span,
    ) -> Result<Term> {
        let arguments = match &function {
            Function::Builtin(builtin) if builtin.takes_any_names() => {
                let values = values.into_iter().map(|value| self.call_if_bare(value)).collect::<Result<_>>()?;
                vec![by_name(&function, arguments, values)?.map(|named| Value::Targets(named.into()).at(span))]
            }
            Function::Builtin(builtin) if builtin.is_variadic() => {
                if let Some(name) = arguments.iter().find_map(|argument| argument.name.as_ref()) {
                    let message = format!("`{}` takes no named arguments", builtin.name);
                    return Err(Diagnostic::error(Code::Argument, message).at(&name.span));
                }
                vec![Some(Value::List(values.into()).at(span))]
            }
            Function::Builtin(builtin) if builtin.kind == BuiltinKind::Tensor => {
                bind_tensor_call(&function, builtin, arguments, values, span)?
            }
            _ => bind(&function, arguments, values)?,
        };
        self.call(function, arguments, span)
    }

    /// Calls a function that is written without parentheses, so that `relu` means `relu()`.
    pub fn call_if_bare(&mut self, term: Term) -> Result<Term> {
        match term.value {
            Value::Function(mut function) => {
                // In a chain, `sin` is the function of tensors, and not that of numbers.
                if let Function::Builtin(builtin @ Builtin { kind: BuiltinKind::Math, .. }) = function {
                    function = Function::Builtin(builtins::of_tensors(builtin.name).unwrap_or(builtin));
                }
                let arguments = vec![None; function.parameters().len()];
                self.call(function, arguments, &term.span)
            }
            _ => Ok(term),
        }
    }

    /// Like [`Self::call_if_bare`], but for each item if the term is a list.
    pub fn call_bare_items(&mut self, term: Term) -> Result<Term> {
        let Value::List(items) = &term.value else { return self.call_if_bare(term) };
        self.spend(items.len(), &term.span)?;
        Ok(Value::List(items.iter().map(|item| self.call_if_bare(item.clone())).collect::<Result<_>>()?).at(&term.span))
    }

    pub fn call(&mut self, function: Function, mut arguments: Vec<Option<Term>>, span: &Span) -> Result<Term> {
        let parameters = function.parameters();
        // Without its first tensor it is a layer, a loss, a metric or an optimizer, which is given its tensors later.
        let skipped = if arguments.first().is_some_and(Option::is_some) { 0 } else { function.supplied() };
        let unfilled =
            |(parameter, argument): &(&ParameterDecl, &Option<Term>)| parameter.default.is_none() && argument.is_none();
        let missing: Vec<_> = parameters
            .iter()
            .zip(&arguments)
            .skip(skipped)
            .filter(unfilled)
            .map(|(p, _)| format!("`{}`", p.name))
            .collect();
        if !missing.is_empty() {
            let takes_any = matches!(function, Function::Builtin(builtin) if builtin.takes_any_names());
            let missing = match takes_any {
                true if function.name() == REPLACE => "a value".into(),
                true if function.name() == "outputs" => "at least one tensor".into(),
                true if function.name() == "inputs" => "at least one input".into(),
                true if function.name() == "update" => "`w = …`".into(),
                true => "at least one head".into(),
                false => missing.join(" and "),
            };
            let message = format!("`{}` needs {missing}", function.name());
            let mut error = Diagnostic::error(Code::Argument, message).at(span).help(usage(&function));
            // `attention(heads)` is more likely to lack a `let` than to mean the built-in.
            if takes_any && span.text() == function.name() {
                error = error.note(format!("no `let`, parameter or axis is called `{}` here", function.name()));
            }
            return Err(error);
        }

        let builtin = match function {
            Function::Builtin(builtin) if skipped == 0 => builtin,
            Function::Model(..) if skipped < function.supplied() => {
                return self.run_code(&Call { function, arguments }, span);
            }
            _ => {
                let call = Rc::new(Call { function, arguments });
                return Ok(Term { value: self.unapplied(&call, span)?, span: span.clone(), call: Some(call) });
            }
        };
        for (parameter, argument) in builtin.parameters().iter().zip(&mut arguments) {
            let term = match (argument.take(), &parameter.default) {
                (Some(term), _) if builtin.is_variadic() || builtin.kind == BuiltinKind::Place => {
                    self.call_bare_items(term)?
                }
                (Some(term), _) => term,
                (None, default) => {
                    self.eval(default.as_ref().expect("none is missing"), &mut Scope::default())?.at(span)
                }
            };
            *argument = Some(self.call_if_bare(term)?);
        }
        let given = Arguments { builtin, terms: &arguments, span, world: self.world };
        if builtin.kind == BuiltinKind::Tensor {
            return Ok(Value::Tensor(builtins::make_tensor(&given, self.graph(span)?)?).at(span));
        }
        let value = builtins::make(&given)?;
        self.spend(value.items().map_or(0, |items| items.len()), span)?;
        Ok(Term { value, span: span.clone(), call: Some(Rc::new(Call { function, arguments })) })
    }

    /// The value of a call that has no tensors.
    fn unapplied(&mut self, call: &Rc<Call>, span: &Span) -> Result<Value> {
        let (code, scope) = match &call.function {
            Function::Model(code, scope) => (code, scope),
            Function::Builtin(_) => return Ok(LayerValue::Model(Rc::clone(call), span.clone()).into()),
        };
        Ok(match code.kind {
            DeclKind::Model | DeclKind::Layer => LayerValue::Model(Rc::clone(call), span.clone()).into(),
            DeclKind::Loss => Value::of_loss(Loss::Code(String::new()), Some(Rc::clone(call)), span),
            DeclKind::Metric => Value::DeclaredMetric(Rc::clone(call)),
            DeclKind::Optimizer => {
                let mut setting = |name: &str| {
                    let Some(at) = code.parameters.iter().position(|own| *own.name.text == *name) else {
                        return Ok(None);
                    };
                    let term = match (&call.arguments[at], &code.parameters[at].default) {
                        (Some(term), _) => term.clone(),
                        (None, Some(default)) => self.eval(default, &mut scope.clone())?,
                        (None, None) => return Ok(None),
                    };
                    Setting::new(name, &term).not_negative().map(Some)
                };
                let lr = setting("lr")?.ok_or_else(|| {
                    let error =
                        Diagnostic::error(Code::Argument, format!("the optimizer `{}` has no setting `lr`", code.name));
                    error
                        .at(&code.name.span)
                        .help("schedules and groups change the setting of that name; write `lr = 0.001`")
                })?;
                let settings =
                    Optimizer { lr, weight_decay: setting("weight_decay")?.unwrap_or(0.0), rule: Rule::Code(0) };
                Value::Optimizer(OptimizerValue {
                    settings,
                    code: Some(CodeUse { call: Rc::clone(call), span: span.clone() }),
                })
            }
        })
    }

    /// Evaluates `base.name`, which is a dataset's field or an argument of the call that made `base`.
    pub fn member(&mut self, base: Term, name: &Name) -> Result<Term> {
        if let Value::Dataset(dataset) = &base.value {
            return dataset.field(name);
        }
        if let Value::Tensor(x) = base.value {
            return self.tensor_member(x, &base.span, name);
        }
        if let Value::Outputs(all) | Value::Inputs(all) = &base.value {
            let what = if let Value::Inputs(_) = base.value { "input" } else { "output" };
            let names = || all.iter().map(|(own, _)| own.as_str());
            let unknown = || {
                let error =
                    Diagnostic::error(Code::UnknownName, format!("the model has no {what} `{name}`")).at(&name.span);
                error.help(format!("it has {}", syntax::list(names()))).suggest(&name.text, names())
            };
            return all.iter().find(|(own, _)| **own == *name.text).map(|(_, term)| term.clone()).ok_or_else(unknown);
        }
        let base = self.call_if_bare(base)?;
        if let Some((named, index)) = head_of(&base, name)? {
            return Ok(named[index].1.clone());
        }
        let (call, index) = argument_of(&base, name)?;
        if let Some(term) = &call.arguments[index] {
            return Ok(term.clone());
        }
        let scope = self.bind_parameters(&call)?;
        self.lookup(name, &scope)
    }

    fn replace(&mut self, function: &Function, span: &Span, arguments: &[Argument], scope: &mut Scope) -> Result<Term> {
        let misused = || {
            Diagnostic::error(Code::Argument, "`replace` takes a value, and then named arguments")
                .at(span)
                .help(usage(function))
        };
        let [Argument { name: None, value }, changes @ ..] = arguments else { return Err(misused()) };
        let mut term = self.eval(value, scope)?;
        for Argument { name, value } in changes {
            let (name, value) = (name.as_ref().ok_or_else(misused)?, self.eval(value, scope)?);
            term = self.replace_argument(term, std::slice::from_ref(name), value)?;
        }
        Ok(term.at(span))
    }

    /// Returns what `base` would be, had its call been given `value` for the argument at `path`.
    pub fn replace_argument(&mut self, base: Term, path: &[Name], mut value: Term) -> Result<Term> {
        let Some((name, rest)) = path.split_first() else { return Ok(value) };
        if !rest.is_empty() {
            let inner = self.member(base.clone(), name)?;
            value = self.replace_argument(inner, rest, value)?;
        }
        if let Value::Dataset(dataset) = &base.value {
            return Ok(Value::Dataset(Rc::new(dataset.with(name, self.call_if_bare(value)?)?)).at(&base.span));
        }
        if let (Some((named, index)), Some(call)) = (head_of(&base, name)?, &base.call) {
            let mut named = named.to_vec();
            named[index].1 = self.call_if_bare(value)?;
            let arguments = vec![Some(Value::Targets(named.into()).at(&base.span))];
            return self.call(call.function.clone(), arguments, &base.span);
        }
        let (call, index) = argument_of(&base, name)?;
        let mut arguments = call.arguments.clone();
        arguments[index] = Some(value);
        self.call(call.function.clone(), arguments, &base.span)
    }

    /// Makes the scope of a model's body. A default may use the parameters before it.
    pub fn bind_parameters(&mut self, call: &Call) -> Result<Scope> {
        let Function::Model(model, scope) = &call.function else { return Ok(Scope::default()) };
        let mut scope = scope.clone();
        for (parameter, argument) in model.parameters.iter().zip(&call.arguments) {
            let term = match (argument, &parameter.default) {
                (Some(term), _) => term.clone(),
                (None, Some(default)) => self.eval(default, &mut scope.clone())?,
                // This is a tensor that has not been supplied yet.
                (None, None) => continue,
            };
            scope = scope.with(&parameter.name, term);
        }
        Ok(scope)
    }
}

/// Rewrites the arguments of `params(a, b.c, x = 1)` as those of `params(["a", "b.c"], x = 1)`.
fn quote_names(arguments: &[Argument]) -> Vec<Argument> {
    let (names, others) = arguments.split_at(arguments.iter().take_while(|argument| argument.name.is_none()).count());
    let quote = |Argument { value, .. }: &Argument| match value.is_path() {
        true => Expr::new(ExprKind::Literal(Literal::Text(value.to_string().into())), value.span.clone()),
        false => value.clone(),
    };
    let list = names
        .first()
        .map(|first| Expr::new(ExprKind::List(names.iter().map(quote).collect()), first.value.span.clone()));
    list.map(|value| Argument { name: None, value }).into_iter().chain(others.iter().cloned()).collect()
}

fn makes_layer(function: &Function) -> bool {
    match function {
        Function::Builtin(builtin) => builtin.kind == BuiltinKind::Layer,
        Function::Model(model, _) => matches!(model.kind, DeclKind::Model | DeclKind::Layer),
    }
}
