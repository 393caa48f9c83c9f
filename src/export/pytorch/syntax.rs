//! Writes Python's literals and names. No text of a user's goes into the file but through these.

use crate::ir::model::WHOLE_BATCH;

/// The name of the number of samples in a batch.
pub const BATCH: &str = "batch";

pub fn number(value: f64) -> String {
    match value {
        _ if value.is_nan() => "math.nan".into(),
        f64::INFINITY => "math.inf".into(),
        f64::NEG_INFINITY => "-math.inf".into(),
        _ => format!("{value:?}"),
    }
}

/// Writes the shortest number that is the same `f32`.
pub fn single(value: f32) -> String {
    if value.is_finite() { format!("{value:?}") } else { number(value.into()) }
}

pub fn boolean(value: bool) -> &'static str {
    if value { "True" } else { "False" }
}

/// JSON's strings are Python's too.
pub fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", "))
}

pub fn tuple(items: &[String]) -> String {
    if let [only] = items { format!("({only},)") } else { format!("({})", items.join(", ")) }
}

/// Writes the axes of a tensor, after that of the batch if it `has_a_batch`.
pub fn shape(has_a_batch: bool, dims: &[usize]) -> String {
    let size = |&dim: &usize| if dim == WHOLE_BATCH { BATCH.into() } else { dim.to_string() };
    list(has_a_batch.then(|| BATCH.to_string()).into_iter().chain(dims.iter().map(size)))
}

/// Makes an identifier of the path of a layer or a weight.
pub fn identifier(path: &str) -> String {
    path.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

/// Puts an expression into parentheses, unless an operator or a method after it takes all of it anyway.
pub fn grouped(expression: &str) -> String {
    let mut depth = 0;
    let is_compound = |letter: char| {
        depth += i32::from("([".contains(letter)) - i32::from(")]".contains(letter));
        depth == 0 && letter == ' '
    };
    let needs_them = expression.starts_with('-') || expression.contains(is_compound);
    if needs_them { format!("({expression})") } else { expression.into() }
}

/// Joins lines, each of which may be several, one level deeper.
pub fn indented(lines: &[String]) -> String {
    let deeper = |line: &str| if line.is_empty() { "\n".into() } else { format!("    {line}\n") };
    lines.iter().flat_map(|text| text.lines()).map(deeper).collect()
}
