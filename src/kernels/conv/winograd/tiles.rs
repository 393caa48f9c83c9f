//! Images as overlapping tiles, and those tiles on their way to the points and back.

use std::ops::Range;

use super::points::{Collect, Line, transform};
use crate::kernels::cpu::Unit;
use crate::kernels::disjoint::Disjoint;
use crate::kernels::matmul::Finish;
use crate::kernels::vector::{LINE, Vector, with_vector};
use crate::spec::Convolution;

/// From the corner of one tile to the next.
const STEP: usize = Convolution::WINOGRAD_STEP;

/// Tiles over a batch of images. Their channels come in whole cache lines.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub size: [usize; 2],
    pub channels: usize,
    /// Of one image, down and across.
    pub tiles: [usize; 2],
    /// Where the first tile starts. Outside the image are zeros.
    pub origin: [isize; 2],
}

/// One matrix for each point, with a row for each tile and a column for each channel.
#[derive(Clone, Copy)]
pub struct Planes<Place> {
    /// From one matrix to the next.
    pub stride: usize,
    /// Of a tile's vector that starts at some channel. It grows with both.
    pub place: Place,
}

/// A length for planes of `len` such that they start in different sets of the caches.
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

    fn check(&self, tiles: &Range<usize>, images: usize) {
        let samples = tiles.end.div_ceil(self.tiles[0] * self.tiles[1]);
        assert!(self.channels.is_multiple_of(LINE) && samples * self.size[0] * self.size[1] * self.channels <= images);
    }

    /// Writes the transform by `L` of each of `tiles`, which are `SIDE` long. `planes` must hold them.
    ///
    /// # Safety
    /// Nothing else may touch the places of these tiles meanwhile.
    pub unsafe fn write_at_points<L: Line<SIDE, N>, const SIDE: usize, const N: usize>(
        &self,
        unit: Unit,
        images: &[f32],
        tiles: Range<usize>,
        (to, planes): (Disjoint, Planes<impl Fn(usize, usize) -> usize + Copy>),
    ) {
        #[inline(always)]
        unsafe fn run<V: Vector, L: Line<SIDE, N>, const SIDE: usize, const N: usize>(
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
        // SAFETY: a unit is proof of its instructions, and the images hold the tiles.
        unsafe { with_vector!(unit, run::<L, SIDE, N>(self, images.as_ptr(), tiles, (to, planes))) }
    }

    /// Writes `tiles`, which do not overlap, from their values at the points.
    ///
    /// # Safety
    /// Nothing else may touch the pixels of these tiles meanwhile.
    pub unsafe fn write_from_points<const N: usize>(
        &self,
        unit: Unit,
        (from, planes): (&[f32], Planes<impl Fn(usize, usize) -> usize + Copy>),
        finish: Finish,
        tiles: Range<usize>,
        images: Disjoint,
    ) {
        #[inline(always)]
        unsafe fn run<V: Vector, const N: usize>(
            tiling: &Tiling,
            (from, planes): (&[f32], Planes<impl Fn(usize, usize) -> usize>),
            finish: Finish,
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
                        transform::<Collect, V, N, STEP>(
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
        // SAFETY: a unit is proof of its instructions, and the images hold the tiles.
        unsafe { with_vector!(unit, run::<N>(self, (from, planes), finish, tiles.clone(), images.as_ptr())) }

        // The tiles in one line cover a run in each of their rows of pixels.
        let (mut index, down) = (tiles.start, self.channels * self.size[1]);
        while index < tiles.end && !finish.tail.is_empty() {
            let (tile, column) = (self.tile(index, STEP), index % self.tiles[1]);
            let count = (tiles.end - index).min(self.tiles[1] - column);
            let (rows, len) = ([0, 1, 2, 3].map(|row| row * down), (count * STEP).min(self.size[1] - column * STEP));
            // SAFETY: these are the pixels of the tiles.
            unsafe {
                finish.tail.on_runs(
                    unit,
                    images,
                    tile.corner as usize,
                    &rows[tile.inside[0].clone()],
                    len * self.channels,
                )
            };
            index += count;
        }
    }
}
