//! Bilinear resizing that averages what it shrinks, as Pillow's does.

use std::cell::RefCell;

use bytemuck::Pod;
use fast_image_resize::images::{self, CroppedImage, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};

use super::picture::{Image, Picture, Region};

thread_local!(static RESIZER: RefCell<Resizer> = RefCell::default());

/// What lies around the region has no part in the result.
pub fn resize(picture: &Picture, region: Region, size: [usize; 2]) -> Picture {
    use PixelType::{F32, F32x2, F32x3, F32x4, U8, U8x2, U8x3, U8x4};
    match picture {
        Picture::Bytes(image) => Picture::Bytes(resized(image, &[U8, U8x2, U8x3, U8x4], region, size)),
        Picture::Floats(image) => Picture::Floats(resized(image, &[F32, F32x2, F32x3, F32x4], region, size)),
    }
}

/// `types` are those of pixels with one channel, two, and so on.
fn resized<T: Pod + Default>(
    image: &Image<T>,
    types: &[PixelType],
    region: Region,
    [height, width]: [usize; 2],
) -> Image<T> {
    let (channels, mut values) = (image.channels, vec![T::default(); height * width * image.channels]);
    let Some(&pixel) = types.get(channels - 1) else {
        for channel in 0..channels {
            let plane = image.values[channel..].iter().step_by(channels).copied().collect();
            let plane = resized(&Image { channels: 1, values: plane, ..*image }, types, region, [height, width]);
            values[channel..].iter_mut().step_by(channels).zip(plane.values).for_each(|(to, value)| *to = value);
        }
        return Image { height, width, channels, values };
    };
    const FITS: &str = "the buffers have the sizes of their images, and the region lies within its own";
    let ([top, left], [rows, columns]) = (region.start.map(|at| at as u32), region.size.map(|side| side as u32));
    let whole =
        ImageRef::new(image.width as u32, image.height as u32, bytemuck::cast_slice(&image.values), pixel).expect(FITS);
    let from = CroppedImage::new(&whole, left, top, columns, rows).expect(FITS);
    let mut to =
        images::Image::from_slice_u8(width as u32, height as u32, bytemuck::cast_slice_mut(&mut values), pixel)
            .expect(FITS);
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear)).use_alpha(false);
    RESIZER.with_borrow_mut(|resizer| resizer.resize(&from, &mut to, &options)).expect(FITS);
    Image { height, width, channels, values }
}
