//! The output of `exp gc`: the files that it removes.

use serde_json::json;

use super::document::Document;
use super::table::{Cell, TableRow, TextTable};
use crate::diagnostic::{bytes, plural};
use crate::record::Garbage;

pub fn garbage(files: &[Garbage], are_removed: bool) -> Document {
    let (mut objects, mut rows) = (Vec::new(), Vec::new());
    for Garbage { path, bytes, why } in files {
        let file = path.display().to_string();
        objects.push(json!({ "file": file, "bytes": bytes, "why": why, "removed": are_removed }));
        let row = TableRow::default().with("file", Cell::new(file));
        rows.push(row.with("bytes", Cell::bytes(*bytes)).with("why", Cell::new(*why)));
    }
    let total = format!("{} in {}", bytes(files.iter().map(|file| file.bytes).sum()), plural(files.len(), "file"));
    let footer = if are_removed { format!("freed {total}") } else { format!("would free {total}") };
    Document::new(objects, [TextTable::new(rows).with_footer(footer)])
}
