//! Applies a published model: evaluates its family's call in the standard library, and notes which weights it made.

use super::elaboration::{CodeRole, Numbering};
use super::value::{PublishedLayer, Value};
use super::{Evaluator, FrameOwner, Scope};
use crate::diagnostic::{Code, Diagnostic, Origin, Result, Source, Span};
use crate::frontend::resolve::Definition;
use crate::frontend::{stdlib, syntax};
use crate::ir::model::PublishedPart;
use crate::spec::Shape;

thread_local! {
    /// This module imports nothing, so it needs no linking.
    static FAMILIES: FrameOwner = {
        let (name, text) = stdlib::PUBLISHED;
        let (file, _) = syntax::parse_file(&Source::new(name, text, Origin::Library));
        FrameOwner::new(Definition::all(&file.declarations).into(), &Scope::default())
    };
}

impl Evaluator<'_> {
    pub(super) fn published(&mut self, layer: &PublishedLayer, input: Value) -> Result<Value> {
        let PublishedLayer { model, call, span } = layer;
        let state = self.graph(span)?;
        state.allow("`pretrained`", &[CodeRole::Model], span)?;
        check_input(layer, input.wire().map(|wire| state.graph.shape(wire)), span)?;

        // Its weights have their published names, so a second model in the same place gets a number before them.
        let number = state.numbering.number();
        let is_taken = state.graph.published.iter().any(|part| part.prefix == state.numbering.prefix);
        let outer = is_taken.then(|| std::mem::replace(&mut state.numbering, Numbering::under(&number)));
        let (next, first) = (state.numbering.next, state.graph.parameter_count());
        let prefix = state.numbering.prefix.clone();

        let mut scope = FAMILIES.with(FrameOwner::scope);
        let family = self.layer(&stdlib::parse_constant(&call.text), &mut scope, "this");
        let output = family.and_then(|family| self.elaborate(&family, input)).map_err(|error| {
            // The calls within the family mean nothing to the user.
            let own = Diagnostic::error(error.code, &error.message).at(span);
            let own = own.note(format!("in {}, as its config.json describes it", model.name));
            error.help.iter().fold(own, Diagnostic::help)
        })?;

        let state = self.graph(span)?;
        state.numbering.next = next;
        if let Some(outer) = outer {
            state.numbering = outer;
        }
        let parameters = first..state.graph.parameter_count();
        state.graph.published.push(PublishedPart { model: model.clone(), span: span.clone(), prefix, parameters });
        Ok(output)
    }
}

fn check_input(PublishedLayer { model, call, .. }: &PublishedLayer, input: Option<Shape>, span: &Span) -> Result<()> {
    let refuse = |problem: String, help: String| {
        Err(Diagnostic::error(Code::LayerInput, format!("{} {problem}", model.name)).at(span).help(help))
    };
    let its_tokenizer = || "give the source of the texts its `tokenizer`, as in `tokenizer = hub(…)`".to_string();
    let colours = model.config["num_channels"].as_u64().unwrap_or(3) as usize;
    match input {
        Some(Shape::Image { channels, .. }) if model.takes_images() && channels == colours => Ok(()),
        _ if model.takes_images() => refuse(
            format!("takes images with {colours} channels"),
            "a dataset with `shape = [3, …]` reads grey image files as colour".into(),
        ),
        Some(Shape::Tokens { count, .. }) => match call.most_tokens.filter(|&most| count > most) {
            Some(most) => refuse(
                format!("has positions for {most} tokens, but gets {count}"),
                format!("write `context = {most}`"),
            ),
            None => Ok(()),
        },
        _ => refuse("takes token ids".into(), its_tokenizer()),
    }
}
