//! The messages of `onnx.proto` that a model needs, with the numbers of their fields there.

use prost::Message;

pub const FLOAT: i32 = 1;
pub const INT64: i32 = 7;
pub const BOOL: i32 = 9;
pub const DOUBLE: i32 = 11;

/// A whole ONNX file.
#[derive(Message)]
pub struct ModelProto {
    #[prost(int64, tag = 1)]
    pub ir_version: i64,
    #[prost(string, tag = 2)]
    pub producer_name: String,
    #[prost(string, tag = 3)]
    pub producer_version: String,
    #[prost(message, required, tag = 7)]
    pub graph: GraphProto,
    #[prost(message, required, tag = 8)]
    pub opset_import: OperatorSet,
    #[prost(message, repeated, tag = 14)]
    pub metadata_props: Vec<StringStringEntryProto>,
}

/// The version of the standard operators that a model uses.
#[derive(Message)]
pub struct OperatorSet {
    #[prost(int64, tag = 2)]
    pub version: i64,
}

/// One entry of a model's metadata.
#[derive(Message)]
pub struct StringStringEntryProto {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(string, tag = 2)]
    pub value: String,
}

/// A model's operators in topological order, with its weights, inputs and outputs.
#[derive(Message)]
pub struct GraphProto {
    #[prost(message, repeated, tag = 1)]
    pub node: Vec<NodeProto>,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, repeated, tag = 5)]
    pub initializer: Vec<TensorProto>,
    #[prost(message, repeated, tag = 11)]
    pub input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = 12)]
    pub output: Vec<ValueInfo>,
}

/// One operator, with the names of the tensors that it reads and writes.
#[derive(Message)]
pub struct NodeProto {
    #[prost(string, repeated, tag = 1)]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub output: Vec<String>,
    #[prost(string, tag = 4)]
    pub op_type: String,
    #[prost(message, repeated, tag = 5)]
    pub attribute: Vec<Attribute>,
}

/// A constant argument of an operator, such as a convolution's strides.
#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(float, optional, tag = 2)]
    f: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    i: Option<i64>,
    #[prost(string, optional, tag = 4)]
    s: Option<String>,
    #[prost(int64, repeated, tag = 8)]
    ints: Vec<i64>,
    #[prost(int32, tag = 20)]
    kind: i32,
}

impl Attribute {
    pub fn float(name: &str, value: f32) -> Self {
        Self { name: name.into(), f: Some(value), kind: 1, ..Self::default() }
    }

    pub fn int(name: &str, value: usize) -> Self {
        Self { name: name.into(), i: Some(value as i64), kind: 2, ..Self::default() }
    }

    pub fn text(name: &str, value: &str) -> Self {
        Self { name: name.into(), s: Some(value.into()), kind: 3, ..Self::default() }
    }

    pub fn ints(name: &str, values: &[usize]) -> Self {
        Self { name: name.into(), ints: signed(values), kind: 7, ..Self::default() }
    }
}

pub fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

/// A weight or another constant tensor.
#[derive(Message)]
pub struct TensorProto {
    #[prost(int64, repeated, tag = 1)]
    pub dims: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub data_type: i32,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(bytes, tag = 9)]
    pub raw_data: Vec<u8>,
}

/// The name, element type and shape of an input or an output.
#[derive(Message)]
pub struct ValueInfo {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, required, tag = 2)]
    kind: TypeProto,
}

impl ValueInfo {
    /// Describes a batch of any size, whose samples have these `dims`.
    pub fn batch(name: &str, elem_type: i32, dims: &[usize]) -> Self {
        let fixed = signed(dims).into_iter().map(|dim| Dimension { dim_value: Some(dim), dim_param: None });
        let dim = [Dimension { dim_value: None, dim_param: Some("batch".into()) }].into_iter().chain(fixed).collect();
        let tensor_type = TensorTypeProto { elem_type, shape: TensorShapeProto { dim } };
        Self { name: name.into(), kind: TypeProto { tensor_type } }
    }
}

#[derive(Message)]
struct TypeProto {
    #[prost(message, required, tag = 1)]
    tensor_type: TensorTypeProto,
}

#[derive(Message)]
struct TensorTypeProto {
    #[prost(int32, tag = 1)]
    elem_type: i32,
    #[prost(message, required, tag = 2)]
    shape: TensorShapeProto,
}

#[derive(Message)]
struct TensorShapeProto {
    #[prost(message, repeated, tag = 1)]
    dim: Vec<Dimension>,
}

#[derive(Message)]
struct Dimension {
    #[prost(int64, optional, tag = 1)]
    dim_value: Option<i64>,
    #[prost(string, optional, tag = 2)]
    dim_param: Option<String>,
}
