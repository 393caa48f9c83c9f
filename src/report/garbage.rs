//! What `exp gc` removes.

use serde_json::json;

use super::{Cell, Document, Line, Table};
use crate::diagnostic::{bytes, plural};
use crate::record::Garbage;

pub fn garbage(files: &[Garbage], are_removed: bool) -> Document {
    let name = |file: &Garbage| file.path.display().to_string();
    let line = |file| {
        Line::default()
            .with("file", Cell::new(name(file)))
            .with("bytes", Cell::bytes(file.bytes))
            .with("why", Cell::new(file.why))
    };
    let total = format!("{} in {}", bytes(files.iter().map(|file| file.bytes).sum()), plural(files.len(), "file"));
    let footer = if are_removed { format!("freed {total}") } else { format!("would free {total}") };
    Document {
        data: files
            .iter()
            .map(|file| json!({ "file": name(file), "bytes": file.bytes, "why": file.why, "removed": are_removed }))
            .collect(),
        tables: vec![Table { lines: files.iter().map(line).collect(), footer, ..Table::default() }],
    }
}
