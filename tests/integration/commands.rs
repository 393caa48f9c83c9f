//! The command line's contract: flags, formats, JSON keys and exit statuses.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Project, ROOT, SMALL, column, output};

fn keys(object: &Value) -> String {
    object.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn run_prints_one_object_for_each_trial_in_grid_order() {
    let spec = SMALL
        .replace("model = net", "")
        .replace("lr = [0.01, 0.1]", "model = [net, net( width=4 )], lr = [0.1], shuffle = [true]");
    let run = Project::with(&spec).exp("run a.exp --format json").succeeded();
    let rows = run.json();
    assert_eq!(
        keys(&rows[0]),
        "experiment trial axes status cached best epochs kept_step parameters device exclusive seconds samples_per_s weights_hash metrics \
         version isa data_hash started_from cause time staleness warnings baselines intervals date commit tag speed_up efficiency vs_base vs_base_95"
    );
    assert_eq!(keys(&rows[0]["metrics"]), "train_loss train_accuracy val_loss val_accuracy test_loss test_accuracy");
    assert_eq!(rows[1]["axes"], json!({ "model": "net(width = 4)", "lr": 0.1, "shuffle": true }));
    assert_eq!(column(&rows, "/parameters"), [65 * 8 + 9 * 6, 65 * 4 + 5 * 6]);
    let samples = rows[0]["seconds"].as_f64().unwrap() * rows[0]["samples_per_s"].as_f64().unwrap();
    assert_eq!(samples.round(), 2.0 * 72.0);
    for progress in ["72 train + 24 val + 24 test", "synthetic", "epoch 2/2: train_loss", "samples/s", "left"] {
        assert!(run.stderr.contains(progress) && !run.stderr.contains('\u{1b}'), "{progress} in {}", run.stderr);
    }
}

#[test]
fn every_format_holds_the_same_results() {
    let project = Project::with(SMALL);
    project.exp("run a.exp").succeeded();
    let rows = project.json("results");
    let text = |format: &str| project.exp(&format!("results --format {format}")).succeeded().stdout;
    assert_eq!(serde_yaml::from_str::<Value>(&text("yaml")).unwrap(), rows);

    let csv = text("csv");
    let records: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!((records.len(), &*records[1]["lr"], &*records[1]["experiment"]), (2, "0.1", "small"));
    assert_eq!(records[1]["val_loss"], rows[1]["metrics"]["val_loss"].to_string());

    let loss = format!("{:.4}", rows[1]["metrics"]["val_loss"].as_f64().unwrap());
    for (table, mark) in [(text("table"), "* highest val_accuracy"), (text("markdown"), "| --- | ---: |")] {
        assert!(
            table.lines().any(|line| line.contains(rows[1]["trial"].as_str().unwrap()) && line.contains(&loss))
                && table.contains(mark),
            "{table}"
        );
    }
}

#[test]
fn results_can_be_sorted_and_narrowed_to_a_file() {
    let project = Project::with(SMALL);
    project.exp("results").exited(0, "has no results");
    project.exp("run a.exp --set lr=[0.3,0.02]").succeeded();
    let rates = |arguments: &str| column(&project.json(arguments), "/axes/lr");
    assert_eq!(rates("results a.exp"), [0.3, 0.02]);
    project.exp("run a.exp").succeeded();
    assert_eq!(rates("results a.exp"), [0.01, 0.1]);
    assert_eq!(rates("results a.exp --set lr=[0.02,0.5]"), [0.02]);
    assert_eq!(rates("results"), [0.01, 0.1, 0.3, 0.02]);
    assert_eq!(rates("results --sort lr"), [0.01, 0.1, 0.02, 0.3]);
    assert_eq!(rates("results a.exp --set lr=[0.3,0.1,0.02,0.01] --where lr<0.2 --sort lr"), [0.01, 0.02, 0.1]);
    assert!(project.exp("results").stdout.contains("\nsmall --set lr=[0.3,0.02], run on 2"));
    for (metric, sign) in [("train_loss", 1.0), ("train_accuracy", -1.0)] {
        let values = column(
            &project.json(&format!("results a.exp --grid lr=[0.3,0.1,0.02,0.01] --sort {metric}")),
            &format!("/metrics/{metric}"),
        );
        assert!(values.is_sorted_by_key(|value| sign * value.as_f64().unwrap()) && values[0] != values[3]);
    }
    project.exp("results --sort val_los").exited(1, "did you mean `val_loss`?");
}

#[test]
fn check_counts_what_pytorch_counts() {
    let report = Project::new().json(&format!("check {ROOT}/specs/bench.exp"));
    assert_eq!(keys(&report["trials"][0]), "experiment axes parameters flops_per_sample memory_bytes");
    // From `tests/peer/torch_step.py`: `numel`, and `FlopCounterMode` on one sample with attention as plain products.
    assert_eq!(column(&report["trials"], "/parameters"), [11_972_510, 61_706, 145_578, 272_474, 2_693_194, 61_100_840]);
    assert_eq!(
        column(&report["trials"], "/flops_per_sample"),
        [23_930_000, 833_040, 24_708_352, 81_626_368, 359_796_480, 1_428_376_960]
    );
    // At the least there are the weights and their momentum.
    assert!(report["trials"][5]["memory_bytes"]["cpu"].as_u64().unwrap() > 8 * 61_100_840);
    assert_eq!(report["diagnostics"], json!([]));
}

#[test]
fn check_goes_through_all_of_its_files() {
    let project = Project::with(SMALL);
    project.write("b.exp", "let a = nothing");
    assert_eq!(
        project.exp("check b.exp a.exp").exited(1, "b.exp:1:9").stdout,
        "b.exp: 1 error\na.exp: no errors in 2 trials of 1 experiment\n"
    );
    let report = project.exp("check b.exp a.exp --format json").json();
    assert_eq!(keys(&report["diagnostics"][0]), "severity code message file line column help notes labels");
}

#[test]
fn plan_shows_what_is_left() {
    let project = Project::with(SMALL);
    let rows = project.json("run a.exp --set lr=0.1");
    let plan = project.json("plan a.exp");
    assert_eq!(
        (column(&plan["nodes"], "/kind"), column(&plan["nodes"], "/cached")),
        (vec![json!("data"), json!("train"), json!("train")], vec![json!(false), json!(false), json!(true)])
    );
    let ids = column(&plan["nodes"], "/id");
    assert_eq!((&plan["edges"], &ids[2]), (&json!([[ids[0], ids[1]], [ids[0], ids[2]]]), &rows[0]["trial"]));
    assert_eq!(
        [&plan["epochs_asked"], &plan["epochs_planned"], &project.json("plan a.exp --fresh")["epochs_planned"]],
        [4, 2, 4]
    );

    project.write("a.exp", SMALL.replace("lr = [0.01, 0.1]", r#"(lr, _note) = [(0.1, "a\"]; b")]"#));
    let dot = project.exp("plan a.exp --format dot").succeeded().stdout;
    assert!(
        dot.starts_with("digraph")
            && dot.contains(&format!("{} -> {}", ids[0], ids[2]))
            && dot.contains(r#"a\"]; b)""#),
        "{dot}"
    );
}

#[test]
fn show_lists_each_distinct_model() {
    let models = Project::new().json(&format!("show {ROOT}/specs/first_run.exp tune"));
    assert_eq!(column(&models, "/axes/act"), ["relu", "tanh"]);
    let second_conv = json!({ "path": "3", "layer": "conv", "shape": [16, 10, 10], "parameters": 2416, "flops": 2 * 1600 * 150, "device": "cpu" });
    assert_eq!(models[0]["layers"][4], second_conv);
}

#[test]
fn bench_times_a_step_and_stores_nothing() {
    let project = Project::with(SMALL);
    let row = &project.json("bench a.exp --set lr=0.1 --profile")[0];
    assert_eq!(keys(row), "experiment axes parameters step_ms samples_per_s gflop_per_s profile limit_gflop_per_s");
    let per_step = |key: &str| row[key].as_f64().unwrap() * row["step_ms"].as_f64().unwrap() / 1e3;
    // Three products for the second layer, and two for the first, whose input needs no gradient.
    assert_eq!(
        [per_step("samples_per_s").round(), (1e9 * per_step("gflop_per_s")).round()],
        [16.0, 16.0 * 2.0 * (2.0 * 64.0 * 8.0 + 3.0 * 8.0 * 6.0)]
    );
    // The tanh is done inside the first.
    assert_eq!(column(&row["profile"], "/layer")[..3], ["dense", "dense", "loss"]);
    assert!(!project.path(".exp").exists());
}

#[test]
fn bench_estimates_a_step_on_more_cores_and_says_that_it_is_an_estimate() {
    let project = Project::with(SMALL);
    let row = &project.json("bench a.exp --set lr=0.1 --cores 192")[0];
    assert_eq!(
        keys(row),
        "experiment axes parameters step_ms samples_per_s gflop_per_s estimated_for_cores efficiency"
    );
    assert_eq!(row["estimated_for_cores"], 192);
    project.exp("bench a.exp --cores 0").exited(2, "--cores");
    for place in ["reference", "data_parallel(cpu,2)"] {
        project.exp(&format!("bench a.exp --cores 8 --set place={place}")).exited(1, "one worker on the CPU");
    }
}

#[test]
fn bench_times_a_whole_batch_in_uneven_pieces_on_every_place() {
    let project = Project::with(SMALL);
    for place in ["cpu", "reference"] {
        let row = &project.json(&format!("bench a.exp --set lr=0.1 --set accumulate=3 --set place={place}"))[0];
        let samples = row["samples_per_s"].as_f64().unwrap() * row["step_ms"].as_f64().unwrap() / 1e3;
        assert_eq!(samples.round(), 16.0, "{place}");
    }
}

#[test]
fn wrong_usage_exits_with_2_and_wrong_input_with_1() {
    let project = Project::with(SMALL);
    for arguments in [
        "",
        "train a.exp",
        "run",
        "run a.exp --threads 0",
        "run a.exp --format dot",
        "check a.exp --fresh",
        "results --set a=1",
        "export small --to w.pt",
    ] {
        project.exp(arguments).exited(2, "");
    }
    output(project.command("run a.exp").env("EXP_ISA", "sse")).exited(2, "EXP_ISA");
    project.exp("run a.exp smal").exited(1, "did you mean `small`?");
    project.exp("run a.exp --set epoch=1").exited(1, "did you mean `epochs`?");
    project.exp("run a.exp --set epochs").exited(1, "NAME=EXPR");
    project.exp("run a.exp --set epochs=1+").exited(1, "--set epochs:1:3");
    project.exp("run a.exp --set optimizer.rate=1").exited(1, "`sgd` has no parameter `rate`");
    Project::with("let a = 1").exp("run a.exp").exited(1, "has no experiment");
    assert!(!project.path(".exp").exists());
}

#[test]
fn a_trial_that_does_not_fit_is_told_the_largest_batch_that_does() {
    let project = Project::with(&SMALL.replace("batch = 16", "batch = 64, place = cpu(memory = 32KiB)"));
    let refusal = project.exp("check a.exp").exited(1, "the largest batch that fits is ").stderr;
    let batch: usize =
        refusal.split_once("fits is ").and_then(|(_, rest)| rest.split_once(';')).unwrap().0.parse().unwrap();
    project.exp(&format!("check a.exp --set batch={batch}")).succeeded();
    project.exp(&format!("check a.exp --set batch={}", batch + 1)).exited(1, "exp::place::memory");
    project.exp("check a.exp --set accumulate=8").succeeded();
}

#[test]
fn a_smoke_run_takes_two_steps_with_each_model_and_stores_nothing() {
    let project = Project::with(SMALL);
    let rows = project.json("run a.exp --smoke --grid model.width=[2,3] --set epochs=1000");
    assert_eq!(
        (column(&rows, "/axes/model.width"), column(&rows, "/kept_step")),
        (vec![json!(2), json!(3)], vec![json!(2); 2])
    );
    assert!(rows[1]["metrics"]["test_loss"].is_number() && !project.path(".exp").exists());
}

#[test]
fn fmt_rewrites_only_what_it_can_parse_and_check_rewrites_nothing() {
    let project = Project::with("let a=1 # one\r\n");
    project.write("b.exp", "let b=");
    let text = |name| std::fs::read_to_string(project.path(name)).unwrap();
    assert_eq!(project.exp("fmt a.exp --check").exited(1, "").stdout, "a.exp: not formatted\n");
    assert_eq!(text("a.exp"), "let a=1 # one\r\n");
    project.exp("fmt b.exp a.exp").exited(1, "b.exp:1:7");
    assert_eq!([text("a.exp"), text("b.exp")], ["let a = 1  # one\n", "let b="]);
    assert_eq!(project.exp("fmt a.exp --check").succeeded().stdout, "");
}

#[test]
fn the_reference_is_at_hand() {
    let project = Project::new();
    assert_eq!(
        project.exp("doc max_pool").stdout,
        "Layers\n  max_pool(kernel, stride = none, pad = 0, ceil = false)\n      `nn.MaxPool2d`. `stride` is `kernel` unless given.\n"
    );
    assert_eq!(
        column(&project.json("doc std.datasets"), "/name"),
        ["mnist", "fashion_mnist", "cifar10", "cifar100", "tiny_imagenet", "imagenet"]
    );
    assert_eq!(column(&project.json("explain shape::kernel"), "/name"), ["exp::shape::kernel"]);
    project.exp("doc resnett").exited(1, "did you mean `resnet`?");
    project.exp("explain exp::shape::kernal").exited(1, "did you mean `exp::shape::kernel`?");
    assert!(project.exp("completions bash").succeeded().stdout.contains("--deny-warnings"));
}

#[test]
fn warnings_can_be_denied() {
    let project = Project::with(&format!("let unused = 1\n{SMALL}"));
    project.exp("check a.exp").exited(0, "warning[exp::name::unused]");
    project.exp("check a.exp --deny-warnings").exited(1, "error[exp::name::unused]");
    project.exp("run a.exp --deny-warnings").exited(1, "error[exp::name::unused]");
    assert!(!project.path(".exp").exists());
}

#[test]
fn a_closed_pipe_is_no_error() {
    let project = Project::with(SMALL);
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    assert!(project.command("run a.exp").stdout(closed()).stderr(closed()).status().unwrap().success());
    assert_eq!(column(&project.json("results"), "/status"), ["done", "done"]);
}

#[test]
fn a_set_file_is_like_its_flags_and_they_come_after_it() {
    let project = Project::with(SMALL);
    let settings = "# A comment, with lr: in it.\nlr: [3e-4, 0.5]\nshuffle: false\nema: null\nmodel:\n  width: 2 * 3\n\
        optimizer.momentum: 0.9\nschedule: cosine(end = 0.1)\nmetrics: [f1, top(2)]\nepochs: 5\n";
    project.write("short.yaml", settings);
    let flags = "--set lr=[3e-4,0.5] --set shuffle=false --set model.width=6 --set optimizer.momentum=0.9 \
        --set schedule=cosine(0.1) --set epochs=1";
    let rows = project.json("run a.exp --set epochs=1 --set-file short.yaml");
    assert_eq!(column(&rows, "/trial"), column(&project.json(&format!("run a.exp {flags}")), "/trial"));
    assert!(rows[0]["metrics"]["val_top2"].is_number());
    project.write("empty.yaml", "# Nothing yet.\n");
    let ids = |flags| column(&project.json(&format!("plan a.exp {flags}"))["nodes"], "/id");
    assert_eq!(ids("--set-file empty.yaml"), ids(""));
}

#[test]
fn a_profile_relates_each_matmul_to_the_limit_of_the_cpu() {
    let project = Project::with(&SMALL.replace("[0.01, 0.1]", "[0.01]"));
    let row = &project.json("bench a.exp --profile")[0];
    let limit = row["limit_gflop_per_s"].as_f64().unwrap();
    let parts = row["profile"].as_array().unwrap();
    assert!(parts.iter().any(|part| part["share_of_limit"].is_number()));
    for part in parts {
        assert_eq!(part["share_of_limit"].as_f64(), part["gflop_per_s"].as_f64().map(|own| own / limit));
    }
}
