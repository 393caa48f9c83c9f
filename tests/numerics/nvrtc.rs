//! Compiles CUDA's kernels without running them. These tests are ignored by default, because they need NVRTC.

use std::collections::HashSet;

use rayon::prelude::*;

use super::cuda::ATTENTIONS;
use super::fixtures::cases;
use super::fusion::FUSED;
use super::layers::LARGER;
use crate::backend::cuda::Recorder;
use crate::backend::cuda::driver::{DeviceSlice, GpuTarget, Kernel, KernelCompiler, Nvrtc, TensorCores};
use crate::frontend::testing::{TestWorld, trial};
use crate::ir::program::{Fusion, Parallelism, Program, ValueId};
use crate::spec::{FLOPS_THAT_SHARE_A_GPU, Precision};

fn kernels(programs: &[Program], capability: usize, precision: Precision) -> Vec<Kernel> {
    let target = GpuTarget {
        multiprocessors: 132,
        shared_bytes: if capability == 90 { 227 << 10 } else { 99 << 10 },
        tensor_cores: TensorCores::of(capability),
        precision,
        uses_library: false,
        is_packable: false,
        forced_tile: None,
    };
    let mut kernels = HashSet::new();
    for program in programs {
        let span = |&ValueId(value): &ValueId| {
            let own = program.values[value];
            DeviceSlice::at(256 * value as u64, 0).holding(own.size.of(program.batch), own.format)
        };
        let is_packable = program.flops() as f64 * program.batch as f64 <= FLOPS_THAT_SHARE_A_GPU;
        let mut recorder = Recorder::new(GpuTarget { is_packable, ..target }, program.sizes());
        for one in program.instructions.iter().filter(|one| !one.is_exchange()) {
            let [reads, writes] = [&one.reads, &one.writes].map(|values| Vec::from_iter(values.iter().map(span)));
            recorder.add(&one.op, &reads, &writes);
        }
        kernels.extend(recorder.queue.kernels());
    }
    Vec::from_iter(kernels)
}

fn compile(programs: &[Program], capability: usize, precision: Precision) {
    let (cache, nvrtc) =
        (crate::data::cache().map(|cache| cache.join("kernels")), Nvrtc::find(capability, 13).unwrap());
    let compiler = KernelCompiler { nvrtc, capability, cache, threads: crate::host::probe::probe(None, None).threads };
    let codes = compiler.compile(&kernels(programs, capability, precision)).unwrap();
    assert!(!codes.is_empty() && codes.iter().all(|code| code.starts_with(b"\x7fELF")));
}

/// The training step of each trial of a spec.
fn steps(spec: &str, fusion: Fusion) -> Vec<Program> {
    let outcome = TestWorld(&[("test.exp", spec)]).evaluate(&[]);
    assert!(!outcome.diagnostics.iter().any(|found| found.is_error()), "{:?}", outcome.diagnostics);
    let trials = outcome.experiments.into_iter().flat_map(|experiment| experiment.trials);
    let compile = |own: crate::spec::Trial<_>| {
        Program::training(&own.network, &own.training, 0, fusion, &Parallelism::new(&own.place, &own.training))
    };
    trials.flat_map(compile).collect()
}

const SELF_TEST: &str = include_str!("../../src/workspace/gpu_test.exp");

/// Compiles the kernels of every optimizer, loss and layer.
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
    let attentions = [ATTENTIONS[0], ATTENTIONS[1]].map(|(text, shape, samples)| {
        Program::probe(&trial(text, shape, "").network, samples, true, Fusion::Epilogues)
    });
    let programs: Vec<_> = layers.chain(declared).chain(larger).chain(trainings).chain(attentions).collect();

    compile(&programs, 90, Precision::F32);
    compile(&programs[programs.len() - 1..], 80, Precision::Tf32);
    compile(&steps(SELF_TEST, Fusion::EpiloguesAndRounding), 90, Precision::Bf16);
}

#[test]
#[ignore = "needs the NVRTC of CUDA 12, and that of CUDA 13"]
fn the_self_test_compiles_for_each_kind_of_gpu() {
    for capability in [70, 80, 120] {
        compile(&steps(SELF_TEST, Fusion::Epilogues), capability, Precision::F32);
        compile(&steps(SELF_TEST, Fusion::EpiloguesAndRounding), capability, Precision::Bf16);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn no_kernel_of_a_benchmark_spills_in_bf16() {
    let specs = [include_str!("../../specs/bench.exp"), include_str!("../../benchmarks/large_gpu.exp")];
    let programs = specs.map(|spec| steps(spec, Fusion::EpiloguesAndRounding)).concat();
    let (usual, all) = (KernelCompiler::options(90), kernels(&programs, 90, Precision::Bf16));
    let spill_of = |source: String| {
        let strict = ["--ptxas-options=--warn-on-spills", "--ptxas-options=--warning-as-error"];
        let options = Vec::from_iter(usual.iter().map(String::as_str).chain(strict));
        let call = source.lines().last()?.split('(').next()?.to_owned();
        let log = Nvrtc::find(90, 13).unwrap().compile(source, &options).err()?;
        Some(format!("{call}: {}", log.lines().find(|line| line.starts_with("ptxas"))?))
    };
    // With 32 registers for each thread, a large tile must spill.
    let large = all.iter().map(Kernel::source).find(|source| source.contains("__launch_bounds__(256, 1)")).unwrap();
    let cramped = large.replace("__launch_bounds__(256, 1)", "__launch_bounds__(256, 8)");
    assert!(spill_of(cramped.replace("#define HOPPER 1", "#define HOPPER 0")).unwrap().contains("spill"));
    let spilling: Vec<_> = all.par_iter().map(Kernel::source).filter_map(spill_of).collect();
    assert!(spilling.is_empty(), "{spilling:#?}");
}
