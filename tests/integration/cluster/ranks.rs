//! One training over MPI.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::images::png;
use crate::support::{EXP, Output, Project, ROOT, column, eventually, files, npy, output};
use crate::workers::{BUSY, PLAIN_SERVER, SPEC, agree, are_close, learned};

const LAUNCHERS: [&str; 2] = ["mpirun.openmpi --oversubscribe", "mpirun.mpich"];
const TWO: &str = "--set place=data_parallel(cpu,1,nodes=2)";

fn under(launcher: &str, spec: &str) -> Project {
    let mut project = Project::with(spec).with_programs();
    project.launcher = launcher.split_whitespace().map(String::from).collect();
    project
}

/// With Intel's `mpirun` first on the path. `INTEL_MPI` is where `pip install impi-rt` has put it.
fn with_intels(mut project: Project) -> Project {
    let root = std::env::var("INTEL_MPI").expect("INTEL_MPI names the folder with `bin/mpirun`");
    project.variables.extend([
        ("PATH".into(), format!("{root}/bin:{}", std::env::var("PATH").unwrap())),
        ("LD_LIBRARY_PATH".into(), format!("{root}/lib")),
        ("I_MPI_FABRICS".into(), "shm".into()),
    ]);
    project
}

#[test]
#[ignore = "needs MPI"]
fn two_and_four_ranks_agree_with_one_device_under_both_mpis() {
    let places = [
        "cpu,1,nodes=2",
        "cpu,1,nodes=4",
        "cpu,2,nodes=3",
        "model_parallel(cpu,2),1,nodes=2",
        "cpu,2,nodes=3,shard=true",
    ];
    let alone = Project::with(SPEC);
    let hashes = LAUNCHERS.map(|launcher| {
        let project = under(&format!("{launcher} -n 4"), SPEC);
        // The last fills several buckets.
        for more in ["", BUSY, "--set model=plain --set accumulate=3", "--set model=plain(1500)"] {
            let grid = places.map(|place| format!("data_parallel({place})")).join(",");
            project.json(&format!("run a.exp --grid place=[{grid}] --set exclusive=false {more}"));
            // They are stored, so this needs no ranks.
            let store = project.path(".exp").display().to_string();
            for place in places {
                let flags = format!("--set place=data_parallel({place}) {more}");
                let mut reader = Project::with(SPEC);
                reader.variables.push(("EXP_STORE".into(), store.clone()));
                are_close(learned(&reader, &flags), learned(&alone, more), &flags);
            }
        }
        project.learned("--set place=data_parallel(cpu,1,nodes=4)")
    });
    assert_eq!(hashes[0], hashes[1]);
}

#[test]
#[ignore = "needs MPI"]
fn tensor_code_on_several_ranks_agrees_with_one_device_and_says_where_it_diverges() {
    let spec = crate::tensor_code::SPEC;
    let project = under("", spec);
    for place in ["data_parallel(cpu,1,nodes=3)", "data_parallel(model_parallel(cpu,2),1,nodes=2)"] {
        agree(&project, &format!("--set place={place}"), "");
    }
    let diverging = under("", &spec.replace("sqrt(updates)", "(7 - updates)"));
    assert!(diverging.json(&format!("run a.exp {TWO}"))[0]["cause"].as_str().unwrap().contains("in update 7"));
}

#[test]
#[ignore = "needs MPI"]
fn a_server_trains_over_both_mpis() {
    let still =
        "--set optimizer=sgd(0) --set model=flatten->dense(classes) --set augment=none --set batch=4 --set epochs=3";
    let expected = Project::with(SPEC).json(&format!("run a.exp {still}"))[0]["metrics"].take();
    for launcher in LAUNCHERS {
        let project = under(&format!("{launcher} -n 4"), SPEC);
        agree(&project, &format!("--set place=parameter_server(cpu,1,nodes=2,max_staleness=0) {BUSY}"), BUSY);
        // With a rate of zero, a loss shows any sample that is missed or repeated.
        let places = [PLAIN_SERVER, "dispatch=false", "courier=true"]
            .map(|options| format!("parameter_server(cpu,1,nodes=4,{options})"));
        for row in project.json(&format!("run a.exp {still} --grid place=[{}]", places.join(","))).as_array().unwrap() {
            for key in ["train_loss", "val_loss", "test_loss"] {
                assert!(
                    (row["metrics"][key].as_f64().unwrap() - expected[key].as_f64().unwrap()).abs() < 1e-6,
                    "{row}"
                );
            }
        }
        let flags =
            "--set place=parameter_server(cpu,2,nodes=2) --set optimizer=sgd(0.05) --set batch=4 --set epochs=20";
        let history = project.json(&format!("run a.exp {flags} --set augment=none"))[0].take();
        assert!(
            history["metrics"]["train_loss"].as_f64().unwrap() < 1.4 && history["staleness"]["max"] != 0,
            "{history}"
        );
    }
}

#[test]
#[ignore = "needs MPI and network namespaces"]
fn ranks_in_separate_network_namespaces_agree_with_one_device() {
    let mut project = Project::with(SPEC).with_programs();
    project.launcher = vec![format!("{ROOT}/tests/cluster/two-hosts"), "1000".into()];
    let wide = "--set model=plain(1500)";
    agree(&project, &format!("{TWO} {wide}"), wide);
    agree(&project, "--set place=parameter_server(cpu,1,nodes=2,max_staleness=0)", "");
}

#[test]
#[ignore = "needs MPI and Slurm"]
fn any_launcher_or_none_gives_the_same_weights_and_one_table() {
    let expected = under("", SPEC).learned(TWO);
    for launcher in ["srun --mpi=pmix -N 2", "srun --mpi=pmi2 -N 2"] {
        assert_eq!(under(launcher, SPEC).learned(TWO), expected, "{launcher}");
    }
    let mut project = under("", SPEC);
    project.variables.push(("EXP_LAUNCHER".into(), "mpirun.mpich".into()));
    let run = project.exp(&format!("run a.exp {TWO} --format json")).exited(0, "starting 2 ranks with mpirun.mpich");
    assert_eq!((&run.json()[0]["weights_hash"], run.stderr.matches("data figures").count()), (&expected.into(), 1));
    assert!(run.json()[0]["device"].as_str().unwrap().starts_with("2 nodes, each with"));
    for command in ["bench", "run --smoke"] {
        let places = "[data_parallel(cpu,1,nodes=2),parameter_server(cpu,1,nodes=3)]";
        assert_eq!(project.json(&format!("{command} a.exp --grid place={places}")).as_array().unwrap().len(), 2);
    }

    // What is stored needs no ranks, and neither does a metric that it lacks.
    project.variables.push(("EXP_LAUNCHER".into(), "false".into()));
    assert!(project.json(&format!("run a.exp {TWO} --set metrics=[f1]"))[0]["metrics"]["test_f1"].is_number());
    under("mpirun.mpich -n 1", SPEC).exp(&format!("run a.exp {TWO}")).exited(1, "the launcher has started 1 rank");
    under("mpirun.mpich -n 2", SPEC).exp("run a.exp").exited(0, "stay idle");
}

#[test]
#[ignore = "needs MPI"]
fn a_search_and_what_starts_from_it_run_on_several_nodes() {
    let spec = "dataset d { train = shapes(count = 90, size = 8), val = 0.3 }
        experiment first {
          data = d, model = flatten -> dense(classes), optimizer = sgd(lr), batch = 16, epochs = 2, select = lowest(val_loss)
          search = tpe(trials = 6, round = 3), grid { lr = log_uniform(0.001, 0.1) }
        }
        experiment second {
          data = other, model = flatten -> dense(classes), optimizer = sgd(0.01), batch = 16, epochs = 1
          start_from = best(first)
        }
        dataset other { train = shapes(count = 50, size = 8, seed = 1), val = 0.3 }";
    let losses = |flags| column(&under("", spec).json(&format!("run a.exp {flags}")), "/metrics/val_loss");
    let (found, expected) = (losses(TWO), losses(""));
    assert_eq!(found.len(), 7);
    assert!(
        found.iter().zip(expected).all(|(own, theirs)| (own.as_f64().unwrap() - theirs.as_f64().unwrap()).abs() < 1e-4)
    );
}

#[test]
#[ignore = "needs MPI"]
fn ranks_that_disagree_refuse_to_start() {
    let project = Project::new().with_programs();
    for (folder, first) in [("near", 0.0), ("far", 1.0)] {
        project.write(&format!("{folder}/x.npy"), npy(&[8, 2], [first; 16]));
        project.write(&format!("{folder}/y.npy"), npy(&[8], [0.0, 1.0].repeat(4)));
    }
    for folder in ["near", "far", "empty"] {
        let experiment =
            "experiment e { data = d, model = dense(1), batch = 4, place = data_parallel(cpu, 1, nodes = 2) }";
        project.write(
            &format!("{folder}/a.exp"),
            format!("dataset d {{ train = npy(\"x.npy\", \"y.npy\"), task = regress }}\n{experiment}"),
        );
    }
    assert!(Command::new("cp").arg(EXP).arg(project.path("other")).status().unwrap().success());
    assert!(project.program(["sh", "-c", "echo >> other"]).status().unwrap().success());
    let mut cases = vec![
        (format!("{EXP} run near/a.exp --set seed=1"), "finds other trials in the spec"),
        (format!("{EXP} run far/a.exp"), "finds other samples in the dataset `d`"),
        (format!("{EXP} run empty/a.exp"), "x.npy"),
        ("./other run near/a.exp".into(), "runs another build"),
    ];
    let is_portable = project.json("devices")[0]["description"].to_string().contains("portable");
    cases.extend(
        (!is_portable).then(|| (format!("env EXP_ISA=portable {EXP} run near/a.exp"), "computes with portable")),
    );
    for (second, saying) in cases {
        let words = format!("mpirun.mpich -n 1 {EXP} run near/a.exp : -n 1 {second}");
        let refused = output(&mut project.program(words.split_whitespace())).exited(1, saying);
        assert!(
            refused.stderr.matches("error[").count() == 1
                && refused.stderr.contains("rank 1")
                && !project.path(".exp").exists()
        );
    }
}

/// The process that runs `exp` as this `rank` in the project's folder.
fn process_of(project: &Project, rank: usize) -> String {
    find_process(project, rank).unwrap()
}

fn find_process(project: &Project, rank: usize) -> Option<String> {
    let marks = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"].map(|name| format!("{name}={rank}"));
    let is_it = |folder: &std::path::PathBuf| {
        let variables = String::from_utf8_lossy(&fs::read(folder.join("environ")).unwrap_or_default()).into_owned();
        fs::read_link(folder.join("cwd")).is_ok_and(|own| own == project.path(""))
            && fs::read_link(folder.join("exe")).is_ok_and(|own| own.ends_with("exp"))
            && variables.split('\0').any(|variable| marks.iter().any(|mark| mark == variable))
    };
    let folder = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).find(is_it)?;
    Some(folder.file_name().unwrap().to_str().unwrap().into())
}

/// Runs until an epoch has ended, lets `disturb` act, and returns how it ended and how long that took.
fn disturbed(project: &Project, flags: &str, disturb: impl FnOnce(&Child)) -> (Output, Duration) {
    let mut command = project.command(&format!("run a.exp {flags} --format json"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut errors = BufReader::new(child.stderr.take().unwrap());
    assert!(errors.by_ref().lines().any(|line| line.unwrap().contains("  epoch 2/")));
    disturb(&child);
    let (started, mut stderr) = (Instant::now(), String::new());
    errors.read_to_string(&mut stderr).unwrap();
    let ended = child.wait_with_output().unwrap();
    (
        Output { status: ended.status.code(), stdout: String::from_utf8(ended.stdout).unwrap(), stderr },
        started.elapsed(),
    )
}

fn signal(name: &str, process: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success());
}

#[test]
#[ignore = "needs MPI and Slurm"]
fn a_lost_rank_ends_the_run_and_the_same_command_reaches_the_same_weights() {
    let flags = &format!("{TWO} --set epochs=150 --checkpoint-every 3steps");
    let expected = under("", SPEC).learned(flags);
    // A launcher does not notice a rank that stands still, as one does whose machine or link is down.
    let cases = [
        ("", 1, "KILL", "ranks have ended before their work was done"),
        ("", 0, "KILL", "ranks have ended before their work was done"),
        ("mpirun.openmpi -n 2", 1, "KILL", "signal 9"),
        ("mpirun.mpich -n 2", 1, "KILL", "BAD TERMINATION"),
        ("mpirun.mpich -n 2", 1, "STOP", "has not answered for 15 s"),
        ("srun --mpi=pmi2 -N 2", 1, "KILL", "Killed"),
    ];
    for (launcher, rank, name, saying) in cases {
        let project = under(launcher, SPEC);
        let (ended, took) = disturbed(&project, flags, |_| signal(name, &process_of(&project, rank)));
        let said = ended.stdout + &ended.stderr;
        assert!(
            ended.status != Some(0) && said.contains(saying) && took < Duration::from_secs(30),
            "{launcher}: {took:?} {said}"
        );
        let again = project.exp(&format!("run a.exp {flags} --format json")).exited(0, ", from ");
        assert_eq!(again.json()[0]["weights_hash"], expected, "{launcher}");
    }
}

#[test]
#[ignore = "needs MPI"]
fn sharded_ranks_go_on_from_their_parts_after_a_kill() {
    let flags = "--set place=data_parallel(cpu,2,nodes=2,shard=true) --set epochs=40 --checkpoint-every 3steps";
    let project = under("mpirun.mpich -n 2", SPEC);
    disturbed(&project, flags, |_| signal("KILL", &process_of(&project, 1)));
    assert!(files(project.path(".exp"), "part").len() >= 4);
    let again = project.exp(&format!("run a.exp {flags} --format json")).exited(0, ", from ");
    assert_eq!(again.json()[0]["weights_hash"], project.learned(flags));
}

#[test]
#[ignore = "needs MPI"]
fn a_signal_to_the_command_or_to_any_rank_saves_the_training() {
    for launcher in ["mpirun.openmpi", "mpirun.mpich", "mpirun"] {
        let (project, flags) = (under("", SPEC), &format!("{TWO} --set epochs=100000"));
        let mut project = if launcher == "mpirun" { with_intels(project) } else { project };
        project.variables.push(("EXP_LAUNCHER".into(), launcher.into()));
        let (ended, _) = disturbed(&project, flags, |child| signal("INT", &child.id().to_string()));
        assert_eq!(ended.exited(130, "the same command carries on").json()[0]["status"], "interrupted");
        let mut command = project.command(&format!("run a.exp {flags}"));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.find(|line| line.starts_with("[1/1]")).unwrap().contains(", from "));
        signal("TERM", &process_of(&project, 1));
        lines.for_each(drop);
        assert_eq!(child.wait().unwrap().code(), Some(143));
    }
}

#[test]
#[ignore = "needs MPI"]
fn intels_mpi_gives_the_same_weights_and_its_ranks_end_with_the_command() {
    let project = with_intels(under("", SPEC));
    assert_eq!(project.learned(TWO), under("mpirun.mpich -n 2", SPEC).learned(TWO));
    disturbed(&project, &format!("{TWO} --set epochs=100000"), |child| signal("KILL", &child.id().to_string()));
    eventually(|| [0, 1].iter().all(|&rank| find_process(&project, rank).is_none()).then_some(()));
}

#[test]
#[ignore = "needs MPI and Slurm"]
fn an_error_is_printed_once() {
    let others = LAUNCHERS.into_iter().chain(["srun --mpi=none --overcommit"]);
    let projects = others.map(|launcher| under(&format!("{launcher} -n 3"), SPEC));
    for mut project in projects.chain([with_intels(under("mpirun -n 3", SPEC))]) {
        let count = |project: &Project, flags: &str, saying: &str| {
            let refused = project.exp(&format!("run a.exp {flags}"));
            assert_eq!(refused.stderr.matches(saying).count(), 1, "{:?}: {}", project.launcher, refused.stderr);
            assert_ne!(refused.status, Some(0));
        };
        count(&project, "--frehs", "unexpected argument");
        count(&project, "--frehs", "unexpected argument");
        count(&project, "--set batch=absent", "error[");
        project.variables.push(("EXP_MPI_LIBRARY".into(), "libabsent.so".into()));
        count(&project, TWO, "cannot use MPI");
    }
}

/// Each epoch has one batch in a fixed order, so each image is in the share of one rank for good.
#[test]
#[ignore = "needs MPI"]
fn a_rank_reads_only_its_share_and_its_error_ends_that_trial_alone() {
    let project = under(
        "",
        "dataset d { train = images(\"photos\"), cache = none }
         dataset small { train = noise([4], classes = 2, count = 8) }
         experiment e { data = d, model = flatten -> dense(classes), batch = 8, shuffle = false, epochs = 100000 }
         experiment next { data = small, model = dense(classes), batch = 8 }",
    );
    (0..8).for_each(|index| project.write(&format!("photos/{}/{index}.png", index / 4), png(index, [8, 8])));
    let (ended, _) = disturbed(&project, TWO, |_| fs::remove_file(project.path("photos/1/6.png")).unwrap());
    let rows = ended.exited(3, "6.png").json();
    assert!(rows[0]["cause"].to_string().contains("that was rank 1 on"), "{rows}");
    assert_eq!(column(&rows, "/status"), ["failed", "done"].map(Value::from));
}

#[test]
fn ranks_without_a_library_say_what_to_install_or_run_on_their_own() {
    let mut project = Project::with(SPEC);
    let variables = [("PMI_RANK", "0"), ("PMI_SIZE", "2"), ("EXP_MPI_LIBRARY", "libabsent.so")];
    project.variables.extend(variables.map(|(name, value)| (name.into(), value.into())));
    project.exp(&format!("run a.exp {TWO}")).exited(1, "libabsent.so").exited(1, "install Open MPI or MPICH");
    project.exp("run a.exp").succeeded();
}
