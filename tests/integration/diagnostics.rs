//! Each file in `tests/diagnostics` marks where its faults are, with a comment such as `#   ^^^ exp::name::unknown` on
//! the next line. Its snapshot is what the user sees.

use std::fs;

use crate::support::{Project, files, output};

/// The line, column and code of each mark.
fn marks(text: &str) -> Vec<(u64, u64, String)> {
    let (mut marked_line, mut marks) = (0, Vec::new());
    for (number, line) in (1..).zip(text.lines()) {
        match line.strip_prefix('#').and_then(|comment| comment.split_once('^')) {
            Some((before, rest)) => {
                marks.push((marked_line, before.len() as u64 + 2, rest.trim_start_matches(['^', ' ']).into()))
            }
            None => marked_line = number,
        }
    }
    marks
}

#[test]
fn each_fault_is_reported_at_its_place_and_nothing_is_trained() {
    let cases = files("tests/diagnostics", "exp");
    assert!(cases.len() > 50);
    for path in cases {
        let (name, text) = (path.file_name().unwrap().to_str().unwrap(), fs::read_to_string(&path).unwrap());
        let project = Project::new();
        project.write(name, &text);
        let exp = |command: &str| {
            output(project.command(&format!("{command} {name} --format json")).env("EXP_ISA", "portable"))
        };

        let checked = exp("check");
        let report = checked.json();
        let diagnostics = report["diagnostics"].as_array().unwrap();
        let place = |found: &serde_json::Value| {
            (
                found["line"].as_u64().unwrap(),
                found["column"].as_u64().unwrap(),
                found["code"].as_str().unwrap().to_string(),
            )
        };
        assert_eq!(diagnostics.iter().map(place).collect::<Vec<_>>(), marks(&text), "{name}:\n{}", checked.stderr);
        assert!(!diagnostics.is_empty() && diagnostics.iter().all(|found| found["file"] == name));

        let has_error = diagnostics.iter().any(|found| found["severity"] == "error");
        assert_eq!(checked.status, Some(has_error.into()), "{name}");
        if has_error {
            assert_eq!(exp("run").exited(1, &checked.stderr).stdout, "", "{name}");
            assert!(!project.path(".exp").exists(), "{name}");
        }
        insta::with_settings!({ snapshot_path => "../diagnostics", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name.trim_end_matches(".exp"), checked.stderr);
        });
    }
}

#[test]
fn what_is_too_large_or_too_deep_is_refused_without_a_crash() {
    let lets = |line: fn(usize) -> String| (0..5000).map(line).collect::<String>() + "let a5000 = 1";
    let texts = [
        format!("let a = {}1{}", "(".repeat(100_000), ")".repeat(100_000)),
        format!("let a = {}1", "- ".repeat(200_000)),
        format!("let a = 1{}", " + 1".repeat(200_000)),
        format!("let a = 1{}", "**1".repeat(300_000)),
        format!("let a = b{}", ".c".repeat(400_000)),
        format!("let a = {}1", "if true then 1 else ".repeat(50_000)),
        format!("let a = {}", "if ".repeat(300_000)),
        format!("# {}", "x".repeat(2 << 20)),
        "let a = range(1e15)".into(),
        "let a = [0] * 1_000_000_000_000".into(),
        lets(|index| format!("let a{index} = a{} + 1\n", index + 1)),
    ];
    for text in texts {
        Project::with(&text).exp("check a.exp").exited(1, "exp::limit");
    }
}

#[test]
fn a_spec_that_is_absent_or_not_utf8_is_named() {
    let project = Project::new();
    project.exp("run a.exp").exited(1, "cannot read a.exp");
    project.write("a.exp", b"let a = 1\n# gr\xf6\xdfe\n");
    project.exp("run a.exp").exited(1, "line 2 is not UTF-8");
    project.write("a.exp", b"\xff\xfel\0e\0t\0");
    project.exp("run a.exp").exited(1, "it is UTF-16");
}
