//! The folder of each Slurm job, with its record, its script, and the logs and marker files of its tasks.

use std::fs;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use super::files::{self, entries, write};
use crate::diagnostic::{Code, Diagnostic, Result};

const RECORD: &str = "job.json";

impl Store {
    fn job_file(&self, job: &str, name: &str) -> PathBuf {
        self.root.join("jobs").join(job).join(name)
    }

    /// Stores a job's record and its script, and returns the script's path.
    pub fn put_job(&self, job: &str, record: &impl Serialize, script: &str) -> Result<PathBuf> {
        let (folder, path) = (self.job_file(job, ""), self.job_file(job, "job.sh"));
        files::create_folder(&folder).map_err(|error| Diagnostic::io(Code::Store, "create", &folder, error))?;
        write(&path, script.as_bytes())?;
        write(&self.job_file(job, RECORD), &files::seal(record)).map(|()| path)
    }

    pub fn remove_job(&self, job: &str) {
        _ = fs::remove_dir_all(self.job_file(job, ""));
    }

    /// Reads a job's record. An error is a warning that the record is damaged.
    pub fn job<T: DeserializeOwned>(&self, job: &str) -> Result<Option<T>> {
        files::read_sealed(&self.job_file(job, RECORD))
    }

    pub fn job_names(&self) -> impl Iterator<Item = String> + use<> {
        entries(&self.root.join("jobs")).map(|(name, _)| name)
    }

    pub fn log(&self, job: &str, task: usize) -> PathBuf {
        self.job_file(job, &format!("{task}.log"))
    }

    pub fn mark_done(&self, job: &str, task: usize) -> Result<()> {
        write(&self.job_file(job, &format!("{task}.done")), &[])
    }

    /// Counts a warning of the time limit, and returns how many the task has had since it last got to its work.
    pub fn count_warning(&self, job: &str, task: usize) -> usize {
        let path = self.job_file(job, &format!("{task}.warnings"));
        let count = fs::read_to_string(&path).ok().and_then(|text| text.parse().ok()).unwrap_or(0) + 1;
        _ = write(&path, count.to_string().as_bytes());
        count
    }

    pub fn forget_warnings(&self, job: &str, task: usize) {
        _ = fs::remove_file(self.job_file(job, &format!("{task}.warnings")));
    }

    pub fn is_done(&self, job: &str, task: usize) -> bool {
        self.job_file(job, &format!("{task}.done")).exists()
    }
}
