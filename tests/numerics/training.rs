//! The losses, the optimizers and the schedules against PyTorch's numbers.

use burn::tensor::{Device, Tensor};

use super::fixtures::cases;
use super::probe::Numbers;
use super::{assert_agree, backends};
use crate::backend::Backend;
use crate::backend::step::Step;
use crate::frontend::testing::trial;
use crate::ir::program::{Instruction, Op, Program, ProgramValue, Storage, ValueId, ValueSize};
use crate::record::Pass;
use crate::runtime::executor::Executor;
use crate::spec::{Loss, Tuning};

/// Runs one instruction. `writes` go in with what they hold, and come out changed.
pub fn run(backend: &Backend, op: Op, step: &Step, reads: &[&[f32]], writes: &mut [Vec<f32>]) {
    let all: Vec<&[f32]> = reads.iter().copied().chain(writes.iter().map(Vec::as_slice)).collect();
    let ids: Vec<_> = (0..all.len()).map(ValueId).collect();
    let (read_ids, write_ids) = ids.split_at(reads.len());
    let program = Program {
        batch: step.samples,
        values: ids
            .iter()
            .map(|id| ProgramValue {
                size: ValueSize::Fixed(all[id.0].len()),
                storage: Storage::State(id.0),
                format: Default::default(),
            })
            .collect(),
        instructions: vec![Instruction {
            rows: None,
            span: None,
            op,
            reads: read_ids.into(),
            writes: write_ids.into(),
            layer: None,
            pass: Pass::Forward,
            flops: 0,
        }],
        state: all.iter().map(|values| values.len()).collect(),
        ..Program::default()
    };
    let mut executor = Executor::new(backend, &program).unwrap();
    let mut frame = executor.frame(program).unwrap();
    ids.iter().for_each(|&id| executor.write(&mut frame, id, 0, |to| to.copy_from_slice(all[id.0])).unwrap());
    executor.run(&mut frame, step).unwrap();
    for (&id, values) in write_ids.iter().zip(writes) {
        *values = executor.read(&mut frame, id, 0, <[f32]>::to_vec).unwrap();
    }
}

#[test]
fn five_steps_of_each_optimizer_agree_with_pytorch() {
    for backend in backends() {
        for case in cases("optimizer") {
            let optimizer = trial("identity", &[1], &format!("optimizer = {}", case.text)).training.optimizer;
            let (start, gradients, after) = (case.tensor("start"), case.tensor("gradients"), case.tensor("after"));
            let len = start.len();
            let mut state = [vec![start], vec![vec![0.0; len]; optimizer.rule.moments()]].concat();
            assert_eq!(gradients.len(), 5 * len);
            for (index, (gradient, expected)) in gradients.chunks(len).zip(after.chunks(len)).enumerate() {
                let step = Step { update: Some((index + 1, 1.0)), ..Step::default() };
                run(&backend, Op::Update(Tuning { optimizer, delay: 0 }), &step, &[gradient], &mut state);
                assert_agree(&state[0], expected, &format!("step {index} of {}, {backend:?}", case.text));
            }
        }
    }
}

#[test]
fn cross_entropy_agrees_with_pytorch_and_with_burns_autodiff() {
    for case in cases("loss") {
        let training = trial("identity", &[1], &format!("loss = {}", case.text)).training;
        let Loss::CrossEntropy { smoothing, .. } = training.objectives[0].loss else { panic!("{}", case.text) };
        let (logits, labels) = (case.tensor("logits"), case.tensor("labels"));
        let taped = by_the_tape(&logits, &labels, smoothing as f32);
        for backend in backends() {
            let mut outputs = [vec![0.0; 2 * labels.len()], vec![0.0; logits.len()]];
            let step = Step { samples: labels.len(), ..Step::default() };
            run(&backend, Op::CrossEntropy { smoothing: smoothing as f32 }, &step, &[&logits, &labels], &mut outputs);
            let (losses, right): (Vec<f32>, Vec<f32>) = outputs[0].chunks(2).map(|score| (score[0], score[1])).unzip();
            let about = format!("{}, {backend:?}", case.text);
            assert_agree(&losses, &case.tensor("losses"), &about);
            assert_eq!(right, case.tensor("right"), "{about}");
            assert_agree(&outputs[1], &case.tensor("gradient"), &about);
            assert_agree(&outputs[1], &taped, &about);
        }
    }
}

/// A loss that has a target for each element, by its name.
pub fn element_loss(name: &str, delta: f64) -> Loss {
    match name {
        "bce" => Loss::Bce,
        "mse" => Loss::Mse,
        "mae" => Loss::Mae,
        "huber" => Loss::Huber { delta },
        _ => trial("identity", &[1], "loss = cross_entropy").training.objectives[0].loss.clone(),
    }
}

/// Each element's loss, and the gradient of the mean, for samples of this `width`.
pub fn compare(backend: &Backend, loss: &Loss, [outputs, targets]: [&[f32]; 2], width: usize) -> [Vec<f32>; 2] {
    let numbers = Numbers { samples: outputs.len() / width, x: outputs.into(), dy: targets.into(), parameters: vec![] };
    let graph = &trial("identity", &[width], "").network;
    let program = Program::loss_probe(graph, loss, numbers.samples + 1, backend.fusion());
    let (results, (mut executor, mut frame)) = (program.outputs.clone(), numbers.load(backend, program));
    executor.run(&mut frame, &numbers.step()).unwrap();
    [0, 1].map(|which| executor.read(&mut frame, results[which], numbers.samples, <[f32]>::to_vec).unwrap())
}

#[test]
fn the_other_losses_agree_with_pytorch() {
    for case in cases("criterion") {
        let (outputs, targets, rows) = (case.tensor("outputs"), case.tensor("targets"), case.tensor("rows"));
        let width = outputs.len() / rows.len();
        let loss = element_loss(&case.text, 3.0);
        for backend in backends() {
            let (results, about) =
                (compare(&backend, &loss, [&outputs, &targets], width), format!("{loss:?}, {backend:?}"));
            assert_agree(&results[0].chunks(width).map(|row| row.iter().sum()).collect::<Vec<_>>(), &rows, &about);
            assert_agree(&results[1], &case.tensor("gradient"), &about);
        }
    }
}

fn by_the_tape(logits: &[f32], labels: &[f32], smoothing: f32) -> Vec<f32> {
    let device = Device::flex().autodiff();
    let leaf = Tensor::<1>::from_floats(logits, &device).require_grad();
    let criterion = burn::nn::loss::CrossEntropyLossConfig::new().with_smoothing(Some(smoothing)).init(&device);
    let loss = criterion.forward(
        leaf.clone().reshape([labels.len(), logits.len() / labels.len()]),
        Tensor::<1>::from_floats(labels, &device).int(),
    );
    leaf.grad(&loss.backward()).unwrap().into_data().try_into_vec().unwrap()
}

#[test]
fn schedules_agree_with_pytorch() {
    for case in cases("schedule") {
        let training = trial("identity", &[1], &format!("batch = 12, epochs = 3, schedule = {}", case.text)).training;
        let rates: Vec<_> = (0..12).map(|update| training.factor(update) as f32).collect();
        assert_agree(&rates, &case.tensor("rates"), &case.text);
    }
}
