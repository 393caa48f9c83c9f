//! Attention and recurrences, as matmuls with kernels between them.

use super::driver::Arg::{self, Absent, Float, In, Int, Out};
use super::driver::{DeviceMatrix, DeviceSlice, Gemm, KernelFile};
use super::recorder::Recorder;
use crate::spec::{Attention, Recurrence, RnnCell};

/// Each head's columns in each of `PARTS` tensors that lie side by side.
fn heads<const PARTS: usize>(attention: &Attention, span: DeviceSlice) -> [DeviceMatrix; PARTS] {
    let (row, size) = (PARTS * attention.width, [attention.tokens, attention.head_width()]);
    std::array::from_fn(|part| {
        DeviceMatrix::within(span.skip(part * attention.width), size, [row, size[0] * row, size[1]])
    })
}

fn squares(attention: &Attention, span: DeviceSlice) -> DeviceMatrix {
    let tokens = attention.tokens;
    DeviceMatrix::within(span, [tokens; 2], [tokens, attention.scores(), tokens * tokens])
}

fn template(recurrence: &Recurrence) -> String {
    format!("{}, {}, {}", recurrence.cell == RnnCell::Lstm, recurrence.tokens, recurrence.width)
}

impl Recorder {
    /// Scratch memory that was taken before stays whole.
    fn for_heads(&mut self, attention: &Attention, a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix) {
        let gemm = Gemm::of_heads([self.sizes.own, attention.heads], a, b, c);
        self.queue.with_temporary_scratch(|queue| queue.gemm(gemm));
    }

    fn masked(&mut self, probabilities: DeviceSlice, mask: Option<&DeviceSlice>) -> DeviceSlice {
        let Some(&mask) = mask else { return probabilities };
        let masked = self.queue.scratch(mask.len);
        self.queue.each(KernelFile::Pointwise, "multiply", vec![In(probabilities), In(mask), Out(masked)], mask.len);
        masked
    }

    pub fn attend(
        &mut self,
        shape: &Attention,
        [qkv, y, probabilities]: [DeviceSlice; 3],
        [lengths, seen, mask]: [Option<&DeviceSlice>; 3],
    ) {
        let ([queries, keys, values], [y], tokens) = (heads(shape, qkv), heads(shape, y), shape.tokens);
        self.for_heads(shape, queries, keys.transpose(), squares(shape, probabilities));
        let template = format!("{tokens}, {}, {}", shape.heads, shape.causal);
        let masks = seen.map_or(1, |seen| seen.len / (tokens * tokens));
        let args =
            vec![Arg::optional(lengths), Arg::optional(seen), Out(probabilities), Float(shape.scale()), Int(masks)];
        self.queue.rows(KernelFile::Softmax, "attend", &template, args, [probabilities.len / tokens, tokens]);
        let masked = self.masked(probabilities, mask);
        self.for_heads(shape, squares(shape, masked), values, y);
    }

    pub fn attend_gradient(&mut self, shape: &Attention, operands: [DeviceSlice; 4], mask: Option<&DeviceSlice>) {
        let ([qkv, probabilities, dy, d_qkv], tokens) = (operands, shape.tokens);
        let ([queries, keys, values], [d_queries, d_keys, d_values]) = (heads(shape, qkv), heads(shape, d_qkv));
        let ([dy], masked) = (heads(shape, dy), self.masked(probabilities, mask));
        self.for_heads(shape, squares(shape, masked).transpose(), dy, d_values);

        let scratch = self.queue.scratch(probabilities.len);
        let d_scores = squares(shape, scratch);
        self.for_heads(shape, dy, values.transpose(), d_scores);
        let args = vec![In(probabilities), Arg::optional(mask), Out(scratch), Float(shape.scale())];
        let size = [scratch.len / tokens, tokens];
        self.queue.rows(KernelFile::Softmax, "attend_gradient", &tokens.to_string(), args, size);
        self.for_heads(shape, d_scores, keys, d_queries);
        self.for_heads(shape, d_scores.transpose(), queries, d_keys);
    }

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
                self.queue.with_temporary_scratch(|queue| queue.gemm(gemm));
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
                self.queue.with_temporary_scratch(|queue| queue.gemm(gemm));
                In(d_state)
            });
            let args = [In(y), In(kept), In(dy), handed_back, Out(d_state.skip(count))].into_iter();
            let args = args.chain(results.map(Out)).chain([Int(token)]).collect();
            self.queue.each_of(1, KernelFile::Recurrence, &function, args, count);
        }
    }
}
