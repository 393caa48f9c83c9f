//! Garbage collection: finds the files that no result needs and that no interrupted trial would resume from.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::Store;
use super::files::{self, all_entries, entries};
use super::trials::RunFile;
use crate::record::{CheckpointReason, Garbage, TrialId};

impl Store {
    /// Lists what `exp gc` removes. With `all`, that includes every checkpoint.
    pub fn garbage(&self, all: bool) -> Vec<Garbage> {
        let mut found = self.unneeded_checkpoints(all);
        let mut folders = vec![self.root.clone(), self.runs(), self.checkpoints(), self.attachments()];
        for (name, folder) in entries(&self.trials()) {
            // A result that cannot be read may still be mended by hand, so its weights stay.
            if let Ok(id) = TrialId::try_from(name)
                && let Ok(file) = self.trial_file(&id)
            {
                let earlier = self.earlier_weights(&id, file.and_then(|file| file.weights));
                found.extend(earlier.map(|path| (path, "weights that no result refers to")));
            }
            folders.push(folder);
        }
        let temporary =
            folders.iter().flat_map(|folder| all_entries(folder)).filter(|(name, _)| files::is_temporary(name));
        found.extend(temporary.map(|(_, path)| (path, "a file that was never finished")));
        found.extend(self.dead_claims().map(|path| (path, "the claim of a run that has died")));
        found.sort();

        let with_size = |(path, why): (PathBuf, _)| {
            Some(Garbage { bytes: path.symlink_metadata().ok().filter(|file| file.is_file())?.len(), path, why })
        };
        found.into_iter().filter_map(with_size).collect()
    }

    fn unneeded_checkpoints(&self, all: bool) -> Vec<(PathBuf, &'static str)> {
        let is_stored = |id: &TrialId| self.result_path(id.as_str()).exists();
        // A trial of an unfinished run may still start from the checkpoints of that run's other trials.
        let (mut awaited, mut finished, mut passed_rungs) = (HashSet::new(), HashSet::new(), HashSet::new());
        for (_, path) in entries(&self.runs()) {
            let Ok(Some(RunFile { run, .. })) = files::read_sealed(&path) else { continue };
            let is_finished = !run.is_open && run.trials.iter().all(|entry| is_stored(&entry.trial));
            for entry in run.trials {
                if is_finished {
                    passed_rungs.extend(entry.passed);
                    finished.insert(entry.trial);
                } else {
                    awaited.extend(entry.passed.into_iter().chain([entry.trial]));
                }
            }
        }
        passed_rungs.retain(|id| !awaited.contains(id) && !finished.contains(id));

        let (ids, mut last_step) = (Vec::from_iter(self.checkpoint_ids()), HashMap::new());
        for id in &ids {
            last_step.entry(&id.trial).and_modify(|step| *step = id.step.max(*step)).or_insert(id.step);
        }
        let unneeded = ids.iter().filter_map(|id| {
            let is_outdated =
                id.reason == CheckpointReason::Latest && (last_step[&id.trial] > id.step || is_stored(&id.trial));
            let why = if id.reason == CheckpointReason::Fork && (all || !awaited.contains(&id.trial)) {
                "a prefix that trials shared"
            } else if is_outdated || passed_rungs.contains(&id.trial) {
                "a checkpoint that its trial has passed"
            } else if all {
                "the last checkpoint of a trial"
            } else {
                return None;
            };
            Some((id, why))
        });
        let (unneeded, whole) = (HashMap::<_, _>::from_iter(unneeded), HashSet::<_>::from_iter(&ids));
        let parts = self.checkpoint_parts().filter_map(|(id, path)| {
            Some((path, if whole.contains(&id) { *unneeded.get(&id)? } else { "a file that was never finished" }))
        });
        unneeded.iter().map(|(id, &why)| (self.checkpoint_path(id), why)).chain(parts).collect()
    }
}
