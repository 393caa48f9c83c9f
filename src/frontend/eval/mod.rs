//! The evaluator, which turns expressions into values and elaborates a model layer by layer.

mod call;
mod dataset;
mod distribution;
mod elaborate;
mod evaluator;
mod expression;
mod filter;
mod layers;
mod operators;
mod scope;
mod setting;
mod value;

pub use call::REPLACE;
pub use elaborate::{NetworkOutput, elaborate, within};
pub use evaluator::{Evaluator, MAX_STEPS};
pub use expression::{destructure, loop_scope};
pub use filter::filter;
pub use scope::{FrameOwner, Lookup, Scope, Slot};
pub use setting::Setting;
pub(crate) use setting::kind;
pub use value::{DatasetValue, Distribution, Function, LayerUse, LayerValue, SingleLayer, Term, Value};
