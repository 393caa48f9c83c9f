//! Draws the random parameters of each augmentation step, from the distributions that torchvision uses.

use super::color::Color;
use super::op::ImageOp;
use super::picture::Region;
use super::warp::Affine;
use crate::random::Key;
use crate::spec::{Border, Transform};

fn between(key: Key, index: u64, [low, high]: [f64; 2]) -> f64 {
    low + (high - low) * f64::from(key.uniform(index))
}

pub fn ops(step: Transform, key: Key, size @ [height, width]: [usize; 2], channels: usize) -> Vec<ImageOp> {
    let within = |index, most: f64| between(key, index, [-most, most]);
    vec![match step {
        Transform::ResizeShorter(_) | Transform::Resize(_) => {
            ImageOp::Resize { region: Region { start: [0; 2], size }, size: step.size_after(size) }
        }
        Transform::CenterCrop(crop) => {
            let start = [0, 1].map(|axis| ((size[axis] as f64 - crop[axis] as f64) / 2.0).round_ties_even() as isize);
            ImageOp::Crop { start, size: crop, border: Border::Zeros }
        }
        Transform::Flip { p, .. }
        | Transform::Blur { p, .. }
        | Transform::Grayscale { p }
        | Transform::RandomErase { p, .. }
            if f64::from(key.uniform(0)) >= p =>
        {
            return Vec::new();
        }
        Transform::Rotate90 => ImageOp::Turn { quarters: key.below(0, 4) },
        Transform::Blur { kernel, sigma, .. } => ImageOp::Blur { kernel, sigma: between(key, 1, sigma) },
        Transform::Grayscale { .. } => ImageOp::Color(Color::Saturation(0.0)),
        Transform::RandomErase { scale, ratio, .. } => {
            let fits = |own: [usize; 2]| own[0] < height && own[1] < width;
            let region = draw_region(key, size, scale, ratio.map(f64::recip), fits);
            return Vec::from_iter(region.map(ImageOp::Erase));
        }
        Transform::Mask { most, bands } => {
            let len = between(key, 0, [0.0, most as f64]);
            let start = between(key, 1, [0.0, if bands { channels } else { height } as f64 - len]) as usize;
            let masked = start..start + len as usize;
            if bands {
                ImageOp::Level { rows: 0..height, channels: masked }
            } else {
                ImageOp::Level { rows: masked, channels: 0..channels }
            }
        }
        Transform::TrivialAugment => {
            let (which, magnitude) = (key.below(0, RAND_AUGMENT_OPS), key.below(1, 31));
            return Vec::from_iter(trivial_augment(which, magnitude, key.uniform(2) < 0.5));
        }
        Transform::Flip { vertical, .. } => ImageOp::Flip { vertical },
        Transform::Crop { pad, border } => ImageOp::Crop {
            start: [0, 1].map(|axis| key.below(axis, 2 * pad + 1).cast_signed() - pad.cast_signed()),
            size,
            border,
        },
        Transform::ResizedCrop { size: to, scale, ratio } => {
            ImageOp::Resize { region: crop_region(key, size, scale, ratio), size: to }
        }
        Transform::Affine { degrees, translate, scale, shear, bilinear } => ImageOp::Affine(Affine {
            angle: within(0, degrees),
            translate: [within(1, translate * width as f64), within(2, translate * height as f64)]
                .map(f64::round_ties_even),
            scale: between(key, 3, scale),
            shear: [within(4, shear), 0.0],
            about_corner: false,
            bilinear,
        }),
        Transform::Elastic { alpha, sigma } => {
            let noise = |axis| {
                (0..(height * width) as u64).map(move |pixel| 2.0 * key.uniform(2 * pixel + axis) - 1.0).collect()
            };
            ImageOp::Elastic { noise: [0, 1].map(noise), alpha, sigma }
        }
        Transform::ColorJitter { brightness, contrast, saturation, hue } => {
            let factor = |index, amount: f64| between(key, index, [(1.0 - amount).max(0.0), 1.0 + amount]) as f32;
            let mut colors = [
                (brightness, Color::Brightness(factor(0, brightness))),
                (contrast, Color::Contrast(factor(1, contrast))),
                (saturation, Color::Saturation(factor(2, saturation))),
                (hue, Color::Hue(within(3, hue) as f32)),
            ];
            key.with_text("order").shuffle(&mut colors);
            let wanted = colors.into_iter().filter(|&(amount, _)| amount > 0.0);
            return wanted.map(|(_, color)| ImageOp::Color(color)).collect();
        }
        Transform::GaussianNoise { sigma } => {
            let len = height * width * channels;
            ImageOp::Add((0..len as u64).map(|index| sigma as f32 * key.normal(index)).collect())
        }
        Transform::Cutout { size: side } => {
            ImageOp::Erase(around_any_pixel(key, size, [[side / 2, side - side / 2]; 2]))
        }
        Transform::RandAugment { ops, magnitude } => {
            let op = |index: u64| {
                rand_augment(key.below(2 * index, RAND_AUGMENT_OPS), magnitude, key.uniform(2 * index + 1) < 0.5, size)
            };
            return (0..ops as u64).filter_map(op).collect();
        }
        Transform::Mixup { .. } | Transform::Cutmix { .. } | Transform::Views(_) | Transform::LogMel(_) => {
            unreachable!("a batch mixes its samples and draws their views, and a source takes its own spectrograms")
        }
    }]
}

/// Draws a box that reaches so far before and after a random pixel along each axis, cut at the image's edges.
pub fn around_any_pixel(key: Key, size: [usize; 2], reach: [[usize; 2]; 2]) -> Region {
    let centre = [0, 1].map(|axis| key.below(axis as u64, size[axis]));
    let start = [0, 1].map(|axis| centre[axis].saturating_sub(reach[axis][0]));
    Region { start, size: [0, 1].map(|axis| size[axis].min(centre[axis] + reach[axis][1]) - start[axis]) }
}

fn side(length: f64) -> usize {
    length.round_ties_even() as usize
}

/// Tries ten times to draw a region that `fits`. `scale` is its share of the area, and `ratio` its width over its height.
fn draw_region(
    key: Key,
    whole: [usize; 2],
    scale: [f64; 2],
    ratio: [f64; 2],
    fits: impl Fn([usize; 2]) -> bool,
) -> Option<Region> {
    let attempt = |key: Key| {
        let (area, ratio) =
            ((whole[0] * whole[1]) as f64 * between(key, 2, scale), libm::exp(between(key, 3, ratio.map(libm::log))));
        let size = [area / ratio, area * ratio].map(|square| side(square.sqrt()));
        fits(size)
            .then(|| Region { start: [0, 1].map(|axis| key.below(axis as u64, whole[axis] - size[axis] + 1)), size })
    };
    (0..10).find_map(|round| attempt(key.with(round)))
}

fn crop_region(key: Key, whole @ [height, width]: [usize; 2], scale: [f64; 2], ratio: [f64; 2]) -> Region {
    let fits = |size: [usize; 2]| (0..2).all(|axis| (1..=whole[axis]).contains(&size[axis]));
    draw_region(key, whole, scale, ratio, fits).unwrap_or_else(|| {
        let size = [side(width as f64 / ratio[0]).clamp(1, height), side(height as f64 * ratio[1]).clamp(1, width)];
        Region { start: [0, 1].map(|axis| (whole[axis] - size[axis]) / 2), size }
    })
}

pub const RAND_AUGMENT_OPS: usize = 14;

/// What the operations of an automatic augmentation do at the greatest magnitude.
struct Strongest {
    shear: f64,
    /// This is in pixels, along x and y.
    shift: [f64; 2],
    degrees: f64,
    colour: f32,
    lost_bits: f64,
}

pub fn rand_augment(which: usize, magnitude: usize, is_negative: bool, [height, width]: [usize; 2]) -> Option<ImageOp> {
    let shift = [width, height].map(|side| 150.0 / 331.0 * side as f64);
    automatic(
        which,
        magnitude,
        is_negative,
        Strongest { shear: 0.3, shift, degrees: 30.0, colour: 0.9, lost_bits: 4.0 },
    )
}

pub fn trivial_augment(which: usize, magnitude: usize, is_negative: bool) -> Option<ImageOp> {
    let strongest = Strongest { shear: 0.99, shift: [32.0; 2], degrees: 135.0, colour: 0.99, lost_bits: 6.0 };
    automatic(which, magnitude, is_negative, strongest)
}

/// Returns one of the operations. The first of them changes nothing.
fn automatic(which: usize, magnitude: usize, is_negative: bool, most: Strongest) -> Option<ImageOp> {
    let share = magnitude as f64 / 30.0;
    let signed = if is_negative { -share } else { share };
    let (shear, factor) = (libm::atan(most.shear * signed).to_degrees(), 1.0 + most.colour * signed as f32);
    let shift = most.shift.map(|pixels| (pixels * signed).trunc());
    Some(match which {
        0 => return None,
        1 => ImageOp::Affine(Affine { shear: [shear, 0.0], about_corner: true, ..Affine::NONE }),
        2 => ImageOp::Affine(Affine { shear: [0.0, shear], about_corner: true, ..Affine::NONE }),
        3 => ImageOp::Affine(Affine { translate: [shift[0], 0.0], ..Affine::NONE }),
        4 => ImageOp::Affine(Affine { translate: [0.0, shift[1]], ..Affine::NONE }),
        5 => ImageOp::Affine(Affine { angle: -most.degrees * signed, ..Affine::NONE }),
        6 => ImageOp::Color(Color::Brightness(factor)),
        7 => ImageOp::Color(Color::Saturation(factor)),
        8 => ImageOp::Color(Color::Contrast(factor)),
        9 => ImageOp::Color(Color::Sharpness(factor)),
        10 => ImageOp::Color(Color::Posterize((8.0 - most.lost_bits * share).round() as u32)),
        11 => ImageOp::Color(Color::Solarize(1.0 - share as f32)),
        12 => ImageOp::Color(Color::AutoContrast),
        _ => ImageOp::Color(Color::Equalize),
    })
}
