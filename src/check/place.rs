//! Checks that a placement suits the machine, the model and the batch.

use crate::diagnostic::{Code, Diagnostic, Severity, plural};
use crate::ir::model::{Graph, NodeOp, Varies};
use crate::plan::Footprint;
use crate::spec::{DeviceKind, GpuUnavailable, MAX_CUDA_ELEMENTS, Machine, Place, Trial};

pub fn check(
    trial: &Trial<Graph>,
    footprint: &Footprint,
    machine: &Machine,
    to_run: bool,
) -> impl Iterator<Item = Diagnostic> {
    let place = &trial.place;
    let unrepeatable = "workers compute on weights that others have since changed, so no two runs give the same result";
    let of_the_place = [
        instruction_set(place, machine, to_run),
        threads(place, machine),
        gpus(place, machine, to_run),
        unused_gpu(place, machine),
        nodes(place, machine),
        batch_shares(trial),
        tensor_sizes(trial),
        is_asynchronous(place).then(|| Diagnostic::new(Severity::Note, Code::Asynchronous, unrepeatable)),
    ];
    of_the_place.into_iter().flatten().map(|found| found.at(&place.span)).chain(parts(trial, footprint))
}

fn is_asynchronous(place: &Place) -> bool {
    place.replicas() > 1 && place.server.is_some_and(|server| server.max_staleness != Some(0))
}

/// Whether the trial is about to run on this machine, whose own devices are only checked then. The MPI ranks that this
/// process will start may be on other machines.
fn is_here(place: &Place, machine: &Machine, to_run: bool) -> bool {
    to_run && (place.nodes == 1 || machine.nodes.is_some())
}

fn instruction_set(place: &Place, machine: &Machine, to_run: bool) -> Option<Diagnostic> {
    let workers = place.devices.iter().filter(|device| !device.kind.is_gpu());
    let isa = workers.filter_map(|device| device.isa).max().filter(|&isa| isa > machine.isa)?;
    let limit = match &machine.name {
        Some(name) => format!("the CPU of {name}"),
        None if is_here(place, machine, to_run) => "the CPU, or EXP_ISA,".into(),
        None => return None,
    };
    Some(Diagnostic::error(Code::Device, format!("this asks for {isa}, but {limit} allows only {}", machine.isa)))
}

fn threads(place: &Place, machine: &Machine) -> Option<Diagnostic> {
    let workers = place.devices.iter().filter(|device| !device.kind.is_gpu());
    let threads = workers.map(|device| device.threads.unwrap_or(1)).sum::<usize>();
    let offer = machine.name.as_ref().map_or("exp was given".into(), |name| format!("{name} has"));
    let message = format!("this trial runs on {threads} threads, though {offer} {}", machine.threads);
    let help = match is_asynchronous(place) {
        true => "workers will wait for cores, so its times and its staleness may mislead",
        false => "its results are the same, but its times may mislead",
    };
    (threads > machine.threads).then(|| Diagnostic::warning(Code::Device, message).help(help))
}

const USE_THE_CPU: &str = "`--device cpu` puts the CPU in place of each GPU";
const GET_NVRTC: &str = "libnvrtc comes with the CUDA toolkit and with PyTorch, and that of CUDA 12 serves older GPUs and drivers; \
     add its folder to LD_LIBRARY_PATH";

fn gpus(place: &Place, machine: &Machine, to_run: bool) -> Option<Diagnostic> {
    let name = machine.name.as_deref().or(is_here(place, machine, to_run).then_some("this machine"))?;
    let mut all = place.devices.iter().zip(machine.gpus_of(place));
    let (missing, _) = all.find(|(device, gpu)| device.kind.is_gpu() && gpu.is_none())?;
    let gpus = match machine.gpus(missing.kind) {
        Ok(gpus) => gpus,
        Err(reason) => {
            let message = format!("this asks for {}, but {}", missing.kind.name(), reason.describe(missing.kind));
            let error = Diagnostic::error(Code::Device, message).help(USE_THE_CPU);
            return Some(match reason {
                GpuUnavailable::Nvrtc(_) => error.note(GET_NVRTC),
                GpuUnavailable::NotBuiltIn => error.note(format!(
                    "in its source folder, `cargo install --path . --locked --features {}` builds that in",
                    missing.kind.name()
                )),
                GpuUnavailable::Absent(_) => error,
            });
        }
    };
    let count = place.devices.iter().filter(|device| device.kind.is_gpu() && device.model == missing.model).count();
    let asked = match (missing.index, &missing.model) {
        (Some(index), None) => format!("GPU {index}, counted from 0"),
        (Some(index), Some(model)) => format!("GPU {index} to be of the model {model:?}"),
        (None, None) => plural(count, "GPU"),
        (None, Some(model)) => format!("{} of the model {model:?}", plural(count, "GPU")),
    };
    let kinds = gpus.chunk_by(|a, b| a.model == b.model).map(|same| format!("{} × {}", same.len(), same[0].model));
    let offer = kinds.reduce(|all, next| format!("{all} and {next}")).unwrap_or("no GPU".into());
    let error = Diagnostic::error(Code::Device, format!("this asks for {asked}, but {name} has {offer}"));
    Some(match gpus.len() {
        0 => error.help(USE_THE_CPU),
        _ if machine.name.is_none() && count > 1 => error.help(USE_THE_CPU),
        _ if machine.name.is_some() && place.replicas() > 1 => {
            error.help("`workers` counts for each node, and `nodes` adds others")
        }
        _ => error,
    })
}

fn unused_gpu(place: &Place, machine: &Machine) -> Option<Diagnostic> {
    let is_auto = place.devices.iter().any(|device| device.kind == DeviceKind::Auto);
    let reason @ GpuUnavailable::Nvrtc(_) = is_auto.then(|| machine.gpus(DeviceKind::Cuda))?.err()? else {
        return None;
    };
    let message =
        format!("the CPU is used in place of this machine's GPU, because {}", reason.describe(DeviceKind::Cuda));
    Some(Diagnostic::warning(Code::Device, message).help(GET_NVRTC))
}

fn nodes(place: &Place, machine: &Machine) -> Option<Diagnostic> {
    let most = machine.nodes.filter(|&most| place.nodes > most)?;
    let error = |offer| Diagnostic::error(Code::Device, format!("this asks for {} nodes, but {offer}", place.nodes));
    Some(match &machine.name {
        Some(name) => error(format!("{name} has {most}")),
        None => error(format!("the launcher has started {}", plural(most, "rank")))
            .help("give it a larger `-n`, or leave it out: exp then starts the ranks itself"),
    })
}

fn tensor_sizes(Trial { place, training, network, .. }: &Trial<Graph>) -> Option<Diagnostic> {
    place.devices.iter().find(|device| device.kind == DeviceKind::Cuda)?;
    let is_fused = place.parts == 1 && place.devices.iter().all(|device| !device.is_unfused && !device.is_reference);
    let is_in_chunks = |index: usize| {
        let output = network.outputs.iter().position(|output| output.node == index);
        is_fused && output.is_some_and(|output| network.can_fuse_head(output, &training.objectives, false))
    };
    let sizes = network.nodes.iter().enumerate().map(|(index, node)| match &node.op {
        _ if is_in_chunks(index) => 2 * node.shape.positions(),
        NodeOp::Attend(attention, _) if !attention.suits_flash() => attention.scores().saturating_mul(2),
        NodeOp::Recur(recurrence) => recurrence.tokens.saturating_mul(recurrence.kept_width()),
        _ if node.tensor.spans_the_batch() => node.shape.elements().saturating_mul(training.micro_batch),
        _ if node.tensor.varies != Varies::BySample => 1,
        _ => node.shape.elements(),
    });
    let (most, samples) = (MAX_CUDA_ELEMENTS / sizes.max()?.max(1), place.share_of(training.micro_batch));
    (samples > most).then(|| {
        let message = format!("with {} at a time, a tensor has too many elements for CUDA", plural(samples, "sample"));
        Diagnostic::error(Code::Device, message).help(format!(
            "the limit is just below 2^31, which is {}; `accumulate` takes a batch in micro-batches",
            plural(most, "sample")
        ))
    })
}

/// Checks that each worker and each micro-batch gets a sample.
fn batch_shares(Trial { place, training, .. }: &Trial<Graph>) -> Option<Diagnostic> {
    let (replicas, batch, batches) = (place.replicas(), training.micro_batch, training.updates_per_epoch());
    let message = match place.server {
        Some(_) if replicas > batches => format!("an epoch has too few batches for {replicas} workers: {batches}"),
        None if replicas > batch => {
            format!("a batch of {batch} leaves some of the {replicas} workers without a sample")
        }
        _ if place.micro_batches > place.share_of(batch) => {
            let samples = plural(place.share_of(batch), "sample");
            let message = format!("{samples} cannot be cut into {} micro-batches", place.micro_batches);
            let help = "`batch` counts the samples of all workers together";
            return Some(Diagnostic::error(Code::Parts, message).help(help));
        }
        _ => return None,
    };
    Some(Diagnostic::warning(Code::Parts, message).help("use fewer workers, or another `batch`"))
}

/// Checks that the parts which `on` assigns match the devices of a model-parallel placement.
fn parts(Trial { place, network, .. }: &Trial<Graph>, footprint: &Footprint) -> Option<Diagnostic> {
    let count = Some(place.parts).filter(|&count| count > 1)?;
    if let Some((_, beyond)) = network.marks().find(|(_, part)| part.value >= count) {
        let error = Diagnostic::error(Code::Parts, format!("there is no part {} on {count} devices", beyond.value));
        let label = format!("has the parts 0 to {}", count - 1);
        return Some(error.at(&beyond.span).blame(&network.span).label(&place.span, label));
    }
    let empty = (0..count).find(|part| !footprint.parts[1..].contains(part))?;
    let help = match network.marks().next() {
        Some(_) => format!("mark some with `on {empty}`, or use fewer workers"),
        None => "use fewer workers".into(),
    };
    let message = format!("part {empty} has no layers, so its device does nothing");
    Some(Diagnostic::warning(Code::Parts, message).at(&place.span).help(help))
}
