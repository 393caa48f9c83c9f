//! The trait through which the front end builds a model without depending on the IR.

use super::{Layer, Located, Shape};
use crate::diagnostic::{Result, Span};

/// How the outputs of parallel branches are combined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Join {
    Add,
    Multiply,
    Concat,
}

/// The output of something that an [`Assembler`] has applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wire(pub usize);

/// One use of a layer.
pub struct Application<'a> {
    /// The name of the built-in that made the layer.
    pub name: &'static str,
    pub span: &'a Span,
    /// The prefix of its weights' names, which also keys its random numbers.
    pub path: String,
    /// The path of an earlier layer whose weights it uses, in place of its own.
    pub shares: Option<String>,
    /// The output of the embedding whose table is its weight.
    pub tie: Option<(Wire, Span)>,
    pub frozen: bool,
}

/// Receives a model layer by layer.
///
/// A line of a model may depend on the shape that comes into it, so evaluation and shape inference take turns. This
/// trait lets them do so without knowing of each other.
pub trait Assembler {
    type Network;

    /// Returns a model with no layers yet, and the wire that carries its input.
    fn start(input: Shape) -> (Self, Wire)
    where
        Self: Sized;

    fn shape(&self, wire: Wire) -> Shape;

    fn apply(&mut self, layer: &Layer, at: Application, input: Wire) -> Result<Wire>;

    fn join(&mut self, join: Join, branches: &[(Wire, Span)]) -> Result<Wire>;

    fn scale(&mut self, factor: f64, input: Wire, span: &Span) -> Result<Wire>;

    /// Assigns the following layers to a part of a model-parallel model. With `None`, each follows its input.
    fn set_part(&mut self, part: Option<Located<usize>>);

    /// Each output has the name of its head, unless it is that of a model without heads.
    fn finish(self, outputs: Vec<(Option<String>, Wire)>) -> Self::Network;

    /// Returns the same network, with this `eps` in each layer-norm that has the default one.
    fn with_eps(network: &Self::Network, eps: f64) -> Self::Network;
}
