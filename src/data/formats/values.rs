//! The values of samples in memory, as bytes or as floats.

use std::sync::Arc;

use crate::spec::Digest;

/// Values lie sample after sample, with the channels last.
pub enum Values {
    /// 255 stands for 1.
    Bytes(Vec<u8>),
    Floats(Vec<f32>),
}

impl Values {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Values::Bytes(bytes) => bytes,
            Values::Floats(floats) => bytemuck::cast_slice(floats),
        }
    }

    #[inline(always)]
    pub fn write(&self, sample: usize, to: &mut [f32]) {
        let range = sample * to.len()..(sample + 1) * to.len();
        match self {
            Values::Bytes(bytes) => scale(&bytes[range], to),
            Values::Floats(floats) => to.copy_from_slice(&floats[range]),
        }
    }
}

#[inline(always)]
pub fn scale(bytes: &[u8], to: &mut [f32]) {
    for (to, &byte) in to.iter_mut().zip(bytes) {
        *to = f32::from(byte) / 255.0;
    }
}

/// Loaded values come with their digest and their range, which take a pass over all of them.
pub struct LoadedValues {
    pub values: Values,
    pub digest: Digest,
    /// Floats have their least and their greatest value here.
    pub range: Option<[f32; 2]>,
}

impl LoadedValues {
    pub fn new(values: Values) -> Arc<Self> {
        let widen = |[least, most]: [f32; 2], &value: &f32| [least.min(value), most.max(value)];
        let range = match &values {
            Values::Floats(floats) => Some(floats.iter().fold([f32::MAX, f32::MIN], widen)),
            Values::Bytes(_) => None,
        };
        Arc::new(Self { digest: Digest::of_bytes(values.as_bytes()), range, values })
    }
}

/// Tells whether values in this range may be pixels, from 0 for black to 1 for white.
pub fn is_within_one([least, most]: [f32; 2]) -> bool {
    least >= 0.0 && most <= 1.0
}
