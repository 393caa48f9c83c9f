//! The messages between workers and ranks: floats that nobody changes any more, so that passing them on copies nothing.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Memory that a parcel can be made of.
pub trait ParcelBuffer: Any + AsRef<[f32]> + Send + Sync {}

impl<T: Any + AsRef<[f32]> + Send + Sync> ParcelBuffer for T {}

/// A message: a shared, immutable slice of floats, or any value that is encoded in one.
#[derive(Clone)]
pub struct Parcel {
    buffer: Arc<dyn ParcelBuffer>,
    range: Range<usize>,
    /// How many samples the values are a mean of. For an encoded value, it is the number of bytes.
    pub samples: usize,
}

impl Parcel {
    pub fn new(buffer: impl ParcelBuffer, samples: usize) -> Self {
        Self { range: 0..buffer.as_ref().len(), buffer: Arc::new(buffer), samples }
    }

    pub fn values(&self) -> &[f32] {
        &(*self.buffer).as_ref()[self.range.clone()]
    }

    /// Returns what it was made of, if that is a `T` and the parcel has all of it.
    pub fn whole_buffer<T: ParcelBuffer>(&self) -> Option<&T> {
        let buffer: &dyn Any = &*self.buffer;
        buffer.downcast_ref::<T>().filter(|buffer| buffer.as_ref().len() == self.range.len())
    }

    /// `range` counts within its values.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let start = self.range.start + range.start;
        Self { range: start..start + self.values()[range].len(), ..self.clone() }
    }

    /// Encodes any value as CBOR.
    pub fn encode(value: &impl Serialize) -> Self {
        let mut bytes = Vec::new();
        ciborium::into_writer(value, &mut bytes).expect("memory takes all");
        Self::new(bytemuck::pod_collect_to_vec::<u8, f32>(&bytes), bytes.len())
    }

    /// Decodes a value, or gives `None` unless the parcel encodes one of this type.
    pub fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        ciborium::from_reader(bytemuck::cast_slice::<_, u8>(self.values()).get(..self.samples)?).ok()
    }
}

/// Buffers that are used again once nobody holds their parcel, so that a steady step touches no fresh pages.
#[derive(Default)]
pub struct ParcelPool(Vec<Arc<Vec<f32>>>);

impl ParcelPool {
    /// `fill` must write all of its slice.
    pub fn pack(&mut self, len: usize, samples: usize, fill: impl FnOnce(&mut [f32])) -> Parcel {
        let fits = |buffer: &&mut Arc<Vec<f32>>| (len..=2 * len).contains(&buffer.len());
        if !self.0.iter_mut().filter(fits).any(|buffer| Arc::get_mut(buffer).is_some()) {
            self.0.push(Arc::new(vec![0.0; len]));
        }
        let free = self.0.iter_mut().filter(fits).filter(|buffer| Arc::strong_count(buffer) == 1);
        let buffer = free.min_by_key(|buffer| buffer.len()).expect("one was found or added");
        fill(&mut Arc::make_mut(buffer)[..len]);
        Parcel { buffer: Arc::<Vec<f32>>::clone(buffer), range: 0..len, samples }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_used_again_once_its_last_slice_is_gone() {
        let mut parcels = ParcelPool::default();
        let slice = parcels.pack(4, 1, |to| to.copy_from_slice(&[1.0, 2.0, 3.0, 4.0])).slice(1..4).slice(1..2);
        parcels.pack(3, 1, |to| to.fill(0.0));
        assert_eq!((slice.values(), parcels.0.len()), (&[3.0][..], 2));
        drop(slice);
        parcels.pack(4, 1, |to| to.fill(0.0));
        assert_eq!(parcels.0.len(), 2);
    }

    #[test]
    fn an_encoded_value_keeps_numbers_that_are_not_finite() {
        let parcel = Parcel::encode(&("odd".to_string(), vec![0.1, f32::INFINITY]));
        assert_eq!(parcel.decode(), Some(("odd".to_string(), vec![0.1, f32::INFINITY])));
        assert_eq!(parcel.decode::<usize>(), None);
    }
}
