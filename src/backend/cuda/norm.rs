//! Launches the kernels of batch-norm, layer-norm and group-norm.

use super::driver::Arg::{self, Float, In, Out};
use super::driver::KernelFile::{BatchNorm, GroupNorm};
use super::driver::{DeviceEpilogue, DeviceSlice, LaunchQueue, NormSums, RESIDENT, Statistics, THREADS, pack_len};
use super::recorder::Recorder;

/// Up to this width, a thread of layer-norm's gradient has the registers for its columns' sums.
const WIDEST_FUSED: usize = 4096;

/// The `Normalization` of `batch_norm.cu`.
#[derive(Clone, Copy)]
pub struct Normalization {
    pub weight: DeviceSlice,
    pub bias: Option<DeviceSlice>,
    pub stats: Statistics,
}

impl Normalization {
    pub fn fixed([weight, bias, mean, variance]: [DeviceSlice; 4], eps: f64) -> Self {
        Self { weight, bias: Some(bias), stats: Statistics::Moments { mean: Some(mean), variance, eps } }
    }

    fn arg(self) -> Arg {
        Arg::fields(vec![In(self.weight), Arg::optional(self.bias.as_ref()), self.stats.arg()])
    }
}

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

    /// The `Group` of `group_norm.cu`.
    fn name(self, pack: usize) -> String {
        let Self { width, positions, channels, centered } = self;
        format!("Group<{pack}, {width}, {positions}, {channels}, {centered}>")
    }

    /// The number of groups among `len` elements, and the size of each.
    fn shape(self, len: usize) -> [usize; 2] {
        [len / (self.positions * self.channels), self.positions * self.channels]
    }
}

impl Recorder {
    /// Launches a kernel that takes two sums down each column of `x`. Its other arguments follow `x`.
    pub fn down_columns(&mut self, name: &str, x: DeviceSlice, width: usize, others: Vec<Arg>) {
        let (pack, args) = (pack_len(width, [x]), [vec![In(x)], others].concat());
        self.queue.columns(
            BatchNorm,
            name,
            &format!("{pack}, {width}"),
            args,
            [1, x.len / width, width / pack],
            2 * pack,
        );
    }

    /// Takes the sums of a `result` in a pass of their own.
    pub fn norm_sums(&mut self, sums: NormSums, result: DeviceSlice) {
        match sums {
            NormSums::Moments(moments) => {
                self.down_columns("batch_moments", result, moments[0].len, moments.map(Out).into())
            }
            NormSums::AffineGradient { x, moments: [mean, variance], eps, gradients } => {
                self.affine_gradient([x, result], Statistics::Moments { mean: Some(mean), variance, eps }, gradients)
            }
        }
    }

    pub fn affine_gradient(
        &mut self,
        [x, dy]: [DeviceSlice; 2],
        stats: Statistics,
        [d_weight, d_bias]: [DeviceSlice; 2],
    ) {
        self.down_columns("affine_gradient", x, d_weight.len, vec![In(dy), stats.arg(), Out(d_weight), Out(d_bias)]);
    }

    /// Applies a batch-norm, and any `of_addend` to the epilogue's addend.
    pub fn normalize(
        &mut self,
        [x, y]: [DeviceSlice; 2],
        (own, of_addend): (Normalization, Option<Normalization>),
        relu: bool,
        epilogue: DeviceEpilogue,
    ) {
        let (width, pack) = (own.weight.len, pack_len(own.weight.len, epilogue.tensors().chain([x, y])));
        // A `ColumnWalk` may visit a row twice, which would add to it twice.
        assert!(epilogue.addend.is_none_or(|addend| !addend.starts_with(y)), "batch-norm cannot add in place");
        let of_addend = of_addend.map_or(Arg::fields(Vec::new()), Normalization::arg);
        let args = vec![In(x), own.arg(), of_addend, Out(y), epilogue.arg()];
        self.queue.walk("batch_norm", &format!(", {relu}"), args, pack, [y.len / width, width]);
    }

    pub fn norm_input_gradient(&mut self, reads: [DeviceSlice; 5], stats: Statistics, dx: DeviceSlice) {
        let [x, dy, weight, d_weight, d_bias] = reads;
        let args = vec![In(x), In(dy), In(weight), stats.arg(), In(d_weight), In(d_bias), Out(dx)];
        let pack = pack_len(weight.len, [x, dy, dx]);
        self.queue.walk("batch_norm_gradient", "", args, pack, [dx.len / weight.len, weight.len]);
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
        self.queue.rows(
            GroupNorm,
            "group_norm",
            &group.name(pack_len(group.channels, [x, y])),
            args,
            group.shape(y.len),
        );
    }

    /// The parameters' gradients are summed over all groups `of_rows`, and else over each sample's.
    pub fn group_norm_gradient(
        &mut self,
        group: NormGroup,
        of_rows: bool,
        [x, dy, weight, stats]: [DeviceSlice; 4],
        [dx, d_weight, d_bias]: [DeviceSlice; 3],
        epilogue: DeviceEpilogue,
    ) {
        let (pack, width) = (pack_len(group.channels, [x, dy, dx]), group.width);
        let (mut args, shape @ [rows, _]) = (vec![In(x), In(dy), In(weight), In(stats), Out(dx)], group.shape(dx.len));
        if of_rows && width <= WIDEST_FUSED {
            let blocks = rows.div_ceil(THREADS / LaunchQueue::team_size(rows, width));
            let blocks = blocks.min(RESIDENT * self.queue.target.multiprocessors);
            let partial = self.queue.scratch(2 * blocks * width);
            args.extend([Out(partial), epilogue.arg()]);
            self.queue.rows(GroupNorm, "layer_norm_gradient", &group.name(pack), args, shape).blocks = blocks;
            return self.queue.pool_affine_gradient(partial, None, [d_weight, d_bias]);
        }
        args.push(epilogue.arg());
        self.queue.rows(GroupNorm, "group_norm_gradient", &group.name(pack), args, shape);
        let args = vec![In(x), In(dy), In(stats), Out(d_weight), Out(d_bias)];
        let (template, shape) =
            (format!("{}, {of_rows}", group.name(pack)), [d_weight.len / width, x.len / d_weight.len, width / pack]);
        self.queue.columns(GroupNorm, "group_affine_gradient", &template, args, shape, 2 * pack);
    }
}
