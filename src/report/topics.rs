//! Entries of the reference.

use serde_json::json;

use super::{Cell, Document, Line, Table};
use crate::record::Topic;

pub fn topics(topics: &[Topic]) -> Document {
    let table = |section: &[Topic]| {
        let line = |topic: &Topic| {
            let line = Line::default().with("section", Cell::csv_only(&*topic.section));
            line.with("usage", Cell::new(&*topic.usage)).with("meaning", Cell::new(&*topic.meaning))
        };
        Table {
            title: section[0].section.clone(),
            lines: section.iter().map(line).collect(),
            is_prose: true,
            ..Table::default()
        }
    };
    Document { data: json!(topics), tables: topics.chunk_by(|a, b| a.section == b.section).map(table).collect() }
}

/// Of one code. It reads as plain text and as Markdown.
pub fn explanation(Topic { name, meaning, explanation, .. }: &Topic) -> String {
    let more = explanation.unwrap_or_default().replacen("\n\n    ", "\n\nThis spec has the fault:\n\n    ", 1);
    format!("{name}: {meaning}\n\n{more}\n")
}
