//! Normalisation. Each kind keeps a mean and a reciprocal standard deviation for the backward pass.

pub mod batch;
pub mod group;
pub mod group_moments;
pub mod layer;

/// The learned scale and shift of each channel, and what is added to a variance.
#[derive(Clone, Copy)]
pub struct ScaleShift<'a> {
    pub weight: &'a [f32],
    pub bias: &'a [f32],
    pub eps: f64,
}

/// The gradients of the input, the scale and the shift.
pub type NormGradients<'a> = [&'a mut [f32]; 3];
