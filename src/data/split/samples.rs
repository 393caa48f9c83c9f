//! Random access to the samples of one source, whether that is an array, a table or image files.

use std::sync::Arc;

use crate::data::fingerprints::Fingerprints;
use crate::data::formats::images::ImageDataset;
use crate::data::formats::tables::Rows;
use crate::data::formats::{Labels, LoadedValues, Values, is_within_one};
use crate::data::transform::{self, Image, Picture};
use crate::spec::{Digest, PerHead, Shape, Transform};

/// The storage is where the values of samples come from.
pub enum SampleStorage {
    /// An array comes with the dataset's `transform`, which each sample gets when it is asked for.
    Array(Arc<LoadedValues>, Vec<Transform>),
    Rows(Rows),
    /// Image files come with the digest of the images that they give.
    Files(Arc<ImageDataset>, Digest),
}

/// These are all samples of one source with their labels, like a PyTorch `Dataset`. Its splits share them.
pub struct Samples {
    /// This is the shape before any transform. For image files it is that of the first.
    pub shape: Shape,
    store: SampleStorage,
    pub labels: PerHead<Labels>,
    /// The digest is of the contents, so it is the same however the files are named or compressed.
    pub digest: Digest,
    pub fingerprints: Fingerprints,
}

impl Samples {
    pub fn new(shape: Shape, store: SampleStorage, labels: PerHead<Labels>, fingerprints: Fingerprints) -> Self {
        let (kind, of_values) = match &store {
            SampleStorage::Array(loaded, steps) => {
                let kind = if let Values::Bytes(_) = loaded.values { "u8" } else { "f32" };
                (kind, if steps.is_empty() { loaded.digest } else { loaded.digest.then(Digest::of(steps)) })
            }
            SampleStorage::Rows(rows) => ("f32", rows.digest()),
            SampleStorage::Files(_, digest) => ("images", *digest),
        };
        let of_labels = match &labels {
            PerHead::All(labels) => labels.digest(),
            each => Digest::of(&each.iter().map(|(head, labels)| (head, labels.digest())).collect::<Vec<_>>()),
        };
        Self { shape, store, labels, fingerprints, digest: Digest::of(&(shape, kind, of_values, of_labels)) }
    }

    /// Tells whether a sample needs no decoding and no transform.
    pub fn is_plain(&self) -> bool {
        matches!(&self.store, SampleStorage::Rows(_))
            || matches!(&self.store, SampleStorage::Array(_, steps) if steps.is_empty())
    }

    /// Writes a sample of a source that [is plain](Self::is_plain).
    #[inline(always)]
    pub fn write(&self, sample: usize, to: &mut [f32]) {
        match &self.store {
            SampleStorage::Array(loaded, _) => loaded.values.write(sample, to),
            SampleStorage::Rows(rows) => rows.write(sample, to),
            SampleStorage::Files(..) => unreachable!("image files are not plain"),
        }
    }

    /// Returns all samples of a plain source, one after another, unless they take more than `most_bytes`.
    #[cfg(feature = "cuda")]
    pub fn dense(&self, most_bytes: u64) -> Option<Arc<LoadedValues>> {
        /// One-hot encoding may make a table far larger than the host's memory.
        const MOST_SPREAD_BYTES: u64 = 256 << 20;
        let (count, width) = (self.labels.first().len(), self.shape.elements());
        match &self.store {
            SampleStorage::Array(loaded, steps)
                if steps.is_empty() && loaded.values.as_bytes().len() as u64 <= most_bytes =>
            {
                Some(Arc::clone(loaded))
            }
            SampleStorage::Rows(rows)
                if (count * width * size_of::<f32>()) as u64 <= most_bytes.min(MOST_SPREAD_BYTES) =>
            {
                let mut values = vec![0.0; count * width];
                values.chunks_exact_mut(width).enumerate().for_each(|(row, to)| rows.write(row, to));
                Some(LoadedValues::new(Values::Floats(values)))
            }
            _ => None,
        }
    }

    /// Returns the least and the greatest value of an array of floats.
    pub fn range(&self) -> Option<[f32; 2]> {
        if let SampleStorage::Array(loaded, _) = &self.store { loaded.range } else { None }
    }

    pub fn is_in_files(&self) -> bool {
        matches!(self.store, SampleStorage::Files(..))
    }

    /// Tells whether the samples are images whose values lie in [0, 1].
    pub fn has_pixels(&self) -> bool {
        matches!(self.shape, Shape::Image { .. }) && self.range().is_none_or(is_within_one)
    }

    fn size_as_read(&self) -> [usize; 2] {
        if let Shape::Image { height, width, .. } = self.shape { [height, width] } else { [self.shape.positions(), 1] }
    }

    /// Returns the height and the width of a sample's [picture](Self::picture).
    pub fn size(&self, sample: usize) -> [usize; 2] {
        match &self.store {
            SampleStorage::Array(_, steps) => transform::size_after(self.size_as_read(), steps),
            SampleStorage::Rows(_) => self.size_as_read(),
            SampleStorage::Files(image_dataset, _) => image_dataset.size(sample),
        }
    }

    /// Returns a sample after the dataset's `transform`. An error is a whole sentence.
    pub fn picture(&self, sample: usize) -> Result<Picture, String> {
        let ([height, width], channels, len) = (self.size_as_read(), self.shape.channels(), self.shape.elements());
        let (loaded, steps) = match &self.store {
            SampleStorage::Array(loaded, steps) => (loaded, steps),
            SampleStorage::Files(image_dataset, _) => return image_dataset.image(sample).map(Picture::Bytes),
            SampleStorage::Rows(rows) => {
                let mut values = vec![0.0; len];
                rows.write(sample, &mut values);
                return Ok(Picture::Floats(Image { height, width, channels, values }));
            }
        };
        let own = sample * len..(sample + 1) * len;
        let picture = match &loaded.values {
            Values::Bytes(all) => Picture::Bytes(Image { height, width, channels, values: all[own].to_vec() }),
            Values::Floats(all) => Picture::Floats(Image { height, width, channels, values: all[own].to_vec() }),
        };
        Ok(transform::fixed(picture, steps))
    }
}
