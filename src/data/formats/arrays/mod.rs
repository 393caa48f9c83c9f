//! Readers of the files that hold all samples as one array: IDX, NumPy's formats and CIFAR's.

pub mod cifar;
pub mod idx;
pub mod npy;
mod npy_file;
mod pickle;
pub mod tokens;

use std::io::{self, Read};

use crate::data::errors::{malformed, unreadable};
use crate::data::files::NamedFile;
use crate::data::formats::ArrayElement;
use crate::data::formats::mapped::put_channels_last;
use crate::diagnostic::{Code, Diagnostic, Result, Span};
use crate::spec::{MAX_ELEMENTS, Shape};

/// Infers a sample's shape from the axes, and whether they have the channels first. An error follows a file's name.
fn sample_shape(dims: &[usize], declared: Option<Shape>) -> Result<(Shape, bool), String> {
    let image = |channels, height, width| Shape::Image { channels, height, width };
    let (shape, channels_first) = match dims[1..] {
        [] => (Shape::Vector(1), false),
        [width] => (Shape::Vector(width), false),
        [tokens, width] if matches!(declared, Some(Shape::Sequence { .. })) => {
            (Shape::Sequence { tokens, width }, false)
        }
        [height, width] => (image(1, height, width), false),
        [a, b, c] if declared == Some(image(a, b, c)) && declared != Some(image(c, a, b)) => (image(a, b, c), true),
        [a, b, c] if declared == Some(image(c, a, b)) && declared != Some(image(a, b, c)) => (image(c, a, b), false),
        [height, width, channels] if channels <= 4 && height > 4 => (image(channels, height, width), false),
        [channels, height, width] => (image(channels, height, width), true),
        _ => return Err(format!("has the axes {dims:?}, but images have at most four")),
    };
    if shape.elements() > MAX_ELEMENTS {
        return Err(format!("has samples of {shape}, which is too large"));
    }
    Ok((shape, channels_first))
}

fn channels_last<T: Copy>(mut values: Vec<T>, shape: Shape, channels_first: bool) -> Vec<T> {
    if channels_first {
        put_channels_last(&mut values, shape);
    }
    values
}

/// Converts `bytes` to floats, in the file's order. The first number that `is_refused` is an error.
fn floats(
    file: &NamedFile,
    element: ArrayElement,
    bytes: &[u8],
    shape: Shape,
    is_refused: impl Fn(f32) -> bool,
) -> Result<Vec<f32>> {
    let floats: Vec<_> = element.numbers(bytes).map(|value| value as f32).collect();
    if let Some(at) = floats.iter().position(|&value| is_refused(value)) {
        return Err(malformed(file, format!("has {} in the sample at index {}", floats[at], at / shape.elements())));
    }
    Ok(floats)
}

fn body_len(dims: &[usize], width: usize) -> u64 {
    dims.iter().fold(width as u64, |len, &dim| len.saturating_mul(dim as u64))
}

/// Checks that the `found` bytes are what a header with these axes, none of which is 0, calls for.
fn check_len(file: &NamedFile, dims: &[usize], width: usize, found: u64) -> Result<()> {
    let expected = body_len(dims, width);
    if found < expected {
        let (count, whole) = (dims[0], found / body_len(&dims[1..], width));
        let reason = format!("is cut short: its header promises {count} samples, but it holds {whole}");
        Err(malformed(file, reason).help("copy or download it again"))
    } else if found > expected {
        Err(malformed(file, format!("has more bytes than its axes {dims:?} call for")))
    } else {
        Ok(())
    }
}

/// Reads to the very end, where gzip and zip check their sums. `sink` grows by what is there, not by what is claimed.
fn read_body(file: &NamedFile, body: impl Read, dims: &[usize], width: usize, sink: &mut impl io::Write) -> Result<()> {
    let found = io::copy(&mut body.take(body_len(dims, width).saturating_add(1)), sink);
    check_len(file, dims, width, found.map_err(|error| unreadable(file, &error))?)
}

fn check_counts((samples, of_samples): (usize, &Span), (labels, of_labels): (usize, &Span)) -> Result<()> {
    if samples == labels {
        return Ok(());
    }
    Err(Diagnostic::error(Code::DataMismatch, "the numbers of samples and labels differ")
        .label(of_labels, format!("{labels} labels"))
        .label(of_samples, format!("{samples} samples")))
}
