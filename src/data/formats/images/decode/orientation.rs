//! Turns an image upright. As in Pillow, EXIF gives the orientation, and where that is silent, XMP.

use std::io::Read;
use std::sync::LazyLock;

use flate2::bufread::ZlibDecoder;
use regex::bytes::Regex;

use super::directory;
use crate::data::files;
use crate::data::transform::Image;

const ORIENTATION: u16 = 0x0112;
const MAX_TEXT_BYTES: u64 = 1 << 24;

/// An orientation has the number that EXIF gives it.
#[derive(Clone, Copy, Default)]
pub struct Orientation(u64);

impl Orientation {
    pub fn of(exif: Option<&[u8]>, xmp: Option<&[u8]>) -> Self {
        static IN_XMP: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"tiff:Orientation(?:=["']|>)([0-9])"#).expect("the pattern is sound"));
        let of_exif = |mut exif: &[u8]| {
            while let Some(rest) = exif.strip_prefix(b"Exif\0\0") {
                exif = rest;
            }
            directory::number(exif, ORIENTATION)
        };
        let of_xmp = || Some(u64::from(IN_XMP.captures(xmp?)?[1][0] - b'0'));
        Self(exif.and_then(of_exif).or_else(of_xmp).unwrap_or_default())
    }

    /// Searches all chunks of a PNG. The decoder stops at the pixels, but the orientation may follow them.
    pub fn of_png(file: &[u8]) -> Self {
        let (mut exif, mut profile, mut xmp) = (None, None, None);
        for (kind, data) in chunks(file) {
            let mut parts = data.splitn(2, |&byte| byte == 0);
            match (kind, parts.next().unwrap_or_default()) {
                (b"eXIf", _) => exif = Some(data.to_vec()),
                (b"tEXt" | b"zTXt" | b"iTXt", keyword) => {
                    let slot = match keyword {
                        b"exif" => &mut exif,
                        b"Raw profile type exif" => &mut profile,
                        b"XML:com.adobe.xmp" => &mut xmp,
                        _ => continue,
                    };
                    *slot = parts.next().and_then(|rest| text(kind, rest));
                }
                _ => {}
            }
        }
        Self::of(exif.or_else(|| from_profile(&profile?)).as_deref(), xmp.as_deref())
    }

    pub fn upright<T: Copy + Default>(self, image: Image<T>) -> Image<T> {
        let (turns, flips_rows, flips_columns) = match self.0 {
            2 => (false, false, true),
            3 => (false, true, true),
            4 => (false, true, false),
            5 => (true, false, false),
            6 => (true, true, false),
            7 => (true, true, true),
            8 => (true, false, true),
            _ => return image,
        };
        let [height, width] = image.size();
        image.gather(if turns { [width, height] } else { [height, width] }, |row, column| {
            let (row, column) = if turns { (column, row) } else { (row, column) };
            let row = if flips_rows { height - 1 - row } else { row };
            let column = if flips_columns { width - 1 - column } else { column };
            Some([row, column])
        })
    }
}

/// Yields the kind and the data of each chunk of a PNG.
fn chunks(file: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut rest = file.get(8..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (len, after) = rest.split_first_chunk()?;
        let (kind, after) = after.split_at_checked(4)?;
        let (data, after) = after.split_at_checked(u32::from_be_bytes(*len) as usize)?;
        rest = after.get(4..).unwrap_or_default();
        (kind != b"IEND").then_some((kind, data))
    })
}

/// Returns the text of a chunk, given the `rest` that follows its keyword.
fn text(kind: &[u8], rest: &[u8]) -> Option<Vec<u8>> {
    let (is_packed, text) = match kind {
        b"tEXt" => (false, rest),
        b"zTXt" => (true, rest.get(1..)?),
        // A language and the keyword in that language come first.
        _ => (*rest.first()? == 1, rest.get(2..)?.splitn(3, |&byte| byte == 0).nth(2)?),
    };
    if is_packed { files::read_all(ZlibDecoder::new(text).take(MAX_TEXT_BYTES)).ok() } else { Some(text.into()) }
}

/// ImageMagick writes three lines of heading, and then the bytes in hexadecimal.
fn from_profile(profile: &[u8]) -> Option<Vec<u8>> {
    let body = profile.splitn(4, |&byte| byte == b'\n').nth(3)?;
    let digits = Vec::from_iter(body.iter().filter_map(|&byte| char::from(byte).to_digit(16)));
    Some(digits.as_chunks().0.iter().map(|[high, low]| ((high << 4) | low) as u8).collect())
}
