//! Attention on sequences of several blocks of keys, with padding, masks and dropout, against its definition.

use super::matmul::{Rig, values};
use crate::backend::cpu::kernels::attention::{self, AttendedSample};
use crate::backend::cpu::kernels::elements::StoredElement;
use crate::backend::cpu::kernels::{Cpu, Elements, ElementsMut};
use crate::random::Key;
use crate::spec::{Attention, Precision};

const DROPOUT: f32 = 0.25;

/// Returns the output of one sample, and the gradient of its `qkv`.
fn by_definition(shape: &Attention, sample: &AttendedSample, [qkv, dy]: [&[f32]; 2]) -> [Vec<f64>; 2] {
    let (Attention { tokens, width, heads, causal }, size) = (*shape, shape.head_width());
    let (mut y, mut d_qkv, scale) = (vec![0.0; dy.len()], vec![0.0; qkv.len()], f64::from(shape.scale()));
    let dot = |a: &[f32], b: &[f32]| (0..size).map(|at| f64::from(a[at]) * f64::from(b[at])).sum::<f64>();
    for (head, query) in (0..heads).flat_map(|head| sample.rows.clone().map(move |query| (head, query))) {
        let place = |token: usize, part: usize| (3 * token + part) * width + head * size;
        let is_masked = |key: usize| sample.mask.is_some_and(|mask| mask[query * tokens + key] == 0.0);
        let keys = Vec::from_iter(sample.rows.clone().filter(|&key| (!causal || key <= query) && !is_masked(key)));
        let term = |key: usize| (scale * dot(&qkv[place(query, 0)..], &qkv[place(key, 1)..])).exp();
        let kept = |key: usize| {
            let index = ((head * tokens + query) * tokens + key) as u64;
            sample.dropout.map_or(1.0, |(p, draws)| f64::from(draws.dropout_factor(p, index)))
        };
        let (output, sum) = (query * width + head * size, keys.iter().map(|&key| term(key)).sum::<f64>());
        let d_probability = |key: usize| kept(key) * dot(&dy[output..], &qkv[place(key, 2)..]);
        let mean: f64 = keys.iter().map(|&key| term(key) / sum * d_probability(key)).sum();
        for key in keys {
            let probability = term(key) / sum;
            let d_score = scale * probability * (d_probability(key) - mean);
            for at in 0..size {
                y[output + at] += probability * kept(key) * f64::from(qkv[place(key, 2) + at]);
                d_qkv[place(query, 0) + at] += d_score * f64::from(qkv[place(key, 1) + at]);
                d_qkv[place(key, 1) + at] += d_score * f64::from(qkv[place(query, 0) + at]);
                d_qkv[place(key, 2) + at] += probability * kept(key) * f64::from(dy[output + at]);
            }
        }
    }
    [y, d_qkv]
}

/// Some queries see no key at all, and some none of the first block.
fn mask(key: Key, tokens: usize) -> Vec<f32> {
    let sees = |query: usize, other: usize| match query % 7 {
        0 => false,
        1 => other >= 384,
        _ => key.below((query * tokens + other) as u64, 4) > 0,
    };
    (0..tokens * tokens).map(|index| f32::from(sees(index / tokens, index % tokens))).collect()
}

/// With one head, three threads also take it in parts.
#[test]
fn long_attention_agrees_with_the_definition() {
    let rig = Rig::in_f32();
    for (case, tokens) in [103, 209, 384, 385, 400, 500, 450, 790].into_iter().enumerate() {
        let (key, heads) = (Key::new(case as u64, "attention"), 1 + case / 2 % 2);
        let shape = Attention { tokens, width: heads * [3, 17, 8][case % 3], heads, causal: case % 2 == 1 };
        // Scores this far apart make the running maximum matter.
        let qkv = Vec::from_iter(values(key.with(0), 3 * tokens * shape.width).into_iter().map(|value| 6.0 * value));
        let (dy, mask) = (values(key.with(1), tokens * shape.width), mask(key.with(2), tokens));
        let samples = [AttendedSample {
            rows: 0..tokens - case % 3 * 5,
            end: tokens,
            mask: (case % 4 > 1).then_some(&mask),
            dropout: (case > 4).then_some((DROPOUT, key.with(3))),
        }];
        let [y, d_qkv] = by_definition(&shape, &samples[0], [&qkv, &dy]);
        rig.check(&format!("{shape:?}"), &y, |cpu, y| {
            let stats = &mut vec![f32::NAN; tokens * heads];
            attention::forward(cpu, &shape, &samples, Elements::F32(&qkv), (ElementsMut::F32(y), stats))
        });
        rig.check(&format!("the gradient of {shape:?}"), &d_qkv, |cpu, d_qkv| {
            let (mut y, mut stats) = (vec![f32::NAN; dy.len()], vec![f32::NAN; tokens * heads]);
            attention::forward(cpu, &shape, &samples, Elements::F32(&qkv), (ElementsMut::F32(&mut y), &mut stats));
            attention::gradient(
                cpu,
                &shape,
                &samples,
                [&qkv, &y, &stats, &dy].map(|all| Elements::F32(all)),
                ElementsMut::F32(d_qkv),
            );
        });
    }
}

/// Returns the output and the gradient of `qkv`, one after the other.
fn both_passes<T: StoredElement>(
    cpu: &Cpu,
    (shape, samples): (&Attention, &[AttendedSample]),
    [qkv, dy]: [Elements; 2],
    view: fn(&mut [T]) -> ElementsMut,
) -> Vec<T> {
    let (mut results, stats) =
        (vec![T::narrowed(f32::NAN); 4 * dy.len()], &mut vec![0.0; dy.len() / shape.head_width()]);
    let (y, d_qkv) = results.split_at_mut(dy.len());
    attention::forward(cpu, shape, samples, qkv, (view(y), stats));
    // Tiles do not read the output.
    attention::gradient(cpu, shape, samples, [qkv, dy, Elements::F32(stats), dy], view(d_qkv));
    results
}

#[test]
fn attention_on_tiles_agrees_with_the_definition_in_either_format_and_however_it_is_cut() {
    let cases = [(200, 200, 24), (333, 290, 32), (129, 129, 24), (260, 64, 64), (65, 3, 32), (450, 385, 5)];
    for (case, (tokens, real, head_width)) in cases.into_iter().enumerate() {
        let (key, heads) = (Key::new(case as u64, "cut"), 1 + case % 2);
        let shape = Attention { tokens, width: heads * head_width, heads, causal: case % 3 != 2 };
        let halves = |key: Key, len: usize| Vec::from_iter(values(key, len).into_iter().map(u16::narrowed));
        let narrow = [halves(key.with(0), 3 * tokens * shape.width), halves(key.with(1), tokens * shape.width)];
        let [qkv, dy] = narrow.each_ref().map(|all| Vec::from_iter(all.iter().map(|half| half.widened())));
        let samples = [AttendedSample { rows: 0..real, end: tokens, mask: None, dropout: Some((DROPOUT, key)) }];
        let expected = by_definition(&shape, &samples[0], [&qkv, &dy]);
        for mut cpu in Cpu::every_kind(Precision::Bf16, 1).into_iter().filter(|cpu| cpu.simd.has_tiles()) {
            let in_f32 = |cpu: &Cpu| {
                both_passes(cpu, (&shape, &samples), [Elements::F32(&qkv), Elements::F32(&dy)], |to| {
                    ElementsMut::F32(to)
                })
            };
            let whole = in_f32(&cpu);
            for (found, expected) in [&whole[..dy.len()], &whole[dy.len()..]].into_iter().zip(&expected) {
                // The probabilities and the gradients of the scores are rounded to bf16.
                let tolerance = expected.iter().fold(0.0, |most, value| value.abs().max(most)) / 128.0;
                let is_close = |(&found, expected): (&f32, &f64)| (f64::from(found) - expected).abs() <= tolerance;
                assert!(found.iter().zip(expected).all(is_close), "{shape:?}, {cpu:?}");
            }
            for threads in [5, 24] {
                cpu.rehearse(threads);
                assert!(in_f32(&cpu) == whole, "{shape:?}, {cpu:?}");
            }
            let narrow = narrow.each_ref().map(|all| Elements::Bf16(all));
            let rounded = both_passes(&cpu, (&shape, &samples), narrow, |to| ElementsMut::Bf16(to));
            assert!(rounded.into_iter().eq(whole.into_iter().map(u16::narrowed)), "{shape:?}, {cpu:?}");
        }
    }
}
