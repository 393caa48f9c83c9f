//! Recognises JSON, HTML and XML that is given to `csv`.

use std::sync::LazyLock;

use regex::Regex;

use crate::data::errors::malformed;
use crate::data::files::NamedFile;
use crate::diagnostic::Diagnostic;

/// A file shows its format within this many bytes.
const START_BYTES: usize = 4096;

/// Makes an error that says how to convert the text. Unless reading it as CSV `has_failed`, its end must fit the format
/// too, because a table may have a line of JSON above it.
pub fn refusal(file: &NamedFile, text: &str, has_failed: bool) -> Option<Diagnostic> {
    static JSON: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^(\[\s*)?(\{\s*("([^"\\]|\\.)*"\s*:|\})|\[\s*["\d\[\]-])|^\[\s*("|-?\d[\d.]*\s*,|\]$)"#)
            .expect("the pattern is sound")
    });
    let text = text.trim();
    let start = text[..text.floor_char_boundary(START_BYTES)].to_ascii_lowercase();
    let has = |mark: &str| start.contains(mark);
    let convert =
        |reading: String| format!("convert it, as with `pandas.{reading}.to_csv(\"table.csv\", index=False)`");
    let (what, help) = if JSON.is_match(&start) && (has_failed || text.ends_with(['}', ']'])) {
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        let has_lines = lines.next().is_some_and(|line| line.ends_with(['}', ']']))
            && lines.next().is_some_and(|line| line.starts_with(['{', '[']));
        let has_records =
            start.trim_start_matches('[').trim_start().starts_with('{') && (has_lines || start.starts_with('['));
        let help = match has_records {
            true => "read it with `jsonl(…)`".into(),
            false if start.starts_with("{\"columns\"") => {
                convert(format!("read_json({:?}, orient=\"split\")", file.value))
            }
            false if start.starts_with("{\"schema\"") => {
                convert(format!("read_json({:?}, orient=\"table\")", file.value))
            }
            false => convert(format!("read_json({:?})", file.value)),
        };
        (if has_lines { "JSON Lines" } else { "JSON" }, help)
    } else if start.starts_with("mime-version:") && has("multipart/related") {
        ("a web archive (MHTML)", "open it in a spreadsheet, and save it as CSV".into())
    } else if !start.starts_with('<') || !(has_failed || text.ends_with('>')) {
        return None;
    } else if has("<html") || has("<!doctype html") || start.starts_with("<table") {
        let help = convert(format!("read_html({:?})[0]", file.value));
        ("HTML", help + "; a download may have brought a web page in place of the file")
    } else if has("urn:schemas-microsoft-com:office:spreadsheet") || has("<office:document") {
        ("a workbook in XML", "open it in a spreadsheet, and save the sheet as CSV".into())
    } else if start.starts_with("<?xml") || (has_failed && has("</")) {
        ("XML", convert(format!("read_xml({:?})", file.value)))
    } else {
        return None;
    };
    Some(malformed(file, format!("is {what}, not CSV")).help(help))
}
