//! Lays out the turns of a dialogue as one text, by a Hugging Face chat template.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind};
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// Without a template, each turn is a line, and an answer ends with the end of a text.
const PLAIN: &str =
    "{% for turn in messages %}{{ turn.content }}{{ eos_token if turn.role == 'assistant' else '\\n' }}{% endfor %}";
/// A template may take so many steps for one dialogue.
const FUEL: u64 = 10_000_000;

/// One turn of a dialogue.
#[derive(Serialize)]
pub struct Turn {
    pub role: String,
    pub content: String,
    /// What else a message has for the template, such as `tool_calls`.
    #[serde(flatten)]
    pub more: Map<String, Value>,
}

impl Turn {
    pub fn new(role: &str, content: &str) -> Self {
        Self { role: role.into(), content: content.into(), more: Map::new() }
    }

    /// An answer with a `weight` of 0 is only there for what follows it.
    fn is_trained(&self) -> bool {
        self.role == "assistant" && self.more.get("weight").and_then(Value::as_f64) != Some(0.0)
    }
}

/// `transformers` has the tag `generation` to mark an answer, and it changes no text.
static GENERATION_TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})").expect("it is a constant"));

/// A chat template, with the tokens that it may name. It is stored with a model.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ChatFormat {
    pub template: String,
    bos_token: String,
    eos_token: String,
}

impl ChatFormat {
    /// Reads what the files beside a `tokenizer.json` say. `end_of_text` serves if they name no such token.
    pub fn beside(tokenizer: &Path, end_of_text: String) -> Result<Self, String> {
        let read = |name: &str| std::fs::read_to_string(tokenizer.with_file_name(name)).ok();
        let config = read("tokenizer_config.json").map(|text| serde_json::from_str::<Value>(&text)).transpose();
        let config = config.map_err(|error| format!("tokenizer_config.json is no JSON: {error}"))?.unwrap_or_default();
        let token = |name: &str| config[name].as_str().or(config[name]["content"].as_str()).map(String::from);
        let named = config["chat_template"].as_array().into_iter().flatten().find(|own| own["name"] == "default");
        let template = named.map_or(&config["chat_template"], |own| &own["template"]).as_str().map(String::from);
        Ok(Self {
            template: read("chat_template.jinja").or(template).unwrap_or(PLAIN.into()),
            bos_token: token("bos_token").unwrap_or_default(),
            eos_token: token("eos_token").unwrap_or(end_of_text),
        })
    }

    /// Lays out one question, up to where its answer would begin.
    pub fn ask(&self, question: &str) -> Result<String, String> {
        self.render(&[Turn::new("user", question)], &Value::Null, true)
    }

    /// Lists what ends an answer: the end of a text, and the token in angle brackets that the template puts after one.
    pub fn end_tokens(&self) -> Vec<String> {
        const MARK: &str = "\u{1}";
        let laid_out = self.render(&[Turn::new("user", "?"), Turn::new("assistant", MARK)], &Value::Null, false);
        let after =
            laid_out.as_ref().ok().and_then(|text| text.rsplit_once(MARK)?.1.trim_start().split_inclusive('>').next());
        [self.eos_token.clone()]
            .into_iter()
            .chain(after.filter(|token| token.starts_with('<')).map(String::from))
            .collect()
    }

    /// Lays out the `turns`. If it `asks`, the text ends where the next answer would begin.
    fn render(&self, turns: &[Turn], tools: &Value, asks: bool) -> Result<String, String> {
        let render = || {
            let mut environment = Environment::new();
            environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
            environment.set_fuel(Some(FUEL));
            environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
            let refuse = |message: String| Err::<String, _>(Error::new(ErrorKind::InvalidOperation, message));
            environment.add_function("raise_exception", refuse);
            let (bos, eos) = (&self.bos_token, &self.eos_token);
            let mut variables =
                json!({ "messages": turns, "add_generation_prompt": asks, "bos_token": bos, "eos_token": eos });
            let as_a_condition = |tag: &Captures| {
                format!("{}{}{}", &tag[1], if tag.get(2).is_some() { "endif" } else { "if true" }, &tag[3])
            };
            if !tools.is_null() {
                variables["tools"] = tools.clone();
            }
            environment.render_str(&GENERATION_TAG.replace_all(&self.template, as_a_condition), Serde(variables))
        };
        render().map_err(|error: Error| format!("fails in the chat template: {error}"))
    }

    /// Lays out a whole dialogue, and finds the bytes of each answer in it.
    pub fn with_answers(&self, turns: &[Turn], tools: &Value) -> Result<(String, Vec<Range<usize>>), String> {
        let (whole, mut answers) = (self.render(turns, tools, false)?, Vec::new());
        for at in (1..turns.len()).filter(|&at| turns[at].is_trained()) {
            let [before, with] = [self.render(&turns[..at], tools, true)?, self.render(&turns[..=at], tools, false)?];
            // A template may end the whole dialogue with the end of a text.
            let with = with.strip_suffix(&self.eos_token).filter(|_| !whole.starts_with(&with)).unwrap_or(&with);
            if !with.starts_with(&before) {
                let asked = before.trim_end().lines().next_back().unwrap_or_default();
                return Err(format!(
                    "has an answer that the chat template does not put after its prompt, which ends in {asked:?}"
                ));
            } else if !whole.starts_with(with) {
                return Err("is laid out by the chat template so that later turns change earlier ones".into());
            }
            answers.push(before.len()..with.len());
        }
        Ok((whole, answers))
    }
}
