//! Several named inputs: ids, words, columns, pictures and arrays.

use crate::cases::{coin, noise, speckles, table};
use crate::support::{Project, npy, zip};

const RATINGS: &str = "dataset d {
  train = csv(\"t.csv\", \"y\")
  features = inputs(user = ids(\"user\"), note = words(\"note\", context = 4), facts = columns([\"age\"]))
  time = \"t\"
  test = 0.25
}
layer net(x) { concat(embedding(x.user, 3), x.note -> embedding(3) -> mean_tokens, x.facts) -> dense(classes) }
experiment e { data = d, model = net, batch = 8, epochs = 2 }";

fn rating(row: usize) -> String {
    format!("{row},u{},{},{:.2},{}", row % 7, ["so good", "bad", "not so good"][row % 3], noise(row, 1), coin(row))
}

#[test]
fn vocabularies_and_scales_come_from_the_training_split_alone() {
    let project = Project::with_table(table("t,user,note,age,y", 0..40, rating));
    project.write("a.exp", RATINGS);
    let plain = project.learned("");
    let other = |row| if row < 30 { rating(row) } else { format!("{row},a{row},all new,{row}00,{}", coin(row)) };
    project.write("t.csv", table("t,user,note,age,y", 0..40, other));
    assert_eq!(project.learned(""), plain);
}

#[test]
fn all_unknown_ids_are_one_and_padding_counts_for_nothing() {
    let project = Project::with_table(table("t,user,note,age,y", 0..40, rating));
    project.write("a.exp", RATINGS);
    project.write("new.csv", "age,note,user\n0.5,bad,x\n0.5,bad,y\n0.5,bad,u1\n");
    let predicted = |context: &str| {
        project.write("a.exp", RATINGS.replace("context = 4", context));
        project.exp("run a.exp").succeeded();
        let all = project.json("predict e new.csv");
        [0, 1, 2].map(|row| all[row]["probabilities"]["heads"].as_f64().unwrap())
    };
    let ([x, y, known], [longer, ..]) = (predicted("context = 4"), predicted("context = 9"));
    assert!(x == y && x != known && (x - longer).abs() < 1e-6, "{x} {y} {known} {longer}");
}

#[test]
fn a_model_that_takes_the_record_whole_is_refused() {
    let project = Project::with_table(table("t,user,note,age,y", 0..40, rating));
    project.write("a.exp", RATINGS);
    project.exp("check a.exp --set model=dense(classes)").exited(1, "user");
    project.write("a.exp", RATINGS.replace("x.facts", "x.fact"));
    project.refuses("facts");
}

#[test]
fn a_column_names_pictures() {
    let project =
        Project::with_table(table("file,age,y", 0..12, |row| format!("{row}.png,{:.2},{}", noise(row, 1), coin(row))));
    (0..12).for_each(|number| project.write(&format!("photos/{number}.png"), speckles(number, [6, 6])));
    project.write(
        "a.exp",
        "dataset d { train = csv(\"t.csv\", \"y\"), features = inputs(photo = pictures(\"file\", \"photos\"), facts = columns([\"age\"])) }
        layer net(x) { concat(x.photo -> conv(2, 3) -> flatten, x.facts) -> dense(classes) }
        experiment e { data = d, model = net, batch = 4, epochs = 1 }",
    );
    assert_ne!(project.learned("--set augment=flip"), project.learned(""));
    project.write("new.csv", "file,age\n1.png,0\n2.png,0\n");
    let all = project.json("predict e new.csv");
    assert_ne!(all[0]["probabilities"], all[1]["probabilities"]);
    std::fs::remove_file(project.path("photos/5.png")).unwrap();
    project.refuses("5.png");
}

#[test]
fn arrays_of_other_shapes_go_together() {
    let project = Project::with(
        "dataset d { train = npy(inputs(left = \"a.npy\", right = \"b.npy\"), \"y.npy\"), task = regress, val = 0.2 }
        layer net(x) { concat(x.left, flatten(x.right)) -> dense(classes) }
        experiment e { data = d, model = net, batch = 8, epochs = 60, optimizer = adam(0.02) }",
    );
    let values = |count, stream| (0..count).map(move |at| noise(at, stream) as f32);
    let arrays = [("left.npy", npy(&[50, 2], values(100, 1))), ("right.npy", npy(&[50, 3, 2], values(300, 2)))];
    project.write("a.npy", &arrays[0].1);
    project.write("b.npy", &arrays[1].1);
    project.write("y.npy", npy(&[50], (0..50).map(|row| (noise(2 * row + 1, 1) - noise(6 * row + 4, 2)) as f32)));
    assert!(project.metric("val_rmse") < 0.01);
    project.write("new.npz", zip(arrays));
    let first = project.json("predict e new.npz")[0]["value"].as_f64().unwrap();
    assert!((first - (noise(1, 1) - noise(4, 2))).abs() < 0.02);
    project.write("b.npy", npy(&[49, 3, 2], values(294, 2)));
    project.refuses("49");
}
