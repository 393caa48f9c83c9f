//! All the samples of one source, in memory.

use crate::record::Digest;
use crate::spec::Shape;

/// Sample after sample, channels last.
pub enum Values {
    /// 255 stands for 1.
    Bytes(Vec<u8>),
    Floats(Vec<f32>),
}

pub struct Samples {
    pub shape: Shape,
    pub values: Values,
    pub labels: Vec<u32>,
    /// Of the contents, so it is the same however the files are named or compressed.
    pub digest: Digest,
}

/// What can be known of a source without reading all of it.
#[derive(Clone, Copy)]
pub struct Summary {
    pub shape: Shape,
    pub count: usize,
    /// One more than the largest label.
    pub classes: usize,
    pub bytes_per_value: usize,
}

impl Samples {
    pub fn new(shape: Shape, values: Values, labels: Vec<u32>) -> Self {
        let (kind, bytes): (_, &[u8]) = match &values {
            Values::Bytes(bytes) => ("u8", bytes),
            Values::Floats(floats) => ("f32", bytemuck::cast_slice(floats)),
        };
        let digest =
            Digest::of(&(shape, kind, Digest::of_bytes(bytes), Digest::of_bytes(bytemuck::cast_slice(&labels))));
        Self { shape, values, labels, digest }
    }

    pub fn write(&self, sample: usize, to: &mut [f32]) {
        let range = sample * to.len()..(sample + 1) * to.len();
        match &self.values {
            Values::Bytes(bytes) => {
                to.iter_mut().zip(&bytes[range]).for_each(|(to, &byte)| *to = f32::from(byte) / 255.0)
            }
            Values::Floats(floats) => to.copy_from_slice(&floats[range]),
        }
    }
}

impl Summary {
    pub fn bytes(self) -> u64 {
        (self.count as u64).saturating_mul((self.shape.elements() * self.bytes_per_value + size_of::<u32>()) as u64)
    }
}
