//! Decodes an image file to upright 8-bit pixels. The format is known by the contents.

mod depth;
mod directory;
mod error;
pub mod mask;
mod orientation;
#[cfg(test)]
mod tests;
mod tiff;

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

pub use depth::WideRange;
pub use error::{DecodeError, MAX_FILE_BYTES, MAX_PIXELS};

use crate::data::formats::guard::guarded;
use crate::data::transform::Image;
use depth::Pixels;
use error::{check_size, damaged, unsupported};
use orientation::Orientation;

const FORMATS: [ImageFormat; 7] = [
    ImageFormat::Jpeg,
    ImageFormat::Png,
    ImageFormat::Bmp,
    ImageFormat::WebP,
    ImageFormat::Tiff,
    ImageFormat::Gif,
    ImageFormat::Pnm,
];
/// These file extensions count as images. Some cannot be decoded, but a user would miss them if they were skipped.
const ENDINGS: &str =
    "jpg jpeg jpe jfif png bmp dib webp tif tiff gif ppm pgm pbm pnm heic heif avif jxl jp2 svg dcm dng cr2 nef";

pub fn is_an_ending(ending: &str) -> bool {
    ENDINGS.split(' ').any(|known| known.eq_ignore_ascii_case(ending))
}

/// Tells whether a file that starts so is an image, whatever its name. The magic of BMP and PNM is too short to go by.
pub fn starts_an_image(start: &[u8]) -> bool {
    let is_bmp = || start.get(6..10) == Some(&[0; 4]);
    format(start).is_some_and(|format| format != ImageFormat::Pnm && (format != ImageFormat::Bmp || is_bmp()))
}

fn format(bytes: &[u8]) -> Option<ImageFormat> {
    let is_big_tiff = bytes.starts_with(b"II+\0\x08\0") || bytes.starts_with(b"MM\0+\0\x08");
    let guessed = image::guess_format(bytes).ok().filter(|format| FORMATS.contains(format));
    guessed.or(is_big_tiff.then_some(ImageFormat::Tiff))
}

/// A decoded image comes with what was noticed while decoding it.
pub struct Decoded {
    /// The image is grey or RGB, perhaps with alpha.
    pub image: Image<u8>,
    /// Says whether a JPEG breaks its format in a way that libjpeg, too, reads past.
    pub is_flawed: bool,
    /// An image has this range if its values are finer than 8 bits can hold.
    pub wide: Option<WideRange>,
}

/// Decodes an image. `range` has the values, in the file's own units, that become black and white.
pub fn decode(bytes: &[u8], range: Option<[f64; 2]>) -> Result<Decoded, DecodeError> {
    let (pixels, orientation, is_flawed) = pixels(bytes)?;
    let (image, wide) = pixels.narrow(range)?;
    Ok(Decoded { image: orientation.upright(image), is_flawed, wide })
}

/// Returns the pixels as the file has them, how they are to be turned, and whether it [is flawed](Decoded::is_flawed).
fn pixels(bytes: &[u8]) -> Result<(Pixels, Orientation, bool), DecodeError> {
    let mut is_flawed = false;
    let (pixels, orientation) = match format(bytes) {
        None if bytes.is_empty() => Err(DecodeError::Other("is empty".into())),
        None => {
            let start = bytes[..bytes.len().min(12)].escape_ascii();
            Err(format!("is no JPEG, PNG, BMP, WebP, TIFF, GIF or PNM: it starts with \"{start}\"").into())
        }
        Some(ImageFormat::Jpeg) => guarded(|| decode_jpeg(bytes, true)).or_else(|reason| {
            let last = |marker: u8| bytes.windows(2).rposition(|pair| pair == [0xff, marker]);
            if last(0xd9) <= last(0xda) {
                return Err(if matches!(reason, DecodeError::TooLarge(_)) { reason } else { DecodeError::CutShort });
            }
            is_flawed = true;
            guarded(|| decode_jpeg(bytes, false))
        }),
        Some(ImageFormat::Tiff) => guarded(|| tiff::read(bytes)),
        Some(format) => guarded(|| decode_other(bytes, format)),
    }?;
    Ok((pixels, orientation, is_flawed))
}

fn decode_jpeg(bytes: &[u8], is_strict: bool) -> Result<(Pixels, Orientation), DecodeError> {
    let options = DecoderOptions::default().set_strict_mode(is_strict).set_max_width(1 << 16).set_max_height(1 << 16);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers().map_err(damaged)?;
    let (width, height) = decoder.output_dimensions().unwrap_or_default();
    check_size([height, width], ImageFormat::Jpeg, bytes.len())?;
    let is_grey = decoder.input_colorspace() == Some(ColorSpace::Luma);
    decoder.set_options(options.jpeg_set_out_colorspace(if is_grey { ColorSpace::Luma } else { ColorSpace::RGB }));
    let values = decoder.decode().map_err(damaged)?;
    let image = Image { height, width, channels: if is_grey { 1 } else { 3 }, values };
    if image.values.len() != height * width * image.channels {
        return Err(damaged("its size changes"));
    }
    Ok((Pixels::Bytes(image), Orientation::of(decoder.exif().map(Vec::as_slice), decoder.xmp().map(Vec::as_slice))))
}

fn decode_other(bytes: &[u8], format: ImageFormat) -> Result<(Pixels, Orientation), DecodeError> {
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut limits = image::Limits::default();
    limits.max_alloc = Some(MAX_FILE_BYTES);
    reader.limits(limits);
    let refused = |error| match error {
        ImageError::Unsupported(kind) => unsupported(kind),
        error => damaged(error),
    };
    let mut decoder = reader.into_decoder().map_err(refused)?;
    let (width, height) = decoder.dimensions();
    check_size([height, width].map(|side| side as usize), format, bytes.len())?;
    let orientation = match format {
        ImageFormat::Png => Orientation::of_png(bytes),
        ImageFormat::WebP => {
            let (exif, xmp) = (decoder.exif_metadata().ok().flatten(), decoder.xmp_metadata().ok().flatten());
            Orientation::of(exif.as_deref(), xmp.as_deref())
        }
        _ => Orientation::default(),
    };
    Ok((DynamicImage::from_decoder(decoder).map_err(refused)?.into(), orientation))
}
