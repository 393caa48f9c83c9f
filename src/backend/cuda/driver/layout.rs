//! Launches the kernels of `layout.cu` that copy matrices and add up their rows.

use super::launch::Arg::{self, Float, In, Int, Out};
use super::queue::{LaunchQueue, THREADS};
use super::slice::{DeviceSlice, pack_len};
use super::sources::KernelFile;

/// The most tensors that one launch rounds. A kernel's parameters must fit in 4 KB.
const MOST_ROUNDED: usize = 32;

impl LaunchQueue {
    /// Copies a matrix of rows of `from_width` into one of rows of `to_width`, which may have another format.
    pub fn resize(&mut self, (from, from_width): (DeviceSlice, usize), (to, to_width): (DeviceSlice, usize)) {
        let pack = pack_len(from_width | to_width, [from, to]);
        let args = vec![In(from), Out(to), Int(from.len / from_width)];
        self.each(KernelFile::Layout, &format!("resize<{pack}, {from_width}, {to_width}>"), args, to.len / pack);
    }

    /// Rounds each of some tensors, whose lengths are multiples of 8, into its copy.
    pub fn round_all(&mut self, tensors: &[DeviceSlice], copies: &[DeviceSlice]) {
        for (tensors, copies) in tensors.chunks(MOST_ROUNDED).zip(copies.chunks(MOST_ROUNDED)) {
            let (mut args, mut blocks) = (Vec::new(), 0);
            for (&from, &to) in tensors.iter().zip(copies) {
                args.push(Arg::Struct("Rounding".into(), vec![In(from), Out(to), Int(from.len / 8), Int(blocks)]));
                blocks += (from.len / 8).div_ceil(4 * THREADS);
            }
            self.launch(KernelFile::Layout, "round_all".into(), args, blocks);
        }
    }

    /// Gives each row of `y` the sum of its share of the rows of `x`, times `factor`, plus what any `before` has there.
    pub fn sum_rows(
        &mut self,
        x: DeviceSlice,
        pitch: usize,
        (y, width): (DeviceSlice, usize),
        before: Option<DeviceSlice>,
        factor: f32,
    ) {
        let (pack, sets) = (pack_len(width | pitch, [x, y]), y.len / width);
        let args = vec![In(x), Arg::optional(before.as_ref()), Out(y), Int(width), Int(pitch), Float(factor)];
        self.columns(
            KernelFile::Layout,
            "sum_rows",
            &pack.to_string(),
            args,
            [sets, x.len / pitch / sets, width / pack],
            pack,
        );
    }
}
