//! Ranks that are on one machine share out its cores and its GPUs.

use std::fs;

use serde::{Deserialize, Serialize};

use crate::host::probe::{cores_in_order, host_name};
use crate::spec::{Device, DeviceKind, Machine, Place};

/// The machine that a rank runs on, and the cores that it has there.
#[derive(Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    /// The kernel's boot id, which is the same in all containers and namespaces of a machine.
    boot: String,
    /// The cores that the rank may use.
    cores: Vec<usize>,
}

impl Host {
    pub fn this() -> Self {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name());
        Self { boot, name: host_name(), cores: cores_in_order() }
    }
}

/// A rank's share of its machine. Each pair is its position among the ranks that share something, and their number.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct HostShare {
    on_the_host: [usize; 2],
    /// A launcher may have given each rank cores of its own.
    on_the_cores: [usize; 2],
    divides_threads: bool,
}

impl HostShare {
    pub const ALL: Self = Self { on_the_host: [0, 1], on_the_cores: [0, 1], divides_threads: false };

    /// The share of a `rank` among the ranks of one job, which run on the `hosts`.
    pub fn of(hosts: &[Host], rank: usize, divides_threads: bool) -> Self {
        let own = &hosts[rank];
        let among = |is_alike: &dyn Fn(&&Host) -> bool| {
            [&hosts[..rank], hosts].map(|some| some.iter().filter(is_alike).count())
        };
        Self {
            on_the_host: among(&|host| host.boot == own.boot),
            on_the_cores: among(&|host| host.boot == own.boot && host.cores == own.cores),
            divides_threads,
        }
    }

    /// Gives each device of `place` its threads or its GPU.
    pub fn settle(self, machine: &Machine, place: &Place) -> Place {
        let threads = machine.threads / if self.divides_threads { self.on_the_cores[1] } else { 1 };
        let mut settled = Machine { threads: threads.max(1), ..machine.clone() }.settle(place);
        let gpus = Vec::from_iter(place.devices.iter().filter(|device| device.kind.is_gpu()));
        let [at, ranks] = self.on_the_host;
        // Where they are too few, or where the spec has chosen, the ranks use the same ones.
        let has_enough = |device: &&Device| {
            let all = machine.gpus(device.kind).unwrap_or_default();
            device.index.is_none() && all.len() >= ranks * gpus.len() && all.iter().all(|gpu| gpu.model == all[0].model)
        };
        if gpus.iter().all(has_enough) {
            let own = settled.devices.iter_mut().filter(|device| device.kind.is_gpu());
            own.filter_map(|device| device.index.as_mut()).for_each(|index| *index += at * gpus.len());
        }
        settled
    }

    /// The cores out of `all` that a rank with this `place` is pinned to. It is empty if the rank is not pinned.
    pub fn cores<'c>(self, all: &'c [usize], place: &Place) -> &'c [usize] {
        let [at, ranks] = self.on_the_cores;
        let own = &all[all.len() * at / ranks..all.len() * (at + 1) / ranks];
        // burn's own operators share their threads with later trials.
        let is_burns = place.devices.iter().any(|device| device.kind == DeviceKind::Reference);
        if ranks == 1 || is_burns || place.threads().max(1) > all.len() / ranks { &[] } else { own }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::testing::trial;
    use crate::spec::{Gpu, Gpus, Isa};

    #[test]
    fn ranks_of_one_host_get_cores_and_gpus_of_their_own() {
        let cores = Vec::from_iter(0..8);
        let hosts = ["a", "b", "a"].map(|boot| Host { name: String::new(), boot: boot.into(), cores: cores.clone() });
        let gpus = Gpus::Described(vec![Gpu { model: "A100".into(), memory: None }; 4]);
        let machine = Machine { gpus, ..Machine::new(String::new(), 8, Isa::Avx2) };
        let of = |rank, place: &str| {
            let share = HostShare::of(&hosts, rank, true);
            let place = share.settle(&machine, &trial("identity", &[1], &format!("place = {place}")).place);
            let each = place.devices.iter().map(|device| device.threads.or(device.index).unwrap());
            (Vec::from_iter(each), share.cores(&cores, &place).to_vec())
        };
        assert_eq!(of(0, "data_parallel(cpu, 2, nodes = 3)"), (vec![2, 2], vec![0, 1, 2, 3]));
        assert_eq!(of(1, "data_parallel(cpu, 2, nodes = 3)"), (vec![4, 4], vec![]));
        assert_eq!(of(2, "data_parallel(cpu(threads = 5), 1, nodes = 3)"), (vec![5], vec![]));
        assert_eq!(of(2, "data_parallel(cuda, 2, nodes = 3)"), (vec![2, 3], vec![4, 5, 6, 7]));
        assert_eq!(of(2, "data_parallel(cuda, 3, nodes = 3)").0, [0, 1, 2]);
    }
}
