//! Recurrences. A token takes one kernel if its matmul is small, and otherwise a GEMM and a kernel after it.

use super::driver::Arg::{self, Absent, In, Int, Out};
use super::driver::{DeviceMatrix, DeviceSlice, Gemm, KernelFile, THREADS, TensorCores, WARP};
use super::recorder::Recorder;
use crate::ir::program::ElementFormat;
use crate::spec::{Precision, Recurrence, RnnCell};

/// The cells of a `TokenTile` in `recurrence.cu`.
const TILE_SAMPLES: usize = 32;
const TILE_UNITS: usize = 16;
/// Up to this many samples times the width squared, a token's launches cost more than its small tiles do.
const MOST_FUSED: usize = 1 << 25;

fn template(recurrence: &Recurrence) -> String {
    format!("{}, {}, {}", recurrence.cell == RnnCell::Lstm, recurrence.tokens, recurrence.width)
}

/// The shared memory in which the warps of a `TokenTile` leave their sums for so many `columns`.
fn shared_bytes(columns: usize) -> usize {
    THREADS / WARP * TILE_SAMPLES * (columns + 8) * size_of::<f32>()
}

fn forward_columns(shape: &Recurrence) -> usize {
    shape.gate_width() / shape.width * TILE_UNITS
}

impl Recorder {
    /// One row for each sample, from a tensor that has `width` values for each token.
    fn at_token(&self, shape: &Recurrence, span: DeviceSlice, width: usize, token: usize) -> DeviceMatrix {
        DeviceMatrix::within(span.skip(token * width), [self.sizes.own, width], [shape.tokens * width, 0, 0])
    }

    /// Returns the weight that the fused kernels read, if they suit this recurrence. Each token reads it anew, so in
    /// bf16 it is rounded once.
    fn weight_to_fuse(&mut self, shape: &Recurrence, weight: DeviceSlice) -> Option<DeviceSlice> {
        let target = self.queue.target;
        let suits = target.tensor_cores != TensorCores::None
            && shared_bytes(forward_columns(shape)) <= target.shared_bytes
            && shape.width.is_multiple_of(TILE_UNITS)
            && self.sizes.own.next_multiple_of(TILE_SAMPLES) * shape.width * shape.width <= MOST_FUSED;
        if !suits || target.precision != Precision::Bf16 {
            return suits.then_some(weight);
        }
        let rounded =
            self.queue.scratch(ElementFormat::Bf16.words(weight.len)).holding(weight.len, ElementFormat::Bf16);
        self.queue.resize((weight, weight.len), (rounded, weight.len));
        Some(rounded)
    }

    /// Launches a kernel with a `TokenTile`, whose matmul has so many `columns`. The number of samples goes last.
    fn token_tiles(&mut self, name: &str, shape: &Recurrence, mut args: Vec<Arg>, columns: usize) {
        let blocks = self.sizes.own.div_ceil(TILE_SAMPLES) * (shape.width / TILE_UNITS);
        args.push(Int(self.sizes.own));
        let launch = self.queue.launch(KernelFile::Recurrence, format!("{name}<{}>", template(shape)), args, blocks);
        (launch.resident, launch.shared_bytes) = (1, shared_bytes(columns));
    }

    pub fn recur(&mut self, shape: &Recurrence, [gates, weight, bias, y, kept]: [DeviceSlice; 5]) {
        let (function, gate_width) = (format!("recur<{}>", template(shape)), shape.gate_width());
        let (fused, hidden) = (self.weight_to_fuse(shape, weight), self.queue.scratch(self.sizes.own * gate_width));
        for token in 0..shape.tokens {
            let args = |second| vec![In(gates), second, In(bias), Out(y), Out(kept), Int(token)];
            let recalled = match fused {
                _ if token == 0 => Absent,
                Some(weight) => {
                    self.token_tiles("recur_fused", shape, args(In(weight)), forward_columns(shape));
                    continue;
                }
                None => {
                    let [weight, result] = [weight, hidden].map(|span| DeviceMatrix::new(span, gate_width));
                    let gemm = Gemm::of(self.at_token(shape, y, shape.width, token - 1), weight, result);
                    self.queue.gemm_in_temporary_scratch(gemm);
                    In(hidden)
                }
            };
            self.queue.each_of(1, KernelFile::Recurrence, &function, args(recalled), self.sizes.own * shape.width);
        }
    }

    pub fn recur_gradient(
        &mut self,
        shape: &Recurrence,
        [y, kept, dy, weight]: [DeviceSlice; 4],
        [d_gates, before, d_hidden]: [DeviceSlice; 3],
    ) {
        let (function, count) = (format!("recur_gradient<{}>", template(shape)), self.sizes.own * shape.width);
        let (fused, d_state) = (self.weight_to_fuse(shape, weight), self.queue.scratch(2 * count));
        let written = [d_state.skip(count), d_gates, before, d_hidden].map(Out);
        let tensors = Arg::fields([&[y, kept, dy].map(In)[..], &written].concat());
        for token in (0..shape.tokens).rev() {
            let args = |second| vec![tensors.clone(), second, Int(token)];
            let handed_back = match fused {
                _ if token + 1 == shape.tokens => Absent,
                Some(weight) => {
                    self.token_tiles("recur_gradient_fused", shape, args(In(weight)), TILE_UNITS);
                    continue;
                }
                None => {
                    let next = self.at_token(shape, d_hidden, shape.gate_width(), token + 1);
                    let weight = DeviceMatrix::new(weight, shape.gate_width()).transpose();
                    let result = DeviceMatrix::new(d_state.first(count), shape.width);
                    self.queue.gemm_in_temporary_scratch(Gemm::of(next, weight, result));
                    In(d_state)
                }
            };
            self.queue.each_of(1, KernelFile::Recurrence, &function, args(handed_back), count);
        }
    }
}
