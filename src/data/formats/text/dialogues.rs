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

/// Reads a record's turns: a list of messages, or a prompt and an answer.
fn turns(record: &Value) -> Option<Vec<Turn>> {
    let turn = |role: &str, content: &str| Turn { role: role.into(), content: content.into() };
    let message = |own: &Value| {
        let role = match own["role"].as_str().or(own["from"].as_str())? {
            "human" => "user",
            "gpt" | "model" => "assistant",
            other => other,
        };
        match own["content"].as_array() {
            Some(parts) => {
                Some(turn(role, &parts.iter().map(|part| part["text"].as_str()).collect::<Option<String>>()?))
            }
            None => Some(turn(role, own["content"].as_str().or(own["value"].as_str())?)),
        }
    };
    let lists = ["messages", "conversations", "prompt", "completion"].iter().filter_map(|key| record[key].as_array());
    if lists.clone().next().is_some() {
        return lists.flatten().map(message).collect();
    }
    // Alpaca has an `input`, and Dolly a `context`, besides its `instruction`.
    let parts = Vec::from_iter(PROMPTS.iter().filter_map(|key| record[key].as_str()).filter(|part| !part.is_empty()));
    let answer = ANSWERS.iter().find_map(|key| record[key].as_str()).filter(|_| !parts.is_empty())?;
    let system = record["system"].as_str().map(|content| turn("system", content));
    Some(system.into_iter().chain([turn("user", &parts.join("\n\n")), turn("assistant", answer)]).collect())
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
    let (text, answers) = chat.with_answers(&turns)?;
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
