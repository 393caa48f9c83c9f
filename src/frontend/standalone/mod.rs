//! Writes one trial as a standalone spec, which means the same wherever it is put. Flags are applied, each axis has its
//! one value, imports are copied in, and paths and environment variables are written out. Secrets are masked.

mod declarations;
mod pins;

use super::eval::{Evaluator, REPLACE};
use super::lower::fields::{Fields, NEEDING_VAL};
use super::lower::grid::{Grid, GridPoint};
use super::lower::search_space::SearchSpaces;
use super::resolve::{Definition, DefinitionKind, schema};
use super::syntax::{self, Name};
use super::{World, secrets};
use crate::ir::model::Graph;
use crate::record::{VARIANT, is_refit};
use crate::spec::{Device, DeviceKind, Place, ServerOptions, Stop, Trial};
use declarations::{Declarations, SpecText, block};
use pins::Pinning;

/// One trial in a chain of trials, each of which starts from the weights of the one before it.
pub struct PipelineStage<'a, N> {
    pub experiment: &'a str,
    pub trial: &'a Trial<N>,
    /// The number of epochs after which `asha` or `after` has ended the trial.
    pub halt: Option<usize>,
}

impl SearchSpaces {
    /// Writes the spec of the `steps`, each of which starts from the one before it. `absolute` makes a path absolute.
    pub fn resolve(
        &mut self,
        world: &dyn World,
        steps: &[PipelineStage<Graph>],
        absolute: &dyn Fn(&std::path::Path) -> String,
    ) -> Option<String> {
        let (mut written, mut experiments) = (SpecText::default(), Vec::new());
        for step in steps {
            // Everything is evaluated anew, to see each path and variable that this trial reads.
            self.module.forget();
            self.builder.networks.forget_calls();
            self.builder.code = Default::default();
            let world = Pinning { world, absolute, pins: Default::default() };
            let evaluator = &mut Evaluator::new(&world);
            let versions = &self.spaces[step.experiment].versions;
            let point = Grid::point_at(evaluator, &self.module, versions, &step.trial.shares)?;
            self.builder.make(&mut Fields::of(evaluator, &point), &point)?;
            let file = Declarations::new(evaluator, &self.module, &point, world.pins.take(), written, steps.len() == 1);
            experiments.push(experiment(&file, &point, step));
            written = file.written.into_inner();
        }
        Some(secrets::removed_from(&written.text(&experiments)))
    }
}

fn experiment<N>(
    file: &Declarations,
    point: &GridPoint,
    PipelineStage { experiment, trial, halt }: &PipelineStage<N>,
) -> String {
    let outline = &point.version.outline;
    let is_halved = matches!(trial.training.stop.as_deref(), Some(Stop::Asha { .. }));
    let is_refit = is_refit(&trial.axes);
    let mut decided = vec![
        ("search", Some(None)),
        ("stop", (is_halved || is_refit).then(|| halt.map(|epochs| format!("after({epochs})")))),
        ("place", outline.device.map(|_| Some(place(&trial.place)))),
        ("exclusive", trial.exclusive.then(|| Some("true".into()))),
        ("refit", Some(None)),
    ];
    decided.extend(NEEDING_VAL.iter().filter(|_| is_refit).map(|&name| (name, Some(None))));
    let is_left = |name: &Name| decided.iter().all(|(field, value)| **field != *name.text || value.is_none());
    // A definition with the name of an axis replaces arguments in its values.
    let (wrappers, definitions): (Vec<&Definition>, Vec<_>) =
        outline.definitions.iter().filter(|own| is_left(&own.name)).partition(|own| outline.has_axis(&own.name.text));
    let definitions = Vec::from_iter(
        definitions.into_iter().filter(|own| own.kind != DefinitionKind::Default || !own.patches.is_empty()),
    );
    let axes =
        outline.axes.iter().zip(&point.items).flat_map(|(axis, item)| axis.names().map(move |name| (axis, item, name)));
    let axes = Vec::from_iter(axes.filter(|(.., name)| is_left(name)));

    let (mut fields, mut grid) = (vec![None; definitions.len()], vec![None; axes.len()]);
    // A line that is written may read more names, so this goes on until no line is added.
    loop {
        let before = fields.iter().chain(&grid).flatten().count();
        file.bindings(&definitions, &mut fields);
        for (&(axis, item, name), line) in axes.iter().zip(&mut grid).filter(|(_, line)| line.is_none()) {
            let wrapper = wrappers.iter().find(|own| own.is(&name.text));
            if schema::is_experiment_field(&name.text)
                || file.is_read(name)
                || wrapper.is_some_and(|own| file.is_read(&own.name))
            {
                let value = file.axis_value(axis, item, name);
                *line =
                    Some(format!("{name} = [{}]", wrapper.iter().fold(value, |value, own| file.patched(value, own))));
            }
        }
        if fields.iter().chain(&grid).flatten().count() == before {
            break;
        }
    }
    if is_refit {
        let without_val = |data: &str| format!("{REPLACE}({data}, val = none)");
        for line in fields.iter_mut().flatten().filter(|line| line.starts_with("data = ")) {
            *line = format!("data = {}", without_val(&line["data = ".len()..]));
        }
        for line in grid.iter_mut().flatten().filter(|line| line.starts_with("data = [")) {
            *line = format!("data = [{}]", without_val(&line["data = [".len()..line.len() - 1]));
        }
    }
    let variant = point.version.variant.iter().filter(|_| file.reads_variant());
    let variant = variant.map(|name| format!("{VARIANT} = [{}]", syntax::quoted(&name.text)));
    let grid = Vec::from_iter(variant.chain(grid.into_iter().flatten()));
    let decided = decided.iter().filter_map(|(name, value)| Some(format!("{name} = {}", value.clone()??)));
    let grid = (!grid.is_empty()).then(|| block("grid", grid));
    block(&format!("experiment {experiment}"), fields.into_iter().flatten().chain(decided).chain(grid))
}

/// Writes a place whose devices `--device` has replaced.
fn place(place: &Place) -> String {
    let device = |device: &Device| {
        let takes_memory = device.kind != DeviceKind::Reference && place.parts > 1;
        // The memory is kept because it may decide where the model is cut.
        let memory = device.memory.filter(|_| takes_memory).map(|bytes| format!("memory = {bytes}B"));
        let arguments = Vec::from_iter(memory.into_iter().chain(device.is_unfused.then(|| "fusion = false".into())));
        let name = device.kind.name();
        if arguments.is_empty() { name.into() } else { format!("{name}({})", arguments.join(", ")) }
    };
    let replica = |parts: &[Device]| match (parts, place.micro_batches) {
        ([one], 1) => device(one),
        (all, count) => {
            format!("model_parallel([{}], micro_batches = {count})", syntax::list(all.iter().map(device)))
        }
    };
    let all = syntax::list(place.devices.chunks(place.parts).map(replica));
    let nodes = if place.nodes > 1 { format!(", nodes = {}", place.nodes) } else { String::new() };
    match place.server {
        Some(ServerOptions { replica, dispatch, courier, max_staleness }) => {
            let most = max_staleness.map_or("none".into(), |most| most.to_string());
            format!(
                "parameter_server([{all}]{nodes}, replica = {replica}, dispatch = {dispatch}, courier = {courier}, max_staleness = {most})"
            )
        }
        None if place.is_sharded => format!("data_parallel([{all}]{nodes}, shard = true)"),
        None if place.replicas() > 1 => format!("data_parallel([{all}]{nodes})"),
        None => all,
    }
}
