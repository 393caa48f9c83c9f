//! Checks that a pretrained model's `config.json` describes the standard ResNet or ViT. The tensors cannot tell: a
//! ResNet with blurred pooling has the same ones as a plain ResNet.

use regex::Regex;
use serde_json::Value;

/// timm's names for networks that differ from the standard ones in nothing but the shapes of their tensors.
const TIMM_RESNETS: &str = r"^(tv_|gluon_|ssl_|swsl_|ig_)?((wide_)?resnet\d+(_2|_v1b)?|resnext\d+_\d+x\d+d)$";
const TIMM_VITS: &str = r"^(vit|deit)_(tiny|small|base|large|huge)_patch\d+_\d+(_in21k|_dino|_sam)?$";

/// Returns the first key of `config` whose value makes it another network, and that value.
pub fn first_difference(config: &Value, is_a_vit: bool) -> Option<(&str, &Value)> {
    let (names, types, activation, pool) = match is_a_vit {
        true => (TIMM_VITS, &["vit", "vit_mae", "vit_msn", "timm_wrapper"][..], "gelu", "token"),
        false => (TIMM_RESNETS, &["resnet", "timm_wrapper"][..], "relu", "avg"),
    };
    let names = Regex::new(names).expect("it is a constant");
    let is_standard = |key: &str, value: &Value| match key {
        // A tag after the full stop names the weights.
        "architecture" => {
            value.as_str().and_then(|name| name.split('.').next()).is_some_and(|name| names.is_match(name))
        }
        "model_type" => types.iter().any(|known| value == known),
        "hidden_act" => value == activation,
        "global_pool" => value == pool,
        "downsample_in_bottleneck" | "downsample_in_first_stage" => value == false,
        _ => true,
    };
    let entries = |object| Value::as_object(object).into_iter().flatten().filter(|(_, value)| !value.is_null());
    // These keys of timm's `model_args` show in the tensors, count only in training, or are read elsewhere.
    let is_harmless = |key: &str, value: &Value| match key {
        "depth" | "embed_dim" | "img_size" | "in_chans" | "layers" | "mlp_ratio" | "num_classes" | "patch_size" => true,
        "attn_drop_rate" | "drop_block_rate" | "drop_path_rate" | "drop_rate" | "zero_init_last" => true,
        "num_heads" => true,
        "global_pool" => value == pool,
        _ => false,
    };
    let of_the_model = entries(config).find(|(key, value)| !is_standard(key, value));
    let of_its_arguments = entries(&config["model_args"]).find(|(key, value)| !is_harmless(key, value));
    of_the_model.or(of_its_arguments).map(|(key, value)| (key.as_str(), value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn another_network_with_the_same_tensors_is_named_by_its_key() {
        for (config, is_a_vit, key) in [
            (json!({ "architecture": "resnet50", "global_pool": "avg", "model_args": { "in_chans": 1 } }), false, None),
            (json!({ "model_type": "resnet", "downsample_in_bottleneck": false, "hidden_act": "relu" }), false, None),
            (json!({ "architecture": "vit_small_patch16_224.dino", "global_pool": "token" }), true, None),
            (Value::Null, true, None),
            (json!({ "architecture": "resnetaa50" }), false, Some("architecture")),
            (json!({ "architecture": "resnetblur50" }), false, Some("architecture")),
            (json!({ "architecture": "resnet50", "model_args": { "output_stride": 8 } }), false, Some("output_stride")),
            (json!({ "architecture": "resnet18", "global_pool": "max" }), false, Some("global_pool")),
            (
                json!({ "model_type": "resnet", "downsample_in_bottleneck": true }),
                false,
                Some("downsample_in_bottleneck"),
            ),
            (json!({ "architecture": "vit_base_patch16_224", "global_pool": "avg" }), true, Some("global_pool")),
            (json!({ "model_type": "vit", "hidden_act": "quick_gelu" }), true, Some("hidden_act")),
        ] {
            assert_eq!(first_difference(&config, is_a_vit).map(|(key, _)| key), key, "{config}");
        }
    }
}
