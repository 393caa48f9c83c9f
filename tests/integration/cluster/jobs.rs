//! Plans that go through Slurm.

use std::fs;

use serde_json::Value;

use crate::support::{Project, column, eventually, output};

const CLUSTER: &str = "cpu: { cores: 2, memory: 4GiB }\nnodes: 2\nslurm: { partition: main, max_time: 1h }";
/// An epoch has 2,000 updates.
const GRID: &str = r#"use "it's a \"part\" $HOME.exp".net
dataset d { train = shapes(count = 5000, size = 12), val = 0.2 }
experiment first {
  data = d, model = net, optimizer = sgd(lr), augment = crop(1), batch = 2, epochs = env("EPOCHS", 1)
  grid { lr = [0.001, 0.01] }
}
experiment second {
  data = d, model = net, start_from = best(first), epochs = 1, exclusive = false
  grid { place = [cpu, data_parallel(cpu, workers = 1, nodes = 2)] }
}
"#;
const PART: (&str, &str) = (
    "it's a \"part\" $HOME.exp",
    "model net { repeat(3, conv(32, 3) -> batch_norm -> relu) -> flatten -> dropout(0.1) -> dense(classes) }",
);

fn project(spec: &str) -> Project {
    let project = Project::new().with_programs().within("a 'b' \"c\" $(touch x) `touch y` %j \\ ;#");
    project.write("a.exp", spec);
    project.write(PART.0, PART.1);
    project.write("m.yaml", CLUSTER);
    project
}

fn hashes(rows: &Value) -> [Vec<Value>; 2] {
    ["/trial", "/weights_hash"].map(|key| column(rows, key))
}

fn slurm(project: &Project, command: &str) {
    output(&mut project.program(command.split(' '))).succeeded();
}

/// The id of the task, once its log has `text` so many `times`.
fn await_log(project: &Project, task: usize, text: &str, times: usize) -> String {
    let status = project.json("status")[task].take();
    let log = project.path(status["log"].as_str().unwrap());
    eventually(|| (fs::read_to_string(&log).ok()?.matches(text).count() >= times).then_some(()));
    status["job"].as_str().unwrap().into()
}

fn await_checkpoints(project: &Project, count: usize) {
    eventually(|| (fs::read_dir(project.path(".exp/checkpoints")).unwrap().count() >= count).then_some(()));
}

fn logs(project: &Project, tasks: &Value) -> Vec<String> {
    column(tasks, "/log").iter().map(|log| fs::read_to_string(project.path(log.as_str().unwrap())).unwrap()).collect()
}

#[test]
#[ignore = "needs Slurm and MPI"]
fn a_grid_with_a_dependency_survives_requeues_and_gives_the_hashes_of_a_local_run() {
    let mut project = project(GRID);
    project.variables.push(("EPOCHS".into(), "2".into()));
    project.write("m.yaml", CLUSTER.replace("1h", "1h, options: ['--comment=it''s \"$(touch z)\" \\ # too']"));
    let submit = "submit a.exp --machine m.yaml --checkpoint-every 50steps";
    let jobs = project.json(submit)["jobs"].take();
    assert_eq!(
        (column(&jobs, "/kind"), &jobs[1]["after"][0]),
        (vec!["train".into(), "decide".into()], &jobs[0]["job"])
    );
    let comment = output(&mut project.program(["squeue", "-ho", "%k", "-j", jobs[1]["job"].as_str().unwrap()]));
    assert_eq!(comment.stdout.trim(), "it's \"$(touch z)\" \\ # too");
    let again = project.json(submit);
    assert_eq!((&again["queued"], again["jobs"].as_array().unwrap().len()), (&2.into(), 0));
    project.write(PART.0, "the jobs have their own copy");

    // One is warned as ahead of its time limit, and the other is requeued from outside.
    let tasks = [0, 1].map(|task| await_log(&project, task, "[1/1]", 1));
    await_checkpoints(&project, 2);
    slurm(&project, &format!("scancel --batch --signal=USR1 {}", tasks[1]));
    slurm(&project, &format!("scontrol requeue {}", tasks[0]));
    let ended = project.json("status --wait");
    assert_eq!(column(&ended, "/state"), ["done"; 5]);
    for log in &logs(&project, &ended)[..2] {
        assert!(log.contains("left on signal") && log.contains(", from update "), "{log}");
    }
    assert!(["x", "y", "z", ".exp/index.sqlite"].iter().all(|name| !project.path(name).exists()));

    project.write(PART.0, PART.1);
    assert_eq!(hashes(&project.json("results a.exp")), hashes(&project.json("run a.exp --store local")));
    let more = project.json("submit a.exp first --machine m.yaml --dry-run --set lr=[0.001,0.01,0.02]");
    assert_eq!([&more["stored"], &more["submitted"]], [2, 1]);
}

#[test]
#[ignore = "needs Slurm and MPI"]
fn ranks_are_requeued_on_a_warning_and_cancelled_for_good() {
    let project = project(GRID);
    let submit = "submit a.exp --machine m.yaml --set place=data_parallel(cpu(threads=1),1,nodes=2) --set epochs=1000 --set lr=0.01";
    project.json(&format!("{submit} --checkpoint-every 50steps"));
    let task = await_log(&project, 0, "[1/1]", 1);
    await_checkpoints(&project, 1);
    slurm(&project, &format!("scancel --batch --signal=USR1 {task}"));
    await_log(&project, 0, ", from ", 1);
    assert_eq!(project.json("cancel m.yaml"), Value::Array(Vec::new()));
    assert_eq!(column(&project.json("cancel a.exp"), "/state"), ["cancelled"; 2]);
    assert_eq!(column(&project.exp("status --format json").exited(3, "").json(), "/queued"), [false; 2]);
    assert_eq!(project.json(&format!("{submit} --dry-run"))["submitted"], 1);
}

#[test]
#[ignore = "needs Slurm"]
fn a_search_goes_from_decision_to_decision_and_a_failed_job_blocks_only_what_needs_it() {
    let project = project(
        "dataset d { train = shapes(count = 100, size = 8), val = 0.3 }
         experiment base { data = d, model = flatten -> dense(classes), batch = 16, epochs = 1 }
         experiment after extends base { start_from = best(base) }
         experiment halved extends base {
           optimizer = sgd(lr), epochs = 4, select = lowest(val_loss), stop = asha(1, 2), search = tpe(trials = 4, round = 2)
           refit = true
           grid { lr = log_uniform(0.001, 0.1) }
         }",
    );
    project.write("m.yaml", CLUSTER.replace("1h", "1h, setup: ['[[ $SLURM_JOB_NAME != exp-base-* ]]']"));
    project.json("submit a.exp --machine m.yaml");
    let ended = project.exp("status --wait --format json").exited(3, "").json();
    let bases = column(&ended, "/label").iter().filter(|&label| label == "base").count();
    assert_eq!((bases, &ended[0]["state"]), (1, &"failed".into()), "{ended}");
    assert!(logs(&project, &ended).concat().contains("`after` has no weights to start from"));

    project.write("m.yaml", CLUSTER);
    assert_eq!(project.json("submit a.exp --machine m.yaml")["submitted"], 1);
    project.json("status --wait");
    assert_eq!(hashes(&project.json("results a.exp")), hashes(&project.json("run a.exp --store local")));

    project.write("m.yaml", CLUSTER.replace("main", "absent"));
    project.exp("submit a.exp --machine m.yaml --set seed=1").exited(1, "invalid partition");
}

#[test]
#[ignore = "needs Slurm"]
fn waiting_tells_of_a_failure_in_an_earlier_submission_that_was_still_queued() {
    let project = project(
        "dataset d { train = shapes(count = 50, size = 8) }\nexperiment e { data = d, model = flatten -> dense(classes) }",
    );
    project.write(
        "late.yaml",
        CLUSTER.replace("1h", "1h, setup: ['until [ -e go ]; do sleep 0.1; done', 'false && true']"),
    );
    project.json("submit a.exp --machine late.yaml");
    project.json("submit a.exp --machine m.yaml --set seed=1");
    project.exp("cancel b.exp").exited(1, "there is no file b.exp");
    let ended = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| project.exp("status --wait --format json"));
        // It has long had its first look by then.
        eventually(|| (project.json("status")[1]["state"] == "done").then_some(()));
        std::thread::sleep(std::time::Duration::from_secs(2));
        project.write("go", "");
        waiting.join().unwrap()
    });
    assert_eq!(column(&ended.exited(3, "").json(), "/state"), ["failed", "done"]);
}

/// Names one trial that takes about six seconds on this machine, so that Slurm has the time to preempt it.
fn one_long_trial() -> String {
    let one = "a.exp first --set lr=0.01";
    let epoch = project(GRID).json(&format!("run {one}"))[0]["seconds"].as_f64().unwrap();
    format!("{one} --set epochs={}", (6.0 / epoch).ceil())
}

const QUICK: &str = "dataset d { train = shapes(count = 50, size = 8), val = 0.2 }
experiment e { data = d, model = flatten -> dense(classes), epochs = 1, grid { seed = range(6) } }
experiment next { data = d, model = flatten -> dense(classes), epochs = 1, start_from = best(e) }";

fn shown(project: &Project, job: &str) -> String {
    output(&mut project.program(["scontrol", "show", "job", job])).succeeded().stdout
}

fn preempt_all(project: &Project) {
    slurm(project, "sbatch --partition=urgent --nodes=2 --exclusive --output=/dev/null --wrap=true");
}

/// The grace time is longer than a test waits.
#[test]
#[ignore = "needs Slurm"]
fn a_job_survives_preemption_under_each_mode() {
    let one = one_long_trial();
    let projects = ["requeueing", "cancelling", "sudden"].map(|partition| {
        let project = project(GRID);
        project.write("m.yaml", CLUSTER.replace("main", partition));
        project.json(&format!("submit {one} --machine m.yaml --checkpoint-every 500steps"));
        project
    });
    projects.iter().for_each(|project| await_checkpoints(project, 1));
    preempt_all(&projects[0]);
    let expected = hashes(&projects[0].json(&format!("run {one} --store local")));
    for project in &projects {
        await_log(project, 0, ", from ", 1);
        let ended = project.json("status --wait");
        assert!(logs(project, &ended)[0].contains("left on signal 15"));
        assert_eq!(hashes(&project.json("results")), expected);
    }
}

#[test]
#[ignore = "needs Slurm and MPI"]
fn ranks_are_requeued_when_preempted_and_then_cancelled_for_good() {
    let project = project(GRID);
    project.write("m.yaml", CLUSTER.replace("main", "cancelling"));
    let flags = "--set place=data_parallel(cpu(threads=1),1,nodes=2) --set epochs=1000 --checkpoint-every 50steps";
    project.json(&format!("submit a.exp first --machine m.yaml --set lr=0.01 {flags}"));
    await_checkpoints(&project, 1);
    preempt_all(&project);
    await_log(&project, 0, ", from ", 1);
    assert_eq!(column(&project.json("cancel"), "/state"), ["cancelled"]);
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_is_warned_before_it_trains_is_requeued_but_not_for_ever() {
    let project = project(
        "dataset d { train = csv(\"t.csv\", label = \"y\") }\nexperiment e { data = d, model = dense(classes) }",
    );
    project.write(
        "t.csv",
        String::from_iter((0..40).map(|row| format!("{}.5,{}\n", row * row, ["a", "b"][row % 2])))
            .replacen("0.5,a", "x,y", 1),
    );
    // The first start is warned in its set-up. The others wait for their data, which has become a pipe.
    let setup = "setup: ['[ -n \"$SLURM_RESTART_COUNT\" ] || { until [ -e go ]; do sleep 0.1; done; kill -USR1 $$; }']";
    project.write("m.yaml", CLUSTER.replace("1h", &format!("1h, {setup}")));
    let job = project.json("submit a.exp --machine m.yaml")["jobs"][0]["job"].as_str().unwrap().to_string();
    fs::remove_file(project.path("t.csv")).unwrap();
    slurm(&project, "mkfifo t.csv");
    project.write("go", "");
    for start in 2..=4 {
        await_log(&project, 0, "with nothing to save", start - 1);
        // This returns once the job reads.
        let _pipe = eventually(|| {
            let is_back = shown(&project, &job).contains("JobState=RUNNING")
                && shown(&project, &job).contains(&format!("Restarts={}", start - 1));
            is_back.then(|| fs::File::create(project.path("t.csv")).unwrap())
        });
        slurm(&project, &format!("scancel --batch --signal=USR1 {job}"));
        await_log(&project, 0, "with nothing to save", start);
    }
    let ended = project.exp("status --wait --format json").exited(3, "").json();
    assert!(logs(&project, &ended)[0].contains("has run out 3 times before it got to its work"));
}

#[test]
#[ignore = "needs Slurm"]
fn a_study_above_the_limit_on_jobs_is_submitted_as_room_appears() {
    let project = project(QUICK);
    // Without the pause, a task that gives up its place could have stored its result by then.
    let limited = |qos: &str| {
        let slurm = format!("1h, cluster: exp, setup: [sleep 3], options: [--qos={qos}]");
        project.write("m.yaml", CLUSTER.replace("1h", &slurm))
    };
    limited("barred");
    project.exp("submit a.exp --machine m.yaml").exited(1, "waiting would not make room");
    limited("three");
    let first = project.json("submit a.exp --machine m.yaml");
    assert!(first["deferred"].as_u64() > Some(0), "{first}");
    let ended = project.json("status --wait");
    assert_eq!(column(&ended, "/kind").iter().filter(|&kind| kind == "train").count(), 7, "{ended}");
    assert_eq!(hashes(&project.json("results a.exp")), hashes(&project.json("run a.exp --store local")));

    // There is no room for a job that goes on, so the command does.
    limited("one");
    project.exp("submit a.exp --machine m.yaml --set seed=7 --set batch=8").exited(0, "waits for room");
    project.json("status --wait");
    assert_eq!(project.json("submit a.exp --machine m.yaml --set seed=7 --set batch=8")["submitted"], 0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_gets_whole_cores_where_they_have_two_threads() {
    let project = project(QUICK);
    project.write("m.yaml", CLUSTER.replace("1h", "1h, omit: [mem]"));
    let job = project.json("submit a.exp e --machine m.yaml --set seed=0 --set place=cpu(threads=2)")["jobs"][0]["job"]
        .take();
    project.json("status --wait");
    assert!(shown(&project, job.as_str().unwrap()).contains("NumCPUs=4 "));
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_fits_no_node_is_not_counted_as_submitted() {
    let project = project(QUICK);
    project.write("m.yaml", CLUSTER.replace("1h", "1h, options: [--mem=100G]"));
    project.exp("submit a.exp --machine m.yaml").exited(1, "Requested node configuration is not available");
    assert_eq!(project.json("status"), Value::Array(Vec::new()));
}
