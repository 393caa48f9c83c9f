//! Decodes a mask to the exact value of each pixel.

use std::io::Cursor;

use image::ImageFormat;

use super::depth::Pixels;
use super::error::{DecodeError, check_size, damaged};
use super::orientation::Orientation;
use crate::data::formats::guard::guarded;
use crate::data::transform::Image;

/// A JPEG is a mask of black and white if no more than one pixel in so many is far from both.
const GREY_ONE_IN: usize = 100;

/// What the values of a mask are.
#[derive(Clone, Copy, PartialEq)]
pub enum MaskKind {
    /// The lower three bytes are a colour, of which grey is one, and the highest is 0.
    Colours,
    /// The highest byte is the colour's index in the palette.
    Palette,
    /// They are numbers of more than 8 bits.
    Numbers,
}

pub fn colour([red, green, blue]: [u8; 3]) -> u32 {
    u32::from_be_bytes([0, red, green, blue])
}

pub fn decode(bytes: &[u8]) -> Result<(Image<u32>, MaskKind), DecodeError> {
    let format = super::format(bytes);
    if format == Some(ImageFormat::Png)
        && let Some(image) = guarded(|| with_palette(bytes))?
    {
        return Ok((Orientation::of_png(bytes).upright(image), MaskKind::Palette));
    }
    let (pixels, orientation, _) = super::pixels(bytes)?;
    let (image, kind) = match pixels {
        Pixels::Bytes(image) if format == Some(ImageFormat::Jpeg) => (black_and_white(image)?, MaskKind::Colours),
        Pixels::Bytes(image) => (colours(&image), MaskKind::Colours),
        Pixels::Words(image) => (numbers(&image.map(f32::from))?, MaskKind::Numbers),
        Pixels::Floats { image, .. } => (numbers(&image)?, MaskKind::Numbers),
    };
    Ok((orientation.upright(image), kind))
}

fn one_for_each_pixel<T>(image: &Image<T>, value: impl Fn(&[T]) -> u32) -> Image<u32> {
    Image {
        height: image.height,
        width: image.width,
        channels: 1,
        values: image.values.chunks_exact(image.channels).map(value).collect(),
    }
}

/// What is transparent is the background, which is black. So black that is painted on it becomes white.
fn colours(image: &Image<u8>) -> Image<u32> {
    let is_clear = |pixel: &[u8]| pixel.len().is_multiple_of(2) && pixel[pixel.len() - 1] < 128;
    let is_painted = image.values.chunks_exact(image.channels).any(is_clear);
    one_for_each_pixel(image, |pixel| {
        match colour(if let [red, green, blue, ..] = *pixel { [red, green, blue] } else { [pixel[0]; 3] }) {
            _ if is_clear(pixel) => 0,
            0 if is_painted => colour([255; 3]),
            own => own,
        }
    })
}

fn black_and_white(image: Image<u8>) -> Result<Image<u32>, DecodeError> {
    let grey = image.with_channels(1);
    let doubtful = grey.values.iter().filter(|value| (64..192).contains(*value)).count();
    let is_dim = grey.values.iter().all(|&value| value < 64) && grey.values.iter().any(|&value| value > 0);
    if is_dim || GREY_ONE_IN * doubtful > grey.values.len() {
        return Err(DecodeError::Other("is a JPEG, which has blurred its classes; save masks as PNG".into()));
    }
    Ok(grey.map(|value| if value < 128 { 0 } else { colour([255; 3]) }))
}

fn numbers(image: &Image<f32>) -> Result<Image<u32>, DecodeError> {
    let is_a_class = |pixel: &[f32]| {
        pixel[0].fract() == 0.0
            && (0.0..65_536.0).contains(&pixel[0])
            && (pixel.len() < 3 || pixel[..3] == [pixel[0]; 3])
    };
    match image.values.chunks_exact(image.channels).find(|pixel| !is_a_class(pixel)) {
        Some(pixel) => Err(format!("has the value {pixel:?}, but a class is one whole number from 0 to 65535").into()),
        None => Ok(one_for_each_pixel(image, |pixel| pixel[0] as u32)),
    }
}

/// Decodes a PNG, unless it has no palette.
fn with_palette(bytes: &[u8]) -> Result<Option<Image<u32>>, DecodeError> {
    let mut reader = png::Decoder::new(Cursor::new(bytes)).read_info().map_err(damaged)?;
    let info = reader.info();
    let (height, width, bits) = (info.height as usize, info.width as usize, info.bit_depth as usize);
    let (png::ColorType::Indexed, Some(palette)) = (info.color_type, info.palette.as_deref().map(<[u8]>::to_vec))
    else {
        return Ok(None);
    };
    check_size([height, width], ImageFormat::Png, bytes.len())?;
    let mut rows = vec![0; reader.output_buffer_size().ok_or_else(|| damaged("its size"))?];
    let pitch = reader.next_frame(&mut rows).map_err(damaged)?.line_size;
    let value = |pixel: usize| {
        let bit = pixel % width * bits;
        let index = (rows[pixel / width * pitch + bit / 8] >> (8 - bits - bit % 8)) & (u8::MAX >> (8 - bits));
        u32::from(index) << 24 | palette.as_chunks().0.get(usize::from(index)).map_or(0, |&own| colour(own))
    };
    Ok(Some(Image { height, width, channels: 1, values: (0..height * width).map(value).collect() }))
}
