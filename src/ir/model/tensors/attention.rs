//! Scaled dot-product attention on `[heads, T, d]`: the tuned kernel where that can do it, and otherwise primitives.

use crate::ir::model::{Draw, Dropout, GraphBuilder, NodeOp, StepVariable, TensorType, Varies, Wire};
use crate::ir::scalar::{Binary, Reduction};
use crate::spec::{Attention, Shape};

/// The settings of `F.scaled_dot_product_attention`. `mask` is true where a query may look at a key.
#[derive(Default)]
pub struct AttendOptions {
    pub causal: bool,
    pub mask: Option<Wire>,
    pub bias: Option<Wire>,
    pub dropout: Option<Dropout>,
    pub scale: Option<f64>,
}

impl GraphBuilder {
    /// Views `[T, heads · d]` as `[heads, T, d]`.
    pub fn split_heads(&mut self, x: Wire, heads: usize) -> Wire {
        let [tokens, width] = self.dims(x)[..] else { unreachable!("only a sequence has heads") };
        let split = self.reshape(x, vec![tokens, heads, width / heads]);
        self.permute(split, vec![1, 0, 2])
    }

    pub fn join_heads(&mut self, x: Wire) -> Wire {
        let [heads, tokens, width] = self.dims(x)[..] else { unreachable!("heads have three axes") };
        let tokens_first = self.permute(x, vec![1, 0, 2]);
        self.reshape(tokens_first, vec![tokens, heads * width])
    }

    /// Repeats each of the heads of keys or values, so that there is one for each head of the queries.
    fn repeat_heads(&mut self, x: Wire, heads: usize) -> Wire {
        let [own, tokens, width] = self.dims(x)[..] else { unreachable!("heads have three axes") };
        let grouped = self.with_new_axis(x, 1);
        let repeated = self.expand(grouped, vec![own, heads / own, tokens, width]);
        self.reshape(repeated, vec![heads, tokens, width])
    }

    pub fn attend(&mut self, [queries, keys, values]: [Wire; 3], options: AttendOptions) -> Wire {
        let [heads, tokens, width] = self.dims(queries)[..] else { unreachable!("heads have three axes") };
        let [keys, values] = [keys, values].map(|x| self.repeat_heads(x, heads));
        let all = [queries, keys, values].map(|x| self.as_float(x));
        let length = self.shorter(self.tensor(keys).lengths[1], self.tensor(values).lengths[1]);
        let own_length = self.tensor(queries).lengths[1];
        // The tuned operation takes one mask for all heads. Among padded texts, it must be one for all samples too.
        let is_common = |mask: Wire| {
            let TensorType { dims, varies, .. } = self.tensor(mask);
            (dims.len() < 3 || dims[0] == 1) && (*varies != Varies::BySample || own_length.is_none())
        };
        let is_plain =
            options.mask.is_none_or(is_common) && options.bias.is_none() && (length.is_none() || length == own_length);
        let is_batched = all.iter().any(|&x| self.tensor(x).varies == Varies::BySample);
        if !is_plain || !is_batched || all.iter().any(|&x| self.dims(x) != [heads, tokens, width]) {
            return self.attend_by_primitives(all, length, options);
        }

        let mut parts = all;
        if let Some(scale) = options.scale {
            parts[0] = self.with_float(Binary::Multiply, parts[0], scale * (width as f64).sqrt());
        }
        let mask = options.mask.map(|mask| {
            let dims = self.dims(mask);
            let flat = self.reshape(
                mask,
                [vec![1; 2usize.saturating_sub(dims.len())], dims[dims.len().saturating_sub(2)..].to_vec()].concat(),
            );
            self.expand(flat, vec![tokens, tokens])
        });
        let joined = if length.is_some() {
            // The tuned operation can leave out the padding.
            let parts = parts.map(|x| self.join_heads(x));
            self.push_alike(NodeOp::Concat, &parts, Shape::Sequence { tokens, width: 3 * heads * width })
        } else {
            let parts = parts.map(|x| self.permute(x, vec![1, 0, 2]));
            let joined = self.concat_along(&parts, 1);
            let joined = self.reshape(joined, vec![tokens, 3 * heads * width]);
            self.nodes[joined.0].tensor.lengths[0] = None;
            joined
        };
        let attention = Attention { tokens, width: heads * width, heads, causal: options.causal };
        let mixed = self.attend_tuned(joined, attention, options.dropout);
        self.nodes[mixed.0].inputs.extend(mask.map(|mask| mask.0));
        let mixed = match own_length.filter(|_| length.is_none()) {
            Some(length) => self.with_length(mixed, 0, length),
            None => mixed,
        };
        self.split_heads(mixed, heads)
    }

    /// Takes the queries, keys and values of each token side by side.
    pub(in crate::ir::model) fn attend_tuned(
        &mut self,
        all: Wire,
        attention: Attention,
        dropout: Option<Dropout>,
    ) -> Wire {
        let inputs = Vec::from_iter([all].into_iter().chain(self.tensor(all).lengths[0]));
        let shape = Shape::Sequence { tokens: attention.tokens, width: attention.width };
        self.push_alike(NodeOp::Attend(attention, dropout), &inputs, shape)
    }

    fn attend_by_primitives(
        &mut self,
        [queries, keys, values]: [Wire; 3],
        length: Option<Wire>,
        options: AttendOptions,
    ) -> Wire {
        let scale = options.scale.unwrap_or(1.0 / (self.dims(queries)[2] as f64).sqrt());
        let scores = self.einsum(vec![(queries, vec![0, 1, 3]), (keys, vec![0, 2, 3])], &[0, 1, 2]);
        let mut scores = self.with_float(Binary::Multiply, scores, scale);
        if let Some(bias) = options.bias {
            scores = self.binary(Binary::Add, scores, bias);
        }
        if let Some(length) = length {
            scores = self.with_length(scores, 2, length);
        }
        let causal = options.causal.then(|| {
            let (own, others) = (self.positions(scores, 1), self.positions(scores, 2));
            self.binary(Binary::LessOrEqual, others, own)
        });
        let hidden = self.float(f64::NEG_INFINITY);
        for is_seen in options.mask.into_iter().chain(causal) {
            scores = self.select(is_seen, scores, hidden);
        }
        // As in PyTorch, a query that may look at no key gives zeros.
        let sees_nothing = (options.mask.is_some() || options.bias.is_some()).then(|| {
            let constant = self.detach(scores);
            let largest = self.reduce(Reduction::Max, constant, &[2]);
            self.binary(Binary::Equal, largest, hidden)
        });
        let zero = self.float(0.0);
        let scores = sees_nothing.map_or(scores, |sees_nothing| self.select(sees_nothing, zero, scores));
        let mut probabilities = self.softmax(scores, 2);
        if let Some(dropout) = options.dropout {
            probabilities = self.dropout(probabilities, dropout);
        }
        let mixed = self.matmul(probabilities, values);
        sees_nothing.map_or(mixed, |sees_nothing| self.select(sees_nothing, zero, mixed))
    }

    /// Dropout of any tensor, with the draws that the built-in layer makes.
    pub fn dropout(&mut self, x: Wire, Dropout { p, whole_samples, path }: Dropout) -> Wire {
        let dims = if whole_samples { Vec::new() } else { self.dims(x).to_vec() };
        let draws = self.draw(Draw::Uniform, path, dims, Varies::BySample);
        let (is_dropped, zero) = (self.with_float(Binary::Less, draws, p.into()), self.float(0.0));
        let scaled = self.with_float(Binary::Multiply, x, if p < 1.0 { 1.0 / (1.0 - f64::from(p)) } else { 0.0 });
        let dropped = self.select(is_dropped, zero, scaled);
        let training = self.variable(StepVariable::Training(true));
        self.select(training, dropped, x)
    }
}
