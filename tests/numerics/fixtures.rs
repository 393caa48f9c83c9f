//! Reads what `tests/fixtures/make.py` wrote.

use std::collections::HashMap;
use std::sync::LazyLock;

use safetensors::SafeTensors;
use serde::Deserialize;

const FILE: &[u8] = include_bytes!("../fixtures/pytorch.safetensors");

static TENSORS: LazyLock<SafeTensors> = LazyLock::new(|| SafeTensors::deserialize(FILE).unwrap());

#[derive(Deserialize)]
pub struct Case {
    name: String,
    /// What is tested, as it is written in a spec.
    pub text: String,
    /// The dimensions of a layer's input.
    pub shape: Vec<usize>,
}

pub fn cases(kind: &str) -> Vec<Case> {
    let (_, header) = SafeTensors::read_metadata(FILE).unwrap();
    let mut all: HashMap<String, Vec<Case>> =
        serde_json::from_str(&header.metadata().as_ref().unwrap()["cases"]).unwrap();
    all.remove(kind).filter(|cases| !cases.is_empty()).unwrap()
}

impl Case {
    pub fn tensor(&self, what: &str) -> Vec<f32> {
        bytemuck::pod_collect_to_vec(self.view(what).data())
    }

    pub fn dims(&self, what: &str) -> Vec<usize> {
        self.view(what).shape().to_vec()
    }

    /// How many of this case's tensors have names that start with `prefix`.
    pub fn count(&self, prefix: &str) -> usize {
        TENSORS.names().iter().filter(|name| name.starts_with(&format!("{}/{prefix}", self.name))).count()
    }

    fn view(&self, what: &str) -> safetensors::tensor::TensorView<'static> {
        TENSORS
            .tensor(&format!("{}/{what}", self.name))
            .unwrap_or_else(|_| panic!("PyTorch has no {what} for {}", self.text))
    }
}
