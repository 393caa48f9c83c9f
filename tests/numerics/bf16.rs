//! Two bf16 numbers multiply exactly in f32, so f32 must give the same on operands that were rounded beforehand.

use super::probe::Numbers;
use super::{cpus, disagreement, disagreement_beyond, open, tested};
use crate::backend::Backend;
use crate::backend::cpu::kernels::Cpu;
use crate::backend::step::Step;
use crate::frontend::testing::trial;
use crate::ir::program::{Fusion, Parallelism, Program, ValueId};
use crate::spec::{DeviceKind, Isa, Machine, Precision};

/// Each case is one matmul in each pass. The depths are odd and even, and short and long.
const MATMULS: [(&str, &[usize], usize); 8] = [
    ("dense(150, bias = false)", &[801], 97),
    ("dense(1, bias = false)", &[1], 1),
    ("dense(17, bias = false)", &[33, 20], 47),
    ("dense(770, bias = false)", &[5], 7),
    ("conv(40, 3, 2, bias = false)", &[12, 20, 21], 9),
    ("conv(16, 3, pad = 1, bias = false)", &[32, 12, 13], 9),
    ("conv(24, 3, groups = 24, bias = false)", &[24, 9, 8], 3),
    ("conv_transpose(5, 2, 2, bias = false)", &[7, 4, 4], 3),
];

#[test]
fn bf16_rounds_the_operands_of_matmuls_and_nothing_else() {
    let (in_f32, mut backends) = (open(DeviceKind::Cpu, Precision::F32), tested(Precision::Bf16));
    // A GPU is compared with the CPU's bf16 too.
    if !matches!(backends[0], Backend::Cpu(_)) {
        backends.extend(cpus(Precision::Bf16, 2));
    }
    for (text, shape, samples) in MATMULS {
        let graph = &trial(text, shape, "").network;
        let (exact, mut rounded) = (Numbers::random(graph, samples), Numbers::random(graph, samples));
        for value in [&mut rounded.x, &mut rounded.dy].into_iter().chain(&mut rounded.parameters).flatten() {
            *value = burn::tensor::bf16::from_f32(*value).to_f32();
        }
        let [unrounded, expected] = [&exact, &rounded].map(|numbers| numbers.run(&in_f32, graph, true).0);
        assert!(disagreement(&unrounded[0], &expected[0]).is_some(), "{text}");
        for backend in &backends {
            for (index, (found, expected)) in exact.run(backend, graph, true).0.iter().zip(&expected).enumerate() {
                // A GPU may also store the result and the input's gradient in bf16.
                let tolerance = if index < 2 && !matches!(backend, Backend::Cpu(_)) { 1.0 / 256.0 } else { 1e-4 };
                assert_eq!(
                    disagreement_beyond(tolerance, found, expected),
                    None,
                    "tensor {index} of {text}, {backend:?}"
                );
            }
        }
    }
}

/// These round what they have computed themselves, so they only come near f32. The sizes lie around the edges of tiles
/// and of the bands of queries.
const CHAINS: [(&str, &[usize], usize); 10] = [
    ("attention(1)", &[3, 171], 2),
    ("attention(2)", &[17, 66], 3),
    ("attention(1, dropout = 0.25)", &[64, 33], 2),
    ("attention(3, causal = true)", &[33, 48], 2),
    ("attention(1, causal = true)", &[65, 64], 2),
    ("attention(2, causal = true, dropout = 0.25)", &[150, 14], 3),
    ("attention(2)", &[129, 80], 1),
    ("lstm(33)", &[4, 9], 35),
    ("lstm(70)", &[5, 40], 3),
    ("gru(17)", &[3, 32], 64),
];

#[test]
fn attention_and_recurrence_come_near_f32_and_ignore_the_threads() {
    let in_f32 = open(DeviceKind::Cpu, Precision::F32);
    let backends = Vec::from_iter(cpus(Precision::Bf16, 1).into_iter().zip(cpus(Precision::Bf16, 3)));
    for (text, shape, samples) in CHAINS {
        let graph = &trial(text, shape, "").network;
        let numbers = Numbers::random(graph, samples);
        let expected = numbers.run(&in_f32, graph, true).0;
        for (one, three) in &backends {
            let found = numbers.run(one, graph, true).0;
            assert!(found == numbers.run(three, graph, true).0, "{text} depends on the threads, {three:?}");
            for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
                assert_eq!(disagreement_beyond(0.02, found, expected), None, "tensor {index} of {text}, {one:?}");
            }
        }
    }
}

/// Returns the share of memory that a model's buffers shrink to for this `isa`, and its gradients with and without that.
fn with_activations_in_bf16(isa: Isa, backend: &Backend, text: &str, shape: &[usize]) -> (f64, [Vec<f32>; 2]) {
    let trial = trial(text, shape, "batch = 8, loss = bce, optimizer = sgd(1, 0.9), precision = bf16, place = cpu");
    let (place, training) = (&trial.place, &trial.training);
    let divisions =
        [Parallelism::on(&Machine::new(String::new(), 2, isa), place, training), Parallelism::new(place, training)];
    let programs = divisions.map(|division| {
        Program::training(&trial.network, training, 0, Fusion::EpiloguesAndUpdates, &division).remove(0)
    });
    let share = programs[0].slot_bytes() as f64 / programs[1].slot_bytes() as f64;
    // The batch is short of the program's, and has an odd number of elements.
    let numbers = Numbers::random(&trial.network, 7);
    let gradients = |program| {
        let (mut executor, mut frame) = numbers.load(backend, program);
        executor.run(&mut frame, &Step { update: Some((1, 1.0)), ..numbers.step() }).unwrap();
        // After one step, each velocity is its parameter's gradient.
        let velocities = numbers.parameters.len()..frame.program.state.len();
        velocities.flat_map(|state| executor.read(&mut frame, ValueId(state), 7, <[f32]>::to_vec).unwrap()).collect()
    };
    (share, programs.map(gradients))
}

const WIDE_MLP: &str = "repeat(24, dense(2341, bias = false) -> relu -> dense(7)) -> mean_tokens -> dense(1)";
const PLAIN_CNN: &str = "repeat(8, conv(16, 3, pad = 1) -> batch_norm -> relu) -> max_pool(2) -> flatten -> dense(1)";
const TRANSFORMER: &str =
    "repeat(6, identity + (layer_norm -> attention(2) -> dense(256) -> gelu -> dense(64))) -> mean_tokens -> dense(1)";

#[test]
fn a_cpu_without_tiles_saves_activations_in_bf16() {
    // Each case has the model, its input, the most that its buffers may shrink to, and by how much its gradients may differ.
    let cases: [(&str, &[usize], f64, f32); 3] = [
        // Its backward pass reads only what it would round anyway, and signs.
        (WIDE_MLP, &[33, 7], 0.6, 0.0),
        (PLAIN_CNN, &[3, 24, 24], 0.7, 0.03),
        (TRANSFORMER, &[48, 64], 0.75, 0.03),
    ];
    let backend = Backend::from(Cpu::new(Isa::Avx2, 2).with_precision(Precision::Bf16));
    for (text, shape, most, tolerance) in cases {
        let (share, [found, expected]) = with_activations_in_bf16(Isa::Avx2, &backend, text, shape);
        assert!(share <= most, "{text}: {share}");
        assert_eq!(found == expected, tolerance == 0.0, "{text}");
        assert_eq!(disagreement_beyond(tolerance, &found, &expected), None, "{text}");
    }
}

#[test]
fn a_cpu_with_tiles_stores_activations_and_their_gradients_in_bf16() {
    // These have no ReLU after a rounded value, which would flip where that is near zero.
    let block = "identity + (conv(32, 1) -> batch_norm -> silu -> conv(32, 3, pad = 1) -> batch_norm -> conv(64, 1) -> batch_norm)";
    let residual = &format!("conv(64, 1) -> repeat(3, {block}) -> conv(33, 3, 2) -> flatten -> dense(1)");
    let cases: [(&str, &[usize], f64); 3] = [
        ("repeat(4, dense(161) -> gelu -> dense(7)) -> mean_tokens -> dense(1)", &[33, 7], 0.6),
        (residual, &[16, 11, 11], 0.6),
        (TRANSFORMER, &[17, 64], 0.8),
    ];
    // A program that was compiled for tiles also runs without them.
    let cpus = Cpu::every_kind(Precision::Bf16, 2);
    for backend in cpus.into_iter().filter(|cpu| cpu.simd.has_tiles() || cpu.simd.isa() == Isa::Avx2).map(Backend::from)
    {
        for (text, shape, most) in cases {
            let (share, [found, expected]) = with_activations_in_bf16(Isa::Avx512Bf16, &backend, text, shape);
            assert!(share <= most && found != expected, "{text}: {share}");
            assert_eq!(disagreement_beyond(0.03, &found, &expected), None, "{text}, {backend:?}");
        }
    }
}
