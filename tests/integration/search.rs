//! Decisions: searching, stopping early, and starting from another experiment's best trial.

use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Project, column, files};

/// An epoch has six updates.
const START: &str = "dataset figures { train = shapes(count = 140, size = 8), val = 0.2, test = 0.2 }
model net(width = 8, act = tanh) { flatten -> dense(width) -> act -> dropout(0.1) as backbone, dense(classes) as head }
experiment base { data = figures, model = net, optimizer = sgd(0.1), batch = 16, epochs = 1, select = lowest(val_loss) }
";
const SPACE: &str = "model = net(width, act), optimizer = sgd(lr)
  grid { lr = log_uniform(1e-4, 1), width = int_uniform(4, 12), act = [tanh, relu], where lr < 0.5 }";

/// With an experiment `e` that has these entries.
fn project(entries: &str) -> Project {
    Project::with(&format!("{START}experiment e extends base {{ {entries} }}\n"))
}

/// What trials are, apart from their times and from who trained them.
fn outcomes(rows: &Value) -> Vec<Value> {
    let outcome = |row: &Value| {
        json!(["trial", "axes", "status", "epochs", "weights_hash", "metrics", "best"].map(|key| &row[key]))
    };
    rows.as_array().unwrap().iter().map(outcome).collect()
}

fn numbers(rows: &Value, pointer: &str) -> Vec<f64> {
    column(rows, pointer).iter().map(|value| value.as_f64().unwrap()).collect()
}

fn count(values: &[Value], wanted: impl Into<Value>) -> usize {
    let wanted = wanted.into();
    values.iter().filter(|&value| *value == wanted).count()
}

#[test]
fn a_search_is_seeded_and_more_trials_only_add_to_it() {
    for search in ["random", "tpe"] {
        let project = project(&format!("search = {search}(13), {SPACE}"));
        let first = project.json("run a.exp e");
        assert!(numbers(&first, "/axes/lr").iter().all(|lr| (1e-4..0.5).contains(lr)));
        assert!(numbers(&first, "/axes/width").iter().all(|width| (4.0..=12.0).contains(width)));
        assert_eq!(column(&project.json("run a.exp e"), "/cached"), [true; 13]);

        let more = project.json("run a.exp e --set search.trials=20");
        assert_eq!(column(&more, "/trial")[..13], column(&first, "/trial"));
        assert_eq!(count(&column(&more, "/cached"), true), 13);
        let at_once = project.json("run a.exp e --set search.trials=20 --store other --threads 3");
        assert_eq!(outcomes(&at_once), outcomes(&more));
        assert_eq!(outcomes(&project.json("run a.exp e --fresh --threads 1")), outcomes(&first));
        assert_ne!(column(&project.json("run a.exp e --set seed=1"), "/axes"), column(&first, "/axes"));
        assert_eq!(project.json("check a.exp")["trials"].as_array().unwrap().len(), 1 + 13);
    }
}

#[test]
fn renaming_and_reordering_axes_changes_no_draw() {
    let rows = project(&format!("search = tpe(16), {SPACE}")).json("run a.exp e");
    let other = "search = tpe(16), model = net(size, f), optimizer = sgd(rate)
      grid { f = [tanh, relu], size = int_uniform(4, 12), rate = log_uniform(0.0001, 1), where rate < 0.5 }";
    assert_eq!(column(&project(other).json("run a.exp e"), "/trial"), column(&rows, "/trial"));
}

#[test]
fn tpe_goes_where_the_results_are_good() {
    let project = project("search = tpe(30), optimizer = sgd(lr), grid { lr = log_uniform(1e-12, 0.3) }");
    let is_useful = |rows: &Value| numbers(rows, "/axes/lr")[10..].iter().filter(|&&lr| lr > 1e-3).count();
    let (tpe, random) = (project.json("run a.exp e"), project.json("run a.exp e --set search=random(30)"));
    assert_eq!(column(&tpe, "/trial")[..10], column(&random, "/trial")[..10]);
    assert!(is_useful(&tpe) >= 12 && is_useful(&random) <= 8, "{} and {}", is_useful(&tpe), is_useful(&random));
}

#[test]
fn each_point_has_all_seeds_and_a_finite_grid_is_not_drawn_twice() {
    let project =
        project("search = random(4), optimizer = sgd(lr), grid { seed = [0, 1], lr = [0.1, 0.2, 0.3, 0.4, 0.5] }");
    let rows = project.json("run a.exp e");
    assert_eq!(numbers(&rows, "/axes/seed"), [0.0, 1.0].repeat(4));
    let all = project.exp("run a.exp e --set search=tpe(9) --format json").exited(0, "the grid has only 5").json();
    let mut rates = numbers(&all, "/axes/lr");
    rates.sort_by(f64::total_cmp);
    assert_eq!(rates, [0.1, 0.1, 0.2, 0.2, 0.3, 0.3, 0.4, 0.4, 0.5, 0.5]);
}

const HALVED: &str = "epochs = 9, stop = asha, optimizer = sgd(lr), grid { lr = geomspace(0.001, 1, 9) }";

#[test]
fn asha_lets_the_best_third_go_on_and_changes_none_of_them() {
    for schedule in ["constant", "cosine"] {
        let project = project(&format!("schedule = {schedule}, {HALVED}"));
        let plan = project.json("plan a.exp e");
        assert_eq!([&plan["epochs_asked"], &plan["epochs_planned"]], [81, 9 + 3 * 2 + 6]);
        let run = project.exp("run a.exp e --format json").exited(0, "asha lets 3 of 9 go on after 1 epoch");
        assert_eq!(run.stderr.matches("  epoch ").count(), 9 + 3 * 2 + 6);

        let (rows, whole) = (run.json(), project.json("run a.exp e --set stop=none --store whole"));
        let history = numbers(&project.json("results --history --store whole"), "/metrics/val_loss");
        let mut expected = [1; 9];
        for (rung, next, kept) in [(1, 3, 3), (3, 9, 1)] {
            let mut field = Vec::from_iter((0..9).filter(|&trial| expected[trial] == rung));
            field.sort_by(|a, b| history[9 * a + rung - 1].total_cmp(&history[9 * b + rung - 1]));
            field[..kept].iter().for_each(|&trial| expected[trial] = next);
        }
        assert_eq!(column(&rows, "/epochs"), expected);
        for (trial, epochs) in expected.into_iter().enumerate() {
            assert_eq!(rows[trial]["metrics"]["val_loss"], history[9 * trial + epochs - 1]);
            assert_eq!(rows[trial]["status"], if epochs == 9 { "done" } else { "stopped" });
            assert_eq!(["trial", "weights_hash"].map(|key| rows[trial][key] == whole[trial][key]), [epochs == 9; 2]);
        }

        // The rungs that were passed are no trials of their own, and need no checkpoint.
        assert_eq!(outcomes(&project.json("results")), outcomes(&rows));
        assert_eq!(project.json("gc").as_array().unwrap().len(), 3 + 1);
        let some = project.json("run a.exp e --where lr<0.01");
        assert_eq!(
            (column(&some, "/trial"), column(&some, "/cached")),
            (column(&rows, "/trial")[..3].to_vec(), vec![json!(true); 3])
        );
        assert_eq!(project.json("plan a.exp e --set stop=none")["epochs_planned"], 81 - 21);
    }
}

#[test]
#[cfg(unix)]
fn a_search_under_asha_survives_kills_and_can_be_extended() {
    let entries = format!("search = tpe(18), stop = asha(1, 2), epochs = 4, schedule = linear, {SPACE}");
    let (expected, project, mut kills) = (project(&entries).json("run a.exp e"), project(&entries), 0);
    let fewer = project.json("run a.exp e --set search.trials=12");
    assert_eq!(column(&fewer, "/trial"), column(&expected, "/trial")[..12]);
    assert!([1, 2, 4].iter().all(|&epochs| count(&column(&expected, "/epochs"), epochs) > 0));
    loop {
        let mut command = project.command("run a.exp e --checkpoint-every 1steps");
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(10 + 3 * kills));
        child.kill().unwrap();
        kills += 1;
        if child.wait().unwrap().success() {
            break;
        }
    }
    assert_eq!(outcomes(&project.json("results")), outcomes(&expected));
    assert_eq!(files(project.path(".exp/runs"), "json").len(), 2);
}

#[test]
fn several_runs_decide_alike() {
    let project = project(&format!("search = tpe(14), stop = asha, epochs = 3, {SPACE}"));
    let runs = std::thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| project.exp("run a.exp e --format json")))
            .map(|run| run.join().unwrap().succeeded())
    });
    assert_eq!(outcomes(&runs[0].json()), outcomes(&runs[1].json()));
    let epochs = runs.iter().map(|run| run.stderr.matches("  epoch ").count()).sum::<usize>();
    assert_eq!(epochs as f64, numbers(&runs[0].json(), "/epochs").iter().sum::<f64>());
}

#[test]
fn patience_stops_that_long_after_the_best_epoch_and_more_of_it_goes_on_from_there() {
    let project = project("model = net(64), optimizer = adam(0.03), epochs = 60, stop = patience(2)");
    project.exp("run a.exp e --set stop=none --store whole").succeeded();
    let losses = numbers(&project.json("results --history --store whole"), "/metrics/val_loss");
    let best_of = |epochs: usize| (1..=epochs).min_by(|a, b| losses[a - 1].total_cmp(&losses[b - 1])).unwrap();
    let mut reached = 0;
    for patience in [2, 5, 1] {
        let end = (1..60).find(|&epochs| epochs - best_of(epochs) >= patience).unwrap();
        let run = project.exp(&format!("run a.exp e --set stop.epochs={patience} --format json")).succeeded();
        let row = &run.json()[0];
        assert_eq!(
            json!([row["status"], row["epochs"], row["kept_step"], row["best"]]),
            json!(["stopped", end, 6 * best_of(end), true])
        );
        assert_eq!(
            row["weights_hash"],
            project.json(&format!("run a.exp e --set stop=none --set epochs={} --store whole", best_of(end)))[0]["weights_hash"]
        );
        assert_eq!(run.stderr.matches("  epoch ").count(), if end > reached { end - reached } else { end });
        reached = end;
    }
    let last = project.json("run a.exp e --set keep=last");
    assert_eq!(last[0]["kept_step"], 6 * last[0]["epochs"].as_u64().unwrap());
    assert_eq!(project.json("run a.exp e --set epochs=3")[0]["status"], "done");
}

const PIPELINE: &str = "optimizer = sgd(lr), grid { lr = [0.001, 0.3, 0.01] } }
experiment tuned extends base { start_from = best(e), epochs = 0";

#[test]
fn a_trial_starts_from_the_best_weights_of_another_experiment() {
    let project = project(PIPELINE);
    let plan = project.json("plan a.exp tuned");
    assert_eq!(column(&plan["nodes"], "/kind"), ["data", "train", "train", "train", "decide", "train"]);
    let ids = column(&plan["nodes"], "/id");
    assert!(
        [[1, 4], [2, 4], [3, 4], [4, 5]]
            .iter()
            .all(|edge| plan["edges"].as_array().unwrap().contains(&json!(edge.map(|at| &ids[at]))))
    );

    let (tuned, all) = (project.json("run a.exp tuned"), project.json("run a.exp e"));
    assert_eq!((column(&tuned, "/experiment"), column(&all, "/cached")), (vec![json!("tuned")], vec![json!(true); 3]));
    assert_eq!(
        json!([tuned[0]["started_from"], tuned[0]["weights_hash"], true]),
        json!([all[1]["trial"], all[1]["weights_hash"], all[1]["best"]])
    );
    assert_eq!(tuned[0]["metrics"]["test_loss"], all[1]["metrics"]["test_loss"]);

    project.exp("run a.exp tuned --fresh").exited(0, "3 stored, 1 to train");

    // Flags are for the experiments that are named.
    let longer = "run a.exp tuned --set epochs=3 --set ema=0.5";
    project.exp("run a.exp tuned --set epochs=1 --set ema=0.5").exited(0, "3 stored, 1 to train");
    assert_eq!(
        outcomes(&project.exp(&format!("{longer} --format json")).exited(0, "from the end of epoch 1").json()),
        outcomes(&project.json(&format!("{longer} --store other")))
    );
    project.exp("run a.exp tuned --smoke --store none").exited(0, "1 to train");
}

#[test]
fn first_weights_bring_their_normalisation_and_leave_a_head_of_another_width_behind() {
    let project =
        project(&format!("{PIPELINE}, data = other }}\ndataset other {{ train = noise([1, 8, 8], 3, 40), val = 0.5"));
    project.exp("run a.exp").exited(0, "starts anew with `head.weight`, `head.bias`");
    let tensors = |name: &str| {
        project.exp(&format!("export {name} --to w.safetensors")).succeeded();
        let file = std::fs::read(project.path("w.safetensors")).unwrap();
        let (_, header) = safetensors::SafeTensors::read_metadata(&file).unwrap();
        let backbone =
            safetensors::SafeTensors::deserialize(&file).unwrap().tensor("backbone.1.weight").unwrap().data().to_vec();
        (backbone, header.metadata().as_ref().unwrap()["input"].clone())
    };
    let source = tensors("e");
    assert_eq!(tensors("tuned"), source);
    project.exp("run a.exp tuned --set data.normalize=standardize").exited(0, "1 to train");
    let own = tensors("tuned");
    assert!(own.0 == source.0 && own.1 != source.1);
}

#[test]
fn what_starts_from_a_best_of_none_says_why_it_did_not_run() {
    let project = project(&format!(
        "{}}}\nexperiment last extends tuned {{ start_from = best(tuned)",
        PIPELINE.replace("0.001, 0.3, 0.01", "1e38, 2e38")
    ));
    let rows =
        project.exp("run a.exp --format json").exited(3, "no trial of `e` is best, because each has diverged").json();
    assert_eq!(column(&rows, "/status"), ["done", "diverged", "diverged", "failed", "failed"]);
    assert!(rows[4]["cause"].as_str().unwrap().contains("the best trial of `tuned` is unknown, because its trial"));
    assert_eq!(count(&column(&rows, "/best"), true), 1);
}

#[test]
fn a_stopped_trial_shows_how_far_it_got_where_epochs_is_an_axis() {
    let csv = project("stop = after(1), grid { epochs = [3, 9] }").exp("run a.exp e --format csv").succeeded().stdout;
    assert!(csv.contains("epochs,status,epochs_begun") && csv.contains(",9,stopped,1,"), "{csv}");
}
