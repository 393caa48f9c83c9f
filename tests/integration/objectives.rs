//! Tasks, heads and metrics. `tests/peer/objectives.py` compares their numbers with PyTorch's and scikit-learn's.

use serde_json::Value;

use crate::support::{Project, SMALL, column, idx};

fn number(rows: &Value, metric: &str) -> f64 {
    rows[0]["metrics"][metric].as_f64().unwrap_or_else(|| panic!("no {metric} in {rows}"))
}

#[test]
fn heads_learn_their_own_targets_alike_on_any_number_of_threads() {
    let project = Project::with(
        "dataset figures { train = shapes(600, 12), task = targets(kind = classify, place = regress, copy = reconstruct) }
        let last = dense(classes)
        model net {
          conv(8, 3, pad = 1) -> relu
          heads(kind = max_pool(4) -> flatten -> last, place = flatten -> last, copy = conv(classes, 1))
        }
        experiment e { data = figures, model = net, batch = 16, epochs = 6, optimizer = adam(0.005), loss = losses(copy = 2 * huber) }",
    );
    let rows = project
        .exp("run a.exp --threads 1 --format json")
        .exited(0, "kind: 6 classes, place: 3 numbers to regress")
        .json();
    assert!(
        number(&rows, "val_kind_accuracy") > 0.3
            && number(&rows, "val_place_r2") > 0.3
            && number(&rows, "val_copy_loss") < 0.05,
        "{rows}"
    );
    assert_eq!(project.json("run a.exp --threads 3 --fresh")[0]["weights_hash"], rows[0]["weights_hash"]);
    let paths = column(&project.json("show a.exp")[0]["layers"], "/path");
    assert_eq!(paths[3..], ["kind.0", "kind.1", "kind.2", "place.0", "place.1", "copy"]);
    assert_ne!(project.json("plan a.exp --set loss.copy=mse")["nodes"][1]["id"], rows[0]["trial"]);
}

#[test]
fn labels_with_fractions_are_regressed_in_their_own_units() {
    let project = Project::with(
        "dataset d { train = idx(\"x\", \"y\"), val = 0.25 }
        experiment e { data = d, model = dense(classes), optimizer = sgd(0.1), batch = 10, metrics = [rmse, mae, r2] }",
    );
    // An f32 could tell few of these prices apart.
    let inputs: Vec<u8> = (0..80).collect();
    let prices: Vec<_> = inputs.iter().flat_map(|&x| (1e12 + 0.5 + 1000.0 * f64::from(x)).to_be_bytes()).collect();
    project.write("x", idx(0x08, &[80, 1], &inputs));
    project.write("y", idx(0x0e, &[80], &prices));
    let untrained = project.exp("run a.exp --set epochs=0 --format json").exited(0, "1 number to regress").json();
    assert!(number(&untrained, "val_rmse") > 5000.0);
    assert!((number(&untrained, "val_loss").sqrt() / number(&untrained, "val_rmse") - 1.0).abs() < 1e-5);
    assert!(number(&project.json("run a.exp"), "val_mae") < 1.0);
}

#[test]
fn one_more_metric_trains_nothing_and_is_what_a_fresh_run_gives() {
    let project = Project::with(&SMALL.replace("batch = 16", "batch = 16, keep = best, ema = 0.5"));
    let (first, more) = (project.json("run a.exp"), "run a.exp --set metrics=[top(2),f1,auc]");
    let added = project.exp(&format!("{more} --format json")).exited(0, "2 stored, 0 to train").json();
    assert_eq!(column(&added, "/weights_hash"), column(&first, "/weights_hash"));
    let text = |rows: &Value| column(rows, "/metrics").iter().map(Value::to_string).collect::<Vec<_>>();
    assert_eq!(text(&project.json("results a.exp")), text(&added));
    assert_eq!(text(&project.json(&format!("{more} --store other"))), text(&added));
}

#[test]
fn any_metric_can_select_and_sort() {
    let project = Project::with(&SMALL.replace("batch = 16", "batch = 16, metrics = [auc], select = highest(val_auc)"));
    project.json("run a.exp");
    let sorted = project.json("results --sort val_auc");
    let areas = column(&sorted, "/metrics/val_auc");
    assert!(areas[0].as_f64() > areas[1].as_f64() && sorted[0]["best"] == true, "{sorted}");
}

#[test]
fn a_metric_that_is_undefined_is_no_divergence() {
    let rows = Project::with(SMALL).json("run a.exp --set metrics=[auc] --set data.val=0.01");
    assert_eq!((&rows[0]["status"], &rows[0]["metrics"]["val_auc"]), (&"done".into(), &Value::Null));
}

#[test]
fn dropout_after_the_last_activation_does_not_decide_whether_targets_are_scaled() {
    let rows = Project::with(
        "dataset d { train = shapes(100, 8), task = regress }
        experiment e { data = d, model = flatten -> dense(classes) -> relu -> dropout(p), epochs = 0, grid { p = [0, 0.1] } }",
    )
    .json("run a.exp");
    assert_eq!(rows[0]["metrics"], rows[1]["metrics"]);
}

#[test]
fn any_mix_of_data_heads_losses_and_metrics_is_refused_or_trains_alike_on_both_engines() {
    let (mut state, mut trained) = (1u64, 0);
    let mut pick = |choices: &[&str]| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        choices[(state >> 33) as usize % choices.len()].to_string()
    };
    for _ in 0..400 {
        let classes = pick(&["1", "2", "5", "targets(a = 5, b = 2)"]);
        let (source, body) = match &*pick(&["image", "vector", "ids"]) {
            "image" => (format!("noise([2, 3, 3], {classes}, 20)"), pick(&["flatten", "flatten", "conv(2, 1)"])),
            "vector" => (format!("noise([5], {classes}, 20)"), "dense(5) -> tanh".into()),
            _ => (format!("noise([3], {classes}, 20, true)"), pick(&["embedding(4)", "embedding(4) -> mean_tokens"])),
        };
        let task = pick(&[
            "none",
            "none",
            "classify",
            "regress",
            "next_token",
            "reconstruct",
            "targets(a = classify, b = regress)",
        ]);
        let [a, b] = [(); 2].map(|()| {
            pick(&["dense(classes)", "dense(classes)", "dense(classes) -> tanh", "dense(1)", "dense(18)", "identity"])
        });
        let end = pick(&[&a, &format!("heads(a = {a}, b = {b})")]);
        let loss = pick(&[
            "",
            "",
            "loss = bce,",
            "loss = 2 * mse,",
            "loss = huber,",
            "loss = losses(b = bce),",
            "loss = cross_entropy(0.1, [0, 1]),",
        ]);
        let metrics = pick(&["none", "none", "[top(1), f1, auc, perplexity]", "[rmse, mae]"]);
        let spec = format!(
            "dataset d {{ train = {source}, val = 0.3, task = {task} }}
            experiment e {{ data = d, model = {body} -> {end}, {loss} metrics = {metrics}, optimizer = sgd(0.1), batch = 5, accumulate = 2 }}"
        );
        let project = Project::with(&spec);
        if project.exp("check a.exp").status == Some(1) {
            continue;
        }
        let losses = ["cpu", "reference"].map(|device| {
            let output = project.exp(&format!("run a.exp --smoke --device {device} --format json"));
            assert_eq!(output.status, Some(0), "{spec}\n{}", output.stderr);
            number(&output.json(), "val_loss")
        });
        assert!((losses[0] - losses[1]).abs() <= 1e-4 * losses[1] + 1e-6, "{spec}: {losses:?}");
        trained += 1;
    }
    assert!(trained > 40, "{trained}");
}
