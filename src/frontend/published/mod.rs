//! Translates the `config.json` of a published model into a call of a model of `std.published`.
//!
//! The defaults of absent keys are those of `transformers`. The call is made of numbers and of our own names alone.

mod keys;

use std::f64::consts::TAU;

use serde_json::Value;

pub use keys::BadKey;
use keys::{ConfigKeys, KeyResult};

const FAMILIES: &str = "gpt2, llama, mistral, qwen2, bert, roberta, xlm-roberta, distilbert, vit, dinov2 and resnet";
/// No published model has wider heads, and each needs a list of frequencies.
const WIDEST_HEAD: usize = 4096;

/// The model that a configuration describes.
#[derive(Debug)]
pub struct FamilyCall {
    pub text: String,
    /// The most tokens that it has learned positions for.
    pub most_tokens: Option<usize>,
    pub is_a_language_model: bool,
}

/// A language model ends with its logits if it is to have a `head`.
pub fn translate(config: &Value, head: bool, ignored: &[String]) -> KeyResult<FamilyCall> {
    let mut keys = ConfigKeys::new(config);
    let family = config["model_type"].as_str().unwrap_or_default();
    let (text, most_tokens) = match family {
        "gpt2" => gpt2(&mut keys, head)?,
        "llama" | "mistral" | "qwen2" => (llama(&mut keys, family, head)?, None),
        "bert" | "roberta" | "xlm-roberta" => bert(&mut keys, family != "bert")?,
        "distilbert" => distilbert(&mut keys)?,
        "vit" | "dinov2" => (image_transformer(&mut keys, family == "dinov2")?, None),
        "resnet" => (resnet(&mut keys)?, None),
        _ => return Err(keys.refuse("model_type", &format!("one of {FAMILIES}"))),
    };
    keys.finish(ignored)?;
    Ok(FamilyCall { text, most_tokens, is_a_language_model: matches!(family, "gpt2" | "llama" | "mistral" | "qwen2") })
}

/// Reads a number of heads that `width` can be split into.
fn heads(keys: &mut ConfigKeys, key: &'static str, default: usize, width: usize) -> KeyResult<usize> {
    let heads = keys.count(key, default)?;
    if width.is_multiple_of(heads) { Ok(heads) } else { Err(keys.refuse(key, &format!("a divisor of {width}"))) }
}

fn gpt2(keys: &mut ConfigKeys, head: bool) -> KeyResult<(String, Option<usize>)> {
    keys.fixed("scale_attn_weights", true)?;
    let (vocabulary, positions) = (keys.count("vocab_size", 50257)?, keys.count("n_positions", 1024)?);
    let (width, depth) = (keys.count("n_embd", 768)?, keys.count("n_layer", 12)?);
    let (heads, inner) = (heads(keys, "n_head", 12, width)?, keys.count("n_inner", 4 * width)?);
    let (act, eps) = (keys.activation("activation_function", "gelu_tanh")?, keys.positive("layer_norm_epsilon", 1e-5)?);
    let [a, b, c] = ["embd_pdrop", "attn_pdrop", "resid_pdrop"].map(|key| keys.probability(key, 0.1));
    let (dropouts, tied) = ([a?, b?, c?], keys.flag("tie_word_embeddings", true)?);
    let sizes = format!("{vocabulary}, {positions}, {width}, {depth}, {heads}, {inner}");
    Ok((format!("gpt2({sizes}, {act}, {eps:?}, {dropouts:?}, {tied}, {head})"), Some(positions)))
}

fn llama(keys: &mut ConfigKeys, family: &str, head: bool) -> KeyResult<String> {
    let (vocabulary, inner, key_heads) = match family {
        "qwen2" => (151_936, 22016, Some(32)),
        "mistral" => (32000, 14336, Some(8)),
        _ => (32000, 11008, None),
    };
    let (vocabulary, inner) = (keys.count("vocab_size", vocabulary)?, keys.count("intermediate_size", inner)?);
    let (width, depth) = (keys.count("hidden_size", 4096)?, keys.count("num_hidden_layers", 32)?);
    let query_heads = keys.count("num_attention_heads", 32)?;
    let key_heads = heads(keys, "num_key_value_heads", key_heads.unwrap_or(query_heads), query_heads)?;
    let head_width = keys.count("head_dim", width / query_heads)?;
    if !head_width.is_multiple_of(2) || !(2..=WIDEST_HEAD).contains(&head_width) {
        return Err(keys.refuse("head_dim", &format!("an even number up to {WIDEST_HEAD}")));
    }
    let frequencies = frequencies(keys, head_width)?;
    let (act, eps) = (keys.activation("hidden_act", "silu")?, keys.positive("rms_norm_eps", 1e-6)?);
    let (dropout, tied) = (keys.probability("attention_dropout", 0.0)?, keys.flag("tie_word_embeddings", false)?);
    // Rotary positions go on for ever.
    keys.get("max_position_embeddings");
    let (biases, window) = match family {
        "qwen2" => {
            // Its window counts only under `use_sliding_window`.
            keys.fixed("use_sliding_window", false)?;
            keys.get("sliding_window");
            if keys.get("layer_types").as_array().into_iter().flatten().any(|own| own != "full_attention") {
                return Err(keys.refuse("layer_types", "full_attention"));
            }
            ([true, false, false], None)
        }
        "mistral" if keys.is_null("sliding_window") => ([false; 3], None),
        "mistral" => ([false; 3], Some(keys.count("sliding_window", 4096)?)),
        _ => {
            let of_attention = keys.flag("attention_bias", false)?;
            ([of_attention, of_attention, keys.flag("mlp_bias", false)?], None)
        }
    };
    let window = window.map_or("none".into(), |window| window.to_string());
    let sizes = format!("{vocabulary}, {width}, {depth}, {query_heads}, {key_heads}, {inner}");
    Ok(format!("llama({sizes}, {act}, {eps:?}, {frequencies:?}, {biases:?}, {dropout:?}, {window}, {tied}, {head})"))
}

/// The angle by which each pair of a head's features turns from one token to the next.
fn frequencies(keys: &mut ConfigKeys, head_width: usize) -> KeyResult<Vec<f64>> {
    let (scaling, parameters) = (keys.get("rope_scaling"), keys.get("rope_parameters"));
    let mut rope = ConfigKeys::new(if scaling.is_null() { parameters } else { scaling });
    let base = rope.positive("rope_theta", keys.positive("rope_theta", 10_000.0)?)?;
    let plain = (0..head_width / 2).map(|pair| base.powf(-2.0 * pair as f64 / head_width as f64));
    let kind_key = if rope.get("rope_type").is_null() { "type" } else { "rope_type" };
    rope.get("type");
    let frequencies: Vec<f64> = match rope.get(kind_key).as_str() {
        None | Some("default") => plain.collect(),
        Some("linear") => {
            let factor = rope.positive("factor", 1.0)?;
            plain.map(|frequency| frequency / factor).collect()
        }
        Some("llama3") => {
            let (factor, context) =
                (rope.positive("factor", 8.0)?, rope.count("original_max_position_embeddings", 8192)?);
            let (low, high) = (rope.positive("low_freq_factor", 1.0)?, rope.positive("high_freq_factor", 4.0)?);
            let scaled = |frequency: f64| {
                let kept = ((context as f64 * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            };
            plain.map(scaled).collect()
        }
        Some(_) => return Err(rope.refuse(kind_key, "default, linear and llama3")),
    };
    if !frequencies.iter().all(|frequency| frequency.is_finite()) {
        return Err(keys.refuse("rope_theta", "rotary positions with finite frequencies"));
    }
    rope.finish(&[]).map_err(|bad| BadKey { unknown: None, ..bad }).map(|()| frequencies)
}

fn bert(keys: &mut ConfigKeys, is_roberta: bool) -> KeyResult<(String, Option<usize>)> {
    keys.fixed("position_embedding_type", "absolute")?;
    let vocabulary = keys.count("vocab_size", if is_roberta { 50265 } else { 30522 })?;
    let (positions, types) = (keys.count("max_position_embeddings", 512)?, keys.count("type_vocab_size", 2)?);
    // RoBERTa keeps the positions up to its id of padding for the padding.
    let first = if is_roberta { 1 + keys.get("pad_token_id").as_u64().unwrap_or(1).min(1 << 24) as usize } else { 0 };
    let (width, depth) = (keys.count("hidden_size", 768)?, keys.count("num_hidden_layers", 12)?);
    let (heads, inner) = (heads(keys, "num_attention_heads", 12, width)?, keys.count("intermediate_size", 3072)?);
    let (act, eps) = (keys.activation("hidden_act", "gelu")?, keys.positive("layer_norm_eps", 1e-12)?);
    let dropout = keys.probability("hidden_dropout_prob", 0.1)?;
    let of_attention = keys.probability("attention_probs_dropout_prob", 0.1)?;
    let sizes = format!("{vocabulary}, {positions}, {first}, {types}, {width}, {depth}, {heads}, {inner}");
    Ok((format!("bert({sizes}, {act}, {eps:?}, {dropout:?}, {of_attention:?})"), Some(positions.saturating_sub(first))))
}

fn distilbert(keys: &mut ConfigKeys) -> KeyResult<(String, Option<usize>)> {
    let (vocabulary, positions) = (keys.count("vocab_size", 30522)?, keys.count("max_position_embeddings", 512)?);
    let (width, depth) = (keys.count("dim", 768)?, keys.count("n_layers", 6)?);
    let (heads, inner) = (heads(keys, "n_heads", 12, width)?, keys.count("hidden_dim", 3072)?);
    let act = keys.activation("activation", "gelu")?;
    let (dropout, of_attention) = (keys.probability("dropout", 0.1)?, keys.probability("attention_dropout", 0.1)?);
    let sizes = format!("{vocabulary}, {positions}, {width}, {depth}, {heads}, {inner}");
    Ok((format!("distilbert({sizes}, {act}, {dropout:?}, {of_attention:?})"), Some(positions)))
}

fn image_transformer(keys: &mut ConfigKeys, is_dinov2: bool) -> KeyResult<String> {
    let patch = keys.count("patch_size", if is_dinov2 { 14 } else { 16 })?;
    let side = (keys.count("image_size", 224)? / patch).max(1);
    let (width, depth) = (keys.count("hidden_size", 768)?, keys.count("num_hidden_layers", 12)?);
    let heads = heads(keys, "num_attention_heads", 12, width)?;
    let (inner, eps) = match is_dinov2 {
        true => ((width as f64 * keys.positive("mlp_ratio", 4.0)?) as u32 as usize, 1e-6),
        false => (keys.count("intermediate_size", 3072)?, 1e-12),
    };
    let (act, eps) = (keys.activation("hidden_act", "gelu")?, keys.positive("layer_norm_eps", eps)?);
    let (bias, dropout) = (keys.flag("qkv_bias", true)?, keys.probability("hidden_dropout_prob", 0.0)?);
    let of_attention = keys.probability("attention_probs_dropout_prob", 0.0)?;
    let all = format!("{patch}, {side}, {width}, {depth}, {heads}, {inner}, {act}, {eps:?}, {bias}, {dropout:?}");
    Ok(match is_dinov2 {
        true => format!("dinov2({all}, {of_attention:?}, {:?})", keys.probability("drop_path_rate", 0.0)?),
        false => format!("vit({all}, {of_attention:?})"),
    })
}

fn resnet(keys: &mut ConfigKeys) -> KeyResult<String> {
    keys.fixed("hidden_act", "relu")?;
    let (widths, depths) =
        (keys.counts("hidden_sizes", &[256, 512, 1024, 2048])?, keys.counts("depths", &[3, 4, 6, 3])?);
    if widths.len() != depths.len() {
        return Err(keys.refuse("depths", "a list as long as `hidden_sizes`"));
    }
    let bottleneck = match keys.get("layer_type").as_str() {
        None | Some("bottleneck") => true,
        Some("basic") => false,
        Some(_) => return Err(keys.refuse("layer_type", "basic and bottleneck")),
    };
    let (stem, strides_first) = (keys.count("embedding_size", 64)?, keys.flag("downsample_in_bottleneck", false)?);
    let first_stride = 1 + usize::from(keys.flag("downsample_in_first_stage", false)?);
    Ok(format!("resnet({stem}, {widths:?}, {depths:?}, {bottleneck}, {strides_first}, {first_stride})"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_that_would_change_the_network_is_refused_by_name() {
        for (config, key) in [
            (json!({ "model_type": "t5" }), "model_type"),
            (
                json!({ "model_type": "gpt2", "scale_attn_by_inverse_layer_idx": true }),
                "scale_attn_by_inverse_layer_idx",
            ),
            (json!({ "model_type": "gpt2", "scale_attn_weights": false }), "scale_attn_weights"),
            (json!({ "model_type": "gpt2", "n_head": 5 }), "n_head"),
            (json!({ "model_type": "llama", "rope_scaling": { "rope_type": "yarn" } }), "rope_type"),
            (
                json!({ "model_type": "llama", "rope_parameters": { "partial_rotary_factor": 0.5 } }),
                "partial_rotary_factor",
            ),
            (json!({ "model_type": "llama", "quantization_config": { "bits": 4 } }), "quantization_config"),
            (json!({ "model_type": "qwen2", "use_sliding_window": true }), "use_sliding_window"),
            (json!({ "model_type": "bert", "position_embedding_type": "relative_key" }), "position_embedding_type"),
            (json!({ "model_type": "bert", "is_decoder": true }), "is_decoder"),
            (json!({ "model_type": "bert", "hidden_act": "relu) -> error(" }), "hidden_act"),
            (json!({ "model_type": "distilbert", "sinusoidal_pos_embds": true }), "sinusoidal_pos_embds"),
            (json!({ "model_type": "dinov2", "use_swiglu_ffn": true }), "use_swiglu_ffn"),
            (json!({ "model_type": "resnet", "depths": [1] }), "depths"),
        ] {
            let problem = translate(&config, true, &[]).unwrap_err().problem;
            assert!(problem.contains(&format!("`{key}`")), "{problem}");
        }
    }

    #[test]
    fn only_an_unknown_key_can_be_ignored() {
        let with = |key: &str| translate(&json!({ "model_type": "gpt2", key: "odd" }), true, &[key.into()]);
        assert!(with("author").is_ok() && with("activation_function").is_err());
    }
}
