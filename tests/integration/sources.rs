//! JSON Lines, workbooks, files of tokens and datasets of the Hub.

use std::fs;

use serde_json::json;

use crate::cases::noise;
use crate::pretrained::{COMMIT, listing};
use crate::server::{Reply, Server};
use crate::support::{Project, samples_named};

#[test]
fn json_lines_and_workbooks_as_programs_save_them_read_like_a_clean_table() {
    let project = Project::new();
    project.with_sample("table.csv", "t.csv");
    let clean = project.on("train = csv(\"t.csv\", \"y\"), val = none").learned("");
    let predicted = crate::support::column(&project.json("predict e t.csv"), "/probabilities");
    for sample in samples_named("table-") {
        project.with_sample(&sample, &sample);
        let ours = crate::support::column(&project.json(&format!("predict a.exp {sample}")), "/probabilities");
        assert_eq!(ours, predicted, "{sample}");
        let source = if sample.contains(".json") { "jsonl" } else { "excel" };
        assert_eq!(
            project.on(&format!("train = {source}(\"{sample}\", \"y\"), val = none")).learned(""),
            clean,
            "{sample}"
        );
    }
}

#[test]
fn a_broken_line_and_a_missing_sheet_are_named() {
    let project = Project::new();
    project.write("t.jsonl", "{\"x\": 1, \"y\": \"a\"}\n{\"x\": 2, \"y\": \"b\"}\n{\"x\": 3, \"y\n");
    project.on("train = jsonl(\"t.jsonl\", \"y\"), val = none").refuses("line 3");
    project.with_sample("table-titled.xlsx", "t.xlsx");
    project.on("train = excel(\"t.xlsx\", \"y\", sheet = \"date\"), val = none").refuses("data");
}

#[test]
fn tokens_train_as_the_text_that_they_are_from() {
    let project = Project::with_fixtures();
    let known: serde_json::Value = serde_json::from_slice(&fs::read(project.path("tokens.json")).unwrap()).unwrap();
    let ids = Vec::from_iter(known["ids"].as_array().unwrap().iter().map(|id| id.as_u64().unwrap() as u16));
    project.write("t.txt", known["text"].as_str().unwrap());
    project.write("t.bin", bytemuck::cast_slice(&ids));
    let learned = |source: &str| {
        project.learning(&format!("train = {source}, val = none"), "embedding(4) -> dense(classes)").learned("")
    };
    let text = learned("text(\"t.txt\", 5, \"tokenizer.json\")");
    assert_eq!(learned("tokens(\"t.bin\", 5, 24)"), text);
    assert_ne!(learned("tokens(\"t.bin\", 5, 24, random_offsets = true)"), text);
    project
        .learning("train = tokens(\"t.bin\", 5, 20), val = none", "embedding(4) -> dense(classes)")
        .refuses("has the id 21 at index 5");
}

#[test]
fn random_offsets_never_reach_a_held_out_token() {
    let project = Project::new();
    let learned = |held_out: u16| {
        let ids = Vec::from_iter((0..201).map(|at| if at > 150 { held_out } else { (noise(at, 0) * 8.0) as u16 }));
        project.write("t.bin", bytemuck::cast_slice(&ids));
        let fields = "train = tokens(\"t.bin\", 10, 10, random_offsets = true), val = 0.25, duplicates = independent";
        project.learning(fields, "embedding(4) -> dense(classes)").learned("")
    };
    assert_eq!(learned(8), learned(9));
}

#[test]
fn a_split_of_the_hub_is_downloaded_once() {
    let mut project = Project::with_fixtures();
    let local = project.on("train = parquet(\"table.parquet\", \"y\"), val = none").learned("");
    let part = fs::read(project.path("table.parquet")).unwrap();
    let files =
        ["README.md", "one/train-00000-of-00001.parquet", "one/test-00000-of-00001.parquet", "two/train/0000.parquet"];
    let hub = Server::new(move |request, _| {
        if request.contains(" /api/datasets/lab/disks/revision/main ") {
            let siblings = files.map(|name| json!({ "rfilename": name }));
            Reply::ok(json!({ "sha": COMMIT, "siblings": siblings }).to_string().as_bytes())
        } else if request.contains(&format!(" /datasets/lab/disks/resolve/{COMMIT}/one/train-00000-of-00001.parquet "))
        {
            listing(Reply::ok(&part), &part)
        } else {
            Reply::new("404 Not Found", b"")
        }
    });
    project.variables.push(("HF_ENDPOINT".into(), hub.address.clone()));
    let from = |arguments: &str| format!("train = hub_dataset(\"lab/disks\", {arguments}), val = none");
    let config = project.on(&from("\"train\", \"y\"")).refuses("it has one, two").offers("config");
    project.on(&from(&format!("\"dev\", \"y\", {config}"))).refuses("it has test, train");
    project.on(&from("\"train\", \"y\", config = \"two\"")).refuses("but lacks it");
    assert_eq!(project.on(&from(&format!("\"train\", \"y\", {config}"))).learned(""), local);
    project.variables.push(("HF_HUB_OFFLINE".into(), "1".into()));
    assert_eq!(project.learned(""), local);
}

#[test]
fn a_merged_cell_stands_for_each_of_its_rows() {
    let project = Project::with_table("site,plot,y\na,1.5,p\na,2.5,q\na,3.5,p\nb,1.5,q\nb,2.5,q\n");
    let clean = project.on("train = csv(\"t.csv\", \"y\"), val = none").learned("");
    project.with_sample("merged.xlsx", "t.xlsx");
    assert_eq!(project.on("train = excel(\"t.xlsx\", \"y\"), val = none").learned(""), clean);
}

#[test]
fn images_in_parquet_are_trained_on_and_predicted_as_their_files_are() {
    let project = Project::new();
    project.with_sample("images.parquet", "t.parquet");
    project.with_sample("mask-255.png", "a.png");
    assert_eq!(project.on("train = parquet(\"t.parquet\", \"label\"), val = none").classes(), ["faint", "bright"]);
    project.exp("run a.exp").succeeded();
    let all = project.json("predict e t.parquet a.png");
    assert_eq!((&all[1]["input"], &all[1]["probabilities"]), (&json!("t.parquet:2"), &all[2]["probabilities"]));
    assert_ne!(all[0]["probabilities"], all[1]["probabilities"]);
}

fn letters(places: std::ops::Range<usize>) -> String {
    places.map(|at| char::from(b'a' + (noise(at, 0) * 26.0) as u8)).collect()
}

#[test]
fn text_that_was_trained_on_is_found_however_it_is_cut() {
    let project = Project::new();
    project.write("all.txt", letters(0..6000));
    for (context, shift) in [(8, 3), (32, 7), (64, 50)] {
        project.write("part.txt", letters(1000 + shift..3000));
        project.write("mixed.txt", letters(1000 + shift..3000) + &letters(10_000..13_000));
        let dataset =
            |name: &str| format!("dataset {name} {{ train = text(\"{name}.txt\", {context}), val = none }}\n");
        let experiment = "experiment e { data = all, model = embedding(2) -> dense(classes), epochs = 1 }";
        project.write("a.exp", ["all", "part", "mixed"].map(dataset).concat() + experiment);
        project.exp("run a.exp").succeeded();
        project.exp("eval e a.exp part").exited(1, "none is left");
        let left_out = project.json("eval e a.exp mixed")[0]["left_out"].as_u64().unwrap() as usize * context;
        // Up to the last mark, the last window of the copy may hide.
        assert!((1800..2100).contains(&left_out), "{left_out} tokens at {context}");
    }
}

#[test]
fn a_text_file_that_repeats_another_is_read_once() {
    let project = Project::new();
    project.write("books/a.txt", letters(0..500));
    project.write("books/b.txt", letters(500..1000));
    let clean = project.learning("train = text(\"books/*.txt\", 10)", "embedding(2) -> dense(classes)").learned("");
    project.write("books/z.txt", letters(0..500));
    assert_eq!(project.learned(""), clean);
    assert_ne!(project.learned("--set data.duplicates=independent"), clean);
}
