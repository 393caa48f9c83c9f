//! Placements and other machines, as far as `check`, `show` and `plan` go.

use serde_json::{Value, json};

use crate::support::{Project, SMALL, column};

const MIB: u64 = 1 << 20;

/// Four hidden layers of 2048 × 2048, which are 16 MiB each.
const WIDE: &str = "dataset d { train = noise([2048], classes = 2, count = 4096) }
model net { repeat(4, dense(2048) -> relu) -> dense(classes) }
experiment e { data = d, model = net, batch = 8 }";

fn memory(project: &Project, flags: &str) -> Vec<(String, u64)> {
    let checked = project.json(&format!("check a.exp {flags}"));
    let devices = checked["trials"][0]["memory_bytes"].as_object().unwrap().iter();
    devices.map(|(name, bytes)| (name.clone(), bytes.as_u64().unwrap() / MIB)).collect()
}

fn devices(project: &Project, flags: &str) -> Vec<Value> {
    let layers = project.json(&format!("show a.exp {flags}"))[0]["layers"].take();
    layers
        .as_array()
        .unwrap()
        .iter()
        .filter(|layer| layer["layer"] == "dense")
        .map(|layer| layer["device"].clone())
        .collect()
}

#[test]
fn a_model_that_is_too_large_for_one_device_is_cut_to_fit_two() {
    let project = Project::with(WIDE);
    // With Adam: the weights, two moments of each, and one layer's gradient at a time.
    assert_eq!(memory(&project, "--set place=cuda"), [("cuda:0".into(), 13 * 16)]);
    project.exp("check a.exp --set place=cuda(memory=150MiB)").exited(1, "not even a batch of one fits");
    let two = "--set place=model_parallel(cuda(memory=150MiB),2)";
    assert_eq!(memory(&project, two), [("cuda:0".into(), 7 * 16), ("cuda:1".into(), 7 * 16)]);
    let uneven = "--set place=model_parallel([cuda(3,memory=170MiB),cuda(memory=70MiB)])";
    assert_eq!(devices(&project, uneven), ["cuda:3", "cuda:3", "cuda:3", "cuda:0", "cuda:0"]);
}

#[test]
fn the_innermost_mark_wins_and_a_layer_without_one_follows_its_input() {
    let marked = "dense(4) -> tanh -> (concat(dense(4) on 0, dense(4)) on 1) -> tanh -> dense(4) -> tanh -> (dense(4) on 1) -> tanh";
    let project = Project::with(&WIDE.replace("repeat(4, dense(2048) -> relu)", marked));
    let parts = ["cuda:0", "cuda:0", "cuda:1", "cuda:1", "cuda:1", "cuda:1"];
    assert_eq!(devices(&project, "--set place=data_parallel(model_parallel(cuda,2),2)"), parts);
    assert_eq!(memory(&project, "--set place=data_parallel(model_parallel(cuda,2),2)").len(), 4);
    assert_eq!(devices(&project, ""), ["cpu"; 6]);
}

#[test]
fn workers_share_the_batch_unless_they_take_whole_ones() {
    let project = Project::with(WIDE);
    let of = |place: &str, batch: u32| memory(&project, &format!("--set place={place} --set batch={batch}"))[0].1;
    assert_eq!(of("data_parallel(cuda,2,nodes=2)", 4096), of("data_parallel(cuda,2)", 2048));
    let growth = |place, batch| of(place, 2 * batch) - of(place, batch);
    assert!(growth("parameter_server(cuda,2)", 1024).abs_diff(growth("data_parallel(cuda,2)", 2048)) < 16);
    assert!(of("data_parallel(cuda,2)", 4096) > of("data_parallel(cuda,2)", 2048));
}

#[test]
fn each_shipped_machine_sets_the_limit() {
    let project = Project::with(
        "use std.datasets.imagenet\nuse std.models.resnet\nexperiment e { data = imagenet, model = resnet(50), batch = 100_000 }",
    );
    let limits = [("V100", "16.0"), ("a100", "40.0"), ("H100", "80.0"), ("GTX-580", "3.0"), ("genoa", "384.0")];
    for (machine, limit) in limits {
        let refusal = project
            .exp(&format!("check a.exp --machine {machine}"))
            .exited(1, &format!("its device has {limit} GiB"))
            .stderr;
        let batch: u32 = refusal.split_once("fits is ").unwrap().1.split(';').next().unwrap().parse().unwrap();
        project.exp(&format!("check a.exp --machine {machine} --set batch={batch}")).succeeded();
        project
            .exp(&format!("check a.exp --machine {machine} --set batch={}", batch + 1))
            .exited(1, "exp::place::memory");
    }
}

#[test]
fn a_machine_file_says_what_there_is() {
    let project = Project::with(WIDE);
    let gpus =
        "gpus:\n  - { model: Tesla T4, memory: 100 MB }\n  - { model: NVIDIA A100-SXM4, count: 2, memory: 40GiB }\n";
    project.write("m.yaml", format!("cpu: {{ cores: 4, isa: avx2, memory: 500MiB }}\nnodes: 2\n{gpus}"));
    let check = |place: &str| project.exp(&format!("check a.exp --machine m.yaml --set place={place}"));
    check("auto").exited(1, "its device has 95.4 MiB");
    check("data_parallel(cuda(model=\"a100\"),2,nodes=2)").succeeded();
    check("data_parallel(cuda(model=\"a100\"),3)").exited(1, "m.yaml has 1 × Tesla T4 and 2 × NVIDIA A100-SXM4");
    check("data_parallel([cuda(1),cuda(2)],nodes=3)").exited(1, "3 nodes, but m.yaml has 2");
    check("cpu(isa=avx512)").exited(1, "allows only avx2");
    check("cpu").succeeded();
    check("data_parallel(cpu,2)").exited(1, "of main memory, but the machine has 500.0 MiB");
    project.exp("run a.exp --machine m.yaml").exited(2, "`--machine` is for");
}

#[test]
fn device_replaces_every_device_and_keeps_its_memory() {
    let project = Project::with(&SMALL.replace("batch = 16", "batch = 16, place = cuda(1, memory = 1MiB)"));
    project.exp("run a.exp").exited(1, "--device cpu");
    assert!(!project.path(".exp").exists());
    let plain = Project::with(SMALL).json("run a.exp");
    assert_eq!(column(&project.json("run a.exp --device cpu"), "/weights_hash"), column(&plain, "/weights_hash"));
    project.exp("check a.exp --device cpu --set model.width=4096").exited(1, "its device has 1.0 MiB");
    project.exp("check a.exp --device cpu --grid place=[cuda,wgpu]").exited(1, "the axis `place` changes nothing");
}

#[test]
fn what_is_only_checked_is_never_taken_for_a_stored_trial() {
    let project = Project::with(SMALL);
    project.json("run a.exp");
    let setting = "--set precision=bf16 --device reference";
    assert_eq!(project.json(&format!("plan a.exp {setting}"))["epochs_planned"], json!(4));
    for command in ["run", "bench", "run --smoke"] {
        project.exp(&format!("{command} a.exp {setting}")).exited(1, "exp::unsupported");
    }
    assert_eq!(project.json("plan a.exp --set place=data_parallel(cpu,1)")["epochs_planned"], json!(0));
}

#[test]
#[cfg(not(any(feature = "cuda", feature = "wgpu")))]
fn a_gpu_that_is_not_built_in_names_the_flag() {
    let project = Project::with(SMALL);
    let devices = project.json("devices");
    assert_eq!(column(&devices, "/place"), ["cpu", "cuda", "wgpu"]);
    assert_eq!(column(&devices, "/available"), [true, false, false]);
    for kind in ["cuda", "wgpu"] {
        project.exp(&format!("run a.exp --device {kind}")).exited(1, &format!("built without `--features {kind}`"));
        assert_eq!(project.json(&format!("plan a.exp --device {kind}"))["epochs_planned"], json!(4));
    }
    assert!(!project.path(".exp").exists());
}

#[test]
fn bf16_is_a_trial_of_its_own_that_learns_nearly_the_same() {
    let rows = Project::with(SMALL).json("run a.exp --set lr=0.1 --grid precision=[f32,bf16]");
    let [exact, rounded] = [0, 1].map(|row| rows[row]["metrics"]["train_loss"].as_f64().unwrap());
    assert!(exact != rounded && (exact - rounded).abs() < 0.01, "{exact} and {rounded}");
    // Each names the instructions that it has computed with, and neither has a use for those of the other.
    let [of_f32, of_bf16] = [0, 1].map(|row| rows[row]["isa"].as_str().unwrap());
    let devices = Project::new().json("devices");
    let expected = match devices[0]["description"].as_str().unwrap().rsplit(' ').next().unwrap() {
        widest @ ("amx" | "avx512_bf16") => ["avx512", widest],
        "avx512_fadd" => ["avx512_fadd", "avx512_bf16"],
        widest => [widest; 2],
    };
    assert_eq!([of_f32, of_bf16], expected);
    assert!(rows[0]["device"].as_str().unwrap().ends_with(of_f32), "{rows}");
}

#[test]
fn gpt2_on_cuda_keeps_neither_its_scores_nor_all_its_logits() {
    let project = Project::with(
        "use std.models.gpt
         dataset d { train = noise([1024], classes = 50257, count = 640, tokens = true) }
         experiment e { data = d, model = gpt(dim = 768, depth = 12, heads = 12), optimizer = adamw, grid { batch = [16, 64] } }",
    );
    let checked = project.json("check a.exp --machine h100");
    assert!(checked["trials"][0]["memory_bytes"]["cuda:0"].as_f64().unwrap() < 16e9, "{checked}");
    project.exp("check a.exp --machine h100 --set place=cuda(fusion=false)").exited(1, "which is 41 samples");
}

#[test]
fn a_batch_with_too_many_elements_for_cuda_is_refused() {
    let project = Project::with(
        "dataset d { train = noise([1, 8, 8], classes = 2, count = 1000) }
         experiment e { data = d, model = conv(64, 1) -> upsample(64) -> global_avg_pool -> dense(classes), batch = 200 }",
    );
    project.exp("check a.exp --machine h100").exited(1, "which is 127 samples");
    project.exp("check a.exp --machine h100 --set accumulate=2").succeeded();
}
