//! Sentences with a tag for each word, and dialogues with a loss on their answers.

use serde_json::json;

use crate::cases::{noise, table};
use crate::support::Project;
use crate::workers::{are_close, learned};

const SENTENCES: [&str; 4] = ["in/O New/B-LOC York/I-LOC", "#tag/O we/O", "Oslo/B-LOC", "we/O in/O Oslo/B-LOC now/O"];
const MODEL: &str = "embedding(6) -> dense(classes)";

fn conll(line: impl Fn(usize, &str, &str) -> String, between: &str) -> String {
    let sentence = |words: &str| {
        let pairs = words.split(' ').filter_map(|word| word.split_once('/'));
        String::from_iter(pairs.enumerate().map(|(at, (word, tag))| line(at, word, tag)))
    };
    SENTENCES.map(sentence).join(between)
}

#[test]
fn each_layout_reads_alike() {
    let project = Project::new();
    let learned = |source: &str, text: String| {
        project.write("t", text);
        project.learning(&format!("train = {source}, val = none"), MODEL).learned("")
    };
    let clean = learned("conll(\"t\")", conll(|_, word, tag| format!("{word} {tag}\n"), "\n"));
    for text in [
        conll(|_, word, tag| format!("{word}\t{tag}\r\n"), "\t\r\n\r\n"),
        format!("-DOCSTART- -X- O O\n\n{}", conll(|_, word, tag| format!("{word} NN I-NP {tag}\n"), "\n")),
        conll(|at, word, tag| format!("{}\t{word}\t_\t{tag}\t_\t_\t0\t_\t_\t_\n", at + 1), "\n# text = one more\n"),
    ] {
        assert_eq!(learned("conll(\"t\")", text.clone()), clean, "{text}");
    }
    let record = |sentence: &str| {
        let (words, tags): (Vec<_>, Vec<_>) = sentence.split(' ').filter_map(|word| word.split_once('/')).unzip();
        json!({ "words": words, "tags": tags }).to_string()
    };
    assert_eq!(learned("jsonl(\"t\", \"tags\", text = \"words\")", SENTENCES.map(record).join("\n")), clean);
    project.with_sample("tags.parquet", "t.parquet");
    assert_eq!(learned("parquet(\"t.parquet\", \"ner\", text = \"tokens\")", String::new()), clean);
    let numbered =
        SENTENCES.map(record).join("\n").replace("\"O\"", "0").replace("\"B-LOC\"", "1").replace("\"I-LOC\"", "2");
    let named = "jsonl(\"t\", \"tags\", text = \"words\", tag_names = [\"O\", \"B-LOC\", \"I-LOC\"])";
    assert_eq!(learned(named, numbered), clean);
    project.learning("train = jsonl(\"t\", \"tags\", text = \"words\"), val = none", MODEL).refuses("`tag_names");
    project
        .learning(&format!("train = {}, val = none", named.replace(", \"I-LOC\"", "")), MODEL)
        .refuses("has the tag");
    assert_eq!(project.json("predict e Oslo")[0]["tags"], json!(["B-LOC"]));

    project.learning("train = jsonl(\"t\", \"tags\", text = \"words\"), val = none", MODEL);
    project.write("t", "{\"words\": [\"a\", \"b\"], \"tags\": [\"O\"]}\n".to_string() + &record(SENTENCES[0]));
    project.refuses("line 1");
}

#[test]
fn a_huge_number_is_one_more_tag_and_a_negative_one_is_none() {
    let project = Project::new();
    project.write("t", "a 0\nb 888888888888888888888888\n");
    assert_eq!(project.learning("train = conll(\"t\"), val = none", MODEL).classes().len(), 2);
    project.write("t", "a -100\nb -100\n");
    project.refuses("have no class");
}

#[test]
fn a_row_s_tags_read_alike_however_they_are_listed() {
    let project = Project::new();
    let on = |label: &str, cells: [&str; 2]| {
        project.write("t.csv", format!("x,y\n0.5,\"{}\"\n1.5,\n2.5,\n3.5,\"{}\"\n", cells[0], cells[1]));
        project.on(&format!("train = csv(\"t.csv\", {label}), val = none"))
    };
    let clean = on("tags(\"y\", \"|\")", ["war|film noir", "war"]).learned("");
    assert_eq!(project.classes(), ["film noir", "war"]);
    for cells in [["['war', 'film noir']", "['war']"], ["['war' 'film noir']", "[war]"]] {
        assert_eq!(on("tags(\"y\")", cells).learned(""), clean, "{cells:?}");
    }
    for first in ["war|film noir", "war, film noir"] {
        let label = on("tags(\"y\")", [first, "war"]).refuses("does not part").offers("tags");
        assert_eq!(on(&label, [first, "war"]).learned(""), clean);
    }
    project.with_sample("genres.parquet", "t.parquet");
    assert_eq!(project.on("train = parquet(\"t.parquet\", tags(\"y\")), val = none").learned(""), clean);
}

#[test]
fn a_column_that_marks_one_tag_is_refused() {
    let row = |row: usize| {
        format!("{:.3},{},{}", noise(row, 1), u8::from(!row.is_multiple_of(3)), ["drama", "war", "war drama"][row % 3])
    };
    let project = Project::with_table(table("x,War,y", 0..30, row));
    project.on("train = csv(\"t.csv\", tags(\"y\"))").refuses("marks a class of the label");
}

#[test]
fn padding_changes_no_loss_and_no_metric() {
    let project = Project::new();
    project.write("t", conll(|_, word, tag| format!("{word} {tag}\n"), "\n"));
    let model = "embedding(6) -> conv1d(6, 3, pad = 1) -> batch_norm -> dense(classes)";
    let [short, long] = [4, 11].map(|context| {
        project.learning(&format!("train = conll(\"t\", context = {context}), val = none"), model);
        ["train_loss", "train_accuracy"].map(|key| project.metric(key))
    });
    assert!((short[0] - long[0]).abs() < 1e-5 && short[1] == long[1], "{short:?} {long:?}");
}

#[test]
fn a_dialogue_is_the_same_however_its_turns_are_written() {
    let project = Project::with_fixtures();
    project.learning("train = dialogues(\"t.jsonl\", \"tokenizer.json\", 32), val = none", MODEL);
    let turn = |role: &str, content: &str| json!({ "role": role, "content": content });
    let turns = [turn("user", "a"), turn("assistant", "cat"), turn("user", "dog"), turn("Assistant", "sat")];
    let learned = |record: serde_json::Value| {
        project.write("t.jsonl", record.to_string());
        project.learned("")
    };
    let whole = json!({ "messages": ([&[turn("system", "go")], &turns[..]].concat()) });
    let expected = learned(whole.clone());
    assert_eq!(learned(json!({ "system": "go", "conversations": turns })), expected);
    let with_history =
        json!({ "system_prompt": "go", "history": [["a", "cat"]], "question": "dog", "response": "sat" });
    assert_eq!(learned(with_history), expected);
    let mut weighted = whole.clone();
    weighted["messages"][2]["weight"] = 0.into();
    assert_ne!(learned(weighted), expected);

    // Each answer is marked, and only the whole dialogue has the end of a text.
    let template = "{% for turn in messages %}{%- generation %}{{ turn.content }}{% endgeneration -%}.{% endfor %}\
                    {{ '' if add_generation_prompt else eos_token }}";
    project.write("tokenizer_config.json", json!({ "chat_template": template, "eos_token": "?" }).to_string());
    assert_ne!(learned(whole), expected);
}

#[test]
fn a_dialogue_s_prompt_is_no_target() {
    let project = Project::with_fixtures();
    // The model sees one token at a time, so the prompt's words reach the loss only if they are targets.
    let learned = |record: &dyn Fn(&str) -> serde_json::Value, prompts: [&str; 2]| {
        let lines = prompts
            .iter()
            .zip(["the cat", "sat on"])
            .map(|(prompt, answer)| record(prompt).to_string().replace("ANSWER", answer));
        project.write("t.jsonl", Vec::from_iter(lines).join("\n"));
        project
            .learning("train = dialogues(\"t.jsonl\", \"tokenizer.json\", 16), val = none", MODEL)
            .metric("train_loss")
    };
    let plain = |prompt: &str| json!({ "prompt": prompt, "answer": "ANSWER" });
    let messages = |prompt: &str| json!({ "messages": [{ "role": "user", "content": prompt }, { "role": "assistant", "content": "ANSWER" }] });
    let loss = learned(&plain, ["dog", "a mat"]);
    assert_eq!(learned(&messages, ["dog", "a mat"]), loss);
    assert!((learned(&plain, ["game, set", "go"]) - loss).abs() < 1e-5);
    let ids = ["a", "the"].map(|context| {
        project.write("t.jsonl", json!({ "instruction": "go", "context": context, "response": "on" }).to_string());
        project.json("run a.exp")[0]["trial"].take()
    });
    assert_ne!(ids[0], ids[1]);
    project.write("t.jsonl", "{\"prompt\": \"a\"}");
    project.refuses("line 1");
}

#[test]
fn declared_losses_and_metrics_are_means_over_all_tokens() {
    let project = Project::with(&format!(
        "dataset d {{ train = conll(\"t\"), val = 0.3, duplicates = independent }}
        loss own(logits, label) {{ cross_entropy(logits, label) }}
        loss one(logits, label) {{ 1 + 0 * sum(logits) * mean(float(ignored(label))) }}
        metric right(logits, label) {{ argmax(logits, axis = -1) == label }}
        experiment e {{ data = d, model = {MODEL}, metrics = [right], optimizer = sgd(0.5), batch = 5, epochs = 2 }}"
    ));
    project.write("t", vec![conll(|_, word, tag| format!("{word} {tag}\n"), "\n"); 6].join("\n"));
    let built_in = learned(&project, "");
    assert!((built_in["val_right"][0] - built_in["val_accuracy"][0]).abs() < 1e-6);
    for flags in ["own", "0.5*own+0.5*cross_entropy", "own --set place=data_parallel(cpu,2) --set accumulate=2"] {
        are_close(learned(&project, &format!("--set loss={flags}")), built_in.clone(), flags);
    }
    let with_one = learned(&project, "--set loss=own+one");
    assert!((with_one["val_loss"][0] - built_in["val_loss"][0] - 1.0).abs() < 1e-5);
}
