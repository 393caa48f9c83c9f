//! How timm, torchvision and Hugging Face name a ResNet's and a ViT's layers in a state dict, in forward order.

use std::collections::BTreeMap;

use crate::spec::PretrainedTensor;

const IMAGENET: [[f32; 3]; 2] = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]];
const HALVES: [[f32; 3]; 2] = [[0.5; 3]; 2];
/// The suffixes that a layer's tensors add to its name. A class token has none.
const ENDINGS: [&str; 7] = ["", ".weight", "_weight", ".bias", "_bias", ".running_mean", ".running_var"];

/// One library's names for a model's layers. They are separated by spaces, and any may be absent from a file. `a|b|c`
/// are concatenated into one layer, as query, key and value are.
pub struct Naming {
    /// In a model with a head, the names of the backbone start with this.
    prefix: &'static str,
    stem: &'static str,
    /// `%` stands for the number of a stage, and `#` for that of a block in it.
    block: &'static str,
    layers: &'static str,
    end: &'static str,
    head: &'static str,
    /// The epsilon of the model's layer norms. A ResNet has none.
    pub eps: Option<f64>,
    pub usual_normalizer: [[f32; 3]; 2],
}

const NAMINGS: [Naming; 5] = [
    // timm and torchvision.
    Naming {
        prefix: "",
        stem: "conv1 bn1",
        block: "layer%.#",
        layers: "conv1 bn1 conv2 bn2 conv3 bn3 downsample.0 downsample.1",
        end: "",
        head: "fc",
        eps: None,
        usual_normalizer: IMAGENET,
    },
    // Hugging Face.
    Naming {
        prefix: "resnet.",
        stem: "embedder.embedder.convolution embedder.embedder.normalization",
        block: "encoder.stages.%.layers.#",
        layers: "layer.0.convolution layer.0.normalization layer.1.convolution layer.1.normalization \
                 layer.2.convolution layer.2.normalization shortcut.convolution shortcut.normalization",
        end: "",
        head: "classifier.1",
        eps: None,
        usual_normalizer: IMAGENET,
    },
    // timm.
    Naming {
        prefix: "",
        stem: "patch_embed.proj cls_token pos_embed",
        block: "blocks.#",
        layers: "norm1 attn.qkv attn.proj norm2 mlp.fc1 mlp.fc2",
        end: "norm",
        head: "head",
        eps: Some(1e-6),
        usual_normalizer: HALVES,
    },
    // torchvision, whose published files have the older names for the two dense layers.
    Naming {
        prefix: "",
        stem: "conv_proj class_token encoder.pos_embedding",
        block: "encoder.layers.encoder_layer_#",
        layers: "ln_1 self_attention.in_proj self_attention.out_proj ln_2 mlp.0 mlp.linear_1 mlp.3 mlp.linear_2",
        end: "encoder.ln",
        head: "heads.head",
        eps: Some(1e-6),
        usual_normalizer: IMAGENET,
    },
    // Hugging Face.
    Naming {
        prefix: "vit.",
        stem: "embeddings.patch_embeddings.projection embeddings.cls_token embeddings.position_embeddings",
        block: "encoder.layer.#",
        layers: "layernorm_before attention.attention.query|attention.attention.key|attention.attention.value \
                 attention.output.dense layernorm_after intermediate.dense output.dense",
        end: "layernorm",
        head: "classifier",
        eps: Some(1e-12),
        usual_normalizer: HALVES,
    },
];

/// The shape of each tensor, by its name.
pub type TensorShapes = BTreeMap<String, Vec<usize>>;

/// The tensors of a file that follows one of the known namings, in the order of the standard model.
pub struct Recognized {
    pub naming: &'static Naming,
    pub tensors: Vec<PretrainedTensor>,
    /// The number of blocks in each stage.
    pub blocks: Vec<usize>,
}

/// Removes the tensors of the `layers` whose names start with `within` from `left`, and returns them.
fn take(left: &mut TensorShapes, within: &str, layers: &str, is_spare: bool) -> Vec<PretrainedTensor> {
    let tensor = |(layer, ending): (&str, &str)| {
        let names = Vec::from_iter(layer.split('|').map(|part| format!("{within}{part}{ending}")));
        let first = left.get(&names[0]).filter(|dims| !dims.is_empty());
        let mut dims = first.filter(|&dims| names.iter().all(|name| left.get(name) == Some(dims)))?.clone();
        names.iter().for_each(|name| _ = left.remove(name));
        dims[0] = dims[0].saturating_mul(names.len());
        // Tokens and positions have an axis for the batch.
        if let [1, _, _] = dims[..] {
            dims.remove(0);
        }
        Some(PretrainedTensor { names, dims, is_spare })
    };
    layers.split_whitespace().flat_map(|layer| ENDINGS.map(|ending| (layer, ending))).filter_map(tensor).collect()
}

impl Naming {
    fn read(&'static self, left: &mut TensorShapes, prefix: &str) -> Option<Recognized> {
        let mut tensors = Some(take(left, prefix, self.stem, false)).filter(|stem| !stem.is_empty())?;
        let mut blocks = Vec::new();
        for stage in 0..if self.block.contains('%') { 5 } else { 1 } {
            let block = |number: usize| {
                let name = self.block.replace('%', &stage.to_string()).replace('#', &number.to_string());
                Some(take(left, &format!("{prefix}{name}."), self.layers, false)).filter(|own| !own.is_empty())
            };
            let all = Vec::from_iter((0..).map_while(block));
            blocks.extend(Some(all.len()).filter(|&count| count > 0));
            tensors.extend(all.into_iter().flatten());
        }
        tensors.extend(take(left, prefix, self.end, false));
        tensors.extend(take(left, "", self.head, true));
        // A classifier uses neither the pooler nor the mask token.
        take(left, prefix, "pooler.dense embeddings.mask_token", true);
        (!blocks.is_empty()).then_some(Recognized { naming: self, tensors, blocks })
    }
}

/// Finds the naming that a file follows. It also returns the tensors that the standard model has no place for.
pub fn recognize(all: &TensorShapes) -> Option<(Recognized, TensorShapes)> {
    NAMINGS.iter().flat_map(|naming| [(naming, naming.prefix), (naming, "")]).find_map(|(naming, prefix)| {
        let mut left = all.clone();
        Some((naming.read(&mut left, prefix)?, left))
    })
}
