//! A model's tensors, and how they start.

use serde::Serialize;

use crate::spec::Init;

#[derive(Clone, Debug, Serialize)]
pub struct Parameter {
    pub name: String,
    /// As PyTorch has them.
    pub dims: Vec<usize>,
    /// Whether this is the weight of a product, `[out, in, …]`.
    pub is_matrix: bool,
    pub start: Distribution,
    /// False for what no gradient moves, such as batch-norm's statistics.
    pub trainable: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub enum Distribution {
    Constant(f32),
    Uniform {
        low: f32,
        high: f32,
    },
    Normal {
        std: f32,
    },
    /// The positional encoding of Vaswani and others (2017), for tokens of this width.
    Sinusoids {
        width: usize,
    },
}

impl Distribution {
    /// What `nn.Linear` and `nn.Conv2d` draw their weights and biases from.
    pub fn by_fan_in(fan_in: usize) -> Self {
        Self::symmetric(1.0 / (fan_in as f64).sqrt())
    }

    fn symmetric(bound: f64) -> Self {
        Self::Uniform { low: -bound as f32, high: bound as f32 }
    }
}

impl Parameter {
    pub fn new(name: &str, dims: Vec<usize>, start: Distribution) -> Self {
        Self { name: name.into(), dims, is_matrix: false, start, trainable: true }
    }

    pub fn buffer(name: &str, dims: Vec<usize>, start: Distribution) -> Self {
        Self { trainable: false, ..Self::new(name, dims, start) }
    }

    pub fn matrix(name: &str, dims: Vec<usize>, init: Option<Init>) -> Self {
        let (fan_in, fan_out) = (product(&dims[1..]), dims[0].saturating_mul(product(&dims[2..])));
        let (kaiming, xavier) = (2.0 / fan_in as f64, 2.0 / (fan_in as f64 + fan_out as f64));
        let normal = |variance: f64| Distribution::Normal { std: variance.sqrt() as f32 };
        let uniform = |variance: f64| Distribution::symmetric((3.0 * variance).sqrt());
        let start = match init {
            None => Distribution::by_fan_in(fan_in),
            Some(Init::KaimingNormal) => normal(kaiming),
            Some(Init::KaimingUniform) => uniform(kaiming),
            Some(Init::XavierNormal) => normal(xavier),
            Some(Init::XavierUniform) => uniform(xavier),
            Some(Init::Normal(std)) => Distribution::Normal { std: std as f32 },
            Some(Init::Uniform(low, high)) => Distribution::Uniform { low: low as f32, high: high as f32 },
            Some(Init::Zeros) => Distribution::Constant(0.0),
        };
        Self { is_matrix: true, ..Self::new(name, dims, start) }
    }

    pub fn elements(&self) -> usize {
        product(&self.dims)
    }
}

pub fn product(dims: &[usize]) -> usize {
    dims.iter().copied().fold(1, usize::saturating_mul)
}
