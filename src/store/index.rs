//! The SQLite index answers queries about the whole store. Opening it brings it up to date with the files.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase, Unknown};
use rusqlite::{Connection, TransactionBehavior, params};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Store;
use super::files::{self, entries};
use super::trials::{RunFile, TrialFile};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::record::{Event, Observer, Run, TrialResult};

/// `stamp` is a file's size and time when it was read, and `json` what it held.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS trials (name TEXT PRIMARY KEY, stamp TEXT NOT NULL, json TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS runs (name TEXT PRIMARY KEY, stamp TEXT NOT NULL, json TEXT NOT NULL);";

/// Every stamp starts with this. A row without it is from a release that kept secrets, and is rebuilt.
const MASKED: &str = "masked ";

/// An open index, with a row for each stored result and for each run.
pub struct Index {
    connection: Connection,
    path: PathBuf,
}

impl Index {
    /// Opens the index, and rebuilds it if it is damaged. A read-only or absent store gets an index in memory.
    pub fn open(store: &Store, observer: Observer) -> Result<Self> {
        let path = store.root.join("index.sqlite");
        let on_disk = || {
            // SQLite would give it a mode that lets nobody else write, whatever the umask.
            _ = fs::File::create_new(&path);
            update(Connection::open(&path)?, store, observer)
        };
        let is_damaged = |error: &rusqlite::Error| {
            matches!(error.sqlite_error_code(), Some(NotADatabase | DatabaseCorrupt | Unknown))
        };
        let connection = match store.exists().then(on_disk) {
            Some(Err(error)) if is_damaged(&error) && fs::remove_file(&path).is_ok() => on_disk().ok(),
            attempt => attempt.and_then(Result::ok),
        };
        let connection = connection.map_or_else(|| update(Connection::open_in_memory()?, store, observer), Ok);
        Ok(Self { connection: connection.map_err(|error| Diagnostic::io(Code::Store, "build", &path, error))?, path })
    }

    pub fn results(&self) -> Result<Vec<TrialResult>> {
        self.query("SELECT json FROM trials")
    }

    /// Returns all runs, the latest first.
    pub fn runs(&self) -> Result<Vec<Run>> {
        let all = self.query("SELECT json FROM runs ORDER BY json ->> 'started' DESC")?;
        Ok(all.into_iter().map(RunFile::into_run).collect())
    }

    fn query<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        let rows = || -> Result<Vec<T>, Box<dyn std::error::Error>> {
            let mut statement = self.connection.prepare(sql)?;
            let texts = statement.query_map([], |row| row.get::<_, String>(0))?;
            texts.map(|text| Ok(serde_json::from_str(&text?)?)).collect()
        };
        rows().map_err(|error| {
            Diagnostic::io(Code::Store, "read", &self.path, error).help("delete it; it is built again from the files")
        })
    }
}

fn update(mut connection: Connection, store: &Store, observer: Observer) -> rusqlite::Result<Connection> {
    connection.busy_timeout(Duration::from_secs(5))?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    transaction.execute_batch(SCHEMA)?;
    let earlier =
        "SELECT count(*) FROM (SELECT stamp FROM trials UNION ALL SELECT stamp FROM runs) WHERE stamp NOT LIKE ?1";
    let has_earlier_rows = transaction.query_row(earlier, [format!("{MASKED}%")], |row| row.get::<_, i64>(0))? > 0;
    let trials = entries(&store.trials()).map(|(name, _)| (name.clone(), store.result_path(&name)));
    mirror(&transaction, "trials", trials, observer, |file: TrialFile| json!(file.without_secrets().result))?;
    mirror(&transaction, "runs", entries(&store.runs()), observer, |file: RunFile| {
        json!(store.run_without_secrets(file))
    })?;
    transaction.commit()?;
    if has_earlier_rows {
        // SQLite's freed pages still hold the secrets of the replaced rows.
        connection.execute_batch("VACUUM")?;
    }
    Ok(connection)
}

/// Makes `table` hold a row for each of the files that is sound, and reads only those that have changed.
fn mirror<T: DeserializeOwned>(
    connection: &Connection,
    table: &'static str,
    files: impl Iterator<Item = (String, PathBuf)>,
    observer: Observer,
    contents: impl Fn(T) -> serde_json::Value,
) -> rusqlite::Result<()> {
    let mut select = connection.prepare(&format!("SELECT name, stamp FROM {table}"))?;
    let mut stale: HashMap<String, String> =
        select.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?;
    let mut insert = connection.prepare(&format!("INSERT OR REPLACE INTO {table} VALUES (?1, ?2, ?3)"))?;
    for (name, path) in files {
        let Ok(metadata) = fs::metadata(&path) else { continue };
        let modified = metadata.modified().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let stamp = format!("{MASKED}{} {}", metadata.len(), modified.unwrap_or_default().as_nanos());
        if stale.get(&name) != Some(&stamp) {
            match files::read_sealed(&path) {
                Ok(Some(file)) => insert.execute(params![name, stamp, contents(file).to_string()])?,
                Ok(None) => continue,
                Err(warning) => {
                    observer(Event::Diagnostic(&warning));
                    continue;
                }
            };
        }
        stale.remove(&name);
    }
    let mut delete = connection.prepare(&format!("DELETE FROM {table} WHERE name = ?1"))?;
    stale.keys().try_for_each(|name| delete.execute([name]).map(drop))
}
