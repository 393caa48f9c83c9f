//! Lists the datasets of a file without evaluating any model, for `exp data` and `exp eval`.

use super::eval::{DatasetValue, Evaluator, Term, Value, kind};
use super::lower::fields::Fields;
use super::lower::grid::Grid;
use super::resolve::ResolvedFile;
use super::{Request, World};
use crate::diagnostic::{Code, Diagnostic, Span};
use crate::spec::{Dataset, Located, Pipeline};

/// A dataset that a file declares or that one of its experiments uses.
pub struct DataUse {
    pub name: String,
    pub dataset: Located<Dataset>,
    /// The name, `augment` and `seed` of the first experiment that uses it.
    pub experiment: Option<(String, Pipeline, u64)>,
}

impl DataUse {
    fn new(value: &DatasetValue, span: &Span) -> Result<Self, Vec<Diagnostic>> {
        let dataset =
            value.lower().map_err(|errors| errors.into_iter().map(|error| error.blame(span)).collect::<Vec<_>>())?;
        Ok(Self { name: value.name.to_string(), dataset: Located::new(dataset, span), experiment: None })
    }
}

/// Returns each distinct dataset with its first use. `wanted` is the name of a dataset, or else of an experiment.
pub fn datasets(world: &dyn World, request: &Request, wanted: Option<&str>) -> Result<Vec<DataUse>, Vec<Diagnostic>> {
    let ResolvedFile { module, outlines, versions, mut diagnostics, .. } = ResolvedFile::new(world, request, &[])?;
    diagnostics.retain(Diagnostic::is_error);
    if !diagnostics.is_empty() {
        return Err(diagnostics);
    }

    let (mut evaluator, mut uses) = (Evaluator::new(world), Vec::<DataUse>::new());
    for (outline, versions) in outlines.iter().zip(&versions) {
        let first = uses.len();
        for point in Grid::points(&mut evaluator, &module, versions)?.iter().filter(|point| point.wanted) {
            let mut fields = Fields::of(&mut evaluator, point);
            let data = fields.read("data", kind!(Dataset, "a dataset"));
            let (augment, seed) =
                (fields.read("augment", |steps| steps.pipeline()), fields.read("seed", |seed| seed.seed()));
            let (Some(data), Some(augment), Some(seed)) = (data, augment, seed) else { return Err(fields.diagnostics) };
            let found = DataUse::new(&data, &data.span)?;
            if uses[first..].iter().all(|known| known.dataset != found.dataset) {
                uses.push(DataUse { experiment: Some((outline.name.to_string(), augment.value, seed.value)), ..found });
            }
        }
    }
    for name in &module.names {
        let scope = module.frame.scope();
        let term = scope.candidates(&name.text).next().map(|candidate| evaluator.term_of(candidate, &name.span));
        evaluator.restart();
        match term.transpose() {
            Ok(Some(Term { value: Value::Dataset(value), .. })) => {
                let found = DataUse { name: name.to_string(), ..DataUse::new(&value, &name.span)? };
                // An import may have given it another name.
                let same =
                    uses.iter_mut().filter(|known| known.dataset == found.dataset && *value.name.text == known.name);
                same.for_each(|known| known.name.clone_from(&found.name));
                if uses.iter().all(|known| known.name != found.name) {
                    uses.push(found);
                }
            }
            Err(error) if error.code != Code::OutsideModel => return Err(error.into()),
            _ => {}
        }
    }
    choose(uses, request, wanted).map_err(Vec::from)
}

fn choose(mut uses: Vec<DataUse>, request: &Request, wanted: Option<&str>) -> Result<Vec<DataUse>, Diagnostic> {
    let experiment = |one: &DataUse| one.experiment.as_ref().map(|(name, ..)| name.clone());
    let names: indexmap::IndexSet<_> =
        uses.iter().map(|one| one.name.clone()).chain(uses.iter().filter_map(experiment)).collect();
    let is_a_dataset = uses.iter().any(|one| Some(&*one.name) == wanted);
    if let Some(wanted) = wanted {
        uses.retain(|one| if is_a_dataset { one.name == wanted } else { experiment(one).as_deref() == Some(wanted) });
    }
    let mut distinct = Vec::<DataUse>::new();
    for one in uses {
        if distinct.iter().all(|known| known.dataset != one.dataset) {
            distinct.push(one);
        }
    }
    let (file, names) = (request.file.display(), names.iter().map(String::as_str).collect::<Vec<_>>());
    match wanted {
        _ if !distinct.is_empty() => Ok(distinct),
        Some(wanted) if !names.is_empty() => {
            Err(Diagnostic::error(Code::NoMatch, format!("{file} has no dataset or experiment `{wanted}`"))
                .note(format!("it has {}", names.join(", ")))
                .suggest(wanted, names))
        }
        _ => Err(Diagnostic::error(Code::NoMatch, format!("{file} has no dataset"))),
    }
}
