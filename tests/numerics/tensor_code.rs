//! Tensor code and the standard library that is written in it, against PyTorch and against burn's autodiff.

use super::autodiff::by_the_tape;
use super::fixtures::cases;
use super::layers::channels_last;
use super::probe::{Numbers, differentiated};
use super::{backends, cpus, disagreement};
use crate::backend::step::Step;
use crate::frontend::testing::TestWorld;
use crate::ir::model::Graph;
use crate::ir::program::{Fusion, Parallelism, Program, ValueId, layout};
use crate::random::Key;
use crate::spec::{Precision, Trial};

const LIBRARY: &str = "
use std.layers.{cross_attention, elu, hardswish, layer_scale, mish, pixel_shuffle, prelu, rotary, swiglu}
use std.losses.{dice_loss, focal, info_nce, kl_divergence}
use std.optimizers.{adadelta, lamb, lion, muon, nadam}";

/// A spec whose model is a layer with this `body`, and whose loss is the mean of that layer's output.
fn spec(body: &str, shape: &[usize], fields: &str) -> String {
    format!(
        "{LIBRARY}\ndataset d {{ train = noise({shape:?}, 1, 40) }}\nlayer code(x) {{\n{body}\n}}
        loss output(out, _target) {{ out }}
        experiment e {{ data = d, model = code -> flatten, loss = output, {fields} }}"
    )
}

fn trial(body: &str, shape: &[usize], fields: &str) -> Trial<Graph> {
    TestWorld(&[("test.exp", &spec(body, shape, fields))]).trials(&[]).remove(0)
}

pub fn graph(body: &str, shape: &[usize]) -> Graph {
    Graph::clone(&trial(body, shape, "").network)
}

#[test]
fn each_operation_agrees_with_pytorch_in_output_and_gradients() {
    let (backends, mut wrong) = (backends(), Vec::new());
    for case in cases("code") {
        let graph = &graph(&case.text, &case.shape);
        assert_eq!(graph.parameters.len(), case.count("before/"), "{}", case.text);
        let parameters = graph.parameters.iter().enumerate().map(|(index, parameter)| {
            let name = format!("before/{index}");
            assert_eq!(parameter.dims, case.dims(&name), "{}", case.text);
            let (theirs, mut ours) = (case.tensor(&name), vec![0.0; parameter.elements()]);
            layout::for_each_element(parameter, |their, our| ours[our] = theirs[their]);
            ours
        });
        let (samples, x) = (case.dims("x")[0], channels_last(&case.tensor("x"), graph.input()));
        let numbers = Numbers { samples, x, dy: case.tensor("dy"), parameters: parameters.collect() };
        for backend in &backends {
            let mut check = |what: &str, found: &[f32], expected: &[f32]| {
                let error = disagreement(found, expected);
                wrong.extend(error.map(|error| format!("{what} of {}, {backend:?}: {error}", case.text)));
            };
            check("the evaluation", &numbers.run(backend, graph, false).0[0], &case.tensor("y"));
            let outputs = numbers.run(backend, graph, true).0;
            check("y", &outputs[0], &case.tensor("y"));
            check("dx", &outputs[1], &channels_last(&case.tensor("gradient/0"), graph.input()));
            for (index, parameter) in graph.parameters.iter().enumerate() {
                let expected = case.tensor(&format!("gradient/{}", index + 1));
                check(&parameter.name, &layout::to_pytorch(parameter, &outputs[2 + index]), &expected);
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn five_steps_of_each_declared_optimizer_agree_with_pytorch_or_its_paper() {
    for (backend, case) in
        backends().iter().flat_map(|own| cases("declared_optimizer").into_iter().map(move |case| (own, case)))
    {
        // The gradient of the weight is the sample.
        let body = "let w = param(x.shape, 0)\nsum(w * x)[none]";
        let trial = trial(body, &case.shape, &format!("batch = 1, optimizer = {}", case.text));
        let parallelism = &Parallelism::new(&trial.place, &trial.training);
        let program = Program::training(&trial.network, &trial.training, 0, backend.fusion(), parallelism).remove(0);
        let (start, gradients, after) = (case.tensor("start"), case.tensor("gradients"), case.tensor("after"));
        let len = start.len();
        let numbers = Numbers { samples: 1, x: vec![0.0; len], dy: vec![0.0], parameters: vec![start] };
        let (mut executor, mut frame) = numbers.load(backend, program.clone());
        for (index, role) in program.roles.iter().enumerate().skip(1) {
            executor.write(&mut frame, ValueId(index), 1, |state| state.fill(role.start)).unwrap();
        }
        for (index, (gradient, expected)) in gradients.chunks(len).zip(after.chunks(len)).enumerate() {
            executor.write(&mut frame, program.inputs[0], 1, |x| x.copy_from_slice(gradient)).unwrap();
            let step = Step { update: Some((index + 1, 1.0)), share: 1.0, is_first: true, ..numbers.step() };
            executor.run(&mut frame, &step).unwrap();
            let found = executor.read(&mut frame, ValueId(0), 1, <[f32]>::to_vec).unwrap();
            super::assert_agree(&found, expected, &format!("step {index} of {}, {backend:?}", case.text));
        }
    }
}

/// Each is smooth and keeps the shape of `x`, which has two axes. `E` stands for another expression.
const EXPRESSIONS: [&str; 24] = [
    "x",
    "w",
    "sin(x * w)",
    "(E + E)",
    "(E - 0.5 * E)",
    "(E * tanh(E))",
    "(E / (2 + cos(E)))",
    "exp(sin(E))",
    "log1p(E ** 2)",
    "sqrt(1 + E ** 2)",
    "erf(E)",
    "(x * mean(E))",
    "(E + mean(E, axis = 0))",
    "(E * var(tanh(E), axis = 1, keep = true))",
    "(E - logsumexp(E, axis = 1, keep = true))",
    "softmax(E, axis = 0)",
    "sin(cumsum(tanh(E)) / 9)",
    "reverse(E, axis = 0)",
    "roll(E, 2)",
    "(tanh(E) @ transpose(tanh(E)) @ x / 50)",
    "reshape(transpose(E), x.shape)",
    "concat(E[:1], E[1:], axis = 0)",
    "pad(E[:, 1:], [(0, 0), (0, 1)])",
    "where(x > 0.1, E, E)",
];

fn expression(key: Key, depth: usize) -> String {
    let pattern = EXPRESSIONS[if depth == 0 { key.below(0, 3) } else { 3 + key.below(0, EXPRESSIONS.len() - 3) }];
    let fill = |(at, c): (usize, char)| match c {
        'E' => expression(key.with(at as u64), depth - 1),
        _ => c.to_string(),
    };
    pattern.char_indices().map(fill).collect()
}

fn random_body(case: u64) -> String {
    format!("let w = param(x.shape, 0)\nx * w + {}", expression(Key::new(case, "expression"), 3))
}

#[test]
fn random_expressions_agree_with_burns_autodiff() {
    let backends = backends();
    for case in 0..60 {
        let body = random_body(case);
        let graph = &graph(&body, &[4, 7]);
        let numbers = Numbers::random(graph, 3);
        assert_eq!(differentiated(graph).len(), 2);
        let expected = by_the_tape(graph, &numbers);
        for backend in &backends {
            for (found, expected) in numbers.run(backend, graph, true).0[1..].iter().zip(&expected) {
                super::assert_agree(found, expected, &format!("{body}, {backend:?}"));
            }
        }
    }
}

/// The shapes give whole and cut blocks of 8 by 8, and tiles with part of a matrix, one matrix and several.
#[test]
fn transpositions_agree_with_burns_autodiff() {
    let body = "let w = param(x.shape, 0)\nreshape(transpose(sin(x * w)), x.shape) * x";
    let shapes: [&[usize]; 7] = [&[8, 8], &[9, 13], &[70, 11], &[11, 70], &[33, 150], &[16, 5, 5], &[10, 9, 12]];
    for shape in shapes {
        let graph = &graph(body, shape);
        let numbers = Numbers::random(graph, 5);
        let expected = by_the_tape(graph, &numbers);
        for backend in &backends() {
            for (found, expected) in numbers.run(backend, graph, true).0[1..].iter().zip(&expected) {
                super::assert_agree(found, expected, &format!("{shape:?}, {backend:?}"));
            }
        }
    }
}

#[test]
fn random_expressions_ignore_the_threads_and_agree_with_and_without_fusion() {
    let [one, three] = [1, 3].map(|threads| cpus(Precision::F32, threads).pop().unwrap());
    let mut saved = 0;
    for case in 0..30 {
        let body = random_body(case);
        // This is large enough to be cut into several tasks.
        let graph = &graph(&body, &[[33, 150], [700, 9]][case as usize % 2]);
        let numbers = Numbers::random(graph, 9);
        let [fused, plain] = [Fusion::Epilogues, Fusion::None].map(|fusion| Program::probe(graph, 9, true, fusion));
        saved += plain.instructions.len() - fused.instructions.len();
        let run = |backend, program: &Program| {
            let (mut executor, mut frame) = numbers.load(backend, program.clone());
            executor.run(&mut frame, &numbers.step()).unwrap();
            let read = |&value| executor.read(&mut frame, value, 9, <[f32]>::to_vec).unwrap();
            Vec::from_iter(program.outputs.iter().map(read))
        };
        let found = run(&three, &fused);
        assert!(found == run(&one, &fused), "{body} depends on the threads");
        for (found, expected) in found.iter().zip(run(&three, &plain)) {
            super::assert_agree(found, &expected, &body);
        }
    }
    assert!(saved > 0, "nothing was fused");
}
