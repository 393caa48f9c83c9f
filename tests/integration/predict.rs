//! `exp predict` and `exp eval`: a stored trial on inputs that it has not seen.

use std::fs;

use serde_json::Value;

use crate::images::png;
use crate::support::{Project, column, npy, output};

const PETS: [&str; 3] = ["cat", "dog", "eel"];

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// Trained on images of several sizes, with others in `unseen`.
fn pets() -> (Project, Value) {
    let project = Project::new();
    for index in 0..45 {
        let (split, class) = (if index < 30 { "seen" } else { "unseen" }, PETS[index as usize % 3]);
        project.write(&format!("{split}/{class}/{index}.png"), png(index, [9 + index % 4, 12]));
    }
    project.on("train = images(\"seen\"), test = images(\"unseen\"), transform = resize(8) -> center_crop(6)");
    let metrics = project.json("run a.exp")[0]["metrics"].take();
    (project, metrics)
}

#[test]
fn predictions_for_the_test_set_give_its_stored_metrics_without_the_spec_or_its_data() {
    let (project, stored) = pets();
    fs::remove_dir_all(project.path("seen")).unwrap();
    fs::remove_file(project.path("a.exp")).unwrap();
    let all = project.json("predict e unseen");
    let (mut right, mut loss) = (0.0, 0.0);
    for answer in all.as_array().unwrap() {
        let class = answer["input"].as_str().unwrap().split('/').nth(1).unwrap();
        right += f64::from(answer["label"] == class);
        loss -= number(&answer["probabilities"][class]).ln();
    }
    assert_eq!(right / 15.0, number(&stored["test_accuracy"]));
    assert!((loss / 15.0 - number(&stored["test_loss"])).abs() < 1e-5);

    let one = project.json("predict e unseen/cat/30.png --top 1");
    assert_eq!((&one[0]["label"], one[0]["probabilities"].as_object().unwrap().len()), (&all[0]["label"], 1));
}

#[test]
fn an_input_that_cannot_be_read_is_named_and_the_others_are_answered() {
    let (project, _) = pets();
    project.write("unseen/cat/cut.png", &png(0, [9, 9])[..40]);
    let answers = project.exp("predict e unseen --format json").exited(1, "unseen/cat/cut.png").json();
    assert_eq!(column(&answers, "/input").len(), 15);
    project.exp("predict e nowhere.png").exited(1, "nowhere.png");
    project.exp("predict e unseen --temperature 0").exited(1, "for a language model");
    project.exp("predict e unseen --text").exited(1, "`--text` is for a model of texts");
}

#[test]
fn an_output_that_is_not_finite_gives_no_prediction_and_no_metric() {
    let project = Project::with(
        "dataset d { train = csv(\"a.csv\", label = \"y\"), normalize = none }
        dataset negative { train = csv(\"a.csv\", label = \"y\"), test = csv(\"b.csv\", label = \"y\"), normalize = none }
        layer logarithm(x) { log(x) }
        experiment e { data = d, model = logarithm -> dense(classes), epochs = 1 }
        experiment f { data = negative, model = logarithm -> dense(classes), epochs = 1, metrics = [auc] }
        loss forgiving(logits, label) { where(logits[label] > -100, -log_softmax(logits)[label], 5) }
        experiment g { data = negative, model = logarithm -> dense(classes), epochs = 1, loss = forgiving }",
    );
    project.write("a.csv", format!("x,y\n{}", String::from_iter((1..40).map(|x| format!("{x}.5,{}\n", x / 20)))));
    project.write("b.csv", "x,y\n3.25,0\n-1.25,0\n30.25,1\n");
    let rows = project.exp("run a.exp --format json").json();
    let [tested, forgiven] = [1, 2].map(|row| &rows[row]["metrics"]);
    assert!(forgiven["test_loss"].is_f64() && forgiven["test_accuracy"].is_null(), "{forgiven}");
    assert!(tested["train_accuracy"].is_f64() && tested["test_accuracy"].is_null() && tested["test_auc"].is_null());
    let answers = project.exp("predict e b.csv --format json").exited(1, "for b.csv:3 is not finite").json();
    assert_eq!(column(&answers, "/input"), ["b.csv:2", "b.csv:4"]);
    project.exp("eval e a.exp negative").exited(1, "for a sample of `negative` is not finite");
}

#[test]
fn other_data_is_evaluated_with_the_models_classes_and_preprocessing() {
    let (project, stored) = pets();
    let evaluate = |fields: &str| {
        project.write("b.exp", format!("dataset other {{ {fields} }}"));
        project.exp("eval e b.exp other --format json")
    };
    let whole = evaluate("train = images(\"unseen\")").succeeded().json();
    assert_eq!((&whole[0]["split"], &whole[0]["samples"]), (&"all".into(), &15.into()));
    assert!((number(&whole[0]["metrics"]["all_loss"]) - number(&stored["test_loss"])).abs() < 1e-6);
    assert_eq!(project.json("eval e a.exp d")[0]["metrics"]["test_loss"], stored["test_loss"]);
    project.exp("eval e a.exp d --split val").exited(1, "this dataset has no `val` split");

    // The classes that are left keep their outputs.
    fs::remove_dir_all(project.path("unseen/cat")).unwrap();
    let answers = project.json("predict e unseen");
    let loss = |answer: &Value| -number(&answer["probabilities"][&answer["input"].as_str().unwrap()[7..10]]).ln();
    let expected = answers.as_array().unwrap().iter().map(loss).sum::<f64>() / 10.0;
    let fewer = evaluate("train = images(\"unseen\")").succeeded().json();
    assert!((number(&fewer[0]["metrics"]["all_loss"]) - expected).abs() < 1e-5);

    evaluate("train = images(\"unseen\"), transform = resize((5, 5))").exited(1, "but the model takes [3, 6, 6]");
    project.write("unseen/fox/0.png", png(0, [9, 9]));
    evaluate("train = images(\"unseen\")").exited(1, "fox");
}

#[test]
fn columns_are_matched_by_name_and_a_new_category_counts_as_a_missing_one() {
    let project = Project::with(
        "dataset d { train = csv(\"flats.csv\", label = \"price\") }
        experiment e { data = d, model = dense(classes), optimizer = sgd(0.1), batch = 10, epochs = 60 }",
    );
    let row = |row: u32| {
        format!("{},{},{}.5\n", 2 * row, ["north", "south"][row as usize % 2], 1000 + 20 * row + 300 * (row % 2))
    };
    project.write("flats.csv", format!("area,side,price\n{}", String::from_iter((0..40).map(row))));
    project.exp("run a.exp").succeeded();
    project.write("new.csv", "Side;note;Area\nsouth;a;50\nnorth;b;50\nwest;c;50\n;d;50\n");
    let answers = project.json("predict e new.csv");
    let values = Vec::from_iter(column(&answers, "/value").iter().map(number));
    assert!((values[0] - 1800.5).abs() < 0.5 && (values[1] - 1500.5).abs() < 0.5, "{values:?}");
    assert!(values[2] == values[3] && (1000.0..2000.0).contains(&values[2]), "{values:?}");
    assert_eq!(answers[0]["input"], "new.csv:2");
    project.write("new.csv", "side,size\nnorth,5\n");
    project.exp("predict e new.csv").exited(1, "area");
}

#[test]
fn a_table_is_read_as_in_training_and_what_is_lost_is_said() {
    let project = Project::new();
    let row = |row: u32| format!("{row} kg,{}/03/2024,{},{}\n", row + 1, ["north", "south"][row as usize % 2], row % 3);
    project.write("t.csv", format!("mass,day,side,kind\n{}", String::from_iter((0..30).map(row))));
    project.on("train = csv(\"t.csv\", label = \"kind\")").exp("run a.exp").succeeded();
    let predict = |rows: &str, flags: &str| {
        project.write("new.csv", format!("mass,day,side,kind\n{rows}"));
        project.exp(&format!("predict e new.csv --format json{flags}"))
    };
    let plain = predict("5,2024-03-02,north,0\n", "").succeeded().json();
    assert_eq!(predict("5 kg,02/03/2024,north,0\n", "").succeeded().json(), plain);
    predict("500 g,2024-03-02,north,0\n", "").exited(1, "is not in \"kg\"");
    let answers =
        predict("5,2024-03-02,north,0\nmuch,2024-03-02,north,0\n", "").exited(1, "at line 3 of new.csv").json();
    assert_eq!(answers, plain);

    predict("5,2024-03-02,North,0\n", "").exited(0, "did you mean `north`?");
    predict("5,2024-03-02,North,0\n", " --deny-warnings").exited(1, "a category that the model lacks");
    project.write("b.exp", "dataset new { train = csv(\"new.csv\", label = \"kind\") }");
    project.exp("eval e b.exp new").exited(0, "a category that the model lacks");
}

#[test]
fn a_name_that_stands_for_a_run_with_flags_says_so() {
    let (project, _) = pets();
    assert!(!project.exp("predict e unseen").succeeded().stderr.contains("latest run"));
    project.exp("run a.exp --set seed=1").succeeded();
    project.exp("predict e unseen").exited(0, "of its latest run, which had --set");
}

#[test]
fn an_array_gets_an_answer_from_each_head() {
    let project = Project::with(
        "dataset d { train = noise([5], classes = targets(kind = 3, size = 2), count = 40), task = targets(size = regress) }
        experiment e { data = d, model = heads(kind = dense(classes), size = dense(classes)), epochs = 1 }",
    );
    project.exp("run a.exp").succeeded();
    project.write("x.npy", npy(&[2, 5], (0..10).map(|value| value as f32)));
    let answers = project.json("predict e x.npy");
    assert_eq!(column(&answers, "/input"), ["x.npy[0]", "x.npy[1]"]);
    let chances = answers[1]["heads"]["kind"]["probabilities"].as_object().unwrap();
    assert!(chances.len() == 3 && (chances.values().map(number).sum::<f64>() - 1.0).abs() < 1e-6);
    assert_eq!(answers[1]["heads"]["size"]["value"].as_array().unwrap().len(), 2);
    project.write("x.npy", npy(&[2, 4], [0.0; 8]));
    project.exp("predict e x.npy").exited(1, "has samples of [4], but the model takes [5]");
}

#[test]
fn a_language_model_goes_on_with_what_it_has_learned() {
    let project = Project::with(
        "dataset d { train = text(\"input.txt\", 8) }
        experiment e { data = d, model = embedding(8) -> gru(16) -> dense(classes), optimizer = adam(0.03), batch = 8, epochs = 15 }",
    );
    project.write("input.txt", "one two six ".repeat(60));
    project.exp("run a.exp").succeeded();
    let said = |flags: &str| output(project.command(&format!("predict e {flags}")).arg("one tw")).succeeded().stdout;
    assert_eq!(said("--tokens 17 --temperature 0"), "one two six one two six\n");
    assert_eq!(said("--tokens 17 --temperature 9 --top 1"), "one two six one two six\n");
    assert_eq!(said("--temperature 9 --seed 1"), said("--temperature 9 --seed 1"));
    assert_ne!(said("--temperature 9 --seed 1"), said("--temperature 9 --seed 2"));
    project.exp("predict e zoo").exited(1, "z");
}

#[test]
fn sentences_are_classified_from_the_command_line_and_from_a_file() {
    let project = Project::with(
        "dataset d { train = csv(\"notes.csv\", label = \"mood\", text = \"note\") }
        experiment e { data = d, model = embedding(8) -> mean_tokens -> dense(classes), optimizer = adam(0.05), batch = 4 }",
    );
    project.write("notes.csv", format!("note,mood\n{}", "a fine day,glad\na grim day,sad\n".repeat(20)));
    project.exp("run a.exp").succeeded();
    project.write("more.txt", "a grim night\n\nso fine a day\n");
    let answers = output(project.command("predict e more.txt --format json").arg("a fine day")).succeeded().json();
    assert_eq!(column(&answers, "/label"), ["sad", "glad", "glad"]);
}
