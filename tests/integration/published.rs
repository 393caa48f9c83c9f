//! `pretrained(…)` and `adapters`, on tiny models. `tests/peer/published.py` compares their numbers with transformers.

use std::collections::BTreeMap;
use std::fs;

use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde_json::{Value, json};

use crate::cases::{coin, noise, table};
use crate::pretrained::listing;
use crate::server::{Reply, Server};
use crate::support::{Project, files};
use crate::workers::agree;

type Tensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

const SPEC: &str = "let base = \"llama\"
dataset prose { train = text(\"t.txt\", 12, base), val = 0.2 }
dataset notes { train = csv(\"t.csv\", \"y\", text = \"note\", tokenizer = base, context = 24), val = 0.2 }
experiment e { data = prose, model = pretrained(base), optimizer = sgd(0.1), batch = 4, epochs = 1 }
";
const LORA: &str = "--set adapters=lora(2)";
/// It makes `e` a classifier of padded texts.
pub const OF_NOTES: &str = "--set data=notes --set model=pretrained(base,head=false)->mean_tokens->dense(classes)";

fn config() -> Value {
    json!({
        "model_type": "mistral", "vocab_size": 24, "hidden_size": 16, "intermediate_size": 20, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "sliding_window": 5, "tie_word_embeddings": true,
    })
}

fn weights(seed: usize) -> Tensors {
    let of_a_block: [(&str, &[usize]); 9] = [
        ("input_layernorm", &[16]),
        ("post_attention_layernorm", &[16]),
        ("self_attn.q_proj", &[16, 16]),
        ("self_attn.k_proj", &[8, 16]),
        ("self_attn.v_proj", &[8, 16]),
        ("self_attn.o_proj", &[16, 16]),
        ("mlp.gate_proj", &[20, 16]),
        ("mlp.up_proj", &[20, 16]),
        ("mlp.down_proj", &[16, 20]),
    ];
    let blocks = (0..2).flat_map(|at| of_a_block.map(|(name, dims)| (format!("layers.{at}.{name}"), dims)));
    let all = blocks.chain([("embed_tokens".into(), &[24, 16][..]), ("norm".into(), &[16])]);
    let tensor = |(number, (name, dims)): (usize, (String, &[usize]))| {
        let value = |at| noise(at, 100 * seed + number) as f32 - if dims.len() == 1 { -0.5 } else { 0.5 };
        (format!("model.{name}.weight"), (dims.to_vec(), (0..dims.iter().product()).map(value).collect()))
    };
    all.enumerate().map(tensor).collect()
}

fn file_of(tensors: &Tensors) -> Vec<u8> {
    let view = |(dims, values): &'_ (Vec<usize>, Vec<f32>)| (dims.clone(), bytemuck::cast_slice(values).to_vec());
    let owned = Vec::from_iter(tensors.iter().map(|(name, tensor)| (name, view(tensor))));
    let views =
        owned.iter().map(|(name, (dims, bytes))| (name, TensorView::new(Dtype::F32, dims.clone(), bytes).unwrap()));
    safetensors::serialize(views, None).unwrap()
}

fn tensors_in(path: impl AsRef<std::path::Path>) -> Tensors {
    let bytes = fs::read(path).unwrap();
    let all = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
    all.map(|(name, own)| (name, (own.shape().into(), bytemuck::pod_collect_to_vec(own.data())))).collect()
}

/// With the folder `llama`, whose attention has grouped queries and a window.
pub fn project() -> Project {
    let (project, words) = (Project::with_fixtures(), ["the", "cat", "sat", "on", "mat", "and", "dog"]);
    let text = |row, len| Vec::from_iter((0..len).map(|at| words[(7.0 * noise(row, at)) as usize])).join(" ");
    project.write("t.txt", text(0, 120));
    project.write("t.csv", table("note,y", 0..30, |row| format!("{},{}", text(row, 2 + row % 5), coin(row))));
    project.write("llama/tokenizer.json", fs::read(project.path("tokenizer.json")).unwrap());
    project.write("llama/config.json", config().to_string());
    project.write("llama/model.safetensors", file_of(&weights(0)));
    project.write("a.exp", SPEC);
    project
}

#[test]
fn it_starts_from_its_files_however_they_were_saved() {
    let project = project();
    project.exp("run a.exp --set epochs=0").succeeded();
    project.exp("export e --to copy/").succeeded();
    assert_eq!(tensors_in(project.path("copy/model.safetensors")), weights(0));
    let note = project.exp("export e --to w.safetensors").succeeded().stderr;
    let note = &note[note.find("note[exp::output").unwrap()..];
    insta::with_settings!({ snapshot_path => "../diagnostics/commands", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!("frozen_weights_left_out", note.replace(project.path("").to_str().unwrap(), "~/"));
    });
    let expected = project.learned("");

    // Two shards, with the prefixes of wrappers, and with the head in place of the embedding that it is tied to.
    let rename = |name: String| format!("module._orig_mod.{}", name.replace("model.embed_tokens", "lm_head"));
    let mut first = Tensors::from_iter(weights(0).into_iter().map(|(name, tensor)| (rename(name), tensor)));
    let second = first.split_off("module._orig_mod.model.layers.1");
    fs::remove_file(project.path("llama/model.safetensors")).unwrap();
    let mut index = json!({});
    for (file, shard) in [("model-1.safetensors", first), ("model-2.safetensors", second)] {
        shard.keys().for_each(|name| index["weight_map"][name] = file.into());
        project.write(&format!("llama/{file}"), file_of(&shard));
    }
    project.write("llama/model.safetensors.index.json", format!("\u{feff}{index:#}").replace('\n', "\r\n"));
    assert_eq!(project.learned(""), expected);
    fs::remove_file(project.path("llama/model-2.safetensors")).unwrap();
    project.refuses("has no model-2.safetensors");
}

#[test]
fn what_does_not_fit_together_is_refused() {
    let with = |key: &str, value: Value| {
        let (project, mut config) = (project(), config());
        config[key] = value;
        project.write("llama/config.json", config.to_string());
        project
    };
    with("intermediate_size", 21.into()).refuses("not those that its config.json describes");
    with("num_hidden_layers", 1.into()).refuses("layers.1");
    let unknown = with("logit_cap", 30.into());
    let mend = unknown.refuses("`logit_cap`").offers("ignore");
    unknown.write("a.exp", SPEC.replace("pretrained(base)", &format!("pretrained(base, {mend})")));
    unknown.exp("run a.exp").succeeded();

    let project = project();
    project.exp("run a.exp --set adapters=lora(layers=[\"q_prj\"])").exited(1, "`q_proj`");
    project.write("a.exp", SPEC.replace("12, base)", "12)"));
    project.refuses("knows only the ids of its own tokenizer");
    let other = fs::read_to_string(project.path("tokenizer.json")).unwrap();
    project.write("other.json", other.replace("\"c\":4,\"d\":5", "\"c\":5,\"d\":4"));
    project.write("a.exp", SPEC.replace("12, base)", "12, \"other.json\")"));
    project.refuses("this tokenizer gives other ids");
}

#[test]
fn a_check_downloads_no_weights() {
    let mut project = project();
    let folder = project.path("llama");
    let hub = Server::new(move |request, _| {
        match fs::read(folder.join(request.split(' ').nth(1).unwrap().rsplit('/').next().unwrap())) {
            Ok(file) => listing(Reply::ok(&file), &file),
            Err(_) => Reply::new("404 Not Found", b""),
        }
    });
    let expected = project.learned("");
    project.variables.push(("HF_ENDPOINT".into(), hub.address.clone()));
    project.write("a.exp", SPEC.replace("\"llama\"", "hub(\"lab/llama\")"));
    project.exp("check a.exp --set place=cuda(memory=10KB)").exited(1, "exp::place::memory");
    let asked = hub.requests().concat();
    assert!(asked.contains("config.json") && !asked.contains("safetensors"), "{asked}");
    assert_eq!(project.learned(""), expected);
}

#[test]
fn the_store_keeps_only_the_adapters_and_notices_another_base() {
    let project = project();
    let first = project.json(&format!("run a.exp {LORA}"))[0].take();
    let stored = files(project.path(".exp"), "safetensors");
    assert!(stored.len() == 2 && stored.iter().flat_map(tensors_in).all(|(name, _)| name.contains(".lora_")));
    let predict = "predict e the --tokens 3";
    project.exp(predict).succeeded();

    project.write("llama/model.safetensors", file_of(&weights(1)));
    project.exp(predict).exited(1, "have changed since the training");
    let second = project.json(&format!("run a.exp {LORA}"))[0].take();
    assert!(second["cached"] == false && second["metrics"] != first["metrics"]);
}

#[test]
fn adapters_start_at_nothing_and_merge_into_what_they_compute() {
    let project = project();
    let loss = |flags: &str| project.json(&format!("run a.exp {flags}"))[0]["metrics"]["val_loss"].as_f64().unwrap();
    let before = loss("--set epochs=0");
    assert!((loss(&format!("--set epochs=0 {LORA}")) - before).abs() < 1e-6);
    let after = loss(LORA);
    assert!(after < before - 0.01, "{after} and {before}");

    project.exp("export e --to adapter/").succeeded();
    let adapter = tensors_in(project.path("adapter/adapter_model.safetensors"));
    assert_eq!(adapter.len(), 2 * 7 * 2);
    assert_eq!(adapter["base_model.model.model.layers.1.self_attn.k_proj.lora_B.weight"].0, [8, 2]);
    project.exp("export e --to adapter/ --merge --force").exited(1, "would be loaded together");
    let tokenizer = fs::read(project.path("llama/tokenizer.json")).unwrap();
    project.write("llama/tokenizer.json", [&tokenizer[..], b" "].concat());
    project.exp("export e --to merged/ --merge").succeeded();
    assert_eq!(fs::read(project.path("merged/tokenizer.json")).unwrap(), tokenizer);
    project.exp("export e --to llama/ --merge --force").exited(1, "has started from");
    assert!((loss("--set epochs=0 --set model=pretrained(\"merged\")") - after).abs() < 1e-5);
    project.exp("run a.exp --set model=pretrained(\"adapter\")").exited(1, "has an adapter, and no model");
}

#[test]
fn adapters_fit_the_built_in_attention_and_leave_all_else_but_the_head() {
    let project = Project::with(
        "dataset d { train = noise([6], classes = 5, count = 20, tokens = true) }
         model net { embedding(8) -> (attention(2, causal = true) as mix) -> (dense(classes) as head) }
         experiment first { data = d, model = net, optimizer = sgd(0.1), epochs = 1, batch = 4 }
         experiment e extends first { start_from = best(first), adapters = lora(2), seed = 1 }",
    );
    project.exp("run a.exp").succeeded();
    let [before, after] = ["first", "e"].map(|name| {
        project.exp(&format!("export {name} --to {name}.safetensors")).succeeded();
        tensors_in(project.path(&format!("{name}.safetensors")))
    });
    assert!(before.iter().all(|(name, tensor)| (after[name] != *tensor) == name.starts_with("head.")));
    for name in ["mix.in_proj.lora_B.weight", "mix.out_proj.lora_B.weight"] {
        assert!(after[name].1.iter().any(|&value| value != 0.0), "{name}");
    }
}

/// `reference` computes the padding, keeps attention's scores, and shares no weights.
#[test]
fn every_place_learns_the_same() {
    let project = project();
    for more in ["", LORA, OF_NOTES, &format!("{OF_NOTES} --set adapters=lora(2,dropout=0.2)")] {
        for place in ["reference", "data_parallel(cpu,3,shard=true)", "model_parallel(cpu,2)"] {
            agree(&project, &format!("--set place={place} {more}"), more);
        }
    }
}

/// `reference` keeps no keys and values. The longer text outgrows the context.
#[test]
fn kept_keys_and_values_give_the_same_text() {
    let project = project();
    project.exp(&format!("run a.exp {LORA}")).succeeded();
    for tokens in [6, 30] {
        let text =
            |device| project.json(&format!("predict e the --tokens {tokens} --device {device}"))[0]["text"].take();
        assert_eq!(text("cpu"), text("reference"));
    }
}

#[test]
fn a_text_ends_where_the_model_says() {
    let project = project();
    project.write("llama/generation_config.json", json!({ "eos_token_id": Vec::from_iter(0..24) }).to_string());
    project.exp("run a.exp --set epochs=0").succeeded();
    assert_eq!(project.json("predict e the")[0]["text"], "");
    project.exp(&format!("predict e {} --text", "dog".repeat(9))).exited(0, "the model sees only the last 12");
}

#[test]
fn a_published_model_under_another_name_is_not_started_afresh() {
    let (project, second) =
        (project(), "experiment more extends e { start_from = best(e), model = pretrained(base) as body }");
    project.write("a.exp", format!("{SPEC}{second}").replace("pretrained(base), o", "pretrained(base) as first, o"));
    let mend = project.refuses("has another name in `e`").offers("pretrained");
    assert_eq!(mend, "pretrained(…) as first");
}

/// The model sees only the last token, which is `[SEP]` however long the text is.
#[test]
fn a_truncated_text_keeps_its_closing_token() {
    let (project, special) = (project(), |token: &str, id: u32| json!([token, id]));
    let mut tokenizer: Value = serde_json::from_slice(&fs::read(project.path("tokenizer.json")).unwrap()).unwrap();
    tokenizer["post_processor"] = json!({ "type": "BertProcessing", "cls": special(",", 1), "sep": special(".", 2) });
    project.write("tokenizer.json", tokenizer.to_string());
    let data =
        "train = csv(\"t.csv\", \"y\", text = \"note\", tokenizer = \"tokenizer.json\", context = 5), val = none";
    project.learning(&format!("{data}, duplicates = independent"), "embedding(4) -> last_token -> dense(classes)");
    project.exp("run a.exp").succeeded();
    let [short, long] =
        ["a", "dogdogdog"].map(|text| project.json(&format!("predict e {text}"))[0]["probabilities"].take());
    assert_eq!(short, long);
}
