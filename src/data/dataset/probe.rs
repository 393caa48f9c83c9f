//! Prepares a split of any dataset for a trained model to score, without the samples that it was trained on.

use std::sync::Arc;

use super::expected::Expected;
use super::prepared::PreparedData;
use super::registry::DatasetRegistry;
use crate::data::fingerprints::{Repeats, TrainedOn};
use crate::data::split::assignment;
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::spec::{Dataset, Description};

/// A probe holds the samples that a trained model is scored on, as the `test` split of `data`.
pub struct Probe {
    pub data: PreparedData,
    /// This describes the sample at a position, for people.
    pub name: Box<dyn Fn(usize) -> String>,
    pub remarks: Vec<Diagnostic>,
    /// So many samples of the split are left out, because the model was trained on them.
    pub left_out: usize,
}

impl DatasetRegistry<'_> {
    /// Prepares the split `name` as a trained model expects it, without the samples that its `trainings` have had.
    pub fn probe(
        &self,
        dataset: &Dataset,
        expected: &Expected,
        name: &str,
        trainings: &[Arc<TrainedOn>],
    ) -> Result<Probe> {
        let dataset = &expected.adapt(dataset)?;
        let opened = self.open_whole(dataset, Some(expected))?;
        let Description { shape, mut remarks, .. } = opened.describe()?;
        let mut data = expected.select_split(dataset, self.prepare_opened(&opened, shape)?, name)?;
        let split = data.test.as_mut().expect("it was settled");
        let (mut left_out, span) = (split.leave_out(trainings), &dataset.train.span);
        let own = &expected.data.dataset;
        let inherited = own.group.as_ref().filter(|_| !dataset.sets_group && own.time.is_none());
        let groups = inherited.and_then(|group| opened.groups(name, group));
        if let Some(count @ 1..) = groups.map(|groups| split.leave_out_groups(&groups, trainings)) {
            let message =
                format!("this data has groups that the model was trained on, with {}", plural(count, "new sample"));
            let help = "if the same names stand for other groups here, give the dataset `group = none`";
            if split.len() == 0 {
                let error = Diagnostic::error(Code::Leak, message).at(span);
                return Err(error.note("no other is left to score").help(help));
            }
            remarks.push(Diagnostic::new(Severity::Note, Code::Leak, message).at(span).help(help));
            left_out += count;
        }
        let repeats = opened.copies.as_ref().map(|copies| copies.repeats).filter(|_| dataset.duplicates.is_none());
        if let (Some(Repeats::ByChance { distinct }), 1..) = (repeats, left_out) {
            return Err(assignment::by_chance(distinct, split.source().labels.first().len(), span));
        } else if split.len() == 0 {
            let samples = plural(left_out, "sample");
            let message = format!("the model was trained on all {samples} of this data, so none is left to score");
            let help = "`--split train` scores the samples of `train` all the same";
            return Err(Diagnostic::error(Code::Leak, message).at(span).help(help));
        }
        let (split, name) = (split.clone(), opened.into_names(name));
        Ok(Probe { data, remarks, left_out, name: Box::new(move |position| name(split.member(position) as usize)) })
    }

    /// Prepares a model's own `dataset` as the model expects it, but fits the statistics anew. The result has the
    /// digests of the model's training unless the files have changed.
    pub fn prepare_again(&self, dataset: &Dataset, expected: &Expected) -> Result<PreparedData> {
        let opened = self.open_whole(dataset, Some(expected))?;
        self.prepare_opened(&opened, opened.describe()?.shape)
    }
}
