//! What `exp run` learns, and what that does and does not depend on.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::{Project, SMALL, column, output};

/// Every kind of kernel, with enough work for each to be shared among threads, and a short last batch.
const EVERYTHING: &str = "dataset d { train = shapes(count = 330, size = 24) }
model net {
  conv(16, 3, pad = 1) -> batch_norm -> relu
  identity + (conv(16, 3, pad = 1) -> dropout(0.1))
  max_pool(2) -> conv(24, 3, stride = 2, pad = 1) -> silu -> avg_pool(3, stride = 1, pad = 1)
  patches(1, 32) -> position
  identity + (layer_norm -> attention(2, dropout = 0.1))
  dense(96) -> gelu -> mean_tokens -> dense(classes)
}
experiment e { data = d, model = net, epochs = 2, schedule = cosine, clip = 0.5, ema = 0.5, grid { optimizer = [adamw, sgd(0.1, 0.9)] } }";

fn outcome(rows: &Value) -> [Vec<Value>; 3] {
    ["/trial", "/weights_hash", "/metrics"].map(|pointer| column(rows, pointer))
}

#[test]
fn the_weights_are_the_same_on_any_number_of_threads_and_from_run_to_run() {
    let project = Project::with(EVERYTHING);
    for (isa, precision) in [
        ("amx", "bf16"),
        ("avx512_fadd", "f32"),
        ("avx512", "f32"),
        ("avx2_fadd", "f32"),
        ("avx2", "f32"),
        ("portable", "f32"),
    ] {
        let run = |threads| {
            let mut command =
                project.command(&format!("run a.exp --fresh --format json --threads {threads} --set exclusive=true"));
            command.args(["--set", &format!("precision={precision}")]);
            let rows = output(command.env("EXP_ISA", isa)).succeeded().json();
            assert_eq!(
                (column(&rows, "/cached"), column(&rows, "/status")),
                (vec![json!(false); 2], vec![json!("done"); 2])
            );
            assert!(rows[0]["device"].as_str().unwrap().contains(&format!(" {threads} thread")));
            outcome(&rows)[1..].to_vec()
        };
        let alone = run(1);
        assert_ne!(alone[0][0], alone[0][1]);
        assert!([2, 3, 2].into_iter().all(|threads| run(threads) == alone), "{isa}");
    }
}

#[test]
fn the_reference_learns_what_the_tuned_kernels_learn() {
    let spec = EVERYTHING
        .replace("330, size = 24", "40, size = 8")
        .replace("optimizer = [adamw, sgd(0.1, 0.9)]", "place = [cpu, reference]");
    let rows = Project::with(&spec).json("run a.exp --set optimizer=sgd(0.1,0.9) --set batch=16");
    assert!(rows[1]["device"].as_str().unwrap().ends_with("reference") && rows[1]["exclusive"] == true);
    for metric in ["train_loss", "val_loss"] {
        let [tuned, reference] = [0, 1].map(|row| rows[row]["metrics"][metric].as_f64().unwrap());
        assert!((tuned - reference).abs() < 1e-4 * reference, "{metric}: {tuned} and {reference}");
    }
}

#[test]
fn every_setting_changes_what_is_learned() {
    let project = Project::with(SMALL);
    let settings = [
        "epochs=2",
        "epochs=0",
        "epochs=3",
        "seed=1",
        "batch=20",
        "shuffle=false",
        "drop_last=true",
        "schedule=cosine",
        "schedule=one_cycle",
        "schedule=exponential(0.5)",
        "steps=7",
        "clip=0.1",
        "ema=0.5",
        "groups=[params(biases,lr_scale=2)]",
        "groups=[params(biases,frozen_until=1)]",
        "optimizer=rmsprop(lr)",
        "optimizer=adagrad(lr)",
        "schedule=cosine(0.5)",
        "schedule.warmup=1",
        "loss.smoothing=0.1",
        "optimizer.momentum=0.5",
        "optimizer.weight_decay=0.5",
        "optimizer=adam(lr)",
        "optimizer=adamw(lr)",
        "model.width=9",
        "data.split_seed=1",
        "data.limit=30",
        "data.val=0.1",
        "data.normalize=none",
        "data.normalize=(0.5,2)",
        "data.train.seed=1",
    ];
    let hashes: HashSet<_> = settings
        .map(|set| project.json(&format!("run a.exp --set lr=0.1 --set {set}"))[0]["weights_hash"].to_string())
        .into();
    assert_eq!(hashes.len(), settings.len());
}

#[test]
fn a_longer_trial_begins_like_a_shorter_one() {
    let project = Project::with(SMALL);
    project.exp("run a.exp --set lr=0.1 --set epochs=1").succeeded();
    project.exp("run a.exp --set lr=0.1").succeeded();
    let history = project.json("results --history");
    assert_eq!(column(&history, "/epoch"), [1, 2, 1]);
    assert!(history[0]["metrics"] == history[2]["metrics"] && history[0]["metrics"] != history[1]["metrics"]);
}

#[test]
fn keep_best_gives_the_weights_of_the_step_that_it_names() {
    let project = Project::with(SMALL);
    let run = |flags: &str| project.json(&format!("run a.exp --set lr=3 --set eval_every=1steps {flags}"))[0].clone();
    let best = run("--set keep=best --set select=highest(val_loss) --set epochs=4");
    assert!((1..20).contains(&best["kept_step"].as_u64().unwrap()));
    let short = run(&format!("--set steps={}", best["kept_step"]));
    assert_eq!((&best["weights_hash"], &best["metrics"]), (&short["weights_hash"], &short["metrics"]));
}

#[test]
fn a_tensor_that_is_frozen_in_one_use_is_not_trained() {
    let model = "flatten -> frozen(dense(6)) -> tanh\nlet twice = shared(dense(6))\ntwice -> tanh -> frozen(twice)";
    let rows = Project::with(&SMALL.replace("flatten -> dense(width) -> tanh -> dense(classes)", model))
        .json("run a.exp --grid epochs=[0,1]");
    assert_eq!(column(&rows, "/weights_hash"), vec![rows[0]["weights_hash"].clone(); 4]);
}

#[test]
fn a_loss_is_the_mean_over_samples_whatever_the_batch() {
    let rows = Project::with(&SMALL.replace("batch = 16", "").replace("lr = [0.01, 0.1]", "batch = [7, 72], lr = [0]"))
        .json("run a.exp");
    for metric in ["train_loss", "train_accuracy", "val_loss", "test_accuracy"] {
        let [short, whole] = [0, 1].map(|row| rows[row]["metrics"][metric].as_f64().unwrap());
        assert!((short - whole).abs() < 1e-6, "{metric}: {short} and {whole}");
    }
}

#[test]
fn a_diverged_trial_is_a_result_and_never_the_best() {
    let project = Project::with(&SMALL.replace("tanh", "relu").replace("[0.01, 0.1]", "[1e30, 0.1]"));
    let rows = project.json("run a.exp");
    assert_eq!(
        (column(&rows, "/status"), column(&rows, "/best")),
        (vec![json!("diverged"), json!("done")], vec![json!(false), json!(true)])
    );
    assert!(rows[0]["metrics"]["train_loss"].is_null() && rows[0]["weights_hash"].is_null());
    assert_eq!(column(&project.json("run a.exp"), "/cached"), [true, true]);
    project.exp(&format!("export {} --to w.safetensors", rows[0]["trial"].as_str().unwrap())).exited(1, "diverged");
}

#[test]
fn the_best_is_chosen_by_the_mean_over_seeds() {
    let spec = SMALL.replace(
        "grid { lr = [0.01, 0.1] }",
        "select = lowest(val_loss), grid { lr = [0.001, 0.01, 0.1, 1], seed = range(3) }",
    );
    let rows = Project::with(&spec).json("run a.exp");
    let losses: Vec<_> = column(&rows, "/metrics/val_loss").iter().map(|loss| loss.as_f64().unwrap()).collect();
    let lowest = |values: &[f64]| (0..values.len()).min_by(|&a, &b| values[a].total_cmp(&values[b])).unwrap();
    let group = lowest(&losses.chunks(3).map(|seeds| seeds.iter().sum()).collect::<Vec<_>>());
    let best = 3 * group + lowest(&losses[3 * group..][..3]);
    assert_eq!(column(&rows, "/best"), (0..12).map(|row| row == best).collect::<Vec<_>>());
}
