//! Random access to the samples of one source, whether that is an array, a table or image files.

use std::sync::Arc;

use crate::data::fingerprints::Fingerprints;
use crate::data::formats::images::ImageDataset;
use crate::data::formats::tables::Rows;
use crate::data::formats::{Labels, LoadedValues, Values, is_within_one};
use crate::data::transform::{self, Image, Picture};
use crate::spec::{Digest, NamedInput, PerHead, SeriesWindow, Shape, Target, Task, Transform};

/// The storage is where the values of samples come from.
pub enum SampleStorage {
    /// An array comes with the dataset's `transform`, which each sample gets when it is asked for.
    Array(Arc<LoadedValues>, Vec<Transform>),
    Rows(Rows),
    /// Image files come with the digest of the images that they give.
    Files(Arc<ImageDataset>, Digest),
    /// Several inputs: the image files of each that is a picture, and the rows of all others.
    Pictured(Rows, Vec<(Arc<ImageDataset>, Digest)>),
    /// A sample is the rows before its own, and its target starts at that.
    Windows(Arc<Samples>, SeriesWindow),
}

/// These are all samples of one source with their labels, like a PyTorch `Dataset`. Its splits share them.
pub struct Samples {
    /// This is the shape before any transform. For image files it is that of the first.
    pub shape: Shape,
    /// The parts of a sample, if it has several.
    pub inputs: Vec<NamedInput>,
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
                let kind = if loaded.values.has_bytes() { "u8" } else { "f32" };
                (kind, if steps.is_empty() { loaded.digest } else { loaded.digest.then(Digest::of(steps)) })
            }
            SampleStorage::Rows(rows) => ("f32", rows.digest()),
            SampleStorage::Files(_, digest) => ("images", *digest),
            SampleStorage::Pictured(rows, files) => {
                ("pictured", files.iter().fold(rows.digest(), |all, (_, own)| all.then(*own)))
            }
            SampleStorage::Windows(rows, window) => ("windows", rows.digest.then(Digest::of(&window.steps))),
        };
        let of_labels = match &labels {
            PerHead::All(labels) => labels.digest(),
            each => Digest::of(&each.iter().map(|(head, labels)| (head, labels.digest())).collect::<Vec<_>>()),
        };
        let digest = Digest::of(&(shape, kind, of_values, of_labels));
        Self { shape, inputs: Vec::new(), store, labels, fingerprints, digest }
    }

    pub fn unlabelled(shape: Shape, store: SampleStorage) -> Self {
        Self::new(shape, store, PerHead::All(Labels::Classes(Vec::new())), Fingerprints::default())
    }

    /// Returns the rows that windows are cut from, and how they are cut.
    pub fn windows(&self) -> Option<(&Arc<Samples>, SeriesWindow)> {
        if let SampleStorage::Windows(rows, window) = &self.store { Some((rows, *window)) } else { None }
    }

    /// Returns what the labels of a head ask of a model.
    pub fn target(&self, head: Option<&str>) -> Target {
        let target = self.labels.get(head).expect("the heads were matched with the targets").target();
        let steps = self.windows().filter(|_| target.task == Task::Regress).map_or(1, |(_, window)| window.steps);
        Target { classes: target.classes * steps, ..target }
    }

    /// Tells whether a sample needs no decoding and no transform.
    pub fn is_plain(&self) -> bool {
        !self.is_in_files() && self.steps().is_empty()
    }

    /// The number of elements of all samples, if they are one array that needs no transform.
    pub fn array_len(&self) -> Option<usize> {
        if let (SampleStorage::Array(loaded, _), true) = (&self.store, self.is_plain()) {
            Some(loaded.values.len())
        } else {
            None
        }
    }

    /// Returns the dataset's `transform`, which a target for each pixel must follow.
    pub fn steps(&self) -> &[Transform] {
        match &self.store {
            SampleStorage::Array(_, steps) => steps,
            SampleStorage::Files(image_dataset, _) => &image_dataset.steps,
            _ => &[],
        }
    }

    /// Writes a sample of a source that [is plain](Self::is_plain).
    #[inline(always)]
    pub fn write(&self, sample: usize, to: &mut [f32]) {
        match &self.store {
            SampleStorage::Array(loaded, _) => loaded.values.write(sample, to),
            SampleStorage::Rows(rows) => rows.write(sample, to),
            SampleStorage::Windows(rows, window) => rows.write_several(sample - window.past, to),
            SampleStorage::Files(..) | SampleStorage::Pictured(..) => unreachable!("image files are not plain"),
        }
    }

    fn write_several(&self, first: usize, to: &mut [f32]) {
        (first..).zip(to.chunks_exact_mut(self.shape.elements())).for_each(|(sample, to)| self.write(sample, to));
    }

    /// Writes the ids of a text from so many tokens after a sample's start.
    pub fn write_shifted(&self, sample: usize, shift: usize, to: &mut [f32]) {
        match &self.store {
            SampleStorage::Array(loaded, _) => loaded.values.write_from(sample * self.shape.elements() + shift, to),
            _ => self.write(sample, to),
        }
    }

    /// Returns all samples of a plain source, one after another, unless they take more than `most_bytes`.
    #[cfg(feature = "cuda")]
    pub fn dense(&self, most_bytes: u64) -> Option<Arc<LoadedValues>> {
        /// One-hot encoding or a mapped file may make them far larger than the host's memory.
        const MOST_SPREAD_BYTES: u64 = 1 << 30;
        let (count, width) = (self.labels.first().len(), self.shape.elements());
        let bytes = |has_bytes| (count * width * if has_bytes { 1 } else { size_of::<f32>() }) as u64;
        match &self.store {
            SampleStorage::Array(loaded, steps) if steps.is_empty() => {
                let most_bytes = if self.is_mapped() { most_bytes.min(MOST_SPREAD_BYTES) } else { most_bytes };
                (bytes(loaded.values.has_bytes()) <= most_bytes).then(|| Arc::clone(loaded))
            }
            SampleStorage::Rows(_) if bytes(false) <= most_bytes.min(MOST_SPREAD_BYTES / 4) => {
                let mut values = vec![0.0; count * width];
                self.write_several(0, &mut values);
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
        matches!(self.store, SampleStorage::Files(..) | SampleStorage::Pictured(..))
    }

    pub fn is_mapped(&self) -> bool {
        matches!(&self.store, SampleStorage::Array(loaded, _) if matches!(loaded.values, Values::Mapped(_)))
    }

    /// Tells whether the samples are images, or have images, whose values lie in [0, 1].
    pub fn has_pixels(&self) -> bool {
        let is_an_image = |shape| matches!(shape, Shape::Image { .. });
        (is_an_image(self.shape) || self.inputs.iter().any(|input| is_an_image(input.shape)))
            && self.range().is_none_or(is_within_one)
    }

    fn size_as_read(&self) -> [usize; 2] {
        if let Shape::Image { height, width, .. } = self.shape { [height, width] } else { [self.shape.positions(), 1] }
    }

    /// Returns the height and the width of a sample's [picture](Self::picture).
    pub fn size(&self, sample: usize) -> [usize; 2] {
        match &self.store {
            SampleStorage::Files(image_dataset, _) => image_dataset.size(sample),
            _ => transform::size_after(self.size_as_read(), self.steps()),
        }
    }

    /// Returns a sample after the dataset's `transform`. An error is a whole sentence.
    pub fn picture(&self, sample: usize) -> Result<Picture, String> {
        let ([height, width], channels, len) = (self.size_as_read(), self.shape.channels(), self.shape.elements());
        let picture = match &self.store {
            SampleStorage::Files(image_dataset, _) => return image_dataset.image(sample).map(Picture::Bytes),
            SampleStorage::Array(loaded, _) if loaded.values.has_bytes() => {
                let values = loaded.values.raw(sample * len..(sample + 1) * len).into();
                Picture::Bytes(Image { height, width, channels, values })
            }
            SampleStorage::Pictured(rows, files) => {
                Picture::Floats(Image { height, width, channels, values: self.with_pictures(sample, rows, files)? })
            }
            _ => {
                let mut values = vec![0.0; len];
                self.write(sample, &mut values);
                Picture::Floats(Image { height, width, channels, values })
            }
        };
        Ok(transform::fixed(picture, self.steps()))
    }

    fn with_pictures(
        &self,
        sample: usize,
        rows: &Rows,
        files: &[(Arc<ImageDataset>, Digest)],
    ) -> Result<Vec<f32>, String> {
        let (mut row, mut values, mut files) =
            (vec![0.0; rows.width], Vec::with_capacity(self.shape.elements()), files.iter());
        rows.write(sample, &mut row);
        let mut row = row.into_iter();
        for input in &self.inputs {
            match matches!(input.shape, Shape::Image { .. }).then(|| files.next()).flatten() {
                Some((image_dataset, _)) => {
                    values.extend(Picture::Bytes(image_dataset.image(sample)?).into_floats().values)
                }
                None => values.extend(row.by_ref().take(input.shape.elements())),
            }
        }
        Ok(values)
    }
}
