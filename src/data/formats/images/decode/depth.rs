//! Converts pixels of any bit depth to 8 bits.

use image::DynamicImage;

use crate::data::transform::Image;

/// Pixels are grey or RGB, perhaps with alpha, and as deep as the file has them.
pub enum Pixels {
    Bytes(Image<u8>),
    Words(Image<u16>),
    /// Whole numbers are floats too if they have a sign or more than 16 bits.
    Floats {
        image: Image<f32>,
        white: f32,
    },
}

/// This is the range of the colour values in an image of 16 bits or more, of signed numbers or of floats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WideRange {
    pub least: f32,
    pub most: f32,
    /// This value becomes white unless a range is given. It is the most that its integer type holds, or 1 for floats.
    pub white: f32,
}

impl From<DynamicImage> for Pixels {
    fn from(decoded: DynamicImage) -> Self {
        let (height, width) = (decoded.height() as usize, decoded.width() as usize);
        let channels = usize::from(decoded.color().channel_count());
        let bytes = |values| Self::Bytes(Image { height, width, channels, values });
        let words = |values| Self::Words(Image { height, width, channels, values });
        match (decoded.color().bytes_per_pixel() == decoded.color().channel_count(), channels) {
            (true, _) => bytes(decoded.into_bytes()),
            (false, 1) => words(decoded.into_luma16().into_raw()),
            (false, 2) => words(decoded.into_luma_alpha16().into_raw()),
            (false, 3) => words(decoded.into_rgb16().into_raw()),
            (false, _) => words(decoded.into_rgba16().into_raw()),
        }
    }
}

impl Pixels {
    /// Converts to 8 bits. `range` has the values that become black and white, and leaves alpha alone.
    pub fn narrow(self, range: Option<[f64; 2]>) -> Result<(Image<u8>, Option<WideRange>), String> {
        match self {
            Self::Bytes(image) if range.is_none() => Ok((image, None)),
            Self::Bytes(image) => Ok((to_bytes(&image, range, |value| value), None)),
            Self::Words(image) => {
                // Multiples of 257 are bytes that were widened.
                let is_wide = colours(&image).any(|value| !value.is_multiple_of(257));
                let wide = is_wide.then(|| extent(&image, u16::MAX.into()));
                Ok((to_bytes(&image, range, |value| ((u32::from(value) + 128) / 257) as u8), wide))
            }
            Self::Floats { image, white } => {
                if let Some(at) = image.values.iter().position(|value| value.is_nan()) {
                    let (row, column) = (at / image.channels / image.width, at / image.channels % image.width);
                    return Err(format!("has NaN in row {row}, column {column}; save it with a number in each pixel"));
                }
                let bytes = to_bytes(&image, range, |value| (value / white * 255.0).round() as u8);
                Ok((bytes, Some(extent(&image, white))))
            }
        }
    }
}

fn colour_channels<T>(image: &Image<T>) -> usize {
    if image.channels < 3 { 1 } else { 3 }
}

fn colours<T: Copy>(image: &Image<T>) -> impl Iterator<Item = T> {
    let colours = colour_channels(image);
    image.values.chunks_exact(image.channels).flat_map(move |pixel| &pixel[..colours]).copied()
}

fn extent<T: Copy + Into<f32>>(image: &Image<T>, white: f32) -> WideRange {
    let start = WideRange { least: f32::INFINITY, most: f32::NEG_INFINITY, white };
    let widen =
        |wide: WideRange, value: f32| WideRange { least: wide.least.min(value), most: wide.most.max(value), white };
    colours(image).map(Into::into).fold(start, widen)
}

/// Converts values by the `range`, and by `usual` where no range applies. A cast to `u8` clamps.
fn to_bytes<T: Copy + Into<f64>>(image: &Image<T>, range: Option<[f64; 2]>, usual: impl Fn(T) -> u8) -> Image<u8> {
    let &Image { height, width, channels, .. } = image;
    let byte = |(&value, channel): (&T, usize)| match range {
        Some([black, white]) if channel < colour_channels(image) => {
            ((value.into() - black) / (white - black) * 255.0).round() as u8
        }
        _ => usual(value),
    };
    Image { height, width, channels, values: image.values.iter().zip((0..channels).cycle()).map(byte).collect() }
}
