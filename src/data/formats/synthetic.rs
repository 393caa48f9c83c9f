//! Synthetic datasets: figures to learn from, and noise to time with.

use std::f32::consts::{FRAC_1_SQRT_2, TAU};

use super::{Array, Contents, LabelForm, RawLabels, SourceSummary, Tasks, Values};
use crate::diagnostic::Span;
use crate::random::Key;
use crate::spec::{DataSource, Shape, Target, Task};

/// Each class has a function for the signed distance from a point to its figure, of radius about 1.
const FIGURES: [fn(f32, f32) -> f32; 6] = [disc, ring, square, triangle, cross, bar];
/// A figure's regression targets are its centre's column and row, and its radius.
const MEASURES: usize = 3;
/// The pixels of a figure are brighter than this, and the grain around it is darker.
const FIGURE_ABOVE: u8 = 100;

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

pub fn summarize(source: &DataSource, tasks: &Tasks) -> SourceSummary {
    let (shape, count) = match *source {
        DataSource::Shapes { count, size, .. } => (Shape::Image { channels: 1, height: size, width: size }, count),
        DataSource::Noise { shape, count, .. } => (shape, count),
        _ => unreachable!("`{}` is not synthetic", source.name()),
    };
    let targets = tasks.map(|head, &task| {
        let task = task.filter(|task| !matches!(task, Task::NextToken | Task::Reconstruct)).unwrap_or(Task::Classify);
        let (classes, most) = match source {
            DataSource::Noise { classes, .. } => (*classes.get(head).expect("the sources have the same targets"), 1.0),
            _ if task == Task::Regress => (MEASURES, shape.dims()[1] as f64),
            // A pixel may also be of the background.
            _ => (FIGURES.len() + usize::from(task == Task::Segment), 1.0),
        };
        Target { range: (task == Task::Regress).then_some([0.0, most]), ..Target::new(task, classes) }
    });
    SourceSummary::new(shape, count, targets, !source.has_token_ids())
}

pub fn contents(source: &DataSource, tasks: &Tasks, span: &Span) -> Contents {
    let SourceSummary { shape, count, targets, .. } = summarize(source, tasks);
    let (values, measures) = match *source {
        DataSource::Shapes { size, seed, .. } => shapes(count, size, seed),
        _ => (noise(shape, count), Vec::new()),
    };
    let labels = targets.map(|head, &Target { task, classes: width, .. }| {
        let key = Key::new(0, "targets").with_text(head.unwrap_or_default());
        let form = if task.is_dense() {
            let (positions, dims) = (shape.positions(), shape.dims());
            let label = |at: usize| match (&values, source) {
                (Values::Bytes(pixels), DataSource::Shapes { .. }) if pixels[at] > FIGURE_ABOVE => {
                    1 + at / positions % FIGURES.len()
                }
                (_, DataSource::Shapes { .. }) => 0,
                _ => at % width,
            };
            let size = if let [_, height, width] = dims[..] { [height, width] } else { [positions, 1] };
            LabelForm::of_grids((0..count * positions).map(|at| label(at) as f64), size, task)
        } else if task == Task::Multilabel {
            let has = |at: usize| {
                if measures.is_empty() { key.uniform(at as u64) < 0.5 } else { at / width % width == at % width }
            };
            LabelForm::Numbers { width, values: (0..count * width).map(|at| has(at).into()).collect() }
        } else if task != Task::Regress {
            let ids = (0..count).map(|sample| (sample % width) as u32).collect();
            LabelForm::Numbered { ids, classes: width, names: Vec::new() }
        } else if measures.is_empty() {
            let values = (0..(count * width) as u64).map(|index| key.uniform(index).into()).collect();
            LabelForm::Numbers { width, values }
        } else {
            LabelForm::Numbers { width, values: measures.clone() }
        };
        RawLabels::at_indices(form, source.name(), span)
    });
    Contents::of_array(Array::now(shape, values), labels)
}

/// Draws the figures. Returns the pixels, and each figure's measures in pixels.
fn shapes(count: usize, size: usize, seed: u64) -> (Values, Vec<f64>) {
    let mut measures = Vec::with_capacity(count * MEASURES);
    let mut pixels = Vec::with_capacity(count * size * size);
    for sample in 0..count {
        let key = Key::new(seed, "shapes").with(sample as u64);
        let between = |index: u64, low: f32, high: f32| low + (high - low) * key.uniform(index);
        let (radius, brightness) = (between(0, 0.22, 0.36) * size as f32, between(1, 0.55, 0.85));
        let centre = [2, 3].map(|index| between(index, radius, size as f32 - radius));
        measures.extend([centre[0], centre[1], radius].map(f64::from));
        let (sin, cos) = libm::sincosf(between(4, 0.0, TAU));
        let grain = key.with_text("grain");
        pixels.extend((0..size * size).map(|pixel| {
            let (x, y) = ((pixel % size) as f32 + 0.5 - centre[0], (pixel / size) as f32 + 0.5 - centre[1]);
            let distance =
                radius * FIGURES[sample % FIGURES.len()]((cos * x - sin * y) / radius, (sin * x + cos * y) / radius);
            let cover = (0.5 - distance).clamp(0.0, 1.0);
            (255.0 * (brightness * cover + 0.15 * grain.uniform(pixel as u64))) as u8
        }));
    }
    (Values::Bytes(pixels), measures)
}

fn noise(shape: Shape, count: usize) -> Values {
    let key = Key::new(0, "noise");
    if let Shape::Tokens { vocabulary, .. } = shape {
        let ids = (0..(count * shape.elements()) as u64).map(|index| key.below(index, vocabulary) as f32).collect();
        return Values::Floats(ids);
    }
    let mut values = vec![0; count * shape.elements()];
    for (index, chunk) in values.chunks_mut(8).enumerate() {
        chunk.copy_from_slice(&key.bits(index as u64).to_le_bytes()[..chunk.len()]);
    }
    Values::Bytes(values)
}
