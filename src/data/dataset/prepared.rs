//! A dataset that is ready to train on: its splits, its normalisation and its digests.

use std::sync::{Arc, OnceLock};

use super::normalize::Normalizer;
use crate::allocator::paging;
use crate::data::split::Split;
use crate::record::{ColumnFacts, StoredWeights, TargetScaling};
use crate::spec::legend::NUMBERING_KEYS;
use crate::spec::{Digest, Legend, PerHead, SPLITS, Transform};

/// Prepared data has all that training needs of a dataset. Only image files are still to be decoded.
#[derive(Clone)]
pub struct PreparedData {
    pub train: Split,
    pub val: Option<Split>,
    pub test: Option<Split>,
    pub normalizer: Normalizer,
    pub eval_transform: Vec<Transform>,
    pub is_synthetic: bool,
    pub(in crate::data) has_random_offsets: bool,
    pub(in crate::data) is_paged: bool,
    /// A target has no names if it has no classes, or if they are called by their numbers.
    pub class_names: PerHead<Vec<String>>,
    pub legend: Legend,
    /// This is the text of the `tokenizer.json`, which is stored with the result.
    pub tokenizer: Option<Arc<str>>,
    pub(in crate::data) record: Arc<OnceLock<Vec<u64>>>,
    /// These are the scalings of a trained model, or of targets that are images. Any other is worked out when needed.
    pub(in crate::data) scalings: Vec<TargetScaling>,
    pub(in crate::data) columns: Vec<ColumnFacts>,
    /// So many samples could not be read.
    pub skipped: usize,
    /// So many missing values of arrays were imputed.
    pub(in crate::data) filled: usize,
    pub pool: Arc<rayon::ThreadPool>,
}

impl PreparedData {
    /// Hashes all that training sees: the samples, their order, how they are normalised and what they stand for.
    pub fn training_digest(&self) -> Digest {
        let digest = Digest::of(&(self.train.digest(), &self.normalizer.mean, &self.normalizer.std));
        let mut legend = self.legend.clone();
        legend.retain(|key, _| NUMBERING_KEYS.contains(&key.as_str()));
        let digest = if legend.is_empty() { digest } else { digest.then(Digest::of(&legend)) };
        let digest = if self.has_random_offsets { digest.then(Digest::of(&"random offsets")) } else { digest };
        // A result's record names its groups, so it cannot stand for a training on groups of other names.
        self.train.groups().map_or(digest, |groups| digest.then(groups))
    }

    /// Returns the fingerprints of the training split, as a stored [`TrainedOn`].
    pub fn record(&self) -> &[u8] {
        let make = || self.train.trained_on().into_words();
        bytemuck::cast_slice(self.record.get_or_init(|| if self.is_paged { paging::during(make) } else { make() }))
    }

    pub fn evaluation_digest(&self) -> Digest {
        let digest = Digest::of(&[&self.val, &self.test].map(|split| split.as_ref().map(Split::digest)));
        if self.eval_transform.is_empty() { digest } else { digest.then(Digest::of(&self.eval_transform)) }
    }

    /// Normalises the samples as those weights expect, unless the weights are for other channels or columns.
    pub fn normalized_like(&self, StoredWeights { normalizer, legend, .. }: &StoredWeights) -> Option<Self> {
        let [mean, std] = normalizer.as_ref()?;
        let is_alike = mean.len() == self.normalizer.mean.len() && legend.get("columns") == self.legend.get("columns");
        is_alike.then(|| self.normalized_by(mean.clone(), std.clone()))
    }

    pub fn normalized_by(&self, mean: Vec<f32>, std: Vec<f32>) -> Self {
        Self { normalizer: Normalizer::new(mean, std), ..self.clone() }
    }

    pub fn target_scaling(&self, head: Option<&str>) -> TargetScaling {
        let known = self.scalings.iter().find(|scaling| scaling.head.as_deref() == head);
        known.cloned().unwrap_or_else(|| self.train.target_scaling(head))
    }

    pub fn splits(&self) -> impl Iterator<Item = (&'static str, &Split)> {
        let splits = [Some(&self.train), self.val.as_ref(), self.test.as_ref()];
        SPLITS.into_iter().zip(splits).filter_map(|(name, split)| Some((name, split?)))
    }

    /// Counts the cells, in all tables, whose category has no place in the one-hot encoding.
    pub fn unknown(&self) -> usize {
        self.columns.iter().map(|column| column.unknown).sum()
    }

    /// Counts the values that were missing, in all sources.
    pub fn filled(&self) -> usize {
        self.filled + self.columns.iter().map(|column| column.missing).sum::<usize>()
    }
}
