//! The geometry that the three passes share: a grid of windows over a source image, cut into bands that fit a cache.

use std::ops::Range;

use super::operands::pixel_pitch;
use crate::backend::cpu::kernels::micro_kernel::{Offsets, even_part};
use crate::backend::cpu::kernels::prefetch::PrefetchQueue;
use crate::backend::cpu::kernels::{Simd, bf16};
use crate::spec::{Convolution, Window};

/// A band has enough windows to pay for reading the weights, and few enough for their pixels to stay in the cache.
const BAND_WINDOWS: usize = 256;
/// A band takes no further sample beyond this many floats.
const MOST_STAGED: usize = 256 * 1024;

/// The vertical or the horizontal axis of a sweep.
#[derive(Clone)]
pub struct SweepAxis {
    /// The number of pixels in the source.
    pub source: usize,
    /// Where the first tap of the first window lies in the source. Outside of it are zeros.
    pub origin: isize,
    pub windows: usize,
    /// The source pixels from one window to the next.
    pub step: usize,
    /// Each tap's index in the kernel and its distance from the first tap, sorted by distance.
    pub taps: Vec<(usize, usize)>,
    /// Window `i` is written to pixel `target_first + i * target_step` of `target`.
    pub target: usize,
    pub target_first: usize,
    pub target_step: usize,
}

impl SweepAxis {
    fn forward(window: &Window, axis: usize) -> Self {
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

    /// The axis that leads from the output's gradient to the input pixels that are `phase` past a multiple of the
    /// stride. Only every stride-th tap reaches them, so a strided convolution multiplies no inserted zeros.
    fn backward(window: &Window, axis: usize, phase: usize) -> Self {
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

    /// The number of source pixels under `windows` consecutive windows.
    pub fn extent(&self, windows: usize) -> usize {
        (windows - 1) * self.step + self.taps.last().map_or(0, |&(_, distance)| distance) + 1
    }

    /// Of the pixels under all windows, those that lie inside the source.
    pub fn inside(&self) -> Range<usize> {
        let cut = |edge: isize| edge.clamp(0, self.extent(self.windows) as isize) as usize;
        cut(-self.origin)..cut(self.source as isize - self.origin)
    }
}

/// The windows that one task takes: some rows of one sample, or all rows of some samples.
pub struct WindowBand {
    pub samples: Range<usize>,
    pub rows: Range<usize>,
}

/// All windows of a batch, with the offsets at which a micro-kernel finds them in a zero-padded, staged copy.
pub struct Sweep {
    pub vertical: SweepAxis,
    pub horizontal: SweepAxis,
    pub samples: usize,
    pub channels: usize,
    /// The floats from one staged pixel to the next.
    pitch: usize,
    band_samples: usize,
    band_rows: usize,
}

impl Sweep {
    /// The bands depend on these arguments alone, never on the number of threads.
    fn new(vertical: SweepAxis, horizontal: SweepAxis, samples: usize, channels: usize) -> Self {
        let band_rows = even_part(vertical.windows, (2 * BAND_WINDOWS / horizontal.windows).max(1), 1);
        let band_samples = (BAND_WINDOWS / (vertical.windows * horizontal.windows)).clamp(1, samples.div_ceil(8));
        let pitch = pixel_pitch(channels);
        let sweep = Self { vertical, horizontal, samples, channels, pitch, band_samples, band_rows };
        Self { band_samples: band_samples.min(MOST_STAGED / sweep.staged_sample()).max(1), ..sweep }
    }

    pub fn forward(conv: &Convolution, samples: usize) -> Self {
        Self::new(SweepAxis::forward(&conv.window, 0), SweepAxis::forward(&conv.window, 1), samples, conv.channels)
    }

    /// The sweeps of the input's gradient: one for each phase of the stride.
    pub fn backward(conv: &Convolution, samples: usize) -> Vec<Self> {
        let phases = |axis: usize| 0..conv.window.stride[axis].min(conv.window.input[axis]);
        let mut sweeps = Vec::new();
        for row in phases(0) {
            for column in phases(1) {
                let (vertical, horizontal) =
                    (SweepAxis::backward(&conv.window, 0, row), SweepAxis::backward(&conv.window, 1, column));
                sweeps.push(Self::new(vertical, horizontal, samples, conv.filters));
            }
        }
        sweeps
    }

    /// Gives each staged pixel this many `floats`, for [`Self::stage_each`]. The bands stay as they are.
    pub fn staging(self, floats: usize) -> Self {
        Self { pitch: pixel_pitch(floats), ..self }
    }

    /// Makes the bands smaller where that lets these `threads` finish sooner. No sum may run across windows then.
    /// Returns also into how many parts a band's `panels` of target channels should be cut.
    pub fn shared_out(mut self, threads: usize, panels: usize) -> (Self, usize) {
        /// What a task spends besides multiplying: reading the weights, in windows, and staging, in quarters of a panel.
        const OVERHEADS: [usize; 2] = [12, 2];
        if threads == 1 {
            return (self, 1);
        }
        let height = self.vertical.windows;
        let fewer_samples = (1..=self.band_samples).rev().map(|samples| [samples, self.band_rows]);
        let fewer_rows = (1..self.band_rows).rev().map(|rows| [1, rows]);
        let (mut best, mut best_time) = (([self.band_samples, self.band_rows], 1), usize::MAX);
        for [samples, rows] in fewer_samples.chain(fewer_rows) {
            let bands = self.samples.div_ceil(samples) * height.div_ceil(rows);
            for parts in [1, (threads / bands).clamp(1, panels)] {
                let windows = samples * rows * self.horizontal.windows + OVERHEADS[0];
                let time = (bands * parts).div_ceil(threads) * windows * (4 * panels.div_ceil(parts) + OVERHEADS[1]);
                // A cut must gain more than this rough count can be off by.
                if time + time / 32 < best_time {
                    (best, best_time) = (([samples, rows], parts), time);
                }
            }
        }
        [self.band_samples, self.band_rows] = best.0;
        (self, best.1)
    }

    pub fn bands(&self) -> usize {
        self.samples.div_ceil(self.band_samples) * self.vertical.windows.div_ceil(self.band_rows)
    }

    pub fn band(&self, index: usize) -> WindowBand {
        let per_sample = self.vertical.windows.div_ceil(self.band_rows);
        let (sample, row) = (index / per_sample * self.band_samples, index % per_sample * self.band_rows);
        WindowBand {
            samples: sample..self.samples.min(sample + self.band_samples),
            rows: row..self.vertical.windows.min(row + self.band_rows),
        }
    }

    /// The bands of one of `chunks` equal shares.
    pub fn bands_of_chunk(&self, chunk: usize, chunks: usize) -> Range<usize> {
        self.bands() * chunk / chunks..self.bands() * (chunk + 1) / chunks
    }

    /// The place of each tap in a kernel of this `width`, in the order of [`Self::tap_offsets`].
    pub fn tap_indices(&self, width: usize) -> impl Iterator<Item = usize> {
        self.vertical
            .taps
            .iter()
            .flat_map(move |(row, _)| self.horizontal.taps.iter().map(move |(column, _)| row * width + column))
    }

    pub fn windows_in(&self, band: &WindowBand) -> usize {
        band.samples.len() * band.rows.len() * self.horizontal.windows
    }

    pub fn taps(&self) -> usize {
        self.vertical.taps.len() * self.horizontal.taps.len()
    }

    fn staged_row(&self) -> usize {
        self.horizontal.extent(self.horizontal.windows) * self.pitch
    }

    fn staged_sample(&self) -> usize {
        self.vertical.extent(self.band_rows) * self.staged_row()
    }

    pub fn staged_len(&self) -> usize {
        self.band_samples * self.staged_sample()
    }

    /// Where each window of a full band starts in the staged copy. A smaller band has the first of these.
    pub fn window_offsets(&self) -> Offsets {
        Offsets::strided(self.band_samples, self.staged_sample())
            .nest(&Offsets::strided(self.band_rows, self.vertical.step * self.staged_row()))
            .nest(&Offsets::strided(self.horizontal.windows, self.horizontal.step * self.pitch))
    }

    /// Where the first `channels` channels of each tap lie, from the start of a window.
    pub fn tap_offsets(&self, channels: usize) -> Offsets {
        let along =
            |axis: &SweepAxis, stride: usize| Offsets::new(axis.taps.iter().map(|(_, distance)| distance * stride));
        along(&self.vertical, self.staged_row())
            .nest(&along(&self.horizontal, self.pitch))
            .nest(&Offsets::strided(channels, 1))
    }

    /// Where each window of a full band goes in a target of `channels`, from [`Self::target_pixel`] on.
    pub fn target_offsets(&self, channels: usize) -> Offsets {
        let row = self.horizontal.target * channels;
        Offsets::strided(self.band_samples, self.vertical.target * row)
            .nest(&Offsets::strided(self.band_rows, self.vertical.target_step * row))
            .nest(&Offsets::strided(self.horizontal.windows, self.horizontal.target_step * channels))
    }

    /// The pixel of the whole target that a band's first window goes to.
    pub fn target_pixel(&self, band: &WindowBand) -> usize {
        let row = self.vertical.target_first + band.rows.start * self.vertical.target_step;
        (band.samples.start * self.vertical.target + row) * self.horizontal.target + self.horizontal.target_first
    }

    /// Queues the rows of the `source` that [`Self::stage`] reads for the band with this `index`, if there is one.
    pub fn queue_source(&self, source: &[f32], index: usize, queue: &mut PrefetchQueue) {
        if index >= self.bands() {
            return;
        }
        let (band, SweepAxis { source: height, origin, step, .. }) = (self.band(index), &self.vertical);
        let (top, row_len) = (origin + (band.rows.start * step) as isize, self.horizontal.source * self.channels);
        let [first, end] = [top, top + self.vertical.extent(band.rows.len()) as isize]
            .map(|row| row.clamp(0, *height as isize) as usize);
        for sample in band.samples {
            queue.push_floats(
                source.as_ptr().wrapping_add((sample * height + first) * row_len),
                (end - first) * row_len,
            );
        }
    }

    /// Copies the pixels under a band's windows, rounded to the precision, with zeros for those outside the source.
    pub fn stage(&self, simd: Simd, source: &[f32], band: &WindowBand, staged: &mut [f32]) {
        if self.pitch == self.channels {
            return self.stage_rows(simd, source, band, staged, |pixels, to| to.copy_from_slice(pixels));
        }
        self.stage_each(simd, source, band, staged, |pixel, to| to[..pixel.len()].copy_from_slice(pixel));
    }

    /// Like [`Self::stage`], where `put` stages one pixel.
    pub fn stage_each(
        &self,
        simd: Simd,
        source: &[f32],
        band: &WindowBand,
        staged: &mut [f32],
        put: impl Fn(&[f32], &mut [f32]),
    ) {
        self.stage_rows(simd, source, band, staged, |pixels, staged| {
            simd.vectorize(
                #[inline(always)]
                || {
                    for (pixel, staged) in pixels.chunks_exact(self.channels).zip(staged.chunks_exact_mut(self.pitch)) {
                        put(pixel, staged);
                    }
                },
            )
        });
    }

    /// `put` stages the pixels of one row that lie inside the source.
    fn stage_rows(
        &self,
        simd: Simd,
        source: &[f32],
        band: &WindowBand,
        staged: &mut [f32],
        put: impl Fn(&[f32], &mut [f32]),
    ) {
        let SweepAxis { source: width, origin, .. } = self.horizontal;
        let inside = self.horizontal.inside();
        let top = self.vertical.origin + (band.rows.start * self.vertical.step) as isize;

        for (sample, staged) in band.samples.clone().zip(staged.chunks_exact_mut(self.staged_sample())) {
            let rows = staged.chunks_exact_mut(self.staged_row()).take(self.vertical.extent(band.rows.len()));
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
                put(pixels, staged);
                bf16::round_all(simd, staged);
            }
        }
    }
}
