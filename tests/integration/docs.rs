//! The specs that the project shows to people.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Project, ROOT, column, files, output};

#[test]
fn every_spec_example_and_snippet_is_formatted_and_passes_the_check_without_a_warning() {
    let specs = ["specs", "examples", "stdlib"].into_iter().flat_map(|folder| files(folder, "exp"));
    let mut texts: Vec<_> = specs.map(|path| fs::read_to_string(path).unwrap()).collect();
    let without_snippets = texts.len();
    for page in files("docs", "md").into_iter().chain([Path::new(ROOT).join("README.md")]) {
        let page = fs::read_to_string(page).unwrap();
        texts.extend(page.split("```exp\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_string()));
    }
    assert!(texts.len() > without_snippets + 3);
    for text in texts {
        let project = Project::with(&text);
        let diagnostics = &project.json("check a.exp --machine h100")["diagnostics"];
        let is_expected = |code: &Value| code == "exp::unsupported" || code == "exp::place::asynchronous";
        assert!(column(diagnostics, "/code").iter().all(is_expected), "{text}{diagnostics:#}");
        assert_eq!(project.exp("fmt a.exp --check").stdout, "", "{text}");
    }
}

#[test]
fn the_quickstart_learns_and_says_that_its_data_is_synthetic() {
    let project = Project::new();
    let run = output(project.command("run --format json").arg(Path::new(ROOT).join("examples/quickstart.exp")));
    let rows = run.exited(0, "this data is synthetic").json();
    let best = column(&rows, "/best").iter().position(|best| best == true).unwrap();
    assert!(rows[best]["metrics"]["test_accuracy"].as_f64().unwrap() > 0.9, "{rows}");
}
