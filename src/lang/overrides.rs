//! `--set NAME=EXPR`, applied to the tree before anything is evaluated.

use super::fields::{self, EXPERIMENT};
use super::outline::{Axis, Outline};
use super::scope::{Definition, Kind};
use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source, Span};
use crate::syntax::{self, Expr, ExprKind, Name};

struct Override {
    name: Name,
    /// The arguments after the name, as in `optimizer.lr`.
    path: Vec<Name>,
    value: Expr,
}

pub fn apply(flags: &[String], declarations: &mut [Definition], outlines: &mut [Outline]) -> Result<()> {
    for flag in flags {
        let change = Override::parse(flag)?;
        let name = &*change.name.text;
        // The file's own name comes before a field that the experiment has left out.
        let declared = declarations.iter_mut().find(|declaration| declaration.is(name));
        let is_field = fields::find(EXPERIMENT, name).is_some();
        let mut applied = false;
        for outline in outlines.iter_mut() {
            outline.overridden = true;
            if outline.sets(name) || (is_field && declared.is_none()) {
                change.apply_to(outline)?;
                applied = true;
            }
        }
        match declared {
            // An experiment's field may hide the file's name, or be worked out from it. Either way it is set once.
            Some(_) if applied && is_field => {}
            Some(declaration) => change.rewrite(declaration),
            None if applied => {}
            None => return Err(change.unknown(declarations, outlines)),
        }
    }
    Ok(())
}

impl Override {
    fn parse(flag: &str) -> Result<Self> {
        let target = flag.split_once('=').map_or(flag, |(target, _)| target);
        let source = Source::new("--set", flag, Origin::Flag);
        let malformed = || {
            Diagnostic::error(Code::Override, "`--set` takes NAME=EXPR")
                .at(&Span::new(&source, 0..source.text.len()))
                .help("for example `--set epochs=3` or `--set optimizer.lr=3e-4`")
        };
        let mut names = Vec::new();
        let mut start = 0;
        for segment in target.split('.') {
            let text = segment.trim();
            if text.is_empty() || !segment.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == ' ') {
                return Err(malformed());
            }
            names.push(Name { text: text.into(), span: Span::new(&source, start..start + segment.len()) });
            start += segment.len() + 1;
        }
        let value = flag.get(start..).ok_or_else(malformed)?;
        let value = syntax::parse_expression(&Source::new(format!("--set {}", target.trim()), value, Origin::Flag))?;
        Ok(Self { name: names.remove(0), path: names, value })
    }

    fn rewrite(&self, definition: &mut Definition) {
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
                outline.sweep(Axis::new(vec![name.clone()], self.value.clone(), true));
            } else {
                outline.define(Definition::new(name, &self.value, Kind::Written));
            }
            return Ok(());
        }
        if !outline.definitions.iter().any(|definition| definition.is(&name.text)) {
            // A definition does not see itself, so one that names an axis wraps each value of that axis.
            let definition = if outline.has_axis(&name.text) {
                Definition::new(name, &Expr::new(ExprKind::Name(name.clone()), name.span.clone()), Kind::Written)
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
        outline.definitions.iter_mut().filter(|definition| definition.is(&name.text)).for_each(|d| self.rewrite(d));
        Ok(())
    }

    fn unknown(&self, declarations: &[Definition], outlines: &[Outline]) -> Diagnostic {
        let definitions = declarations.iter().chain(outlines.iter().flat_map(|outline| &outline.definitions));
        let axes = outlines.iter().flat_map(|outline| &outline.axes).flat_map(Axis::names);
        let names = definitions.map(|definition| &definition.name).chain(axes).map(|name| &*name.text);
        let name = &self.name;
        Diagnostic::error(Code::Override, format!("there is no field, `let` or axis called `{name}`"))
            .at(&name.span)
            .help(format!("an argument is set through its field, as in `optimizer.{name}` or `model.{name}`"))
            .suggest(&name.text, names.chain(EXPERIMENT.iter().map(|field| field.name)))
    }
}
