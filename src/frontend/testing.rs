//! An in-memory [`World`], for tests that need trials but no files.

use std::path::{Path, PathBuf};

use super::{Assignment, Evaluated, Request, World, evaluate};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::ir::model::Graph;
use crate::spec::{DataSource, Dataset, Description, Target, Task, Trial};

/// A world of named texts. Its only data is `noise`, and its only variables are `HOME` and `WIDTH`.
pub struct TestWorld<'a>(pub &'a [(&'a str, &'a str)]);

impl World for TestWorld<'_> {
    fn read(&self, path: &Path) -> Result<(String, PathBuf)> {
        let found = self.0.iter().find(|(name, _)| Path::new(name) == path);
        let (_, text) = found.ok_or_else(|| Diagnostic::io(Code::Unreadable, "read", path, "absent"))?;
        Ok((text.to_string(), path.to_owned()))
    }

    fn exists(&self, path: &Path) -> bool {
        self.read(path).is_ok()
    }

    fn variable(&self, name: &str) -> Option<String> {
        match name {
            "HOME" => Some("/home".into()),
            "WIDTH" => Some("12".into()),
            _ => None,
        }
    }

    fn describe(&self, dataset: &Dataset) -> Result<Description> {
        let DataSource::Noise { shape, ref classes, count } = *dataset.train else {
            panic!("only noise is known here")
        };
        let targets = dataset.tasks.map(|head, task| {
            Target::new(task.as_deref().copied().unwrap_or(Task::Classify), *classes.get(head).unwrap())
        });
        Ok(Description::new(shape, targets, count))
    }
}

impl TestWorld<'_> {
    /// Evaluates the first file. A flag that does not name itself is a `--set`.
    pub fn evaluate(&self, flags: &[&str]) -> Evaluated {
        let mut request = Request { file: self.0[0].0.into(), ..Request::default() };
        for flag in flags {
            match flag.split_once(' ') {
                Some(("--grid", text)) => request.sweeps.push(Assignment::of_flag("--grid", text)),
                Some(("--where", text)) => request.conditions.push(text.into()),
                _ => request.overrides.push(Assignment::of_flag("--set", flag)),
            }
        }
        evaluate(self, &request)
    }

    /// Returns the trials of the last experiment. There must be no errors.
    pub fn trials(&self, overrides: &[&str]) -> Vec<Trial<Graph>> {
        let mut outcome = self.evaluate(overrides);
        let errors: String =
            outcome.diagnostics.iter().filter(|found| found.is_error()).map(|error| error.render(false)).collect();
        assert!(errors.is_empty(), "{errors}");
        outcome.experiments.pop().expect("an experiment").trials
    }
}

/// The one trial of an experiment with these `fields`, whose model is `layers` and then `flatten`, on 40 samples. A
/// model with an embedding gets token ids below 7.
pub fn trial(layers: &str, shape: &[usize], fields: &str) -> Trial<Graph> {
    let source = if layers.contains("embedding") {
        format!("noise({shape:?}, 7, 40, true)")
    } else {
        format!("noise({shape:?}, 1, 40)")
    };
    let text = format!(
        "dataset d {{ train = {source} }}\nmodel m {{ {layers}\nflatten }}\nexperiment e {{ data = d, model = m, {fields} }}"
    );
    TestWorld(&[("test.exp", &text)]).trials(&[]).remove(0)
}
