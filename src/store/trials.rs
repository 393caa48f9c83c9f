//! Reads and writes the result and the weights of each trial, and the runs that asked for the trials.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::files::{self, entries};
use super::{Claim, Store};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::secrets;
use crate::record::{Run, StoredWeights, TrialId, TrialResult, Weights};
use crate::spec::Digest;
use crate::weights;

/// The name of each file of weights starts with this.
const WEIGHTS: &str = "weights-";

/// A trial's result, with a reference to its weights unless it diverged.
#[derive(Serialize, Deserialize)]
pub(super) struct TrialFile {
    pub result: TrialResult,
    pub weights: Option<WeightsFile>,
}

/// The checksum and the size of a trial's safetensors file.
#[derive(Serialize, Deserialize)]
pub(super) struct WeightsFile {
    pub blake3: String,
    pub bytes: u64,
}

/// One run of an experiment.
#[derive(Serialize, Deserialize)]
pub(super) struct RunFile {
    /// When the run started, in microseconds since 1970.
    pub started: u64,
    pub run: Run,
    /// Whether secrets were masked in its flags and axes. It is false in the files of the first release.
    #[serde(default)]
    pub is_masked: bool,
}

impl RunFile {
    pub(super) fn into_run(mut self) -> Run {
        self.run.stamp.started = Some(SystemTime::UNIX_EPOCH + Duration::from_micros(self.started));
        self.run
    }
}

impl TrialFile {
    pub(super) fn without_secrets(mut self) -> Self {
        if let Some(spec) = self.result.provenance.as_mut().and_then(|known| known.spec.as_mut()) {
            *spec = secrets::removed_from(spec);
        }
        self
    }
}

impl Store {
    /// Waits for the right to write a trial's result, since another run may be storing or amending the same trial.
    fn claim_result(&self, id: &TrialId) -> Result<Claim> {
        self.wait_for_claim(&format!("result-{id}")).inspect_err(|error| _ = self.fatal_error.set(error.clone()))
    }

    fn weights_path(&self, id: &TrialId, file: &WeightsFile) -> PathBuf {
        let sum: String = file.blake3.chars().filter(char::is_ascii_hexdigit).take(12).collect();
        self.trials().join(id.as_str()).join(format!("{WEIGHTS}{sum}.safetensors"))
    }

    /// Lists the files of weights in a trial's folder, except the `current` one.
    pub(super) fn earlier_weights(&self, id: &TrialId, current: Option<WeightsFile>) -> impl Iterator<Item = PathBuf> {
        let current = current.map(|file| self.weights_path(id, &file));
        let all = entries(&self.trials().join(id.as_str())).filter(|(name, _)| name.starts_with(WEIGHTS));
        all.map(|(_, path)| path).filter(move |path| Some(path) != current.as_ref())
    }

    pub(super) fn trial_file(&self, id: &TrialId) -> Result<Option<TrialFile>> {
        Ok(files::read_sealed(&self.result_path(id.as_str()))?.map(TrialFile::without_secrets))
    }

    /// Returns when a trial's result was last written.
    pub fn time_of(&self, id: &TrialId) -> Option<SystemTime> {
        fs::metadata(self.result_path(id.as_str())).and_then(|file| file.modified()).ok()
    }

    /// Reads a trial's result, if it is stored. An error is a warning that the trial's files are damaged.
    pub fn result(&self, id: &TrialId) -> Result<Option<TrialResult>> {
        let Some(TrialFile { result, weights }) = self.trial_file(id)? else { return Ok(None) };
        if let Some(file) = weights {
            let path = self.weights_path(id, &file);
            let bytes = fs::metadata(&path).map_err(|error| files::damaged(&path, error))?.len();
            if bytes != file.bytes {
                return Err(files::damaged(&path, format!("it has {bytes} bytes instead of {}", file.bytes)));
            }
        }
        Ok(Some(result))
    }

    /// Reads a trial's safetensors file, and verifies its checksum.
    pub fn weights(&self, id: &TrialId) -> Result<Vec<u8>> {
        let trial = self.trial_file(id).map_err(|warning| files::needs_retraining(warning.message.clone()))?;
        let Some(file) = trial.and_then(|trial| trial.weights) else {
            return Err(Diagnostic::error(Code::NoMatch, format!("the trial {id} diverged, so it has no weights")));
        };
        files::read_verified(&self.weights_path(id, &file), &file.blake3)
    }

    /// Finds a trial whose safetensors file has this checksum. An exported file has the same bytes as the stored one.
    pub fn trial_with_weights(&self, digest: Digest) -> Option<TrialId> {
        let file = WeightsFile { blake3: digest.to_string(), bytes: 0 };
        let ids = entries(&self.trials()).filter_map(|(name, _)| TrialId::try_from(name).ok());
        ids.filter(|id| self.weights_path(id, &file).exists()).min()
    }

    /// Whether a file with this `sum` is, byte for byte, the weights of the trial.
    pub fn is_sum_of_weights(&self, id: &TrialId, sum: Digest) -> bool {
        let file = self.trial_file(id).ok().flatten().and_then(|trial| trial.weights);
        file.is_some_and(|file| file.blake3 == sum.to_string())
    }

    /// Whether a file at `path` would lie among the store's trials or checkpoints.
    pub fn owns(&self, path: &Path) -> bool {
        let Ok(folder) = fs::canonicalize(files::parent(path)) else { return false };
        let is_within = |own: &PathBuf| fs::canonicalize(own).is_ok_and(|own| folder.starts_with(own));
        [self.trials(), self.checkpoints()].iter().any(is_within)
    }

    pub fn tensors(&self, id: &TrialId) -> Result<StoredWeights> {
        let unreadable = || Diagnostic::error(Code::Damaged, format!("the weights of the trial {id} cannot be read"));
        weights::from_safetensors(&self.weights(id)?).ok_or_else(unreadable)
    }

    /// Adds metrics to a stored result, unless its weights have been replaced since they were taken.
    pub fn amend(&self, result: &TrialResult) -> Result<()> {
        let _claim = self.claim_result(&result.trial)?;
        let file = self.trial_file(&result.trial)?.filter(|file| file.result.weights_hash == result.weights_hash);
        let Some(mut file) = file else { return Ok(()) };
        let stored = std::mem::replace(&mut file.result.metrics, result.metrics.clone());
        file.result.metrics.extend(stored);
        self.write_or_halt(&self.result_path(result.trial.as_str()), &files::seal(&file))
    }

    /// Stores a trial's result and weights. An earlier result stays whole until the new one is.
    pub fn put(&self, result: &TrialResult, weights: Option<&Weights>) -> Result<()> {
        let (id, folder) = (&result.trial, self.trials().join(result.trial.as_str()));
        files::create_folder(&folder).map_err(|cause| self.write_error("create", &folder, cause))?;
        let _claim = self.claim_result(id)?;
        let store_weights = |weights| {
            let bytes = weights::to_safetensors(weights);
            let file = WeightsFile { blake3: Digest::of_bytes(&bytes).to_string(), bytes: bytes.len() as u64 };
            self.write_or_halt(&self.weights_path(id, &file), &bytes).map(|()| file)
        };
        let file = TrialFile { result: result.clone(), weights: weights.map(store_weights).transpose()? };
        self.write_or_halt(&self.result_path(id.as_str()), &files::seal(&file))?;

        // Earlier weights that cannot be removed only take up space.
        for path in self.earlier_weights(id, file.weights) {
            _ = fs::remove_file(path);
        }
        Ok(())
    }

    /// Reads the runs of a spec `file` from the latest to the earliest, without the index.
    pub fn runs_of(&self, file: &str) -> Vec<Run> {
        let all = files::entries(&self.runs()).filter_map(|(_, path)| files::read_sealed::<RunFile>(&path).ok()?);
        let mut own = Vec::from_iter(all.filter(|own| own.run.file == file));
        own.sort_by_key(|own| std::cmp::Reverse(own.started));
        own.into_iter().map(|own| self.run_without_secrets(own).into_run()).collect()
    }

    /// Records a run. Its file is named by its contents or its key, so repeating a run adds no file.
    pub fn put_run(&self, run: &Run) -> Result<()> {
        let started = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64);
        let by_key =
            run.key.as_ref().map(|key| Digest::of(&(&run.file, &run.experiment, &run.flags, &run.select, key)));
        let by_key = by_key.map(|key| run.stamp.tag.iter().fold(key, |key, tag| key.then(Digest::of(tag))));
        let name = format!("{}.json", TrialId::from(by_key.unwrap_or_else(|| Digest::of_json(run))));
        files::write(&self.runs().join(name), &files::seal(&RunFile { started, run: run.clone(), is_masked: true }))
    }
}
