//! Each trial's log, with one line of JSON for each event. No result depends on it, so it is not synced to disk.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use serde_json::Value;

use super::Store;
use crate::record::TrialId;

impl Store {
    fn log_of(&self, id: &TrialId) -> PathBuf {
        self.logs().join(format!("{id}.jsonl"))
    }

    /// Appends an event. A failure is ignored, since writing the trial's checkpoints or result will report its cause.
    pub fn add_to_log(&self, id: &TrialId, entry: &Value) {
        let file = fs::File::options().append(true).create(true).open(self.log_of(id));
        _ = file.and_then(|mut file| file.write_all(format!("{entry}\n").as_bytes()));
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
