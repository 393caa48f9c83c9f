//! A model's parameters, and their initialisation.

use crate::spec::Init;

/// A tensor that a model keeps: a weight, a bias or what PyTorch calls a buffer.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    /// The dimensions are in PyTorch's order.
    pub dims: Vec<usize>,
    /// Whether this is the weight of a matmul or a convolution, `[out, in, …]`.
    pub is_matrix: bool,
    pub start: InitDistribution,
    /// It is false for what no gradient moves, such as batch-norm's statistics.
    pub trainable: bool,
}

/// What a parameter's initial values are drawn from.
#[derive(Clone, Copy, Debug)]
pub enum InitDistribution {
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

impl InitDistribution {
    /// The distribution from which `nn.Linear` and `nn.Conv2d` draw their weights and biases.
    pub fn by_fan_in(fan_in: usize) -> Self {
        Self::symmetric(1.0 / (fan_in as f64).sqrt())
    }

    fn symmetric(bound: f64) -> Self {
        Self::Uniform { low: -bound as f32, high: bound as f32 }
    }
}

impl Parameter {
    pub fn new(name: &str, dims: Vec<usize>, start: InitDistribution) -> Self {
        Self { name: name.into(), dims, is_matrix: false, start, trainable: true }
    }

    pub fn buffer(name: &str, dims: Vec<usize>, start: InitDistribution) -> Self {
        Self { trainable: false, ..Self::new(name, dims, start) }
    }

    pub fn matrix(name: &str, dims: Vec<usize>, init: Option<Init>) -> Self {
        let fan_in = saturating_product(&dims[1..]);
        let fan_out = dims[0].saturating_mul(saturating_product(&dims[2..]));
        let (kaiming, xavier) = (2.0 / fan_in as f64, 2.0 / (fan_in as f64 + fan_out as f64));
        let normal = |variance: f64| InitDistribution::Normal { std: variance.sqrt() as f32 };
        let uniform = |variance: f64| InitDistribution::symmetric((3.0 * variance).sqrt());
        let start = match init {
            None => InitDistribution::by_fan_in(fan_in),
            Some(Init::KaimingNormal) => normal(kaiming),
            Some(Init::KaimingUniform) => uniform(kaiming),
            Some(Init::XavierNormal) => normal(xavier),
            Some(Init::XavierUniform) => uniform(xavier),
            Some(Init::Normal(std)) => InitDistribution::Normal { std: std as f32 },
            Some(Init::Uniform(low, high)) => InitDistribution::Uniform { low: low as f32, high: high as f32 },
            Some(Init::Zeros) => InitDistribution::Constant(0.0),
        };
        Self { is_matrix: true, ..Self::new(name, dims, start) }
    }

    pub fn elements(&self) -> usize {
        saturating_product(&self.dims)
    }
}

pub fn saturating_product(dims: &[usize]) -> usize {
    dims.iter().copied().fold(1, usize::saturating_mul)
}
