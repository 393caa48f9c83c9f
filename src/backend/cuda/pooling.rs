//! Launches the kernels of `images.cu` in which a thread has one pack of channels of one pixel.

use super::driver::{Arg, DeviceEpilogue, DeviceSlice, KernelFile, pack_len};
use super::recorder::{Recorder, axes};
use crate::spec::Window;

/// A pooling, or its gradient.
pub struct Pooling<'a> {
    pub kernel: &'a str,
    pub window: &'a Window,
    pub channels: usize,
}

impl Recorder {
    /// Only a gradient has an `epilogue`.
    pub fn pool(
        &mut self,
        pooling: Pooling,
        reads: &[DeviceSlice],
        writes: &[DeviceSlice],
        epilogue: Option<DeviceEpilogue>,
    ) {
        let Pooling { kernel, window, channels } = pooling;
        let pack = pack_len(channels, [reads, writes].concat());
        let args = reads.iter().copied().map(Arg::In).chain(writes.iter().copied().map(Arg::Out));
        let args = args.chain(epilogue.map(DeviceEpilogue::arg)).collect();
        let function = format!("{kernel}<{pack}, {}, {channels}>", axes(window));
        self.queue.each_of(1, KernelFile::Images, &function, args, writes[0].len / pack);
    }
}
