//! Tensor code never lets the padding of a text count, nor a model see the token that it predicts.

use crate::cases::{coin, table};
use crate::support::Project;

fn project(code: &str, context: usize) -> Project {
    let text = |row: usize| Vec::from_iter((0..1 + row % 4).map(|at| format!("w{}", (row + at * at) % 11))).join(" ");
    let project = Project::with_table(table("note,y", 0..20, |row| format!("{},{}", text(row), coin(row))));
    project.write(
        "a.exp",
        format!(
            "dataset d {{ train = csv(\"t.csv\", \"y\", text = \"note\", context = {context}), val = none }}
            layer net(x) {{ let h = embedding(x, 4)\n let tokens = h.shape[0]\n {code} -> dense(classes) }}
            experiment e {{ data = d, model = net, batch = 20, epochs = 2 }}"
        ),
    );
    project
}

#[test]
fn the_context_changes_nothing_where_tokens_are_regrouped_or_mixed() {
    for code in [
        "mean(reshape(h, [2 * tokens, 2]), axis = 0)",
        "mean_tokens((1.0 * (arange(tokens)[:, none] <= arange(tokens)[none, :])) @ h)",
    ] {
        let [short, long] = [4, 8].map(|context| project(code, context).metric("train_loss"));
        assert!((short - long).abs() < 1e-6, "{code}: {short} and {long}");
    }
}

#[test]
fn what_would_read_the_padding_is_refused() {
    for code in ["h[tokens - 1]", "global_avg_pool(reshape(h, [1, tokens, 4]))"] {
        project(code, 8).refuses("padding");
    }
}

#[test]
fn batch_norm_would_show_a_language_model_its_next_token() {
    let project = Project::new();
    project.learning(
        "train = noise([6], classes = 5, count = 20, tokens = true)",
        "embedding(4) -> batch_norm -> dense(classes)",
    );
    project.refuses("layer_norm");
}
