//! Colour augmentation of grey or RGB pixels in [0, 1], as torchvision does it on floats.

use super::picture::Image;

/// This is a change of colour, with its parameter already drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Color {
    /// Each of these four has a factor, of which 1 changes nothing.
    Brightness(f32),
    Contrast(f32),
    Saturation(f32),
    Sharpness(f32),
    /// The hue turns by this share of the colour circle.
    Hue(f32),
    /// So many bits are kept.
    Posterize(u32),
    /// Values from this one up are inverted.
    Solarize(f32),
    AutoContrast,
    Equalize,
}

fn blend(value: f32, other: f32, factor: f32) -> f32 {
    (value * factor + other * (1.0 - factor)).clamp(0.0, 1.0)
}

fn grey(pixel: &[f32]) -> f32 {
    if let [red, green, blue] = *pixel { 0.2989 * red + 0.587 * green + 0.114 * blue } else { pixel[0] }
}

impl Color {
    pub fn apply(self, image: &mut Image<f32>) {
        let (channels, pixels) = (image.channels, image.height * image.width);
        let each = |values: &mut [f32], change: &dyn Fn(f32) -> f32| {
            values.iter_mut().for_each(|value| *value = change(*value))
        };
        match self {
            Color::Brightness(factor) => image.values.iter_mut().for_each(|value| *value = blend(*value, 0.0, factor)),
            Color::Contrast(factor) => {
                let mean = image.values.chunks_exact(channels).map(|pixel| f64::from(grey(pixel))).sum::<f64>()
                    / pixels as f64;
                image.values.iter_mut().for_each(|value| *value = blend(*value, mean as f32, factor));
            }
            Color::Saturation(_) | Color::Hue(_) if channels == 1 => {}
            Color::Saturation(factor) => {
                for pixel in image.values.as_chunks_mut::<3>().0 {
                    *pixel = pixel.map(|value| blend(value, grey(pixel), factor));
                }
            }
            Color::Hue(shift) => {
                image.values.as_chunks_mut().0.iter_mut().for_each(|pixel| *pixel = turn_hue(*pixel, shift))
            }
            Color::Sharpness(factor) => sharpen(image, factor),
            Color::Posterize(bits) => {
                let levels = (1 << bits) as f32;
                each(&mut image.values, &|value| ((value * levels) as u32 as f32).min(levels - 1.0) / levels);
            }
            Color::Solarize(threshold) => {
                each(&mut image.values, &|value| if value >= threshold { 1.0 - value } else { value })
            }
            Color::AutoContrast => {
                (0..channels).for_each(|channel| auto_contrast(&mut image.values[channel..], channels))
            }
            Color::Equalize => (0..channels).for_each(|channel| equalize(&mut image.values[channel..], channels)),
        }
    }
}

/// The brightest and the darkest channel keep their values.
fn turn_hue([red, green, blue]: [f32; 3], shift: f32) -> [f32; 3] {
    let (most, least) = (red.max(green).max(blue), red.min(green).min(blue));
    let range = most - least;
    let sixths = match most {
        _ if range == 0.0 => 0.0,
        _ if most == red => (green - blue) / range,
        _ if most == green => 2.0 + (blue - red) / range,
        _ => 4.0 + (red - green) / range,
    };
    [5.0, 3.0, 1.0].map(|offset| {
        let angle = offset + sixths + 6.0 * shift + 6.0;
        let angle = angle - 6.0 * ((angle / 6.0) as u32) as f32;
        most - range * angle.min(4.0 - angle).clamp(0.0, 1.0)
    })
}

/// Sharpens all pixels but those of the border.
fn sharpen(image: &mut Image<f32>, factor: f32) {
    let (sharp, channels, pitch) = (image.values.clone(), image.channels, image.width * image.channels);
    for row in 1..image.height.saturating_sub(1) {
        for at in row * pitch + channels..(row + 1) * pitch - channels {
            let around: f32 = [at - pitch, at, at + pitch]
                .map(|at| sharp[at - channels] + sharp[at] + sharp[at + channels])
                .iter()
                .sum();
            image.values[at] = blend(sharp[at], (around + 4.0 * sharp[at]) / 13.0, factor);
        }
    }
}

fn auto_contrast(values: &mut [f32], stride: usize) {
    let (least, most) = values
        .iter()
        .step_by(stride)
        .fold((f32::MAX, f32::MIN), |(least, most), &value| (least.min(value), most.max(value)));
    if least < most {
        values.iter_mut().step_by(stride).for_each(|value| *value = (*value - least) / (most - least));
    }
}

fn equalize(values: &mut [f32], stride: usize) {
    let level = |value: f32| usize::from((value * 255.999) as u8);
    let mut counts = [0; 256];
    values.iter().step_by(stride).for_each(|&value| counts[level(value)] += 1);
    let step = (counts.iter().sum::<usize>() - counts.iter().rfind(|&&count| count > 0).unwrap_or(&0)) / 255;
    let mut below = step / 2;
    let levels = counts.map(|count| {
        below += count;
        (below - count).checked_div(step)
    });
    for value in values.iter_mut().step_by(stride) {
        *value = levels[level(*value)].unwrap_or(level(*value)).min(255) as f32 / 255.0;
    }
}
