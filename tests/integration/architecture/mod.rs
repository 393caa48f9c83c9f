//! Holds the code to `docs/architecture.md`: its table of modules, and its rules for imports and names.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use imports::{ItemPath, Sources};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Each may use those before it, and any other module all of them.
const FOUNDATION: [&str; 6] = ["diagnostic", "spec", "record", "random", "yaml", "affinity"];
const PURE: [&str; 4] = ["frontend", "ir", "plan", "check"];
/// The files that may import each other, because what they describe is recursive.
const RECURSIVE: [&[&str]; 1] = [&["frontend/eval/scope.rs", "frontend/eval/value.rs"]];

fn sources() -> Sources {
    Sources::read(&Path::new(ROOT).join("src"))
}

/// For each module, those that it may use. All of them stand above it.
fn table() -> BTreeMap<String, BTreeSet<String>> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| in `src/`")).skip(2);
    let mut table = BTreeMap::<String, BTreeSet<String>>::new();
    for row in rows.take_while(|line| line.starts_with('|')) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let mut allowed = BTreeSet::from_iter(cells[3].split(", ").filter(|name| !name.is_empty()).map(String::from));
        let is_all = allowed.remove("all above");
        allowed.extend(table.keys().filter(|name| is_all || FOUNDATION.contains(&name.as_str())).cloned());
        assert!(allowed.iter().all(|name| table.contains_key(name)), "{row}");
        table.insert(cells[1].trim_matches('`').to_string(), allowed);
    }
    table
}

#[track_caller]
fn assert_none(findings: Vec<String>) {
    assert!(findings.is_empty(), "\n{}", findings.join("\n"));
}

#[test]
fn a_module_uses_only_those_that_the_table_allows() {
    let (table, sources) = (table(), sources());
    assert_eq!(BTreeSet::from_iter(sources.0.keys().map(|module| &module[0])), table.keys().collect());
    let mut findings = Vec::new();
    for (module, file) in &sources.0 {
        for used in sources.used_by(module) {
            if used[0] != module[0] && !table[&module[0]].contains(&used[0]) {
                findings.push(format!("{} uses {}", file.name, sources.0[&used].name));
            }
        }
    }
    assert_none(findings);
}

#[test]
fn imports_are_followed_through_re_exports_and_module_aliases() {
    let sources = sources();
    let path = |text: &str| ItemPath::from_iter(text.split("::").map(String::from));
    assert!(sources.used_by(&path("schedule::local")).contains(&path("plan::dag")));
    assert!(sources.used_by(&path("commands::run")).contains(&path("schedule::local")));
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let sources = sources();
    let uses = BTreeMap::from_iter(sources.0.keys().map(|module| (module, sources.used_by(module))));
    let reachable = |from: &ItemPath| {
        let (mut reached, mut open) = (BTreeSet::new(), Vec::from_iter(&uses[from]));
        while let Some(module) = open.pop() {
            if reached.insert(module) {
                open.extend(&uses[module]);
            }
        }
        reached
    };
    let reached = BTreeMap::from_iter(uses.keys().map(|&module| (module, reachable(module))));
    let circle_of = |module: &ItemPath| {
        let members = reached[module].iter().filter(|other| reached[**other].contains(module));
        Vec::from_iter(members.map(|other| sources.0[*other].name.as_str()))
    };
    let circles = BTreeSet::from_iter(uses.keys().map(|module| circle_of(module)).filter(|circle| !circle.is_empty()));
    let unexpected = circles.iter().filter(|circle| !RECURSIVE.contains(&circle.as_slice()));
    assert_none(unexpected.map(|circle| circle.join(" ")).collect());
    assert_eq!(circles.len(), RECURSIVE.len(), "a circle is gone, and can leave the list");
}

#[test]
fn the_compiler_does_no_io_and_only_the_backends_know_burn() {
    for (module, file) in sources().0 {
        assert!(module[0] == "backend" || !file.code.contains("burn::"), "{} uses burn", file.name);
        for outside in ["std::fs", "std::env", "std::io", "std::net", "std::process", "println!"] {
            assert!(
                !(PURE.contains(&module[0].as_str()) && file.code.contains(outside)),
                "{} uses {outside}",
                file.name
            );
        }
    }
}

/// The name of the type that a line begins to define at the top of its file.
fn type_defined(line: &str) -> Option<&str> {
    let rest = if line.starts_with("pub") { line.split_once(' ')?.1 } else { line };
    let rest =
        ["struct ", "enum ", "trait ", "unsafe trait ", "type "].iter().find_map(|word| rest.strip_prefix(word))?;
    rest.split(|c: char| !c.is_alphanumeric()).next()
}

/// The types of `api` are the public faces of internal types, whose names they share.
#[test]
fn no_two_types_share_a_name() {
    let (sources, mut files_of) = (sources(), BTreeMap::<_, BTreeSet<_>>::new());
    for file in sources.0.values().filter(|file| file.name != "api.rs") {
        for name in file.code.lines().filter_map(type_defined).filter(|&name| name != "Result") {
            files_of.entry(name).or_default().insert(&file.name);
        }
    }
    assert!(files_of.contains_key("Plan"));
    assert_none(
        files_of
            .iter()
            .filter(|(_, files)| files.len() > 1)
            .map(|(name, files)| format!("{name}: {files:?}"))
            .collect(),
    );
}

#[test]
fn every_module_and_public_type_has_a_comment() {
    let mut findings = Vec::new();
    for file in sources().0.values() {
        if !file.text.starts_with("//! ") {
            findings.push(file.name.clone());
        }
        let mut has_comment = false;
        for line in file.text.lines() {
            if let Some(name) = type_defined(line).filter(|_| line.starts_with("pub") && !has_comment) {
                findings.push(format!("{}: {name}", file.name));
            }
            has_comment = line.starts_with("///") || (has_comment && line.starts_with(['#', ' ', ')']));
        }
    }
    assert_none(findings);
}
