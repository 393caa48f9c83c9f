//! An operand of a matmul as it lies in memory, described so that a matrix and the patches of an image look alike.

use std::ops::Range;

use super::unit::{LANES, STRIP};
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::{Elements, Matrix};

/// Where each line of a factor, or each row of a result, starts.
#[derive(Clone, Copy)]
pub enum Lines<'a> {
    Strided {
        count: usize,
        stride: usize,
    },
    /// A line without an offset is read as zeros, and is not written.
    Listed(&'a [Option<usize>]),
}

impl Lines<'_> {
    pub fn count(self) -> usize {
        match self {
            Lines::Strided { count, .. } => count,
            Lines::Listed(offsets) => offsets.len(),
        }
    }

    #[inline(always)]
    pub fn offset(self, line: usize) -> Option<usize> {
        match self {
            Lines::Strided { count, stride } => (line < count).then_some(line * stride),
            Lines::Listed(offsets) => offsets.get(line).copied().flatten(),
        }
    }

    /// Calls `visit` with the first of some `lines` and the elements of a run of them, which each have this many `columns`.
    /// A run has several lines only where those touch.
    #[inline(always)]
    pub fn for_each_run(self, lines: Range<usize>, columns: usize, mut visit: impl FnMut(usize, Range<usize>)) {
        if let Lines::Strided { count, stride } = self
            && stride == columns
        {
            let end = lines.end.min(count);
            if lines.start < end {
                visit(lines.start, lines.start * stride..end * stride);
            }
            return;
        }
        for line in lines {
            if let Some(offset) = self.offset(line) {
                visit(line, offset..offset + columns);
            }
        }
    }

    fn largest_offset(self) -> Option<usize> {
        match self {
            Lines::Strided { count, stride } => count.checked_sub(1).map(|last| last * stride),
            Lines::Listed(offsets) => offsets.iter().flatten().max().copied(),
        }
    }
}

/// An operand of a matmul. It has a *depth*, which is summed over, and an *outer* axis: the rows of a left operand or
/// the columns of a right one.
///
/// One of the two axes counts *lines*. The other goes along a line, which is made of *runs* of consecutive elements.
/// Each run counts as if zeros filled it up to whole vectors. A matrix has one run in each line, and a patch of an image
/// has one for each tap.
#[derive(Clone)]
pub struct Factor<'a> {
    pub(super) elements: Elements<'a>,
    pub(super) lines: Lines<'a>,
    /// Where each run starts within a line.
    runs: &'a [usize],
    run_len: usize,
    pub(super) lines_are_depth: bool,
    /// The part of each axis that is meant.
    pub(super) outer: Range<usize>,
    pub(super) depth: Range<usize>,
}

impl<'a> Factor<'a> {
    /// Makes a factor whose outer axis counts the lines.
    pub fn new(elements: Elements<'a>, lines: Lines<'a>, runs: &'a [usize], run_len: usize) -> Self {
        if let (Some(line), Some(run)) = (lines.largest_offset(), runs.iter().max()) {
            assert!(line + run + run_len <= elements.len());
        }
        let depth = runs.len().checked_sub(1).map_or(0, |before| before * run_len.next_multiple_of(LANES) + run_len);
        Self { elements, lines, runs, run_len, lines_are_depth: false, outer: 0..lines.count(), depth: 0..depth }
    }

    /// Views a matrix as a left operand, whose rows are the outer axis.
    pub fn left(matrix: Matrix<'a>) -> Self {
        if matrix.transposed {
            return Self::left(matrix.transpose()).transpose();
        }
        let lines = Lines::Strided { count: matrix.rows, stride: matrix.stride };
        Self::new(Elements::F32(matrix.data), lines, &[0], matrix.columns)
    }

    /// Views all `elements` as a matrix of this many `columns`, whose rows are the outer axis.
    pub fn rows(elements: Elements<'a>, columns: usize) -> Self {
        Self::new(elements, Lines::Strided { count: elements.len() / columns, stride: columns }, &[0], columns)
    }

    /// Views a matrix as a right operand, whose columns are the outer axis.
    pub fn right(matrix: Matrix<'a>) -> Self {
        Self::left(matrix.transpose())
    }

    /// Swaps the outer axis and the depth.
    pub fn transpose(self) -> Self {
        Self { lines_are_depth: !self.lines_are_depth, outer: self.depth, depth: self.outer, ..self }
    }

    /// Takes some whole strips and steps. Only at the end of an axis may they be cut short.
    pub(super) fn part(&self, outer: Range<usize>, depth: Range<usize>) -> Self {
        Self { outer: within(&self.outer, outer), depth: within(&self.depth, depth), ..self.clone() }
    }

    /// The parts of the axis that counts lines, and of the one that goes along them.
    pub(super) fn axes(&self) -> [Range<usize>; 2] {
        let (outer, depth) = (self.outer.clone(), self.depth.clone());
        if self.lines_are_depth { [depth, outer] } else { [outer, depth] }
    }

    /// For the vector that starts at `position` along a line, returns its offset in the line and the lanes that it has.
    #[inline(always)]
    pub(super) fn vector(&self, position: usize) -> (usize, u16) {
        let padded = self.run_len.next_multiple_of(LANES);
        let (run, first) = if position < padded { (0, position) } else { (position / padded, position % padded) };
        match self.runs.get(run) {
            Some(start) => (start + first, u16::MAX >> (LANES - (self.run_len - first).min(LANES))),
            None => (0, 0),
        }
    }

    /// Whether the micro-kernel of AVX-512 BF16 can read it where it lies, as a left operand. Each step must be whole.
    pub(super) fn is_readable_in_place(&self) -> bool {
        matches!(self.elements, Elements::Bf16(_))
            && !self.lines_are_depth
            && self.run_len.is_multiple_of(STRIP)
            && self.runs.iter().all(|run| run.is_multiple_of(2))
    }

    /// For such a factor, the offset of each step within a line.
    pub(super) fn step_offsets(&self) -> Vec<usize> {
        self.depth.clone().step_by(STRIP).map(|position| self.vector(position).0).collect()
    }

    /// For such a factor, the addresses of the strip of lines from `first` on. Past the end, they repeat the last one.
    #[inline(always)]
    pub(super) fn line_addresses(&self, first: usize) -> [*const u16; STRIP] {
        let Elements::Bf16(elements) = self.elements else { unreachable!("it is readable in place") };
        std::array::from_fn(|row| {
            let line = (self.outer.start + first + row).min(self.outer.end - 1);
            elements.as_ptr().wrapping_add(self.lines.offset(line).expect("a left operand has all its rows"))
        })
    }

    /// Queues its lines, if they have one run. The patches of an image overlap, and so are mostly in the cache already.
    pub(super) fn add_to(&self, queue: &mut PrefetchQueue) {
        let (&[run], [lines, along]) = (self.runs, self.axes()) else { return };
        let (addresses, first) = (self.elements.addresses(), run + along.start);
        self.lines.for_each_run(lines, along.len(), |_, own| {
            queue.push_elements(addresses, first + own.start..first + own.end)
        });
    }
}

/// Turns a `part` that counts from the start of `whole` into one that counts as `whole` does.
pub(super) fn within(whole: &Range<usize>, part: Range<usize>) -> Range<usize> {
    assert!(part.start.is_multiple_of(STRIP) && part.end <= whole.len());
    assert!(part.end.is_multiple_of(STRIP) || part.end == whole.len());
    whole.start + part.start..whole.start + part.end
}
