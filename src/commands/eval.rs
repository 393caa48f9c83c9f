//! `exp eval`: the metrics of a stored trial on labelled data, and its worst mistakes for `exp report`.

use crate::data::{self, Batch, Preprocessing, Probe};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::frontend::{self, DataUse, Request};
use crate::record::{Answer, Evaluation, Mistake, Mistakes, Warning, likeliest, shown_metrics};
use crate::runtime::setup::TrainingSetup;
use crate::spec::{Dataset, Holdout, Task};
use crate::train::training_loop;
use crate::workspace::catalog::Catalog;
use crate::workspace::stored_model::StoredModel;
use crate::workspace::{Workspace, lineage};

/// The name of the split that has all samples of `train`, before any are held out.
pub const ALL: &str = "all";
const MOST_MISTAKES: usize = 12;

/// Evaluates on the `split`. The default is `test`, or a `val` that has a source of its own, or else [`ALL`].
pub fn evaluate(
    workspace: &Workspace,
    name: &str,
    request: &Request,
    dataset: &str,
    split: Option<&'static str>,
) -> Result<Vec<Evaluation>, Vec<Diagnostic>> {
    let (catalog, uses) = (Catalog::open(workspace)?, frontend::datasets(workspace, request, Some(dataset))?);
    let model = StoredModel::load(workspace, &catalog, &catalog.find(name)?, request.device)?;
    model.check_tokenizer(workspace, &catalog)?;
    let trainings = if split == Some("train") { Vec::new() } else { lineage::trainings(workspace, &catalog, &model)? };
    for Warning { code, message } in catalog.store.result(&model.id)?.iter().flat_map(|result| &result.warnings) {
        let code = Code::ALL.iter().find(|(known, _)| known.name() == code).map_or(Code::Store, |&(known, _)| known);
        workspace.tell(&Diagnostic::warning(code, format!("when the trial {} was trained: {message}", model.id)));
    }
    let on_one = |DataUse { name, dataset, .. }| {
        let has_val = matches!(dataset.val.as_deref(), Some(Holdout::Source(_)));
        let split = split.or(dataset.test.as_ref().map(|_| "test")).unwrap_or(if has_val { "val" } else { ALL });
        let whole = Dataset { val: None, test: None, ..dataset.value.clone() };
        let (own, part) = if split == ALL { (&whole, "train") } else { (&dataset.value, split) };
        let probe = workspace.registry.probe(own, &model.expected(), part, &trainings);
        let Probe { data, mut remarks, left_out, .. } = probe.map_err(|error| error.blame(&dataset.span))?;
        if left_out > 0 {
            let has_groups = own.group.is_some() || model.trial.data.dataset.group.is_some();
            let (count, groups) = (plural(left_out, "sample"), if has_groups { " or on their groups" } else { "" });
            let message = format!("the model was trained on {count} of `{name}`{groups}, which are left out");
            let note = Diagnostic::new(Severity::Note, Code::Leak, message);
            remarks.push(note.help("`--split train` scores the samples of `train`"));
        }
        workspace.remark(remarks.into_iter())?;
        let evaluate = |job: TrainingSetup| training_loop::evaluate(job, &model.weights);
        let (trial, id) = (&model.trial, model.id.clone());
        let found = workspace.placer().on_devices(("", trial), &trial.place, id.as_str(), &data, evaluate)?;
        let choices = trial.metric_choices();
        let metrics = shown_metrics(&found, &choices).into_iter();
        let metrics = metrics.map(|(key, value)| (key.replacen("test", split, 1), value)).collect();
        let samples = data.test.as_ref().map_or(0, |split| split.len());
        Ok(Evaluation { trial: id, dataset: name, split, samples, left_out, metrics, positives: choices.positives })
    };
    Ok(uses.into_iter().map(on_one).collect::<Result<_>>()?)
}

/// Finds the mistakes of each output that classifies or regresses, on `test` or else `val` of the trial's own data.
pub fn mistakes(workspace: &Workspace, catalog: &Catalog, model: &StoredModel) -> Result<Vec<Mistakes>> {
    let (dataset, objectives) = (&model.trial.data.dataset, &model.trial.training.objectives);
    let is_judged =
        |&at: &usize| objectives[at].predicts && matches!(objectives[at].task, Task::Classify | Task::Regress);
    let judged = Vec::from_iter((0..objectives.len()).filter(is_judged));
    let held_out = dataset.test.as_ref().map(|_| "test").or(dataset.val.as_ref().map(|_| "val"));
    let Some(name) = held_out.filter(|_| !judged.is_empty()) else { return Ok(Vec::new()) };
    // The stored statistics normalize the samples, whatever the dataset says.
    let dataset = &Dataset { sets_normalize: false, ..model.own_dataset() };
    let trainings = lineage::trainings(workspace, catalog, model)?;
    let probe = workspace.registry.probe(dataset, &model.expected(), name, &trainings)?;
    let (split, input) = (probe.data.test.as_ref().expect("a probe has it"), model.trial.network.input());
    let (recipe, batch) =
        (Preprocessing::evaluation(&probe.data, input, split), model.trial.training.micro_batch.min(split.len()));

    // For each output and sample, this gets the target and prediction, how far apart they are, and the confidence.
    let mut found = vec![Vec::new(); objectives.len()];
    model.infer(workspace, batch, |forward| {
        for positions in split.order(None, 0).chunks(batch) {
            let mut samples = vec![0.0; positions.len() * input.elements()];
            Batch::new(&recipe, positions.to_vec(), 0)
                .write(0..positions.len(), &mut samples)
                .map_err(|cause| Diagnostic::error(Code::DataFormat, cause))?;
            let outputs = forward(&samples, positions.len())?;
            for (index, &position) in positions.iter().enumerate() {
                let answers = model.answers(&samples, &outputs, index);
                for ((answer, objective), found) in answers.iter().zip(objectives).zip(&mut found) {
                    let (head, mut label) = (objective.head.as_deref(), [0.0]);
                    found.extend(match answer {
                        Answer::Classes(all) => {
                            split.write_labels(head, &[position], &mut label);
                            let (right, taken) = (label[0] as usize, likeliest(all, 1)[0]);
                            let gap = if right == taken { 0.0 } else { f64::from(all[taken]) / f64::from(all[right]) };
                            Some(([right as f64, taken as f64], gap, Some(all[taken])))
                        }
                        Answer::Values(values) => {
                            let target = split.numbers(head, position)[0];
                            Some(([target, values[0]], (target - values[0]).abs(), None))
                        }
                        Answer::Error(_) | Answer::Text(_) => None,
                    });
                }
            }
            workspace.progress("looking for mistakes", found[judged[0]].len(), split.len());
        }
        Ok(())
    })?;

    let heads = model.heads();
    let of_one = |at: usize| {
        let found = &found[at];
        let mut wrong = Vec::from_iter((0..found.len()).filter(|&position| found[position].1 > 0.0));
        wrong.sort_by(|&a, &b| found[b].1.total_cmp(&found[a].1));
        let mistake = |position: usize| {
            let (sample, png) = ((probe.name)(position), data::thumbnail(&recipe, position));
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
