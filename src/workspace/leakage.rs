//! Checks for data leakage through a warm start: the weights that a trial starts from must not have been trained on
//! what it is evaluated on, and must use its tokenizer.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::data::{DatasetRegistry, TrainedOn};
use crate::diagnostic::{Code, Diagnostic, Result, plural};
use crate::ir::model::Graph;
use crate::spec::legend::TOKENIZER;
use crate::spec::{Data, Dataset, Experiment, Holdout, Legend, Located, Trial};

/// The experiment of this `name`, and those that it starts from in turn.
fn ancestors<'e>(all: &'e [Experiment<Graph>], name: &'e str) -> Vec<&'e Experiment<Graph>> {
    let (mut names, mut found) = (vec![name], Vec::<&Experiment<Graph>>::new());
    while let Some(name) = names.pop() {
        if let Some(one) = all.iter().find(|one| one.name == name && found.iter().all(|known| known.name != name)) {
            names.extend(HashSet::<_>::from_iter(one.sources()));
            found.push(one);
        }
    }
    found
}

/// Checks each warm start, and returns one error at most for each experiment.
pub fn check_starts(registry: &DatasetRegistry, all: &[Experiment<Graph>]) -> Vec<Diagnostic> {
    let (mut records, mut errors) = (HashMap::new(), Vec::new());
    for experiment in all {
        let mut checked = HashSet::new();
        for trial in &experiment.trials {
            if let Some(start) = &trial.training.start_from
                && checked.insert((Arc::as_ptr(&trial.data), format!("{start:?}")))
                && let Err(error) = check_start(registry, trial, all, &mut records)
            {
                errors.push(error.blame(&start.span));
                break;
            }
        }
    }
    errors
}

fn check_start(
    registry: &DatasetRegistry,
    trial: &Trial<Graph>,
    all: &[Experiment<Graph>],
    records: &mut HashMap<*const Data, Vec<Arc<TrainedOn>>>,
) -> Result<()> {
    let own = &trial.data;
    if let Some(theirs) = trial.training.pretrained.as_ref().and_then(|weights| weights.legend.as_ref()) {
        check_tokenizer(theirs, own)?;
    }
    let ancestors = trial.source().map_or(Vec::new(), |name| ancestors(all, name));
    for theirs in ancestors.first().into_iter().flat_map(|source| source.contenders()) {
        check_tokenizer(&theirs.data.description.legend, own)?;
    }

    let mut checked = HashSet::new();
    for (ancestor, theirs) in ancestors.iter().flat_map(|one| one.contenders().map(move |trial| (one, trial))) {
        let data = &theirs.data;
        if theirs.training.updates == 0 && data.dataset.seen.is_empty()
            || data.dataset == own.dataset
            || !checked.insert(Arc::as_ptr(data))
        {
            continue;
        }
        let trainings = match records.entry(Arc::as_ptr(data)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(registry.trainings(&data.dataset)?),
        };
        if let Some(overlap) = registry.overlap(&own.dataset, trainings)? {
            let message = format!(
                "{} of the {} in this `{}` split are among those that `{}` is trained on{}",
                overlap.seen,
                plural(overlap.all, "sample"),
                overlap.split,
                ancestor.name,
                if own.dataset.group.is_some() { ", or of their groups" } else { "" }
            );
            let help = match overlap.split == "val" && ancestor.trials.iter().any(|trial| trial.refit.is_some()) {
                true => format!(
                    "`refit` trains `{}` on its `val` too; leave that out, or give this dataset `val = none`",
                    ancestor.name
                ),
                false => remedy(&ancestor.name, data, &own.dataset, overlap.split),
            };
            return Err(Diagnostic::error(Code::Leak, message)
                .note(format!("the first is {}", overlap.first))
                .note("weights that have had a sample would score too well on it")
                .help(help));
        }
    }
    Ok(())
}

fn check_tokenizer(theirs: &Legend, own: &Data) -> Result<()> {
    match theirs.get(TOKENIZER).zip(own.description.legend.get(TOKENIZER)) {
        Some((theirs, own)) if theirs != own => {
            let message =
                "these weights were trained with another tokenizer, in which the same ids stand for other tokens";
            Err(Diagnostic::error(Code::Start, message)
                .help("give this data's source the `tokenizer` that they were trained with"))
        }
        _ => Ok(()),
    }
}

/// The help for a leak. If both split one source, the earlier experiment should hold out what the later one does.
fn remedy(ancestor: &str, theirs: &Data, own: &Dataset, split: &str) -> String {
    let written = |holdout: &Option<Located<Holdout>>| match holdout.as_deref() {
        None => Some("none".into()),
        Some(Holdout::Fraction(fraction)) => Some(fraction.to_string()),
        Some(Holdout::Fold { folds, fold }) => Some(format!("kfold({folds}, {fold})")),
        Some(Holdout::Source(_)) => None,
    };
    // Without `test`, a fraction for `val` is drawn from other samples.
    let is_drawn = split == "test" && own.val.is_some() && written(&own.val).is_some();
    let or_none = format!("give this dataset `{split} = none{}`", if is_drawn { ", val = none" } else { "" });
    let pairs = [("val", &own.val, &theirs.dataset.val), ("test", &own.test, &theirs.dataset.test)];
    let fields = pairs.iter().filter(|(_, own, theirs)| own != theirs || written(own).is_some());
    match fields.map(|(name, own, _)| Some(format!("{name} = {}", written(own)?))).collect::<Option<Vec<_>>>() {
        Some(mut fields) if own.train == theirs.dataset.train => {
            if own.split_seed != theirs.dataset.split_seed {
                fields.push(format!("split_seed = {}", own.split_seed));
            }
            let data = format!("{}({})", theirs.name, fields.join(", "));
            format!("let `{ancestor}` hold out the same samples, with `data = {data}`; or {or_none}")
        }
        _ => format!(
            "put the samples to evaluate on in a source of their own, and give that as `{split}` to the data of `{ancestor}` too; or {or_none}"
        ),
    }
}
