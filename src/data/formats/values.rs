//! The values of samples: in memory as bytes or as floats, or mapped from a file.

use std::borrow::Cow;
use std::sync::Arc;

use super::mapped::MappedValues;
use crate::data::files::cache;
use crate::spec::Digest;

/// Values lie sample after sample, with the channels last.
pub enum Values {
    /// 255 stands for 1.
    Bytes(Vec<u8>),
    Floats(Vec<f32>),
    Mapped(MappedValues),
}

impl Values {
    pub fn len(&self) -> usize {
        match self {
            Values::Bytes(bytes) => bytes.len(),
            Values::Floats(floats) => floats.len(),
            Values::Mapped(mapped) => mapped.len,
        }
    }

    pub fn has_bytes(&self) -> bool {
        matches!(self, Values::Bytes(_) | Values::Mapped(MappedValues { has_bytes: true, .. }))
    }

    /// Returns some whole samples as memory holds them: a byte or a float for each of these values.
    pub fn raw(&self, range: std::ops::Range<usize>) -> Cow<'_, [u8]> {
        match self {
            Values::Bytes(bytes) => bytes[range].into(),
            Values::Floats(floats) => bytemuck::cast_slice(&floats[range]).into(),
            Values::Mapped(mapped) => mapped.raw(range),
        }
    }

    #[inline(always)]
    pub fn write(&self, sample: usize, to: &mut [f32]) {
        self.write_from(sample * to.len(), to)
    }

    /// Writes the values from the one at `start` on.
    #[inline(always)]
    pub fn write_from(&self, start: usize, to: &mut [f32]) {
        let range = start..start + to.len();
        match self {
            Values::Bytes(bytes) => scale(&bytes[range], to),
            Values::Floats(floats) => to.copy_from_slice(&floats[range]),
            Values::Mapped(mapped) if mapped.has_bytes => scale(&mapped.raw(range), to),
            Values::Mapped(mapped) => mapped.write_floats(start, to),
        }
    }

    /// Calls `visit` with the start and the values of one run of whole samples after another, until it gives something.
    pub fn find_map<T>(&self, sample: usize, mut visit: impl FnMut(usize, &[f32]) -> Option<T>) -> Option<T> {
        const AT_ONCE: usize = 1 << 16;
        let mut run = vec![0.0; AT_ONCE.next_multiple_of(sample)];
        (0..self.len()).step_by(run.len()).find_map(|start| {
            run.truncate(self.len() - start);
            self.write_from(start, &mut run);
            visit(start, &run)
        })
    }

    /// Finds the first value that `is_refused`, and the sample of so many values that has it.
    pub fn first_refused(&self, sample: usize, is_refused: impl Fn(f32) -> bool) -> Option<(usize, f32)> {
        self.find_map(sample, |start, run| {
            run.iter().position(|&value| is_refused(value)).map(|at| ((start + at) / sample, run[at]))
        })
    }
}

#[inline(always)]
pub fn scale(bytes: &[u8], to: &mut [f32]) {
    for (to, &byte) in to.iter_mut().zip(bytes) {
        *to = f32::from(byte) / 255.0;
    }
}

/// Loaded values come with what it takes a pass over all of them to know.
pub struct LoadedValues {
    pub values: Values,
    pub digest: Digest,
    /// Floats have their least and their greatest value here.
    pub range: Option<[f32; 2]>,
    /// So many floats are NaN.
    pub missing: usize,
}

impl LoadedValues {
    /// Takes the pass, unless the cache knows the result for a file that is mapped.
    pub fn new(values: Values) -> Arc<Self> {
        let Ok((digest, range, missing)) = match &values {
            Values::Mapped(mapped) => cache::memoized("hashes", mapped.stamp, || {
                Ok::<_, std::convert::Infallible>(survey(&values, mapped.shape.elements()))
            }),
            _ => Ok(survey(&values, 1)),
        };
        Arc::new(Self { digest, range: range.map(|ends| ends.map(f32::from_bits)), missing, values })
    }
}

/// The range is in bits, because JSON has no infinities.
fn survey(values: &Values, sample: usize) -> (Digest, Option<[u32; 2]>, usize) {
    const AT_ONCE: usize = 1 << 18;
    let (mut hasher, mut range, mut missing) = (blake3::Hasher::new(), [f32::MAX, f32::MIN], 0);
    let step = AT_ONCE.next_multiple_of(sample);
    for start in (0..values.len()).step_by(step) {
        let raw = values.raw(start..values.len().min(start + step));
        hasher.update(&raw);
        for value in raw.as_chunks().0.iter().copied().map(f32::from_ne_bytes).take_while(|_| !values.has_bytes()) {
            range = [range[0].min(value), range[1].max(value)];
            missing += usize::from(value.is_nan());
        }
    }
    (hasher.finalize().into(), (!values.has_bytes()).then(|| range.map(f32::to_bits)), missing)
}

/// Tells whether values in this range may be pixels, from 0 for black to 1 for white.
pub fn is_within_one([least, most]: [f32; 2]) -> bool {
    least >= 0.0 && most <= 1.0
}
