//! Each trial's log, with one line of JSON for each event. No result depends on it, so it is not synced to disk.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use serde_json::Value;

use super::Store;
use crate::record::{TrialId, TrialResult};

impl Store {
    fn log_of(&self, id: &TrialId) -> PathBuf {
        self.logs().join(format!("{id}.jsonl"))
    }

    /// Appends an event. A failure is ignored, since writing the trial's checkpoints or result will report its cause.
    pub fn add_to_log(&self, id: &TrialId, entry: &Value) {
        let file = fs::File::options().append(true).create(true).open(self.log_of(id));
        _ = file.and_then(|mut file| file.write_all(format!("{entry}\n").as_bytes()));
    }

    /// Returns the results so far of the trials that are in training.
    pub fn running(&self) -> HashMap<TrialId, TrialResult> {
        let so_far = |id: TrialId| (id.clone(), TrialResult::running(&id, &self.log_entries(&id)));
        self.trials_in_training().into_iter().map(so_far).collect()
    }

    /// Returns a value that changes whenever a training begins, ends an epoch or is stored, and with each run.
    pub fn version(&self) -> impl PartialEq + use<> {
        let of_file = |path: PathBuf| fs::metadata(path).map(|file| (file.len(), file.modified().ok())).ok();
        let logs = self.trials_in_training().into_iter().map(|id| self.log_of(&id));
        Vec::from_iter(logs.chain([self.trials(), self.runs()]).map(|path| (path.clone(), of_file(path))))
    }

    /// Reads a trial's events, except for a line that a crash has cut short.
    pub fn log_entries(&self, id: &TrialId) -> Vec<Value> {
        let bytes = fs::read(self.log_of(id)).unwrap_or_default();
        let lines = bytes.split(|&byte| byte == b'\n');
        let mut entries = Vec::from_iter(lines.filter_map(|line| serde_json::from_slice(line).ok()));
        let redactor = self.redactor_of(id);
        entries.iter_mut().for_each(|entry| super::secrets::conceal(&redactor, entry));
        entries
    }
}
