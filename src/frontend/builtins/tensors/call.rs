//! How a function of tensors is defined, and how it reads its arguments.

use super::super::entry::Arguments;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::frontend::eval::{Elaboration, Setting, Value};
use crate::ir::model::{GraphBuilder, StepVariable, WHOLE_BATCH, Wire, check_size, saturating_product};

/// A function of tensors as its table defines it.
pub struct TensorEntry {
    pub signature: &'static str,
    pub doc: &'static str,
    pub make: fn(&mut TensorCall) -> Result<Wire>,
}

/// Like `builtins!`, for functions that give a tensor.
macro_rules! tensor_functions {
    ($($(#[doc = $doc:literal])+ $signature:literal => $make:expr,)+) => {
        &[$(TensorEntry { signature: $signature, doc: concat!($($doc),+).trim_ascii(), make: $make },)+]
    };
}
pub(super) use tensor_functions;

/// The arguments of one call, with the graph that it adds to.
pub struct TensorCall<'a> {
    pub args: &'a Arguments<'a>,
    pub state: &'a mut Elaboration,
}

impl<'a> TensorCall<'a> {
    pub fn get(&self, name: &'static str) -> Setting<'a> {
        self.args.get(name)
    }

    pub fn graph(&mut self) -> &mut GraphBuilder {
        &mut self.state.graph
    }

    pub fn dims(&self, x: Wire) -> Vec<usize> {
        self.state.graph.dims(x).into()
    }

    pub fn tensor(&mut self, name: &'static str) -> Result<Wire> {
        self.state.operand(self.get(name).term)
    }

    pub fn optional_tensor(&mut self, name: &'static str) -> Result<Option<Wire>> {
        self.get(name).optional(|setting| self.state.operand(setting.term))
    }

    /// An error that shows the shapes of these arguments.
    pub fn mismatch(&self, message: impl Into<String>, operands: &[(Wire, &'static str)]) -> Diagnostic {
        self.state.mismatch(message, &Vec::from_iter(operands.iter().map(|&(x, name)| (x, &self.get(name).term.span))))
    }

    /// Reads one of `rank` axes, which a negative number counts from the last.
    pub fn axis_among(&self, setting: Setting, rank: usize, x: Wire) -> Result<usize> {
        let (axis, rank) = (setting.integer()?, rank as i64);
        if (-rank..rank).contains(&axis) {
            return Ok(axis.rem_euclid(rank) as usize);
        }
        let error = Diagnostic::error(Code::Range, format!("{} has no axis {axis}", self.state.graph.tensor(x)));
        Err(error.at(&setting.term.span).help("a tensor is one sample's, so axis 0 is what PyTorch calls `dim = 1`"))
    }

    pub fn axis(&self, x: Wire) -> Result<usize> {
        self.axis_among(self.get("axis"), self.dims(x).len(), x)
    }

    /// Like [`Self::axis`], for what needs the axis to have a size that is known.
    pub fn fixed_axis(&self, x: Wire, setting: Setting) -> Result<usize> {
        let axis = self.axis_among(setting, self.dims(x).len(), x)?;
        if self.dims(x)[axis] != WHOLE_BATCH {
            return Ok(axis);
        }
        let message = format!("`{}` cannot go along the whole batch, which has no fixed size", self.args.builtin.name);
        Err(Diagnostic::error(Code::Mismatch, message).label(self.args.span, self.state.graph.tensor(x).to_string()))
    }

    /// Reads the size of an axis: a number, or the first size of what `whole_batch` gives.
    pub fn size(&self, setting: Setting) -> Result<usize> {
        match setting.term.value {
            Value::Tensor(size) if self.state.graph.variable_in(size) == Some(StepVariable::BatchSize) => {
                Ok(WHOLE_BATCH)
            }
            _ => setting.count(),
        }
    }

    /// Reads the argument `shape`.
    pub fn shape(&self) -> Result<Vec<usize>> {
        let dims = self.get("shape").each(|size| self.size(size))?;
        let fixed = Vec::from_iter(dims.iter().map(|&size| size.max(1)));
        check_size(saturating_product(&fixed), self.args.span).map(|()| dims)
    }

    /// Like [`Self::shape`], where no axis may go over the whole batch.
    pub fn fixed_shape(&self) -> Result<Vec<usize>> {
        self.get("shape").each(Setting::count).and_then(|_| self.shape())
    }
}
