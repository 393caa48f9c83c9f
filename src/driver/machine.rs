//! What this machine has, and what of it this process may use.

use std::fs;
use std::path::Path;

use crate::kernels::best_isa;
use crate::spec::{Gpus, Isa, Machine};

/// Without `threads`, as many as the affinity mask and the cgroup's quota allow. `isa` is an upper bound.
pub fn probe(threads: Option<usize>, isa: Option<Isa>) -> Machine {
    let processor = entry("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
    let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    Machine {
        memory: installed_memory().into_iter().chain(cgroup_limits()).min(),
        ..Machine::new(processor, threads, isa.map_or(best_isa(), |isa| isa.min(best_isa())))
    }
}

/// The same machine, which looks for its GPUs when it is asked about them.
pub fn with_gpus(machine: Machine) -> Machine {
    Machine { gpus: Gpus::Found(crate::runtime::gpus::find), ..machine }
}

/// The value on the first line of a file that reads `name: value`.
fn entry(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim().into())
}

fn installed_memory() -> Option<u64> {
    entry("/proc/meminfo", "MemTotal")?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// The limits of this process's cgroup (version 2) and of those above it.
fn cgroup_limits() -> Vec<u64> {
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = membership.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limit = |group: &Path| {
        fs::read_to_string(Path::new("/sys/fs/cgroup").join(group).join("memory.max")).ok()?.trim().parse().ok()
    };
    Path::new(group).ancestors().filter_map(limit).collect()
}
