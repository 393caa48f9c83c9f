//! Applies the image operations that the steps of a transform come down to.

use std::ops::Range;

use super::color::Color;
use super::picture::{Image, Picture, Region};
use super::resize;
use super::warp::{self, Affine, reflect};
use crate::spec::Border;

/// An image operation has all its parameters drawn, so nothing in it is random. A crop may start outside the image.
#[derive(Clone, Debug, PartialEq)]
pub enum ImageOp {
    Resize {
        region: Region,
        size: [usize; 2],
    },
    Crop {
        start: [isize; 2],
        size: [usize; 2],
        border: Border,
    },
    Flip {
        vertical: bool,
    },
    Affine(Affine),
    Elastic {
        noise: [Vec<f32>; 2],
        alpha: f64,
        sigma: f64,
    },
    Color(Color),
    Add(Vec<f32>),
    Erase(Region),
    /// The image turns anticlockwise.
    Turn {
        quarters: usize,
    },
    Blur {
        kernel: usize,
        sigma: f64,
    },
    /// In these rows, each of these channels gets its mean over the whole image.
    Level {
        rows: Range<usize>,
        channels: Range<usize>,
    },
}

impl ImageOp {
    /// Returns the same move for an image whose sides are so many times as long.
    pub fn scaled(self, scale: usize) -> Self {
        let times = |pair: [usize; 2]| pair.map(|own| own * scale);
        match self {
            ImageOp::Resize { region, size } => ImageOp::Resize {
                region: Region { start: times(region.start), size: times(region.size) },
                size: times(size),
            },
            ImageOp::Crop { start, size, border } => {
                ImageOp::Crop { start: start.map(|at| at * scale.cast_signed()), size: times(size), border }
            }
            ImageOp::Affine(affine) => {
                ImageOp::Affine(Affine { translate: affine.translate.map(|by| by * scale as f64), ..affine })
            }
            other => other,
        }
    }

    /// Moves a mask. Each of its pixels is the one nearest to where an image's would come from.
    pub fn apply_to_mask(self, mask: Picture) -> Picture {
        match self {
            ImageOp::Resize { region, size } => {
                let source =
                    |axis: usize, at: usize| region.start[axis] + (2 * at + 1) * region.size[axis] / (2 * size[axis]);
                mask.gather(size, |row, column| Some([source(0, row), source(1, column)]))
            }
            ImageOp::Affine(affine) => Affine { bilinear: false, ..affine }.apply(mask),
            ImageOp::Elastic { noise, alpha, sigma } => {
                let source = warp::elastic_source(mask.size(), &noise, alpha, sigma);
                warp::nearest(&mask, |row, column| source(row, column).map(f64::from))
            }
            other => other.apply(mask, false),
        }
    }

    pub fn apply(self, picture: Picture, has_pixels: bool) -> Picture {
        let whole @ [height, width] = picture.size();
        let on_floats = |picture: Picture, change: &dyn Fn(&mut Image<f32>)| {
            let mut image = picture.into_floats();
            change(&mut image);
            Picture::Floats(image)
        };
        match self {
            ImageOp::Resize { region, size } if region.size == whole && size == whole => picture,
            ImageOp::Resize { region, size } => resize::resize(&picture, region, size),
            ImageOp::Crop { start, size, border } => {
                let [rows, columns] = [0, 1].map(|axis| {
                    let len = whole[axis];
                    let source = |at: isize| match border {
                        Border::Zeros => usize::try_from(at).ok().filter(|&at| at < len),
                        Border::Edge => Some(at.max(0).cast_unsigned().min(len - 1)),
                        Border::Reflect => Some(reflect(at, len)),
                    };
                    (start[axis]..).take(size[axis]).map(source).collect::<Vec<_>>()
                });
                picture.gather(size, |row, column| Some([rows[row]?, columns[column]?]))
            }
            ImageOp::Flip { vertical: true } => picture.gather(whole, |row, column| Some([height - 1 - row, column])),
            ImageOp::Flip { vertical: false } => picture.gather(whole, |row, column| Some([row, width - 1 - column])),
            ImageOp::Affine(affine) => affine.apply(picture),
            ImageOp::Elastic { noise, alpha, sigma } => {
                let source = warp::elastic_source(whole, &noise, alpha, sigma);
                Picture::Floats(warp::interpolate(&picture.into_floats(), source))
            }
            ImageOp::Turn { quarters } => (0..quarters).fold(picture, |picture, _| {
                let [height, width] = picture.size();
                picture.gather([width, height], |row, column| Some([column, width - 1 - row]))
            }),
            ImageOp::Blur { kernel, sigma } => on_floats(picture, &|image| warp::blur(image, kernel / 2, sigma)),
            ImageOp::Level { rows, channels } => on_floats(picture, &|image| {
                for channel in channels.clone() {
                    let own = image.values[channel..].iter().step_by(image.channels);
                    let mean = (own.map(|&value| f64::from(value)).sum::<f64>() / (height * width) as f64) as f32;
                    let own = image.values[channel..].iter_mut().step_by(image.channels);
                    own.take(rows.end * width).skip(rows.start * width).for_each(|value| *value = mean);
                }
            }),
            ImageOp::Color(color) => on_floats(picture, &|image| color.apply(image)),
            ImageOp::Add(noise) => on_floats(picture, &|image| {
                let [least, most] = if has_pixels { [0.0, 1.0] } else { [f32::MIN, f32::MAX] };
                for (value, noise) in image.values.iter_mut().zip(&noise) {
                    *value = (*value + noise).clamp(least, most);
                }
            }),
            ImageOp::Erase(region) => {
                on_floats(picture, &|image| image.rows(region).for_each(|row| image.values[row].fill(0.0)))
            }
        }
    }
}
