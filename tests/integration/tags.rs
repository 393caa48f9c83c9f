//! Sentences with a tag for each word, and dialogues with a loss on their answers.

use serde_json::json;

use crate::support::Project;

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
    assert_eq!(project.json("predict e Oslo")[0]["tags"], json!(["B-LOC"]));

    project.write("t", "{\"words\": [\"a\", \"b\"], \"tags\": [\"O\"]}\n".to_string() + &record(SENTENCES[0]));
    project.refuses("line 1");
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
    project.write("t.jsonl", "{\"prompt\": \"a\"}");
    project.refuses("line 1");
}
