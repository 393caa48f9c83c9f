//! Implements the field `stand_in`, which puts random samples in place of a dataset's files.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::spec::{Cache, DataSource, Dataset, Declared, Holdout, Located, Task};

/// A held-out source becomes this fraction, because a second `noise` would repeat the samples of the first.
const HELD_OUT: f64 = 0.1;

pub fn replace(dataset: Dataset, count: &Located<usize>) -> Result<Dataset> {
    let refuse = |message: String| Diagnostic::error(Code::Field, message).at(&count.span);
    if dataset.train.is_synthetic() {
        let message = format!("`stand_in` replaces files, but `{}` reads none", dataset.train.name());
        return Err(refuse(message).help("set `limit`, or the source's `count`"));
    } else if dataset.train.has_sentences() {
        return Err(refuse("`stand_in` cannot replace a column of text".into()));
    } else if dataset.train.pairs_images() || !dataset.named_inputs().is_empty() {
        return Err(refuse("`stand_in` cannot replace several inputs, or targets that are images".into()));
    }
    let (shape, targets) = match dataset.as_declared() {
        (Some(shape), Some(targets)) => (shape, targets),
        (shape, targets) => {
            let missing = [("`shape`", shape.is_none()), ("`classes`", targets.is_none())];
            let missing: Vec<_> = missing.iter().filter(|(_, is_missing)| *is_missing).map(|(name, _)| *name).collect();
            let message = format!("`stand_in` needs the dataset to declare its {}", missing.join(" and "));
            return Err(refuse(message).help("`exp data` says what they are, where the files are present"));
        }
    };
    let here = &count.span;
    let noise = DataSource::Noise { shape, classes: targets.map(|_, target| target.classes), count: **count };
    let tasks = dataset.tasks.map(|head, written| {
        let task = targets
            .get(head)
            .map(|target| target.task)
            .filter(|task| !matches!(task, Task::Classify | Task::NextToken));
        written.clone().or(task.map(|task| Located::new(task, here)))
    });
    let [val, test] = [dataset.val, dataset.test].map(|split| match split.as_deref() {
        Some(Holdout::Source(_)) => Some(Located::new(Holdout::Fraction(HELD_OUT), here)),
        _ => split,
    });
    let (train, declared) = (Located::new(noise, here), Declared::default());
    Ok(Dataset {
        train,
        val,
        test,
        tasks,
        declared,
        columns: None,
        group: None,
        time: None,
        window: None,
        pixel_range: None,
        cache: Cache::Auto,
        ..dataset
    })
}
