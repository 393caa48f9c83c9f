//! After one syntax error, finds the others by taking the faulty line out and parsing again.

use std::ops::Range;

/// What a line starts or ends with where it is part of a longer entry.
const STARTS: [&str; 4] = ["->", "+", "then", "else"];
const ENDS: [&str; 13] = ["->", "+", "-", "*", "/", "%", "=", "<", ">", " and", " or", " then", " else"];

/// The line around `at`, if the rest would parse without it just as it would with it mended. `text` has had its
/// comments, and the line breaks inside brackets, blanked.
pub fn removable_line(text: &str, at: usize) -> Option<Range<usize>> {
    let start = text[..at].rfind('\n').map_or(0, |end| end + 1);
    let end = text[at..].find('\n').map_or(text.len(), |length| at + length);
    let (before, line, after) = (text[..start].trim_end(), text[start..end].trim(), text[end..].trim_start());
    let continues = |rest: &str| STARTS.iter().any(|start| rest.starts_with(start));
    let dangles = |rest: &str| ENDS.iter().any(|end| rest.ends_with(end));
    let stands_alone =
        !dangles(before) && !continues(line) && !dangles(line) && !continues(after) && !after.starts_with('{');
    let mut depth = 0;
    let never_closes_more = line.bytes().all(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth >= 0
    });
    (!line.is_empty() && stands_alone && never_closes_more && depth == 0).then_some(start..end)
}
