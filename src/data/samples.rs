//! All the samples of one source, in memory.

use crate::record::Digest;
use crate::spec::{PerHead, Shape, Target, Task};

/// Sample after sample, channels last.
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
}

pub enum Labels {
    Classes(Vec<u32>),
    /// `width` for each sample.
    Numbers {
        width: usize,
        values: Vec<f64>,
    },
}

impl Labels {
    pub fn len(&self) -> usize {
        match self {
            Labels::Classes(classes) => classes.len(),
            Labels::Numbers { width, values } => values.len() / width,
        }
    }

    /// What the labels themselves ask for.
    pub fn target(&self) -> Target {
        match self {
            Labels::Classes(classes) => {
                let classes = classes.iter().max().map_or(0, |&largest| largest as usize + 1);
                Target::new(Task::Classify, classes)
            }
            Labels::Numbers { width, values } => {
                let range = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick).unwrap_or_default());
                Target { task: Task::Regress, classes: *width, range: Some(range) }
            }
        }
    }

    fn digest(&self) -> Digest {
        match self {
            Labels::Classes(classes) => Digest::of_bytes(bytemuck::cast_slice(classes)),
            Labels::Numbers { width, values } => Digest::of(&(width, Digest::of_bytes(bytemuck::cast_slice(values)))),
        }
    }
}

pub struct Samples {
    pub shape: Shape,
    pub values: Values,
    pub labels: PerHead<Labels>,
    /// Of the contents, so it is the same however the files are named or compressed.
    pub digest: Digest,
}

/// What can be known of a source without reading all of it.
#[derive(Clone)]
pub struct Summary {
    pub shape: Shape,
    pub count: usize,
    pub targets: PerHead<Target>,
    pub bytes_per_value: usize,
}

impl Samples {
    pub fn new(shape: Shape, values: Values, labels: PerHead<Labels>) -> Self {
        let kind = if let Values::Bytes(_) = values { "u8" } else { "f32" };
        let of_labels = match &labels {
            PerHead::All(labels) => labels.digest(),
            each => Digest::of(&each.iter().map(|(head, labels)| (head, labels.digest())).collect::<Vec<_>>()),
        };
        let digest = Digest::of(&(shape, kind, Digest::of_bytes(values.as_bytes()), of_labels));
        Self { shape, values, labels, digest }
    }

    #[inline(always)]
    pub fn write(&self, sample: usize, to: &mut [f32]) {
        let range = sample * to.len()..(sample + 1) * to.len();
        match &self.values {
            Values::Bytes(bytes) => {
                for (to, &byte) in to.iter_mut().zip(&bytes[range]) {
                    *to = f32::from(byte) / 255.0;
                }
            }
            Values::Floats(floats) => to.copy_from_slice(&floats[range]),
        }
    }
}

impl Summary {
    pub fn bytes(&self) -> u64 {
        let labels: usize =
            self.targets.values().map(|target| if target.task == Task::Regress { 2 * target.classes } else { 1 }).sum();
        (self.count as u64)
            .saturating_mul((self.shape.elements() * self.bytes_per_value + labels * size_of::<f32>()) as u64)
    }
}
