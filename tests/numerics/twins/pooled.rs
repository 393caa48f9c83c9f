//! The gradients that follow the winners of a max pooling, against the definition. They are called whether or not they pay.

use super::matmul::{Rig, convolution, for_each_term, values};
use crate::backend::cpu::kernels::{Cpu, Elements, ElementsMut, EpilogueArgs, conv, pooling};
use crate::random::Key;
use crate::spec::{Isa, Window};

/// A pooling over an image of this size, which may be padded, skip pixels, overlap and hang over the edges.
pub fn pooling_of(input: [usize; 2], key: Key) -> Window {
    let draw = |index: u64, count: usize| [0, 1].map(|axis| key.with(index).below(axis, count));
    let (kernel, stride) = ([0, 1].map(|axis| input[axis].min(1 + draw(0, 3)[axis])), draw(1, 3).map(|less| 1 + less));
    let pad = [0, 1].map(|axis| draw(2, 2)[axis].min(kernel[axis] / 2));
    let output = [0, 1].map(|axis| {
        let rounded_up = (input[axis] + 2 * pad[axis] - kernel[axis]).div_ceil(stride[axis]) + 1;
        rounded_up.min((input[axis] + pad[axis]).div_ceil(stride[axis]))
    });
    Window { input, output, kernel, stride, dilation: [1; 2], pad }
}

#[test]
fn gradients_from_the_winners_agree_with_the_definition() {
    let (rig, mut checked) = (Rig::new(), 0);
    for case in 0..150 {
        let key = Key::new(case, "pooled");
        let pair =
            |index: u64, least: usize, count: usize| [0, 1].map(|axis| least + key.with(index).below(axis, count));
        let (geometry, sizes) =
            ([pair(1, 1, 6), pair(2, 1, 2), [1; 2], pair(3, 0, 3)], [1, 1 + key.below(0, 9), 1 + key.below(1, 19)]);
        let Some(conv) = convolution(pair(0, 1, if case % 10 == 0 { 70 } else { 14 }), geometry, sizes) else {
            continue;
        };
        let (pool, samples) = (pooling_of(conv.window.output, key.with(4)), 1 + key.below(2, 5));
        let (image, pooled) = (conv.window.output_pixels() * conv.filters, pool.output_pixels() * conv.filters);
        let [x, addend] = [5, 6].map(|own| values(key.with(own), samples * conv.window.input_pixels() * conv.channels));
        let [weight, y, dy] = [(7, conv.depth() * conv.filters), (8, samples * image), (9, samples * pooled)]
            .map(|(own, len)| values(key.with(own), len));
        let mut winners = vec![0.0; dy.len()];
        pooling::max(
            &Cpu::new(Isa::Portable, 1),
            &pool,
            conv.filters,
            Elements::F32(&y),
            ElementsMut::F32(&mut vec![0.0; dy.len()]),
            &mut winners,
        );

        let mut spread = vec![0.0; y.len()];
        for (at, (&dy, winner)) in dy.iter().zip(&winners).enumerate() {
            spread[at / pooled * image + winner.to_bits() as usize + at % conv.filters] += f64::from(dy);
        }
        let (mut dx, mut dw) = (Vec::from_iter(addend.iter().copied().map(f64::from)), vec![0.0; weight.len()]);
        for_each_term(&conv, samples, |input, tap, output| {
            dx[input] += spread[output] * f64::from(weight[tap]);
            dw[tap] += spread[output] * f64::from(x[input]);
        });
        let name = format!("{samples} samples of {conv:?} and {pool:?}");
        rig.check(&format!("weight gradient, {name}"), &dw, |cpu, dw| {
            conv::pooled::weight_gradient(cpu, (&conv, &pool), [&x, &dy, &winners], dw)
        });
        rig.check(&format!("input gradient, {name}"), &dx, |cpu, dx| {
            let epilogue = EpilogueArgs::adding(Some(Elements::F32(&addend)));
            conv::pooled::input_gradient(cpu, (&conv, &pool), [&dy, &winners, &weight], epilogue, dx)
        });
        checked += 1;
    }
    assert!(checked > 100, "{checked}");
}
