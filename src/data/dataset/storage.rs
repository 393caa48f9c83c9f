//! Makes the samples of an opened source: encodes its table, fills the gaps of its array, or sets up its image files.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::opened::OpenedDataset;
use crate::data::files::cache;
use crate::data::fingerprints::Fingerprints;
use crate::data::formats::images::{ImageDataset, ImageIndex};
use crate::data::formats::tables::{Table, TableEncoder};
use crate::data::formats::{Array, ColumnTotals, Imputer, Inputs, Labels, LoadedValues, Values};
use crate::data::split::assignment::OpenedSource;
use crate::data::split::samples::{SampleStorage, Samples};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Cache, DataSource, Dataset, Digest, InputColumns, Shape, Transform};

/// The image datasets of one command, by their digests and their caches. Datasets that share one share its cache.
#[derive(Default)]
pub struct ImageDatasets(RefCell<HashMap<(Digest, u8), Arc<ImageDataset>>>);

impl ImageDatasets {
    fn get(
        &self,
        image_index: &Arc<ImageIndex>,
        channels: usize,
        steps: Vec<Transform>,
        cache: Cache,
    ) -> Result<(Arc<ImageDataset>, Digest)> {
        let digest = Digest::of(&(image_index.digest(), channels, &steps));
        match self.0.borrow_mut().entry((digest, cache as u8)) {
            Entry::Occupied(known) => Ok((Arc::clone(known.get()), digest)),
            Entry::Vacant(place) => {
                let new = ImageDataset::new(Arc::clone(image_index), channels, steps, cache, digest);
                let new = new.map_err(|cause| {
                    Diagnostic::error(Code::Write, format!("the images cannot be kept on disk: {cause}"))
                })?;
                Ok((Arc::clone(place.insert(Arc::new(new))), digest))
            }
        }
    }

    /// Returns the shape and the storage of a table's samples. It has `pictures` for each input of that kind.
    pub fn of_table(
        &self,
        dataset: &Dataset,
        encoder: &TableEncoder,
        table: &Table,
        pictures: &[Arc<ImageIndex>],
    ) -> Result<(Shape, SampleStorage)> {
        let (rows, shape) = (encoder.encode(table)?, encoder.shape());
        if let Some(&window) = dataset.window.as_deref() {
            let rows = Samples::unlabelled(shape, SampleStorage::Rows(rows)).into();
            return Ok((
                Shape::Sequence { tokens: window.past, width: shape.elements() },
                SampleStorage::Windows(rows, window),
            ));
        } else if pictures.is_empty() {
            return Ok((shape, SampleStorage::Rows(rows)));
        }
        let images =
            dataset.named_inputs().iter().zip(encoder.inputs()).filter_map(|((_, columns), input)| match columns {
                InputColumns::Pictures { transform, .. } => Some((input.shape.channels(), transform.steps())),
                _ => None,
            });
        let files =
            pictures.iter().zip(images).map(|(own, (channels, steps))| self.get(own, channels, steps, Cache::Auto));
        Ok((shape, SampleStorage::Pictured(rows, files.collect::<Result<_>>()?)))
    }
}

impl OpenedDataset<'_> {
    /// Makes the samples of a source, and counts the missing values of an array that are `filled` for that.
    pub fn samples(
        &self,
        (source, fingerprints): (&OpenedSource, Fingerprints),
        image_datasets: &ImageDatasets,
        imputers: &[Imputer],
        filled: &mut usize,
    ) -> Result<Arc<Samples>> {
        let (steps, mut labels) = (self.dataset.transform.steps(), source.labels.clone());
        let store = match &source.contents.inputs {
            Inputs::Images(image_index) => {
                let (image_dataset, digest) =
                    image_datasets.get(image_index, self.channels(), steps, self.dataset.cache)?;
                SampleStorage::Files(image_dataset, digest)
            }
            Inputs::Table(table) => {
                let encoder = self.encoder();
                labels = labels.try_map(|_, labels| match (labels, encoder.text_encoder()) {
                    (Labels::Dense(tags), Some(text_encoder)) => Ok(Labels::Dense(
                        text_encoder.aligned(&table.column(&encoder.columns()[0])?.cells, tags)?.into(),
                    )),
                    _ => Ok::<_, Diagnostic>(labels.clone()),
                })?;
                image_datasets.of_table(self.dataset, encoder, table, &source.contents.pictures)?.1
            }
            Inputs::Array(array) => {
                let loaded = array.values()?;
                *filled += loaded.missing;
                SampleStorage::Array(imputed(loaded, array, imputers)?, steps)
            }
        };
        let mut samples = Samples::new(self.shape(source), store, labels, fingerprints);
        samples.inputs = self.inputs();
        Ok(samples.into())
    }

    /// Fits an imputer on the training split for each column of a NumPy array of vectors, which is a table too.
    pub fn imputers(&self) -> Result<Vec<Imputer>> {
        let (Inputs::Array(array), DataSource::Npy { .. }) = (&self.contents_of("train").inputs, &*self.dataset.train)
        else {
            return Ok(Vec::new());
        };
        let (Shape::Vector(width), []) = (array.shape, &array.inputs[..]) else { return Ok(Vec::new()) };
        let (loaded, rows) = (array.values()?, self.training_members());
        let fit = || {
            let (mut totals, mut sample) = (vec![ColumnTotals::EMPTY; width], vec![0.0; width]);
            for &row in rows {
                loaded.values.write(row as usize, &mut sample);
                totals.iter_mut().zip(&sample).for_each(|(totals, &value)| *totals = totals.with(value));
            }
            Ok(totals.into_iter().map(ColumnTotals::imputer).collect())
        };
        let key = || loaded.digest.then(Digest::of(&width)).then(Digest::of_bytes(bytemuck::cast_slice(rows)));
        if array.is_mapped { cache::memoized("imputers", key(), fit) } else { fit() }
    }
}

fn imputed(loaded: Arc<LoadedValues>, array: &Array, imputers: &[Imputer]) -> Result<Arc<LoadedValues>> {
    if loaded.missing > 0 && imputers.is_empty() {
        let message = "a held-out array has missing values, which only a `train` of `npy` can fill";
        return Err(Diagnostic::error(Code::DataFormat, message));
    } else if (loaded.missing == 0 && imputers.iter().all(|imputer| !imputer.is_constant)) || array.has_bytes {
        return Ok(loaded);
    }
    Ok(match &loaded.values {
        Values::Mapped(mapped) => LoadedValues::new(Values::Mapped(mapped.with_imputers(imputers))),
        Values::Floats(values) => {
            let filled = || values.iter().zip(imputers.iter().cycle()).map(|(&value, imputer)| imputer.apply(value));
            let is_unchanged = filled().zip(values).all(|(new, &old)| new == old);
            if is_unchanged { Arc::clone(&loaded) } else { LoadedValues::new(Values::Floats(filled().collect())) }
        }
        Values::Bytes(_) => Arc::clone(&loaded),
    })
}
