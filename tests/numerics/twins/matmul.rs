//! The matmul and convolution kernels against scalar twins, on seeded shapes that cross every tile and block edge.

use crate::backend::cpu::kernels::matmul::{matmul, weight_gradient};
use crate::backend::cpu::kernels::{Cpu, Elements, ElementsMut, EpilogueArgs, GemmEpilogue, Matrix, conv, reduce};
use crate::numerics::assert_agree;
use crate::random::Key;
use crate::spec::{Convolution, Isa, Precision, Window};

/// bf16 holds these exactly, so both precisions have the same result.
pub fn values(key: Key, len: usize) -> Vec<f32> {
    (0..len as u64).map(|index| burn::tensor::bf16::from_f32(key.uniform(index) - 0.5).to_f32()).collect()
}

/// Runs `kernel` on every instruction set. The result must agree with `expected`, and be the same on one thread, on three,
/// and when it is cut for a large node.
pub struct Rig(Vec<[Cpu; 3]>);

impl Rig {
    fn of(kinds: impl Fn(usize) -> Vec<Cpu>) -> Self {
        let all = kinds(1).into_iter().zip(kinds(3)).zip(kinds(1)).zip([192, 21, 56].into_iter().cycle());
        let together = |(((one, three), mut many), threads): (((Cpu, Cpu), Cpu), usize)| {
            many.rehearse(threads);
            [one, three, many]
        };
        Self(all.map(together).collect())
    }

    pub fn new() -> Self {
        Self::of(|threads| {
            let with_tiles = Cpu::every_kind(Precision::Bf16, threads).into_iter().filter(|cpu| cpu.simd.has_tiles());
            Cpu::every_kind(Precision::F32, threads).into_iter().chain(with_tiles).collect()
        })
    }

    /// Leaves out the tiles of bf16, for a kernel that rounds what it computes on the way.
    pub fn in_f32() -> Self {
        Self::of(|threads| Cpu::every_kind(Precision::F32, threads))
    }

    /// Has only the instruction sets that pair products, as far as the CPU has them.
    pub fn for_pairs() -> Self {
        Self::of(|threads| {
            [Isa::Avx2Fadd, Isa::Avx512Fadd].repeat(2).into_iter().map(|isa| Cpu::new(isa, threads)).collect()
        })
    }

    pub fn check(&self, case: &str, expected: &[f64], kernel: impl Fn(&Cpu, &mut [f32])) {
        let expected: Vec<f32> = expected.iter().map(|&value| value as f32).collect();
        let run = |cpu: &Cpu| {
            let mut result = vec![f32::NAN; expected.len()];
            kernel(cpu, &mut result);
            result
        };
        for [one, others @ ..] in &self.0 {
            let alone = run(one);
            assert_agree(&alone, &expected, &format!("{case}, {one:?}"));
            for cpu in others {
                assert!(run(cpu) == alone, "{case} depends on the threads, {cpu:?}");
            }
        }
    }
}

#[test]
fn matmuls_agree_with_the_definition() {
    let rig = Rig::new();
    let small = (0..300)
        .map(|case| [1, 2, 3].map(|axis| 1 + Key::new(case, "size").below(axis, [0, 20, 20, 140][axis as usize])));
    let large = [
        [33, 2100, 65],
        [1030, 33, 31],
        [200, 800, 70],
        [7, 385, 530],
        [800, 9, 17],
        [101, 1000, 3],
        [1, 1, 1],
        [32, 131, 150],
        [16, 70, 65],
        [515, 5, 513],
    ];
    for (case, [rows, depth, columns]) in small.chain(large.into_iter().flat_map(|sizes| [sizes; 12])).enumerate() {
        let key = Key::new(case as u64, "product");
        let (a, b, bias) =
            (values(key.with(0), rows * depth), values(key.with(1), depth * columns), values(key, columns));
        let (flip_a, flip_b, finished) = (case & 1 == 1, case & 2 == 2, case % 3 == 0);
        let element = |index: usize| {
            let (row, column) = (index / columns, index % columns);
            let left = |step: usize| f64::from(a[if flip_a { step * rows + row } else { row * depth + step }]);
            let right =
                |step: usize| f64::from(b[if flip_b { column * depth + step } else { step * columns + column }]);
            let sum: f64 = (0..depth).map(|step| left(step) * right(step)).sum();
            if finished { (sum + f64::from(bias[column])).max(0.0) } else { sum }
        };
        let expected: Vec<_> = (0..rows * columns).map(element).collect();
        let a = if flip_a { Matrix::new(&a, rows).transpose() } else { Matrix::new(&a, depth) };
        let b = if flip_b { Matrix::new(&b, depth).transpose() } else { Matrix::new(&b, columns) };
        let finish = GemmEpilogue { bias: finished.then_some(&bias), relu: finished, ..GemmEpilogue::default() };
        rig.check(&format!("case {case}: {rows}×{depth}×{columns}"), &expected, |cpu, c| {
            if flip_a && !flip_b && !finished {
                weight_gradient(cpu, a.transpose(), b, c)
            } else {
                matmul(cpu, a, b, finish, c)
            }
        });
    }
}

/// Calls `term` with the indices into the input, the weights and the output of every term of a convolution.
pub fn for_each_term(conv: &Convolution, samples: usize, mut term: impl FnMut(usize, usize, usize)) {
    let Window { input, output, kernel, stride, dilation, pad } = conv.window;
    let (channels, filters) = (conv.channels / conv.groups, conv.filters / conv.groups);
    for out_pixel in 0..samples * output[0] * output[1] {
        let (sample, at) =
            (out_pixel / (output[0] * output[1]), [out_pixel / output[1] % output[0], out_pixel % output[1]]);
        for tap in 0..kernel[0] * kernel[1] {
            let taps = [tap / kernel[1], tap % kernel[1]];
            let [row, column] =
                [0, 1].map(|axis| (at[axis] * stride[axis] + taps[axis] * dilation[axis]).wrapping_sub(pad[axis]));
            if row >= input[0] || column >= input[1] {
                continue;
            }
            let pixel = (sample * input[0] + row) * input[1] + column;
            for channel in 0..channels {
                for filter in 0..conv.filters {
                    term(
                        pixel * conv.channels + filter / filters * channels + channel,
                        (tap * channels + channel) * conv.filters + filter,
                        out_pixel * conv.filters + filter,
                    );
                }
            }
        }
    }
}

pub fn convolution(
    input: [usize; 2],
    [kernel, stride, dilation, pad]: [[usize; 2]; 4],
    sizes: [usize; 3],
) -> Option<Convolution> {
    let output = |axis: usize| {
        Some((input[axis] + 2 * pad[axis]).checked_sub(dilation[axis] * (kernel[axis] - 1) + 1)? / stride[axis] + 1)
    };
    let [groups, channels, filters] = sizes;
    let window = Window { input, output: [output(0)?, output(1)?], kernel, stride, dilation, pad };
    Some(Convolution { window, channels: groups * channels, filters: groups * filters, groups })
}

#[test]
fn convolutions_agree_with_the_definition() {
    let rig = Rig::new();
    let small = (0..450).filter_map(|case| {
        let key = Key::new(case, "geometry");
        let pair =
            |index: u64, least: usize, count: usize| [0, 1].map(|axis| least + key.with(index).below(axis, count));
        let sizes = match case {
            350.. => [8 + key.below(0, 30), 1 + key.below(1, 4), 1 + key.below(2, 4)],
            250.. => [2 + key.below(0, 70), 1, 1],
            _ => [[1, 1, 2, 3][key.below(0, 4)], 1 + key.below(1, 10), 1 + key.below(2, 36)],
        };
        Some((
            1 + key.below(3, 4),
            convolution(pair(0, 1, 11), [pair(1, 1, 4), pair(2, 1, 3), pair(3, 1, 2), pair(4, 0, 4)], sizes)?,
        ))
    });
    let square = |side, kernel, stride, pad, sizes| {
        convolution([side; 2], [[kernel; 2], [stride; 2], [1; 2], [pad; 2]], sizes).unwrap()
    };
    let large = [
        (2, square(37, 3, 1, 1, [1, 5, 20])),
        (19, square(4, 3, 1, 1, [1, 64, 70])),
        (35, square(6, 1, 2, 0, [1, 16, 64])),
        (2, square(5, 3, 1, 1, [1, 130, 140])),
        (3, square(13, 3, 1, 1, [1, 32, 48])),
        (2, square(9, 5, 1, 2, [1, 32, 32])),
        (2, square(63, 11, 4, 2, [1, 3, 16])),
        (3, square(7, 3, 2, 1, [12, 1, 1])),
        (2, square(26, 3, 1, 1, [64, 1, 1])),
        (9, square(4, 5, 1, 2, [600, 1, 1])),
        (2, square(26, 3, 1, 1, [19, 4, 4])),
        (3, square(9, 3, 1, 2, [23, 2, 3])),
        (3, square(9, 3, 1, 0, [35, 3, 1])),
        (11, square(5, 1, 1, 0, [1, 360, 365])),
        (5, square(7, 1, 2, 0, [1, 520, 255])),
        (16, square(7, 1, 2, 0, [1, 100, 250])),
        (40, square(15, 3, 2, 1, [2, 17, 33])),
        (3, square(4, 4, 1, 0, [1, 19, 21])),
        (2, convolution([7, 9], [[3, 2], [2, 1], [1, 3], [2, 1]], [1, 130, 129]).unwrap()),
    ];
    // Every way in which tiles hang over the edges, and sums in chunks, in blocks of tiles and in blocks of channels.
    let tiled = (0..40).filter_map(|case| {
        let key = Key::new(case, "tiles");
        let pair = |index: u64, count: usize| [0, 1].map(|axis| key.with(index).below(axis, count));
        let (kernel, sizes) = ([3 + 2 * key.below(0, 2); 2], [1, 16 << key.below(1, 2), 16 + 32 * key.below(2, 3)]);
        Some((5, convolution(pair(0, 8).map(|len| len + 5), [kernel, [1; 2], [1; 2], pair(1, 5)], sizes)?))
    });
    let many = [
        (3, convolution([1, 1100], [[1, 3], [1; 2], [1; 2], [0, 1]], [1, 32, 32]).unwrap()),
        (13, square(32, 3, 1, 1, [1, 13, 19])),
        (8, square(32, 6, 2, 2, [1, 24, 40])),
        (13, square(32, 3, 1, 1, [1, 16, 16])),
        (19, square(15, 5, 1, 2, [1, 48, 32])),
        (8, square(7, 3, 1, 1, [1, 208, 80])),
        (9, square(14, 3, 1, 1, [1, 40, 70])),
        (9, convolution([13, 7], [[3; 2], [1; 2], [1; 2], [1, 2]], [1, 33, 48]).unwrap()),
    ];
    let tiled: Vec<_> = tiled.chain(many).filter(|(samples, conv)| conv.pays_for_winograd(*samples)).collect();
    assert!(many[6..].iter().all(|(_, conv)| conv.winograd_tile() == [5, 5]));
    assert!(tiled.len() > 25 && tiled.ends_with(&many), "{}", tiled.len());
    for (case, (samples, conv)) in small.chain(large).chain(tiled).enumerate() {
        check_convolution(&rig, case, (samples, &conv), &BY_RULE);
    }
}

/// It is called whether or not it pays, so that the sizes can be small: along tokens, with channels that end within a
/// vector, and with strides whose phases have taps that are zeros or have no pixel.
#[test]
fn winograds_method_agrees_with_the_definition() {
    let (rig, mut checked) = (Rig::in_f32(), 0);
    let kernels = [(2, 1), (3, 1), (5, 1), (3, 2), (4, 2), (5, 2), (6, 2), (9, 2), (4, 3), (8, 3), (11, 4)];
    for case in 0..264 {
        let (key, (side, stride)) = (Key::new(case as u64, "winograd"), kernels[case / 2 % kernels.len()]);
        let [kernel, stride] = [side, stride].map(|size| if case % 2 == 0 { [size; 2] } else { [1, size] });
        let input = [0, 1].map(|axis| 1 + key.with(0).below(axis as u64, 7 * stride[axis] + side));
        let pad = [0, 1].map(|axis| key.with(1).below(axis as u64, kernel[axis] + 1));
        let sizes = [1, 1 + key.below(0, 20), 1 + key.below(1, 20)];
        if let Some(conv) = convolution(input, [kernel, stride, [1; 2], pad], sizes) {
            check_convolution(&rig, case, (1 + key.below(2, 2), &conv), &WINOGRAD);
            checked += 1;
        }
    }
    assert!(checked > 200, "{checked}");
}

/// The three passes of a convolution.
#[allow(clippy::type_complexity, reason = "these are the kernels' own signatures")]
struct ConvPasses {
    forward: fn(&Cpu, &Convolution, Elements, &[f32], GemmEpilogue, &mut [f32]),
    input_gradient: fn(&Cpu, &Convolution, Elements, &[f32], EpilogueArgs, &mut [f32]),
    weight_gradient: fn(&Cpu, &Convolution, [Elements; 2], &mut [f32]),
}

const BY_RULE: ConvPasses = ConvPasses {
    forward: |cpu, conv, x, weight, finish, y| {
        conv::forward(cpu, (conv, false), (x, weight), finish, ElementsMut::F32(y))
    },
    input_gradient: |cpu, conv, dy, weight, epilogue, dx| {
        conv::input_gradient(cpu, conv, (dy, weight), epilogue, ElementsMut::F32(dx))
    },
    weight_gradient: conv::weight_gradient,
};

const WINOGRAD: ConvPasses = ConvPasses {
    forward: conv::winograd::forward,
    input_gradient: conv::winograd::input_gradient,
    weight_gradient: |cpu, conv, [x, dy], dw| {
        let samples = x.len() / (conv.window.input_pixels() * conv.channels);
        conv::winograd::weight_gradient(cpu, conv, samples, [x, dy], dw)
    },
};

/// The bits of values that bf16 holds exactly.
pub fn halves(values: &[f32]) -> Vec<u16> {
    values.iter().map(|&value| half::bf16::from_f32(value).to_bits()).collect()
}

fn check_convolution(rig: &Rig, case: usize, (samples, conv): (usize, &Convolution), passes: &ConvPasses) {
    let key = Key::new(case as u64, "convolution");
    let [x, addend] = [0, 3].map(|index| values(key.with(index), samples * conv.window.input_pixels() * conv.channels));
    let dy = values(key.with(1), samples * conv.window.output_pixels() * conv.filters);
    let (weight, bias) = (values(key.with(2), conv.depth() * conv.filters), values(key, conv.filters));
    let mut y: Vec<_> = bias.iter().cycle().take(dy.len()).map(|&bias| f64::from(bias)).collect();
    let addend = case.is_multiple_of(3).then_some(&addend[..]);
    let mut dx = Vec::from_iter((0..x.len()).map(|index| addend.map_or(0.0, |addend| f64::from(addend[index]))));
    let mut dw = vec![0.0; weight.len()];
    for_each_term(conv, samples, |input, tap, output| {
        y[output] += f64::from(x[input]) * f64::from(weight[tap]);
        dx[input] += f64::from(dy[output]) * f64::from(weight[tap]);
        dw[tap] += f64::from(dy[output]) * f64::from(x[input]);
    });
    let finish = GemmEpilogue { bias: Some(&bias), relu: case % 4 < 2, ..GemmEpilogue::default() };
    if finish.relu {
        y.iter_mut().for_each(|y| *y = y.max(0.0));
    }
    let name = format!("{samples} samples of {conv:?}");
    // The operands are stored in each combination of formats in turn.
    let stored = [&x, &dy].map(|values| halves(values));
    let x = if case % 5 < 2 { Elements::Bf16(&stored[0]) } else { Elements::F32(&x) };
    let dy = if case % 7 < 3 { Elements::Bf16(&stored[1]) } else { Elements::F32(&dy) };
    rig.check(&format!("forward, {name}"), &y, |cpu, y| (passes.forward)(cpu, conv, x, &weight, finish, y));
    rig.check(&format!("input gradient, {name}"), &dx, |cpu, dx| {
        (passes.input_gradient)(cpu, conv, dy, &weight, EpilogueArgs::adding(addend.map(Elements::F32)), dx)
    });
    rig.check(&format!("weight gradient, {name}"), &dw, |cpu, dw| (passes.weight_gradient)(cpu, conv, [x, dy], dw));
}

#[test]
fn column_sums_agree_with_the_definition() {
    let rig = Rig::new();
    for (rows, width) in [(1, 1), (5, 3), (70_001, 6), (9000, 16), (700, 255), (333, 257), (40, 5000)] {
        let x = values(Key::new(0, "sums"), rows * width);
        let column = |column: usize| x[column..].iter().step_by(width).map(|&x| f64::from(x)).sum();
        let expected: Vec<f64> = (0..width).map(column).collect();
        rig.check(&format!("{rows}×{width}"), &expected, |cpu, y| reduce::sum_rows(cpu, Elements::F32(&x), y));
    }
}
