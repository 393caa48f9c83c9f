//! What the compiler computes in another way than it is written gives the same numbers, on any number of threads.

use super::probe::Numbers;
use super::{assert_agree, cpus, reference, tested};
use crate::backend::Backend;
use crate::backend::cpu::kernels::{Cpu, best_isa};
use crate::frontend::testing::trial;
use crate::ir::model::Graph;
use crate::ir::program::{CpuOp, Epilogue, Fusion, Op, Program, ValueSize};
use crate::spec::Precision;

/// Holds the outputs, the gradients and the running statistics against those of burn's operators, which take no shortcut.
fn check(case: &str, graph: &Graph, samples: usize, backends: &[Backend]) {
    let numbers = Numbers::random(graph, samples);
    let run = |backend: &Backend| <[_; 2]>::from(numbers.run(backend, graph, true)).concat();
    let expected = run(&reference());
    for backend in backends {
        for (index, (found, expected)) in run(backend).iter().zip(&expected).enumerate() {
            assert_agree(found, expected, &format!("tensor {index} of {case}, {backend:?}"));
        }
    }
    let [alone, others @ ..] = [1, 2, 7, 192].map(|threads| {
        let backend = Backend::from(Cpu::new(best_isa(), 1));
        backend.rehearse(threads);
        run(&backend)
    });
    assert!(others.iter().all(|other| *other == alone), "{case} depends on the threads");
}

/// The program that [`Numbers::run`] has on a CPU.
fn program(graph: &Graph, samples: usize) -> Program {
    Program::probe(graph, samples + 1, true, Fusion::EpiloguesAndUpdates)
}

fn count(program: &Program, is_one: impl Fn(&Op) -> bool) -> usize {
    program.instructions.iter().filter(|instruction| is_one(&instruction.op)).count()
}

#[test]
fn a_gradient_from_the_winners_of_a_pooling_is_that_of_the_convolution() {
    // Each case has the model, its input, the samples, and how many of the two gradients follow the winners.
    let cases: [(&str, &[usize], usize, usize); 13] = [
        ("conv(7, 5, pad = 2) -> relu -> max_pool(2)", &[3, 15, 17], 9, 2),
        ("conv(33, 3, bias = false) -> max_pool(2) -> relu", &[1, 12, 70], 3, 1),
        ("tanh -> conv(17, 5) -> relu -> max_pool(2, 2, 1)", &[6, 14, 13], 29, 2),
        ("conv(17, 5) -> relu -> max_pool(3, 2, 1)", &[6, 14, 13], 3, 1),
        ("conv(16, 7, 2, pad = 4) -> max_pool(3, 3, ceil = true)", &[3, 40, 33], 2, 1),
        ("conv(16, 5, dilation = (2, 1)) -> max_pool(2)", &[3, 20, 20], 8, 1),
        ("conv(20, (2, 9), pad = (1, 0)) -> relu -> max_pool((4, 2), (5, 3))", &[5, 21, 30], 1, 1),
        ("conv(20, (2, 9), pad = (1, 0)) -> relu -> max_pool((4, 2), (5, 3))", &[5, 21, 30], 9, 2),
        ("conv(40, (1, 5)) -> relu -> max_pool((1, 4))", &[11, 1, 200], 4, 1),
        ("conv(16, 5) -> relu -> max_pool(2, 1)", &[3, 20, 20], 4, 0),
        ("conv(16, 5, groups = 2) -> relu -> max_pool(2)", &[4, 20, 20], 4, 0),
        ("conv(16, 5) -> tanh -> max_pool(2)", &[3, 20, 20], 4, 0),
        ("conv(16, 5) -> relu -> (max_pool(2) + avg_pool(2))", &[3, 20, 20], 4, 0),
    ];
    for (text, shape, samples, expected) in cases {
        let graph = &trial(text, shape, "").network;
        let follows = |op: &Op| {
            matches!(
                op.without_epilogue().0,
                Op::OnCpu(CpuOp::PooledWeightGradient(..) | CpuOp::PooledInputGradient(..))
            )
        };
        assert_eq!(count(&program(graph, samples), follows), expected, "{text}");
        assert_eq!(graph.cpu_fusion_rounds_otherwise(samples + 1), expected > 0, "{text}");
        check(text, graph, samples, &cpus(Precision::F32, 3));
    }
}

#[test]
fn sums_in_an_epilogue_are_those_of_batch_norm() {
    // Each case has the model, its input, the samples, and how many epilogues take sums.
    let cases: [(&str, &[usize], usize, usize); 5] = [
        ("conv(256, 1, bias = false) -> batch_norm -> tanh", &[100, 17, 17], 7, 1),
        ("conv(16, 1, groups = 2, bias = false) -> batch_norm", &[16, 61, 67], 8, 1),
        ("conv(48, 1, 2, bias = false) -> batch_norm -> tanh", &[3, 121, 60], 6, 1),
        ("conv(400, 1, bias = false) -> batch_norm", &[5, 19, 23], 3, 1),
        ("conv(40, 1, bias = false) -> batch_norm", &[3, 60, 30], 8, 0),
    ];
    for (text, shape, samples, expected) in cases {
        let graph = &trial(text, shape, "").network;
        let takes_sums = |op: &Op| matches!(op, Op::WithEpilogue(_, Epilogue { sums: Some(_), .. }));
        assert_eq!(count(&program(graph, samples), takes_sums), expected, "{text}");
        check(text, graph, samples, &cpus(Precision::F32, 3));
    }
}

#[test]
fn sums_in_an_epilogue_keep_a_small_variance_beside_a_large_mean() {
    let (graph, samples) = (&trial("conv(64, 1) -> batch_norm", &[2, 47, 47], "").network, 4);
    let (mut numbers, backend) = (Numbers::random(graph, samples), Backend::from(Cpu::new(best_isa(), 2)));
    assert!(graph.cpu_fusion_rounds_otherwise(samples));
    numbers.parameters[0].fill(1.0);
    numbers.parameters[1].fill(1000.0);
    numbers.parameters[2].fill(1.0);
    numbers.parameters[3].fill(0.0);
    let y = &numbers.run(&backend, graph, true).0[0];
    let variance = y.iter().map(|&y| f64::from(y).powi(2)).sum::<f64>() / y.len() as f64;
    assert!((variance - 1.0).abs() < 1e-4, "{variance}");
}

#[test]
fn a_projected_table_gives_what_projected_tokens_do() {
    // Each case has the model, and whether the layer after its embedding multiplies the table.
    let cases = [
        ("embedding(64) -> lstm(32)", true),
        ("embedding(90) -> dense(130) -> relu", true),
        ("frozen(embedding(90)) -> dense(130, bias = false) -> gelu", true),
        ("embedding(90) as words -> dense(90) -> dense(7, bias = false, tie = words)", true),
        ("embedding(90) -> dropout(0.5) -> dense(130)", false),
        ("embedding(90) -> (identity + dense(90))", false),
    ];
    for (text, projects) in cases {
        let graph = &trial(text, &[60], "").network;
        let program = program(graph, 3);
        let has_no_samples = |op: &Op, result: ValueSize| {
            matches!((op.without_epilogue().0, result), (Op::Dense { .. }, ValueSize::Fixed(_)))
        };
        let found =
            program.instructions.iter().any(|one| has_no_samples(&one.op, program.values[one.writes[0].0].size));
        assert_eq!(found, projects, "{text}");
        check(text, graph, 3, &cpus(Precision::F32, 3));
    }
}

#[test]
fn the_first_token_alone_gives_what_all_tokens_do() {
    const MLP: &str = "(identity + (layer_norm -> dense(24) -> gelu -> dropout(0.3) -> dense(8) -> drop_path(0.4)))";
    // Each case has the model, and the weights that then multiply one token of the nine.
    let cases = [
        (format!("(identity + attention(2)) -> {MLP} -> layer_norm -> first_token -> dense(3)"), 8 * 8 + 2 * 8 * 24),
        ("concat(dense(5) -> relu, 2.0 * identity) -> (identity * softmax) -> first_token".into(), 8 * 5),
        ("dense(6) -> position -> dense(4) -> (first_token + first_token)".into(), 6 * 4),
        ("dense(6) -> (first_token + mean_tokens)".into(), 0),
        ("dense(6) -> concat(dense(5) -> first_token, mean_tokens)".into(), 6 * 5),
    ];
    for (text, weights) in cases {
        let graph = &trial(&text, &[9, 8], "").network;
        let [fused, plain] = [Fusion::Epilogues, Fusion::None].map(|fusion| Program::probe(graph, 4, false, fusion));
        assert_eq!(plain.flops() - fused.flops(), 2 * 8 * weights, "{text}");
        check(&text, graph, 4, &tested(Precision::F32));
    }
}
