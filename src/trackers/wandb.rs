//! Weights & Biases, through its own client. `wandb.py` runs that in a Python process, and gets each trial as a line.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use super::tracked::{TrackedTrial, Tracker};

/// The script marks its answers, because the client may print too.
const ANSWER: &str = "exp: ";

/// A project of Weights & Biases, and the process that talks to it once there is something to send.
pub struct Wandb {
    project: String,
    client: Option<(Child, BufReader<ChildStdout>)>,
}

/// The Python beside the binary, which is that of its virtual environment, or else the one on the path.
fn python() -> PathBuf {
    let beside =
        std::env::current_exe().map(|own| own.with_file_name(format!("python{}", std::env::consts::EXE_SUFFIX)));
    beside
        .ok()
        .filter(|python| python.exists())
        .unwrap_or_else(|| if cfg!(windows) { "python" } else { "python3" }.into())
}

impl Wandb {
    pub fn new(project: &str) -> Self {
        Self { project: project.into(), client: None }
    }

    fn start(&self) -> Result<(Child, BufReader<ChildStdout>), String> {
        let mut command = Command::new(python());
        command.args(["-c", include_str!("wandb.py"), &self.project]).stdin(Stdio::piped()).stdout(Stdio::piped());
        // Ctrl-C must not end it before it has been told of the interruption.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut child =
            command.spawn().map_err(|error| format!("{} cannot be started: {error}", python().display()))?;
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok((child, answers))
    }
}

impl Tracker for Wandb {
    fn name(&self) -> String {
        format!("the project {} of Weights & Biases", self.project)
    }

    fn send(&mut self, trial: &TrackedTrial) -> Result<(), String> {
        let (mut child, mut answers) = self.client.take().map_or_else(|| self.start(), Ok)?;
        // If the script has ended, its last answer says why.
        _ = writeln!(child.stdin.as_mut().expect("it is piped"), "{}", serde_json::json!(trial));
        let answer =
            (&mut answers).lines().map_while(Result::ok).find_map(|line| Some(line.strip_prefix(ANSWER)?.to_string()));
        self.client = Some((child, answers));
        match answer {
            Some(answer) if answer == "sent" => Ok(()),
            other => self.close().and(Err(other.unwrap_or_else(|| "its client has ended".into()))),
        }
    }

    fn close(&mut self) -> Result<(), String> {
        let Some((mut child, _answers)) = self.client.take() else { return Ok(()) };
        child.wait().map(drop).map_err(|error| error.to_string())
    }
}
