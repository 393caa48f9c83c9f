//! CUDA's kernels against the CPU's. These tests are ignored by default, because they need a GPU or the emulator.

use super::fixtures::cases;
use super::fusion::FUSED;
use super::layers::{LARGER, assert_as_in_pytorch};
use super::probe::Numbers;
use super::{disagreement_beyond, open};
use crate::backend::Backend;
use crate::backend::cpu::kernels::{Cpu, best_isa};
use crate::backend::cuda::StatisticsPool;
use crate::backend::cuda::driver::{AllReduce, Communicator, GpuTarget, Memory, TensorCores};
use crate::frontend::testing::trial;
use crate::ir::program::{Exchange, Parallelism, Program};
use crate::runtime::comparison::{Discrepancy, compare as compare_instructions};
use crate::spec::{DeviceKind, Precision};

/// The first GPU, as if it were the one that `change` makes of it.
fn pretending(precision: Precision, change: impl FnOnce(GpuTarget) -> GpuTarget) -> Backend {
    let mut backend = open(DeviceKind::Cuda, precision);
    let Backend::Cuda(cuda) = &mut backend else { unreachable!() };
    cuda.gpu.target = change(cuda.gpu.target);
    backend
}

fn as_ampere(target: GpuTarget) -> GpuTarget {
    let tensor_cores = target.tensor_cores.min(TensorCores::Ampere);
    GpuTarget { shared_bytes: target.shared_bytes.min(99 << 10), tensor_cores, uses_library: false, ..target }
}

/// The first GPU as it is, and as if it had no tensor cores and little shared memory. In bf16, there is one between.
pub fn backends(precision: Precision) -> Vec<Backend> {
    let oldest = |target| GpuTarget {
        multiprocessors: 8,
        shared_bytes: 64 << 10,
        tensor_cores: TensorCores::None,
        ..as_ampere(target)
    };
    let mut all = vec![open(DeviceKind::Cuda, precision), pretending(precision, oldest)];
    all.extend((precision == Precision::Bf16).then(|| pretending(precision, as_ampere)));
    all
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
pub const ATTENTIONS: [(&str, &[usize], usize); 6] = [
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

/// Compares each instruction of a training step. Each case's layers get a head with two classes.
fn compare_steps(backends: &[Backend], tolerance: f32, cases: &[(&str, &[usize], usize)]) {
    let mut errors = Vec::new();
    for (&(text, shape, samples), backend) in cases.iter().flat_map(|case| backends.iter().map(move |own| (case, own)))
    {
        let Backend::Cuda(cuda) = backend else { unreachable!() };
        let precision = cuda.gpu.target.precision;
        let cpu = Backend::from(Cpu::new(best_isa(), 4).with_precision(precision));
        let trial = trial(&format!("{text}\nflatten -> dense(2)"), shape, &format!("batch = {samples}"));
        let program =
            Program::training(&trial.network, &trial.training, 0, backend.fusion(), &Parallelism::none(samples));
        let found =
            compare_instructions(&trial.network, program[0].clone(), [&cpu, backend], (precision, tolerance)).unwrap();
        errors.extend(found.map(|Discrepancy { kernels, found, expected }| {
            format!("{text}, {backend:?}: {kernels} gives {found}, not {expected}")
        }));
    }
    assert!(errors.is_empty(), "{errors:#?}");
}

/// One bf16 is within 0.4% of the f32 that it was rounded from. Attention also rounds its probabilities.
const BF16_TOLERANCE: f32 = 0.012;
const TF32_TOLERANCE: f32 = 0.003;

/// These have each pass of a dense layer and of a convolution, with sums, signs and ragged edges.
const PRODUCTS: [(&str, &[usize], usize); 2] = [
    ("conv(24, 1) -> batch_norm -> relu -> conv(72, 3, 2, pad = 1) -> max_pool(5)", &[8, 11, 9], 3),
    ("dense(264) -> gelu -> dense(7)", &[35, 70], 4),
];

const TOLERANCES: [(Precision, f32); 3] =
    [(Precision::F32, 1e-4), (Precision::Tf32, TF32_TOLERANCE), (Precision::Bf16, BF16_TOLERANCE)];

/// The first GPU once for each tile of its matmuls. In bf16, some are there without `wgmma` too.
fn with_each_tile(precision: Precision) -> Vec<Backend> {
    // With one multiprocessor, few products are split.
    let with = |number| move |target| GpuTarget { forced_tile: Some(number), multiprocessors: 1, ..target };
    let mut backends = Vec::from_iter((0..10).map(|number| pretending(precision, with(number))));
    if precision == Precision::Bf16 {
        backends.extend((0..4).map(|number| pretending(precision, |target| with(number)(as_ampere(target)))));
    }
    backends
}

#[test]
#[ignore = "needs a GPU, or the emulator"]
fn each_tile_agrees_with_the_cpu_in_each_precision() {
    for (precision, tolerance) in TOLERANCES {
        compare_steps(&with_each_tile(precision), tolerance, &PRODUCTS);
    }
}

#[test]
#[ignore = "needs a GPU, or the emulator"]
fn each_tile_agrees_with_pytorch_in_each_precision() {
    for (precision, tolerance) in TOLERANCES {
        for (number, backend) in with_each_tile(precision).iter().enumerate() {
            let cases = cases("tiled");
            let (products, chains) = cases.split_at(2);
            products.iter().for_each(|case| assert_as_in_pytorch(case, backend, tolerance));
            // These have tiles of their own, and round several times. PyTorch's autocast is off by 1.5% on that attention.
            let tolerance = if precision == Precision::F32 { tolerance } else { 2.5 * tolerance };
            chains.iter().filter(|_| number == 0).for_each(|case| assert_as_in_pytorch(case, backend, tolerance));
        }
    }
}

/// Each has values in bf16 that other kernels than matmuls read and write, at widths with and without whole packs.
const STORED_IN_BF16: [(&str, &[usize], usize); 7] = [
    (
        "conv(16, 3) -> conv(16, 3, groups = 16) -> batch_norm -> silu -> avg_pool(2) -> conv(6, 1) -> max_pool(2)",
        &[3, 13, 12],
        3,
    ),
    (
        "conv(12, 2, 2) -> conv(24, 3, groups = 12) -> group_norm(3) -> conv(16, 2, groups = 2) -> batch_norm -> relu",
        &[4, 12, 12],
        2,
    ),
    (
        "conv(8, 1) -> conv_transpose(16, 3, 2) -> batch_norm -> relu -> conv(5, 3, 3, dilation = 2) -> batch_norm",
        &[3, 5, 4],
        3,
    ),
    ("dense(7) -> (identity + (layer_norm -> dense(7) -> tanh)) -> dropout(0.3) -> rms_norm -> dense(9)", &[5, 6], 3),
    ("dense(16) -> concat(identity, dense(8)) -> class_token -> layer_norm -> attention(3) -> mean_tokens", &[9, 6], 3),
    ("dense(4104) -> layer_norm -> dense(8) -> gru(8)", &[2, 8], 2),
    ("dense(256) -> relu -> (identity + dense(256)) -> dense(264) -> gelu", &[130, 256], 2),
];

#[test]
#[ignore = "needs a GPU, or the emulator"]
fn values_in_bf16_agree_with_the_cpu() {
    compare_steps(&backends(Precision::Bf16), BF16_TOLERANCE, &STORED_IN_BF16);
}

/// These are pieces of ResNet-50, ViT-B and GPT-2, in batches that fill a GPU.
const FULL_SIZE: [(&str, &[usize], usize); 5] = [
    ("conv(64, 7, 2, pad = 3) -> batch_norm -> relu -> max_pool(3, 2, pad = 1) -> conv(256, 1) -> global_avg_pool", &[3, 224, 224], 16),
    (
        "conv(256, 1) -> batch_norm -> relu -> (conv(512, 1, 2) + (conv(128, 3, 2, pad = 1) -> batch_norm -> relu -> conv(512, 1) -> batch_norm))
            -> relu -> conv(256, 3, pad = 1) -> global_avg_pool",
        &[64, 28, 28],
        100,
    ),
    ("patches(16, 768) -> class_token -> (identity + (layer_norm -> attention(12))) -> mean_tokens", &[3, 224, 224], 32),
    ("(identity + (layer_norm -> attention(12, causal = true))) -> mean_tokens", &[1024, 768], 4),
    ("(identity + (layer_norm -> dense(3072) -> gelu -> dense(768))) -> mean_tokens", &[1024, 768], 4),
];

#[test]
#[ignore = "needs a GPU"]
fn full_size_layers_agree_with_the_cpu_in_bf16() {
    let changes: [fn(GpuTarget) -> GpuTarget; 3] =
        [|target| target, |target| GpuTarget { uses_library: false, ..target }, as_ampere];
    let in_bf16 = changes.map(|change| pretending(Precision::Bf16, change));
    compare_steps(&in_bf16, BF16_TOLERANCE, &FULL_SIZE);
}

#[test]
#[ignore = "needs a GPU"]
fn full_size_layers_agree_with_the_cpu_in_tf32() {
    compare_steps(&[open(DeviceKind::Cuda, Precision::Tf32)], TF32_TOLERANCE, &FULL_SIZE);
}

/// A token takes one kernel here, except with 24 units. The batches end within a tile, and some depths within a step.
const RECURRENCES: [(&str, &[usize], usize); 3] =
    [("lstm(48) -> gru(16)", &[3, 5], 35), ("gru(272) -> lstm(24)", &[2, 4], 3), ("lstm(272)", &[2, 4], 17)];

#[test]
#[ignore = "needs a GPU, or the emulator"]
fn recurrences_agree_with_the_cpu_in_each_precision() {
    compare(&RECURRENCES);
    compare_in(Precision::Tf32, TF32_TOLERANCE, &RECURRENCES);
    compare_in(Precision::Bf16, 0.02, &RECURRENCES);
}

#[test]
#[ignore = "needs a GPU, or the emulator"]
fn a_nan_goes_through_a_matmul_in_each_precision() {
    let graph = &trial("dense(3)", &[4], "").network;
    let mut numbers = Numbers::random(graph, 2);
    // This is the NaN that a GPU's arithmetic gives.
    numbers.x[1] = f32::from_bits(0x7fff_ffff);
    for backend in Precision::ALL.into_iter().flat_map(backends) {
        let y = numbers.run(&backend, graph, false).0.remove(0);
        assert_eq!(
            Vec::from_iter(y.iter().map(|own| own.is_nan())),
            [true, true, true, false, false, false],
            "{backend:?}"
        );
    }
}

/// One GPU is no group to train in, but it lets the real library run.
#[test]
#[ignore = "needs a GPU and NCCL"]
fn nccl_serves_a_group_of_one() {
    let Backend::Cuda(cuda) = &open(DeviceKind::Cuda, Precision::F32) else { unreachable!() };
    let (gpu, communicator) = (&cuda.gpu, Communicator::all(&[0]).unwrap().pop().expect("NCCL is installed"));
    let holding = |values: [f32; 2]| {
        let memory = Memory::zeros(2).unwrap();
        memory.write(bytemuck::cast_slice(&values)).map(|()| memory).unwrap()
    };
    let [mean, variance] = [[1.0, -2.0], [3.0, 6.0]].map(holding);
    let results = [[0.0; 2], [0.0; 2], [0.0; 2], [1.0; 2]].map(holding);
    let exchange = Exchange::Moments { momentum: 0.5, positions: 2 };
    let pool = StatisticsPool::new(gpu, exchange, [1, 4], &results.each_ref().map(|own| own.span(2))).unwrap();
    pool.gather(gpu, &communicator, &[(&mean, 2), (&variance, 2)]).unwrap();
    pool.join(gpu, &[2]).unwrap();
    // The running variance moves half of the way to the unbiased one of four rows.
    assert_eq!(results.each_ref().map(|own| own.read(2).unwrap()), [[1.0, -2.0], [3.0, 6.0], [0.5, -1.0], [2.5, 4.5]]);

    let sum = AllReduce::new(2).unwrap();
    sum.memory.write(bytemuck::cast_slice(&[7.0f32, 8.0])).unwrap();
    sum.start(gpu, &communicator).unwrap();
    sum.copy_out(gpu, &[(&mean, 2)]).unwrap();
    assert_eq!(mean.read(2).unwrap(), [7.0, 8.0]);
}
