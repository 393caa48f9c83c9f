//! The specs that the project shows to people.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Project, ROOT, column, files, output};

#[test]
fn every_spec_example_and_snippet_is_formatted_and_passes_the_check_without_a_warning() {
    let specs = ["specs", "examples", "stdlib", "templates"].into_iter().flat_map(|folder| files(folder, "exp"));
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
        let is_expected = |found: &Value| found["severity"] == "note" || found["code"] == "exp::place::asynchronous";
        assert!(diagnostics.as_array().unwrap().iter().all(is_expected), "{text}{diagnostics:#}");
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

#[test]
fn each_template_runs_as_it_is_and_with_the_users_own_data() {
    let project = Project::new();
    (0..40).for_each(|index| {
        project.write(&format!("photos/{}/{index}.png", index % 2), crate::images::png(index, [9, 7 + index % 3]))
    });
    project.write(
        "table.csv",
        (0..40).fold("x,label\n".to_string(), |text, row| text + &format!("{},{}\n", row * row % 7, row % 2)),
    );
    project.write("input.txt", "to be or not to be, ".repeat(100));
    for (kind, own) in [("images", "photos"), ("tables", "table"), ("text", "corpus")] {
        assert!(project.exp(&format!("new {kind}")).succeeded().stdout.contains(&format!("exp run {kind}.exp")));
        assert!(
            column(&project.json(&format!("run {kind}.exp --smoke")), "/status").iter().all(|status| status == "done")
        );
        project.exp(&format!("run {kind}.exp --smoke --deny-warnings --set data={own}")).succeeded();
    }
}

#[test]
fn the_editor_grammar_has_every_word_of_the_language() {
    let read = |name: &str| fs::read_to_string(Path::new(ROOT).join("grammar").join(name)).unwrap();
    let editor: Value = serde_json::from_str(&read("exp.tmLanguage.json")).unwrap();
    let patterns = editor["patterns"].as_array().unwrap().iter().filter_map(|pattern| pattern["match"].as_str());
    let patterns = patterns.collect::<String>().replace("\\b", " ");
    let grammar = read("exp.pest");
    let words: Vec<_> = grammar.lines().filter_map(|line| line.split(' ').next()?.strip_suffix("_word")).collect();
    assert!(words.len() > 15);
    for word in words {
        assert!(patterns.split(|c: char| !c.is_alphabetic()).any(|known| known == word), "{word}");
    }
}
