//! Bilinear resizing with antialiasing, as in Pillow.

use std::cell::RefCell;

use bytemuck::Pod;
use fast_image_resize::images::{TypedCroppedImage, TypedImage, TypedImageRef};
use fast_image_resize::pixels::{F32, F32x2, F32x3, F32x4, U8, U8x3};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};

use super::picture::{Image, Picture, Region};

thread_local!(static RESIZER: RefCell<Resizer> = RefCell::default());

/// Resizes a region. What lies around it has no part in the result.
pub fn resize(picture: &Picture, region: Region, size: [usize; 2]) -> Picture {
    // The library compiles hundreds of loops for each type of byte pixel, so only RGB and grey have their own.
    match picture {
        Picture::Bytes(image) if image.channels == 3 => Picture::Bytes(resized::<U8x3, _>(image, region, size)),
        Picture::Bytes(image) => Picture::Bytes(resized::<U8, _>(image, region, size)),
        Picture::Floats(image) if image.channels == 2 => Picture::Floats(resized::<F32x2, _>(image, region, size)),
        Picture::Floats(image) if image.channels == 3 => Picture::Floats(resized::<F32x3, _>(image, region, size)),
        Picture::Floats(image) if image.channels == 4 => Picture::Floats(resized::<F32x4, _>(image, region, size)),
        Picture::Floats(image) => Picture::Floats(resized::<F32, _>(image, region, size)),
    }
}

/// The pixel type `P` has either all of the image's channels or one, and then they are resized one by one.
fn resized<P: PixelTrait, T: Pod + Default>(image: &Image<T>, region: Region, [height, width]: [usize; 2]) -> Image<T> {
    let (channels, mut values) = (image.channels, vec![T::default(); height * width * image.channels]);
    if size_of::<P>() < channels * size_of::<T>() {
        for channel in 0..channels {
            let plane = image.values[channel..].iter().step_by(channels).copied().collect();
            let plane = resized::<P, T>(&Image { channels: 1, values: plane, ..*image }, region, [height, width]);
            values[channel..].iter_mut().step_by(channels).zip(plane.values).for_each(|(to, value)| *to = value);
        }
        return Image { height, width, channels, values };
    }
    const FITS: &str = "the buffers have the sizes of their images, and the region lies within its own";
    let ([top, left], [rows, columns]) = (region.start.map(|at| at as u32), region.size.map(|side| side as u32));
    let (source, target) = (bytemuck::cast_slice(&image.values), bytemuck::cast_slice_mut(&mut values));
    let whole = TypedImageRef::<P>::from_buffer(image.width as u32, image.height as u32, source).expect(FITS);
    let from = TypedCroppedImage::from_ref(&whole, left, top, columns, rows).expect(FITS);
    let mut to = TypedImage::from_buffer(width as u32, height as u32, target).expect(FITS);
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear)).use_alpha(false);
    RESIZER.with_borrow_mut(|resizer| resizer.resize_typed(&from, &mut to, &options)).expect(FITS);
    Image { height, width, channels, values }
}
