//! Each kernel against its scalar twin in f64, on every instruction set, with seeded sizes that cross the edges of vectors,
//! tiles, strips and tasks.

mod attention;
mod definitions;
mod matmul;
mod paired;
mod pooled;
mod pooling;
mod sparse;
mod stored;
mod tape;
mod training;

use super::probe::{Numbers, differentiated};
use super::{assert_agree, tested};
use crate::backend::Backend;
use crate::frontend::testing::trial;
use crate::ir::model::Graph;
use crate::ir::program::{Fusion, Program};
use crate::random::Key;
use crate::record::Pass;
use crate::spec::Precision;
use tape::{Scalar, number, sum};

/// These sizes lie around the widths of vectors, panels and strips.
const EDGES: [usize; 14] = [2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 255, 257];

/// In a layer and in its input's shape, `E` stands for one of the edges, `N` for 1 to 3, `P` for 0 or 1, `L` for 4 to 15, and
/// `T` for a number of tokens around the bands of causal attention.
const CASES: [(&str, &str); 21] = [
    ("relu + leaky_relu(0.3) + gelu + silu + tanh + sigmoid", "L, E"),
    ("softmax * (0.5 * identity)", "L, E"),
    ("lrn(N + N, alpha = 0.5)", "E, N, L"),
    ("dropout(0.3) -> drop_path(0.2)", "L, E"),
    ("max_pool((1 + N, 1 + N), (N, N), P, ceil = P == 1)", "E, L, L"),
    ("avg_pool((1 + N, 1 + N), (N, N), P, ceil = P == 1)", "E, L, L"),
    ("identity * global_avg_pool", "E, L, N"),
    ("upsample((N, N))", "E, N, L"),
    ("batch_norm", "E, L, L"),
    ("frozen(batch_norm)", "E, L, N"),
    ("layer_norm(0.1)", "L, E"),
    ("rms_norm(0.1)", "L, E"),
    ("concat(identity, tanh, silu) -> group_norm(3)", "E, N, L"),
    ("concat(identity, sigmoid) -> attention(2, P == 1, dropout = P / 4)", "L, L"),
    ("attention(1, causal = true, dropout = P / 4)", "T, N"),
    ("lstm(L + L)", "N, L"),
    ("gru(L + L)", "N, L"),
    ("embedding(E) -> position", "L"),
    ("class_token -> mean_tokens", "L, E"),
    ("first_token", "L, E"),
    ("reshape([-1, 2])", "E, 2, L"),
];

fn fill(pattern: &str, key: Key) -> String {
    let one = |(at, c): (usize, char)| match c {
        'E' => EDGES[key.below(at as u64, EDGES.len())].to_string(),
        'N' => (1 + key.below(at as u64, 3)).to_string(),
        'P' => key.below(at as u64, 2).to_string(),
        'L' => (4 + key.below(at as u64, 12)).to_string(),
        'T' => [47, 48, 49, 97][key.below(at as u64, 4)].to_string(),
        _ => c.to_string(),
    };
    pattern.char_indices().map(one).collect()
}

/// Computes by the scalar definitions what [`Program::probe`] gives.
fn by_definition(graph: &Graph, numbers: &Numbers) -> Vec<Vec<f32>> {
    let program = Program::probe(graph, numbers.samples, true, Fusion::None);
    let mut values = vec![Vec::new(); program.values.len()];
    let given = numbers.parameters.iter().enumerate().chain([(program.inputs[0].0, &numbers.x)]);
    given.for_each(|(value, given)| values[value] = given.iter().copied().map(number).collect());
    for instruction in program.instructions.iter().filter(|instruction| instruction.pass == Pass::Forward) {
        let (reads, result) = (instruction.reads.iter().map(|value| values[value.0].clone()), instruction.writes[0].0);
        let len = program.values[result].size.of(numbers.samples);
        values[result] = definitions::result(&instruction.op, &numbers.step(), &reads.collect::<Vec<_>>(), len);
    }
    let y: &[Scalar] = &values[program.outputs[0].0];
    let derivative = tape::differentiate(sum(y.iter().zip(&numbers.dy).map(|(&y, &dy)| y * f64::from(dy))));
    let gradients = differentiated(graph)
        .into_iter()
        .map(|index| values[index.unwrap_or(program.inputs[0].0)].iter().map(&derivative).collect());
    [y.iter().map(|y| y.value as f32).collect()].into_iter().chain(gradients).collect()
}

#[test]
fn layers_agree_with_their_definitions() {
    let backends = tested(Precision::F32);
    // A GPU compiles each shape.
    for round in 0..if matches!(backends[0], Backend::Cpu(_)) { 12 } else { 1 } {
        for (text, shape) in CASES {
            let key = Key::new(round, text);
            let (text, shape) = (fill(text, key.with(0)), fill(shape, key.with(1)));
            let dims: Vec<_> = shape.split(", ").map(|dim| dim.parse().unwrap()).collect();
            let graph = &trial(&text, &dims, "").network;
            let numbers = Numbers::random(graph, 2 + key.below(0, 4));
            let expected = by_definition(graph, &numbers);
            for backend in &backends {
                let (found, _) = numbers.run(backend, graph, true);
                assert_eq!(found.len(), expected.len());
                for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
                    assert_agree(found, expected, &format!("tensor {index} of {text} on [{shape}], {backend:?}"));
                }
            }
        }
    }
}
