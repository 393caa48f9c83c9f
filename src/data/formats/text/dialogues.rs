//! Reads dialogues from JSON Lines as padded token ids, with a label only where the next token is part of an answer.

use std::rc::Rc;

use rayon::prelude::*;
use serde_json::Value;

use super::Tokenizer;
use crate::data::errors::{self, SampleKind, malformed};
use crate::data::files;
use crate::data::formats::chat::{ChatFormat, Turn};
use crate::data::formats::{Array, Contents, LabelForm, LabelGrids, RawLabels, ReadContext, Values, json};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::spec::{DataFile, Located, PerHead, Shape, Task};

/// The id that fills up a dialogue.
pub const DIALOGUE_PADDING: u32 = 0;

const PROMPTS: [&str; 5] = ["prompt", "instruction", "question", "input", "context"];
const ANSWERS: [&str; 4] = ["answer", "completion", "response", "output"];
const SYSTEM_PROMPTS: [&str; 2] = ["system", "system_prompt"];

fn message(own: &Value) -> Option<Turn> {
    let role = own["role"].as_str().or(own["from"].as_str())?.to_lowercase();
    let role = match &*role {
        "human" => "user",
        "gpt" | "model" => "assistant",
        other => other,
    };
    let content = match &own["content"] {
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect::<Option<String>>()?,
        Value::Null if own["tool_calls"].is_array() => String::new(),
        content => content.as_str().or(own["value"].as_str())?.into(),
    };
    let mut more = own.as_object()?.clone();
    more.retain(|key, value| !value.is_null() && !["role", "from", "content", "value"].contains(&&**key));
    Some(Turn { more, ..Turn::new(role, &content) })
}

/// Reads a prompt and its answer, after the pairs of them in `history`.
fn exchange(record: &Value) -> Option<Vec<Turn>> {
    // Alpaca has an `input`, and Dolly a `context`, besides its `instruction`.
    let parts = Vec::from_iter(PROMPTS.iter().filter_map(|key| record[key].as_str()).filter(|part| !part.is_empty()));
    let answer = ANSWERS.iter().find_map(|key| record[key].as_str()).filter(|_| !parts.is_empty())?;
    let mut turns = Vec::new();
    for pair in record["history"].as_array().into_iter().flatten() {
        turns.extend([Turn::new("user", pair[0].as_str()?), Turn::new("assistant", pair[1].as_str()?)]);
    }
    turns.extend([Turn::new("user", &parts.join("\n\n")), Turn::new("assistant", answer)]);
    Some(turns)
}

/// Reads a record's turns: a list of messages, or a prompt and an answer. A system prompt beside them comes first.
fn turns(record: &Value) -> Option<Vec<Turn>> {
    let lists = ["messages", "conversations", "prompt", "completion"].iter().filter_map(|key| record[key].as_array());
    let mut turns: Vec<_> =
        if lists.clone().next().is_some() { lists.flatten().map(message).collect() } else { exchange(record) }?;
    let system = SYSTEM_PROMPTS.iter().find_map(|key| record[key].as_str().filter(|text| !text.is_empty()));
    if let Some(system) = system.filter(|_| turns.first().is_none_or(|first| first.role != "system")) {
        turns.insert(0, Turn::new("system", system));
    }
    Some(turns)
}

/// Returns each token of a dialogue, with whether it is part of an answer. An error follows the record's place.
fn tokens(
    record: &Value,
    chat: &ChatFormat,
    tokenizer: &Tokenizer,
    context: usize,
) -> Result<Vec<(u32, bool)>, String> {
    let turns = turns(record)
        .ok_or("has neither `messages` with a `role` and a `content` of text, nor a `prompt` and an `answer`")?;
    if turns
        .iter()
        .filter_map(|turn| turn.more.get("weight"))
        .any(|weight| ![Some(0.0), Some(1.0)].contains(&weight.as_f64()))
    {
        return Err("has a `weight` that is neither 0 nor 1".into());
    }
    let (text, answers) = chat.with_answers(&turns, &record["tools"])?;
    let tokens =
        tokenizer.ids_with_offsets(&text, false).map_err(|error| format!("fails, because {}", error.message))?;
    let is_answered =
        |bytes: std::ops::Range<usize>| answers.iter().any(|own| own.start < bytes.end && bytes.start < own.end);
    let tokens = Vec::from_iter(tokens.into_iter().map(|(id, bytes)| (id, is_answered(bytes))));
    match tokens.iter().skip(1).position(|&(_, is_answer)| is_answer) {
        None => Err("has no answer".into()),
        Some(at) if at >= context => {
            Err(format!("has no answer within a `context` of {context}; it needs {}", tokens.len() - 1))
        }
        Some(_) => Ok(tokens),
    }
}

pub fn read(
    reader: &ReadContext,
    source: &Located<DataFile>,
    tokenizer: &Located<DataFile>,
    context: usize,
) -> Result<Contents> {
    let (file, own) = (reader.obtain(source)?, Tokenizer::read(reader, tokenizer)?);
    let chat = match &reader.options.chat {
        Some(stored) => stored.clone(),
        None => {
            let (path, end) = (Tokenizer::file_in(reader.obtain(tokenizer)?), own.text(own.end_of_text().as_slice())?);
            ChatFormat::beside(&path, end)
                .map_err(|cause| malformed(&path, format!("cannot be used, because {cause}")))?
        }
    };
    let (records, mut errors) = json::records(&file, &files::text::read(&file, None)?)?;
    let tokenize = |(_, record): &(usize, Value)| tokens(record, &chat, &own, context);
    let all: Vec<_> = (reader.pool)().install(|| records.par_iter().map(tokenize).collect());

    let (mut values, mut grids, mut lines, mut longer) = (Vec::new(), LabelGrids::default(), Vec::new(), Vec::new());
    for (&(line, _), tokens) in records.iter().zip(all) {
        match tokens {
            Err(reason) => errors.push(format!("line {line} of {} {reason}", file.display())),
            Ok(tokens) => {
                let ids = tokens.iter().map(|&(id, _)| id).chain(std::iter::repeat(DIALOGUE_PADDING)).take(context);
                values.extend(ids.map(|id| id as f32));
                // Where a cut leaves that id at the end, it is taken for padding, and so predicts nothing.
                let real = tokens[..tokens.len().min(context)].iter().rposition(|&(id, _)| id != DIALOGUE_PADDING);
                let next = tokens[1..]
                    .iter()
                    .take(real.map_or(1, |last| last + 1))
                    .map(|&(id, is_answer)| is_answer.then_some(id));
                grids.push_sequence(&Vec::from_iter(next.chain(std::iter::repeat(None)).take(context)));
                longer.extend(Some(tokens.len() - 1).filter(|&len| len > context));
                lines.push(line);
            }
        }
    }
    let mut remarks = Vec::from_iter(errors::report_unreadable(
        &errors,
        SampleKind::Row,
        lines.len(),
        reader.options.skip,
        &file.span,
    )?);
    remarks.extend(longer.iter().max().map(|longest| {
        let message = format!(
            "{} of {} are cut; the longest has {longest} tokens",
            longer.len(),
            plural(lines.len(), "dialogue")
        );
        Diagnostic::new(Severity::Note, Code::PassedOver, message).at(&file.span)
    }));

    let (vocabulary, name) = (own.vocabulary, file.display().to_string());
    let classes = LabelForm::numbered((0..vocabulary as u32).collect()).into();
    let form = LabelForm::Dense { grids: grids.into(), classes, task: Task::NextToken };
    let place = Rc::new(move |sample| format!("line {} of {name}", lines[sample]));
    let mut array = Array::now(Shape::Tokens { count: context, vocabulary }, Values::Floats(values));
    (array.tokenizer, array.chat) = (Some(own), Some(chat));
    let labels = PerHead::All(RawLabels { form, span: file.span.clone(), place });
    Ok(Contents { skipped: errors.len(), remarks, ..Contents::of_array(array, labels) })
}
