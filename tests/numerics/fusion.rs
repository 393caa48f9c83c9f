//! On the CPU, epilogue fusion changes no bit.

use super::cpus;
use super::probe::Numbers;
use crate::backend::Backend;
use crate::backend::cpu::kernels::{Cpu, best_isa};
use crate::backend::step::Step;
use crate::frontend::testing::trial;
use crate::ir::program::{CpuOp, Fusion, Op, Parallelism, Program, ValueId};
use crate::spec::Precision;

/// These models reach every kernel that takes an epilogue, with each kind of epilogue.
pub const FUSED: [(&str, &[usize], usize); 10] = [
    ("tanh -> (conv(40, 3, 2, 1) + conv(40, 1, 2)) -> silu -> (identity + conv(40, 1)) -> gelu", &[48, 7, 6], 3),
    ("tanh -> (identity + (layer_norm -> dense(150) -> gelu -> dense(channels))) -> silu", &[7, 70], 19),
    ("sigmoid -> (dense(40) + dense(40)) -> leaky_relu -> dense(3) -> tanh", &[2100], 5),
    ("tanh -> (identity + (conv(16, 3, pad = 1) -> silu -> conv(16, 3, pad = 1))) -> gelu", &[16, 13, 10], 9),
    ("tanh -> (conv(5, 3, 2, 1) + conv(5, 1, 2)) -> sigmoid", &[3, 9, 8], 4),
    ("gelu -> (identity + conv(20, 3, pad = 1, groups = 20)) -> tanh -> conv(20, 3, 2, groups = 20)", &[20, 7, 7], 3),
    ("tanh -> (identity + conv(6, 1, groups = 2)) -> silu", &[6, 5, 5], 3),
    ("tanh -> max_pool(2) -> silu -> avg_pool(2)", &[5, 9, 8], 3),
    ("(identity + batch_norm) -> tanh -> batch_norm -> silu", &[6, 9, 9], 7),
    ("dense(9) as first -> tanh -> (dense(9) + first) -> (identity + identity)", &[4], 3),
];

fn count(program: &Program, is_one: impl Fn(&Op) -> bool) -> usize {
    program.instructions.iter().filter(|instruction| is_one(&instruction.op)).count()
}

/// The outputs and the state after two steps.
fn run(backend: &Backend, numbers: &Numbers, program: Program) -> Vec<Vec<f32>> {
    let (mut executor, mut frame) = numbers.load(backend, program);
    for number in [1, 2] {
        executor.run(&mut frame, &Step { update: Some((number, 1.0)), ..numbers.step() }).unwrap();
    }
    let values = frame.program.outputs.iter().copied().chain((0..frame.program.state.len()).map(ValueId));
    let values: Vec<_> = values.collect();
    values
        .into_iter()
        .map(|value| executor.read(&mut frame, value, numbers.samples, <[f32]>::to_vec).unwrap())
        .collect()
}

#[test]
fn epilogues_change_no_bit() {
    for backend in cpus(Precision::F32, 3).into_iter().chain(cpus(Precision::Bf16, 3)) {
        for ((text, shape, samples), training) in FUSED.into_iter().flat_map(|case| [(case, true), (case, false)]) {
            let graph = &trial(text, shape, "").network;
            let [fused, plain] =
                [Fusion::Epilogues, Fusion::None].map(|fusion| Program::probe(graph, samples, training, fusion));
            assert!(!training || count(&fused, |op| matches!(op, Op::WithEpilogue(..))) > 0, "{text}");
            let numbers = Numbers::random(graph, samples);
            assert!(run(&backend, &numbers, fused) == run(&backend, &numbers, plain), "{text}, {backend:?}");
        }
    }
}

#[test]
fn a_batch_norm_in_an_epilogue_changes_no_bit_of_an_evaluation() {
    // Each case has the model, its input, and how many norms are left by themselves.
    let cases: [(&str, &[usize], usize); 7] = [
        ("conv(5, 3) -> batch_norm -> relu", &[3, 9, 9], 0),
        ("conv(40, 3, pad = 1) -> batch_norm -> silu", &[40, 14, 14], 0),
        (
            "((conv(6, 3, pad = 1, groups = 6) -> batch_norm) + (conv(6, 1, groups = 2) -> batch_norm)) -> relu",
            &[6, 7, 7],
            0,
        ),
        ("conv(1100, 1) -> batch_norm -> relu", &[100, 8, 8], 0),
        ("dense(700) -> relu -> batch_norm -> tanh", &[300], 0),
        ("conv(4, 1) -> (identity + batch_norm)", &[3, 5, 5], 1),
        ("conv(4, 1) -> tanh -> batch_norm", &[3, 5, 5], 1),
    ];
    for backend in cpus(Precision::F32, 3).into_iter().chain(cpus(Precision::Bf16, 3)) {
        for (text, shape, left) in cases {
            let graph = &trial(text, shape, "").network;
            let [fused, plain] =
                [Fusion::EpiloguesAndUpdates, Fusion::None].map(|fusion| Program::probe(graph, 5, false, fusion));
            assert_eq!(
                count(&fused, |op| matches!(op.without_epilogue().0, Op::FixedBatchNorm { .. })),
                left,
                "{text}"
            );
            let numbers = Numbers::random(graph, 5);
            assert!(run(&backend, &numbers, fused) == run(&backend, &numbers, plain), "{text}, {backend:?}");
        }
    }
}

#[test]
fn a_step_that_is_cut_for_a_large_node_changes_no_bit() {
    let cases: [(&str, &[usize], usize); 5] = [
        (
            "conv(24, 3, pad = 1) -> batch_norm -> relu -> max_pool(2) -> conv(80, 3, 2) -> batch_norm",
            &[24, 16, 16],
            50,
        ),
        ("conv(96, 3, pad = 1) -> relu -> conv(96, 3, groups = 96) -> conv(300, 1) -> conv(250, 1)", &[96, 8, 8], 16),
        ("layer_norm -> attention(2, causal = true) -> dense(1100) -> gelu", &[130, 128], 2),
        ("lstm(140) -> gru(20)", &[6, 30], 27),
        ("conv(20, 7, 2) -> conv_transpose(33, 4, 2, pad = 1)", &[3, 33, 33], 3),
    ];
    for (text, shape, samples) in cases {
        let graph = &trial(text, shape, "").network;
        let (program, numbers) =
            (Program::probe(graph, samples, true, Fusion::EpiloguesAndUpdates), Numbers::random(graph, samples));
        let [alone, others @ ..] = [1, 2, 7, 24, 192].map(|threads| {
            let backend = Backend::from(Cpu::new(best_isa(), 1));
            backend.rehearse(threads);
            run(&backend, &numbers, program.clone())
        });
        assert!(others.iter().all(|other| *other == alone), "{text}");
    }
}

#[test]
fn tensor_code_becomes_an_epilogue_as_a_built_in_does() {
    let graph = &super::tensor_code::graph("gelu(x + dense(x, 8))", &[5, 8]);
    let program = Program::probe(graph, 3, false, Fusion::Epilogues);
    assert!(matches!(&program.instructions[..], [one] if matches!(one.op, Op::WithEpilogue(..))), "{program:?}");
}

#[test]
fn an_update_inside_the_weight_gradient_changes_no_bit() {
    // Each case has the model, its input, more fields, and how many updates can be fused.
    let cases: [(&str, &[usize], &str, usize); 7] = [
        ("dense(700) -> tanh -> dense(1)", &[130], "optimizer = sgd(0.1, 0.9), ema = 0.5", 2),
        ("dense(1100) -> mean_tokens -> dense(1)", &[40, 1000], "optimizer = adamw", 2),
        ("dense(20) -> mean_tokens -> dense(1)", &[90, 30], "optimizer = rmsprop(momentum = 0.5)", 2),
        ("dense(5) -> dense(1)", &[5], "clip = 0.1", 0),
        ("dense(5) -> dense(1)", &[5], "accumulate = 2", 0),
        ("repeat(2, shared(dense(5))) -> dense(1)", &[5], "", 1),
        ("lstm(5) -> mean_tokens -> dense(1)", &[3, 5], "", 3),
    ];
    let mut backends = Vec::from_iter(cpus(Precision::Bf16, 3).pop());
    backends.extend(
        [Precision::F32, Precision::Bf16].map(|precision| Cpu::new(best_isa(), 3).with_precision(precision).into()),
    );
    for (text, shape, fields, expected) in cases {
        let trial = trial(text, shape, &format!("batch = 12, loss = bce, {fields}"));
        let division = &Parallelism::new(&trial.place, &trial.training);
        let [fused, plain] = [Fusion::EpiloguesAndUpdates, Fusion::None]
            .map(|fusion| Program::training(&trial.network, &trial.training, 0, fusion, division).remove(0));
        assert_eq!(count(&fused, |op| matches!(op, Op::OnCpu(CpuOp::DenseUpdate(..)))), expected, "{text}");
        let numbers = Numbers::random(&trial.network, trial.training.micro_batch);
        for backend in &backends {
            assert!(
                run(backend, &numbers, fused.clone()) == run(backend, &numbers, plain.clone()),
                "{text}, {backend:?}"
            );
        }
    }
}
