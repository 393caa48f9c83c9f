//! Builds an ONNX graph, operator by operator.

use super::proto::{self, Attribute, DOUBLE, FLOAT, INT64, NodeProto, TensorProto, signed};
use crate::spec::Shape;

/// An ONNX graph under construction. Its methods take tensors by name, and return the name of their result.
#[derive(Default)]
pub struct OnnxWriter {
    pub graph: proto::GraphProto,
}

impl OnnxWriter {
    pub fn op(&mut self, kind: &str, inputs: &[&str]) -> String {
        self.op_with(kind, inputs, [])
    }

    pub fn op_with(&mut self, kind: &str, inputs: &[&str], attributes: impl IntoIterator<Item = Attribute>) -> String {
        let name = format!("/{kind}_{}", self.graph.node.len());
        self.graph.node.push(NodeProto {
            input: inputs.iter().map(|&input| input.into()).collect(),
            output: vec![name.clone()],
            op_type: kind.into(),
            attribute: attributes.into_iter().collect(),
        });
        name
    }

    /// Gives a tensor a second name.
    pub fn alias(&mut self, x: &str, name: &str) {
        let (input, output) = (vec![x.into()], vec![name.into()]);
        self.graph.node.push(NodeProto { input, output, op_type: "Identity".into(), attribute: Vec::new() });
    }

    fn constant(&mut self, name: Option<&str>, data_type: i32, dims: &[usize], bytes: &[u8]) -> String {
        let name = name.map_or_else(|| format!("/constant_{}", self.graph.initializer.len()), String::from);
        if self.graph.initializer.iter().all(|known| known.name != name) {
            let tensor = TensorProto { dims: signed(dims), data_type, name: name.clone(), raw_data: bytes.into() };
            self.graph.initializer.push(tensor);
        }
        name
    }

    /// Adds a constant under a `name`. If that is taken, the constant that has it is shared.
    pub fn named(&mut self, name: &str, dims: &[usize], values: &[f32]) -> String {
        self.constant(Some(name), FLOAT, dims, bytemuck::cast_slice(values))
    }

    pub fn floats(&mut self, dims: &[usize], values: &[f32]) -> String {
        self.constant(None, FLOAT, dims, bytemuck::cast_slice(values))
    }

    pub fn doubles(&mut self, values: &[f64]) -> String {
        self.constant(None, DOUBLE, &[values.len()], bytemuck::cast_slice(values))
    }

    pub fn ints(&mut self, values: &[usize]) -> String {
        self.signed_ints(&signed(values))
    }

    pub fn signed_ints(&mut self, values: &[i64]) -> String {
        self.constant(None, INT64, &[values.len()], bytemuck::cast_slice(values))
    }

    pub fn with_scalar(&mut self, kind: &str, x: &str, value: f32) -> String {
        let scalar = self.floats(&[], &[value]);
        self.op(kind, &[x, &scalar])
    }

    /// Applies a binary operator to `x` and a constant with one value for each channel of `shape`.
    pub fn with_channels(&mut self, kind: &str, x: &str, shape: Shape, values: &[f32]) -> String {
        let each = self.floats(&one_for_each_channel(shape), values);
        self.op(kind, &[x, &each])
    }

    /// Reshapes each sample to `dims`, and keeps the batch dimension.
    pub fn reshape(&mut self, x: &str, dims: &[usize]) -> String {
        let dims = self.ints(&[&[0], dims].concat());
        self.op("Reshape", &[x, &dims])
    }

    pub fn transpose(&mut self, x: &str, order: &[usize]) -> String {
        self.op_with("Transpose", &[x], [Attribute::ints("perm", order)])
    }

    pub fn slice(&mut self, x: &str, axis: usize, start: usize, len: usize) -> String {
        let [start, end, axis] = [start, start + len, axis].map(|value| self.ints(&[value]));
        self.op("Slice", &[x, &start, &end, &axis])
    }

    /// Pads with zeros. `pads` has the amounts before each axis, and then those after each.
    pub fn pad(&mut self, x: &str, pads: &[usize]) -> String {
        let pads = self.ints(pads);
        self.op("Pad", &[x, &pads])
    }

    /// Wraps `work` in transpositions if it needs the channels as axis 1 and `x` is a sequence, which has them last.
    pub fn channels_first(&mut self, x: &str, shape: Shape, work: impl FnOnce(&mut Self, &str) -> String) -> String {
        let Shape::Sequence { .. } = shape else { return work(self, x) };
        self.transposed(x, [&[0, 2, 1]; 2], work)
    }

    pub fn channels_last(&mut self, x: &str, shape: Shape, work: impl FnOnce(&mut Self, &str) -> String) -> String {
        let Shape::Image { .. } = shape else { return work(self, x) };
        self.transposed(x, [&[0, 2, 3, 1], &[0, 3, 1, 2]], work)
    }

    fn transposed(&mut self, x: &str, orders: [&[usize]; 2], work: impl FnOnce(&mut Self, &str) -> String) -> String {
        let transposed = self.transpose(x, orders[0]);
        let result = work(self, &transposed);
        self.transpose(&result, orders[1])
    }
}

pub fn channel_axis(shape: Shape) -> usize {
    if let Shape::Sequence { .. } = shape { 2 } else { 1 }
}

/// Returns the dimensions of a per-channel tensor that broadcasts over the pixels or the tokens of `shape`.
pub fn one_for_each_channel(shape: Shape) -> Vec<usize> {
    (1..=shape.dims().len()).map(|axis| if axis == channel_axis(shape) { shape.channels() } else { 1 }).collect()
}
