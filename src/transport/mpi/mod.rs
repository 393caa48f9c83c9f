//! The cluster's own MPI: its library, which is loaded when a launcher has started this process, and its launcher.

mod calls;
mod launched;
mod launcher;
mod messages;

pub use launched::{Launched, undo_default_binding};
pub use launcher::{Launcher, listen};
pub use messages::open;

/// What to say where MPI is missing.
pub const INSTALL: &str = "install Open MPI or MPICH (on Debian, `apt install openmpi-bin`), or on a cluster load its module; \
     where it is there, EXP_LAUNCHER and EXP_MPI_LIBRARY name it, and `srun` may need `--mpi=pmix` or `--mpi=pmi2`";

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
