//! The store that release 0.1.0 wrote opens whole. `tests/fixtures/released.py` says what is in it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Project, ROOT, column};

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// A copy of the fixture, and what the release has printed of it.
fn released() -> (Project, Value) {
    let mut project = Project::new();
    copy(&Path::new(ROOT).join("tests/fixtures/released"), &project.path(""));
    project
        .variables
        .extend([("EXP_DATA", "data"), ("EXP_STORE", "store")].map(|(name, path)| (name.into(), path.into())));
    let expected = serde_json::from_slice(&fs::read(project.path("expected.json")).unwrap()).unwrap();
    (project, expected)
}

/// All that `expected` has is there. Numbers may differ as those of two CPUs do.
#[track_caller]
fn assert_has(found: &Value, expected: &Value, what: &str) {
    match expected {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| assert_has(&found[key], value, &format!("{what}/{key}")))
        }
        Value::Array(items) => items.iter().enumerate().for_each(|(at, item)| assert_has(&found[at], item, what)),
        Value::Number(number) => {
            let (found, expected) = (found.as_f64().unwrap_or(f64::NAN), number.as_f64().unwrap());
            assert!((found - expected).abs() <= 1e-4 * expected.abs().max(1.0), "{what}: {found}, not {expected}");
        }
        _ => assert_eq!(found, expected, "{what}"),
    }
}

fn ids(rows: &Value) -> BTreeSet<String> {
    column(rows, "/trial").iter().map(|id| id.as_str().unwrap().into()).collect()
}

#[test]
fn every_result_is_listed_as_it_was() {
    let (project, expected) = released();
    let rows = project.json("results");
    assert_eq!(ids(&rows), ids(&expected["results"]));
    assert_has(&rows, &expected["results"], "results");
    project.exp("report --to r.html").succeeded();
}

#[test]
fn every_setting_gives_the_id_that_it_gave_in_the_release() {
    let (project, fixture) = (Project::new(), Path::new(ROOT).join("tests/fixtures/ids"));
    copy(&fixture, &project.path(""));
    let expected: Vec<Value> = serde_json::from_slice(&fs::read(fixture.join("ids.json")).unwrap()).unwrap();
    assert_eq!(column(&project.json("plan ids.exp --machine h100")["nodes"], "/id"), expected);
}

#[test]
fn every_model_exports_and_predicts_as_it_was_trained() {
    let (project, expected) = released();
    for (id, case) in expected["predictions"].as_object().unwrap() {
        project.exp(&format!("export {id} --to {id}.safetensors")).succeeded();
        project.exp(&format!("export {id} --to {id}.exp")).succeeded();
        let mut predict = project.command(&format!("predict {id} --format json"));
        predict.args(case["inputs"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
        assert_has(&crate::support::output(&mut predict).succeeded().json(), &case["answers"], id);
    }
}

#[test]
fn results_that_were_right_keep_their_ids_and_an_interrupted_trial_goes_on() {
    let (project, expected) = released();
    let plan = project.json("plan released.exp long");
    assert!(plan["epochs_planned"].as_u64().unwrap() < 400, "{plan}");
    let run = project.exp("run released.exp --format json");
    let rows = run.json();
    for row in rows.as_array().unwrap() {
        if row["experiment"] == "long" {
            assert_eq!(row["trial"], expected["long"]["trial"]);
            assert_eq!(row["epochs"], 400);
            if row["isa"] == expected["long"]["isa"] {
                assert_eq!(row["weights_hash"], expected["long"]["weights_hash"]);
            }
        } else {
            // The texts of `piece` are padded, and the release trained on that padding.
            assert_eq!(row["cached"], row["experiment"] != "piece", "{row}\n{}", run.stderr);
        }
    }
}

#[test]
fn a_result_that_was_computed_wrongly_is_not_served() {
    let (project, expected) = released();
    let stored = ids(&expected["results"]);
    project.exp("check faulty.exp").exited(1, "sees_the_future").exited(1, "has the samples of `train`");

    let spec = fs::read_to_string(project.path("faulty.exp")).unwrap();
    let is_allowed = |line: &&str| !["experiment seer", "experiment same"].iter().any(|start| line.starts_with(start));
    project.write("faulty.exp", Vec::from_iter(spec.lines().filter(is_allowed)).join("\n"));
    project.exp("run faulty.exp second").exited(1, "among those that `first` is trained on");
    let rows = project.json("run faulty.exp copied visit note stencil");
    assert_eq!(rows.as_array().unwrap().len(), 4);
    assert!(ids(&rows).is_disjoint(&stored), "{rows}");
}

#[test]
fn an_old_result_is_evaluated_only_while_its_data_is_as_it_was() {
    let (project, _) = released();
    project.write("a.exp", "dataset d { train = csv(installed(\"plants.csv\"), label = \"kind\"), test = 0.5 }");
    let row = &project.json("eval plant a.exp d")[0];
    assert!(row["left_out"].as_u64().unwrap() >= 6, "{row}");

    let plants = fs::read_to_string(project.path("data/plants.csv")).unwrap();
    project.write("data/plants.csv", plants + "4.44,sun,2021-03-28,12.0,fern\n");
    let refusal = project.exp("eval plant a.exp d").exited(1, "no telling which samples");
    project.exp(&format!("eval plant a.exp d {}", refusal.offers("--split"))).succeeded();
}
