//! Paired products against the definition: at the edges of their tiles, blocks and parts, and on operands that are hard for them.

use super::matmul::Rig;
use crate::backend::cpu::kernels::optimizer::OptimizerStep;
use crate::backend::cpu::kernels::{Cpu, Elements, EpilogueArgs, GemmEpilogue, Matrix, dense, matmul};
use crate::random::Key;
use crate::spec::{Activation, Isa, Optimizer, Precision, Rule, Update};

/// Unlike sums of short numbers, sums of these are rounded, so a change in their order shows.
pub fn values(key: Key, len: usize) -> Vec<f32> {
    (0..len as u64).map(|index| key.uniform(index) - 0.5).collect()
}

/// Returns each element of `a · b`, and the sum of the sizes of its terms.
pub fn by_definition(a: Matrix, b: Matrix) -> [Vec<f64>; 2] {
    let (mut sums, mut sizes) = (vec![0.0; a.rows * b.columns], vec![0.0; a.rows * b.columns]);
    for step in 0..a.columns {
        let right = Vec::from_iter((0..b.columns).map(|column| f64::from(b.at(step, column))));
        for (row, (sums, sizes)) in sums.chunks_exact_mut(b.columns).zip(sizes.chunks_exact_mut(b.columns)).enumerate()
        {
            let left = f64::from(a.at(row, step));
            for ((sum, size), right) in sums.iter_mut().zip(sizes).zip(&right) {
                *sum += left * right;
                *size += (left * right).abs();
            }
        }
    }
    [sums, sizes]
}

pub fn view(values: &[f32], [rows, columns]: [usize; 2], is_transposed: bool) -> Matrix<'_> {
    if is_transposed { Matrix::new(values, rows).transpose() } else { Matrix::new(values, columns) }
}

fn product(cpu: &Cpu, a: Matrix, b: Matrix) -> Vec<f32> {
    let mut c = vec![f32::NAN; a.rows * b.columns];
    dense::multiply(cpu, a, b, GemmEpilogue::default(), &mut c);
    c
}

/// Both instruction sets that pair products, as far as the CPU has them.
fn pairing_cpus() -> [Cpu; 2] {
    [Isa::Avx2Fadd, Isa::Avx512Fadd].map(|isa| Cpu::new(isa, 2))
}

/// Rows, steps and columns.
const SIZES: [usize; 3] = [243, 1040, 250];

#[test]
fn large_products_agree_with_the_definition() {
    let rig = Rig::for_pairs();
    let sizes = [
        [240, 96, 240],
        [241, 97, 241],
        [244, 1040, 247],
        [243, 522, 249],
        [242, 1091, 255],
        [245, 272, 240],
        [240, 274, 241],
        [137, 99, 1030],
        [127, 101, 3090],
        [249, 104, 257],
        [251, 107, 273],
    ];
    for (case, [rows, depth, columns]) in sizes.into_iter().flat_map(|sizes| [sizes; 4]).enumerate() {
        let key = Key::new(case as u64, "paired");
        let [a, b, bias, addend] = [(0, rows * depth), (1, depth * columns), (2, columns), (3, rows * columns)]
            .map(|(own, len)| values(key.with(own), len));
        let (a, b) = (view(&a, [rows, depth], case & 1 == 1), view(&b, [depth, columns], case & 2 == 2));
        let (name, [sums, _]) = (format!("case {case}: {rows}×{depth}×{columns}"), by_definition(a, b));
        let added = |sums: Vec<f64>| Vec::from_iter(sums.iter().zip(&addend).map(|(sum, &term)| sum + f64::from(term)));
        if case % 3 == 0 {
            rig.check(&name, &added(sums), |cpu, c| {
                c.copy_from_slice(&addend);
                dense::add_product(cpu, a, b, c)
            });
            continue;
        }
        let rectified = sums.iter().zip(bias.iter().cycle()).map(|(sum, &bias)| (sum + f64::from(bias)).max(0.0));
        let expected = Vec::from_iter(added(rectified.collect()).into_iter().map(f64::tanh));
        rig.check(&name, &expected, |cpu, c| {
            let epilogue = EpilogueArgs::adding(Some(Elements::F32(&addend))).activate(Activation::Tanh, None);
            dense::multiply(cpu, a, b, GemmEpilogue { bias: Some(&bias), relu: true, epilogue }, c)
        });
    }
}

#[test]
fn large_weight_gradients_and_their_updates_agree_with_the_definition() {
    let (rig, key) = (Rig::for_pairs(), Key::new(0, "update"));
    let optimizer = Optimizer { lr: 0.5, rule: Rule::Sgd { momentum: 0.0, nesterov: false }, weight_decay: 0.0 };
    // A short sum, one that is cut into chunks, and a long one with a result too large for that.
    for [samples, inputs, outputs] in [[193, 141, 1100], [1700, 241, 243], [1090, 771, 701]] {
        let [x, dy] = [(0, inputs), (1, outputs)].map(|(own, width)| values(key.with(own), samples * width));
        let (x, dy, name) =
            (Matrix::new(&x, inputs), Matrix::new(&dy, outputs), format!("{samples}×{inputs}×{outputs}"));
        let [gradient, _] = by_definition(x.transpose(), dy);
        rig.check(&name, &gradient, |cpu, dw| dense::weight_gradient(cpu, x, dy, dw));
        rig.check(&name, &Vec::from_iter(gradient.iter().map(|gradient| 1.0 - 0.5 * gradient)), |cpu, weight| {
            weight.fill(1.0);
            dense::update_weight(
                cpu,
                x,
                dy,
                OptimizerStep::new(optimizer, Update { number: 1, lr: 0.5 }, &mut [weight]),
            )
        });
    }
}

#[test]
fn every_element_keeps_its_digits_however_the_operands_are_scaled() {
    let ([rows, depth, columns], key) = (SIZES, Key::new(0, "scales"));
    let spread = |axis: u64, index: usize| 10f32.powf(24.0 * key.with(axis).uniform(index as u64) - 12.0);
    let outlier = |step: usize| if step == 7 { 1e6 } else { 1.0 };
    /// From a row or column and a step, it gives the factors on an element of `a` and on one of `b`.
    type Factors<'a> = &'a dyn Fn([usize; 2]) -> [f32; 2];
    let cases: [(&str, Factors); 5] = [
        ("rows and columns of any size", &|[outer, _]| [spread(0, outer), spread(1, outer)]),
        ("a feature in other units", &|[_, step]| [outlier(step), 1.0 / outlier(step)]),
        ("a large weight on a small feature", &|[_, step]| [1.0 / outlier(step), outlier(step)]),
        ("every feature in units of its own", &|[_, step]| [spread(2, step), 1.0 / spread(2, step)]),
        ("some samples with an outlier", &|[outer, step]| {
            [if outer % 3 == 0 { outlier(step) } else { 1.0 }, 1.0 / outlier(step)]
        }),
    ];
    for (name, factors) in cases {
        let [a, b] = [0, 1].map(|side| {
            let plain = values(key.with(side as u64), [rows, columns][side] * depth);
            Vec::from_iter(plain.iter().enumerate().map(|(at, value)| value * factors([at / depth, at % depth])[side]))
        });
        let (a, b) = (Matrix::new(&a, depth), Matrix::new(&b, depth).transpose());
        let [sums, sizes] = by_definition(a, b);
        for cpu in pairing_cpus() {
            for ((found, sum), size) in product(&cpu, a, b).into_iter().zip(&sums).zip(&sizes) {
                assert!((f64::from(found) - sum).abs() <= 2e-6 * size, "{name}, {cpu:?}: {found} is not {sum}");
            }
        }
    }
}

/// The products of an operand's own pairs must not add up, as they would for values of one sign.
#[test]
fn an_offset_costs_no_more_digits_than_in_a_plain_product() {
    let ([rows, depth, columns], key) = (SIZES, Key::new(0, "offsets"));
    // The offsets of `a` and of `b`, and the period with which their size goes along the steps.
    for (offsets, period) in
        [([0.5, 0.0], 1), ([1e3, 0.0], 1), ([0.0, 10.0], 1), ([10.0, 0.0], 16), ([10.0, 0.0], 3), ([3.0, 3.0], 1)]
    {
        let [a, b] = [0, 1].map(|side| {
            let plain = values(key.with(side as u64), [rows, columns][side] * depth);
            let offset = |at: usize| offsets[side] * (0.5 + key.uniform((at % depth % period) as u64));
            Vec::from_iter(plain.iter().enumerate().map(|(at, value)| value + offset(at)))
        });
        let (a, b) = (Matrix::new(&a, depth), Matrix::new(&b, depth).transpose());
        let [sums, _] = by_definition(a, b);
        let error = |cpu: &Cpu| {
            let errors = product(cpu, a, b).into_iter().zip(&sums).map(|(found, sum)| f64::from(found) - sum);
            errors.map(|error| error * error).sum::<f64>().sqrt()
        };
        let plain = error(&Cpu::new(Isa::Avx2, 2));
        for cpu in pairing_cpus() {
            let ratio = error(&cpu) / plain;
            assert!(ratio < 2.0, "{offsets:?}, {period}, {cpu:?}: {ratio} times the error");
        }
    }
}

#[test]
fn huge_values_give_finite_sums_where_the_other_operand_is_small() {
    let ([rows, depth, columns], key) = (SIZES, Key::new(0, "huge"));
    for factors in [[3e38, 1e-3], [1e-3, 3e38], [1e37, 1e-22], [1e-22, 1e37], [1e31, 1e3]] {
        let [a, b] = [0, 1].map(|side| {
            let plain = values(key.with(side as u64), [rows, columns][side] * depth);
            Vec::from_iter(plain.iter().map(|value| value * factors[side]))
        });
        let (a, b) = (Matrix::new(&a, depth), Matrix::new(&b, columns));
        let [sums, sizes] = by_definition(a, b);
        for cpu in pairing_cpus() {
            for ((found, sum), size) in product(&cpu, a, b).into_iter().zip(&sums).zip(&sizes) {
                assert!((f64::from(found) - sum).abs() <= 2e-6 * size, "{factors:?}, {cpu:?}: {found} is not {sum}");
            }
        }
    }
}

/// Optimizers such as Adam scale each element of a gradient by itself, so the small ones and the zeros matter too.
#[test]
fn sparse_operands_with_outliers_keep_their_small_sums_and_their_zeros() {
    let ([rows, depth, columns], mut zeros) = (SIZES, 0);
    // One value in so many is not zero, and some steps are larger than the rest by a factor.
    for (rarity, outliers, factor) in
        [(2, 1, 1e9), (2, 1, 1e3), (2, 40, 1e7), (2, 40, 1e3), (4, 40, 30.0), (12, 0, 1.0), (24, 0, 1.0), (100, 0, 1.0)]
    {
        let key = Key::new(rarity as u64, "sparse");
        let [a, b] = [(0, rows), (1, columns)].map(|(side, outer)| {
            let element = |at: usize| {
                let is_outlier = (at % depth).is_multiple_of(7) && at % depth / 7 < outliers;
                let size = (0.75 + key.with(2 + side).uniform(at as u64) / 4.0) * if is_outlier { factor } else { 1.0 };
                if key.with(side).below(at as u64, rarity) == 0 { size } else { 0.0 }
            };
            Vec::from_iter((0..outer * depth).map(element))
        });
        let (a, b) = (Matrix::new(&a, depth), Matrix::new(&b, depth).transpose());
        let [sums, _] = by_definition(a, b);
        for cpu in pairing_cpus() {
            for (found, expected) in product(&cpu, a, b).into_iter().zip(&sums) {
                assert!(
                    (f64::from(found) - expected).abs() <= 1e-3 * expected,
                    "{rarity}, {factor}, {cpu:?}: {found}, not {expected}"
                );
            }
        }
        zeros += sums.iter().filter(|&&sum| sum == 0.0).count();
    }
    assert!(zeros > rows * columns);
}

#[test]
fn steps_that_dwarf_the_rest_leave_each_sum_its_digits() {
    let ([rows, depth, columns], rig, key) = (SIZES, Rig::for_pairs(), Key::new(0, "outliers"));
    // One step in so many is larger by a factor. In the last three they are of too many sizes, or too many to be outliers.
    // The last of all leaves sums just above what is computed again, and those keep the fewest digits.
    for (rarity, factor, is_graded, tolerance) in [
        (197, 300.0, false, 1e-5),
        (40, 1e30, false, 1e-5),
        (30, 1e6, true, 1e-5),
        (8, 1e4, false, 1e-5),
        (8, 1e3, false, 1e-4),
    ] {
        let [mut a, mut b] = [(0, rows), (1, columns)].map(|(side, outer)| values(key.with(side), outer * depth));
        for (step, row) in b.chunks_exact_mut(columns).enumerate() {
            let factor = if is_graded { f32::powf(factor, key.uniform(step as u64)) } else { factor };
            row.iter_mut().for_each(|value| *value *= if step % rarity == 3 { factor } else { 1.0 });
            // One column has nothing but its outliers.
            row[20] *= f32::from(step % rarity == 3);
        }
        // Every other row of `a` sees none of the outliers, and one has a peak of its own.
        for row in a.chunks_exact_mut(depth).step_by(2) {
            row.iter_mut().skip(3).step_by(rarity).for_each(|value| *value = 0.0);
        }
        a[depth + 5] = 1e3;
        let (a, b) = (Matrix::new(&a, depth), Matrix::new(&b, columns));
        let [sums, sizes] = by_definition(a, b);
        rig.check(&format!("{rarity}, {factor}"), &sums, |cpu, c| c.copy_from_slice(&product(cpu, a, b)));
        for cpu in pairing_cpus() {
            for ((found, sum), size) in product(&cpu, a, b).into_iter().zip(&sums).zip(&sizes) {
                let error = (f64::from(found) - sum).abs();
                assert!(error <= tolerance * size, "{rarity}, {factor}, {cpu:?}: {found} is not {sum}");
            }
        }
    }
}

#[test]
fn what_is_not_finite_reaches_only_its_own_row_or_column() {
    pairing_cpus().into_iter().for_each(plant_what_is_not_finite);
}

fn plant_what_is_not_finite(cpu: Cpu) {
    let ([rows, depth, columns], key) = (SIZES, Key::new(0, "finite"));
    let clean = [(0, rows), (1, columns)].map(|(side, outer)| values(key.with(side), outer * depth));
    let before = product(&cpu, Matrix::new(&clean[0], depth), Matrix::new(&clean[1], columns));
    for (side, planted) in [0, 1].into_iter().flat_map(|side| [f32::NAN, f32::NEG_INFINITY].map(|value| (side, value)))
    {
        let mut operands = clean.clone();
        operands[side][5] = planted;
        let (a, b) = (Matrix::new(&operands[0], depth), Matrix::new(&operands[1], columns));
        let (found, [expected, _]) = (product(&cpu, a, b), by_definition(a, b));
        for (&found, expected) in found.iter().zip(expected) {
            let found = f64::from(found);
            assert!(
                found == expected || (found - expected).abs() < 1e-4 || found.is_nan() && expected.is_nan(),
                "{found}, {expected}"
            );
        }
        assert!(side == 1 || found[columns..] == before[columns..], "one sample has changed another");
    }
}

#[test]
fn in_bf16_the_operands_are_rounded_first() {
    let ([rows, depth, columns], key) = (SIZES, Key::new(0, "rounded"));
    let cpu = Cpu::new(Isa::Avx2Fadd, 2).with_precision(Precision::Bf16);
    let operands = [(0, rows), (1, columns)].map(|(side, outer)| values(key.with(side), outer * depth));
    let rounded =
        operands.clone().map(|all| Vec::from_iter(all.into_iter().map(|value| half::bf16::from_f32(value).to_f32())));
    for is_transposed in [false, true] {
        let [found, expected] = [(&cpu, &operands), (&Cpu::new(Isa::Avx2Fadd, 2), &rounded)].map(|(cpu, [a, b])| {
            product(cpu, view(a, [rows, depth], is_transposed), view(b, [depth, columns], is_transposed))
        });
        assert!(found == expected);
    }
}

#[test]
fn only_layers_are_paired_and_only_on_their_instruction_set() {
    let ([rows, depth, columns], key) = (SIZES, Key::new(0, "chosen"));
    let [a, b] = [(0, rows), (1, columns)].map(|(side, outer)| values(key.with(side), outer * depth));
    let (a, b) = (Matrix::new(&a, depth), Matrix::new(&b, columns));
    for pairing in pairing_cpus() {
        let isa = pairing.simd.isa();
        let without = if isa >= Isa::Avx512 { Isa::Avx512 } else { Isa::Avx2 };
        let (plain, mut of_tensor_code) = (product(&Cpu::new(without, 2), a, b), vec![0.0; rows * columns]);
        matmul::matmul(&pairing, a, b, GemmEpilogue::default(), &mut of_tensor_code);
        assert!(of_tensor_code == plain, "{isa}");
        assert_eq!(product(&pairing, a, b) != plain, pairing.simd.pairs_products(), "{isa}");
    }
}
