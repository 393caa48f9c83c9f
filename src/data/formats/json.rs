//! Reads the records of a JSON Lines file, or of a JSON list, each with its line.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Deserializer, Value};

use crate::data::errors::malformed;
use crate::data::files::NamedFile;
use crate::diagnostic::Result;

/// A record comes with the line that it starts on.
pub type JsonRecords = Vec<(usize, Value)>;

/// Returns the objects of the `text`, and what is wrong with each line that holds none. An object may span lines.
pub fn records(file: &NamedFile, text: &str) -> Result<(JsonRecords, Vec<String>)> {
    let mut records = Vec::new();
    let errors = for_each_record(file, text, |line, record| {
        records.push((line, record));
        Ok(())
    })?;
    Ok((records, errors))
}

/// Like [`records`], but hands each to `take` with its line, so that only one is in memory.
pub fn for_each_record(
    file: &NamedFile,
    text: &str,
    mut take: impl FnMut(usize, Value) -> Result<()>,
) -> Result<Vec<String>> {
    // Python writes these three, which JSON lacks.
    static NOT_FINITE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\\n]|\\.)*"|-?Infinity|NaN"#).expect("the pattern is sound"));
    let spelt = |found: &Captures| match &found[0] {
        "NaN" => "null".into(),
        text if text.starts_with('"') => text.to_string(),
        infinite => format!("\"{infinite}\""),
    };
    let text = if text.contains("NaN") || text.contains("Infinity") {
        NOT_FINITE.replace_all(text, spelt)
    } else {
        text.into()
    };

    let (mut rest, mut line, mut has_any, mut errors) = (&*text, 1, false, Vec::new());
    loop {
        // The brackets and the commas of one large list stand between records too.
        let start = rest.trim_start_matches(|char: char| char.is_whitespace() || "[],\u{feff}\u{1e}\0".contains(char));
        line += rest[..rest.len() - start.len()].matches('\n').count();
        let mut values = Deserializer::from_str(start).into_iter::<Value>();
        let len = match values.next() {
            None => break,
            Some(Ok(record @ Value::Object(_))) => {
                take(line, record)?;
                has_any = true;
                values.byte_offset()
            }
            Some(other) => {
                let cause = other.err().map_or("holds no object".into(), |error| match error.is_eof() {
                    true => "is cut short".into(),
                    false => format!("is no JSON: {}", error.to_string().split(" at line ").next().unwrap_or_default()),
                });
                errors.push(format!("line {line} of {} {cause}", file.display()));
                start.find("\n{").unwrap_or(start.len())
            }
        };
        line += start[..len].matches('\n').count();
        rest = &start[len..];
    }
    if !has_any {
        let error = malformed(file, "has no JSON objects")
            .help("each line is to be one, such as {\"x\": 1.5, \"label\": \"a\"}");
        return Err(errors.iter().take(1).fold(error, |error, cause| error.note(cause)));
    }
    Ok(errors)
}
