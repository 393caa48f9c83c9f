//! What a launcher tells the processes that it starts, through their environment.

use super::variable;

const OPEN_MPI: &[&str] = &["libmpi.so.40", "libmpi.so", "libmpi.dylib"];
/// MPICH, Intel MPI and MVAPICH have the first name, Debian's MPICH the second, and Cray's the next two.
const MPICH: &[&str] =
    &["libmpi.so.12", "libmpich.so.12", "libmpi_gnu.so.12", "libmpi_cray.so.12", "libmpi.so", "libmpi.dylib"];

/// This process's rank, and the number of ranks that the launcher has started.
pub struct Launched {
    pub rank: usize,
    pub size: usize,
}

fn is_srun() -> bool {
    variable("SLURM_STEP_NUM_TASKS").is_some() && variable("MPI_LOCALNRANKS").is_none()
}

impl Launched {
    /// `None` unless a launcher has started this process as a rank. The one task of `srun --pty bash` is none.
    pub fn find() -> Option<Self> {
        let number = |name: &str| variable(name)?.parse().ok();
        let by = |[rank, size]: [&str; 2]| Some(Self { rank: number(rank)?, size: number(size)? });
        let others = [["PMI_RANK", "PMI_SIZE"], ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"]].into_iter().find_map(by);
        by(["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"]).or(others.filter(|found| found.size > 1 || !is_srun()))
    }

    /// A value that only the ranks of one launch share. Under MPICH's launcher, only those on one host share it.
    pub fn identity(&self) -> String {
        let step = || Some(format!("{}.{}", variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?));
        let parent = || {
            std::cfg_select! {
                unix => std::os::unix::process::parent_id().to_string(),
                _ => std::process::id().to_string(),
            }
        };
        let of_open_mpi = variable("OMPI_COMM_WORLD_SIZE").and(variable("PMIX_NAMESPACE"));
        of_open_mpi
            .or_else(|| step().filter(|_| is_srun()))
            .or_else(|| variable("I_MPI_HYDRA_UUID"))
            .unwrap_or_else(parent)
    }

    /// The names to try, by the protocol through which the launcher lets ranks meet. An error is why there are none.
    pub(super) fn libraries(&self) -> Result<Vec<String>, String> {
        let has = |name| variable(name).is_some();
        let names = match variable("EXP_MPI_LIBRARY") {
            Some(name) => return Ok(vec![name]),
            None if has("OMPI_COMM_WORLD_SIZE") => OPEN_MPI.to_vec(),
            None if has("PMI_RANK") => MPICH.to_vec(),
            None if has("PMIX_RANK") => [&OPEN_MPI[..1], MPICH].concat(),
            None => return Err(
                "srun has given them no way to meet; use `srun --mpi=pmix` with Open MPI, or `--mpi=pmi2` with MPICH"
                    .into(),
            ),
        };
        Ok(names.into_iter().map(String::from).collect())
    }
}

/// By default, Open MPI holds each of two ranks to one core. This gives the thread all the cores of its launcher.
pub fn undo_default_binding() {
    let is_by_default = ["OMPI_MCA_orte_bound_at_launch", "PRTE_LAUNCHED"].iter().any(|name| variable(name).is_some());
    let asked = [
        "hwloc_base_binding_policy",
        "hwloc_base_cpu_list",
        "hwloc_base_cpu_set",
        "orte_rankfile",
        "rmaps_base_cpus_per_rank",
    ];
    let is_asked = asked.iter().any(|name| variable(&format!("OMPI_MCA_{name}")).is_some())
        || variable("OMPI_MCA_rmaps_base_mapping_policy").is_some_and(|policy| policy.to_lowercase().contains("pe="));
    // Open MPI 5 does not say what it was asked for.
    let is_wide = variable("PRTE_LAUNCHED").is_some() && crate::affinity::allowed().len() > 2;
    if is_by_default && !is_asked && !is_wide {
        crate::affinity::inherit_from_parent_process();
    }
}
