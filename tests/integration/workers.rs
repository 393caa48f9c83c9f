//! Several workers learn what one device does, or under a parameter server nearly so.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;

use crate::images::png;
use crate::support::{Project, ROOT, column};

/// Five updates, of which the last has two samples. One layer is used twice, by towers that are in different parts.
pub const SPEC: &str = "dataset figures { train = shapes(count = 110, size = 8), val = 0.2, test = 0.2 }
model towers(tower) { concat(tower on 0, tower on 1) }
model marked {
  towers(conv(3, 3, pad = 1, bias = false) -> batch_norm -> tanh) as backbone
  towers(shared(conv(2, 3, stride = 2) -> batch_norm) -> gelu)
  flatten -> dropout(0.2) -> dense(classes)
}
model plain(width = 12) {
  conv(4, 3, pad = 1) -> (identity + (conv(4, 3, pad = 1, bias = false) -> batch_norm -> tanh)) as backbone
  flatten -> dropout(0.2)
  repeat(2, dense(width) -> layer_norm -> silu)
  dense(classes)
}
experiment e {
  data = figures, model = marked, optimizer = sgd(0.1, momentum = 0.9), augment = crop(1) -> mixup, batch = 16, epochs = 1
}
";
pub const BUSY: &str = "--set clip=0.5 --set ema=0.5 --set keep=best --set epochs=2 --set metrics=[f1] \
                    --set groups=[params(backbone,frozen_until=1)] --set loss=cross_entropy(weights=[1,2,3,1,2,3])";
const NESTED: &str = "data_parallel(model_parallel(cpu,2),3)";
pub const PLAIN_SERVER: &str = "replica=false,dispatch=false,courier=false";

/// Each tensor, and then each metric as a tensor of one.
pub fn learned(project: &Project, flags: &str) -> BTreeMap<String, Vec<f32>> {
    let row = project.json(&format!("run a.exp {flags}"))[0].take();
    project.exp(&format!("export {} --to w.safetensors", row["trial"].as_str().unwrap())).succeeded();
    let file = fs::read(project.path("w.safetensors")).unwrap();
    let tensors = safetensors::SafeTensors::deserialize(&file).unwrap().tensors().into_iter();
    let tensors = tensors.map(|(name, tensor)| (name, bytemuck::pod_collect_to_vec(tensor.data())));
    let metrics = row["metrics"].as_object().unwrap().iter();
    tensors.chain(metrics.map(|(name, value)| (name.clone(), vec![value.as_f64().unwrap() as f32]))).collect()
}

#[track_caller]
pub fn agree(project: &Project, flags: &str, one_device: &str) {
    are_close(learned(project, flags), learned(project, one_device), flags);
}

#[track_caller]
pub fn are_close(found: BTreeMap<String, Vec<f32>>, expected: BTreeMap<String, Vec<f32>>, flags: &str) {
    assert!(found.keys().eq(expected.keys()));
    for (name, expected) in expected {
        let allowed = 1e-4 * expected.iter().fold(0.0, |most: f32, value| most.max(value.abs())) + 1e-6;
        assert!(
            found[&name].iter().zip(expected).all(|(own, theirs)| (own - theirs).abs() <= allowed),
            "{name} with {flags}"
        );
    }
}

#[test]
fn replicas_and_parts_agree_with_one_device() {
    let project = Project::with(SPEC);
    let replicas = [2, 3, 4].map(|count| format!("data_parallel(cpu,{count})"));
    let others = ["model_parallel(cpu,2)", NESTED, "data_parallel([cpu,reference])", "model_parallel([reference,cpu])"];
    for place in replicas.iter().map(String::as_str).chain(others) {
        for more in ["", BUSY, "--set model=plain --set accumulate=3"] {
            agree(&project, &format!("--set place={place} {more}"), more);
        }
    }
    // Its gradients fill several buckets.
    let wide = "--set model=plain(1500)";
    for place in ["data_parallel(cpu,2)", "data_parallel(cpu,3)", "model_parallel(cpu,3)"] {
        agree(&project, &format!("--set place={place} {wide}"), wide);
    }
}

/// A `clip` that never acts makes the workers all-reduce each gradient. The last batch leaves one of three workers no sample.
#[test]
fn updating_a_dense_weight_by_slices_gives_the_bits_of_an_all_reduce() {
    let project = Project::with(SPEC);
    let settings = ["", "--set optimizer=adamw(0.01) --set ema=0.5", "--set precision=bf16", "--set batch=66"];
    for (workers, more) in [2, 3].into_iter().flat_map(|workers| settings.map(|more| (workers, more))) {
        let flags = format!("--set model=plain(601) --set place=data_parallel(cpu,{workers}) {more}");
        let all_reduced = learned(&project, &format!("{flags} --set clip=1e30"));
        assert!(learned(&project, &format!("{flags} --threads {}", 2 * workers)) == all_reduced, "{flags}");
    }
}

/// Workers in one process lend each other large gradients and weights, and must never see one change meanwhile.
#[test]
fn large_tensors_pass_between_workers_unchanged() {
    let project = Project::with(SPEC);
    let places = [
        "data_parallel(cpu,2)",
        "data_parallel(cpu,3)",
        "data_parallel([cpu,reference])",
        "parameter_server(cpu,2,max_staleness=0)",
        "parameter_server([reference,cpu],max_staleness=0,replica=false)",
    ];
    for more in ["", BUSY, "--set accumulate=3 --set ema=0.5"] {
        let flags = format!("--set model=plain(300) {more}");
        let expected = learned(&project, &flags);
        for place in places {
            let flags = format!("--set place={place} {flags}");
            are_close(learned(&project, &flags), expected.clone(), &flags);
        }
    }
}

#[test]
fn micro_batches_learn_what_accumulation_does() {
    let (project, pipeline) = (Project::with(SPEC), "model_parallel(cpu,2,micro_batches=4)");
    for place in [pipeline, &format!("data_parallel({pipeline},3)")] {
        for more in ["--set model=plain", BUSY] {
            agree(&project, &format!("--set place={place} {more}"), &format!("--set accumulate=4 {more}"));
        }
        agree(
            &project,
            &format!("--set place={place} --set batch=32 --set accumulate=2"),
            "--set batch=32 --set accumulate=8",
        );
    }
}

#[test]
fn a_micro_batch_of_one_is_warned_of() {
    let flags = "--set model=flatten->batch_norm->dense(classes) --set batch=10 --set drop_last=true";
    let check = |count| {
        Project::with(SPEC).exp(&format!("check a.exp {flags} --set place=model_parallel(cpu,2,{count})")).stderr
    };
    assert_eq!([4, 5].map(|count| check(count).contains("a batch of one sample")), [true, false]);
}

#[test]
fn heads_in_different_parts_are_each_counted_once() {
    let project = Project::with(
        "dataset d { train = noise([6], classes = targets(kind = 3, size = 1), count = 75), val = 0.3, task = targets(size = regress) }
         model net { dense(8) -> tanh -> heads(kind = dense(classes) on 1, size = dense(1)) }
         experiment e { data = d, model = net, optimizer = sgd(0.1), batch = 16, epochs = 1 }",
    );
    agree(&project, &format!("--set place={NESTED}"), "");
}

#[test]
fn a_metric_that_reads_an_inner_layer_changes_no_weight() {
    let project = Project::with(
        "layer net(x) {
           let h = conv(x, 8, 5)
           outputs(logits = h -> relu -> max_pool(2) -> flatten -> dense(classes), features = h)
         }
         loss ce(out, y) { cross_entropy(out.logits, y) }
         metric size(out, _y) { mean(out.features ** 2) }
         dataset d { train = shapes(count = 100, size = 28), val = 0.2 }
         experiment e { data = d, model = net, loss = ce, optimizer = sgd(0.01), epochs = 1, place = cpu }",
    );
    let trained = |flags: &str| {
        let rows = project.json(&format!("run a.exp --fresh {flags}"));
        ["/trial", "/weights_hash"].map(|pointer| column(&rows, pointer))
    };
    let plain = trained("");
    assert_eq!(trained("--set metrics=[size]"), plain);
    assert_ne!(trained("--set place=cpu(fusion=false)")[1], plain[1], "the model takes no shortcut");
}

#[test]
fn neither_cutting_a_model_nor_fusion_changes_a_bit() {
    let project = Project::with(SPEC);
    for flags in ["--set place=model_parallel(cpu,2)", "--set place=cpu(fusion=false)"] {
        assert_eq!(project.learned(flags), project.learned(""), "{flags}");
    }
    let instructions = |place| {
        let profile =
            project.json(&format!("bench a.exp --profile --set model=plain --set place={place}"))[0]["profile"].take();
        column(&profile, "/pass").iter().filter(|&pass| pass == "forward").count()
    };
    assert!(instructions("cpu(fusion=false)") > instructions("cpu"));
    assert!(instructions(NESTED) >= instructions("cpu"));
}

/// Runs `flags`, and kills it soon after each start until it is stored.
fn with_kills(project: &Project, flags: &str) -> Value {
    for attempt in 0.. {
        let mut command = project.command(&format!("run a.exp --checkpoint-every 1steps {flags}"));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stderr.as_mut().unwrap()).lines().find(|line| line.as_ref().unwrap().contains("  epoch "));
        std::thread::sleep(Duration::from_millis(attempt));
        child.kill().unwrap();
        if child.wait().unwrap().code().is_some() {
            assert!(attempt > 1, "it was never killed");
            break;
        }
    }
    project.json(&format!("run a.exp {flags}"))[0].take()
}

#[test]
#[cfg(unix)]
fn each_gives_the_same_bits_on_any_threads_and_after_kills() {
    let pipelines = "data_parallel(model_parallel(cpu,2,micro_batches=2),2)";
    let sharded = ["data_parallel(cpu,4,shard=true)", "data_parallel(model_parallel(cpu,2),2,shard=true)"];
    for place in
        ["data_parallel(cpu,2)", "data_parallel(cpu,4)", "model_parallel(cpu,2)", pipelines, sharded[0], sharded[1]]
    {
        let (project, flags) = (Project::with(SPEC), format!("--set place={place} {}", BUSY.replace("=2 ", "=12 ")));
        let killed = with_kills(&project, &flags);
        for threads in [1, 8] {
            let again = project.json(&format!("run a.exp {flags} --fresh --threads {threads}"));
            assert!(["weights_hash", "metrics"].iter().all(|key| again[0][key] == killed[key]), "{place}");
        }
    }
}

#[test]
fn one_worker_with_no_lag_is_plain_sgd() {
    let project = Project::with(SPEC);
    for options in [PLAIN_SERVER, "courier=false", "max_staleness=0"] {
        for more in ["", BUSY, "--set accumulate=3 --set eval_every=3steps --set optimizer=adam"] {
            let flags = format!("--set place=parameter_server(cpu,1,{options}) {more}");
            assert_eq!(learned(&project, &flags), learned(&project, more), "{flags}");
        }
    }
    let flags = "--set place=parameter_server(model_parallel(cpu,2),1,max_staleness=0)";
    assert_eq!(project.learned(flags), project.learned(""));
}

#[test]
fn a_server_keeps_to_its_bound_and_a_courier_lags() {
    let project = Project::with(SPEC);
    let most = |options: &str| {
        let rows = project
            .json(&format!("run a.exp --set epochs=6 --set batch=4 --set place=parameter_server(cpu,{options})"));
        rows[0]["staleness"]["max"].as_u64().unwrap()
    };
    assert_eq!([most("1,courier=false"), most("1")], [0, 1]);
    for bound in 0..4 {
        for options in [PLAIN_SERVER, "dispatch=false", "replica=false", "courier=false"] {
            assert!(most(&format!("4,{options},max_staleness={bound}")) <= bound, "{options}");
        }
    }
}

/// With a rate of zero, only the order of the batches differs from one device's.
#[test]
fn running_statistics_keep_up_however_stale_the_workers_are() {
    let (project, still) = (Project::with(SPEC), "--set optimizer=sgd(0) --set batch=6 --set epochs=4");
    let variances = |flags: &str| {
        let all = learned(&project, flags)
            .into_iter()
            .filter(|(name, _)| name.starts_with("backbone") && name.ends_with("var"));
        all.flat_map(|(_, values)| values).sum::<f32>()
    };
    let [expected, found] = [still, &format!("{still} --set place=parameter_server(cpu,8)")].map(variances);
    assert!((found / expected - 1.0).abs() < 0.1, "{found}, not {expected}");
}

/// With a rate of zero each sample always has the same loss, so an epoch's mean shows any that is missed or repeated.
#[test]
#[cfg(unix)]
fn a_server_uses_each_batch_once_in_its_epoch_even_after_kills() {
    let still =
        "--set optimizer=sgd(0) --set model=flatten->dense(classes) --set augment=none --set batch=4 --set epochs=10";
    let expected =
        Project::with(SPEC).json(&format!("run a.exp {still}"))[0]["metrics"]["train_loss"].as_f64().unwrap();
    for options in [PLAIN_SERVER, "dispatch=false", "replica=true"] {
        let (project, flags) = (Project::with(SPEC), format!("{still} --set place=parameter_server(cpu,3,{options})"));
        assert_eq!(with_kills(&project, &flags)["status"], "done");
        let losses = column(&project.json(&format!("results a.exp --history {flags}")), "/metrics/train_loss");
        assert!(
            losses.len() == 10 && losses.iter().all(|loss| (loss.as_f64().unwrap() - expected).abs() < 1e-6),
            "{losses:?}"
        );
    }
}

#[test]
fn images_that_are_made_ahead_reach_each_worker_and_one_that_vanishes_ends_the_trial() {
    let project = Project::with(
        "dataset d { train = images(\"photos\"), cache = none }
         experiment e { data = d, model = flatten -> dense(4) -> tanh -> dense(classes), batch = 6, accumulate = 2, epochs = 1 }",
    );
    let write = |index: u32| project.write(&format!("photos/{}/{index}.png", index % 2), png(index, [8, 8]));
    (0..20).for_each(write);
    agree(&project, &format!("--set place={NESTED}"), "");
    assert_eq!(project.learned("--set place=parameter_server(cpu,1,max_staleness=0)"), project.learned(""));

    for place in
        [NESTED, "parameter_server(cpu,2)", &format!("parameter_server(model_parallel(cpu,2),2,{PLAIN_SERVER})")]
    {
        let mut command = project.command(&format!("run a.exp --set epochs=100000 --set place={place} --format json"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains("  epoch ")));
        fs::remove_file(project.path("photos/1/7.png")).unwrap();
        lines.for_each(drop);
        let ended = child.wait_with_output().unwrap();
        let cause = serde_json::from_slice::<Value>(&ended.stdout).unwrap()[0]["cause"].to_string();
        assert!(
            ended.status.code() == Some(3) && cause.contains("cannot read its data") && cause.contains("7.png"),
            "{cause}"
        );
        write(7);
    }
}

#[test]
fn results_say_where_the_time_went_and_what_a_place_has_gained() {
    let project = Project::with(SPEC);
    let flags = "a.exp --threads 4 --grid seed=[0,1] --grid place=[data_parallel(cpu,2),cpu(threads=1),parameter_server(cpu,2)]";
    let rows = project.json(&format!("run {flags}"));
    let number = |row: usize, pointer: &str| rows[row].pointer(pointer).unwrap().as_f64().unwrap();
    for row in 0..6 {
        let (base, has_workers) = (row / 3 * 3 + 1, row % 3 != 1);
        let speed_up = number(base, "/seconds") / number(row, "/seconds");
        assert!((number(row, "/speed_up") / speed_up - 1.0).abs() < 1e-9);
        assert_eq!(number(row, "/efficiency"), number(row, "/speed_up") / if has_workers { 4.0 } else { 1.0 });
        let parts = ["compute", "data", "communication", "waiting"].map(|part| number(row, &format!("/time/{part}")));
        assert!((parts.iter().sum::<f64>() - number(row, "/seconds")).abs() < 1e-9, "{parts:?}");
        assert_eq!((parts[2] > 0.0, rows[row]["staleness"].is_object()), (has_workers, row % 3 == 2));
    }
    assert!(
        rows[0]["device"].as_str().unwrap().starts_with("2 × (") && rows[0]["device"].to_string().contains("2 threads")
    );
    let table = project.exp(&format!("results {flags}")).succeeded().stdout;
    assert!(
        ["speed_up", "efficiency", "waiting_s", "mean_staleness"].iter().all(|name| table.contains(name)),
        "{table}"
    );
    let sorted = column(&project.json(&format!("results {flags} --sort waiting_s")), "/time/waiting");
    assert!(sorted.is_sorted_by_key(Value::as_f64));
    assert_eq!(column(&project.json("run a.exp --grid seed=[0,1]"), "/speed_up"), [Value::Null, Value::Null]);
}

#[test]
fn only_what_crosses_is_sent() {
    let project = Project::with(
        "dataset d { train = noise([5], classes = 2, count = 64) }
         experiment e { data = d, model = concat(dense(7) -> tanh on 0, dense(11) -> tanh on 1) -> dense(classes), batch = 8 }",
    );
    // The second tower's output, and its gradient back.
    let parts = project.json("show a.exp --set place=model_parallel(cuda,2)")[0]["parts"].take();
    assert_eq!(column(&parts, "/sent_bytes"), [8 * 11 * 4; 2]);
}

#[test]
fn the_published_studies_train_on_a_little_data() {
    let studies = [
        ("vit_study", "shapes(count=8,size=8)", "--set epochs=1 --set batch=8", 3),
        (
            "alexnet_towers",
            "noise([3,67,67],classes=10,count=4)",
            "--set epochs=1 --set augment=flip --set metrics=[]",
            1,
        ),
        ("async_sgd", "shapes(count=130,size=8)", "--set epochs=1 --set batch=64", 6),
    ];
    for (name, source, more, trials) in studies {
        let spec = fs::read_to_string(Path::new(ROOT).join(format!("specs/{name}.exp"))).unwrap();
        let project = Project::with(&format!("{spec}\ndataset little {{ train = {source} }}\n"));
        let rows = project.json(&format!("run a.exp --device cpu --set data=little {more}"));
        assert_eq!(column(&rows, "/status"), vec!["done"; trials], "{name}");
    }
}
