//! Devices, and the ways to spread a trial over several.

use std::rc::Rc;

use super::{Arguments, Entry};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::lang::setting::{Setting, kind};
use crate::lang::value::Value;
use crate::spec::{Device, DeviceKind, Isa, Machine, Place, Server};

pub const PLACES: &[Entry] = &[
    Entry("auto", "CUDA where the machine has it, and otherwise the CPU.", |_| place(Device::default().into())),
    Entry(
        "cpu(threads = none, isa = none, memory = none, fusion = true)",
        "The tuned kernels. What is left out is the machine's own; a trial must fit into `memory`, such as `3GiB`. Without `fusion`, \
         each operation has a kernel of its own.",
        cpu,
    ),
    Entry(
        "cuda(index = none, memory = none, model = none, fusion = true)",
        "An NVIDIA GPU. `model`, such as `\"A100\"`, is a part of its name. Where its memory is unknown, fit is not checked.",
        |args| place(Device { is_unfused: !args.get("fusion").boolean()?, ..gpu(args, DeviceKind::Cuda)? }.into()),
    ),
    Entry("wgpu(index = none, memory = none, model = none)", "Any GPU, through Vulkan, Metal or DirectX.", |args| {
        place(gpu(args, DeviceKind::Wgpu)?.into())
    }),
    Entry("reference", "burn's own operators on burn-ndarray, with none of the tuned kernels. Slow.", |_| {
        place(Device { kind: DeviceKind::Reference, ..Device::default() }.into())
    }),
    Entry(
        "data_parallel(devices, workers = none, nodes = 1)",
        "Splits each batch over the workers, and sums their gradients. `devices` is a kind, of which each node has \
         `workers`, or a list, or a `model_parallel(…)` that each worker is.",
        |args| place(replicas(args)?),
    ),
    Entry(
        "model_parallel(devices, workers = none, micro_batches = 1)",
        "Gives each worker a part of the model: as `on` marks them, or else cut to balance time within each device's memory.",
        model_parallel,
    ),
    Entry(
        "parameter_server(devices, workers = none, nodes = 1, replica = true, dispatch = true, courier = true, max_staleness = none)",
        "Asynchronous SGD, in which each worker takes whole batches. `replica` keeps a second copy of the weights for \
         pulls, `dispatch` hands batches to whichever worker is free, and `courier` moves gradients while a worker computes.",
        |args| {
            let [replica, dispatch, courier] = ["replica", "dispatch", "courier"].map(|name| args.get(name).boolean());
            let max_staleness = args.get("max_staleness").optional(|most| most.at_least(0))?;
            let server = Server { replica: replica?, dispatch: dispatch?, courier: courier?, max_staleness };
            place(Place { server: Some(server), ..replicas(args)? })
        },
    ),
];

fn place(place: Place) -> Result<Value> {
    Ok(Value::Place(Rc::new(place)))
}

fn memory(args: &Arguments) -> Result<Option<u64>> {
    args.get("memory").optional(kind!(Bytes, "a size, such as `3GiB`"))
}

fn cpu(args: &Arguments) -> Result<Value> {
    let isa = |setting: Setting| {
        setting.take("`avx512`, `avx2` or `portable`", |value| {
            if let Value::Word(word) = value { Isa::named(word) } else { None }
        })
    };
    let threads = args.get("threads").optional(|threads| threads.between(1, Machine::MAX_THREADS))?;
    let (isa, memory) = (args.get("isa").optional(isa)?, memory(args)?);
    let is_unfused = !args.get("fusion").boolean()?;
    place(Device { kind: DeviceKind::Cpu, threads, isa, memory, is_unfused, ..Device::default() }.into())
}

fn gpu(args: &Arguments, kind: DeviceKind) -> Result<Device> {
    let index = args.get("index").optional(|index| index.between(0, Place::MAX_DEVICES - 1))?;
    let model = args.get("model").optional(Setting::text)?.map(String::from);
    Ok(Device { kind, index, model, memory: memory(args)?, ..Device::default() })
}

/// What each worker is: one device or, if it `may_have_parts`, a model on several.
fn workers(args: &Arguments, may_have_parts: bool) -> Result<Vec<Rc<Place>>> {
    let devices = args.get("devices");
    let expected = if may_have_parts {
        "a device, a `model_parallel(…)` or a list of either"
    } else {
        "a device or a list of them"
    };
    let worker = |setting: Setting| {
        let fits = |place: &Place| {
            place.is_one_device() || (may_have_parts && place.replicas() == 1 && place.server.is_none())
        };
        setting.take(expected, |value| {
            if let Value::Place(place) = value { fits(place).then(|| Rc::clone(place)) } else { None }
        })
    };
    let count = args.get("workers").optional(|count| count.between(1, Place::MAX_DEVICES))?;
    let workers = match (devices.term.value.items(), count) {
        (None, Some(count)) => vec![worker(devices)?; count],
        (None, None) => {
            worker(devices)?;
            let error = Diagnostic::error(Code::Argument, format!("`{}` needs `workers`", args.builtin.name));
            return Err(error.at(args.span).help("say how many devices of this kind it takes, or list them"));
        }
        (Some(list), Some(count)) if count != list.len() => {
            return Err(args
                .get("workers")
                .must_be(Code::Range, &format!("{}, the length of the list, or left out", list.len())));
        }
        (Some(_), _) => devices.each(worker)?,
    };
    let all = || workers.iter().flat_map(|worker| &worker.devices);
    if workers.is_empty() || all().nth(Place::MAX_DEVICES).is_some() {
        return Err(devices.must_be(Code::Range, &format!("from 1 to {} devices", Place::MAX_DEVICES)));
    }
    let mut seen = std::collections::HashSet::new();
    match all().filter_map(|device| Some((device.kind.name(), device.index?))).find(|&device| !seen.insert(device)) {
        Some((kind, index)) => Err(Diagnostic::error(
            Code::Device,
            format!("this gives `{kind}({index})` to several workers"),
        )
        .at(&devices.term.span)
        .help(format!(
            "`{kind}` without a number takes the first that are free; others are listed, as in `[{kind}(2), {kind}(3)]`"
        ))),
        None => Ok(workers),
    }
}

fn devices_of(workers: &[Rc<Place>]) -> Vec<Device> {
    workers.iter().flat_map(|worker| worker.devices.clone()).collect()
}

fn replicas(args: &Arguments) -> Result<Place> {
    let workers = workers(args, true)?;
    let Place { parts, micro_batches, .. } = *workers[0];
    if workers.iter().any(|worker| (worker.parts, worker.micro_batches) != (parts, micro_batches)) {
        return Err(args.get("devices").must_be(Code::Range, "workers that each have as many parts and micro-batches"));
    }
    Ok(Place {
        devices: devices_of(&workers),
        parts,
        micro_batches,
        nodes: args.get("nodes").between(1, 1 << 16)?,
        server: None,
    })
}

fn model_parallel(args: &Arguments) -> Result<Value> {
    let (devices, micro_batches) = (devices_of(&workers(args, false)?), args.get("micro_batches").count()?);
    place(Place { parts: devices.len(), devices, micro_batches, nodes: 1, server: None })
}
