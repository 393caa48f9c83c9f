//! Attention and recurrences, as matrix products with kernels between them.

use super::ops::Recorder;
use crate::cuda::Arg::{self, Absent, Float, In, Int, Out};
use crate::cuda::{File, Matrix, Product, Span};
use crate::spec::{Attention, Cell, Recurrence};

/// Each head's columns in each of `PARTS` tensors that lie side by side.
fn heads<const PARTS: usize>(attention: &Attention, span: Span) -> [Matrix; PARTS] {
    let (row, size) = (PARTS * attention.width, [attention.tokens, attention.head_width()]);
    std::array::from_fn(|part| Matrix::within(span.skip(part * attention.width), size, [row, size[0] * row, size[1]]))
}

fn squares(attention: &Attention, span: Span) -> Matrix {
    let tokens = attention.tokens;
    Matrix::within(span, [tokens; 2], [tokens, attention.scores(), tokens * tokens])
}

fn template(recurrence: &Recurrence) -> String {
    format!("{}, {}, {}", recurrence.cell == Cell::Lstm, recurrence.tokens, recurrence.width)
}

impl Recorder {
    /// Scratch memory that was taken before stays whole.
    fn for_heads(&mut self, attention: &Attention, a: Matrix, b: Matrix, c: Matrix) {
        let product = Product::of_heads([self.samples, attention.heads], a, b, c);
        self.queue.briefly(|queue| queue.product(product));
    }

    fn masked(&mut self, probabilities: Span, mask: Option<&Span>) -> Span {
        let Some(&mask) = mask else { return probabilities };
        let masked = self.queue.scratch(mask.len);
        self.queue.each(File::Pointwise, "multiply", vec![In(probabilities), In(mask), Out(masked)], mask.len);
        masked
    }

    pub(super) fn attend(&mut self, shape: &Attention, [qkv, y, probabilities]: [Span; 3], mask: Option<&Span>) {
        let ([queries, keys, values], [y], tokens) = (heads(shape, qkv), heads(shape, y), shape.tokens);
        self.for_heads(shape, queries, keys.transpose(), squares(shape, probabilities));
        let (template, args) = (format!("{tokens}, {}", shape.causal), vec![Out(probabilities), Float(shape.scale())]);
        self.queue.rows(File::Softmax, "attend", &template, args, [probabilities.len / tokens, tokens]);
        let masked = self.masked(probabilities, mask);
        self.for_heads(shape, squares(shape, masked), values, y);
    }

    pub(super) fn attend_gradient(&mut self, shape: &Attention, operands: [Span; 4], mask: Option<&Span>) {
        let ([qkv, probabilities, dy, d_qkv], tokens) = (operands, shape.tokens);
        let ([queries, keys, values], [d_queries, d_keys, d_values]) = (heads(shape, qkv), heads(shape, d_qkv));
        let ([dy], masked) = (heads(shape, dy), self.masked(probabilities, mask));
        self.for_heads(shape, squares(shape, masked).transpose(), dy, d_values);

        let scratch = self.queue.scratch(probabilities.len);
        let d_scores = squares(shape, scratch);
        self.for_heads(shape, dy, values.transpose(), d_scores);
        let args = vec![In(probabilities), Arg::optional(mask), Out(scratch), Float(shape.scale())];
        self.queue.rows(File::Softmax, "attend_gradient", &tokens.to_string(), args, [scratch.len / tokens, tokens]);
        self.for_heads(shape, d_scores, keys, d_queries);
        self.for_heads(shape, d_scores.transpose(), queries, d_keys);
    }

    /// One row for each sample, from a tensor that has `width` values for each token.
    fn at_token(&self, shape: &Recurrence, span: Span, width: usize, token: usize) -> Matrix {
        Matrix::within(span.skip(token * width), [self.samples, width], [shape.tokens * width, 0, 0])
    }

    pub(super) fn recur(&mut self, shape: &Recurrence, [gates, weight, bias, y, kept]: [Span; 5]) {
        let (function, gate_width) = (format!("recur<{}>", template(shape)), shape.gate_width());
        let hidden = self.queue.scratch(self.samples * gate_width);
        for token in 0..shape.tokens {
            let recalled = token.checked_sub(1).map_or(Absent, |before| {
                let [weight, result] = [weight, hidden].map(|span| Matrix::new(span, gate_width));
                let product = Product::of(self.at_token(shape, y, shape.width, before), weight, result);
                self.queue.briefly(|queue| queue.product(product));
                In(hidden)
            });
            let args = vec![In(gates), recalled, In(bias), Out(y), Out(kept), Int(token)];
            self.queue.each_of(1, File::Recurrence, &function, args, self.samples * shape.width);
        }
    }

    pub(super) fn recur_gradient(&mut self, shape: &Recurrence, [y, kept, dy, weight]: [Span; 4], results: [Span; 3]) {
        let (function, count) = (format!("recur_gradient<{}>", template(shape)), self.samples * shape.width);
        let (d_state, weight) = (self.queue.scratch(2 * count), Matrix::new(weight, shape.gate_width()).transpose());
        for token in (0..shape.tokens).rev() {
            let handed_back = Some(token + 1).filter(|&next| next < shape.tokens).map_or(Absent, |next| {
                let result = Matrix::within(d_state, [self.samples, shape.width], [shape.width, 0, 0]);
                let product = Product::of(self.at_token(shape, results[2], shape.gate_width(), next), weight, result);
                self.queue.briefly(|queue| queue.product(product));
                In(d_state)
            });
            let args = [In(y), In(kept), In(dy), handed_back, Out(d_state.skip(count))].into_iter();
            let args = args.chain(results.map(Out)).chain([Int(token)]).collect();
            self.queue.each_of(1, File::Recurrence, &function, args, count);
        }
    }
}
