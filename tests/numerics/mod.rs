//! Our arithmetic against PyTorch's and against burn's autodiff, on every engine that this machine has.
//!
//! These tests need the crate's insides, so `src/lib.rs` includes them among its unit tests.

mod autodiff;
mod fixtures;
mod generated;
mod layers;
mod probe;
mod training;

use crate::kernels::Cpu;
use crate::runtime::Engine;
use crate::spec::{Device, DeviceKind, Isa, Machine};

fn reference() -> Engine {
    Engine::new(
        &Machine::new(String::new(), 1, Isa::Portable),
        &Device { kind: DeviceKind::Reference, ..Device::default() },
    )
}

/// `reference`, then `cpu` with each instruction set.
fn engines() -> Vec<Engine> {
    [reference()].into_iter().chain(Cpu::every_kind(2).into_iter().map(Engine::Tuned)).collect()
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
