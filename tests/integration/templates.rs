//! Each spec of `exp new` goes the whole way: it checks, trains in each placement, and is drawn, reported and exported.

use std::fs;

use serde_json::json;

use crate::support::Project;
use crate::workers::{are_close, learned};

const NEWER: [&str; 6] = ["tables", "masks", "series", "sound", "inputs", "tags"];

fn started(kind: &str) -> Project {
    let project = Project::new();
    project.exp(&format!("new {kind} a.exp")).succeeded();
    project
}

#[test]
fn each_is_formatted_and_has_no_warning() {
    for kind in ["images", "text"].iter().chain(&NEWER) {
        let project = started(kind);
        assert_eq!(project.exp("fmt --check a.exp").succeeded().stdout, "");
        assert_eq!(project.json("check a.exp")["diagnostics"], json!([]), "{kind}");
    }
}

#[test]
fn each_beats_its_baseline_and_is_drawn_reported_and_exported() {
    for (kind, metric) in NEWER.into_iter().zip(["accuracy", "accuracy", "rmse", "accuracy", "rmse", "accuracy"]) {
        let project = started(kind);
        let (rows, metric) = (project.json("run a.exp"), format!("val_{metric}"));
        let best = rows.as_array().unwrap().iter().find(|row| row["best"] == true).unwrap();
        let [ours, guessed] = [best, &best["baselines"][0]].map(|one| one["metrics"][&metric].as_f64().unwrap());
        let [ours, guessed] = if metric == "val_rmse" { [ours, guessed] } else { [1.0 - ours, 1.0 - guessed] };
        assert!(ours < 0.6 * guessed, "{kind}: an error of {ours}, and {guessed} by guessing");

        let id = best["trial"].as_str().unwrap();
        let evaluated = project.json(&format!("eval {id} a.exp tune --split val"));
        assert_eq!(evaluated[0]["metrics"][&metric], best["metrics"][&metric], "{kind}: {evaluated}");
        project.exp("export tune --to a.onnx").succeeded();
        project.exp("report --to a.html").succeeded();
        let page = fs::read_to_string(project.path("a.html")).unwrap();
        assert_eq!(page.contains("from the worst to the best"), ["masks", "series"].contains(&kind), "{kind}");
        if !["tables", "inputs", "tags"].contains(&kind) {
            project.exp("data a.exp --to a.png").succeeded();
            assert!(image::open(project.path("a.png")).unwrap().width() > 100);
        }
    }
}

#[test]
fn each_learns_the_same_in_every_placement() {
    for &kind in &NEWER[1..] {
        let project = started(kind);
        let text = fs::read_to_string(project.path("a.exp")).unwrap();
        let (start, grid) = text.split_once("  grid { ").unwrap();
        let (name, values) = grid.split_once(" = [").unwrap();
        let field = format!(
            "{}{name} = {}",
            if name == "model" { "" } else { "let " },
            values.split([',', ']']).next().unwrap()
        );
        project.write("a.exp", format!("{}{field}\n}}", start.replace("experiment tune", "experiment e")));
        let flags = "--set steps=4 --set optimizer=sgd(0.05) --set keep=last --set refit=false";
        let alone = learned(&project, flags);
        for place in ["data_parallel(cpu,3)", "model_parallel(cpu,2)", "reference"] {
            // The linear model has no two layers with weights to cut between.
            if (kind, place) != ("series", "model_parallel(cpu,2)") {
                let placed = learned(&project, &format!("{flags} --set place={place}"));
                are_close(placed, alone.clone(), &format!("{kind} on {place}"));
            }
        }
    }
}

#[test]
fn each_is_checked_without_its_files_if_it_declares_what_they_hold() {
    for (kind, declared) in [
        ("masks", "shape = [3, 96, 96], classes = 4, count = 500,"),
        ("series", "shape = [48, 2], count = 1000,"),
        ("sound", "classes = 3, count = 90,"),
        ("inputs", "count = 2000,"),
        ("tags", "classes = 5, count = 300,"),
    ] {
        let spec = fs::read_to_string(started(kind).path("a.exp")).unwrap().replace("data = figures", "data = photos");
        let (before, after) = spec.rsplit_once("train = ").unwrap();
        let project = Project::with(&format!("{before}{declared} train = {after}"));
        project.exp("check a.exp").succeeded();
        project.exp("check a.exp --set model=dense(77)").exited(1, "error[");
        project.exp("run a.exp").exited(1, "exp::data::missing");
    }
}

#[test]
fn no_file_of_the_user_is_changed() {
    let project = Project::new();
    project.write("example-series.csv", "mine");
    project.exp("new series").succeeded();
    assert_eq!(fs::read_to_string(project.path("example-series.csv")).unwrap(), "mine");
    project.exp("new series").exited(1, "exists already");
}
