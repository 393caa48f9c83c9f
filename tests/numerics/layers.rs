//! Each layer's output, gradients and starting weights.

use super::fixtures::{Case, cases};
use super::probe::{Numbers, differentiated};
use super::{assert_agree, backends, cpus, disagreement_beyond, reference};
use crate::backend::Backend;
use crate::frontend::testing::trial;
use crate::ir::model::Graph;
use crate::ir::program::{Program, ValueId, layout};
use crate::runtime::executor::Executor;
use crate::runtime::initialize::initialize;
use crate::spec::{Precision, Shape};

/// Reorders a tensor from PyTorch's layout to ours.
pub fn channels_last(values: &[f32], shape: Shape) -> Vec<f32> {
    let Shape::Image { channels, .. } = shape else { return values.to_vec() };
    let reorder = |sample: &[f32]| {
        (0..sample.len()).map(|at| sample[at % channels * shape.positions() + at / channels]).collect::<Vec<_>>()
    };
    values.chunks(shape.elements()).flat_map(reorder).collect()
}

pub fn numbers(case: &Case, graph: &Graph) -> Numbers {
    assert_eq!(graph.parameters.len(), case.count("before/"), "{}", case.text);
    let parameters = graph.parameters.iter().map(|parameter| {
        let name = format!("before/{}", parameter.name);
        assert_eq!(parameter.dims, case.dims(&name), "{name} of {}", case.text);
        let (theirs, mut ours) = (case.tensor(&name), vec![0.0; parameter.elements()]);
        layout::for_each_element(parameter, |their, our| ours[our] = theirs[their]);
        ours
    });
    let x = channels_last(&case.tensor("x"), graph.input());
    Numbers { samples: case.dims("x")[0], x, dy: case.tensor("dy"), parameters: parameters.collect() }
}

/// Holds a layer's outputs, gradients and statistics to PyTorch's, within a `share` of each tensor's largest value.
pub fn assert_as_in_pytorch(case: &Case, backend: &Backend, share: f32) {
    let graph = &trial(&case.text, &case.shape, "").network;
    let numbers = numbers(case, graph);
    let about = |what: &str| format!("{what} of {} on {:?}, {backend:?}", case.text, case.shape);
    let compare = |found: &[f32], expected: &[f32], what: &str| {
        assert_eq!(disagreement_beyond(share, found, expected), None, "{}", about(what));
    };
    let check = |found: &[f32], what: &str| compare(found, &case.tensor(what), what);
    check(&numbers.run(backend, graph, false).0[0], "evaluated");

    let (outputs, after) = numbers.run(backend, graph, true);
    check(&outputs[0], "y");
    assert_eq!(outputs.len() - 1, case.count("gradient/"), "{}", about("the gradients"));
    for (index, gradient) in differentiated(graph).into_iter().zip(&outputs[1..]) {
        match index.map(|index| &graph.parameters[index]) {
            Some(parameter) => check(&layout::to_pytorch(parameter, gradient), &format!("gradient/{}", parameter.name)),
            None => compare(gradient, &channels_last(&case.tensor("gradient/x"), graph.input()), "dx"),
        }
    }
    for (parameter, values) in graph.parameters.iter().zip(&after).filter(|(parameter, _)| !parameter.trainable) {
        check(values, &format!("after/{}", parameter.name));
    }
}

#[test]
fn outputs_and_gradients_agree_with_pytorch() {
    for backend in backends() {
        for case in cases("layer").into_iter().chain(cases("tiled")) {
            assert_as_in_pytorch(&case, &backend, 1e-4);
        }
    }
}

/// These are large enough to be cut into several tasks and chunks, and smooth, so that rounding moves nothing far.
pub const LARGER: [(&str, &[usize], usize); 8] = [
    ("embedding(40) -> class_token -> lstm(70) -> rms_norm -> gru(50) -> drop_path(0.3)", &[6], 40),
    ("conv_transpose(12, 3, stride = 2) -> group_norm(3) -> lrn(3, alpha = 1) -> upsample(2)", &[5, 9, 9], 9),
    ("conv1d(40, 3) -> first_token", &[30, 20], 20),
    ("conv(20, 3, pad = 1, bias = false) -> batch_norm -> silu -> avg_pool(3, stride = 2)", &[2, 24, 23], 9),
    ("max_pool(3, stride = 2) -> layer_norm -> softmax", &[19, 21, 20], 7),
    ("position -> (identity + (layer_norm -> attention(2, causal = true, dropout = 0.3))) -> gelu", &[35, 40], 30),
    ("concat(dense(300) -> dropout(0.4), tanh) -> batch_norm", &[70], 130),
    ("identity * (global_avg_pool -> dense(channels) -> sigmoid)", &[24, 9, 9], 20),
];

#[test]
fn larger_layers_agree_with_the_reference_and_ignore_the_threads() {
    for (text, shape, samples) in LARGER {
        let graph = &trial(text, shape, "").network;
        let numbers = Numbers::random(graph, samples);
        let run = |backend: &Backend| <[_; 2]>::from(numbers.run(backend, graph, true)).concat();
        let expected = run(&reference());
        for (one, three) in cpus(Precision::F32, 1).into_iter().zip(cpus(Precision::F32, 3)) {
            let found = run(&one);
            assert!(found == run(&three), "{text} depends on the threads, {three:?}");
            for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
                assert_agree(found, expected, &format!("tensor {index} of {text}, {one:?}"));
            }
        }
    }
}

#[test]
fn batch_norm_keeps_its_precision_far_from_zero() {
    let graph = &trial("batch_norm", &[3, 40, 40], "").network;
    let mut numbers = Numbers::random(graph, 8);
    // Multiples of 1/64 stay exact when 256 is added, and normalising takes the shift out again.
    numbers.x.iter_mut().for_each(|x| *x = (*x * 64.0).round() / 64.0);
    let expected = numbers.run(&reference(), graph, true).0;
    numbers.x.iter_mut().for_each(|x| *x += 256.0);
    for backend in backends().iter() {
        assert_agree(&numbers.run(backend, graph, true).0[0], &expected[0], &format!("{backend:?}"));
    }
}

/// PyTorch's masks cannot be had, so this is `nn.Dropout` by its definition.
#[test]
fn dropout_scales_what_it_keeps_and_is_off_in_evaluation() {
    let graph = &trial("dropout(0.25)", &[5000], "").network;
    let numbers = Numbers::random(graph, 4);
    for backend in backends() {
        assert_eq!(numbers.run(&backend, graph, false).0[0], numbers.x);
        let (outputs, _) = numbers.run(&backend, graph, true);
        let kept: Vec<bool> = outputs[0].iter().map(|&y| y != 0.0).collect();
        let masked = |values: &[f32]| {
            values.iter().zip(&kept).map(|(value, &kept)| f32::from(kept) * value / 0.75).collect::<Vec<_>>()
        };
        assert_agree(&outputs[0], &masked(&numbers.x), "y");
        assert_agree(&outputs[1], &masked(&numbers.dy), "dx");
        assert!((14_800..15_200).contains(&kept.iter().filter(|&&kept| kept).count()));
        assert_ne!(kept[..5000], kept[5000..10_000]);
    }
}

#[test]
fn drop_path_keeps_or_drops_each_sample_whole() {
    let graph = &trial("drop_path(0.25)", &[3, 4], "").network;
    let numbers = Numbers::random(graph, 2000);
    for backend in backends() {
        assert_eq!(numbers.run(&backend, graph, false).0[0], numbers.x);
        let y = numbers.run(&backend, graph, true).0.remove(0);
        let scaled = |(x, y): (&[f32], &[f32])| x.iter().map(|x| f32::from(y[0] != 0.0) * x / 0.75).collect::<Vec<_>>();
        assert_agree(&y, &numbers.x.chunks(12).zip(y.chunks(12)).flat_map(scaled).collect::<Vec<_>>(), "y");
        assert!((1440..1560).contains(&y.chunks(12).filter(|y| y[0] != 0.0).count()));
    }
}

#[test]
fn weights_start_from_pytorchs_distributions() {
    let backend = reference();
    for case in cases("start") {
        let graph = &trial(&case.text, &case.shape, "").network;
        let program = Program::probe(graph, 1, false, backend.fusion());
        let mut executor = Executor::new(&backend, &program).unwrap();
        let mut frame = executor.frame(program).unwrap();
        initialize(&mut executor, &mut frame, graph, 0, &[]).unwrap();
        assert_eq!(graph.parameters.len(), case.count(""));
        for (index, parameter) in graph.parameters.iter().enumerate() {
            let values = executor.read(&mut frame, ValueId(index), 0, <[f32]>::to_vec).unwrap();
            if case.text == "sinusoids" {
                assert_agree(&values, &case.tensor(&parameter.name), "the encoding");
                continue;
            }
            let moment = |around: f64, power| {
                values.iter().map(|&v| (f64::from(v) - around).powi(power)).sum::<f64>() / values.len() as f64
            };
            let mean = moment(0.0, 1);
            let (found, expected) =
                ([mean, moment(mean, 2).sqrt(), moment(mean, 4).powf(0.25)], case.tensor(&parameter.name));
            // Each side is a constant, or a sample of thousands of values.
            let close = found
                .iter()
                .zip(&expected)
                .all(|(found, &value)| (found - f64::from(value)).abs() <= 0.04 * f64::from(expected[1]));
            assert!(close, "{} of {}: {found:?}, not {expected:?}", parameter.name, case.text);
        }
    }
}
