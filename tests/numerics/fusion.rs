//! On a processor, joining instructions changes no bit.

use super::probe::Numbers;
use crate::kernels::Cpu;
use crate::lang::testing::trial;
use crate::program::{Division, Fusion, Op, Program, ValueId};
use crate::runtime::{Engine, Step};

/// Every kernel that takes a tail, with each kind of tail.
pub const FUSED: [(&str, &[usize], usize); 9] = [
    ("tanh -> (identity + (layer_norm -> dense(150) -> gelu -> dense(channels))) -> silu", &[7, 70], 19),
    ("sigmoid -> (dense(40) + dense(40)) -> leaky_relu -> dense(3) -> tanh", &[2100], 5),
    ("tanh -> (identity + (conv(16, 3, pad = 1) -> silu -> conv(16, 3, pad = 1))) -> gelu", &[16, 13, 10], 9),
    ("tanh -> (conv(5, 3, 2, 1) + conv(5, 1, 2)) -> sigmoid", &[3, 9, 8], 4),
    ("gelu -> (identity + conv(20, 3, pad = 1, groups = 20)) -> tanh -> conv(20, 3, 2, groups = 20)", &[20, 7, 7], 3),
    ("tanh -> (identity + conv(6, 1, groups = 2)) -> silu", &[6, 5, 5], 3),
    ("tanh -> max_pool(2) -> silu -> avg_pool(2)", &[5, 9, 8], 3),
    ("(identity + batch_norm) -> tanh -> batch_norm -> silu", &[6, 9, 9], 7),
    ("dense(9) as first -> tanh -> (identity + first) -> (identity + identity)", &[4], 3),
];

fn count(program: &Program, is_one: impl Fn(&Op) -> bool) -> usize {
    program.instructions.iter().filter(|instruction| is_one(&instruction.op)).count()
}

/// The outputs and the state after two steps.
fn run(engine: &Engine, numbers: &Numbers, program: Program) -> Vec<Vec<f32>> {
    let (mut executor, mut frame) = numbers.load(engine, program);
    for number in [1, 2] {
        executor.run(&mut frame, &Step { update: Some((number, 1.0)), ..numbers.step() });
    }
    let values = frame.program.outputs.iter().copied().chain((0..frame.program.state.len()).map(ValueId));
    let values: Vec<_> = values.collect();
    values.into_iter().map(|value| executor.read(&mut frame, value, numbers.samples, <[f32]>::to_vec)).collect()
}

#[test]
fn tails_change_no_bit() {
    for engine in Cpu::every_kind(3).into_iter().map(Engine::from) {
        for ((text, shape, samples), training) in FUSED.into_iter().flat_map(|case| [(case, true), (case, false)]) {
            let graph = &trial(text, shape, "").network;
            let [fused, plain] =
                [Fusion::Tails, Fusion::None].map(|fusion| Program::probe(graph, samples, training, fusion));
            assert!(!training || count(&fused, |op| matches!(op, Op::Then(..))) > 0, "{text}");
            let numbers = Numbers::random(graph, samples);
            assert!(run(&engine, &numbers, fused) == run(&engine, &numbers, plain), "{text}, {engine:?}");
        }
    }
}

#[test]
fn an_update_inside_the_weight_gradient_changes_no_bit() {
    // The model, its input, more fields, and how many updates can be joined.
    let cases: [(&str, &[usize], &str, usize); 7] = [
        ("dense(700) -> tanh -> dense(1)", &[130], "optimizer = sgd(0.1, 0.9), ema = 0.5", 2),
        ("dense(1100) -> mean_tokens -> dense(1)", &[40, 1000], "optimizer = adamw", 2),
        ("dense(20) -> mean_tokens -> dense(1)", &[90, 30], "optimizer = rmsprop(momentum = 0.5)", 2),
        ("dense(5) -> dense(1)", &[5], "clip = 0.1", 0),
        ("dense(5) -> dense(1)", &[5], "accumulate = 2", 0),
        ("repeat(2, shared(dense(5))) -> dense(1)", &[5], "", 1),
        ("lstm(5) -> mean_tokens -> dense(1)", &[3, 5], "", 3),
    ];
    let engine = Engine::from(Cpu::new(crate::kernels::best_isa(), 3));
    for (text, shape, fields, expected) in cases {
        let trial = trial(text, shape, &format!("batch = 12, loss = bce, {fields}"));
        let division = &Division::new(&trial.place, &trial.training);
        let [fused, plain] = [Fusion::Updates, Fusion::None]
            .map(|fusion| Program::training(&trial.network, &trial.training, 0, fusion, division).remove(0));
        assert_eq!(count(&fused, |op| matches!(op, Op::DenseUpdate(..))), expected, "{text}");
        let numbers = Numbers::random(&trial.network, trial.training.piece);
        assert!(run(&engine, &numbers, fused) == run(&engine, &numbers, plain), "{text}");
    }
}
