//! The output of `exp doc` and `exp explain`: entries of the reference.

use serde_json::json;

use super::document::Document;
use super::table::{Cell, TableRow, TextTable};
use crate::record::ReferenceTopic;

pub fn topics(topics: &[ReferenceTopic]) -> Document {
    let table = |section: &[ReferenceTopic]| {
        let row = |topic: &ReferenceTopic| {
            let line = TableRow::default().with("section", Cell::csv_only(&*topic.section));
            line.with("usage", Cell::new(&*topic.usage)).with("meaning", Cell::new(&*topic.meaning))
        };
        let table = TextTable::new(section.iter().map(row)).titled(&section[0].section);
        TextTable { is_prose: true, ..table }
    };
    Document { data: json!(topics), tables: topics.chunk_by(|a, b| a.section == b.section).map(table).collect() }
}

/// Explains one diagnostic code, in a text that reads both as plain text and as Markdown.
pub fn explanation(ReferenceTopic { name, meaning, explanation, .. }: &ReferenceTopic) -> String {
    let more = explanation.unwrap_or_default().replacen("\n\n    ", "\n\nThis spec shows the problem:\n\n    ", 1);
    format!("{name}: {meaning}\n\n{more}\n")
}
