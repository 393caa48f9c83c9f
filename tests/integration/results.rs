//! Reading results: the table and its formats, two trials side by side, logs and events.

use std::fs;

use serde_json::Value;

use crate::support::{Project, SMALL, column, output};

/// Two variants and their base, at two rates, with three seeds each.
pub const ABLATION: &str = "dataset figures { train = shapes(count = 150, size = 8), val = 0.2, test = 0.2 }
model net(width = 8, act = tanh) { flatten -> dense(width) -> act -> dense(classes) }
experiment study {
  data = figures, model = net, optimizer = sgd(lr), epochs = 3
  grid { lr = [0.01, 0.2], batch = [16], seed = range(3) }
  vary { wide { model = net(32) }, kinked { model = net(act = relu) } }
}
";

fn trained(spec: &str) -> (Project, Value) {
    let project = Project::with(spec);
    let rows = project.json("run a.exp");
    (project, rows)
}

fn accuracies(rows: &Value, lr: f64, variant: &str) -> Vec<f64> {
    let all =
        rows.as_array().unwrap().iter().filter(|row| row["axes"]["lr"] == lr && row["axes"]["variant"] == variant);
    all.map(|row| row["metrics"]["val_accuracy"].as_f64().unwrap()).collect()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

#[test]
fn the_table_folds_seeds_and_compares_each_variant_with_its_base() {
    let (project, rows) = trained(ABLATION);
    let (own, base) = (accuracies(&rows, 0.2, "wide"), accuracies(&rows, 0.2, "base"));
    let std = (own.iter().map(|value| (value - mean(&own)).powi(2)).sum::<f64>() / 2.0).sqrt();
    let table = project.exp("results a.exp").succeeded().stdout;
    let line = table.lines().find(|line| line.contains(" 0.2 ") && line.contains("wide")).unwrap();
    let words = Vec::from_iter(line.split_whitespace()).join(" ");
    assert!(words.contains(&format!("{:.4} ± {std:.4} {:+.4}", mean(&own), mean(&own) - mean(&base))), "{table}");
    let header = table.lines().nth(1).unwrap();
    assert!(!header.contains("batch") && !header.contains("seed"), "{table}");
    assert_eq!(table.lines().filter(|line| line.contains("3 *")).count(), 1, "{table}");

    let each = project.exp("results a.exp --each").succeeded().stdout;
    assert!(column(&rows, "/trial").iter().all(|id| each.contains(id.as_str().unwrap())) && !each.contains('±'));
    assert_eq!(project.exp("results a.exp --format csv").succeeded().stdout.lines().count(), 1 + 18);
    assert_eq!(rows[0]["vs_base"], Value::Null);
    let loss = |row: usize| rows[row]["metrics"]["val_loss"].as_f64().unwrap();
    assert_eq!(rows[1]["vs_base"]["val_loss"], loss(1) - loss(0));
}

#[test]
fn a_narrow_window_loses_the_least_telling_columns_and_names_them() {
    let (project, _) = trained(ABLATION);
    let table = output(project.command("results a.exp").env("COLUMNS", "70")).succeeded().stdout;
    let (grid, footer) = table.split_once("\n*").unwrap();
    assert!(grid.lines().all(|line| line.chars().count() <= 70) && grid.contains("val_accuracy"), "{table}");
    assert!(!grid.contains("train_loss") && footer.contains("seconds") && footer.contains("val_loss"), "{table}");
}

#[test]
fn an_axis_picks_results_also_where_another_experiment_of_the_file_lacks_it() {
    let (project, _) = trained(&format!("{ABLATION}experiment plain {{ data = figures, model = net, epochs = 1 }}"));
    assert_eq!(column(&project.json("results a.exp --where lr==0.2"), "/axes/lr"), [0.2; 9]);
    project.exp("results a.exp --where rate==0.2").exited(1, "no result has a `rate`");
    project.exp("run a.exp --events a.exp").exited(1, "exists, and has no events");
}

#[test]
fn results_are_sorted_and_picked_by_axes_and_metrics() {
    let (project, rows) = trained(ABLATION);
    let losses =
        |rows: &Value| Vec::from_iter(column(rows, "/metrics/val_loss").iter().map(|loss| loss.as_f64().unwrap()));
    let sorted = losses(&project.json("results --sort val_loss"));
    assert!(sorted.is_sorted() && sorted.len() == 18 && !losses(&rows).is_sorted());
    for file in ["", "a.exp"] {
        let some = project.json(&format!("results {file} --where lr>0.1 --where val_loss<={}", sorted[2]));
        assert_eq!(column(&some, "/axes/lr"), [0.2; 3], "{file}");
    }
    assert_eq!(column(&project.json("results --where variant==wide"), "/axes/variant"), ["wide"; 6]);
    project.exp("results --where val_los<1").exited(1, "did you mean `val_loss`?");
    project.exp("results --where lr>1").exited(0, "`--where` leaves no result");
}

#[test]
fn a_latex_table_has_the_lines_of_the_terminals() {
    let (project, _) = trained(ABLATION);
    let latex = project.exp("results --format latex").succeeded().stdout;
    let rows = Vec::from_iter(latex.lines().filter(|line| line.ends_with(r"\\")));
    let columns = latex.split_once(r"\begin{tabular}{").unwrap().1.split_once('}').unwrap().0.len();
    assert!(rows.len() == 1 + 6 && rows.iter().all(|row| row.split(" & ").count() == columns), "{latex}");
    assert!(rows[0].contains(r"val\_accuracy") && rows[1].contains(r"$\pm$"), "{latex}");
}

#[test]
fn a_diff_has_what_differs_and_nothing_else() {
    let (project, rows) = trained(SMALL);
    let [a, b] = [0, 1].map(|row| rows[row]["trial"].as_str().unwrap());
    let diff = project.json(&format!("diff {a} {}", &b[..6]));
    assert_eq!(diff["differences"][0], serde_json::json!({ "key": "lr", "a": 0.01, "b": 0.1 }));
    let keys = column(&diff["differences"], "/key");
    assert!(keys.contains(&"val_loss".into()) && !keys.contains(&"parameters".into()), "{diff}");
    assert_eq!(column(&diff["spec"], "/only_in"), ["a", "b"]);
    assert!(
        diff["spec"][0]["line"].as_str().unwrap().contains("0.01") && diff["weights_distance"].as_f64() > Some(0.0)
    );
    let same = project.exp(&format!("diff {a} {a}")).succeeded().stdout;
    assert!(same.contains("the weights are the same") && same.contains("the specs are the same"), "{same}");
    project.exp(&format!("diff {a} smal")).exited(1, "did you mean `small`?");
}

#[test]
fn events_tell_a_run_in_order_and_a_log_keeps_those_of_one_trial() {
    let project = Project::with(SMALL);
    let rows = project.json("run a.exp --events events.jsonl");
    project.exp("run a.exp --events events.jsonl").succeeded();
    let text = fs::read_to_string(project.path("events.jsonl")).unwrap();
    let events = Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let planned = Value::from_iter(events.iter().filter(|event| event["event"] == "planned").cloned());
    assert_eq!(column(&planned, "/to_train"), [2, 0]);

    let id = rows[1]["trial"].as_str().unwrap();
    let own = Value::from_iter(events.iter().filter(|event| event["trial"] == id && event["event"] != "step").cloned());
    assert_eq!(column(&own, "/event"), ["started", "epoch", "epoch", "finished"]);
    assert_eq!((&own[3]["metrics"], &own[3]["axes"]), (&rows[1]["metrics"], &rows[1]["axes"]));
    let log = project.json(&format!("logs {id}"));
    assert_eq!((column(&log, "/event"), &log[2]["metrics"]), (column(&own, "/event"), &own[2]["metrics"]));
    project.exp("run a.exp --events no/folder.jsonl").exited(1, "cannot write no/folder.jsonl");
}

#[test]
fn results_and_logs_can_be_read_while_a_run_goes_on() {
    let project = Project::with(&SMALL.replace("epochs = 2", "epochs = if lr < 0.1 then 1 else 1_000_000"));
    let quiet = std::process::Stdio::null;
    let mut run =
        project.command("run a.exp --threads 1 --events events").stdout(quiet()).stderr(quiet()).spawn().unwrap();
    let late = |line: &str| serde_json::from_str::<Value>(line).ok().filter(|event| event["epoch"].as_u64() > Some(2));
    let running = loop {
        assert!(run.try_wait().unwrap().is_none());
        let events = fs::read_to_string(project.path("events")).unwrap_or_default();
        if let Some(event) = events.lines().find_map(late).filter(|_| events.contains("finished")) {
            break event["trial"].as_str().unwrap().to_string();
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    };
    let (results, log) = (project.exp("results --format json"), project.exp(&format!("logs {running}")));
    let prediction = project.exp(&format!("predict {running} x.png"));
    run.kill().unwrap();
    run.wait().unwrap();
    let rows = results.exited(0, "no result so far for 1 of its 2 trials").json();
    assert!(column(&rows, "/status") == ["done", "running"] && rows[1]["metrics"]["val_loss"].is_number(), "{rows}");
    assert_eq!(column(&project.json("results"), "/axes/lr"), [0.01]);
    assert!(log.succeeded().stdout.contains("it is running, or was killed"));
    prediction.exited(1, "has no result");
}

#[test]
fn tensorboard_gets_one_file_for_each_trial_whether_it_is_trained_or_stored() {
    let project = Project::with(SMALL);
    let sizes = |folder: &str| {
        let files = crate::support::files(project.path(folder), "exp");
        Vec::from_iter(files.iter().map(|file| fs::metadata(file).unwrap().len()))
    };
    project.exp("run a.exp --tensorboard live").succeeded();
    let live = sizes("live");
    project.exp("run a.exp --tensorboard live").succeeded();
    project.exp("results --tensorboard later").succeeded();
    assert!(live.len() == 2 && live == sizes("live") && live == sizes("later"), "{live:?}");
    project.exp("run a.exp --tensorboard a.exp").exited(1, "cannot write in a.exp");
}
