//! Decodes TIFF. The `tiff` crate unpacks each strip or tile into plain samples, and what they mean is worked out here:
//! its own reading knows no palette and no fill order, and misplaces planes of tiles.

use std::borrow::Cow;
use std::io::Cursor;

use image::ImageFormat;
use tiff::decoder::{Decoder, Limits};
use tiff::tags::Tag;
use tiff::{TiffError, TiffResult};

use super::depth::Pixels;
use super::directory;
use super::error::{DecodeError, MAX_FILE_BYTES, check_size, damaged, unsupported};
use super::orientation::Orientation;
use crate::data::transform::Image;

type TiffDecoder<'a> = Decoder<Cursor<&'a [u8]>>;

const XMP: Tag = Tag::Unknown(700);
const INK_SET: Tag = Tag::Unknown(332);
const BLACK_IS_ZERO: u8 = 1;
const JPEG: u16 = 7;
const MAX_EXTRA_SAMPLES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Colours {
    Grey,
    WhiteIsZero,
    Rgb,
    Palette,
    Cmyk,
    YCbCr,
}

#[derive(Clone, Copy, PartialEq)]
enum Alpha {
    None,
    Straight,
    Premultiplied,
}

#[derive(Clone, Copy, PartialEq)]
enum Number {
    Unsigned,
    Signed,
    Float,
}

struct TiffLayout {
    size: [usize; 2],
    colours: Colours,
    alpha: Alpha,
    /// A pixel has this many samples.
    samples: usize,
    planes: usize,
    number: Number,
    bits: usize,
}

pub fn read(file: &[u8]) -> Result<(Pixels, Orientation), DecodeError> {
    let mut reader = open(file)?;
    let layout = TiffLayout::of(&mut reader)?;
    check_size(layout.size, ImageFormat::Tiff, file.len())?;
    let orientation = Orientation::of(Some(file), reader.get_tag_u8_vec(XMP).ok().as_deref());
    let palette = if layout.colours == Colours::Palette { list(&mut reader, Tag::ColorMap)? } else { Vec::new() };
    let plain = with_plain_samples(file, &mut reader, &layout)?;
    if has_another_page(&mut reader, layout.size) {
        let reason = "has several pages, but a sample is one image; save each page as a file, or the stack as .npy";
        return Err(DecodeError::Other(reason.into()));
    }
    Ok((layout.pixels(&mut open(&plain)?, &palette)?, orientation))
}

fn refused(error: TiffError) -> DecodeError {
    match error {
        TiffError::UnsupportedError(kind) => unsupported(kind),
        TiffError::LimitsExceeded => format!("claims a part of more than {MAX_FILE_BYTES} bytes").into(),
        error => damaged(error),
    }
}

fn open(file: &[u8]) -> Result<TiffDecoder<'_>, DecodeError> {
    let mut limits = Limits::default();
    limits.intermediate_buffer_size = MAX_FILE_BYTES as usize;
    Ok(Decoder::new(Cursor::new(file)).map_err(refused)?.with_limits(limits))
}

/// Returns a tag's numbers, or none if the tag is not there.
fn list<T: TryFrom<u64>>(reader: &mut TiffDecoder, tag: Tag) -> Result<Vec<T>, DecodeError> {
    reader.find_tag_unsigned_vec(tag).map(Option::unwrap_or_default).map_err(refused)
}

fn first(reader: &mut TiffDecoder, tag: Tag, default: u16) -> Result<u16, DecodeError> {
    Ok(list(reader, tag)?.first().copied().unwrap_or(default))
}

/// Thumbnails, masks and the levels of a pyramid are no pages.
fn has_another_page(reader: &mut TiffDecoder, [height, width]: [usize; 2]) -> bool {
    const REDUCED_OR_MASK: u32 = 0b101;
    let is_a_page = |reader: &mut TiffDecoder| -> TiffResult<bool> {
        let (own_width, own_height) = reader.dimensions()?;
        let is_marked = reader.find_tag_unsigned::<u32>(Tag::NewSubfileType)?.unwrap_or(0) & REDUCED_OR_MASK != 0;
        let is_smaller = (own_height as usize) < height && (own_width as usize) < width;
        Ok(!is_marked && !is_smaller)
    };
    while reader.more_images() && reader.next_image().is_ok() {
        if is_a_page(reader).unwrap_or(false) {
            return true;
        }
    }
    false
}

/// Patches the file to claim bands of grey, with each byte's highest bit first. The crate hands those on untouched.
fn with_plain_samples<'a>(
    file: &'a [u8],
    reader: &mut TiffDecoder,
    layout: &TiffLayout,
) -> Result<Cow<'a, [u8]>, DecodeError> {
    let mut plain = Cow::Borrowed(file);
    if layout.colours != Colours::Grey && (layout.colours, layout.samples) != (Colours::Rgb, 3) {
        directory::replace(plain.to_mut(), Tag::PhotometricInterpretation.to_u16(), BLACK_IS_ZERO);
    }
    let offsets: Vec<usize> = [list(reader, Tag::StripOffsets)?, list(reader, Tag::TileOffsets)?].concat();
    let lengths: Vec<usize> = [list(reader, Tag::StripByteCounts)?, list(reader, Tag::TileByteCounts)?].concat();
    let mut parts = Vec::from_iter(offsets.into_iter().zip(lengths));
    if first(reader, Tag::Compression, 1)? == JPEG {
        // The JPEG decoder would make up the rest. As in libtiff, JPEG has an order of bits of its own.
        if parts.iter().any(|(offset, length)| offset.saturating_add(*length) > file.len()) {
            return Err(DecodeError::CutShort);
        }
    } else if first(reader, Tag::FillOrder, 1)? == 2 {
        parts.sort_unstable();
        // Tiles may share their bytes.
        let mut done = 0;
        for (offset, length) in parts {
            let end = offset.saturating_add(length).clamp(done, file.len());
            plain.to_mut()[offset.clamp(done, end)..end].iter_mut().for_each(|byte| *byte = byte.reverse_bits());
            done = end;
        }
    }
    Ok(plain)
}

fn check_compression(compression: u16) -> Result<(), DecodeError> {
    let name = match compression {
        1 | 4 | 5 | JPEG | 8 | 32773 | 32946 => return Ok(()),
        2 => "CCITT run lengths",
        3 => "CCITT Group 3",
        6 => "the old kind of JPEG",
        33003..=33005 | 34712 => "JPEG 2000",
        34887 => "LERC",
        34925 => "LZMA",
        50000 => "Zstandard",
        50001 => "WebP",
        50002 | 52546 => "JPEG XL",
        _ => &format!("method {compression}"),
    };
    Err(unsupported(format!("a TIFF that is compressed with {name}")))
}

impl Colours {
    fn of(reader: &mut TiffDecoder, compression: u16) -> Result<Self, DecodeError> {
        let what = match first(reader, Tag::PhotometricInterpretation, 0)? {
            0 => return Ok(Self::WhiteIsZero),
            1 => return Ok(Self::Grey),
            2 => return Ok(Self::Rgb),
            3 => return Ok(Self::Palette),
            4 => "a mask",
            5 if first(reader, INK_SET, 1)? == 1 => return Ok(Self::Cmyk),
            5 => "other inks than CMYK",
            6 if compression == JPEG || list::<u16>(reader, Tag::ChromaSubsampling)? == [1, 1] => {
                return Ok(Self::YCbCr);
            }
            6 => "subsampled YCbCr outside JPEG",
            _ => "L*a*b* colours",
        };
        Err(unsupported(format!("a TIFF of {what}")))
    }

    fn samples(self) -> usize {
        match self {
            Self::Grey | Self::WhiteIsZero | Self::Palette => 1,
            Self::Rgb | Self::YCbCr => 3,
            Self::Cmyk => 4,
        }
    }
}

impl TiffLayout {
    fn of(reader: &mut TiffDecoder) -> Result<Self, DecodeError> {
        let compression = first(reader, Tag::Compression, 1)?;
        check_compression(compression)?;
        let (colours, (width, height)) = (Colours::of(reader, compression)?, reader.dimensions().map_err(refused)?);
        let samples = usize::from(first(reader, Tag::SamplesPerPixel, 1)?);
        let extra =
            samples.checked_sub(colours.samples()).ok_or_else(|| damaged("a pixel lacks some of its colours"))?;
        let alpha = match list::<u16>(reader, Tag::ExtraSamples)?.first() {
            _ if extra == 0 => Alpha::None,
            Some(1) => Alpha::Premultiplied,
            Some(2) | None => Alpha::Straight,
            Some(_) => Alpha::None,
        };
        if extra > MAX_EXTRA_SAMPLES || (colours.samples() == 1 && extra > usize::from(alpha != Alpha::None)) {
            return Err(format!("has {samples} bands, which are neither grey nor RGB; save such data as .npy").into());
        }
        let bits = usize::from(first(reader, Tag::BitsPerSample, 1)?);
        let number = match (first(reader, Tag::SampleFormat, 1)?, bits, colours) {
            (1, 1 | 2 | 4, _) if samples == 1 => Number::Unsigned,
            (1, 8, _) => Number::Unsigned,
            (_, _, Colours::Palette) => return Err(unsupported(format!("a TIFF with a palette for {bits} bits"))),
            (_, _, Colours::YCbCr) => return Err(unsupported(format!("a TIFF of YCbCr in {bits} bits"))),
            (1, 16 | 32 | 64, _) => Number::Unsigned,
            (2, 8 | 16 | 32 | 64, _) => Number::Signed,
            (3, 16 | 32 | 64, _) => Number::Float,
            (1..=3, ..) => return Err(unsupported(format!("a TIFF of {samples} × {bits} bits a pixel"))),
            _ => return Err(unsupported("a TIFF of complex or untyped numbers")),
        };
        let planes = if first(reader, Tag::PlanarConfiguration, 1)? == 2 { samples } else { 1 };
        Ok(Self { size: [height as usize, width as usize], colours, alpha, samples, planes, number, bits })
    }

    fn pixels(&self, reader: &mut TiffDecoder, palette: &[u16]) -> Result<Pixels, DecodeError> {
        let bits = self.bits;
        Ok(match (self.number, bits) {
            (Number::Unsigned, ..=8) => {
                let most = u8::MAX >> (8 - bits);
                let step = if self.colours == Colours::Palette { 1 } else { u8::MAX / most };
                let sample = |row: &[u8], at: usize| ((row[at * bits / 8] >> (8 - bits - at * bits % 8)) & most) * step;
                if self.colours == Colours::Palette && palette.len() != 3 << bits {
                    return Err(damaged("its palette has the wrong size"));
                }
                Pixels::Bytes(self.interpret(self.samples(reader, sample)?, 255.0, palette, |value| value as u8))
            }
            (Number::Unsigned, 16) => {
                let samples = self.samples(reader, |row, at| u16::from_ne_bytes(row.as_chunks().0[at]))?;
                Pixels::Words(self.interpret(samples, 65535.0, palette, |value| value as u16))
            }
            (number, _) => {
                let white = match number {
                    Number::Float => 1.0,
                    Number::Signed => (u64::MAX >> (65 - bits)) as f32,
                    Number::Unsigned => (u64::MAX >> (64 - bits)) as f32,
                };
                let samples = self.samples(reader, |row, at| float(number, bits, row, at))?;
                Pixels::Floats { image: self.interpret(samples, white, palette, |value| value), white }
            }
        })
    }

    /// Reads all samples, pixel after pixel. `sample` takes one from a row of a strip or a tile.
    fn samples<T: Copy + Default>(
        &self,
        reader: &mut TiffDecoder,
        sample: impl Fn(&[u8], usize) -> T,
    ) -> Result<Vec<T>, DecodeError> {
        let ([height, width], (chunk_width, chunk_height)) = (self.size, reader.chunk_dimensions());
        let (chunk_width, chunk_height) = (chunk_width as usize, chunk_height as usize);
        let (across, down) = (width.div_ceil(chunk_width), height.div_ceil(chunk_height));
        let together = self.samples / self.planes;
        if height * width * self.samples * size_of::<T>() > MAX_FILE_BYTES as usize {
            return Err(refused(TiffError::LimitsExceeded));
        }
        let (mut all, mut chunk) = (vec![T::default(); height * width * self.samples], Vec::new());
        for index in 0..across * down * self.planes {
            let (plane, top, left) =
                (index / (across * down), index / across % down * chunk_height, index % across * chunk_width);
            let (own_width, own_height) = reader.chunk_data_dimensions(index as u32);
            let row_bytes = (own_width as usize * together * self.bits).div_ceil(8);
            let len = row_bytes.checked_mul(own_height as usize).filter(|&len| len <= MAX_FILE_BYTES as usize);
            chunk.resize(len.ok_or_else(|| refused(TiffError::LimitsExceeded))?, 0);
            reader.read_chunk_bytes(index as u32, &mut chunk).map_err(refused)?;
            for (row, bytes) in (top..height).zip(chunk.chunks_exact(row_bytes)) {
                let pixels = &mut all[(row * width + left) * self.samples..][..own_width as usize * self.samples];
                for (at, value) in pixels[plane..].iter_mut().step_by(self.planes).enumerate() {
                    *value = sample(bytes, at);
                }
            }
        }
        Ok(all)
    }

    /// Converts samples to grey or RGB, with straight alpha. `cast` rounds down, and clamps.
    fn interpret<T: Copy + Into<f32>>(
        &self,
        samples: Vec<T>,
        white: f32,
        palette: &[u16],
        cast: impl Fn(f32) -> T,
    ) -> Image<T> {
        let colours = if matches!(self.colours, Colours::Grey | Colours::WhiteIsZero) { 1 } else { 3 };
        let ([height, width], channels) = (self.size, colours + usize::from(self.alpha != Alpha::None));
        let is_plain = matches!(self.colours, Colours::Grey | Colours::Rgb) && self.alpha != Alpha::Premultiplied;
        if is_plain && channels == self.samples {
            return Image { height, width, channels, values: samples };
        }
        let mut values = Vec::with_capacity(height * width * channels);
        for pixel in samples.chunks_exact(self.samples) {
            let alpha = (self.alpha != Alpha::None).then(|| pixel[self.colours.samples()]);
            let sample = |at: usize| match (self.alpha, alpha.map(Into::into)) {
                (Alpha::Premultiplied, Some(0.0)) => 0.0,
                (Alpha::Premultiplied, Some(alpha)) if self.colours != Colours::Palette => {
                    pixel[at].into() * white / alpha
                }
                _ => pixel[at].into(),
            };
            let colour = |channel: usize| match self.colours {
                Colours::Grey | Colours::Rgb => sample(channel),
                Colours::WhiteIsZero => white - sample(0),
                Colours::Palette => f32::from(palette[channel * palette.len() / 3 + sample(0) as usize] >> 8),
                Colours::Cmyk => (white - sample(channel)) * (1.0 - sample(3) / white),
                Colours::YCbCr => {
                    // The coefficients are those of ITU-T T.871, section 7.
                    let (blue, red) = [(0.0, 1.402), (-0.344_136, -0.714_136), (1.772, 0.0)][channel];
                    (sample(0) + blue * (sample(1) - 128.0) + red * (sample(2) - 128.0)).round()
                }
            };
            values.extend((0..colours).map(colour).map(&cast).chain(alpha));
        }
        Image { height, width, channels, values }
    }
}

fn float(number: Number, bits: usize, row: &[u8], at: usize) -> f32 {
    match (number, bits) {
        (Number::Float, 16) => half::f16::from_ne_bytes(row.as_chunks().0[at]).into(),
        (Number::Float, 32) => f32::from_ne_bytes(row.as_chunks().0[at]),
        (Number::Float, _) => f64::from_ne_bytes(row.as_chunks().0[at]) as f32,
        (Number::Signed, 8) => row[at].cast_signed().into(),
        (Number::Signed, 16) => i16::from_ne_bytes(row.as_chunks().0[at]).into(),
        (Number::Signed, 32) => i32::from_ne_bytes(row.as_chunks().0[at]) as f32,
        (Number::Signed, _) => i64::from_ne_bytes(row.as_chunks().0[at]) as f32,
        (Number::Unsigned, 32) => u32::from_ne_bytes(row.as_chunks().0[at]) as f32,
        (Number::Unsigned, _) => u64::from_ne_bytes(row.as_chunks().0[at]) as f32,
    }
}
