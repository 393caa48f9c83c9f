//! `refit` trains the winning setting again on `train` and `val`, and the experiment's name then means that model.

use serde_json::{Value, json};

use crate::support::{Project, column};

const SPEC: &str = "dataset figures { train = shapes(count = 150, size = 8), val = 0.2, test = 0.2 }
model net { flatten -> dense(8) -> tanh -> dense(classes) }
experiment e { data = figures, model = net, optimizer = sgd(lr), batch = 16, epochs = 3, refit = true
  grid { lr = [0.0001, 0.1], seed = [3, 4] }
}
experiment whole { data = figures(val = none), model = net, optimizer = sgd(0.1), batch = 16, epochs = 3, seed = 3 }
";

fn last(rows: &Value) -> &Value {
    rows.as_array().unwrap().last().unwrap()
}

/// The stored spec of the model that `e` stands for gives the trial `id`.
#[track_caller]
fn assert_named(project: &Project, id: &Value) {
    project.exp("export a.exp:e --to alone.exp").succeeded();
    assert_eq!(column(&project.json("run alone.exp --store other"), "/trial"), std::slice::from_ref(id));
}

#[test]
fn it_is_the_winning_setting_with_its_first_seed_on_all_but_test() {
    let project = Project::with(SPEC);
    let rows = project.json("run a.exp e");
    assert_eq!(last(&rows)["axes"], json!({ "lr": 0.1, "seed": 3, "trained on": "train + val" }));
    assert_eq!(column(&rows, "/best").iter().filter(|&best| best == true).count(), 1);
    let whole = project.json("run a.exp whole");
    assert_eq!((&whole[0]["trial"], &whole[0]["cached"]), (&last(&rows)["trial"], &json!(true)));
    assert_named(&project, &whole[0]["trial"]);
    assert_eq!(column(&project.json("run a.exp e"), "/cached"), [true; 5]);
    assert!(project.exp("results a.exp").succeeded().stdout.contains("train + val"));
    project.exp("report --to a.html").succeeded();
}

#[test]
fn it_stops_at_the_epoch_that_the_winner_kept() {
    let project = Project::with(SPEC);
    let flags = "--set epochs=40 --set stop=patience(3) --set select=lowest(val_loss) --grid lr=[2.0] --grid seed=[3]";
    let rows = project.json(&format!("run a.exp e {flags}"));
    let [kept, refitted] = [0, 1].map(|row| rows[row]["kept_step"].as_u64().unwrap());
    assert!(kept < 40 * 6 && kept / 6 == refitted / 8, "{rows}");
    assert_named(&project, &rows[1]["trial"]);
}

#[test]
fn it_follows_folds_and_searches() {
    let project = Project::with(
        &SPEC
            .replace("data = figures,", "data = figures(val = kfold(3, fold)),")
            .replace("seed = [3, 4]", "fold = [0, 1]"),
    );
    for flags in ["", "--set search=tpe(3) --grid lr=log_uniform(0.01,0.3)", "--set stop=asha(1,2)"] {
        let rows = project.json(&format!("run a.exp e {flags}"));
        assert_eq!(last(&rows)["axes"]["trained on"], "train + val", "{flags}");
        assert_named(&project, &last(&rows)["trial"]);
    }
    assert!(project.exp("plan a.exp e --store none").succeeded().stdout.contains("refit"));
}

#[test]
fn a_later_experiment_starts_from_it_and_may_not_score_what_it_has_seen() {
    let later = "experiment later { data = figures(val = none), model = net, start_from = best(e), epochs = 0 }";
    let project = Project::with(&format!("{SPEC}{later}"));
    let started = project.json("run a.exp later");
    assert_eq!(started[0]["started_from"], last(&project.json("run a.exp e"))["trial"]);
    project.exp("run a.exp later --set data=figures").exited(1, "among those that `e` is trained on");
}

#[test]
fn what_needs_a_validation_split_is_refused() {
    let project = Project::with(SPEC);
    project.exp("check a.exp whole --set refit=true").exited(1, "`refit` needs a `val` split");
    project.exp("check a.exp e --set schedule=plateau").exited(1, "this trains without a `val` split");
    project.exp("check a.exp e --set data.val=shapes(20,8,seed=9)").exited(1, "each has a source of its own");
}

#[test]
fn under_where_it_is_of_the_trial_that_the_table_marks() {
    let project = Project::with(SPEC);
    project.exp("run a.exp e").succeeded();
    assert_eq!(last(&project.json("run a.exp e --where lr<0.01"))["axes"]["lr"], 0.0001);
}
