//! The evaluator, which turns expressions into values and elaborates a model layer by layer.

mod binding;
mod call;
mod dataset;
mod distribution;
mod elaborate;
mod elaboration;
mod evaluator;
mod expression;
mod filter;
mod layers;
mod operators;
mod published;
mod scope;
mod setting;
mod subscripts;
mod tensor_code;
mod value;

pub use call::REPLACE;
pub use elaborate::{Elaborated, ModelInput, within};
pub use elaboration::{CodeRole, DeclaredState, EarlierModels, Elaboration, NetworkOutput, Numbering};
pub use evaluator::{Evaluator, MAX_STEPS};
pub use expression::{destructure, loop_scope};
pub use filter::filter;
pub use scope::{FrameOwner, Lookup, Scope, Slot};
pub use setting::Setting;
pub(crate) use setting::kind;
pub use value::{
    Call, CodeUse, DatasetValue, Distribution, Function, LayerUse, LayerValue, LossSum, LossTerm, OptimizerValue,
    PublishedLayer, SingleLayer, Term, Value,
};
