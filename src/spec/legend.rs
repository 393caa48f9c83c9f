//! The legend of a model: the names of its classes, columns and tokens. It is stored as the weights' metadata.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

/// A JSON object that says what the inputs and the outputs of a model stand for.
pub type Legend = serde_json::Map<String, Value>;

/// The keys that say how samples and labels become numbers. No other key counts in a trial's id.
pub const NUMBERING_KEYS: [&str; 3] = ["classes", "columns", "vocabulary"];
/// The key for how texts are cut into words. Without it, a word is a run of letters and digits.
pub const SPLITTING: &str = "splitting";
/// The key for the number of special tokens that a truncated text keeps at its end.
pub const CLOSING: &str = "closing";
/// The key for the hash of a tokenizer's vocabulary.
pub const TOKENIZER: &str = "tokenizer";
/// The key for the least and the greatest value in an array of images that holds floats.
pub const RANGE: &str = "range";
/// The key for the names and the shapes of a model's inputs, if it takes several.
pub const INPUTS: &str = "inputs";
/// The key for the chat template of a model that was trained on dialogues.
pub const CHAT: &str = "chat";
/// The key of the usual step between two rows of a series.
pub const STEP: &str = "step";
/// The key for the binary outputs whose first class is the rarer one. An output without a name is `null`.
pub const FIRST_IS_RARER: &str = "first_is_rarer";

/// The key for the published models that `pretrained` has built.
pub const PUBLISHED: &str = "published";
/// The key for the rank, the alpha and the dropout of a model's adapters.
pub const ADAPTERS: &str = "lora";

/// Returns the names of an output's classes, or `None` if they are known only by their numbers.
pub fn class_names(legend: &Legend, head: Option<&str>) -> Option<Vec<String>> {
    let all = legend.get("classes")?;
    Vec::deserialize(head.and_then(|head| all.get(head)).unwrap_or(all)).ok()
}

pub fn is_first_rarer(legend: &Legend, head: Option<&str>) -> bool {
    let heads = legend.get(FIRST_IS_RARER).and_then(Value::as_array);
    heads.into_iter().flatten().any(|own| own.is_null() || own.as_str() == head)
}

/// The name of one input feature of a table, or of one token id.
pub struct InputName {
    /// The name is unique within its legend.
    pub name: String,
    /// What is subtracted from the feature before it is normalised.
    pub offset: f64,
}

/// Returns the names of the inputs in their order, or `None` if they have no names.
pub fn input_names(legend: &Legend) -> Option<Vec<InputName>> {
    let named = |name: Value| InputName { name: name.to_string(), offset: 0.0 };
    if let Some(characters) = legend.get("vocabulary").and_then(Value::as_array) {
        return Some(characters.iter().cloned().map(named).collect());
    }
    if legend.contains_key(INPUTS) {
        return None;
    }
    let (mut names, mut missing_flags) = (Vec::new(), Vec::new());
    for column in legend.get("columns")?.as_array()? {
        let name = column["name"].as_str()?.to_lowercase();
        if column["kind"] == "text" {
            return Some(column["words"].as_array()?.iter().cloned().map(named).collect());
        } else if let Some(categories) = column["values"].as_array() {
            names.extend(categories.iter().map(|category| named(serde_json::json!([name, category]))));
            continue;
        }
        if column["marked"] == true {
            missing_flags.push(named(serde_json::json!([name, null])));
        }
        names.push(InputName { offset: column["offset"].as_f64()?, ..named(name.into()) });
    }
    names.append(&mut missing_flags);
    Some(names)
}

/// Whether matching weights with the legend `theirs` to `own` by name gives another model than matching by position.
pub fn needs_matching(theirs: &Legend, own: &Legend, heads: &[Option<&str>]) -> bool {
    let differs = |key| theirs.get(key).zip(own.get(key)).is_some_and(|(theirs, own)| theirs != own);
    let has_other_classes = |&head: &Option<&str>| match [theirs, own].map(|legend| class_names(legend, head)) {
        [None, None] => false,
        [Some(theirs), Some(own)] if theirs.len() == own.len() => theirs != own,
        // A head of another width is initialised anew either way.
        [Some(theirs), Some(own)] => !HashSet::<_>::from_iter(theirs).is_disjoint(&HashSet::from_iter(own)),
        _ => true,
    };
    differs("columns") || differs("vocabulary") || heads.iter().any(has_other_classes)
}
