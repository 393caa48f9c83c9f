//! Models put together at random: whatever passes the check must train a step, and alike on every backend.

use super::probe::Numbers;
use super::{backends, reference};
use crate::frontend::testing::TestWorld;
use crate::random::Key;

/// `N` stands for a small number, `P` for 0 or 1, and `L` for another layer.
const LAYERS: [&str; 36] = [
    "dense(N)",
    "conv(N, N, N, P)",
    "conv(2 * N, (N, N), pad = same, dilation = N, groups = 1 + P, bias = false)",
    "conv1d(N, N, N, P)",
    "conv_transpose(N, N, 1 + N, P, output_pad = P)",
    "lstm(N)",
    "gru(N)",
    "attention(N, P == 1, dropout = P / 4)",
    "patches(N, 2 * N)",
    "class_token",
    "position",
    "sinusoids",
    "first_token",
    "mean_tokens",
    "batch_norm(0.5)",
    "layer_norm(0.5)",
    "rms_norm(0.5)",
    "group_norm(N, 0.5)",
    "lrn(N, alpha = 0.5)",
    "avg_pool(N, N, P, ceil = P == 1)",
    "global_avg_pool",
    "upsample((N, N))",
    "flatten",
    "reshape([N, -1])",
    "reshape([N, -1, N])",
    "tanh",
    "softmax",
    "dropout(0.25)",
    "drop_path(0.25)",
    "(identity + (L))",
    "((L) * (L))",
    "concat(L, L)",
    "(0.5 * (L))",
    "repeat(2, shared(L))",
    "frozen(L -> L)",
    "(L as kept -> L -> (identity + kept))",
];

fn layer(key: Key, depth: usize) -> String {
    let simple = LAYERS.iter().take_while(|layer| !layer.contains('L')).count();
    let pattern = LAYERS[key.below(0, if depth == 0 { simple } else { LAYERS.len() })];
    let fill = |(at, c): (usize, char)| match c {
        'N' => (1 + key.below(1 + at as u64, 3)).to_string(),
        'P' => key.below(1 + at as u64, 2).to_string(),
        'L' => layer(key.with(at as u64), depth - 1),
        _ => c.to_string(),
    };
    pattern.char_indices().map(fill).collect()
}

#[test]
fn a_model_that_passes_the_check_trains_a_step_with_the_predicted_shapes() {
    let (reference, backends) = (reference(), backends());
    let mut used = std::collections::HashSet::new();
    for case in 0..250 {
        let key = Key::new(case, "model");
        let shape = ["[2, 6, 4]", "[4, 6]", "[1, 3, 3]", "[6]"][key.below(0, 4)];
        let check = |lines: &[String]| {
            let model = format!("model m {{\n{}\nflatten }}", lines.join("\n"));
            let text = format!(
                "dataset d {{ train = noise({shape}, 1, 8) }}\n{model}\nexperiment e {{ data = d, model = m }}"
            );
            TestWorld(&[("test.exp", &text)])
                .evaluate(&[])
                .experiments
                .pop()
                .map(|mut experiment| experiment.trials.remove(0).network.value)
        };
        // A line that the check refuses is left out, so that the models get some length.
        let mut lines = Vec::new();
        for attempt in 1..12 {
            lines.push(layer(key.with(attempt), 2));
            if check(&lines).is_none_or(|graph| graph.nodes.iter().any(|node| node.shape.elements() > 600)) {
                lines.pop();
            }
        }
        let graph = check(&lines).unwrap();
        used.extend(graph.layers.iter().map(|layer| layer.name.clone()));

        // The reference asserts that each result has the size that the graph predicted.
        let numbers = Numbers::random(&graph, 3);
        let expected = numbers.run(&reference, &graph, true).0.concat();
        for backend in &backends[1..] {
            super::assert_agree(
                &numbers.run(backend, &graph, true).0.concat(),
                &expected,
                &format!("{shape} {lines:?}, {backend:?}"),
            );
        }
    }
    assert!(used.len() >= 32, "only {used:?}");
}
