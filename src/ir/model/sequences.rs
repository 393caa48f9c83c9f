//! The layers that work on tokens: embeddings, positions, attention and recurrences.

use super::builder::check_size;
use super::site::LayerSite;
use super::{InitDistribution, NodeOp, Parameter};
use crate::diagnostic::{Code, Result};
use crate::ir::scalar::Binary;
use crate::spec::{Attention, Init, Recurrence, RnnCell, Shape};

const LEARNED_TOKEN: InitDistribution = InitDistribution::Normal { std: 0.02 };

impl LayerSite<'_> {
    pub fn tokens(&self) -> Result<usize> {
        match self.shape {
            Shape::Sequence { tokens, .. } => Ok(tokens),
            Shape::Image { .. } => {
                Err(self.needs("a sequence").help("`patches(size, dim)` or `reshape` makes one of an image"))
            }
            _ => Err(self.needs("a sequence")),
        }
    }

    pub fn embedding(&mut self, dim: usize, init: Option<Init>, rows: Option<usize>) -> Result<()> {
        let Shape::Tokens { count, vocabulary: ids } = self.shape else { return Err(self.needs("token ids")) };
        let vocabulary = rows.unwrap_or(ids);
        // A tokenizer without a token for padding has got one more id, whose row nothing would read.
        if ids == vocabulary + 1 && self.builder.padding_id == Some(vocabulary as u32) {
            self.go_on(|builder, x| builder.with_int(Binary::Minimum, x, vocabulary as i64 - 1));
        } else if ids > vocabulary {
            let message = format!("the embedding has {vocabulary} rows, but there are {ids} ids");
            return Err(self
                .refuse(Code::LayerInput, message)
                .help("the ids must be of the tokenizer that it was made for"));
        }
        // It is drawn like a matrix, but kept row by row, because that is how it is read.
        let table = Parameter::matrix("weight", vec![vocabulary, dim], init.or(Some(Init::Normal(1.0))));
        let shape = Shape::Sequence { tokens: count, width: dim };
        self.push_with(NodeOp::Embed, shape, Parameter { is_matrix: false, ..table })
    }

    pub fn position(&mut self) -> Result<()> {
        let table = Parameter::new("weight", vec![self.tokens()?, self.shape.channels()], LEARNED_TOKEN);
        self.push_with(NodeOp::Shift, self.shape, table)
    }

    pub fn sinusoids(&mut self) -> Result<()> {
        let width = self.shape.channels();
        let table = Parameter::buffer("encoding", vec![self.tokens()?, width], InitDistribution::Sinusoids { width });
        self.push_with(NodeOp::Shift, self.shape, table)
    }

    pub fn class_token(&mut self) -> Result<()> {
        let (tokens, width) = (self.tokens()? + 1, self.shape.channels());
        let token = Parameter::new("weight", vec![1, width], LEARNED_TOKEN);
        let length = self.length().map(|length| self.builder.with_int(Binary::Add, length, 1));
        self.push_with(NodeOp::Prepend, Shape::Sequence { tokens, width }, token).map(|()| self.set_length(length))
    }

    pub fn pool_tokens(&mut self, op: NodeOp) -> Result<()> {
        self.tokens().map(|_| self.push_plain(op, Shape::Vector(self.shape.channels())))
    }

    pub fn attention(&mut self, heads: usize, causal: bool, dropout: f64) -> Result<()> {
        let width = self.shape.channels();
        let attention = Attention { tokens: self.tokens()?, width, heads, causal };
        if !width.is_multiple_of(heads) {
            return Err(self.refuse(Code::LayerInput, format!("a width of {width} cannot be split into {heads} heads")));
        }
        check_size(attention.scores(), self.at.span)?;
        let inward =
            self.declare(Parameter::matrix("in_proj_weight", vec![3 * width, width], Some(Init::XavierUniform)))?;
        let inward = vec![inward, self.constant("in_proj_bias", 3 * width, 0.0)?];
        let outward = self.declare(Parameter::matrix("out_proj.weight", vec![width, width], None))?;
        let outward = vec![outward, self.constant("out_proj.bias", width, 0.0)?];
        self.push_adaptable(3 * width, inward)?;
        let dropout = self.dropout(dropout, false);
        self.go_on(|builder, all| builder.attend_tuned(all, attention, dropout));
        self.push_adaptable(width, outward)
    }

    pub fn recurrent(&mut self, cell: RnnCell, width: usize, bidirectional: bool) -> Result<()> {
        let x = self.input;
        self.one_direction(cell, width, "")?;
        if bidirectional {
            let forwards = self.input;
            self.go_on(|builder, _| builder.reverse(x, 0));
            self.one_direction(cell, width, "_reverse")?;
            self.go_on(|builder, backwards| {
                let backwards = builder.reverse(backwards, 0);
                builder.concat_along(&[forwards, backwards], 1)
            });
        }
        Ok(())
    }

    /// The input's share of the gates is one matmul for all tokens; only the hidden state's share goes step by step.
    fn one_direction(&mut self, cell: RnnCell, width: usize, suffix: &str) -> Result<()> {
        let recurrence = Recurrence { cell, tokens: self.tokens()?, width };
        let (gates, shape) = (recurrence.gate_width(), self.shape);
        let mut declare = |name: &str, dims: Vec<usize>| {
            let is_matrix = dims.len() == 2;
            let parameter = Parameter::new(&format!("{name}{suffix}"), dims, InitDistribution::by_fan_in(width));
            self.declare(Parameter { is_matrix, ..parameter })
        };
        let weights =
            [declare("weight_ih_l0", vec![gates, shape.channels()])?, declare("weight_hh_l0", vec![gates, width])?];
        let biases = [declare("bias_ih_l0", vec![gates])?, declare("bias_hh_l0", vec![gates])?];
        self.push(NodeOp::Dense, shape.with_channels(gates), vec![weights[0], biases[0]]);
        self.push(NodeOp::Recur(recurrence), shape.with_channels(width), vec![weights[1], biases[1]]);
        Ok(())
    }
}
