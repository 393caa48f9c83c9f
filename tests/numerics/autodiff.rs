//! The compiler derives the backward pass by its own rules. Here burn's tape differentiates the forward pass instead.

use burn::tensor::{Device, Tensor};

use super::fixtures::cases;
use super::probe::{Numbers, differentiated};
use super::{assert_agree, backends, layers};
use crate::backend::{Backend, Buffer};
use crate::frontend::testing::trial;
use crate::ir::model::Graph;
use crate::ir::program::{Program, ValueId};
use crate::record::Pass;

/// The gradients of the input and of each trained parameter.
pub fn by_the_tape(graph: &Graph, numbers: &Numbers) -> Vec<Vec<f32>> {
    let backend = Backend::Burn(Device::flex().autodiff());
    let program = Program::probe(graph, numbers.samples, true, backend.fusion());
    let (mut executor, mut frame) = numbers.load(&backend, program);
    let program = frame.program.clone();
    let mut track = |value| {
        let place = executor.place(&mut frame, value);
        let leaf = Tensor::<1>::from_dispatch(place.take().unwrap().tensor()).require_grad();
        *place = Some(Buffer::Tensor(leaf.clone().into_dispatch()));
        leaf
    };
    let leaves: Vec<_> =
        differentiated(graph).into_iter().map(|index| track(index.map_or(program.inputs[0], ValueId))).collect();

    let forward = program.instructions.iter().take_while(|instruction| instruction.pass == Pass::Forward).count();
    executor.run_part(&mut frame, 0..forward, &numbers.step()).unwrap();
    let [y, dy] = [program.outputs[0], program.inputs[1]]
        .map(|value| Tensor::<1>::from_dispatch(executor.place(&mut frame, value).clone().unwrap().tensor()));
    let gradients = (y * dy).sum().backward();
    leaves.iter().map(|leaf| leaf.grad(&gradients).unwrap().into_data().try_into_vec().unwrap()).collect()
}

#[test]
fn every_gradient_rule_agrees_with_burns_autodiff() {
    let fixed = cases("layer").into_iter().map(|case| {
        let graph = trial(&case.text, &case.shape, "").network.value;
        (layers::numbers(&case, &graph), graph, case.text)
    });
    let random = [
        "dense(6) -> dropout(0.3)",
        "attention(2, dropout = 0.3)",
        "drop_path(0.3)",
        "identity + identity",
        "identity * identity",
    ]
    .map(|text| {
        let graph = trial(text, &[5, 4], "").network.value;
        (Numbers::random(&graph, 3), graph, text.to_string())
    });
    let backends = backends();
    for (numbers, graph, text) in fixed.chain(random) {
        let expected = by_the_tape(&graph, &numbers);
        for backend in &backends {
            let (outputs, _) = numbers.run(backend, &graph, true);
            assert_eq!(outputs.len() - 1, expected.len());
            for (index, (found, expected)) in outputs[1..].iter().zip(&expected).enumerate() {
                assert_agree(found, expected, &format!("gradient {index} of {text}, {backend:?}"));
            }
        }
    }
}
