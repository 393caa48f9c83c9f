//! Each file in `tests/diagnostics` marks where its errors are, with a comment such as `#   ^^^ exp::name::unknown` on
//! the next line. Its snapshot is what the user sees.
//!
//! Those in `commands` are for what `exp check` alone does not show. Each is `a.exp` to the command after its `#$`, and
//! a line `#> NAME: TEXT` writes another file first, in which `\n` is a line break and `\7` the byte 7.

use std::fs;

use crate::support::{Project, column, files, output};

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
fn each_error_is_reported_at_its_place_and_nothing_is_trained() {
    let mut cases = files("tests/diagnostics", "exp");
    cases.retain(|path| path.parent().unwrap().ends_with("diagnostics"));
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
            // To a run, what is only checked is an error too.
            let errors = checked.stderr.split("\n\n").filter(|one| !one.starts_with("note[exp::unsupported]"));
            assert_eq!(errors.fold(exp("run"), |run, error| run.exited(1, error)).stdout, "", "{name}");
            assert!(!project.path(".exp").exists(), "{name}");
        }
        insta::with_settings!({ snapshot_path => "../diagnostics", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name.trim_end_matches(".exp"), checked.stderr);
        });
    }
}

#[test]
fn each_command_reports_its_error() {
    for path in files("tests/diagnostics/commands", "exp") {
        let text = fs::read_to_string(&path).unwrap();
        // What it says depends on the build, and on the machine.
        if cfg!(feature = "cuda") && path.ends_with("run_on_a_gpu.exp") {
            continue;
        }
        let project = Project::with(&text);
        for (name, contents) in text.lines().filter_map(|line| line.strip_prefix("#> ")?.split_once(": ")) {
            let contents = (0..10).fold(contents.replace("\\n", "\n"), |all, byte| {
                all.replace(&format!("\\{byte}"), &char::from(byte).to_string())
            });
            project.write(name, contents);
        }
        let commands = text.lines().filter_map(|line| line.strip_prefix("#$ "));
        let output = Vec::from_iter(commands.map(|command| project.exp(command))).pop().unwrap();
        assert_eq!(output.status, Some(output.stderr.contains("error[").into()), "{}", output.stderr);
        // The lines that tell of a training's progress have times.
        let is_progress = |line: &&str| ["  epoch ", "  diverged "].iter().any(|start| line.starts_with(start));
        let stderr = String::from_iter(output.stderr.split_inclusive('\n').filter(|line| !is_progress(line)));
        insta::with_settings!({ snapshot_path => "../diagnostics/commands", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(path.file_stem().unwrap().to_str().unwrap(), stderr.replace(project.path("").to_str().unwrap(), "~/"));
        });
    }
}

fn codes() -> Vec<String> {
    let codes = column(&Project::new().json("explain"), "/name");
    assert!(codes.len() > 50);
    codes.iter().map(|code| code.as_str().unwrap().into()).collect()
}

#[test]
fn every_code_has_an_expected_message() {
    let messages: String =
        files("tests/diagnostics", "snap").iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let untested: Vec<_> = codes().into_iter().filter(|code| !messages.contains(&format!("[{code}]: "))).collect();
    assert_eq!(untested, [""; 0]);
}

#[test]
fn every_code_is_explained_and_each_example_has_its_error() {
    let mut examples = 0;
    for code in codes() {
        let project = Project::new();
        let explained = project.exp(&format!("explain {code}")).succeeded().stdout;
        assert!(
            explained.starts_with(&code) && explained.lines().filter(|line| !line.is_empty()).count() > 1,
            "{explained}"
        );
        let Some((_, example)) = explained.split_once("This spec shows the problem:") else { continue };
        let needs_one = example.contains("model net") && !example.contains("experiment");
        let experiment = if needs_one { "experiment e { data = mnist, model = net }" } else { "" };
        project.write("a.exp", format!("use std.datasets.mnist{example}{experiment}"));
        let found = column(&project.exp("check a.exp --machine h100 --format json").json()["diagnostics"], "/code");
        assert!(
            found.contains(&code.as_str().into()) && found.iter().all(|one| *one == code || one == "exp::unsupported"),
            "{code}: {found:?}"
        );
        examples += 1;
    }
    assert!(examples > 40);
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
fn a_spec_is_utf8_or_has_a_byte_order_mark_and_is_named_if_it_is_absent_or_neither() {
    let project = Project::new();
    project.exp("run a.exp").exited(1, "cannot read a.exp");
    project.write("a.exp", b"# \xc3\xb6\n# gr\xf6\xdfe\n");
    project.exp("run a.exp").exited(1, "is not UTF-8 text in line 2");

    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let spec = "let a = error(\"größe\")";
    project.write("m.yaml", utf16("cpu: {cores: 2}"));
    for bytes in [utf16(spec), format!("\u{feff}{spec}").into()] {
        project.write("a.exp", bytes);
        project.exp("check a.exp --machine m.yaml").exited(1, "]: größe");
    }
}
