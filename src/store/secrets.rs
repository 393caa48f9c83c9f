//! The first release stored the credentials and queries of URLs. They are masked as its files are read, so that nothing
//! that comes out of a store has them.

use serde_json::Value;

use super::trials::{RunFile, TrialFile};
use super::{Store, files};
use crate::diagnostic::{Origin, Redactor, Source};
use crate::frontend::secrets::Secrets;
use crate::record::TrialId;

/// Masks the secrets in every string within `value`.
pub(super) fn conceal(redactor: &Redactor, value: &mut Value) {
    match value {
        Value::String(text) => *text = redactor.conceal_value(text),
        Value::Array(items) => items.iter_mut().for_each(|item| conceal(redactor, item)),
        Value::Object(entries) => entries.values_mut().for_each(|entry| conceal(redactor, entry)),
        _ => {}
    }
}

impl Store {
    /// Finds the secrets in a trial's spec, which alone tells which values of its flags and axes were secret.
    pub(super) fn redactor_of(&self, id: &TrialId) -> Redactor {
        let file = files::read_sealed::<TrialFile>(&self.result_path(id.as_str())).ok().flatten();
        let spec = file.and_then(|file| file.result.provenance?.spec);
        spec.map(|spec| Secrets::of_spec(&spec).redactor).unwrap_or_default()
    }

    pub(super) fn run_without_secrets(&self, mut file: RunFile) -> RunFile {
        if file.is_masked {
            return file;
        }
        let run = &mut file.run;
        // Some of its trials may have no result, and so no spec.
        let is_there = std::path::Path::new(&run.file).is_file();
        let text = is_there.then(|| std::fs::read_to_string(&run.file).ok()).flatten().unwrap_or_default();
        let flags = run.flags.iter().filter_map(|flag| flag.strip_prefix("--set ").or(flag.strip_prefix("--grid ")));
        let flags = Vec::from_iter(flags.map(|flag| Source::new("", flag, Origin::Flag)));
        let flags = Vec::from_iter(flags.iter().map(|flag| &**flag));
        let mut redactor = Secrets::find(&[Source::new("", &text, Origin::Library)], &flags, &|_| None).redactor;
        run.trials.iter().for_each(|entry| redactor.merge(&self.redactor_of(&entry.trial)));

        run.flags.iter_mut().for_each(|flag| *flag = redactor.conceal(flag));
        run.trials.iter_mut().flat_map(|entry| entry.axes.values_mut()).for_each(|value| conceal(&redactor, value));
        file
    }
}
