//! Lowering: each point of a grid becomes one trial, with the plain typed settings of [`crate::spec`].

mod class_weights;
mod experiment;
pub mod fields;
pub mod grid;
pub mod input_shape;
mod length;
pub mod networks;
mod objective;
mod output;
mod positive;
pub mod search_space;
mod trained;
mod training;
mod trial;
mod trial_code;
