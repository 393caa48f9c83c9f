//! What saves memory changes nothing that is learned: recomputation, sharding, a loss in chunks, and tables on the disk.

use std::fs;

use crate::cases::{coin, measures, table};
use crate::support::{Project, files};
use crate::workers::{BUSY, SPEC, agree};

pub const SHARDED: &str = "--set place=data_parallel(cpu,3,shard=true)";

const DEEP: &str = "use std.models.{gpt, resnet}
dataset words { train = noise([64], classes = 11, count = 40, tokens = true), val = 0.2 }
dataset figures { train = shapes(count = 40, size = 32), val = 0.2 }
model convolutions { repeat(8, conv(8, 3, pad = 1) -> batch_norm -> relu -> dropout(0.1)) -> global_avg_pool -> dense(classes) }
experiment e { data = words, model = gpt(16, 6, 2, dropout = 0.1), optimizer = adamw, batch = 16, epochs = 2 }
";

#[test]
fn recomputing_changes_no_bit() {
    let project = Project::with(DEEP);
    for flags in
        ["", "--set data=figures --set model=convolutions", "--set precision=bf16 --set accumulate=2 --set clip=0.1"]
    {
        let needed = |more: &str| {
            let checked = project.json(&format!("check a.exp {flags} {more}"));
            checked["trials"][0]["memory_bytes"]["cpu"].as_u64().unwrap_or_else(|| panic!("{checked}"))
        };
        let (usual, expected) = (needed(""), project.learned(flags));
        for limit in [usual * 7 / 10, usual / 2] {
            let tight = format!("--set place=cpu(memory={limit}B)");
            assert!(needed(&tight) <= limit);
            let cost = project.json(&format!("plan a.exp {flags} {tight} --fresh")).to_string();
            assert!(cost.contains("\"recomputed\":0."), "{cost}");
            assert_eq!(project.learned(&format!("{flags} {tight}")), expected, "{flags} {tight}");
        }
    }
}

#[test]
fn the_memory_error_names_a_remedy_that_does() {
    let project = Project::with(
        "dataset d { train = noise([2000], classes = 2, count = 64) }
         experiment e { data = d, model = repeat(12, dense(2000) -> tanh) -> dense(classes), optimizer = adam, batch = 8 }",
    );
    let check = |more: &str| project.exp(&format!("check a.exp --set place=data_parallel(cuda(memory=400MB),4{more})"));
    let remedy = check("").exited(1, "exp::place::memory").offers("shard").replace(' ', "");
    check(&format!(",{remedy}")).succeeded();
}

#[test]
fn sharded_workers_agree_with_one_device() {
    let project = Project::with(SPEC);
    for workers in ["cpu,2", "cpu,5", "model_parallel(cpu,2),3"] {
        for more in ["", BUSY, "--set model=plain --set accumulate=3 --set optimizer=rmsprop(1e-3,eps=1e-3)"] {
            agree(&project, &format!("--set place=data_parallel({workers},shard=true) {more}"), more);
        }
    }
    project.write("a.exp", format!("use std.optimizers.lion\n{SPEC}"));
    project.exp(&format!("check a.exp {SHARDED} --set optimizer=lion")).exited(1, "needs a built-in optimizer");
}

#[test]
fn each_sharded_worker_writes_its_part_of_a_checkpoint() {
    let (project, flags) = (Project::with(SPEC), format!("run a.exp {SHARDED} --set model=plain(100) --format json"));
    let run = |epochs: usize| project.exp(&format!("{flags} --set epochs={epochs}")).succeeded();
    let expected = Project::with(SPEC).learned(&format!("{SHARDED} --set model=plain(100) --set epochs=3"));
    run(1);
    let (parts, size) = (files(project.path(".exp"), "part"), |path| fs::metadata(path).unwrap().len());
    let own = files(project.path(".exp/checkpoints"), "safetensors");
    assert!(parts.len() == 3 && parts.iter().all(|part| size(part) > 20 * size(&own[0])));
    assert_eq!(run(3).exited(0, "from the end of epoch 1").json()[0]["weights_hash"], expected);

    files(project.path(".exp"), "part").iter().skip(1).step_by(3).for_each(|part| fs::remove_file(part).unwrap());
    project.exp("gc").succeeded();
    assert!(!run(4).exited(0, "the part of worker 1 is missing").stderr.contains("from the end"));
    project.exp("gc --all").succeeded();
    assert_eq!(fs::read_dir(project.path(".exp/checkpoints")).unwrap().count(), 0);
}

/// There are more rows than one chunk has. `reference` computes all logits at once.
#[test]
fn a_wide_head_learns_the_same_in_chunks() {
    let project = Project::with(
        "dataset d { train = noise([70], classes = 4100, count = 20, tokens = true), val = 0.2 }
         model tied { (embedding(6) as words) -> tanh -> dense(classes, bias = false, tie = words) }
         experiment e { data = d, model = embedding(6) -> dense(classes), optimizer = sgd(1), batch = 9, epochs = 1 }",
    );
    for more in ["", "--set model=tied", "--set loss=cross_entropy(smoothing=0.1) --set accumulate=2"] {
        agree(&project, more, &format!("--set place=reference {more}"));
    }
    let loss = |flags: &str| project.json(&format!("run a.exp {flags}"))[0]["metrics"]["val_loss"].as_f64().unwrap();
    assert!((loss("--set precision=bf16") - loss("")).abs() < 0.01);
}

/// A limit on private memory stands in for a small machine. It does not count what is mapped from a file.
#[test]
#[cfg(target_os = "linux")]
fn a_table_that_does_not_fit_is_kept_on_the_disk() {
    use crate::support::{EXP, output};

    let row =
        |row| format!("{},{},{},{}", measures(row), measures(row + (1 << 20)), measures(row + (2 << 20)), coin(row));
    let project = Project::with_table(table("a,b,c,d,e,f,g,h,i,y", 0..600_000, row));
    project.on("train = csv(\"t.csv\", \"y\")");
    let flags = "--set batch=1000 --set epochs=1 --threads 1";
    let limited = |more: &str| {
        let script = format!("ulimit -d 80000 && exec \"$0\" run a.exp --fresh --format json {flags} {more}");
        output(&mut project.program(["/bin/sh", "-c", &script, EXP]))
    };
    limited("--set data.cache=memory").exited(1, "exp::place::memory");
    assert_eq!(limited("").succeeded().json()[0]["weights_hash"], project.learned(flags));
    assert_eq!(fs::read_dir(project.path(".cache/exp/pages")).unwrap().count(), 0);
}
