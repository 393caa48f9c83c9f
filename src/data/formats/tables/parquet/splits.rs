//! Refuses a folder whose files belong to several splits: as one table, it would train a model on its test rows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::parts::{PartFiles, key};
use crate::data::errors::{file_error, quoted_list};
use crate::data::formats::spelling::words_of;
use crate::diagnostic::{Code, Result};

/// Each word for a split comes with the field of a dataset that it is for.
const WORDS: [(&str, &str); 14] = [
    ("train", "train"),
    ("training", "train"),
    ("trainset", "train"),
    ("val", "val"),
    ("valid", "val"),
    ("validation", "val"),
    ("validate", "val"),
    ("dev", "val"),
    ("eval", "val"),
    ("evaluation", "val"),
    ("test", "test"),
    ("testing", "test"),
    ("testset", "test"),
    ("holdout", "test"),
];
/// Whatever the values of these keys are, they tell splits apart.
const KEYS: [&str; 5] = ["split", "splits", "is_train", "is_test", "is_val"];

fn field(word: &str) -> Option<&'static str> {
    WORDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(word)).map(|&(_, field)| field)
}

/// Returns the words in a name that say its split. A key such as `city` says so only by a whole value.
fn marks(name: &str) -> Vec<String> {
    match key(name) {
        Some((key, value)) if KEYS.contains(&&*key.to_lowercase()) || field(&value).is_some() => {
            vec![value.to_lowercase()]
        }
        Some(_) => Vec::new(),
        None => words_of(name).into_iter().filter(|word| field(word).is_some()).collect(),
    }
}

pub fn check(parts: &PartFiles) -> Result<()> {
    let mut splits = BTreeMap::<BTreeSet<String>, Vec<&Path>>::new();
    for path in &parts.paths {
        splits.entry(path.iter().flat_map(|name| marks(&name.to_string_lossy())).collect()).or_default().push(path);
    }
    // `mode=train` beside `mode=bus` is a means of transport.
    let is_keyed = |path: &&Path| {
        path.iter().all(|name| name.to_string_lossy().contains('=') || marks(&name.to_string_lossy()).is_empty())
    };
    let is_one_value =
        splits.len() == 2 && splits.contains_key(&BTreeSet::new()) && splits.values().flatten().all(is_keyed);
    // Whoever spells out `{train,val}` means both.
    let is_spelt_out = |pattern: &String| splits.keys().flatten().all(|mark| pattern.to_lowercase().contains(mark));
    if splits.len() < 2 || is_one_value || parts.pattern.as_ref().is_some_and(is_spelt_out) {
        return Ok(());
    }
    let shared = |mark: &&String| splits.keys().all(|marks| marks.contains(*mark));
    let mut lines = BTreeMap::new();
    for (marks, paths) in &splits {
        let own = marks.iter().find(|mark| !shared(mark));
        let field = own.and_then(|mark| field(mark)).or(lines.is_empty().then_some("train"));
        lines.extend(field.map(|field| (field, format!("`{field} = {}`", parts.line(&pattern(parts, paths, own))))));
    }
    let lines = ["train", "val", "test"].into_iter().filter_map(|field| lines.remove(field));
    let firsts = quoted_list(splits.values().map(|paths| paths[0].to_string_lossy()));
    Err(file_error(Code::DataAmbiguous, &parts.whole, "holds several splits, which are not one table")
        .note(format!("it has {firsts}"))
        .help(format!("give each its own source: {}", Vec::from_iter(lines).join(", "))))
}

/// Finds a pattern that matches these `paths`, which have `mark` in a name, and no other part.
fn pattern(parts: &PartFiles, paths: &[&Path], mark: Option<&String>) -> String {
    let names = Vec::from_iter(paths[0].iter().map(|name| name.to_string_lossy().into_owned()));
    let depth =
        names.iter().position(|name| mark.is_some_and(|mark| marks(name).contains(mark))).unwrap_or(names.len() - 1);
    let is_shared = |at: usize| paths.iter().all(|path| path.iter().nth(at).is_some_and(|name| *name == *names[at]));
    let above: String =
        (0..depth).map(|at| if is_shared(at) { format!("{}/", names[at]) } else { "*/".into() }).collect();
    let name = &names[depth];
    let ending = Path::new(name).extension().map_or(String::new(), |ending| format!(".{}", ending.to_string_lossy()));
    let place =
        mark.and_then(|mark| name.to_ascii_lowercase().find(mark).map(|at| at..at + mark.len())).unwrap_or(0..0);
    let stem = name.get(..=place.end).filter(|stem| stem.ends_with(['-', '_']) && depth + 1 == names.len());
    let choices =
        [stem.map(|stem| format!("{stem}*{ending}")), Some(name.clone()), Some(format!("*{}*", &name[place]))];

    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let is_exact = |pattern: &String| {
        let Ok(pattern) = glob::Pattern::new(pattern) else { return false };
        let is_matched = |path: &&Path| path.ancestors().any(|start| pattern.matches_path_with(start, options));
        parts.paths.iter().map(|path| path.as_path()).filter(is_matched).eq(paths.iter().copied())
    };
    let listed = || format!("{{{}}}", Vec::from_iter(paths.iter().map(|path| path.to_string_lossy())).join(","));
    choices.into_iter().flatten().map(|last| format!("{above}{last}")).find(is_exact).unwrap_or_else(listed)
}
