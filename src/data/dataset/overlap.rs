//! Finds leakage between datasets: the held-out samples of one that the trainings on others have had.

use std::sync::Arc;

use super::opened::OpenedDataset;
use super::registry::DatasetRegistry;
use crate::data::fingerprints::TrainedOn;
use crate::diagnostic::Result;
use crate::spec::{Dataset, SPLITS};

/// An overlap counts the samples of a held-out split that an earlier training has `seen`.
pub struct Overlap {
    pub split: &'static str,
    pub seen: usize,
    pub all: usize,
    /// This describes the first such sample.
    pub first: String,
}

fn trained_on(opened: &OpenedDataset) -> Option<TrainedOn> {
    Some(TrainedOn::new(opened.copies.as_ref()?.of_sources[0].as_ref()?, &opened.training_rows()))
}

impl DatasetRegistry<'_> {
    fn open_unless_trusted<'d>(&self, dataset: &'d Dataset) -> Result<Option<OpenedDataset<'d>>> {
        let is_trusted = dataset.sources().any(|source| self.trusts(source));
        (!is_trusted).then(|| self.open(dataset, false, None, true)).transpose()
    }

    /// Returns the records of a training on the dataset and of its first weights, as far as they can be told yet.
    pub fn trainings(&self, dataset: &Dataset) -> Result<Vec<Arc<TrainedOn>>> {
        let own = self.open_unless_trusted(dataset)?.as_ref().and_then(trained_on);
        Ok(self.records(&dataset.seen).into_iter().chain(own.map(Arc::new)).collect())
    }

    /// Finds the first held-out split that has samples of these `trainings`.
    pub fn overlap(&self, dataset: &Dataset, trainings: &[Arc<TrainedOn>]) -> Result<Option<Overlap>> {
        let Some(opened) = self.open_unless_trusted(dataset)? else { return Ok(None) };
        let (Some(copies), Some(own)) = (&opened.copies, trained_on(&opened)) else { return Ok(None) };
        let own = [Arc::new(own)];
        for index in [2, 1] {
            let source = if opened.sources[index].is_some() { index } else { 0 };
            let (Some(members), Some(fingerprints)) = (&opened.assignment.members[index], &copies.of_sources[source])
            else {
                continue;
            };
            // A text may repeat a passage, which its own training then has as well.
            let mut new = members.clone();
            fingerprints.leave_out(&mut new, &own);
            let mut unseen = new.clone();
            let seen = fingerprints.leave_out(&mut unseen, trainings);
            if let Some(first) = (0..new.len()).find(|&at| unseen.get(at) != Some(&new[at])) {
                let first =
                    opened.sources[source].as_ref().expect("it has fingerprints").contents.name(new[first] as usize);
                return Ok(Some(Overlap { split: SPLITS[index], seen, all: members.len(), first }));
            }
        }
        Ok(None)
    }
}
