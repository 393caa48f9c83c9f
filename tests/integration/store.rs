//! The store: nothing is trained twice, and nothing damaged is trusted.

use std::fs;

use safetensors::SafeTensors;
use serde_json::{Value, json};

use crate::support::{Project, SMALL, column, files, output};

fn without_cached(mut rows: Value) -> Value {
    rows.as_array_mut().unwrap().iter_mut().for_each(|row| row["cached"] = Value::Null);
    rows
}

fn id(rows: &Value, row: usize) -> &str {
    rows[row]["trial"].as_str().unwrap()
}

#[test]
fn a_second_run_trains_nothing() {
    let project = Project::with(SMALL);
    let first = project.json("run a.exp");
    let second = project.exp("run a.exp --format json --threads 1").exited(0, "2 stored, 0 to train");
    assert!(!second.stderr.contains("epoch"));
    assert_eq!(
        (column(&first, "/cached"), column(&second.json(), "/cached")),
        (vec![json!(false); 2], vec![json!(true); 2])
    );
    // A row's `date` is the second in which its run last started.
    let mut redated = first.clone();
    for (row, later) in redated.as_array_mut().unwrap().iter_mut().zip(column(&second.json(), "/date")) {
        assert!(row["date"].as_str().unwrap() <= later.as_str().unwrap());
        row["date"] = later;
    }
    assert_eq!(without_cached(redated), without_cached(second.json()));
    assert!(project.json("results") == second.json() && project.json("results a.exp") == second.json());
}

#[test]
fn a_trial_is_known_by_its_meaning() {
    let project = Project::with(SMALL);
    let first = project.json("run a.exp");
    project.write(
        "moved/b.exp",
        "experiment renamed { grid { rate = [0.1, 0.5, 1 / 100] }, optimizer = sgd(rate, momentum = 0), place = cpu
           model = flatten -> hidden -> dense(6), data = drawn(test = 0.2), batch = 4 * 4, epochs = 2.0 }  # the same
         model hidden { dense(out = 8), tanh }
         dataset drawn { val = 0.2, train = shapes(120, 8) }",
    );
    let second = project.json("run moved/b.exp");
    assert_eq!(column(&second, "/cached"), [true, false, true]);
    assert_eq!([id(&second, 2), id(&second, 0)], [id(&first, 0), id(&first, 1)]);
}

#[test]
fn equal_trials_of_two_experiments_are_trained_once() {
    let project = Project::with(&format!("{SMALL}experiment more extends small {{ grid {{ lr = [0.1, 0.2] }} }}"));
    let plan = project.json("plan a.exp");
    assert_eq!((&plan["epochs_asked"], &plan["epochs_planned"]), (&json!(8), &json!(6)));
    let rows = project.exp("run a.exp --format json").exited(0, "4 trials: 0 stored, 3 to train").json();
    assert_eq!(column(&rows, "/experiment"), ["small", "small", "more", "more"]);
    assert_eq!(id(&rows, 1), id(&rows, 2));
}

#[test]
fn an_exclusive_trial_counts_only_for_its_threads() {
    let project = Project::with(SMALL);
    let cached =
        |threads| project.json(&format!("run a.exp --set exclusive=true --threads {threads}"))[0]["cached"].clone();
    assert_eq!([cached(1), cached(2), cached(1)], [false, false, true]);
}

#[test]
fn the_store_is_where_the_flag_or_the_variable_says() {
    let project = Project::with(SMALL);
    output(project.command("run a.exp").env("EXP_STORE", "by-variable")).succeeded();
    output(project.command("run a.exp --store by/flag").env("EXP_STORE", "unused")).succeeded();
    ["check", "plan", "show", "results"]
        .iter()
        .for_each(|command| _ = project.exp(&format!("{command} a.exp")).succeeded());
    let exists =
        ["by-variable/index.sqlite", "by/flag/store.json", "unused", ".exp"].map(|name| project.path(name).exists());
    assert_eq!(exists, [true, true, false, false]);
    project.exp("run a.exp --store a.exp").exited(1, "exp::store::unusable");
}

#[test]
fn a_deleted_or_damaged_index_is_rebuilt() {
    let project = Project::with(SMALL);
    project.exp("run a.exp").succeeded();
    let before = project.json("results");
    fs::remove_file(project.path(".exp/index.sqlite")).unwrap();
    assert_eq!(project.json("results"), before);
    project.write(".exp/index.sqlite", "not a database, but long enough to be taken for the start of one".repeat(9));
    assert_eq!(project.json("results"), before);
    assert!(fs::read(project.path(".exp/index.sqlite")).unwrap().starts_with(b"SQLite format 3"));
    fs::remove_dir_all(project.path(&format!(".exp/trials/{}", id(&before, 0)))).unwrap();
    assert_eq!(column(&project.json("results"), "/trial"), [id(&before, 1)]);
}

#[test]
fn a_damaged_trial_is_named_and_trained_again() {
    let project = Project::with(SMALL);
    let first = project.json("run a.exp");
    let result = format!(".exp/trials/{}/result.json", id(&first, 0));
    project
        .write(&result, fs::read_to_string(project.path(&result)).unwrap().replace("\"epochs\": 2", "\"epochs\": 3"));
    let weights = &files(project.path(&format!(".exp/trials/{}", id(&first, 1))), "safetensors")[0];
    let mut bytes = fs::read(weights).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(weights, &bytes).unwrap();
    project.exp(&format!("export {} --to w.safetensors", id(&first, 1))).exited(1, "checksum is wrong");
    fs::write(weights, &bytes[..100]).unwrap();

    let second =
        project.exp("run a.exp --format json").exited(0, "checksum is wrong").exited(0, "it has 100 bytes").json();
    assert_eq!(
        (column(&second, "/cached"), column(&second, "/weights_hash")),
        (vec![json!(false); 2], column(&first, "/weights_hash"))
    );
    assert_eq!(files(project.path(".exp/trials"), "safetensors").len(), 2);
}

#[test]
fn a_store_from_a_newer_release_is_refused_untouched() {
    let project = Project::with(SMALL);
    project.write(".exp/store.json", "{\"format\": 99}");
    for command in ["run a.exp", "plan a.exp", "results", "export small --to w.safetensors"] {
        project.exp(command).exited(1, "has format 99");
    }
    assert_eq!(fs::read_dir(project.path(".exp")).unwrap().count(), 1);
}

#[test]
fn a_trial_that_cannot_be_stored_fails_alone() {
    let project = Project::with(SMALL);
    let blocked = project.json("plan a.exp")["nodes"][1]["id"].as_str().unwrap().to_string();
    project.write(&format!(".exp/trials/{blocked}"), "a file where its folder would be");
    let rows = project.exp("run a.exp --format json").exited(3, "is not stored").json();
    assert_eq!(column(&rows, "/status"), ["failed", "done"]);
    assert_eq!(column(&project.json("results"), "/trial"), [id(&rows, 1)]);
}

#[test]
fn an_export_has_pytorchs_names_and_layouts() {
    let model = "conv(4, (3, 2)) -> batch_norm as backbone\npatches(1, 6) -> attention(2) -> mean_tokens\ndense(classes) as head";
    let project = Project::with(&SMALL.replace("flatten -> dense(width) -> tanh -> dense(classes)", model));
    project.exp("run a.exp").succeeded();
    project.exp("export small --to w.safetensors").succeeded();
    let bytes = fs::read(project.path("w.safetensors")).unwrap();
    let (tensors, (_, header)) =
        (SafeTensors::deserialize(&bytes).unwrap(), SafeTensors::read_metadata(&bytes).unwrap());
    let metadata = |key: &str| serde_json::from_str::<Value>(&header.metadata().as_ref().unwrap()[key]).unwrap();
    let describe = |name: &Value| {
        format!("{} {:?}", name.as_str().unwrap(), tensors.tensor(name.as_str().unwrap()).unwrap().shape())
    };
    assert_eq!(
        metadata("order").as_array().unwrap().iter().map(describe).collect::<Vec<_>>().join(", "),
        "backbone.0.weight [4, 1, 3, 2], backbone.0.bias [4], backbone.1.weight [4], backbone.1.bias [4], \
         1.weight [6, 4, 1, 1], 1.bias [6], 2.in_proj_weight [18, 6], 2.in_proj_bias [18], 2.out_proj.weight [6, 6], \
         2.out_proj.bias [6], head.weight [6, 6], head.bias [6]"
    );
    assert!(tensors.len() == 14 && tensors.tensor("backbone.1.running_var").is_ok());
    assert_eq!(metadata("input")["shape"], json!([1, 8, 8]));
}

#[test]
fn each_run_keeps_its_own_best_and_an_export_says_when_some_are_missing() {
    let project = Project::with(&SMALL.replace("[0.01, 0.1]", "[0.0001, 0.5]"));
    project.exp("run a.exp --set optimizer.momentum=1e30").succeeded();
    let rows = project.json("run a.exp");
    assert_eq!(column(&rows, "/best"), [false, true]);
    assert_eq!(column(&project.json("results"), "/best"), [false, true, false, false]);
    assert_eq!(project.json("export small --to w.safetensors")["axes"], rows[1]["axes"]);
    fs::remove_dir_all(project.path(&format!(".exp/trials/{}", id(&rows, 1)))).unwrap();
    project.exp("export small --to other.safetensors").exited(0, "only 1 of the 2 trials");
    // The store no longer has those weights, so the file is their last copy.
    project.exp("export small --to w.safetensors").exited(1, "--force");
}

#[test]
fn equal_weights_export_to_equal_files() {
    let project = Project::with(SMALL);
    let exported = || {
        project.exp("run a.exp --set lr=0.1 --fresh").succeeded();
        project.exp("export small --to w.safetensors").succeeded();
        fs::read(project.path("w.safetensors")).unwrap()
    };
    let first = exported();
    assert!((0..8).all(|_| exported() == first));
}

#[test]
fn a_trial_is_named_by_its_id_a_prefix_or_its_experiment() {
    let project = Project::with(SMALL);
    let rows = project.json("run a.exp");
    let exported = |name: &str| project.json(&format!("export {name} --to w.safetensors"))["trial"].clone();
    let best = usize::from(rows[1]["best"] == true);
    assert_eq!(
        [exported(id(&rows, 0)), exported(&id(&rows, 1)[..7]), exported("small")],
        [id(&rows, 0), id(&rows, 1), id(&rows, best)]
    );
    project.exp("export smal --to w.safetensors").exited(1, "did you mean `small`?");
    project.exp("export small --to absent/w.safetensors").exited(1, "cannot write absent/w.safetensors");

    let latest = project.json("run a.exp --set lr=0.3");
    assert_eq!(exported("small"), id(&latest, 0));
    project.exp("run a.exp --set data.val=none").succeeded();
    project.exp("export small --to w.safetensors").exited(1, "no `val` split");
    project.write("b.exp", SMALL);
    project.exp("run b.exp").succeeded();
    project
        .exp("export small --to w.safetensors")
        .exited(1, "several files")
        .exited(1, &format!("b.exp:small is {}", id(&rows, best)));
    assert_eq!([exported("b.exp"), exported("./b.exp:small")], [id(&rows, best), id(&rows, best)]);
    project.exp("export b.exp:large --to w.safetensors").exited(1, "no stored trial or experiment");

    project.write("b.exp", format!("{SMALL}\nexperiment other extends small {{ seed = 7 }}"));
    let others = project.json("run b.exp other");
    project.exp("export b.exp --to w.safetensors").exited(1, "several experiments of b.exp");
    assert!(column(&others, "/trial").contains(&exported("b.exp:other")));
}

#[test]
fn running_the_best_trials_exported_spec_leaves_its_name_to_it() {
    let project = Project::with(SMALL);
    project.exp("run a.exp").succeeded();
    let best = project.json("export small --to best.exp")["trial"].take();
    project.exp("run best.exp").succeeded();
    assert!(best.is_string() && project.json("export small --to w.safetensors")["trial"] == best);
}
