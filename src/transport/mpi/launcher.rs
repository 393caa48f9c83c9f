//! Starts this process's own command again as several ranks, and waits for them.
//!
//! They are told to leave through their standard input, which each launcher passes on to rank 0. A signal would not do,
//! because a launcher may be a script, as Intel's `mpirun` is, which dies of it and leaves the ranks running.

use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use super::variable;

const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// The first line of the ranks' input. An input that ends without it was never passed on.
const GREETING: &str = "exp has started you";
const LEAVE: &str = "leave";

/// In a rank that [`Launcher::run`] has started, this listens to the process that has started it, on a thread of its
/// own. It calls `leave` when it is told to, and `abort` once that process is gone.
pub fn listen(leave: fn(), abort: fn()) {
    std::thread::spawn(move || {
        let mut lines = io::stdin().lines().map_while(Result::ok);
        if lines.next().is_some_and(|line| line == GREETING) {
            lines.filter(|line| line == LEAVE).for_each(|_| leave());
            abort();
        }
    });
}

/// A program that starts ranks, such as `mpirun` or `srun`.
pub struct Launcher {
    /// The program and its flags.
    words: Vec<String>,
}

/// What a program says of itself, if it is there.
fn version(program: &str) -> Option<String> {
    let output = Command::new(program).arg("--version").stdin(Stdio::null()).output().ok()?;
    Some(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

impl Launcher {
    /// Finds the launcher that `EXP_LAUNCHER` names, or else the first that is installed. `mpirun` comes first, because
    /// it knows the nodes of a Slurm job, and how its own ranks meet.
    pub fn find() -> Option<Self> {
        let mut words = match variable("EXP_LAUNCHER") {
            Some(words) => Vec::from_iter(words.split_whitespace().map(String::from)),
            None => {
                let known = ["mpirun", "mpiexec"].into_iter().chain(variable("SLURM_JOB_ID").map(|_| "srun"));
                vec![known.into_iter().find(|program| version(program).is_some())?.into()]
            }
        };
        // A launcher that is given flags of its own gets none of ours.
        if let [program] = &words[..] {
            words.extend(flags(&version(program).unwrap_or_default()));
        }
        Some(Self { words })
    }

    pub fn name(&self) -> &str {
        &self.words[0]
    }

    /// Returns what the launcher prints. The ranks get the variable `flag`, and are told to leave once `is_signalled`.
    pub fn run(&self, ranks: usize, flag: &str, is_signalled: impl Fn() -> bool) -> io::Result<(ExitStatus, Vec<u8>)> {
        let mut command = Command::new(self.name());
        command.args(&self.words[1..]).args(["-n", &ranks.to_string(), "env", &format!("{flag}=1")]);
        command.arg(std::env::current_exe()?).args(std::env::args_os().skip(1));
        let mut child = spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let mut stdin = child.stdin.take().expect("it was piped");
        _ = writeln!(stdin, "{GREETING}");
        let mut stdout = child.stdout.take().expect("it was piped");
        let reader = std::thread::spawn(move || {
            let mut output = Vec::new();
            stdout.read_to_end(&mut output).map(|_| output)
        });
        let mut is_told = false;
        loop {
            if let Some(status) = child.try_wait()? {
                // Ranks that have outlived their launcher end with their input.
                drop(stdin);
                return Ok((status, reader.join().expect("reading does not panic")?));
            } else if !is_told && is_signalled() {
                is_told = true;
                _ = writeln!(stdin, "{LEAVE}");
            }
            std::thread::sleep(BETWEEN_LOOKS);
        }
    }
}

/// The flags for the launcher with this `version`: one rank on each host before any has two, with all of its cores.
fn flags(version: &str) -> Vec<String> {
    let mut flags = Vec::new();
    if ["Open MPI", "OpenRTE"].iter().any(|name| version.contains(name)) {
        flags.extend(["--map-by", "node", "--oversubscribe", "--bind-to", "none"].map(String::from));
        flags.extend(is_root().then(|| "--allow-run-as-root".into()));
        // The others pass the whole environment on by themselves.
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let is_ours =
            |name: &String| name.starts_with("EXP_") || ["LD_LIBRARY_PATH", "XDG_CACHE_HOME"].contains(&&**name);
        flags.extend(names.filter(is_ours).flat_map(|name| ["-x".into(), name]));
    } else if ["HYDRA", "Intel"].iter().any(|name| version.contains(name)) {
        flags.extend(["-ppn", "1"].map(String::from));
    } else if version.starts_with("slurm") {
        flags.extend(["--kill-on-bad-exit", "--distribution=cyclic"].map(String::from));
    }
    flags
}

/// A launcher kills its ranks on the terminal's SIGINT, so it gets its own process group. It ends with this process.
fn spawn(command: &mut Command) -> io::Result<Child> {
    // SAFETY: the one call is safe between fork and exec.
    #[cfg(target_os = "linux")]
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
            Ok(())
        });
    }
    #[cfg(unix)]
    command.process_group(0);
    command.spawn()
}

fn is_root() -> bool {
    std::cfg_select! {
        unix => {
            // SAFETY: it takes no memory.
            unsafe { libc::geteuid() == 0 }
        }
        _ => false,
    }
}
