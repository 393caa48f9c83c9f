//! The launches that the norms share.

use super::driver::Arg::{self, Float, In, Out};
use super::driver::DeviceSlice;
use super::driver::KernelFile::Norm;
use super::recorder::Recorder;

/// The elements that share their statistics: some `channels` of each of so many rows of `width`.
#[derive(Clone, Copy)]
pub struct NormGroup {
    width: usize,
    positions: usize,
    channels: usize,
    centered: bool,
}

impl NormGroup {
    pub fn row(width: usize, centered: bool) -> Self {
        Self { width, positions: 1, channels: width, centered }
    }

    /// One of the `groups` of a sample that has so many `elements`.
    pub fn of_sample(elements: usize, width: usize, groups: usize) -> Self {
        Self { width, positions: elements / width, channels: width / groups, centered: true }
    }
}

impl Recorder {
    /// Launches a kernel on each group among `len` elements.
    fn over_groups(&mut self, group: NormGroup, name: &str, args: Vec<Arg>, len: usize) {
        let NormGroup { width, positions, channels, centered } = group;
        let (template, size) = (format!("Group<{width}, {positions}, {channels}>, {centered}"), positions * channels);
        self.queue.rows(Norm, name, &template, args, [len / size, size]);
    }

    pub fn group_norm(
        &mut self,
        group: NormGroup,
        eps: f64,
        [x, weight]: [DeviceSlice; 2],
        bias: Option<DeviceSlice>,
        [y, stats]: [DeviceSlice; 2],
    ) {
        let args = vec![In(x), In(weight), Arg::optional(bias.as_ref()), Out(y), Out(stats), Float(eps as f32)];
        self.over_groups(group, "group_norm", args, y.len);
    }

    pub fn group_norm_gradient(
        &mut self,
        group: NormGroup,
        over: &str,
        [x, dy, weight, stats]: [DeviceSlice; 4],
        [dx, d_weight, d_bias]: [DeviceSlice; 3],
        epilogue: Arg,
    ) {
        let args = vec![In(x), In(dy), In(weight), In(stats), Out(dx), epilogue];
        self.over_groups(group, "group_norm_gradient", args, dx.len);
        self.affine_gradient(over, [x, dy, stats, d_weight, d_bias], weight.len);
    }

    /// Lays out the statistics as the kernels of batch-norm read them.
    pub fn stats(&mut self, [mean, variance]: [DeviceSlice; 2], eps: f64) -> DeviceSlice {
        let stats = self.queue.scratch(2 * mean.len);
        self.queue.each(Norm, "pair_up", vec![In(mean), In(variance), Out(stats), Float(eps as f32)], mean.len);
        stats
    }

    pub fn norm_input_gradient(&mut self, reads @ [_, _, weight, ..]: [DeviceSlice; 6], dx: DeviceSlice) {
        let args = reads.map(In).into_iter().chain([Out(dx)]).collect();
        self.queue.each(Norm, &format!("batch_norm_gradient<{}>", weight.len), args, dx.len);
    }

    pub fn affine_gradient(&mut self, over: &str, [x, dy, stats, d_weight, d_bias]: [DeviceSlice; 5], width: usize) {
        let args = vec![In(x), In(dy), In(stats), Out(d_weight), Out(d_bias)];
        let shape = [d_weight.len / width, x.len / d_weight.len, width];
        self.queue.columns(Norm, "affine_gradient", &format!("{width}, {over}"), args, shape, 2);
    }
}
