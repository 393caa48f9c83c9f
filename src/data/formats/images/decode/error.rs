//! Why an image cannot be decoded, and the limits on its size.

use std::fmt::{self, Display};
use std::io;

use image::ImageFormat;

pub const MAX_PIXELS: usize = 1 << 27;
pub const MAX_FILE_BYTES: u64 = 1 << 30;
/// An image of this size costs too little memory to be checked against its file's size.
const FEW_PIXELS: usize = 1 << 20;

/// This says why an image file cannot be decoded. Its text follows the file's name in a message: "is cut short".
#[derive(Debug)]
pub enum DecodeError {
    Io(io::Error),
    CutShort,
    /// The header claims more pixels than [`MAX_PIXELS`], or than the file can hold.
    TooLarge(String),
    /// No caller acts on any other reason.
    Other(String),
}

impl From<String> for DecodeError {
    fn from(reason: String) -> Self {
        Self::Other(reason)
    }
}

impl Display for DecodeError {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Io(error) if error.kind() == io::ErrorKind::NotFound => write!(to, "is not there"),
            Self::Io(error) => write!(to, "cannot be read: {error}"),
            Self::CutShort => write!(to, "is cut short"),
            Self::TooLarge(reason) | Self::Other(reason) => to.write_str(reason),
        }
    }
}

pub fn damaged(error: impl Display) -> DecodeError {
    format!("is damaged or cut short: {}", error.to_string().trim().trim_matches('"')).into()
}

pub fn unsupported(kind: impl Display) -> DecodeError {
    format!("is a kind of image that cannot be decoded, so save it as PNG: {kind}").into()
}

/// Refuses an implausible size, before anything is allocated for the pixels.
pub fn check_size([height, width]: [usize; 2], format: ImageFormat, file_bytes: usize) -> Result<(), DecodeError> {
    // A byte can stand for at most so many pixels. WebP and GIF can fill any area for nothing.
    let densest = match format {
        ImageFormat::Pnm => 8,
        ImageFormat::Bmp => 128,
        ImageFormat::Jpeg => 1024,
        ImageFormat::Png | ImageFormat::Tiff => 16_384,
        _ => usize::MAX,
    };
    let too_large = |limit| Err(DecodeError::TooLarge(format!("claims {height}×{width} pixels, {limit}")));
    match height.saturating_mul(width) {
        0 => Err(DecodeError::Other("has no pixels".into())),
        pixels if pixels > MAX_PIXELS => too_large(format!("but an image may have {MAX_PIXELS} at most")),
        pixels if pixels > FEW_PIXELS && pixels / densest > file_bytes => {
            too_large(format!("which its {file_bytes} bytes cannot hold"))
        }
        _ => Ok(()),
    }
}
