//! Finds the files of a partitioned table: one file, those in a folder, or those that a pattern stands for.

use std::path::{Path, PathBuf};

use crate::data::errors::unreadable;
use crate::data::files::{self, NamedFile};
use crate::diagnostic::Result;
use crate::record::Observer;
use crate::spec::{DataFile, Located};

/// A path with any of these is a pattern.
const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
/// Files of these names describe a dataset, and are no parts of it.
const DOCUMENTS: [&str; 4] = ["README", "LICENSE", "dataset_info.json", "dataset_infos.json"];

/// These are the Parquet files that make one table.
pub struct PartFiles {
    /// Messages call the table by this name.
    pub whole: NamedFile,
    /// The paths start from this folder.
    pub(super) base: PathBuf,
    pub(super) paths: Vec<PathBuf>,
    /// The paths below `base` match this pattern, unless they are all that is there.
    pub(super) pattern: Option<String>,
    /// Within an archive, `base` has this path.
    inner: Option<PathBuf>,
}

impl PartFiles {
    pub fn find(file: &Located<DataFile>, observer: Observer) -> Result<Self> {
        let obtain = |source| files::obtain(&Located::new(source, &file.span), observer);
        let is_plain = |path: &&Path| !path.to_string_lossy().contains(WILDCARDS);
        Ok(match &file.value {
            DataFile::Pattern(path) if !path.exists() => {
                Self::of_pattern(&Located::new(path.clone(), &file.span), observer)?
            }
            DataFile::Inside { archive, path } => {
                let folder = Path::new(path).ancestors().find(is_plain).unwrap_or(Path::new(""));
                let found =
                    obtain(DataFile::Inside { archive: archive.clone(), path: folder.to_string_lossy().into() })?;
                let parts = match Path::new(path).strip_prefix(folder).ok().filter(|rest| !rest.as_os_str().is_empty())
                {
                    Some(rest) => Self::of_pattern(&found.map(|found| found.join(rest)), observer)?,
                    None => Self::of_path(&found)?,
                };
                Self { inner: Some(folder.into()), ..parts }
            }
            source => Self::of_path(&obtain(source.clone())?)?,
        })
    }

    /// Takes one file, or all in a folder.
    pub fn of_path(file: &NamedFile) -> Result<Self> {
        let mut paths = Vec::new();
        walk(file, Path::new(""), &mut paths)?;
        Ok(Self { whole: file.clone(), base: file.value.clone(), paths, pattern: None, inner: None })
    }

    fn of_pattern(whole: &NamedFile, observer: Observer) -> Result<Self> {
        let base = whole.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new(""));
        let below = |path: &Path| path.strip_prefix(base).unwrap_or(path).to_path_buf();
        let (pattern, mut paths) = (below(whole).to_string_lossy().into_owned(), Vec::new());
        for found in files::obtain_all(&whole.clone().map(DataFile::Pattern), observer)? {
            let path = below(&found);
            let mut names = path.iter().map(|name| name.to_string_lossy());
            if !names.any(|name| is_passed_over(&name) && !pattern.contains(&*name)) {
                walk(&found, &path, &mut paths)?;
            }
        }
        // A file that two choices of a pattern match counts once.
        let paths = indexmap::IndexSet::<_>::from_iter(paths).into_iter().collect();
        Ok(Self { whole: whole.clone(), base: base.into(), paths, pattern: Some(pattern), inner: None })
    }

    /// Yields each file with its partition keys. As in Spark and pandas, a folder `key=value` stands for a column.
    pub fn iter(&self) -> impl Iterator<Item = (NamedFile, Vec<(String, String)>)> {
        self.paths.iter().map(|path| {
            let file = if path.as_os_str().is_empty() { self.base.clone() } else { self.base.join(path) };
            let keys = path.parent().into_iter().flatten().filter_map(|name| key(&name.to_string_lossy()));
            (Located::new(file, &self.whole.span), keys.collect())
        })
    }

    /// Returns what to write in a spec for the files of a `pattern` below the base.
    pub(super) fn line(&self, pattern: &str) -> String {
        let folder = self.whole.span.source.folder();
        let whole = std::path::absolute(&self.base).unwrap_or_else(|_| self.base.clone());
        match &self.inner {
            Some(inner) => format!("parquet(inside(…, {:?}), …)", inner.join(pattern)),
            None => format!("parquet({:?}, …)", self.base.strip_prefix(folder).unwrap_or(&whole).join(pattern)),
        }
    }
}

pub fn key(folder: &str) -> Option<(String, String)> {
    let (key, value) = folder.split_once('=')?;
    let value = percent_encoding::percent_decode_str(value.trim_start_matches("__HIVE_DEFAULT_PARTITION__"));
    Some((key.into(), value.decode_utf8_lossy().into()))
}

/// A name that starts with `_` is no part of a table, unless it has a key.
fn is_passed_over(name: &str) -> bool {
    (name.starts_with('_') && !name.contains('='))
        || files::is_junk(name)
        || DOCUMENTS.iter().any(|paper| name.starts_with(paper))
}

/// Adds the files at or below `file` to `paths`. `path` leads to it from the base.
fn walk(file: &NamedFile, path: &Path, paths: &mut Vec<PathBuf>) -> Result<()> {
    if !file.is_dir() {
        paths.push(path.into());
        return Ok(());
    }
    let entries = std::fs::read_dir(&file.value).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut names =
        Vec::from_iter(entries.map_err(|error| unreadable(file, &error))?.iter().map(|entry| entry.file_name()));
    names.retain(|name| !is_passed_over(&name.to_string_lossy()));
    names.sort();
    names.iter().try_for_each(|name| walk(&Located::new(file.join(name), &file.span), &path.join(name), paths))
}
