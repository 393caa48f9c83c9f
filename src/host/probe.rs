//! Probes this machine's CPU, memory and GPUs, and how much of them this process may use.

use std::fs;
use std::path::Path;

use crate::backend::cpu::kernels::best_isa;
use crate::spec::{Device, DeviceKind, Gpus, Isa, Machine, Place};

pub fn host_name() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").map_or("its host".into(), |name| name.trim().into())
}

/// Describes this machine. `isa` is an upper bound, and `threads` defaults to what affinity and cgroup allow.
pub fn probe(threads: Option<usize>, isa: Option<Isa>) -> Machine {
    let cpu = entry("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
    let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    Machine {
        memory: installed_memory().into_iter().chain(cgroup_limits(Path::new("/"))).chain(process_limits()).min(),
        ..Machine::new(cpu, threads, isa.map_or(best_isa(), |isa| isa.min(best_isa())))
    }
}

/// Lets the machine look for its GPUs when it is first asked about them.
pub fn with_gpus(machine: Machine) -> Machine {
    Machine { gpus: Gpus::Found(crate::backend::gpus::find), ..machine }
}

/// Lists the cores that this thread may use. Sibling hyperthreads, and the cores of a NUMA node, stay together.
pub fn cores_in_order() -> Vec<usize> {
    let mut all = crate::affinity::allowed();
    all.sort_by_cached_key(|core| {
        let folder = Path::new("/sys/devices/system/cpu").join(format!("cpu{core}"));
        let number = |name| fs::read_to_string(folder.join("topology").join(name)).ok()?.trim().parse::<usize>().ok();
        [number("physical_package_id"), crate::affinity::domain_of(*core), number("core_id")]
    });
    all
}

/// Returns the cores that each device of a settled `place` is pinned to. Several CPU workers divide all the cores that
/// this thread may use, unless those are too few.
pub fn cores(place: &Place) -> Vec<Vec<usize>> {
    share_out(&if place.devices.len() > 1 { cores_in_order() } else { Vec::new() }, place)
}

fn share_out(cores: &[usize], place: &Place) -> Vec<Vec<usize>> {
    let (total, mut before) = (place.threads(), 0);
    let share = |device: &Device| {
        let threads = device.threads.filter(|_| !device.kind.is_gpu() && total <= cores.len()).unwrap_or(0);
        before += threads;
        let own = &cores[cores.len() * (before - threads) / total.max(1)..cores.len() * before / total.max(1)];
        // burn's own operators share their threads with later trials.
        if device.kind == DeviceKind::Reference { Vec::new() } else { own.to_vec() }
    };
    place.devices.iter().map(share).collect()
}

/// Returns the value on the first line of `file` that reads `name: value`.
pub(super) fn entry(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().into())
}

fn installed_memory() -> Option<u64> {
    entry("/proc/meminfo", "MemTotal")?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// Reads the memory limits of this process's cgroup (v1 or v2) and its ancestors, in the file system at `root`.
fn cgroup_limits(root: &Path) -> Vec<u64> {
    let mut limits = Vec::new();
    for line in fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let Some((hierarchy, group)) = line.split_once(":/") else { continue };
        let (mount, file) = match hierarchy {
            "0:" => ("sys/fs/cgroup", "memory.max"),
            _ if hierarchy.split([':', ',']).any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => continue,
        };
        let limit =
            |group| fs::read_to_string(root.join(mount).join(group).join(file)).ok()?.trim().parse::<u64>().ok();
        limits.extend(Path::new(group).ancestors().filter_map(limit));
    }
    limits
}

/// Reads the memory limits that `ulimit -v` and `ulimit -d` set.
fn process_limits() -> Vec<u64> {
    let soft = |line: &str| {
        let values = line.strip_prefix("Max address space").or(line.strip_prefix("Max data size"))?;
        values.split_whitespace().next()?.parse().ok()
    };
    fs::read_to_string("/proc/self/limits").unwrap_or_default().lines().filter_map(soft).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::testing::trial;

    #[test]
    fn the_limits_of_a_cgroup_and_of_those_above_it_count_in_either_version() {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/slurm/job\n0::/user/shell\n"),
            ("sys/fs/cgroup/memory/slurm/job/memory.limit_in_bytes", "100\n"),
            ("sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1\n"),
            ("sys/fs/cgroup/user/shell/memory.max", "max\n"),
            ("sys/fs/cgroup/user/memory.max", "200\n"),
        ] {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        assert_eq!(cgroup_limits(root.path()), [100, 200]);
    }

    #[test]
    fn workers_get_cores_of_their_own_in_proportion_to_their_threads() {
        let machine = Machine::new(String::new(), 6, Isa::Avx2);
        let of = |place: &str| {
            share_out(&[0, 1, 2, 3, 4, 5], &machine.settle(&trial("identity", &[1], &format!("place = {place}")).place))
        };
        assert_eq!(of("data_parallel(cpu, 2)"), [[0, 1, 2], [3, 4, 5]]);
        assert_eq!(
            of("data_parallel([cpu(threads = 1), cuda, cpu(threads = 2)])"),
            [vec![0, 1], vec![], vec![2, 3, 4, 5]]
        );
        assert_eq!(of("data_parallel(cpu(threads = 4), 2)"), [[0; 0]; 2]);
    }
}
