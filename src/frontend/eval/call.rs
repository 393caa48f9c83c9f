//! Evaluates calls: matches arguments to parameters, and reads or replaces an argument afterwards.

use std::rc::Rc;

use super::value::{Call, DeferredLayer, Function, LayerValue, Term, Value};
use super::{Evaluator, Scope};
use crate::diagnostic::{Code, Diagnostic, Result, Span, plural};
use crate::frontend::builtins::{self, Arguments, BuiltinKind};
use crate::frontend::hints;
use crate::frontend::syntax::{self, Argument, Expr, ExprKind, Literal, Name, ParameterDecl};

pub const REPLACE: &str = "replace";

impl Evaluator<'_> {
    pub fn call_expression(
        &mut self,
        call: &Expr,
        callee: &Expr,
        arguments: &[Argument],
        scope: &mut Scope,
    ) -> Result<Term> {
        let callee = match &*callee.kind {
            ExprKind::Name(name) => self.lookup_callable(name, scope)?,
            _ => self.eval(callee, scope)?,
        };
        let function = match callee.value {
            Value::Function(function) => function,
            Value::Dataset(dataset) => return Ok(self.call_dataset(&dataset, arguments, scope)?.at(&call.span)),
            other => {
                let label = format!("this is {}", other.describe());
                return Err(Diagnostic::error(Code::Type, "this cannot be called").label(&callee.span, label));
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
        let values = match arguments.iter().map(|argument| self.eval(&argument.value, scope)).collect() {
            // A grid may list `dense(classes)` before any trial has data, and each head has `classes` of its own.
            Err::<Vec<_>, Diagnostic>(error)
                if error.code == Code::OutsideModel && self.classes.is_none() && makes_layer(&function) =>
            {
                let deferred = DeferredLayer { call: call.clone(), scope: before, channels: self.channels, error };
                return Ok(Value::from(LayerValue::Deferred(deferred)).at(&call.span));
            }
            values => values?,
        };
        let arguments = match &function {
            Function::Builtin(builtin) if builtin.takes_any_names() => {
                let values = values.into_iter().map(|value| self.call_if_bare(value)).collect::<Result<_>>()?;
                vec![by_name(&function, arguments, values)?.map(|named| Value::Targets(named.into()).at(&call.span))]
            }
            Function::Builtin(builtin) if builtin.is_variadic() => {
                if let Some(name) = arguments.iter().find_map(|argument| argument.name.as_ref()) {
                    let message = format!("`{}` takes no named arguments", builtin.name);
                    return Err(Diagnostic::error(Code::Argument, message).at(&name.span));
                }
                vec![Some(Value::List(values.into()).at(&call.span))]
            }
            _ => bind(&function, arguments, values)?,
        };
        self.call(function, arguments, &call.span)
    }

    /// Calls a function that is written without parentheses, so that `relu` means `relu()`.
    pub fn call_if_bare(&mut self, term: Term) -> Result<Term> {
        match term.value {
            Value::Function(function) => {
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

    fn call(&mut self, function: Function, mut arguments: Vec<Option<Term>>, span: &Span) -> Result<Term> {
        let parameters = function.parameters();
        let unfilled =
            |(parameter, argument): &(&ParameterDecl, &Option<Term>)| parameter.default.is_none() && argument.is_none();
        let missing: Vec<_> =
            parameters.iter().zip(&arguments).filter(unfilled).map(|(p, _)| format!("`{}`", p.name)).collect();
        if !missing.is_empty() {
            let takes_any = matches!(function, Function::Builtin(builtin) if builtin.takes_any_names());
            let missing = match takes_any {
                true if function.name() == REPLACE => "a value".into(),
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

        let Function::Builtin(builtin) = function else {
            let call = Rc::new(Call { function, arguments });
            let layer = LayerValue::Model(Rc::clone(&call), span.clone());
            return Ok(Term { value: Value::Layer(Rc::new(layer)), span: span.clone(), call: Some(call) });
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
        let value = builtins::make(&Arguments { builtin, terms: &arguments, span, world: self.world })?;
        self.spend(value.items().map_or(0, |items| items.len()), span)?;
        Ok(Term { value, span: span.clone(), call: Some(Rc::new(Call { function, arguments })) })
    }

    /// Evaluates `base.name`, which is a dataset's field or an argument of the call that made `base`.
    pub fn member(&mut self, base: Term, name: &Name) -> Result<Term> {
        if let Value::Dataset(dataset) = &base.value {
            return dataset.field(name);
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
                (None, default) => self.eval(default.as_ref().expect("the call was checked"), &mut scope.clone())?,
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
        Function::Model(..) => true,
    }
}

fn usage(function: &Function) -> String {
    let Function::Builtin(builtin) = function else {
        return format!("it is declared as `{}({})`", function.name(), syntax::list(function.parameters()));
    };
    format!("`{}`: {}", builtin.signature, builtin.doc)
}

/// The index of the parameter called `name`.
fn position(function: &Function, name: &Name) -> Result<usize> {
    find_parameter(function, name)
        .map_err(|error| if error.help.is_some() { error } else { error.help(usage(function)) })
}

/// Like [`position`], but the error has a help only if it can tell which parameter was meant.
fn find_parameter(function: &Function, name: &Name) -> Result<usize> {
    let names = || function.parameters().iter().map(|parameter| &*parameter.name.text);
    names().position(|known| *known == *name.text).ok_or_else(|| {
        let message = format!("`{}` has no parameter `{name}`", function.name());
        let error = Diagnostic::error(Code::Argument, message).at(&name.span);
        match hints::parameter_for(&name.text).filter(|ours| names().any(|known| known == *ours)) {
            Some(ours) => error.help(format!("here it is called `{ours}`")),
            None => error.suggest(&name.text, names()),
        }
    })
}

type Named = [(String, Term)];

/// If a built-in such as `heads` made `base`, returns its named arguments and the index of `name` among them.
fn head_of<'t>(base: &'t Term, name: &Name) -> Result<Option<(&'t Named, usize)>> {
    let Some(Call { function: Function::Builtin(builtin), arguments }) = base.call.as_deref() else { return Ok(None) };
    let (true, [Some(Term { value: Value::Targets(named), .. })]) = (builtin.takes_any_names(), &arguments[..]) else {
        return Ok(None);
    };
    let heads = || named.iter().map(|(head, _)| head.as_str());
    let unknown = || Diagnostic::error(Code::Heads, format!("this `{}` has no `{name}`", builtin.name)).at(&name.span);
    let index = heads().position(|head| *head == *name.text).ok_or_else(|| unknown().suggest(&name.text, heads()))?;
    Ok(Some((named, index)))
}

/// Returns the call that made `base`, and the index of its argument `name`.
fn argument_of(base: &Term, name: &Name) -> Result<(Rc<Call>, usize)> {
    let call = match (&base.value, &base.call) {
        (Value::Function(function), _) => {
            Rc::new(Call { function: function.clone(), arguments: vec![None; function.parameters().len()] })
        }
        (_, Some(call)) => Rc::clone(call),
        (other, None) => {
            let message = format!("there is no `{name}` here, because no call made this value");
            let error = Diagnostic::error(Code::Type, message).at(&name.span);
            return Err(error.label(&base.span, format!("this is {}", other.describe())));
        }
    };
    let index = position(&call.function, name)?;
    Ok((call, index))
}

/// Pairs the arguments of a built-in such as `heads` with their names. It gives `None` if there are none.
fn by_name(function: &Function, arguments: &[Argument], values: Vec<Term>) -> Result<Option<Vec<(String, Term)>>> {
    let mut named: Vec<(String, Term)> = Vec::new();
    for (Argument { name, value }, term) in arguments.iter().zip(values) {
        let Some(name) = name else {
            let message = format!("each argument of `{}` needs the name of its head", function.name());
            return Err(Diagnostic::error(Code::Argument, message).at(&value.span).help(usage(function)));
        };
        if named.iter().any(|(known, _)| **known == *name.text) {
            return Err(Diagnostic::error(Code::Argument, format!("`{name}` is given twice")).at(&name.span));
        }
        named.push((name.to_string(), term));
    }
    Ok(Some(named).filter(|named| !named.is_empty()))
}

fn bind(function: &Function, arguments: &[Argument], values: Vec<Term>) -> Result<Vec<Option<Term>>> {
    let parameters = function.parameters();
    let mut bound = vec![None; parameters.len()];
    let mut targets = Vec::new();
    for (place, (argument, value)) in arguments.iter().zip(values).enumerate() {
        let error = |message: String| Diagnostic::error(Code::Argument, message).at(&argument.value.span);
        let index = match &argument.name {
            Some(name) => position(function, name)
                .map_err(|error| label_unknown_names(error, function, &arguments[place + 1..]))?,
            None if arguments[..place].iter().any(|earlier| earlier.name.is_some()) => {
                return Err(error("an argument without a name cannot follow one with a name".into()));
            }
            None if parameters.is_empty() => return Err(error(format!("`{}` takes no arguments", function.name()))),
            None if place >= parameters.len() => {
                let message = format!("`{}` takes at most {}", function.name(), plural(parameters.len(), "argument"));
                return Err(error(message).help(usage(function)));
            }
            None => place,
        };
        if bound[index].replace(value).is_some() {
            return Err(error(format!("`{}` is given twice", parameters[index].name)).help(usage(function)));
        }
        targets.push(index);
    }
    refuse_misplaced(function, arguments, &targets)?;
    Ok(bound)
}

/// Adds a label to `error` for each of the `later` arguments whose name is unknown too.
fn label_unknown_names(mut error: Diagnostic, function: &Function, later: &[Argument]) -> Diagnostic {
    for name in later.iter().flat_map(|argument| &argument.name) {
        if let Err(unknown) = find_parameter(function, name) {
            let label = unknown.help.as_ref().map_or("nor this".into(), |help| format!("nor this: {help}"));
            error = error.label(&name.span, label);
        }
    }
    error
}

/// Refuses `sgd(lr, weight_decay)`, which would set the momentum. `max_pool(stride, stride)` is clear enough.
fn refuse_misplaced(function: &Function, arguments: &[Argument], targets: &[usize]) -> Result<()> {
    let parameters = function.parameters();
    let bare =
        |argument: &Argument, text: &str| matches!(&*argument.value.kind, ExprKind::Name(name) if *name.text == *text);
    for (argument, &target) in arguments.iter().zip(targets).filter(|(argument, _)| argument.name.is_none()) {
        let Some(namesake) = parameters.iter().position(|parameter| bare(argument, &parameter.name.text)) else {
            continue;
        };
        let (name, set) = (&parameters[namesake].name, &parameters[target].name);
        if !arguments.iter().zip(targets).any(|(other, &target)| target == namesake && bare(other, &name.text)) {
            return Err(Diagnostic::error(Code::Ambiguous, format!("in this position, `{name}` would set `{set}`"))
                .at(&argument.value.span)
                .help(format!("write `{name} = {name}`, or `{set} = {name}` if that is what you mean")));
        }
    }
    Ok(())
}
