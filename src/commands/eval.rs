//! `exp eval`: the metrics of a stored trial on labelled data.

use crate::data::Probe;
use crate::diagnostic::{Code, Diagnostic, Result, Severity, plural};
use crate::frontend::{self, DataUse, Request};
use crate::record::{Evaluation, Warning, shown_metrics};
use crate::runtime::setup::TrainingSetup;
use crate::spec::{Dataset, Holdout};
use crate::train::training_loop;
use crate::workspace::catalog::Catalog;
use crate::workspace::stored_model::StoredModel;
use crate::workspace::{Workspace, lineage};

/// The name of the split that has all samples of `train`, before any are held out.
pub const ALL: &str = "all";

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
        let not_finite = model.not_finite(&format!("a sample of `{name}`"));
        if found.values().all(Option::is_none) {
            return Err(not_finite.note("`exp predict` names each such sample"));
        } else if found.get("test_loss").is_some_and(Option::is_none) {
            workspace.tell(&not_finite.into_warning());
        }
        let choices = trial.metric_choices();
        let metrics = shown_metrics(&found, &choices).into_iter();
        let metrics = metrics.map(|(key, value)| (key.replacen("test", split, 1), value)).collect();
        let samples = data.test.as_ref().map_or(0, |split| split.len());
        Ok(Evaluation { trial: id, dataset: name, split, samples, left_out, metrics, positives: choices.positives })
    };
    Ok(uses.into_iter().map(on_one).collect::<Result<_>>()?)
}
