//! A model that was published in the format of Hugging Face's `transformers`, and the adapters that may be put on one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Digest, Legend, Located, legend};

/// What `DistributedDataParallel` and `torch.compile` put before the names of a model's tensors.
const WRAPPERS: [&str; 2] = ["module", "_orig_mod"];
/// In a model with a head, the names of the body start with one of these.
const BODIES: [&str; 8] = ["transformer", "model", "bert", "distilbert", "roberta", "vit", "dinov2", "resnet"];

/// A published model, as far as its files are at hand. All but the files are stored with the weights of a trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// The name that messages use.
    pub name: String,
    /// This tells it from the other models of a spec: its name on the Hub with the revision, or its folder.
    pub address: String,
    pub commit: Option<String>,
    pub config: Value,
    /// The mean and the deviation of each channel of its images, if it states them.
    pub normalizer: Option<[Vec<f32>; 2]>,
    /// The hash of its tokenizer's vocabulary.
    pub tokenizer: Option<Digest>,
    /// The tokens with which a language model ends its text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ends: Vec<u32>,
    /// The hash of its files of weights. It is `None` until they have been read.
    pub digest: Option<Digest>,
    #[serde(skip)]
    pub files: Option<PublishedFiles>,
}

/// The safetensors files of a published model, each with the time of its last change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PublishedFiles {
    pub paths: Vec<(PathBuf, Option<SystemTime>)>,
    /// Each tensor is listed by its [`plain_name`].
    pub tensors: BTreeMap<String, PublishedTensor>,
}

/// Where a tensor lies among the files of a published model.
#[derive(Clone, Debug, PartialEq)]
pub struct PublishedTensor {
    /// Its name in the file, without those of wrappers.
    pub name: String,
    pub file: usize,
    pub bytes: Range<u64>,
    pub dims: Vec<usize>,
    /// The name of its type in the file, such as `BF16`.
    pub dtype: String,
}

pub fn without_wrappers(name: &str) -> String {
    Vec::from_iter(name.split('.').filter(|part| !WRAPPERS.contains(part))).join(".")
}

/// Returns the name that a tensor has in all ways of saving its model: with a head or without, and in old releases.
pub fn plain_name(name: &str) -> String {
    let name = without_wrappers(name);
    let name = Vec::from_iter(name.split('.').skip_while(|part| BODIES.contains(part))).join(".");
    name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
}

impl Published {
    /// Reads the models that were stored with some weights.
    pub fn all_in(legend: &Legend) -> Vec<Self> {
        legend.get(legend::PUBLISHED).and_then(|all| Vec::deserialize(all).ok()).unwrap_or_default()
    }

    /// Whether its files have the weight with this name as `[in, out]`, as GPT-2 has those of its blocks.
    pub fn is_transposed(&self, name: &str) -> bool {
        let is_a_projection =
            [".c_attn.weight", ".c_proj.weight", ".c_fc.weight"].iter().any(|end| name.ends_with(end));
        self.config["model_type"] == "gpt2" && is_a_projection
    }

    pub fn ties_its_head(&self) -> bool {
        self.config["tie_word_embeddings"].as_bool().unwrap_or(self.config["model_type"] == "gpt2")
    }

    /// Finds the tensor for the parameter with this `name`. Of two that are tied, a file may have either.
    pub fn tensor(&self, name: &str) -> Option<&PublishedTensor> {
        let (tensors, name) = (&self.files.as_ref()?.tensors, plain_name(name));
        let has_a_twin = self.ties_its_head() && ["wte.weight", "embed_tokens.weight"].contains(&&*name);
        tensors.get(&name).or_else(|| tensors.get("lm_head.weight").filter(|_| has_a_twin))
    }

    pub fn takes_images(&self) -> bool {
        ["vit", "dinov2", "resnet"].iter().any(|family| self.config["model_type"] == *family)
    }

    /// How its images are normalised: as it states, or else as is usual in its family.
    pub fn image_normalizer(&self) -> Option<[Vec<f32>; 2]> {
        let usual = match self.config["model_type"] == "vit" {
            true => [[0.5; 3]; 2],
            false => [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]],
        };
        self.takes_images().then(|| self.normalizer.clone().unwrap_or(usual.map(Vec::from)))
    }
}

/// Low-rank adaptation (Hu and others, 2021): a frozen dense layer gets a trained branch `alpha / rank · B · A`.
#[derive(Clone, Debug, PartialEq)]
pub struct Lora {
    pub size: LoraSize,
    /// Without names, every dense layer but the head is adapted.
    pub layers: Option<Vec<Located<String>>>,
}

/// The numbers of a [`Lora`], which are stored with the weights.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoraSize {
    pub rank: usize,
    pub alpha: f64,
    pub dropout: f64,
}

impl LoraSize {
    /// These follow a layer's name in the names of its two matrices, as in PEFT.
    pub const MATRICES: [&str; 2] = [".lora_A.weight", ".lora_B.weight"];

    pub fn of(legend: &Legend) -> Option<Self> {
        Self::deserialize(legend.get(legend::ADAPTERS)?).ok().filter(|size| size.rank > 0)
    }

    pub fn scale(self) -> f32 {
        (self.alpha / self.rank as f64) as f32
    }

    pub fn is_a_matrix(name: &str) -> bool {
        Self::MATRICES.iter().any(|end| name.ends_with(end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tensor_has_one_name_however_its_model_was_saved() {
        for name in
            ["h.0.ln_1.bias", "transformer.h.0.ln_1.bias", "_orig_mod.module.transformer.h.0._orig_mod.ln_1.bias"]
        {
            assert_eq!(plain_name(name), "h.0.ln_1.bias");
        }
        assert_eq!(plain_name("bert.embeddings.LayerNorm.gamma"), "embeddings.LayerNorm.weight");
        assert_eq!(
            plain_name("distilbert.transformer.layer.0.ffn.lin1.bias"),
            plain_name("transformer.layer.0.ffn.lin1.bias")
        );
    }
}
