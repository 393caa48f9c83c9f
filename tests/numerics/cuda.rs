//! What only CUDA has. These tests are ignored by default: one needs NVRTC, and the others a GPU as well.

use super::fixtures::cases;
use super::fusion::FUSED;
use super::layers::LARGER;
use super::probe::Numbers;
use super::{disagreement_beyond, open};
use crate::backend::Backend;
use crate::backend::cpu::kernels::{Cpu, best_isa};
use crate::backend::cuda::Recorder;
use crate::backend::cuda::driver::{DeviceSlice, GpuTarget, KernelCompiler, Nvrtc};
use crate::frontend::testing::{TestWorld, trial};
use crate::ir::program::loops::BatchSizes;
use crate::ir::program::{Fusion, Parallelism, Program, ValueId};
use crate::spec::{DeviceKind, Precision};

/// The first GPU as it is, and as if it had no tensor cores and little shared memory.
pub fn backends(precision: Precision) -> Vec<Backend> {
    let mut older = open(DeviceKind::Cuda, precision);
    let Backend::Cuda(cuda) = &mut older else { unreachable!() };
    cuda.gpu.target = GpuTarget { multiprocessors: 8, shared_bytes: 64 << 10, ampere: false, ..cuda.gpu.target };
    vec![open(DeviceKind::Cuda, precision), older]
}

/// These are long enough for split-K sums, and for each size of tile. Few sizes are multiples of anything.
const LARGE: [(&str, &[usize], usize); 19] = [
    ("dense(1030)", &[2052], 1100),
    ("dense(771) -> dense(10)", &[4099], 130),
    ("dense(4096)", &[9216], 32),
    ("conv(64, 11, stride = 4, pad = 2)", &[3, 99, 97], 9),
    ("conv(192, 5, pad = 2)", &[64, 27, 27], 17),
    ("conv(6, 5, pad = 2) -> tanh -> avg_pool(2) -> conv(16, 5)", &[1, 28, 28], 65),
    ("conv(16, 3, pad = 1, bias = false) -> batch_norm", &[16, 32, 32], 64),
    ("conv(32, 3, stride = 2, pad = 1) + conv(32, 1, stride = 2)", &[16, 31, 32], 33),
    ("conv(36, (3, 2), stride = 2, dilation = 3, groups = 3)", &[30, 25, 21], 12),
    ("conv(80, 7, stride = 2, pad = 3, groups = 40) -> conv(80, 3, groups = 80)", &[40, 33, 35], 16),
    ("conv_transpose(20, 4, stride = 3, pad = 1)", &[24, 13, 11], 10),
    ("max_pool(3, stride = 2, pad = 1, ceil = true) -> global_avg_pool", &[70, 60, 62], 6),
    ("group_norm(4) -> lrn(5, alpha = 1)", &[24, 40, 41], 5),
    ("layer_norm -> softmax -> rms_norm", &[30, 3000], 9),
    ("layer_norm -> attention(3)", &[64, 192], 64),
    ("attention(2, causal = true, dropout = 0.1)", &[1100, 24], 2),
    ("embedding(300) -> position", &[200], 30),
    ("lstm(130) -> gru(520)", &[9, 64], 37),
    ("concat(identity, dense(7)) -> class_token -> dropout(0.2) -> mean_tokens", &[2000, 33], 4),
];

fn cpu_backend() -> Backend {
    Backend::from(Cpu::new(best_isa(), 4))
}

#[test]
#[ignore = "needs a GPU"]
fn large_layers_agree_with_the_cpu_and_with_themselves() {
    compare(&LARGE);
}

#[test]
#[ignore = "needs a GPU, or the emulator"]
fn smaller_layers_agree_with_the_cpu_and_with_themselves() {
    compare(&[&LARGER[..], &FUSED].concat());
}

/// These reach each tile of flash attention on one of the two GPUs, and the heads that are too wide for it.
const ATTENTIONS: [(&str, &[usize], usize); 6] = [
    ("attention(2, causal = true, dropout = 0.25)", &[150, 14], 2),
    ("attention(1)", &[65, 64], 1),
    ("attention(1, causal = true)", &[70, 128], 1),
    ("attention(1, dropout = 0.25)", &[33, 66], 2),
    ("attention(3)", &[1, 12], 2),
    ("attention(1, causal = true, dropout = 0.25)", &[9, 131], 2),
];

#[test]
#[ignore = "needs a GPU, or the emulator"]
fn attention_agrees_with_the_cpu_in_both_precisions() {
    compare(&ATTENTIONS);
    compare_in(Precision::Bf16, 0.02, &ATTENTIONS);
}

fn compare(cases: &[(&str, &[usize], usize)]) {
    compare_in(Precision::F32, 1e-4, cases);
}

fn compare_in(precision: Precision, tolerance: f32, cases: &[(&str, &[usize], usize)]) {
    let (backends, mut errors) = (backends(precision), Vec::new());
    for &(text, shape, samples) in cases {
        let graph = &trial(text, shape, "").network;
        let numbers = Numbers::random(graph, samples);
        let run = |backend: &Backend| <[_; 2]>::from(numbers.run(backend, graph, true)).concat();
        let expected = run(&cpu_backend());
        for backend in &backends {
            let found = run(backend);
            let wrong = found
                .iter()
                .zip(&expected)
                .map(|(found, expected)| disagreement_beyond(tolerance, found, expected))
                .enumerate();
            let wrong = wrong.filter_map(|(index, error)| Some(format!("tensor {index}: {}", error?)));
            let wrong = wrong.chain((found != run(backend)).then(|| "it differs from run to run".into()));
            errors.extend(wrong.map(|error| format!("{text}, {backend:?}: {error}")));
        }
    }
    assert!(errors.is_empty(), "{errors:#?}");
}

const WIDE_HEAD: &str = "dataset d { train = noise([5], 4100, 8, tokens = true) }
experiment e { data = d, model = embedding(130) -> attention(1, dropout = 0.1) -> dense(classes), batch = 4 }";

/// Compiles the kernels of every optimizer, loss and layer, without running them.
#[test]
#[ignore = "needs NVRTC"]
fn every_kernel_compiles() {
    let layers = cases("layer").into_iter().flat_map(|case| {
        let graph = trial(&case.text, &case.shape, "").network.value;
        [true, false].map(|training| Program::probe(&graph, 3, training, Fusion::Epilogues))
    });
    let declared = cases("code")
        .into_iter()
        .map(|case| Program::probe(&super::tensor_code::graph(&case.text, &case.shape), 3, true, Fusion::Epilogues));
    let larger = LARGER.into_iter().chain(FUSED).map(|(text, shape, samples)| {
        Program::probe(&trial(text, shape, "").network, samples, true, Fusion::Epilogues)
    });
    let optimizers = cases("optimizer").into_iter().map(|case| format!("optimizer = {}", case.text));
    let others = ["clip = 1, ema = 0.9, accumulate = 2", "loss = bce", "loss = cross_entropy(weights = [2])"];
    let trainings = optimizers.chain(others.map(String::from)).map(|fields| ("dense(1)", fields));
    let divided =
        ("batch_norm -> dense(4) -> dense(1)", "clip = 1, place = data_parallel(model_parallel(cpu, 2), 2)".into());
    let trainings = [divided].into_iter().chain(trainings).flat_map(|(text, fields)| {
        let trial = trial(text, &[9000], &format!("batch = 8, {fields}"));
        Program::training(
            &trial.network,
            &trial.training,
            0,
            Fusion::Epilogues,
            &Parallelism::new(&trial.place, &trial.training),
        )
    });
    let words = TestWorld(&[("test.exp", WIDE_HEAD)]).trials(&[]).remove(0);
    let head = Program::training(&words.network, &words.training, 0, Fusion::Epilogues, &Parallelism::none(4));
    let attentions = [ATTENTIONS[0], ATTENTIONS[1]].map(|(text, shape, samples)| {
        Program::probe(&trial(text, shape, "").network, samples, true, Fusion::Epilogues)
    });
    let programs: Vec<_> =
        layers.chain(declared).chain(larger).chain(trainings).chain(head).chain(attentions).collect();

    for (capability, bf16) in [(90, false), (80, true), (75, true), (120, true)] {
        let target = GpuTarget { multiprocessors: 100, shared_bytes: 96 << 10, ampere: capability >= 80, bf16 };
        let mut kernels = std::collections::HashSet::new();
        // Only GEMMs and attention differ between targets, and the last program has both.
        for program in &programs[if bf16 { programs.len() - 1 } else { 0 }..] {
            let mut recorder = Recorder::new(target, BatchSizes { own: program.batch, whole: program.batch });
            let spans = |values: &[ValueId]| {
                let span =
                    |value: &ValueId| DeviceSlice::at(value.0 as u64, program.values[value.0].size.of(program.batch));
                values.iter().map(span).collect::<Vec<_>>()
            };
            program
                .instructions
                .iter()
                .filter(|one| !one.is_exchange())
                .for_each(|one| recorder.add(&one.op, &spans(&one.reads), &spans(&one.writes)));
            kernels.extend(recorder.queue.kernels());
        }
        let cache = crate::data::cache().map(|cache| cache.join("kernels"));
        let nvrtc = Nvrtc::find(capability, 13).unwrap();
        let compiler =
            KernelCompiler { nvrtc, capability, cache, threads: crate::host::probe::probe(None, None).threads };
        let codes = compiler.compile(&Vec::from_iter(kernels)).unwrap();
        assert!(!codes.is_empty() && codes.iter().all(|code| code.starts_with(b"\x7fELF")));
    }
}
