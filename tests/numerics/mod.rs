//! Our arithmetic against PyTorch's and against burn's autodiff, on every engine that this machine has.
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
mod probe;
mod training;
mod twins;

use crate::kernels::Cpu;
use crate::runtime::Engine;
use crate::spec::{Device, DeviceKind, Machine, Precision};

fn open(kind: DeviceKind, precision: Precision) -> Engine {
    let machine: Machine = crate::driver::with_gpus(crate::driver::probe(None, None));
    assert!(!kind.is_gpu() || machine.gpus(kind).is_ok(), "{kind:?}: {:?}", machine.gpus(kind));
    Engine::new(&machine, &Device { kind, ..Device::default() }, precision)
}

fn reference() -> Engine {
    open(DeviceKind::Reference, Precision::F32)
}

/// `cpu` with each instruction set. Where `EXP_TEST_GPU` names a kind, that stands in for them.
fn tested(precision: Precision) -> Vec<Engine> {
    match std::env::var("EXP_TEST_GPU").as_deref() {
        #[cfg(feature = "cuda")]
        Ok("cuda") => cuda::engines(precision),
        Ok("wgpu") if precision == Precision::F32 => vec![open(DeviceKind::Wgpu, precision)],
        Ok("wgpu") | Err(_) => {
            Cpu::every_kind(2).into_iter().map(|cpu| Engine::from(cpu.with_precision(precision))).collect()
        }
        Ok(other) => panic!("this build cannot test {other}"),
    }
}

/// `reference`, then those that are tested.
fn engines() -> Vec<Engine> {
    [reference()].into_iter().chain(tested(Precision::F32)).collect()
}

/// The first element that is not within 1e-4 of the largest expected value, plus 1e-6.
fn disagreement(found: &[f32], expected: &[f32]) -> Option<String> {
    if found.len() != expected.len() || expected.is_empty() {
        return Some(format!("{} values where {} were expected", found.len(), expected.len()));
    }
    let tolerance = 1e-4 * expected.iter().fold(0.0, |largest: f32, value| largest.max(value.abs())) + 1e-6;
    let agrees = |index: usize| tolerance.is_finite() && (found[index] - expected[index]).abs() <= tolerance;
    (0..found.len())
        .find(|&index| !agrees(index))
        .map(|index| format!("[{index}] is {}, not {}", found[index], expected[index]))
}

#[track_caller]
pub fn assert_agree(found: &[f32], expected: &[f32], what: &str) {
    if let Some(fault) = disagreement(found, expected) {
        panic!("{what}: {fault}");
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
