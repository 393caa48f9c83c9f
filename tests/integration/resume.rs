//! However a trial gets to its end, whether shared, extended, interrupted or killed, it is the trial that runs alone.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Project, ROOT, column, files, output};

/// With all that has a state, or draws anything. An epoch has six updates, of which the last is short.
const SPEC: &str = "dataset figures { train = shapes(count = 140, size = 8), val = 0.2, test = 0.2 }
model net {
  conv(4, 3, bias = false) -> batch_norm -> relu as backbone
  flatten -> dropout(0.2) -> dense(classes)
}
experiment e { data = figures, model = net, optimizer = adam(0.03), augment = crop(1) -> mixup, batch = 16, epochs = 4 }
";
const BUSY: &str = "--set ema=0.5 --set keep=best --set accumulate=2 --set eval_every=4steps --set groups=[params(backbone,frozen_until=2)] \
                    --set schedule=plateau(patience=0)";

/// What a trial is, apart from its times: its row, and each entry of its history.
fn outcomes(project: &Project, flags: &str) -> Vec<Value> {
    let (rows, history) =
        (project.json(&format!("run a.exp {flags}")), project.json(&format!("results a.exp --history {flags}")));
    let outcome = |row: &Value| {
        let entries = history.as_array().unwrap().iter().filter(|entry| entry["trial"] == row["trial"]);
        let entries: Vec<_> = entries.map(|entry| json!([entry["step"], entry["metrics"]])).collect();
        let own = ["trial", "status", "weights_hash", "kept_step", "metrics"].map(|key| &row[key]);
        json!([own, entries])
    };
    rows.as_array().unwrap().iter().map(outcome).collect()
}

fn alone(flags: &str) -> Value {
    outcomes(&Project::with(SPEC), flags).remove(0)
}

fn planned(project: &Project, flags: &str) -> [u64; 2] {
    let plan = project.json(&format!("plan a.exp {flags}"));
    ["epochs_asked", "epochs_planned"].map(|key| plan[key].as_u64().unwrap())
}

fn checkpoints(project: &Project) -> Vec<std::path::PathBuf> {
    files(project.path(".exp/checkpoints"), "safetensors")
}

#[test]
fn trials_that_begin_alike_train_that_beginning_once() {
    let grids: [(&str, &[&str], [u64; 2]); 5] = [
        ("epochs", &["3", "1", "5", "0", "2"], [11, 5]),
        ("steps", &["9", "15", "7", "12"], [9, 4]),
        ("schedule", &["milestones([2],0.1)", "milestones([3],0.1)", "constant", "step(2,0.1)"], [16, 7]),
        (
            "schedule",
            &["piecewise([(0,1),(2,1),(3,0)])", "piecewise([(0,1),(2,1),(4,2)])", "constant(warmup=1)"],
            [12, 10],
        ),
        ("seed", &["0", "1"], [8, 8]),
    ];
    for (axis, values, epochs) in grids {
        for more in ["", BUSY].into_iter().filter(|more| axis != "schedule" || more.is_empty()) {
            let (project, flags) = (Project::with(SPEC), format!("--grid {axis}=[{}] {more}", values.join(",")));
            assert_eq!(planned(&project, &flags), epochs, "{flags}");
            let expected: Vec<_> = values.iter().map(|value| alone(&format!("--set {axis}={value} {more}"))).collect();
            assert_eq!(outcomes(&project, &flags), expected, "{flags}");
        }
    }
    let run = Project::with(SPEC)
        .exp("run a.exp --grid epochs=[3,1,5] --fresh")
        .exited(0, "(epochs = 5), from the end of epoch 3");
    assert_eq!(run.stderr.matches("  epoch ").count(), 5);
}

#[test]
fn trials_side_by_side_are_those_that_run_alone() {
    let (project, grid) = (Project::with(SPEC), "--grid seed=range(5) --grid epochs=[2,7]");
    let run = project.exp(&format!("run a.exp {grid} {BUSY} --threads 3")).succeeded();
    assert!(
        ["[1]", "[2]", "[3]"].iter().all(|number| run.stderr.contains(&format!("\n{number}  done in"))),
        "{}",
        run.stderr
    );
    let longest = Project::with(SPEC).exp(&format!("run a.exp --set epochs=7 {BUSY}")).stderr;
    assert_eq!(run.stderr.matches("  epoch ").count(), 5 * longest.matches("  epoch ").count());
    let each =
        (0..10).map(|trial| alone(&format!("--set seed={} --set epochs={} {BUSY}", trial / 2, [2, 7][trial % 2])));
    assert_eq!(outcomes(&project, &format!("{grid} {BUSY}")), Vec::from_iter(each));

    let exclusive =
        project.exp(&format!("run a.exp {grid} --threads 3 --set exclusive=true --format json")).succeeded();
    assert!(!exclusive.stderr.contains("]  "), "{}", exclusive.stderr);
    assert!(column(&exclusive.json(), "/device").iter().all(|device| device.as_str().unwrap().contains("3 threads")));
}

#[test]
fn a_plan_has_times_unless_the_data_or_the_device_is_elsewhere() {
    let project = Project::with(SPEC);
    let plan = project.json("plan a.exp --grid epochs=[10,110]");
    let [short, rest, all] =
        [&plan["nodes"][1], &plan["nodes"][2], &plan].map(|node| node["seconds"].as_f64().unwrap());
    assert!(short > 0.0 && (9.0..=10.0).contains(&(rest / short)) && (all - short - rest).abs() < 1e-9, "{plan}");
    project.write(
        "b.exp",
        "use std.datasets.cifar100\nexperiment e { data = cifar100, model = flatten -> dense(classes) }",
    );
    for flags in ["a.exp --machine genoa", "a.exp --device cuda", "b.exp"] {
        assert!(!project.json(&format!("plan {flags}")).to_string().contains("\"seconds"), "{flags}");
    }
}

#[test]
fn nothing_is_shared_under_a_schedule_that_spans_the_training() {
    let project = Project::with(SPEC);
    assert_eq!(planned(&project, "--grid epochs=[2,4] --set schedule=cosine"), [6, 6]);
    project.exp("run a.exp --grid epochs=[2,4] --set schedule=cosine --checkpoint-every 1steps").succeeded();
    assert!(checkpoints(&project).is_empty());
}

#[test]
fn the_vit_study_plans_120_of_its_216_epochs() {
    let project = Project::with(&fs::read_to_string(Path::new(ROOT).join("specs/vit_study.exp")).unwrap());
    assert_eq!(planned(&project, ""), [216, 120]);
}

#[test]
fn a_longer_trial_goes_on_from_the_stored_end() {
    for more in ["", BUSY, "--device reference"] {
        let project = Project::with(SPEC);
        project.exp(&format!("run a.exp --set steps=15 --set metrics=[f1] {more}")).succeeded();
        assert_eq!(planned(&project, more), [4, 2]);
        project.exp(&format!("run a.exp {more}")).exited(0, "from update 3 of epoch 3");
        assert_eq!(outcomes(&project, more), [alone(more)]);
        assert!(!project.exp(&format!("run a.exp --fresh {more}")).succeeded().stderr.contains("from"));
    }
}

#[test]
fn going_on_with_another_instruction_set_says_so() {
    let project = Project::with(SPEC);
    let is_portable = project.json("run a.exp --set epochs=1")[0]["device"].as_str().unwrap().ends_with("portable");
    let run = output(project.command("run a.exp --format json").env("EXP_ISA", "portable")).succeeded();
    assert_eq!(run.stdout.contains("portable, begun with avx"), !is_portable);
    assert_eq!(run.stderr.contains("and goes on with portable"), !is_portable);
}

#[test]
fn a_checkpoint_of_the_first_format_is_gone_on_from() {
    let project = Project::with(SPEC);
    for path in files("tests/fixtures/checkpoint-1", "safetensors") {
        project.write(&format!(".exp/checkpoints/{}", path.file_name().unwrap().display()), fs::read(&path).unwrap());
    }
    let run = project.exp(&format!("run a.exp --format json {BUSY}")).exited(0, "from update 3 of epoch 3").json();
    let [ours, expected] =
        [&run[0]["metrics"], &alone(BUSY)[0][4]].map(|metrics| metrics["test_loss"].as_f64().unwrap());
    assert!((ours - expected).abs() < 1e-3, "{ours}, not {expected}");
}

#[test]
fn a_damaged_checkpoint_is_named_and_costs_only_its_epochs() {
    type Damage = fn(&mut Vec<u8>);
    let damages: [(Damage, &str); 3] = [
        (|file| file.truncate(file.len() - 9), "it is cut short, at"),
        (|file| file.truncate(40), "it is cut short"),
        (|file| *file.last_mut().unwrap() ^= 1, "its checksum is wrong"),
    ];
    for (damage, cause) in damages {
        let project = Project::with(SPEC);
        project.exp("run a.exp --grid epochs=[1,3]").succeeded();
        let path = checkpoints(&project).into_iter().find(|path| path.to_str().unwrap().contains("-18-")).unwrap();
        let mut file = fs::read(&path).unwrap();
        assert!(safetensors::SafeTensors::deserialize(&file).unwrap().names().contains(&"backbone.0.weight:moment1"));
        damage(&mut file);
        fs::write(&path, file).unwrap();
        project.exp("run a.exp").exited(0, cause).exited(0, "from the end of epoch 1");
        assert_eq!(outcomes(&project, ""), [alone("")]);
    }
}

/// It has ended its first epoch.
fn under_way(command: &mut Command) -> Child {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("  epoch ")));
    std::thread::spawn(|| lines.count());
    child
}

fn signal(child: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success());
}

#[test]
#[cfg(target_os = "linux")]
fn each_signal_saves_and_leaves_and_the_same_command_carries_on() {
    let (project, mut reached) = (Project::with(SPEC), 0);
    for (name, number) in [("INT", 2), ("TERM", 15), ("HUP", 1), ("USR1", 10)] {
        let mut command = project.command(&format!("run a.exp --set epochs=100000 --format json {BUSY}"));
        // exp leaves a signal alone that it inherits as ignored, as under `nohup`.
        let heed = move || {
            // SAFETY: it sets no handler.
            unsafe { libc::signal(number, libc::SIG_DFL) };
            Ok(())
        };
        // SAFETY: `signal` may be called between fork and exec.
        let child = under_way(unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, heed) });
        project.exp("gc").exited(1, "a run is using the store");
        signal(&child, name);
        let left = child.wait_with_output().unwrap();
        let row = serde_json::from_slice::<Value>(&left.stdout).unwrap()[0].clone();
        assert_eq!(
            (left.status.code(), &row["status"], checkpoints(&project).len()),
            (Some(128 + number), &json!("interrupted"), 1)
        );
        assert!(std::mem::replace(&mut reached, row["epochs"].as_u64().unwrap()) <= reached);
    }
    let flags = format!("--set epochs={} {BUSY}", reached + 1);
    assert!(planned(&project, &flags)[1] <= 2);
    assert_eq!(outcomes(&project, &flags), [alone(&flags)]);
}

#[test]
#[cfg(unix)]
fn a_hundred_kills_lose_no_result_and_change_no_hash() {
    let flags = format!("--grid epochs=[2,6] --grid seed=range(3) {BUSY}");
    let (expected, mut kills) = (outcomes(&Project::with(SPEC), &flags), 0);
    while kills < 100 {
        let (project, mut stored) = (Project::with(SPEC), 0);
        // With a checkpoint after each update, most of a run is spent in writing them.
        while stored < expected.len() {
            let mut child = project
                .command(&format!("run a.exp --checkpoint-every 1steps {flags}"))
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap();
            BufReader::new(child.stderr.as_mut().unwrap())
                .lines()
                .find(|line| line.as_ref().unwrap().contains("to train"));
            std::thread::sleep(Duration::from_micros(kills * 7919 % 20_000 + 100 * kills));
            child.kill().unwrap();
            kills += u64::from(child.wait().unwrap().code().is_none());
            let now = files(project.path(".exp/trials"), "json").len();
            assert!(std::mem::replace(&mut stored, now) <= now);
        }
        assert_eq!(outcomes(&project, &flags), expected);
        project.exp("gc --all").succeeded();
        assert!(fs::read_dir(project.path(".exp/checkpoints")).unwrap().next().is_none());
        assert_eq!(column(&project.json(&format!("run a.exp {flags}")), "/cached"), [true; 6]);
    }
}

/// A limit on the size of files stands in for a full disk, which only root could mount.
#[test]
#[cfg(unix)]
fn a_write_that_fails_names_its_cause_and_loses_nothing() {
    let project = Project::with(SPEC);
    project.exp("run a.exp --set epochs=2").succeeded();
    let mut limited = Command::new("sh");
    limited.current_dir(project.path("")).env("CUDA_VISIBLE_DEVICES", "").env_remove("EXP_STORE").env_remove("EXP_ISA");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 4; exec \"$0\" run a.exp", env!("CARGO_BIN_EXE_exp")]);
    output(&mut limited).exited(1, "cannot write the checkpoint").exited(1, "File too large");
    project.exp("run a.exp --grid epochs=[2,4]").exited(0, "1 stored").exited(0, "from the end of epoch 2");
    assert_eq!(outcomes(&project, ""), [alone("")]);
}

#[test]
fn several_runs_share_the_work_and_train_no_epoch_twice() {
    let (project, flags) = (Project::with(SPEC), "--grid seed=range(4) --grid epochs=[10,30]");
    let runs = std::thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(|| project.exp(&format!("run a.exp {flags} --threads 1 --format json"))))
            .map(|run| run.join().unwrap().succeeded())
    });
    assert_eq!(runs.iter().map(|run| run.stderr.matches("  epoch ").count()).sum::<usize>(), 4 * 30);
    let expected = column(&Project::with(SPEC).json(&format!("run a.exp {flags}")), "/weights_hash");
    runs.iter().for_each(|run| assert_eq!(column(&run.json(), "/weights_hash"), expected));
}

#[test]
#[cfg(unix)]
fn a_run_waits_for_the_owner_of_a_trial_and_takes_over_when_it_dies() {
    let project = Project::with(SPEC);
    let mut owner = under_way(&mut project.command("run a.exp --set epochs=100000"));
    let mut heir =
        project.command("run a.exp --set epochs=2").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(heir.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("waiting for another run")));
    owner.kill().and_then(|()| owner.wait()).unwrap();
    assert!(lines.any(|line| line.contains("done in")) && heir.wait().unwrap().success());
}

#[test]
fn gc_says_what_it_would_remove_and_keeps_what_results_and_longer_trials_need() {
    let (project, flags) = (Project::with(SPEC), "--grid epochs=[3,1] --grid schedule=[constant,milestones([2],0.1)]");
    let rows = project.json(&format!("run a.exp {flags}"));
    let folder = format!(".exp/trials/{}", rows[0]["trial"].as_str().unwrap());
    for name in
        [format!("{folder}/weights-0.safetensors"), format!("{folder}/.tmpAb12cD"), format!("{folder}/notes.txt")]
    {
        project.write(&name, "x");
    }
    let before = checkpoints(&project);
    let would = project.json("gc --dry-run");
    assert_eq!((would.as_array().unwrap().len(), checkpoints(&project)), (4, before), "{would:#}");
    assert_eq!(project.exp("gc").succeeded().stderr.matches("removing ").count(), 4);
    assert!(project.json("gc") == json!([]) && project.path(&format!("{folder}/notes.txt")).exists());
    assert_eq!((planned(&project, flags)[1], planned(&project, "")[1]), (0, 1));
    project.exp("gc --all").succeeded();
    assert_eq!(planned(&project, "")[1], 4);
    project.exp("export e --to w.safetensors").succeeded();
}

#[test]
fn gc_keeps_what_an_unfinished_run_needs_and_leaves_other_folders_alone() {
    let (project, flags) = (Project::with(SPEC), "--grid epochs=[100000,1]");
    project.write("work/claims/2024", "");
    assert_eq!(project.json("gc --all --store work"), json!([]));

    let mut run = under_way(&mut project.command(&format!("run a.exp {flags}")));
    while !checkpoints(&project).iter().any(|path| path.to_str().unwrap().contains("-fork")) {
        std::thread::sleep(Duration::from_millis(5));
    }
    run.kill().and_then(|()| run.wait()).unwrap();
    let before = planned(&project, flags);
    project.exp("gc").exited(0, "the claim of a run that has died");
    assert_eq!((planned(&project, flags), planned(&project, "--set epochs=1")), (before, [1, 0]));
}

#[test]
fn an_interruption_does_not_cost_a_diverged_trial_its_cause() {
    let (project, run) = (Project::with(SPEC), "run a.exp --set optimizer=sgd(1e30) --format json");
    let mut child = project.command(run).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("not finite")));
    signal(&child, "INT");
    lines.for_each(drop);
    child.wait().unwrap();
    let row = project.exp(run).json()[0].take();
    assert!(row["status"] == "diverged" && row["cause"].is_string(), "{row}");
}
