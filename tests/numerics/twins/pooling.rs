//! Pooling against its definition, on images that are cut into several bands, and in both formats.

use super::matmul::{Rig, values};
use super::pooled::pooling_of;
use crate::backend::cpu::kernels::elements::StoredElement;
use crate::backend::cpu::kernels::{Cpu, Elements, ElementsMut, EpilogueArgs, pooling};
use crate::random::Key;
use crate::spec::{Precision, Window};

/// Returns the output, followed by the input's gradient. The first of equal maxima wins.
fn by_definition(window: &Window, channels: usize, is_max: bool, [x, dy]: [&[f32]; 2]) -> Vec<f64> {
    let (mut y, mut dx) = (vec![0.0; dy.len()], vec![0.0; x.len()]);
    for output in 0..dy.len() {
        let (pixel, channel) = (output / channels, output % channels);
        let (sample, place) = (pixel / window.output_pixels(), pixel % window.output_pixels());
        let padded = [0, 1].map(|axis| {
            let start = [place / window.output[1], place % window.output[1]][axis] * window.stride[axis];
            start..(start + window.kernel[axis]).min(window.input[axis] + 2 * window.pad[axis])
        });
        let real = |axis: usize| {
            let unpadded = padded[axis].clone().filter_map(move |at| at.checked_sub(window.pad[axis]));
            unpadded.filter(move |&at| at < window.input[axis])
        };
        let element = |row, column| ((sample * window.input[0] + row) * window.input[1] + column) * channels + channel;
        let mut terms = Vec::from_iter(real(0).flat_map(|row| real(1).map(move |column| element(row, column))));
        let mut share = 1.0 / (padded[0].len() * padded[1].len()) as f64;
        if is_max {
            let winner = terms.iter().fold(terms[0], |best, &at| if x[at] > x[best] { at } else { best });
            (terms, share) = (vec![winner], 1.0);
        }
        for at in terms {
            y[output] += share * f64::from(x[at]);
            dx[at] += share * f64::from(dy[output]);
        }
    }
    [y, dx].concat()
}

#[test]
fn pooling_agrees_with_the_definition_in_bands_and_in_either_format() {
    let (rig, cpus) = (Rig::in_f32(), Cpu::every_kind(Precision::Bf16, 3));
    for case in 0..40 {
        let (key, is_max) = (Key::new(case, "pooling"), case % 2 == 0);
        let window = pooling_of([0, 1].map(|axis| 1 + key.below(axis, 40)), key.with(0));
        let (samples, channels) = (1 + key.below(2, 3), 1 + key.below(3, 90));
        let [x, dy] = [(1, window.input_pixels()), (2, window.output_pixels())]
            .map(|(index, pixels)| values(key.with(index), samples * pixels * channels));
        let run = |cpu: &Cpu, [x, dy]: [Elements; 2], [y, dx]: [ElementsMut; 2]| {
            if is_max {
                let mut winners = vec![f32::NAN; dy.len()];
                pooling::max(cpu, &window, channels, x, y, &mut winners);
                pooling::max_gradient(cpu, &window, channels, (dy, &winners), EpilogueArgs::default(), dx);
            } else {
                pooling::average(cpu, &window, channels, x, y);
                pooling::average_gradient(cpu, &window, channels, dy, EpilogueArgs::default(), dx);
            }
        };
        let in_f32 = |cpu: &Cpu, results: &mut [f32]| {
            let (y, dx) = results.split_at_mut(dy.len());
            run(cpu, [Elements::F32(&x), Elements::F32(&dy)], [y, dx].map(ElementsMut::F32))
        };
        let expected = by_definition(&window, channels, is_max, [&x, &dy]);
        rig.check(&format!("{window:?}, {channels} channels"), &expected, in_f32);

        let narrow = [&x, &dy].map(|all| Vec::from_iter(all.iter().copied().map(u16::narrowed)));
        for cpu in &cpus {
            let (mut wide, mut rounded) = (vec![0.0; expected.len()], vec![u16::MAX; expected.len()]);
            in_f32(cpu, &mut wide);
            let (y, dx) = rounded.split_at_mut(dy.len());
            run(cpu, narrow.each_ref().map(|all| Elements::Bf16(all)), [y, dx].map(ElementsMut::Bf16));
            assert!(rounded.into_iter().eq(wide.into_iter().map(u16::narrowed)), "{window:?}, {cpu:?}");
        }
    }
}
