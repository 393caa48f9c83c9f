//! Samples that are made up: figures to learn from, and noise to time with.

use std::f32::consts::{FRAC_1_SQRT_2, TAU};

use super::samples::{Samples, Values};
use crate::random::Key;
use crate::spec::Shape;

/// For each class, the signed distance from a point to a figure of radius about 1.
const FIGURES: [fn(f32, f32) -> f32; 6] = [disc, ring, square, triangle, cross, bar];
pub const FIGURE_CLASSES: usize = FIGURES.len();

fn disc(x: f32, y: f32) -> f32 {
    (x * x + y * y).sqrt() - 0.9
}

fn ring(x: f32, y: f32) -> f32 {
    (disc(x, y) + 0.1).abs() - 0.18
}

fn square(x: f32, y: f32) -> f32 {
    x.abs().max(y.abs()) - FRAC_1_SQRT_2
}

fn triangle(x: f32, y: f32) -> f32 {
    (0.866 * x.abs() + 0.5 * y).max(-y) - 0.5
}

fn cross(x: f32, y: f32) -> f32 {
    bar(x, y).min(bar(y, x))
}

fn bar(x: f32, y: f32) -> f32 {
    (x.abs() - 1.0).max(y.abs() - 0.22)
}

fn cycling_labels(count: usize, classes: usize) -> Vec<u32> {
    (0..count).map(|sample| (sample % classes) as u32).collect()
}

pub fn shapes(count: usize, size: usize, seed: u64) -> Samples {
    let mut pixels = Vec::with_capacity(count * size * size);
    for sample in 0..count {
        let key = Key::new(seed, "shapes").with(sample as u64);
        let between = |index: u64, low: f32, high: f32| low + (high - low) * key.uniform(index);
        let (radius, brightness) = (between(0, 0.22, 0.36) * size as f32, between(1, 0.55, 0.85));
        let centre = [2, 3].map(|index| between(index, radius, size as f32 - radius));
        let (sin, cos) = libm::sincosf(between(4, 0.0, TAU));
        let grain = key.with_text("grain");
        pixels.extend((0..size * size).map(|pixel| {
            let (x, y) = ((pixel % size) as f32 + 0.5 - centre[0], (pixel / size) as f32 + 0.5 - centre[1]);
            let distance =
                radius * FIGURES[sample % FIGURE_CLASSES]((cos * x - sin * y) / radius, (sin * x + cos * y) / radius);
            let cover = (0.5 - distance).clamp(0.0, 1.0);
            (255.0 * (brightness * cover + 0.15 * grain.uniform(pixel as u64))) as u8
        }));
    }
    let shape = Shape::Image { channels: 1, height: size, width: size };
    Samples::new(shape, Values::Bytes(pixels), cycling_labels(count, FIGURE_CLASSES))
}

pub fn noise(shape: Shape, classes: usize, count: usize) -> Samples {
    let key = Key::new(0, "noise");
    if let Shape::Tokens { vocabulary, .. } = shape {
        let ids = (0..(count * shape.elements()) as u64).map(|index| key.below(index, vocabulary) as f32).collect();
        return Samples::new(shape, Values::Floats(ids), cycling_labels(count, classes));
    }
    let mut values = vec![0; count * shape.elements()];
    for (index, chunk) in values.chunks_mut(8).enumerate() {
        chunk.copy_from_slice(&key.bits(index as u64).to_le_bytes()[..chunk.len()]);
    }
    Samples::new(shape, Values::Bytes(values), cycling_labels(count, classes))
}
