//! Encodes pixels as PNG: sheets of samples, and the masks and images that a model predicts.

use png::{BitDepth, ColorType};

use crate::spec::Shape;

/// Returns the colour that shows a class. The first is black, and neighbours differ much.
pub fn class_colour(class: usize) -> [u8; 3] {
    // The bits of the class are dealt out to the channels from their highest bit down, as in Pascal VOC.
    let channel =
        |offset: usize| (0..8).fold(0, |value, bit| value | (((class >> (3 * bit + offset)) & 1) as u8) << (7 - bit));
    [0, 1, 2].map(channel).map(|value: u8| value.saturating_add(value / 4 * 3))
}

fn encode(values: &[u8], [height, width]: [usize; 2], kind: (ColorType, BitDepth), palette: &[[u8; 3]]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
    encoder.set_color(kind.0);
    encoder.set_depth(kind.1);
    if !palette.is_empty() {
        encoder.set_palette(palette.as_flattened());
    }
    let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(values));
    written.expect("the values fill the image, and memory can be written");
    file
}

pub fn rgb_file(pixels: &[[u8; 3]], width: usize) -> Vec<u8> {
    encode(pixels.as_flattened(), [pixels.len() / width, width], (ColorType::Rgb, BitDepth::Eight), &[])
}

/// Encodes an image of up to four channels, whose values from 0 to 1 have their channels last.
pub fn image_file(values: &[f64], shape: Shape) -> Option<Vec<u8>> {
    let Shape::Image { channels, height, width } = shape else { return None };
    let kind = *[ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba].get(channels - 1)?;
    let bytes = Vec::from_iter(values.iter().map(|value| (value * 255.0).round() as u8));
    Some(encode(&bytes, [height, width], (kind, BitDepth::Eight), &[]))
}

/// Encodes the `classes` of a mask with the values that the masks of training had, which are their `names`. Small numbers
/// are the indices of a palette, so that they can be seen.
pub fn mask_file(classes: &[usize], size: [usize; 2], names: &[String]) -> Vec<u8> {
    let colour = |name: &String| u32::from_str_radix(name.strip_prefix('#')?, 16).ok().map(u32::to_be_bytes);
    if let Some(colours) = names.iter().map(colour).collect::<Option<Vec<_>>>() {
        let pixel = |&class: &usize| colours.get(class).map_or([0; 3], |&[_, red, green, blue]| [red, green, blue]);
        return rgb_file(&Vec::from_iter(classes.iter().map(pixel)), size[1]);
    }
    let numbers = Vec::from_iter(names.iter().zip(0..).map(|(name, class)| name.parse::<u16>().unwrap_or(class)));
    let values = classes.iter().map(|&class| numbers.get(class).copied().unwrap_or(0));
    match numbers.iter().copied().max().unwrap_or(0) {
        256.. => encode(
            &Vec::from_iter(values.flat_map(u16::to_be_bytes)),
            size,
            (ColorType::Grayscale, BitDepth::Sixteen),
            &[],
        ),
        255 => {
            encode(&Vec::from_iter(values.map(|value| value as u8)), size, (ColorType::Grayscale, BitDepth::Eight), &[])
        }
        most => {
            let palette = Vec::from_iter((0..=usize::from(most)).map(class_colour));
            encode(
                &Vec::from_iter(values.map(|value| value as u8)),
                size,
                (ColorType::Indexed, BitDepth::Eight),
                &palette,
            )
        }
    }
}
