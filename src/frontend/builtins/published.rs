//! The built-ins for published models and their adapters.

use std::rc::Rc;

use super::entry::{Arguments, BuiltinEntry, builtins};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::eval::{LayerValue, PublishedLayer, Setting, Value};
use crate::frontend::published::{BadKey, translate};
use crate::spec::{Lora, LoraSize, Start};

pub const ADAPTERS: &[BuiltinEntry] = builtins! {
    /// For `adapters`: LoRA, as PEFT has it. `layers` names the dense layers that get one, such as `["q_proj", "v_proj"]`;
    /// `none` is all but the head.
    "lora(rank = 8, alpha = 8, dropout = 0, layers = none)" => lora,
};

fn lora(args: &Arguments) -> Result<Value> {
    let (rank, alpha) = (args.get("rank").count()?, args.get("alpha").positive()?);
    let size = LoraSize { rank, alpha, dropout: args.get("dropout").decay()? };
    let layers = args.get("layers").optional(|all| all.one_or_each(|name| name.located(Setting::string)))?;
    if layers.as_ref().is_some_and(Vec::is_empty) {
        return Err(args.get("layers").must_be(Code::Range, "at least one name, or `none`"));
    }
    Ok(Value::Adapters(Rc::new(Lora { size, layers })))
}

pub fn pretrained(args: &Arguments) -> Result<Value> {
    let given = args.get("source");
    let source = match &given.term.value {
        Value::Start(source @ (Start::Hub { .. } | Start::File(_))) => source.clone(),
        Value::Text(..) => Start::File(given.path(args.world)?),
        _ => return Err(given.must_be(Code::Type, "`hub(name)` or a folder")),
    };
    let (head, ignored) = (args.get("head").optional(Setting::boolean)?, args.get("ignore").strings()?);
    let model = args.world.published(&source).map_err(|error| error.blame(&given.term.span))?;
    let call = translate(&model.config, head.unwrap_or(true), &ignored).map_err(|BadKey { problem, unknown }| {
        let error = Diagnostic::error(Code::Start, format!("the config.json of {} {problem}", model.name));
        let help =
            unknown.map(|key| format!("if it does not change the network, give `pretrained` `ignore = [{key:?}]`"));
        help.into_iter().fold(error.at(&given.term.span), Diagnostic::help)
    })?;
    if head == Some(true) && !call.is_a_language_model {
        let error = args.get("head").must_be(Code::Range, "left out, because only a language model has its own");
        return Err(error.help("add one, as in `pretrained(base) -> first_token -> dense(classes)`"));
    }
    Ok(LayerValue::Published(PublishedLayer { model, call, span: args.span.clone() }).into())
}
