//! Cuts the points of a loop into tiles that stay in the first-level cache, and the tiles into tasks.

use crate::ir::program::loops::Access;

/// The most points in a tile.
pub const TILE: usize = 512;
/// A task has at least this many points, if there are several.
const GRAIN: usize = 8192;
/// A reduction across tasks is cut into at most this many partial results.
const MOST_PARTS: usize = 32;

/// A tile has `height` entries of one axis, and all of the axes after it. It is made of rows along the last axis.
pub struct LoopTiling {
    dims: Vec<usize>,
    axis: usize,
    height: usize,
    /// The number of tiles along each axis up to that one.
    grid: Vec<usize>,
}

/// Where one tile lies.
pub struct LoopTile {
    /// Its first point, along the axes of the grid.
    corner: Vec<usize>,
    pub rows: usize,
    pub row_len: usize,
}

/// How an access walks a tile.
pub struct StridedWalk<'a> {
    access: &'a Access,
    /// The offset of each row from the first, and of each point from the one before it.
    pub rows: Vec<isize>,
    pub step: isize,
    /// The rows come in runs of this many, in which each starts one element after the one before it.
    pub adjacent_rows: usize,
    pub is_contiguous: bool,
    /// Whether all points of a tile have the same element.
    pub is_constant: bool,
}

impl StridedWalk<'_> {
    /// Whether it goes down the columns of matrices that are large enough for the vector instructions to transpose.
    pub fn transposes(&self, tile: &LoopTile) -> bool {
        self.adjacent_rows >= 8 && tile.row_len >= 8 && self.step >= self.adjacent_rows as isize
    }

    pub fn start(&self, tile: &LoopTile) -> usize {
        let shift = tile.corner.iter().zip(&self.access.strides).map(|(&at, stride)| at as isize * stride);
        self.access.offset.wrapping_add_signed(shift.sum())
    }
}

impl LoopTiling {
    pub fn new(dims: Vec<usize>) -> Self {
        let inner = |axis: usize| dims[axis + 1..].iter().product::<usize>();
        let axis = (0..dims.len()).find(|&axis| inner(axis) <= TILE).expect("nothing is after the last axis");
        let height = (TILE / inner(axis)).min(dims[axis]);
        let grid = [&dims[..axis], &[dims[axis].div_ceil(height)]].concat();
        Self { dims, axis, height, grid }
    }

    /// Checks that the access stays within a value of this `len`.
    pub fn walk<'a>(&self, access: &'a Access, len: usize) -> StridedWalk<'a> {
        let reaches = || self.dims.iter().zip(&access.strides).map(|(&size, stride)| (size as isize - 1) * stride);
        let [down, up] = [reaches().filter(|&reach| reach < 0).sum(), reaches().filter(|&reach| reach > 0).sum()];
        let ends = [down, up].map(|reach| access.offset.checked_add_signed(reach));
        assert!(access.strides.len() == self.dims.len() && ends.iter().all(|end| end.is_some_and(|end| end < len)));

        let (last, mut rows) = (self.dims.len() - 1, vec![0]);
        for axis in self.axis..last {
            let count = if axis == self.axis { self.height } else { self.dims[axis] } as isize;
            rows = rows.iter().flat_map(|row| (0..count).map(move |at| row + at * access.strides[axis])).collect();
        }
        let step = access.strides[last];
        let is_contiguous = step == 1 && rows.iter().zip(0..).all(|(&row, at)| row == at * self.dims[last] as isize);
        let is_constant = step == 0 && rows.iter().all(|&row| row == 0);
        let adjacent_rows = match self.axis < last && access.strides[last - 1] == 1 {
            true => self.dims[last - 1].min(rows.len()),
            false => 1,
        };
        StridedWalk { access, rows, step, adjacent_rows, is_contiguous, is_constant }
    }

    pub fn tile(&self) -> LoopTile {
        LoopTile { corner: vec![0; self.grid.len()], rows: 0, row_len: 0 }
    }

    /// Moves a tile to the place with this number.
    pub fn place(&self, tile: &mut LoopTile, mut number: usize) {
        for axis in (1..=self.axis).rev() {
            (tile.corner[axis], number) = (number % self.grid[axis], number / self.grid[axis]);
        }
        tile.corner[0] = number;
        tile.corner[self.axis] *= self.height;
        let (height, last) = (self.height.min(self.dims[self.axis] - tile.corner[self.axis]), self.dims.len() - 1);
        (tile.rows, tile.row_len) = match self.axis == last {
            true => (1, height),
            false => (height * self.dims[self.axis + 1..last].iter().product::<usize>(), self.dims[last]),
        };
    }

    /// Decides the tasks. `reduced` has the access and the length of each value that is reduced into. Where two tasks
    /// would meet in one, the cut follows from the shapes alone, and that value `needs_parts`.
    pub fn tasks(&self, reduced: &[(&Access, usize)], threads: usize) -> TaskCut {
        let units = |depth: usize| self.grid[..depth].iter().product::<usize>();
        let enough = (1..self.grid.len()).find(|&depth| !reduced.is_empty() && units(depth) >= MOST_PARTS);
        let (depth, points) = (enough.unwrap_or(self.grid.len()), self.dims.iter().product::<usize>());
        let meets = |access: &Access| (0..depth).any(|axis| access.strides[axis] == 0 && self.grid[axis] > 1);
        let needs_parts = Vec::from_iter(reduced.iter().map(|(access, _)| meets(access)));
        let part_len: usize = reduced.iter().filter(|(access, _)| meets(access)).map(|(_, len)| len).sum();
        let most = if part_len == 0 { 8 * threads } else { MOST_PARTS.min(points / (4 * part_len)) };
        let count = most.min(units(depth)).min(points / GRAIN).max(1);
        TaskCut { count, units: units(depth), tiles_in_a_unit: units(self.grid.len()) / units(depth), needs_parts }
    }
}

/// The tasks of a loop. Each has whole units of tiles.
pub struct TaskCut {
    pub count: usize,
    units: usize,
    tiles_in_a_unit: usize,
    pub needs_parts: Vec<bool>,
}

impl TaskCut {
    pub fn tiles(&self, task: usize) -> std::ops::Range<usize> {
        let first = |task: usize| self.units * task / self.count * self.tiles_in_a_unit;
        first(task)..first(task + 1)
    }
}
