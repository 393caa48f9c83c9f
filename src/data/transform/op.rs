//! Applies the image operations that the steps of a transform come down to.

use super::color::Color;
use super::picture::{Image, Picture, Region};
use super::resize;
use super::warp::{self, Affine, reflect};
use crate::spec::Border;

/// An image operation has all its parameters drawn, so nothing in it is random. A crop may start outside the image.
#[derive(Clone, Debug, PartialEq)]
pub enum ImageOp {
    Resize { region: Region, size: [usize; 2] },
    Crop { start: [isize; 2], size: [usize; 2], border: Border },
    Flip { vertical: bool },
    Affine(Affine),
    Elastic { noise: [Vec<f32>; 2], alpha: f64, sigma: f64 },
    Color(Color),
    Add(Vec<f32>),
    Erase(Region),
}

impl ImageOp {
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
                Picture::Floats(warp::elastic(&picture.into_floats(), &noise, alpha, sigma))
            }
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
