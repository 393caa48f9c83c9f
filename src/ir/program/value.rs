//! The name by which instructions and loops refer to a program's values.

/// An index into [`Program::values`](super::Program::values).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValueId(pub usize);
