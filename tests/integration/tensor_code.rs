//! Layers, losses, metrics and optimizers that a spec declares work wherever built-in ones do.

use std::process::Stdio;

use serde_json::json;

use crate::support::{Project, column, eventually, files, npy};
use crate::workers::{agree, are_close, learned};

/// It has weights, draws, states, constants and the whole batch. An epoch has five updates, of which the last is short.
pub const SPEC: &str = "use std.optimizers.{muon, nadam}
dataset figures { train = shapes(count = 115, size = 8), val = 0.2, test = 0.2 }
layer swish(x) {
  let beta = param([channels, 1, 1], 1)
  x * sigmoid(beta * x)
}
layer net(x) {
  let code = x -> (conv(4, 3) -> swish on 0) -> (flatten -> dense(6) on 1)
  let noisy = code + 0.1 * randn([6]) * sin(arange(6))
  outputs(logits = dense(tanh(noisy), classes), code = code)
}
loss spread(out, label) {
  cross_entropy(out.logits, label) + 0.3 * cross_entropy(whole_batch(out.code) @ out.code, sample_index)
}
metric margin(logits, label) { logits[label] - mean(logits) }
optimizer heavy(w, g, lr = 0.05) {
  let speed = state(w.shape)
  update(w = w - lr * (0.5 * speed + g) / sqrt(updates), speed = 0.5 * speed + g)
}
experiment e { data = figures, model = net, loss = spread, metrics = [margin], optimizer = heavy, batch = 16, epochs = 2 }
";

fn hash(project: &Project, flags: &str) -> serde_json::Value {
    project.json(&format!("run a.exp {flags}"))[0]["weights_hash"].take()
}

#[test]
fn the_weights_depend_neither_on_the_threads_nor_on_a_checkpoint() {
    for flags in ["", "--set optimizer=nadam --set groups=[params(matrices,optimizer=muon)] --set ema=0.5"] {
        let alone = hash(&Project::with(SPEC), &format!("--set place=cpu(threads=1) {flags}"));
        assert!(alone.is_string());
        let project = Project::with(SPEC);
        project.exp(&format!("run a.exp --set epochs=1 {flags}")).succeeded();
        project.exp(&format!("run a.exp {flags}")).exited(0, "from the end of epoch 1");
        assert_eq!(hash(&project, flags), alone);
        assert_eq!(hash(&project, &format!("--fresh --set place=cpu(threads=3) {flags}")), alone);
    }
}

#[test]
fn a_kill_changes_no_weight() {
    for place in ["cpu", "data_parallel(cpu,3)"] {
        let (project, flags) =
            (Project::with(SPEC), format!("--set epochs=100 --set optimizer=nadam --set place={place}"));
        let mut run = project.command(&format!("run a.exp --checkpoint-every 1steps {flags}"));
        let mut child = run.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let folder = project.path(".exp/checkpoints");
        eventually(|| folder.exists().then(|| files(&folder, "safetensors").pop()).flatten());
        child.kill().unwrap();
        assert!(!child.wait().unwrap().success());
        project.exp(&format!("run a.exp {flags}")).exited(0, ", from ");
        assert_eq!(hash(&project, &flags), hash(&Project::with(SPEC), &flags));
    }
}

#[test]
fn several_workers_and_the_reference_learn_what_one_cpu_does() {
    let project = Project::with(SPEC);
    for place in ["data_parallel(cpu,2)", "data_parallel(cpu,3)", "model_parallel(cpu,2)", "reference"] {
        agree(&project, &format!("--set place={place}"), "");
    }
    agree(&project, "--set place=parameter_server(cpu,1,max_staleness=0)", "");
    project.exp("check a.exp --set accumulate=2").exited(1, "whole_batch");
}

#[test]
fn an_id_follows_from_the_meaning_and_not_from_the_names() {
    let id = |spec: &str| Project::with(spec).json("run a.exp")[0]["trial"].take();
    let first = id(SPEC);
    assert_eq!(id(&SPEC.replace("noisy", "shaken").replace("swish", "gate").replace("speed", "v")), first);
    for (old, new) in [("0.3 *", "0.4 *"), ("sigmoid", "tanh"), ("sqrt(updates)", "updates")] {
        assert_ne!(id(&SPEC.replace(old, new)), first, "{new}");
    }
    // A metric changes no weight. When its code changes, it is computed anew.
    let project = Project::with(SPEC);
    let margin = || project.json("run a.exp")[0]["metrics"]["test_margin"].as_f64().unwrap();
    let before = margin();
    project.write("a.exp", SPEC.replace("mean(logits)", "mean(logits) + 1"));
    assert!((margin() - before - 1.0).abs() < 1e-5);
}

#[test]
fn code_that_spells_out_a_built_in_learns_the_same() {
    let project = Project::with(
        "dataset figures { train = shapes(count = 115, size = 8), val = 0.2 }
        layer normed(x) { (x - mean(x)) * rsqrt(var(x) + 1e-5) }
        layer swish(x) { x * sigmoid(x) }
        loss surprise(logits, label) { logsumexp(logits) - logits[label] }
        optimizer moments(w, g, lr = 0.01) {
          let m = state(w.shape)
          let v = state(w.shape)
          let new_m = 0.9 * m + 0.1 * g
          let new_v = 0.999 * v + 0.001 * g * g
          let step = new_m / (1 - 0.9 ** updates) / (sqrt(new_v / (1 - 0.999 ** updates)) + 1e-3)
          update(w = w * (1 - lr * 0.01) - lr * step, m = new_m, v = new_v)
        }
        experiment e {
          data = figures, let act = silu, model = flatten -> (dense(9) as a) -> normed -> act -> (dense(classes) as b)
          optimizer = adamw(0.01, eps = 1e-3), schedule = cosine, augment = mixup, clip = 0.5, batch = 16, epochs = 2
        }",
    );
    agree(&project, "--set act=swish --set loss=surprise --set optimizer=moments", "");
}

#[test]
fn predict_gives_any_named_tensor() {
    let project = Project::with(SPEC);
    project.exp("run a.exp").succeeded();
    project.write("x.npy", npy(&[2, 1, 8, 8], (0..128).map(|at| at as f32 / 128.0)));
    assert_eq!(project.json("predict e x.npy")[0]["probabilities"].as_object().unwrap().len(), 6);
    let codes = project.exp("predict e x.npy --output code --format csv").succeeded().stdout;
    assert_eq!(codes.lines().map(|line| line.split(',').count()).collect::<Vec<_>>(), [7; 3], "{codes}");
    project.exp("predict e x.npy --output cod").exited(1, "did you mean `code`?");
}

#[test]
fn a_regression_is_predicted_in_the_units_of_its_data_under_any_name() {
    let project = Project::with(
        "dataset d { train = npy(\"x.npy\", \"y.npy\"), task = regress }
        experiment e { data = d, model = dense(1) as last, epochs = 1 }",
    );
    project.write("x.npy", npy(&[20, 2], (0..40).map(|at| (at as f32).sin())));
    project.write("y.npy", npy(&[20], (0..20).map(|at| 1000.5 + at as f32)));
    project.exp("run a.exp").succeeded();
    assert_eq!(project.json("predict e x.npy --output last"), project.json("predict e x.npy"));
}

#[test]
fn an_exported_pipeline_keeps_the_name_of_its_metric() {
    let later = "experiment first extends e { select = highest(val_margin) }
        experiment second extends first { start_from = best(first) }";
    let project = Project::with(&format!("{SPEC}{later}"));
    let trained = project.json("run a.exp second");
    project.exp("export second --to b.exp").succeeded();
    assert_eq!(project.json("run b.exp second")[0]["metrics"], trained[0]["metrics"]);
}

#[test]
fn code_for_each_token_cannot_misread_its_labels_or_see_them() {
    let check = |layer: &str, loss: &str| {
        let data = "dataset d { train = noise([6], 5, 16, tokens = true) }";
        let experiment = "experiment e { data = d, model = embedding(4) -> code, loss = own }";
        let declarations = format!("layer code(x) {{ {layer} }}\nloss own(out, label) {{ {loss} }}");
        Project::with(&format!("{data}\n{declarations}\n{experiment}")).exp("check a.exp")
    };
    check("dense(x, 5)", "-log_softmax(out)[label]").exited(1, "take_along(x, label[..., none], -1)");
    check("dense(x, 5)", "-take_along(log_softmax(out), label[..., none], -1)[..., 0]").succeeded();
    let both = "outputs(a = dense(x, 5), b = dense(roll(x, -1, axis = 0), 5))";
    check(both, "cross_entropy(out.b, label)").exited(1, "sees_the_future");
    for (order, status) in [(">=", 0), ("<=", 1)] {
        let is_seen = format!("arange(6)[:, none] {order} arange(6)[none]");
        for option in [format!("mask = {is_seen}"), format!("bias = where({is_seen}, 0, -inf)")] {
            let layer = format!("dense(attend(x[none], x[none], x[none], {option})[0], 5)");
            assert_eq!(check(&layer, "cross_entropy(out, label)").status, Some(status), "{option}");
        }
    }
}

#[test]
fn an_index_out_of_range_fails_the_trial_with_its_place() {
    let project = Project::with(&SPEC.replace("logits[label]", "logits[label + 3]"));
    project.exp("run a.exp").exited(3, "`label + 3`, at a.exp:15:");
}

#[test]
fn a_trial_that_diverges_says_where() {
    let cause = |old: &str, new: &str, flags: &str| {
        let row = Project::with(&SPEC.replace(old, new)).json(&format!("run a.exp {flags}"))[0].take();
        assert_eq!(row["status"], "diverged");
        row["cause"].as_str().unwrap().to_string()
    };
    let cases = [
        ("x * sigmoid(beta * x)", "log(beta * x)", "from `swish` at a.exp:8:"),
        ("x * sigmoid(beta * x)", "x + log(beta * x) / 2", "in `log(beta * x)` at a.exp:5:7"),
        ("x * sigmoid(beta * x)", "sqrt(x * x * (beta - 1))", "from the gradient of `swish`"),
        ("tanh(noisy)", "where(noisy > 0, sqrt(noisy), 0)", "in `sqrt(noisy)` at a.exp:10:"),
        ("0.3 *", "log(out.code[0]) *", "from `spread`"),
        ("sqrt(updates)", "(7 - updates)", "(7 - updates)` at a.exp:18:18, in update 7"),
    ];
    for (old, new, expected) in cases {
        assert!(cause(old, new, "").contains(expected), "{new}: {}", cause(old, new, ""));
    }
    // Its losses stay finite, and without a test split nothing runs after its last checkpoint.
    let hidden = "dataset d { train = shapes(count = 50, size = 8), val = 0.2 }
        layer root(x) { where(x > 0, sqrt(x), 0) }
        experiment e { data = d, model = flatten -> dense(6) -> root -> dense(classes), batch = 16, epochs = 5 }";
    Project::with(hidden).exp("run a.exp").exited(0, "in `sqrt(x)` at a.exp:2:38, in update 1");
    let alone = cause("sqrt(updates)", "(7 - updates)", "");
    for place in ["data_parallel(cpu,3)", "model_parallel(cpu,2)"] {
        assert_eq!(cause("sqrt(updates)", "(7 - updates)", &format!("--set place={place}")), alone);
    }
}

const DISTIL: &str = "dataset figures { train = shapes(count = 200, size = 8), val = 0.2, test = 0.2 }
experiment teacher {
  data = figures, model = conv(4, 3) -> batch_norm -> relu -> flatten -> dropout(0.5) -> dense(classes)
  batch = 16, epochs = 2, optimizer = adam(lr), grid { lr = [1e-5, 0.01] }
}
layer pair(x) { outputs(student = x -> flatten -> dense(classes), teacher = x -> trained(teacher)) }
loss soft(out, _label) { cross_entropy(out.student, softmax(out.teacher)) }
layer copy(x) { (x -> trained(teacher)) + 0 * param([1], 0) }
experiment student { data = figures, model = pair, loss = soft, batch = 16, epochs = 2 }
experiment same { data = figures, model = copy, batch = 16, epochs = 1 }
";

#[test]
fn a_trained_model_is_the_best_trial_as_in_an_evaluation() {
    let project = Project::with(DISTIL);
    project.exp("run a.exp same").exited(0, "3 trials");
    let rows = project.json("run a.exp teacher same");
    assert_eq!(column(&rows, "/cached"), [true; 3]);
    assert_eq!((&rows[1]["best"], &rows[2]["started_from"]), (&json!(true), &rows[1]["trial"]));
    assert_eq!(rows[2]["metrics"]["test_loss"], rows[1]["metrics"]["test_loss"]);
    // Dropout and the batch's statistics would make the training loss that of another model.
    let trained_on = project.json(&format!("eval {} a.exp figures --split train", rows[1]["trial"].as_str().unwrap()));
    let [own, theirs] = [&rows[2]["metrics"]["train_loss"], &trained_on[0]["metrics"]["train_loss"]];
    assert!((own.as_f64().unwrap() - theirs.as_f64().unwrap()).abs() < 1e-5, "{own} {trained_on}");

    project.exp("run a.exp student").exited(0, "2 stored");
    project.write("x.npy", npy(&[1, 1, 8, 8], (0..64).map(|at| at as f32 / 64.0)));
    let logits = |trial: &str| project.exp(&format!("predict {trial} x.npy --output teacher --format csv"));
    logits("student").succeeded();
    assert_eq!(
        project.json("predict same x.npy")[0]["probabilities"],
        project.json("predict teacher x.npy")[0]["probabilities"]
    );
    logits("same").exited(1, "has no tensor `teacher`");
}

#[test]
fn a_trained_model_that_is_not_known_or_would_misread_the_data_is_refused() {
    let refusals = [
        ("conv(4, 3)", "conv(if lr > 0.001 then 4 else 5, 3)", "needs one model in all trials of `teacher`"),
        ("data = figures, model = pair", "data = figures(val = 0.3), model = pair", "to have this `data`"),
        ("teacher = x -> trained(teacher)", "teacher = x -> trained(same)", "no experiment `same` comes before"),
        ("teacher = x -> trained", "teacher = x[:, 1:] -> trained", "takes its samples of [1, 8, 8]"),
        ("loss = soft", "loss = soft, start_from = best(teacher)", "both `start_from` and `trained`"),
    ];
    for (old, new, message) in refusals {
        Project::with(&DISTIL.replace(old, new)).exp("check a.exp student").exited(1, message);
    }
}

#[test]
fn padding_changes_nothing_that_a_model_learns() {
    let words = ["good", "bad", "plot", "film", "dull", "fine", "cast"];
    let row = |index: usize| {
        let text = Vec::from_iter((0..2 + index % 5).map(|at| words[(index / 5 + at * (1 + index / 35)) % 7]));
        format!("{} w{index},{}\n", text.join(" "), index % 2)
    };
    let models = [
        "mean_tokens",
        "(identity + attention(2)) -> layer_norm -> mean_tokens",
        "conv1d(4, 3, pad = 1) -> batch_norm -> tanh -> group_norm(2) -> last_token",
        "conv1d(4, 2, stride = 2) -> mean_tokens",
        "class_token -> attention(2) -> first_token",
        "lstm(3, bidirectional = true) -> gru(3) -> last_token",
        "pooled",
        "unit -> group_norm(2) -> dense(4) -> mean_tokens",
        "attention(2) -> unit -> mean_tokens",
    ];
    for model in models {
        let project = Project::with(&format!(
            "layer pooled(x) {{ concat(max(x, axis = 0), softmax(x @ x[0]) @ x, sum(x * padding(x)[:, none], axis = 0)) }}
            layer unit(x) {{ x / norm(x, axis = -1, keep = true) * param([channels], 0.7) + log(x * x) / 100 }}
            dataset d {{ train = csv(\"t.csv\", label = \"y\", text = \"t\", context = length), val = 0.2 }}
            let length = 8
            experiment e {{ data = d, model = embedding(4) -> {model} -> dense(classes), optimizer = sgd(0.1), batch = 16, epochs = 2 }}"
        ));
        project.write("t.csv", format!("t,y\n{}", String::from_iter((0..70).map(row))));
        are_close(learned(&project, "--set length=13"), learned(&project, ""), model);
        if model == "pooled" {
            let spec = std::fs::read_to_string(project.path("a.exp")).unwrap();
            project.write("a.exp", spec.replace("max(x,", "max(x[arange(x.shape[0])],"));
            project.exp("check a.exp").exited(1, "would take for tokens");
        }
    }
}
