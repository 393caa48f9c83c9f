//! The specs that the project shows to people.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Project, ROOT, column, files, output};

fn pages() -> Vec<PathBuf> {
    [files("docs", "md"), ["README.md", "CONTRIBUTING.md"].map(|name| Path::new(ROOT).join(name)).into()].concat()
}

#[test]
fn every_spec_example_and_snippet_is_formatted_and_passes_the_check_without_a_warning() {
    let project = Project::new();
    let mut specs = ["specs", "examples", "stdlib"].map(|folder| files(folder, "exp")).concat();
    let without_snippets = specs.len();
    for page in pages() {
        for rest in fs::read_to_string(page).unwrap().split("```exp\n").skip(1) {
            let name = format!("{}.exp", specs.len());
            project.write(&name, rest.split("```").next().unwrap());
            specs.push(project.path(&name));
        }
    }
    assert!(specs.len() > without_snippets + 3);
    for spec in specs {
        let (text, exp) = (fs::read_to_string(&spec).unwrap(), |words| output(project.command(words).arg(&spec)));
        assert_eq!(exp("fmt --check").stdout, "", "{text}");
        // The tutorial's need its data. `tests/peer/manual.py` runs them.
        if text.lines().next().unwrap().ends_with(".exp") {
            continue;
        }
        let diagnostics = &exp("check --machine h100 --format json").json()["diagnostics"];
        let is_expected = |found: &Value| found["severity"] == "note" || found["code"] == "exp::place::asynchronous";
        assert!(diagnostics.as_array().unwrap().iter().all(is_expected), "{text}{diagnostics:#}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    for page in pages() {
        for rest in fs::read_to_string(&page).unwrap().split("](").skip(1).filter(|rest| !rest.starts_with("http")) {
            let link = rest.split(')').next().unwrap();
            let (file, place) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_place = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == place);
            assert!(
                file.exists() && (place.is_empty() || has_place(fs::read_to_string(file).unwrap())),
                "{page:?}: {link}"
            );
        }
    }
}

#[test]
fn the_manual_page_is_current_and_has_every_command() {
    let (project, kept) = (Project::new(), Path::new(ROOT).join("docs/exp.1"));
    let page = project.exp("man").succeeded().stdout;
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&kept, &page).unwrap();
    }
    assert!(fs::read_to_string(kept).unwrap() == page, "run this test with UPDATE_DOCS=1");
    let help = project.exp("--help").stdout;
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed.filter_map(|line| line.split_whitespace().next()).collect();
    let described: Vec<_> = page.lines().filter_map(|line| line.strip_prefix(".SS ")).chain(["help"]).collect();
    assert_eq!(described, commands);
    assert!(["\\-\\-fresh", "\\-\\-set\\-file", "EXP_STORE"].iter().all(|word| page.contains(word)), "{page}");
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
