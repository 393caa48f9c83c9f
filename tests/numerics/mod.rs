//! Our arithmetic against PyTorch's and against burn's autodiff, on every backend that this machine has.
//!
//! These tests need the crate's insides, so `src/lib.rs` includes them among its unit tests.

mod autodiff;
mod bf16;
#[cfg(feature = "cuda")]
mod cuda;
mod fixtures;
mod fusion;
mod generated;
mod layers;
#[cfg(feature = "cuda")]
mod nvrtc;
mod probe;
mod shortcuts;
mod tensor_code;
mod training;
mod twins;

use crate::backend::Backend;
use crate::backend::cpu::kernels::Cpu;
use crate::spec::{Device, DeviceKind, Machine, Precision};

fn open(kind: DeviceKind, precision: Precision) -> Backend {
    let machine: Machine = crate::host::probe::with_gpus(crate::host::probe::probe(None, None));
    assert!(!kind.is_gpu() || machine.gpus(kind).is_ok(), "{kind:?}: {:?}", machine.gpus(kind));
    Backend::new(&machine, &Device { kind, ..Device::default() }, precision).unwrap()
}

fn reference() -> Backend {
    open(DeviceKind::Reference, Precision::F32)
}

/// `cpu` with each instruction set, real or emulated.
fn cpus(precision: Precision, threads: usize) -> Vec<Backend> {
    Cpu::every_kind(precision, threads).into_iter().map(Backend::from).collect()
}

/// The backends under test: `cpu` with each instruction set, or else the kind that `EXP_TEST_GPU` names.
fn tested(precision: Precision) -> Vec<Backend> {
    match std::env::var("EXP_TEST_GPU").as_deref() {
        #[cfg(feature = "cuda")]
        Ok("cuda") => cuda::backends(precision),
        Ok("wgpu") if precision == Precision::F32 => vec![open(DeviceKind::Wgpu, precision)],
        Ok("wgpu") | Err(_) => cpus(precision, 2),
        Ok(other) => panic!("this build cannot test {other}"),
    }
}

/// The `reference` backend, and then those under test.
fn backends() -> Vec<Backend> {
    [reference()].into_iter().chain(tested(Precision::F32)).collect()
}

/// The first element that is not within 1e-4 of the largest expected value, plus 1e-6.
fn disagreement(found: &[f32], expected: &[f32]) -> Option<String> {
    disagreement_beyond(1e-4, found, expected)
}

fn disagreement_beyond(share: f32, found: &[f32], expected: &[f32]) -> Option<String> {
    if found.len() != expected.len() || expected.is_empty() {
        return Some(format!("{} values where {} were expected", found.len(), expected.len()));
    }
    let tolerance = share * expected.iter().fold(0.0, |largest: f32, value| largest.max(value.abs())) + 1e-6;
    let agrees = |index: usize| tolerance.is_finite() && (found[index] - expected[index]).abs() <= tolerance;
    (0..found.len())
        .find(|&index| !agrees(index))
        .map(|index| format!("[{index}] is {}, not {}", found[index], expected[index]))
}

#[track_caller]
pub fn assert_agree(found: &[f32], expected: &[f32], what: &str) {
    if let Some(error) = disagreement(found, expected) {
        panic!("{what}: {error}");
    }
}

#[test]
fn the_comparison_itself_can_fail() {
    assert_eq!(disagreement(&[10.0009, 0.0009], &[10.0, 0.0]), None);
    let wrong: [[&[f32]; 2]; 7] = [
        [&[10.0, 0.0011], &[10.0, 0.0]],
        [&[0.0, 0.0], &[1e-5, 0.0]],
        [&[f32::NAN], &[1.0]],
        [&[1.0], &[f32::NAN]],
        [&[1.0, 1.0], &[1.0, f32::INFINITY]],
        [&[1.0], &[1.0, 1.0]],
        [&[], &[]],
    ];
    assert!(wrong.iter().all(|[found, expected]| disagreement(found, expected).is_some()));
}
