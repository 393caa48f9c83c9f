//! Asks git which commit a file is of.

use std::path::Path;
use std::process::{Command, Stdio};

const DIGITS: usize = 12;

/// Returns the commit of the repository that has the `file`, with `-dirty` if the file is not as that commit has it.
pub fn commit_of(file: &Path) -> Option<String> {
    let mut git = Command::new("git");
    git.args(["--no-optional-locks", "--literal-pathspecs", "status", "--porcelain=v2", "--branch", "--ignored"]);
    git.args(["--untracked-files=all", "--"]).arg(file.file_name()?).current_dir(file.parent()?);
    let status = String::from_utf8(git.stdin(Stdio::null()).output().ok()?.stdout).ok()?;
    let commit = status.lines().find_map(|line| line.strip_prefix("# branch.oid "))?.get(..DIGITS)?;
    Some(if status.lines().all(|line| line.starts_with('#')) { commit.into() } else { format!("{commit}-dirty") })
}
