//! `exp predict`: runs a stored trial on new inputs, or samples text from a language model.

use std::path::Path;

use rayon::prelude::*;

use super::predicted_files::PredictedFiles;
use crate::data::{InputArguments, InputReader};
use crate::diagnostic::{Code, Diagnostic, Result, plural};
use crate::random::Key;
use crate::record::{Answer, Answers, have_a_winner, likeliest};
use crate::spec::{DeviceKind, Shape, Task};
use crate::workspace::Workspace;
use crate::workspace::catalog::Catalog;
use crate::workspace::stored_model::{StoredModel, softmax};

const DEFAULT_TOKENS: usize = 200;

/// Shows some answers, and returns whether more are wanted.
type Show<'a> = &'a mut dyn FnMut(&Answers) -> bool;

/// The inputs and the flags of `exp predict`.
pub struct PredictRequest<'a> {
    pub inputs: InputArguments<'a>,
    pub device: Option<DeviceKind>,
    /// The name of a tensor that is wanted in place of the prediction.
    pub output: Option<&'a str>,
    /// The folder that masks and images are written to.
    pub to: Option<&'a Path>,
    /// Only this many of the likeliest classes or tokens count.
    pub top: Option<usize>,
    /// The number of tokens, the temperature and the seed are for a language model alone.
    pub tokens: Option<usize>,
    pub temperature: Option<f32>,
    pub seed: Option<u64>,
}

impl PredictRequest<'_> {
    /// Samples a token from the `logits`, given a `share` that is uniform in [0, 1).
    fn draw(&self, logits: &[f32], share: f64) -> usize {
        let temperature = self.temperature.unwrap_or(1.0);
        let tokens = likeliest(logits, if temperature == 0.0 { 1 } else { self.top.unwrap_or(usize::MAX) });
        let scaled = Vec::from_iter(tokens.iter().map(|&token| (logits[token] - logits[tokens[0]]) / temperature));
        let mut sums = softmax(&scaled).into_iter().scan(0.0, |sum, own| {
            *sum += f64::from(own);
            Some(*sum)
        });
        tokens[sums.position(|sum| sum > share).unwrap_or(0)]
    }
}

/// Hands the answers to `show` as they come, a batch at a time. Returns how many inputs got no answer.
pub fn predict(workspace: &Workspace, name: &str, request: &PredictRequest, show: Show) -> Result<usize> {
    let catalog = Catalog::open(workspace)?;
    let mut model = StoredModel::load(workspace, &catalog, &catalog.find(name)?, request.device)?;
    model.check_tokenizer(workspace, &catalog)?;
    if let Some(output) = request.output {
        model.give_only(output)?;
    }
    let has =
        |task| model.trial.training.objectives.iter().any(|objective| objective.task == task && objective.predicts);
    let refuse = |flags: &str, what: &str| {
        Err(Diagnostic::error(Code::DataMismatch, format!("{flags} for {what}, and the trial {} is none", model.id)))
    };
    match request {
        PredictRequest { to: Some(_), .. } if !PredictedFiles::are_made_by(&model) => {
            refuse("`--to` is", "a model of masks or images")
        }
        _ if has(Task::NextToken) => generate(workspace, &model, request, show).map(|()| 0),
        PredictRequest { top: Some(_), .. } if !has(Task::Classify) => {
            refuse("`--top` is", "a classifier or a language model")
        }
        PredictRequest { tokens: None, temperature: None, seed: None, .. } => answer(workspace, &model, request, show),
        _ => refuse("`--tokens`, `--temperature` and `--seed` are", "a language model"),
    }
}

/// Answers each input. One that cannot be read or whose output is not finite is reported, and the others still get their answers.
fn answer(workspace: &Workspace, model: &StoredModel, request: &PredictRequest, show: Show) -> Result<usize> {
    let expected = model.expected();
    let (inputs, remarks) = workspace.registry.inputs(&expected, &request.inputs)?;
    workspace.remark(remarks.into_iter())?;
    let (reader, pool, len) = (InputReader::new(expected), workspace.registry.pool(), expected.input.elements());
    let (batch, heads) = (model.trial.training.micro_batch.min(inputs.len()).max(1), model.heads());
    let mut files = PredictedFiles::new(model, request.to, &inputs);
    model.infer(workspace, batch, |forward| {
        let (mut done, mut unanswered) = (0, 0);
        for some in inputs.chunks(batch) {
            let mut samples = vec![0.0; some.len() * len];
            let places = some.par_iter().zip(samples.par_chunks_mut(len));
            let written: Vec<_> = pool.install(|| places.map(|(input, to)| reader.write(input, to)).collect());
            let (outputs, mut all) = (forward(&samples, some.len())?, Vec::new());
            for (index, (input, written)) in some.iter().zip(written).enumerate() {
                let answered = written.map_err(|error| Diagnostic::error(Code::DataFormat, error)).and_then(|size| {
                    let answers = model.answers(&samples, &outputs, index, &input.words);
                    Ok((size, answers.ok_or_else(|| model.not_finite(&input.name))?))
                });
                match answered {
                    Ok((size, answers)) => {
                        let written = |(output, answer)| files.write(input, size, (output, &heads[output]), answer);
                        let answers = answers.into_iter().enumerate().map(written);
                        all.push((input.name.clone(), answers.collect::<Result<_>>()?))
                    }
                    Err(error) => {
                        workspace.tell(&error);
                        unanswered += 1;
                    }
                }
            }
            done += some.len();
            workspace.progress("predicting", done, inputs.len());
            if !show(&Answers { outputs: &heads, all }) {
                break;
            }
        }
        Ok(unanswered)
    })
}

/// Continues each prompt, token by token. The model sees the last tokens that fit its context.
fn generate(workspace: &Workspace, model: &StoredModel, request: &PredictRequest, show: Show) -> Result<()> {
    let (tokenizer, prompts) = workspace.registry.prompts(&model.expected(), &request.inputs)?;
    let (context, output) = (model.trial.network.input().elements(), model.trial.network.output_shape(0));
    let mut answers = Answers { outputs: &model.heads(), all: Vec::new() };
    let chat = model.expected().chat();
    let of_the_chat = chat.iter().flat_map(|chat| chat.end_tokens()).filter_map(|token| tokenizer.id_of(&token));
    let published = model.trial.network.published.iter().flat_map(|part| part.model.ends.iter().copied());
    let ends = Vec::from_iter(of_the_chat.chain(published));
    let count = request.tokens.unwrap_or(DEFAULT_TOKENS);
    model.continue_texts(workspace, |next_logits| {
        for prompt in prompts {
            let asked = chat.as_ref().map_or(Ok(prompt.clone()), |chat| chat.ask(&prompt));
            let asked = asked.map_err(|reason| Diagnostic::error(Code::DataFormat, format!("the input {reason}")))?;
            let (mut ids, key) = (tokenizer.ids(&asked, "the input")?, Key::new(request.seed.unwrap_or(0), "sampling"));
            let least = if let Shape::Vector(_) = output { context } else { 1 };
            if ids.len() < least {
                let tokens = plural(ids.len(), "token");
                let message = format!("the input has {tokens}, and this model goes on from at least {least}");
                return Err(Diagnostic::error(Code::DataMismatch, message));
            }
            if ids.len() > context && (chat.is_some() || !model.trial.network.published.is_empty()) {
                let message = format!("the input has {} tokens, and the model sees only the last {context}", ids.len());
                workspace
                    .tell(&Diagnostic::warning(Code::PassedOver, message).help("train it with a longer `context`"));
            }
            let (start, given) = (tokenizer.text(&ids)?, ids.len());
            for step in 0..count {
                let logits = next_logits(&ids)?;
                if !have_a_winner(&logits) {
                    return Err(model.not_finite(&format!("token {} of the text", ids.len() + 1)));
                }
                match request.draw(&logits, key.fraction(step as u64)) as u32 {
                    id if ends.contains(&id) => break,
                    id => ids.push(id),
                }
                workspace.progress("sampling", step + 1, count);
            }
            // The text is decoded as a whole, because what stands between two tokens depends on both.
            let rest = tokenizer.text(&ids)?.strip_prefix(&start).map(String::from);
            let prompt = if chat.is_some() { prompt + "\n" } else { prompt };
            answers.all.push((prompt, vec![Answer::Text(rest.map_or_else(|| tokenizer.text(&ids[given..]), Ok)?)]));
        }
        show(&answers);
        Ok(())
    })
}
