//! An epilogue with its operands on the device.

use super::launch::Arg::{self, Absent, Float, In, Out};
use super::slice::DeviceSlice;
use crate::ir::program::EpilogueEnd;
use crate::spec::Activation;

/// The `Epilogue` of `epilogue.cu`.
#[derive(Clone, Copy, Default)]
pub struct DeviceEpilogue {
    /// It may be the result's own memory.
    pub addend: Option<DeviceSlice>,
    pub last: Option<EpilogueEnd>,
    pub kept: Option<DeviceSlice>,
    pub beside: Option<DeviceSlice>,
    pub copy: Option<DeviceSlice>,
}

impl DeviceEpilogue {
    pub fn tensors(self) -> impl Iterator<Item = DeviceSlice> {
        [self.addend, self.kept, self.beside, self.copy].into_iter().flatten()
    }

    pub fn arg(self) -> Arg {
        let (last, activation) = match self.last {
            None => ("NOTHING", Activation::Relu),
            Some(EpilogueEnd::Activate { activation, keeps_input: false }) => ("ACTIVATE", activation),
            Some(EpilogueEnd::Activate { activation, keeps_input: true }) => ("ACTIVATE_BESIDE", activation),
            Some(EpilogueEnd::Gradient(activation)) => ("GRADIENT", activation),
        };
        let (kind, leak) = activation_kind(activation);
        let reads = [self.addend, self.kept].map(|read| read.map_or(Absent, In));
        let writes = [self.beside, self.copy].map(|written| written.map_or(Absent, Out));
        Arg::Struct(
            format!("Epilogue<{last}, {kind}>"),
            reads.into_iter().chain(writes).chain(leak.map(Float)).collect(),
        )
    }
}

/// An `Activation` of `epilogue.cu`, and the slope of a leaky one.
pub fn activation_kind(activation: Activation) -> (&'static str, Option<f32>) {
    match activation {
        Activation::Relu => ("RELU", None),
        Activation::LeakyRelu(leak) => ("LEAKY_RELU", Some(leak)),
        Activation::Gelu => ("GELU", None),
        Activation::Silu => ("SILU", None),
        Activation::Tanh => ("TANH", None),
        Activation::Sigmoid => ("SIGMOID", None),
    }
}

/// The `Statistics` of `batch_norm.cu`.
#[derive(Clone, Copy)]
pub enum Statistics {
    Moments {
        mean: Option<DeviceSlice>,
        variance: DeviceSlice,
        eps: f64,
    },
    /// All means, and then all reciprocal deviations.
    Kept(DeviceSlice),
}

impl Statistics {
    pub fn arg(self) -> Arg {
        Arg::fields(match self {
            Statistics::Moments { mean, variance, eps } => {
                vec![mean.map_or(Absent, In), In(variance), Absent, Float(eps as f32)]
            }
            Statistics::Kept(both) => vec![In(both), Absent, In(both.skip(both.len / 2))],
        })
    }
}

/// The sums down a result's columns that batch-norm needs, and where they go.
#[derive(Clone, Copy)]
pub enum NormSums {
    Moments([DeviceSlice; 2]),
    /// The result is the gradient of the batch-norm of `x`.
    AffineGradient {
        x: DeviceSlice,
        moments: [DeviceSlice; 2],
        eps: f64,
        gradients: [DeviceSlice; 2],
    },
}
