//! The folder of `--tensorboard`, with one run for each trial.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::interchange::tensorboard;
use crate::record::{Epoch, Event, Listing, Metrics, Subject, Training, TrialId, TrialResult};
use crate::spec::{Axes, describe_axes};

const START: &str = "events.out.tfevents.";
const END: &str = ".exp";
/// Of the axes in a folder's name.
const MOST_LETTERS: usize = 100;

pub struct Board {
    root: PathBuf,
    /// By their folders, until one fails.
    files: Mutex<Option<HashMap<PathBuf, Written>>>,
}

struct Written {
    path: PathBuf,
    /// In seconds since 1970. A point's time is that and the training time up to it.
    began: f64,
    points: HashSet<(usize, String)>,
}

/// The updates, the seconds and the metrics.
type Point<'a> = (usize, f64, &'a Metrics);

fn of_history(history: &[Epoch]) -> Vec<Point<'_>> {
    history.iter().map(|epoch| (epoch.step, epoch.seconds, &epoch.metrics)).collect()
}

fn of_result(result: &TrialResult) -> Vec<Point<'_>> {
    [of_history(&result.history), vec![(result.kept_step, result.seconds, &result.metrics)]].concat()
}

/// It is only ever given folders that we have named.
fn remove_files(folder: &Path) {
    let is_ours = |name: &str| name.starts_with(START) && name.ends_with(END);
    let ours = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|file| is_ours(&file.file_name().to_string_lossy()));
    ours.for_each(|file| _ = fs::remove_file(file.path()));
}

impl Written {
    /// In place of an earlier one, whose points this one gets again.
    fn new(folder: &Path) -> std::io::Result<Self> {
        fs::create_dir_all(folder)?;
        remove_files(folder);
        let began = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let path = folder.join(format!("{START}{began:.3}{END}"));
        fs::write(&path, tensorboard::start(began)).map(|()| Self { path, began, points: HashSet::new() })
    }

    fn add(&mut self, points: &[Point]) -> std::io::Result<()> {
        let mut bytes = Vec::new();
        for &(step, seconds, metrics) in points {
            for (key, value) in metrics.iter().filter(|(key, _)| self.points.insert((step, key.to_string()))) {
                // TensorBoard puts tags side by side that are the same up to the slash.
                let tag = key.split_once('_').map_or(key.clone(), |(split, metric)| format!("{metric}/{split}"));
                bytes.extend(tensorboard::scalar(self.began + seconds, step, tag, value.unwrap_or(f64::NAN) as f32));
            }
        }
        fs::File::options().append(true).open(&self.path)?.write_all(&bytes)
    }
}

impl Board {
    pub fn open(root: &Path) -> Result<Self> {
        let writable = fs::create_dir_all(root).and_then(|()| tempfile::tempfile_in(root));
        writable.map_err(|error| Diagnostic::io(Code::Write, "write in", root, error))?;
        Ok(Self { root: root.into(), files: Mutex::new(Some(HashMap::new())) })
    }

    fn folder(&self, experiment: &str, axes: &Axes, trial: &TrialId) -> PathBuf {
        let plain = |c: char| if c.is_ascii_alphanumeric() || "=,.+-()".contains(c) { c } else { '_' };
        let axes = String::from_iter(describe_axes(axes).replace(' ', "").chars().map(plain).take(MOST_LETTERS));
        self.root.join(experiment).join(if axes.is_empty() { trial.to_string() } else { format!("{axes},{trial}") })
    }

    /// Only the first failure is an error, and nothing is written after it.
    fn write(&self, folder: PathBuf, points: &[Point]) -> Result<()> {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(all) = &mut *files else { return Ok(()) };
        let file = all.remove(&folder).map_or_else(|| Written::new(&folder), Ok);
        match file.and_then(|mut file| file.add(points).map(|()| file)) {
            Ok(file) => _ = all.insert(folder, file),
            Err(error) => {
                *files = None;
                return Err(Diagnostic::io(Code::Write, "write in", &folder, error));
            }
        }
        Ok(())
    }

    pub fn add(&self, event: &Event) -> Result<()> {
        let &Event::Training(Subject { trial, experiment, axes, .. }, ref event) = event else { return Ok(()) };
        let points = match *event {
            Training::Started { history, .. } => of_history(history),
            Training::EpochFinished(epoch) => of_history(std::slice::from_ref(epoch)),
            Training::Finished(result) => of_result(result),
            Training::Step { .. } | Training::Diagnostic(_) => return Ok(()),
        };
        self.write(self.folder(experiment, axes, trial), &points)
    }

    /// Adds the trials that were not trained just now. One that has gone on from a rung takes the place of that rung.
    pub fn complete(&self, listings: &[Listing]) -> Result<()> {
        for Listing { run, rows } in listings {
            for (entry, rung) in run.trials.iter().flat_map(|entry| entry.passed.iter().map(move |rung| (entry, rung)))
            {
                let folder = self.folder(&run.experiment, &entry.axes, rung);
                remove_files(&folder);
                _ = fs::remove_dir(folder);
            }
            for row in rows {
                self.write(self.folder(&run.experiment, &row.axes, &row.result.trial), &of_result(&row.result))?;
            }
        }
        Ok(())
    }
}
