//! The built-in devices, and the ways to distribute a trial over several: data, model and asynchronous parallelism.

use std::rc::Rc;

use super::entry::{Arguments, BuiltinEntry, builtins};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::eval::{Setting, Value, kind};
use crate::spec::{Device, DeviceKind, Isa, Machine, Place, ServerOptions};

pub const PLACES: &[BuiltinEntry] = builtins! {
    /// CUDA where the machine has it, and otherwise the CPU.
    "auto" => |_| place(Device::default().into()),
    /// The CPU backend. What is left out is taken from the machine. A trial must fit into `memory`, such as `3GiB`.
    /// Without `fusion`, each operation runs as a kernel of its own.
    "cpu(threads = none, isa = none, memory = none, fusion = true)" => cpu,
    /// An NVIDIA GPU. `model`, such as `"A100"`, is a part of its name. If its memory is unknown, `exp` does not check
    /// that a trial fits.
    "cuda(index = none, memory = none, model = none, fusion = true)" => |args| {
        place(Device { is_unfused: !args.get("fusion").boolean()?, ..gpu(args, DeviceKind::Cuda)? }.into())
    },
    /// Any GPU, through Vulkan, Metal or DirectX.
    "wgpu(index = none, memory = none, model = none)" => |args| place(gpu(args, DeviceKind::Wgpu)?.into()),
    /// burn's own operators, with none of our kernels: on the CPU, or on the `gpu` in `reference(cuda)`. It is slow, and
    /// on a GPU it needs `precision = tf32`.
    "reference(gpu = none)" => reference,
    /// Splits each batch over the workers and all-reduces their gradients, as `DistributedDataParallel` does. `devices`
    /// is a kind of device, of which each node has `workers`, or a list, or a `model_parallel(…)` for each worker.
    /// With `shard`, each keeps only a slice of the weights, their gradients and the optimizer's state, as in FSDP.
    "data_parallel(devices, workers = none, nodes = 1, shard = false)" => |args| {
        let (all, is_sharded) = (replicas(args)?, args.get("shard").boolean()?);
        let kernels = |device: &Device| (device.kind, device.is_unfused, device.is_reference);
        let differs = |device: &Device| kernels(device) != kernels(all.first());
        if is_sharded && all.devices.iter().any(differs) {
            return Err(args.get("devices").must_be(Code::Range, "all of one kind for `shard`"));
        }
        place(Place { is_sharded: is_sharded && all.replicas() > 1, ..all })
    },
    /// Pipeline parallelism: each worker gets a part of the model, as `on` marks them. Without marks, the model is cut
    /// to balance time within each device's memory.
    "model_parallel(devices, workers = none, micro_batches = 1)" => model_parallel,
    /// Asynchronous SGD, in which each worker takes whole batches. `replica` keeps a second copy of the weights for
    /// pulls, `dispatch` hands batches to whichever worker is free, and `courier` moves gradients while a worker
    /// computes. `parameter_server(cuda(0), 4)` puts all four workers on one GPU.
    "parameter_server(devices, workers = none, nodes = 1, replica = true, dispatch = true, courier = true, max_staleness = none)" =>
        |args| {
            let [replica, dispatch, courier] = ["replica", "dispatch", "courier"].map(|name| args.get(name).boolean());
            let max_staleness = args.get("max_staleness").optional(|most| most.at_least(0))?;
            let server = ServerOptions { replica: replica?, dispatch: dispatch?, courier: courier?, max_staleness };
            place(Place { server: Some(server), ..replicas(args)? })
        },
};

fn place(place: Place) -> Result<Value> {
    Ok(Value::Place(Rc::new(place)))
}

fn memory(args: &Arguments) -> Result<Option<u64>> {
    args.get("memory").optional(kind!(Bytes, "a size, such as `3GiB`"))
}

fn cpu(args: &Arguments) -> Result<Value> {
    let isa = |setting: Setting| {
        setting.take(&Isa::choices(), |value| if let Value::Word(word) = value { Isa::named(word) } else { None })
    };
    let threads = args.get("threads").optional(|threads| threads.between(1, Machine::MAX_THREADS))?;
    let (isa, memory) = (args.get("isa").optional(isa)?, memory(args)?);
    let is_unfused = !args.get("fusion").boolean()?;
    place(Device { kind: DeviceKind::Cpu, threads, isa, memory, is_unfused, ..Device::default() }.into())
}

fn reference(args: &Arguments) -> Result<Value> {
    let on_cuda = |setting: Setting| {
        setting.take("a CUDA GPU, such as `cuda` or `cuda(1)`", |value| match value {
            Value::Place(place) if place.is_one_device() && place.first().has_our_cuda_kernels() => {
                Some(place.first().clone())
            }
            _ => None,
        })
    };
    place(match args.get("gpu").optional(on_cuda)? {
        Some(gpu) => Device { is_reference: true, is_unfused: false, ..gpu }.into(),
        None => Device { kind: DeviceKind::Reference, ..Device::default() }.into(),
    })
}

fn gpu(args: &Arguments, kind: DeviceKind) -> Result<Device> {
    let index = args.get("index").optional(|index| index.between(0, Place::MAX_DEVICES - 1))?;
    let model = args.get("model").optional(Setting::string)?;
    Ok(Device { kind, index, model, memory: memory(args)?, ..Device::default() })
}

/// Reads the place of each worker. That is one device or, if it `may_have_parts`, a model split over several.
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
            let expected = format!("{}, the length of the list, or left out", list.len());
            return Err(args.get("workers").must_be(Code::Range, &expected));
        }
        (Some(_), _) => devices.each(worker)?,
    };
    let all = || workers.iter().flat_map(|worker| &worker.devices);
    if workers.is_empty() || all().nth(Place::MAX_DEVICES).is_some() {
        return Err(devices.must_be(Code::Range, &format!("from 1 to {} devices", Place::MAX_DEVICES)));
    }
    // The workers of a parameter server never wait for each other, so they can share a GPU.
    let (mut seen, may_share) = (std::collections::HashSet::new(), args.builtin.name == "parameter_server");
    for (kind, index) in all().filter_map(|device| Some((device.kind.name(), device.index?))) {
        let is_allowed = seen.insert((kind, index)) || (may_share && kind == "cuda");
        if !is_allowed {
            let error = Diagnostic::error(Code::Device, format!("this gives `{kind}({index})` to several workers"));
            let rule = format!("`{kind}` without a number takes the first that are free");
            let help = format!("{rule}; others are listed, as in `[{kind}(2), {kind}(3)]`");
            return Err(error.at(&devices.term.span).help(help));
        }
    }
    Ok(workers)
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
    let nodes = args.get("nodes").between(1, 1 << 16)?;
    Ok(Place { devices: devices_of(&workers), parts, micro_batches, nodes, server: None, is_sharded: false })
}

fn model_parallel(args: &Arguments) -> Result<Value> {
    let (devices, micro_batches) = (devices_of(&workers(args, false)?), args.get("micro_batches").count()?);
    place(Place { parts: devices.len(), devices, micro_batches, nodes: 1, server: None, is_sharded: false })
}
