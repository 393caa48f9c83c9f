//! Matches the arguments of a call to the parameters of what it calls.

use std::rc::Rc;

use super::value::{Call, Function, NamedTerms, Term, Value};
use crate::diagnostic::{Code, Diagnostic, Result, Span, plural};
use crate::frontend::builtins::{self, Builtin};
use crate::frontend::hints;
use crate::frontend::syntax::{self, Argument, ExprKind, Name};

pub fn usage(function: &Function) -> String {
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

/// If a built-in such as `heads` made `base`, returns its named arguments and the index of `name` among them.
pub fn head_of<'t>(base: &'t Term, name: &Name) -> Result<Option<(&'t NamedTerms, usize)>> {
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
pub fn argument_of(base: &Term, name: &Name) -> Result<(Rc<Call>, usize)> {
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
pub fn by_name(function: &Function, arguments: &[Argument], values: Vec<Term>) -> Result<Option<Vec<(String, Term)>>> {
    let mut named: Vec<(String, Term)> = Vec::new();
    for (Argument { name, value }, term) in arguments.iter().zip(values) {
        let Some(name) = name else {
            let message = format!(
                "each argument of `{}` needs {}",
                function.name(),
                if function.supplied() > 0 || function.name() == "outputs" { "a name" } else { "the name of its head" }
            );
            return Err(Diagnostic::error(Code::Argument, message).at(&value.span).help(usage(function)));
        };
        if named.iter().any(|(known, _)| **known == *name.text) {
            return Err(Diagnostic::error(Code::Argument, format!("`{name}` is given twice")).at(&name.span));
        }
        named.push((name.to_string(), term));
    }
    Ok(Some(named).filter(|named| !named.is_empty()))
}

pub fn bind(function: &Function, arguments: &[Argument], values: Vec<Term>) -> Result<Vec<Option<Term>>> {
    let parameters = function.parameters();
    let (mut bound, mut targets) = (vec![None; parameters.len()], Vec::new());
    let is_applied = arguments.first().is_some_and(|first| first.name.is_none() && values[0].value.holds_tensors());
    let skipped = if is_applied { 0 } else { function.supplied() };
    // Tensors have names such as `a` and `b` in one place, and change places in the next.
    let is_a_tensor = Vec::from_iter(values.iter().map(|term| term.value.holds_tensors()));
    for (place, (argument, value)) in arguments.iter().zip(values).enumerate() {
        let error = |message: String| Diagnostic::error(Code::Argument, message).at(&argument.value.span);
        let index = match &argument.name {
            Some(name) => position(function, name)
                .map_err(|error| label_unknown_names(error, function, &arguments[place + 1..]))?,
            None if arguments[..place].iter().any(|earlier| earlier.name.is_some()) => {
                return Err(error("an argument without a name cannot follow one with a name".into()));
            }
            None if parameters.len() == skipped => {
                return Err(error(format!("`{}` takes no arguments", function.name())));
            }
            None if skipped + place >= parameters.len() => {
                let message =
                    format!("`{}` takes at most {}", function.name(), plural(parameters.len() - skipped, "argument"));
                return Err(error(message).help(usage(function)));
            }
            None => skipped + place,
        };
        if index < skipped {
            let message = format!("`{}` is a tensor that comes first, without its name", parameters[index].name);
            return Err(error(message).help(usage(function)));
        }
        if bound[index].replace(value).is_some() {
            return Err(error(format!("`{}` is given twice", parameters[index].name)).help(usage(function)));
        }
        targets.push(index);
    }
    refuse_misplaced(function, arguments, &targets, &is_a_tensor)?;
    Ok(bound)
}

/// Like [`bind`], for a built-in function of tensors, some of which gather several arguments into one.
pub fn bind_tensor_call(
    function: &Function,
    builtin: &Builtin,
    arguments: &[Argument],
    mut values: Vec<Term>,
    span: &Span,
) -> Result<Vec<Option<Term>>> {
    let positional = arguments.iter().take_while(|argument| argument.name.is_none()).count();
    let tensors = usize::from(positional > 0 && values[0].value.holds_tensors());
    if builtins::is_a_reduction(builtin.signature) && positional > tensors {
        let (name, first, last) = (builtin.name, &arguments[0].value, &arguments[positional - 1].value);
        let error = Diagnostic::error(Code::Ambiguous, format!("`{name}` takes one tensor, and its axis by name"))
            .at(&last.span);
        let elementwise = if matches!(name, "max" | "min") {
            format!(", or `{name}imum({first}, {last})` for each element")
        } else {
            String::new()
        };
        return Err(error.help(format!("write `{name}({first}, axis = {last})`{elementwise}")));
    }
    let mut arguments = arguments.to_vec();
    if let Some(first) = builtin.gathers_from().filter(|&first| first < positional) {
        let gathered = Vec::from_iter(values.drain(first..positional));
        arguments.drain(first + 1..positional);
        let is_a_list = gathered.len() == 1 && gathered[0].value.items().is_some();
        values.insert(first, if is_a_list { gathered[0].clone() } else { Value::List(gathered.into()).at(span) });
    }
    if builtin.name != "rearrange" {
        return bind(function, &arguments, values);
    }
    // Each named argument is the size of an axis.
    let sizes = by_name(function, &arguments[positional..], values.split_off(positional))?;
    let mut bound = bind(function, &arguments[..positional], values)?;
    if let Some(third) = &bound[2] {
        return Err(
            Diagnostic::error(Code::Argument, "a size needs the name of its axis, as in `h = 4`").at(&third.span)
        );
    }
    bound[2] = sizes.map(|sizes| Value::Targets(sizes.into()).at(span));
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
fn refuse_misplaced(
    function: &Function,
    arguments: &[Argument],
    targets: &[usize],
    is_a_tensor: &[bool],
) -> Result<()> {
    let parameters = function.parameters();
    let bare =
        |argument: &Argument, text: &str| matches!(&*argument.value.kind, ExprKind::Name(name) if *name.text == *text);
    for (at, (argument, &target)) in arguments.iter().zip(targets).enumerate() {
        let namesake = parameters.iter().position(|parameter| bare(argument, &parameter.name.text));
        let Some(namesake) = namesake.filter(|_| argument.name.is_none() && !is_a_tensor[at]) else { continue };
        let (name, set) = (&parameters[namesake].name, &parameters[target].name);
        if !arguments.iter().zip(targets).any(|(other, &target)| target == namesake && bare(other, &name.text)) {
            return Err(Diagnostic::error(Code::Ambiguous, format!("in this position, `{name}` would set `{set}`"))
                .at(&argument.value.span)
                .help(format!("write `{name} = {name}`, or `{set} = {name}` if that is what you mean")));
        }
    }
    Ok(())
}
