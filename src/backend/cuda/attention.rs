//! Attention: flash attention, or for very wide heads matmuls whose scores go through scratch memory.

use super::driver::Arg::{self, Absent, Float, In, Int, Out};
use super::driver::{DeviceMatrix, DeviceSlice, FlashPass, Gemm, KernelFile};
use super::recorder::Recorder;
use super::variable::Variable;
use crate::ir::program::AttentionCall;
use crate::spec::Attention;

/// The lengths and the mask of the keys.
type KeyMasks = [Option<DeviceSlice>; 2];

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

fn count_masks(shape: &Attention, mask: Option<DeviceSlice>) -> Arg {
    Int(mask.map_or(1, |mask| mask.len / (shape.tokens * shape.tokens)))
}

impl Recorder {
    /// The `AttentionMasks` of `heads.cu`, and the scale.
    fn masks_and_scale(&mut self, call: &AttentionCall, [lengths, mask]: KeyMasks) -> [Arg; 2] {
        let keys = call.dropout.clone().map_or(Absent, |dropout| self.variable(Variable::Keys(dropout)));
        let (rate, count) = (Float(call.dropout.as_ref().map_or(0.0, |own| own.p)), count_masks(&call.attention, mask));
        let fields = vec![lengths.map_or(Absent, In), mask.map_or(Absent, In), keys, count, rate];
        [Arg::fields(fields), Float(call.attention.scale())]
    }

    pub fn attend(&mut self, call: &AttentionCall, qkv: DeviceSlice, masks: KeyMasks, [y, stats]: [DeviceSlice; 2]) {
        let shape = &call.attention;
        if shape.suits_flash() {
            let args = [&[In(qkv), Out(y), Out(stats)][..], &self.masks_and_scale(call, masks)].concat();
            return self.queue.flash_attention(FlashPass::Forward, shape, self.sizes.own, args);
        }
        let (probabilities, [.., values], [y]) =
            (self.queue.scratch(self.sizes.own * shape.scores()), heads::<3>(shape, qkv), heads(shape, y));
        self.probabilities(shape, qkv, masks, probabilities);
        self.drop_out(call, None, probabilities);
        self.for_heads(shape, squares(shape, probabilities), values, y);
    }

    pub fn attend_gradient(
        &mut self,
        call: &AttentionCall,
        reads: [DeviceSlice; 4],
        masks: KeyMasks,
        d_qkv: DeviceSlice,
    ) {
        let (shape, [qkv, y, stats, dy]) = (&call.attention, reads);
        if !shape.suits_flash() {
            return self.gradient_by_matmuls(call, [qkv, dy], masks, d_qkv);
        }
        let operands = [In(qkv), In(y), In(dy), In(stats), Out(self.queue.scratch(stats.len)), Out(d_qkv)];
        let args = [&operands[..], &self.masks_and_scale(call, masks)].concat();
        for pass in [FlashPass::QueryGradient, FlashPass::KeyGradient] {
            self.queue.flash_attention(pass, shape, self.sizes.own, args.clone());
        }
    }

    /// Scratch memory that was taken before stays whole.
    fn for_heads(&mut self, attention: &Attention, a: DeviceMatrix, b: DeviceMatrix, c: DeviceMatrix) {
        let gemm = Gemm::of_heads([self.sizes.own, attention.heads], a, b, c);
        self.queue.gemm_in_temporary_scratch(gemm);
    }

    fn probabilities(&mut self, shape: &Attention, qkv: DeviceSlice, [lengths, mask]: KeyMasks, to: DeviceSlice) {
        let ([queries, keys, _], tokens) = (heads(shape, qkv), shape.tokens);
        self.for_heads(shape, queries, keys.transpose(), squares(shape, to));
        let template = format!("{tokens}, {}, {}", shape.heads, shape.causal);
        let args = vec![
            lengths.map_or(Absent, In),
            mask.map_or(Absent, In),
            Out(to),
            Float(shape.scale()),
            count_masks(shape, mask),
        ];
        self.queue.rows(KernelFile::Softmax, "attend", &template, args, [to.len / tokens, tokens]);
    }

    /// Applies any dropout to `x`, or else to `y` in place, and returns where the result is.
    fn drop_out(&mut self, call: &AttentionCall, x: Option<DeviceSlice>, y: DeviceSlice) -> DeviceSlice {
        let Some(dropout) = &call.dropout else { return x.unwrap_or(y) };
        let args = vec![self.variable(Variable::Keys(dropout.clone())), x.map_or(Absent, In), Out(y), Float(dropout.p)];
        self.queue.each(KernelFile::Pointwise, &format!("drop_out<{}>", call.attention.scores()), args, y.len);
        y
    }

    fn gradient_by_matmuls(
        &mut self,
        call: &AttentionCall,
        [qkv, dy]: [DeviceSlice; 2],
        masks: KeyMasks,
        d_qkv: DeviceSlice,
    ) {
        let (shape, tokens) = (&call.attention, call.attention.tokens);
        let ([queries, keys, values], [d_queries, d_keys, d_values]) = (heads(shape, qkv), heads(shape, d_qkv));
        let ([dy], len) = (heads(shape, dy), self.sizes.own * shape.scores());
        let both = self.queue.scratch(2 * len);
        let (probabilities, slopes) = (both.first(len), both.skip(len));
        self.probabilities(shape, qkv, masks, probabilities);
        let dropped = self.drop_out(call, Some(probabilities), slopes);
        self.for_heads(shape, squares(shape, dropped).transpose(), dy, d_values);

        self.for_heads(shape, dy, values.transpose(), squares(shape, slopes));
        self.drop_out(call, None, slopes);
        let args = vec![In(probabilities), Out(slopes), Float(shape.scale())];
        self.queue.rows(KernelFile::Softmax, "attend_gradient", &tokens.to_string(), args, [len / tokens, tokens]);
        self.for_heads(shape, squares(shape, slopes), keys, d_queries);
        self.for_heads(shape, squares(shape, slopes).transpose(), queries, d_keys);
    }
}
