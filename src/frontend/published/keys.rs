//! Reads the keys of a `config.json`, and keeps track of those that nothing has read.

use std::collections::HashSet;

use serde_json::Value;

/// These keys describe the file, a task's head, first weights or how text is sampled, and never the network's body.
const HARMLESS: &str = "architectures model_type transformers_version torch_dtype dtype use_cache initializer_range \
    id2label label2id num_labels problem_type finetuning_task task_specific_params gradient_checkpointing return_dict \
    output_attentions output_hidden_states output_past torchscript use_bfloat16 attn_implementation pretraining_tp \
    chunk_size_feed_forward transformers.js_config is_llama_config unsloth_version unsloth_fixed n_ctx \
    classifier_dropout qa_dropout seq_classif_dropout tie_weights_ tie_word_embeddings reorder_and_upcast_attn \
    max_length min_length do_sample temperature top_k top_p num_beams directionality sbert_ce_default_activation_function \
    encoder_stride layerscale_value use_mask_token out_features out_indices stage_names apply_layernorm \
    reshape_hidden_states max_window_layers num_channels";
const HARMLESS_STARTS: [&str; 3] = ["_", "summary_", "pooler_"];

/// A key that cannot be used. The `problem` continues a sentence that starts with the file's name.
#[derive(Debug)]
pub struct BadKey {
    pub problem: String,
    /// The key, if nothing is known of it.
    pub unknown: Option<String>,
}

/// What a key says, or why it cannot be used.
pub type KeyResult<T> = Result<T, BadKey>;

/// The keys of one JSON object. A key that is `null` counts as absent.
pub struct ConfigKeys<'c> {
    config: &'c Value,
    read: HashSet<&'static str>,
}

impl<'c> ConfigKeys<'c> {
    pub fn new(config: &'c Value) -> Self {
        Self { config, read: HashSet::new() }
    }

    pub fn get(&mut self, key: &'static str) -> &'c Value {
        self.read.insert(key);
        &self.config[key]
    }

    /// Whether the key is there as `null`, which for a few keys differs from being absent.
    pub fn is_null(&self, key: &str) -> bool {
        self.config.get(key).is_some_and(Value::is_null)
    }

    pub fn refuse(&self, key: &str, expected: &str) -> BadKey {
        let problem = match &self.config[key] {
            Value::Null => format!("lacks `{key}`, which must be {expected}"),
            value => format!("has {value} as `{key}`, and exp computes only {expected}"),
        };
        BadKey { problem, unknown: None }
    }

    fn take<T>(
        &mut self,
        key: &'static str,
        default: T,
        expected: &str,
        pick: fn(&Value) -> Option<T>,
    ) -> KeyResult<T> {
        match self.get(key) {
            Value::Null => Ok(default),
            value => pick(value).ok_or_else(|| self.refuse(key, expected)),
        }
    }

    pub fn count(&mut self, key: &'static str, default: usize) -> KeyResult<usize> {
        self.take(key, default, "a whole number from 1 to 16777216", count)
    }

    pub fn counts(&mut self, key: &'static str, default: &[usize]) -> KeyResult<Vec<usize>> {
        let pick = |list: &Value| list.as_array()?.iter().map(count).collect();
        self.take(key, default.into(), "a list of whole numbers above 0", pick)
    }

    pub fn positive(&mut self, key: &'static str, default: f64) -> KeyResult<f64> {
        self.take(key, default, "a number above 0", |value| value.as_f64().filter(|&number| number > 0.0))
    }

    pub fn probability(&mut self, key: &'static str, default: f64) -> KeyResult<f64> {
        let pick = |value: &Value| value.as_f64().filter(|share| (0.0..=1.0).contains(share));
        self.take(key, default, "a number from 0 to 1", pick)
    }

    pub fn flag(&mut self, key: &'static str, default: bool) -> KeyResult<bool> {
        self.take(key, default, "true or false", Value::as_bool)
    }

    /// Returns the name of the layer that computes an activation.
    pub fn activation(&mut self, key: &'static str, default: &'static str) -> KeyResult<&'static str> {
        self.take(key, default, "gelu, gelu_new, gelu_pytorch_tanh, gelu_fast, relu, silu and swish", |value| {
            Some(match value.as_str()? {
                "gelu" => "gelu",
                "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" => "gelu_tanh",
                "relu" => "relu",
                "silu" | "swish" => "silu",
                _ => return None,
            })
        })
    }

    /// Refuses any value of the key but this one.
    pub fn fixed(&mut self, key: &'static str, only: impl Into<Value>) -> KeyResult<()> {
        let (value, only) = (self.get(key), only.into());
        if value.is_null() || *value == only { Ok(()) } else { Err(self.refuse(key, &only.to_string())) }
    }

    /// Refuses the first key that has not been read, unless it switches nothing on or is to be `ignored`.
    pub fn finish(self, ignored: &[String]) -> KeyResult<()> {
        for (key, value) in self.config.as_object().into_iter().flatten() {
            let is_off = value.is_null() || *value == false || value.as_object().is_some_and(|all| all.is_empty());
            let is_harmless = HARMLESS.split_whitespace().any(|known| known == key)
                || HARMLESS_STARTS.iter().any(|start| key.starts_with(start))
                || key.ends_with("_token_id")
                || key.ends_with("_token_ids");
            if !is_off && !is_harmless && !self.read.contains(key.as_str()) && !ignored.contains(key) {
                let problem = format!("has the key `{key}`, which exp does not compute");
                return Err(BadKey { problem, unknown: Some(key.clone()) });
            }
        }
        Ok(())
    }
}

fn count(value: &Value) -> Option<usize> {
    value.as_u64().filter(|count| (1..=1 << 24).contains(count)).map(|count| count as usize)
}
