//! What `exp submit --dry-run` would submit.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Project, SMALL, column};

const CLUSTER: &str = r#"cpu: { cores: 32, memory: 64GiB }
gpus: [{ model: A100, count: 4, gres: a100 }]
slurm:
  partition: gpu
  decision_partition: small
  account: 'o''neil "lab" $HOME'
  max_time: 12h
  max_jobs: 3
  max_array: 4
  options: [--qos=long, --no-kill]
  setup: ["module load openmpi"]
"#;

fn jobs(spec: &str, flags: &str) -> Value {
    let project = Project::with(spec);
    project.write("m.yaml", CLUSTER);
    let jobs = project.json(&format!("submit a.exp --machine m.yaml --dry-run {flags}"))["jobs"].take();
    assert!(!project.path(".exp").exists());
    jobs
}

#[test]
fn independent_trials_are_arrays_and_those_that_begin_alike_are_one_task() {
    let jobs = jobs(SMALL, "--grid seed=range(3) --grid epochs=[1,2]");
    assert_eq!(Vec::from_iter(column(&jobs, "/tasks").iter().map(|tasks| tasks.as_array().unwrap().len())), [4, 2]);
    let script = jobs[0]["script"].as_str().unwrap();
    let expected = [
        "--partition=gpu",
        r#"--account="o'neil \"lab\" $HOME""#,
        "--array=0-3%3",
        "--cpus-per-task=8",
        "--threads-per-core=1",
        "--gres=gpu:a100:1",
        "--signal=B:USR1@120",
        "--qos=long",
        "--no-kill",
    ];
    assert!(expected.iter().all(|option| script.contains(&format!("\n#SBATCH {option}\n"))), "{script}");
    assert!(script.contains("\nmodule load openmpi\n"));
}

#[test]
fn a_site_gets_the_directives_that_it_wants() {
    let project = Project::with(SMALL);
    let submit = |slurm: &str| {
        project.write("m.yaml", format!("cpu: {{ cores: 8 }}\ngpus: [{{ model: A100 }}]\nslurm: {{ {slurm} }}"));
        project.exp("submit a.exp --machine m.yaml --dry-run")
    };
    let has = |slurm: &str| {
        let script = submit(slurm).succeeded().stdout;
        ["clusters=far", "gres=", "mem=", "threads-per-core="].map(|name| script.contains(&format!("#SBATCH --{name}")))
    };
    assert_eq!(has(""), [false, true, true, true]);
    assert_eq!(has("cluster: far, omit: [gres, --mem]"), [true, false, false, true]);
    assert_eq!(has("options: [--hint=multithread]"), [false, true, true, false]);
    project.write("m.yaml", "cpu: { cores: 8 }\nslurm: { options: [--mem=1G, --mem=2G], omit: [time] }");
    let job = project.json("submit a.exp --machine m.yaml --dry-run")["jobs"][0].take();
    assert_eq!(job["overruled"], json!({ "mem": "2G", "time": null }));
    submit("cluster: 'far,near'").exited(1, "the name of one cluster");
    submit("options: [--clusters=far]").exited(1, "the key `cluster`");
    submit("omit: [array]").exited(1, "one of cpus-per-task");
    submit("omit: [time], max_time: 1h").exited(1, "`max_time` would do nothing");
}

#[test]
fn a_job_asks_for_what_its_place_needs() {
    let asked = |place: &str| {
        let job = jobs(SMALL, &format!("--set lr=0.1 --set place={place}"))[0].take();
        json!([job["nodes"], job["cpus"], job["gpus"]])
    };
    assert_eq!(asked("cpu"), json!([1, 1, null]));
    assert_eq!(asked("data_parallel(cpu(threads=3),2)"), json!([1, 6, null]));
    assert_eq!(asked("data_parallel(cpu,2,nodes=4)"), json!([4, 32, null]));
    assert_eq!(asked("data_parallel(cuda,2,nodes=3)"), json!([3, 16, "gpu:a100:2"]));
    assert_eq!(asked("cuda(2)"), json!([1, 24, "gpu:a100:3"]));

    let of =
        |flags: &str, key: &str| jobs(SMALL, &format!("--set lr=0.1 --device cpu {flags}"))[0][key].as_u64().unwrap();
    // 600 MB of samples.
    let large = "--set data.train=noise([1,100,100],classes=6,count=60000)";
    assert!((600e6..900e6).contains(&((of(large, "memory_bytes") - of("", "memory_bytes")) as f64)));
    assert!(of("", "minutes") < 10);
    assert_eq!(
        of("--set model.width=4096 --set data.train=shapes(count=200000,size=8) --set epochs=100000", "minutes"),
        12 * 60
    );
}

#[test]
fn only_the_next_decisions_are_jobs() {
    let spec = SMALL.to_string() + "experiment next extends small { start_from = best(small), grid { lr = [0.5] } }";
    let jobs = jobs(&spec, "--set stop=asha(1,2)");
    assert_eq!(column(&jobs, "/kind"), ["train", "decide"]);
    assert_eq!(jobs[1]["after"], json!([format!("<{}>", jobs[0]["name"].as_str().unwrap())]));
    assert!(jobs[1]["script"].to_string().contains("--partition=small") && jobs[1]["gpus"].is_null());
}

#[test]
fn an_errory_spec_submits_nothing_and_one_that_is_stored_needs_no_slurm() {
    let project = Project::with(SMALL);
    project.write("m.yaml", "cpu: { cores: 2 }");
    project.exp("submit a.exp").exited(2, "needs `--machine`");
    project.exp("submit a.exp --machine m.yaml --set place=cuda").exited(1, "m.yaml has no GPU");
    project.exp("submit a.exp --machine m.yaml").exited(1, "apt install slurm-client");
    assert_eq!(fs::read_dir(project.path(".exp/jobs")).unwrap().count(), 0);
    project.exp("run a.exp").succeeded();
    assert_eq!(project.json("submit a.exp --machine m.yaml")["stored"], 2);
    assert_eq!([project.json("status"), project.json("cancel")], [json!([]), json!([])]);
}
