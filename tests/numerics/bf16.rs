//! Products of bf16 are exact in f32, so f32 must give the same on operands that were rounded beforehand.

use super::probe::Numbers;
use super::{assert_agree, disagreement, open, tested};
use crate::kernels::Cpu;
use crate::lang::testing::trial;
use crate::runtime::Engine;
use crate::spec::{DeviceKind, Precision};

/// Each is one product in each pass. The depths are odd and even, and short and long.
const PRODUCTS: [(&str, &[usize], usize); 8] = [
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
fn bf16_rounds_the_operands_of_products_and_nothing_else() {
    let (in_f32, mut engines) = (open(DeviceKind::Cpu, Precision::F32), tested(Precision::Bf16));
    // A GPU is compared with the processor's bf16 too.
    if !matches!(engines[0], Engine::Tuned(_)) {
        engines.extend(Cpu::every_kind(2).into_iter().map(|cpu| Engine::from(cpu.with_precision(Precision::Bf16))));
    }
    for (text, shape, samples) in PRODUCTS {
        let graph = &trial(text, shape, "").network;
        let (exact, mut rounded) = (Numbers::random(graph, samples), Numbers::random(graph, samples));
        for value in [&mut rounded.x, &mut rounded.dy].into_iter().chain(&mut rounded.parameters).flatten() {
            *value = burn::tensor::bf16::from_f32(*value).to_f32();
        }
        let [unrounded, expected] = [&exact, &rounded].map(|numbers| numbers.run(&in_f32, graph, true).0);
        assert!(disagreement(&unrounded[0], &expected[0]).is_some(), "{text}");
        for engine in &engines {
            for (index, (found, expected)) in exact.run(engine, graph, true).0.iter().zip(&expected).enumerate() {
                assert_agree(found, expected, &format!("tensor {index} of {text}, {engine:?}"));
            }
        }
    }
}
