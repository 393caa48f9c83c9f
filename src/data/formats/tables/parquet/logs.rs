//! Refuses Delta Lake, Iceberg and Hudi tables, whose files may hold rows that their log has changed or deleted.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::parts::PartFiles;
use crate::data::files;
use crate::diagnostic::{Code, Diagnostic, Result};

/// More files would not fit in a line of a spec.
const MAX_LISTED: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum LakeFormat {
    Delta,
    Iceberg,
    Hudi,
}

impl LakeFormat {
    fn of(folder: &Path) -> Option<Self> {
        let is_icebergs =
            |name: &String| name.contains(".metadata.json") || name.starts_with("snap-") || name.ends_with("-m0.avro");
        if folder.join("_delta_log").is_dir() {
            Some(Self::Delta)
        } else if folder.join(".hoodie").is_dir() {
            Some(Self::Hudi)
        } else {
            files::names_in(&folder.join("metadata")).iter().any(is_icebergs).then_some(Self::Iceberg)
        }
    }
}

/// Refuses the parts of a table that has a log. Files that are named one by one are taken as meant.
pub fn check(parts: &PartFiles) -> Result<()> {
    let is_listed = |pattern: &String| {
        !pattern.contains(['*', '?', '[']) && parts.paths.iter().all(|path| pattern.contains(&*path.to_string_lossy()))
    };
    let base = if parts.base.as_os_str().is_empty() { Path::new(".") } else { &parts.base };
    if !base.is_dir() || parts.pattern.as_ref().is_some_and(is_listed) {
        return Ok(());
    }
    // The folder may be a partition of a table, or hold a table further down.
    let is_within =
        |folder: &&Path| folder.file_name().is_some_and(|name| name == "data" || name.to_string_lossy().contains('='));
    let above = base.ancestors().take_while(is_within).filter_map(Path::parent).map(Path::to_path_buf);
    let below =
        BTreeSet::from_iter(parts.paths.iter().flat_map(|path| path.ancestors().skip(1)).chain([Path::new("")]));
    let mut folders = below.into_iter().map(|folder| base.join(folder).components().collect()).chain(above);
    let Some((format, root)) = folders.find_map(|folder| Some((LakeFormat::of(&folder)?, folder))) else {
        return Ok(());
    };

    let (name, reading) = match format {
        LakeFormat::Delta => ("a Delta Lake", format!("deltalake.DeltaTable({root:?}).to_pandas()")),
        LakeFormat::Iceberg => ("an Iceberg", format!("polars.scan_iceberg({root:?}).collect().to_pandas()")),
        LakeFormat::Hudi => ("a Hudi", format!("spark.read.format(\"hudi\").load({root:?}).toPandas()")),
    };
    let export = format!(
        "export it, as with `{reading}.to_parquet(\"table.parquet\")`, and write `parquet(\"table.parquet\", …)`"
    );
    let help = match (format == LakeFormat::Delta && root == base).then(|| current_files(&root)).flatten() {
        Some(files) => {
            let pattern = if let [only] = &files[..] { only.clone() } else { format!("{{{}}}", files.join(",")) };
            format!("for its present version, write `{}`; or {export}", parts.line(&pattern))
        }
        None => export,
    };
    let message = format!("{} is {name} table, whose files may hold rows that its log has removed", root.display());
    Err(Diagnostic::error(Code::DataAmbiguous, message).at(&parts.whole.span).help(help))
}

/// Lists the files of a Delta table, if its log is whole and a few files, as they are, make the table.
fn current_files(table: &Path) -> Option<Vec<String>> {
    let (log, mut files) = (table.join("_delta_log"), BTreeSet::new());
    let commits =
        (0..).map(|version: u64| log.join(format!("{version:020}.json"))).take_while(|commit| commit.is_file());
    for commit in commits {
        for line in std::fs::read_to_string(commit).ok()?.lines().filter(|line| !line.trim().is_empty()) {
            let action: Value = serde_json::from_str(line).ok()?;
            let decoded = |path: &str| percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned();
            let path = |kind: &str| action[kind]["path"].as_str().map(decoded);
            let renames = action["metaData"]["configuration"]["delta.columnMapping.mode"]
                .as_str()
                .is_some_and(|mode| mode != "none");
            if renames || !action["add"]["deletionVector"].is_null() {
                return None;
            }
            if let Some(path) = path("remove") {
                files.remove(&path);
            }
            files.extend(path("add"));
        }
    }
    let is_plain = |path: &String| !path.contains([',', '{', '}', '*', '?', '[']) && table.join(path).is_file();
    ((1..=MAX_LISTED).contains(&files.len()) && files.iter().all(is_plain)).then(|| files.into_iter().collect())
}
