//! The geometry that the three passes share: a grid of windows over a source image, cut into pieces that fit a cache.

use std::ops::Range;

use crate::kernels::tile::{Offsets, even_part};
use crate::spec::Window;

/// Windows in a piece: enough to pay for reading the weights, few enough for their pixels to stay in the cache.
const PIECE_WINDOWS: usize = 256;
/// Floats beyond which a piece takes no further sample.
const MOST_STAGED: usize = 256 * 1024;

/// One direction of a sweep.
#[derive(Clone)]
pub struct Axis {
    /// Pixels of the source.
    pub source: usize,
    /// Where the first tap of the first window lies in the source. Outside of it are zeros.
    pub origin: isize,
    pub windows: usize,
    /// Source pixels between windows.
    pub step: usize,
    /// Each tap's index in the kernel and its distance from the first tap, by distance.
    pub taps: Vec<(usize, usize)>,
    /// Window `i` is written to pixel `target_first + i * target_step` of `target`.
    pub target: usize,
    pub target_first: usize,
    pub target_step: usize,
}

impl Axis {
    pub fn forward(window: &Window, axis: usize) -> Self {
        Self {
            source: window.input[axis],
            origin: -(window.pad[axis] as isize),
            windows: window.output[axis],
            step: window.stride[axis],
            taps: (0..window.kernel[axis]).map(|tap| (tap, tap * window.dilation[axis])).collect(),
            target: window.output[axis],
            target_first: 0,
            target_step: 1,
        }
    }

    /// From the output's gradient to those input pixels that are `phase` past a multiple of the stride. Only every
    /// stride-th tap reaches them, so a strided convolution multiplies no inserted zeros.
    pub fn backward(window: &Window, axis: usize, phase: usize) -> Self {
        let stride = window.stride[axis] as isize;
        let reach = |tap: usize| (phase + window.pad[axis]) as isize - (tap * window.dilation[axis]) as isize;
        let taps: Vec<_> = (0..window.kernel[axis]).rev().filter(|&tap| reach(tap) % stride == 0).collect();
        let origin = taps.first().map_or(0, |&tap| reach(tap) / stride);
        Self {
            source: window.output[axis],
            origin,
            windows: (window.input[axis] - phase).div_ceil(window.stride[axis]),
            step: 1,
            taps: taps.into_iter().map(|tap| (tap, (reach(tap) / stride - origin) as usize)).collect(),
            target: window.input[axis],
            target_first: phase,
            target_step: window.stride[axis],
        }
    }

    /// Source pixels under `windows` consecutive windows.
    fn extent(&self, windows: usize) -> usize {
        (windows - 1) * self.step + self.taps.last().map_or(0, |&(_, distance)| distance) + 1
    }
}

/// Whole rows of windows: some rows of one sample, or all rows of some samples.
pub struct Piece {
    pub samples: Range<usize>,
    pub rows: Range<usize>,
}

pub struct Sweep {
    pub vertical: Axis,
    pub horizontal: Axis,
    samples: usize,
    channels: usize,
    /// Floats from one staged pixel to the next.
    pitch: usize,
    piece_samples: usize,
    piece_rows: usize,
}

impl Sweep {
    /// The pieces depend on these arguments alone, never on the number of threads.
    pub fn new(vertical: Axis, horizontal: Axis, samples: usize, channels: usize) -> Self {
        let piece_rows = even_part(vertical.windows, (2 * PIECE_WINDOWS / horizontal.windows).max(1), 1);
        let piece_samples = (PIECE_WINDOWS / (vertical.windows * horizontal.windows)).clamp(1, samples.div_ceil(8));
        // At a large power of two apart, the pixels of a row would all fall into the same few cache sets.
        let pitch = if channels.is_multiple_of(64) { channels + 16 } else { channels };
        let sweep = Self { vertical, horizontal, samples, channels, pitch, piece_samples, piece_rows };
        Self { piece_samples: piece_samples.min(MOST_STAGED / sweep.staged_sample()).max(1), ..sweep }
    }

    pub fn pieces(&self) -> usize {
        self.samples.div_ceil(self.piece_samples) * self.vertical.windows.div_ceil(self.piece_rows)
    }

    pub fn piece(&self, index: usize) -> Piece {
        let bands = self.vertical.windows.div_ceil(self.piece_rows);
        let (sample, row) = (index / bands * self.piece_samples, index % bands * self.piece_rows);
        Piece {
            samples: sample..self.samples.min(sample + self.piece_samples),
            rows: row..self.vertical.windows.min(row + self.piece_rows),
        }
    }

    /// The pieces of one of `chunks` equal shares.
    pub fn pieces_of_chunk(&self, chunk: usize, chunks: usize) -> Range<usize> {
        self.pieces() * chunk / chunks..self.pieces() * (chunk + 1) / chunks
    }

    /// The place of each tap in a kernel of this `width`, in the order of [`Self::tap_offsets`].
    pub fn tap_indices(&self, width: usize) -> impl Iterator<Item = usize> {
        self.vertical
            .taps
            .iter()
            .flat_map(move |(row, _)| self.horizontal.taps.iter().map(move |(column, _)| row * width + column))
    }

    pub fn windows_in(&self, piece: &Piece) -> usize {
        piece.samples.len() * piece.rows.len() * self.horizontal.windows
    }

    pub fn taps(&self) -> usize {
        self.vertical.taps.len() * self.horizontal.taps.len()
    }

    fn staged_row(&self) -> usize {
        self.horizontal.extent(self.horizontal.windows) * self.pitch
    }

    fn staged_sample(&self) -> usize {
        self.vertical.extent(self.piece_rows) * self.staged_row()
    }

    pub fn staged_len(&self) -> usize {
        self.piece_samples * self.staged_sample()
    }

    /// Where each window of a full piece starts in the staged copy. A smaller piece has the first of these.
    pub fn window_offsets(&self) -> Offsets {
        Offsets::strided(self.piece_samples, self.staged_sample())
            .nest(&Offsets::strided(self.piece_rows, self.vertical.step * self.staged_row()))
            .nest(&Offsets::strided(self.horizontal.windows, self.horizontal.step * self.pitch))
    }

    /// Where the first `channels` channels of each tap lie, from the start of a window.
    pub fn tap_offsets(&self, channels: usize) -> Offsets {
        let along = |axis: &Axis, stride: usize| Offsets::new(axis.taps.iter().map(|(_, distance)| distance * stride));
        along(&self.vertical, self.staged_row())
            .nest(&along(&self.horizontal, self.pitch))
            .nest(&Offsets::strided(channels, 1))
    }

    /// Where each window of a full piece goes in a target of `channels`, from [`Self::target_pixel`] on.
    pub fn target_offsets(&self, channels: usize) -> Offsets {
        let row = self.horizontal.target * channels;
        Offsets::strided(self.piece_samples, self.vertical.target * row)
            .nest(&Offsets::strided(self.piece_rows, self.vertical.target_step * row))
            .nest(&Offsets::strided(self.horizontal.windows, self.horizontal.target_step * channels))
    }

    /// The pixel of the whole target that a piece's first window goes to.
    pub fn target_pixel(&self, piece: &Piece) -> usize {
        let row = self.vertical.target_first + piece.rows.start * self.vertical.target_step;
        (piece.samples.start * self.vertical.target + row) * self.horizontal.target + self.horizontal.target_first
    }

    /// Copies the pixels under a piece's windows, with zeros for those outside the source.
    pub fn stage(&self, source: &[f32], piece: &Piece, staged: &mut [f32]) {
        let Axis { source: width, origin, windows, .. } = self.horizontal;
        let extent = self.horizontal.extent(windows) as isize;
        let inside = (-origin).clamp(0, extent) as usize..(width as isize - origin).clamp(0, extent) as usize;
        let top = self.vertical.origin + (piece.rows.start * self.vertical.step) as isize;

        for (sample, staged) in piece.samples.clone().zip(staged.chunks_exact_mut(self.staged_sample())) {
            let rows = staged.chunks_exact_mut(self.staged_row()).take(self.vertical.extent(piece.rows.len()));
            for (row, staged) in (top..).zip(rows) {
                if inside.is_empty() || !(0..self.vertical.source as isize).contains(&row) {
                    staged.fill(0.0);
                    continue;
                }
                let first =
                    (sample * self.vertical.source + row as usize) * width + (origin + inside.start as isize) as usize;
                let pixels = &source[first * self.channels..][..inside.len() * self.channels];
                staged[..inside.start * self.pitch].fill(0.0);
                staged[inside.end * self.pitch..].fill(0.0);
                let staged = &mut staged[inside.start * self.pitch..inside.end * self.pitch];
                if self.pitch == self.channels {
                    staged.copy_from_slice(pixels);
                } else {
                    for (staged, pixel) in staged.chunks_exact_mut(self.pitch).zip(pixels.chunks_exact(self.channels)) {
                        staged[..self.channels].copy_from_slice(pixel);
                    }
                }
            }
        }
    }
}
