//! Applies the overrides `--set`, `--grid` and `--where` to the syntax tree, before anything is evaluated.

use super::definition::{Definition, DefinitionKind, Override};
use super::names::Usage;
use super::outline::{GridAxis, Outline};
use super::schema::{self, EXPERIMENT};
use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source, Span};
use crate::frontend::syntax::{self, Expr, ExprKind, Name};
use crate::frontend::{Assignment, Request, hints};
use crate::record::VARIANT;

/// Applies all flags of the request, and returns the names that were set or swept.
pub fn apply(request: &Request, declarations: &mut [Definition], outlines: &mut [Outline]) -> Result<Vec<Name>> {
    let mut changes = Vec::new();
    for (assignments, sweep) in [(&request.overrides, false), (&request.sweeps, true)] {
        for assignment in assignments {
            changes.push((Override::parse(assignment)?, sweep));
        }
    }
    // An argument is replaced within a value, so the value itself must be replaced first.
    changes.sort_by_key(|(change, _)| change.path.len());
    for (change, sweep) in &changes {
        change.apply(*sweep, declarations, outlines)?;
    }
    for outline in outlines.iter_mut().filter(|_| request.device.is_some()) {
        (outline.device, outline.overridden) = (request.device, true);
    }
    for text in &request.conditions {
        let condition = syntax::parse_expression(&Source::new("--where", text, Origin::Flag))?;
        outlines.iter_mut().for_each(|outline| outline.filters.push(condition.clone()));
    }
    Ok(changes.into_iter().map(|(change, _)| change.name).collect())
}

/// Refuses a flag that changes a `let` which nothing reads, because it would be ignored.
pub fn refuse_unread(names: &[Name], outlines: &[Outline], usage: &Usage) -> Option<Diagnostic> {
    let is_live = |name: &Name| {
        let is_axis = outlines.iter().any(|outline| outline.has_axis(&name.text));
        is_axis || schema::is_experiment_field(&name.text) || usage.reads(&name.text)
    };
    let name = names.iter().find(|name| !is_live(name))?;
    let message = format!("nothing reads `{name}`, so setting it would change nothing");
    let error = Diagnostic::error(Code::Override, message).at(&name.span);
    Some(match hints::field_for(&name.text) {
        Some(field) => error.did_you_mean(field),
        None => error,
    })
}

fn reading(name: &Name) -> Expr {
    Expr::new(ExprKind::Name(name.clone()), name.span.clone())
}

impl Override {
    fn parse(Assignment(source): &Assignment) -> Result<Self> {
        let (text, is_flag) = (source.text.trim_start_matches('\n'), source.origin == Origin::Flag);
        let (target, mut start) =
            (text.split_once('=').map_or(text, |(target, _)| target), source.text.len() - text.len());
        let whole = Span::new(source, start..source.text.len());
        let malformed = || match is_flag {
            true => Diagnostic::error(Code::Override, format!("`{}` takes NAME=EXPR", source.name))
                .at(&whole)
                .help("for example `--set epochs=3`, `--set optimizer.lr=3e-4` or `--grid 'seed=[0, 1]'`"),
            false => {
                Diagnostic::error(Code::Override, "a key must be a name, such as `epochs` or `optimizer.lr`").at(&whole)
            }
        };
        let mut names = Vec::new();
        for segment in target.split('.') {
            if segment.trim().is_empty() || !segment.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == ' ')
            {
                return Err(malformed());
            }
            let span = Span::new(source, start..start + segment.trim_end().len());
            names.push(Name { text: segment.trim().into(), span });
            start += segment.len() + 1;
        }
        let value = source.text.get(start..).ok_or_else(malformed)?;
        let parse =
            |text: &str| syntax::parse_expression(&source.part(format!("{} {}", source.name, target.trim()), text));
        let value = match is_flag {
            true => parse(value).map_err(|error| match value.contains(',') && parse(&format!("[{value}]")).is_ok() {
                true => error.help(format!("a list needs brackets: `{} '{target}=[{value}]'`", source.name)),
                false => error,
            }),
            false => syntax::parse_expression_from(source, start).map_err(|error| match value.contains("${") {
                true => error.note("a YAML string is an expression here, so write `batch` for `${batch}`"),
                false => {
                    error.note("a YAML string is an expression here, so a text needs quotes of its own: '\"text\"'")
                }
            }),
        };
        Ok(Self { name: names.remove(0), path: names, value: value? })
    }

    /// The name is changed wherever an experiment sets it. It is changed in the file too, unless the file's is a model
    /// or a dataset that a field of the same name hides.
    fn apply(&self, sweep: bool, declarations: &mut [Definition], outlines: &mut [Outline]) -> Result<()> {
        let name = &*self.name.text;
        let is_field = schema::is_experiment_field(name);
        let declared = declarations.iter().position(|declaration| declaration.is(name));
        let is_set = outlines.iter().any(|outline| outline.sets(name));
        if !is_field && !is_set && declared.is_none() {
            return Err(self.unknown(declarations, outlines));
        }
        let in_file = declared.filter(|&at| declarations[at].kind == DefinitionKind::Let || !is_set);

        // A sweep is an axis, and an override that reads that axis.
        let segments: Vec<_> = [&self.name].into_iter().chain(&self.path).map(|segment| &*segment.text).collect();
        let axis = Name { text: segments.join(".").into(), span: self.name.span.clone() };
        let change = if sweep { Self { value: reading(&axis), ..self.clone() } } else { self.clone() };
        for outline in outlines {
            outline.overridden = true;
            let here = outline.sets(name) || (is_field && declared.is_none());
            if sweep && (here || in_file.is_some()) {
                outline.sweep(GridAxis { in_file: in_file.is_some(), ..GridAxis::from_flag(&axis, &self.value) });
                outline.file_changes.extend(in_file.map(|_| change.clone()));
            }
            if here && !(sweep && self.path.is_empty()) {
                change.apply_to(outline)?;
            }
        }
        in_file.filter(|_| !sweep).inspect(|&at| self.rewrite(&mut declarations[at]));
        Ok(())
    }

    fn apply_to(&self, outline: &mut Outline) -> Result<()> {
        let name = &self.name;
        if self.path.is_empty() {
            if outline.has_axis(&name.text) {
                outline.sweep(GridAxis::from_flag(name, &self.value));
            } else {
                outline.define(Definition::new(name, &self.value, DefinitionKind::Written));
            }
            return Ok(());
        }
        if !outline.definitions.iter().any(|definition| definition.is(&name.text)) {
            // A definition does not see itself, so one that names an axis wraps each value of that axis.
            let definition = if outline.has_axis(&name.text) {
                Definition::new(name, &reading(name), DefinitionKind::Written)
            } else {
                let default =
                    schema::find(EXPERIMENT, &name.text).and_then(schema::Field::default_value).ok_or_else(|| {
                        Diagnostic::error(Code::Override, format!("the experiment `{}` has no `{name}`", outline.name))
                            .at(&name.span)
                    })?;
                Definition::new(name, &Expr { span: name.span.clone(), ..default }, DefinitionKind::Default)
            };
            outline.definitions.push(definition);
        }
        outline.definitions.iter_mut().filter(|definition| definition.is(&name.text)).for_each(|own| self.rewrite(own));
        Ok(())
    }

    fn unknown(&self, declarations: &[Definition], outlines: &[Outline]) -> Diagnostic {
        let definitions = declarations.iter().chain(outlines.iter().flat_map(|outline| &outline.definitions));
        let axes = outlines.iter().flat_map(|outline| &outline.axes).flat_map(GridAxis::names);
        let names = definitions.map(|definition| &definition.name).chain(axes).map(|name| &*name.text);
        let name = &self.name;
        let error = Diagnostic::error(Code::Override, format!("there is no field, `let` or axis called `{name}`"))
            .at(&name.span);
        match hints::field_for(&name.text) {
            Some(field) => error.did_you_mean(field),
            None if *name.text == *VARIANT => {
                error.help(format!("variants are chosen with `--where '{VARIANT} == \"name\"'`"))
            }
            None => error
                .help("an argument is set through its field, as in `model.depth`, `optimizer.lr` or `data.limit`")
                .suggest(&name.text, names.chain(EXPERIMENT.iter().map(|field| field.name))),
        }
    }
}
