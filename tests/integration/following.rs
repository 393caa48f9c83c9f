//! Following a study: intervals, tags and commits, two runs side by side, `--watch`, and the words of plots.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::cases::{coin_table, table};
use crate::server::{Server, free_port};
use crate::support::{Project, SMALL, column, eventually, files, output};

const VARIED: &str = "dataset figures { train = shapes(count = 200, size = 8), val = 0.25, test = 0.25 }
experiment e {
  data = figures, model = flatten -> dense(classes), optimizer = sgd(0.1), batch = 16, epochs = 2, select = lowest(val_loss)
  grid { seed = range(3) }
  vary {
    wild { optimizer = sgd(3) }
    clipped { clip = 2 }
  }
}
";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn a_variant_has_the_interval_of_its_paired_differences() {
    let project = Project::with(VARIED);
    let rows = project.json("run a.exp");
    let wild = Vec::from_iter(rows.as_array().unwrap().iter().filter(|row| row["axes"]["variant"] == "wild"));
    let differences = Vec::from_iter(wild.iter().map(|row| number(&row["vs_base"]["val_loss"])));
    let mean = differences.iter().sum::<f64>() / 3.0;
    let error = (differences.iter().map(|own| (own - mean).powi(2)).sum::<f64>() / 2.0 / 3.0).sqrt();
    // This is `scipy.stats.t.ppf(0.975, 2)`.
    for (end, side) in [-4.302_652_73, 4.302_652_73].into_iter().enumerate() {
        assert!((number(&wild[0]["vs_base_95"]["val_loss"][end]) - (mean + side * error)).abs() < 1e-6);
    }
    let sorted = project.exp("results a.exp --sort vs_base").succeeded().stdout;
    assert!(sorted.contains("vs_base_95") && sorted.find(" wild") > sorted.find(" clipped"), "{sorted}");
    assert!(sorted.contains("over 50 samples, the test_accuracy of"), "{sorted}");
}

#[test]
fn the_table_says_when_the_best_is_not_clearly_so() {
    let project = Project::with(VARIED);
    let is_close = |rates: &str| {
        let flags = format!("--where variant==\"base\" --set seed=range(6) --grid optimizer.lr={rates}");
        project.exp(&format!("run a.exp {flags}")).succeeded().stdout.contains("cannot be told from the next")
    };
    assert!(!is_close("[0.1,30]"));
    assert!(is_close("[0.1,0.10000000001]"));
}

#[test]
fn samples_of_groups_get_no_sampling_error() {
    let project = Project::with_table(coin_table(0..60));
    assert!(project.on("train = csv(\"t.csv\", \"y\")").json("run a.exp")[0]["intervals"]["val_accuracy"].is_array());
    project.write("t.csv", table("a,who,y", 0..60, |row| format!("{row}.5,p{},{}", row / 3, row % 2)));
    assert_eq!(
        project.on("train = csv(\"t.csv\", \"y\"), group = \"who\"").json("run a.exp")[0]["intervals"],
        json!({})
    );
}

#[test]
fn two_runs_are_compared_by_their_tags() {
    let project = Project::with(VARIED);
    let before = project.json("run a.exp --tag before");
    project.write("a.exp", VARIED.replace("batch = 16", "batch = 8"));
    let after = project.json("run a.exp --tag after");
    assert_eq!(column(&project.json("results --where tag==\"before\""), "/trial"), column(&before, "/trial"));
    assert_eq!(column(&project.json("results a.exp"), "/tag"), ["after"; 9]);
    assert!(after[0]["date"].as_str().unwrap().ends_with('Z') && after[0]["commit"].is_null());

    let compared = project.json("diff --runs before after")[0].take();
    let mean = |rows: &Value| [0, 3, 6].map(|row| number(&rows[row]["metrics"]["val_loss"])).iter().sum::<f64>() / 3.0;
    let base = &compared["settings"][0];
    assert!(base["axes"] == json!({ "variant": "base" }) && base["pairs"] == 3, "{compared}");
    assert!((number(&base["change"]) - (mean(&after) - mean(&before))).abs() < 1e-9);
    assert_eq!(column(&compared["spec"], "/line"), ["batch = 16", "batch = 8"]);
    project.exp("diff --runs befor after").exited(1, "did you mean `before`?");
}

#[test]
#[ignore = "needs git"]
fn a_run_has_the_commit_of_its_spec() {
    let project = Project::with(SMALL).with_programs();
    let git = |words: &str| {
        let all = format!("git -c user.name=test -c user.email=test@example.org {words}");
        output(&mut project.program(all.split(' '))).succeeded().stdout
    };
    for words in ["init -q", "add a.exp", "commit -qm first"] {
        git(words);
    }
    let commit = git("rev-parse HEAD");
    assert_eq!(project.json("run a.exp")[0]["commit"], commit[..12]);
    project.write("a.exp", SMALL.replace("epochs = 2", "epochs = 1"));
    assert_eq!(project.json("run a.exp")[0]["commit"], format!("{}-dirty", &commit[..12]));
    project.exp(&format!("diff --runs {} {}-dirty", commit.trim(), &commit[..12])).succeeded();
}

#[test]
#[cfg(unix)]
fn a_watched_table_and_page_follow_a_run() {
    let project = Project::with(SMALL);
    let watch = |words: &str| project.command(words).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut table, mut page) = (watch("results --watch"), watch("report --watch"));
    let id = project.json("run a.exp")[1]["trial"].take();
    let id = id.as_str().unwrap();
    assert!(BufReader::new(table.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap().contains(id)));
    let html = || fs::read_to_string(project.path("report.html")).unwrap_or_default();
    assert!(eventually(|| Some(html()).filter(|html| html.contains(id))).contains("refresh"));
    for child in [&mut table, &mut page] {
        output(&mut project.program(["/bin/sh", "-c", &format!("kill -INT {}", child.id())])).succeeded();
        assert!(child.wait().unwrap().success());
    }
    assert!(!html().contains("refresh"));
}

#[test]
fn an_exported_spec_moves_with_its_data() {
    let project = Project::with_table(coin_table(0..40));
    let id = project.on("train = csv(\"t.csv\", \"y\")").json("run a.exp")[0]["trial"].take();
    project.write("kept/note", "");
    project.exp("export e --to kept/x.exp").succeeded();
    let moved = Project::with_table(coin_table(0..40));
    moved.write("other/x.exp", fs::read(project.path("kept/x.exp")).unwrap());
    drop(project);
    assert_eq!(moved.json("run other/x.exp")[0]["trial"], id);
}

#[test]
fn plots_take_titles_and_labels_and_list_no_hidden_curve() {
    let project = Project::with(SMALL);
    project.exp("run a.exp --grid epochs=[1,3]").succeeded();
    let words = "--label lr=rate --label val_loss=<loss> --title curve-val_loss=A&B";
    project.exp(&format!("report --plots plots {words}")).succeeded();
    let plot = fs::read_to_string(project.path("plots/small-curve-val_loss.svg")).unwrap();
    for text in [">A&#38;B<", ">&#60;loss&#62;<", ">rate = 0.01, epochs = 3<"] {
        assert!(plot.contains(text), "{text}");
    }
    assert!(!plot.contains("epochs = 1") && project.path("plots/small-importance.svg").exists());
    for _ in 0..2 {
        project.exp(&format!("report --plots plots --pdf {words}")).succeeded();
    }
    assert_eq!(files(project.path("plots"), "pdf").len(), files(project.path("plots"), "svg").len());
    assert!(fs::read(project.path("plots/small-curve-val_loss.pdf")).unwrap().starts_with(b"%PDF"));
    // No font has this noncharacter.
    project.exp("report --plots plots --pdf --label lr=\u{fdd0}").exited(1, "no font of this machine has");
    project.exp("report --label val_los=x").exited(1, "did you mean `val_loss`?");
    project.exp("report --title curve=x").exited(1, "no plot is called `curve`");
}

/// `tests/peer/trackers.py` has real ones.
#[test]
fn a_tracker_that_is_down_stops_nothing_and_its_credentials_are_written_nowhere() {
    let mut project = Project::with(SMALL);
    project.variables.push(("MLFLOW_TRACKING_TOKEN".into(), "s3cret".into()));
    let refusing = Server::always("401 Unauthorized", b"");
    let with_a_password = format!("http://me:s3cret@127.0.0.1:{}", free_port());
    for (flags, saying) in [
        (format!("--mlflow {}", refusing.address), "set MLFLOW_TRACKING_TOKEN"),
        (format!("--mlflow {with_a_password}"), "MLflow at http://127.0.0.1"),
        ("--wandb lab".into(), "cannot be started"),
    ] {
        let run =
            project.exp(&format!("run a.exp --fresh --events events.jsonl {flags} --format json")).exited(0, saying);
        assert!(column(&run.json(), "/status") == ["done"; 2] && !run.stderr.contains("s3cret"));
        project.exp(&format!("results {flags}")).exited(1, saying);
    }
    assert!(refusing.requests().iter().all(|request| request.contains("Bearer s3cret")));
    let written = ["json", "jsonl"].into_iter().flat_map(|ending| files(project.path(""), ending));
    assert!(written.map(|file| fs::read_to_string(file).unwrap()).all(|text| !text.contains("s3cret")));
}
