//! TensorBoard logging: `--tensorboard` writes a folder with one TensorBoard run for each trial.

mod records;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Epoch, Event, Listing, Metrics, Status, Subject, TrainingEvent, TrialId, TrialResult};
use crate::spec::{Axes, describe_axes};

const START: &str = "events.out.tfevents.";
const END: &str = ".exp";
/// A folder's name has at most this many letters of a trial's axes.
const MOST_LETTERS: usize = 100;

/// An open TensorBoard log directory.
pub struct TensorBoardLog {
    root: PathBuf,
    /// The event file of each trial, by its folder.
    files: HashMap<PathBuf, EventFile>,
}

struct EventFile {
    path: PathBuf,
    /// When the file was created, in seconds since 1970. A point's wall time is this plus its training time.
    began: f64,
    points: HashSet<(usize, String)>,
}

/// A step, the training time in seconds up to it, and its metrics.
type ScalarPoint<'a> = (usize, f64, &'a Metrics);

fn of_history(history: &[Epoch]) -> Vec<ScalarPoint<'_>> {
    history.iter().map(|epoch| (epoch.step, epoch.seconds, &epoch.metrics)).collect()
}

fn of_result(result: &TrialResult) -> Vec<ScalarPoint<'_>> {
    [of_history(&result.history), vec![(result.kept_step, result.seconds, &result.metrics)]].concat()
}

/// Removes the event files that exp has written. It is only ever given folders that exp has named.
fn remove_files(folder: &Path) {
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        if name.starts_with(START) && name.ends_with(END) {
            _ = fs::remove_file(file.path());
        }
    }
}

impl EventFile {
    /// Creates a file that replaces any earlier one, whose points are then written again.
    fn new(folder: &Path) -> std::io::Result<Self> {
        fs::create_dir_all(folder)?;
        remove_files(folder);
        let began = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let path = folder.join(format!("{START}{began:.3}{END}"));
        fs::write(&path, records::start(began)).map(|()| Self { path, began, points: HashSet::new() })
    }

    fn add(&mut self, points: &[ScalarPoint]) -> std::io::Result<()> {
        let mut bytes = Vec::new();
        for &(step, seconds, metrics) in points {
            for (key, value) in metrics {
                if self.points.insert((step, key.to_string())) {
                    // TensorBoard puts tags side by side that are the same up to the slash.
                    let tag = key.split_once('_').map_or(key.clone(), |(split, metric)| format!("{metric}/{split}"));
                    bytes.extend(records::scalar(self.began + seconds, step, tag, value.unwrap_or(f64::NAN) as f32));
                }
            }
        }
        fs::File::options().append(true).open(&self.path)?.write_all(&bytes)
    }
}

impl TensorBoardLog {
    pub fn open(root: &Path) -> Result<Self> {
        let writable = fs::create_dir_all(root).and_then(|()| tempfile::tempfile_in(root));
        writable.map_err(|error| Diagnostic::io(Code::Write, "write in", root, error))?;
        Ok(Self { root: root.into(), files: HashMap::new() })
    }

    fn folder(&self, experiment: &str, axes: &Axes, trial: &TrialId) -> PathBuf {
        let plain = |c: char| if c.is_ascii_alphanumeric() || "=,.+-()".contains(c) { c } else { '_' };
        let axes = String::from_iter(describe_axes(axes).replace(' ', "").chars().map(plain).take(MOST_LETTERS));
        self.root.join(experiment).join(if axes.is_empty() { trial.to_string() } else { format!("{axes},{trial}") })
    }

    fn write(&mut self, folder: PathBuf, points: &[ScalarPoint]) -> Result<()> {
        let failed = |error| Diagnostic::io(Code::Write, "write in", &folder, error);
        let mut file = self.files.remove(&folder).map_or_else(|| EventFile::new(&folder), Ok).map_err(failed)?;
        file.add(points).map_err(failed)?;
        self.files.insert(folder, file);
        Ok(())
    }

    pub fn add(&mut self, event: &Event) -> Result<()> {
        let &Event::Training(Subject { trial, experiment, axes, .. }, ref event) = event else { return Ok(()) };
        let points = match *event {
            TrainingEvent::Started { history, .. } => of_history(history),
            TrainingEvent::EpochFinished(epoch) => of_history(std::slice::from_ref(epoch)),
            TrainingEvent::Finished(result) => of_result(result),
            TrainingEvent::Step { .. } | TrainingEvent::Diagnostic(_) => return Ok(()),
        };
        self.write(self.folder(experiment, axes, trial), &points)
    }

    /// Adds the trials that came from the store. A trial that has gone on from an ASHA rung replaces that rung's run.
    pub fn complete(&mut self, listings: &[Listing]) -> Result<()> {
        for Listing { run, rows } in listings {
            for entry in &run.trials {
                for rung in &entry.passed {
                    let folder = self.folder(&run.experiment, &entry.axes, rung);
                    remove_files(&folder);
                    _ = fs::remove_dir(folder);
                }
            }
            // The run of a trial that is in training has its file.
            for row in rows.iter().filter(|row| row.result.status != Status::Running) {
                self.write(self.folder(&run.experiment, &row.axes, &row.result.trial), &of_result(&row.result))?;
            }
        }
        Ok(())
    }
}
