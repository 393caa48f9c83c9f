//! Affine and elastic warps, and blurring. What comes from outside the image is black.

use super::picture::{Image, Picture};

/// These are the arguments of torchvision's `affine`, with angles in degrees. Pairs are `[x, y]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine {
    pub angle: f64,
    pub translate: [f64; 2],
    pub scale: f64,
    pub shear: [f64; 2],
    /// Says whether the top left corner stays in place, and not the centre.
    pub about_corner: bool,
    /// Without this, each pixel is the one nearest to where it comes from.
    pub bilinear: bool,
}

/// The map from a pixel of the result to where it comes from. `a` to `d` are the matrix of the rotation and the shear.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::NoUninit)]
pub struct InverseAffine {
    a: f64,
    b: f64,
    c: f64,
    d: f64,
    scale: f64,
    fixed: [f64; 2],
    translate: [f64; 2],
}

impl Affine {
    pub const NONE: Self =
        Self { angle: 0.0, translate: [0.0; 2], scale: 1.0, shear: [0.0; 2], about_corner: false, bilinear: false };

    pub fn inverse(self, size: [usize; 2]) -> InverseAffine {
        let (angle, [shear_x, shear_y]) = (self.angle.to_radians(), self.shear.map(f64::to_radians));
        let (a, c) = (libm::cos(angle - shear_y) / libm::cos(shear_y), libm::sin(angle - shear_y) / libm::cos(shear_y));
        let (b, d) = (-a * libm::tan(shear_x) - libm::sin(angle), libm::cos(angle) - c * libm::tan(shear_x));
        let [height, width] = size.map(|side| side as f64);
        let fixed = if self.about_corner { [-0.5; 2] } else { [(width - 1.0) / 2.0, (height - 1.0) / 2.0] };
        InverseAffine { a, b, c, d, scale: self.scale, fixed, translate: self.translate }
    }

    pub fn apply(self, picture: Picture) -> Picture {
        let InverseAffine { a, b, c, d, scale, fixed, translate } = self.inverse(picture.size());
        let source = |row: usize, column: usize| {
            let (x, y) = (column as f64 - fixed[0] - translate[0], row as f64 - fixed[1] - translate[1]);
            [(a * y - c * x) / scale + fixed[1], (d * x - b * y) / scale + fixed[0]]
        };
        if self.bilinear {
            let source = |row, column| source(row, column).map(|at| at as f32);
            return Picture::Floats(interpolate(&picture.into_floats(), source));
        }
        nearest(&picture, source)
    }
}

/// Each pixel is the one nearest to the row and the column that it comes from.
pub fn nearest(picture: &Picture, source: impl Fn(usize, usize) -> [f64; 2]) -> Picture {
    let [height, width] = picture.size().map(|side| side as f64);
    picture.gather(picture.size(), |row, column| {
        let [y, x] = source(row, column).map(|at| at + 0.5);
        ((0.0..width).contains(&x) && (0.0..height).contains(&y)).then_some([y as usize, x as usize])
    })
}

/// Says where each pixel comes from. `noise` has a value in [-1, 1] for each along x and y. Smoothed, it is the shift.
pub fn elastic_source(
    size @ [height, width]: [usize; 2],
    noise: &[Vec<f32>; 2],
    alpha: f64,
    sigma: f64,
) -> impl Fn(usize, usize) -> [f32; 2] {
    let reach = elastic_reach(size, sigma);
    let smooth =
        |noise: &Vec<f32>| blur_and_turn(&blur_and_turn(noise, height, reach[0], sigma), width, reach[1], sigma);
    let [along_x, along_y] = noise.each_ref().map(smooth);
    // torchvision measures `alpha` in half pixels.
    let at = move |start: usize, shift: f32| start as f32 + shift * (alpha / 2.0) as f32;
    move |row, column| [at(row, along_y[row * width + column]), at(column, along_x[row * width + column])]
}

/// How many pixels an elastic deformation's Gaussian reaches to each side, down and across.
pub fn elastic_reach(size: [usize; 2], sigma: f64) -> [usize; 2] {
    size.map(|side| ((8.0 * sigma + 1.0) as usize / 2).min(4 * side))
}

/// The weights of a Gaussian that reaches so many pixels to each side. They add up to 1.
pub fn gaussian(reach: usize, sigma: f64) -> Vec<f32> {
    let offsets = -reach.cast_signed()..=reach.cast_signed();
    let weights: Vec<_> = offsets.map(|offset| libm::exp(-0.5 * (offset as f64 / sigma).powi(2))).collect();
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| (weight / total) as f32).collect()
}

/// Smooths each channel with a Gaussian that reaches so many pixels to each side.
pub fn blur(image: &mut Image<f32>, reach: usize, sigma: f64) {
    for channel in 0..image.channels {
        let plane = Vec::from_iter(image.values[channel..].iter().step_by(image.channels).copied());
        let plane = blur_and_turn(&blur_and_turn(&plane, image.height, reach, sigma), image.width, reach, sigma);
        image.values[channel..].iter_mut().step_by(image.channels).zip(plane).for_each(|(to, value)| *to = value);
    }
}

/// Each pixel is a blend of the four around the row and the column that it comes from.
pub fn interpolate(image: &Image<f32>, source: impl Fn(usize, usize) -> [f32; 2]) -> Image<f32> {
    let Image { height, width, channels, .. } = *image;
    let mut values = vec![0.0; image.values.len()];
    for (pixel, to) in values.chunks_exact_mut(channels).enumerate() {
        let ([y, x], mut covered) = (source(pixel / width, pixel % width), 0.0);
        for (row, of_row) in neighbours(y, height) {
            for (column, of_column) in neighbours(x, width) {
                covered += of_row * of_column;
                let from = &image.values[(row * width + column) * channels..];
                to.iter_mut().zip(from).for_each(|(to, from)| *to += of_row * of_column * from);
            }
        }
        // torchvision also blends with black once more, by the share that came from outside.
        to.iter_mut().for_each(|to| *to *= covered);
    }
    Image { height, width, channels, values }
}

/// Yields the whole positions below `len` that are next to `at`, with their weights.
fn neighbours(at: f32, len: usize) -> impl Iterator<Item = (usize, f32)> {
    let above = if at > -1.0 { (at + 1.0) as usize } else { usize::MAX };
    let share = at + 1.0 - above as f32;
    [(above.wrapping_sub(1), 1.0 - share), (above, share)].into_iter().filter(move |&(position, _)| position < len)
}

/// Smooths each column with a Gaussian, reflecting at the ends, and returns the columns as rows.
fn blur_and_turn(values: &[f32], height: usize, reach: usize, sigma: f64) -> Vec<f32> {
    let (width, weights, reach) = (values.len() / height, gaussian(reach, sigma), reach.cast_signed());
    let rows: Vec<_> =
        (-reach..height.cast_signed() + reach).map(|row| &values[reflect(row, height) * width..][..width]).collect();
    let (mut turned, mut sums) = (vec![0.0; values.len()], vec![0.0; width]);
    for (row, around) in rows.windows(weights.len()).enumerate() {
        sums.fill(0.0);
        for (from, weight) in around.iter().zip(&weights) {
            sums.iter_mut().zip(*from).for_each(|(sum, value)| *sum += weight * value);
        }
        turned[row..].iter_mut().step_by(height).zip(&sums).for_each(|(to, &sum)| *to = sum);
    }
    turned
}

/// Returns the position below `len` that `at` is mirrored to. The ends are not repeated.
pub fn reflect(at: isize, len: usize) -> usize {
    let period = (2 * len - 2).max(1);
    let at = at.rem_euclid(period.cast_signed()).cast_unsigned();
    at.min(period - at)
}
