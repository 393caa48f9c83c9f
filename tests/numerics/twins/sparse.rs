//! Sparse products against the definition, at the edges of their lists, blocks, panels and bands.

use super::matmul::{Rig, convolution, for_each_term};
use super::paired::{by_definition, values, view};
use crate::backend::cpu::kernels::optimizer::OptimizerStep;
use crate::backend::cpu::kernels::{Cpu, Elements, ElementsMut, EpilogueArgs, GemmEpilogue, Matrix, conv, dense};
use crate::random::Key;
use crate::spec::{Activation, Isa, Optimizer, Precision, Rule, Update};

/// About a quarter of these are not zero. Among rows of this `width`, some have no zero and some nothing else.
fn mostly_zeros(key: Key, len: usize, width: usize) -> Vec<f32> {
    let is_kept = |at: usize| match at / width % 23 {
        3 => true,
        5 => false,
        _ => key.with(9).below(at as u64, 4) == 0,
    };
    values(key, len).into_iter().enumerate().map(|(at, value)| if is_kept(at) { value } else { 0.0 }).collect()
}

fn product(cpu: &Cpu, a: Matrix, b: Matrix) -> Vec<f32> {
    let mut c = vec![f32::NAN; a.rows * b.columns];
    dense::multiply_in_training(cpu, a, b, GemmEpilogue::default(), &mut c);
    c
}

/// Rows, steps and columns, which a dense operand would have paired.
const SIZES: [usize; 3] = [243, 401, 250];

#[test]
fn products_agree_with_the_definition() {
    let rig = Rig::for_pairs();
    let sizes = [
        [256, 96, 192],
        [257, 97, 193],
        [241, 95, 191],
        [1100, 33, 127],
        [175, 384, 64],
        [97, 385, 321],
        [17, 1157, 257],
        [7, 776, 783],
    ];
    for (case, [rows, depth, columns]) in sizes.into_iter().flat_map(|sizes| [sizes; 4]).enumerate() {
        let key = Key::new(case as u64, "sparse");
        let [b, bias, addend] =
            [(1, depth * columns), (2, columns), (3, rows * columns)].map(|(own, len)| values(key.with(own), len));
        let a = mostly_zeros(key, rows * depth, depth);
        let (a, b) = (view(&a, [rows, depth], case & 1 == 1), view(&b, [depth, columns], case & 2 == 2));
        let (name, [sums, _]) = (format!("case {case}: {rows}×{depth}×{columns}"), by_definition(a, b));
        if case % 3 == 0 {
            rig.check(&name, &sums, |cpu, c| c.copy_from_slice(&product(cpu, a, b)));
            continue;
        }
        let finished = |at: usize| ((sums[at] + f64::from(bias[at % columns])).max(0.0) + f64::from(addend[at])).tanh();
        rig.check(&name, &Vec::from_iter((0..sums.len()).map(finished)), |cpu, c| {
            let epilogue = EpilogueArgs::adding(Some(Elements::F32(&addend))).activate(Activation::Tanh, None);
            dense::multiply_in_training(cpu, a, b, GemmEpilogue { bias: Some(&bias), relu: true, epilogue }, c)
        });
    }
}

#[test]
fn weight_gradients_and_their_updates_agree_with_the_definition_and_with_each_other() {
    let (rig, key) = (Rig::for_pairs(), Key::new(0, "update"));
    let optimizer = Optimizer { lr: 1.0, rule: Rule::Sgd { momentum: 0.0, nesterov: false }, weight_decay: 0.0 };
    // Two sums that one band has whole, one that takes two, and one that is cut into chunks.
    for [samples, inputs, outputs] in [[33, 270, 601], [384, 100, 128], [385, 130, 190], [3100, 65, 130]] {
        let (x, dy) = (mostly_zeros(key, samples * inputs, inputs), values(key.with(1), samples * outputs));
        let (x, dy) = (Matrix::new(&x, inputs), Matrix::new(&dy, outputs));
        rig.check(&format!("{samples}×{inputs}×{outputs}"), &by_definition(x.transpose(), dy)[0], |cpu, dw| {
            dense::weight_gradient(cpu, x, dy, dw);
            let mut weight = vec![0.0; dw.len()];
            let state = &mut [&mut weight[..]];
            dense::update_weight(cpu, x, dy, OptimizerStep::new(optimizer, Update { number: 1, lr: 1.0 }, state));
            assert!(weight.iter().zip(&*dw).all(|(weight, gradient)| *weight == -gradient));
        });
    }
}

#[test]
fn convolutions_agree_with_the_definition() {
    let rig = Rig::for_pairs();
    // The input, then the kernel, the stride, the dilation and the padding, then the channels and the filters.
    let cases = [
        ([13, 14], [[3, 3], [2, 2], [1, 1], [1, 1]], [130, 128]),
        ([19, 17], [[1, 1], [2, 2], [1, 1], [0, 0]], [140, 190]),
        ([9, 11], [[3, 2], [1, 2], [2, 3], [3, 1]], [33, 129]),
        ([2, 2], [[3, 3], [1, 1], [1, 1], [1, 1]], [200, 256]),
        ([1, 90], [[1, 7], [1, 1], [1, 1], [0, 3]], [96, 192]),
    ];
    for (case, (input, window, [channels, filters])) in cases.into_iter().enumerate() {
        let (key, samples) = (Key::new(case as u64, "sparse convolution"), 3);
        let conv = &convolution(input, window, [1, channels, filters]).unwrap();
        let x = mostly_zeros(key, samples * conv.window.input_pixels() * channels, channels);
        let weight = values(key.with(1), conv.depth() * filters);
        let dy = values(key.with(2), samples * conv.window.output_pixels() * filters);
        let (mut y, mut dw) = (vec![0.0; dy.len()], vec![0.0; weight.len()]);
        for_each_term(conv, samples, |of_x, of_weight, of_y| {
            y[of_y] += f64::from(x[of_x]) * f64::from(weight[of_weight]);
            dw[of_weight] += f64::from(x[of_x]) * f64::from(dy[of_y]);
        });
        let (name, x, dy) = (format!("{conv:?}"), Elements::F32(&x), Elements::F32(&dy));
        rig.check(&name, &y, |cpu, y| {
            conv::forward(cpu, (conv, true), (x, &weight), GemmEpilogue::default(), ElementsMut::F32(y))
        });
        rig.check(&name, &dw, |cpu, dw| conv::weight_gradient(cpu, conv, [x, dy], dw));
    }
}

#[test]
fn zero_times_what_is_not_finite_is_not_skipped() {
    let ([rows, depth, columns], cpu, key) = (SIZES, Cpu::new(Isa::Avx2Fadd, 2), Key::new(0, "finite"));
    let clean = [mostly_zeros(key, rows * depth, depth), values(key.with(1), depth * columns)];
    for (side, place) in [(0, 5), (0, depth - 1), (1, 5), (1, depth * columns - 1)] {
        for planted in [f32::NAN, f32::NEG_INFINITY] {
            let mut operands = clean.clone();
            operands[side][place] = planted;
            let (a, b) = (Matrix::new(&operands[0], depth), view(&operands[1], [depth, columns], planted.is_nan()));
            for (found, &expected) in product(&cpu, a, b).into_iter().map(f64::from).zip(&by_definition(a, b)[0]) {
                let agrees = found == expected || (found - expected).abs() < 1e-4;
                assert!(agrees || found.is_nan() && expected.is_nan(), "{found} is not {expected}");
            }
        }
    }
}

/// Where products are paired, only skipping zeros gives the bits of the plain kernel.
#[test]
fn a_training_skips_zeros_where_most_values_are_and_gets_the_plain_sums() {
    let ([rows, depth, columns], key) = (SIZES, Key::new(0, "chosen"));
    let b = values(key.with(1), depth * columns);
    let b = Matrix::new(&b, columns);
    for precision in [Precision::F32, Precision::Bf16] {
        let [plain, pairing] = [Isa::Avx2, Isa::Avx2Fadd].map(|isa| Cpu::new(isa, 2).with_precision(precision));
        for (a, is_sparse) in [(mostly_zeros(key, rows * depth, depth), true), (values(key, rows * depth), false)] {
            let a = Matrix::new(&a, depth);
            let [of_plain, in_evaluation] = [&plain, &pairing].map(|cpu| {
                let mut c = vec![f32::NAN; rows * columns];
                dense::multiply(cpu, a, b, GemmEpilogue::default(), &mut c);
                c
            });
            assert_eq!(of_plain != in_evaluation, pairing.simd.pairs_products());
            assert!(product(&pairing, a, b) == if is_sparse { of_plain } else { in_evaluation });
        }
    }
}
