//! Identifies the process that holds a claim, and finds out through `/proc` whether it is still alive.

use std::fmt;
use std::fs;
use std::sync::LazyLock;
use std::time::SystemTime;

use crate::spec::Digest;

/// A process, named so that no other process on any machine has the same name.
#[derive(Clone, PartialEq)]
pub struct Holder {
    /// A hash that is equal for processes that see each other under the same process ids.
    pub machine: String,
    pub process: u32,
    /// The start time, in ticks since boot. It tells a process from a later one that gets the same id.
    pub started: u64,
}

/// Reads a process's id, whether it has ended, and when it started.
fn status(process: &str) -> std::io::Result<Option<(u32, bool, u64)>> {
    let text = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let parse = || {
        // The program's name comes second, in parentheses, and may hold anything.
        let fields = Vec::from_iter(text.rsplit_once(')')?.1.split_whitespace());
        let has_ended = matches!(*fields.first()?, "Z" | "X");
        Some((text.split_once(' ')?.0.parse().ok()?, has_ended, fields.get(19)?.parse().ok()?))
    };
    Ok(parse())
}

fn short(digest: Digest) -> String {
    digest.to_string()[..16].into()
}

impl Holder {
    pub fn own() -> &'static Self {
        static OWN: LazyLock<Holder> = LazyLock::new(|| Holder::from_proc().unwrap_or_else(Holder::without_proc));
        &OWN
    }

    fn from_proc() -> Option<Self> {
        let (process, _, started) = status("self").ok()??;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let host = fs::read_to_string("/proc/sys/kernel/hostname").ok();
        // Containers number their processes for themselves, and `/proc` may hide those of other users.
        let spaces = ["pid", "time"].map(|kind| fs::read_link(format!("/proc/self/ns/{kind}")).ok());
        let all = fs::read_to_string("/proc/self/status").ok()?;
        let user = all.lines().find(|line| line.starts_with("Uid:"));
        Some(Self { machine: short(Digest::of_json(&(boot, host, spaces, user))), process, started })
    }

    /// Without `/proc`, each process counts as being on a machine of its own.
    fn without_proc() -> Self {
        let (process, now) = (std::process::id(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self { machine: short(Digest::of_json(&(process, now))), process, started: 0 }
    }

    /// Whether the process still runs, or `None` if that cannot be seen from this machine.
    pub fn is_alive(&self) -> Option<bool> {
        if self == Self::own() {
            return Some(true);
        } else if self.machine != Self::own().machine {
            return None;
        }
        match status(&self.process.to_string()) {
            Ok(status) => status.map(|(_, has_ended, started)| !has_ended && started == self.started),
            Err(error) => (error.kind() == std::io::ErrorKind::NotFound).then_some(false),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let [machine, process, started] = Vec::from_iter(text.split('-'))[..] else { return None };
        Some(Self { machine: machine.into(), process: process.parse().ok()?, started: started.parse().ok()? })
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}-{}", self.machine, self.process, self.started)
    }
}
