//! `weights(…)` and `hub(…)`, on small files and a hub on this machine. `tests/peer/pretrained.py` has the real ones.

use std::fs;

use serde_json::Value;
use sha2::Digest;

use crate::server::{Reply, Server, header};
use crate::support::{Project, column, files};

const SPEC: &str = "dataset figures { train = shapes(count = 60, size = 8), val = 0.2 }
dataset pairs { train = noise([1, 8, 8], classes = 2, count = 40), val = 0.2 }
model net(width = 4, fixed = false) {
  let body = conv(width, 3) -> batch_norm -> relu -> flatten
  (if fixed then frozen(body) else body) as backbone
  dense(classes) as head
}
experiment first { data = figures, model = net, batch = 8, epochs = 2 }
experiment e { data = figures, model = net, batch = 8, epochs = 0 }
";
const FROM_FILE: &str = "a.exp e --set start_from=weights(\"w.safetensors\")";
const FROM_HUB: &str = "a.exp e --set start_from=hub(\"lab/net\")";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// With `w.safetensors`, and the result that it is of.
fn exported() -> (Project, Value) {
    let project = Project::with(SPEC);
    let row = project.json("run a.exp first")[0].take();
    project.exp("export first --to w.safetensors").succeeded();
    (project, row)
}

fn tensor(project: &Project, trial: &str, name: &str) -> Vec<u8> {
    project.exp(&format!("export {trial} --to t.safetensors")).succeeded();
    let bytes = fs::read(project.path("t.safetensors")).unwrap();
    safetensors::SafeTensors::deserialize(&bytes).unwrap().tensor(name).unwrap().data().into()
}

#[test]
fn our_own_export_is_loaded_whole_and_counts_by_its_contents() {
    let (project, first) = exported();
    let row = project.json(&format!("run {FROM_FILE}"))[0].take();
    assert_eq!(
        (&row["weights_hash"], &row["metrics"]["val_loss"]),
        (&first["weights_hash"], &first["metrics"]["val_loss"])
    );
    fs::copy(project.path("w.safetensors"), project.path("copy")).unwrap();
    assert_eq!(project.json("run a.exp e --set start_from=weights(\"copy\")")[0]["cached"], true);

    project.exp("run a.exp first --set seed=1").succeeded();
    project.exp("export first --to w.safetensors --force").succeeded();
    let other = project.json(&format!("run {FROM_FILE}"))[0].take();
    assert!(other["cached"] == false && other["weights_hash"] != row["weights_hash"]);
}

#[test]
fn a_head_of_another_width_starts_anew_and_any_other_mismatch_is_an_error() {
    let (project, _) = exported();
    project.exp(&format!("run {FROM_FILE} --set data=pairs")).exited(0, "starts anew with `head.weight`, `head.bias`");
    assert_eq!(tensor(&project, "e", "backbone.0.weight"), tensor(&project, "first", "backbone.0.weight"));
    let check = "check a.exp --set start_from=weights(\"w.safetensors\") --set model=net(5)";
    let refusal = project.exp(check).exited(1, "`backbone.0.weight` is [4, 1, 3, 3] there, and [5, 1, 3, 3] here");
    assert!(refusal.stderr.contains("`backbone.1.running_var`"));
}

#[test]
fn a_column_that_the_first_weights_lack_starts_anew() {
    let project = Project::new();
    let rows = String::from_iter((0..20).map(|row| format!("{row}.5,{},{}\n", row * row, row % 2)));
    project.write("t.csv", format!("a,b,kind\n{rows}"));
    project.on("train = csv(\"t.csv\", label = \"kind\")").exp("run a.exp").succeeded();
    project.exp("export e --to w.safetensors").succeeded();
    assert!(!project.exp(&format!("run {FROM_FILE}")).succeeded().stderr.contains("first weights"));
    project.write("t.csv", format!("c,b,kind\n{rows}"));
    project.exp(&format!("run {FROM_FILE}")).exited(0, "starts anew with 1 input, which its first weights lack");
}

#[test]
fn a_file_that_holds_no_weights_is_refused_with_the_cause() {
    let (project, _) = exported();
    let whole = fs::read(project.path("w.safetensors")).unwrap();
    let not_finite = [&whole[..whole.len() - 4], &f32::NAN.to_le_bytes()].concat();
    for (bytes, status, cause) in [
        (&b""[..], 1, "too short"),
        (b"PK\x03\x04 an archive", 1, "it is PyTorch's"),
        (b"version https://git-lfs.github.com/spec/v1", 1, "git lfs pull"),
        (&whole[..40], 1, "cut short within its header"),
        (&whole[..whole.len() - 1], 1, "but its header calls for"),
        (&not_finite, 3, "that is not finite"),
    ] {
        project.write("w.safetensors", bytes);
        project.exp(&format!("run {FROM_FILE}")).exited(status, cause);
    }
}

#[test]
fn a_frozen_backbone_stays_as_it_is_and_has_no_backward_pass() {
    let (project, _) = exported();
    project.exp(&format!("run {FROM_FILE} --set epochs=1 --set model=net(fixed=true)")).succeeded();
    for (name, stays) in [("backbone.0.weight", true), ("backbone.1.running_mean", true), ("head.weight", false)] {
        assert_eq!(tensor(&project, "e", name) == tensor(&project, "first", name), stays, "{name}");
    }
    let goes_backward = |model: &str| {
        let profile = project.json(&format!("bench a.exp first --profile --set model={model}"))[0]["profile"].take();
        let is_of_the_backbone = |part: &&Value| part["path"].as_str().unwrap().starts_with("backbone");
        profile.as_array().unwrap().iter().filter(is_of_the_backbone).any(|part| part["pass"] != "forward")
    };
    assert!(goes_backward("net") && !goes_backward("net(fixed=true)"));
}

/// As the hub answers for the weights, under the tag of the `claimed` bytes.
pub fn listing(reply: Reply, claimed: &[u8]) -> Reply {
    let tag = String::from_iter(sha2::Sha256::digest(claimed).iter().map(|byte| format!("{byte:02x}")));
    reply.with("X-Repo-Commit", COMMIT).with("X-Linked-ETag", &format!("\"{tag}\""))
}

/// Serves `lab/net` as the hub does.
fn serve(project: &mut Project, claimed: &[u8], weights: Vec<u8>) -> Server {
    let claimed = claimed.to_vec();
    let hub = Server::new(move |request, _| match request.contains(" /lab/net/resolve/main/model.safetensors ") {
        true => listing(Reply::ok(&weights), &claimed),
        false => Reply::new("404 Not Found", b""),
    });
    project.variables.push(("HF_ENDPOINT".into(), format!("{}/", hub.address)));
    hub
}

#[test]
fn the_token_follows_a_renamed_model_and_does_not_go_to_the_host_of_its_file() {
    let (mut project, first) = exported();
    let weights = fs::read(project.path("w.safetensors")).unwrap();
    let storage = Server::always("200 OK", &weights);
    let file = format!("{}/file", storage.address);
    let hub = Server::new(move |request, _| match request.split(' ').nth(1).unwrap() {
        _ if header(request, "authorization") != Some("Bearer word") => Reply::new("401 Unauthorized", b""),
        "/lab/renamed/resolve/main/model.safetensors" => {
            listing(Reply::new("302 Found", b""), &weights).with("Location", &file)
        }
        path if path.starts_with("/lab/net/") => {
            Reply::new("307 Temporary Redirect", b"").with("Location", &path.replace("/net/", "/renamed/"))
        }
        _ => Reply::new("404 Not Found", b""),
    });
    project.variables.extend([("HF_ENDPOINT".into(), hub.address), ("HF_TOKEN_PATH".into(), "key".into())]);
    project.exp(&format!("run {FROM_HUB}")).exited(1, "wants a token");
    project.write("key", "word\n");
    assert_eq!(project.json(&format!("run {FROM_HUB}"))[0]["weights_hash"], first["weights_hash"]);
    assert_eq!(Vec::from_iter(storage.requests().iter().map(|request| header(request, "authorization"))), [None]);
}

#[test]
fn a_model_of_the_hub_is_fetched_once_into_the_hubs_own_cache() {
    let (mut project, first) = exported();
    let weights = fs::read(project.path("w.safetensors")).unwrap();
    let hub = serve(&mut project, &weights, weights.clone());
    project
        .variables
        .extend([("HF_HOME", "hf"), ("HF_TOKEN", "word")].map(|(name, value)| (name.into(), value.into())));
    let offline = |project: &Project| {
        crate::support::output(project.command(&format!("run {FROM_HUB} --fresh")).env("HF_HUB_OFFLINE", "1"))
    };
    offline(&project).exited(1, "HF_HUB_OFFLINE is set");
    project
        .exp("check a.exp --set start_from=hub(\"lab/net\")")
        .exited(0, "checked once `exp run` has downloaded them");
    assert!(hub.requests().is_empty());

    assert_eq!(column(&project.json(&format!("run {FROM_HUB}")), "/weights_hash"), [first["weights_hash"].clone()]);
    let kept = format!("hf/hub/models--lab--net/snapshots/{COMMIT}/model.safetensors");
    assert_eq!(fs::read(project.path(&kept)).unwrap(), weights);
    assert!(hub.requests().iter().all(|request| request.contains("Bearer word")));
    offline(&project).succeeded();
    project.exp(&format!("run {FROM_HUB} --fresh")).succeeded();
    assert!(hub.requests().is_empty());
    project.exp("run a.exp e --set start_from=hub(\"lab/other\")").exited(1, "the hub has no model.safetensors for it");
}

#[test]
fn a_download_that_is_not_what_the_hub_has_listed_is_not_kept() {
    let (mut project, _) = exported();
    let weights = fs::read(project.path("w.safetensors")).unwrap();
    serve(&mut project, b"other bytes", weights);
    project.exp(&format!("run {FROM_HUB}")).exited(1, "cannot download lab/net");
    assert!(files(project.path(".cache"), "safetensors").is_empty());
}
