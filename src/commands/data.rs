//! `exp data`: what the datasets of a file hold, even if its models have errors.

use std::path::Path;

use crate::data::{self, ReadDepth};
use crate::diagnostic::{Code, Diagnostic, Result, Severity, bytes};
use crate::frontend::{self, DataUse, Request};
use crate::record::{DataFacts, Event, Member};
use crate::spec::{Data, Shape};
use crate::train::empty_class::empty_class;
use crate::workspace::Workspace;

/// The memory must hold the data, and for each thread two copies of a sample as floats while it is transformed.
fn check_memory(workspace: &Workspace, data: &Data, input: Option<&Shape>) -> Result<()> {
    let transformed = data.dataset.transform.shape_after(data.description.shape)?;
    let sample = transformed.elements().max(input.map_or(0, |input| input.elements())) * size_of::<f32>();
    let needed = data.description.bytes.saturating_add((2 * workspace.machine.threads * sample) as u64);
    let Some(memory) = workspace.machine.memory.filter(|&memory| needed > memory) else { return Ok(()) };
    let message = format!("this data needs {}, but the machine has {}", bytes(needed), bytes(memory));
    Err(Diagnostic::error(Code::Memory, message))
}

/// Lists the samples in the `split` of each dataset, under its name. `wanted` names a dataset or an experiment.
pub fn members(
    workspace: &Workspace,
    request: &Request,
    wanted: Option<&str>,
    split: &str,
) -> Result<Vec<(String, Vec<Member>)>, Vec<Diagnostic>> {
    let of_one = |DataUse { name, dataset, .. }| {
        let members = workspace.registry.members(&dataset, split).map_err(|error| error.blame(&dataset.span))?;
        let lacking = || Diagnostic::error(Code::NoMatch, format!("`{name}` has no `{split}` split")).at(&dataset.span);
        Ok((name.clone(), members.ok_or_else(lacking)?))
    };
    Ok(uses(workspace, request, wanted)?.into_iter().map(of_one).collect::<Result<_>>()?)
}

/// The datasets that are `wanted`, or else those that experiments use, or else all.
fn uses(workspace: &Workspace, request: &Request, wanted: Option<&str>) -> Result<Vec<DataUse>, Vec<Diagnostic>> {
    let mut uses = frontend::datasets(workspace, request, wanted)?;
    let is_used = |one: &DataUse| one.experiment.is_some();
    if wanted.is_none() && uses.iter().any(is_used) {
        let others: Vec<_> = uses.extract_if(.., |one| !is_used(one)).map(|one| one.name).collect();
        if !others.is_empty() {
            let note = format!("no experiment uses `{}`; name a dataset to see it", others.join("`, `"));
            workspace.tell(&Diagnostic::new(Severity::Note, Code::NoMatch, note));
        }
    }
    Ok(uses)
}

/// Reads the datasets that are `wanted`, and draws samples of the first one that can be drawn into the file `sheet`.
pub fn inspect(
    workspace: &Workspace,
    request: &Request,
    wanted: Option<&str>,
    mut sheet: Option<&Path>,
) -> Result<Vec<DataFacts>, Vec<Diagnostic>> {
    let uses = uses(workspace, request, wanted)?;
    workspace.registry.deepen(ReadDepth::Whole);
    let mut all = Vec::new();
    for DataUse { name, dataset, experiment } in uses {
        let blamed = |error: Diagnostic| error.blame(&dataset.span);
        let failed = |error: String| blamed(Diagnostic::error(Code::DataFormat, error));
        let description = workspace.registry.describe(&dataset).map_err(blamed)?;
        let data = Data { name, dataset: dataset.clone(), description };
        let (_, augment, seed) = experiment.unwrap_or_else(|| (String::new(), dataset.eval_transform.clone(), 0));
        let input = frontend::input_shape(&data, Some(&augment));
        check_memory(workspace, &data, input.as_ref().ok()).map_err(blamed)?;
        let prepared = workspace.registry.prepare(&dataset).map_err(blamed)?;
        // Sizes that no model could take are a reason to look at the data, and no reason to refuse it.
        let unfit = input.as_ref().err().filter(|_| sheet.is_none()).map(|error| error.clone().into_warning());
        workspace.remark(frontend::data_lints(&data).chain(unfit).chain(empty_class(&data, &prepared)))?;
        if let Some(path) = sheet
            && let Some(picture) = {
                crate::workspace::datasets::check_pixels(&augment, &prepared)?;
                data::sheet(&data, &prepared, input.clone()?, &augment, seed).map_err(failed)?
            }
        {
            crate::export::files::write(path, &picture)?;
            let summary = &format!("drawn in {}", path.display());
            (workspace.observer)(Event::DataReady { name: &data.name, summary });
            sheet = None;
        }
        all.push(DataFacts { input: input.ok().map(Shape::dims), ..data::facts(&data, &prepared).map_err(failed)? });
    }
    let Some(path) = sheet else { return Ok(all) };
    Err(Diagnostic::io(
        Code::Write,
        "write",
        path,
        "only images, sounds and series can be drawn, and this data has none",
    )
    .into())
}
