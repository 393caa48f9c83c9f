//! `--set`, `--grid` and `--where`, applied to the tree before anything is evaluated.

use super::fields::{self, EXPERIMENT};
use super::outline::{Axis, Outline};
use super::resolve::Usage;
use super::scope::{Definition, Kind};
use super::version::VARIANT;
use super::{Request, habits};
use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source, Span};
use crate::syntax::{self, Expr, ExprKind, Name};

/// A new value for a name, or for an argument within it.
#[derive(Clone)]
pub struct Override {
    pub name: Name,
    /// The arguments after the name, as in `optimizer.lr`.
    pub path: Vec<Name>,
    pub value: Expr,
}

/// Returns what was set or swept.
pub fn apply(request: &Request, declarations: &mut [Definition], outlines: &mut [Outline]) -> Result<Vec<Name>> {
    let mut changes = Vec::new();
    for (flag, texts) in [("--set", &request.overrides), ("--grid", &request.sweeps)] {
        for text in texts {
            changes.push((Override::parse(flag, text)?, flag == "--grid"));
        }
    }
    // An argument is replaced within a value, so the value must be settled first.
    changes.sort_by_key(|(change, _)| change.path.len());
    for (change, sweep) in &changes {
        change.apply(*sweep, declarations, outlines)?;
    }
    for text in &request.conditions {
        let condition = syntax::parse_expression(&Source::new("--where", text, Origin::Flag))?;
        outlines.iter_mut().for_each(|outline| outline.filters.push(condition.clone()));
    }
    Ok(changes.into_iter().map(|(change, _)| change.name).collect())
}

/// A flag that changes a `let` which nothing reads would be ignored.
pub fn refuse_idle(names: &[Name], outlines: &[Outline], usage: &Usage) -> Option<Diagnostic> {
    let is_live = |name: &Name| {
        let is_axis = outlines.iter().any(|outline| outline.has_axis(&name.text));
        is_axis || fields::find(EXPERIMENT, &name.text).is_some() || usage.reads(&name.text)
    };
    let name = names.iter().find(|name| !is_live(name))?;
    let error =
        Diagnostic::error(Code::Override, format!("nothing reads `{name}`, so setting it would change nothing"))
            .at(&name.span);
    Some(match habits::field_for(&name.text) {
        Some(field) => error.help(format!("did you mean `{field}`?")),
        None => error,
    })
}

fn reading(name: &Name) -> Expr {
    Expr::new(ExprKind::Name(name.clone()), name.span.clone())
}

impl Override {
    fn parse(flag: &str, text: &str) -> Result<Self> {
        let target = text.split_once('=').map_or(text, |(target, _)| target);
        let source = Source::new(flag, text, Origin::Flag);
        let malformed = || {
            Diagnostic::error(Code::Override, format!("`{flag}` takes NAME=EXPR"))
                .at(&Span::new(&source, 0..source.text.len()))
                .help("for example `--set epochs=3`, `--set optimizer.lr=3e-4` or `--grid 'seed=[0, 1]'`")
        };
        let mut names = Vec::new();
        let mut start = 0;
        for segment in target.split('.') {
            if segment.trim().is_empty() || !segment.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == ' ')
            {
                return Err(malformed());
            }
            names.push(Name { text: segment.trim().into(), span: Span::new(&source, start..start + segment.len()) });
            start += segment.len() + 1;
        }
        let value = text.get(start..).ok_or_else(malformed)?;
        let value = syntax::parse_expression(&Source::new(format!("{flag} {}", target.trim()), value, Origin::Flag))?;
        Ok(Self { name: names.remove(0), path: names, value })
    }

    /// The name is changed wherever an experiment sets it. It is changed in the file too, unless the file's is a model
    /// or a dataset that a field of the same name hides.
    fn apply(&self, sweep: bool, declarations: &mut [Definition], outlines: &mut [Outline]) -> Result<()> {
        let name = &*self.name.text;
        let is_field = fields::find(EXPERIMENT, name).is_some();
        let declared = declarations.iter().position(|declaration| declaration.is(name));
        let is_set = outlines.iter().any(|outline| outline.sets(name));
        if !is_field && !is_set && declared.is_none() {
            return Err(self.unknown(declarations, outlines));
        }
        let in_file = declared.filter(|&at| declarations[at].kind == Kind::Let || !is_set);

        // A sweep is an axis, and an override that reads that axis.
        let segments: Vec<_> = [&self.name].into_iter().chain(&self.path).map(|segment| &*segment.text).collect();
        let axis = Name { text: segments.join(".").into(), span: self.name.span.clone() };
        let change = if sweep { Self { value: reading(&axis), ..self.clone() } } else { self.clone() };
        for outline in outlines {
            outline.overridden = true;
            let here = outline.sets(name) || (is_field && declared.is_none());
            if sweep && (here || in_file.is_some()) {
                outline.sweep(Axis { in_file: in_file.is_some(), ..Axis::from_flag(&axis, &self.value) });
                outline.file_changes.extend(in_file.map(|_| change.clone()));
            }
            if here && !(sweep && self.path.is_empty()) {
                change.apply_to(outline)?;
            }
        }
        in_file.filter(|_| !sweep).inspect(|&at| self.rewrite(&mut declarations[at]));
        Ok(())
    }

    pub fn rewrite(&self, definition: &mut Definition) {
        if self.path.is_empty() {
            definition.value = self.value.clone();
            definition.patches.clear();
        } else {
            definition.patches.push((self.path.clone(), self.value.clone()));
        }
    }

    fn apply_to(&self, outline: &mut Outline) -> Result<()> {
        let name = &self.name;
        if self.path.is_empty() {
            if outline.has_axis(&name.text) {
                outline.sweep(Axis::from_flag(name, &self.value));
            } else {
                outline.define(Definition::new(name, &self.value, Kind::Written));
            }
            return Ok(());
        }
        if !outline.definitions.iter().any(|definition| definition.is(&name.text)) {
            // A definition does not see itself, so one that names an axis wraps each value of that axis.
            let definition = if outline.has_axis(&name.text) {
                Definition::new(name, &reading(name), Kind::Written)
            } else {
                let default =
                    fields::find(EXPERIMENT, &name.text).and_then(fields::Field::default_value).ok_or_else(|| {
                        Diagnostic::error(Code::Override, format!("the experiment `{}` has no `{name}`", outline.name))
                            .at(&name.span)
                    })?;
                Definition::new(name, &Expr { span: name.span.clone(), ..default }, Kind::Default)
            };
            outline.definitions.push(definition);
        }
        outline.definitions.iter_mut().filter(|definition| definition.is(&name.text)).for_each(|own| self.rewrite(own));
        Ok(())
    }

    fn unknown(&self, declarations: &[Definition], outlines: &[Outline]) -> Diagnostic {
        let definitions = declarations.iter().chain(outlines.iter().flat_map(|outline| &outline.definitions));
        let axes = outlines.iter().flat_map(|outline| &outline.axes).flat_map(Axis::names);
        let names = definitions.map(|definition| &definition.name).chain(axes).map(|name| &*name.text);
        let name = &self.name;
        let error = Diagnostic::error(Code::Override, format!("there is no field, `let` or axis called `{name}`"))
            .at(&name.span);
        match habits::field_for(&name.text) {
            Some(field) => error.help(format!("did you mean `{field}`?")),
            None if *name.text == *VARIANT => {
                error.help(format!("variants are chosen with `--where '{VARIANT} == \"name\"'`"))
            }
            None => error
                .help("an argument is set through its field, as in `model.depth`, `optimizer.lr` or `data.limit`")
                .suggest(&name.text, names.chain(EXPERIMENT.iter().map(|field| field.name))),
        }
    }
}
