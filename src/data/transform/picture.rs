//! Images in memory. Bytes stay bytes for as long as the steps only move or resize them.

/// An image has its values row after row, with the channels last. A vector or a sequence is one column.
#[derive(Clone, Debug, PartialEq)]
pub struct Image<T> {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    pub values: Vec<T>,
}

/// A picture is one sample on its way to the model, as an image of bytes or of floats.
#[derive(Clone)]
pub enum Picture {
    /// 255 stands for 1.
    Bytes(Image<u8>),
    Floats(Image<f32>),
}

/// A region is a rectangle in an image. Both fields are `[rows, columns]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Region {
    pub start: [usize; 2],
    pub size: [usize; 2],
}

impl<T: Copy + Default> Image<T> {
    pub fn size(&self) -> [usize; 2] {
        [self.height, self.width]
    }

    pub fn map<U>(&self, convert: impl Fn(T) -> U) -> Image<U> {
        let values = self.values.iter().map(|&value| convert(value)).collect();
        Image { height: self.height, width: self.width, channels: self.channels, values }
    }

    /// Makes an image in which each pixel is the one that `source` names for its row and column, or else black.
    pub fn gather(&self, [height, width]: [usize; 2], source: impl Fn(usize, usize) -> Option<[usize; 2]>) -> Self {
        let mut values = vec![T::default(); height * width * self.channels];
        // A copy of a known length is a move or two, and any other is a call.
        match self.channels {
            1 => self.gather_into(1, width, &mut values, source),
            3 => self.gather_into(3, width, &mut values, source),
            channels => self.gather_into(channels, width, &mut values, source),
        }
        Self { height, width, channels: self.channels, values }
    }

    #[inline(always)]
    fn gather_into(
        &self,
        channels: usize,
        width: usize,
        to: &mut [T],
        source: impl Fn(usize, usize) -> Option<[usize; 2]>,
    ) {
        for (row, to) in to.chunks_exact_mut(width * channels).enumerate() {
            for (column, to) in to.chunks_exact_mut(channels).enumerate() {
                if let Some([row, column]) = source(row, column) {
                    to.copy_from_slice(&self.values[(row * self.width + column) * channels..][..channels]);
                }
            }
        }
    }

    /// Yields where each row of a region lies in `values`.
    pub fn rows(&self, Region { start, size }: Region) -> impl Iterator<Item = std::ops::Range<usize>> + use<T> {
        let (width, channels) = (self.width, self.channels);
        (start[0]..start[0] + size[0])
            .map(move |row| (row * width + start[1]) * channels..(row * width + start[1] + size[1]) * channels)
    }
}

impl Image<u8> {
    /// Converts among grey, grey with alpha, RGB and RGBA, as Pillow's `convert` does.
    pub fn with_channels(self, channels: usize) -> Self {
        if channels == self.channels {
            return self;
        }
        let mut values = Vec::with_capacity(self.height * self.width * channels);
        for pixel in self.values.chunks_exact(self.channels) {
            let rgb = if let [red, green, blue, ..] = *pixel { [red, green, blue] } else { [pixel[0]; 3] };
            if channels >= 3 {
                values.extend(rgb);
            } else {
                let [red, green, blue] = rgb.map(u32::from);
                values.push(((19_595 * red + 38_470 * green + 7471 * blue + 0x8000) >> 16) as u8);
            }
            if channels.is_multiple_of(2) {
                values.push(if pixel.len().is_multiple_of(2) { pixel[pixel.len() - 1] } else { u8::MAX });
            }
        }
        Self { channels, values, ..self }
    }
}

impl Picture {
    pub fn size(&self) -> [usize; 2] {
        match self {
            Picture::Bytes(image) => image.size(),
            Picture::Floats(image) => image.size(),
        }
    }

    pub fn channels(&self) -> usize {
        match self {
            Picture::Bytes(image) => image.channels,
            Picture::Floats(image) => image.channels,
        }
    }

    pub fn into_floats(self) -> Image<f32> {
        match self {
            Picture::Bytes(image) => image.map(|byte| f32::from(byte) / 255.0),
            Picture::Floats(image) => image,
        }
    }

    pub fn gather(&self, size: [usize; 2], source: impl Fn(usize, usize) -> Option<[usize; 2]>) -> Self {
        match self {
            Picture::Bytes(image) => Picture::Bytes(image.gather(size, source)),
            Picture::Floats(image) => Picture::Floats(image.gather(size, source)),
        }
    }
}
