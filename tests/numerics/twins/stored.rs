//! A kernel whose tensors are stored in bf16 must give what it gives in f32, rounded once.

use super::matmul::{convolution, halves, values};
use crate::backend::cpu::kernels::norm::{ScaleShift, batch, layer};
use crate::backend::cpu::kernels::{Cpu, Elements, ElementsMut, EpilogueArgs, GemmEpilogue, Matrix, conv, dense_layer};
use crate::random::Key;
use crate::spec::{Activation, Precision};

/// The same values in both formats.
struct BothFormats(Vec<f32>, Vec<u16>);

impl BothFormats {
    fn new(key: Key, len: usize) -> Self {
        let floats = values(key, len);
        let narrow = halves(&floats);
        Self(floats, narrow)
    }

    fn stored(&self, is_narrow: bool) -> Elements<'_> {
        if is_narrow { Elements::Bf16(&self.1) } else { Elements::F32(&self.0) }
    }
}

const EPILOGUES: usize = 8;

/// Runs a `kernel` that has this many results with each of some `epilogues`. It gets whether its operands are in bf16.
fn check(
    name: &str,
    len: usize,
    epilogues: impl Iterator<Item = usize>,
    kernel: impl Fn(&Cpu, bool, EpilogueArgs, ElementsMut),
) {
    let [addend, kept] = [0, 1].map(|seed| BothFormats::new(Key::new(seed, name), len));
    let run = |cpu: &Cpu, case: usize, is_narrow: bool, result: ElementsMut, beside: ElementsMut| {
        let (adding, kept) = (EpilogueArgs::adding(Some(addend.stored(is_narrow))), kept.stored(is_narrow));
        let epilogue = match case % EPILOGUES {
            0 => EpilogueArgs::default(),
            1 => adding,
            2 => adding.activate(Activation::Relu, None),
            3 => adding.gradient(Activation::Relu, kept),
            4 => EpilogueArgs::default().gradient(Activation::Relu, kept),
            5 => EpilogueArgs::adding(Some(addend.stored(false))).activate(Activation::Relu, None),
            6 => adding.gradient(Activation::Gelu, kept),
            _ => adding.activate(Activation::Gelu, Some(beside)),
        };
        kernel(cpu, is_narrow, epilogue, result)
    };
    let cpus = Vec::from_iter(Cpu::every_kind(Precision::Bf16, 1).into_iter().zip(Cpu::every_kind(Precision::Bf16, 3)));
    for case in epilogues {
        for (one, three) in &cpus {
            let ([mut result, mut beside], mut found) =
                ([(); 2].map(|()| vec![0.0; len]), [(); 2].map(|()| vec![0; len]));
            run(one, case, false, ElementsMut::F32(&mut result), ElementsMut::F32(&mut beside));
            let [to_result, to_beside] = found.each_mut().map(|own| ElementsMut::Bf16(own));
            run(three, case, true, to_result, to_beside);
            assert!(result.iter().any(|&value| value != 0.0));
            assert!(found == [halves(&result), halves(&beside)], "{name} with epilogue {case}, {three:?}");
        }
    }
}

#[test]
fn dense_layers() {
    // Columns that are whole strips and that are not, and sums of one block and of two.
    for [rows, inputs, outputs] in [[70, 40, 64], [33, 1100, 32], [35, 1030, 17], [1, 1, 1], [140, 7, 544]] {
        let key = Key::new(0, "dense");
        let (x, weight) = (BothFormats::new(key, rows * inputs), values(key.with(1), inputs * outputs));
        let bias = Vec::from_iter(values(key.with(2), outputs).into_iter().map(f32::abs));
        check(
            &format!("{rows}×{inputs}×{outputs}"),
            rows * outputs,
            0..if rows == 1 { 2 } else { EPILOGUES },
            |cpu, is_narrow, epilogue, y| {
                let finish = GemmEpilogue { bias: Some(&bias), relu: rows % 2 == 0, epilogue };
                dense_layer::multiply(cpu, false, x.stored(is_narrow), Matrix::new(&weight, outputs), finish, y)
            },
        );
    }
}

#[test]
fn convolutions() {
    // The side, the kernel, the stride, and then the groups with their channels and filters.
    let cases = [
        (6, 1, 1, [1, 32, 64]),
        (7, 1, 2, [1, 64, 32]),
        (7, 3, 2, [1, 32, 64]),
        (12, 3, 1, [1, 32, 32]),
        (16, 4, 2, [1, 24, 40]),
        (5, 3, 2, [2, 32, 32]),
        (5, 3, 1, [16, 1, 1]),
        (9, 3, 1, [1, 3, 7]),
    ];
    for (case, (side, kernel, stride, sizes)) in cases.into_iter().enumerate() {
        let conv = &convolution([side; 2], [[kernel; 2], [stride; 2], [1; 2], [(kernel - 1) / 2; 2]], sizes).unwrap();
        let (key, name, samples) = (Key::new(case as u64, "convolution"), format!("{conv:?}"), 3);
        let x = BothFormats::new(key, samples * conv.window.input_pixels() * conv.channels);
        let dy = BothFormats::new(key.with(1), samples * conv.window.output_pixels() * conv.filters);
        let weight = &values(key.with(2), conv.depth() * conv.filters)[..];
        check(&name, dy.0.len(), [0, 2 + case % 2 * 5].into_iter(), |cpu, is_narrow, epilogue, y| {
            conv::forward(cpu, (conv, false), (x.stored(is_narrow), weight), epilogue.into(), y)
        });
        check(&name, x.0.len(), [3, 4 + case % 2 * 2].into_iter(), |cpu, is_narrow, epilogue, dx| {
            conv::input_gradient(cpu, conv, (dy.stored(is_narrow), weight), epilogue, dx)
        });
    }
}

#[test]
fn norms() {
    for [rows, width] in [[37, 3], [1301, 16], [9, 300]] {
        let (key, name) = (Key::new(0, "norm"), format!("{rows}×{width}"));
        let [x, dy] = [0, 1].map(|own| BothFormats::new(key.with(own), rows * width));
        let [weight, bias] = &[2, 3].map(|own| values(key.with(own), width));
        let affine = ScaleShift { weight, bias, eps: 1e-5 };
        check(&name, rows * width, 0..EPILOGUES, |cpu, is_narrow, epilogue, y| {
            let [stats, mean, variance] = &mut [2 * width, width, width].map(|len| vec![0.0; len]);
            batch::train(cpu, affine, 0.1, (width == 3, epilogue), x.stored(is_narrow), (y, [stats, mean, variance]))
        });
        let stats = &values(key.with(4), 2 * width);
        check(&name, rows * width, 0..1, |cpu, is_narrow, _, dx| {
            let [d_weight, d_bias] = &mut [(); 2].map(|()| vec![0.0; width]);
            batch::gradient(cpu, [x.stored(is_narrow), dy.stored(is_narrow)], [weight, stats], dx, [d_weight, d_bias])
        });
        check(&name, rows * width, 0..1, |cpu, _, _, y| {
            layer::forward(cpu, affine, true, &x.0, y, &mut vec![0.0; 2 * rows])
        });
    }
}
