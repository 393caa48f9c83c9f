//! Cuts images into overlapping tiles, and transforms those to Winograd's interpolation points and back.

use std::ops::Range;

use super::points::{AxisTransform, OutputTransform, transform};
use crate::backend::cpu::kernels::vector::{LINE, Vector, with_vector};
use crate::backend::cpu::kernels::{Disjoint, GemmEpilogue, Simd};
use crate::spec::Convolution;

/// The pixels from the corner of one tile to the next.
pub const STEP: usize = Convolution::WINOGRAD_STEP;

/// A grid of tiles over a batch of images, whose channels come in whole cache lines.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub size: [usize; 2],
    pub channels: usize,
    /// The number of tiles in one image, down and across.
    pub tiles: [usize; 2],
    /// Where the first tile starts. Outside the image are zeros.
    pub origin: [isize; 2],
}

/// One matrix for each point, with a row for each tile and a column for each channel.
#[derive(Clone, Copy)]
pub struct Planes<Place> {
    /// The floats from one matrix to the next.
    pub stride: usize,
    /// Gives the offset within a matrix for a tile and a channel. It grows with both.
    pub place: Place,
}

/// Pads planes of `len` so that they start in different sets of the caches.
pub fn plane_stride(len: usize) -> usize {
    (len.div_ceil(LINE) | 1) * LINE
}

/// A tile's first element, which may lie outside the image, and its rows and columns that lie inside.
struct Tile {
    corner: isize,
    inside: [Range<usize>; 2],
}

impl Tile {
    #[inline(always)]
    fn has(&self, row: usize, column: usize) -> bool {
        self.inside[0].contains(&row) & self.inside[1].contains(&column)
    }
}

impl Tiling {
    #[inline(always)]
    fn tile(&self, index: usize, side: usize) -> Tile {
        let (line, column) = (index / self.tiles[1], index % self.tiles[1]);
        let (sample, row) = (line / self.tiles[0], line % self.tiles[0]);
        let start = [self.origin[0] + (row * STEP) as isize, self.origin[1] + (column * STEP) as isize];
        let cut = |edge: isize| edge.clamp(0, side as isize) as usize;
        let inside = |axis: usize| cut(-start[axis])..cut(self.size[axis] as isize - start[axis]);
        let pixel = ((sample * self.size[0]) as isize + start[0]) * self.size[1] as isize + start[1];
        Tile { corner: pixel * self.channels as isize, inside: [inside(0), inside(1)] }
    }

    /// The elements of all rows of pixels that lie under some `tiles` of this `side`.
    pub fn rows_under(&self, tiles: Range<usize>, side: usize) -> Range<usize> {
        let row_start = |line: usize, down: usize| {
            let row = (self.origin[0] + (line % self.tiles[0] * STEP + down) as isize).clamp(0, self.size[0] as isize);
            (line / self.tiles[0] * self.size[0] + row as usize) * self.size[1] * self.channels
        };
        if tiles.is_empty() {
            0..0
        } else {
            row_start(tiles.start / self.tiles[1], 0)..row_start((tiles.end - 1) / self.tiles[1], side)
        }
    }

    fn check(&self, tiles: &Range<usize>, images: usize) {
        let samples = tiles.end.div_ceil(self.tiles[0] * self.tiles[1]);
        assert!(self.channels.is_multiple_of(LINE) && samples * self.size[0] * self.size[1] * self.channels <= images);
    }

    /// Writes the transform by `L` of each of `tiles`, which are `SIDE` long. `planes` must hold them.
    ///
    /// # Safety
    /// Nothing else may touch the places of these tiles meanwhile.
    pub unsafe fn write_at_points<L: AxisTransform<SIDE, N>, const SIDE: usize, const N: usize>(
        &self,
        simd: Simd,
        images: &[f32],
        tiles: Range<usize>,
        (to, planes): (Disjoint, Planes<impl Fn(usize, usize) -> usize + Copy>),
    ) {
        #[inline(always)]
        unsafe fn run<V: Vector, L: AxisTransform<SIDE, N>, const SIDE: usize, const N: usize>(
            tiling: &Tiling,
            images: *const f32,
            tiles: Range<usize>,
            (to, planes): (Disjoint, Planes<impl Fn(usize, usize) -> usize>),
        ) {
            let (across, down) = (tiling.channels, tiling.channels * tiling.size[1]);
            for index in tiles {
                let tile = tiling.tile(index, SIDE);
                for channel in (0..across).step_by(V::LANES) {
                    let (from, place) =
                        (images.wrapping_offset(tile.corner + channel as isize), (planes.place)(index, channel));
                    assert!((N * N - 1) * planes.stride + place + V::LANES <= to.len());
                    // SAFETY: only pixels inside an image are read, and the last place was just checked.
                    unsafe {
                        transform::<L, V, SIDE, N>(
                            #[inline(always)]
                            |row, column| match tile.has(row, column) {
                                true => V::load(from.wrapping_add(row * down + column * across)),
                                false => V::splat(0.0),
                            },
                            #[inline(always)]
                            |row, column, value| {
                                value.store(to.as_ptr().add((row * N + column) * planes.stride + place))
                            },
                        );
                    }
                }
            }
        }
        self.check(&tiles, images.len());
        // SAFETY: the `Simd` token proves the instructions, and the images hold the tiles.
        unsafe { with_vector!(simd, run::<L, SIDE, N>(self, images.as_ptr(), tiles, (to, planes))) }
    }

    /// Writes `tiles`, which do not overlap, from their values at the points.
    ///
    /// # Safety
    /// Nothing else may touch the pixels of these tiles meanwhile.
    pub unsafe fn write_from_points<const N: usize>(
        &self,
        simd: Simd,
        (from, planes): (&[f32], Planes<impl Fn(usize, usize) -> usize + Copy>),
        finish: GemmEpilogue,
        tiles: Range<usize>,
        images: Disjoint,
    ) {
        #[inline(always)]
        unsafe fn run<V: Vector, const N: usize>(
            tiling: &Tiling,
            (from, planes): (&[f32], Planes<impl Fn(usize, usize) -> usize>),
            finish: GemmEpilogue,
            tiles: Range<usize>,
            images: *mut f32,
        ) {
            let (across, down) = (tiling.channels, tiling.channels * tiling.size[1]);
            for index in tiles {
                let tile = tiling.tile(index, STEP);
                for channel in (0..across).step_by(V::LANES) {
                    let from =
                        from[(planes.place)(index, channel)..][..(N * N - 1) * planes.stride + V::LANES].as_ptr();
                    let to = images.wrapping_offset(tile.corner + channel as isize);
                    // SAFETY: the slices were just bounded, and only pixels inside an image are written.
                    unsafe {
                        let bias = match finish.bias {
                            Some(bias) => V::load(bias[channel..][..V::LANES].as_ptr()),
                            None => V::splat(0.0),
                        };
                        transform::<OutputTransform, V, N, STEP>(
                            #[inline(always)]
                            |row, column| V::load(from.add((row * N + column) * planes.stride)),
                            #[inline(always)]
                            |row, column, sum| {
                                let sum = if finish.relu { sum.add(bias).relu() } else { sum.add(bias) };
                                if tile.has(row, column) {
                                    sum.store(to.wrapping_add(row * down + column * across));
                                }
                            },
                        );
                    }
                }
            }
        }
        self.check(&tiles, images.len());
        // SAFETY: the `Simd` token proves the instructions, and the images hold the tiles.
        unsafe { with_vector!(simd, run::<N>(self, (from, planes), finish, tiles.clone(), images.as_ptr())) }

        // The tiles in one line cover a run in each of their rows of pixels.
        let (mut index, down) = (tiles.start, self.channels * self.size[1]);
        while index < tiles.end && !finish.epilogue.is_empty() {
            let (tile, column) = (self.tile(index, STEP), index % self.tiles[1]);
            let count = (tiles.end - index).min(self.tiles[1] - column);
            let (rows, len) = ([0, 1, 2, 3].map(|row| row * down), (count * STEP).min(self.size[1] - column * STEP));
            let (first, rows) = (tile.corner as usize, &rows[tile.inside[0].clone()]);
            // SAFETY: these are the pixels of the tiles.
            unsafe { finish.epilogue.on_runs(simd, images, first, rows, len * self.channels) };
            index += count;
        }
    }
}
