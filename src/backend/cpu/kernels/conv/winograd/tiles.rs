//! Cuts images into overlapping tiles, and transforms those to Winograd's interpolation points and back.

use std::ops::Range;

use super::points::{AxisTransform, OutputTransform, area, transform};
use crate::backend::cpu::kernels::elements::{StoredElement, for_format};
use crate::backend::cpu::kernels::micro_kernel::load_row;
use crate::backend::cpu::kernels::vector::{LINE, Vector, with_vector};
use crate::backend::cpu::kernels::{Disjoint, Elements, GemmEpilogue, Simd};

/// A grid of tiles over a batch of images, whose corners are `STEP` pixels apart. If it `IS_FLAT`, each tile has one row.
#[derive(Clone, Copy)]
pub struct Tiling<const STEP: usize, const IS_FLAT: bool> {
    pub size: [usize; 2],
    pub channels: usize,
    /// The number of tiles in one image, down and across.
    pub tiles: [usize; 2],
    /// Where the first tile starts. Outside the image are zeros.
    pub origin: [isize; 2],
}

/// One matrix for each point, with a row for each tile and a column for each channel, padded to whole vectors.
#[derive(Clone, Copy)]
pub struct Planes<Place> {
    /// The floats from one matrix to the next.
    pub stride: usize,
    /// Gives the offset within a matrix for a tile and a channel. It grows with both.
    pub place: Place,
}

/// A tile's first element, which may lie outside the image, and its rows and columns that lie inside.
struct Tile {
    corner: isize,
    inside: [Range<usize>; 2],
    is_inside: bool,
}

impl Tile {
    #[inline(always)]
    fn has(&self, row: usize, column: usize) -> bool {
        self.inside[0].contains(&row) & self.inside[1].contains(&column)
    }
}

/// Where the pixels of a tile lie, for one vector of its channels.
#[derive(Clone, Copy)]
struct TilePixels<T> {
    corner: *mut T,
    across: usize,
    down: usize,
}

impl<T: StoredElement> TilePixels<T> {
    /// Lays the pixels out in a `buffer`. Channels that do not fill a vector pass through it.
    #[inline(always)]
    fn in_buffer(buffer: &mut Vec<T>, side: usize) -> Self {
        buffer.resize(side * side * LINE, T::narrowed(0.0));
        Self { corner: buffer.as_mut_ptr(), across: LINE, down: side * LINE }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *mut T {
        self.corner.wrapping_add(row * self.down + column * self.across)
    }

    /// Copies the first `lanes` of the pixels that lie inside the image.
    ///
    /// # Safety
    /// Those must be valid on both sides, and the CPU must have the instructions of `V`.
    #[inline(always)]
    unsafe fn copy_to<V: Vector>(self, to: Self, tile: &Tile, lanes: usize) {
        for row in tile.inside[0].clone() {
            for column in tile.inside[1].clone() {
                // SAFETY: the caller vouches for it.
                unsafe { T::copy_lanes::<V>(self.at(row, column), to.at(row, column), lanes) };
            }
        }
    }
}

impl<const STEP: usize, const IS_FLAT: bool> Tiling<STEP, IS_FLAT> {
    /// The height of a tile that is `side` wide.
    pub const fn height(side: usize) -> usize {
        if IS_FLAT { 1 } else { side }
    }

    #[inline(always)]
    fn pixels<T>(&self, images: *const T, tile: &Tile, channel: usize) -> TilePixels<T> {
        let corner = images.wrapping_offset(tile.corner + channel as isize).cast_mut();
        TilePixels { corner, across: self.channels, down: self.channels * self.size[1] }
    }

    #[inline(always)]
    fn tile(&self, index: usize, side: usize) -> Tile {
        let (line, column) = (index / self.tiles[1], index % self.tiles[1]);
        let (sample, row) = (line / self.tiles[0], line % self.tiles[0]);
        let start = [self.origin[0] + (row * Self::height(STEP)) as isize, self.origin[1] + (column * STEP) as isize];
        let cut = |axis: usize, edge: isize| edge.clamp(0, [Self::height(side), side][axis] as isize) as usize;
        let inside = |axis: usize| cut(axis, -start[axis])..cut(axis, self.size[axis] as isize - start[axis]);
        let pixel = ((sample * self.size[0]) as isize + start[0]) * self.size[1] as isize + start[1];
        let inside = [inside(0), inside(1)];
        let is_inside = inside[0].len() * inside[1].len() == area(side, IS_FLAT);
        Tile { corner: pixel * self.channels as isize, inside, is_inside }
    }

    /// The elements from the first that lies under some `tiles` of this `side` to the last, for prefetching.
    pub fn elements_under(&self, tiles: Range<usize>, side: usize) -> Range<usize> {
        let row_start = |line: usize, down: usize| {
            let row = (self.origin[0] + (line % self.tiles[0] * STEP + down) as isize).clamp(0, self.size[0] as isize);
            (line / self.tiles[0] * self.size[0] + row as usize) * self.size[1] * self.channels
        };
        if tiles.is_empty() {
            0..0
        } else if IS_FLAT {
            let corner = |index: usize| self.tile(index, side).corner.max(0) as usize;
            corner(tiles.start)..corner(tiles.end - 1) + side * self.channels
        } else {
            row_start(tiles.start / self.tiles[1], 0)..row_start((tiles.end - 1) / self.tiles[1], side)
        }
    }

    fn check(&self, tiles: &Range<usize>, images: usize) {
        let samples = tiles.end.div_ceil(self.tiles[0] * self.tiles[1]);
        assert!(samples * self.size[0] * self.size[1] * self.channels <= images);
    }

    /// Writes the transform by `L` of each of `tiles`, which are `SIDE` long. `planes` must hold them.
    ///
    /// # Safety
    /// Nothing else may touch the places of these tiles meanwhile.
    pub unsafe fn write_at_points<L: AxisTransform<SIDE, N>, const SIDE: usize, const N: usize>(
        &self,
        simd: Simd,
        images: Elements,
        tiles: Range<usize>,
        (to, planes): (Disjoint, Planes<impl Fn(usize, usize) -> usize + Copy>),
    ) {
        #[inline(always)]
        unsafe fn run<
            V: Vector,
            T: StoredElement,
            L: AxisTransform<SIDE, N>,
            const SIDE: usize,
            const N: usize,
            const STEP: usize,
            const IS_FLAT: bool,
        >(
            tiling: &Tiling<STEP, IS_FLAT>,
            images: *const T,
            tiles: Range<usize>,
            (to, planes): (Disjoint, Planes<impl Fn(usize, usize) -> usize>),
        ) {
            let mut buffer = Vec::new();
            for index in tiles {
                let tile = tiling.tile(index, SIDE);
                for channel in (0..tiling.channels).step_by(V::LANES) {
                    let (mut from, place) = (tiling.pixels(images, &tile, channel), (planes.place)(index, channel));
                    assert!((area(N, IS_FLAT) - 1) * planes.stride + place + V::LANES <= to.len());
                    // SAFETY: only the channels of pixels inside an image are read, and the last place was just checked.
                    unsafe {
                        if channel + V::LANES > tiling.channels {
                            let buffered = TilePixels::in_buffer(&mut buffer, SIDE);
                            from.copy_to::<V>(buffered, &tile, tiling.channels - channel);
                            from = buffered;
                        }
                        let to = to.as_ptr().add(place);
                        // Most tiles need no test for each pixel.
                        if tile.is_inside {
                            transform::<L, V, SIDE, N, IS_FLAT>(
                                #[inline(always)]
                                |row, column| T::load::<V>(from.at(row, column)),
                                #[inline(always)]
                                |row, column, value| value.store(to.add((row * N + column) * planes.stride)),
                            );
                            continue;
                        }
                        transform::<L, V, SIDE, N, IS_FLAT>(
                            #[inline(always)]
                            |row, column| match tile.has(row, column) {
                                true => T::load::<V>(from.at(row, column)),
                                false => V::splat(0.0),
                            },
                            #[inline(always)]
                            |row, column, value| value.store(to.add((row * N + column) * planes.stride)),
                        );
                    }
                }
            }
        }
        self.check(&tiles, images.len());
        // SAFETY: the `Simd` token proves the instructions, and the images hold the tiles.
        unsafe {
            for_format!(Elements(images) => with_vector!(simd, run::<_, L, SIDE, N, STEP, IS_FLAT>(self, images.as_ptr(), tiles, (to, planes))))
        }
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
        unsafe fn run<V: Vector, const N: usize, const STEP: usize, const IS_FLAT: bool>(
            tiling: &Tiling<STEP, IS_FLAT>,
            (from, planes): (&[f32], Planes<impl Fn(usize, usize) -> usize>),
            finish: GemmEpilogue,
            tiles: Range<usize>,
            images: *mut f32,
        ) {
            let (mut buffer, span) = (Vec::new(), (area(N, IS_FLAT) - 1) * planes.stride + V::LANES);
            for index in tiles {
                let tile = tiling.tile(index, STEP);
                for channel in (0..tiling.channels).step_by(V::LANES) {
                    let from = from[(planes.place)(index, channel)..][..span].as_ptr();
                    let (pixels, lanes) =
                        (tiling.pixels(images, &tile, channel), V::LANES.min(tiling.channels - channel));
                    let to = if lanes < V::LANES { TilePixels::in_buffer(&mut buffer, STEP) } else { pixels };
                    // SAFETY: the slices were just bounded, and only the channels of pixels inside an image are written.
                    unsafe {
                        let [bias]: [V; 1] = match finish.bias {
                            Some(bias) => load_row(bias[channel..][..lanes].as_ptr(), lanes),
                            None => [V::splat(0.0)],
                        };
                        transform::<OutputTransform, V, N, STEP, IS_FLAT>(
                            #[inline(always)]
                            |row, column| V::load(from.add((row * N + column) * planes.stride)),
                            #[inline(always)]
                            |row, column, sum| {
                                let sum = if finish.relu { sum.add(bias).relu() } else { sum.add(bias) };
                                if tile.has(row, column) {
                                    sum.store(to.at(row, column));
                                }
                            },
                        );
                        if lanes < V::LANES {
                            to.copy_to::<V>(pixels, &tile, lanes);
                        }
                    }
                }
            }
        }
        self.check(&tiles, images.len());
        // SAFETY: the `Simd` token proves the instructions, and the images hold the tiles.
        unsafe {
            with_vector!(simd, run::<N, STEP, IS_FLAT>(self, (from, planes), finish, tiles.clone(), images.as_ptr()))
        }

        // The tiles in one line cover a run in each of their rows of pixels.
        let (mut index, down) = (tiles.start, self.channels * self.size[1]);
        while index < tiles.end && !finish.epilogue.is_empty() {
            let (tile, column) = (self.tile(index, STEP), index % self.tiles[1]);
            let count = (tiles.end - index).min(self.tiles[1] - column);
            let rows: [usize; STEP] = std::array::from_fn(|row| row * down);
            let len = (count * STEP).min(self.size[1] - column * STEP);
            let (first, rows) = (tile.corner as usize, &rows[tile.inside[0].clone()]);
            // SAFETY: these are the pixels of the tiles.
            unsafe { finish.epilogue.on_runs(simd, images, first, rows, len * self.channels) };
            index += count;
        }
    }
}
