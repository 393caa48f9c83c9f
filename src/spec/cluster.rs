//! The settings of a cluster: the network between its nodes, and the options of its Slurm jobs.

/// The network link from one node to the others, which carries both directions at once.
#[derive(Clone, Copy, Debug)]
pub struct Interconnect {
    /// The latency in seconds.
    pub latency: f64,
    /// The bandwidth in bytes a second.
    pub bandwidth: f64,
}

/// A machine file's Slurm settings. Times are in seconds. Only `setup` has control characters: line ends and tabs.
#[derive(Clone, Debug)]
pub struct SlurmOptions {
    pub cluster: Option<String>,
    pub partition: Option<String>,
    pub decision_partition: Option<String>,
    pub account: Option<String>,
    /// Further options of `sbatch`, without their dashes and with any value.
    pub options: Vec<(String, Option<String>)>,
    /// The options of `sbatch` that scripts leave out, without their dashes.
    pub omit: Vec<String>,
    pub max_time: Option<u64>,
    /// The most jobs of one array that run at the same time.
    pub max_jobs: Option<usize>,
    pub max_array: usize,
    /// How long before its time limit a job is told to save a checkpoint and exit.
    pub warning: u64,
    pub setup: Vec<String>,
    /// For each GPU of a node, its type in `--gres`.
    pub gres: Vec<Option<String>>,
}

impl SlurmOptions {
    /// The options of `sbatch` that a machine file may not set, because tracking, requeueing or placing needs them.
    pub const RESERVED: [&str; 13] = [
        "array",
        "chdir",
        "clusters",
        "cpus-per-task",
        "dependency",
        "error",
        "job-name",
        "no-requeue",
        "nodes",
        "ntasks",
        "output",
        "signal",
        "wait",
    ];

    /// The options of `sbatch` that a machine file may leave out.
    pub const OPTIONAL: [&str; 8] =
        ["cpus-per-task", "exclusive", "gres", "mem", "ntasks-per-node", "requeue", "threads-per-core", "time"];

    /// Whether `name` is a single cluster. Slurm also takes a list, or `all`, and then chooses for each job.
    pub fn is_one_cluster(name: &str) -> bool {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-.".contains(letter);
        !name.is_empty() && name != "all" && name.chars().all(is_plain)
    }
}

impl Default for SlurmOptions {
    fn default() -> Self {
        Self {
            cluster: None,
            partition: None,
            decision_partition: None,
            account: None,
            options: Vec::new(),
            omit: Vec::new(),
            max_time: None,
            max_jobs: None,
            // Slurm's own default limit is one more.
            max_array: 1000,
            warning: 120,
            setup: Vec::new(),
            gres: Vec::new(),
        }
    }
}
