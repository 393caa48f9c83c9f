//! Expands glob patterns and braces as a shell does: `{000..146}`, `{a,b}` and `*`.

use std::path::{Path, PathBuf};

const MAX_PATHS: usize = 100_000;

/// Lists the matches in order. A path that exists stands for itself. An error follows the pattern: "matches no file".
pub fn expand(pattern: &Path) -> Result<Vec<PathBuf>, String> {
    // The folder that the spec lies in may have any name.
    let plain = pattern.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new(""));
    let Some(rest) = pattern.strip_prefix(plain).ok().and_then(Path::to_str).filter(|rest| !rest.is_empty()) else {
        return Ok(vec![pattern.into()]);
    };
    let mut paths = Vec::new();
    for rest in braces(rest)? {
        if !rest.contains(['*', '?', '[']) {
            paths.push(plain.join(rest));
            continue;
        }
        let whole = Path::new(&glob::Pattern::escape(&plain.to_string_lossy())).join(rest);
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let found = glob::glob_with(&whole.to_string_lossy(), options);
        for path in found.map_err(|error| format!("is malformed: {}", error.msg))? {
            paths.push(path.map_err(|error| format!("cannot be followed: {error}"))?);
        }
    }
    if paths.is_empty() { Err("matches no file".into()) } else { Ok(paths) }
}

fn braces(mut pattern: &str) -> Result<Vec<String>, String> {
    let mut all = vec![String::new()];
    while let Some((before, rest)) = pattern.split_once('{') {
        let (inside, after) = rest.split_once('}').ok_or("has a `{` that is not closed")?;
        let choices =
            match inside.split_once("..").map(|(first, last)| (first, first.parse::<u32>(), last.parse::<u32>())) {
                Some((written, Ok(first), Ok(last))) if first <= last => {
                    let digits = if written.starts_with('0') { written.len().min(64) } else { 0 };
                    (first..=last).take(MAX_PATHS + 1).map(|number| format!("{number:0digits$}")).collect()
                }
                Some(_) => return Err(format!("has `{{{inside}}}`, which is no rising range of whole numbers")),
                None => inside.split(',').map(String::from).collect::<Vec<_>>(),
            };
        if all.len() * choices.len() > MAX_PATHS {
            return Err(format!("stands for more than {MAX_PATHS} files"));
        }
        if let [only] = &choices[..] {
            all.iter_mut().for_each(|start| start.extend([before, only]));
        } else {
            all = all
                .iter()
                .flat_map(|start| choices.iter().map(move |choice| format!("{start}{before}{choice}")))
                .collect();
        }
        pattern = after;
    }
    Ok(all.into_iter().map(|start| start + pattern).collect())
}

#[cfg(test)]
mod tests {
    use super::braces;

    #[test]
    fn braces_are_spelt_out_as_bash_does() {
        assert_eq!(braces("a-{08..10}.tar").unwrap(), ["a-08.tar", "a-09.tar", "a-10.tar"]);
        assert_eq!(braces("{x,y}{9..10}").unwrap(), ["x9", "x10", "y9", "y10"]);
        assert!(["{0..999999}", "{3..1}", "a{1..2"].iter().all(|pattern| braces(pattern).is_err()));
    }
}
