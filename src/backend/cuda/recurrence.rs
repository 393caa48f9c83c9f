//! Recurrences, as matmuls with kernels between them.

use super::driver::Arg::{Absent, In, Int, Out};
use super::driver::{DeviceMatrix, DeviceSlice, Gemm, KernelFile};
use super::recorder::Recorder;
use crate::spec::{Recurrence, RnnCell};

fn template(recurrence: &Recurrence) -> String {
    format!("{}, {}, {}", recurrence.cell == RnnCell::Lstm, recurrence.tokens, recurrence.width)
}

impl Recorder {
    /// One row for each sample, from a tensor that has `width` values for each token.
    fn at_token(&self, shape: &Recurrence, span: DeviceSlice, width: usize, token: usize) -> DeviceMatrix {
        DeviceMatrix::within(span.skip(token * width), [self.sizes.own, width], [shape.tokens * width, 0, 0])
    }

    pub fn recur(&mut self, shape: &Recurrence, [gates, weight, bias, y, kept]: [DeviceSlice; 5]) {
        let (function, gate_width) = (format!("recur<{}>", template(shape)), shape.gate_width());
        let hidden = self.queue.scratch(self.sizes.own * gate_width);
        for token in 0..shape.tokens {
            let recalled = token.checked_sub(1).map_or(Absent, |before| {
                let [weight, result] = [weight, hidden].map(|span| DeviceMatrix::new(span, gate_width));
                let gemm = Gemm::of(self.at_token(shape, y, shape.width, before), weight, result);
                self.queue.with_temporary_scratch(|queue| _ = queue.gemm(gemm));
                In(hidden)
            });
            let args = vec![In(gates), recalled, In(bias), Out(y), Out(kept), Int(token)];
            self.queue.each_of(1, KernelFile::Recurrence, &function, args, self.sizes.own * shape.width);
        }
    }

    pub fn recur_gradient(
        &mut self,
        shape: &Recurrence,
        [y, kept, dy, weight]: [DeviceSlice; 4],
        results: [DeviceSlice; 3],
    ) {
        let (function, count) = (format!("recur_gradient<{}>", template(shape)), self.sizes.own * shape.width);
        let (d_state, weight) =
            (self.queue.scratch(2 * count), DeviceMatrix::new(weight, shape.gate_width()).transpose());
        for token in (0..shape.tokens).rev() {
            let handed_back = Some(token + 1).filter(|&next| next < shape.tokens).map_or(Absent, |next| {
                let result = DeviceMatrix::within(d_state, [self.sizes.own, shape.width], [shape.width, 0, 0]);
                let gemm = Gemm::of(self.at_token(shape, results[2], shape.gate_width(), next), weight, result);
                self.queue.with_temporary_scratch(|queue| _ = queue.gemm(gemm));
                In(d_state)
            });
            let args = [In(y), In(kept), In(dy), handed_back, Out(d_state.skip(count))].into_iter();
            let args = args.chain(results.map(Out)).chain([Int(token)]).collect();
            self.queue.each_of(1, KernelFile::Recurrence, &function, args, count);
        }
    }
}
