//! A trial's exported spec is that trial, wherever it is put.

use std::fs;

use crate::support::{Project, output};

/// Runs `flags` on `a.exp`, and each trial's export from another folder, with none of its other specs or variables.
#[track_caller]
fn each_is_reproduced(project: &Project, flags: &str) -> Vec<String> {
    let rows =
        output(project.command(&format!("run a.exp {flags} --format json")).env("WIDTH", "5")).succeeded().json();
    let (elsewhere, mut specs) = (Project::new(), Vec::new());
    for row in rows.as_array().unwrap() {
        project.exp(&format!("export {} --to x.exp", row["trial"].as_str().unwrap())).succeeded();
        let spec = specs.push_mut(fs::read_to_string(project.path("x.exp")).unwrap());
        let again =
            output(elsewhere.command("run --format json --deny-warnings --threads 2").arg(project.path("x.exp")));
        assert_eq!(again.status, Some(0), "{spec}{}", again.stderr);
        let again = again.json().as_array().unwrap().last().unwrap().clone();
        for key in ["trial", "status", "weights_hash", "metrics", "data_hash", "isa", "version"] {
            let may_differ = row["staleness"]["max"].as_u64() > Some(0) && ["weights_hash", "metrics"].contains(&key);
            assert!((may_differ || again[key] == row[key]) && !row[key].is_null(), "{key} of\n{spec}");
        }
    }
    specs
}

const SPEC: &str = r#"use std.models.mlp
use "lib/parts.exp".{block as stage, table}

let scale = 1
let unused_here = 3
let dropout = 0.1
let table = table(val = 0.25)
model block(width) { dense(width * scale) -> tanh }
model net(width, act = relu) {
  let wide = width + env("WIDTH", 2)
  stage(wide) -> act as backbone
  for (size, p) in [(3, 0.0)] { block(size) -> dropout(p + dropout) }
  dense(classes)
}

experiment other { data = table, model = net(unused_here), epochs = 1 }
experiment e {
  let rate = if variant == "plain" then 0.1 else lr
  data = table
  model = net(width, act)
  optimizer = sgd(rate, momentum = 0.5)
  batch = 4
  epochs = 1
  grid {
    (act, lr, _name) = [(tanh, 0.01, "a"), (leaky_relu(0.3), 0.02, "b")]
    width = range(3, 9)
    where width == 4
  }
  vary {
    wide { scale = 2 }
    plain { model = mlp }
  }
}
"#;

const PARTS: &str = r#"use std.models.mlp
let scale = 2
let folder = "../"
model tanh { sigmoid }
model block(width) { dense(width * scale) -> tanh -> dropout }
dataset table {
  let name = "it's \"a\" $table"
  train = csv(folder + name + ".csv", label = "y")
}
"#;

fn with_parts(spec: &str) -> Project {
    let project = Project::with(spec);
    project.write("lib/parts.exp", PARTS);
    let rows = (0..40).map(|row| format!("{},{},{}\n", f64::from(row).sin(), f64::from(row).cos(), row * row % 7 % 2));
    project.write("it's \"a\" $table.csv", format!("a,b,y\n{}", String::from_iter(rows)));
    project
}

#[test]
fn imports_paths_variables_axes_and_variants_are_resolved() {
    let specs = each_is_reproduced(&with_parts(SPEC), "e --where variant!=\"plain\"or(lr<0.02)");
    assert_eq!(specs.len(), 5);
    assert!(
        specs.iter().all(|spec| !spec.contains("unused_here") && !spec.contains("env(") && !spec.contains("parts.exp"))
    );
}

#[test]
fn flags_are_applied() {
    let project = with_parts(SPEC);
    for flags in [
        "--set optimizer.lr=0.3 --set data.limit=12 --set schedule.warmup=1steps --set table.split_seed=4",
        "--grid optimizer.momentum=[0.1,0.2] --grid dropout=[0.2,0.3] --set steps=3",
        "--set act=silu --grid optimizer=[adam,sgd(rate)] --set optimizer.weight_decay=0.1 --set model.width=2",
        "--set model.act.slope=0.7 --set act=leaky_relu --set place=cuda --device reference",
        "--grid place=[cpu(threads=1),cpu(threads=2)] --set loss.smoothing=0.1",
    ] {
        each_is_reproduced(&project, &format!("e --where variant==\"base\"and(lr<0.02) {flags}"));
    }
}

#[test]
fn so_are_decisions() {
    let project = Project::with(
        "use std.models.mlp
         dataset d { train = shapes(count = 60, size = 8), val = 0.2 }
         experiment a {
           data = d, model = mlp, optimizer = sgd(lr), epochs = 4, schedule = cosine
           search = tpe(4), stop = asha(1, 2), grid { lr = log_uniform(0.001, 1), batch = int_uniform(8, 20) }
         }
         experiment b { data = d, model = mlp, start_from = best(a), stop = patience(1), epochs = 3 }",
    );
    let specs = each_is_reproduced(&project, "");
    assert!(specs.iter().any(|spec| spec.contains("stop = after(1)")) && specs[4].contains("experiment a {"));
}

#[test]
fn each_example_is_reproduced() {
    for path in crate::support::files("examples", "exp") {
        each_is_reproduced(&Project::with(&fs::read_to_string(path).unwrap()), "--set data.limit=24 --set batch=8");
    }
}

#[test]
fn it_replaces_an_earlier_export_but_no_other_spec() {
    let project = Project::with(crate::support::SMALL);
    project.exp("run a.exp").succeeded();
    project.exp("export small --to a.exp").exited(1, "a.exp exists, and is no export");
    assert_eq!(fs::read_to_string(project.path("a.exp")).unwrap(), crate::support::SMALL);
}

#[test]
fn a_place_whose_devices_were_replaced_keeps_its_layout() {
    let places = "[data_parallel(cuda,2),model_parallel(cuda(memory=1GiB,fusion=false),2,micro_batches=2),\
                  parameter_server(cuda,1,max_staleness=0)]";
    let project = Project::with(crate::support::SMALL);
    assert_eq!(each_is_reproduced(&project, &format!("--set lr=0.1 --device cpu --grid place={places}")).len(), 3);
}

/// `tests/peer/pytorch_files.py` runs such files.
#[test]
fn a_pytorch_file_replaces_only_its_own_weights() {
    let project = Project::with(crate::support::SMALL);
    let ids = crate::support::column(&project.json("run a.exp"), "/trial");
    let export = |trial: usize| project.exp(&format!("export {} --to net.py", ids[trial].as_str().unwrap()));
    export(0).succeeded();
    export(1).succeeded();
    let code = fs::read_to_string(project.path("net.py")).unwrap();
    assert!(code.contains("nn.Linear(64, 8)") && code.contains("\"lr\": 0.1,"), "{code}");
    project.write("net.safetensors", "mine");
    export(0).exited(1, "net.safetensors");
    assert_eq!(fs::read_to_string(project.path("net.py")).unwrap(), code);
}
