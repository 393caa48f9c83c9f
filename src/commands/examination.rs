//! Runs a trial's model on its own held-out data, and finds its worst mistakes for `exp report`.

use std::sync::Arc;

use crate::data::{self, Batch, Preprocessing, Probe};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Answer, Mistake, Mistakes, likeliest};
use crate::spec::{Dataset, Objective, Task};
use crate::workspace::catalog::Catalog;
use crate::workspace::stored_model::StoredModel;
use crate::workspace::{Workspace, lineage};

const MOST_MISTAKES: usize = 12;

/// The held-out split of a trial's own data that a report looks at: `test`, or else `val`.
pub struct Examination<'a> {
    pub workspace: &'a Workspace<'a>,
    pub model: &'a StoredModel,
    pub name: &'static str,
    pub probe: Probe,
}

impl<'a> Examination<'a> {
    pub fn new(workspace: &'a Workspace, catalog: &Catalog, model: &'a StoredModel) -> Result<Option<Self>> {
        let (dataset, objectives) = (&model.trial.data.dataset, &model.trial.training.objectives);
        let held_out = dataset.test.as_ref().map(|_| "test").or(dataset.val.as_ref().map(|_| "val"));
        let is_shown =
            |own: &Objective| own.predicts && matches!(own.task, Task::Classify | Task::Regress | Task::Segment);
        let Some(name) = held_out.filter(|_| objectives.iter().any(is_shown)) else { return Ok(None) };
        // The stored statistics normalize the samples, whatever the dataset says.
        let dataset = &Dataset { sets_normalize: false, ..model.own_dataset() };
        let trainings = lineage::trainings(workspace, catalog, model)?;
        let probe = workspace.registry.probe(dataset, &model.expected(), name, &trainings)?;
        Ok(Some(Self { workspace, model, name, probe }))
    }

    pub fn preprocessing(&self) -> Arc<Preprocessing<'_>> {
        let split = self.probe.data.test.as_ref().expect("a probe has it");
        Preprocessing::evaluation(&self.probe.data, self.model.trial.network.input(), split)
    }

    /// Calls `visit` with each of these `positions` and the model's answers there.
    pub fn answer(
        &self,
        positions: &[usize],
        mut visit: impl FnMut(usize, Vec<Answer>) -> Result<(), String>,
    ) -> Result<()> {
        let (model, recipe, failed) =
            (self.model, self.preprocessing(), |cause| Diagnostic::error(Code::DataFormat, cause));
        let batch = model.trial.training.micro_batch.min(positions.len());
        model.infer(self.workspace, batch, |forward| {
            for (number, some) in positions.chunks(batch).enumerate() {
                let mut samples = vec![0.0; some.len() * recipe.shape.elements()];
                Batch::new(&recipe, some.to_vec(), 0).write(0..some.len(), &mut samples).map_err(failed)?;
                let outputs = forward(&samples, some.len())?;
                for (index, &position) in some.iter().enumerate() {
                    let not_finite = || model.not_finite(&format!("a sample of `{}`", self.name));
                    visit(position, model.answers(&samples, &outputs, index, &[]).ok_or_else(not_finite)?)
                        .map_err(failed)?;
                }
                self.workspace.progress("looking for mistakes", number * batch + some.len(), positions.len());
            }
            Ok(())
        })
    }
}

/// Finds the mistakes of each output that gives a class or numbers for a whole sample.
pub fn mistakes(examination @ Examination { model, name, probe, .. }: &Examination) -> Result<Vec<Mistakes>> {
    let (objectives, recipe) = (&model.trial.training.objectives, examination.preprocessing());
    let is_judged = |own: &Objective| {
        own.predicts && matches!(own.task, Task::Classify | Task::Regress) && own.target.scale.is_none()
    };
    let (judged, split) =
        (Vec::from_iter((0..objectives.len()).filter(|&at| is_judged(&objectives[at]))), recipe.split);
    if judged.is_empty() {
        return Ok(Vec::new());
    }

    // For each output and sample, this gets the target and prediction, how far apart they are, and the confidence.
    let mut found = vec![Vec::new(); objectives.len()];
    examination.answer(&split.order(None, 0), |position, answers| {
        for &at in &judged {
            let head = objectives[at].head.as_deref();
            found[at].extend(match &answers[at] {
                Answer::Classes(all) => {
                    let (right, taken) = (split.classes(head, position, 0, 1)[0] as usize, likeliest(all, 1)[0]);
                    let gap = if right == taken { 0.0 } else { f64::from(all[taken]) / f64::from(all[right]) };
                    Some(([right as f64, taken as f64], gap, Some(all[taken])))
                }
                Answer::Values(values) => {
                    let target = split.numbers(head, position)[0];
                    Some(([target, values[0]], (target - values[0]).abs(), None))
                }
                _ => None,
            });
        }
        Ok(())
    })?;

    let heads = model.heads();
    let of_one = |at: usize| {
        let found = &found[at];
        let mut wrong = Vec::from_iter((0..found.len()).filter(|&position| found[position].1 > 0.0));
        wrong.sort_by(|&a, &b| found[b].1.total_cmp(&found[a].1));
        let mistake = |position: usize| {
            let (sample, png) = ((probe.name)(position), data::thumbnail(&model.trial.data, &recipe, position));
            Mistake { position, sample, probability: found[position].2, png }
        };
        Mistakes {
            head: heads[at].clone(),
            split: name,
            pairs: found.iter().map(|(pair, ..)| *pair).collect(),
            has_classes: objectives[at].task == Task::Classify,
            worst: wrong.into_iter().take(MOST_MISTAKES).map(mistake).collect(),
        }
    };
    Ok(judged.into_iter().map(of_one).collect())
}
