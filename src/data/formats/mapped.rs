//! Samples that stay in their file, which may be larger than memory. All processes of a machine share its pages.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use memmap2::Mmap;

use super::{ArrayElement, Imputer};
use crate::spec::{Digest, Shape};

/// The values of a file, which are converted as they are read.
#[derive(Clone)]
pub struct MappedValues {
    map: Arc<Mmap>,
    /// The first value has this offset in the file.
    start: usize,
    element: ArrayElement,
    pub len: usize,
    pub shape: Shape,
    channels_first: bool,
    pub has_bytes: bool,
    /// This is empty, or has an imputer for each value of a sample.
    imputers: Vec<Imputer>,
    /// This changes when the values do.
    pub stamp: Digest,
}

impl MappedValues {
    /// Takes the whole samples of this `shape` that the `map` has from `start` on. `stamp` is that of the file.
    pub fn new(map: Mmap, start: usize, element: ArrayElement, shape: Shape, stamp: Digest) -> Self {
        let len = (map.len() - start) / element.width / shape.elements() * shape.elements();
        let stamp = stamp.then(Digest::of(&(shape, start, element.width)));
        Self {
            map: map.into(),
            start,
            element,
            len,
            shape,
            channels_first: false,
            has_bytes: false,
            imputers: Vec::new(),
            stamp,
        }
    }

    /// Reads the samples as images, whose bytes are pixels.
    pub fn of_images(self, channels_first: bool) -> Self {
        let (has_bytes, stamp) = (self.element.is_byte(), self.stamp.then(Digest::of(&channels_first)));
        Self { channels_first, has_bytes, stamp, ..self }
    }

    pub fn with_imputers(&self, imputers: &[Imputer]) -> Self {
        Self { imputers: imputers.into(), stamp: self.stamp.then(Digest::of_json(&imputers)), ..self.clone() }
    }

    fn bytes(&self, range: Range<usize>) -> &[u8] {
        &self.map[self.start + range.start * self.element.width..self.start + range.end * self.element.width]
    }

    /// See [`Values::raw`](super::Values::raw).
    pub fn raw(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        if !self.has_bytes {
            let mut floats = vec![0.0f32; range.len()];
            self.write_floats(range.start, &mut floats);
            return bytemuck::cast_slice(&floats).to_vec().into();
        }
        let mut bytes = Cow::from(self.bytes(range));
        if self.channels_first {
            put_channels_last(bytes.to_mut(), self.shape);
        }
        bytes
    }

    /// Converts the numbers from `start` on. The values of the last sample may be followed by more in the file.
    pub fn write_floats(&self, start: usize, to: &mut [f32]) {
        self.element.convert(self.bytes(start..start + to.len()), to);
        if self.channels_first {
            put_channels_last(to, self.shape);
        }
        to.iter_mut().zip(self.imputers.iter().cycle()).for_each(|(value, imputer)| *value = imputer.apply(*value));
    }
}

/// Reorders samples that have their channels first.
pub fn put_channels_last<T: Copy>(values: &mut [T], shape: Shape) {
    let (channels, mut planes) = (shape.channels(), Vec::new());
    for sample in values.chunks_exact_mut(shape.elements()).filter(|_| channels > 1) {
        planes.clear();
        planes.extend_from_slice(sample);
        for (channel, plane) in planes.chunks_exact(shape.positions()).enumerate() {
            sample[channel..].iter_mut().step_by(channels).zip(plane).for_each(|(to, &value)| *to = value);
        }
    }
}
